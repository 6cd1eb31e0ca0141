"""From a bare Debian to a trained filter and back, with the package and under a real systemd.

Installing is dear, so one machine goes through it all: first with Postfix and Dovecot just as they
install, and then as a site with virtual users, Sieve rules and another filter.
"""

import json
import re

import pytest

from tests.support.basics import until
from tests.support.messages import mail
from tests.support.servers.debian import RELEASES, Debian, package
from tests.support.servers.mail_servers import recipes

pytestmark = pytest.mark.trial

MESSAGES = 2000
SETTINGS = "/etc/nbfilter/nbfilter.toml"
DAEMON = "systemctl show --property MainPID --value nbfilter"
ALL_OF_ETC = "cd /etc; find . -printf '%p %m %u %g %l\\n' -type f -exec md5sum {} + | sort"
API = 'curl -fsS -H "Authorization: Bearer $(cat /var/lib/nbfilter/token)" http://127.0.0.1:8725/v1'
IMAP = "curl -fsS --user {user}:secret imap://127.0.0.1/{folder} --request '{command}'"
SITES_SIEVE = {
    "bookworm": "plugin {\n  sieve_after = /srv/last.sieve\n}\n",
    "trixie": "sieve_script last {\n  type = after\n  path = /srv/last.sieve\n}\n",
}
FILING = 'require ["fileinto", "mailbox"]; if header :is "Subject" "X" {fileinto :create "X";}'


def send(machine, recipient, raw):
    command = f"curl -sS smtp://127.0.0.1 --mail-from a@far.example --mail-rcpt {recipient} -T -"
    machine.shell(command, stdin=raw.decode())


def about(subject, body="Shall we meet at noon?"):
    return mail.message(body, subject)


def folders(machine, user, raw):
    """Where the user has this message, once it has come."""
    message_id = re.search(rb"(?im)^Message-ID: *(\S+)", raw)[1].decode()
    folder = re.compile(r"(?m)^mailbox: (.*)")
    search = f"doveadm fetch -u {user} mailbox header message-id '{message_id}'"
    return folder.findall(machine.watch(search, folder))


def delivered(machine, user, raw, recipient=None):
    send(machine, recipient or user, raw)
    return folders(machine, user, raw)


def move_newest(machine, user, folder, target):
    machine.shell(IMAP.format(user=user, folder=folder, command=f"MOVE * {target}"))


def reports(machine):
    lines = machine.shell("journalctl -o cat -u nbfilter").splitlines()
    return [line for line in lines if "event=report " in line]


def lessons(machine):
    return json.loads(machine.shell("nbfilter stats --json"))["messages"]


def install(machine):
    servers = machine.shell("postconf -n; doveconf -n")
    machine.install(package())
    assert machine.shell("postconf -n; doveconf -n") == servers
    enabled = machine.shell("systemctl list-unit-files --state enabled --no-legend 'nbfilter*'")
    assert re.findall(r"nbfilter\S*", enabled) == ["nbfilter.service"]
    assert machine.shell(f"stat -c '%a %U %G' {SETTINGS}") == "640 root nbfilter\n"
    assert SETTINGS in machine.shell("dpkg-query -W -f '${Conffiles}' nbfilter")
    assert "every user's mailbox" in machine.shell("zcat /usr/share/man/man1/nbfilter-sync.1.gz")
    completed = machine.shell(
        "bash -c '. /usr/share/bash-completion/completions/nbfilter; "
        "COMP_WORDS=(nbfilter doc) COMP_CWORD=1; _nbfilter_completion $0; echo $COMPREPLY' "
        "nbfilter"
    )
    assert completed == "doctor\n"


