"""The manual's recipe for the timer. The unit's command runs with its user and capability."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.basics import ROOT
from tests.support.daemon import COMMAND, environment
from tests.support.messages import mail
from tests.support.messages.maildirs import Maildirs
from tests.support.servers.mail_servers import NOBODY, needs, open_folder, recipes


def test_the_units_command_reads_mail_that_is_not_its_own(redis):
    needs("setpriv", "systemd-analyze", root=True)
    with open_folder() as name:
        top = Path(name)
        for folder in "etc/nbfilter", "etc/systemd/system":
            (top / folder).mkdir(parents=True)
        steps = [
            *recipes("install.md", "With pip"),
            *recipes("postfix.md", "3. Learn from the mailboxes"),
            *recipes("learning.md", "Every night"),
        ]
        lines = re.findall(r"(?m)^.*(?:/etc/systemd/|sync\.env).*\n", "".join(steps))
        recipe = "".join(lines).replace(" /etc/", f" {top}/etc/")
        subprocess.run(["sh", "-ec", recipe], cwd=ROOT, check=True)
        units = sorted((top / "etc/systemd/system").glob("nbfilter-sync.*[er]"))
        checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True)
        assert (len(units), checked.returncode, b"nbfilter" in checked.stderr) == (2, 0, False)

        site = Maildirs(top / "vmail")
        site.put("ann", mail.NEW_HAM).chmod(0o600)
        site.root.chmod(0o700)
        (top / "etc/nbfilter/nbfilter.toml").write_text(f'redis = "{redis.url}"\n')
        shutil.chown(top / "etc/nbfilter/nbfilter.toml", "nobody")
        unit = dict(re.findall(r"(?m)^(\w+)=(.*)", units[0].read_text()))
        variables = Path(f"{top}{unit['EnvironmentFile']}").read_text()
        options = re.fullmatch(r"SYNC_OPTIONS=(.*)\n", variables)[1].replace("/var/", f"{top}/")
        line = unit["ExecStart"].replace("$SYNC_OPTIONS", options).replace(" /etc/", f" {top}/etc/")
        capability = unit["AmbientCapabilities"].lower().replace("cap_", "+")
        as_service = [
            *("setpriv", f"--reuid={NOBODY.pw_uid}", f"--regid={NOBODY.pw_gid}", "--clear-groups"),
            *(f"--inh-caps={capability}", f"--ambient-caps={capability}", "--no-new-privs"),
        ]
        arguments = shlex.split(line.removeprefix("/usr/bin/env nbfilter"))
        said = subprocess.check_output([*as_service, *COMMAND, *arguments], env=environment())
    assert b"Learned 0 spam and 1 ham" in said
