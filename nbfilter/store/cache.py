"""The site's counts for common features, kept in the worker so that Redis need not look them up.

Every change to a model gives it a new random version, and every read checks that version in its
one round trip. So the cache never delays a report, on any machine.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.features import Cells, Keys

_SLOTS = 1 << 16
_NO_KEY = 1 << 63


class Lookup(NamedTuple):
    """What the cache knew before the round trip. It may have changed since."""

    version: bytes
    cells: Cells
    missing: NDArray[np.intp]


class CountCache:
    """Each feature has one possible slot, so the size is fixed: 1.6 MB."""

    def __init__(self) -> None:
        self._version = b""
        self._keys = np.full(_SLOTS, _NO_KEY, np.uint64)
        self._cells = np.zeros((_SLOTS, 4), np.uint32)

    def look_up(self, keys: Keys) -> Lookup:
        slots = keys.astype(np.uint16).astype(np.intp)
        missing = (self._keys.take(slots) != keys).nonzero()[0]
        return Lookup(self._version, self._cells.take(slots, axis=0).astype(np.int64), missing)

    def add(self, version: bytes, keys: Keys, cells: Cells) -> None:
        if version != self._version:
            self._version = version
            self._keys.fill(_NO_KEY)
        slots = keys.astype(np.uint16).astype(np.intp)
        self._keys[slots] = keys
        won = self._keys.take(slots) == keys  # of two features with one slot, only one is in it
        self._cells[slots[won]] = cells[won]
