"""Which copies a wave has, whose mail it must never take, and the requests to retract it."""

import random

import pytest

from nbfilter.admin.doctor.waves import check_retractions
from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history.message import report_within
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.waves.finding import deliveries_for, find_wave
from nbfilter.admin.waves.retractions import WaveWatch, ask_to_retract, state_of, waiting_waves
from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.copies import is_alike, likeness_keys, sketch_of
from nbfilter.classifier.scoring.verdict import UNSCORED
from nbfilter.engine.gate.recording import add_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.learning.reports import UnknownId, report
from nbfilter.errors import BadInput
from nbfilter.mail.reading import read
from nbfilter.store.recent.waves import CopyResult
from tests.support.messages import mail
from tests.support.messages.letters import letter
from tests.support.messages.waves import NEWS, PITCH, newsletter, phish, written

A, B = Scope("@a.example"), Scope("@b.example")
FILLER = " ".join(f"filler{number}" for number in range(200))


class Site:
    """Users are at a.example, unless their names say otherwise."""

    def __init__(self, services):
        self.services, self.retractions = services, services.store.retractions

    @staticmethod
    def address(name):
        return name if "@" in name else f"{name}@a.example"

    async def deliver(self, raw, *names, action="relayed"):
        found, recipients = read(raw, self.services.settings()), list(map(self.address, names))
        result = await self.services.score(found, recipients, False)
        add_to_history(self.services, Envelope("", recipients), result, action)
        return found.id

    async def send_wave(self, *names, **options):
        return [await self.deliver(phish(n.partition("@")[0], **options), n) for n in names]

    async def report(self, mail_id, name=None, label="spam"):
        await report(self.services, mail_id, label, name and self.address(name), None)

    async def teach_ham(self, raw):
        await report(self.services, read(raw, self.services.settings()), "ham", None, None)

    async def hit(self, mail_id, scope=WHOLE_SITE):
        return names_in((await find_wave(self.services, mail_id, scope)).deliveries)

    async def ask(self, mail_id, scope=WHOLE_SITE, undo=False):
        return await ask_to_retract(self.services, mail_id, scope, None, undo=undo)

    async def answer(self, outcome="moved", read_by=()):
        """As the unit does. Returns whose copies the request was for."""
        if not (request := await self.retractions.next_request()):
            return None
        copies = await deliveries_for(self.services, request)
        results = [CopyResult(user, e.id, "INBOX", user in read_by, outcome) for user, e in copies]
        await self.retractions.finish(request, results, self.services.settings())
        return names_in(copies)

    async def watch(self):
        await self.services.recent.flush(self.services.settings())
        await WaveWatch(self.services).look()
        return await self.answer()


def names_in(deliveries):
    return " ".join(sorted(user.partition("@")[0] for user, _ in deliveries))


@pytest.fixture
def site(services_with):
    return Site(services_with(authserv_ids=("mx.example.org",), retract_after_reports=2))


async def test_copies_are_found_across_senders_names_links_subjects_and_filler(site):
    first, _ = await site.send_wave("ann", "bob")
    await site.deliver(phish("cy", filler=FILLER), "cy", "dee+news")
    await site.deliver(phish("eve", subject="Act now or lose everything"), "eve")
    await site.deliver(phish("fay", dmarc="pass"), "fay")
    await site.deliver(newsletter("gus"), "gus")
    assert await site.hit(first) == "ann bob cy dee eve fay"


async def test_mail_that_was_not_delivered_or_is_reported_as_ham_is_left_out(site):
    first, marked = await site.send_wave("ann", "bob")
    for action in ("rejected", "deferred", "refused"):
        await site.deliver(phish(action), action, action=action)
    await site.report(await site.deliver(phish("cy"), "cy", "dee"), "cy", "ham")
    await site.report(marked, label="ham")
    assert await site.hit(first) == "ann dee"
    assert await site.hit(marked) == ""


async def test_entries_without_a_sketch_are_found_by_their_id_or_their_content(site):
    one, same, other = read(phish("ann")), read(phish("ann")), read(phish("cy"))
    for found, name in ((one, "ann"), (one, "bob"), (same, "dee"), (other, "cy")):
        site.services.remember(found, UNSCORED, "", [site.address(name)], "relayed")
    assert await site.hit(one.id) == "ann bob dee"


def invoice(size, name):
    parts = f"\n{NEWS}".encode(), mail.attachment(size, name)
    return letter("bills@nursery.example", mail.multipart(*parts))


FOOTER = f"\n--\n{PITCH} {NEWS}"
CRAFTED = {
    "another link": (newsletter("ann"), newsletter("ann", link="nursery-shop.example")),
    "one more link": (newsletter("ann"), newsletter("https://evil.example")),
    "another document": (invoice(900, "bill.pdf"), invoice(901, "bill.pdf")),
    "another archive": (invoice(900, "bill.zip"), invoice(901, "bill.zip")),
    "the same, from elsewhere": (newsletter("ann"), newsletter("ann", "x@evil.example")),
    "a forged verified sender": (newsletter("ann", dmarc="pass"), newsletter("ann")),
    "a verified original whose links lead elsewhere": (
        newsletter("ann", dmarc="pass", link="mailer.example"),
        newsletter("ann", "x@evil.example", "pass", link="mailer.example"),
    ),
    "an empty body": (written("pal@b.example", "", ""), written("x@evil.example", "", "")),
    "a short note": (
        written("pal@b.example", "Thanks", "See you at noon"),
        written("x@evil.example", "Thanks", "See you at noon"),
    ),
    "a footer": (
        written("pal@b.example", "Lunch?", f"Noon suits me{FOOTER}"),
        written("pal@b.example", "", FOOTER),
    ),
}


