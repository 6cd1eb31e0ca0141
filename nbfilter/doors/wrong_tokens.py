"""The limit on guessing tokens, at each door that takes them. Raises Refusal."""

import time
from ipaddress import ip_network
from typing import NamedTuple

from aiohttp import web

from nbfilter import log
from nbfilter.admin.doctor.settings import MIN_TOKEN_CHARS
from nbfilter.doors.http import Refusal, client_of, is_from_here
from nbfilter.settings.endpoints import ip_address

MAX_WRONG_TOKENS = 10
PAUSE_SECONDS = 300
_CLIENTS_REMEMBERED = 10_000
_IPV6_PREFIX_BITS = 64


class _Tries(NamedTuple):
    wrong: int
    end: float


class WrongTokens:
    """One door's count of each client's wrong tokens. It needs no Redis.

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
