"""Keep the models within a memory budget, in small steps that also work at Redis's maxmemory.

Among the workers of all machines, one prunes at a time. Raises StoreUnavailable.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier.features import (
    HAM,
    SPAM,
    WEIGHT_UNIT,
    WEIGHTED_HAM,
    WEIGHTED_SPAM,
    Floats,
    Keys,
    pack,
)
from nbfilter.store import SITE
from nbfilter.store.model import cells
from nbfilter.store.model.cells import CELL_BYTES, ENTRY_BYTES, Page
from nbfilter.store.model.commits import new_version
from nbfilter.store.model.counts import NEWEST_RECORDS_BYTES
from nbfilter.store.model.records import Record
from nbfilter.store.model.size import (
    FIELD_OVERHEAD_BYTES,
    MODEL_OVERHEAD_BYTES,
    RECORD_OVERHEAD_BYTES,
    Size,
)
from nbfilter.store.model.traces import entries, traces_of
from nbfilter.store.pace import bulk_work
from nbfilter.store.recent.batches import RECEIPT_SHARE
from nbfilter.store.redis import keys, scripts
from nbfilter.store.store import Store

_TARGET = 0.95
"""Of the budget, so that the next lesson does not start another round."""
_RECORD_SHARE = 0.25
"""Of a model's budget, unless its features leave more. The site's only serve undoing."""
_USER_SHARE = 0.5
_USER_SHARE_FOR_CORRECTIONS = 0.9
"""A user notices a lost correction at once, while the site's model hardly misses rare features."""
_RECEIPT_SLACK = 1.1
"""Receipts are dropped here only when they take so many times their share."""
_RECORDS_A_STEP = 500
_SAMPLED_FIELDS = 1000
_WEIGHTED_WORTH = 20 / WEIGHT_UNIT  # a feature that corrected a mistake is worth several sightings
_LEAST_AGE_EPOCHS = 100
"""Added to every age, so that the very latest lessons do not outweigh all others."""

_LONGEST_TURN_SECONDS = 120
_SHORTEST_REST_SECONDS = 5
_REST_FOR_EACH_SECOND = 20
"""With many users a round is slow, so the rest after it is longer."""


@dataclass(slots=True)
class Pruned:
    bytes_before: int = 0
    bytes_after: int = 0
    features: int = 0
    records: int = 0


class _ByWorth(NamedTuple):
    """A page's features, from the least worth keeping to the most."""

    features: Keys
    worths: Floats
    freed_bytes: NDArray[np.int64]
    """By dropping the feature and all before it."""

    def needed_to_free(self, wanted_bytes: float) -> int:
        """How many features that takes, or all of them."""
        return min(int(self.freed_bytes.searchsorted(wanted_bytes)) + 1, len(self.features))


def _worths(page: Page, epoch: int) -> Floats:
    """Roughly how often each feature matters: its lessons, over the time since the last."""
    counts = page.stored.cells["counts"].astype(np.float64)
    lessons = counts[:, HAM] + counts[:, SPAM]
    weighted = counts[:, WEIGHTED_HAM] + counts[:, WEIGHTED_SPAM]
    ages = np.maximum(epoch - page.stored.cells["latest_epoch"].astype(np.float64), 0)
    worths: Floats = (lessons + _WEIGHTED_WORTH * weighted) / (ages + _LEAST_AGE_EPOCHS)
    return worths


def _by_worth(page: Page, epoch: int) -> _ByWorth:
    worths = _worths(page, epoch)
    order = worths.argsort(kind="stable")
    sizes = np.where(page.stored.is_rare[order], ENTRY_BYTES, CELL_BYTES)
    # A field goes with the last of its features.
    _, places_from_the_end = np.unique(page.field_numbers[order][::-1], return_index=True)
    sizes[len(sizes) - 1 - places_from_the_end] += FIELD_OVERHEAD_BYTES
    return _ByWorth(page.stored.features[order], worths[order], sizes.cumsum())


async def _drop_features(store: Store, model: str, size: Size, excess_bytes: int) -> int:
    """Free about `excess_bytes`, and no more. A sample tells which features are worth the least.

    Returns how many were dropped.
    """
    client, names = store.client, keys.of_model(model)
    sample = _by_worth(await cells.sample(client, names.counts, _SAMPLED_FIELDS), size.epoch)
    if not len(sample.features):
        return 0
    excess_of_sample = sample.freed_bytes[-1] * excess_bytes / size.bytes_of_features
    highest_worth = sample.worths[sample.needed_to_free(excess_of_sample) - 1]
    dropped = 0
    async for page in cells.pages(client, names.counts):
        by_worth = _by_worth(page, size.epoch)
        worth_little = np.count_nonzero(by_worth.worths <= highest_worth)
        if count := min(int(worth_little), by_worth.needed_to_free(excess_bytes)):
            arguments = new_version(), int(model != SITE), pack(by_worth.features[:count])
            dropped += await client.run(
                scripts.DROP_FEATURES, [names.meta, names.counts], *arguments
            )
            excess_bytes -= int(by_worth.freed_bytes[count - 1])
        if excess_bytes <= 0:
            break
    return dropped


