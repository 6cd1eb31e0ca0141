"""The console's login, and its defence against requests from other sites.

A session is a cookie signed with the operator's token: any worker can check it, and changing the
token ends them all. A scoped token's is also signed with a key that goes when that token does. One
that was logged out is noted in Redis. A form must come from our own origin and carry a key tied to
the session.
"""

import asyncio
import hmac
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import wraps
from urllib.parse import urlencode

from aiohttp import web

from nbfilter.admin.doctor.checks import require_redis
from nbfilter.admin.scope import WHOLE_SITE
from nbfilter.admin.tokens import Login, login_at, login_with
from nbfilter.admin.waves.brake import braked_logins
from nbfilter.doors.http import CONFIGURATION, SERVICES, Refusal, same_secret
from nbfilter.doors.wrong_tokens import WRONG_TOKENS
from nbfilter.errors import StoreUnavailable
from nbfilter.web.access import SCOPE, let_in
from nbfilter.web.console.forms import MAX_FORM_BYTES, Form, read_form
from nbfilter.web.console.pages import BRAKED, FORM_KEY, page, redirect

_SESSION_SECONDS = 12 * 3600
_MAX_LOGIN_BYTES = 16 * 1024
_WRONG_TOKEN_PAUSE_SECONDS = 0.5
_COOKIE = "nbfilter_session"
_SESSION = re.compile(
    r"(?P<session>(?P<expires_at>[0-9]{1,12})\.[0-9a-f]+(?:\.(?P<place>[0-9a-f]+))?)"
    r"\.(?P<signature>[0-9a-f]+)"
)
_OPERATOR = Login(WHOLE_SITE, "", b"")
_ORIGIN = re.compile(r"https?://[^/]*")
_OWN_PAGE = re.compile(r"/(?!/)[!-\[\]-~]{0,4000}")
"""A browser takes two slashes, or a backslash, for the start of another site's name."""

Response = Awaitable[web.Response]

routes = web.RouteTableDef()


def _sign(request: web.Request, login: Login, purpose: str, text: str) -> str:
    key = request.app[CONFIGURATION].operator_token.encode() + login.key
    return hmac.new(key, f"{purpose}:{text}".encode(errors="replace"), "sha256").hexdigest()


async def _signed_session(request: web.Request) -> tuple[str, Login] | None:
    """Raises StoreUnavailable, but not for the operator's."""
    if not (found := _SESSION.fullmatch(request.cookies.get(_COOKIE, ""))):
        return None
    if int(found["expires_at"]) <= time.time():
        return None
    login = await login_at(request.app[SERVICES], found["place"]) if found["place"] else _OPERATOR
    if login and same_secret(
        found["signature"], _sign(request, login, "session", found["session"])
    ):
        return found["session"], login
    return None


async def is_logged_in(request: web.Request) -> bool:
    """If so, the request gets its scope and a form key. Raises StoreUnavailable."""
    if not (signed := await _signed_session(request)):
        return False
    session, login = signed
    request[SCOPE] = login.scope  # an error page needs both too
    request[FORM_KEY] = _sign(request, login, "form", session)
    await require_redis(request.app[SERVICES])
    if await request.app[SERVICES].store.sessions.has_ended(session):
        del request[FORM_KEY], request[SCOPE]
    return FORM_KEY in request


def own_page(wanted: str, otherwise: str = "/") -> str:
    """`wanted` if it is one of our own pages, so that no redirect leads to another site."""
    return wanted if _OWN_PAGE.fullmatch(wanted) else otherwise


def page_in_view(request: web.Request) -> str:
    """The page that a request asks for, or that its form was on."""
    address = request.headers.get("Referer", "") if request.method == "POST" else request.raw_path
    if origin := _ORIGIN.match(address):
        address = address[origin.end() :]
    return own_page(address.replace("\\", "%5C"))  # a browser leaves them in a query


async def _checked_form(request: web.Request, key: str, limit: int) -> Form:
    form = await read_form(request, limit)
    if not same_secret(form.get("form_key", ""), key):
        raise Refusal(403, "this form has expired: load the page again")
    return form


def logged_in(
    handler: Callable[[web.Request, Form], Response],
) -> Callable[[web.Request], Response]:
    """Guard a console page. The handler gets the checked form, or for GET the query."""

    @wraps(handler)
    async def guarded(request: web.Request) -> web.Response:
        if not await is_logged_in(request):
            wanted = page_in_view(request)
            login = "/login" if wanted == "/" else f"/login?{urlencode({'next': wanted})}"
            if request.method == "POST":
                return redirect(login, "Your login had ended, so nothing was changed.")
            return redirect(login)
        let_in(request, scope := request[SCOPE])
        if scope.kind != "user":
            request[BRAKED] = await braked_logins(request.app[SERVICES], scope)
        if request.method != "POST":
            return await handler(request, Form.of_text(request.query))
        limit = request.app[CONFIGURATION].settings.max_message_bytes
        return await handler(request, await _checked_form(request, request[FORM_KEY], limit))

    return guarded


@routes.get("/login")
async def login_form(request: web.Request) -> web.Response:
    wanted = own_page(request.query.get("next", ""))
    if wanted != "/" and await is_logged_in(request):  # as after a login in another tab
        return redirect(wanted)
    return page(request, "login", wrong=False, next=wanted)


@routes.post("/login")
async def log_in(request: web.Request) -> web.Response:
    form = await read_form(request, _MAX_LOGIN_BYTES)
    wanted, token = own_page(form.get("next", "")), form.get("token", "")
    request.app[WRONG_TOKENS].check(request, token)
    is_operator = same_secret(token, request.app[CONFIGURATION].operator_token)
    if not (login := _OPERATOR if is_operator else await login_with(request.app[SERVICES], token)):
        request.app[WRONG_TOKENS].note(request)
        await asyncio.sleep(_WRONG_TOKEN_PAUSE_SECONDS)
        return page(request, "login", status=403, wrong=True, next=wanted)
    parts = [str(int(time.time()) + _SESSION_SECONDS), secrets.token_hex(16), login.place]
    session = ".".join(filter(None, parts))
    response = redirect("/" if login.scope.kind == "user" else wanted)
    response.set_cookie(
        _COOKIE,
        f"{session}.{_sign(request, login, 'session', session)}",
        max_age=_SESSION_SECONDS,
        httponly=True,
        samesite="Strict",
    )
    return response


@routes.post("/logout")
async def log_out(request: web.Request) -> web.Response:
    """The browser loses its cookie even if Redis is away."""
    response = redirect("/login")
    try:
        if not (signed := await _signed_session(request)):
            return response
        session, login = signed
        await _checked_form(request, _sign(request, login, "form", session), MAX_FORM_BYTES)
        await request.app[SERVICES].store.sessions.end(session, _SESSION_SECONDS)
    except StoreUnavailable:
        response = redirect(
            "/login",
            "This browser is logged out. But Redis could not note that, so a copy of its "
            "cookie would work until it expires or the token is changed.",
        )
    response.del_cookie(_COOKIE)
    return response
