"""Do work on a stranger's bytes in a helper: a process with a cap on CPU time and memory.

The kernel keeps the cap, so it holds for native code too. A helper that passes it, crashes or is
killed takes nothing with it, and the caller gets OverCap. A helper has one thread, does one job
at a time, and holds none of its caller's files or sockets.

Helpers are forked from a *template*, an idle copy of the caller that was made while that held no
mail. So a new one is ready within milliseconds, and pins none of the caller's messages.
"""

import asyncio
import ctypes
import gc
import io
import os
import pickle
import resource
import signal
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, NoReturn, TypeVar, cast

from nbfilter import log
from nbfilter.children import end_with_parent
from nbfilter.errors import OverCap

T = TypeVar("T")

_IDLE_SECONDS = 30
"""A helper that gets no job for this long ends."""
_FROZEN_SECONDS, _LEAST_SHARE_OF_A_CORE = 20, 0.01
"""A helper has been stopped if it takes this much longer than its cap would at this share."""
_NICENESS = 5
"""Busy helpers give way to the worker, the template and Redis, which all mail needs."""
_GC_ALLOCATIONS = 10_000  # the default of 700 means several collections for each page
_SAME_DATA = ...
"""Stands for a result that the caller has already."""
_SIZE_BYTES = 8
_PIECE_BYTES = 64 * 1024
_TRAY_BYTES = 2 * 1024 * 1024
"""Data up to this size goes by the *tray*, a file in memory, which is cheaper than the socket."""
_DATA_PAGES_FIELD = 5  # of /proc/self/statm


class Cap(NamedTuple):
    cpu_seconds: float
    """Time spent waiting for a core does not count."""
    memory_bytes: int
    """On top of what the helper had when it started."""


class Job(NamedTuple, Generic[T]):
    """The call `work(data, *arguments)`. All of it is pickled, and so is its result."""

    work: Callable[..., T]
    data: bytes
    arguments: tuple[object, ...] = ()


def _set_limit(kind: int, wanted: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (wanted if hard < 0 else min(wanted, hard), hard))


def _do_job(jobs: io.BufferedReader, caller: socket.socket, tray: int, bytes_at_start: int) -> None:
    signal.alarm(_IDLE_SECONDS)
    (cpu_seconds, memory_bytes), work, size, arguments = pickle.load(jobs)
    signal.alarm(0)
    _set_limit(resource.RLIMIT_DATA, bytes_at_start + memory_bytes)
    data = jobs.read(size) if size > _TRAY_BYTES else os.pread(tray, size, 0)
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # its signal ends the process
    try:
        outcome = work(data, *arguments)
    except MemoryError:
        raise
    except Exception as error:
        outcome = log.with_places(error)
    reply = pickle.dumps(_SAME_DATA if outcome is data else outcome)
    signal.setitimer(signal.ITIMER_PROF, 0)
    caller.sendall(len(reply).to_bytes(_SIZE_BYTES) + reply)


def _be_helper(caller: socket.socket, tray: int) -> NoReturn:
    try:
        end_with_parent(signal.SIGKILL)
        os.nice(_NICENESS)
        gc.set_threshold(_GC_ALLOCATIONS)
        pages = int(Path("/proc/self/statm").read_bytes().split()[_DATA_PAGES_FIELD])
        with open(caller.fileno(), "rb") as jobs:
            while True:
                _do_job(jobs, caller, tray, pages * resource.getpagesize())
    finally:
        os._exit(0)


