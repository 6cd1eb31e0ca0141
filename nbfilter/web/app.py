"""The web application: its routes, its health checks, and what an error looks like."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter.admin.model.live import Stats, stats
from nbfilter.admin.scope import WHOLE_SITE, Forbidden
from nbfilter.admin.waves.brake import braked_logins
from nbfilter.doors.http import DOOR, SERVICES, Refusal, WebDoor, connection_of
from nbfilter.doors.memory import NoRoom
from nbfilter.doors.wrong_tokens import PAUSE_SECONDS, WRONG_TOKENS, WrongTokens
from nbfilter.engine.learning.reports import UnknownId
from nbfilter.errors import BadInput, NextHopUnavailable, NotMail, StoreUnavailable
from nbfilter.web.access import SCOPE
from nbfilter.web.api import admin, mail
from nbfilter.web.api import brake as brake_api
from nbfilter.web.api import rules as rules_api
from nbfilter.web.api import tokens as tokens_api
from nbfilter.web.api import waves as waves_api
from nbfilter.web.console import (
    brake,
    check,
    junk,
    login,
    messages,
    overview,
    rules,
    tokens,
    users,
    waves,
)
from nbfilter.web.console.pages import FORM_KEY, page

T = TypeVar("T")
Probe = Callable[[], Awaitable[T]]
_NEXT_HOP_PROBE: web.AppKey[Probe[object]] = web.AppKey("next_hop_probe")
_MODEL_PROBE: web.AppKey[Probe[tuple[Stats, int]]] = web.AppKey("model_probe")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "nbfilter",
}

_API = (mail, admin, rules_api, waves_api, brake_api, tokens_api)
_CONSOLE = (login, overview, messages, users, rules, check, waves, brake, tokens, junk)

routes = web.RouteTableDef()


@routes.get("/healthz")
async def alive(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    """Anyone may ask, so the answer names the part and leaves its address to the log."""
    try:
        await request.app[SERVICES].store.open()
        await request.app[_NEXT_HOP_PROBE]()
    except StoreUnavailable as error:
        raise Refusal(503, "Redis is unavailable") from error
    except NextHopUnavailable as error:
        raise Refusal(503, "the next hop is unavailable") from error
    return web.json_response({"status": "ready"})


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    services = request.app[SERVICES]
    try:
        model, braked = await request.app[_MODEL_PROBE]()
    except StoreUnavailable:
        gauges = {"redis_up": 0}
    else:
        gauges = {
            "redis_up": 1,
            "model_spam_messages": model["messages"]["spam"],
            "model_ham_messages": model["messages"]["ham"],
            "model_features": model["features"],
            "model_bytes": model["bytes"],
            "model_users": model["users"],
            "braked_logins": braked,
        }
    kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=services.metrics.exposition(gauges), headers=kind)


def _status_and_cause(request: web.Request, error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, web.HTTPException):
        return error.status, error.reason.lower()
    if isinstance(error, Forbidden):
        return 403, str(error)
    if isinstance(error, BadInput | NotMail | UnknownId):
        return 404 if isinstance(error, UnknownId) else 400, str(error)
    if isinstance(error, NoRoom):
        connection_of(request).refused("memory", "an HTTP body would pass max_held_bytes")
        return 503, "too busy for a body of this size: send it again later"
    if isinstance(error, StoreUnavailable):
        request.app[SERVICES].metrics.count("errors", "redis")
        is_operator = request.get(SCOPE) == WHOLE_SITE  # the cause names our servers and our totals
        return 503, str(error) if is_operator else "the filter is out of order: try again later"
    request.app[DOOR].gate.crashed(error)
    return 500, "internal error: see the log"


async def _error_page(request: web.Request, status: int, cause: str) -> web.Response:
    if FORM_KEY not in request:
        with suppress(StoreUnavailable):
            await login.is_logged_in(request)
    back = login.page_in_view(request) if request.method == "POST" else "/"
    return page(request, "error", status, is_missing=status == 404, cause=cause, back=back)


def _is_behind_tls(request: web.Request) -> bool:
    said = request.headers.get("X-Forwarded-Proto", ""), request.headers.get("Origin", "")
    return any(each.startswith("https") for each in said)


@web.middleware
async def _authorised(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path.startswith("/v1"):
        await mail.authorise(request)
    response = await handler(request)
    if _is_behind_tls(request):
        for cookie in response.cookies.values():
            cookie["secure"] = True
    return response


def _shared(probe: Probe[T]) -> Probe[T]:
    """Callers join the probe under way, so that anonymous requests cannot multiply connections."""
    running: asyncio.Future[T] | None = None

    def join() -> Awaitable[T]:
        nonlocal running
        if running is None or running.done():
            running = asyncio.ensure_future(probe())
        return asyncio.shield(running)

    return join


class HttpDoor(WebDoor):
    """The API and the console."""

    name = "http"
    answer_headers = _HEADERS

    async def _probe_needs(self) -> None:
        for probe in self.gate.needs:
            await probe()

    async def _probe_model(self) -> tuple[Stats, int]:
        return await stats(self.services), len(await braked_logins(self.services, WHOLE_SITE))

    def application(self) -> web.Application:
        app = super().application()
        app.middlewares.append(_authorised)
        app[_NEXT_HOP_PROBE] = _shared(self._probe_needs)
        app[_MODEL_PROBE] = _shared(self._probe_model)
        app[WRONG_TOKENS] = WrongTokens()
        app.add_routes(routes)
        for module in (*_API, *_CONSOLE):
            app.add_routes(module.routes)
        return app

    async def error_answer(self, request: web.Request, error: Exception) -> web.Response:
        status, cause = _status_and_cause(request, error)
        if status < 500 and request.path.startswith("/v1/feedback"):
            self.refused_report(request.remote, status, cause)
        if request.path.startswith("/v1") or "text/html" not in request.headers.get("Accept", ""):
            response = web.json_response({"error": cause}, status=status)
        else:
            response = await _error_page(request, status, cause)
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if status == 429:
            response.headers["Retry-After"] = str(PAUSE_SECONDS)
        return response
