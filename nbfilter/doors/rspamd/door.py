"""The Rspamd door: the routes of its scanner and those of its controller that learn, on one port.

A trusted client may ask for verdicts. Learning needs a token, which Rspamd calls a password.
"""

import asyncio
import traceback
from http import HTTPStatus

import msgspec
from aiohttp import web

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.classifier.scoring.verdict import UNSCORED
from nbfilter.doors.http import (
    CONFIGURATION,
    DOOR,
    Connection,
    Refusal,
    WebDoor,
    admit,
    client_of,
    connection_of,
    kind_of_token,
    note_reporter,
)
from nbfilter.doors.memory import NoRoom
from nbfilter.doors.rspamd import protocol
from nbfilter.doors.rspamd.protocol import envelope_of, message_of, reporter_of
from nbfilter.doors.symbols import rate
from nbfilter.doors.wrong_tokens import WRONG_TOKENS, WrongTokens
from nbfilter.errors import BadInput, NotMail, StoreUnavailable
from nbfilter.settings.endpoints import ip_address, within

_LABELS: dict[str, Label] = {"/learnspam": "spam", "/learnham": "ham"}
_HEADERS_BESIDES_RECIPIENTS = 100
_CLIENT_MISTAKES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
)

routes = web.RouteTableDef()


def _json(answer: dict[str, object], status: int = 200) -> web.Response:
    body = msgspec.json.encode(answer)
    return web.Response(body=body, status=status, content_type="application/json")


def _kind_of_password(request: web.Request) -> str:
    given = request.headers.get("Password", request.query.get("password", ""))
    request.app[WRONG_TOKENS].check(request, given)
    if not (kind := kind_of_token(request, given)) and given:
        request.app[WRONG_TOKENS].note(request)
    return kind


def _is_trusted(request: web.Request) -> bool:
    peer = connection_of(request).peername
    networks = request.app[CONFIGURATION].settings.trusted_networks
    return not isinstance(peer, tuple) or within(ip_address(peer[0]), networks)


def _admit_reporter(request: web.Request) -> str | None:
    """Returns the user, or None for the operator. The tokens may do what they may in the API."""
    kind = _kind_of_password(request)
    may_report = kind in ("operator", "report")
    note_reporter(request, is_admitted=may_report)
    if not may_report:
        raise Refusal(403, "wrong or missing password: it is nbfilter's token")
    user = reporter_of(request)
    if kind == "report" and user is None:
        raise Refusal(403, "the report token may only learn for a user: name one with -d")
    admit(request)
    return user


@routes.get("/ping")
async def ping(request: web.Request) -> web.Response:
    return web.Response(text="pong\r\n")


@routes.post("/checkv2")
async def check(request: web.Request) -> web.Response:
    door = request.app[DOOR]
    if not _is_trusted(request) and _kind_of_password(request) not in ("operator", "classify"):
        cause = "this client is not in trusted_networks"
        connection_of(request).refused("untrusted", cause)
        raise Refusal(403, cause)
    admit(request)
    envelope = envelope_of(request)
    try:
        raw = await message_of(request, door.settings.max_message_bytes)
    except (NoRoom, Refusal) as error:
        if isinstance(error, Refusal) and error.status != web.HTTPRequestEntityTooLarge.status_code:
            raise
        traceback.clear_frames(error.__traceback__)
        limit = "memory" if isinstance(error, NoRoom) else "size"
        action = await door.over_limit(limit, envelope, request.content_length or 0, "relayed")
        return _json(protocol.skipped(rate(UNSCORED, door.settings), action))
    result = await door.check(raw, envelope)
    remove = []
    if len(result.message) != len(raw):
        remove = await door.services.reader.run_on_header(protocol.spellings, raw, result.remove)
    rating = rate(result.verdict, door.settings, result.spam_at)
    return _json(protocol.answer(result, rating, remove))


@routes.post("/learnspam")
@routes.post("/learnham")
async def learn(request: web.Request) -> web.Response:
    door, user = request.app[DOOR], _admit_reporter(request)
    raw = await message_of(request, door.settings.max_message_bytes)
    outcome = await door.learn(raw, _LABELS[request.path], user, client_of(request))
    return _json({"success": True, "id": outcome.id, "result": outcome.result})


@routes.post("/fuzzyadd")
@routes.post("/fuzzydel")
async def fuzzy(request: web.Request) -> web.Response:
    """Scripts that learn often call these too, and Dovecot takes their failure for the script's."""
    _admit_reporter(request)
    return _json({"success": True, "result": "ignored: nbfilter keeps no fuzzy hashes"})


def _status_and_cause(request: web.Request, error: Exception) -> tuple[int, str]:
    connection, door = connection_of(request), request.app[DOOR]
    if isinstance(error, Refusal | NotMail | BadInput):
        return error.status if isinstance(error, Refusal) else 400, str(error)
    if isinstance(error, web.HTTPException):
        cause = "only GET /ping and POST /checkv2, /learnspam and /learnham are supported"
        cause = "encryption is not supported" if "Key" in request.headers else cause
        connection.refused("protocol", cause)
        return error.status, cause
    if isinstance(error, NoRoom):
        connection.refused("memory", "a report would pass max_held_bytes")
        return 503, "too busy for a message of this size: send it again later"
    if isinstance(error, StoreUnavailable):
        door.metrics.count("errors", "redis")
        return 503, "Redis is unavailable, please retry"
    door.gate.crashed(error)
    return 500, "internal error: see the log"


class RspamdDoor(WebDoor):
    name = "rspamd"

    def application(self) -> web.Application:
        app = super().application()
        app[WRONG_TOKENS] = WrongTokens()
        app.add_routes(routes)
        return app

    async def error_answer(self, request: web.Request, error: Exception) -> web.Response:
        status, cause = _status_and_cause(request, error)
        if request.path in _LABELS and status < 500:
            self.refused_report(request.remote, status, cause)
        elif request.path == "/checkv2" and status in _CLIENT_MISTAKES:
            reason = "timeout" if status == HTTPStatus.REQUEST_TIMEOUT else "protocol"
            connection_of(request).refused(reason, cause)
        response = _json({"error": cause}, status)
        response.set_status(status, cause)  # rspamc shows this
        return response

    async def start(self) -> None:
        await super().start()
        self._most_connections = self.connections.limit

    def connection(self) -> asyncio.Protocol:
        self.connections.limit = min(self._most_connections, self.settings.max_connections)
        most_headers = self.settings.max_recipients + _HEADERS_BESIDES_RECIPIENTS
        return Connection(self.server, self.connections, max_headers=most_headers)
