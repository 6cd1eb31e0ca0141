"""What every door has: its way to the gate, its open connections, and an orderly stop.

A door is a listener that speaks one protocol. It translates, and decides nothing.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from nbfilter import log
from nbfilter.classifier.lessons.lesson import Label
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import record
from nbfilter.engine.gate.result import Action, Envelope, Result
from nbfilter.engine.learning.reports import Outcome, report
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings

STOP_POLL_SECONDS = 0.02
BRAKED_TEXT = "Sending from this account is paused, please contact your postmaster"
_MAX_LINES_A_SECOND = 20


class Refusals:
    """Counts what a door refuses, and logs it unless a flood would drown the log."""

    def __init__(self, metrics: Metrics, door: str) -> None:
        self._metrics, self._door = metrics, door
        self._second = 0
        self._in_this_second = 0

    def note(self, reason: str, client: str, **fields: object) -> None:
        self._metrics.count("refusals", reason, self._door)
        if (second := int(time.monotonic())) != self._second:
            self._second, self._in_this_second = second, 0
        self._in_this_second += 1
        if self._in_this_second <= _MAX_LINES_A_SECOND:
            log.event("refusal", "warning", reason=reason, door=self._door, client=client, **fields)


class Stoppable(Protocol):
    def stop(self, force: bool) -> None:
        """Close if no message is under way, or if forced."""


class Door(ABC):
    """One protocol's listener in one worker. daemon/worker.py lists them."""

    name: ClassVar[str]
    """In the log and the metrics."""

    def __init__(self, gate: Gate) -> None:
        self.gate, self.metrics, self.held = gate, gate.metrics, gate.held
        self.services, self.configuration = gate.services, gate.configuration
        self.refusals = Refusals(gate.metrics, self.name)
        self.sessions: set[Stoppable] = set()
        self.stopping = False

    @property
    def settings(self) -> Settings:
        """Those in force now. A reload replaces them."""
        return self.configuration.settings

    async def start(self) -> None:  # noqa: B027 (most doors need nothing)
        """Called before the first connection."""

    @abstractmethod
    def connection(self) -> asyncio.Protocol:
        """The protocol for a client that has just been accepted."""

    async def check(self, raw: bytes, envelope: Envelope) -> Result:
        """Check and record a message, for a door whose client carries the result out."""
        result = await self.gate.check(raw, envelope)
        record(self.services, self.name, envelope, result, result.action, len(raw))
        return result

    async def over_limit(self, limit: str, envelope: Envelope, size: int, action: Action) -> Action:
        """Record a message that was not checked, since it passed the limit on size or memory.

        Returns `action`, unless the brake decides.
        """
        result = await self.gate.check_unread(envelope, size)
        action = result.action if result else action
        self.metrics.count("refusals", limit, self.name)
        setting = "max_message_bytes" if limit == "size" else "max_held_bytes"
        cause = f"not checked: it would pass {setting}"
        record(
            self.services,
            self.name,
            envelope,
            result,
            action,
            size,
            cause=cause,
            is_over_limit=True,
        )
        return action

    async def learn(
        self, raw: bytes, label: Label | None, user: str | None, client: str
    ) -> Outcome:
        """Take a report about a saved copy. Raises NotMail or StoreUnavailable."""
        mail = await self.services.reader.read_saved(raw, self.settings)
        return await report(self.services, mail, label, user, client)

    def refused_report(self, client: str | None, status: int, cause: str) -> None:
        log.event("report_refused", "warning", client=client, status=status, cause=cause)

    async def stop(self, grace_seconds: float) -> None:
        """Dismiss idle clients, and give messages that are under way time to finish."""
        self.stopping = True
        deadline = asyncio.get_running_loop().time() + grace_seconds
        while self.sessions:
            force = asyncio.get_running_loop().time() > deadline
            for session in list(self.sessions):
                session.stop(force)
            await asyncio.sleep(STOP_POLL_SECONDS)
