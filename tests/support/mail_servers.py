"""Private instances of Postfix and Dovecot that load the very files in config/.

Only addresses, paths and group names in those files are replaced.
"""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from imapclient import IMAPClient

from tests.support.basics import ROOT, free_port, is_listening, until

NOBODY = pwd.getpwnam("nobody")
REPORTERS = "mail"
"""An existing group that stands in for nbfilter-report."""


def needs(*programs, root=False):
    """Skip a test that cannot run here. Under CI, fail it."""
    missing = [program for program in programs if not shutil.which(program)]
    missing += ["root"] * (root and os.geteuid() != 0)
    if missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"needs {', '.join(missing)}"
        )


def open_folder():
    """A folder that servers can enter after they drop root, with a short path."""
    folder = tempfile.TemporaryDirectory(prefix="nbf-", ignore_cleanup_errors=True)
    os.chmod(folder.name, 0o755)
    return folder


def shipped(name, replacements):
    text = (ROOT / "config" / name).read_text()
    for old, new in replacements.items():
        assert old in text, f"{name} no longer has {old}"
        text = text.replace(old, str(new))
    return text


class Hook:
    """nbfilter-report, installed with the permissions that the manual gives."""

    def __init__(self, daemon):
        self._folder = open_folder()
        self.folder = Path(self._folder.name)
        self.path, self.spool = self.folder / "nbfilter-report", self.folder / "spool"
        token = self.folder / "report-token"
        token.write_bytes((daemon.data_dir / "report-token").read_bytes())
        self.spool.mkdir()
        for path, mode in (token, 0o440), (self.spool, 0o2770):
            if os.geteuid() == 0:
                shutil.chown(path, "daemon", REPORTERS)
            path.chmod(mode)
        places = {
            "127.0.0.1:8725": f"127.0.0.1:{daemon.http_port}",
            "/etc/nbfilter/report-token": token,
            "/var/spool/nbfilter": self.spool,
        }
        self.path.write_text(shipped("nbfilter-report", places))
        self.path.chmod(0o755)

    def kept(self):
        return list(self.spool.iterdir())

    def close(self):
        self._folder.cleanup()


