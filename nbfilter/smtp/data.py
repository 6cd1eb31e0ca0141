"""The DATA stream in both directions: dot-stuffing (RFC 5321 section 4.5.2), in bulk.

Only CRLF.CRLF ends a message. Bare CR and LF become CRLF on the way in, and lines are stuffed
afresh on the way out, so no next hop can see an end where we saw none.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator

END = b"\r\n.\r\n"


async def chunks(reader: asyncio.StreamReader) -> AsyncGenerator[bytes]:
    """The bytes up to the final dot, in pieces of about the reader's limit.

    They start with the CRLF of the DATA command, which is put back so that the first line is
    like any other.
    """
    reader._buffer[:0] = b"\r\n"  # type: ignore[attr-defined]
    while True:
        try:
            last = await reader.readuntil(END)
        except asyncio.LimitOverrunError as overrun:
            yield await reader.readexactly(overrun.consumed)
        else:
            yield last[:-3]
            return


class Unstuffer:
    """Makes a message of `chunks`, however they are split."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._carry = b""  # a line end that the next chunk may complete or follow with a dot

    def feed(self, chunk: bytes) -> None:
        data = self._carry + chunk
        held = 2 if data.endswith(b"\r\n") else 1 if data.endswith(b"\r") else 0
        self._carry = data[len(data) - held :]
        data = data[: len(data) - held].replace(b"\r\n.", b"\r\n")
        if not data.count(b"\r\n") == data.count(b"\n") == data.count(b"\r"):
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")
        if data:
            self._pieces.append(data)

    def message(self) -> bytes:
        pieces, self._pieces = [*self._pieces, self._carry], []
        pieces[0] = pieces[0][2:]
        return b"".join(pieces)


def stuffed(head: bytes, message: bytes, slice_bytes: int = 128 * 1024) -> Iterator[bytes]:
    """What to send for `head` and `message`, the final dot included.

    `head` has no line that starts with a dot, and each of the two is empty or ends with CRLF,
    unless `head` ends inside a line that `message` completes.
    """
    piece = head
    for start in range(0, len(message), slice_bytes):
        if start:
            yield piece
        text = message[start : start + slice_bytes].replace(b"\n.", b"\n..")
        starts_line = message[start - 1 : start] == b"\n" if start else True
        dot = b"." if starts_line and text.startswith(b".") else b""
        piece = b"".join([b"" if start else head, dot, text])
    yield piece + b".\r\n"
