"""The geometry of the console's charts, in percent of their box, so they fit any width."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nbfilter.admin.explanation.sentences import Explanation
from nbfilter.admin.history.overview import verdicts_by_day, verdicts_by_hour
from nbfilter.admin.typed import clock
from nbfilter.classifier.scoring.verdict import log_odds
from nbfilter.engine.gate.recording import SCORE_BINS
from nbfilter.settings.schema import Settings

_FARTHEST_SCORE = 14
"""A rule's part is far larger, and would leave the others invisible."""
_MOST_HOURLY_BARS = 48
_BARS_A_TICK = 4
_BAR_MARGIN, _BAR_WIDTH = 0.1, 0.8
"""As shares of the room that each bar has."""


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    title: str


class Tick(NamedTuple):
    x: float
    text: str


class Chart(NamedTuple):
    bars: list[Bar]
    top: int
    """The count at the top edge."""
    ticks: list[Tick]
    lines: list[Tick]


class Span(NamedTuple):
    x: float
    width: float


class Waterfall(NamedTuple):
    """Each part of a score starts where the one before it ended."""

    parts: list[Span]
    total: Span
    zero: float
    threshold: float


def _round_up(count: int) -> int:
    """A round, even number for the top of an axis."""
    step = max(10 ** math.floor(math.log10(max(count, 1))), 2)
    return int(max(math.ceil(count / step), 1) * step)


def _stacks(columns: Sequence[tuple[str, Mapping[str, int]]]) -> tuple[list[Bar], int]:
    top = _round_up(max(sum(counts.values()) for _, counts in columns))
    slot, bars = 100 / len(columns), []
    for index, (name, counts) in enumerate(columns):
        y = 100.0
        for kind, count in counts.items():
            if count:
                y -= (height := 100 * count / top)
                title = f"{name}: {count:,} {kind}"
                bars.append(
                    Bar((index + _BAR_MARGIN) * slot, y, _BAR_WIDTH * slot, height, kind, title)
                )
    return bars, top


def over_time(hours: Mapping[int, Counter[str]], span: int) -> Chart:
    """Verdicts in the last `span` hours: a bar for each hour, or else for each day."""
    columns: list[tuple[str, Mapping[str, int]]] = []
    if span > _MOST_HOURLY_BARS:
        columns += verdicts_by_day(hours, span).items()
        weekdays = [day.partition(" ")[0] for day, _ in columns]  # dates do not fit on a phone
        labels = dict(enumerate(weekdays))
    else:
        labels = {}
        for index, (start, counts) in enumerate(verdicts_by_hour(hours, span).items()):
            columns.append((clock(start, "%a %H:%M"), counts))
            if index % _BARS_A_TICK == _BARS_A_TICK // 2:
                labels[index] = clock(start, "%H:%M")
    ticks = [Tick(100 * (index + 0.5) / len(columns), text) for index, text in labels.items()]
    return Chart(*_stacks(columns), ticks, [])


def histogram(total: Counter[str], settings: Settings) -> Chart:
    def place(score: float) -> float:
        return min(max(100 * (score - SCORE_BINS[0]) / len(SCORE_BINS), 0), 100)

    unsure, spam = log_odds(settings.unsure_at), log_odds(settings.spam_at)
    columns = []
    for edge in SCORE_BINS:
        middle = edge + 0.5
        kind = "spam" if middle >= spam else "unsure" if middle > unsure else "ham"
        columns.append((f"score {edge} to {edge + 1}", {kind: total[f"score{edge}"]}))
    lines = [Tick(place(unsure), "unsure"), Tick(place(spam), "spam")]
    if settings.reject_at:
        lines.append(Tick(place(log_odds(settings.reject_at)), "reject"))
    ticks = [Tick(place(score), str(score)) for score in SCORE_BINS[_BARS_A_TICK::_BARS_A_TICK]]
    return Chart(*_stacks(columns), ticks, lines)


def waterfall(explanation: Explanation) -> Waterfall:
    stops = list(accumulate([part.weight for part in explanation.parts], initial=0.0))
    shown = [*stops, explanation.score, explanation.threshold]
    low, high = max(min(shown), -_FARTHEST_SCORE) - 0.5, min(max(shown), _FARTHEST_SCORE) + 0.5

    def place(score: float) -> float:
        return 100 * (min(max(score, low), high) - low) / (high - low)

    def span(start: float, end: float) -> Span:
        return Span(place(min(start, end)), abs(place(end) - place(start)))

    parts = [span(*pair) for pair in pairwise(stops)]
    return Waterfall(parts, span(0, explanation.score), place(0), place(explanation.threshold))
