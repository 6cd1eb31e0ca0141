"""The default scorer: Naive Bayes corrected for correlated features. docs/scoring.md says why."""

import math
import operator
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.features import Counts, Floats

WEIGHT_UNIT = 1000
"""Weighted counts are integers, in thousandths, so that a lesson can be taken away exactly."""


class _Section(NamedTuple):
    groups: slice
    plain: float
    weighted: float
    ham_bound: float


_SECTIONS = (
    _Section(slice(0, 2), plain=3.5, weighted=0.85, ham_bound=2.5),  # the headers
    _Section(slice(2, 5), plain=5.0, weighted=0.27, ham_bound=3.0),  # the opening
    _Section(slice(5, 7), plain=0.2, weighted=0.22, ham_bound=3.0),  # the rest
)
_GROUP_WORTH: tuple[float, ...] = (1, 1.5, 1, 1, 1 / 3, 1, 1)
_PLAIN_PRIOR = 0.25
_PLAIN_DAMPING = 14
_BALANCE = 0.75
_WEIGHTED_PRIOR = 0.6
_WEIGHTED_SCALE = 0.25
_WEIGHTED_DAMPING = 10
_MAX_WEIGHT = 0.2
_MARGIN = 1.5
_SOFTNESS = 0.5
_OWN_SHARE = 0.3


class Score(NamedTuple):
    total: float
    """The log-odds of spam."""
    sections: list[float]
    """Each section's own opinion, before its bound."""
    parts: Floats
    """What each feature adds to the total."""


def score(sizes: tuple[int, ...], counts: Counts) -> Score:
    ham, spam, weighted_ham, weighted_spam = counts.cells.T.astype(np.float64)
    balance = ((counts.spam + 1) / (counts.ham + 1)) ** _BALANCE
    plain = np.log((spam / balance + _PLAIN_PRIOR) / (ham * balance + _PLAIN_PRIOR))
    prior = _WEIGHTED_PRIOR * WEIGHT_UNIT
    weighted = np.log((weighted_spam + prior) / (weighted_ham + prior))
    weighted *= np.sqrt(1 + (weighted_spam + weighted_ham) / (_WEIGHTED_SCALE * WEIGHT_UNIT))

    plain_factors, weighted_factors, ends = [], [], [0]
    for section in _SECTIONS:
        worths, lengths = _GROUP_WORTH[section.groups], sizes[section.groups]
        length = sum(map(operator.mul, worths, lengths))
        mean = section.plain / (length + _PLAIN_DAMPING)
        root = section.weighted / math.sqrt(length + _WEIGHTED_DAMPING)
        plain_factors += [mean * worth for worth in worths]
        weighted_factors += [root * worth for worth in worths]
        ends.append(ends[-1] + sum(lengths))
    factors = np.repeat([plain_factors, weighted_factors], sizes, axis=1)
    parts = plain * factors[0] + weighted * factors[1]

    total, opinions = 0.0, []
    for section, start, end in zip(_SECTIONS, ends, ends[1:], strict=False):
        opinion = bounded = float(parts[start:end].sum())
        if opinion < 0:  # innocent text is free to copy, so it can only count for so much
            bounded = section.ham_bound * math.tanh(opinion / section.ham_bound)
            parts[start:end] *= bounded / opinion
        total += bounded
        opinions.append(opinion)
    return Score(total, opinions, parts)


def lesson_weights(before: Score, spam: bool) -> tuple[int, ...]:
    """What a lesson adds to each group's weighted counts: more where the model was more wrong."""
    weights: list[int] = []
    for section, opinion in zip(_SECTIONS, before.sections, strict=True):
        belief = (1 - _OWN_SHARE) * before.total + _OWN_SHARE * len(_SECTIONS) * opinion
        rightness = ((belief if spam else -belief) - _MARGIN) / _SOFTNESS
        weight = min(_MAX_WEIGHT, 1 / (1 + math.exp(min(rightness, 50))))
        weights += [round(weight * WEIGHT_UNIT)] * len(_GROUP_WORTH[section.groups])
    return tuple(weights)
