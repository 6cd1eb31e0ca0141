"""A model's totals, and an estimate of the memory that it takes in Redis."""

import msgspec

from nbfilter.store.model.cells import CELL_BYTES, ENTRY_BYTES
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client

# What Redis 7.0 spends beyond the payload, measured with benchmarks/store.py.
FIELD_OVERHEAD_BYTES = 64
"""For a field of `counts`: a common feature, or a bucket of rare ones."""
RECORD_OVERHEAD_BYTES = 430
MODEL_OVERHEAD_BYTES = 1000
_TRACE_BYTES = 290


class Size(msgspec.Struct, frozen=True):
    ham: int
    spam: int
    epoch: int
    common_features: int
    rare_features: int
    buckets: int
    filled_buckets: int
    """An empty bucket has no field."""
    records: int
    record_bytes: int
    """Of their payloads alone."""
    pruned_features: int
    """How many pruning has ever dropped, whoever ran it. An import starts again from 0."""
    traces: int
    """Their entries."""

    @property
    def features(self) -> int:
        return self.common_features + self.rare_features

    @property
    def bytes_of_features(self) -> int:
        payloads = self.common_features * CELL_BYTES + self.rare_features * ENTRY_BYTES
        return payloads + (self.common_features + self.filled_buckets) * FIELD_OVERHEAD_BYTES

    @property
    def bytes_of_records(self) -> int:
        return self.record_bytes + self.records * RECORD_OVERHEAD_BYTES + self.traces * _TRACE_BYTES

    @property
    def bytes(self) -> int:
        return MODEL_OVERHEAD_BYTES + self.bytes_of_features + self.bytes_of_records


async def measure(client: Client, model: str) -> Size:
    """Raises StoreUnavailable."""
    names = keys.of_model(model)
    reply = await client.run(
        scripts.MEASURE, [names.meta, names.counts, names.lessons, names.traces]
    )
    return msgspec.msgpack.decode(reply, type=Size)