async def _drop_records(store: Store, model: str, size: Size, room: float, keep: int) -> Size:
    """Drop the oldest records until the rest fit in `room` bytes, or only `keep` are left."""
    names = keys.of_model(model)
    record_keys = [names.meta, names.lessons, names.times]
    while (excess_bytes := size.bytes_of_records - int(room)) > 0 and size.records > keep:
        arguments = min(_RECORDS_A_STEP, size.records - keep), excess_bytes, RECORD_OVERHEAD_BYTES
        dropped = await store.client.run(scripts.DROP_RECORDS, record_keys, *arguments)
        traces = [
            trace
            for mail_id, stored in (dropped if model == SITE else ())
            for trace in traces_of(mail_id.decode(), Record.decode(stored).lessons)
        ]
        if traces:
            await store.client.call("ZREM", names.traces, *entries(traces))
        size = await store.size(model)
        if not dropped:
            break
    return size


async def _shrink(store: Store, model: str, size: Size, target: float, pruned: Pruned) -> Size:
    """A user's newest records go last: they hold a lesson in a fraction of its features' room."""
    for_records = max(target * _RECORD_SHARE, target - (size.bytes - size.bytes_of_records))
    keep = 0
    if model != SITE:
        for_newest = min(target - MODEL_OVERHEAD_BYTES, NEWEST_RECORDS_BYTES)
        for_records, keep = max(for_records, for_newest), 1
    records_before = size.records
    size = await _drop_records(store, model, size, for_records, keep)
    pruned.records += max(records_before - size.records, 0)
    while (excess_bytes := int(size.bytes - target)) > 0 and size.features > 0:
        dropped = await _drop_features(store, model, size, excess_bytes)
        pruned.features += dropped
        size = await store.size(model)
        if not dropped:
            break
    return size


def _bytes_of_corrections(size: Size) -> int:
    """What a user's latest reports need to keep working, once their features are gone."""
    return MODEL_OVERHEAD_BYTES + min(size.bytes_of_records, NEWEST_RECORDS_BYTES)


def _fair_shares(wishes: dict[str, int], room: float) -> dict[str, float]:
    """The largest wishes give way first, so that one user cannot push out the others."""
    shares: dict[str, float] = {}
    for model in sorted(wishes, key=wishes.__getitem__):
        shares[model] = min(wishes[model], room / (len(wishes) - len(shares)))
        room -= shares[model]
    return shares


async def _shrink_users(store: Store, found: dict[str, Size], room: float, pruned: Pruned) -> int:
    """`found` starts with the user whose last report is oldest. Returns the bytes that are left.

    Every user's corrections come before anyone's features.
    """
    corrections = _fair_shares({m: _bytes_of_corrections(size) for m, size in found.items()}, room)
    further_wishes = {m: size.bytes - _bytes_of_corrections(size) for m, size in found.items()}
    further = _fair_shares(further_wishes, max(room - sum(corrections.values()), 0))
    found = {
        model: await _shrink(store, model, size, corrections[model] + further[model], pruned)
        for model, size in found.items()
    }
    used = sum(size.bytes for size in found.values())
    # If there is not even room for one record each, the users who are least active lose theirs.
    for model, size in found.items():
        if used <= room / _TARGET:
            break
        emptied = await _drop_records(store, model, size, room=0, keep=0)
        pruned.records += size.records
        used -= size.bytes - emptied.bytes
    return used


async def sizes(store: Store) -> dict[str, Size]:
    return {model: await store.size(model) for model in [SITE, *await store.users()]}


async def _trim_receipts(store: Store, allowed: float) -> None:
    """Their writer bounds them, but not after the budget was lowered or while Redis is full."""
    used = 0
    for name in (keys.RECEIPTS, keys.OLDER_RECEIPTS):
        used += int(await store.client.call("HGET", name, "bytes") or 0)
        if used > allowed * _RECEIPT_SLACK:
            await store.client.call("UNLINK", name)


async def prune(store: Store, budget: int) -> Pruned:
    """Bring receipts, records and features within `budget` bytes, if they are not."""
    await _trim_receipts(store, budget * RECEIPT_SHARE)
    found = await sizes(store)
    total = sum(size.bytes for size in found.values())
    allowed = budget * (1 - RECEIPT_SHARE)
    if total <= allowed:
        return Pruned(total, total)
    target, site = allowed * _TARGET, found.pop(SITE)
    corrections = sum(map(_bytes_of_corrections, found.values()))
    for_corrections = min(corrections, target * _USER_SHARE_FOR_CORRECTIONS)
    most_for_users = max(target * _USER_SHARE, target - site.bytes, for_corrections)
    for_users = min(total - site.bytes, most_for_users)
    pruned = Pruned(total)
    site = await _shrink(store, SITE, site, target - for_users, pruned)
    pruned.bytes_after = site.bytes + await _shrink_users(store, found, for_users, pruned)
    return pruned


async def prune_in_turn(store: Store, budget: int) -> Pruned:
    """It does nothing during an export, another worker's turn or the rest that follows one."""
    client = store.client
    if await client.call("EXISTS", keys.of_model(SITE).hold):
        return Pruned()
    if not await client.lease(keys.UPKEEP_LOCK, _LONGEST_TURN_SECONDS, "NX"):
        return Pruned()
    started = time.monotonic()
    try:
        with bulk_work():
            return await prune(store, budget)
    finally:
        rest = max(_REST_FOR_EACH_SECOND * (time.monotonic() - started), _SHORTEST_REST_SECONDS)
        await client.call("EXPIRE", keys.UPKEEP_LOCK, int(min(rest, _LONGEST_TURN_SECONDS)))