@pytest.mark.parametrize("case", CRAFTED)
async def test_a_crafted_message_does_not_take_the_real_one_with_it(site, case):
    real, crafted = CRAFTED[case]
    await site.deliver(real, "ann")
    assert await site.hit(await site.deliver(crafted, "mallory")) == "mallory"


async def test_a_lists_footer_and_a_known_senders_mail_are_spared_and_listed(site):
    footer = f"{FOOTER} https://lists.example/info"
    await site.teach_ham(written("old@b.example", "Minutes", f"{FILLER}{footer}"))
    await site.deliver(written("pal@b.example", "Lunch?", f"Noon suits me{footer}"), "ann")
    crafted = await site.deliver(written("x@evil.example", "", footer), "mallory")
    state = await state_of(site.services, crafted, WHOLE_SITE)
    assert names_in(state.wave.deliveries) == "mallory"
    assert names_in(each.delivery for each in state.spared) == "ann"
    await site.deliver(newsletter("bob", "old@b.example", link="mailer.example"), "bob")
    crafted = await site.deliver(newsletter("bob", "x@evil.example", link="mailer.example"), "cy")
    assert await site.hit(crafted) == "cy"


async def test_a_stolen_accounts_wave_is_found_but_not_a_services_other_notices(site):
    author = "news@nursery.example"
    await site.teach_ham(newsletter("old", dmarc="pass"))
    first, _ = await site.send_wave("ann", "bob", author=author, dmarc="pass")
    assert await site.hit(first) == "ann bob"
    await site.deliver(newsletter("cy", dmarc="pass"), "cy")
    assert await site.hit(await site.deliver(newsletter("dee", dmarc="pass"), "dee")) == "dee"


async def test_a_wave_that_changes_its_bait_is_moved_only_when_a_person_asks(site):
    def copy(name, **options):
        return newsletter(name, f"news@{name}.example", link=f"{name}-offer.example", **options)

    await site.deliver(newsletter("real", link="mailer.example"), "real")
    reported = await site.deliver(copy("ann"), "ann")
    assert (await find_wave(site.services, reported, WHOLE_SITE)).spared == []
    for name in ("bob", "cy"):
        await site.deliver(copy(name), name)
    await site.deliver(copy("verified", dmarc="pass"), "verified")
    await site.deliver(newsletter("own", "news@own.example", link="own.example"), "own")
    await site.deliver(newsletter("later", link="other-mailer.example"), "later")
    await site.report(reported)
    assert await site.watch() == "ann"
    await site.ask(reported)
    assert await site.answer() == "ann bob cy"


async def test_a_false_invoice_does_not_take_the_real_ones_that_each_have_their_own_file(site):
    false = await site.deliver(invoice(900, "bill.zip"), "mallory")
    for size, name in enumerate(("ann", "bob", "cy"), 1000):
        await site.deliver(invoice(size, "bill.zip"), name)
    assert await site.hit(false) == "mallory"


async def test_kept_copies_do_not_make_their_own_sender_or_link_look_good(site):
    first, kept = await site.send_wave("ann", "bob")
    await site.report(kept, "somebody", "ham")
    assert await site.hit(first) == "ann bob"


def test_messages_that_are_alike_share_a_key():
    dice, pool, pairs = random.Random(1), NEWS.split(), 0
    for _ in range(150):
        words = dice.sample(pool, dice.randrange(1, 40))
        changed = [word if dice.random() < 0.85 else dice.choice(pool) for word in words]
        one, other = (
            sketch_of(Features.of(read(mail.message(" ".join(each), "")), bytes(16)))
            for each in (words, changed)
        )
        if is_alike(one, other):
            pairs += 1
            assert set(likeness_keys(one)) & set(likeness_keys(other))
    assert pairs > 50


async def test_a_request_waits_until_it_is_finished_and_its_result_outlasts_a_second_run(site):
    first, second, _ = await site.send_wave("ann", "bob", "cy")
    with pytest.raises(BadInput, match="no copies to put back"):
        await site.ask(first, undo=True)
    await site.ask(first)
    assert len((await site.ask(second)).requests) == 1
    (finding,) = await check_retractions(site.services)
    assert "nbfilter-retract (1 waiting)" in finding.text
    assert await site.retractions.next_request()  # by a unit that is then killed
    assert await check_retractions(site.services) == []
    assert await site.answer(read_by=["bob@a.example"]) == "ann bob cy"
    await site.ask(second)
    await site.answer("in_junk")
    state = await state_of(site.services, second, WHOLE_SITE)
    assert (len(state.moves), state.readers, state.requests) == (3, ["bob@a.example"], [])
    await site.report(second, label="ham")
    await site.ask(second, undo=True)
    undo = await site.retractions.next_request()
    assert (undo.id, undo.undo) == (first, True)


