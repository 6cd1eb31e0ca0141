"""Mail that a user expects gets through, and a look-alike of it does not."""

import re
import time

import pytest

from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history.message import details_of
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import add_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.learning.reports import report
from nbfilter.mail.reading import read
from nbfilter.store.redis import keys
from nbfilter.store.users import correspondents as stored
from tests.support.engine.gate import configuration_with
from tests.support.engine.lessons import teach_samples
from tests.support.messages import mail
from tests.support.messages.letters import bounce, letter, notice, reply, returned, sent

ANN, BOB, SUPPLIER = "ann@example.org", "bob@example.org", "sales@supplier.example"
OUR_PARTS = {"wrote_to_sender", "wrote_to_company", "own_letter", "like_correspondent"}
DAY = 86400


class Office(Gate):
    def __init__(self, engine):
        configuration = configuration_with()
        configuration.settings = engine.settings()
        super().__init__(configuration, engine)

    async def write(self, to=SUPPLIER, message_id="1@org", headers=""):
        await self.check(sent(ANN, to, message_id, headers), Envelope(ANN, [to], login=ANN))

    async def wrote_earlier(self, days, *headers):
        folder = [(header, int(time.time()) - days * DAY) for header in headers]
        await correspondents.note_sent_folder(self.services, ANN, folder)

    async def verdict(self, raw, *to):
        result = await self.check(raw, Envelope("", to or [ANN]))
        assert not result.failure
        return result.verdict

    async def effect(self, raw, *to):
        """What the correspondents did to the message, if anything."""
        verdict = await self.verdict(raw, *to)
        if verdict.is_overruled:
            return verdict.reason
        return " ".join(part.name for part in verdict.parts if part.name in OUR_PARTS)

    async def report(self, raw, label, user=ANN):
        await report(self.services, read(raw, self.services.settings()), label, user, "test")


@pytest.fixture
async def office(services_with):
    made = Office(services_with(authserv_ids=("mx.example.org",)))
    await teach_samples(made.services.store)
    await made.write()
    return made


def verified(author, raw=mail.NEW_SPAM):
    return letter(author, raw, dmarc="pass")


async def test_who_gets_a_lift(office):
    for to in "tom@gmail.com", "help@acme.desk.example", "jo@acme.onmicrosoft.com":
        await office.write(to)
    await office.wrote_earlier(91, sent(ANN, "a@former.example", "2@org"))
    await office.wrote_earlier(
        1, sent(ANN, "a@pest.example", "3@org").replace(b"A q", b"unsubscribe q")
    )
    expected = {
        "Sales+7@Supplier.example": "wrote_to_sender",
        "tom@gmail.com": "wrote_to_sender",
        "billing@supplier.example": "wrote_to_company",
        "billing@mail.supplier.example": "wrote_to_company",
        "billing@desk.example": "wrote_to_company",
        "help@crook.desk.example": "",
        "tim@gmail.com": "",
        "jo@crook.onmicrosoft.com": "",
        "sales@supplier.example.crook.example": "",
        "mailer-daemon@supplier.example": "",
        "a@former.example": "",
        "a@pest.example": "",
    }
    assert {author: await office.effect(verified(author)) for author in expected} == expected
    for raw in letter(SUPPLIER), letter(SUPPLIER, dmarc="fail"):
        assert await office.effect(raw) == ""
    assert await office.effect(verified(SUPPLIER), BOB) == ""


async def test_a_report_takes_the_lift_back_until_it_is_undone(office):
    colleague, stolen = verified("billing@supplier.example"), verified(SUPPLIER, mail.SPAMS[0])
    for raw in mail.HAMS[:3]:
        await office.report(verified(SUPPLIER, raw), "ham")
    await office.report(stolen, "spam")
    assert [await office.effect(raw) for raw in (verified(SUPPLIER), colleague)] == ["", ""]
    await office.report(stolen, None)
    assert await office.effect(verified(SUPPLIER)) == "wrote_to_sender"


async def test_a_provider_that_no_list_has_shows_by_its_spam(office):
    await office.write("tom@post.example")
    assert await office.effect(verified("x@post.example")) == "wrote_to_company"
    await office.report(verified("crook@post.example", mail.SPAMS[0]), "spam", user=None)
    assert await office.effect(verified("x@post.example")) == ""
    assert await office.effect(verified("tom@post.example")) == "wrote_to_sender"


async def test_a_shared_copy_gets_the_mildest_of_its_recipients_verdicts(office):
    raw = verified(SUPPLIER)
    assert await office.effect(raw, BOB, ANN) == "wrote_to_sender"
    assert await office.effect(verified("sales@suplier.example", mail.NEW_HAM), BOB, ANN) == ""
    assert await office.effect(bounce("1@org"), BOB, ANN) == ""
    assert await office.effect(bounce("1@org"), ANN, "Ann+x@example.org") == "notice"
    await office.report(verified(SUPPLIER, mail.SPAMS[0]), "spam")
    assert await office.effect(raw, BOB, ANN) == ""


