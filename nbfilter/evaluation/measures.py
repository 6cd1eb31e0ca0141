"""The figures of the TREC spam track, from the scores of the spam and of the ham."""

import numpy as np

from nbfilter.classifier.features import Floats

_RESAMPLES = 500


def _misranked(spam: Floats, ham: Floats, spam_times: Floats, ham_times: Floats) -> float:
    """For sorted scores, each counted so many times. A tie is half a mistake."""
    below = np.concatenate([[0], np.cumsum(ham_times)])
    beaten = below[np.searchsorted(ham, spam, "left")] + below[np.searchsorted(ham, spam, "right")]
    return 100 * (1 - float((beaten * spam_times).sum()) / (2 * len(spam) * len(ham)))


def one_minus_roca(spam: Floats, ham: Floats) -> float:
    """(1-ROCA)%: the share of spam-ham pairs that are ranked wrongly."""
    return _misranked(np.sort(spam), np.sort(ham), np.ones(len(spam)), np.ones(len(ham)))


def bootstrap_interval(spam: Floats, ham: Floats) -> tuple[float, float]:
    """The 95% interval of (1-ROCA)%, from resampling the scores of each label."""
    dice = np.random.default_rng(0)
    spam, ham = np.sort(spam), np.sort(ham)

    def draw(count: int) -> Floats:
        return np.bincount(dice.integers(count, size=count), minlength=count).astype(np.float64)

    figures = [_misranked(spam, ham, draw(len(spam)), draw(len(ham))) for _ in range(_RESAMPLES)]
    low, high = np.percentile(figures, [2.5, 97.5])
    return float(low), float(high)


def threshold_for(ham: Floats, percent_lost: float) -> float:
    """The score above which lies at most this share of the ham."""
    allowed = min(int(len(ham) * percent_lost / 100 + 1e-9), len(ham) - 1)
    return float(np.sort(ham)[-1 - allowed])


def spam_missed(spam: Floats, ham: Floats, percent_lost: float) -> float:
    """The percentage of spam missed by the threshold that loses this much ham."""
    return 100 * float(np.mean(spam <= threshold_for(ham, percent_lost)))
