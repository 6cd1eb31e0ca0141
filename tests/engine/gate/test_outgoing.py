"""Outgoing mail at the gate: what is counted, where the brake falls, and what is kept."""

import asyncio
import random
import time

import pytest

from nbfilter.admin.erasing import erase_user
from nbfilter.admin.rules import add_rules
from nbfilter.admin.scope import WHOLE_SITE, Forbidden, Scope
from nbfilter.admin.waves.brake import braked_logins, held_mail, release
from nbfilter.classifier.scoring.verdict import Verdict, log_odds
from nbfilter.engine.gate import correspondents, outgoing
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import record
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.errors import BadInput
from nbfilter.mail.reading import unreadable
from nbfilter.metrics import Metrics
from nbfilter.rules.rule import Rule
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.store import Store
from tests.support.engine.gate import Engine, configuration_with
from tests.support.engine.lessons import teach_samples, tell
from tests.support.messages import mail
from tests.support.messages.letters import letter, reply, sent
from tests.support.servers.redis_server import Cluster

ANN = "ann@example.org"
SPAM = letter(ANN)


def customers(count, start=0):
    return [f"customer{number}@shop.example" for number in range(start, start + count)]


class Office(Gate):
    def __init__(self, engine):
        configuration = configuration_with()
        configuration.settings = engine.settings()
        super().__init__(configuration, engine)

    def crashed(self, bug):
        raise bug

    async def submit(self, raw=None, to=("bob@far.example",), login=ANN, **more):
        envelope = Envelope(ANN, to, login=login, may_reject=True, **more)
        result = await self.check(raw or mail.message(), envelope)
        record(self.services, "milter", envelope, result, result.action, 0)
        return result

    async def actions(self, count, **how):
        return [(await self.submit(**how)).action for _ in range(count)]

    async def history(self):
        """The oldest first."""
        services = self.services
        await services.recent.flush(services.settings())
        history = services.store.history
        positions = [copy.position async for copy in history.copies(services.settings())]
        return [(await history.copy_at(at, with_details=True)).entry for at in sorted(positions)]

    async def knows(self, address, message_id):
        result = await self.check(reply(address, message_id), Envelope(address, [ANN]))
        return result.reason == "correspondent"


@pytest.fixture
def office(services_with):
    return lambda **settings: Office(services_with(**{"brake": "defer", **settings}))


@pytest.fixture
def clock(monkeypatch):
    """Add seconds to `clock[0]` to move the time on."""
    ahead, now = [0], time.time
    monkeypatch.setattr(time, "time", lambda: now() + ahead[0])
    return ahead


async def test_where_the_defaults_draw_the_line(services_with):
    services = services_with(brake="defer")

    async def reached(probability, messages, recipients):
        login = f"{probability} {messages} {recipients}"
        name = "spam" if probability >= 0.9 else "ham"
        verdict = Verdict(name, probability, log_odds(probability))
        for number in range(messages):
            result = Result(unreadable(b"the same"), verdict, login=login)
            to = customers(recipients, number * recipients)
            await outgoing.count(services, Envelope(ANN, to), result)
            if result.is_braked:
                return number * recipients
        return messages * recipients

    lines = {
        (0.01, 600, 1): 500,
        (0.01, 1, 500): 500,
        (0.01, 1, 501): 0,
        (0.98, 600, 1): 250,
        (0.997, 1, 200): 200,
        (0.997, 4, 50): 200,  # as Postfix splits it after the queue
        (0.997, 600, 1): 50,
        (0.997, 60, 10): 50,
        (0.997, 12, 50): 250,
        (0.997, 2, 300): 0,
    }
    assert {case: await reached(*case) for case in lines} == lines


async def test_spam_is_scored_but_gets_no_header_teaches_nothing_and_is_not_rejected(office, store):
    await teach_samples(store)
    gate, before = office(reject_at=0.9, subject_tag="[SPAM]"), await store.size(SITE)
    result = await gate.submit(b"X-Spam-Flag: NO\r\n" + SPAM)
    assert (result.verdict.verdict, result.action) == ("spam", "relayed")
    assert (result.message, result.add, result.subject_tag) == (SPAM, (), "")
    assert await store.size(SITE) == before


async def test_with_the_setting_off_nothing_is_scored_or_kept(office, redis):
    gate = office(brake="off", brake_spams=1, correspondent_days=0)
    redis.client.config_resetstat()
    assert await gate.actions(3, raw=mail.gtube()) == ["relayed"] * 3
    assert list(redis.client.info("commandstats")) == ["cmdstat_config|resetstat"]
    assert await gate.history() == []


