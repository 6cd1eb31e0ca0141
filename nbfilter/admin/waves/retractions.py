"""Ask for a wave to be retracted or put back, and show how far that has got.

The daemon reads no mailbox: the unit nbfilter-retract carries out the requests. Raises
StoreUnavailable.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nbfilter import log
from nbfilter.admin.history.message import MessageDetails
from nbfilter.admin.history.search import entries_by_id
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.waves.finding import (
    Delivery,
    Wave,
    alike_entries,
    due_by_reports,
    find_wave,
    wave_among,
)
from nbfilter.classifier.lessons.lesson import OPERATOR, by
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.store import SITE
from nbfilter.store.recent.batches import Reported
from nbfilter.store.recent.waves import Answer, Outcome, Request
from nbfilter.store.users.votes import DAY_SECONDS

OUTCOMES: dict[Outcome, str] = {
    "moved": "moved to Junk",
    "restored": "put back",
    "in_junk": "was in Junk already",
    "answered": "left, because the user answered it",
    "reported_ham": "left, because the user reported it as ham",
    "rescued": "left, because the user took it out of Junk",
    "read": "left, because it had been read",
    "elsewhere": "left in Trash or a similar folder",
    "not_found": "not found",
    "failed": "failed: see the log of nbfilter-retract",
}
_WORTH_ASKING_AGAIN = ("read", "failed")
_REPORTS_FOR_OVERVIEW, _ENTRIES_FOR_OVERVIEW = 200, 10_000


class CopyState(NamedTuple):
    delivery: Delivery
    answer: Answer | None = None
    why_spared: str | None = None

    @property
    def outcome(self) -> Outcome | None:
        return self.answer.result.outcome if self.answer else None

    @property
    def had_been_read(self) -> bool:
        return bool(self.answer and self.answer.result.is_read)

    def as_json(self) -> dict[str, object]:
        user, entry = self.delivery
        return {
            "user": user,
            "id": entry.id,
            "time": entry.time,
            "from": entry.from_address,
            "subject": entry.subject,
            "message_id": entry.message_id,
            "verdict": entry.verdict,
            "outcome": self.outcome,
            "read": self.answer and self.had_been_read,
            "why_spared": self.why_spared,
        }


@dataclass(frozen=True, slots=True)
class WaveState:
    wave: Wave
    scope: Scope
    copies: list[CopyState]
    moves: list[Answer]
    """Those that stand, even of copies that have since been reported as ham."""
    requests: list[Request]
    """Those that wait for the unit."""
    has_unit: bool

    @property
    def more(self) -> int:
        """How many copies went untagged, besides the one that is looked at."""
        untagged = [each.entry.id for each in self.wave.deliveries if not each.was_tagged]
        return len(untagged) - (self.wave.id in untagged)

    @property
    def with_other_bait(self) -> int:
        return sum(entry.id in self.wave.with_other_bait for _, entry in self.wave.deliveries)

    @property
    def tagged(self) -> int:
        return sum(each.was_tagged for each in self.wave.deliveries)

    @property
    def waiting(self) -> int:
        """How many copies may still lie in an inbox, without a decision to leave them there."""
        return sum(
            not (delivery.was_tagged or delivery.user in self.wave.reporters)
            and (not answer or answer.result.outcome in _WORTH_ASKING_AGAIN)
            for delivery, answer, _ in self.copies
        )

    @property
    def readers(self) -> list[str]:
        return sorted({copy.delivery.user for copy in self.copies if copy.had_been_read})

    @property
    def undoable(self) -> set[str]:
        """The ids under which its copies were moved. A domain can undo only what it asked for."""
        return {move.request.id for move in self.moves if self.scope.has(move.request.who)}

    @property
    def spared(self) -> list[CopyState]:
        return [CopyState(delivery, None, why) for delivery, why in self.wave.spared]

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.wave.id,
            "subject": self.wave.subject,
            "more": self.more,
            "waiting": self.waiting,
            "with_other_bait": self.with_other_bait,
            "moved": len(self.moves),
            "copies": [copy.as_json() for copy in self.copies],
            "spared": [copy.as_json() for copy in self.spared],
            "readers": self.readers,
            "requested": ["undo" if each.undo else "retract" for each in self.requests],
            "can_undo": bool(self.undoable),
            "unit_running": self.has_unit,
        }


async def _state(
    services: Services, wave: Wave, scope: Scope, answers: Mapping[tuple[str, str], Answer]
) -> WaveState:
    retractions = services.store.retractions
    entries = {entry.id: entry for _, entry in wave.deliveries}
    ids = {wave.id, *entries}
    states = {(user, entry.id): CopyState(Delivery(user, entry)) for user, entry in wave.deliveries}
    for (user, mail_id), answer in answers.items():
        if mail_id in entries and scope.has(user):  # it may have been found in any mailbox
            states.pop(("", mail_id), None)
            states[user, mail_id] = CopyState(Delivery(user, entries[mail_id]), answer)
    copies = list(states.values())
    requests = [
        each for each in await retractions.waiting() if each.id in ids and scope.has(each.who)
    ]
    own = [each for each in answers.values() if scope.has(each.result.user)]
    asked = {wave.id, *[each.request.id for each in own if each.result.id in ids]}
    moves = [each for each in own if each.result.outcome == "moved" and each.request.id in asked]
    return WaveState(wave, scope, copies, moves, requests, await retractions.has_unit())


async def state_of(services: Services, mail_id: str, scope: Scope) -> WaveState:
    """Raises UnknownId."""
    wave = await find_wave(services, mail_id, scope)
    return await _state(services, wave, scope, await services.store.retractions.answers())


async def state_if_reported(
    services: Services, details: MessageDetails, scope: Scope
) -> WaveState | None:
    """For a message's page. Only a report of spam is worth a pass over the whole history."""
    labels = [each.label for each in (details.lesson, *details.reports) if each]
    if scope.kind == "user" or "spam" not in labels:
        return None
    return await state_of(services, details.copy.entry.id, scope)


