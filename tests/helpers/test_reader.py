"""Mail is read in helpers, under a cap. What passes the cap is scored on its plain text."""

import asyncio
import gc
import os
import signal
import time
import weakref
from contextlib import suppress

import psutil
import pytest

from nbfilter.classifier.features import Features
from nbfilter.errors import NotMail, OverCap
from nbfilter.helpers.processes import Cap, Job, Template
from nbfilter.helpers.reader import Reader
from nbfilter.mail.content.body import Depth, read_body
from nbfilter.mail.reading import check_is_mail, read
from nbfilter.mail.site import ANY_SITE
from nbfilter.settings.schema import MIB
from nbfilter.sources.batches import ReadOptions, read_batches
from nbfilter.sources.item import InMemory, Item
from tests.support.basics import stall, until
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.messages.hard_mail import COSTLY_MAIL, PITCH

SMALL_CAP = Cap(0.05, 20 * MIB)
OF_THE_PITCH = {"hidden:jackpot", "url:casino.example", "mime:over-cap"}


def _spin(*_):
    sum(range(10**15))  # one call into C


def _spin_in_python(*_):
    while True:
        pass


def _hoard(_):
    """Grow by twice the cap. What earlier tests have left free in the heap is no growth."""
    this, hoard = psutil.Process(), []
    goal = this.memory_info().data + 2 * SMALL_CAP.memory_bytes
    while this.memory_info().data < goal:
        hoard.append(bytes(SMALL_CAP.memory_bytes))


def _crash(_):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGSEGV)


def _wait_for_a_core(data):
    stall(4 * SMALL_CAP.cpu_seconds)
    return data.upper()


def _freeze(_):
    os.kill(os.getpid(), signal.SIGSTOP)


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("work", [_spin, _hoard, _crash])
async def test_a_helper_that_passes_its_cap_or_crashes_takes_nothing_with_it(work):
    template = Template()
    with pytest.raises(OverCap):
        await template.new_helper().do(Job(work, b""), SMALL_CAP)
    assert await template.new_helper().do(Job(bytes.upper, b"next"), SMALL_CAP) == b"NEXT"


async def test_waiting_does_not_count_and_an_error_leaves_the_helper_fit():
    helper = Template().new_helper()
    with pytest.raises(NotMail, match="blank"):
        await helper.do(Job(check_is_mail, b" "), SMALL_CAP)
    for data in (b"ab" * 2 * MIB, b"longer", b"short"):
        assert await helper.do(Job(_wait_for_a_core, data), Cap(0.15, 50 * MIB)) == data.upper()


async def test_a_frozen_helper_is_given_up(monkeypatch):
    monkeypatch.setattr("nbfilter.helpers.processes._FROZEN_SECONDS", 0)
    with pytest.raises(OverCap):
        await Template().new_helper().do(Job(_freeze, b""), Cap(0.005, MIB))


async def test_a_client_that_leaves_keeps_its_place_until_its_helper_has_stopped(tmp_path):
    job = Job(_touch_later, b"", (tmp_path / "done",))
    doing = asyncio.create_task(Template().new_helper().do(job, SMALL_CAP))
    await asyncio.sleep(0)
    doing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await doing
    assert (tmp_path / "done").exists()


def _touch_later(data, path):
    _wait_for_a_core(data)
    path.touch()


async def test_ordinary_mail_is_read_the_same_wherever_it_is_read():
    reader = Reader()
    reader.start()
    page = mail.html(PITCH)
    unannounced = page.replace(b"text/html", b"TEXT/HTML")
    for raw in (*mail.HAMS, *mail.SPAMS, page, unannounced, mail.multipart(mail.attachment(10**5))):
        assert await reader.read(raw, ANY_SITE) == read(raw)


async def test_ordinary_mail_overtakes_costly_mail():
    reader = Reader()
    large = mail.html(PITCH * 1000)
    costly = [asyncio.create_task(reader.run(_spin, b"")) for _ in range(4)]
    with pytest.raises(OverCap):
        await next(asyncio.as_completed(costly))
    assert await reader.read(large, ANY_SITE) == read(large)
    assert not all(each.done() for each in costly)
    for each in costly:
        each.cancel()
    await asyncio.gather(*costly, return_exceptions=True)


async def test_small_plain_mail_is_bounded_too_and_its_start_is_the_last_resort(monkeypatch):
    def costly_unless_brief(structure, size, depth, _opened):
        return read_body(structure, size, depth) if depth is Depth.BRIEF else _spin_in_python()

    monkeypatch.setattr("nbfilter.mail.reading.read_body", costly_unless_brief)
    monkeypatch.setattr("nbfilter.helpers.reader.full_cap", lambda _: Cap(0.2, 50 * MIB))
    reader = Reader()
    reader.start()
    found = await reader.read(mail.message("Claim your jackpot"), ANY_SITE)
    assert {"jackpot", "mime:over-cap"} <= set(found.shown_features())


