"""Tokens from the header fields: their words, their order and the shape of their values."""

import re

from nbfilter.mail.headers import Field
from nbfilter.mail.text import header_text
from nbfilter.mail.words import MAX_WORD_CHARS, shape, undisguise, words

MAX_FIELDS = 60
MAX_HOPS = 12
_WORDS_A_FIELD = 6
_WORDS_A_HOP = 40
_MAX_DIGIT_WORD_CHARS = 4  # longer words with digits are ids, which never come again
_VALUE_BYTES = 400

_QUEUE_ID = re.compile(r" id \S+")
_HOST = re.compile(r"[\w-]++(?:\.[\w-]++)+")


def _lasting(found: list[str]) -> list[str]:
    return [
        word
        for word in found
        if 1 < len(word) <= (MAX_WORD_CHARS if word.isalpha() else _MAX_DIGIT_WORD_CHARS)
    ]


def _hosts(route: str) -> list[str]:
    """The names, and the networks of the addresses."""
    names = {word.strip("()[]<>;,") for word in route.lower().split() if "." in word}
    return sorted(
        f"relay:{name.rpartition('.')[0] if name[-1].isdigit() else name}"
        for name in map(_last_host, names)
        if name
    )


def _last_host(word: str) -> str:
    match = _HOST.search(word.rpartition("@")[2][:80])
    return match[0] if match else ""


def header_tokens(
    fields: list[Field], charset: str, tricks: set[str]
) -> tuple[list[str], list[str]]:
    """Return the tokens of the fields in general, and the words of the Received fields."""
    tokens: list[str] = []
    routes: list[str] = []
    previous = ""
    for name, raw in fields[:MAX_FIELDS]:
        if raw.isascii() and b"=?" not in raw and b"\x1b" not in raw:
            value = " ".join(raw[:_VALUE_BYTES].decode().split())
        else:
            value = undisguise(header_text(raw[:_VALUE_BYTES], charset), tricks)
        tokens.append(f"order:{previous}>{name}")
        previous = name
        if name == "subject":  # its words count with the body's, and it may carry a tag
            continue
        tokens.append(f"shape:{name}={shape(value[:60])[:24]}")
        if name == "received":
            routes.append(value.rpartition(";")[0] or value)
        elif "date" in name or "time" in name:
            tokens.append(f"{name}:{value.rpartition(' ')[2][:MAX_WORD_CHARS]}")  # the zone
        else:
            tokens += [f"{name}:{word}" for word in _lasting(words(value))[:_WORDS_A_FIELD]]
    route = _QUEUE_ID.sub("", " ".join(routes[:MAX_HOPS]))
    route_words = _lasting(list(dict.fromkeys(words(route))))[: MAX_HOPS * _WORDS_A_HOP]
    return tokens + _hosts(route), [f"received:{word}" for word in route_words]
