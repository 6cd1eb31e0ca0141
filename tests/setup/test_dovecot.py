"""What setup makes of a running Dovecot 2.3 with a site's own settings."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from nbfilter.cli.server.serve import shipped_files
from nbfilter.setup.changes import Changes, NotUnderstood, StepFailed
from nbfilter.setup.dovecot import Dovecot
from tests.support.servers import dovecot as servers

HOOK = Path("/usr/bin/nbfilter-report")
SIEVE = """
mail_access_groups = mail
plugin {
  sieve_after = /srv/last.sieve
  sieve_plugins = sieve_extprograms
  sieve_global_extensions = +vnd.dovecot.execute
  sieve_pipe_bin_dir = PIPES
  imapsieve_mailbox1_name = Archive
  imapsieve_mailbox1_before = file:/srv/archive.sieve
}
protocol imap {
  mail_plugins = $mail_plugins imap_quota
}
namespace inbox {
  prefix = INBOX.
  mailbox Junk {
    auto = no
  }
}
"""


def site(settings, users=("ann@example.org", "bob@example.net")):
    server = servers.Dovecot(settings=settings)
    owner = f"{servers.NOBODY.pw_uid}:{servers.NOBODY.pw_gid}"
    homes = {user: "/".join(reversed(user.split("@"))) for user in users}
    lines = [f"{user}::{owner}::{server.folder}/home/{homes[user]}::\n" for user in users]
    (server.folder / "users").write_text("".join(lines))
    return closing(server)


def looked_at(server):
    return Dovecot(server.folder / "dovecot.conf")


def connect(server, more=""):
    dovecot, made = looked_at(server), Changes(server.folder / "setup/journal")
    with made.all_or_nothing(print):
        made.make(dovecot, dovecot.files(shipped_files(), HOOK, more))
    return made


def test_the_sites_own_settings_and_spam_folder_stay_in_force(tmp_path):
    with site(SIEVE.replace("PIPES", str(tmp_path))) as server:
        config = server.folder / "dovecot.conf"
        before = config.read_text()
        looked_at(server).doveadm("mailbox", "create", "-u", "ann@example.org", "INBOX.Spam")
        pattern = f"{server.folder}/home/%d/%n/Maildir"
        assert looked_at(server).mailbox_options() == [
            "--maildirs",
            pattern,
            "--junk-folder",
            "Spam",
        ]
        assert not (server.folder / "home/example.net").exists()
        assert looked_at(server).takes_lmtp_at(str(server.lmtp_port))
        assert not looked_at(server).takes_lmtp_at("/run/cyrus/lmtp")

        with pytest.raises(StepFailed, match="no_such_setting"):
            connect(server, "no_such_setting = 1\n")
        assert (config.read_text(), list(tmp_path.iterdir())) == (before, [])

        made = connect(server)
        listing = subprocess.check_output(
            ["doveconf", "-c", config, "-f", "protocol=imap"], text=True
        )
        lines, ours = (
            [" ".join(line.split()) for line in listing.splitlines()],
            server.folder / "nbfilter",
        )
        assert not {
            "mail_access_groups = mail nbfilter-report",
            "mail_plugins = quota imap_quota imap_sieve",
            "sieve_after = /srv/last.sieve",
            f"sieve_after2 = {ours}/file-spam.sieve",
            "sieve_plugins = sieve_extprograms sieve_imapsieve",
            "sieve_global_extensions = +vnd.dovecot.execute +vnd.dovecot.pipe +special-use",
            f"sieve_pipe_bin_dir = {tmp_path}",
            "imapsieve_mailbox1_name = Archive",
            "imapsieve_mailbox2_name = INBOX.Spam",
            "imapsieve_mailbox3_from = INBOX.Spam",
        } - set(lines)
        assert (tmp_path / HOOK.name).readlink() == HOOK
        assert 'fileinto :create "INBOX.Spam"' in (ours / "file-spam.sieve").read_text()
        again = looked_at(server)
        assert all(again.read(k) == v for k, v in again.files(shipped_files(), HOOK, "").items())

        config.write_text(config.read_text() + "login_greeting = Hello\n")
        made.undo([again])
        assert (config.read_text(), ours.exists()) == (before + "login_greeting = Hello\n", False)


@pytest.mark.parametrize(
    "settings", ["mail_location = sdbox:~/dbox", "mail_plugins = zlib"], ids=["dbox", "compressed"]
)
def test_other_kinds_of_mailbox_are_left_to_doveadm(settings):
    with site(settings) as server:
        looked_at(server).doveadm("mailbox", "create", "-u", "ann@example.org", "Work")
        assert looked_at(server).mailbox_options() == ["--doveadm"]


def test_users_that_dovecot_cannot_list_are_found_by_their_maildirs():
    with site("", users=()) as server:
        with pytest.raises(NotUnderstood, match="no user yet"):
            looked_at(server).mailbox_options()
        looked_at(server).doveadm("mailbox", "create", "-u", "ann", "Work")
        server.set_script("ann", "discard;")
        dovecot = looked_at(server)
        assert dovecot.mailbox_options() == ["--maildirs", f"{server.folder}/home/%n/Maildir"]
        assert dovecot.script_of(dovecot.users[0]) == "discard;"


def test_missing_packages_are_named(tmp_path):
    servers.needs("doveconf")
    (tmp_path / "dovecot.conf").write_text(f"ssl = no\nmail_plugin_dir = {tmp_path}\n")
    with pytest.raises(NotUnderstood, match="apt install dovecot-sieve"):
        Dovecot(tmp_path / "dovecot.conf").check(needs_lmtp=True)
