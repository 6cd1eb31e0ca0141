"""The checks of Redis and of the model in it."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.admin.doctor.mail import check_recent_mail
from nbfilter.admin.doctor.waves import check_retractions
from nbfilter.admin.model.live import MAXMEMORY_SHARE, Stats, lessons_in, on_live_model, stats
from nbfilter.classifier.scoring.verdict import MIN_LESSONS, MIN_LESSONS_TO_REJECT
from nbfilter.engine.services import Services
from nbfilter.errors import StoreUnavailable
from nbfilter.settings.schema import Settings
from nbfilter.store import FORMAT, private
from nbfilter.store.errors import Loading, Refused
from nbfilter.store.private import PrivateRedis, ServerFailed, State, folder_of
from nbfilter.store.recent.history import BYTES_A_MESSAGE
from nbfilter.store.store import Store

_SHARE_WITH_HISTORY = 0.9
"""What the model and the history can have of it together."""
_OUTDATED_SHARE_WORTH_TRAINING = 0.2
_HOW_TO_TEACH = (
    "learn from users' mailboxes with nbfilter sync --doveadm or nbfilter sync --maildirs "
    "'/var/vmail/%d/%n/Maildir', or from sorted mail with nbfilter train"
)


def _eviction(policy: str, has_limit: bool) -> Iterator[Finding]:
    if policy == "noeviction":
        return
    if policy.startswith("volatile"):
        grade, victims = Grade.WARN, "receipts, users' daily limits and the lock of an export"
    else:
        grade, victims = Grade.FAIL if has_limit else Grade.WARN, "the model"
    text = f"the eviction policy {policy} can delete {victims}: set maxmemory-policy noeviction"
    yield Finding(grade, "redis", text)


def _server(info: dict[str, Any], settings: Settings) -> Iterator[Finding]:
    limit, policy = info.get("maxmemory", 0), info.get("maxmemory_policy", "noeviction")
    if info.get("aof_enabled"):
        yield Finding(Grade.OK, "redis", f"{info['redis_version']}, with an append-only file")
    else:
        yield Finding(
            Grade.WARN, "redis", "not persistent, a crash loses lessons: set appendonly yes"
        )
    yield from _eviction(policy, bool(limit))
    history_room = limit * _SHARE_WITH_HISTORY - settings.max_model_bytes
    if limit and info["used_memory"] >= limit:
        yield Finding(Grade.FAIL, "redis", "it is full: raise maxmemory or run nbfilter prune")
    elif limit and settings.max_model_bytes > limit * MAXMEMORY_SHARE:
        text = (
            f"maxmemory is below the budget: set max_model_bytes = {int(limit * MAXMEMORY_SHARE)}"
        )
        yield Finding(Grade.WARN, "redis", text)
    elif limit and history_room < settings.history_size * BYTES_A_MESSAGE:
        fitting = int(history_room / BYTES_A_MESSAGE)
        text = f"the history could fill it: set history_size = {fitting}"
        yield Finding(Grade.WARN, "redis", text)


def _lacking(model: Stats) -> str:
    counts = {"spam": model["messages"]["spam"], "ham": model["messages"]["ham"]}
    return " and ".join(
        f"{MIN_LESSONS - count} more {label}"
        for label, count in counts.items()
        if count < MIN_LESSONS
    )


def _readiness(model: Stats, settings: Settings) -> Finding:
    lessons = lessons_in(model)
    if any(model["messages"].values()) and not model["features"]:
        text = f"{lessons}, but Redis has lost their counts: run nbfilter import with a backup"
        return Finding(Grade.FAIL, "model", f"{text}, or delete its nbf:* keys and train again")
    if not model["trained"]:
        text = f"{lessons}; it tags nothing until it has {_lacking(model)}: {_HOW_TO_TEACH}"
    elif settings.reject_at and not model["may_reject"]:
        text = f"{lessons}; it rejects nothing below {MIN_LESSONS_TO_REJECT} of each: train more"
    else:
        return Finding(Grade.OK, "model", f"{lessons}, format {model['format']}")
    return Finding(Grade.WARN, "model", text)


def _outdated(model: Stats) -> Iterator[Finding]:
    if model["format"] < FORMAT:
        text = (
            "the store is still an older release's, and a command that writes would stop that "
            "release's daemon from scoring: restart the daemon on this release first"
        )
        yield Finding(Grade.WARN, "model", text)
        return
    if not model["outdated"]:
        return
    lessons = model["messages"]["spam"] + model["messages"]["ham"]
    text = f"{model['outdated']:,} of {lessons:,} lessons have an older release's features"
    if model["outdated"] >= lessons * _OUTDATED_SHARE_WORTH_TRAINING:
        advice = (
            "run nbfilter sync or nbfilter train on the same mail, which brings them up to date"
        )
        yield Finding(Grade.WARN, "model", f"{text}: {advice}")
    else:
        yield Finding(Grade.OK, "model", f"{text}, too few to be worth training again")


async def _servers(store: Store, settings: Settings) -> list[Finding]:
    try:
        servers = await store.servers()
    except StoreUnavailable as error:
        return [Finding(Grade.WARN, "redis", f"{error}: allow INFO, to be checked")]
    return [finding for info in servers for finding in _server(info, settings)]


async def _writes(store: Store) -> list[Finding]:
    try:
        await store.check_writable()
    except Refused as error:
        advice = "bring back its replicas, free its disk, or name the primary in redis"
        text = f"it takes no writes, so mail is scored but nothing is learned ({error}): {advice}"
        return [Finding(Grade.FAIL, "redis", text)]
    return []


async def check_redis_and_model(services: Services) -> list[Finding]:
    """Raises StoreUnavailable."""
    settings, store = services.settings(), services.store
    model = await stats(services)
    redis = await _servers(store, settings) + await _writes(store)
    mail = [*await check_recent_mail(services), *await check_retractions(services)]
    return list(dict.fromkeys([*redis, _readiness(model, settings), *_outdated(model), *mail]))


def _does_not_start(error: ServerFailed, settings: Settings) -> Iterator[Finding]:
    files, manifest = (
        shlex.quote(str(folder_of(settings.data_dir) / name))
        for name in (private.FILES, private.MANIFEST)
    )
    for text in (
        f"the private Redis does not start, so mail passes unscored: {error.cause}",
        f"if its files are damaged, stop nbfilter and keep a copy of {files}",
        f"then, to keep the lessons before the damage, run: redis-check-aof --fix {manifest}",
        f"or, to start afresh, remove {files} and run nbfilter import or nbfilter train",
    ):
        yield Finding(Grade.FAIL, "redis", text)


def _copies(settings: Settings) -> Iterator[Finding]:
    for copy in sorted(folder_of(settings.data_dir).glob(private.COPIES)):
        text = f"{copy} is from before a repair: delete it once the model has proved sound"
        yield Finding(Grade.OK, "redis", text)


def check_store(settings: Settings) -> Iterator[Finding]:
    """For a command, which also sees the private Redis's files. Raises NbfilterError."""
    try:
        if not settings.redis:
            with closing(PrivateRedis(settings.data_dir)) as server:
                if server.state() is State.LOADING:  # other commands wait for that
                    raise Loading
        yield from on_live_model(settings, check_redis_and_model)
    except Loading as error:
        yield Finding(Grade.WARN, "redis", f"{error}, and mail passes unscored until then: wait")
    except ServerFailed as error:
        yield from _does_not_start(error, settings)
    if not settings.redis:
        yield from _copies(settings)
