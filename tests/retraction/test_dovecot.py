"""`retract` on a real Dovecot that has the shipped Sieve scripts and hook."""

import fcntl
import itertools
import os
import socket
from contextlib import closing
from datetime import datetime
from functools import partial

import pytest

from nbfilter.errors import StoreUnavailable
from nbfilter.retraction.imap import MovableImap
from nbfilter.retraction.run import retract_wave
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.store.users import ledgers
from tests.support.basics import free_port, until
from tests.support.clients.smtp import send
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.retracting import Site, phish, stamped
from tests.support.servers.dovecot import Dovecot
from tests.support.servers.dovecot_store import DovecotStore
from tests.support.servers.mail_servers import Hook, Postfix, needs

ANN, BOB = "ann@example.org", "bob@example.org"
WAYS = ["maildirs", "doveadm", "imap"]


@pytest.fixture
def delivering(start, keep, authority, tmp_path):
    """Postfix, an untrained nbfilter that tags nothing, and Dovecot with a master user."""
    needs("postfix", "dovecot", "curl", root=True)
    back = free_port()
    daemon = start(next_hop=f"smtp://127.0.0.1:{back}", login_domain="example.org")
    hook = keep(Hook(daemon))
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(hook.folder / "tls.pem")
    (hook.folder / "masters").write_text("master:{PLAIN}secret\n")
    settings = f"""
        ssl = yes
        ssl_cert = <{hook.folder}/tls.pem
        ssl_key = <{hook.folder}/tls.pem
        passdb {{
          driver = passwd-file
          master = yes
          args = {hook.folder}/masters
        }}
    """
    dovecot = keep(Dovecot(hook, settings))
    transport = f"lmtp:inet:127.0.0.1:{dovecot.lmtp_port}"
    return daemon, hook, dovecot, keep(Postfix("before-queue", daemon.port, back, transport, hook))


def held(imap, *folders):
    """The flags of each message, by folder."""
    found = {}
    for folder in folders or ("INBOX", "Junk"):
        imap.select_folder(folder, readonly=True)
        for flags in imap.get_flags(imap.search()).values():
            found.setdefault(folder, []).append(set(flags) - {b"\\Recent"})
    return found


def move(imap, source, target):
    imap.select_folder(source)
    imap.move(imap.search(), target)


@pytest.mark.trial
def test_a_wave_is_taken_back_and_only_users_own_moves_count(delivering, tmp_path):
    for way in WAYS:
        take_back_a_wave(way, *delivering, tmp_path / "ca.pem")


def take_back_a_wave(way, daemon, hook, dovecot, postfix, ca_file):
    """Each way has its own users and bait, so that all can share the servers."""
    users = [f"{name}-{way}@example.org" for name in ("ann", "bob", "cy", "di")]
    ann_at, bob_at, cy_at, di_at = users
    options = [f"--user={user}" for user in users] + {
        "maildirs": ["--maildirs", f"{dovecot.folder}/home/%n/Maildir"],
        "doveadm": ["--doveadm", "--dovecot-config", dovecot.folder / "dovecot.conf"],
        "imap": ["--imap", f"imap://master@127.0.0.1:{dovecot.imap_port}"],
    }[way]
    login = {"NBFILTER_IMAP_PASSWORD": "secret", "SSL_CERT_FILE": ca_file}

    def command(*words):
        return daemon.run(*words, *options, **login if way == "imap" else {}).stdout

    def reports():
        until(lambda: not hook.kept())
        found = [each for each in daemon.events("report") if each.get("user") in users]
        return [(e["user"], e["label"]) for e in found if e["result"] in ("learned", "relabelled")]

    ann, bob, cy, di = clients = [dovecot.login(user) for user in users]
    for user, imap in zip(users, clients, strict=True):
        send(
            postfix.port, phish(user).replace(b"example.com", f"{way}.example".encode()), to=[user]
        )
        until(lambda imap=imap: held(imap) == {"INBOX": [set()]})
    bob.create_folder("Büro")
    move(bob, "INBOX", "Büro")
    bob.select_folder("Büro")
    bob.add_flags([1], ["\\Seen", "\\Flagged", "$Work", "later"])
    bobs = held(bob, "Büro")["Büro"]
    move(ann, "INBOX", "Junk")
    until(lambda: reports() == [(ann_at, "spam")])
    wave = daemon.events("report")[-1]["id"]

    assert command("retract", wave).endswith(
        f"Moved 3 of 4 copies to Junk.\nAlready read by: {bob_at}\n"
    )
    assert held(bob, "Büro", "Junk") == {"Junk": bobs}
    assert [held(imap) for imap in (ann, cy, di)] == [{"Junk": [set()]}] * 3
    assert reports() == [(ann_at, "spam")]
    assert "Learned 0 spam and 0 ham; 0 relabelled" in command("sync")

    move(cy, "Junk", "INBOX")
    until(lambda: reports() == [(ann_at, "spam"), (cy_at, "ham")])
    assert "Moved 2 of 2 copies back." in command("retract", wave, "--undo")
    assert held(bob, "Büro", "Junk") == {"Büro": bobs}
    assert (held(ann), held(di)) == ({"Junk": [set()]}, {"INBOX": [set()]})
    assert reports() == [(ann_at, "spam"), (cy_at, "ham")]

    spool = os.open(hook.spool, os.O_RDONLY)
    fcntl.flock(spool, fcntl.LOCK_EX)  # all that follows waits in the spool
    assert "Moved 2 of 3 copies to Junk." in command("retract", wave)
    command("retract", wave, "--undo")
    move(di, "INBOX", "Junk")
    assert len(hook.kept()) == (5 if way == "imap" else 1)  # doveadm loads no Sieve plugin
    os.close(spool)
    assert reports() == [(ann_at, "spam"), (cy_at, "ham"), (di_at, "spam")]
    assert "Error" not in dovecot.log()


