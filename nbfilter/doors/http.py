"""What the doors that speak HTTP share: limits on connections and bodies, tokens and errors.

A connection is anonymous until a request on it shows a token or a login. Anonymous ones have a
limit of their own, where the oldest gives way to the newest. So however many of them idle, a client
with a token gets in, and SMTP keeps its descriptors. A request that cannot be met raises Refusal.
"""

import asyncio
import hmac
import resource
import traceback
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Literal, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter.admin.doctor.reports import note_admitted, note_refused
from nbfilter.doors.door import STOP_POLL_SECONDS, Door, Refusals
from nbfilter.doors.memory import Upload
from nbfilter.engine.services import Services
from nbfilter.mail.reading import Mail
from nbfilter.settings.configuration import Configuration
from nbfilter.settings.endpoints import ip_address
from nbfilter.settings.schema import Settings

MAX_CONNECTIONS = 1000
"""Of each kind: anonymous, and with a token."""
ANONYMOUS_SECONDS = 10
"""To send the headers of the first request."""
IDLE_SECONDS = 30
"""To take an answer and send the headers of the next request."""
_SHARE_OF_DESCRIPTORS = 1 / 5  # for each kind
_BUFFER_BYTES = 64 * 1024
_SHUTDOWN_SECONDS = 10
_FIRST_BYTE_SECONDS = 1

CONFIGURATION = web.AppKey("configuration", Configuration)
SERVICES = web.AppKey("services", Services)
DOOR = web.AppKey("door", Door)


class Connections:
    """All the HTTP connections of a worker. The dicts are sets, with the oldest first."""

    def __init__(self, settings: Callable[[], Settings], refusals: Refusals) -> None:
        self.settings, self.refusals = settings, refusals
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.limit = min(MAX_CONNECTIONS, int(descriptors * _SHARE_OF_DESCRIPTORS))
        self.anonymous: dict[Connection, None] = {}
        self.idle: dict[Connection, None] = {}
        self.busy: dict[Connection, None] = {}

    def forget(self, connection: "Connection") -> None:
        for kind in (self.anonymous, self.idle, self.busy):
            kind.pop(connection, None)


