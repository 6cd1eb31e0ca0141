"""A stolen account at each door that knows its login: Postfix with Dovecot's SASL, and Rspamd's."""

import base64
import json
import re
import subprocess

import pytest

from tests.support.basics import free_port, until
from tests.support.clients import smtp
from tests.support.clients.doors import ask_rspamd
from tests.support.clients.milter import MilterClient
from tests.support.daemon import COMMAND, environment
from tests.support.messages import mail
from tests.support.servers.dovecot import Dovecot
from tests.support.servers.mail_servers import Postfix, recipes

ANN = "ann@example.org"
PAUSED = "451 4.7.1 Sending from this account is paused, please contact your postmaster"


@pytest.fixture(scope="module")
def sasl():
    """Postfix's settings for logins by Dovecot."""
    port = free_port()
    listener = f"service auth {{\n inet_listener {{\n port = {port}\n }}\n}}"
    dovecot = Dovecot(settings=f"disable_plaintext_auth = no\n{listener}")
    yield {
        "smtpd_sasl_auth_enable": "yes",
        "smtpd_sasl_type": "dovecot",
        "smtpd_sasl_path": f"inet:127.0.0.1:{port}",
    }
    dovecot.close()


def submit(postfix, raws, login=ANN):
    """The replies. Each message has its own recipient."""
    with smtp.Client(postfix.port) as client:
        client.ask("EHLO laptop.example")
        if login:
            secret = base64.b64encode(f"\0{login}\0secret".encode()).decode()
            assert client.ask(f"AUTH PLAIN {secret}").startswith("235")
        return [
            client.send(raw, sender=ANN, to=[f"victim{number}@example.org"])
            for number, raw in enumerate(raws)
        ]


def queue(postfix):
    listing = subprocess.check_output(["postqueue", "-c", postfix.folder, "-j"])
    return [json.loads(line)["queue_name"] for line in listing.splitlines()]


def follow_advice(text, daemon, postfix):
    """Run the commands in the manual or in the notes of a release, as they stand."""
    commands = re.findall(r"nbfilter (?:brakes --held|release) .*", text)
    script = "\n".join([f'nbfilter() {{ {" ".join(COMMAND)} "$@"; }}', *commands])
    variables = environment(NBFILTER_CONFIG=daemon.config, MAIL_CONFIG=postfix.folder)
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=variables, check=True)
    postfix.command("postqueue", "-f")


@pytest.mark.trial
def test_the_milter_holds_a_stolen_accounts_mail_for_all_machines(start, sink, keep, sasl):
    port, other_port = free_port(), free_port()
    limits = {"brake": "hold", "brake_spams": 3}
    daemon = start(milter=f"127.0.0.1:{port}", workers=2, **limits).teach_samples()
    other = start(rspamd=f"127.0.0.1:{other_port}", **limits)
    postfix = keep(Postfix("milter", port, None, f"smtp:[127.0.0.1]:{sink.port}", settings=sasl))

    def at_the_other_machine(raw):
        _, answer = ask_rspamd(other_port, "/checkv2", raw, "User: Ann@example.org", "Rcpt: a@b.c")
        assert "add_headers" not in answer["milter"]
        return answer["action"], answer["messages"].get("smtp_message")

    assert at_the_other_machine(mail.gtube()) == ("no action", None)
    replies = submit(postfix, [*[mail.gtube() for _ in range(4)], mail.NEW_HAM])
    assert {each[:3] for each in replies} == {"250"}
    until(lambda: queue(postfix) == ["hold"] * 3)
    assert len(sink.messages) == 2
    assert not any(re.search(rb"(?i)x-spam|nbfilter", each.data) for each in sink.messages)
    assert at_the_other_machine(mail.message()) == ("soft reject", PAUSED.split(" ", 2)[2])

    (event,) = daemon.events("braked") + other.events("braked")
    assert (event["login"], event["limit"], event["action"]) == (ANN, "spams", "held")
    assert other.metrics()["nbfilter_braked_logins"] == 1
    assert daemon.metrics()['nbfilter_outgoing_total{verdict="spam"}'] == 4
    until(lambda: other.request("GET", "/v1/overview")[1]["outgoing"]["stopped"] == 4)
    totals = other.request("GET", "/v1/overview")[1]
    assert (totals["messages"], totals["outgoing"]) == (0, {"sent": 3, "spam": 3, "stopped": 4})
    found = other.request("GET", "/v1/messages", q=f"outgoing {ANN}", action="held")[1]
    assert [each["login"] for each in found["messages"]] == [ANN] * 3
    assert f"{ANN} is braked" in other.run("overview").stdout
    assert f"{ANN} is braked" in other.run("doctor", status=1).stdout
    assert "4 spams in an hour passed brake_spams" in other.run("brakes").stdout

    follow_advice(*recipes("waves.md", "Brake a stolen account"), other, postfix)
    until(lambda: queue(postfix) == [])
    assert [each.data.endswith(mail.NEW_HAM[-50:]) for each in sink.messages[2:]] == [True]
    submit(postfix, [mail.message()])
    until(lambda: len(sink.messages) == 4)
    assert daemon.metrics()["nbfilter_braked_logins"] == 0