def connect_a_bare_machine_and_undo_it(machine):
    machine.shell(
        "useradd -m ann; echo ann:secret | chpasswd; systemctl mask nbfilter-backup.timer"
    )
    before = machine.shell(ALL_OF_ETC)
    refused = machine.shell("postconf home_mailbox=Maildir/; nbfilter setup --yes", status=1)
    assert "Nothing was changed. Read docs/postfix.md#by-hand" in refused
    machine.shell("postconf -X home_mailbox")
    assert "Have Postfix deliver" in machine.shell("nbfilter setup --dry-run")
    assert "were rolled back" in machine.shell("nbfilter setup --yes", status=1)
    assert machine.shell(ALL_OF_ETC) == before

    machine.shell("systemctl unmask nbfilter-backup.timer")
    before = machine.shell(ALL_OF_ETC)
    _, setup = recipes("postfix.md", "Set up")[0].splitlines()
    assert "reached Junk of ann" in machine.shell(f"{setup} --yes")
    assert machine.shell("doveadm search -u ann all") == ""
    machine.shell("useradd -m late")
    assert delivered(machine, "late", about("Test", mail.GTUBE), "late+a@mx.example.org") == [
        "Junk"
    ]
    assert delivered(machine, "ann", about("Lunch"), "ann@mx.example.org") == ["INBOX"]
    send(machine, "postmaster@mx.example.org", about("For root"))
    machine.watch("cat /var/mail/root", "Subject: For root")
    move_newest(machine, "ann", "INBOX", "Junk")
    assert "ann@mx.example.org" in until(lambda: reports(machine))[0]
    machine.shell("systemctl start nbfilter-sync; nbfilter forget --user ann@mx.example.org")

    machine.shell("nbfilter setup --undo --yes")
    accounts = re.compile(r".*\./(g?shadow|passwd|group|sub[ug]id).*\n")
    assert accounts.sub("", machine.shell(ALL_OF_ETC)) == accounts.sub("", before)
    assert delivered(machine, "ann", about("Tea", mail.GTUBE), "ann@mx.example.org") == ["INBOX"]


def connect_a_site_in_shadow_mode_and_leave_that(machine):
    machine.add_virtual_users(
        mail.shuffled("spamassassin")[:MESSAGES], SITES_SIEVE[machine.release]
    )
    (machine.root / "srv/last.sieve").write_text(FILING.replace("X", "Sitewide"))
    own = machine.root / "var/vmail/example.org/user2/.dovecot.sieve"
    own.write_text(FILING.replace("X", "Personal"))
    other = "{inet:127.0.0.1:11332,default_action=accept}"
    machine.shell(f"postconf 'smtpd_milters={other}'; echo '# Mine.\nspam_at = 0.8' >>{SETTINGS}")
    servers = machine.shell("postconf -n; doveconf -n")

    said = machine.shell("nbfilter setup --yes")
    assert f"Found {MESSAGES:,} messages in 10 mailboxes" in said
    assert re.search(r"it tagged \d+ of \d+ spam", said)
    assert "http://127.0.0.1:8725/, and its token is in /var/lib/nbfilter/token" in said
    assert f"{other}, {{inet:127.0.0.1:10027,default_action=accept" in machine.shell("postconf -n")
    assert delivered(machine, "user1@example.org", about("Shadowed", mail.GTUBE)) == ["INBOX"]

    machine.shell(re.search("nbfilter setup --no-shadow", said)[0] + " --yes")
    assert machine.shell("postconf -h smtpd_milters") == f"{other}, inet:127.0.0.1:10027\n"
    settings = machine.shell(f"cat {SETTINGS}")
    for line in "# Mine.", "verify_senders = true", 'aliases_file = "/etc/postfix/virtual"':
        assert line in settings.splitlines()
    return servers


