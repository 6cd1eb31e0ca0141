"""One worker: it wires the store, the services, the gate and its doors together, and runs them.

It also makes glibc give freed memory back, so that it shrinks again after large or costly mail.
Left alone, glibc learns to keep blocks of up to 32 MiB, and keeps a heap of them for each thread.
"""

import asyncio
import ctypes
import gc
import os
import platform
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

from nbfilter.daemon.listeners import DOORS, Acceptor, Listeners
from nbfilter.daemon.upkeep import Upkeep
from nbfilter.engine.alias_file import alias_file
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.services import Services
from nbfilter.errors import SettingsError
from nbfilter.metrics import Metrics
from nbfilter.settings.configuration import Configuration
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import MIB
from nbfilter.store.store import Store

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_TRIM_SECONDS = 5

GRACE_SECONDS = 75
"""How long open transactions get to finish. The unit's TimeoutStopSec is longer."""
SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_HEARTBEAT_SECONDS = 1
_GC_ALLOCATIONS = 10_000  # the default of 700 means a collection for almost every message
# While the thread for large mail runs, the loop waits this long after each system call.
_SWITCH_SECONDS = 0.0002


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _give_back_large_blocks() -> None:
    """Call this before the threads start. They take turns anyway, so one heap does for all."""
    if glibc := _glibc():
        glibc.mallopt(_M_ARENA_MAX, 1)
        glibc.mallopt(_M_MMAP_THRESHOLD, MIB)
        glibc.mallopt(_M_TRIM_THRESHOLD, 4 * MIB)


async def _give_back_free_pages() -> None:
    """Until cancelled. By itself, glibc keeps those that lie between blocks still in use."""
    if glibc := _glibc():
        while True:
            await asyncio.sleep(_TRIM_SECONDS)
            glibc.malloc_trim(0)


@dataclass(frozen=True, slots=True)
class WorkerSetup:
    """What the supervisor prepares for every worker."""

    sources: SettingSources
    configuration: Configuration
    listeners: Listeners
    redis_url: str
    metrics: Metrics


def _reload(setup: WorkerSetup) -> None:
    with suppress(SettingsError):  # the supervisor has checked the same files, and reports on them
        alias_file(setup.sources.load())
        setup.configuration.reload(setup.sources)


async def _send_heartbeats(supervisor: socket.socket) -> None:
    while True:
        with suppress(OSError):
            supervisor.send(b".")
        await asyncio.sleep(_HEARTBEAT_SECONDS)


async def work(setup: WorkerSetup, number: int, supervisor: socket.socket) -> None:
    """Serve until SIGTERM. Die at once if the supervisor does: senders will retry."""
    loop, configuration, stop = asyncio.get_running_loop(), setup.configuration, asyncio.Event()
    sys.setswitchinterval(_SWITCH_SECONDS)
    _give_back_large_blocks()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, _reload, setup)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    supervisor.setblocking(False)
    loop.add_reader(supervisor, os._exit, 1)

    setup.metrics.use_row(number)
    store = Store.at(setup.redis_url, replicas=configuration.settings.score_from_replicas)
    services = Services(store, lambda: configuration.settings, setup.metrics)
    if configuration.settings.verify_senders:
        _ = services.verifier  # loaded now, so that no message and no helper waits for that
    services.reader.start()
    gate, upkeep = Gate(configuration, services), Upkeep(services)
    doors = {name: DOORS[name](gate) for name in setup.listeners.by_door}
    acceptor = Acceptor()
    for name, door in doors.items():
        await door.start()
        for listener in setup.listeners.by_door[name]:
            acceptor.serve(listener, door.connection)
    background = asyncio.gather(
        upkeep.run(leader=number == 1), _send_heartbeats(supervisor), _give_back_free_pages()
    )
    gc.freeze()  # what lives for ever need not be scanned again
    gc.set_threshold(_GC_ALLOCATIONS)

    await stop.wait()
    await acceptor.close()
    await asyncio.gather(*[door.stop(GRACE_SECONDS) for door in doors.values()])
    background.cancel()
    with suppress(asyncio.CancelledError):
        await background
    await upkeep.leave()
    await store.close()
