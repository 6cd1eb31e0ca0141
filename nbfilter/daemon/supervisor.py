"""The parent process: it starts the workers and the private Redis, and replaces what dies.

Once it has started, mail flows whatever becomes of Redis.
"""

import asyncio
import math
import os
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import uvloop

from nbfilter import log
from nbfilter.daemon import systemd
from nbfilter.daemon.listeners import Listeners
from nbfilter.daemon.worker import GRACE_SECONDS, SIGNALS, WorkerSetup, work
from nbfilter.engine.alias_file import alias_file
from nbfilter.errors import SettingsError, StoreIncompatible, StoreUnavailable
from nbfilter.mail.reading import load_tables
from nbfilter.metrics import Metrics
from nbfilter.settings.configuration import Configuration, token_files
from nbfilter.settings.load import SettingSources
from nbfilter.settings.render import without_secrets
from nbfilter.settings.schema import Settings
from nbfilter.store.private import PrivateRedis, ServerFailed
from nbfilter.store.store import Store

_LOADING_SECONDS = 2
"""How long the start waits for the model to load. After that, mail passes unscored meanwhile."""
_REDIS_RESTART_SECONDS = 1
_RESTART_WHILE_FAILING_SECONDS = 10
_FAILING_SECONDS = 300
"""Two failures within this time are taken for one lasting fault."""

_TICK_SECONDS = 0.2
_RESTART_SECONDS = 1.0
"""The least time between two starts of the same worker."""
_HUNG_SECONDS = 60
"""A worker that sends no heartbeat for this long is killed and replaced."""
_RESPONSIVE_SECONDS = 5
_WATCHDOG_SECONDS = 0.5
_EXIT_SECONDS = 5
"""How long a stopping worker gets after its grace period, before it is killed."""
_READ_BYTES = 4096
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_FILES_A_CONNECTION = 4
"""A client of the proxy takes two descriptors, and the rest is room for HTTP."""
_SPARE_FILES = 3072
"""Two thirds are for questions to DNS."""
_MAILDIR_NOTE = "no next hop is set: mail is delivered to this Maildir, spam to its .Junk"


class _RedisKeeper:
    def __init__(self, data_dir: Path, metrics: Metrics) -> None:
        self._redis, self._metrics = PrivateRedis(data_dir), metrics
        self._not_before = 0.0
        self._last_failure = -math.inf
        self.url = self._redis.url

    def _failed(self, error: Exception) -> None:
        log.event("redis_failed", "error", cause=str(error))
        now = time.monotonic()
        keeps_failing = now - self._last_failure < _FAILING_SECONDS
        pause = _RESTART_WHILE_FAILING_SECONDS if keeps_failing else _REDIS_RESTART_SECONDS
        self._not_before = now + pause
        self._last_failure = now

    def start(self) -> None:
        """Raises SettingsError if there is no redis-server to run."""
        try:
            self._redis.start_and_wait(_LOADING_SECONDS)
        except ServerFailed as error:
            self._failed(error)

    def tend(self) -> None:
        """Replace the server if it has ended."""
        if time.monotonic() < self._not_before:
            return
        try:
            started = self._redis.start_if_absent()
        except (ServerFailed, SettingsError) as error:
            self._failed(error)
            return
        if started:
            self._not_before = time.monotonic() + _REDIS_RESTART_SECONDS
            self._metrics.count("restarts", "redis")
            log.event("restart", "warning", process="redis")

    def close(self) -> None:
        self._redis.close()


@dataclass(slots=True)
class _Worker:
    pid: int
    channel: socket.socket
    started: float
    last_heartbeat: float | None = None


async def _check_format(url: str, replicas: bool) -> None:
    """A bad URL or a newer format stops the start. A Redis that is away does not."""
    store = Store.at(url, replicas=replicas)
    try:
        await store.open()
    except StoreIncompatible:
        raise
    except StoreUnavailable:
        pass
    finally:
        await store.close()


def _start_log(settings: Settings, metrics: Metrics) -> None:
    log.configure(settings.log_format, on_drop=lambda: metrics.count("errors", "log"))


