"""What the sessions of one worker share: the next hop, the filter, and the use of limits."""

import asyncio
from collections import Counter
from typing import Protocol

from nbfilter import log
from nbfilter.engine.filter import Filter
from nbfilter.errors import NextHopUnavailable
from nbfilter.metrics import Metrics
from nbfilter.settings.serving import Serving
from nbfilter.smtp.access import Address, Client
from nbfilter.smtp.envelope import Extensions
from nbfilter.smtp.maildir import Maildir
from nbfilter.smtp.relay import NextHop, Relay

MIRRORED = ("8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES")
_MAX_REFUSALS_LOGGED_A_SECOND = 20


class Stoppable(Protocol):
    def stop(self, force: bool) -> None: ...


def open_next_hop(serving: Serving) -> NextHop:
    if serving.next_hop.protocol == "maildir":
        return Maildir(serving.next_hop.path)
    return Relay(serving)


class Proxy:
    def __init__(self, serving: Serving, spam_filter: Filter, metrics: Metrics) -> None:
        self.serving, self.filter, self.metrics = serving, spam_filter, metrics
        self.next_hop = open_next_hop(serving)
        self.outage = log.Outage("next_hop")
        self.sessions: set[Stoppable] = set()
        self.strangers: Counter[Address | None] = Counter()
        self.held_bytes = 0
        self.stopping = False
        self._logged = (0, 0)  # a second, and the refusals logged in it

    def next_hop_failed(self, error: NextHopUnavailable) -> None:
        self.metrics.count("errors", "next_hop")
        self.outage.failed(error)

    def refused(self, reason: str, client: Client, **fields: object) -> None:
        """Count a refusal, and log it unless a flood of them would drown the log."""
        self.metrics.count("refusals", reason)
        now = int(asyncio.get_running_loop().time())
        self._logged = now, self._logged[1] + 1 if self._logged[0] == now else 1
        if self._logged[1] <= _MAX_REFUSALS_LOGGED_A_SECOND:
            log.event("refusal", "warning", reason=reason, client=client.origin, **fields)

    def crashed(self, error: Exception) -> None:
        self.metrics.count("errors", "internal")
        log.event("bug", "error", **log.fault(error))

    async def extensions(self) -> Extensions:
        try:
            return await self.next_hop.extensions()
        except NextHopUnavailable as error:
            self.next_hop_failed(error)
            # An MTA bounces mail that needs what is not offered. Offer all, and defer at MAIL.
            return dict.fromkeys(MIRRORED, "")

    async def stop(self, grace_seconds: float) -> None:
        """Dismiss idle clients, and give open transactions time to finish."""
        self.stopping = True
        deadline = asyncio.get_running_loop().time() + grace_seconds
        while self.sessions:
            force = asyncio.get_running_loop().time() > deadline
            for session in list(self.sessions):
                session.stop(force)
            await asyncio.sleep(0.02)
        self.next_hop.close()
