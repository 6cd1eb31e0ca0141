"""The manual's links lead somewhere, and its everyday commands work as they stand."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.basics import ROOT
from tests.support.daemon import COMMAND, environment, toml
from tests.support.servers.mail_servers import recipes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_each_source_path_that_the_internals_name_exists():
    text = "".join(prose(page) for page in (ROOT / "docs/internals").glob("*.md"))
    # The folders on the other pages hold data.
    paths = re.findall(r"`([\w/]+/\w+\.(?:py|lua))`", text)
    paths += re.findall(r"`([\w/]+/)`", prose(ROOT / "docs/internals/architecture.md"))
    assert len(paths) > 10
    tops = ROOT, ROOT / "nbfilter"
    assert [path for path in paths if not any((top / path).exists() for top in tops)] == []


def test_the_settings_in_the_manual_fit_into_the_sample_file(tmp_path):
    sample = tomllib.loads((ROOT / "config/nbfilter.toml").read_text())
    blocks = re.findall(r"```toml\n(.*?)```", "".join(map(Path.read_text, PAGES)), re.DOTALL)
    assert blocks
    for block in blocks:
        (tmp_path / "nbfilter.toml").write_text(toml(sample | tomllib.loads(block)))
        variables = environment(NBFILTER_CONFIG=tmp_path / "nbfilter.toml")
        subprocess.run([*COMMAND, "config"], env=variables, check=True, stdout=subprocess.DEVNULL)


def test_the_commands_that_learn_undo_and_back_up(redis, tmp_path):
    maildir = tmp_path / "vmail/example.org/you/Maildir"
    for folder, sample in (maildir, "new-ham.eml"), (maildir / ".Junk", "new-spam.eml"):
        for part in "cur", "new", "tmp":
            (folder / part).mkdir(parents=True)
        shutil.copy(ROOT / "samples" / sample, folder / "cur/1700000000.one:2,RS")
    shutil.copy(ROOT / "samples/new-spam.eml", tmp_path / "message.eml")
    (train,) = recipes("learning.md", "Train")
    first_sync = "".join(recipes("postfix.md", "3. Learn from the mailboxes"))
    script = [
        *re.findall(r"(?m)^nbfilter .*\n", first_sync),
        *recipes("learning.md", "Sync"),
        *recipes("learning.md", "Undo a sync"),
        train.replace("vmail/you", "vmail/example.org/you"),
        *recipes("operating.md", "Several cores and machines"),
        recipes("measurements.md", "On your own mail")[0].replace("~/Maildir", str(maildir)),
        "nbfilter train --user you@example.org --spam message.eml\n",
        "ID=$(nbfilter classify --json message.eml | grep -oE '[0-9a-f]{32}')\n",
        *recipes("reports.md", "Undo a report"),
        "nbfilter stats\n",
    ]
    text = "".join(script).replace("/var/vmail", "vmail").replace("--id ID", "--id $ID")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", text.replace("redis://new-host", redis.url)],
        cwd=tmp_path,
        env=environment(NBFILTER_REDIS=redis.url, NBFILTER_DATA_DIR=tmp_path / "data", PATH=path),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Learned 1 spam and 1 ham" in done.stdout
    assert done.stdout.count("messages  1 spam, 1 ham") == 1  # after the import
    assert "messages  0 spam, 1 ham" in done.stdout  # at the end