_POSTFIX_SERVICES = """
cleanup unix n - n - 0 cleanup
qmgr unix n - n 1 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
smtp unix - - n - - smtp
lmtp unix - - n - - lmtp
local unix - n n - - local
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """Takes mail on `port`, filters it, and sends everything, bounces too, to `transport`."""

    def __init__(self, placement, filter_port, return_port, transport, hook=None):
        needs("postfix", root=True)
        self._folder = open_folder()
        self.folder, self.port = Path(self._folder.name), free_port()
        for name in ("queue", "data"):
            (self.folder / name).mkdir()
        shutil.chown(self.folder / "data", "postfix")
        ports = {"10025": filter_port, "10026": return_port}
        ports["\nsmtp inet"] = f"\n127.0.0.1:{self.port} inet"
        snippet = shipped(f"postfix/{placement}.cf", ports)
        (self.folder / "master.cf").write_text(_POSTFIX_SERVICES + snippet)
        settings = {
            "compatibility_level": "3.6",
            "queue_directory": self.folder / "queue",
            "data_directory": self.folder / "data",
            "maillog_file": self.folder / "log",
            "maillog_file_prefixes": self.folder,
            "myhostname": "mx.example.org",
            "mydestination": "mx.example.org",
            "mynetworks": "127.0.0.1/32",
            "relay_domains": "example.org",
            "inet_interfaces": "127.0.0.1",
            "inet_protocols": "ipv4",
            "alias_maps": self._aliases(hook) if hook else "",
            "alias_database": "",
            "smtpd_peername_lookup": "no",
            "smtp_dns_support_level": "disabled",
            "smtp_host_lookup": "native",
            "default_transport": transport,
            "relay_transport": transport,
            "message_size_limit": 200_000,
            "in_flow_delay": 0,
            "minimal_backoff_time": "1s",
            "maximal_backoff_time": "1s",
            "queue_run_delay": "1s",
        }
        (self.folder / "main.cf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        for name in ("main.cf", "master.cf"):  # Postfix waits for a fresh file to settle
            os.utime(self.folder / name, (1e9, 1e9))
        if hook:
            subprocess.run(
                ["postalias", "-c", self.folder, hook.folder / "own/aliases"], check=True
            )
        self.command("postfix", "start")
        until(lambda: is_listening(self.port))

    @staticmethod
    def _aliases(hook):
        path = hook.folder / "own/aliases"
        path.parent.mkdir()
        path.write_text(shipped("postfix/nbfilter-aliases", {"/usr/local/bin": hook.folder}))
        for each in (path.parent, path):
            shutil.chown(each, "daemon")
        return f"hash:{path}"

    def command(self, program, *arguments):
        subprocess.run([program, "-c", self.folder, *arguments], check=True, capture_output=True)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def close(self):
        self.command("postfix", "abort")
        self._folder.cleanup()


class Dovecot:
    """Any user logs in with the password "secret". The user "full" is over quota."""

    def __init__(self, hook=None, certificate=None):
        needs("dovecot", root=True)
        self._folder = open_folder()
        self.folder = folder = Path(self._folder.name)
        self.imap_port, self.imaps_port, self.lmtp_port = free_port(), free_port(), free_port()
        for name in ("home", "sieve"):
            (folder / name).mkdir()
            shutil.chown(folder / name, "nobody")
        owner = f"{NOBODY.pw_uid}:{NOBODY.pw_gid}"
        (folder / "users").write_text(
            f"full@example.org::{owner}::{folder}/home/full::userdb_quota_rule=*:bytes=1\n"
        )
        identity, tls = f"uid={NOBODY.pw_uid} gid={NOBODY.pw_gid}", "ssl = no"
        if certificate:
            certificate.private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
            tls = f"ssl = yes\nssl_cert = <{folder}/tls.pem\nssl_key = <{folder}/tls.pem"
        config = f"""
            base_dir = {folder}/run
            state_dir = {folder}/state
            log_path = {folder}/log
            listen = 127.0.0.1
            protocols = imap lmtp
            {tls}
            auth_failure_delay = 0
            mail_location = maildir:~/Maildir
            mail_plugins = quota
            mail_fsync = never
            postmaster_address = postmaster@example.org
            plugin {{
              quota = maildir
              quota_grace = 0
            }}
            namespace inbox {{
              inbox = yes
              mailbox Junk {{
                auto = create
              }}
              mailbox Rubbish {{
                special_use = \\Trash
              }}
            }}
            passdb {{
              driver = static
              args = password=secret
            }}
            userdb {{
              driver = passwd-file
              args = {folder}/users
            }}
            userdb {{
              driver = static
              args = {identity} home={folder}/home/%n allow_all_users=yes
            }}
            service imap-login {{
              inet_listener imap {{
                port = {self.imap_port}
              }}
              inet_listener imaps {{
                port = {self.imaps_port if certificate else 0}
              }}
            }}
            service lmtp {{
              inet_listener lmtp {{
                port = {self.lmtp_port}
              }}
            }}
        """
        if hook:
            for script in (ROOT / "config/dovecot").glob("*.sieve"):
                shutil.copy(script, folder / "sieve")
            config += shipped(
                "dovecot/dovecot-2.3.conf",
                {
                    "/etc/dovecot/nbfilter": folder / "sieve",
                    "/usr/local/bin": hook.folder,
                    "= nbfilter-report": f"= {REPORTERS}",
                },
            )
        (folder / "dovecot.conf").write_text(config + "\n")
        self._process = subprocess.Popen(
            ["dovecot", "-F", "-c", folder / "dovecot.conf"],
            env=os.environ | {"DOVECOT_HOSTDOMAIN": "imap.example.org"},
        )
        until(lambda: self._process.poll() is not None or is_listening(self.lmtp_port))
        assert self._process.poll() is None

    def login(self, user):
        client = IMAPClient("127.0.0.1", self.imap_port, ssl=False, timeout=60)
        client.login(user, "secret")
        return client

    def close(self):
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._folder.cleanup()
