"""A worker's background duties: write batches, watch Redis and aliases, finish lessons, prune.

A duty that fails is tried again at its next round, and never ends the worker.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict

from nbfilter import log
from nbfilter.admin.waves.retractions import WaveWatch
from nbfilter.engine.alias_file import alias_file
from nbfilter.engine.learning.reach import review
from nbfilter.engine.learning.revising import PATIENCE_SECONDS
from nbfilter.engine.learning.votes import settle_pending
from nbfilter.engine.services import Services
from nbfilter.errors import StoreUnavailable
from nbfilter.store import SITE
from nbfilter.store.errors import Full, Refused
from nbfilter.store.model.pruning import prune_in_turn
from nbfilter.store.model.size import Size
from nbfilter.store.recent.workers import FLUSH_SECONDS
from nbfilter.store.store import Store

_REMNANT_SHARE = 0.1
"""A model counts as lost below this share of its size: it may have learned a little since."""

_PROBE_SECONDS = 1
_ALIASES_SECONDS = 0.5
_SETTLE_SECONDS = 3
_PRUNE_SECONDS = 10
_CLOCK_SKEW_SECONDS = 60


def _is_lost(before: Size, now: Size) -> bool:
    lessons_before, lessons_now = before.ham + before.spam, now.ham + now.spam
    if lessons_now >= lessons_before:
        pruned_since = max(now.pruned_features - before.pruned_features, 0)
        return now.features < (before.features - pruned_since) * _REMNANT_SHARE
    # Forgetting lowers the totals too, but it raises the epoch.
    return now.epoch < before.epoch and lessons_now < lessons_before * _REMNANT_SHARE


class ModelWatch:
    """Notices when the site's model disappears from Redis, as by eviction or a flush."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_seen: Size | None = None

    async def look(self) -> bool:
        """Log if the model was lost since the last look, and say so. Raises StoreUnavailable."""
        before, now = self._last_seen, await self._store.size(SITE)
        self._last_seen = now
        if before is None or not _is_lost(before, now):
            return False
        log.event(
            "model_lost",
            "error",
            messages_before=before.ham + before.spam,
            messages=now.ham + now.spam,
            features_before=before.features,
            features=now.features,
            advice="run nbfilter doctor, then import a backup or train again",
        )
        return True


class Upkeep:
    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._settled_until = 0.0
        self._model_watch = ModelWatch(self._store)
        self._write_outage = log.Outage("redis_writes")
        self._aliases_outage = log.Outage("aliases_file")

    async def flush(self) -> None:
        await self._store.domains.flush()
        with suppress(Full):  # then only counts are left waiting, which nobody asks for
            await self._services.recent.flush(self._services.settings())

    async def leave(self) -> None:
        """The last duty, when `run` has been cancelled."""
        with suppress(StoreUnavailable):
            await self.flush()
            await self._store.workers.leave()

    async def _probe(self) -> None:
        """Notice an outage, its end or a newer format, even when no mail comes."""
        try:
            await self._store.open()
        except StoreUnavailable as error:
            self._services.redis_failed(error)
        else:
            self._services.outage.worked()

    async def _probe_writes(self) -> None:
        """Mail is scored without writes, but nothing is learned. This also finds a new primary."""
        try:
            await self._store.check_writable()
        except Refused as error:
            if not self._services.outage.active:
                self._services.metrics.count("errors", "redis_writes")
                self._write_outage.failed(error)
        else:
            self._write_outage.worked()

    async def _watch_aliases(self) -> None:
        file = alias_file(self._services.settings())
        if file is None:
            return
        if await asyncio.to_thread(file.look):
            skipped = len(file.map.skipped) or None
            log.event("aliases_read", entries=len(file.map.entries), lines_passed_over=skipped)
        if file.trouble:
            self._services.metrics.count("errors", "aliases_file")
            self._aliases_outage.failed(file.trouble)
        else:
            self._aliases_outage.worked()

    async def _watch_model(self) -> None:
        if await self._model_watch.look():
            self._services.metrics.count("errors", "model_lost")

    async def _remove_abandoned_import(self) -> None:
        if await self._store.remove_abandoned_import():
            log.event("import_abandoned", "warning")

    async def _settle(self) -> None:
        started, settings = time.time(), self._services.settings()
        for model in await self._store.users(active_since=self._settled_until):
            # Younger ones belong to reports that are still running.
            await settle_pending(self._store, model, settings, older_than=PATIENCE_SECONDS)
        self._settled_until = started - _CLOCK_SKEW_SECONDS
        await review(self._store, from_before_too=True)

    async def _prune(self) -> None:
        pruned = await prune_in_turn(self._store, self._services.settings().max_model_bytes)
        if pruned.features or pruned.records:
            log.event("pruned", **asdict(pruned))

    async def _every(self, seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await duty()
            except StoreUnavailable:
                pass  # the probe reports outages, and the next round tries again
            except Exception as error:
                self._services.metrics.count("errors", "internal")
                log.event("bug", "error", **log.fault(error))
            await asyncio.sleep(seconds)

    async def run(self, leader: bool) -> None:
        """Until cancelled. Only the `leader` among a daemon's workers tends the models."""
        duties = [
            self._every(FLUSH_SECONDS, self.flush),
            self._every(FLUSH_SECONDS, lambda: self._store.workers.answer(self.flush)),
            self._every(_PROBE_SECONDS, self._probe),
            self._every(_PROBE_SECONDS, self._probe_writes),
            self._every(_ALIASES_SECONDS, self._watch_aliases),
        ]
        if leader:
            duties += [
                self._every(_PROBE_SECONDS, self._watch_model),
                self._every(_PRUNE_SECONDS, self._remove_abandoned_import),
                self._every(_SETTLE_SECONDS, self._settle),
                self._every(_SETTLE_SECONDS, WaveWatch(self._services).look),
                self._every(_PRUNE_SECONDS, self._prune),
            ]
        await asyncio.gather(*duties)
