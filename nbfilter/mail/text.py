"""Turn a message's bytes into text. No label and no byte sequence makes this fail."""

import binascii
import re

import webencodings

_ENCODED_WORD = re.compile(rb"=\?([^?\s]*)\?([BbQq])\?([^?]*)(?:\?=|$)")
_BASE64_DIGITS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_DIGITS + b"="))
_MAX_PIECES = 2000  # each ends in padding; some mailers encode line by line
_PROSE_LINE = re.compile(rb"^(?:[-_*]{2}|.*?(?:[\x80-\xff]|[a-z]{2} [a-z]{2}))", re.MULTILINE)


def decode(data: bytes, charset: str = "") -> str:
    """Decode as a browser would. Bytes that do not fit stay as `\\xNN`: they are evidence too."""
    encoding = webencodings.lookup(charset) or webencodings.UTF8
    text: str = webencodings.decode(data, encoding, "backslashreplace")[0]
    return text


def lf_endings(data: bytes) -> bytes:
    """End every line with LF, whether it had CRLF, LF or a bare CR."""
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def from_base64(data: bytes) -> bytes:
    """Decode as mail clients do, past junk, missing padding and a cut-off end.

    Lines of prose, such as a list's footer or a body that was never encoded, are kept.
    """
    prose = _PROSE_LINE.search(data)
    end = prose.start() if prose else len(data)
    pieces = [
        binascii.a2b_base64(digits + b"AAA"[: -len(digits) % 4])[: len(digits) * 3 // 4]
        for digits in data[:end].translate(None, _NOT_BASE64).split(b"=", _MAX_PIECES)[:_MAX_PIECES]
        if digits
    ]
    return b"".join(pieces) + (b"\n" + data[end:] if prose else b"")


def header_text(value: bytes, charset: str = "") -> str:
    """Decode a header value with its encoded words (RFC 2047), damaged ones included.

    `charset` applies to raw 8-bit bytes. Neighbouring words are joined before they are
    decoded, since mailers split them inside a character.
    """
    if value.isascii() and b"=?" not in value and b"\x1b" not in value:
        return " ".join(value.decode().split())
    runs: list[tuple[bytes, str]] = []
    end = 0
    for word in _ENCODED_WORD.finditer(value):
        between = value[end : word.start()]
        adjacent = bool(runs) and not between.strip()
        if not adjacent:
            runs.append((between, charset))
        label = word[1].partition(b"*")[0].decode("latin-1").lower()
        data = from_base64(word[3]) if word[2] in b"Bb" else binascii.a2b_qp(word[3], header=True)
        if adjacent and runs[-1][1] == label:
            data = runs.pop()[0] + data
        runs.append((data, label))
        end = word.end()
    runs.append((value[end:], charset))
    return " ".join("".join(decode(*run) for run in runs).split())
