"""The spamd door: one request and one reply for each connection.

Clients parse replies with little tolerance, so their headers are spamd's own, in spamd's order.
A client that gets an error code lets the mail pass or tries again later, as it is set up to.
"""

import asyncio
import os
import re
import time

from nbfilter.classifier.scoring.verdict import UNSCORED
from nbfilter.doors.door import Door
from nbfilter.doors.spamd.requests import (
    PIECE_BYTES,
    REWRITING,
    OverLimit,
    Request,
    RequestFailed,
    envelope_of,
    read_message,
    read_request,
    split_mbox_line,
)
from nbfilter.doors.symbols import Rating, rate
from nbfilter.doors.trusted_connection import TrustedConnection
from nbfilter.engine.gate.result import Envelope, Header, Result
from nbfilter.errors import BadInput, NotMail, StoreUnavailable
from nbfilter.mail.editing import line_end_of, separator_before

_PONG = b"SPAMD/1.5 0 PONG\r\n"
_OK = "SPAMD/1.1 0 EX_OK\r\n"
_NO_REDIS = "Redis is unavailable, please retry"
_STATUS = "X-Spam-Status"
_FIRST_MINOR_VERSION_WITH_LENGTH = 3
_ADVICE = {"relayed": "pass", "tagged": "tag", "rejected": "reject", "deferred": "defer"}
_BODY_FOR_SPAMC = re.compile(rb"\r\n\r\n|\n\n")
_DECOY = re.compile(rb"X-Spam-Status(?=:\s++\S++\s++score)")

_MAX_DISCARDED_BYTES = 256 * 1024 * 1024
_FIRST_BYTE_SECONDS = 1
"""A stop waits this long for a client that has just connected, since it has a message to send."""


def _error_reply(code: int, cause: str) -> bytes:
    return f"SPAMD/1.0 {code} {cause}\r\n".encode()


def _tell_reply(request: Request, changed: bool) -> bytes:
    did = "DidSet" if request.label else "DidRemove"
    return f"{_OK}{did}: local\r\n\r\n".encode() if changed else f"{_OK}\r\n".encode()


def _head(rating: Rating, length: int | None) -> bytes:
    score, threshold = rating.figures()
    length_line = "" if length is None else f"Content-length: {length}\r\n"
    return f"{_OK}{length_line}Spam: {rating.is_spam} ; {score} / {threshold}\r\n\r\n".encode()


def _lines(headers: tuple[Header, ...], rating: Rating, line_end: bytes) -> list[bytes]:
    """Our headers. Rspamd reads the status only if it goes on as SpamAssassin's does."""
    score, threshold = rating.figures()
    status = (
        f"{'Yes' if rating.is_spam else 'No'}, score={score} required={threshold}"
        f" tests={','.join(rating.symbols)} autolearn=disabled"
    )
    return [
        f"{name}: {status if name == _STATUS else value}".encode() + line_end
        for name, value in headers
    ]


def _report(rating: Rating, result: Result | None) -> bytes:
    """config/exim/nbfilter.acl acts on these lines, so nothing that a sender wrote is in them."""
    headers = _lines(result.add, rating, b"\n") if result else []
    action, reason = (result.action, result.reason) if result else ("relayed", "over_limit")
    table = "".join([f"{weight:z6.1f} {name}\n" for name, weight in rating.symbols.items()])
    return b"".join([*headers, f"Action: {_ADVICE[action]}\nReason: {reason}\n{table}".encode()])


def _verdict_reply(request: Request, rating: Rating, result: Result | None) -> bytes:
    """For CHECK, SYMBOLS and both REPORTs. There is no result for a message over a limit."""
    if request.command == "CHECK":
        return _head(rating, None)
    if request.command == "SYMBOLS":
        text = ",".join(rating.symbols).encode()
    elif request.command == "REPORT" or rating.is_spam:
        text = _report(rating, result)
    else:
        text = b""
    has_length = request.minor_version >= _FIRST_MINOR_VERSION_WITH_LENGTH
    return _head(rating, len(text) if has_length else None) + text


def _body_size(raw: bytes) -> int:
    """How much of its own copy spamc will put below the answer to HEADERS."""
    blank = _BODY_FOR_SPAMC.search(raw)
    return len(raw) - blank.end() if blank else 0


def _without_decoys(header: bytes) -> bytes:
    """Rspamd believes the last status that it finds, even in the middle of a sender's header.

    It reads only the first packets of a reply, so ours cannot be last for sure. Nor can we leave
    a decoy out, since spamc sends the very same request and delivers what it gets. So one letter
    changes its case, which hides the text from Rspamd.
    """
    return _DECOY.sub(b"X-Spam-status", header)


