"""The web application: its routes, its health checks, and what an error looks like."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter import log
from nbfilter.engine.filter import Filter
from nbfilter.engine.reports import UnknownId
from nbfilter.engine.stats import stats
from nbfilter.errors import NextHopUnavailable, NotMail, StoreUnavailable
from nbfilter.settings.serving import Serving
from nbfilter.web import api, console, login
from nbfilter.web.pages import page
from nbfilter.web.requests import FILTER, SERVING, Refusal

Probe = Callable[[], Awaitable[object]]
_NEXT_HOP_PROBE: web.AppKey[Probe] = web.AppKey("next_hop_probe")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "nbfilter",
}

routes = web.RouteTableDef()


@routes.get("/healthz")
async def alive(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    """Anyone may ask, so the answer names the part and leaves its address to the log."""
    try:
        await request.app[FILTER].store.open()
        await request.app[_NEXT_HOP_PROBE]()
    except StoreUnavailable as error:
        raise Refusal(503, "Redis is unavailable") from error
    except NextHopUnavailable as error:
        raise Refusal(503, "the next hop is unavailable") from error
    return web.json_response({"status": "ready"})


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    spam_filter = request.app[FILTER]
    try:
        model = await stats(spam_filter.store)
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
        }
    kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    return web.Response(body=spam_filter.metrics.exposition(gauges), headers=kind)


def _status_and_cause(request: web.Request, error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, web.HTTPException):
        return error.status, error.reason.lower()
    if isinstance(error, NotMail | UnknownId):
        return 400 if isinstance(error, NotMail) else 404, str(error)
    if isinstance(error, StoreUnavailable):
        request.app[FILTER].metrics.count("errors", "redis")
        return 503, str(error)
    request.app[FILTER].metrics.count("errors", "internal")
    log.event("bug", "error", **log.fault(error))
    return 500, "internal error: see the log"


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_api = request.path.startswith("/v1")
    try:
        if is_api:
            api.authorise(request)
        response = await handler(request)
    except Exception as error:
        status, cause = _status_and_cause(request, error)
        if is_api and status < 500 and request.path.startswith("/v1/feedback"):
            log.event(
                "report_refused", "warning", client=request.remote, status=status, cause=cause
            )
        if is_api or "text/html" not in request.headers.get("Accept", ""):
            response = web.json_response({"error": cause}, status=status)
        else:
            response = page(request, "error", status=status, cause=cause)
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
    response.headers.update(_HEADERS)
    return response


def make_app(serving: Serving, spam_filter: Filter, next_hop_probe: Probe) -> web.Application:
    app = web.Application(middlewares=[_guard])
    app[SERVING], app[FILTER], app[_NEXT_HOP_PROBE] = serving, spam_filter, next_hop_probe
    for table in (routes, api.routes, login.routes, console.routes):
        app.add_routes(table)
    return app
