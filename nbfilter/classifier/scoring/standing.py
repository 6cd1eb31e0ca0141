"""What a sender's standing adds to a score: a lift for who they are, a weight for a forgery.

None of these is fitted. Each is the log of stated odds, and gives way to the site's lessons.
"""

import math

import numpy as np

from nbfilter.classifier.features import HAM, SPAM, Counts, Features
from nbfilter.classifier.scoring.reputation import (
    TAGGED,
    USUALLY,
    Acquaintance,
    Reputation,
    domain_odds,
    ignorance_of_results,
)
from nbfilter.classifier.scoring.score import Score

_FORGERY, _LIKE_CORRESPONDENT, _LIKE_GOOD = "forgery", "like_correspondent", "like_good_domain"
UNTAUGHT_PARTS = (_FORGERY, _LIKE_CORRESPONDENT, _LIKE_GOOD)
"""They may tag a message, but never have it rejected."""

_ALMOST_ALWAYS = 99
"""Odds."""
_STARTING_WEIGHT = math.log(_ALMOST_ALWAYS)
_PART_OF: dict[Acquaintance, str] = {
    "address": "wrote_to_sender",
    "domain": "wrote_to_company",
    "notice": "own_letter",
}


def _lifted_for_a_domain(
    score: Score, features: Features, counts: Counts, reputation: Reputation
) -> Score:
    """For a verified company: by its good lessons, or while the model cannot know better.

    A model that was taught no mail with results may never have met today's receipts and sign-in
    codes, and takes them for spam. That casts doubt on its verdict, and is no evidence of ham.
    """
    span = features.spans.verified_domain
    if span.start == span.stop or reputation.is_reported or reputation.is_domain_reported:
        return score
    by_lessons = math.log(min(domain_odds(features, counts), USUALLY))
    doubt = (
        0 if reputation.is_like_known_domain else ignorance_of_results(features, counts) * TAGGED
    )
    by_doubt = min(doubt, max(score.total, 0))
    added = np.zeros(len(counts.cells))
    added[span] = -max(by_lessons, by_doubt)
    return score.moved("good_domain" if by_lessons > by_doubt else "verified", added)


def _raise(total: float, weight: float) -> float:
    """What speaks for ham is the forger's copy, so a sign at its full weight cancels all of it."""
    return weight + max(-total, 0) * weight / _STARTING_WEIGHT


def _with_signs(score: Score, signs: list[int], counts: Counts) -> Score:
    """A sign starts as if 99 spams and one ham had had it. Only the strongest counts."""
    cells = counts.cells[signs]
    odds = (cells[:, SPAM] + _ALMOST_ALWAYS) / (cells[:, HAM] + 1)
    weights = np.log(odds.clip(1, _ALMOST_ALWAYS))
    if not weights.any():
        return score
    added = np.zeros(len(counts.cells))
    added[signs] = weights * (_raise(score.total, weights.max()) / weights.sum())
    return score.moved(_FORGERY, added)


def with_standing(
    score: Score,
    features: Features,
    counts: Counts,
    reputation: Reputation,
    acquaintance: Acquaintance,
) -> Score:
    """An account may be stolen, so a harmful file gets no lift, nor does a reported document."""
    if acquaintance == "look_alike" and not reputation.is_domain_accepted:
        return score.plus(_LIKE_CORRESPONDENT, _raise(score.total, _STARTING_WEIGHT))
    spans, is_expected = features.spans, acquaintance in _PART_OF
    if acquaintance == "domain" and reputation.is_domain_reported:
        is_expected = False
    if reputation.imitates_good_domain and not is_expected:
        return score.plus(_LIKE_GOOD, _raise(score.total, _STARTING_WEIGHT))
    unexcused = [] if reputation.is_honest_source else [spans.forgery]
    if not (reputation.is_accepted or acquaintance == "address"):
        unexcused.append(spans.false_name)
    if not (reputation.is_domain_accepted or is_expected):
        unexcused.append(spans.look_alike)
    if signs := [index for span in unexcused for index in range(span.start, span.stop)]:
        return _with_signs(score, signs, counts)
    if "known_document" in score.parts:
        return score
    if is_expected:
        return score.plus(_PART_OF[acquaintance], -_STARTING_WEIGHT)
    return _lifted_for_a_domain(score, features, counts, reputation)
