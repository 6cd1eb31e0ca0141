"""The Rspamd door, asked by rspamc and by clients that send other things than rspamc does."""

import http.client
import json
import re

import pytest
import zstandard

from nbfilter.doors.wrong_tokens import MAX_WRONG_TOKENS
from tests.support.basics import until
from tests.support.clients.doors import FORGED, ask_rspamd, connect, rest_of
from tests.support.daemon import TOKEN
from tests.support.messages import mail
from tests.support.servers.other_servers import rspamc

PUBLIC_KEY = "fg8uwtce9sta43sdwzddb11iez5thcskiufj4ug8esyfniqq5iiy"


def scan(site, raw, *options):
    done = rspamc(site.rspamd_port, "--json", *options, stdin=raw)
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def test_rspamc_gets_the_verdict_its_parts_and_its_id(site):
    for raw, action in (mail.NEW_SPAM, "add header"), (mail.NEW_HAM, "no action"):
        expected = site.classify(raw)
        for answer in (scan(site, raw), scan(site, raw, "--compressed")):
            assert (answer["action"], answer["is_skipped"]) == (action, False)
            total = sum(symbol["score"] for symbol in answer["symbols"].values())
            assert [answer["score"], total] == pytest.approx([expected["score"]] * 2, abs=0.001)
            symbol = answer["symbols"][f"NBFILTER_{expected['verdict'].upper()}"]
            assert symbol["options"] == [f"id={expected['id']}", "reason=model"]
    shown = rspamc(site.rspamd_port, stdin=mail.NEW_SPAM).stdout
    assert b"Action: add header\nSpam: true" in shown
    assert b"X-Spam: yes" in rspamc(site.rspamd_port, "--mime", stdin=mail.NEW_SPAM).stdout


def test_the_envelope_decides_whose_verdict_it_is_and_whether_to_reject(site):
    def action(*options):
        return scan(site, mail.NEW_SPAM, *options)["action"]

    site.use(reject_at=0.9)
    site.report("ham", mail.NEW_SPAM, user="fan@example.org")
    envelope = "-i", "192.0.2.7", "-F", "<a@example.net>", "--header", "Queue-Id=4XYZ"
    assert action(*envelope, "-r", "<b@example.org>", "-r", "c@example.org") == "reject"
    line = site.logged("message", door="rspamd", queue_id="4XYZ")
    assert (line["client"], line["sender"]) == ("192.0.2.7", "a@example.net")
    assert sorted(line["recipients"].split(",")) == ["b@example.org", "c@example.org"]
    assert action("-r", "fan@example.org") == action("-d", "fan@example.org") == "no action"
    assert action("-r", "fan@example.org", "-r", "b@example.org") == "add header"
    assert action("-d", "b@example.org", "-u", "b@example.org") == "add header"
    assert scan(site, mail.NEW_SPAM, "-u", "logged-in")["is_skipped"]


def test_harakas_deliver_to_is_not_a_delivery(site):
    def answer(*more, to="b@example.org"):
        session = "IP: 192.0.2.7", "Helo: far.example.net", "From: a@example.net", "Queue-Id: 5A.1"
        headers = *session, f"Rcpt: {to}", f"Deliver-To: {to}", *more
        return ask_rspamd(site.rspamd_port, "/checkv2", mail.NEW_SPAM, *headers)[1]

    site.use(reject_at=0.9)
    assert answer()["action"] == "reject"
    assert answer(to="postmaster@example.org")["action"] == "add header"
    assert answer("User: a@example.net")["is_skipped"]
    at_delivery = "-d", "b@example.org", "-r", "b@example.org"
    assert scan(site, mail.NEW_SPAM, *at_delivery)["action"] == "add header"


def test_forged_headers_are_named_as_they_are_spelled(site):
    raw = (
        b"X-NBFilter: ham\r\n" * 2000
        + FORGED
        + mail.crlf(mail.NEW_HAM)
        + b"X-SPAM-FLAG: in the body\r\n"
    )
    removed = scan(site, raw)["milter"]["remove_headers"]
    assert removed == {"X-NBFilter": 0, "x-spam-FLAG ": 0, "X-Spam-Status": 0}


def test_in_shadow_mode_there_is_no_action_and_only_our_own_header(site):
    site.use(shadow=True, reject_at=0.9)
    answer = scan(site, FORGED + mail.crlf(mail.NEW_SPAM))
    assert (answer["action"], answer["score"]) == ("no action", 0)
    assert [list(edit) for edit in answer["milter"].values()] == [["X-NBFilter"]] * 2
    assert answer["milter"]["add_headers"]["X-NBFilter"].startswith("spam;")


