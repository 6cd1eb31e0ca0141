"""The package in a fresh Debian, under a real systemd. Building both needs the package indexes."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import releases
from tests.support.basics import ROOT
from tests.support.servers.debian import RELEASES, Debian, package
from tests.support.servers.mail_servers import recipes

pytestmark = pytest.mark.trial

SETTINGS = "/etc/nbfilter/nbfilter.toml"
TRAIN = "nbfilter train --spam /srv/samples/spam.mbox --ham /srv/samples/ham.mbox"
DAEMON = "systemctl show --property MainPID --value nbfilter"


def lessons(machine):
    return json.loads(machine.shell("nbfilter stats --json"))["messages"]


def verdict_on_new_spam(machine):
    answer = machine.shell(
        'curl -sS -H "Authorization: Bearer $(cat /var/lib/nbfilter/token)" '
        "--data-binary @/srv/samples/new-spam.eml http://127.0.0.1:8725/v1/classify"
    )
    return json.loads(answer)["verdict"]


@pytest.mark.parametrize("release", RELEASES)
def test_install_upgrade_remove_and_purge(release):
    with Debian(release) as machine:
        shutil.copytree(ROOT / "samples", machine.root / "srv/samples")
        servers = machine.shell("postconf -n; doveconf -n")
        machine.install(package())
        assert machine.shell("postconf -n; doveconf -n") == servers
        enabled = machine.shell("systemctl list-unit-files --state enabled --no-legend 'nbfilter*'")
        assert re.findall(r"nbfilter\S*", enabled) == ["nbfilter.service"]
        assert machine.shell(f"stat -c '%a %U %G' {SETTINGS}") == "640 root nbfilter\n"
        assert SETTINGS in machine.shell("dpkg-query -W -f '${Conffiles}' nbfilter")
        assert "mailboxes" in machine.shell("zcat /usr/share/man/man1/nbfilter-sync.1.gz")
        completed = machine.shell(
            "bash -c '. /usr/share/bash-completion/completions/nbfilter; "
            "COMP_WORDS=(nbfilter doc) COMP_CWORD=1; _nbfilter_completion $0; echo $COMPREPLY' "
            "nbfilter"
        )
        assert completed == "doctor\n"

        machine.shell(f"{TRAIN}; echo 'spam_at = 0.8' >>{SETTINGS}")
        learned, daemon = lessons(machine), machine.shell(DAEMON)
        assert verdict_on_new_spam(machine) == "spam"
        machine.install(package())
        assert machine.shell(DAEMON) not in (daemon, "0\n")
        assert "spam_at = 0.8" in machine.shell("nbfilter config")
        assert (lessons(machine), verdict_on_new_spam(machine)) == (learned, "spam")

        machine.shell("apt-get remove --yes nbfilter")
        assert machine.shell(DAEMON) == "0\n"
        assert not (machine.root / "usr/lib/nbfilter").exists()
        machine.shell(f"test -s {SETTINGS} -a -d /var/lib/nbfilter/redis")
        machine.shell("apt-get purge --yes nbfilter")
        assert (
            machine.shell("find /etc /var/lib /var/spool /var/backups /usr -name '*nbfilter*'")
            == ""
        )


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


def test_it_takes_over_release_1_1_with_its_data(tmp_path):
    with Debian("bookworm") as machine:
        install_with_pip(machine, releases.check_out("1.1", tmp_path))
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
