"""The default scorer and its lessons once more, compiled, so that a corpus takes milliseconds.

It covers what the corpora have: a new model, no verified senders, no signs of forgery, and no
lessons about documents. tests/classifier/test_fitting.py holds it to the scorer that is shipped.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import float32, int32, uint32

from nbfilter.classifier.features import HAM, SPAM, WEIGHT_UNIT, WEIGHTED_HAM, WEIGHTED_SPAM
from nbfilter.classifier.lessons.weights import USUAL_LENGTH, USUAL_WEIGHT
from nbfilter.classifier.scoring.passage import sequences_of
from nbfilter.classifier.scoring.reputation import LESSONS_TO_BE_KNOWN as KNOWN
from nbfilter.classifier.scoring.sections import factors_of
from nbfilter.classifier.scoring.weighted import UNPROVEN_BOUND
from nbfilter.evaluation.online import TAUGHT_AT_FIRST
from nbfilter.mail.features.groups import GROUPS, SECTIONS, Groups
from nbfilter.mail.features.text import OPENING_WORDS

compiled = njit(fastmath=True, error_model="numpy")

GROUP = Groups._make(range(len(GROUPS)))
SENDER, HEADERS, LABEL, OPENING, REST, LINKS, MARKUP, FILES, NO_SECTION = range(len(SECTIONS) + 1)
SECTION_OF = np.array([SECTIONS.index(g.section) if g.section else NO_SECTION for g in GROUPS])
PLAIN, WEIGHTED, BOUND = range(3)
UNBOUNDED, BOUNDED, LENGTH = range(3)
_MOST_FEATURES = 2**17


class Pool(NamedTuple):
    """Messages, end to end."""

    rows: np.ndarray
    """Of each feature in the model. Row 0 is for all that only one message has."""
    starts: np.ndarray
    """Of each message among the rows."""
    edges: np.ndarray
    """Of each message's groups, from its start."""
    words: np.ndarray
    """Of each text, as places among its message's features."""
    text_starts: np.ndarray
    bodies: np.ndarray
    """Which text is each message's body. Those up to the next body are its documents'."""
    first_copies: np.ndarray
    """The first message with the same id."""


def _starts(pieces):
    return np.cumsum([0, *map(len, pieces)])


def pool_of(messages):
    """Each is its id and its features."""
    keys, first = [features.keys for _, features in messages], {}
    texts = [[body, *others] for body, others in (sequences_of(each) for _, each in messages)]
    _, kinds, holders = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(-holders, kind="stable")) + 1  # the commonest share a cache
    return Pool(
        np.where(holders > 1, ranks, 0).astype(uint32)[kinds],
        _starts(keys),
        np.array([np.cumsum([0, *features.group_sizes]) for _, features in messages], uint32),
        np.concatenate([text for each in texts for text in each]).astype(uint32),
        _starts([text for each in texts for text in each]),
        _starts(texts),
        np.array([first.setdefault(mail_id, at) for at, (mail_id, _) in enumerate(messages)]),
    )


class Model:
    """An empty one. The groups named in `without` count for nothing."""

    def __init__(self, pool, fitted, without=()):
        says, worths, _ = factors_of(fitted)
        worths = worths * [name not in without for name in Groups._fields]
        self._given = pool, fitted, worths, np.array([says[each] for each in SECTIONS])
        self._cells, self._totals = np.zeros((pool.rows.max() + 1, 4), float32), np.zeros(2)

    def run(self, order, labels=None, only_errors=False):
        """Score the messages in this order, and teach each whose label is 1 for spam or -1."""
        labels = np.zeros(len(order), np.int64) if labels is None else labels
        return _run(*self._given, self._cells, self._totals, order, labels, only_errors)


@njit(fastmath=True, error_model="numpy", inline="always")
def _log(number):
    """Unlike the library's, this takes many at a time: the exponent, and a series for the rest."""
    bits = float32(number).view(int32)
    exponent = int32(int32(bits - int32(0x3F3504F3)) >> int32(23))  # those are the bits of √½
    rest = int32(bits - int32(exponent << int32(23))).view(float32)
    z = (rest - float32(1)) / (rest + float32(1))
    series = z * (float32(2) + z * z * (float32(2 / 3) + z * z * float32(0.41)))
    return float32(exponent) * float32(math.log(2)) + series


