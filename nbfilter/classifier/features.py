"""A message's features as keys: their texts under a keyed hash, so that a model holds no words.

The keys are packed for storage, and sorted and searched many at a time.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, repeat, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from nbfilter.mail.features.groups import FEATURE_VERSION, LAYOUTS, UNSEEN_PREFIX, Groups
from nbfilter.mail.reading import Mail

FEATURE_BYTES = 5
"""Against ten million known features, one new feature in 100,000 collides."""

Keys = NDArray[np.uint64]
Cells = NDArray[np.int64]
"""A row for each feature, with these four columns."""
HAM, SPAM, WEIGHTED_HAM, WEIGHTED_SPAM = range(4)
WEIGHT_UNIT = 1000
"""Weighted counts are integers, in thousandths, so that a lesson can be taken away exactly."""
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

_MASK = np.uint64(256**FEATURE_BYTES - 1)
_WORD_GROUPS = [name in ("opening_words", "later_words") for name in Groups._fields]
_DOCUMENT_GROUPS = [name.startswith("document_") for name in Groups._fields]
_SLOTS_A_KEY = 4


def pack(keys: Keys) -> bytes:
    return np.ndarray(len(keys), f"V{FEATURE_BYTES}", keys.astype("<u8"), 0, 8).tobytes()


def unpack(packed: bytes) -> Keys:
    """Read eight bytes at each step of five, and keep the low five."""
    count = len(packed) // FEATURE_BYTES
    wide: Keys = np.ndarray(count, "<u8", packed + bytes(8), 0, FEATURE_BYTES)
    return wide & _MASK


def _seed(hash_key: bytes) -> int:
    return int.from_bytes(hash_key[:8], "little")


@dataclass(frozen=True, slots=True)
class Features:
    sizes: tuple[int, ...]
    """How many belong to each group."""
    packed: bytes
    version: int = FEATURE_VERSION
    """Of the reader that made them. It says what the groups are."""
    sequence: bytes = b""
    """The order of the words: see `mail.features.text.Wording`. Version 1 has none."""

    @classmethod
    def of(cls, mail: Mail, hash_key: bytes) -> "Features":
        seed, texts = _seed(hash_key), mail.feature_texts
        unseen = _spans(mail.sizes, FEATURE_VERSION).unseen_words
        if hidden := texts[unseen]:
            texts = texts.copy()
            texts[unseen] = [text[len(UNSEEN_PREFIX) :] for text in hidden]
        hashes = np.fromiter(map(xxh3_64_intdigest, texts, repeat(seed)), np.uint64, len(texts))
        return cls(mail.sizes, pack(hashes), FEATURE_VERSION, mail.sequence)

    @property
    def keys(self) -> Keys:
        return unpack(self.packed)

    def has(self, text: bytes, hash_key: bytes) -> bool:
        return xxh3_64_intdigest(text, _seed(hash_key)) & int(_MASK) in self.keys

    def of_domain(self, domain: str) -> "Features":
        """Under other keys, where the site's model counts what only this domain is to know."""
        packed = pack(self.keys ^ np.uint64(int(domain, 16)))
        return Features(self.sizes, packed, self.version, self.sequence)

    @property
    def group_sizes(self) -> Groups[int]:
        """In today's groups, whichever version made the features."""
        return _group_sizes(self.sizes, self.version)

    @property
    def spans(self) -> Groups[slice]:
        """Where each group lies among the features."""
        return _spans(self.sizes, self.version)

    def has_sound_sequence(self) -> bool:
        if not self.sequence or self.version not in LAYOUTS:
            return True
        sizes = self.group_sizes
        words = sizes.opening_words + sizes.later_words + sizes.document_words + sizes.unseen_words
        return len(self.sequence) % 2 == 0 and np.frombuffer(self.sequence, "<u2").max() < words

    def word_mask(self) -> Mask:
        """Which features are single words that the subject and the body show."""
        return np.repeat(_WORD_GROUPS, self.group_sizes)

    def document_mask(self) -> Mask:
        """Which features only its documents give."""
        return np.repeat(_DOCUMENT_GROUPS, self.group_sizes)


def _group_sizes(sizes: tuple[int, ...], version: int) -> Groups[int]:
    if len(sizes) == len(Groups._fields):
        return Groups._make(sizes)
    given = dict(zip(LAYOUTS[version], sizes, strict=False))
    return Groups._make([given.get(name, 0) for name in Groups._fields])


@lru_cache(maxsize=8)  # each message is asked several times
def _spans(sizes: tuple[int, ...], version: int) -> Groups[slice]:
    return Groups._make(
        starmap(slice, pairwise(accumulate(_group_sizes(sizes, version), initial=0)))
    )


class Counts(NamedTuple):
    """What one model knows about one message's features."""

    ham: int
    spam: int
    cells: Cells


def distinct(keys: Keys) -> Keys:
    """Sorted. This is many times quicker than np.unique, which hashes them."""
    in_order = np.sort(keys)
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = in_order[1:] != in_order[:-1]
    return in_order[is_first]


def search(sorted_keys: Keys, wanted: Keys) -> tuple[Mask, Rows]:
    """Which of the wanted keys are among the sorted ones, and the rows of those that are."""
    rows = sorted_keys.searchsorted(wanted)
    is_there = rows < len(sorted_keys)
    is_there[is_there] = sorted_keys[rows[is_there]] == wanted[is_there]
    return is_there, rows[is_there]


class RowFinder:
    """Keys are hashes, so the low bits find most of them at once. The rest are searched for."""

    def __init__(self, sorted_keys: Keys) -> None:
        self._keys = sorted_keys
        slots = 1 << (len(sorted_keys) * _SLOTS_A_KEY).bit_length()
        self._low_bits = slots - 1
        self._guesses = np.zeros(slots, np.uint32)
        self._guesses[self._slots(sorted_keys)] = np.arange(len(sorted_keys))

    def _slots(self, keys: Keys) -> Rows:
        return keys.astype(np.intp) & self._low_bits

    def rows(self, wanted: Keys) -> Rows:
        """All of them must be among the keys."""
        rows = self._guesses.take(self._slots(wanted)).astype(np.intp)
        wrong = (self._keys.take(rows) != wanted).nonzero()[0]
        rows[wrong] = self._keys.searchsorted(wanted.take(wrong))
        return rows
