"""The bytes of a model's `counts` hash, which lua/cells.lua keeps (docs/internals/storage.md)."""

import math
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.features import (
    FEATURE_BYTES,
    HAM,
    SPAM,
    WEIGHTED_HAM,
    WEIGHTED_SPAM,
    Cells,
    Keys,
    Mask,
    Rows,
    pack,
    unpack,
)
from nbfilter.store.redis.client import Client

CELL = np.dtype([("counts", "<u4", 4), ("first_epoch", "<u4"), ("latest_epoch", "<u4")])
"""The value of a common feature's field. An export has all cells in this form."""
CELL_BYTES = CELL.itemsize

_RARE_COUNTS = np.dtype([("lessons", "u1", 2), ("weighted", "<u2", 2)])
_ENTRY = np.dtype(
    [
        ("feature", f"V{FEATURE_BYTES}"),
        ("counts", _RARE_COUNTS),
        ("first_epoch", "<u4"),
        ("latest_epoch", "<u4"),
    ]
)
"""A rare feature and its cell. A bucket is a row of these."""
ENTRY_BYTES = _ENTRY.itemsize
BUCKET_NAME = np.dtype("<u4")

_COMMON_LESSONS = 16
_MOST_RARE_WEIGHT = np.iinfo(np.uint16).max
_FEATURES_A_BUCKET = 8

_FIELDS_A_PAGE = 200


def may_be_rare(counts: Cells) -> Mask:
    has_few_lessons = counts[:, HAM] + counts[:, SPAM] < _COMMON_LESSONS
    heavier = np.maximum(counts[:, WEIGHTED_HAM], counts[:, WEIGHTED_SPAM])
    fits: Mask = has_few_lessons & (heavier <= _MOST_RARE_WEIGHT)
    return fits


def buckets_for(rare_features: int) -> int:
    return math.ceil(rare_features / _FEATURES_A_BUCKET)


def bucket_numbers(features: Keys, buckets: int) -> Keys:
    """A feature's low bits choose its bucket, and one bit fewer if that is not yet split off."""
    span = 1 << (buckets - 1).bit_length()
    numbers = features & np.uint64(span - 1)
    return np.where(numbers < buckets, numbers, numbers & np.uint64((span - 1) // 2))


def counts_from(stored: bytes, features: int) -> Cells:
    """From read.lua, which gives '' for an empty model."""
    found: Cells = np.frombuffer(stored or bytes(features * CELL_BYTES), CELL)["counts"]
    return found.astype(np.int64)


class StoredCells(NamedTuple):
    """A row for each of some features."""

    features: Keys
    cells: NDArray[Any]
    """Of the type CELL."""
    is_rare: Mask

    @classmethod
    def decode(cls, common_features: bytes, common_cells: bytes, buckets: bytes) -> "StoredCells":
        """Each is joined end to end."""
        common, entries = np.frombuffer(common_cells, CELL), np.frombuffer(buckets, _ENTRY)
        rare = np.zeros(len(entries), CELL)
        rare["counts"] = np.hstack([entries["counts"]["lessons"], entries["counts"]["weighted"]])
        rare["first_epoch"], rare["latest_epoch"] = entries["first_epoch"], entries["latest_epoch"]
        features = unpack(common_features + entries["feature"].tobytes())
        is_rare = np.arange(len(features)) >= len(common)
        return cls(features, np.concatenate([common, rare]), is_rare)

    def take(self, rows: Rows) -> "StoredCells":
        return StoredCells(self.features.take(rows), self.cells.take(rows), self.is_rare.take(rows))


def as_entries(rare: StoredCells) -> bytes:
    features, cells, _ = rare
    entries = np.zeros(len(features), _ENTRY)
    entries["feature"] = np.frombuffer(pack(features), _ENTRY["feature"])
    lessons, weighted = np.hsplit(cells["counts"], 2)
    entries["counts"]["lessons"], entries["counts"]["weighted"] = lessons, weighted
    entries["first_epoch"], entries["latest_epoch"] = cells["first_epoch"], cells["latest_epoch"]
    return entries.tobytes()


class Page(NamedTuple):
    """Some fields of the hash."""

    stored: StoredCells
    field_numbers: NDArray[np.intp]
    """For each feature. Those of one bucket have the same."""

    @classmethod
    def of(cls, fields: Mapping[bytes, bytes]) -> "Page":
        common = {name: cell for name, cell in fields.items() if len(name) == FEATURE_BYTES}
        buckets = [value for name, value in fields.items() if len(name) == BUCKET_NAME.itemsize]
        features_a_field = [1] * len(common) + [len(bucket) // ENTRY_BYTES for bucket in buckets]
        return cls(
            StoredCells.decode(b"".join(common), b"".join(common.values()), b"".join(buckets)),
            np.arange(len(features_a_field)).repeat(features_a_field),
        )


async def pages(client: Client, counts_key: str) -> AsyncIterator[Page]:
    """All of the hash, if no commit comes meanwhile. A feature may come twice."""
    async for fields in client.hash_pages(counts_key, _FIELDS_A_PAGE):
        if len((page := Page.of(fields)).stored.features):
            yield page


async def sample(client: Client, counts_key: str, fields: int) -> Page:
    """Every feature is as likely to be in it."""
    names_and_values = await client.call("HRANDFIELD", counts_key, fields, "WITHVALUES")
    return Page.of(dict(zip(names_and_values[::2], names_and_values[1::2], strict=True)))
