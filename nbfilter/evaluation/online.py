"""Score each message and then teach it, as a running daemon with these reports would.

The scores are then measured with the figures of the TREC spam track.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from nbfilter.classifier.features import Floats
from nbfilter.classifier.lessons.lesson import Label
from nbfilter.classifier.memory import MemoryModel
from nbfilter.classifier.scoring import textbook, weighted
from nbfilter.classifier.scoring.constants import FITTED, Constants
from nbfilter.classifier.scoring.verdict import verdict_of
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.settings.schema import Settings
from nbfilter.sources.batches import ReadMessage
from nbfilter.sources.item import Item

_RESAMPLES = 500

Feedback = Literal["all", "noisy", "errors"]

_NOISE = 0.03
TAUGHT_AT_FIRST = 200


class ScoredMessage(NamedTuple):
    name: str
    subject: str
    spam: bool
    score: float
    verdict: str
    is_first_from_domain: bool = False
    """No earlier message, of either label, had its registered domain in From."""


class Teacher:
    """Decides what is reported after each message.

    all: every true label. noisy: the same, but 3% are flipped. errors: after the first 200,
    only messages on the wrong side of 0, which is what users really report.
    """

    def __init__(self, feedback: Feedback) -> None:
        self._feedback, self._dice, self._seen = feedback, random.Random(1), 0

    def report(self, spam: bool, score: float) -> Label | None:
        self._seen += 1
        if self._feedback == "noisy":
            spam ^= self._dice.random() < _NOISE
        if self._feedback == "errors" and self._seen > TAUGHT_AT_FIRST and (score > 0) == spam:
            return None
        return "spam" if spam else "ham"


def run_online(
    messages: Iterable[tuple[Item, ReadMessage]],
    feedback: Feedback,
    settings: Settings,
    constants: Constants = FITTED,
) -> Iterator[ScoredMessage]:
    model, teacher = MemoryModel(constants), Teacher(feedback)
    domains_seen = {""}
    for item, (mail, features, _) in messages:
        counts = model.table.counts(features)
        analysis = weighted.analyse(features, counts, constants=constants)
        is_textbook = settings.scorer == "textbook"
        score = textbook.score(features, counts) if is_textbook else analysis.score
        verdict = verdict_of(mail, score, counts, settings)
        spam = item.label == "spam"
        if label := teacher.report(spam, verdict.score):
            model.learn(mail.id, label, features, analysis)
        domain = registered_domain(mail.sender.domain)
        is_first = domain not in domains_seen
        domains_seen.add(domain)
        yield ScoredMessage(item.name, mail.subject, spam, verdict.score, verdict.verdict, is_first)


def _resampled_figure(spam: Floats, ham: Floats) -> Callable[[Floats, Floats], float]:
    """(1-ROCA)% as a function of how often each score counts. A tie is half a mistake."""
    ordered = np.sort(ham)
    left, right = ordered.searchsorted(spam, "left"), ordered.searchsorted(spam, "right")

    def misranked(spam_times: Floats, ham_times: Floats) -> float:
        below = np.concatenate([[0], np.cumsum(ham_times)])
        beaten = float(((below[left] + below[right]) * spam_times).sum())
        return 100 * (1 - beaten / (2 * len(spam) * len(ham)))

    return misranked


def one_minus_roca(spam: Floats, ham: Floats) -> float:
    """(1-ROCA)%: the share of spam-ham pairs that are ranked wrongly."""
    return _resampled_figure(spam, ham)(np.ones(len(spam)), np.ones(len(ham)))


def bootstrap_interval(spam: Floats, ham: Floats) -> tuple[float, float]:
    """The 95% interval of (1-ROCA)%, from resampling the scores of each label."""
    dice, misranked = np.random.default_rng(0), _resampled_figure(spam, ham)

    def draw(count: int) -> Floats:
        return np.bincount(dice.integers(count, size=count), minlength=count).astype(np.float64)

    figures = [misranked(draw(len(spam)), draw(len(ham))) for _ in range(_RESAMPLES)]
    low, high = np.percentile(figures, [2.5, 97.5])
    return float(low), float(high)


def threshold_for(ham: Floats, percent_lost: float) -> float:
    """The score above which lies at most this share of the ham."""
    allowed = min(int(len(ham) * percent_lost / 100 + 1e-9), len(ham) - 1)
    return float(np.sort(ham)[-1 - allowed])


def spam_missed(spam: Floats, ham: Floats, percent_lost: float) -> float:
    """The percentage of spam missed by the threshold that loses this much ham."""
    return 100 * float(np.mean(spam <= threshold_for(ham, percent_lost)))
