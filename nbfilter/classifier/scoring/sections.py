"""What each section of a message's features makes of it.

Groups of features count together in sections, each with its own say. A feature adds two terms to
its section's opinion: the log-odds from its plain counts, and those from its weighted counts.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.features import (
    HAM,
    SPAM,
    WEIGHT_UNIT,
    WEIGHTED_HAM,
    WEIGHTED_SPAM,
    Counts,
    Features,
    Floats,
    Rows,
)
from nbfilter.classifier.scoring.constants import Constants
from nbfilter.classifier.scoring.reputation import Reputation, ignorance
from nbfilter.classifier.scoring.score import Score
from nbfilter.mail.features.groups import GROUPS, SECTIONS, TALLIED, Groups, Section

PART_OF: dict[Section, str] = {
    "sender": "sender",
    "headers": "headers",
    "label": "subject",
    "opening": "text",
    "rest": "text",
    "links": "links",
    "markup": "markup",
    "files": "documents",
}
"""Each section's name among a verdict's parts."""

_NO_SECTION = len(SECTIONS)
_SECTION_OF_GROUP = np.array(
    [SECTIONS.index(group.section) if group.section else _NO_SECTION for group in GROUPS]
)
_LIKE_KNOWN_DOMAIN = Groups._fields.index("like_known_domain")
_KNOWN_NAME = Groups._fields.index("known_name_new_address")


class Terms(NamedTuple):
    plain: Floats
    weighted: Floats


class Say(NamedTuple):
    """Of one section: the factors on its terms, and the most that it can count for ham."""

    plain: float
    weighted: float
    ham_bound: float


class Opinion(NamedTuple):
    unbounded: float
    bounded: float
    length: float
    """The worths of the section's features, added up."""


class Factors(NamedTuple):
    says: dict[Section, Say]
    worths: Floats
    """Of each group."""
    on_terms: Floats
    """A row for each term, with its factor in each group."""


@lru_cache(maxsize=1)
def factors_of(fitted: Constants) -> Factors:
    """No corpus has verified senders or documents, so those two sections borrow their say."""
    headers = Say(fitted.headers_plain, fitted.headers_weighted, fitted.headers_bound)
    words = Say(fitted.words_plain, fitted.words_weighted, fitted.words_bound)
    markup = Say(fitted.markup_plain, fitted.markup_weighted, fitted.markup_bound)
    says: dict[Section, Say] = {
        "sender": headers._replace(ham_bound=markup.ham_bound),
        "headers": headers,
        "label": words,
        "opening": Say(fitted.opening_plain, fitted.opening_weighted, fitted.opening_bound),
        "rest": words,
        "links": markup,
        "markup": markup,
        "files": words._replace(ham_bound=0.0),
    }
    worths = [getattr(fitted, group.worth) if group.worth else 1.0 for group in GROUPS]
    of_groups = [says[group.section] if group.section else Say(0, 0, 0) for group in GROUPS]
    on_terms = [say.plain for say in of_groups], [say.weighted for say in of_groups]
    return Factors(says, np.array(worths, np.float64), np.array(on_terms, np.float64))


def bounded(opinion: float, ham_bound: float) -> float:
    """Whatever good mail has is free to copy, so it can only count so much for ham."""
    if opinion >= 0:
        return opinion
    return ham_bound * math.tanh(opinion / ham_bound) if ham_bound else 0.0


def balance_of(ham: int, spam: int, fitted: Constants) -> float:
    """How much likelier spam lessons are than ham lessons to have met a feature by chance."""
    return float(((spam + 1) / (ham + 1)) ** fitted.balance_power)


