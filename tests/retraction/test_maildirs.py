"""Which copies `retract` finds and moves, and what it does to a Maildir."""

import gzip
import io
import itertools
import os
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from nbfilter.engine.learning.reports import UnknownId, report
from nbfilter.retraction import maildir
from nbfilter.retraction.maildir import MovableMaildir
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.mailboxes.maildir import find_maildirs
from nbfilter.store.backup.export import read_export, write_export
from nbfilter.store.redis import keys
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.messages.maildirs import Maildirs
from tests.support.retracting import Site, outcomes, phish, stamped
from tests.support.servers.mail_servers import NOBODY, needs


@pytest.fixture
def boxes(tmp_path):
    return Maildirs(tmp_path / "vmail")


@pytest.fixture
def site(redis, boxes):
    def mailboxes():
        found = find_maildirs(boxes.pattern, pytest.fail)
        return [MovableMaildir(*each, FolderRoles(), 10**6) for each in found]

    return Site(redis, mailboxes)


def files(top):
    """Each message's path below `top`, with its content."""
    found = [path for path in top.rglob("*") if path.parent.name in ("cur", "new")]
    return {str(path.relative_to(top)): path.read_bytes() for path in found}


def folders(boxes, user):
    return sorted(str(Path(name).parent) for name in files(boxes.of(user)))


def deliver(site, boxes, user, folder="", flags="", change=stamped):
    raw = phish(user)
    boxes.put(user, change(raw), folder, flags, days=0)
    return site.passed(raw, user)


def give_to_nobody(top):
    for path in top, *top.rglob("*"):
        os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid, follow_symlinks=False)


def test_copies_are_moved_from_wherever_they_are_filed_and_are_put_back(site, boxes, redis):
    places = {
        "fresh": ("", None),
        "reader": ("", "FS"),
        "filer": ("B&APw-ro.2026", ""),
        "writer": ("", "RS"),
        "junker": ("Spam", ""),
        "trasher": ("Trash", "S"),
        "sender": ("Sent", "S"),
        "drafter": ("Drafts", ""),
        "reporter": ("", ""),
    }
    ids = {user: deliver(site, boxes, user, *place) for user, place in places.items()}
    site.do(lambda services: report(services, ids["reporter"], "ham", "reporter@example.org", None))
    boxes.put("filer", mail.message(), "Courrier ind&AOk-sirable")
    before, wave = files(boxes.root), ids["junker"]

    def command(*more):
        options = "--maildirs", boxes.pattern, "--redis", redis.url, "--limit", "100"
        return run("retract", wave, *options, *more).stdout

    said = command("--dry-run")
    assert "filer@example.org    would be moved to Junk (Büro/2026, unread)\n" in said
    assert "would move 3 of 8 copies to Junk. Nothing was changed." in said
    assert files(boxes.root) == before
    assert not (boxes.of("fresh") / ".Junk").exists()

    assert command().endswith(
        "Moved 3 of 8 copies to Junk.\n"
        "Already read by: reader@example.org, trasher@example.org, writer@example.org\n"
    )
    assert {user: folders(boxes, user) for user in places} == {
        "fresh": [".Junk/new"],
        "reader": [".Junk/cur"],
        "filer": [".Courrier ind&AOk-sirable/cur"] * 2,
        "writer": ["cur"],
        "junker": [".Spam/cur"],
        "trasher": [".Trash/cur"],
        "sender": [".Sent/cur"],
        "drafter": [".Drafts/cur"],
        "reporter": ["cur"],
    }
    assert "moved" not in site.retract(wave).values()
    assert "would move 3 of 3 copies back" in command("--undo", "--dry-run")
    assert "Moved 3 of 3 copies back." in command("--undo")
    assert files(boxes.root) == before
    assert site.retract(wave, undo=True) == {}
    with pytest.raises(UnknownId):
        site.retract("0" * 32, undo=True)


def test_a_copy_is_recognised_after_what_delivery_does_to_it(site, boxes):
    changes = {
        "packed": lambda raw: gzip.compress(stamped(raw)),
        "unstamped": mail.delivered,
        "tagged": lambda raw: stamped(raw).replace(b"Subject: ", b"Subject: [EXTERNAL] "),
        "signed": lambda raw: stamped(raw) + b"Scanned for viruses\n",
        "padded": lambda raw: b"X-Padding: %b\n" % (b"a" * 900) * 40 + stamped(raw),
    }
    ids = [deliver(site, boxes, user, change=change) for user, change in changes.items()]
    bare = phish("bare").replace(b"Message-ID", b"X-Other")
    boxes.put("bare", b"Message-ID: <given@mx.example.org>\n" + stamped(bare), days=400)
    site.passed(bare, "bare")
    assert site.retract(ids[0]) == dict.fromkeys([*changes, "bare"], "moved")
    assert site.retract(ids[0], undo=True) == dict.fromkeys([*changes, "bare"], "restored")


