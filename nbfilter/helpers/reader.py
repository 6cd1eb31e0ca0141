"""Read mail in helpers, so that no message can stall a worker or hold up other mail.

Nobody can tell beforehand what a message will cost. So each gets a first try under a small cap,
which is ample for ordinary mail, and first tries run side by side. Only what passes that cap
queues for a second try under the full cap, where it holds up nothing but other costly mail.

The way to a helper and back costs half as much as reading a short note. So the worker reads small
mail of plain text itself, and breaks that off after a few milliseconds.

Each document is opened in a job of its own, before the message is read. So one that crashes its
helper or passes its cap costs the message nothing but what that document holds.
"""

import asyncio
import gc
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from typing import TypeVar, TypeVarTuple

from nbfilter import log
from nbfilter.errors import OverCap
from nbfilter.helpers.processes import Cap, Helper, Job, Template
from nbfilter.helpers.threads import off_loop
from nbfilter.mail.content.body import MAX_TEXT_BYTES, Depth
from nbfilter.mail.content.documents.finding import HasDocuments, Opened
from nbfilter.mail.content.documents.opening import open_part
from nbfilter.mail.parse.headers import short_header
from nbfilter.mail.reading import Mail, check_is_mail, load_tables, read
from nbfilter.mail.saved import as_received, may_have_cover
from nbfilter.mail.sender.hops import DELIVERED, Handover
from nbfilter.mail.site import ANY_SITE, PlainSite, Site
from nbfilter.settings.schema import MIB

_COPIES_OF_A_MESSAGE = 5
"""Decoding an attachment makes this many."""
_LOADING_CPU_SECONDS = 0.1
"""For the libraries, which a helper loads with its first document."""

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_MOST_FIRST_TRIES = 16
_HEAD_START_SECONDS = 0.005
"""A first try waits this long for the one before it to end, so that ordinary mail needs only a
helper or two however fast it comes."""
_SHORT_HEADER_BYTES = 32 * 1024
_SMALL_MAIL_BYTES, _SMALL_MAIL_CPU_SECONDS = 12 * 1024, 0.01
"""The size bounds each single call into C, which the stopwatch cannot break off."""


def _text_mib(size: int) -> float:
    """Past MAX_TEXT_BYTES a message is only split and hashed, which costs little."""
    return min(size, MAX_TEXT_BYTES) / MIB


def _first_cap(size: int) -> Cap:
    """Ample for an ordinary message of `size` bytes. Passing it changes no feature."""
    return Cap(0.05 + 0.2 * _text_mib(size), 32 * MIB + _COPIES_OF_A_MESSAGE * size)


def full_cap(size: int) -> Cap:
    """Over ten times what the heaviest newsletter of that size needs."""
    return Cap(1 + _text_mib(size), 128 * MIB + _COPIES_OF_A_MESSAGE * size)


def _share_of(cap: Cap, documents: int) -> Cap:
    """For each of a message's documents."""
    return cap._replace(cpu_seconds=cap.cpu_seconds / documents + _LOADING_CPU_SECONDS)


def _ways_to_read(
    raw: bytes, site: Site, handover: Handover, opened: Opened | None
) -> Iterator[Job[Mail]]:
    """The ways to read a message, best first. The first that stays under the full cap counts."""
    plain_site = PlainSite._make(getattr(site, name) for name in PlainSite._fields)
    for depth in (Depth.FULL, Depth.PLAIN, Depth.BRIEF):
        yield Job(read, raw, (plain_site, handover, depth, opened))


