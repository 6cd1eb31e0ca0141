"""What setup makes of Postfix's settings, as the real postconf reads and writes them."""

import os
import shutil
import subprocess

import pytest

from nbfilter.settings.endpoints import Endpoint
from nbfilter.setup.changes import Changes, NotUnderstood
from nbfilter.setup.postfix import Postfix
from tests.support.servers.mail_servers import needs

DOOR, OURS = Endpoint.parse("127.0.0.1:10027", "milter"), "inet:127.0.0.1:10027"
PROXY = Endpoint.parse("127.0.0.1:10025", "smtp")
SMTP = "smtp inet n - y - - smtpd"
LMTP = "lmtp unix - - y - - lmtp"
DKIM = "inet:localhost:8891"
VIRTUAL = "virtual_mailbox_domains = example.org\nvirtual_transport = "


class Unstarted(Postfix):
    def __init__(self, folder, main="", master=SMTP):
        needs("postconf", "postmap")
        super().__init__(folder)
        self.folder = folder
        (folder / "main.cf").write_text(f"myhostname = mx.example.org\n{main}\n")
        (folder / "master.cf").write_text(f"{master}\n{LMTP}\n")
        self._age()

    def _age(self):
        for name in "main.cf", "master.cf":  # Postfix waits for a fresh file to settle
            os.utime(self.folder / name, (1e9, 1e9))

    def write(self, values):
        for key, value in values.items():
            super().write({key: value})
            self._age()

    def put_in_force(self):
        pass

    def connect(self, shadow=False, renew=False):
        made = Changes(self.folder / "state/journal")
        with made.all_or_nothing(pytest.fail):
            made.make(self, self.with_milter(DOOR, shadow, renew))
        return made

    def lists(self):
        """The milters of each SMTP server."""
        servers = [each for each in self.services if each.program == "smtpd"]
        return [self.value("smtpd_milters", each).replace(" ", "") for each in servers]


@pytest.mark.parametrize(
    ("main", "master", "lists"),
    [
        ("", SMTP, [OURS]),
        (f"dkim = {DKIM}\nsmtpd_milters = $dkim", SMTP, [f"{DKIM},{OURS}"]),
        ("milter_protocol = 2", SMTP, [f"{{{OURS},protocol=6}}"]),
        ("", f"{SMTP} -o smtpd_milters={DKIM}", [f"{DKIM},{OURS}"]),
        (
            "",
            f"{SMTP} -o {{ smtpd_milters = unix:a {{ {DKIM}, default_action = accept }} }}",
            [f"unix:a,{{{DKIM},default_action=accept}},{OURS}"],
        ),
        (
            "",
            "smtp inet n - y - 1 postscreen\nsmtpd pass - - y - - smtpd -o smtpd_milters=",
            [OURS],
        ),
        (
            "",
            f"{SMTP}\n587 inet n - y - - smtpd -o smtpd_milters={DKIM}\n"
            "465 inet n - y - - smtpd -o smtpd_milters=",
            [OURS, f"{DKIM},{OURS}", ""],
        ),
        (
            f"content_filter = smtp:[127.0.0.1]:10024\nsmtpd_milters = {DKIM}",
            f"{SMTP}\n127.0.0.1:10025 inet n - y - - smtpd -o content_filter=",
            [f"{DKIM},{OURS}", DKIM],
        ),
    ],
    ids="none variable old own braces postscreen submission amavis".split(),
)
def test_mail_meets_our_milter_once_and_undoing_restores_the_lists(tmp_path, main, master, lists):
    postfix = Unstarted(tmp_path, main, master)
    postfix.check_placement(PROXY)
    before = postfix.lists(), (tmp_path / "main.cf").read_text()
    made = postfix.connect()
    assert postfix.lists() == lists
    assert postfix.with_milter(DOOR, shadow=False, renew=False) == {}
    made.undo([postfix])
    after = [each.replace(",{", "{") for each in postfix.lists()]
    assert after == [each.replace(",{", "{") for each in before[0]]
    assert (tmp_path / "main.cf").read_text() == before[1]


@pytest.mark.parametrize("entry", ["inet:localhost:10027", f"{{ {OURS}, default_action=accept }}"])
def test_an_entry_made_by_hand_is_recognised(tmp_path, entry):
    postfix = Unstarted(tmp_path, f"smtpd_milters = {entry} {DKIM}")
    assert postfix.with_milter(DOOR, shadow=True, renew=False) == {}
    assert postfix.with_milter(DOOR, False, renew=True) == {"smtpd_milters": f"{OURS} {DKIM}"}


