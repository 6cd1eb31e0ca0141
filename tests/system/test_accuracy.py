"""Guards against a loss of accuracy, on the public corpora."""

import json
from contextlib import closing

import numpy as np
import pytest

from nbfilter.evaluation.online import one_minus_roca, run_online
from tests.support import releases
from tests.support.accuracy import evasion, trials
from tests.support.daemon import run
from tests.support.messages import mail

pytestmark = pytest.mark.trial


def test_real_mail_flows_through_whole_and_is_tagged(daemon, sink, tmp_path):
    mixed = mail.shuffled("spamassassin")
    daemon.run("train", "--index", mail.write_index(tmp_path / "mail", mixed[:2000]))
    sent = [(label, mail.crlf(raw)) for label, raw in mixed[2000:3000]]
    with daemon.connect() as client:
        assert {client.send(raw)[:3] for _, raw in sent} == {"250"}
    assert [received.rest for received in sink.messages] == [raw for _, raw in sent]
    tagged = np.array([received.verdict == "spam" for received in sink.messages])
    is_spam = np.array([label == "spam" for label, _ in sent])
    assert tagged[is_spam].mean() >= 0.85
    assert tagged[~is_spam].mean() <= 0.01


def test_a_model_of_release_1_0_that_has_mostly_spam(redis, tmp_path):
    mixed, older = mail.shuffled("commercial"), releases.check_out("1.0", tmp_path)
    index = mail.write_index(tmp_path / "lessons", mixed[:600])
    run("train", "--index", index, "--redis", redis.url, **releases.variables_for(older))
    answers = releases.verdicts(mixed[600:1200], tmp_path / "new", redis, {})
    tagged = {
        label: np.mean([answer["verdict"] == "spam" for its, answer in answers if its == label])
        for label in ("spam", "ham")
    }
    assert tagged["spam"] >= 0.88
    assert tagged["ham"] <= 0.02


def test_spamassassin():
    results = trials.online("spamassassin")
    assert trials.misranked(results) <= 0.04
    spam, ham = trials.tagged_percent(results[1000:])
    assert spam >= 97
    assert ham <= 0.3
    assert trials.misranked(trials.online("spamassassin", "noisy")) <= 0.20
    assert trials.misranked(trials.online("spamassassin", "errors")) <= 0.25
    assert trials.after_ten_and_ten(draws=3) <= 3.5
    assert trials.junked_while_untrained(40, hams=300) == (100, 0)


def test_commercial():
    assert trials.misranked(trials.online("commercial")) <= 0.70


def test_modern_spam_is_tagged_by_a_young_model():
    spam, ham = trials.tagged_percent(
        list(run_online(trials.stream("erofs")[:600], "all", trials.DEFAULTS))[100:]
    )
    assert spam >= 90
    assert ham <= 0.5


def test_enron():
    summary = json.loads(run("evaluate", mail.corpus_index("enron"), "--json").stdout)
    assert summary["one_minus_roca_percent"] <= 0.044


def test_padding_does_not_pay_and_does_not_poison():
    chosen = "text around", "hidden text", "pitch seems hidden", "copied headers"
    chosen += ("pale 5-pixel words between",)
    given = evasion.trial("spamassassin", spams=40, hams=600, chosen=chosen)
    with closing(evasion.Checkout()) as nbfilter:
        figures = evasion.figures(nbfilter, given._replace(lessons=given.lessons[:1000]))
    assert figures["worst, as a share of plain"] >= 80
    assert figures["ham made long"] <= 5
    assert figures["ham once padded spam is taught"] <= 2


@pytest.mark.parametrize(("spam", "ham"), [(600, 600), (1000, 100), (100, 1000)])
def test_training_one_label_after_the_other_gives_a_good_model(redis, tmp_path, spam, ham):
    mixed = mail.shuffled("spamassassin")
    for label, count in ("spam", spam), ("ham", ham):
        lessons = [each for each in mixed[:5000] if each[0] == label][:count]
        run("train", "--index", mail.write_index(tmp_path / label, lessons), "--redis", redis.url)
    mail.write_index(tmp_path / "rest", mixed[5000:5600])
    files = [tmp_path / "rest" / str(number) for number in range(600)]
    lines = run("classify", "--json", *files, "--redis", redis.url).stdout.splitlines()
    scores = np.array([json.loads(line)["score"] for line in lines])
    is_spam = np.array([label == "spam" for label, _ in mixed[5000:5600]])
    assert one_minus_roca(scores[is_spam], scores[~is_spam]) < 0.5
    assert np.mean(scores[is_spam] > 2.2) > 0.7
    assert np.mean(scores[~is_spam] > 2.2) < (0.05 if ham == 100 else 0.01)  # 100 show few kinds


async def test_reports_work_at_once_and_one_user_cannot_spoil_the_site(services_with):
    engine = services_with()
    piles = await trials.sorted_by_the_site(engine)
    assert await trials.near_copies_follow(engine, piles["ham", "ham"][:40], "spam") >= 38
    assert await trials.near_copies_follow(engine, piles["spam", "spam"][:40], "ham") >= 38
    followed, issues = await trials.newsletters_follow(engine, piles)
    assert followed >= 0.6 * issues > 0
    figures = await trials.hostile_user(engine, piles)
    assert figures["victims spam for others"] <= 1
    assert figures["other ham spam for the reporter"] <= 45  # of 300, many from the same senders
    assert figures["of it taught the site"] >= 0.8 * figures["missed spam"]
    assert figures["its near copies spam for others"] >= 0.7 * figures["missed spam"]
    assert figures["taught once a second user agrees"] >= 16
