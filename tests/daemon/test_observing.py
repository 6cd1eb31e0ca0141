"""Logs, metrics, alert rules and units."""

import json
import os
import re
import shlex
import subprocess
import sys

from nbfilter.metrics import COUNTED_BY_DOOR, COUNTERS, GAUGES
from tests.support.basics import ROOT, until
from tests.support.messages import mail
from tests.support.servers.mail_servers import needs


def test_a_message_and_a_report_each_log_one_line(start, sink):
    daemon = start(summary_seconds=0.5).teach_samples()
    daemon.send(mail.NEW_SPAM, to=["a@example.org", "b@example.org"])
    daemon.report("ham", id=sink.messages[0].id, user="A@example.org")
    (line,) = until(lambda: daemon.events("message"))
    stages = {f"{stage}_ms" for stage in ("receive", "read", "score", "relay")}
    assert all(line.pop(name) > 0 for name in {*stages, "score"})
    assert line == {
        "time": line["time"],
        "level": "info",
        "event": "message",
        "id": sink.messages[0].id,
        "door": "smtp",
        "reason": "model",
        "client": "127.0.0.1",
        "sender": "someone@example.net",
        "from": "rewards@gift-cards.example",
        "recipients": "a@example.org,b@example.org",
        "message_id": "<sample13@gift-cards.example>",
        "size": len(mail.NEW_SPAM),
        "verdict": "spam",
        "action": "tagged",
        "reply": "250 2.0.0 Stored",
    }
    report = daemon.events("report")[-1]
    assert (report["id"], report["user"], report["result"]) == (
        line["id"],
        "a@example.org",
        "learned",
    )
    assert "congratulations" not in daemon.log_file.read_text().lower()
    until(lambda: [summary for summary in daemon.events("summary") if summary.get("verdicts_spam")])

    metrics = daemon.metrics()
    assert metrics['nbfilter_verdicts_total{verdict="spam"}'] == 1
    assert metrics['nbfilter_verdicts_total{verdict="ham"}'] == 0
    assert metrics['nbfilter_corrections_total{mistake="false_positive"}'] == 1
    assert metrics['nbfilter_stage_seconds_count{stage="score"}'] == 1
    assert metrics["nbfilter_model_spam_messages"] == 12


def test_a_senders_text_stays_one_value_and_journald_gets_a_priority(tmp_path):
    hostile = 'a b"\nlevel=error \\ \x1b[0m\u2028é'
    program = (
        "import sys; from nbfilter import log; log.configure('logfmt');"
        "log.event('message', 'warning', sender=sys.argv[1], long='x' * 9000, none=None, empty='')"
    )
    with (tmp_path / "journal").open("w") as journal:
        stream = "{0.st_dev}:{0.st_ino}".format(os.fstat(journal.fileno()))
        variables = os.environ | {"JOURNAL_STREAM": stream}
        subprocess.run(
            [sys.executable, "-c", program, hostile], stderr=journal, env=variables, check=True
        )
    (line,) = (tmp_path / "journal").read_text().splitlines()
    assert (line.isascii(), line.isprintable(), len(line) < 600) == (True, True, True)
    assert [pair.partition("=")[0] for pair in shlex.split(line)] == [
        "<4>level",
        "event",
        "sender",
        "long",
        "empty",
    ]
    assert json.loads(re.search(r'sender=(".*") long', line)[1]) == hostile


def test_the_manual_lists_every_event_and_metric():
    manual = (ROOT / "docs/reference.md").read_text()
    source = "".join(path.read_text() for path in (ROOT / "nbfilter").rglob("*.py"))
    events = set(re.findall(r'\bevent\(\s*"(\w+)"', source))
    assert len(events) > 10
    names = [
        *events,
        *(f"nbfilter_door_{n}_total" for n in COUNTED_BY_DOOR),
        *(f"nbfilter_{n}_total" for n in COUNTERS),
        *(f"nbfilter_{n}" for n in GAUGES),
    ]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_promtool_accepts_the_metrics_and_the_rules_fire(daemon):
    needs("promtool")
    exposition = daemon.request("GET", "/metrics", token=None)[1]
    rules = ROOT / "config/prometheus/alerts.yml"
    cases = ROOT / "tests/daemon/alert_cases.yml"
    for arguments in ["check", "metrics"], ["check", "rules", rules], ["test", "rules", cases]:
        done = subprocess.run(
            ["promtool", *arguments], input=exposition, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert [
        name for name in re.findall(r"nbfilter_\w+", rules.read_text()) if name not in exposition
    ] == []


def test_the_units_are_valid_and_hardened():
    needs("systemd-analyze")
    units = [
        path
        for path in (ROOT / "systemd").iterdir()
        if path.suffix in (".service", ".socket", ".timer")
    ]
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (verified.returncode, "nbfilter" in verified.stderr) == (0, False), verified.stderr
    for service in (ROOT / "systemd").glob("*.service"):
        most = 25 if service.stem == "nbfilter-retract" else 20  # it becomes each mailbox's owner
        command = ["systemd-analyze", "security", "--offline=true", f"--threshold={most}", service]
        assert subprocess.run(command, capture_output=True).returncode == 0
