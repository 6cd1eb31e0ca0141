"""What a lesson teaches, and how hard: more where the model was more wrong, and no padding."""

import math

import numpy as np

from nbfilter.classifier.features import WEIGHT_UNIT, Features, Mask
from nbfilter.classifier.lessons.lesson import Label, Lesson, as_bits
from nbfilter.classifier.scoring.documents import DocumentText
from nbfilter.classifier.scoring.weighted import Analysis
from nbfilter.mail.features.groups import GROUPS, LAYOUTS, SECTIONS, Section

USUAL_WEIGHT, USUAL_LENGTH = 0.4, 50
"""The unit of stored weights: a full surprise gives so much to each of so many features."""

_SECTION_OF = {name: group.section for name, group in GROUPS._asdict().items() if group.section}
_IS_FREE_TO_COPY = [
    group.section not in (None, "sender", "files")
    and name not in ("sender", "domain", "link_hosts")
    for name, group in GROUPS._asdict().items()
]
"""The groups of a cover, less those that tell who sent it and where it leads."""


def _surprise(before: Analysis, own_opinion: float, sign: int) -> float:
    """Each section learns to decide alone, which helps when the others are forged or missing."""
    fitted = before.constants
    belief = sign * (fitted.total_share * before.fair_total + fitted.own_share * own_opinion)
    return 1 / (1 + math.exp(min(belief - fitted.margin, 50)))


def _weight(before: Analysis, own_opinion: float, length: float, sign: int) -> int:
    fitted = before.constants
    shortness = (USUAL_LENGTH + fitted.damping) / (length + fitted.damping)
    most = USUAL_WEIGHT * math.pow(shortness, fitted.length_power)
    return round(most * _surprise(before, own_opinion, sign) * WEIGHT_UNIT)


def _section_weight(before: Analysis, section: Section, sign: int) -> int:
    own = before.opinions[section]
    is_all_that_is_taught = section == "files" and before.is_cover
    return _weight(before, 0 if is_all_that_is_taught else own.unbounded, own.length, sign)


def _passage_weight(before: Analysis, sign: int) -> int:
    fitted = before.constants
    surprise = _surprise(before, before.passage_opinion + fitted.passage_threshold, sign)
    return round(fitted.passage_weight * surprise * WEIGHT_UNIT)


def _blameless(features: Features, before: Analysis, document: DocumentText) -> Mask:
    """In a spam, either the cover or the document may be a copy of somebody's good mail."""
    spans = features.spans
    if not before.is_cover and document.opinion <= 0:
        mask = features.document_mask()
        mask[spans.document_signs] = False
        return mask
    mask = np.repeat(_IS_FREE_TO_COPY, features.group_sizes)
    mask &= before.is_cover
    mask[spans.document_words] = True
    pitch = document.words[document.values >= 0]
    mask[pitch[pitch >= spans.document_words.start]] = False
    return mask


def left_out(features: Features, before: Analysis, label: Label) -> Mask:
    """The features that a lesson must not teach."""
    spans = features.spans
    mask = np.zeros(sum(features.sizes), np.bool_)
    mask[spans.unseen_words] = mask[spans.domain_pieces] = mask[spans.domain_readings] = True
    mask[spans.like_known_domain] = not before.reputation.is_like_known_domain
    mask[spans.known_name_new_address] = not before.reputation.uses_known_name
    if label == "ham":  # however much one honest sender writes, it is one exception to a sign
        mask[spans.forgery] = before.reputation.is_honest_source
        mask[spans.false_name] = before.reputation.is_accepted
        mask[spans.look_alike] = before.reputation.is_domain_accepted
    if label == "spam" and before.is_padded:
        opens_innocently = before.opinions["opening"].bounded < 0
        mask[spans.opening_words] = mask[spans.later_words] = True
        mask[spans.opening_style] = mask[spans.opening_fragments] = opens_innocently
    if before.passage:
        mask[before.passage.words] = False
    return mask


def lesson_from(
    features: Features, before: Analysis, label: Label, reporter: str, time: int
) -> Lesson:
    """`before` is the analysis of a model that has no lesson about the message."""
    sign = 1 if label == "spam" else -1
    weights = {section: _section_weight(before, section, sign) for section in SECTIONS}
    of_groups = {name: weights[section] for name, section in _SECTION_OF.items()}
    if before.document:
        length = features.group_sizes.document_words
        of_groups["document_words"] = _weight(before, before.document.opinion, length, sign)
    in_passage, passage_weight = np.zeros(sum(features.sizes), np.bool_), 0
    if before.passage and (passage_weight := _passage_weight(before, sign)):
        in_passage[before.passage.words] = True
    untaught = left_out(features, before, label)
    if label == "spam" and before.document:
        untaught |= _blameless(features, before, before.document)
    return Lesson(
        reporter,
        label,
        time,
        features.sizes,
        tuple([of_groups.get(group, 0) for group in LAYOUTS[features.version]]),
        features.packed,
        features.version,
        features.sequence,
        as_bits(untaught),
        as_bits(in_passage),
        passage_weight,
    )
