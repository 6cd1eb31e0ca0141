"""What Rspamd's clients say in a request's headers and body, and the JSON that answers them.

A request that cannot be understood raises Refusal.
"""

import asyncio
import re

import zstandard
from aiohttp import web

from nbfilter.doors.door import BRAKED_TEXT
from nbfilter.doors.http import Refusal, body_of, upload_for
from nbfilter.doors.symbols import Rating
from nbfilter.engine.gate.result import Action, Envelope, Result
from nbfilter.engine.users import is_user_name
from nbfilter.settings.endpoints import ip_address
from nbfilter.verifying.client import Client

_STEP_BYTES = 256
"""The library cannot limit its output, but this much input expands to 8 MiB at most."""
_STEPS_A_TURN = 256
_MAX_WINDOW_BYTES = 8 * 1024 * 1024  # RFC 9659
_MAX_QUEUE_ID_CHARS = 100

_ACTIONS = {
    "relayed": "no action",
    "tagged": "add header",
    "rejected": "reject",
    "deferred": "soft reject",
}
_SMTP_TEXTS = {
    "rejected": "Message looks like spam",
    "deferred": "The spam filter is unavailable, please retry",
}
_EVERY_COPY = 0
_MAX_SPELLINGS = 1000
_BLANK_LINE = re.compile(rb"^\r?\n", re.MULTILINE)


def _text(value: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD."""
    return value.encode(errors="surrogateescape").decode(errors="replace").strip()


def _address(value: str) -> str:
    return _text(value).removeprefix("<").removesuffix(">")


def _client(value: str) -> str | None:
    try:
        return str(ip_address(value.strip("[] ")))
    except ValueError:
        return None


def _is_from_smtp_session(request: web.Request) -> bool:
    headers = request.headers
    return "Rcpt" in headers and any(name in headers for name in ("IP", "Helo", "Queue-Id"))


def envelope_of(request: web.Request) -> Envelope:
    """Deliver-To names the one mailbox that a delivery agent asks for. Then it is too late to
    refuse the message, and User is its owner rather than a sender who logged in.

    But Haraka sends Deliver-To too, for any mail with one recipient, while the sender still waits.
    """
    headers = request.headers
    mailbox = _address(headers.get("Deliver-To", ""))
    at_delivery = bool(mailbox) and not _is_from_smtp_session(request)
    recipients = [mailbox] if mailbox else map(_address, headers.getall("Rcpt", ()))
    queue_id = _text(headers.get("Queue-Id", ""))[:_MAX_QUEUE_ID_CHARS] or None
    is_before_received = "Milter" in headers or ("IP" in headers and not (queue_id or at_delivery))
    sender, client = _address(headers.get("From", "")), _client(headers.get("IP", ""))
    helo = _text(headers.get("Helo", ""))
    return Envelope(
        sender=sender,
        recipients=list(filter(None, recipients)),
        client=client,
        queue_id=queue_id,
        login=None if at_delivery else _text(headers.get("User", "")) or None,
        may_reject=not at_delivery,
        at_delivery=at_delivery,
        own_received="absent" if is_before_received else "unproven",
        smtp_client=Client(client, helo, sender) if client and "From" in headers else None,
    )


def reporter_of(request: web.Request) -> str | None:
    """The user whose report this is. Scripts name them with rspamc's -d, -u or -r."""
    for name in ("Deliver-To", "User", "Rcpt"):
        if name in request.headers:
            if not is_user_name(user := request.headers[name].strip()):
                raise Refusal(400, f"{name} must be an address or a login name")
            return user
    return None


async def _expanded(request: web.Request, packed: bytes, limit: int) -> bytes:
    upload = upload_for(request)
    decoder = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES).decompressobj()
    for step, start in enumerate(range(0, len(packed), _STEP_BYTES), 1):
        try:
            piece = decoder.decompress(packed[start : start + _STEP_BYTES])
        except zstandard.ZstdError as error:
            raise Refusal(400, "the body is not one zstd frame without a dictionary") from error
        if upload.size + len(piece) > limit:
            raise Refusal(413, f"the message is larger than the limit of {limit} bytes")
        upload.add(piece)
        if step % _STEPS_A_TURN == 0:
            await asyncio.sleep(0)
    if not decoder.eof or decoder.unused_data:
        raise Refusal(400, "the body is not one whole zstd frame")
    return upload.take()


async def message_of(request: web.Request, limit: int) -> bytes:
    """Raises Refusal, with the status 413 for a message over the limit, or NoRoom."""
    headers = request.headers
    compression = headers.get("Compression", headers.get("Content-Encoding", "identity")).lower()
    if compression not in ("identity", "zstd"):
        raise Refusal(415, "the only compression is zstd")
    body = await body_of(request, limit)
    if not body:
        raise Refusal(400, "send the message as the body: File, Path and Shm are not supported")
    return await _expanded(request, body, limit) if compression == "zstd" else body


def spellings(raw: bytes, names: tuple[str, ...]) -> list[str]:
    """How the headers with these names are written in a message, up to their colons.

    The filter for OpenSMTPD removes only a header whose name it is given letter for letter.
    """
    blank = _BLANK_LINE.search(raw)
    either = re.compile(rb"^((?:%b)[ \t]{0,998}):" % "|".join(names).encode(), re.I | re.M)
    found: set[bytes] = set()
    for field in either.finditer(raw, 0, blank.start() if blank else len(raw)):
        found.add(field[1])
        if len(found) == _MAX_SPELLINGS:
            break
    return sorted(spelling.decode() for spelling in found)


def skipped(rating: Rating, action: Action) -> dict[str, object]:
    """For a message that gets no verdict. Only a brake can defer it."""
    is_braked = action == "deferred"
    return {
        "is_skipped": not is_braked,
        "score": 0.0,
        "required_score": rating.threshold,
        "action": _ACTIONS[action],
        "symbols": {},
        "messages": {"smtp_message": BRAKED_TEXT} if is_braked else {},
    }


def answer(result: Result, rating: Rating, remove: list[str]) -> dict[str, object]:
    """The headers to add are plain strings, the one form that the filter for OpenSMTPD takes."""
    edits: dict[str, object] = {"remove_headers": dict.fromkeys(remove, _EVERY_COPY)}
    if result.is_submission:
        return skipped(rating, result.action) | {"milter": edits}
    add = dict(result.add)
    if result.action == "tagged":
        del add["X-Spam-Status"]  # at "add header", clients write their own
    symbols: dict[str, dict[str, object]] = {
        name: {"name": name, "score": weight, "metric_score": weight}
        for name, weight in rating.symbols.items()
    }
    verdict_symbol = next(iter(symbols.values()))
    verdict_symbol["options"] = [f"id={result.mail.id}", f"reason={result.reason}"]
    text = _SMTP_TEXTS.get(result.action)
    return {
        "is_skipped": False,
        "score": rating.score,
        "required_score": rating.threshold,
        "action": _ACTIONS[result.action],
        "symbols": symbols,
        "messages": {"smtp_message": text} if text else {},
        "message-id": result.mail.message_id or "undef",
        "milter": edits | {"add_headers": add},
    }
