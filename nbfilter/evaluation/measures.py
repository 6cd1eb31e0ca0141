"""The figures of the TREC spam track, from the scores of the spam and of the ham."""

from collections.abc import Callable

import numpy as np

from nbfilter.classifier.features import Floats

_RESAMPLES = 500


def _ranking(spam: Floats, ham: Floats) -> Callable[[Floats, Floats], float]:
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
    return _ranking(spam, ham)(np.ones(len(spam)), np.ones(len(ham)))


def bootstrap_interval(spam: Floats, ham: Floats) -> tuple[float, float]:
    """The 95% interval of (1-ROCA)%, from resampling the scores of each label."""
    dice, misranked = np.random.default_rng(0), _ranking(spam, ham)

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