def _let_go_of_all_but(channel: socket.socket) -> None:
    """Drop the files, sockets and signal handlers that came with the fork."""
    gc.freeze()  # or an object that is collected might close a descriptor whose number is reused
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the caller decides when to stop
    for number in (signal.SIGPROF, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    nowhere, standard = os.open(os.devnull, os.O_RDWR), range(3)
    for descriptor in set(standard) - {channel.fileno()}:
        os.dup2(nowhere, descriptor)
    os.closerange(standard.stop, channel.fileno())
    os.closerange(max(channel.fileno() + 1, standard.stop), os.sysconf("SC_OPEN_MAX"))
    _set_limit(resource.RLIMIT_CORE, 0)  # a core file would hold mail


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _be_template(channel: socket.socket) -> NoReturn:
    """Fork a helper for each socket that comes, until the caller's end of the channel closes."""
    try:
        _let_go_of_all_but(channel)
        signal.signal(signal.SIGCHLD, _reap)
        while descriptors := socket.recv_fds(channel, 1, 2)[1]:
            line, tray = descriptors
            with socket.socket(fileno=line) as caller, suppress(OSError):
                if not os.fork():
                    channel.close()
                    _be_helper(caller, tray)
            os.close(tray)
    finally:
        os._exit(0)


def _end_template(pid: int, channel: socket.socket, owner: int) -> None:
    channel.close()
    if os.getpid() == owner:  # and not a fork of it
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _is_open(channel: socket.socket) -> bool:
    """Whether the process at the other end, which has nothing to say, is still there."""
    try:
        channel.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class _Reply:
    def __init__(self) -> None:
        self._received, self.is_whole = bytearray(), False

    def add(self, piece: bytes) -> None:
        if not piece:
            raise ConnectionResetError
        self._received += piece
        size = int.from_bytes(self._received[:_SIZE_BYTES])
        self.is_whole = len(self._received) == _SIZE_BYTES + size

    def result_of(self, job: Job[T]) -> T:
        outcome = pickle.loads(memoryview(self._received)[_SIZE_BYTES:])
        if isinstance(outcome, Exception):
            try:
                raise outcome
            finally:
                del outcome  # it refers to this frame, and the cycle would keep the job's data
        return cast(T, job.data if outcome is _SAME_DATA else outcome)


def _new_tray() -> int:
    """A Python that was built for older systems, as conda's is, lacks `os.memfd_create`."""
    tray: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"tray", 0)
    if tray < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.set_inheritable(tray, False)
    return tray


def _close_helper(channel: socket.socket, tray: int) -> None:
    channel.close()
    os.close(tray)


class Helper:
    """The caller's end. The process ends when this is closed, once any job of its is over."""

    def __init__(self, template: "Template", channel: socket.socket, tray: int) -> None:
        self._template, self._channel, self._tray = template, channel, tray
        self.close = weakref.finalize(self, _close_helper, channel, tray)

    def is_alive(self) -> bool:
        return self.close.alive and _is_open(self._channel)

    def _request(self, job: Job[T], cap: Cap) -> list[bytes]:
        """What is to be sent, after any data that fits has been put on the tray."""
        request = pickle.dumps((tuple(cap), job.work, len(job.data), job.arguments))
        if len(job.data) > _TRAY_BYTES:
            return [request, job.data]
        os.pwrite(self._tray, job.data, 0)
        return [request]

    async def do(self, job: Job[T], cap: Cap) -> T:
        """Raises OverCap, or what the work raised. If cancelled, it waits for the helper's end."""
        loop, channel, reply = asyncio.get_running_loop(), self._channel, _Reply()
        patience = _FROZEN_SECONDS + cap.cpu_seconds / _LEAST_SHARE_OF_A_CORE
        watchdog = loop.call_later(patience, self._template.close)
        try:
            for piece in self._request(job, cap):
                await loop.sock_sendall(channel, piece)
            while not reply.is_whole:
                reply.add(await loop.sock_recv(channel, _PIECE_BYTES))
        except ConnectionError:
            raise OverCap from None
        except asyncio.CancelledError:  # or clients who leave could have any number of helpers run
            with suppress(OSError):
                channel.shutdown(socket.SHUT_WR)
                while await loop.sock_recv(channel, _PIECE_BYTES):
                    pass
            raise
        finally:
            watchdog.cancel()
            if not reply.is_whole:
                self.close()
        return reply.result_of(job)

    def do_blocking(self, job: Job[T], cap: Cap) -> T:
        """Like `do`, for a command."""
        channel, reply = self._channel, _Reply()
        channel.setblocking(True)
        try:
            for piece in self._request(job, cap):
                channel.sendall(piece)
            while not reply.is_whole:
                reply.add(channel.recv(_PIECE_BYTES))
        except ConnectionError:
            raise OverCap from None
        finally:
            if not reply.is_whole:
                self.close()
        return reply.result_of(job)


class Template:
    """Its process ends with this object or with the caller, and takes its helpers with it."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            pid = os.fork()
            if not pid:
                _be_template(theirs)
        self._channel.setblocking(False)
        self.close = weakref.finalize(self, _end_template, pid, self._channel, os.getpid())

    def is_alive(self) -> bool:
        return self.close.alive and _is_open(self._channel)

    def new_helper(self) -> Helper:
        """This does not wait. If no helper can be started, its first job raises OverCap."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs, suppress(ConnectionError, BlockingIOError):
            helper = Helper(self, ours, tray := _new_tray())
            socket.send_fds(self._channel, [b"."], [theirs.fileno(), tray])
        return helper