def _terms(counts: Counts, balances: Floats | float, fitted: Constants) -> Terms:
    """A feature that no lesson had says 0."""
    columns = counts.cells.T.astype(np.float64, order="C")
    ham, spam, prior = columns[HAM], columns[SPAM], fitted.weighted_prior * WEIGHT_UNIT
    plain = np.log((spam / balances + fitted.plain_prior) / (ham * balances + fitted.plain_prior))
    weighted_spam = columns[WEIGHTED_SPAM] + prior
    weighted = np.log(weighted_spam / (columns[WEIGHTED_HAM] + prior))
    weighted *= np.sqrt((weighted_spam + columns[WEIGHTED_HAM]) / prior)
    lessons = counts.ham + counts.spam + 1
    weighted *= 1 - np.sqrt((ham + spam) * (fitted.common_discount**2 / lessons))
    return Terms(plain, weighted)


def opinion_of_words(say: Say, words: Rows, terms: Terms, worth: float, damping: float) -> Floats:
    """What each word would add to the opinion of a section that had only these."""
    length = worth * len(words) + damping
    plain = terms.plain.take(words) * (say.plain / length)
    return worth * (plain + terms.weighted.take(words) * (say.weighted / math.sqrt(length)))


def _worths_and_balances(
    features: Features, counts: Counts, fitted: Constants
) -> tuple[Floats, Floats | float]:
    """Each group's worth, and each feature's balance.

    A group that is newer than the model goes by the lessons that could have had it. Otherwise,
    where users report only spam, all that is new would become evidence of spam.
    """
    worths, usual = factors_of(fitted).worths.copy(), balance_of(counts.ham, counts.spam, fitted)
    balances = None
    for tally, groups_by_marker in TALLIED.items():
        markers = counts.cells[getattr(features.spans, tally)].tolist()
        for cell, groups in zip(markers, groups_by_marker, strict=False):  # older ones have fewer
            if (cell[HAM], cell[SPAM]) != (counts.ham, counts.spam):
                balances = np.full(len(GROUPS), usual) if balances is None else balances
                balances[groups] = balance_of(cell[HAM], cell[SPAM], fitted)
                if whole := 1 - ignorance(min(counts.ham, counts.spam)):
                    worths[groups] *= min((1 - ignorance(min(cell[HAM], cell[SPAM]))) / whole, 1)
    return worths, usual if balances is None else balances.repeat(features.group_sizes)


def opinions_of(
    features: Features, counts: Counts, reputation: Reputation, fitted: Constants
) -> tuple[dict[Section, Opinion], Terms, Score]:
    """The opinions by section, the terms behind them, and their sum."""
    says, _, on_terms = factors_of(fitted)
    worths, balances = _worths_and_balances(features, counts, fitted)
    worths[_LIKE_KNOWN_DOMAIN] *= reputation.is_like_known_domain
    worths[_KNOWN_NAME] *= reputation.uses_known_name
    terms, sizes = _terms(counts, balances, fitted), np.fromiter(features.group_sizes, np.intp)
    lengths = np.bincount(_SECTION_OF_GROUP, worths * sizes)
    damped = lengths.take(_SECTION_OF_GROUP) + fitted.damping
    on_plain, on_weighted = on_terms * worths
    weights = terms.plain * (on_plain / damped).repeat(sizes)
    weights += terms.weighted * (on_weighted / np.sqrt(damped)).repeat(sizes)
    section_of_feature = _SECTION_OF_GROUP.repeat(sizes)
    sums = np.bincount(section_of_feature, weights, _NO_SECTION).tolist()

    opinions: dict[Section, Opinion] = {}
    parts = dict.fromkeys(PART_OF.values(), 0.0)
    shares_kept = []
    for section, opinion, length in zip(SECTIONS, sums, lengths.tolist(), strict=False):
        kept = bounded(opinion, says[section].ham_bound)
        opinions[section] = Opinion(opinion, kept, length)
        parts[PART_OF[section]] += kept
        shares_kept.append(kept / opinion if opinion else 1.0)
    weights *= np.array([*shares_kept, 1.0]).take(section_of_feature)
    return opinions, terms, Score(parts, weights)