def filter_report_and_retract(machine):
    ann, bob, carol = (f"user{number}@example.org" for number in (1, 2, 3))
    unseen = mail.shuffled("spamassassin")[MESSAGES:]
    for label, folder in ("spam", "Junk"), ("ham", "INBOX"):
        raw = next(raw for each, raw in unseen if each == label and raw.isascii())
        assert delivered(machine, ann, mail.crlf(raw), "sales@example.org") == [folder]
    for rule in "Personal", "Sitewide":
        assert delivered(machine, bob, about(rule)) == [rule]

    wave = about("The minutes", "I wrote a patch for the list: http://minutes.example/patch")
    assert [delivered(machine, user, wave) for user in (ann, carol)] == [["INBOX"]] * 2
    earlier = len(reports(machine))
    move_newest(machine, ann, "INBOX", "Junk")
    (report,) = until(lambda: reports(machine)[earlier:])
    assert ann in report
    mail_id = re.search(r" id=(\w+)", report)[1]
    machine.shell(f"{API}/waves/{mail_id}/retract --request POST")
    until(lambda: folders(machine, carol, wave) == ["Junk"])
    move_newest(machine, ann, "Junk", "INBOX")
    until(lambda: any("label=ham" in line for line in reports(machine)[earlier:]))

    machine.shell("systemctl start nbfilter-sync nbfilter-backup nbfilter-report")
    machine.watch("journalctl -u nbfilter-sync", "messages in 10 mailboxes")
    assert len(list((machine.root / "var/backups/nbfilter").iterdir())) == 1
    timers = machine.shell("systemctl list-timers --no-legend 'nbfilter*'")
    assert set(re.findall(r"nbfilter-(\w+)\.timer", timers)) == {"sync", "backup", "report"}


def log_who_changed_what(machine):
    machine.shell("nbfilter rules")
    machine.shell("nbfilter token --for @example.org --redis redis://:secret@127.0.0.1:1", status=1)
    machine.shell("SUDO_USER=ann nbfilter block @pest.example --for @example.org")
    (search,) = recipes("hosting.md", "Who changed what")
    logged = machine.watch(search, 'by=ann line="block @pest.example --for @example.org"')
    assert 'by=0 line="token --for @example.org --redis URL"' in logged
    assert "line=rules" not in logged


def upgrade_remove_and_purge(machine, servers):
    learned, daemon, etc = lessons(machine), machine.shell(DAEMON), machine.shell(ALL_OF_ETC)
    machine.install(package())
    assert machine.shell(DAEMON) not in (daemon, "0\n")
    assert "nothing was changed" in machine.shell("nbfilter setup")
    assert (lessons(machine), machine.shell(ALL_OF_ETC)) == (learned, etc)
    assert "spam_at = 0.8" in machine.shell("nbfilter config")
    machine.watch("systemctl show --property SubState nbfilter-retract", "running")
    assert delivered(machine, "user4@example.org", about("Upgraded", mail.GTUBE)) == ["Junk"]

    machine.shell("postconf smtpd_banner=Later; apt-get remove --yes nbfilter")
    assert machine.shell("postconf -n; doveconf -n") == re.sub(
        "(?<=smtpd_banner = ).*", "Later", servers
    )
    assert delivered(machine, "user4@example.org", about("Removed", mail.GTUBE)) == ["INBOX"]
    assert machine.shell(DAEMON) == "0\n"
    assert not (machine.root / "usr/lib/nbfilter").exists()
    machine.shell(f"test -s {SETTINGS} -a -d /var/lib/nbfilter/redis")
    machine.shell("apt-get purge --yes nbfilter; rm -r /var/backups/nbfilter")
    left = "find /etc /var/lib /var/spool /usr -name '*nbfilter*'"
    assert machine.shell(left) == ""


@pytest.mark.parametrize("release", RELEASES)
def test_from_a_bare_machine_to_a_trained_filter_and_back(release):
    with Debian(release) as machine:
        install(machine)
        connect_a_bare_machine_and_undo_it(machine)
        servers = connect_a_site_in_shadow_mode_and_leave_that(machine)
        filter_report_and_retract(machine)
        log_who_changed_what(machine)
        upgrade_remove_and_purge(machine, servers)