async def test_a_look_alike_is_tagged_until_it_is_known(office):
    fraud = reply("sales@suppiler.example", "1@org", mail.NEW_HAM, dmarc="pass")
    assert (await office.verdict(fraud)).verdict == "spam"
    assert (await office.verdict(fraud, BOB)).verdict == "ham"
    assert await office.effect(bounce("1@org", author="postmaster@suppiler.example")) != "notice"
    await office.write("a@exampie.org")
    assert await office.effect(letter(BOB)) == ""
    await office.report(fraud, "ham")
    assert (await office.verdict(fraud)).verdict == "ham"
    other = letter("a@suppler.example")
    assert await office.effect(other) == "like_correspondent"
    await office.write("b@suppler.example")
    assert await office.effect(other) == ""


async def test_which_notices_pass(office):
    await office.wrote_earlier(20, sent(ANN, SUPPLIER, "old@org"))
    away = "Auto-Submitted: auto-replied\r\nIn-Reply-To: <1@org>\r\n"

    def automatic(author, text, dmarc=None):
        return letter(author, mail.message(text), dmarc, away)

    for raw in (
        bounce("1@org"),
        bounce("1@org", dmarc="fail"),
        automatic("deputy@far.example", "She is away."),
        automatic("desk@far.example", "See https://help.supplier.example/ticket"),
        automatic("desk@supplier.example", "See https://tickets.example/1", "pass"),
    ):
        assert await office.effect(raw) == "notice"
    for raw in (
        bounce("1@org", "Release it at https://pitch.example"),
        notice(returned("1@org"), mail.attachment(100), author="a@supplier.example", dmarc="pass"),
    ):
        assert await office.effect(raw) == "own_letter"
    assert await office.effect(automatic(SUPPLIER, "Pay to our new account.", "fail")) != "notice"
    for raw in bounce("forged@org"), bounce("old@org"), mail.multipart(returned("1@org")):
        assert await office.effect(raw) == ""
    assert await office.effect(bounce("1@org"), BOB) == ""


async def test_junking_backscatter_costs_no_bounce_but_a_reported_notice_stays_junk(office):
    await office.report(notice(b"\nNo such user.", returned("x@org", mail.SPAMS[0])), "spam")
    raw = bounce("1@org")
    assert await office.effect(raw) == "notice"
    await office.report(raw, "spam")
    assert (await office.verdict(raw)).verdict == "spam"
    await office.report(bounce("1@org", author="crook@far.example"), "spam")
    assert await office.effect(bounce("1@org", "Other words", author="crook@far.example")) == ""


async def test_real_bounces_of_the_users_mail_are_ham(office):
    effects = []
    for _, raw in mail.corpus("wanted-open"):
        body = re.split(rb"\n\r?\n", raw, maxsplit=1)[1]
        if named := re.search(rb"(?im)^message-id:\s*<([^<>=]+)>", body):
            await office.write(message_id=named[1].decode())
            effects.append(await office.effect(raw))
            assert await office.effect(raw, BOB) == ""
    assert effects == ["notice"] * 45


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (verified(SUPPLIER), "an address to which the recipient had written"),
        (verified("billing@supplier.example"), "a company to which the recipient had written"),
        (verified("sales@suplier.example", mail.NEW_HAM), "the recipient had written"),
        (bounce("1@org"), "a bounce or an automatic reply"),
        (bounce("1@org", "See https://far.example"), "a message that the recipient sent"),
    ],
    ids=["address", "company", "look-alike", "notice", "notice with a link"],
)
async def test_it_is_explained_and_the_verdict_now_agrees(office, raw, words):
    services, envelope = office.services, Envelope("", [ANN])
    result = await office.check(raw, envelope)
    add_to_history(services, envelope, result, "relayed")
    await services.recent.flush(services.settings())
    details = await details_of(services, result.mail.id)
    assert words in " ".join([details.explanation.sentence, *details.explanation.notes])
    (now,) = details.current_verdicts
    assert (now.verdict.reason, now.verdict.parts) == (result.reason, result.verdict.parts)


async def test_correspondents_without_domains_work_and_sync_adds_those(office, redis):
    """As release 1.1 stored them."""
    model = office.services.model_of(ANN)
    redis.client.delete(keys.correspondents_domains(model))
    redis.client.zadd(keys.correspondents(model), {stored.SYNCED: int(time.time())})
    assert await office.effect(verified(SUPPLIER)) == "wrote_to_sender"
    assert await office.effect(bounce("1@org")) == "notice"
    assert await correspondents.wanted_since(office.services, ANN) < time.time() - 89 * DAY


async def test_domains_are_bounded_hashed_and_erased(office, redis, monkeypatch):
    monkeypatch.setattr(stored, "MOST_DOMAINS", 5)
    await office.wrote_earlier(1, *[sent(ANN, f"a@firm{n}.example", f"{n}@x") for n in range(9)])
    key = keys.correspondents_domains(office.services.model_of(ANN))
    assert (redis.client.zcard(key), 0 < redis.client.ttl(key) <= 90 * DAY) == (5, True)
    assert not re.search(b"firm|supplier", b"".join(redis.client.zrange(key, 0, -1)))
    assert await office.effect(verified("billing@supplier.example")) == "wrote_to_company"
    await erase_from_redis(office.services, ANN)
    assert redis.client.keys("*correspondents*") == []
