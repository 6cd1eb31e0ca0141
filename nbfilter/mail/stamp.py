"""Find what we saw of a message in a copy that carries our X-NBFilter header, the stamp.

Anyone can write a stamp, so one proves nothing by itself. It gives the id only if the copy hashes
to that id once what delivery adds is taken off. Otherwise it is a claim, which can be checked
against the features that were stored under that id.

Our Authentication-Results stand beside the stamp. A sender's imitation of the two lies below the
Received header of the server that took the message from them, and so does not count.
"""

import re
from collections.abc import Iterator
from itertools import combinations, takewhile
from typing import NamedTuple

from nbfilter.mail.editing import RESULTS, VERDICT_FIELDS
from nbfilter.mail.identity import CONTENT_DIGITS, Identity
from nbfilter.mail.parse.headers import ESSENTIAL_FIELDS, Field
from nbfilter.mail.sender.hops import is_delivery, is_internal
from nbfilter.mail.sender.results import is_nbfilters

STAMP_ID = re.compile(rb"\bid=([0-9a-f]{32})\b")
_MAX_TAG_WORDS = 4
_SUPPLIED_BY_SERVERS = (b"to", b"date", b"message-id")
MAY_HAVE_BEEN_ADDED = [
    names for count in range(4) for names in combinations(_SUPPLIED_BY_SERVERS, count)
]


class Seen(NamedTuple):
    """A message as it first reached us."""

    id: str
    claimed_ids: tuple[str, ...]
    """Those that it may have had before something rewrote it, or under an earlier release."""
    fields: list[Field]
    subject_tag: str
    """What was put before its subject since, if the stamp proves that anything was."""
    results: bytes = b""
    """The Authentication-Results that we wrote along with the stamp, if that is proven."""


def _came_later(field: Field) -> bool:
    name, value = field
    if name == "received":
        return is_internal(value) or is_delivery(value)
    return name not in ESSENTIAL_FIELDS


def _without_later_fields(fields: list[Field], stamp_at: int) -> list[Field]:
    """Whatever a real stamp has above it was added inside the site, after we saw the message.

    A sender who writes a stamp can hide only fields that they might as well have left out.
    """
    return fields[stamp_at + 1 :] if all(map(_came_later, fields[:stamp_at])) else fields


def _results_beside(fields: list[Field], stamp_at: int) -> bytes:
    """Some of Rspamd's clients write our fields in any order."""
    if not all(map(_came_later, fields[:stamp_at])):
        return b""
    for side in (reversed(fields[:stamp_at]), fields[stamp_at:]):
        for name, value in takewhile(lambda field: field[0] in (RESULTS, *VERDICT_FIELDS), side):
            if name == RESULTS and is_nbfilters(value):
                return value
    return b""


def _possible_tags(subject: str, own_tag: str) -> Iterator[str]:
    start = subject.split(" ", _MAX_TAG_WORDS)[:_MAX_TAG_WORDS]
    for count in range(1, len(start) + 1):
        yield " ".join(start[:count])
    if own_tag and own_tag in subject:
        yield own_tag


def _proven_tag(identity: Identity, stamp: str, content: str, own_tag: str) -> str | None:
    """What must be taken off the subject for the message to have the stamp's id, if that can be."""
    sendings = map(identity.sending_digits, MAY_HAVE_BEEN_ADDED)
    if stamp[CONTENT_DIGITS:] not in sendings:
        return None
    if stamp.startswith(content):
        return ""
    for tag in _possible_tags(identity.subject, own_tag):
        if stamp.startswith(identity.content_digits(identity.subject.replace(tag, " ", 1))):
            return tag
    return None


def as_first_seen(identity: Identity, fields: list[Field], own_tag: str) -> Seen:
    content, sending = identity.content_digits(identity.subject), identity.sending_digits()
    claims = []
    stamp_at = next((at for at, (name, _) in enumerate(fields) if name == "x-nbfilter"), None)
    if stamp_at is not None and (found := STAMP_ID.search(fields[stamp_at][1])):
        results = _results_beside(fields, stamp_at)
        stamp, fields = found[1].decode(), _without_later_fields(fields, stamp_at)
        if (tag := _proven_tag(identity, stamp, content, own_tag)) is not None:
            return Seen(stamp, (), fields, tag, results)
        claims.append(stamp)
    if own_tag and own_tag in identity.subject:  # release 1.0 left the tag out of the id
        claims.append(identity.content_digits(identity.subject.replace(own_tag, " ")) + sending)
    if mistaken := identity.mistaken_content_digits():
        claims.append(mistaken + sending)
    return Seen(content + sending, tuple(dict.fromkeys(claims)), fields, "")
