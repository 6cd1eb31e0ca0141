"""Fetch the counts of a message's features with lua/read.lua, in one round trip.

The site's counts for common features are cached, so that Redis need not look them up. Every change
gives a model a new random version, which every read checks, so the cache never delays a report on
any machine. Raises StoreUnavailable.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbfilter.classifier.features import (
    HAM,
    SPAM,
    WEIGHTED_SPAM,
    Cells,
    Counts,
    Features,
    Keys,
    Rows,
    pack,
    unpack,
)
from nbfilter.classifier.lessons.lesson import as_a_domain_sees
from nbfilter.classifier.scoring import personal
from nbfilter.store import SITE
from nbfilter.store.model import cells, records
from nbfilter.store.model.records import lessons_for_counting
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.users.rules import Question

_SLOTS = 1 << 18
_TAG = 4
"""The column that follows a cell's, so that a feature costs one fetch from memory."""

NEWEST_RECORDS_BYTES = 128 * 1024
"""So much of a user's records stands in for the user's counts once those have been pruned."""


class _Lookup(NamedTuple):
    """What the cache knew before the round trip. It may have changed since."""

    version: bytes
    cells: Cells
    missing: Rows


def _slots_and_tags(keys: Keys) -> tuple[Rows, Rows]:
    """A tag tells apart the features of one slot. An empty slot has 0."""
    higher_bits, slots = np.divmod(keys.astype(np.intp), _SLOTS)
    return slots, higher_bits + 1


class CountCache:
    """Each feature has one possible slot, so the size is fixed: 5.2 MB.

    A feature does not push out one with more lessons, which is likelier to be wanted again.
    """

    def __init__(self) -> None:
        self._version = b""
        self._rows = np.zeros((_SLOTS, _TAG + 1), np.uint32)

    def look_up(self, keys: Keys) -> _Lookup:
        slots, tags = _slots_and_tags(keys)
        rows = self._rows.take(slots, axis=0)
        missing = (rows[:, _TAG] != tags).nonzero()[0]
        return _Lookup(self._version, rows[:, :_TAG].astype(np.int64), missing)

    def add(self, version: bytes, keys: Keys, cells: Cells) -> None:
        if version != self._version:
            self._version = version
            self._rows.fill(0)
        slots, tags = _slots_and_tags(keys)
        rows = self._rows.take(slots, axis=0)
        is_admitted = cells[:, HAM] + cells[:, SPAM] >= rows[:, HAM] + rows[:, SPAM]
        rows[:, :_TAG], rows[:, _TAG] = cells, tags
        self._rows[slots[is_admitted]] = rows[is_admitted]


class _ModelReply(NamedTuple):
    ham: int = 0
    spam: int = 0
    version: bytes = b""
    stored_cells: bytes = b""
    newest_records: Sequence[bytes] = ()
    """Only of a model that has faded."""

    def cells(self, features: int) -> Cells:
        return cells.counts_from(self.stored_cells, features)

    def counts(self, wanted: Keys) -> Counts:
        found = self.cells(len(wanted))
        if self.newest_records:
            lessons = [each for one in self.newest_records for each in lessons_for_counting(one)]
            found = records.at_least(lessons, wanted, found)
        return Counts(self.ham, self.spam, found)


_EMPTY = _ModelReply()


class _Request(NamedTuple):
    features: bytes
    from_replica: bool = False
    cached_version: bytes = b""
    uncached_features: bytes = b""
    """If the first model still has the cached version, only these are looked up in it."""
    question: Question | None = None
    of_domain: Features | None = None

    def domain_arguments(self) -> list[bytes]:
        """All the features are looked up only if the domain's tally shows a lesson."""
        if not self.of_domain:
            return [b"", b""]
        tally = self.of_domain.keys[self.of_domain.spans.reader_tally]
        return [pack(tally), self.of_domain.packed]


class _Reply(NamedTuple):
    models: list[_ModelReply]
    raw_answer: list[Any]
    confined: bytes
    """The cells of a domain's features, or nothing."""


