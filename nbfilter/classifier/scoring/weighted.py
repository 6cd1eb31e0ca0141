"""The default scorer: Naive Bayes corrected for correlated features.

It adds up the sections' opinions, lifts the sum for a passage that is like spam, and then allows
for who the sender is. docs/internals/scoring.md says why. No I/O, and it does not fail.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.features import HAM, SPAM, Counts, Features, Floats
from nbfilter.classifier.scoring.constants import FITTED, Constants
from nbfilter.classifier.scoring.documents import (
    DocumentText,
    is_cover,
    reported_hashes,
    worst_text,
)
from nbfilter.classifier.scoring.passage import Passage, sequences_of, worst_passage
from nbfilter.classifier.scoring.reputation import (
    MIN_LESSONS_TO_REJECT,
    Acquaintance,
    Reputation,
    ignorance_of_results,
    reputation_of,
)
from nbfilter.classifier.scoring.score import Score
from nbfilter.classifier.scoring.sections import Opinion, balance_of, bounded, opinions_of
from nbfilter.classifier.scoring.standing import with_standing
from nbfilter.mail.features.groups import GROUPS, Section

TRUSTED = 8.0
"""How far from 0 a user's reports can pull a score: past any threshold that is likely to be set."""
UNPROVEN_BOUND = TRUSTED / 2
"""Whoever could be a forger gets at most half as far towards ham."""
_KNOWN_DOCUMENT = 4.0
"""The least score of a reported document: it is tagged, and a `reject_at` of 0.99 lets it in."""

_CONTEXT: tuple[Section, ...] = ("sender", "headers", "label")
_MAY_BE_PASSED_ON: tuple[Section, ...] = ("rest", "links", "markup")
_LEAST_SHARE = 1e-6


class Analysis(NamedTuple):
    """A score, and what a lesson needs to know of how it came about."""

    score: Score
    fair_total: float
    """The score before calibration and any allowance for who the sender is. Lessons go by it."""
    opinions: dict[Section, Opinion]
    reputation: Reputation
    passage: Passage | None
    passage_opinion: float
    is_padded: bool
    """Its worst passage may be spam, and is far more like spam than the text as a whole."""
    document: DocumentText | None
    """Of the texts in its documents, the one most like spam."""
    is_cover: bool
    """If the message is spam, that lies in its document. The body only comes with it."""
    constants: Constants
    """Those that it was made with."""


def _newer_lessons(features: Features, counts: Counts, label: int) -> int:
    """Those since version 1, which all have the first marker."""
    return sum(counts.cells[features.spans.reader_tally, label].tolist()[:1])


def _prior(features: Features, counts: Counts, fitted: Constants) -> float:
    """Lessons of version 1 were weighed against a scorer that leaned to the commoner label.

    Their weights lean the other way to make up for that, so their share of the model needs it back.
    """
    ham = max(counts.ham - _newer_lessons(features, counts, HAM), 0)
    spam = max(counts.spam - _newer_lessons(features, counts, SPAM), 0)
    if not ham + spam:
        return 0
    return (ham + spam) / (counts.ham + counts.spam) * math.log(balance_of(ham, spam, fitted))


def _trust(features: Features, counts: Counts) -> float:
    """In passages and calibration. Lessons of version 1 knew neither, and earn only half."""
    newer_hams = _newer_lessons(features, counts, HAM)
    needed = min(counts.ham, MIN_LESSONS_TO_REJECT)
    return (1 + newer_hams / needed) / 2 if newer_hams < needed else 1


def _lift(opinion: float, whole_text: float, fitted: Constants) -> float:
    """A pitch takes the place of the text around it, and the more so the surer it is."""
    return _share(opinion / fitted.clear_opinion) * max(opinion - whole_text, 0)


def _with_lift(score: Score, part: str, pitch: Passage | DocumentText, lift: float) -> Score:
    """The lift is shared among the words, by how much each speaks for spam."""
    shares = np.maximum(pitch.values, _LEAST_SHARE)
    added = np.zeros(len(score.weights))
    np.add.at(added, pitch.words, shares * (lift / shares.sum()))
    return score.moved(part, added)


