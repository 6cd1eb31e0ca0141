"""Put changes to records into the terms of lua/commit.lua, which applies them.

Many new lessons take a quicker way. The fields of the site's `counts` that they change are read at
one version, as a snapshot, and rewritten here. The cells come out as if the script had added the
deltas one by one, which takes Redis several times as long. It writes them only while the model
still has the snapshot's version. Raises StoreUnavailable.
"""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from nbfilter.classifier.features import FEATURE_BYTES, Counts, Keys, distinct, pack, search, unpack
from nbfilter.classifier.lessons.lesson import Label, all_counted, in_force
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.store import SITE
from nbfilter.store.model import cells
from nbfilter.store.model.cells import BUCKET_NAME, CELL, ENTRY_BYTES, StoredCells
from nbfilter.store.model.records import DELTAS, Record, Sums, payload_of, sums_of
from nbfilter.store.model.size import Size, measure
from nbfilter.store.model.traces import entries, traces_of
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua

_FIELDS_A_READ = 20_000
_SITE = keys.of_model(SITE)

_MOST_COUNT = np.iinfo(np.uint32).max

_VERSION_BYTES = 8


class Outdated(Exception):
    """The model changed while it was read."""


class Snapshot(NamedTuple):
    version: bytes
    size: Size
    stored: StoredCells
    """Of the features that were asked for, and of all others in the buckets that may change.

    They are sorted.
    """
    counts: Counts
    """Of the features that were asked for."""


async def _fetch(
    client: Client, version: bytes, names: bytes, name_bytes: int
) -> tuple[bytes, bytes]:
    """The names that exist, and their values."""
    found_names, found_values = [], []
    bytes_a_read = _FIELDS_A_READ * name_bytes
    for start in range(0, len(names), bytes_a_read):
        arguments = version, names[start : start + bytes_a_read], name_bytes
        reply = await client.run(scripts.FETCH_FIELDS, [_SITE.meta, _SITE.counts], *arguments)
        if reply is None:
            raise Outdated
        some_names, some_values = reply
        found_names.append(some_names)
        found_values.append(some_values)
    return b"".join(found_names), b"".join(found_values)


async def _fetch_entries(client: Client, version: bytes, bucket_numbers: Keys) -> bytes:
    names = bucket_numbers.astype(BUCKET_NAME).tobytes()
    _, entries = await _fetch(client, version, names, BUCKET_NAME.itemsize)
    return entries


def _counts_of(wanted: Keys, stored: StoredCells, totals: Size) -> Counts:
    is_known, rows = search(stored.features, wanted)
    found = np.zeros((len(wanted), *CELL["counts"].shape), np.int64)
    found[is_known] = stored.cells.take(rows)["counts"]
    return Counts(totals.ham, totals.spam, found)


async def take_snapshot(client: Client, wanted: Keys) -> Snapshot:
    """`wanted` is sorted and has no repeats. Raises Outdated."""
    version = await client.call("HGET", _SITE.meta, "version") or b""
    totals = await measure(client, SITE)
    common, common_cells = await _fetch(client, version, pack(wanted), FEATURE_BYTES)
    others = np.delete(wanted, wanted.searchsorted(unpack(common)))

    # Any of the others may be new, and new buckets take their entries from older ones.
    most_buckets = cells.buckets_for(totals.rare_features + len(others))
    new_buckets = np.arange(totals.buckets, most_buckets, dtype=np.uint64)
    numbers = cells.bucket_numbers(np.concatenate([others, new_buckets]), totals.buckets)
    entries = await _fetch_entries(client, version, distinct(numbers))

    stored = StoredCells.decode(common, common_cells, entries)
    stored = stored.take(stored.features.argsort())
    return Snapshot(version, totals, stored, _counts_of(wanted, stored, totals))


class _Rewrite(msgspec.Struct):
    """As commit.lua takes it. Each string has its values joined end to end."""

    old_version: bytes
    old_rare_features: int
    """Eviction takes the counts and leaves the version, so this must be unchanged too."""
    ham: int
    spam: int
    """So many lessons are added."""
    common_features: bytes
    common_cells: bytes
    bucket_heads: bytes
    """For each bucket its name and its length in bytes, in 32 bits each. 0 deletes it."""
    entries: bytes
    buckets: int
    filled_buckets: int
    rare_features: int


def _with_lessons(stored: StoredCells, sums: Sums, epoch: int) -> StoredCells:
    """The cells of the lessons' features, and all other rare ones. `epoch` is the commit's."""
    taught = unpack(sums.features)
    is_known, rows = search(stored.features, taught)
    known = stored.take(rows)

    new = np.zeros(len(taught), CELL)
    new["first_epoch"] = epoch
    new.put(np.flatnonzero(is_known), known.cells)
    new["latest_epoch"] = epoch
    added = new["counts"].astype(np.int64) + np.frombuffer(sums.deltas, DELTAS)
    new["counts"] = np.minimum(added, _MOST_COUNT)
    is_rare = cells.may_be_rare(added)
    is_rare[is_known] &= known.is_rare

    is_neighbour = stored.is_rare.copy()
    is_neighbour[rows] = False
    neighbours = stored.take(np.flatnonzero(is_neighbour))
    return StoredCells(
        np.concatenate([taught, neighbours.features]),
        np.concatenate([new, neighbours.cells]),
        np.concatenate([is_rare, neighbours.is_rare]),
    )