def _with_confined(site: Counts, confined: bytes, features: Features) -> Counts:
    """As if they were the site's lessons, for a sender whom the domain has reported.

    No ham was weighed against them, so for other mail they count as a user's own do, but with at
    least half their weight. With all of it good mail is tagged, and with less spam is missed.
    """
    site, own = as_a_domain_sees(site, cells.counts_from(confined, len(site.cells)))
    if own.cells[features.spans.sender].any():
        return Counts(site.ham, site.spam + own.spam, site.cells + own.cells)
    both = personal.together(site, own)
    halved = site.cells[:, WEIGHTED_SPAM] + own.cells[:, WEIGHTED_SPAM] // 2
    both.cells[:, WEIGHTED_SPAM] = np.maximum(both.cells[:, WEIGHTED_SPAM], halved)
    return both


class CountReader:
    """Each call is given the hash key of its features. It raises StaleKey if the site's differs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache = CountCache()

    async def _run(self, models: Sequence[str], hash_key: bytes, request: _Request) -> _Reply:
        key_names: list[str] = []
        for names in map(keys.of_model, models):
            key_names += names.meta, names.counts, names.lessons, names.times
        arguments = [request.features, request.cached_version, request.uncached_features]
        arguments += request.domain_arguments()
        if request.question:
            key_names += request.question.key_names()
            arguments.append(request.question.encode())
        run = self._client.run_anywhere if request.from_replica else self._client.run
        expected_key = hash_key if models[0] == SITE else b""
        replies, raw_answer, confined = await run(
            scripts.READ, key_names, expected_key, NEWEST_RECORDS_BYTES, *arguments
        )
        return _Reply(
            [_ModelReply(*each) if each else _EMPTY for each in replies], raw_answer, confined
        )

    async def _read(self, models: Sequence[str], hash_key: bytes, request: _Request) -> _Reply:
        """All the models at once. In a Cluster each has a slot, and so a call, of its own."""
        if not self._client.is_cluster or len(models) == 1:
            return await self._run(models, hash_key, request)
        first, *others = models
        plain = _Request(request.features, request.from_replica)
        of_first, *of_others = await asyncio.gather(
            self._run([first], hash_key, request),
            *[self._run([model], hash_key, plain) for model in others],
        )
        return of_first._replace(models=of_first.models + [each.models[0] for each in of_others])

    async def from_primary(
        self, packed: bytes, models: Sequence[str], hash_key: bytes
    ) -> list[Counts]:
        replies = (await self._read(models, hash_key, _Request(packed))).models
        wanted = unpack(packed)
        return [reply.counts(wanted) for reply in replies]

    async def with_models(
        self,
        features: Features,
        models: Sequence[str],
        hash_key: bytes,
        question: Question | None = None,
        domain: str = "",
    ) -> tuple[Counts, dict[str, Counts], list[Any]]:
        """The site's counts, those of the models that have lessons, and the raw answer.

        With a question it is for mail on its way, and may go to a replica. The site's include
        the `domain`'s confined lessons. A site that verifies no sender never asks for those.
        """
        wanted = features.keys
        cached = self._cache.look_up(wanted)
        uncached = wanted.take(cached.missing)
        from_replica = question is not None
        of_domain = None
        if domain and features.group_sizes.authentication_tally:
            of_domain = features.of_domain(domain)
        request = _Request(
            features.packed, from_replica, cached.version, pack(uncached), question, of_domain
        )
        (site, *others), raw_answer, confined = await self._read([SITE, *models], hash_key, request)
        if site.version and site.version == cached.version:
            site_cells = cached.cells
            site_cells[cached.missing] = fetched = site.cells(len(uncached))
            self._cache.add(site.version, uncached, fetched)
        else:
            site_cells = site.cells(len(wanted))
            self._cache.add(site.version, wanted, site_cells)
        pairs = zip(models, others, strict=True)
        own = {model: reply.counts(wanted) for model, reply in pairs if reply.ham + reply.spam}
        counts = Counts(site.ham, site.spam, site_cells)
        return _with_confined(counts, confined, features) if confined else counts, own, raw_answer
