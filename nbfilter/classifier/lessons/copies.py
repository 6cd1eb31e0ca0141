"""Whether two messages are one: a copy that was rewritten on its way, or a near copy in a wave.

Mail systems tag subjects, change transfer encodings, wrap links and complete addresses. A sender
who borrows an id gains nothing by passing `is_rewritten`: it takes a message that says the same.

A near copy has the same bait, and much the same words. So a phish that differs from a real message
only in a link or a file is no near copy of it. benchmarks/waves.py measures the outcome.
"""

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from nbfilter.classifier.features import Features, Keys, pack
from nbfilter.mail.identity import CONTENT_DIGITS

_KEPT_SHARE = 0.9
_ADDED_WORDS = 5
_READS_DOCUMENTS = _HAS_BAIT = 3

_HEAD_WORDS, _START_WORDS, _SKETCHED_WORDS = 8, 32, 256
_SHARE_OF_START = 0.75
"""It leaves room for a name of two words in the head, and for a new subject in the start."""
_SHARE_OF_WORDS = 0.5
"""Of all their words, two messages must share as many as they differ in."""
_FEWEST_WORDS = 12
"""Strangers can write the same short note by chance."""
_SHUFFLES = np.array([[xxh3_64_intdigest(bytes([n])) % 2**32 | 1] for n in range(48)], np.uint32)


def _keys(features: Features, *groups: str) -> Keys:
    keys, spans = features.keys, features.spans
    return np.concatenate([keys[getattr(spans, group)] for group in groups])


def _says_the_same(copy: Features, seen: Features) -> bool:
    words, seen_words = (_keys(each, "opening_words", "later_words") for each in (copy, seen))
    if seen.version >= _READS_DOCUMENTS and not np.array_equal(
        _keys(copy, "document_hashes"), _keys(seen, "document_hashes")
    ):
        return False
    if seen.version == 1:  # it has only the start of the text, and its links are not set apart
        words = words[: len(seen_words) + _ADDED_WORDS]
    elif not np.isin(_keys(copy, "link_hosts"), _keys(seen, "link_hosts")).all():
        return False
    kept = int(np.isin(words, seen_words).sum())
    return kept >= _KEPT_SHARE * len(seen_words) and len(words) - kept <= _ADDED_WORDS


def is_rewritten(copy_id: str, copy: Features, seen_id: str, seen: Features) -> bool:
    """Either the sender, subject and body are the same, or the sending is and the words are."""
    if copy_id[:CONTENT_DIGITS] == seen_id[:CONTENT_DIGITS]:
        sender = _keys(seen, "sender")  # an address without a domain gives none, and is completed
        return bool(np.isin(sender, _keys(copy, "sender")).all())
    return copy_id[CONTENT_DIGITS:] == seen_id[CONTENT_DIGITS:] and _says_the_same(copy, seen)


class Sketch(msgspec.Struct, frozen=True, array_like=True):
    """Enough of a message to know its near copies by. All of it goes by the site's hash key."""

    bait: bytes
    """Empty if it has neither link nor file."""
    sender: bytes
    has_own_links: bool
    start: bytes
    """Two bytes for each of the first words, which begin with the subject."""
    words: bytes
    """A byte of each MinHash. Two messages agree in about the share of words that they share."""


def sketch_of(features: Features) -> Sketch | None:
    if features.version < _HAS_BAIT:
        return None
    spans, keys = features.spans, features.keys
    words = np.concatenate([keys[spans.opening_words], keys[spans.later_words]])
    words = words[:_SKETCHED_WORDS].astype(np.uint32)
    return Sketch(
        pack(keys[spans.bait]),
        pack(keys[spans.sender]),
        bool(features.group_sizes.own_links),
        words[:_START_WORDS].astype("<u2").tobytes(),
        (_SHUFFLES * words).min(axis=1, initial=2**32 - 1).astype(np.uint8).tobytes(),
    )


def _first_words(sketch: Sketch, count: int) -> memoryview:
    return memoryview(sketch.start).cast("H")[:count]


def _is_short(sketch: Sketch) -> bool:
    return len(_first_words(sketch, _FEWEST_WORDS)) < _FEWEST_WORDS


def _start_alike(one: Sketch, other: Sketch, count: int) -> bool:
    ours, theirs = _first_words(one, count), _first_words(other, count)
    return len(set(ours).intersection(theirs)) >= _SHARE_OF_START * max(len(ours), len(theirs), 1)


def _shared_words(one: Sketch, other: Sketch) -> float:
    return sum(a == b for a, b in zip(one.words, other.words, strict=True)) / len(one.words)


def has_same_words(one: Sketch, other: Sketch) -> bool:
    """Whether they agree in the head, the start and all words, whatever their bait."""
    if _is_short(one) and one.sender != other.sender and not one.bait == other.bait != b"":
        return False
    starts = (_start_alike(one, other, count) for count in (_HEAD_WORDS, _START_WORDS))
    return all(starts) and _shared_words(one, other) >= _SHARE_OF_WORDS


def is_alike(one: Sketch, other: Sketch) -> bool:
    """Whether they have the same bait, and agree in two of: the head, the start and all words.

    A new subject or filler spoils one of those. But a shared footer can give two, so short mail and
    mail without bait must agree in all three.
    """
    if one.bait != other.bait:
        return False
    if _is_short(one) or not one.bait:
        return has_same_words(one, other)
    head, start = (_start_alike(one, other, count) for count in (_HEAD_WORDS, _START_WORDS))
    return (head and start) or ((head or start) and _shared_words(one, other) >= _SHARE_OF_WORDS)


def word_keys(sketch: Sketch) -> list[bytes]:
    """Messages with the same words have one of these in common, so others need not be compared."""
    may_differ = int(_HEAD_WORDS * (1 - _SHARE_OF_START))
    lowest = sorted(_first_words(sketch, _HEAD_WORDS))[: may_differ + 1]
    return [word.to_bytes(2) for word in lowest]


def likeness_keys(sketch: Sketch) -> list[bytes]:
    """The same for messages that are alike."""
    return [sketch.bait] if sketch.bait else word_keys(sketch)


def is_near_copy(reported: Sketch, other: Sketch) -> bool:
    """A message that links to its own sender is the original of one that only has its links."""
    return is_alike(reported, other) and (reported.has_own_links or not other.has_own_links)
