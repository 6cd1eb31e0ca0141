"""Take in a spamd client's request and message, within the limits on size and on memory.

The protocol is described in spamd/PROTOCOL of SpamAssassin's source.
Raises RequestFailed or OverLimit.
"""

import asyncio
import os
import re
import zlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.doors.memory import NoRoom, Upload
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.users import is_user_name

MAX_HEAD_BYTES = 8 * 1024
PIECE_BYTES = 256 * 1024
REWRITING = ("HEADERS", "PROCESS")
"""The commands that get their message back."""
_COMMANDS = ("PING", "SKIP", "TELL", "CHECK", "SYMBOLS", "REPORT", "REPORT_IFSPAM", *REWRITING)

_FIRST_LINE = re.compile(r"([A-Z_]{1,20}) (R?SPAMC)/1\.([0-9]{1,3})")
_HEADER = re.compile(r"([!-9;-~]+):(.*)")
_KNOWN_HEADERS = ("content-length", "user", "compress", "message-class", "set", "remove")
_MBOX_LINE = re.compile(rb"(?:From [ \t]*+[^:\n][^\n]{0,1000}+\n)?")
_EXIM_ENVELOPE = re.compile(rb"(?:X-Envelope-From: <(.{0,1000})>\n)?X-Envelope-To: (.{1,256000})\n")
_STAND_IN_USERS = {
    ("HEADERS", "root"),  # Rspamd
    ("HEADERS", "default"),  # Haraka
    ("REPORT", "nobody"),  # Exim
}
"""What these programs send as User with every message, whoever it is for."""
_LABELS: dict[str, Label] = {"spam": "spam", "ham": "ham"}


class RequestFailed(Exception):
    """A request that gets no result. `code` is from sysexits.h."""

    def __init__(self, cause: str, code: int = os.EX_PROTOCOL) -> None:
        super().__init__(cause)
        self.code = code


class OverLimit(Exception):
    """The message would pass the limit on size or on memory."""

    def __init__(self, limit: str, size: int) -> None:
        self.limit, self.size = limit, size


@dataclass(frozen=True, slots=True)
class Request:
    command: str
    minor_version: int
    """The 5 of SPAMC/1.5."""
    length: int | None = None
    """The size of the message as sent. None if it ends when the client closes its side."""
    user: str | None = None
    compressed: bool = False
    label: Label | None = None
    """What TELL teaches. None: it forgets."""

    @property
    def may_be_rspamd(self) -> bool:
        """Whether this is the request that Rspamd makes. spamc can make the very same."""
        return self.command == "HEADERS" and self.user is None


def _parse_first_line(line: bytes) -> Request:
    found = _FIRST_LINE.fullmatch(line.strip().decode("latin-1"))
    if not found:
        raise RequestFailed("the request must start like: CHECK SPAMC/1.5")
    command, protocol, minor_version = found.groups()
    if protocol == "RSPAMC":
        raise RequestFailed("RSPAMC is not supported: take variant=rspamd out of spamd_address")
    if command not in _COMMANDS:
        raise RequestFailed(f"unknown command {command}")
    return Request(command, int(minor_version))


def _headers(lines: list[bytes]) -> dict[str, str]:
    """Those that we know, by their names in lower case. The protocol says to ignore the rest."""
    headers: dict[str, str] = {}
    for line in lines:
        found = _HEADER.fullmatch(line.rstrip().decode(errors="surrogateescape"))
        if not found:
            raise RequestFailed("a header is not of the form Name: value")
        name = found[1].lower()
        if name in headers:
            raise RequestFailed(f"the header {name} is repeated")
        if name in _KNOWN_HEADERS:
            headers[name] = found[2].strip()
    return headers


