"""A private Dovecot that loads the very files in config/, with its own paths and group."""

import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from imapclient import IMAPClient

from tests.support.basics import ROOT, free_port, is_listening, until
from tests.support.servers.mail_servers import (
    NOBODY,
    REPORTERS,
    needs,
    open_folder,
    recipes,
    shipped,
)


class Dovecot:
    """Any user logs in with the password "secret". The user "full" is over quota.

    `settings` are the site's own, which Dovecot reads before the shipped file.
    """

    def __init__(self, hook=None, settings=""):
        needs("dovecot", root=True)
        self._folder = open_folder()
        self.folder = folder = Path(self._folder.name)
        self.imap_port, self.lmtp_port = free_port(), free_port()
        (folder / "home").mkdir()
        shutil.chown(folder / "home", "nobody")
        owner = f"{NOBODY.pw_uid}:{NOBODY.pw_gid}"
        (folder / "users").write_text(
            f"full@example.org::{owner}::{folder}/home/full::userdb_quota_rule=*:bytes=1\n"
        )
        identity = f"uid={NOBODY.pw_uid} gid={NOBODY.pw_gid}"
        config = f"""
            base_dir = {folder}/run
            state_dir = {folder}/state
            log_path = {folder}/log
            listen = 127.0.0.1
            protocols = imap lmtp
            ssl = no
            auth_failure_delay = 0
            mail_location = maildir:~/Maildir
            mail_plugins = quota
            mail_fsync = never
            postmaster_address = postmaster@example.org
            plugin {{
              quota = maildir
              quota_grace = 0
            }}
            !include /usr/share/dovecot/conf.d/15-mailboxes.conf
            !include /usr/share/dovecot/conf.d/90-sieve.conf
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
                port = 0
              }}
            }}
            service lmtp {{
              inet_listener lmtp {{
                port = {self.lmtp_port}
              }}
            }}
            {settings}
        """
        (folder / "dovecot.conf").write_text(config + "\n")
        if hook:
            self._install(hook)
        self._process = subprocess.Popen(
            ["dovecot", "-F", "-c", folder / "dovecot.conf"],
            env=os.environ | {"DOVECOT_HOSTDOMAIN": "imap.example.org"},
        )
        ports = self.imap_port, self.lmtp_port
        until(lambda: self._process.poll() is not None or all(map(is_listening, ports)))
        assert self._process.poll() is None

    def _install(self, hook):
        """Add the shipped files, and compile the scripts with the manual's command."""
        scripts, config = self.folder / "sieve", self.folder / "dovecot.conf"
        scripts.mkdir()
        for script in (ROOT / "config/dovecot").glob("*.sieve"):
            shutil.copy(script, scripts)
        places = {
            "/etc/dovecot/nbfilter": scripts,
            "/usr/local/bin": hook.folder,
            " nbfilter-report": f" {REPORTERS}",
        }
        config.write_text(config.read_text() + shipped("dovecot/dovecot-2.3.conf", places))
        (commands,) = recipes("postfix.md", "5. Connect Dovecot")
        arguments = re.search(r"(?m)^sievec (.*) /etc/dovecot/nbfilter$", commands)[1]
        subprocess.run(["sievec", "-c", config, *shlex.split(arguments), scripts], check=True)

    def set_script(self, user, text):
        """Give a user a Sieve script of their own."""
        home = self.folder / "home" / user.partition("@")[0]
        home.mkdir(exist_ok=True)
        (home / ".dovecot.sieve").write_text(text)
        shutil.chown(home, "nobody")

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def login(self, user):
        client = IMAPClient("127.0.0.1", self.imap_port, ssl=False, timeout=60)
        client.login(user, "secret")
        return client

    def close(self):
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._folder.cleanup()