async def test_the_history_has_what_spam_says_and_only_the_envelope_of_honest_mail(office, store):
    await teach_samples(store)
    gate = office(brake_recipients=2)
    for raw in (mail.NEW_HAM, SPAM, mail.NEW_HAM, mail.NEW_HAM):
        await gate.submit(raw, to=["bob@far.example"] if raw == SPAM else ["cy@far.example"])
    await gate.submit(mail.message(subject="Stopped"))
    honest, spam, *_, stopped = entries = await gate.history()
    assert {(each.login, each.reason) for each in entries} == {(ANN, "logged_in")}
    assert (honest.verdict, honest.recipients) == ("ham", ["cy@far.example"])
    assert (honest.subject, honest.evidence, honest.clues) == ("", (), ())
    assert (spam.subject[:10], bool(spam.evidence)) == ("Claim your", True)
    assert (stopped.subject, stopped.action) == ("Stopped", "deferred")
    recent, settings = gate.services.recent, gate.services.settings()
    receipts = [await recent.features(each.id, store.hash_key, settings) for each in (honest, spam)]
    assert list(map(bool, receipts)) == [False, True]
    assert await recent.delivered_verdicts(spam.id, None) == []
    tallies = {name for hour in (await recent.tallies(2)).values() for name in hour}
    assert tallies == {"outgoing", "outgoing_spam", "outgoing_stopped"}
    assert await recent.deferred(0) == 0


async def test_the_hour_slides_and_the_brake_stays_until_a_release(office, clock, redis):
    gate = office(brake_recipients=3)
    assert await gate.actions(2) == ["relayed"] * 2
    clock[0] += 1800
    assert await gate.actions(1) == ["relayed"]
    clock[0] += 1805
    assert await gate.actions(3) == ["relayed", "relayed", "deferred"]
    (hour,) = redis.client.keys("*:hour:*")
    assert 0 < redis.client.ttl(hour) <= 3600
    clock[0] += 86400
    assert await gate.actions(1) == ["deferred"]
    assert await gate.actions(1, login="bob@example.org") == ["relayed"]
    await release(gate.services, WHOLE_SITE, "Ann+x@example.org")
    assert await gate.actions(4) == ["relayed"] * 3 + ["deferred"]


async def test_a_retry_counts_once_but_endless_copies_count(office):
    gate, raw, stopped = office(brake_recipients=2), mail.message(), mail.message()
    assert await gate.actions(12, raw=raw) == ["relayed"] * 11 + ["deferred"]
    assert await gate.actions(3, raw=stopped) == ["deferred"] * 3
    assert [each.action for each in await gate.history()].count("deferred") == 2
    (braked,) = await braked_logins(gate.services, WHOLE_SITE)
    assert braked.brake.stopped == 2


async def test_a_message_that_is_repeated_counts_again_in_the_next_hour(office, clock):
    gate, raw = office(brake_recipients=1), mail.message()
    for seconds in (0, 3000, 700):
        clock[0] += seconds
        assert await gate.actions(1, raw=raw) == ["relayed"]
    assert await gate.actions(1) == ["deferred"]


async def test_spellings_of_a_login_are_one_and_only_the_operator_releases(office):
    gate = office(brake_recipients=3, login_domain="example.org")
    logins = ["ann", "ANN@Example.ORG", "ann+2", "Ann+3@example.org"]
    assert [(await gate.submit(login=each)).is_braked for each in logins] == [0, 0, 0, 1]
    services, domain = gate.services, Scope("@example.org")
    assert [each.login for each in await braked_logins(services, domain)] == [ANN]
    assert await braked_logins(services, Scope("@example.net")) == []
    for scope in (domain, Scope(ANN)):
        with pytest.raises(Forbidden):
            await release(services, scope, ANN)
    for typed in ("", "bob"):
        with pytest.raises(BadInput):
            await release(services, WHOLE_SITE, typed)
    assert (await release(services, WHOLE_SITE, "ANN")).login == ANN


async def test_only_so_much_is_held_and_listed(office, monkeypatch):
    monkeypatch.setattr(outgoing, "MOST_KEPT", 3)
    gate = office(brake="hold", brake_recipients=1)
    assert await gate.actions(2) == ["relayed", "deferred"]  # a door that cannot hold
    results = [
        await gate.submit(raw, may_hold=True, queue_id=f"Q{number}")
        for number, raw in enumerate([mail.gtube(), None, None, None])
    ]
    assert [each.action for each in results] == ["held", "held", "deferred", "deferred"]
    assert len(await gate.history()) == 4
    assert (await release(gate.services, WHOLE_SITE, ANN)).held == 2
    assert await held_mail(gate.services, WHOLE_SITE, ANN, only_spam=False) == ["Q0", "Q1"]
    assert await held_mail(gate.services, WHOLE_SITE, ANN, only_spam=True) == ["Q0"]


