"""Tokens from the header fields: their words, their order and the shape of their values."""

import re
from collections.abc import Iterable
from functools import lru_cache

from nbfilter.mail.headers import Field, first
from nbfilter.mail.text import decode, header_text
from nbfilter.mail.words import MAX_WORD_CHARS, shape, undisguise, words

MAX_FIELDS = 60
_MAX_ROUTE_BYTES = 2400
_VALUE_BYTES = 160
_WORDS_A_FIELD = 5
_MAX_DIGIT_WORD_CHARS = 4  # longer words with digits are ids, which never come again

_QUEUE_ID = re.compile(rb"id\s(?<=\sid\s)\s*\S+")
_HOST_CHARS = bytes(c if chr(c).isalnum() or chr(c) in ".-" else 32 for c in range(128)).ljust(256)


def _lasting(found: Iterable[str]) -> list[str]:
    return [
        word
        for word in found
        if 1 < len(word) <= (MAX_WORD_CHARS if word.isalpha() else _MAX_DIGIT_WORD_CHARS)
    ]


@lru_cache(maxsize=1024)  # lists, newsletters and mail programs repeat most of their fields
def _field_tokens(name: str, raw: bytes, charset: str) -> tuple[str, ...]:
    tricks: set[str] = set()
    value = undisguise(header_text(raw, charset), tricks)
    if "date" in name or "time" in name:
        found = [value.rpartition(" ")[2][:MAX_WORD_CHARS]]  # the zone
    else:
        found = _lasting(words(value))[:_WORDS_A_FIELD]
    return (
        f"shape:{name}={shape(value[:48])[:24]}",
        *[f"header:{name}={word}" for word in found],
        *[f"header:{name}=trick:{trick}" for trick in sorted(tricks)],
    )


def _route_tokens(hops: list[bytes]) -> tuple[list[str], list[str]]:
    """The names and networks of the relays, and the words about them."""
    route = b" ".join(hops)[:_MAX_ROUTE_BYTES]
    chunks = dict.fromkeys(
        _QUEUE_ID.sub(b"", route).lower().translate(_HOST_CHARS).decode().split()
    )
    relays = [
        f"relay:{chunk.rpartition('.')[0] if chunk[-1].isdigit() else chunk}"
        for chunk in chunks
        if "." in chunk and len(chunk) < 80
    ]
    return relays, [f"received:{word}" for word in _lasting(dict.fromkeys(words(" ".join(chunks))))]


def sender_tokens(fields: list[Field]) -> list[str]:
    """The last address in From: a display name can look like one too."""
    chunks = (
        first(fields, "from")[-_VALUE_BYTES:].lower().translate(None, b'"()').replace(b"<", b" ")
    )
    addresses = [chunk for chunk in chunks.split() if b"@" in chunk]
    return [f"sender:{decode(addresses[-1].strip(b'>,'))}"] if addresses else []


def header_tokens(fields: list[Field], charset: str) -> tuple[list[str], list[str]]:
    """Return the tokens of the fields in general, and the words of Received: each distinct."""
    tokens: list[str] = []
    hops: list[bytes] = []
    previous = ""
    for name, raw in fields[:MAX_FIELDS]:
        tokens.append(f"order:{previous}>{name}")
        previous = name
        if name == "received":
            hops.append(raw.rpartition(b";")[0] or raw)  # without the date
        elif name != "subject":  # its words count with the body's, and it may carry a tag
            tokens += _field_tokens(name, raw[:_VALUE_BYTES], charset)
    relays, route = _route_tokens(hops)
    return list(dict.fromkeys(tokens + relays)), route
