"""Retract a wave in the console and over HTTP, with the real unit at work on Maildirs."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.basics import until
from tests.support.clients.console import HOSTILE
from tests.support.daemon import spawn
from tests.support.messages.mail import NEW_SPAM
from tests.support.messages.maildirs import Maildirs
from tests.support.messages.waves import phish

NAMES = ("ann", "bob", "cy")


def deliver_wave(daemon, sink, maildirs, **options):
    """Bob has read his. Returns the id of Ann's."""
    for name in NAMES:
        assert daemon.send(phish(name, **options), to=[f"{name}@example.org"]).startswith("250")
        path = maildirs.put(name, sink.messages[-1].data, flags="S" if name == "bob" else "")
        os.utime(path)
    return sink.messages[-len(NAMES)].id


def junked(maildirs):
    return [name for name in NAMES if any(maildirs.of(name).glob(".Junk/*/*"))]


@contextmanager
def unit(daemon, maildirs):
    command = ["retract", "--requests", "--config", daemon.config, "--maildirs", maildirs.pattern]
    with open(os.devnull, "r+b") as nothing:
        process = spawn(command, {}, nothing, nothing, nothing)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def test_a_reported_wave_is_previewed_moved_and_put_back(untrained_console, tmp_path):
    console, maildirs = untrained_console, Maildirs(tmp_path)
    mail_id = deliver_wave(console.daemon, console.sink, maildirs, subject=HOSTILE)
    console.open(f"/messages/{mail_id}")
    assert console.texts("#wave") == []
    console.press("Spam")
    assert console.text("#wave").startswith("2 more copies were delivered. Preview")
    console.open("/")
    assert console.text("#waves p") == f"{HOSTILE}: 3 copies"
    console.follow(console.page.locator("#waves a"))
    assert console.texts("#copies tbody td:first-child") == [f"{n}@example.org" for n in NAMES]
    console.press("Move all to Junk")
    assert "enable --now nbfilter-retract" in console.text("#no-unit")
    assert "waves" in [each["topic"] for each in console.get("/v1/doctor")["findings"]]

    with unit(console.daemon, maildirs):
        until(lambda: console.get(f"/v1/waves/{mail_id}")["moved"] == 3)
        assert junked(maildirs) == list(NAMES)
        assert console.get("/v1/waves") == {"waves": []}
        console.page.reload()
        assert console.text("#readers").endswith(": bob@example.org")
        console.press("Put them back")
        expect(console.page.locator("#copies").get_by_text("put back")).to_have_count(3)
    assert junked(maildirs) == []


def test_a_wave_that_was_all_tagged_says_so(console):
    ids = [console.deliver(NEW_SPAM, f"{name}@example.org") for name in NAMES]
    console.open(f"/messages/{ids[-1]}")
    console.press("Spam")
    said = console.text("#wave")
    assert said.startswith("No other copy was delivered untagged. 3 copies had a spam tag.")


def test_reports_retract_the_unread_copies_and_http_the_rest(start, sink, tmp_path):
    daemon, maildirs = start(retract_after_reports=2), Maildirs(tmp_path / "mail")
    mail_id = deliver_wave(daemon, sink, maildirs)

    def outcomes():
        return [
            each["outcome"] for each in daemon.request("GET", f"/v1/waves/{mail_id}")[1]["copies"]
        ]

    assert daemon.request("POST", f"/v1/waves/{mail_id}/undo")[0] == 400
    assert daemon.request("POST", f"/v1/waves/{'0' * 32}/retract")[0] == 404
    with unit(daemon, maildirs):
        daemon.report("spam", id=mail_id)
        until(lambda: outcomes() == ["moved", "read", "moved"])
        assert junked(maildirs) == ["ann", "cy"]
        assert daemon.request("POST", f"/v1/waves/{mail_id}/retract")[0] == 202
        until(lambda: outcomes() == ["moved"] * 3)
    assert junked(maildirs) == list(NAMES)