@pytest.mark.parametrize(
    "placement", ["before-queue", pytest.param("after-queue", marks=pytest.mark.trial)]
)
def test_the_proxy_knows_a_login_by_postfixs_header(start, sink, keep, sasl, placement):
    back = free_port()
    daemon = start(next_hop=f"smtp://127.0.0.1:{back}", brake="hold", brake_spams=1)
    settings = sasl | {"smtpd_sasl_authenticated_header": "yes"}
    onward = f"smtp:[127.0.0.1]:{sink.port}"
    postfix = keep(Postfix(placement, daemon.port, back, onward, settings=settings))
    submit(postfix, [mail.gtube()])
    (sent,) = until(lambda: sink.messages)
    assert not re.search(rb"(?i)x-spam|nbfilter", sent.data)
    forged = re.search(rb"Received:[^:]*Authenticated sender.*?\r\n(?=\S)", sent.data, re.S)[0]
    submit(postfix, [forged + mail.gtube()], login=None)
    until(lambda: sink.messages[1:])
    assert b"X-Spam-Flag: YES" in sink.messages[1].data

    (reply,) = submit(postfix, [mail.gtube()])
    if placement == "before-queue":
        assert reply == PAUSED
    else:
        until(lambda: postfix.log().count("account is paused") > 1)
        until(lambda: postfix.command("postsuper", "-h", "ALL") or queue(postfix) == ["hold"])
    (braked,) = daemon.request("GET", "/v1/brakes")[1]["braked"]
    assert (braked["login"], braked["stopped"]) == (ANN, 1)
    status, released = daemon.request("POST", f"/v1/brakes/{ANN}/release")
    assert (status, released["held"]) == (200, int(placement == "after-queue"))
    follow_advice("\n".join(released["notes"]), daemon, postfix)
    assert (queue(postfix), len(sink.messages)) == ([], 2)
    assert daemon.request("POST", f"/v1/brakes/{ANN}/release")[0] == 400


def test_no_limit_of_a_door_is_a_way_round_the_brake(start):
    port, rspamd = free_port(), free_port()
    doors = {"milter": f"127.0.0.1:{port}", "rspamd": f"127.0.0.1:{rspamd}"}
    start(brake="defer", brake_recipients=3, max_recipients=2, max_message_bytes=2000, **doors)
    large, login = mail.message("word " * 1000), f"{{auth_authen}}\0{ANN}\0".encode()
    with MilterClient(port) as client:
        to = [f"{name}@far.example" for name in "abc"]
        assert client.send(large, to=to, macros=login).reply == "continue"
        assert client.send(mail.message(), macros=login).reply == PAUSED
        assert client.send(large, macros=login).reply == PAUSED
        assert client.send(large).reply == "continue"
    assert ask_rspamd(rspamd, "/checkv2", large, f"User: {ANN}")[1]["action"] == "soft reject"