async def test_mail_goes_on_in_shadow_mode_and_without_redis(office, redis):
    shadow = office(brake="hold", brake_recipients=1, shadow=True)
    assert await shadow.actions(3, may_hold=True, queue_id="Q") == ["relayed"] * 3
    (braked,) = await braked_logins(shadow.services, WHOLE_SITE)
    assert (braked.brake.held, "Its mail goes on" in braked.sentence) == (0, True)
    gate = office(defer_unscored=True)
    assert await gate.actions(1) == ["deferred"]
    redis.kill()
    assert await gate.actions(1) == ["relayed"]


async def test_an_accounts_own_reports_and_rules_do_not_lift_its_spam(office, store):
    await teach_samples(store)
    gate, dice = office(), random.Random(1)
    before = (await gate.submit(SPAM)).verdict
    await add_rules(gate.services, [Rule("allow", ANN, ANN, True)])
    await tell(gate.services, SPAM, "ham", ANN)
    words = SPAM.partition(b"\r\n\r\n")[2].split()
    for ham in mail.HAMS * 2:  # each is so harmless that it teaches the site
        await tell(gate.services, letter(ANN, ham + b" ".join(dice.sample(words, 4))), "ham", ANN)
    assert (
        await gate.services.classify(await gate.services.reader.read(SPAM, Settings()))
    ).score < (before.score - 1)
    assert (await gate.submit(SPAM)).verdict.score == pytest.approx(before.score)


async def test_a_braked_account_has_no_correspondents_from_that_hour_on(office, clock):
    gate = office(brake_recipients=2)

    async def write(name):
        await gate.submit(sent(ANN, f"{name}@x.example", f"{name}@org"), [f"{name}@x.example"])
        return sent(ANN, f"{name}@x.example", f"{name}@org"), int(time.time())

    async def known():
        names = ("old", "first", "second", "braked", "later", "released")
        return [name for name in names if await gate.knows(f"{name}@x.example", f"{name}@org")]

    folder = [await write("old")]
    clock[0] += 4000
    folder += [await write("first"), await write("second")]
    assert await known() == ["old", "first", "second"]
    folder += [await write("braked"), await write("later")]
    await correspondents.note_sent_folder(gate.services, ANN, folder)
    assert await known() == ["old"]
    await release(gate.services, WHOLE_SITE, ANN)
    clock[0] += 10
    await correspondents.note_sent_folder(gate.services, ANN, [*folder, await write("released")])
    assert await known() == ["old", "released"]


async def test_spam_earns_no_correspondent(office):
    gate = office()
    await gate.submit(sent(ANN, "x@x.example", "1@org") + mail.GTUBE.encode(), ["x@x.example"])
    assert not await gate.knows("x@x.example", "1@org")


async def test_erasing_a_user_leaves_nothing_of_their_outgoing_mail(office, redis):
    gate = office(brake="hold", brake_recipients=1, redis=redis.url)
    for _ in range(2):
        envelope = Envelope("other@example.org", ["b@far.example"], None, "Q", ANN, may_hold=True)
        result = await gate.check(mail.message(), envelope)
        record(gate.services, "milter", envelope, result, result.action, 0)
    assert (len(await gate.history()), len(redis.client.keys("*{brakes}*"))) == (2, 3)
    await erase_user(gate.services, ANN)
    assert (await gate.history(), redis.client.keys("*{brakes}*")) == ([], [])


@pytest.mark.trial
async def test_machines_share_one_count_on_a_cluster_under_the_manuals_rights(keep):
    url, settings = keep(Cluster()).url, Settings(brake="hold", brake_recipients=10)
    stores = [Store.at(url) for _ in range(2)]
    gates = [Office(Engine(each, lambda: settings, Metrics())) for each in stores]
    await stores[0].open()
    await tell(gates[0].services, mail.NEW_HAM, "ham", ANN)
    tries = [gates[n % 2].submit(may_hold=True, queue_id=f"Q{n}") for n in range(30)]
    results = await asyncio.gather(*tries)
    assert sorted(each.action for each in results) == ["held"] * 20 + ["relayed"] * 10
    assert {each.verdict.verdict for each in results} == {"untrained"}
    assert (await release(gates[1].services, WHOLE_SITE, ANN)).held == 20
    assert len(await stores[0].brakes.periods(ANN)) == 1
    assert await stores[0].brakes.erase(ANN)
    for each in stores:
        await each.close()