def _rewritten_top(rating: Rating, result: Result, mbox_line: bytes, rest: bytes) -> bytes:
    """The reply to PROCESS or HEADERS up to `rest`, which is the message or its header."""
    lines = _lines(result.add, rating, line_end_of(result.message))
    top = b"".join([mbox_line, *lines, separator_before(rest)])
    return _head(rating, len(top) + len(rest)) + top


class SpamdSession(TrustedConnection):
    def __init__(self, door: Door) -> None:
        super().__init__(door)
        self._connected_at = time.monotonic()

    def farewell(self, cause: str) -> bytes:
        return _error_reply(os.EX_TEMPFAIL, cause)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.is_busy = True

    def stop(self, force: bool) -> None:
        if force or time.monotonic() > self._connected_at + _FIRST_BYTE_SECONDS:
            super().stop(force)

    async def talk(self) -> None:
        try:
            early_reply = await self._answer(await read_request(self.stream))
        except RequestFailed as error:
            if error.code == os.EX_PROTOCOL:
                self.door.refusals.note("protocol", self.peer, cause=str(error))
            early_reply = _error_reply(error.code, str(error))
        if early_reply is not None:
            self.upload.close()
            await self._reply_early(early_reply)

    async def _reply_early(self, reply: bytes) -> None:
        """Clients read only when they have sent all, and closing on unread bytes loses a reply."""
        self.write(reply)
        self._writer.write_eof()
        discarded = 0
        while discarded < _MAX_DISCARDED_BYTES and (piece := await self.stream.read(PIECE_BYTES)):
            discarded += len(piece)

    async def _answer(self, request: Request) -> bytes | None:
        """Send the reply, or return it if the client may not have finished sending."""
        settings = self.door.settings
        if request.command in ("PING", "SKIP"):
            return _PONG if request.command == "PING" else b""
        if request.command == "TELL" and not settings.spamd_tell:
            raise self._refuse_report(os.EX_UNAVAILABLE, "TELL is off: set spamd_tell")
        try:
            await read_message(self.stream, request, self.upload, settings.max_message_bytes)
        except OverLimit as over:
            return await self._over_limit(request, over)
        await (self._tell(request) if request.command == "TELL" else self._check(request))
        return None

    def _refuse_report(self, code: int, cause: str) -> RequestFailed:
        self.door.refused_report(self.peer, code, cause)
        return RequestFailed(cause, code)

    async def _over_limit(self, request: Request, over: OverLimit) -> bytes:
        cause = "the message is too large" if over.limit == "size" else "too busy for its size"
        if request.command == "TELL":
            self.door.metrics.count("refusals", over.limit, self.door.name)
            code = os.EX_DATAERR if over.limit == "size" else os.EX_TEMPFAIL
            raise self._refuse_report(code, cause)
        envelope = Envelope(recipients=[request.user] if request.user else [])
        await self.door.over_limit(over.limit, envelope, over.size, "relayed")
        if request.command in REWRITING:  # we cannot give it back, so the client must use its copy
            raise RequestFailed(cause, os.EX_TEMPFAIL)
        return _verdict_reply(request, rate(UNSCORED, self.door.settings), None)

    async def _tell(self, request: Request) -> None:
        door = self.door
        try:
            outcome = await door.learn(self.upload.take(), request.label, request.user, self.peer)
        except (NotMail, BadInput) as error:
            raise self._refuse_report(os.EX_DATAERR, str(error)) from None
        except StoreUnavailable as error:
            door.metrics.count("errors", "redis")
            raise RequestFailed(_NO_REDIS, os.EX_TEMPFAIL) from error
        await self.send(_tell_reply(request, outcome.result not in ("unchanged", "unknown")))

    async def _check(self, request: Request) -> None:
        mbox_line, raw = split_mbox_line(self.upload.take())
        envelope = envelope_of(request, mbox_line, raw)
        reader, left_out = self.door.services.reader, 0
        if request.command == "HEADERS":
            left_out = await reader.run_on_header(_body_size, raw)
        result = await self.check(raw, envelope)
        del raw  # or a large message that lost a header would be in memory twice
        if result.action == "deferred" and not envelope.may_reject:  # Exim reads it in the report
            raise RequestFailed(_NO_REDIS, os.EX_TEMPFAIL)
        rating = rate(result.verdict, self.door.settings, result.spam_at)
        if request.command in REWRITING:
            await result.tag_subject(reader)
            rest = result.message[: len(result.message) - left_out]
            if request.may_be_rspamd and not self.door.settings.shadow:
                rest = await reader.run_on_header(_without_decoys, rest)
            await self.send(_rewritten_top(rating, result, mbox_line, rest), rest)
        else:
            await self.send(_verdict_reply(request, rating, result))


class SpamdDoor(Door):
    name = "spamd"

    def connection(self) -> asyncio.Protocol:
        return SpamdSession(self)
