"""What handlers need from a request: the daemon's parts, a bounded body, a way to refuse."""

import asyncio
import hmac

from aiohttp import web

from nbfilter.engine.filter import Filter, off_loop
from nbfilter.mail.reading import Mail, check_is_mail, read
from nbfilter.settings.serving import Serving

SERVING = web.AppKey("serving", Serving)
FILTER = web.AppKey("filter", Filter)


class Refusal(Exception):
    """An HTTP error, with a sentence that names its cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


async def body_of(request: web.Request, limit: int) -> bytes:
    """The raw body, whatever its Content-Type says."""
    too_large = Refusal(413, f"the body is larger than the limit of {limit} bytes")
    if (request.content_length or 0) > limit:
        raise too_large
    pieces, size = [], 0
    try:
        async with asyncio.timeout(request.app[SERVING].settings.client_timeout_seconds):
            async for piece in request.content.iter_any():
                if (size := size + len(piece)) > limit:
                    raise too_large
                pieces.append(piece)
    except TimeoutError as error:
        raise Refusal(408, "the body took too long to arrive") from error
    except (ConnectionError, web.RequestPayloadError) as error:
        raise Refusal(400, "the body was cut short") from error
    return b"".join(pieces)


async def mail_of(request: web.Request, raw: bytes) -> Mail:
    """Raises NotMail."""
    check_is_mail(raw)
    return await off_loop(len(raw), read, raw, request.app[SERVING].settings.subject_tag)