@compiled
def _look_up(rows, cells, totals, fitted, counts, terms):
    ham, spam, plain, weighted = counts[HAM], counts[SPAM], terms[PLAIN], terms[WEIGHTED]
    weighted_ham, weighted_spam = counts[WEIGHTED_HAM], counts[WEIGHTED_SPAM]
    for at in range(len(rows)):
        row = rows[at]
        ham[at], weighted_ham[at] = cells[row, HAM], cells[row, WEIGHTED_HAM]
        spam[at], weighted_spam[at] = cells[row, SPAM], cells[row, WEIGHTED_SPAM]
    balance = float32(((totals[SPAM] + 1) / (totals[HAM] + 1)) ** fitted.balance_power)
    prior = float32(fitted.plain_prior)
    for at in range(len(rows)):
        plain[at] = _log((spam[at] / balance + prior) / (ham[at] * balance + prior))
    prior = float32(fitted.weighted_prior * WEIGHT_UNIT)
    discount = float32(fitted.common_discount**2 / (totals[HAM] + totals[SPAM] + 1))
    for at in range(len(rows)):
        odds = (weighted_spam[at] + prior) / (weighted_ham[at] + prior)
        certainty = np.sqrt((weighted_spam[at] + weighted_ham[at] + prior) / prior)
        rarity = float32(1) - np.sqrt((ham[at] + spam[at]) * discount)
        weighted[at] = _log(odds) * certainty * rarity


@compiled
def _bounded(opinion, bound):
    return opinion if opinion >= 0 else bound * math.tanh(opinion / bound) if bound else 0.0


@compiled
def _share(amount):
    return min(max(amount, 0.0), 1.0)


@compiled
def _opinion(plain, weighted, length, says, section, fitted):
    length += fitted.damping
    return says[section, PLAIN] * plain / length + says[section, WEIGHTED] * weighted / length**0.5


@compiled
def _most(column, start, stop):
    most = float32(0)
    for at in range(start, stop):
        most = max(most, column[at])
    return most


@compiled
def _sender(edges, counts, applies):
    """Whether it is a stranger, and whether it is good. Also notes which signs are true of it."""
    hams, has_address = counts[HAM], edges[GROUP.sender + 1] > 0
    is_stranger = has_address and hams[0] == 0
    is_new = is_stranger and _most(hams, edges[GROUP.domain], edges[GROUP.domain + 1]) == 0
    alike = _most(hams, edges[GROUP.likenesses], edges[GROUP.domain_pieces + 1])
    named = _most(hams, edges[GROUP.name], edges[GROUP.name + 1])
    applies[GROUP.like_known_domain] = is_new and alike >= KNOWN
    applies[GROUP.known_name_new_address] = is_new and named >= KNOWN
    return is_stranger, has_address and hams[0] >= KNOWN and counts[SPAM, 0] == 0


@compiled
def _form_opinions(edges, terms, worths, applies, says, fitted, sums, opinions):
    sums[:] = 0
    plains, weighteds = terms[PLAIN], terms[WEIGHTED]
    for group, section in enumerate(SECTION_OF):
        if section != NO_SECTION and applies[group] and edges[group] < edges[group + 1]:
            plain = weighted = float32(0)
            for at in range(edges[group], edges[group + 1]):
                plain += plains[at]
                weighted += weighteds[at]
            sums[PLAIN, section] += worths[group] * plain
            sums[WEIGHTED, section] += worths[group] * weighted
            sums[LENGTH, section] += worths[group] * (edges[group + 1] - edges[group])
    for section in range(NO_SECTION):
        length = opinions[LENGTH, section] = sums[LENGTH, section]
        own = _opinion(sums[PLAIN, section], sums[WEIGHTED, section], length, says, section, fitted)
        opinions[UNBOUNDED, section] = own
        opinions[BOUNDED, section] = _bounded(own, says[section, BOUND])


