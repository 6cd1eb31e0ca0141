"""Who asks, and which routes they may call. A route is the operator's, unless `open_to` others.

What a scoped token then sees and changes is for admin/scope.py to say. Raises Refusal.
"""

import time
from collections.abc import Callable
from ipaddress import ip_network
from typing import NamedTuple, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter import log
from nbfilter.admin.doctor.settings import MIN_TOKEN_CHARS
from nbfilter.admin.scope import Forbidden, Kind, Scope
from nbfilter.doors.http import Refusal, admit, client_of, is_from_here
from nbfilter.settings.endpoints import ip_address

H = TypeVar("H", bound=Handler)
SCOPE = web.RequestKey("scope", Scope)
"""Set on a request that has shown a token or a login."""
MAX_WRONG_TOKENS = 10
PAUSE_SECONDS = 300
_CLIENTS_REMEMBERED = 10_000
_IPV6_PREFIX_BITS = 64

_OPENED: dict[Handler, tuple[Kind, ...]] = {}


def open_to(*kinds: Kind) -> Callable[[H], H]:
    """Goes right below the route. The handler must pass `request[SCOPE]` to all that it calls."""

    def opened(handler: H) -> H:
        _OPENED[handler] = kinds
        return handler

    return opened


def let_in(request: web.Request, scope: Scope, name: str = "") -> None:
    """Call this when a request has shown a valid token or login. Raises Forbidden.

    What it changes is logged under `name`, or else under the scope's.
    """
    request[SCOPE] = scope
    log.name_asker(name or str(scope))
    admit(request)
    if not (scope.is_site or scope.kind in _OPENED.get(request.match_info.handler, ())):
        raise Forbidden(f"the token for {scope.who} does not allow this")


class _Tries(NamedTuple):
    wrong: int
    end: float


class WrongTokens:
    """One worker's count of each client's wrong tokens. It needs no Redis.

    Clients may share an address. So a token that is too long to guess is always looked at, and so
    is any from this machine: a stranger can lock out neither the operator nor the report hook.
    """

    def __init__(self) -> None:
        self._tries: dict[str, _Tries] = {}

    def _of(self, request: web.Request) -> tuple[str, _Tries]:
        client, now = client_of(request), time.monotonic()
        if ":" in client and (address := ip_address(client)).version == 6:
            client = str(ip_network((address, _IPV6_PREFIX_BITS), strict=False))
        tries = self._tries.get(client)
        return client, tries if tries and tries.end > now else _Tries(0, now + PAUSE_SECONDS)

    def _refuse_past_limit(self, wrong: int) -> None:
        if wrong > MAX_WRONG_TOKENS:
            raise Refusal(429, f"too many wrong tokens: try again in {PAUSE_SECONDS // 60} minutes")

    def check(self, request: web.Request, token: str) -> None:
        """Call this before looking at a token."""
        if 0 < len(token) < MIN_TOKEN_CHARS and not is_from_here(request):
            self._refuse_past_limit(self._of(request)[1].wrong + 1)

    def note(self, request: web.Request) -> None:
        """The token was wrong."""
        client, tries = self._of(request)
        self._tries.pop(client, None)
        self._tries[client] = tries = tries._replace(wrong=tries.wrong + 1)
        if len(self._tries) > _CLIENTS_REMEMBERED:
            del self._tries[next(iter(self._tries))]
        if tries.wrong <= MAX_WRONG_TOKENS:
            log.event("login_failed", "warning", client=client_of(request), tries=tries.wrong)
        self._refuse_past_limit(tries.wrong)


WRONG_TOKENS = web.AppKey("wrong_tokens", WrongTokens)