def _rewrite(snapshot: Snapshot, sums: Sums, epoch: int) -> _Rewrite:
    """The snapshot must have been taken for all the features in `sums`."""
    size, after = snapshot.size, _with_lessons(snapshot.stored, sums, epoch)
    rare_before = snapshot.stored.features[snapshot.stored.is_rare]
    rare_after = after.features[after.is_rare]
    rare_features = size.rare_features - len(rare_before) + len(rare_after)
    buckets = max(size.buckets, cells.buckets_for(rare_features))

    old_numbers = cells.bucket_numbers(rare_before, size.buckets).astype(np.intp)
    numbers = cells.bucket_numbers(rare_after, buckets).astype(np.intp)
    old_lengths = np.bincount(old_numbers, minlength=buckets)
    lengths = np.bincount(numbers, minlength=buckets)
    written = np.flatnonzero(old_lengths + lengths)
    heads = np.column_stack([written, lengths[written] * ENTRY_BYTES]).astype(BUCKET_NAME)
    in_bucket_order = np.flatnonzero(after.is_rare)[numbers.argsort()]
    newly_filled = np.count_nonzero(lengths) - np.count_nonzero(old_lengths)
    return _Rewrite(
        old_version=snapshot.version,
        old_rare_features=size.rare_features,
        ham=sums.ham,
        spam=sums.spam,
        common_features=pack(after.features[~after.is_rare]),
        common_cells=after.cells[~after.is_rare].tobytes(),
        bucket_heads=heads.tobytes(),
        entries=cells.as_entries(after.take(in_bucket_order)),
        buckets=buckets,
        filled_buckets=size.filled_buckets + int(newly_filled),
        rare_features=rare_features,
    )


class Change(NamedTuple):
    mail_id: str
    old: Record
    new: Lessons


class _RecordChange(msgspec.Struct):
    mail_id: str
    old_epoch: int
    """The record must still have it."""
    taken_away: Sums | None
    """The lessons that counted until now."""
    payload: bytes
    """Empty to delete the record."""
    time: int
    """Of its latest lesson."""
    old_entries: list[bytes]
    new_entries: list[bytes]
    """Among the traces."""
    unreviewed: list[bytes]


class _Commit(msgspec.Struct):
    records: list[_RecordChange]
    added: Sums | None
    """The lessons that count from now on."""
    rewritten: _Rewrite | None
    """In the place of `added`: the fields of `counts`, with those lessons in them."""
    pending_at: int | None
    """The time of the records' entries among the pending, if they are to get any."""
    unmixed_ham: int
    unmixed_spam: int
    version: bytes
    """The model's new one."""


def new_version() -> bytes:
    """Random, not counted: after an import or a failover, a count could repeat."""
    return secrets.token_bytes(_VERSION_BYTES)


def _only_removes(change: Change) -> bool:
    old, new = (
        [(lesson.reach, lesson.terms.unwanted_by) for lesson in each]
        for each in (change.old.lessons, change.new)
    )
    return len(new) < len(old) or (len(new) == len(old) and new != old)


def only_removes(changes: Sequence[Change]) -> bool:
    """Or changes how far lessons reach, which is part of forgetting another."""
    return all(map(_only_removes, changes))


def _lessons_added(changes: Sequence[Change]) -> Counter[Label]:
    """Less those taken away. A lesson that replaces one of its label is new too."""
    added: Counter[Label] = Counter()
    for change in changes:
        before, after = in_force(change.old.lessons), in_force(change.new)
        if after:
            added[after.label] += 1
        if before and not (after and after.label == before.label):
            added[before.label] -= 1
    return added


def _record_change(change: Change, traced: bool) -> _RecordChange:
    counted = all_counted(change.old.lessons)
    old, new = (
        traces_of(change.mail_id, lessons) if traced else []
        for lessons in (change.old.lessons, change.new)
    )
    was, now = (
        [(each.label, each.terms) for each in some] for some in (change.old.lessons, change.new)
    )
    return _RecordChange(
        change.mail_id,
        change.old.epoch,
        taken_away=sums_of(counted) if counted else None,
        payload=payload_of(change.new) if change.new else b"",
        time=max((lesson.time for lesson in change.new), default=0),
        old_entries=entries(old) if old != new else [],
        new_entries=entries(new) if old != new else [],
        unreviewed=[trace.encode() for trace in {*old, *new}] if (was, old) != (now, new) else [],
    )


def encode_commit(
    changes: Sequence[Change],
    snapshot: Snapshot | None,
    *,
    pending: bool,
    unmixed: bool,
    traced: bool = False,
) -> bytes:
    """Store.commit says what the arguments mean."""
    counted = [lesson for change in changes for lesson in all_counted(change.new)]
    added, rewritten = sums_of(counted) if counted else None, None
    if snapshot and added:
        assert not any(change.old.lessons for change in changes)
        rewritten = _rewrite(snapshot, added, snapshot.size.epoch + len(changes))
    unmixed_lessons = _lessons_added(changes if unmixed else [])
    commit = _Commit(
        records=[_record_change(change, traced) for change in changes],
        added=None if rewritten else added,
        rewritten=rewritten,
        pending_at=int(time.time()) if pending else None,
        unmixed_ham=unmixed_lessons["ham"],
        unmixed_spam=unmixed_lessons["spam"],
        version=new_version(),
    )
    return for_lua(commit)