def test_headers_that_a_sender_chose_prove_nothing(site, boxes):
    raw = phish("ann")
    mail_id = site.passed(raw, "ann")
    same_headers = raw.partition(b"\r\n\r\n")[0] + b"\r\n\r\nThe minutes of our meeting.\r\n"
    for other in same_headers, mail.NEW_HAM, mail.forwarded(stamped(raw)):
        boxes.put("ann", stamped(other, mail_id), days=0)
    assert site.retract(mail_id) == {"ann": "not_found"}
    assert folders(boxes, "ann") == ["cur"] * 3


def test_mail_for_several_recipients_is_followed_through_aliases(site, boxes):
    site.settings = replace(site.settings, aliases={"boss@example.org": "ann@example.org"})
    raw, unknown = phish("all"), phish("sales")
    for user in "ann", "bob":
        boxes.put(user, stamped(raw))
    for user in "cy", "di":
        boxes.put(user, stamped(unknown))
    boxes.put("ed", mail.message())
    site.passed(unknown, "sales")
    site.passed(phish("gone"), "gone")
    assert site.retract(site.passed(raw, "Boss", "bob+news")) == {
        **dict.fromkeys(("ann", "bob", "cy", "di"), "moved"),
        "gone": "not_found",
    }


def test_undo_takes_only_what_we_moved_and_needs_no_history(site, boxes, redis):
    raw = phish("ann")
    for folder in "", "Work", "Junk":
        boxes.put("ann", stamped(raw), folder)
    mail_id = site.passed(raw, "ann")
    deliver(site, boxes, "bob")
    deliver(site, boxes, "cy", "Gone")
    site.retract(mail_id)
    assert folders(boxes, "ann") == [".Junk/cur"] * 3
    boxes.move(*boxes.of("bob").glob(".Junk/cur/*"), "Kept")
    assert site.retract(mail_id)["bob"] == "rescued"

    shutil.rmtree(boxes.of("cy") / ".Gone")
    site.do(lambda services: services.store.client.call("DEL", keys.HISTORY, keys.HISTORY_INDEX))
    assert site.retract(mail_id, undo=True) == {
        "ann": "restored",
        "bob": "rescued",
        "cy": "restored",
    }
    assert folders(boxes, "ann") == [".Junk/cur", ".Work/cur", "cur"]
    assert (folders(boxes, "bob"), folders(boxes, "cy")) == ([".Kept/cur"], ["cur"])


def test_a_file_of_the_same_name_is_not_replaced(site, boxes):
    mail_id = deliver(site, boxes, "ann")
    (path,) = boxes.of("ann").glob("cur/*")
    boxes.place("ann", "Junk", "", path.name.partition(":")[0]).write_bytes(mail.NEW_HAM)
    before = sorted(files(boxes.root).values())
    assert site.retract(mail_id) == {"ann": "moved"}
    assert sorted(files(boxes.root).values()) == before


def test_a_copy_that_is_answered_at_the_last_moment_stays(site, boxes, monkeypatch):
    mail_id, move = deliver(site, boxes, "ann"), MovableMaildir.move

    def too_late(mailbox, entry, folder):
        os.rename(entry.place, f"{entry.place}RS")
        move(mailbox, entry, folder)

    monkeypatch.setattr(MovableMaildir, "move", too_late)
    assert site.retract(mail_id) == {"ann": "answered"}
    assert site.retract(mail_id, undo=True) == {}


def test_a_new_junk_folder_has_the_maildirs_owner_mode_and_layout(site, boxes):
    needs(root=True)
    mail_id = deliver(site, boxes, "ann", flags="a")
    deliver(site, boxes, "bob")
    top = boxes.of("ann")
    (top / "dovecot-keywords").write_text("0 $Work\n")
    (top / "subscriptions").write_text("Work")
    (boxes.of("bob") / "Work/cur").mkdir(parents=True)
    give_to_nobody(top)
    top.chmod(0o750)
    site.retract(mail_id)
    made = [top / ".Junk", *(top / ".Junk").iterdir()]
    assert {(each.stat().st_uid, each.stat().st_gid) for each in made} == {NOBODY[2:4]}
    assert {each.name: each.stat().st_mode & 0o777 for each in made} == {
        **dict.fromkeys((".Junk", "cur", "new", "tmp"), 0o750),
        **dict.fromkeys(("maildirfolder", "dovecot-keywords"), 0o640),
    }
    assert (top / "subscriptions").read_text() == "Work\nJunk\n"
    assert folders(boxes, "bob") == ["Junk/cur"]