def logged_in(dovecot, user):
    client = dovecot.login(user)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as `connect` does
    return client


def site_on(dovecot, redis, user=ANN):
    return Site(
        redis, lambda: [MovableImap(user, partial(logged_in, dovecot), FolderRoles(), 10**6)]
    )


def test_the_folder_that_the_server_marks_is_junk_and_else_one_is_made(redis, keep):
    settings = """
        namespace inbox {
          prefix = INBOX.
          mailbox Junk {
            auto = no
          }
          mailbox Unwanted {
            special_use = \\Junk
          }
        }
    """
    dovecot = keep(Dovecot(settings=settings))
    for user, own, junk in (ANN, ["Spam", "Unwanted"], "Unwanted"), (BOB, [], "Junk"):
        site, raw = site_on(dovecot, redis, user), phish(user)
        with dovecot.login(user) as imap:
            for name in own:
                imap.create_folder(f"INBOX.{name}")
            imap.append("INBOX", mail.delivered(raw))  # as from a door that writes no stamp
            site.retract(site.passed(raw, user.partition("@")[0]))
            assert list(held(imap, "INBOX", f"INBOX.{junk}")) == [f"INBOX.{junk}"]
            assert own or [name for *_, name in imap.list_sub_folders()] == ["INBOX.Junk"]


def test_a_second_run_does_not_touch_a_mailbox_while_one_is_at_work(redis, keep, monkeypatch):
    async def during_another_run(services):
        async with services.store.moves.turn().held():
            await retract_wave(services, mail_id, site.mailboxes())

    dovecot = keep(Dovecot())
    site, raw, imap = site_on(dovecot, redis), phish("ann"), logged_in(dovecot, ANN)
    mail_id = site.passed(raw, "ann")
    imap.append("INBOX", stamped(raw))
    monkeypatch.setattr(ledgers, "LONGEST_WAIT_SECONDS", 0)
    with pytest.raises(StoreUnavailable, match="another retract"):
        site.do(during_another_run)
    assert held(imap) == {"INBOX": [set()]}
    assert site.retract(mail_id) == {"ann": "moved"}


def test_every_store_is_reached_and_a_failing_mailbox_stops_no_other(redis, keep, authority):
    kinds, raw = ["mdbox", "sdbox"], phish("all")
    dovecot = keep(DovecotStore(authority, kinds))
    clients = [dovecot.new_user(kind, kind) for kind in kinds]
    for imap in clients:
        imap.append("INBOX", stamped(raw), ["$Work"], datetime(2001, 1, 1))
    mail_id = Site(redis, None).passed(raw, "absent", *kinds)
    users = [f"--user={name}@example.org" for name in ("absent", *kinds)]
    options = "--doveadm", "--dovecot-config", dovecot.folder / "dovecot.conf", "--redis", redis.url
    said = run("retract", mail_id, *options, *users, status=1)
    assert "warning: absent@example.org: " in said.stderr
    assert "absent@example.org  FAILED\n" in said.stdout
    assert list(map(held, clients)) == [{"Junk": [{b"$Work"}]}] * 2
    run("retract", mail_id, *options, "--undo")
    assert list(map(held, clients)) == [{"INBOX": [{b"$Work"}]}] * 2


def test_a_copy_that_the_server_refuses_leaves_the_original_and_no_note(redis, keep):
    dovecot, user = (
        keep(Dovecot(settings="imap_capability = IMAP4rev1 UIDPLUS")),
        "full@example.org",
    )
    site, raw, imap = site_on(dovecot, redis, user), phish("full"), dovecot.login(user)
    assert held(imap) == {}
    (dovecot.folder / "home/full/Maildir/new/1.host").write_bytes(stamped(raw))
    (failure,) = site.summary(site.passed(raw, "full")).failures
    assert "OVERQUOTA" in failure
    assert held(imap) == {"INBOX": [set()]}
    assert site.do(lambda services: services.store.moves.of(services.model_of(user))) == {}


@pytest.mark.trial
@pytest.mark.parametrize("has", ["MOVE UIDPLUS", "UIDPLUS", ""])
def test_a_kill_at_any_step_loses_and_doubles_nothing_even_without_move(redis, has):
    with closing(Dovecot(settings=f"imap_capability = IMAP4rev1 {has}")) as dovecot:
        site, raw, imap = site_on(dovecot, redis), phish("ann"), logged_in(dovecot, ANN)
        mail_id = site.passed(raw, "ann")

        def shown():
            kept = {
                name: [f for f in each if b"\\Deleted" not in f]
                for name, each in held(imap).items()
            }
            return {name: flags for name, flags in kept.items() if flags}

        imap.append("INBOX", stamped(raw), ["$Work"])
        imap.append("INBOX", mail.NEW_HAM, ["\\Deleted", "mine"])
        turning = [(False, True), (True, False)] if has == "UIDPLUS" else []
        for killed_undo, then_undo in [(False, False), (True, True), *turning]:
            for step in itertools.count():
                if killed_undo:
                    site.retract(mail_id)
                was_killed = site.is_killed_at(step, mail_id, killed_undo)
                if not then_undo:
                    site.retract(mail_id)
                    assert shown() == {"Junk": [{b"$Work"}]}, step
                site.retract(mail_id, undo=True)
                assert shown() == {"INBOX": [{b"$Work"}]}, step
                if not was_killed:
                    break
            assert step >= 2
        assert {b"\\Deleted", b"mine"} in held(imap)["INBOX"]
