"""Write the fixtures of a new format: run `python -m tests.store.make_fixture`.

Those of a released format must never be written again, so this stops if their folder exists.
"""

import json
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import redis

from nbfilter.store import FORMAT
from nbfilter.store.redis import keys
from tests.support.basics import ROOT, until
from tests.support.daemon import Daemon
from tests.support.messages import mail
from tests.support.messages.maildirs import Maildirs
from tests.support.messages.mailings import CHECKED, newsletter, phish
from tests.support.retracting import stamped

FOLDER = ROOT / f"tests/store/format{FORMAT}"
DOUBTED_USER = "a@example.org"
"""Has called new-ham.eml spam, which the site doubted."""
SYNCED_USER = "synced@example.org"
"""Has the first sample spam in Junk, and so a ledger."""
BLOCKED = "@pest.example"
VOTERS = [f"voter{number}@example.org" for number in range(40)]
"""Have called new-spam.eml spam, so most of their votes are bare. Their models have faded."""
ANN, BO = "ann@a.example", "bo@b.example"
HOST = {"domains": ["a.example", "b.example"], "authserv_ids": list(CHECKED["authserv_ids"])}
"""The settings of the second fixture, in `customers`."""


def _sync(daemon, scratch):
    """The mailbox agrees with the operator, so it adds a lesson to one record and no count."""
    site = Maildirs(scratch / "mailboxes")
    site.put(SYNCED_USER, mail.SPAMS[0], "Junk")
    daemon.run("sync", "--maildirs", site.pattern)


def _teach(daemon, scratch):
    daemon.teach_samples()
    _sync(daemon, scratch)
    assert daemon.report("spam", mail.NEW_HAM, user=DOUBTED_USER)["site"] == "doubted"
    for user in VOTERS:
        assert daemon.report("spam", mail.NEW_SPAM, user=user)["site"] == "taught"
    daemon.run("block", BLOCKED, "--for", DOUBTED_USER)
    daemon.run("thresholds", "--for", "@example.net", "--spam-at", "0.7")
    site = daemon.stats()
    assert "Dropped 0 " not in daemon.run("prune", "--max-bytes", 3 * site["bytes"]).stdout
    assert daemon.stats() == site
    return {}


def _serve_customers(daemon, scratch):
    """Ann's domain has a token and a confined lesson. A phish was retracted from Bo's inbox."""
    daemon.teach_samples()
    assert daemon.report("spam", newsletter(ANN), user=ANN)["site"] == "domain"
    _, made = daemon.request("POST", "/v1/tokens", json.dumps({"for": "@a.example"}))
    site = Maildirs(scratch / "mailboxes")
    delivered = site.put(BO, stamped(phish(BO)), flags="")
    daemon.run("retract", daemon.classify(phish(BO), user=BO)["id"], "--maildirs", site.pattern)
    assert not delivered.exists()
    return {"token": made["token"], "retracted_file": delivered.name}


def _copy_data_folder(daemon, folder):
    with redis.Redis(unix_socket_path=str(daemon.data_dir / "redis/redis.sock")) as private:
        for name in private.scan_iter(keys.moves("*")):
            private.persist(name)  # or the fixture would lose it in a year
        private.bgrewriteaof()
        until(lambda: not private.info()["aof_rewrite_in_progress"])
    daemon.stop()
    shutil.copytree(daemon.data_dir / "redis/appendonlydir", folder / "data/redis/appendonlydir")


def _write(folder, fill, **settings):
    folder.mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Daemon(Path(scratch), next_hop=f"maildir:{scratch}/mail", **settings)) as daemon,
    ):
        expected = fill(daemon.start(), Path(scratch))
        stats = daemon.stats()
        assert stats["format"] == FORMAT
        expected["stats"] = {
            name: stats[name] for name in ("messages", "features", "records", "users")
        }
        (folder / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")
        daemon.run("export", folder / "export.gz")
        _copy_data_folder(daemon, folder)


def main():
    _write(FOLDER, _teach)
    _write(FOLDER / "customers", _serve_customers, **HOST)


if __name__ == "__main__":
    main()
