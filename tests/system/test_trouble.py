"""Trouble with Redis or the next hop shows in the log, metrics, history and overview."""

import json
import random

import psutil
import pytest

from tests.support.basics import free_port, until
from tests.support.clients.doors import ask_rspamd, ask_spamd, spamd_request
from tests.support.clients.smtp import Client, send
from tests.support.messages import mail
from tests.support.servers.mail_servers import Postfix, needs
from tests.support.servers.sink import DROP, Sink


def get(daemon, path, **query):
    status, answer = daemon.request("GET", f"/v1/{path}", **query)
    assert status == 200, answer
    return answer


def listed(daemon, *fields, **query):
    """The earliest first."""
    found = get(daemon, "messages", **query)["messages"]
    return [tuple(each[field] for field in fields) for each in reversed(found)]


def setbacks(daemon):
    return {(s["stage"], s["code"]): s["count"] for s in get(daemon, "overview")["next_hop"]}


@pytest.fixture
def site(start, keep, sink):
    """Postfix, nbfilter before its queue, Postfix again, and then the sink."""
    needs("postfix", root=True)
    back = free_port()
    daemon = start(next_hop=f"smtp://127.0.0.1:{back}").teach_samples()
    postfix = keep(Postfix("before-queue", daemon.port, back, f"smtp:[127.0.0.1]:{sink.port}"))
    postfix.return_port = back
    return daemon, postfix


def test_an_outage_and_rescued_mail_behind_postfix(site, redis, sink):
    daemon, postfix = site
    dice = random.Random(1)
    for _ in range(5):
        assert send(postfix.port, mail.crlf(mail.near_copy(mail.NEW_SPAM, dice)))[:3] == "250"
    until(lambda: len(sink.messages) == 5)
    tagged = listed(daemon, "id", verdict="spam")
    before = [daemon.report("ham", id=mail_id)["before"]["verdict"] for (mail_id,) in tagged]
    assert (len(before), set(before) == {"spam"}) == (5, False)
    assert get(daemon, "overview")["false_positive"] == 5
    assert daemon.metrics()['nbfilter_corrections_total{mistake="false_positive"}'] == 5

    redis.kill()
    for _ in range(3):
        assert send(postfix.port, mail.crlf(mail.near_copy(mail.NEW_HAM, dice)))[:3] == "250"
    status, answer = daemon.request("GET", "/v1/overview")
    assert (status, daemon.metrics()["nbfilter_unscored_waiting"]) == (503, 3)
    assert "mail passes unscored. Unscored so far, and to be counted then: 3." in answer["error"]
    assert "mail passes unscored" in daemon.run("overview", status=1).stderr
    redis.start()
    until(lambda: daemon.metrics()["nbfilter_unscored_waiting"] == 0)
    assert listed(daemon, "action", verdict="unscored") == [("relayed",)] * 3
    totals = get(daemon, "overview")
    assert (totals["messages"], totals["trouble"]) == (8, ["3 messages were not scored."])
    assert json.loads(daemon.run("overview", "--json").stdout) == totals


def test_a_postfix_that_defers_refuses_or_freezes(site):
    daemon, postfix = site
    service = f"127.0.0.1:{postfix.return_port}/inet"

    def answer_with(*options):
        postfix.command("postconf", "-P", *[f"{service}/{option}" for option in options])
        postfix.command("postfix", "stop")
        postfix.command("postfix", "start")
        return send(postfix.port, mail.NEW_HAM)

    assert answer_with("queue_minfree=9000000000000000000")[:3] == "452"
    assert send(postfix.port, mail.NEW_HAM)[:3] == "452"
    assert get(daemon, "overview")["deferred"] == 1
    assert answer_with("queue_minfree=0", "smtpd_data_restrictions=reject")[:3] == "554"

    logged = [(line["stage"], line["reply"][:3]) for line in daemon.events("next_hop")]
    assert logged == [("mail", "452"), ("mail", "452"), ("data", "554")]
    metrics = daemon.metrics()
    assert metrics['nbfilter_next_hop_deferrals_total{stage="mail"}'] == 2
    assert metrics['nbfilter_next_hop_refusals_total{stage="data"}'] == 1
    history = listed(daemon, "sender", "action", "reply")
    assert [(sender, action, reply[:3]) for sender, action, reply in history] == [
        ("someone@example.net", "deferred", "452"),
        ("someone@example.net", "refused", "554"),
    ]
    assert setbacks(daemon) == {("mail", 452): 2, ("data", 554): 1}
    assert get(daemon, "overview")["deferred"] == 0
    assert "answered 452 to MAIL 2 times, so the mail was deferred" in daemon.run("overview").stdout
    assert "WARN  next hop: 3 of 3 attempts" in daemon.run("doctor", status=1).stdout

    master = psutil.Process(int((postfix.folder / "queue/pid/master.pid").read_text()))
    master.suspend()  # first, so that it neither starts nor reaps a child meanwhile
    children = master.children()
    for process in children:
        process.suspend()
    try:
        worst = until(
            lambda: [f for f in get(daemon, "doctor")["findings"] if f["grade"] == "fail"]
        )
    finally:
        for process in master, *children:
            process.resume()
    assert "did not answer in 1.5 s" in worst[0]["text"]


