"""A fresh Debian with its own Postfix, Dovecot and systemd, in a container that has no network.

Its files are a throwaway layer over a root that scripts/make-debian-root installed.
"""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.basics import ROOT, name_of, until
from tests.support.messages.maildirs import Maildirs, spread
from tests.support.servers.mail_servers import needs

RELEASES = ["bookworm", "trixie"]
_SECONDS_A_COMMAND = 600
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

# The mounts end with their namespace. Each container gets a control group of its own, or the
# systemd of one would stop the services of another.
_BOOT = """
mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" root
mount -t cgroup2 cgroup2 /sys/fs/cgroup
group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/$2
mkdir "$group"
(echo 0 >"$group/cgroup.procs" &&
    exec systemd-nspawn --quiet --boot --directory root --machine "$2" --hostname mx.example.org \\
        --private-network --register no --keep-unit --console pipe --link-journal no) || true
find "$group" -depth -type d -delete
"""


_VIRTUAL_USERS = """
useradd --uid 5000 --home /var/vmail vmail
chown -R vmail: /var/vmail
for user in /var/vmail/example.org/*; do
    echo "${user##*/}@example.org:{PLAIN}secret:5000:5000::$user::"
done >/etc/dovecot/users
sed -i 's/^!include auth-system/#&/' /etc/dovecot/conf.d/10-auth.conf
echo 'sales@example.org user1@example.org' >/etc/postfix/virtual
postmap /etc/postfix/virtual
postconf virtual_mailbox_domains=example.org virtual_alias_maps=hash:/etc/postfix/virtual \\
    virtual_transport=lmtp:unix:private/dovecot-lmtp
systemctl restart dovecot
postfix reload
"""
_LMTP = """
service lmtp {
  unix_listener /var/spool/postfix/private/dovecot-lmtp {
    user = postfix
  }
}
"""
_MAILDIRS = {
    "bookworm": """
        mail_location = maildir:~/Maildir
        passdb {
          driver = passwd-file
          args = /etc/dovecot/users
        }
        userdb {
          driver = passwd-file
          args = /etc/dovecot/users
        }
        userdb {
          driver = passwd
        }
    """,
    "trixie": """
        mail_driver = maildir
        mail_path = ~/Maildir
        mail_inbox_path =
        passwd_file_path = /etc/dovecot/users
        passdb passwd-file {
        }
        userdb passwd-file {
        }
        userdb passwd {
        }
        protocol lmtp {
          auth_username_format = %{user | lower}
        }
    """,
}


def _once(name, command):
    """Run a command that does nothing the second time, though several test processes need it."""
    with open(Path(tempfile.gettempdir(), f"nbfilter-test-{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def package():
    """The result of `make deb`, which is built again if the source has changed."""
    needs("make", "dpkg-buildpackage", "dh")
    _once("package", ["make", "deb"])
    (built,) = (ROOT / "dist").glob("nbfilter_*.deb")
    return built


class Debian:
    def __init__(self, release):
        needs("mmdebstrap", "systemd-nspawn", "nsenter", root=True)
        _once(release, ["scripts/make-debian-root", release])
        self.release, self._folder = release, Path(tempfile.mkdtemp(prefix="nbf-"))
        for name in "upper", "work", "root":
            (self._folder / name).mkdir()
        installed, name = (ROOT / ".servers" / release).resolve(), self._folder.name
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [
                    "unshare",
                    "--mount",
                    "sh",
                    "-ec",
                    _BOOT,
                    "boot",
                    installed,
                    name.replace("_", "x"),
                ],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": _PATH},
            )
        self._init = until(self._systemd)
        self.root = Path(f"/proc/{self._init.pid}/root")
        """Its files. An absolute symbolic link in there leads out to ours."""
        until((self.root / "run/systemd/private").exists)
        self.watch("systemctl is-system-running --wait || true", "running|degraded")

    def _systemd(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        below = psutil.Process(self._process.pid).children(recursive=True)
        return next((each for each in below if name_of(each) == "systemd"), None)

    def shell(self, command, status=0, stdin=""):
        """Run it as root, check its exit status, and return all that it printed."""
        done = self._run(command, stdin)
        assert done.returncode == status, f"{command}\n{done.stdout}"
        return done.stdout

    def watch(self, command, pattern):
        """Run it until it succeeds and prints something like this, and return all of that.

        It may fail meanwhile, since what it reads is being changed.
        """

        def printed():
            done = self._run(command)
            print(command, done.stdout[-1000:], sep="\n")  # shown if the test fails
            return done.returncode == 0 and re.search(pattern, done.stdout) and done.stdout

        return until(printed)

    def _run(self, command, stdin=""):
        enter = ["nsenter", "--target", str(self._init.pid), "--all", "--root", "--wd"]
        return subprocess.run(
            [*enter, "sh", "-ec", command],
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={"PATH": _PATH, "HOME": "/root", "LANG": "C.UTF-8"},
            timeout=_SECONDS_A_COMMAND,
        )

    def install(self, deb):
        shutil.copy(deb, self.root / "srv")
        return self.shell(f"apt-get install --yes --reinstall /srv/{os.path.basename(deb)}")

    def add_virtual_users(self, labelled, settings=""):
        """Ten at example.org, with this mail in Maildirs. `settings` are more for Dovecot."""
        spread(Maildirs(self.root / "var/vmail"), labelled)
        (self.root / "etc/dovecot/local.conf").write_text(
            _MAILDIRS[self.release] + _LMTP + settings
        )
        self.shell(_VIRTUAL_USERS)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._init.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