@compiled
def _worst_passage(text, terms, fitted, telling, sums):
    """Its strength, and where it starts and stops among the telling words."""
    share, least = float32(fitted.plain_share), float32(fitted.least_telling)
    count, so_far = uint32(0), float32(0)
    for word in text:
        value = share * terms[PLAIN, word] + terms[WEIGHTED, word]
        is_telling = abs(value) >= least
        so_far += max(value, -least) * float32(is_telling)
        telling[count], sums[count + uint32(1)] = word, so_far
        count += uint32(is_telling)
    worst, short = (-1e9, 0, 0), round(fitted.passage_length)
    for length in (short, 3 * short):
        if count > (0 if length == short else short):
            width, most, start = uint32(min(length, count)), float32(-1e9), 0
            for at in range(uint32(count - width + 1)):
                if sums[at + width] - sums[at] > most:
                    most, start = sums[at + width] - sums[at], int32(at)
            strength = fitted.passage_gain * most / length**fitted.passage_power
            strength -= fitted.price_of_chances * math.log1p(count / length)
            if strength > worst[0]:
                worst = strength, np.int64(start), np.int64(start + width)
    return worst


@compiled
def _document_opinion(text, counts, terms, says, context, fitted, telling, running):
    sums, seen = np.zeros((3, NO_SECTION)), np.zeros(text.max() + 1 if len(text) else 0, np.bool_)
    for at, word in enumerate(text):
        if counts[HAM, word] + counts[SPAM, word] < KNOWN:
            terms[PLAIN, word] = terms[WEIGHTED, word] = 0
        if not seen[word]:
            section, worth = (OPENING, fitted.document_worth) if at < OPENING_WORDS else (REST, 1.0)
            sums[PLAIN, section] += worth * terms[PLAIN, word]
            sums[WEIGHTED, section] += worth * terms[WEIGHTED, word]
            sums[LENGTH, section] += worth
            seen[word] = True
    whole = 0.0
    for part in (OPENING, REST):
        own = _opinion(
            sums[PLAIN, part], sums[WEIGHTED, part], sums[LENGTH, part], says, part, fitted
        )
        whole += _bounded(own, says[part, BOUND])
    threshold = fitted.passage_threshold * (2 - _share(context / fitted.clear_opinion))
    strength, _, _ = _worst_passage(text, terms, fitted, telling, running)
    return max(whole, strength + fitted.context_share * context - threshold)


@compiled
def _lift(opinion, whole_text, fitted):
    return _share(opinion / fitted.clear_opinion) * max(opinion - whole_text, 0.0)


@compiled
def _for_the_sender(fair, lifts, opinions, is_stranger, is_good, fitted):
    factor = 1 + fitted.stretch * math.exp(-fair) if fair > 0 else 1.0
    if is_stranger:
        return _bounded(fair * factor, UNPROVEN_BOUND)
    for section in (REST, LINKS, MARKUP):
        lifts += max(opinions[BOUNDED, section], 0.0)
    share = _share(-opinions[UNBOUNDED, HEADERS] / fitted.headers_bound) * is_good
    share *= _share(1 - opinions[BOUNDED, OPENING] / fitted.clear_opinion)
    return (fair - share * lifts) * factor


@compiled
def _surprise(fair, own, sign, fitted):
    belief = sign * (fitted.total_share * fair + fitted.own_share * own)
    return 1 / (1 + math.exp(min(belief - fitted.margin, 50.0)))


@compiled
def _weigh(fair, opinions, sign, fitted, weights):
    for section in range(NO_SECTION):
        length, own = opinions[LENGTH, section], opinions[UNBOUNDED, section]
        if length > 0:
            shortness = (USUAL_LENGTH + fitted.damping) / (length + fitted.damping)
            most = USUAL_WEIGHT * WEIGHT_UNIT * shortness**fitted.length_power
            weights[section] = round(most * _surprise(fair, own, sign, fitted))


