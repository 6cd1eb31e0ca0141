"""Counters that every worker adds to and any process can read.

They live in shared memory made before the workers fork, one row for each, so counting takes no
lock and a replaced worker carries on where the dead one stopped.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate, product

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

STAGES = ("receive", "verify", "read", "score", "relay")
_BOUNDS_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0)
NEXT_HOP_STAGES = ("greeting", "mail", "rcpt", "data")

COUNTERS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "verdicts": (
        "Messages by verdict.",
        "verdict",
        ("ham", "unsure", "spam", "untrained", "unscored"),
    ),
    "actions": (
        "Messages by what became of them.",
        "action",
        ("relayed", "tagged", "rejected", "deferred", "refused", "aborted", "classified", "held"),
    ),
    "outgoing": (
        "Messages of users who logged in, by verdict.",
        "verdict",
        ("ham", "unsure", "spam", "untrained", "unscored"),
    ),
    "reports": (
        "Reports by result.",
        "result",
        ("learned", "relabelled", "unchanged", "forgotten", "unknown", "failed"),
    ),
    "corrections": (
        "Reports that contradicted the verdict.",
        "mistake",
        ("missed_spam", "false_positive"),
    ),
    "refusals": (
        "Connections and commands refused by a limit or guard.",
        "reason",
        tuple("connections relay recipients size memory timeout loop protocol untrusted".split()),
    ),
    "next_hop_deferrals": ("The next hop's 4xx replies.", "stage", NEXT_HOP_STAGES),
    "next_hop_refusals": ("The next hop's 5xx replies.", "stage", NEXT_HOP_STAGES),
    "next_hop_failures": ("Times that the next hop gave no fit reply.", "stage", NEXT_HOP_STAGES),
    "errors": (
        "Failures by source.",
        "source",
        (
            "redis",
            "redis_writes",
            "model_lost",
            "next_hop",
            "dns",
            "aliases_file",
            "log",
            "internal",
        ),
    ),
    "restarts": ("Child processes that died and were replaced.", "process", ("worker", "redis")),
}
DOORS = ("smtp", "http", "milter", "spamd", "rspamd")
COUNTED_BY_DOOR = ("verdicts", "actions", "refusals")
"""These counters also come as nbfilter_door_*, with a second label."""
GAUGES = {
    "redis_up": "1 if Redis answered this scrape.",
    "model_spam_messages": "Spam lessons in the site model.",
    "model_ham_messages": "Ham lessons in the site model.",
    "model_features": "Features in the site model.",
    "model_bytes": "Estimated size of the site model.",
    "model_users": "Users with a personal model.",
    "braked_logins": "Logins that are braked until the operator releases them.",
    "unscored_waiting": "Unscored messages that Redis has yet to be told of.",
}

_SERIES = [(name, value) for name, (_, _, values) in COUNTERS.items() for value in values]
_DOOR_SERIES = [
    (name, value, door) for name, value in _SERIES if name in COUNTED_BY_DOOR for door in DOORS
]
_SLOTS = {series: slot for slot, series in enumerate([*_SERIES, *_DOOR_SERIES])}
_STAGE_SLOTS = len(_BOUNDS_SECONDS) + 2  # the buckets, then +Inf and the sum in microseconds
_STAGE_STARTS = {stage: len(_SLOTS) + i * _STAGE_SLOTS for i, stage in enumerate(STAGES)}
_UNSCORED_WAITING_SLOT = len(_SLOTS) + len(STAGES) * _STAGE_SLOTS
_ROW_SLOTS = _UNSCORED_WAITING_SLOT + 1


class Metrics(Collector):
    def __init__(self, rows: int = 1) -> None:
        self._cells = memoryview(mmap.mmap(-1, rows * _ROW_SLOTS * 8)).cast("Q")
        self._row = self._cells
        self._gauges: Mapping[str, int] = {}

    def use_row(self, row: int) -> None:
        self._row = self._cells[row * _ROW_SLOTS :]
        self._row[_UNSCORED_WAITING_SLOT] = 0  # what a dead worker held is gone

    def count(self, name: str, value: str, door: str | None = None) -> None:
        self._row[_SLOTS[name, value]] += 1
        if door:
            self._row[_SLOTS[name, value, door]] += 1

    def observe(self, stage: str, seconds: float) -> None:
        start = _STAGE_STARTS[stage]
        self._row[start + bisect_left(_BOUNDS_SECONDS, seconds)] += 1
        self._row[start + _STAGE_SLOTS - 1] += int(seconds * 1e6)

    def add_unscored_waiting(self, change: int) -> None:
        self._row[_UNSCORED_WAITING_SLOT] += change

    def unscored_waiting(self) -> int:
        return self._total(_UNSCORED_WAITING_SLOT)

    def _total(self, slot: int) -> int:
        return sum(self._cells[slot::_ROW_SLOTS])

    def totals(self) -> dict[tuple[str, str], int]:
        return {series: self._total(_SLOTS[series]) for series in _SERIES}

    def _by_door(self, name: str) -> Metric:
        purpose, label, values = COUNTERS[name]
        counter = CounterMetricFamily(
            f"nbfilter_door_{name}", f"{purpose} For each door.", labels=["door", label]
        )
        for door, value in product(DOORS, values):
            counter.add_metric([door, value], self._total(_SLOTS[name, value, door]))
        return counter

    def collect(self) -> Iterator[Metric]:
        totals = self.totals()
        for name, (purpose, label, values) in COUNTERS.items():
            counter = CounterMetricFamily(f"nbfilter_{name}", purpose, labels=[label])
            for value in values:
                counter.add_metric([value], totals[name, value])
            yield counter
        yield from map(self._by_door, COUNTED_BY_DOOR)
        stages = HistogramMetricFamily(
            "nbfilter_stage_seconds", "Time of each stage of a message.", labels=["stage"]
        )
        bounds = [*map(str, _BOUNDS_SECONDS), "+Inf"]
        for stage, start in _STAGE_STARTS.items():
            *counts, micros = map(self._total, range(start, start + _STAGE_SLOTS))
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            stages.add_metric([stage], buckets, micros / 1e6)
        yield stages
        for name, level in self._gauges.items():
            yield GaugeMetricFamily(f"nbfilter_{name}", GAUGES[name], level)

    def exposition(self, gauges: Mapping[str, int]) -> bytes:
        """The Prometheus text for all workers, with the given values of GAUGES."""
        self._gauges = {**gauges, "unscored_waiting": self.unscored_waiting()}
        return generate_latest(self)
