"""Everything that a verdict can be made of has plain words."""

import re
import shlex
from typing import get_args

import msgspec
import pytest
import zstandard

from nbfilter.admin.explanation.causes import explanation_of
from nbfilter.admin.explanation.meanings import KINDS, PARTS, SIGNS, meaning_of
from nbfilter.admin.explanation.sentences import explain
from nbfilter.admin.history.message import CurrentVerdict, steps_for
from nbfilter.admin.rules import set_thresholds
from nbfilter.admin.users import UserReport
from nbfilter.classifier.scoring import personal, sections
from nbfilter.classifier.scoring.verdict import Evidence, Overruling, Reason, Verdict
from nbfilter.mail.reading import read
from nbfilter.mail.saved import as_sent
from nbfilter.rules.rule import Rule, Thresholds, parse_rule
from nbfilter.settings.schema import Settings
from nbfilter.store.recent import entries
from nbfilter.store.recent.entries import Entry
from tests.mail.features.test_groups import MESSAGE, SITE
from tests.support.basics import ROOT
from tests.support.messages import mail


def source_of(folder):
    return "".join(path.read_text() for path in (ROOT / "nbfilter" / folder).rglob("*.py"))


def entry(verdict="ham", **fields):
    return Entry("0" * 32, 0, "", ["you@example.org"], "", verdict, 0.0, "relayed", (), **fields)


def test_every_kind_of_feature_has_a_wording():
    shown = read(MESSAGE, SITE).shown_features()
    without = [t for t in shown if ":" in t and t not in SIGNS and t.split(":")[0] not in KINDS]
    assert without == []
    assert meaning_of("order:from>reply-to") == "the Reply-To header straight after From"
    assert meaning_of("amount:links=3") == "“amount:links=3”"  # only older history has this kind


def test_every_trick_and_sign_that_the_reader_can_find_has_a_wording():
    source, kinds = (
        source_of("mail"),
        {
            "tricks": "trick",
            "oddities": "mime",
            "signs": "impersonation",
            "document.signs": "document",
        },
    )
    added = re.findall(
        r'\b(tricks|oddities|document\.signs|signs)\.(?:add|append)\("([\w-]+)"', source
    )
    signs = {f"{kinds[kind]}:{name}" for kind, name in added}
    signs |= set(re.findall(r'"(impersonation:[\w-]+)"', source))
    assert len(signs) > 15
    assert signs - SIGNS.keys() == set()


def test_every_part_has_a_name():
    parts = {*sections.PART_OF.values(), personal.PART, *get_args(Overruling)}
    parts |= set(
        re.findall(r'(?:moved\(|lift\(score, |Part\(|Score\(\{)"(\w+)"', source_of("classifier"))
    )
    assert "passage" in parts
    assert parts - PARTS.keys() == set()


def test_every_reason_has_a_sentence_of_its_own():
    reasons = [reason for group in get_args(Reason) for reason in get_args(group)]
    rules = {"allowed": Rule("allow", "a@b.example"), "blocked": Rule("block", "a@b.example")}
    made = [entry(reason=reason, rule=rules.get(reason)) for reason in reasons]
    assert len({explain(each, 2).sentence for each in made}) == len(reasons) >= 8


@pytest.mark.parametrize("who", ["", "@b.example", "unverified"])
@pytest.mark.parametrize("unverified", [False, True])
def test_rules_are_stored_as_fields_and_pass_to_and_from_release_1_1(who, unverified):
    rule, unapplied = Rule("allow", "for@a.example", who, unverified), Rule("allow", "@a.example")
    ours = entry(reason="allowed", rule=rule, unapplied_rule=unapplied)
    ours.evidence = (Evidence("prize", 0.5, 9, 0),)
    summary, details, *_ = entries.encode(ours)
    evidence, *_ = msgspec.msgpack.decode(zstandard.decompress(details))
    assert [feature for feature, *_ in evidence] == [
        f"rule:{rule}",
        "rule:allow @a.example (not applied: sender not verified)",
        "prize",
    ]
    without_the_fields = msgspec.msgpack.encode(msgspec.msgpack.decode(summary)[:-2])
    for written in summary, without_the_fields:
        assert entries.decode(b"1-0", {b"e": written, b"d": details}, True).entry == ours


@pytest.mark.parametrize("sender", ["--file=x@a.example", "`id`$x'|&@a.example"])
def test_a_sender_stays_one_argument_in_the_command_for_a_step(sender):
    current = CurrentVerdict("you@example.org", Verdict("ham", 0, -3))
    (step,) = steps_for(entry(from_address=sender), [current], [], "spam")
    _, action, argument, *scope = shlex.split(step.command)
    assert (argument.startswith("-"), scope) == (False, ["--for", "you@example.org"])
    assert parse_rule(action, argument, scope[1], False, Settings()) == step.rule


@pytest.mark.parametrize("sender", ["*@a.example", "@a.example", "nobody", '"a b"@a.example'])
def test_no_rule_is_offered_for_a_sender_that_would_stand_for_others(sender):
    current = CurrentVerdict("you@example.org", Verdict("spam", 1, 3))
    assert steps_for(entry(from_address=sender), [current], [], "ham") == []


def test_undoing_a_contrary_report_comes_before_a_rule_even_if_the_model_decided():
    current = CurrentVerdict("you@example.org", Verdict("spam", 1, 3))
    report = UserReport(current.user, "0" * 32, 0, "spam", "overruled")
    (step,) = steps_for(entry(from_address="a@b.example"), [current], [report], "ham")
    assert step.report == report


async def test_a_threshold_that_had_a_message_rejected_is_named(services_with):
    services, rejected = services_with(), entry("spam")
    await set_thresholds(services, strict := Thresholds("@example.org", reject_at=0.95))
    rejected.score = 4.0
    assert (await explanation_of(services, rejected, None)).notes == []
    rejected.action = "rejected"
    explanation = await explanation_of(services, rejected, None)
    assert "because @example.org has a threshold that rejects" in explanation.notes[0]
    assert explanation.thresholds == strict


def test_a_paste_gets_the_bytes_of_each_parts_charset():
    def part(charset, text):
        return f'Content-Type: text/plain;\n charset="{charset}"\n\n{text}'

    texts = {"koi8-r": "приз", "ISO-8859-1": "café", "utf-8": "日本", "x-unknown": "é"}
    pasted = mail.multipart(*[part(*each).encode() for each in texts.items()])
    sent = pasted.replace("приз".encode(), "приз".encode("koi8-r"))
    assert as_sent(b"\n" + pasted) == sent.replace("café".encode(), b"caf\xe9")
    assert as_sent(misdeclared := part("us-ascii", "приз").encode()) == misdeclared
