"""Score for one user: the site's counts plus their own, and near copies of what they reported.

Added counts move a score a little, as any lesson does. That is too little when the site is sure
and the user disagrees, so a message made mostly of features that the user has labelled is also
drawn to that label. Rare features count most, which keeps other mail out of it.
"""

import numpy as np

from nbfilter.classifier.features import Counts
from nbfilter.classifier.weighted import Score

_SURE = 8.0
_PULL_STARTS, _PULL_IS_FULL = 0.45, 0.65
_RARITY_POWER = 1.5


def together(site: Counts, own: Counts) -> Counts:
    return Counts(site.ham + own.ham, site.spam + own.spam, site.cells + own.cells)


def drawn_to_lessons(score: Score, both: Counts, own: Counts) -> Score:
    ham, spam = own.cells[:, 0], own.cells[:, 1]
    holders = np.maximum(both.cells[:, 0] + both.cells[:, 1], 2)
    rarity = np.log1p((both.ham + both.spam) / holders) ** _RARITY_POWER
    leaning = rarity * (spam - ham) / np.maximum(spam + ham, 1)
    share = float(leaning.sum() / rarity.sum()) if len(rarity) else 0.0
    pull = min((abs(share) - _PULL_STARTS) / (_PULL_IS_FULL - _PULL_STARTS), 1)
    move = pull * (np.copysign(_SURE, share) - score.total)
    if pull <= 0 or move * share <= 0:
        return score
    parts = score.parts + leaning * (move / leaning.sum())
    return Score(score.total + float(move), score.sections, parts)