def _reader_that_is_slow_in_the_worker(monkeypatch, first):
    """It calls `first` and then never ends. In a helper it reads as usual."""

    def slow_if_simple(structure, size, depth, opened):
        if depth is Depth.SIMPLE:
            first()
            _spin_in_python()
        return read_body(structure, size, depth, opened)

    monkeypatch.setattr("nbfilter.mail.reading.read_body", slow_if_simple)
    reader = Reader()
    reader.start()
    return reader


async def test_breaking_off_a_reading_breaks_off_nobodys_finalizer(monkeypatch):
    class Garbage:
        def __init__(self):
            self.itself = self

    def finalize():
        end = time.process_time() + 0.2
        while time.process_time() < end:
            sum(range(10_000))
        finalized.append(True)

    def leave_garbage_and_allocate():
        weakref.finalize(Garbage(), finalize)
        return [[] for _ in range(10_000)]

    finalized, raw = [], mail.message("Claim your jackpot")
    expected = read(raw)
    reader = _reader_that_is_slow_in_the_worker(monkeypatch, leave_garbage_and_allocate)
    assert await reader.read(raw, ANY_SITE) == expected
    assert gc.isenabled()
    gc.collect()
    assert finalized


async def test_a_reading_leaves_the_collector_off_if_it_was_off():
    """The tests that uploads are freed without it rely on this."""
    reader = Reader()
    reader.start()
    gc.disable()
    try:
        await reader.read(mail.message(), ANY_SITE)
        assert not gc.isenabled()
    finally:
        gc.enable()


async def test_a_reading_that_misses_the_signal_is_still_broken_off(monkeypatch):
    def miss_the_signal():
        with suppress(BaseException):
            _spin_in_python()

    raw = mail.message("Claim your jackpot")
    expected = read(raw)
    reader = _reader_that_is_slow_in_the_worker(monkeypatch, miss_the_signal)
    assert await reader.read(raw, ANY_SITE) == expected


@pytest.mark.parametrize("depth", [Depth.PLAIN, Depth.BRIEF])
def test_the_plain_text_has_the_id_the_words_and_the_links(depth):
    raw = mail.html(f"{PITCH} &#{'1' * 5000}; &#{'0' * 5000}66;onus")
    plain = read(raw, depth=depth)
    assert plain.id == read(raw).id
    assert OF_THE_PITCH | {"hidden:bonus"} <= set(plain.shown_features())


def test_style_sheets_do_not_crowd_the_words_out_of_the_plain_text():
    plain = read(COSTLY_MAIL["20,000 class rules"](), depth=Depth.PLAIN)
    assert set(plain.shown_features()) >= OF_THE_PITCH


def test_commands_get_through_costly_mail(tmp_path):
    (tmp_path / "spam.eml").write_bytes(COSTLY_MAIL["deep, then long"]())
    assert set(run("tokens", tmp_path / "spam.eml").stdout.split()) >= OF_THE_PITCH


def test_train_and_sync_get_through_costly_mail():
    costly = COSTLY_MAIL["deep, then long"]()
    items = [Item("mail", "spam", InMemory(raw)) for raw in (costly, mail.NEW_SPAM)]
    ((first, second),) = read_batches(items, ReadOptions(bytes(8), ANY_SITE))
    assert first[1].features == Features.of(read(costly, depth=Depth.PLAIN), bytes(8))
    assert second[1].features == Features.of(read(mail.NEW_SPAM), bytes(8))


def test_a_daemon_outlives_costly_mail_and_its_helpers_which_end_with_it(daemon, sink):
    daemon.teach_samples()
    (worker,) = daemon.children()
    costly = COSTLY_MAIL["deep, then long"]()
    mail_id = daemon.report("spam", costly)["id"]
    until(lambda: daemon.events("over_cap"))
    assert daemon.send(costly)[:3] == "250"
    assert (sink.messages[0].verdict, sink.messages[0].rest) == ("spam", costly)
    assert (
        until(lambda: daemon.events("message"))[0]["id"]
        == mail_id
        == read(costly, depth=Depth.PLAIN).id
    )

    page = mail.html(PITCH)
    with daemon.connect():
        for victim in (-1, 0):  # a helper, and then the template
            assert daemon.send(page)[:3] == "250"
            worker.children(recursive=True)[victim].kill()
        assert daemon.send(page)[:3] == "250"
        assert len({each.verdict for each in sink.messages[1:]} - {"unscored"}) == 1
        assert not daemon.events("bug")
        family = worker.children(recursive=True)
        held = [files for files in map(_files, family) if files]
        assert held
        assert not set.union(*held) & _files(worker)
    worker.kill()
    until(lambda: all(map(_has_ended, family)))


def _files(process):
    """Besides the trays, which helpers share with their worker on purpose."""
    paths = set()
    with suppress(FileNotFoundError, ProcessLookupError):  # the helper of a second try soon ends
        for entry in os.scandir(f"/proc/{process.pid}/fd"):
            with suppress(FileNotFoundError):
                paths.add(os.readlink(entry.path))
    return {path for path in paths if path != os.devnull and "memfd:tray" not in path}
