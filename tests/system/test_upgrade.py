"""Install release 1.0, use it, and upgrade by the manual, there and back. pip needs its index."""

import re
from typing import NamedTuple

import pytest

from tests.support import releases
from tests.support.basics import ROOT
from tests.support.engine.exports import models_in
from tests.support.installation import Installation
from tests.support.messages import mail
from tests.support.servers.mail_servers import recipes

pytestmark = pytest.mark.trial

SETTINGS = {"spam_at": 0.8, "subject_tag": "[JUNK]", "aliases": {"sales@x.org": "ann@x.org"}}
SAMPLES = "--spam samples/spam.mbox --ham samples/ham.mbox"
UNREPORTED = mail.message("The minutes of the allotment society are attached.", "Allotments")
OPERATORS = mail.message("Win a yacht today, with no deposit at all.", "A yacht")
(UPGRADE,) = recipes("operating.md", "Upgrading")
(GO_BACK,) = recipes("operating.md", "Going back")


@pytest.fixture
def checkout_of_1_0(tmp_path):
    return releases.check_out("1.0", tmp_path)


def models(site):
    site.shell("nbfilter export now.gz")
    return models_in((site.root / "now.gz").read_bytes())


def counts(model):
    """Without the epochs, which undoing does not turn back."""
    return model.ham, model.spam, {feature: cell[:4] for feature, cell in model.cells.items()}


def verdicts_on_the_disputed(site):
    users = "ann@x.org", "sales@x.org", "bob@x.org"
    return [site.classify(mail.NEW_HAM, user=user)["verdict"] for user in users]


class Left(NamedTuple):
    """What release 1.0 had."""

    only_trained: dict
    reported: dict
    stats: dict
    tokens: list
    settings: str
    ids: dict


def use(site, sink, checkout):
    site.shell(f"nbfilter train {SAMPLES}", checkout)
    only_trained = models(site)
    sent = [mail.NEW_SPAM, mail.NEW_HAM, OPERATORS, UNREPORTED]
    assert {site.send(raw)[:3] for raw in sent} == {"250"}
    ids = {raw: received.id for raw, received in zip(sent, sink.messages, strict=True)}
    site.report("spam", id=ids[OPERATORS])
    assert site.report("spam", mail.NEW_HAM, user="ann@x.org")["site"] == "doubted"
    assert site.report("spam", id=ids[mail.NEW_SPAM], user="bob@x.org")["site"] == "taught"
    assert verdicts_on_the_disputed(site) == ["spam", "spam", "ham"]
    tokens = [site.token(), site.token("report-token")]
    return Left(only_trained, models(site), site.stats(), tokens, site.config.read_text(), ids)


def check_the_model(site, left):
    assert models(site) == left.reported
    stats, totals = site.stats(), ["messages", "features", "records", "users", "trained"]
    assert [stats[name] for name in totals] == [left.stats[name] for name in totals]
    assert verdicts_on_the_disputed(site) == ["spam", "spam", "ham"]


def check_the_history(site, left):
    for raw, words in (UNREPORTED, "allotments"), (OPERATORS, "yacht"):
        assert site.shell(f"nbfilter search {words}").split().count(left.ids[raw]) == 1
    assert "Allotments" in site.shell(f"nbfilter explain {left.ids[UNREPORTED]}")


def check_receipts_and_tokens(site, left):
    operators, reporters = left.tokens
    report = {"id": left.ids[UNREPORTED], "user": "cy@x.org", "token": reporters}
    assert site.report("ham", **report)["result"] == "learned"
    assert site.report("forget", **report)["result"] == "forgotten"
    assert site.request("GET", "/v1/stats", token=operators)[0] == 200
    assert site.request("GET", "/v1/stats", token=reporters)[0] == 403


def check_the_settings(site, sink, left):
    assert site.config.read_text() == left.settings
    site.send(mail.NEW_SPAM)
    received = sink.messages[-1]
    assert (received.verdict, received.id) == ("spam", left.ids[mail.NEW_SPAM])
    assert "required=1.4" in received.ours
    assert b"Subject: [JUNK] " in received.rest


def check_undoing(site, left):
    assert site.report("forget", OPERATORS)["result"] == "forgotten"
    for user in "ann", "bob":
        site.shell(f"nbfilter forget --user {user}@x.org")
    undone = models(site)
    assert counts(undone.pop("site")) == counts(left.only_trained["site"])
    assert [counts(model) for model in undone.values()] == [(0, 0, {})] * 3
    site.shell(f"nbfilter forget {SAMPLES}", ROOT)
    assert counts(models(site)["site"]) == (0, 0, {})


def test_everything_is_there_after_the_upgrade_and_after_going_back(
    tmp_path, keep, sink, checkout_of_1_0
):
    site = keep(Installation(tmp_path, checkout_of_1_0, next_hop=sink.url, **SETTINGS)).start()
    left = use(site, sink, checkout_of_1_0)

    *steps, doctor = UPGRADE.splitlines()
    for command in steps:
        site.shell(command, ROOT)
    (warning,) = re.findall(r"(?im)^warn.*", site.shell(doctor, status=1))
    assert "older release" in warning
    check_the_model(site, left)
    check_the_history(site, left)
    check_receipts_and_tokens(site, left)
    check_the_settings(site, sink, left)
    check_undoing(site, left)
    site.shell("nbfilter import /var/lib/nbfilter/before-upgrade.gz")
    check_the_model(site, left)

    for command in GO_BACK.splitlines():
        site.shell(command, checkout_of_1_0)
    check_the_model(site, left)
    assert [event["version"] for event in site.events("started")] == ["1.0.0", "1.2.0", "1.0.0"]
    assert site.events("bug") == []