class _Supervisor:
    def __init__(self, setup: WorkerSetup, redis: _RedisKeeper | None) -> None:
        self._setup, self._redis = setup, redis
        self._workers: dict[int, _Worker] = {}
        self._not_before: dict[int, float] = {}  # by worker number
        self._signals: set[int] = set()
        self._wakeup, self._wakeup_writer = socket.socketpair()
        self._ready = False
        self._pinged = 0.0
        self._last_summary = time.monotonic(), setup.metrics.totals()

    def catch_signals(self) -> None:
        """Each also ends the wait for heartbeats."""
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda caught, _: self._signals.add(caught))

    def _fork(self, number: int) -> None:
        ours, theirs = socket.socketpair()
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the worker has its handlers
        if pid := os.fork():
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            theirs.close()
            self._workers[number] = _Worker(pid, ours, time.monotonic())
            self._not_before[number] = time.monotonic() + _RESTART_SECONDS
            return
        status = 1
        try:
            _start_log(self._setup.configuration.settings, self._setup.metrics)
            signal.set_wakeup_fd(-1)
            others = [worker.channel for worker in self._workers.values()]
            for channel in (ours, *others, self._wakeup, self._wakeup_writer):
                channel.close()
            uvloop.run(work(self._setup, number, theirs))
            status = 0
        except BaseException as error:
            log.event("bug", "error", **log.fault(error))
        finally:
            log.flush()
            os._exit(status)

    def _watch_workers(self, expected_to_live: bool) -> None:
        """Wait a tick for heartbeats, kill workers that hang, and reap those that have ended."""
        channels = [worker.channel for worker in self._workers.values()]
        readable = select.select([*channels, self._wakeup], [], [], _TICK_SECONDS)[0]
        if self._wakeup in readable:
            self._wakeup.recv(_READ_BYTES)
        for number, worker in list(self._workers.items()):
            if worker.channel not in readable:
                if time.monotonic() - (worker.last_heartbeat or worker.started) > _HUNG_SECONDS:
                    os.kill(worker.pid, signal.SIGKILL)
            elif worker.channel.recv(_READ_BYTES):
                worker.last_heartbeat = time.monotonic()
            else:
                del self._workers[number]
                worker.channel.close()
                status = os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
                if expected_to_live and not self._signals & _STOP_SIGNALS:
                    self._setup.metrics.count("restarts", "worker")
                    log.event("restart", "error", process="worker", pid=worker.pid, status=status)

    def _start_what_is_missing(self) -> None:
        now = time.monotonic()
        for number in range(1, self._setup.configuration.settings.workers + 1):
            if number not in self._workers and now >= self._not_before.get(number, 0):
                self._fork(number)
        if self._redis:
            self._redis.tend()

    def _signal_workers(self, number: int) -> None:
        for worker in self._workers.values():
            os.kill(worker.pid, number)

    def _reload(self) -> None:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            alias_file(self._setup.sources.load())
            needs_restart = self._setup.configuration.reload(self._setup.sources)
        except SettingsError as error:
            log.event("reload_failed", "error", cause=str(error))
        else:
            self._signal_workers(signal.SIGHUP)
            log.event("reloaded", needs_restart=",".join(needs_restart) or None)
        systemd.notify("READY=1")

    def _announce(self) -> None:
        setup, settings = self._setup, self._setup.configuration.settings
        log.event(
            "started",
            version=version("nbfilter"),
            **setup.listeners.addresses(settings),
            next_hop=str(setup.configuration.next_hop) if settings.listen else None,
            redis="private" if self._redis else without_secrets(setup.redis_url),
            token_file=str(token_files(settings).get("token_file", "")) or None,
            workers=settings.workers,
            shadow=settings.shadow or None,
            note=_MAILDIR_NOTE if settings.listen and not settings.next_hop else None,
        )
        systemd.notify("READY=1")

    def _tell_systemd(self) -> None:
        """Announce the start once all workers run. Feed the watchdog while any of them responds."""
        now, settings = time.monotonic(), self._setup.configuration.settings
        heartbeats = [each.last_heartbeat for each in self._workers.values() if each.last_heartbeat]
        if not self._ready and len(heartbeats) == settings.workers:
            self._ready = True
            self._announce()
        is_responsive = any(now - heartbeat < _RESPONSIVE_SECONDS for heartbeat in heartbeats)
        if is_responsive and now - self._pinged > _WATCHDOG_SECONDS:
            self._pinged = now
            systemd.notify("WATCHDOG=1")

    def _log_summary_if_due(self) -> None:
        now = time.monotonic()
        since, earlier = self._last_summary
        if now - since < self._setup.configuration.settings.summary_seconds:
            return
        totals = self._setup.metrics.totals()
        self._last_summary = now, totals
        new = {series: count - earlier[series] for series, count in totals.items()}
        log.event(
            "summary",
            seconds=round(now - since),
            messages=sum(count for (name, _), count in new.items() if name == "actions"),
            **{f"{name}_{value}": count for (name, value), count in new.items() if count},
        )

    def run(self) -> None:
        while not self._signals & _STOP_SIGNALS:
            self._start_what_is_missing()
            self._watch_workers(expected_to_live=True)
            if signal.SIGHUP in self._signals:
                self._signals.discard(signal.SIGHUP)
                self._reload()
            self._tell_systemd()
            self._log_summary_if_due()
        systemd.notify("STOPPING=1")
        log.event("stopping")
        self._setup.listeners.close()
        self._signal_workers(signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS + _EXIT_SECONDS
        while self._workers:
            if time.monotonic() > deadline:
                self._signal_workers(signal.SIGKILL)
            self._watch_workers(expected_to_live=False)


def _allow_open_files(settings: Settings) -> None:
    """Raise the limit on open files to fit max_connections, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    per_connection = _FILES_A_CONNECTION + len(settings.other_doors())
    wanted = max(soft, per_connection * settings.max_connections + _SPARE_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
        )


def serve(sources: SettingSources) -> None:
    """Run the daemon until SIGTERM or SIGINT. Raises NbfilterError if it cannot start."""
    settings = sources.load()
    configuration = Configuration.of(settings, sources)
    metrics = Metrics(rows=settings.workers + 1)
    _start_log(settings, metrics)
    _allow_open_files(settings)
    load_tables()  # once, for all workers to share
    alias_file(settings)
    with ExitStack() as cleanup:
        cleanup.callback(log.flush)
        listeners = Listeners.open(settings)
        cleanup.callback(listeners.close)
        url, redis = settings.redis, None
        if url is None:
            redis = _RedisKeeper(settings.data_dir, metrics)
            cleanup.callback(redis.close)
            url = redis.url
        setup = WorkerSetup(sources, configuration, listeners, url, metrics)
        supervisor = _Supervisor(setup, redis)
        supervisor.catch_signals()
        if redis:
            redis.start()
        asyncio.run(_check_format(url, settings.score_from_replicas))
        supervisor.run()
    log.event("stopped")
    log.flush()