class Connection(web.RequestHandler):
    def __init__(self, server: web.Server, connections: Connections, **options: Any) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            read_bufsize=_BUFFER_BYTES,
            **options,
        )
        self.has_token = False
        self._all = connections
        self._wire: asyncio.Transport  # aiohttp drops its own while unsent bytes keep it open
        self._timer: asyncio.TimerHandle | None = None
        self._asked = False
        self._bytes_before_token = 0
        self._held_back = False

    @property
    def patience_seconds(self) -> float:
        """How long the client may take over a body or, if anonymous, over anything."""
        seconds = self._all.settings().client_timeout_seconds
        return seconds if self.has_token else min(seconds, ANONYMOUS_SECONDS)

    def refused(self, reason: str, cause: str) -> None:
        peer = self._wire.get_extra_info("peername")
        self._all.refusals.note(reason, peer[0] if peer else "local", cause=cause)

    def _drop(self) -> None:
        self._all.forget(self)
        self._wire.abort()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _wait_for_client(self, seconds: float) -> None:
        self._stop_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        if self._wire.get_write_buffer_size():
            self.refused("timeout", "an HTTP client did not read its answer")
        elif self._bytes_before_token and not self._asked:
            self.refused("timeout", "HTTP headers were too slow or too long")
        self._drop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._wire = cast(asyncio.Transport, transport)
        if len(self._all.anonymous) >= self._all.limit:
            oldest = next(iter(self._all.anonymous))
            oldest.refused("connections", "too many HTTP connections without a token")
            oldest._drop()
        self._all.anonymous[self] = None
        self._wait_for_client(self.patience_seconds)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._stop_timer()
        self._all.forget(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.has_token or self._bytes_before_token > _BUFFER_BYTES:
            return
        self._bytes_before_token += len(data)
        # aiohttp would keep many megabytes of headers, and of requests that wait their turn.
        if self._bytes_before_token > _BUFFER_BYTES and self._wire.is_reading():
            self._held_back = True
            self._wire.pause_reading()

    def _read_on(self) -> None:
        if self._held_back and not self._wire.is_closing():
            self._held_back = False
            self._wire.resume_reading()

    def request_began(self) -> None:
        self._asked = True
        self._stop_timer()
        if self in self._all.idle:
            self._all.busy[self] = self._all.idle.pop(self)

    def token_shown(self) -> bool:
        """Returns False if too many others with a token are in the middle of a request."""
        everyone = self._all
        if self not in everyone.anonymous:
            return True
        if len(everyone.busy) >= everyone.limit:
            self.refused("connections", "too many HTTP requests at once")
            return False
        if len(everyone.busy) + len(everyone.idle) >= everyone.limit:
            next(iter(everyone.idle))._drop()
        everyone.busy[self] = everyone.anonymous.pop(self)
        self.has_token = True
        self._read_on()
        return True

    def request_ended(self, response: web.StreamResponse) -> None:
        if self in self._all.busy:
            self._all.idle[self] = self._all.busy.pop(self)
        if not self.has_token:
            response.force_close()
            self._read_on()  # aiohttp discards the body, so that the client gets to read our answer
        if not self._wire.is_closing():
            self._wait_for_client(min(self.patience_seconds, IDLE_SECONDS))


class WebDoor(Door):
    """Serves an aiohttp application within these limits."""

    answer_headers: ClassVar[dict[str, str]] = {"Server": "nbfilter"}

    def application(self) -> web.Application:
        """A subclass adds its routes."""
        app = web.Application(middlewares=[self._guard])
        app[DOOR], app[CONFIGURATION], app[SERVICES] = self, self.configuration, self.services
        return app

    @abstractmethod
    async def error_answer(self, request: web.Request, error: Exception) -> web.Response:
        """What to say when a route has raised this."""

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection = connection_of(request)
        connection.request_began()
        try:
            response = await handler(request)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they may hold a body, and be in a cycle
            response = await self.error_answer(request, error)
        response.headers.update(self.answer_headers)
        if self.stopping:
            response.force_close()
        connection.request_ended(response)
        return response

    async def start(self) -> None:
        self.connections = Connections(lambda: self.settings, self.refusals)
        self._runner = web.AppRunner(self.application(), shutdown_timeout=_SHUTDOWN_SECONDS)
        await self._runner.setup()
        assert self._runner.server is not None
        self.server = self._runner.server

    def connection(self) -> asyncio.Protocol:
        return Connection(self.server, self.connections)

    async def stop(self, grace_seconds: float) -> None:
        """Let messages arrive in full first, because aiohttp reads no more once it shuts down."""
        self.stopping = True
        clock = asyncio.get_running_loop().time
        began = clock()
        while (waited := clock() - began) < grace_seconds and (
            self.connections.busy or (self.connections.anonymous and waited < _FIRST_BYTE_SECONDS)
        ):
            await asyncio.sleep(STOP_POLL_SECONDS)
        await self._runner.cleanup()


class Refusal(Exception):
    """An HTTP error, with a sentence that names its cause."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def connection_of(request: web.Request) -> Connection:
    return cast(Connection, request.protocol)


def _is_peer_local(request: web.Request) -> bool:
    return not request.remote or ip_address(request.remote).is_loopback


def _forwarded_for(request: web.Request) -> str | None:
    """Only a proxy on this machine is believed, and only in the address that it added last."""
    if (named := request.headers.getall("X-Forwarded-For", None)) and _is_peer_local(request):
        with suppress(ValueError):
            return str(ip_address(named[-1].rpartition(",")[2].strip()))
    return None


def client_of(request: web.Request) -> str:
    return _forwarded_for(request) or request.remote or "local"


def is_from_here(request: web.Request) -> bool:
    """Whether it is from this machine, or through a proxy here that does not say from whom."""
    return _is_peer_local(request) and not _forwarded_for(request)


def kind_of_token(
    request: web.Request, given: str
) -> Literal["operator", "report", "classify", ""]:
    """The operator's may do everything. Each of the other two may do one thing."""
    configuration = request.app[CONFIGURATION]
    if same_secret(given, configuration.operator_token):
        return "operator"
    if same_secret(given, configuration.report_token):
        return "report"
    is_classify = configuration.classify_token and same_secret(given, configuration.classify_token)
    return "classify" if is_classify else ""


def note_reporter(request: web.Request, is_admitted: bool) -> None:
    """For doctor, which tells of clients whose reports bring a wrong token."""
    note = note_admitted if is_admitted else note_refused
    note(request.app[CONFIGURATION].settings, client_of(request))


def admit(request: web.Request) -> None:
    """Call this when a request has shown a valid token or login."""
    if not connection_of(request).token_shown():
        raise Refusal(503, "too many requests are in progress: send this one again later")


def upload_for(request: web.Request) -> Upload:
    """Bytes that count towards max_held_bytes until the request's answer has been sent."""
    upload = Upload(request.app[DOOR].held)
    handling = asyncio.current_task()  # aiohttp has a task for each request and its answer
    assert handling is not None
    handling.add_done_callback(lambda _: upload.close())
    return upload


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, f"the body is larger than the limit of {limit} bytes")


async def body_of(request: web.Request, limit: int) -> bytes:
    """The raw body, whatever its Content-Type says. Raises NoRoom."""
    check_size(request.content_length or 0, limit)
    upload = upload_for(request)
    try:
        async with asyncio.timeout(connection_of(request).patience_seconds):
            async for piece in request.content.iter_any():
                check_size(upload.size + len(piece), limit)
                upload.add(piece)
    except TimeoutError as error:
        raise Refusal(408, "the body took too long to arrive") from error
    except (OSError, web.RequestPayloadError) as error:
        raise Refusal(400, "the body was cut short") from error
    return upload.take()


async def mail_of(request: web.Request, raw: bytes) -> Mail:
    """Raises NotMail."""
    return await request.app[SERVICES].reader.read_saved(raw, request.app[CONFIGURATION].settings)
