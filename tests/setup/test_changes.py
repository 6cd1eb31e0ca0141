"""Changes are taken back whole, also after a signal or a kill, and spare the postmaster's."""

import os
import signal
import subprocess
import sys
import tomllib

import pytest

from nbfilter.setup.changes import Changes, File, Files, NotUnderstood, SettingsFile, StepFailed


class Folder(Files):
    name = "folder"

    def __init__(self):
        self.times_in_force = 0

    def put_in_force(self):
        self.times_in_force += 1


def mine(text):
    return File(text.encode(), 0o640, os.getuid(), os.getgid())


@pytest.fixture
def journal(tmp_path):
    return tmp_path / "state/journal.json"


def make(journal, place, values, then=lambda: None, said=None):
    made = Changes(journal)
    with made.all_or_nothing((said if said is not None else []).append):
        made.make(place, {str(key): value for key, value in values.items()})
        then()


def refuse():
    raise StepFailed("no")


def test_undoing_goes_back_past_every_run_and_spares_edits(journal, tmp_path):
    old, new, edited = tmp_path / "old", tmp_path / "nbfilter/bin/new", tmp_path / "edited"
    old.write_text("first")
    old.chmod(0o604)
    make(journal, Folder(), {old: mine("1"), new: File(b"/bin/sh", is_link=True), edited: mine("")})
    make(journal, Folder(), {old: mine("2")})
    assert (old.read_text(), os.readlink(new)) == ("2", "/bin/sh")
    assert journal.parent.stat().st_mode & 0o777 == 0o700
    edited.write_text("the postmaster's")

    Changes(journal).undo([Folder()])
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("first", 0o604)
    assert (set(tmp_path.iterdir()), edited.read_text()) == ({old, edited}, "the postmaster's")


@pytest.mark.parametrize("name", ["failure", "SIGINT", "SIGTERM", "SIGHUP"])
def test_a_run_that_is_cut_short_takes_back_only_its_own_changes(journal, tmp_path, name):
    kept, place, said = tmp_path / "kept", Folder(), []
    make(journal, Folder(), {kept: mine("1")})
    before = journal.read_bytes()
    end = refuse if name == "failure" else lambda: signal.raise_signal(getattr(signal, name))
    with pytest.raises(StepFailed if name == "failure" else KeyboardInterrupt):
        make(journal, place, {kept: mine("2"), tmp_path / "more": mine("")}, end, said)
    assert (kept.read_text(), (tmp_path / "more").exists()) == ("1", False)
    assert (journal.read_bytes(), place.times_in_force) == (before, 2)
    assert said == ["The changes of this run were rolled back."]


def test_what_could_not_be_rolled_back_can_be_undone_later(journal, tmp_path):
    place, said = Folder(), []
    place.put_in_force = refuse
    with pytest.raises(StepFailed):
        make(journal, place, {tmp_path / "file": mine("")}, said=said)
    assert "--undo" in said[0]
    Changes(journal).undo([place := Folder()])
    assert (place.times_in_force, list(tmp_path.iterdir())) == (1, [])


KILLED = """
import os, pathlib, sys
from nbfilter.setup.changes import Changes, File, Files
class Folder(Files):
    name = "folder"
    def put_in_force(self):
        os.kill(os.getpid(), 9)
made = Changes(pathlib.Path(sys.argv[1]))
with made.all_or_nothing(print):
    made.make(Folder(), {sys.argv[2]: File(b"ours", 0o600, os.getuid(), os.getgid())})
"""


def test_a_run_that_was_killed_can_be_finished_and_undone(journal, tmp_path):
    (file := tmp_path / "file").write_text("first")
    assert subprocess.run([sys.executable, "-c", KILLED, journal, file]).returncode == -9
    assert (file.read_text(), Changes(journal).is_unfinished) == ("ours", True)
    make(journal, Folder(), {})
    assert not Changes(journal).is_unfinished
    Changes(journal).undo([Folder()])
    assert file.read_text() == "first"


def test_a_damaged_journal_is_named(journal):
    journal.parent.mkdir()
    journal.write_text("{")
    with pytest.raises(NotUnderstood, match=r"journal\.json is damaged"):
        Changes(journal)


@pytest.mark.parametrize(
    "text",
    [
        "# Mine.\nshadow = true  # for now\n",
        "\ufeff# Mine.\r\nShadow = true\r\n",
        '# Mine.\nshadow = true\n\n[aliases]\n"a@example.org" = "b@example.org"\n',
    ],
    ids=["plain", "windows", "table"],
)
def test_the_settings_keep_their_comments_and_come_back_to_the_byte(journal, tmp_path, text):
    (path := tmp_path / "nbfilter.toml").write_bytes(text.encode())
    place = SettingsFile(path)
    place.put_in_force = lambda: None
    make(journal, place, {"shadow": "false", "login_domain": '"example.org"'})
    now = {key.lower(): value for key, value in tomllib.loads(path.read_text("utf-8-sig")).items()}
    assert (now["shadow"], now["login_domain"]) == (False, "example.org")
    assert "# Mine." in path.read_text()
    Changes(journal).undo([place])
    assert path.read_bytes() == text.encode()
