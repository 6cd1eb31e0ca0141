"""The live model as a whole: reach it from a command, and count, export, import or prune it.

Raises StoreUnavailable.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import IO, TypedDict, TypeVar

from nbfilter.classifier.scoring.verdict import MIN_LESSONS, MIN_LESSONS_TO_REJECT
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput, StoreUnavailable
from nbfilter.mail.features.groups import FEATURE_VERSION
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.backup import staging
from nbfilter.store.backup.export import read_export, write_export
from nbfilter.store.model import pruning
from nbfilter.store.pace import bulk_work
from nbfilter.store.private import PrivateRedis
from nbfilter.store.store import Store

T = TypeVar("T")
Say = Callable[[str], None]
"""Takes a sentence that should be seen at once, even if the work then fails."""

MAXMEMORY_SHARE = 0.7
"""What the model can have of Redis's maxmemory. Redis needs the rest for itself."""
_MIGRATED = (
    "note: the store was an older release's, which can no longer use it. "
    "If that release's daemon is running, mail passes unscored until you restart it on this one."
)


class Messages(TypedDict):
    spam: int
    ham: int


class Stats(TypedDict):
    messages: Messages
    features: int
    records: int
    outdated: int
    """Lessons with features of an older version, which training again brings up to date."""
    bytes: int
    users: int
    trained: bool
    may_reject: bool
    format: int


def on_live_model(
    settings: Settings, work: Callable[[Services], Awaitable[T]], on_migrated: Say | None = None
) -> T:
    """Do a command's work, starting the private Redis for it if need be.

    Work that writes gives `on_migrated`, and migrates an older release's store. Other work cannot.
    Once Redis has answered, all of it is bulk work: it gives way to mail, and waits patiently.
    """

    async def connected(url: str) -> T:
        store = Store.at(url, migrates=on_migrated is not None)
        try:
            if (await store.open()).has_just_migrated and on_migrated:
                on_migrated(_MIGRATED)
            services = Services(store, lambda: settings, Metrics())
            with bulk_work():
                result = await work(services)
                await services.recent.flush_if_possible(settings)
            return result
        finally:
            await store.close()

    with ExitStack() as stack:
        url = settings.redis or stack.enter_context(PrivateRedis(settings.data_dir).borrowed())
        return asyncio.run(connected(url))


async def stats(services: Services) -> Stats:
    store = services.store
    await store.open()
    size = await store.size(SITE)
    return Stats(
        messages=Messages(spam=size.spam, ham=size.ham),
        features=size.features,
        records=size.records,
        outdated=await store.outdated(SITE, FEATURE_VERSION),
        bytes=size.bytes,
        users=await store.user_count(),
        trained=min(size.spam, size.ham) >= MIN_LESSONS,
        may_reject=min(size.spam, size.ham) >= MIN_LESSONS_TO_REJECT,
        format=store.format,
    )


def lessons_in(model: Stats) -> str:
    return "{spam:,} spam and {ham:,} ham".format(**model["messages"])


def state_of(model: Stats) -> str:
    if not model["trained"]:
        return f"untrained: verdicts start at {MIN_LESSONS} spam and {MIN_LESSONS} ham"
    return (
        "ready" if model["may_reject"] else f"tags; may reject at {MIN_LESSONS_TO_REJECT} of each"
    )


async def export_models(services: Services, file: IO[bytes]) -> None:
    await write_export(services.store, file)
    file.flush()


async def import_models(services: Services, file: IO[bytes]) -> Stats:
    """Replace all models. Raises BadInput for a damaged file, which changes nothing."""
    try:
        await read_export(services.store, file)
    except BadInput as error:
        raise BadInput(f"{file.name}: {error}; the live model is unchanged") from error
    except staging.HalfSwapped:
        raise
    except StoreUnavailable as error:
        raise StoreUnavailable(f"{error}; the live model is unchanged") from error
    return await stats(services)


async def _within_maxmemory(store: Store, budget: int) -> int:
    """The budget, or less if Redis has less room."""
    present = sum(size.bytes for size in (await pruning.sizes(store)).values())
    fitting = budget
    for server in await store.servers():
        if limit := server.get("maxmemory"):
            room = int(limit * MAXMEMORY_SHARE) - (server["used_memory"] - present)
            # A mistyped maxmemory must not cost the whole model.
            fitting = min(fitting, max(room, present // 2))
    if fitting < budget and await store.is_importing():
        raise StoreUnavailable(
            "an import takes up room in Redis, so nothing was pruned: let it finish or, if it "
            f"was killed, try again in {staging.ABANDONED_SECONDS} s"
        )
    return fitting


async def prune_models(services: Services, max_bytes: int | None, say: Say) -> None:
    """Shrink the models to `max_bytes`, or else to what the settings and Redis have room for."""
    store = services.store
    if await store.remove_abandoned_import():
        say("Removed what an unfinished import had left.")
    budget = max_bytes or await _within_maxmemory(store, services.settings().max_model_bytes)
    pruned = await pruning.prune(store, budget)
    say(
        f"Dropped {pruned.features:,} features and {pruned.records:,} lesson records: "
        f"{pruned.bytes_before / 1e6:.1f} MB is now {pruned.bytes_after / 1e6:.1f} MB."
    )
