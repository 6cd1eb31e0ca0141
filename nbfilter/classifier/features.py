"""Features are tokens under a keyed hash, so a model holds no words."""

from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from nbfilter.mail.reading import Groups, Mail

FEATURE_BYTES = 5
"""Against ten million known features, one new feature in 100,000 collides."""

Keys = NDArray[np.uint64]
Cells = NDArray[np.int64]
"""A row for each feature: ham lessons, spam lessons, weighted ham, weighted spam."""
Floats = NDArray[np.float64]

_WORD_GROUPS = [name in ("opening_words", "later_words") for name in Groups._fields]


def pack(keys: Keys) -> bytes:
    return keys.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :FEATURE_BYTES].tobytes()


def unpack(packed: bytes) -> Keys:
    wide = np.zeros((len(packed) // FEATURE_BYTES, 8), np.uint8)
    wide[:, :FEATURE_BYTES] = np.frombuffer(packed, np.uint8).reshape(-1, FEATURE_BYTES)
    return wide.view("<u8").ravel()


@dataclass(frozen=True, slots=True)
class Features:
    sizes: tuple[int, ...]
    """How many belong to each group of tokens."""
    packed: bytes

    @classmethod
    def of(cls, mail: Mail, hash_key: bytes) -> "Features":
        seed = int.from_bytes(hash_key[:8], "little")
        hashes = map(xxh3_64_intdigest, mail.tokens, repeat(seed))
        return cls(mail.sizes, pack(np.fromiter(hashes, np.uint64, len(mail.tokens))))

    @property
    def keys(self) -> Keys:
        return unpack(self.packed)


def word_mask(sizes: tuple[int, ...]) -> NDArray[np.bool_]:
    """Which features are single words of the subject and body."""
    return np.repeat(_WORD_GROUPS, sizes)


class Counts(NamedTuple):
    """What one model knows about one message's features."""

    ham: int
    spam: int
    cells: Cells