def test_every_stage_of_the_next_hop_leaves_its_trace(daemon, sink):
    cases = [
        ("connect", "554 No service", ("mail", None)),
        ("MAIL", "550 5.7.1 No", ("mail", 550)),
        ("RCPT", "450 4.2.0 Later", ("rcpt", 450)),
        ("RCPT", "550 5.1.1 Nobody", ("rcpt", 550)),
        ("RCPT", DROP, ("rcpt", None)),
        ("DATA", "451 4.3.0 Later", ("data", 451)),
        ("dot", "552 5.3.4 Too large", ("data", 552)),
        ("dot", DROP, ("data", None)),
    ]
    told = []
    for number, (stage, outcome, _) in enumerate(cases):
        sink.at(stage, outcome)
        told.append(daemon.send(mail.message(f"Case {number}"), sender=f"s{number}@example.net"))
    assert setbacks(daemon) == {setback: 1 for *_, setback in cases}
    assert listed(daemon, "reply") == [(reply,) for reply in told]
    assert len(daemon.events("next_hop")) == len(cases)
    counted = [value for name, value in daemon.metrics().items() if "_next_hop_" in name]
    assert sum(counted) == len(cases)
    totals = get(daemon, "overview")
    assert (totals["messages"], totals["deferred"], totals["verdicts"]["unscored"]) == (3, 5, 0)
    (first,), *_ = listed(daemon, "id")
    assert "did not take this message" in get(daemon, f"messages/{first}")["sentence"]


def test_a_recipient_whom_lmtp_defers_is_listed_until_the_mail_gets_through(start, keep):
    sink, port = keep(Sink(lmtp=True)), free_port()
    daemon = start(listen=f"lmtp://127.0.0.1:{port}", next_hop=sink.url)
    sink.script = lambda stage, line: (
        "452 4.2.2 Full" if stage == "dot" and b"full" in line else None
    )
    with Client(port) as client:
        client.ask("LHLO mx.example.org")
        client.send(mail.NEW_HAM, to=["you@example.org", "full@example.org"])
        assert client.reply() == "452 4.2.2 Full"
        assert listed(daemon, "recipients", action="deferred") == [(["full@example.org"],)]
        assert (setbacks(daemon), get(daemon, "overview")["deferred"]) == ({("data", 452): 1}, 1)
        sink.at(None, None)
        assert client.send(mail.NEW_HAM, to=["full@example.org"])[:3] == "250"
    assert get(daemon, "overview")["deferred"] == 0


def test_mail_that_passes_any_door_unscored_is_counted_and_listed(start, keep, redis, sink):
    milter, spamd, rspamd = free_port(), free_port(), free_port()
    doors = {"milter": milter, "spamd": spamd, "rspamd": rspamd}
    addresses = {name: f"127.0.0.1:{port}" for name, port in doors.items()}
    daemon = start(workers=2, max_message_bytes=100_000, **addresses)
    postfix = keep(Postfix("milter", milter, None, f"smtp:[127.0.0.1]:{sink.port}"))
    redis.kill()
    for raw in mail.NEW_HAM, mail.message(("x" * 70 + "\n") * 2000):
        assert send(postfix.port, raw)[:3] == "250"
        assert b"EX_OK" in ask_spamd(spamd, spamd_request("CHECK", raw))
        assert ask_rspamd(rspamd, "/checkv2", raw)[0] == 200
    assert daemon.send(mail.NEW_HAM)[:3] == "250"
    assert daemon.metrics()['nbfilter_verdicts_total{verdict="unscored"}'] == 7
    redis.start()
    until(lambda: daemon.metrics()["nbfilter_unscored_waiting"] == 0)
    assert get(daemon, "overview")["verdicts"]["unscored"] == 7
    assert sorted(listed(daemon, "reason")) == [("over_limit",)] * 3 + [("unavailable",)] * 4
