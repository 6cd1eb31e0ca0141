"""What the scorer must and must not make of padding, hidden text, senders and older models."""

import random

import numpy as np
import pytest

from nbfilter.classifier.features import HAM, SPAM, Features
from nbfilter.classifier.lessons.doubts import is_doubtful
from nbfilter.classifier.lessons.lesson import OPERATOR
from nbfilter.classifier.lessons.table import Table
from nbfilter.classifier.memory import HASH_KEY
from nbfilter.classifier.scoring.verdict import decide
from nbfilter.classifier.scoring.weighted import analyse
from nbfilter.mail.reading import read
from nbfilter.settings.schema import Settings
from tests.support.messages import mail

SETTINGS = Settings(authserv_ids=("mx.example.org",))
GOOD_WORDS = [f"good{number}" for number in range(600)]
BAD_WORDS = [f"bad{number}" for number in range(150)]


class Site:
    """A model of made-up mail, and one user's."""

    def __init__(self, lessons=60):
        self.table, self.own, self.dice = Table(), Table(), random.Random(1)
        for _ in range(lessons):
            self.teach(self.message(self.good()), "ham")
            self.teach(self.message(self.bad()), "spam")

    def good(self, count=80):
        return " ".join(self.dice.choices(GOOD_WORDS, k=count))

    def bad(self, count=50):
        return " ".join(self.dice.choices(BAD_WORDS, k=count))

    def message(self, text, sender=None, dmarc=None, make=mail.message):
        sender = sender or f"x@{self.dice.randbytes(6).hex()}.example"
        results = f"Authentication-Results: mx.example.org; dmarc={dmarc}\r\n" if dmarc else ""
        return results.encode() + make(text).replace(b"someone@example.net", sender.encode())

    def features(self, raw):
        return Features.of(read(raw, SETTINGS), HASH_KEY)

    def teach(self, raw, label, table=None):
        return (table or self.table).revise((), OPERATOR, label, self.features(raw))

    def verdict(self, raw, for_user=False):
        features = self.features(raw)
        own = self.own.peek(features) if for_user else None
        return decide(read(raw, SETTINGS), features, self.table.peek(features), own, SETTINGS)

    def score(self, *given, **more):
        return self.verdict(self.message(*given, **more)).score


@pytest.fixture
def site():
    return Site()


@pytest.mark.parametrize(("before", "after"), [(300, 0), (0, 300), (4000, 4000)])
def test_a_pitch_counts_wherever_it_stands(site, before, after):
    padded = site.verdict(site.message(f"{site.good(before)} {site.bad()} {site.good(after)}"))
    assert padded.score > 1 > -2 > site.score(site.good(before + after))
    assert sum(part.weight for part in padded.parts) == pytest.approx(padded.score)
    assert "passage" in dict(padded.parts) or not before


def test_a_good_sender_may_pass_a_spam_on_and_nobody_else_can_do_so_in_their_name(site):
    colleague, note = "ann@partner.example", f"{site.good(150)} {site.bad(150)}"
    usual = b"Received: from out.partner.example ([192.0.2.1])\r\nX-Mailer: Mutt\r\n"
    bulk = b"Received: from unknown (HELO vps.cheap.test [203.0.113.9])\r\nX-Priority: 1 (top)\r\n"
    for _ in range(30):
        site.teach(usual + site.message(site.good(), colleague), "ham")
        site.teach(bulk + site.message(site.bad(150)), "spam")

    def parts(raw):
        return dict(site.verdict(raw).parts)

    passed_on = site.verdict(usual + site.message(note, colleague))
    assert passed_on.score < 0 < -dict(passed_on.parts)["known_sender"]
    assert sum(part.weight for part in passed_on.parts) == pytest.approx(passed_on.score)
    for forged in (
        usual + site.message(note),
        bulk + site.message(note, colleague),
        site.message(note, colleague, "fail", make=lambda text: usual + mail.message(text)),
        usual + site.message(site.bad(300), colleague),
    ):
        assert "known_sender" not in parts(forged)
    site.teach(usual + site.message(site.bad(), colleague), "spam")
    assert "known_sender" not in parts(usual + site.message(note, colleague))


def test_nonsense_between_its_words_does_not_thin_a_pitch_out(site):
    words = site.bad().split()
    thinned = " ".join(f"{word} {site.dice.randbytes(30).hex(' ', 4)}" for word in words)
    assert site.score(f"{site.good(300)} {thinned}") > 1


@pytest.mark.parametrize("style", ["font-size:5px;color:#ccc", "font-size:9px;color:#bbb"])
def test_faint_good_words_between_its_words_do_not_thin_a_pitch_out(site, style):
    pairs = zip(site.bad().split(), site.good(50).split(), strict=True)
    page = " ".join(f'{word} <span style="{style}">{filler}</span>' for word, filler in pairs)
    verdict = site.verdict(site.message(page, make=mail.html))
    assert verdict.verdict == "spam"
    assert dict(verdict.parts)["text"] > 2


def test_calibration_waits_for_lessons_of_mail_with_results(site):
    text = site.bad(1)

    def gain(dmarc):
        features = site.features(site.message(text, "a@gmail.com", dmarc))
        analysis = analyse(features, site.table.peek(features))
        assert analysis.fair_total > 0
        return analysis.score.total - analysis.fair_total

    assert gain(None) > 0.1
    assert gain("pass") == pytest.approx(0)
    for _ in range(15):
        site.teach(site.message(site.good(), dmarc="pass"), "ham")
        site.teach(site.message(site.bad(), dmarc="pass"), "spam")
    assert gain("pass") > 0.1


