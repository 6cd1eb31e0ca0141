"""`backup` and `restore`. The Debian trial runs them as root, from one machine to another."""

import io
import json
import shutil
import tarfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.basics import ROOT
from tests.support.daemon import run


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_file() and "redis" not in path.parts
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with settings, tokens and a model, and its backup."""
    folder, backups = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("backups")
    (folder / "site.toml").write_text('data_dir = "data"\ntoken_file = "keys/operator"\n')
    for name in "data/report-token", "keys/operator":
        (folder / name).parent.mkdir()
        (folder / name).write_text(f"secret-{name}\n")
        (folder / name).chmod(0o600)
    run("train", "--config", folder / "site.toml", "--spam", ROOT / "samples/spam.mbox")
    run("backup", "--config", folder / "site.toml", backups)
    (backup,) = backups.iterdir()
    return folder, backup


def test_one_command_brings_back_the_settings_the_tokens_and_the_model(site, tmp_path):
    folder, backup = site
    assert backup.stat().st_mode & 0o077 == 0
    run("restore", "--config", tmp_path / "site.toml", backup)
    assert files_in(tmp_path) == files_in(folder)
    before, after = (
        json.loads(run("stats", "--json", "--config", each / "site.toml").stdout)
        for each in (folder, tmp_path)
    )
    assert (after["messages"], after["features"]) == (before["messages"], before["features"])
    assert after["messages"]["spam"] > 0


@pytest.mark.parametrize(
    "damage", ["cut short", "a wrong byte", "not tar", "a path that leads out"]
)
def test_a_damaged_backup_changes_nothing(site, tmp_path, damage):
    whole, bad = site[1].read_bytes(), tmp_path / "bad.tar"
    with tarfile.open(site[1]) as archive:
        middle = (export := archive.getmember("model.gz")).offset_data + export.size // 2
    bad.write_bytes(
        {
            "cut short": whole[:middle],
            "a wrong byte": whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
            "not tar": b"spam_at = 0.9\n",
        }.get(damage, whole)
    )
    if damage == "a path that leads out":
        with tarfile.open(bad, "a") as archive:
            archive.addfile(tarfile.TarInfo("etc/../escaped"), io.BytesIO())
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/site.toml").write_text('data_dir = "mine"\n')
    before = files_in(tmp_path)
    done = run("restore", "--config", tmp_path / "etc/site.toml", bad, status=1)
    assert "nothing was changed" in done.stderr or "is unchanged" in done.stderr
    assert files_in(tmp_path) == before


def test_older_backups_are_thinned_out_and_other_files_stay(site, tmp_path):
    sunday = datetime(2020, 3, 29, 2, tzinfo=UTC)
    for hours in range(0, 70 * 24, 12):
        time = sunday - timedelta(hours=hours)
        (tmp_path / f"nbfilter-{time:%Y%m%dT%H%M%SZ}.tar").touch()
    (tmp_path / "nbfilter-mine.tar").touch()
    run("backup", "--config", site[0] / "site.toml", tmp_path)
    *older, newest, other = sorted(path.name for path in tmp_path.iterdir())
    days = 2, 9, 16, 23, 24, 25, 26, 27, 28, 29
    assert older == [f"nbfilter-202003{day:02}T020000Z.tar" for day in days]
    assert (tarfile.is_tarfile(tmp_path / newest), other) == (True, "nbfilter-mine.tar")


def test_a_link_that_the_daemon_could_have_made_is_not_followed(site, tmp_path):
    shutil.copy(site[0] / "site.toml", tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/report-token").symlink_to(site[0] / "site.toml")
    done = run("backup", "--config", tmp_path / "site.toml", tmp_path / "backups", status=1)
    assert "is a link" in done.stderr
    assert not list((tmp_path / "backups").iterdir())
