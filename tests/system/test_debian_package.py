"""The package over an earlier release and after a backup, in a Debian with a real systemd.

Building both needs the package indexes. test_setup.py has the rest of the package's life.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.basics import ROOT
from tests.support.messages import mail
from tests.support.servers.debian import Debian, package
from tests.support.servers.mail_servers import recipes

pytestmark = pytest.mark.trial

SETTINGS = "/etc/nbfilter/nbfilter.toml"
TRAIN = "nbfilter train --spam /srv/samples/spam.mbox --ham /srv/samples/ham.mbox"
SERVERS = "postconf -n; doveconf -n"
DAEMON = "systemctl show --property MainPID --value nbfilter"


def lessons(machine):
    return json.loads(machine.shell("nbfilter stats --json"))["messages"]


def verdict_on_new_spam(machine):
    answer = machine.shell(
        'curl -sS -H "Authorization: Bearer $(cat /var/lib/nbfilter/token)" '
        "--data-binary @/srv/samples/new-spam.eml http://127.0.0.1:8725/v1/classify"
    )
    return json.loads(answer)["verdict"]


def install_with_pip(machine, checkout):
    """By that release's manual. The machine has no index, so the libraries are put in from here."""
    (recipe,) = re.findall(
        r"```sh\n(apt-get install python3-venv.*?)```",
        (checkout / "docs/deployment.md").read_text(),
        re.DOTALL,
    )
    machine.shell("python3 -m venv --without-pip /opt/nbfilter")
    install = "pip install --quiet --system-certs --python /usr/bin/python3 --python-version 3.11.2"
    install += " --link-mode copy --prefix made --constraint requirements-dev.txt ."
    subprocess.run(
        [Path(sys.executable).with_name("uv"), *install.split()], cwd=checkout, check=True
    )
    shutil.copytree(checkout, machine.root / "srv", dirs_exist_ok=True)
    machine.shell("cd /srv; cp -r made/bin made/lib /opt/nbfilter")
    machine.shell("sed -i '1c #!/opt/nbfilter/bin/python' /opt/nbfilter/bin/nbfilter")
    machine.shell("cd /srv\n" + recipe[recipe.index("ln -sf") :])


def connect_by_hand(machine):
    """By the manual of the release in /srv."""
    machine.add_virtual_users([("ham", mail.NEW_HAM)])
    pages = "".join(page.read_text() for page in (machine.root / "srv/docs").glob("*.md"))
    blocks = re.findall(r"```sh\n(.*?)```", pages, re.DOTALL)
    (dovecot,) = (block for block in blocks if "99-nbfilter.conf" in block)
    dovecot = dovecot.removeprefix("apt-get install dovecot-lmtpd dovecot-sieve\n")
    machine.shell(f"echo 'milter = \"127.0.0.1:10027\"' >>{SETTINGS}")
    machine.shell(
        "postconf smtpd_milters=inet:127.0.0.1:10027; postfix reload; cd /srv\n" + dovecot
    )


def test_it_takes_over_release_1_1_with_its_data(tmp_path):
    with Debian("bookworm") as machine:
        install_with_pip(machine, releases.check_out("1.1", tmp_path))
        connect_by_hand(machine)
        servers = machine.shell(SERVERS)
        machine.shell(f"{TRAIN}; echo 'spam_at = 0.8' >>{SETTINGS}")
        edited = "/etc/systemd/system/nbfilter-sync.timer"
        machine.shell(f"sed s/03:00/04:00/ /srv/systemd/nbfilter-sync.timer >{edited}")
        kept = f"cat {SETTINGS} {edited} /var/lib/nbfilter/*token"
        before = lessons(machine), machine.shell(kept)

        assert f"you have changed {edited}" in machine.install(package())
        machine.shell("rm -r /opt/nbfilter; test -s /var/lib/nbfilter/before-upgrade.gz")
        assert (lessons(machine), machine.shell(kept)) == before
        assert verdict_on_new_spam(machine) == "spam"
        assert "/usr/lib/nbfilter/bin/python" in machine.shell(f"cat /proc/$({DAEMON})/cmdline")
        unit = machine.shell("systemctl show --property FragmentPath,UnitFileState nbfilter")
        assert "FragmentPath=/lib/systemd/" in unit
        assert "UnitFileState=enabled" in unit

        assert "connected by hand" in machine.shell("nbfilter setup --yes")
        assert machine.shell(SERVERS) == servers
        assert (
            machine.shell("readlink /usr/local/bin/nbfilter-report") == "/usr/bin/nbfilter-report\n"
        )
        newest = (ROOT / "config/dovecot/report-ham.sieve").read_text()
        assert machine.shell("cat /etc/dovecot/nbfilter/report-ham.sieve") == newest


def test_the_nightly_backup_restores_the_site_on_a_new_machine(tmp_path):
    state = "cd /etc/nbfilter; ls -l --time-style + *; cat * /var/lib/nbfilter/*token"
    with Debian("bookworm") as old:
        shutil.copytree(ROOT / "samples", old.root / "srv/samples")
        old.install(package())
        old.shell(f"{TRAIN}; echo 'spam_at = 0.8' >>{SETTINGS}")
        old.shell("umask 077; echo NBFILTER_IMAP_PASSWORD=secret >/etc/nbfilter/sync.env")
        old.shell("systemctl start nbfilter-backup")
        (backup,) = (old.root / "var/backups/nbfilter").iterdir()
        backup, before = Path(shutil.copy(backup, tmp_path)), (lessons(old), old.shell(state))
    with Debian("trixie") as new:
        shutil.copytree(ROOT / "samples", new.root / "srv/samples")
        new.install(package())
        shutil.copy(backup, new.root / "var/backups/nbfilter")
        _, restore = recipes("operating.md", "Back up and restore")
        new.shell(restore.replace("FILE", backup.name))
        assert (lessons(new), new.shell(state)) == before
        assert verdict_on_new_spam(new) == "spam"