async def test_a_domain_sees_moves_and_puts_back_only_its_own(site):
    ours, theirs, *_ = await site.send_wave("ann", "bob@b.example", "cy", "dee@b.example")
    await site.deliver(phish("eve"), "eve", "fay@b.example")
    with pytest.raises(UnknownId):
        await state_of(site.services, theirs, A)
    await site.report(theirs, "bob@b.example")
    assert await waiting_waves(site.services, A) == []
    assert [each.waiting for each in await waiting_waves(site.services, B)] == [2]
    before = (await state_of(site.services, ours, A)).as_json()
    await site.ask(theirs, B)
    assert (await state_of(site.services, ours, A)).as_json() == before
    assert (before["more"], "b.example" in str(before)) == (2, False)
    assert await site.answer() == "bob dee fay"
    await site.ask(ours)
    await site.answer()
    with pytest.raises(BadInput):  # the operator moved them
        await site.ask(ours, A, undo=True)


async def test_the_overview_lists_a_wave_once_from_its_report_until_it_is_retracted(site):
    first, second, *_ = await site.send_wave("ann", "bob", "cy", "dee")
    await site.report(await site.deliver(newsletter("ann"), "ann", "bob"), "ann", "ham")
    assert await waiting_waves(site.services, WHOLE_SITE) == []
    await site.report(first, "ann")
    await site.report(second, "bob")
    (state,) = await waiting_waves(site.services, WHOLE_SITE)
    assert (state.wave.id, state.waiting) == (first, 2)
    await site.ask(second)
    await site.answer()
    assert await waiting_waves(site.services, WHOLE_SITE) == []


async def test_enough_recipients_reports_retract_a_wave_once(site):
    first, second, third, _ = await site.send_wave("ann", "bob", "cy", "dee@b.example")
    await site.report(first, "ann")
    await site.report(first, "stranger")
    assert await site.watch() is None
    await site.report(second, "bob")
    assert await site.watch() == "cy dee"
    await site.ask(first, undo=True)
    await site.answer("restored")
    await site.report(third)
    assert await site.watch() is None


async def test_users_retract_a_verified_senders_mail_only_from_their_own_domain(site):
    names = "ann", "bob", "cy", "dee@b.example"
    first, second, *_ = await site.send_wave(*names, author="news@shop.example", dmarc="pass")
    await site.report(first, "ann")
    await site.report(second, "bob")
    assert await site.watch() == "cy"
    await site.report(first)
    assert await site.watch() == "dee"


async def test_a_mark_on_an_imitation_does_not_second_a_report_of_the_original(site):
    real = await site.deliver(newsletter("ann", dmarc="pass"), "ann", "bob")
    imitation = await site.deliver(newsletter("cy", "x@evil.example"), "cy")
    await site.report(real, "ann")
    await site.report(imitation)
    assert await site.watch() == "cy"
    assert await site.answer() is None


@pytest.mark.parametrize("settings", [{}, {"retract_after_reports": 1, "shadow": True}], ids=str)
async def test_nothing_is_retracted_unasked_by_default_or_in_shadow_mode(services_with, settings):
    site = Site(services_with(**settings))
    first, _ = await site.send_wave("ann", "bob")
    await site.report(first)
    assert await site.watch() is None


async def test_an_admin_alone_has_nothing_retracted_unasked(site):
    first, second, _ = await site.send_wave("ann", "bob", "cy@b.example")
    for mail_id in first, second:
        await site.services.recent.flush(site.services.settings())
        await report_within(site.services, mail_id, "spam", None, None, A)
    assert await site.watch() is None
    await site.report((await site.send_wave("dee"))[0], "dee")
    assert await site.watch() == "cy"


async def test_a_copy_that_was_not_found_yet_is_due_again_at_the_next_report(site):
    first, second = await site.send_wave("ann", "bob")
    await site.report(first)
    await site.ask(first)
    await site.answer("not_found")
    await site.report(second)
    assert await site.watch() == "ann bob"


async def test_mail_without_recipients_is_shown_with_the_user_who_turns_out_to_have_it(site):
    mail_id = await site.deliver(phish("ann"), action="classified")
    await site.report(mail_id)
    (request,) = (await site.ask(mail_id)).requests
    assert [user for user, _ in await deliveries_for(site.services, request)] == [""]
    found = CopyResult("ann@a.example", mail_id, "INBOX", True, "restored")
    await site.retractions.finish(request, [found], site.services.settings())
    state = await state_of(site.services, mail_id, WHOLE_SITE)
    assert (state.readers, len(state.copies)) == (["ann@a.example"], 1)
    assert await site.watch() is None


async def test_erasing_a_user_takes_their_results_away(site):
    first, _ = await site.send_wave("ann", "bob")
    await site.ask(first)
    await site.answer()
    await erase_from_redis(site.services, "bob@a.example")
    assert [user for user, _ in await site.retractions.answers()] == ["ann@a.example"]