def test_shadow_mode_lets_mail_pass_and_undoing_keeps_a_later_milter(tmp_path):
    postfix = Unstarted(tmp_path, f"smtpd_milters = {DKIM}")
    postfix.connect(shadow=True)
    assert postfix.milters()[1].startswith(f"{{{OURS},default_action=accept,")
    postfix.write({"smtpd_milters": f"{postfix.read('smtpd_milters')} unix:later"})
    made = postfix.connect(renew=True)
    assert postfix.milters() == [DKIM, OURS, "unix:later"]
    postfix.write({"smtpd_milters": f"unix:first {postfix.read('smtpd_milters')}"})
    made.undo([postfix])
    assert postfix.milters() == ["unix:first", DKIM, "unix:later"]


@pytest.mark.parametrize(
    ("main", "master", "said"),
    [
        ("", f"{SMTP} -o content_filter=nbfilter:[127.0.0.1]:10025", "remove-the-proxy"),
        ("", f"{SMTP} -o smtpd_proxy_filter=127.0.0.1:10025", "remove-the-proxy"),
        ("virtual_transport = nbfilter:inet:127.0.0.1:10025", SMTP, "remove-the-proxy"),
        ("", f"{SMTP} -o smtpd_proxy_filter=127.0.0.1:10024", "smtpd_proxy_filter"),
        ("smtpd_milter_maps = static:DISABLE", SMTP, "smtpd_milter_maps"),
        ("receive_override_options = no_milters", SMTP, "no_milters"),
        ("", "10026 inet n - y - - smtpd", "port 25"),
    ],
)
def test_a_placement_that_a_milter_does_not_fit_is_refused(tmp_path, main, master, said):
    with pytest.raises(NotUnderstood, match=said):
        Unstarted(tmp_path, main, master).check_placement(PROXY)


@pytest.mark.parametrize(
    ("main", "ways"),
    [
        ("", []),
        (f"{VIRTUAL}lmtp:unix:private/d", [("lmtp", "/var/spool/postfix/private/d")]),
        (f"{VIRTUAL}lmtp:inet:localhost:2424", [("lmtp", "2424")]),
        (f"{VIRTUAL}lmtp:[127.0.0.1]", [("lmtp", "24")]),
        (f"{VIRTUAL}lmtp:inet:imap.example.org:24", [("lmtp", "")]),
        (f"{VIRTUAL}dovecot", [("lda", "")]),
        (f"{VIRTUAL}virtual", [(None, "")]),
        ("mailbox_transport = lmtp:unix:/run/d", [("lmtp", "/run/d")]),
        ("local_transport = lmtp:unix:/run/d", [("lmtp", "/run/d")]),
        ('mailbox_command = /usr/lib/dovecot/deliver -f "$SENDER"', [("lda", "")]),
        ('mailbox_command = procmail -a "$EXTENSION"', [(None, "")]),
    ],
)
def test_the_way_of_delivery(tmp_path, main, ways):
    lda = "dovecot unix - n n - - pipe user=vmail argv=/usr/lib/dovecot/dovecot-lda -d ${recipient}"
    found = Unstarted(tmp_path, main, f"{SMTP}\n{lda}").deliveries()
    assert [(each.protocol, each.address) for each in found] == ways


def test_only_peoples_mail_goes_through_dovecot(tmp_path):
    uids = {"root": 0, "www": 999, "ann": 1000, "bob": 59999, "homeless": 1001, "nobody": 65534}
    (tmp_path / "passwd").write_text("".join(f"{n} {n}:x:{u}:1000:::\n" for n, u in uids.items()))
    table = Unstarted(tmp_path).delivery_through_dovecot(["homeless"])["mailbox_transport_maps"]
    table = table.replace("unix:passwd.byname", f"texthash:{tmp_path}/passwd")
    os.utime(tmp_path / "passwd", (1e9, 1e9))
    command = [shutil.which("postmap"), "-c", tmp_path, "-q", "-", table]
    found = subprocess.check_output(command, input="\n".join(uids) + "\n", text=True)
    assert [line.split()[0] for line in found.splitlines()] == ["ann", "bob"]


def test_domains_and_aliases_come_from_text_tables(tmp_path):
    (tmp_path / "domains").write_text("# Ours.\nexample.net OK\nExample.org OK\n")
    (tmp_path / "virtual").write_text("ann@example.org ann@example.org\n@example.org a@b.example\n")
    os.utime(tmp_path / "virtual", (1e9, 1e9))
    postfix = Unstarted(
        tmp_path,
        f"virtual_mailbox_domains = hash:{tmp_path}/domains, mysql:/etc/x.cf, example.com\n"
        f"virtual_alias_maps = texthash:{tmp_path}/virtual",
    )
    assert postfix.domains("virtual_mailbox_domains") == [
        "example.org",
        "example.com",
        "example.net",
    ]
    assert postfix.text_tables("virtual_alias_maps") == [tmp_path / "virtual"]
    assert [postfix.forwards(f"{n}@example.org", False) for n in ("ann", "bob")] == [False, True]