def _calibration(total: float, features: Features, counts: Counts, fitted: Constants) -> float:
    """The factor on a positive score. A model that learns from mistakes is timid just above 0.

    That is not so if it has not met the kind of mail that today's servers give results for.
    """
    experience = _trust(features, counts) * (1 - ignorance_of_results(features, counts))
    return 1 + experience * fitted.stretch * math.exp(-total)


def _share(amount: float) -> float:
    return min(max(amount, 0), 1)


def _familiarity(
    reputation: Reputation, opinions: Mapping[Section, Opinion], fitted: Constants
) -> float:
    """From 0 to 1: how surely a good sender wrote this, and began with words of their own.

    We go easy on what such a sender passes on, such as a spam that they quote or forward. A spammer
    who pads a pitch writes much the same, but lacks a good sender's address together with the
    headers of good mail. A stolen account has both, and counts in full if it opens like spam.
    """
    if not reputation.is_good:
        return 0
    usual_headers = _share(-opinions["headers"].unbounded / fitted.headers_bound)
    return usual_headers * _share(1 - opinions["opening"].bounded / fitted.clear_opinion)


def _for_a_good_sender(
    score: Score,
    share: float,
    features: Features,
    opinions: Mapping[Section, Opinion],
    by_sections: Floats,
) -> Score:
    """Take back a share of the lifts, and of the sections that lean to spam and may be quoted."""
    taken = score.weights - by_sections
    if leaning := [section for section in _MAY_BE_PASSED_ON if opinions[section].bounded > 0]:
        chosen_groups = [group.section in leaning for group in GROUPS]
        taken += by_sections * np.repeat(chosen_groups, features.group_sizes)
    return score.moved("known_sender", -share * taken)


def analyse(
    features: Features,
    counts: Counts,
    acquaintance: Acquaintance = None,
    constants: Constants = FITTED,
) -> Analysis:
    reputation = reputation_of(features, counts)
    opinions, terms, score = opinions_of(features, counts, reputation, constants)
    if prior := _prior(features, counts, constants):
        score = score.plus("prior", prior)
    (of_body, of_documents), by_sections = sequences_of(features), score.weights
    whole_text = opinions["opening"].bounded + opinions["rest"].bounded
    context = sum([opinions[section].bounded for section in _CONTEXT])
    passage_opinion, is_padded, only_covers = 0.0, False, False
    if passage := worst_passage(of_body, terms, constants):
        passage_opinion = passage.strength + constants.context_share * context
        passage_opinion -= constants.passage_threshold
        is_padded = passage_opinion > max(whole_text + constants.passage_threshold, 0)
        if lift := _lift(passage_opinion, whole_text, constants):
            lift *= _trust(features, counts)
            score, whole_text = _with_lift(score, "passage", passage, lift), whole_text + lift
    if document := worst_text(of_documents, terms, counts, context, constants):
        without_documents = score.total - opinions["files"].bounded
        only_covers = is_cover(features, without_documents, whole_text, document, constants)
        if lift := _lift(document.opinion, whole_text, constants):
            score = _with_lift(score, "document_text", document, lift)
    fair_total = score.total
    if fair_total > 0:
        factor = _calibration(fair_total, features, counts, constants)
        score, by_sections = score.scaled(factor), by_sections * factor
    if document and (hashes := reported_hashes(features, counts)) is not None:
        score = score.moved("known_document", hashes * max(_KNOWN_DOCUMENT - score.total, 0))
    if reputation.is_unproven and (total := score.total) < 0:
        score = score.scaled(bounded(total, UNPROVEN_BOUND) / total)
    elif share := _familiarity(reputation, opinions, constants):
        score = _for_a_good_sender(score, share, features, opinions, by_sections)
    return Analysis(
        with_standing(score, features, counts, reputation, acquaintance),
        fair_total,
        opinions,
        reputation,
        passage,
        passage_opinion,
        is_padded,
        document,
        only_covers,
        constants,
    )
