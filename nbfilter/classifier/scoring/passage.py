"""Find the most spam-like passage of a text, wherever it stands and whatever stands around it.

A passage is a run of telling words, so neutral words or nonsense between them do not thin it out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.features import Features, Floats
from nbfilter.classifier.scoring.constants import Constants
from nbfilter.classifier.scoring.sections import Terms

Positions = NDArray[np.intp]
"""Among a message's features."""


def sequences_of(features: Features) -> tuple[Positions, list[Positions]]:
    """The words as they are read: the body's, seen or not, and those of each text in a document."""
    spans = features.spans
    listed = np.arange(spans.opening_words.start, spans.unseen_words.stop)
    between = spans.later_words.start - spans.opening_words.stop
    listed[spans.opening_words.stop - spans.opening_words.start :] += between
    words = listed.take(np.frombuffer(features.sequence, "<u2"))
    if spans.document_words.start == spans.document_words.stop:
        return words, []
    shown, *from_borders = np.split(words, np.flatnonzero(words == spans.document_words.start))
    *texts, unseen = [each[1:] for each in from_borders] or [words[:0]]
    return np.concatenate([shown, unseen]), texts


class Passage(NamedTuple):
    strength: float
    words: Positions
    values: Floats
    """What each of its words says."""


def worst_passage(sequence: Positions, terms: Terms, fitted: Constants) -> Passage | None:
    values = (fitted.plain_share * terms.plain + terms.weighted).take(sequence)
    (telling,) = (np.abs(values) >= fitted.least_telling).nonzero()
    if not (count := len(telling)):
        return None
    values = np.maximum(values.take(telling), -fitted.least_telling)
    sums = np.zeros(count + 1)
    values.cumsum(out=sums[1:])
    short, found = round(fitted.passage_length), []
    for length in (short, 3 * short) if count > short else (short,):
        width = min(length, count)
        of_runs = sums[width:] - sums[:-width]
        start = int(of_runs.argmax())
        strength = fitted.passage_gain * of_runs.item(start) / length**fitted.passage_power
        strength -= fitted.price_of_chances * math.log1p(count / length)
        found.append((strength, start, start + width))
    strength, start, stop = max(found)
    return Passage(strength, sequence.take(telling[start:stop]), values[start:stop])
