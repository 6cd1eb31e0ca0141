"""Split a message's header block as an MTA does, and tell which fields its author wrote."""

import re
from collections.abc import Iterable
from functools import lru_cache

MAX_HEADER_BYTES = 128 * 1024
MAX_FIELDS = 500
MAX_VALUE_BYTES = 4096

Field = tuple[str, bytes]
"""A lower-case name and its raw value."""

_FIELD = re.compile(
    rb"(?:([!-9;-~]{1,200}+)[ \t]*+:|\A(?:\xef\xbb\xbf)?From )"
    rb"([^\r\n]*+(?:(?:\r\n?|\n)[ \t][^\r\n]*+)*+)(?:\r\n?|\n|\Z)"
)
_BOM = b"\xef\xbb\xbf"

# Written by delivery agents, mail stores and other filters. Mail has them in a mailbox but not
# on the wire, or they carry a verdict: either way they would teach the wrong thing.
_NOT_AUTHORED = re.compile(
    r"""return-path|delivered-to|delivery-date|(?:x-)?envelope-(?:to|from)|x-original-to|bcc
    |content-length|lines|(?:x-)?status|x-uidl?|x-keywords|x-imap(?:base)?|x-mailbox-line
    |x-(?:mozilla|evolution|sieve|gmail|gm)(?:-.*)?|x-label|x-account-key|x-tuid
    |(?:arc-)?authentication-results|received-spf|x-nbfilter|x-bogosity|x-scanned-by
    |x-(?:crm114|amavis|greylist|barracuda|proofpoint|ironport|mimecast|sophos).*
    |x-ms-exchange-organization-.*|(?:x-)?.*(?:spam|virus|mailscanner).*""",
    re.VERBOSE,
)
_DELIVERY_HOP = re.compile(rb"with\s+(?:(?:UTF8)?LMTP|IMAP|POP3)|\(nbfilter\)")


def split_fields(raw: bytes) -> tuple[list[Field], int]:
    """Return the header fields and the offset of the body.

    As in Postfix, the first line that is no field starts the body. So does whatever lies
    past the limits. A leading mbox `From ` line is skipped.
    """
    fields: list[Field] = []
    position = len(_BOM) if raw.startswith(_BOM) and not _FIELD.match(raw, 0, 200) else 0
    while len(fields) < MAX_FIELDS and (field := _FIELD.match(raw, position, MAX_HEADER_BYTES)):
        position = field.end()
        if field[1]:
            fields.append((field[1].decode().lower(), field[2][:MAX_VALUE_BYTES].strip()))
    return fields, position


def first(fields: Iterable[Field], name: str) -> bytes:
    """The value of the first field called `name`, or nothing."""
    for found, value in fields:
        if found == name:
            return value
    return b""


@lru_cache(maxsize=1024)
def _is_authored(name: str) -> bool:
    return not _NOT_AUTHORED.fullmatch(name)


def authored(fields: Iterable[Field]) -> list[Field]:
    """Leave out what delivery or a filter added."""
    return [
        (name, value)
        for name, value in fields
        if (not _DELIVERY_HOP.search(value) if name == "received" else _is_authored(name))
    ]
