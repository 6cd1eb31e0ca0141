"""The last hours in numbers: verdicts, trouble, and the reports of mistakes that still stand.

Raises StoreUnavailable.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nbfilter.admin.history.search import VERDICTS, entries_by_id, entries_within
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.typed import clock
from nbfilter.admin.users import addresses_of
from nbfilter.classifier.lessons.lesson import OPERATOR, Label, by
from nbfilter.engine.gate.recording import (
    AFTER_MIDNIGHT,
    OUTGOING_SENT,
    OUTGOING_SPAM,
    OUTGOING_STOPPED,
    UNDELIVERED_ACTIONS,
    score_tally,
    verdict_tallies,
)
from nbfilter.engine.learning.reports import mistake
from nbfilter.engine.services import Services
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.recent.batches import (
    HOUR_SECONDS,
    TALLY_DAYS,
    UNLISTED,
    UNREAD_REASONS,
    Reported,
    first_hour,
)
from nbfilter.store.recent.entries import Entry

HOURS_OF = {"day": 24, "week": TALLY_DAYS * 24}
NEXT_HOP_TOOK = "next_hop_took"
"""The tally of its 250 replies to a message."""
_SETBACK = "next_hop:"


class Setback(NamedTuple):
    """A way in which the next hop did not take mail."""

    stage: str
    code: int | None
    """None if it was unreachable, silent or out of order."""

    @property
    def kind(self) -> str:
        return "failure" if not self.code else "refusal" if self.code >= 500 else "deferral"

    @property
    def tally(self) -> str:
        return f"{_SETBACK}{self.stage}:{self.code or ''}"

    def sentence(self, count: int) -> str:
        times = "once" if count == 1 else f"{count:,} times"
        stage = "the greeting" if self.stage == "greeting" else self.stage.upper()
        if not self.code:
            return f"The next hop was unreachable or failed at {stage} {times}."
        fate = "refused" if self.kind == "refusal" else "deferred"
        what = "the recipient" if self.stage == "rcpt" else "the mail"
        return f"The next hop answered {self.code} to {stage} {times}, so {what} was {fate}."


def setbacks_in(tallies: Counter[str]) -> dict[Setback, int]:
    """The commonest first."""
    found = {}
    for name, count in tallies.most_common():
        if name.startswith(_SETBACK):
            stage, code = name.removeprefix(_SETBACK).split(":")
            found[Setback(stage, int(code) if code else None)] = count
    return found


class Trouble(NamedTuple):
    text: str
    query: dict[str, str]
    """The search that lists the mail. Empty if there is none."""


def _messages(count: int) -> str:
    return "1 message was" if count == 1 else f"{count:,} messages were"


class Overview(NamedTuple):
    hours: int
    by_hour: dict[int, Counter[str]]
    total: Counter[str]
    deferred: int
    """Messages that have yet to get through."""

    @property
    def messages(self) -> int:
        return sum(self.total[verdict] for verdict in VERDICTS)

    @property
    def troubles(self) -> list[Trouble]:
        found = []
        if unscored := self.total["unscored"]:
            found.append(Trouble(f"{_messages(unscored)} not scored.", {"verdict": "unscored"}))
        if unlisted := self.total[UNLISTED]:
            text = f"{_messages(unlisted)} counted but not listed, as Redis was away or full."
            found.append(Trouble(text, {}))
        if spam := self.total[OUTGOING_SPAM]:
            text = f"{_messages(spam)} sent out by users, and scored as spam."
            found.append(Trouble(text, {"q": "outgoing", "verdict": "spam"}))
        if stopped := self.total[OUTGOING_STOPPED]:
            found.append(Trouble(f"{_messages(stopped)} stopped by a brake.", {"q": "outgoing"}))
        for setback, count in setbacks_in(self.total).items():
            action = "refused" if setback.kind == "refusal" else "deferred"
            action = "aborted" if setback.stage == "greeting" else action
            found.append(Trouble(setback.sentence(count), {"action": action}))
        return found

    def as_json(self) -> dict[str, object]:
        return {
            "hours": self.hours,
            "messages": self.messages,
            "verdicts": {verdict: self.total[verdict] for verdict in VERDICTS},
            "deferred": self.deferred,
            **{name: self.total[name] for name in ("reports", "missed_spam", "false_positive")},
            "unlisted": self.total[UNLISTED],
            "outgoing": {
                "sent": self.total[OUTGOING_SENT],
                "spam": self.total[OUTGOING_SPAM],
                "stopped": self.total[OUTGOING_STOPPED],
            },
            "next_hop": [
                {**setback._asdict(), "count": count}
                for setback, count in setbacks_in(self.total).items()
            ],
            "trouble": [trouble.text for trouble in self.troubles],
        }


def majority(labels: Iterable[Label]) -> Label | None:
    votes = Counter(labels)
    return None if votes["spam"] == votes["ham"] else max(votes, key=votes.__getitem__)


async def _standing_reports(
    services: Services, since: float, scope: Scope
) -> list[tuple[Reported, Label]]:
    latest: dict[str, dict[str, Reported]] = defaultdict(dict)
    for report in await services.recent.reports():
        if report.time >= since:
            latest[report.model][report.mail_id] = report
    if not scope.is_site:
        known = await addresses_of(services, [model for model in latest if model != SITE])
        latest = {model: latest[model] for model, user in known.items() if scope.has(user)}
    standing = []
    for model, reports in latest.items():
        for mail_id, lessons in (await services.store.labels(model, list(reports))).items():
            if lesson := by(OPERATOR if model == SITE else model, lessons):
                standing.append((reports[mail_id], lesson.label))
    return standing


async def _corrections(services: Services, since: float, scope: Scope) -> Counter[str]:
    """The numbers of `reports`, `missed_spam` and `false_positive`.

    A message is one mistake at most, by the verdicts that its reporters were delivered. The
    history has those that a report could not find: of an older release, or still in a worker.
    """
    standing = await _standing_reports(services, since, scope)
    listed = await entries_by_id(
        services, {r.mail_id for r, _ in standing if not r.verdicts}, scope
    )
    labels: dict[str, dict[str, Label]] = defaultdict(dict)
    verdicts: dict[tuple[str, Label], list[str]] = defaultdict(list)
    for report, label in standing:
        labels[report.mail_id][report.model] = label
        verdicts[report.mail_id, label] += report.verdicts
        entry = None if report.verdicts else listed.get(report.mail_id)
        is_delivered = entry and not entry.login and entry.action not in UNDELIVERED_ACTIONS
        if entry and is_delivered and entry.time <= report.time:
            verdicts[report.mail_id, label].append(entry.verdict)
    counts = Counter(reports=len(standing))
    for mail_id, given in labels.items():
        agreed = given.get(SITE) or majority(given.values())
        if agreed and (kind := mistake(verdicts[mail_id, agreed], agreed)):
            counts[kind] += 1
    return counts


def _outgoing_tallies(entry: Entry) -> list[str]:
    """The history does not say who deferred a message, so only a held one counts as stopped."""
    if entry.action != "relayed":
        return [OUTGOING_STOPPED] if entry.action == "held" else []
    return [OUTGOING_SENT, OUTGOING_SPAM] if entry.verdict == "spam" else [OUTGOING_SENT]


async def _count_history(
    services: Services, since: float, scope: Scope
) -> tuple[dict[int, Counter[str]], int]:
    """The tallies are the whole site's. This counts a scope's own, and its deferred mail."""
    by_hour: dict[int, Counter[str]] = defaultdict(Counter)
    last_action: dict[str, str] = {}
    async for entry in entries_within(services, scope):
        is_unread = entry.reason in UNREAD_REASONS
        if entry.time < since or (is_unread and entry.action in UNDELIVERED_ACTIONS):
            continue
        if entry.login:
            by_hour[entry.time // HOUR_SECONDS].update(_outgoing_tallies(entry))
            continue
        last_action.setdefault(entry.id, entry.action)
        if entry.action not in ("deferred", "aborted"):
            tallies = by_hour[entry.time // HOUR_SECONDS]
            tallies.update(verdict_tallies(entry))
            if entry.reason in ("model", "user_report") and entry.verdict != "untrained":
                tallies[score_tally(entry.score)] += 1
    return dict(by_hour), list(last_action.values()).count("deferred")


async def overview(services: Services, hours: int, scope: Scope = WHOLE_SITE) -> Overview:
    """The totals of the last `hours` hours. Raises StoreUnavailable."""
    recent, since = services.recent, first_hour(hours) * HOUR_SECONDS
    await recent.flush_if_possible(services.settings())
    if scope.is_site:
        by_hour, deferred = await recent.tallies(hours), await recent.deferred(since)
    else:
        by_hour, deferred = await _count_history(services, since, scope)
    total = sum(by_hour.values(), await _corrections(services, since, scope))
    return Overview(hours, by_hour, total, deferred)


def verdicts_by_hour(tallies: Mapping[int, Counter[str]], hours: int) -> dict[int, dict[str, int]]:
    """For each of the last `hours` hours, by the time at which it began."""
    first = first_hour(hours)
    return {
        hour * HOUR_SECONDS: {name: tallies.get(hour, Counter())[name] for name in VERDICTS}
        for hour in range(first, first + hours)
    }


def verdicts_by_day(tallies: Mapping[int, Counter[str]], hours: int) -> dict[str, Counter[str]]:
    """By the name of the local day, which may have 23 or 25 hours, and may begin within one."""
    days: dict[str, Counter[str]] = defaultdict(Counter)
    for hour in range(first := first_hour(hours), first + hours):
        counts, start = tallies.get(hour, Counter()), hour * HOUR_SECONDS
        end = min(start + HOUR_SECONDS - 1, time.time())
        for verdict in VERDICTS:
            late = counts[AFTER_MIDNIGHT + verdict]
            days[clock(start, "%a %d")][verdict] += counts[verdict] - late
            days[clock(end, "%a %d")][verdict] += late
    return days


def fate_without_redis(settings: Settings) -> str:
    defers = settings.defer_unscored and not settings.shadow
    return f"Until Redis is back, mail {'is deferred' if defers else 'passes unscored'}"