@compiled
def _teach(rows, edges, cells, label, applies, weights, passage, passage_weight, is_done):
    """`applies` says which groups are taught. The passage's words always are."""
    plain, weighted = uint32(label), uint32(label + WEIGHTED_HAM)
    for group, section in enumerate(SECTION_OF):
        if applies[group]:
            weight = weights[section]
            for at in range(edges[group], edges[group + 1]):
                cells[rows[at], plain] += float32(1)
                cells[rows[at], weighted] += weight
    for word in passage:
        if not is_done[word]:
            group = np.searchsorted(edges, word, "right") - 1
            cells[rows[word], weighted] += passage_weight
            if not applies[group]:
                cells[rows[word], plain] += 1
                cells[rows[word], weighted] += weights[SECTION_OF[group]]
            is_done[word] = True
    for word in passage:
        is_done[word] = False
    cells[0] = 0


@compiled
def _leave_out(applies, is_padded, opens_innocently):
    applies[GROUP.unseen_words] = applies[GROUP.domain_pieces] = False
    applies[GROUP.domain_readings] = False
    applies[GROUP.opening_words] = applies[GROUP.later_words] = not is_padded
    is_style_taught = not (is_padded and opens_innocently)
    applies[GROUP.opening_style] = applies[GROUP.opening_fragments] = is_style_taught


@compiled
def _run(pool, fitted, worths, says, cells, totals, order, labels, only_errors):
    counts, terms = np.empty((4, _MOST_FEATURES), float32), np.empty((2, _MOST_FEATURES), float32)
    telling, running = np.empty(_MOST_FEATURES, uint32), np.empty(_MOST_FEATURES, float32)
    sums, opinions = np.zeros((3, NO_SECTION)), np.zeros((3, NO_SECTION))
    applies, weights = np.ones(len(SECTION_OF), np.bool_), np.zeros(NO_SECTION + 1, float32)
    is_done, is_taught = np.zeros(_MOST_FEATURES, np.bool_), np.zeros(len(pool.edges), np.bool_)
    scores, bounded, running[0] = np.empty(len(order)), opinions[BOUNDED], 0
    for turn, at in enumerate(order):
        rows, edges = pool.rows[pool.starts[at] : pool.starts[at + 1]], pool.edges[at]
        _look_up(rows, cells, totals, fitted, counts, terms)
        applies[:] = True
        is_stranger, is_good = _sender(edges, counts, applies)
        _form_opinions(edges, terms, worths, applies, says, fitted, sums, opinions)
        whole_text = bounded[OPENING] + bounded[REST]
        context = bounded[SENDER] + bounded[HEADERS] + bounded[LABEL]
        text = pool.words[pool.text_starts[pool.bodies[at]] : pool.text_starts[pool.bodies[at] + 1]]
        strength, start, stop = _worst_passage(text, terms, fitted, telling, running)
        own = strength + fitted.context_share * context
        of_passage, of_documents = own - fitted.passage_threshold, 0.0
        lifts = _lift(of_passage, whole_text, fitted)
        for number in range(pool.bodies[at] + 1, pool.bodies[at + 1]):
            text = pool.words[pool.text_starts[number] : pool.text_starts[number + 1]]
            found = _document_opinion(text, counts, terms, says, context, fitted, telling, running)
            of_documents = max(of_documents, found)
        lifts += _lift(of_documents, whole_text + lifts, fitted)
        fair, sign = bounded.sum() + lifts, labels[turn]
        scores[turn] = _for_the_sender(fair, lifts, opinions, is_stranger, is_good, fitted)

        is_right = (scores[turn] > 0) == (sign > 0)
        is_spared = only_errors and turn >= TAUGHT_AT_FIRST and is_right
        if not sign or is_spared or is_taught[pool.first_copies[at]]:
            continue
        _weigh(fair, opinions, sign, fitted, weights)
        besides = round(fitted.passage_weight * WEIGHT_UNIT * _surprise(fair, own, sign, fitted))
        is_padded = sign > 0 and of_passage > max(whole_text + fitted.passage_threshold, 0.0)
        _leave_out(applies, is_padded, bounded[OPENING] < 0)
        label = SPAM if sign > 0 else HAM
        _teach(rows, edges, cells, label, applies, weights, telling[start:stop], besides, is_done)
        totals[label] += 1
        is_taught[pool.first_copies[at]] = True
    return scores
