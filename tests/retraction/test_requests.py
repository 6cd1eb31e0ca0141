"""The unit that carries out the daemon's requests. Its command runs with its capabilities."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from nbfilter.engine.learning.reports import report
from nbfilter.errors import BadInput
from nbfilter.retraction.maildir import MovableMaildir
from nbfilter.retraction.requests import carry_out
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.store.recent.waves import Request
from tests.support.basics import ROOT, until
from tests.support.daemon import COMMAND, environment, run, spawn
from tests.support.messages.maildirs import Maildirs
from tests.support.retracting import Site, outcomes, phish, stamped
from tests.support.servers.mail_servers import NOBODY, needs, open_folder

UNIT = ROOT / "systemd/nbfilter-retract.service"
OWNER = 8
"""Debian's user "mail"."""


def ask(site, request):
    site.do(lambda services: services.store.retractions.ask(request, site.settings))


def answers(site):
    """Once no request is waiting."""
    until(lambda: not site.do(lambda services: services.store.retractions.waiting()), 60)
    found = site.do(lambda services: services.store.retractions.answers())
    return outcomes(each.result for each in found.values())


def test_the_units_command_moves_mail_that_is_not_its_own(redis):
    needs("setpriv", "systemd-analyze", root=True)
    checked = subprocess.run(["systemd-analyze", "verify", UNIT], capture_output=True)
    assert (checked.returncode, b"nbfilter" in checked.stderr) == (0, False)
    with open_folder() as name:
        top, site, raw = Path(name), Site(redis, None), phish("all")
        boxes, config = Maildirs(top / "vmail"), top / "nbfilter.toml"
        boxes.put("ann", stamped(raw)).chmod(0o600)
        boxes.root.chmod(0o700)
        config.write_text(f'redis = "{redis.url}"\n')
        shutil.chown(config, "nobody")
        unit = dict(re.findall(r"(?m)^(\w+)=(.*)", UNIT.read_text()))
        line = unit["ExecStart"].replace("$SYNC_OPTIONS", f"--maildirs {boxes.pattern} --limit 50")
        line = line.replace("/etc/nbfilter/", f"{top}/").removeprefix("/usr/bin/env nbfilter")
        rights = unit["AmbientCapabilities"].lower().replace("cap_", "+").replace(" ", ",")
        as_service = [
            *("setpriv", f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups"),
            *(f"--inh-caps={rights}", f"--ambient-caps={rights}", "--no-new-privs"),
        ]
        command = [*as_service, *COMMAND, *shlex.split(line)]
        process = subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True)
        try:
            until(lambda: site.do(lambda services: services.store.retractions.has_unit()), 60)
            boxes.put("bob", stamped(raw))  # a mailbox that is newer than the process
            for path in boxes.root.rglob("*"):
                os.chown(path, OWNER, OWNER)
            boxes.put("root", stamped(raw))
            mail_id = site.passed(raw, "root", "ann", "bob")
            ask(site, Request("../../etc"))
            ask(site, Request("0" * 32))
            ask(site, Request(mail_id))
            assert answers(site) == {"root": "failed", "ann": "moved", "bob": "moved"}
            (moved,) = boxes.of("ann").glob(".Junk/cur/*")
            assert moved.parent.stat().st_uid == OWNER
            ask(site, Request(mail_id, undo=True, who="ann@example.org"))
            assert answers(site) == {"root": "failed", "ann": "restored", "bob": "moved"}
        finally:
            process.terminate()
            log = process.communicate()[1]
    assert "it belongs to root" in log
    assert re.search(f"event=retraction id={mail_id} undo=False .* moved=2", log)


@pytest.fixture
def boxes(tmp_path):
    return Maildirs(tmp_path)


def test_reports_alone_move_only_unread_copies(redis, boxes):
    site, raw = Site(redis, None), phish("all")
    site.settings = replace(site.settings, retract_after_reports=1)
    flags = {"ann": "", "bob": "S", "cy": None}
    for user in flags:
        boxes.put(user, stamped(raw), flags=flags[user])
    mailboxes = [
        MovableMaildir(f"{user}@example.org", str(boxes.of(user)), FolderRoles(), 10**6)
        for user in flags
    ]
    mail_id = site.passed(raw, *flags)
    site.do(lambda services: report(services, mail_id, "spam", None, None))
    request = Request(mail_id, unread_only=True)
    site.do(lambda services: carry_out(services, request, lambda _: (mailboxes, [])))
    assert answers(site) == {"ann": "moved", "bob": "read", "cy": "moved"}


@pytest.mark.parametrize("error", [BadInput("no Maildir matches"), ZeroDivisionError()])
def test_a_request_that_fails_holds_up_no_other(redis, error):
    def find(_):
        raise error

    site = Site(redis, None)
    ask(site, request := Request(site.passed(phish("ann"), "ann")))
    site.do(lambda services: carry_out(services, request, find))
    assert answers(site) == {"ann": "failed"}


def test_the_unit_never_starts_the_private_redis(tmp_path):
    options = "--maildirs", f"{tmp_path}/%n", "--data-dir", tmp_path
    assert "Redis is unreachable" in run("retract", "--requests", *options, status=1).stderr
    assert list((tmp_path / "redis").iterdir()) == []


def test_a_request_over_http_reaches_the_unit_through_the_private_redis(start, boxes):
    daemon, names = start(redis=None), ("ann", "bob")
    for name in names:
        daemon.send(raw := phish(name), to=[f"{name}@example.org"])
        boxes.put(name, stamped(raw))
    wave = daemon.report("spam", raw)["id"]
    command = "retract", "--requests", "--config", daemon.config, "--maildirs", boxes.pattern
    with open(os.devnull, "r+b") as nothing:
        unit = spawn(command, {}, nothing, nothing, nothing)
    try:
        for action, outcome in ("retract", "moved"), ("undo", "restored"):
            assert daemon.request("POST", f"/v1/waves/{wave}/{action}")[0] == 202
            until(lambda: not daemon.request("GET", f"/v1/waves/{wave}")[1]["requested"], 60)
            copies = daemon.request("GET", f"/v1/waves/{wave}")[1]["copies"]
            assert [each["outcome"] for each in copies] == [outcome] * len(names)
    finally:
        unit.kill()
        unit.wait()