def test_learning_needs_a_token_and_means_what_a_report_means(site):
    def learn(*options):
        done = rspamc(site.rspamd_port, *options, stdin=raw)
        return done.returncode, done.stdout.decode()

    raw = mail.message("a lesson through rspamc")
    report_token = (site.data_dir / "report-token").read_text().strip()
    for cause, options in (
        ("missing password", ["learn_spam"]),
        ("missing password", ["-P", "wrong", "learn_ham"]),
        ("only learn for a user", [f"--password={report_token}", "learn_spam"]),
        ("login name", ["-P", TOKEN, "-d", "<>", "learn_spam"]),
    ):
        status, shown = learn(*options)
        assert status == 1
        assert cause in shown
    assert site.report("forget", raw)["result"] == "unknown"

    for result in ("learned", "unchanged"):
        status, shown = learn("-P", TOKEN, "learn_spam")
        assert (status, "success = true" in shown, result in shown) == (0, True, True)
    assert "relabelled" in learn("-P", TOKEN, "--compressed", "learn_ham")[1]
    assert site.report("forget", raw)["result"] == "forgotten"

    for option in ("-d", "-u", "-r"):
        assert (
            learn(f"--password={report_token}", option, "pupil@example.org", "learn_spam")[0] == 0
        )
        assert site.report("forget", raw, user="pupil@example.org")["result"] == "forgotten"
    assert ask_rspamd(site.rspamd_port, f"/learnham?password={TOKEN}", raw)[1]["success"]
    assert site.report("forget", raw)["result"] == "forgotten"
    assert learn("-P", TOKEN, "-f", "11", "fuzzy_add")[0] == 0
    assert learn("-P", TOKEN, "-f", "13", "fuzzy_del")[0] == 0
    assert site.report("forget", raw)["result"] == "unknown"
    assert TOKEN not in site.log_file.read_text()


@pytest.mark.parametrize("path", ["/learnspam", "/fuzzyadd", "/checkv2"])
def test_a_short_password_cannot_be_guessed(young, path):
    daemon = young(token="short", trusted_networks=["127.0.0.1/32"])

    def status(password, client):
        headers = f"Password: {password}", f"X-Forwarded-For: {client}"
        return ask_rspamd(daemon.rspamd_port, path, mail.NEW_SPAM, *headers, source="127.0.0.2")[0]

    guesses = [status(f"guess{number}", "192.0.2.1") for number in range(MAX_WRONG_TOKENS + 1)]
    assert guesses == [403] * MAX_WRONG_TOKENS + [429]
    assert status("short", "192.0.2.1") == 429
    assert status("short", "192.0.2.2") == 200
    until(lambda: len(daemon.events("login_failed")) == MAX_WRONG_TOKENS)


def test_any_new_token_can_follow_an_option(young):
    folder = young().data_dir
    assert re.fullmatch(r"[0-9a-f]{32,}\n", (folder / "report-token").read_text())


def test_ping_chunks_many_recipients_and_a_connection_that_is_used_again(site, keep):
    link = keep(http.client.HTTPConnection("127.0.0.1", site.rspamd_port, timeout=60))
    for _ in range(2):
        link.putrequest("POST", "/checkv2")
        link.putheader("Transfer-Encoding", "chunked")
        for number in range(1000):
            link.putheader("Rcpt", f"user{number}@example.org")
        link.endheaders(iter([mail.NEW_SPAM[:50], mail.NEW_SPAM[50:]]), encode_chunked=True)
        response = link.getresponse()
        assert (json.load(response)["action"], response.will_close) == ("add header", False)
    link.request("GET", "/ping")
    assert link.getresponse().read() == b"pong\r\n"


def test_bytes_that_are_not_text_in_the_envelope_do_no_harm(site):
    headers = [f"{name}: a\udcff@b" for name in ("From", "Rcpt", "IP", "Queue-Id", "Helo")]
    raw = mail.NEW_HAM.replace(b"Message-ID: <", b"Message-ID: <\xff")
    assert ask_rspamd(site.rspamd_port, "/checkv2", raw, *headers)[1]["action"] == "no action"


def test_what_is_malformed_or_not_supported_is_said(site):
    packed = zstandard.compress(mail.NEW_HAM)
    for status, cause, request in (
        (404, "are supported", ("/checkv3", b"x")),
        (400, "send the message as the body", ("/checkv2", b"", "File: message.eml")),
        (415, "only compression", ("/checkv2", b"x", "Content-Encoding: gzip")),
        (400, "zstd frame", ("/checkv2", b"plain text", "Compression: zstd")),
        (400, "zstd frame", ("/checkv2", packed[:-3], "Compression: zstd")),
        (400, "zstd frame", ("/checkv2", packed * 2, "Compression: zstd")),
        (400, "binary data", ("/learnspam", b"%PDF-1.4\x00", f"Password: {TOKEN}")),
    ):
        got, answer = ask_rspamd(site.rspamd_port, *request)
        assert (got, cause in answer["error"]) == (status, True), answer
    link = connect(site.rspamd_port)
    link.sendall(b"CHECK RSPAMC/1.3\r\nContent-length: 1\r\n\r\nx")
    assert rest_of(link).startswith(b"HTTP/1.0 400")
    assert rspamc(site.rspamd_port, "--key", PUBLIC_KEY, stdin=mail.NEW_HAM).returncode == 1
    site.logged("refusal", door="rspamd", cause="encryption is not supported")