class _OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way takes it for a failure of its own."""


class _Stopwatch:
    """Breaks off work in the main thread, by a signal."""

    def __init__(self) -> None:
        self._is_running = False
        signal.signal(signal.SIGVTALRM, self._ring)

    def _ring(self, *_: object) -> None:
        if self._is_running:
            raise _OutOfTime

    def run(self, work: Callable[[], T], cpu_seconds: float) -> T:
        """The work must change no state. Raises OverCap.

        The signal would also break off any finalizer, and Python ignores what those raise. So
        others' garbage is not collected meanwhile, and it rings until the work has stopped.
        """
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            try:
                self._is_running = True
                signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds, cpu_seconds)
                return work()
            finally:
                self._is_running = False
        except _OutOfTime:
            raise OverCap from None
        finally:
            self._is_running = False  # again, in case it rang just before the line above
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            if was_collecting:
                gc.enable()


class Reader:
    """One for each worker or command."""

    def __init__(self) -> None:
        self._template: Template | None = None
        self._stopwatch: _Stopwatch | None = None
        self._idle: list[Helper] = []
        self._turn, self._second_try = asyncio.Lock(), asyncio.Lock()
        self._first_tries = asyncio.Semaphore(_MOST_FIRST_TRIES)
        self._latest_end: asyncio.Future[None] | None = None

    def start(self) -> None:
        """A worker calls this before it takes mail."""
        self._template, self._stopwatch = Template(), _Stopwatch()

    def _new_helper(self) -> Helper:
        if not (self._template and self._template.is_alive()):
            load_tables()
            self._template = Template()
        return self._template.new_helper()

    def _free_helper(self) -> Helper:
        while self._idle:
            if (helper := self._idle.pop()).is_alive():
                return helper
        return self._new_helper()

    async def _try_first(self, job: Job[T], cap: Cap) -> T:
        async with self._turn:
            if self._latest_end and not self._latest_end.done():
                await asyncio.wait([self._latest_end], timeout=_HEAD_START_SECONDS)
            self._latest_end = end = asyncio.get_running_loop().create_future()
        try:
            async with self._first_tries:
                helper = self._free_helper()
                try:
                    return await helper.do(job, cap)
                finally:
                    self._idle.append(helper)
        finally:
            end.set_result(None)

    async def _result_of(self, job: Job[T], documents: int = 0) -> T:
        """For a job that opens one of several `documents`, say how many there are."""
        caps = _first_cap(len(job.data)), full_cap(len(job.data))
        first, full = [_share_of(cap, documents) for cap in caps] if documents else caps
        with suppress(OverCap):
            return await self._try_first(job, first)
        async with self._second_try:
            # In a new helper, so that earlier mail has no say in whether this passes the cap.
            with closing(self._new_helper()) as helper:
                return await helper.do(job, full)

    async def _read(
        self, raw: bytes, site: Site, handover: Handover, opened: Opened | None
    ) -> Mail:
        is_small = not opened and len(raw) <= _SMALL_MAIL_BYTES and b"text/html" not in raw
        if self._stopwatch and is_small:
            with suppress(OverCap):
                work = partial(read, raw, site, handover, Depth.SIMPLE, None)
                return self._stopwatch.run(work, _SMALL_MAIL_CPU_SECONDS)
        for job in _ways_to_read(raw, site, handover, opened):
            with suppress(OverCap):
                return await self._result_of(job)
            log.event("over_cap", "warning", size=len(raw))
        raise OverCap

    async def read(self, raw: bytes, site: Site, handover: Handover = DELIVERED) -> Mail:
        """As fully as the cap allows. Raises OverCap if no helper could read any of it."""
        try:
            return await self._read(raw, site, handover, None)
        except HasDocuments as found:
            places, opened = found.to_open, found.opened
        for place in places:
            try:
                job = Job(open_part, raw, (place, len(places)))
                opened[place] = await self._result_of(job, len(places))
            except OverCap:
                log.event("over_cap", "warning", size=len(raw))
        return await self._read(raw, site, handover, opened)

    async def uncovered(self, raw: bytes) -> bytes:
        """The message in what a person saved. Raises NotMail and OverCap."""
        if may_have_cover(raw):
            raw = await self.run(as_received, raw)
        check_is_mail(raw)
        return raw

    async def read_saved(self, raw: bytes, site: Site) -> Mail:
        """Raises NotMail and OverCap."""
        return await self.read(await self.uncovered(raw), site)

    async def run(
        self, work: Callable[[bytes, *Arguments], T], raw: bytes, *arguments: *Arguments
    ) -> T:
        """Do other work on a message in a helper. Raises OverCap."""
        return await self._result_of(Job(work, raw, arguments))

    async def run_on_header(
        self, work: Callable[[bytes, *Arguments], T], raw: bytes, *arguments: *Arguments
    ) -> T:
        """Do work that the message cannot go on without, and that is linear in its header."""
        if len(raw) <= _SHORT_HEADER_BYTES or short_header(raw, _SHORT_HEADER_BYTES) is not None:
            return work(raw, *arguments)
        with suppress(OverCap, OSError):
            return await self.run(work, raw, *arguments)
        return await off_loop(len(raw), work, raw, *arguments)


class _CommandsHelper:
    def __init__(self) -> None:
        load_tables()
        self._turn = threading.Lock()
        self._template = Template()
        self._helper = self._template.new_helper()

    def do(self, job: Job[T], cap: Cap) -> T:
        with self._turn:
            if not self._helper.is_alive():
                if not self._template.is_alive():
                    self._template = Template()
                self._helper = self._template.new_helper()
            return self._helper.do_blocking(job, cap)


@cache
def _helper_of_process(_pid: int) -> _CommandsHelper:
    return _CommandsHelper()


def _with_documents(raw: bytes, read_with: Callable[[Opened | None], Mail]) -> Mail:
    try:
        return read_with(None)
    except HasDocuments as found:
        places, opened = found.to_open, found.opened
    helper, cap = _helper_of_process(os.getpid()), _share_of(full_cap(len(raw)), len(places))
    for place in places:
        with suppress(OverCap):
            opened[place] = helper.do(Job(open_part, raw, (place, len(places))), cap)
    return read_with(opened)


def read_capped(raw: bytes, site: Site) -> Mail:
    """For a command, which can wait. Raises OverCap if no helper could read any of it."""

    def read_with(opened: Opened | None) -> Mail:
        for job in _ways_to_read(raw, site, DELIVERED, opened):
            with suppress(OverCap):
                return _helper_of_process(os.getpid()).do(job, full_cap(len(raw)))
        raise OverCap

    return _with_documents(raw, read_with)


def read_here(raw: bytes) -> Mail:
    """For the Python API: in the caller's process and without a cap, all but the documents."""
    return _with_documents(raw, partial(read, raw, ANY_SITE, DELIVERED, Depth.FULL))