@pytest.mark.parametrize(
    "link", [".Junk", ".Junk/cur", ".Junk/tmp", ".Junk/dovecot-keywords", "subscriptions", "."]
)
def test_a_users_link_leads_nowhere_and_stops_nobody_else(site, boxes, tmp_path, link):
    needs(root=True)
    mail_id = deliver(site, boxes, "eve", flags="a")
    deliver(site, boxes, "ann")
    top, outside = boxes.of("eve"), tmp_path / "outside"
    (top / "dovecot-keywords").write_text("0 $Work\n")
    shutil.copytree(top, outside)
    give_to_nobody(outside)
    if link == ".":
        shutil.rmtree(top)
    (top / link).parent.mkdir(exist_ok=True)
    is_file = link.endswith(("keywords", "subscriptions"))
    (top / link).symlink_to(outside / "dovecot-keywords" if is_file else outside)
    if link == ".":
        os.chown(top, 1, 1, follow_symlinks=False)
    else:
        give_to_nobody(top)
    before = {path: path.lstat().st_ctime_ns for path in (outside, *outside.rglob("*"))}
    summary = site.summary(mail_id)
    assert (outcomes(summary.results), len(summary.failures)) == (
        {"eve": "failed", "ann": "moved"},
        1,
    )
    assert {path: path.lstat().st_ctime_ns for path in before} == before
    assert folders(boxes, "eve") == ["cur"]


def test_the_operators_link_is_followed(site, boxes, tmp_path):
    mail_id = deliver(site, boxes, "ann")
    boxes.root.symlink_to(boxes.root.rename(tmp_path / "disk").name)
    assert site.retract(mail_id) == {"ann": "moved"}


def test_a_keyword_is_never_lost_to_a_full_or_locked_folder(site, boxes, redis, monkeypatch):
    mail_id = deliver(site, boxes, "ann", flags="a")
    junk = boxes.place("ann", "Junk", "", "").parent.parent
    (boxes.of("ann") / "dovecot-keywords").write_text("0 $Work\n")
    (junk / "dovecot-keywords").write_text("".join(f"{n} label{n}\n" for n in range(26)))
    failed = run("retract", mail_id, "--maildirs", boxes.pattern, "--redis", redis.url, status=1)
    assert "no letter left for its keyword $Work" in failed.stderr
    assert "ann@example.org  FAILED (INBOX, unread)" in failed.stdout

    (junk / "dovecot-keywords").write_text("0 other\n")
    (junk / "dovecot-uidlist.lock").write_text(f"{os.getpid()}:{socket.gethostname()}")
    monkeypatch.setattr(maildir, "_LOCK_WAIT_SECONDS", 0)
    (failure,) = site.summary(mail_id).failures
    assert "keeps the folder locked" in failure
    os.utime(junk / "dovecot-uidlist.lock", (0, 0))
    monkeypatch.undo()
    assert site.retract(mail_id) == {"ann": "moved"}
    assert [path.name[-4:] for path in junk.glob("cur/*")] == [":2,b"]


@pytest.mark.trial
@pytest.mark.parametrize(
    ("killed_undo", "then_undo"), [(False, False), (False, True), (True, True)]
)
def test_a_kill_at_any_step_loses_and_doubles_nothing(site, boxes, killed_undo, then_undo):
    raw = phish("ann")
    mail_id = site.passed(raw, "ann")
    for step in itertools.count():
        shutil.rmtree(boxes.root, ignore_errors=True)
        site.do(lambda services: services.store.moves.erase(services.model_of("ann@example.org")))
        boxes.put("ann", stamped(raw), flags="Sa")
        boxes.put("ann", stamped(raw), "Work", None)
        (boxes.of("ann") / "dovecot-keywords").write_text("0 $Work\n")
        before = files(boxes.root)
        if killed_undo:
            site.retract(mail_id)
        if not site.is_killed_at(step, mail_id, killed_undo):
            break
        if not then_undo:
            site.retract(mail_id)
            assert folders(boxes, "ann") == [".Junk/cur", ".Junk/new"], step
        site.retract(mail_id, undo=True)
        assert files(boxes.root) == before, step
    assert step > 5


def test_moves_teach_nothing_and_can_be_undone_after_an_import(site, boxes, redis):
    mail_id, file = deliver(site, boxes, "ann"), io.BytesIO()
    site.retract(mail_id)
    site.do(lambda services: write_export(services.store, file))
    redis.client.flushall()
    site.do(lambda services: read_export(services.store, io.BytesIO(file.getvalue())))
    assert site.do(boxes.sync).learned.total() == 0
    assert site.retract(mail_id, undo=True) == {"ann": "restored"}


def test_a_rescue_that_only_sync_sees_counts_and_is_not_retracted_again(site, boxes):
    mail_id = deliver(site, boxes, "ann")
    site.retract(mail_id)
    assert site.do(boxes.sync).learned.total() == 0
    boxes.move(*boxes.of("ann").glob(".Junk/cur/*"), "Kept")
    assert site.do(boxes.sync).learned == {"ham": 1}
    assert site.retract(mail_id) == {"ann": "rescued"}
    boxes.move(*boxes.of("ann").glob(".Kept/cur/*"), "Junk")
    assert site.do(boxes.sync).relabelled == 1
    assert site.retract(mail_id, undo=True) == {}
