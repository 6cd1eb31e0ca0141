"""What a message's documents say. They can speak for spam, and never for ham.

Each text in them is judged apart, as if it were the body, and the one most like spam counts. So
neither a cover note, nor a second document, nor invisible text can water a pitch down.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.features import HAM, SPAM, Counts, Features, Floats
from nbfilter.classifier.scoring.constants import Constants
from nbfilter.classifier.scoring.passage import Positions, worst_passage
from nbfilter.classifier.scoring.reputation import LESSONS_TO_BE_KNOWN, TAGGED
from nbfilter.classifier.scoring.sections import Terms, bounded, factors_of, opinion_of_words
from nbfilter.mail.features.text import OPENING_WORDS


class DocumentText(NamedTuple):
    opinion: float
    words: Positions
    values: Floats
    """What each of them says."""


def _as_a_whole(sequence: Positions, terms: Terms, fitted: Constants) -> DocumentText:
    """A body's opening also has features for how it is written. Here the words stand in."""
    says, worth = factors_of(fitted).says, fitted.document_worth
    words = np.array(list(dict.fromkeys(sequence.tolist())), np.intp)
    opening_words = len(set(sequence[:OPENING_WORDS].tolist()))
    opening = opinion_of_words(says["opening"], words[:opening_words], terms, worth, fitted.damping)
    rest = opinion_of_words(says["rest"], words[opening_words:], terms, 1, fitted.damping)
    opinion = bounded(float(opening.sum()), says["opening"].ham_bound)
    opinion += bounded(float(rest.sum()), says["rest"].ham_bound)
    return DocumentText(opinion, words, np.concatenate([opening, rest]))


def worst_text(
    sequences: Sequence[Positions], terms: Terms, counts: Counts, context: float, fitted: Constants
) -> DocumentText | None:
    """As a whole, or in its worst passage. `context` is the opinion of sender, headers and label.

    A false invoice has most words of the true one, so a word that one lesson had says nothing.
    A report may quote anything, so a passage has twice the threshold unless its context is suspect.
    """
    if not sequences:
        return None
    is_known = counts.cells[:, HAM] + counts.cells[:, SPAM] >= LESSONS_TO_BE_KNOWN
    terms = Terms(terms.plain * is_known, terms.weighted * is_known)
    suspicion = min(max(context / fitted.clear_opinion, 0), 1)
    bonus = fitted.context_share * context - fitted.passage_threshold * (2 - suspicion)
    texts = [_as_a_whole(sequence, terms, fitted) for sequence in sequences]
    passages = filter(None, [worst_passage(sequence, terms, fitted) for sequence in sequences])
    texts += [DocumentText(each.strength + bonus, each.words, each.values) for each in passages]
    return max(texts, key=lambda text: text.opinion)


def is_cover(
    features: Features, total: float, body_text: float, document: DocumentText, fitted: Constants
) -> bool:
    """Whether the message, if it is spam, is so only for its document.

    `total` is its score without documents, and `body_text` the part of that which its words make.
    A body is a mere note if the rest of it is no longer than an opening.
    """
    if total >= TAGGED:
        return False
    if features.group_sizes.later_words > OPENING_WORDS:
        return document.opinion > max(body_text, 0)
    return body_text < fitted.clear_opinion or document.opinion > -fitted.clear_opinion


def reported_hashes(features: Features, counts: Counts) -> Floats | None:
    """If its documents are those of a known spam: the share of each feature in showing that."""
    for span in (features.spans.document_hashes, features.spans.document_wording):
        cells = counts.cells[span]
        if len(cells) and (cells[:, SPAM] > cells[:, HAM]).all():
            shares = np.zeros(len(counts.cells))
            shares[span] = 1 / len(cells)
            return shares
    return None
