"""Earlier releases, from this clone's history."""

import json
import subprocess

import pytest

from tests.support.basics import ROOT
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.servers.mail_servers import needs

COMMITS = {"1.0": "4a0f2e2", "1.1": "454e1cf"}


def check_out(release, parent):
    needs("git", "tar")
    archive = subprocess.run(["git", "archive", COMMITS[release]], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs release {release}'s commit {COMMITS[release]}, which this clone lacks")
    (folder := parent / release).mkdir()
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return folder


def variables_for(checkout):
    """With these, `python -m nbfilter` runs the checkout's code, on the libraries that we have."""
    return {"PYTHONPATH": checkout, "PYTHONSAFEPATH": 1}


def verdicts(labelled, folder, redis, variables):
    """Each message's label and the answer of `classify`. Without variables it is this release's."""
    mail.write_index(folder, labelled)
    files = [folder / str(number) for number in range(len(labelled))]
    said = run("classify", "--json", "--redis", redis.url, *files, **variables).stdout
    answers = {each["file"]: each for each in map(json.loads, said.splitlines())}
    return [(label, answers[str(file)]) for (label, _), file in zip(labelled, files, strict=True)]
