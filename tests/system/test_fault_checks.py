"""The checks of the fault run notice what they are there for."""

import pytest

from nbfilter.classifier.lessons.lesson import OPERATOR, in_force
from nbfilter.mail.reading import read
from nbfilter.store.model.pruning import prune
from nbfilter.store.redis.keys import SITE
from tests.support.basics import until
from tests.support.clients import smtp
from tests.support.engine.exports import exported_models
from tests.support.engine.lessons import teach_all
from tests.support.faults.accounts import check_acknowledged, check_counts
from tests.support.faults.journal import Journal
from tests.support.faults.numbered import CheckingSink, id_of, label_of, numbered, recipient_of
from tests.support.faults.senders import sender_of
from tests.support.faults.traffic import Traffic, more_doors

_DOMAIN = sender_of(2).partition("@")[2]
_RESULTS = (
    "Authentication-Results: filter.example.org (nbfilter); dmarc=pass (p=reject)"
    f" header.from={_DOMAIN}; spf=pass smtp.mailfrom={_DOMAIN}; dkim=none\r\n"
)
_SENT = (
    f"{sender_of(2)} {recipient_of(2)} "
    f"X-NBFilter: ham; p=0.0000; id={id_of(2)}\r\n"
    f"X-Spam-Flag: NO\r\nX-Spam-Status: No, score=-9.0 required=5.0\r\n{_RESULTS}"
    "Received: from client.example.net ([127.0.0.1])\r\n"
    "\tby filter.example.org (nbfilter) with ESMTP\r\n"
    f"\tid {id_of(2)}; Tue, 01 Dec 2026 10:00:00 +0000\r\n{numbered(2).decode()}"
)
_LESSONS = [(label_of(number), numbered(number)) for number in range(60)]


def _arrivals(keep, text):
    """`text` is the sender, the recipient and the message, so that one edit can change any."""
    sink = keep(CheckingSink(verifies=True))
    sender, to, raw = text.split(" ", 2)
    smtp.send(sink.port, raw.encode(), sender=sender, to=[to])
    return sink.messages


def test_lost_and_unasked_mail_is_noticed(keep):
    arrivals = _arrivals(keep, _SENT)
    assert arrivals.check({2}) == 0
    with pytest.raises(AssertionError, match=r"lost: \[3\]"):
        arrivals.check({2, 3})
    with pytest.raises(AssertionError, match="never accepted"):
        arrivals.check(set())


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        pytest.param("..dots", ".dots", "other bytes", id="altered"),
        pytest.param(recipient_of(2), recipient_of(4), "RCPT TO", id="misdirected"),
        pytest.param(sender_of(2), sender_of(4), "MAIL FROM", id="other sender"),
        pytest.param("Received:", "X-More: 1\r\nReceived:", "not just our", id="one more above"),
        pytest.param("From:", "X-More: 1\r\nFrom:", "not our Received", id="one more below"),
        pytest.param(_RESULTS, "", "not the fields that are set", id="not verified"),
        pytest.param(id_of(2), id_of(4), "something other", id="misread"),
        pytest.param("dmarc=pass", "dmarc=fail", "misjudged", id="called forged"),
    ],
)
def test_damaged_mail_is_noticed(keep, old, new, complaint):
    arrivals = _arrivals(keep, _SENT.replace(old, new, 1))
    with pytest.raises(AssertionError, match=f"1 damaged.*{complaint}"):
        arrivals.raise_failure()


@pytest.mark.parametrize("door", ["smtp", "milter", "rspamd"])
def test_a_refusal_is_noticed(start, door):
    daemon = start(reject_at=0.999, **more_doors())
    daemon.run("block", "example.net")
    traffic = Traffic([daemon], [door])
    with pytest.raises(AssertionError, match=r"550 |'reject'"):
        until(lambda: traffic.raise_failure() or traffic.answered)
    with pytest.raises(AssertionError):
        traffic.close()


@pytest.fixture
async def pruned(keep, redis, store):
    """The models and the journal, after lessons before and after pruning."""
    journal = keep(Journal(redis))
    await teach_all(store, _LESSONS[:40])
    await prune(store, (await store.size(SITE)).bytes // 2)
    await teach_all(store, _LESSONS[40:])
    await teach_all(store, [(None, _LESSONS[-1][1])])
    journal.catch_up()
    models = await exported_models(store)
    assert (journal.faded, bool(journal.dropped[SITE])) == ({SITE}, True)
    check_counts(models, journal)
    return models, journal


def _miscount(site, journal):
    next(iter(site.cells.values()))[3] += 1


def _miscount_totals(site, journal):
    site.spam += 1


def _lose_a_record(site, journal):
    _, record = site.records.popitem()
    label = in_force(record.lessons).label
    setattr(site, label, getattr(site, label) - 1)


def _lose_features_unpruned(site, journal):
    journal.faded.clear()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (_miscount, "1 features whose counts are not"),
        (_miscount_totals, "totals other than"),
        (_lose_a_record, "features whose counts are not"),
        (_lose_features_unpruned, "never pruned"),
    ],
)
def test_wrong_counts_are_noticed_after_pruning(pruned, damage, complaint):
    models, journal = pruned
    damage(models[SITE], journal)
    with pytest.raises(AssertionError, match=complaint):
        check_counts(models, journal)


def test_a_lost_or_undead_lesson_is_noticed_after_pruning(pruned):
    *taught, forgotten = [(SITE, OPERATOR, read(raw).id) for _, raw in _LESSONS]
    expected = {key: label_of(number) for number, key in enumerate(taught)} | {forgotten: None}
    check_acknowledged(*pruned, expected)
    for key, label in (taught[0], "spam"), (taught[-1], None), (forgotten, "spam"):
        with pytest.raises(AssertionError, match=f"and not {label}"):
            check_acknowledged(*pruned, {key: label})