async def _ask(services: Services, request: Request, client: str | None) -> None:
    await services.store.retractions.ask(request, services.settings())
    log.event("retraction_asked", id=request.id, client=client, undo=request.undo)


async def ask_to_retract(
    services: Services, mail_id: str, scope: Scope, client: str | None, *, undo: bool
) -> WaveState:
    """Asking twice is harmless. Raises UnknownId, and BadInput if there is nothing to do."""
    state = await state_of(services, mail_id, scope)
    asked_for = [each for each in state.requests if not each.unread_only]
    if asked_for and asked_for[-1].undo == undo:
        return state
    if undo:
        ids = state.undoable | {each.id for each in state.requests}
    else:
        ids = {mail_id} if state.copies else set()
    if not ids:
        raise BadInput(f"this message has no copies to {'put back' if undo else 'retract'}")
    for each in sorted(ids):
        await _ask(services, Request(each, undo, who=scope.who), client)
    return await _state(services, state.wave, scope, await services.store.retractions.answers())


async def _reports_of_a_day(services: Services) -> list[Reported]:
    since = time.time() - DAY_SECONDS
    return [report for report in await services.recent.reports() if report.time >= since]


async def _reported_waves(
    services: Services, reports: list[Reported], scope: Scope, newest: int | None = None
) -> list[Wave]:
    """The waves of those reports that stand, and are of spam."""
    store, spam_ids = services.store, {}
    for _, mail_id, model, _ in reports:
        lesson = by(
            OPERATOR if model == SITE else model, (await store.record(model, mail_id)).lessons
        )
        if lesson and lesson.label == "spam":
            spam_ids[mail_id] = True
    if not (entries := await entries_by_id(services, spam_ids, scope)):
        return []
    messages = [entries[mail_id] for mail_id in spam_ids if mail_id in entries]
    waves = [
        await wave_among(services, message, alike, scope)
        for message, alike in await alike_entries(services, messages, newest)
    ]
    return [wave for wave in waves if wave.is_marked or wave.reporters]


async def waiting_waves(services: Services, scope: Scope) -> list[WaveState]:
    """Waves that were reported within a day, and still have copies in inboxes. The largest first.

    To be quick, it looks only at the latest reports and the newest mail.
    """
    await services.recent.flush_if_possible(services.settings())
    reports = (await _reports_of_a_day(services))[-_REPORTS_FOR_OVERVIEW:]
    waves, listed = [], set[str]()
    for wave in await _reported_waves(services, reports, scope, _ENTRIES_FOR_OVERVIEW):
        if len(wave.deliveries) > 1 and wave.id not in listed:
            waves.append(wave)
            listed.update(entry.id for _, entry in wave.deliveries)
    if not waves:
        return []
    answers = await services.store.retractions.answers()
    states = [await _state(services, wave, scope, answers) for wave in waves]
    return sorted((each for each in states if each.waiting), key=lambda each: -each.waiting)


class WaveWatch:
    """Asks for the retractions that `retract_after_reports` calls for. Two at once are harmless."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._seen: set[tuple[int, str, str]] = set()

    async def look(self) -> None:
        services, settings = self._services, self._services.settings()
        if not settings.retract_after_reports or settings.shadow:
            return
        reports = {
            (each.time, each.mail_id, each.model): each
            for each in await _reports_of_a_day(services)
        }
        new = [report for name, report in reports.items() if name not in self._seen]
        for wave in await _reported_waves(services, new, WHOLE_SITE):
            if await due_by_reports(services, wave):
                await _ask(services, Request(wave.id, unread_only=True), None)
        self._seen = set(reports)
