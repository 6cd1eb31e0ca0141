"""Who asks, and which routes they may call. A route is the operator's, unless `open_to` others.

What a scoped token then sees and changes is for admin/scope.py to say. Raises Refusal.
"""

from collections.abc import Callable
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from nbfilter import log
from nbfilter.admin.scope import Forbidden, Kind, Scope
from nbfilter.doors.http import admit

H = TypeVar("H", bound=Handler)
SCOPE = web.RequestKey("scope", Scope)
"""Set on a request that has shown a token or a login."""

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