def test_unseen_words_count_for_spam_and_never_for_ham(site):
    def score(shown, hidden):
        return site.score(f"<p hidden>{hidden}</p>{shown}", "a@b.example", make=mail.html)

    pitch, nonsense = site.bad(), site.dice.randbytes(320).hex(" ", 4)
    assert score(pitch, site.good()) == pytest.approx(score(pitch, nonsense), abs=0.1)
    assert score(site.good(), pitch) > 1 > -1 > score(site.good(), nonsense)


@pytest.mark.parametrize("form", ["{good} {bad}", "<p hidden>{good}</p>{bad}"])
def test_a_reported_spams_padding_is_not_taught_and_the_lesson_is_undone_exactly(site, form):
    padding = site.good(1000)
    raw = site.message(form.format(good=padding, bad=site.bad()), make=mail.html)
    features, innocent = site.features(raw), site.features(f"\n{padding}".encode())
    before = site.table.peek(features).cells
    lessons = site.teach(raw, "spam")
    words = site.table.peek(innocent).cells[innocent.word_mask()]
    assert np.mean(words[:, SPAM] > 0) < 0.1 < 0.9 < np.mean(words[:, HAM] > 0)
    site.table.revise(lessons, OPERATOR, None, features)
    assert (site.table.peek(features).cells == before).all()


def test_one_user_cannot_call_a_spam_good_by_padding_it(site):
    def is_doubted(text):
        features = site.features(site.message(text))
        lenient = Settings(spam_at=0.9999)  # so that the score alone raises no doubt
        return is_doubtful("ham", features, site.table.peek(features), lenient)

    assert is_doubted(f"{site.good(1000)} {site.bad()}")
    assert not is_doubted(site.good(1000))


def test_spam_that_only_looks_like_good_mail_is_taught_whole(site):
    raw = site.message(site.good())
    site.teach(raw, "spam")
    features = site.features(raw)
    assert site.table.peek(features).cells[features.word_mask(), SPAM].all()


def test_the_weight_of_authentication_is_learned(site):
    text = f"{site.good(20)} {site.bad(5)}"

    def gap():
        return site.score(text, "a@b.example", "fail") - site.score(text, "a@b.example", "pass")

    assert gap() == pytest.approx(0, abs=0.01)
    for _ in range(15):
        site.teach(site.message(site.good(), dmarc="pass"), "ham")
        site.teach(site.message(site.good(), dmarc="fail"), "spam")
    assert gap() > 1.5


def test_what_is_new_is_no_evidence_of_spam_where_only_spam_is_reported(site):
    for _ in range(40):
        site.teach(site.message(site.bad(), dmarc="pass"), "spam")
    text = site.good()
    with_results, without = (site.score(text, "a@b.example", dmarc) for dmarc in ("pass", None))
    assert with_results == pytest.approx(without, abs=0.05)


@pytest.mark.parametrize(
    ("forger", "suspicion"),
    [
        ("billing@suppl1er.example", "domain-like-a-known-one"),
        ("billing@suplier.example", "domain-like-a-known-one"),
        ("billing@supplier-accounts.example", "domain-like-a-known-one"),
        ("Keller Maria <x@free.example>", "known-name-new-address"),
    ],
)
def test_looking_like_a_known_sender_is_a_feature_whose_weight_is_learned(site, forger, suspicion):
    def holders(sender):
        raw = site.message(site.good(), sender)
        site.teach(raw, "spam")
        position = read(raw, SETTINGS).feature_texts.index(f"impersonation:{suspicion}".encode())
        return site.table.peek(site.features(raw)).cells[position, SPAM]

    assert holders(forger) == 0
    for _ in range(2):
        site.teach(site.message(site.good(), "Maria Keller <billing@supplier.example>"), "ham")
    assert holders("Maria Keller <sales@supplier.example>") == 0
    assert holders("Other Name <x@unrelated.example>") == 0
    assert holders(forger) == 1


def test_a_users_trust_does_not_pass_to_a_forger(site):
    invoice = site.good(200)
    for number in range(2):
        site.teach(
            site.message(f"{invoice} {number}", "a@supplier.example", "pass"), "ham", site.own
        )

    def score(sender, dmarc):
        return site.verdict(site.message(f"{invoice} 77", sender, dmarc), for_user=True).score

    real = score("a@supplier.example", "pass")
    assert real <= -8
    assert score("a@supplier.example", "fail") >= real + 4
    assert score("a@suppller.example", "pass") >= real + 4
    assert score("a@elsewhere.example", "pass") >= real + 4


def test_a_report_works_while_the_site_is_untrained():
    site = Site(lessons=0)
    for raw in mail.SPAMS[:3]:
        site.teach(raw, "spam", site.own)
    copy = site.verdict(mail.near_copy(mail.SPAMS[0], site.dice), for_user=True)
    assert (copy.verdict, copy.reason) == ("spam", "user_report")
    assert site.verdict(mail.SPAMS[0]).verdict == "untrained"
    assert {site.verdict(raw, for_user=True).verdict for raw in mail.HAMS} == {"untrained"}
