"""Score for one user: the site's counts plus their own, and near copies of what they reported.

Added counts move a score a little, as any lesson does. That is too little when the site is sure
and the user disagrees, so a message made mostly of features that the user has labelled is also
drawn to that label. Rare features count most, which keeps other mail out of it.
"""

from typing import NamedTuple

import numpy as np

from nbfilter.classifier.features import HAM, SPAM, WEIGHTED_HAM, Cells, Counts, Features, Floats
from nbfilter.classifier.lessons.weights import left_out
from nbfilter.classifier.scoring.documents import DocumentText, reported_hashes
from nbfilter.classifier.scoring.reputation import LESSONS_TO_BE_KNOWN
from nbfilter.classifier.scoring.score import Score
from nbfilter.classifier.scoring.weighted import TRUSTED, Analysis

PART = "user_reports"
"""The name of the pull among a verdict's parts."""
_SAME_DOCUMENT = 0.9
"""A false invoice has most words of the true one, so a copy must have nine in ten of them."""


class Pull(NamedTuple):
    strength: float
    """From 0 to 1 towards spam, and from 0 to -1 towards ham."""
    leanings: Floats
    """Each feature's part in it."""


def _holders(counts: Counts) -> Cells:
    return counts.cells[:, HAM] + counts.cells[:, SPAM]


def together(site: Counts, own: Counts, not_added: slice | None = None) -> Counts:
    """The sum, with the user's weights cut to their share of each feature's lessons.

    Unbalanced by other lessons, their full weight on what all mail has would move all their mail.
    The features in `not_added` get the larger count, so that a report in both models counts once.
    """
    both = Counts(site.ham + own.ham, site.spam + own.spam, site.cells + own.cells)
    share = _holders(own) / np.maximum(_holders(both), 1)
    weighted = np.s_[:, WEIGHTED_HAM:]
    both.cells[weighted] = site.cells[weighted] + own.cells[weighted] * share[:, None]
    if not_added:
        both.cells[not_added] = np.maximum(site.cells[not_added], own.cells[not_added])
    return both


def _leaning(rarity: Floats, own: Counts) -> tuple[float, Floats]:
    """The share of the features that the user has called spam, less that for ham, and its parts."""
    leanings = rarity * (own.cells[:, SPAM] - own.cells[:, HAM]) / np.maximum(_holders(own), 1)
    return float(leanings.sum() / rarity.sum()) if rarity.any() else 0.0, leanings


def _leaning_with_documents(
    features: Features, document: DocumentText, rarity: Floats, own: Counts
) -> tuple[float, Floats]:
    """A message is like junked mail if either its documents are, or the rest of it is."""
    if (hashes := reported_hashes(features, own)) is not None:
        return 1, hashes
    in_documents = features.document_mask()
    share, leanings = _leaning(rarity * ~in_documents, own)
    of_documents, their_leanings = _leaning(rarity * in_documents, own)
    has_no_new_link = own.cells[features.spans.document_hosts, SPAM].all()
    if has_no_new_link and of_documents >= _SAME_DOCUMENT:
        return of_documents, their_leanings
    if share < 0 and document.opinion > 0:
        return _leaning(rarity, own)  # a good cover does not vouch for whatever it comes with
    return share, leanings


def pull_of(features: Features, analysis: Analysis, both: Counts, own: Counts) -> Pull:
    """Towards ham, only the very sender whom the user called good is pulled."""
    fitted = analysis.constants
    rarity = np.log1p((both.ham + both.spam) / np.maximum(_holders(both), 2)) ** fitted.rarity_power
    rarity[left_out(features, analysis, "spam")] = 0  # padding does not make a copy less alike
    if analysis.document:
        share, leanings = _leaning_with_documents(features, analysis.document, rarity, own)
    else:
        share, leanings = _leaning(rarity, own)
    towards, against = (SPAM, HAM) if share > 0 else (HAM, SPAM)
    likeness = abs(share)
    for sender in own.cells[features.spans.sender].tolist():  # there is one at most
        if towards == HAM and (analysis.reputation.has_failed or not sender[HAM]):
            return Pull(0.0, leanings)
        # The address alone will not do, since anyone can forge it.
        if sender[towards] >= LESSONS_TO_BE_KNOWN and not sender[against]:
            likeness += fitted.sender_bonus
    # The more of all lessons are the user's, the more features any message shares with them.
    chance = fitted.chance_share * (own.ham + own.spam) / max(both.ham + both.spam, 1)
    strength = (likeness - chance - fitted.pull_starts) / fitted.pull_width
    return Pull(float(np.sign(share)) * min(max(strength, 0), 1), leanings)


def pulled(score: Score, pull: Pull) -> Score:
    move = abs(pull.strength) * (np.copysign(TRUSTED, pull.strength) - score.total)
    if move * pull.strength <= 0:
        return score
    return score.moved(PART, pull.leanings * (move / pull.leanings.sum()))
