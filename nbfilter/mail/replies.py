"""What the headers of a message say about a conversation: whom it is to, and what it answers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nbfilter.mail.parse.addresses import mailbox
from nbfilter.mail.parse.headers import QUOTED, Field, first, split_fields, without_comments
from nbfilter.mail.parse.text import decode

_MAX_QUOTED_IDS = 10
"""From each of the two headers."""
_ID = re.compile(rb"<([^<>]{1,998}+)>")
_ADDRESSEE = re.compile(rf'(?>{QUOTED}|[^",;])++')
_RETURN_PATH = re.compile(rb"return-path:[ \t]*+<([^<>\r\n]{1,320}+)>", re.IGNORECASE)
_AUTOMATIC = {
    "auto-submitted": re.compile(rb"(?!no\b)"),  # RFC 3834
    "precedence": re.compile(rb"bulk|junk|list|auto.?reply"),
    "x-precedence": re.compile(rb"bulk|junk|list|auto.?reply"),
    "content-type": re.compile(rb"multipart/report"),  # bounces and read receipts, RFC 6522
    "return-path": re.compile(rb"<\s*>"),
    "subject": re.compile(rb"unsubscribe\b"),  # what a mail program sends for List-Unsubscribe
    "from": re.compile(rb"(?:.*<)?mailer-daemon\b", re.DOTALL),
    **dict.fromkeys(
        ("x-autoreply", "x-autorespond", "x-failed-recipients", "list-id"), re.compile(b"")
    ),
    # Somebody else's message, redirected: its Message-ID is theirs.
    **dict.fromkeys(("resent-from", "x-sieve-redirected-from"), re.compile(b"")),
}


class SentMessage(NamedTuple):
    """A message that a person wrote."""

    message_id: bytes
    author: str
    addressees: list[str]


def _ids(value: bytes) -> list[bytes]:
    """Some programs fold a line within an id, and some leave out its brackets."""
    unfolded = b"".join(value.split())
    return _ID.findall(unfolded) or ([unfolded] if b"@" in unfolded else [])


def quoted_ids(fields: Sequence[Field]) -> list[bytes]:
    """The Message-IDs of the messages that this one follows. Most mail has none.

    A message with several authors follows nothing: our servers may have checked another of them.
    """
    answered, earlier = (_ids(first(fields, name)) for name in ("in-reply-to", "references"))
    if not (answered or earlier):
        return []
    authors = [value for name, value in fields if name == "from"]
    if len(authors) != 1 or mailbox(authors[0]).has_company:
        return []
    return list(dict.fromkeys(answered[:_MAX_QUOTED_IDS] + earlier[-_MAX_QUOTED_IDS:]))


def return_path(raw: bytes) -> str:
    """The envelope sender, which delivery puts in the first line."""
    found = _RETURN_PATH.match(raw)
    return decode(found[1]) if found else ""


def _is_automatic(fields: Sequence[Field]) -> bool:
    return any(name in _AUTOMATIC and _AUTOMATIC[name].match(text.lower()) for name, text in fields)


def _addressees(fields: Sequence[Field]) -> list[str]:
    lists = [value for name, value in fields if name in ("to", "cc", "bcc")]
    text = without_comments(b",".join(lists).decode("latin-1"))
    found = [mailbox(each.encode("latin-1")).address for each in _ADDRESSEE.findall(text)]
    return list(filter(None, found))


def as_sent(raw: bytes) -> SentMessage | None:
    """None for what a program wrote, and for a message that no reply could quote."""
    fields, _ = split_fields(raw)
    own_ids = _ids(first(fields, "message-id"))
    if not own_ids or _is_automatic(fields):
        return None
    return SentMessage(own_ids[0], mailbox(first(fields, "from")).address, _addressees(fields))
