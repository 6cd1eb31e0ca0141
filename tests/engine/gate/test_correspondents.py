"""Who becomes a correspondent, and for how long."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history.message import details_of
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import add_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.learning.reports import report
from nbfilter.mail.reading import read
from nbfilter.mail.replies import as_sent
from nbfilter.store.redis import keys
from nbfilter.store.users import correspondents as stored
from tests.support.engine.gate import configuration_with, lone_gate
from tests.support.engine.lessons import teach_samples
from tests.support.messages.letters import letter, reply, sent

USER, SHOP = "ann@example.org", "sales@shop.example"
DAY = 86400


class Office(Gate):
    def __init__(self, engine):
        configuration = configuration_with()
        configuration.settings = engine.settings()
        super().__init__(configuration, engine)

    async def submit(self, message_id, to=SHOP, headers="", login=USER, sender=USER):
        raw = sent(sender, to, message_id, headers)
        assert (await self.check(raw, Envelope(sender, [to], login=login))).is_submission

    async def passes(self, raw, to=USER):
        result = await self.check(raw, Envelope("x@y.example", [to]))
        assert not result.failure
        return result.reason == "correspondent"


async def test_only_a_reply_from_whom_the_user_wrote_to_passes(services_with):
    office = Office(services_with(aliases={"info@example.org": USER}))
    await office.submit("1@org")
    await office.submit("2@org", to="Ann+notes@example.org")
    earlier = "".join(f"\r\n <{number}@shop>" for number in range(30))
    for raw in (
        reply("Sales <SALES+ticket7@shop.example>", "1@org"),
        letter(SHOP, headers=f"references:{earlier} <1@\r\n org> <x@shop>\r\n"),
        letter(SHOP, headers="In-Reply-To: 1@org\r\n"),
    ):
        assert await office.passes(raw)
    assert await office.passes(reply(SHOP, "1@org"), to="info@example.org")
    for raw in (
        letter(SHOP),
        reply(SHOP, "guess@org"),
        reply("stranger@shop.example", "1@org"),
        reply(f'"{SHOP}" <stranger@far.example>', "1@org"),
        reply(f"stranger@far.example, {SHOP}", "1@org"),
        reply(USER, "2@org"),
        letter(SHOP) + b"In-Reply-To: <1@org>\r\n",
    ):
        assert not await office.passes(raw)


async def test_automatic_mail_and_bounces_make_no_correspondents(services_with, redis):
    office = Office(services_with())
    for header in (
        "Auto-Submitted: auto-replied (vacation)",
        "Precedence: Bulk",
        "X-Autoreply: yes",
        "Content-Type: multipart/report; report-type=disposition-notification",
        f"Resent-From: {USER}",
    ):
        await office.submit("1@org", headers=f"{header}\n")
    await office.submit("1@org", sender="")
    await office.submit("1@org", sender="MAILER-DAEMON@example.org")
    await Office(services_with(correspondent_days=0)).submit("1@org")
    assert redis.client.keys("*correspondents*") == []
    await office.submit("1@org", headers="Auto-Submitted: No\n")
    assert await office.passes(reply(SHOP, "1@org"))
    assert not await Office(services_with(correspondent_days=0)).passes(reply(SHOP, "1@org"))


async def test_the_login_says_whose_correspondent_it_is_unless_it_is_no_address(services_with):
    office = Office(services_with())
    await office.submit("1@org", login="bob@example.org")
    await office.submit("2@org", login="ann")
    assert await office.passes(reply(SHOP, "1@org"), to="bob@example.org")
    assert not await office.passes(reply(SHOP, "1@org"))
    assert await office.passes(reply(SHOP, "2@org"))


async def test_junking_a_correspondent_works_at_once_and_can_be_undone(services_with):
    office = Office(services_with())
    await office.submit("1@org")
    raw = reply(SHOP, "1@org")
    await report(office.services, read(raw), "spam", USER, "test")
    assert not await office.passes(raw)
    await report(office.services, read(raw), None, USER, "test")
    assert await office.passes(raw)


async def test_the_verdict_now_for_a_reply_is_what_its_next_copy_gets(services_with):
    office, colleague = Office(services_with()), "bob@example.org"
    services, raw = office.services, reply(SHOP, "1@org")
    await teach_samples(services.store)
    await office.submit("1@org")
    envelope = Envelope(SHOP, [USER, colleague])
    result = await office.check(raw, envelope)
    add_to_history(services, envelope, result, "relayed")
    await services.recent.flush(services.settings())

    async def passes_now():
        details = await details_of(services, result.mail.id)
        now = {each.user: each.verdict.reason for each in details.current_verdicts if each.user}
        for user, reason in now.items():
            assert reason == (await office.check(raw, Envelope(SHOP, [user]))).reason
        return {user for user, reason in now.items() if reason == "correspondent"}

    assert await passes_now() == {USER}
    await report(services, read(raw), "spam", USER, "test")
    assert await passes_now() == set()


async def test_a_sent_folder_counts_for_a_limited_time(services_with):
    engine, now = services_with(correspondent_days=30), int(time.time())
    assert await correspondents.wanted_since(engine, USER) == pytest.approx(now - 30 * DAY, abs=60)
    many = f'"Smith, Jo" <jo@x.example>,\n Sales (a, b) <{SHOP}>'
    folder = [
        (sent(USER, "old@x.example", "old@org"), now - 31 * DAY),
        (sent(USER, many, "1@org", "Bcc: bcc@x.example\n"), now - 10 * DAY),
        (sent("far@x.example", f"{USER}, cc@x.example", "filed@x"), now - 9 * DAY),
    ]
    assert await correspondents.note_sent_folder(engine, USER, folder) == 2
    assert await correspondents.wanted_since(engine, USER) == now - 10 * DAY
    office = Office(engine)
    for author in SHOP, "jo@x.example", "bcc@x.example":
        assert await office.passes(reply(author, "1@org"))
    assert not await office.passes(reply("old@x.example", "old@org"))
    assert not await office.passes(reply("cc@x.example", "filed@x"))
    assert not await Office(services_with(correspondent_days=9)).passes(reply(SHOP, "1@org"))


async def test_only_so_many_hashes_are_kept_and_they_go_with_the_user(
    services_with, redis, monkeypatch
):
    monkeypatch.setattr(stored, "MOST_HASHES", 9)
    engine, now = services_with(), int(time.time())
    folder = [(sent(USER, f"{n}@shop.example", f"{n}@org"), now - 20 + n) for n in range(20)]
    await correspondents.note_sent_folder(engine, USER, folder)
    key = keys.correspondents(engine.model_of(USER))
    assert (redis.client.zcard(key), 0 < redis.client.ttl(key) <= 90 * DAY) == (9, True)
    assert b"shop" not in redis.client.dump(key)
    assert await Office(engine).passes(reply("19@shop.example", "19@org"))
    assert (await erase_from_redis(engine, USER)).had_correspondents
    assert not redis.client.exists(key)


async def test_a_users_message_goes_on_without_redis():
    gate = lone_gate()
    result = await gate.check(sent(USER, SHOP, "1@org"), Envelope(USER, [SHOP], login=USER))
    assert (result.action, result.failure, gate.crashes) == ("relayed", None, [])


_PIECES = b'From: |To: |Message-ID: |References: |In-Reply-To: |<|>|a@b|"|(|,|\\|\n|\r\n |\xff'


@given(st.lists(st.sampled_from(_PIECES.split(b"|")) | st.binary(max_size=4), max_size=40))
def test_any_header_can_be_read(pieces):
    raw = b"From: a@b\nMessage-ID: <1@b>\nTo: " + b"".join(pieces)
    assert all(read(raw).quoted_ids)
    assert all("@" in address for address in as_sent(raw).addressees)