def _length(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch("[0-9]{1,18}", text):
        raise RequestFailed("Content-length must be a number of bytes")
    return int(text)


def _user(text: str | None, command: str) -> str | None:
    """A bad name must not keep mail from being checked, nor make a report the operator's."""
    if (command, text) in _STAND_IN_USERS:
        return None
    if text is None or is_user_name(text):
        return text
    if command == "TELL":
        raise RequestFailed("User must be an address or a login name")
    return None


def _is_local(databases: str) -> bool:
    """The other kind, remote, means services such as Razor, to which we never report."""
    return "local" in re.split(r"[,\s]+", databases.lower())


def _label(headers: dict[str, str]) -> Label | None:
    learn, forget = _is_local(headers.get("set", "")), _is_local(headers.get("remove", ""))
    if learn == forget:
        raise RequestFailed("TELL needs either Set: local or Remove: local")
    if forget:
        return None
    if label := _LABELS.get(headers.get("message-class", "").lower()):
        return label
    raise RequestFailed("Message-class must be spam or ham")


def _with_headers(request: Request, lines: list[bytes]) -> Request:
    """Complete a request from the lines between its first and the blank one."""
    headers = _headers(lines)
    if headers.get("compress", "zlib").lower() != "zlib":
        raise RequestFailed("the only compression is zlib")
    return Request(
        request.command,
        request.minor_version,
        _length(headers.get("content-length")),
        _user(headers.get("user"), request.command),
        "compress" in headers,
        _label(headers) if request.command == "TELL" else None,
    )


async def _line(stream: asyncio.StreamReader, room: int) -> bytes:
    try:
        line = await stream.readuntil(b"\n")
        if len(line) <= room:
            return line
    except asyncio.LimitOverrunError:
        pass
    except asyncio.IncompleteReadError as error:
        if room == MAX_HEAD_BYTES and not error.partial:
            raise  # someone only looked whether we listen
        raise RequestFailed("the request ends before the blank line after its headers") from error
    raise RequestFailed(f"the request's headers are longer than {MAX_HEAD_BYTES} bytes")


async def read_request(stream: asyncio.StreamReader) -> Request:
    line = await _line(stream, MAX_HEAD_BYTES)
    request = _parse_first_line(line)
    if request.command in ("PING", "SKIP"):  # older clients send no blank line after these
        return request
    lines, room = [], MAX_HEAD_BYTES - len(line)
    while (line := await _line(stream, room)).strip():
        lines.append(line)
        room -= len(line)
    return _with_headers(request, lines)


async def _as_sent(
    stream: asyncio.StreamReader, length: int | None, max_bytes: int
) -> AsyncGenerator[bytes, None]:
    if length is not None and length > max_bytes:
        raise OverLimit("size", length)
    size, most = 0, max_bytes + 1 if length is None else length
    while size < most and (piece := await stream.read(min(most - size, PIECE_BYTES))):
        size += len(piece)
        yield piece
    if size > max_bytes:
        raise OverLimit("size", size)
    if length is not None and size < length:
        raise RequestFailed(f"Content-length is {length}, but the message has {size} bytes")


async def _inflated(sent: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    inflater = zlib.decompressobj()
    try:
        async for packed in sent:
            while not inflater.eof and (piece := inflater.decompress(packed, PIECE_BYTES)):
                yield piece
                packed = inflater.unconsumed_tail
                await asyncio.sleep(0)  # a little input can make a lot of work
    except zlib.error as error:
        raise RequestFailed("the message is not compressed with zlib, or is damaged") from error
    if not inflater.eof:
        raise RequestFailed("the compressed message is cut short")


async def read_message(
    stream: asyncio.StreamReader, request: Request, upload: Upload, max_bytes: int
) -> None:
    """Fill `upload`. Raises RequestFailed or OverLimit."""
    sent = _as_sent(stream, request.length, max_bytes)
    pieces = _inflated(sent) if request.compressed else sent
    async with aclosing(sent), aclosing(pieces):
        async for piece in pieces:
            size = upload.size + len(piece)
            if size > max_bytes:
                raise OverLimit("size", size)
            try:
                upload.add(piece)
            except NoRoom:
                raise OverLimit("memory", size) from None


def split_mbox_line(raw: bytes) -> tuple[bytes, bytes]:
    """The `From ` line that procmail and Exim put first, if any, and the message below it."""
    found = _MBOX_LINE.match(raw)
    assert found is not None  # it matches nothing at the least
    return found[0], raw[found.end() :]


def envelope_of(request: Request, mbox_line: bytes, message: bytes) -> Envelope:
    """The protocol has no envelope, but Exim writes one right below its mbox line.

    No sender can put headers there, since a mail server's Received comes above all of theirs.
    """
    user = [request.user] if request.user else []
    found = _EXIM_ENVELOPE.match(message) if mbox_line and request.command == "REPORT" else None
    if not found:  # Rspamd asks before the mail server has added its Received
        return Envelope(
            recipients=user,
            at_delivery=True,
            own_received="absent" if request.may_be_rspamd else "unproven",
        )
    sender, listed = (text.decode(errors="replace") for text in found.groups(b""))
    names_mailbox = "@" in (request.user or "")  # rather than an account such as "nobody"
    return Envelope(sender, user if names_mailbox else listed.split(", "), may_reject=True)
