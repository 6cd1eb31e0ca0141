"""Split a message's header block as an MTA does, and tell which fields its author wrote."""

import re
from collections.abc import Iterable
from functools import lru_cache

MAX_HEADER_BYTES = 128 * 1024
MAX_FIELDS = 500
MAX_VALUE_BYTES = 4096

Field = tuple[str, bytes]
"""A lower-case name and its raw value, folded with LF."""

_NAME = rb"[!-9;-~]{1,200}+"
_VALUE = rb".*+(?:\n[ \t].*+)*+"
_FIELD = re.compile(rb"(%b)[ \t]*+:[ \t]*+(%b)\n?" % (_NAME, _VALUE))
_BLOCK = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:From [ \t]*+[^:].*+\n)?((?:%b[ \t]*+:%b\n?){0,%d}+)"
    % (_NAME, _VALUE, MAX_FIELDS)
)
_BARE_CR = re.compile(rb"\r(?!\n)")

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
_DELIVERY_HOP = re.compile(rb"with(?:\s+(?:(?:UTF8)?LMTP|IMAP|POP3)|(?<=\(nbfilter\) with))")


def split_fields(raw: bytes) -> tuple[list[Field], int]:
    """Return the header fields and the offset of the body.

    As in Postfix, the first line that is no field starts the body. So does whatever lies
    past the limits. A leading mbox `From ` line is skipped.
    """
    block = _BLOCK.match(raw, 0, MAX_HEADER_BYTES)
    if block and _BARE_CR.search(block[0]):
        block = _BLOCK.match(_BARE_CR.sub(b"\n", raw[:MAX_HEADER_BYTES]))
    assert block is not None  # it matches nothing at the least
    fields = [
        (name.decode().lower(), value[:MAX_VALUE_BYTES].strip())
        for name, value in _FIELD.findall(block[1].replace(b"\r", b""))
    ]
    return fields, block.end()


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
