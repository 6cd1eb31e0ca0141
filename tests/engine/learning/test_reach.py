"""One customer cannot junk another's wanted mail, and all of that can be undone."""

import io
import random

import pytest

from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history import message
from nbfilter.admin.scope import Forbidden, Scope
from nbfilter.classifier.features import Features
from nbfilter.engine.gate.verdict import result_for
from nbfilter.engine.learning import reach, votes
from nbfilter.engine.learning.reports import report
from nbfilter.mail.reading import read
from nbfilter.store import SITE
from nbfilter.store.backup.export import read_export, write_export
from nbfilter.store.model.pruning import prune
from nbfilter.store.redis import keys
from nbfilter.store.users.domains import Domains
from tests.support.engine.audit import check_counts_equal_lessons, stored_counts
from tests.support.engine.lessons import Killed, teach_samples
from tests.support.messages import mail
from tests.support.messages.mailings import CHECKED, newsletter, phish

ANN, AL, AMY = "ann@a.example", "al@a.example", "amy@a.example"
BEA, BO, CY = "bea@b.example", "bo@b.example", "cy@c.example"
HOSTING = CHECKED | {"domains": ("a.example", "b.example", "c.example")}


@pytest.fixture
async def engine(store, services_with):
    await teach_samples(store)
    return services_with(**HOSTING)


async def tell(engine, raw, label, user=None, sponsor=None):
    return (await report(engine, read(raw, engine.settings()), label, user, None, sponsor)).site


async def verdict(engine, raw, *users):
    return (await result_for(engine, read(raw, engine.settings()), users)).verdict


async def score(engine, *users, **options):
    return (await verdict(engine, newsletter(users[0], **options), *users)).score


async def test_reports_of_a_verified_sender_stay_in_their_domain(engine):
    async def others():
        return [
            await score(engine, BO),
            await score(engine, BO, issue=1),
            await score(engine, AMY, BO),
        ]

    before, start = await others(), await stored_counts(engine.store)
    assert (await verdict(engine, newsletter(AMY), AMY)).verdict != "spam"
    for user in ANN, AL:
        assert await tell(engine, newsletter(user), "spam", user) == "domain"
        for users in [AMY], [AMY, "abe@a.example"]:
            for issue in 0, 1:
                assert (await verdict(engine, newsletter(AMY, issue), *users)).verdict == "spam"
    assert await others() == before
    await check_counts_equal_lessons(engine.store)
    for user in ANN, AL:
        await tell(engine, newsletter(user), None, user)
    assert await stored_counts(engine.store) == start


@pytest.mark.parametrize("link", [b"https://parcel-notice.example/slot", b"the desk"])
async def test_a_domain_knows_a_near_copy_from_another_sender(engine, link):
    def copy(user):
        raw = phish(user, f"desk@{user[:3]}-parcels.example", "pass")
        return raw.replace(b"https://parcel-notice.example/slot", link)

    assert await tell(engine, copy(ANN), "spam", ANN) == "domain"
    assert (await verdict(engine, copy(AMY), AMY)).verdict == "spam"
    assert (await verdict(engine, copy(BEA), BEA)).verdict != "spam"


async def test_a_domains_lessons_bear_on_spam_with_a_new_sender_subject_and_bait(engine):
    def later(user):
        raw = phish(user, "help@depot.example", "pass").replace(b"parcel-notice", b"depot")
        return raw.replace(b"Parcel 7741 waits at the depot", b"Sorry we missed you")

    before = [(await verdict(engine, later(user), user)).score for user in (AMY, BO)]
    assert await tell(engine, phish(ANN, dmarc="pass"), "spam", ANN) == "domain"
    ours, theirs = [(await verdict(engine, later(user), user)).score for user in (AMY, BO)]
    assert ours > before[0] + 1
    assert theirs == before[1]


async def test_a_domain_gets_the_score_that_the_sites_lesson_would_give(engine):
    await tell(engine, newsletter(ANN), "spam")
    by_the_site = await score(engine, AMY, issue=1)
    await tell(engine, newsletter(ANN), None)
    await tell(engine, newsletter(ANN), "spam", ANN)
    assert await score(engine, AMY, issue=1) == by_the_site


@pytest.mark.parametrize("second", [BEA, None], ids=["domain", "operator"])
@pytest.mark.parametrize(
    "raw",
    [newsletter(ANN), newsletter(BEA, author="offers@greenleaf.example"), newsletter(BEA, 2)],
    ids=["message", "near copy", "sender"],
)
async def test_agreement_gives_the_site_the_lesson_until_it_is_withdrawn(engine, raw, second):
    await tell(engine, newsletter(ANN), "spam", ANN)
    confined = await stored_counts(engine.store)
    assert await tell(engine, raw, "spam", second) == (second and "taught")
    (own, *_) = (await engine.store.record(SITE, read(newsletter(ANN)).id)).lessons
    assert own.reach == "site"
    assert (await verdict(engine, newsletter(CY), CY)).verdict == "spam"
    await check_counts_equal_lessons(engine.store)
    await tell(engine, raw, None, second)
    assert await stored_counts(engine.store) == confined


async def test_other_mail_and_a_forgery_of_the_sender_are_no_agreement(engine):
    await tell(engine, newsletter(ANN), "spam", ANN)
    assert await tell(engine, phish(BEA, dmarc="pass"), "spam", BEA) == "domain"
    await tell(engine, phish(BEA, "news@greenleaf.example", "fail"), "spam")
    assert await tell(engine, newsletter(AL), "spam", AL) == "domain"


@pytest.mark.parametrize(
    "options", [{"dmarc": "fail"}, {"dmarc": None}, {"is_forged": True}], ids=str
)
async def test_one_report_of_an_unverified_wave_protects_everybody(engine, options):
    assert await tell(engine, newsletter(ANN, **options), "spam", ANN) == "taught"
    assert (await verdict(engine, newsletter(BO, **options), BO)).verdict == "spam"


@pytest.mark.parametrize(
    "settings",
    [{}, {"domains": ("a.example", "x.example"), "aliases": {"@x.example": "@a.example"}}],
)
async def test_a_site_with_one_customer_learns_at_once(engine, services_with, settings):
    engine = services_with(**CHECKED, **settings)
    assert await tell(engine, newsletter(ANN), "spam", ANN) == "taught"
    assert (await verdict(engine, newsletter(AMY))).verdict == "spam"


@pytest.mark.parametrize(
    ("seen", "copy", "share"),
    [("pass", "id", "domain"), ("pass", None, "domain"), (None, "pass", "taught")],
)
async def test_what_we_found_when_it_came_decides(engine, seen, copy, share):
    arrived = read(newsletter(ANN, dmarc=seen), engine.settings())
    engine.recent.add_receipt(
        arrived.id, Features.of(arrived, engine.store.hash_key), engine.store.hash_key
    )
    given = arrived.id if copy == "id" else read(newsletter(ANN, dmarc=copy), engine.settings())
    assert (await report(engine, given, "spam", ANN, None)).site == share


async def test_a_user_and_the_operator_still_overrule_a_domain(engine):
    raw = newsletter(ANN)
    await tell(engine, raw, "spam", ANN)
    await tell(engine, newsletter(AL), "ham", AL)
    assert (await verdict(engine, newsletter(AL), AL)).verdict == "ham"
    await tell(engine, raw, "ham")
    assert await score(engine, AMY) == await score(engine, AMY, BO)


async def test_an_admin_has_one_voice_outside_their_domain(engine, services_with):
    start = await verdict(engine, mail.NEW_HAM, BO)
    shares = [await tell(engine, mail.NEW_HAM, "spam", user, "@a.example") for user in (ANN, AL)]
    assert shares == ["doubted", "domain"]
    assert await verdict(engine, mail.NEW_HAM, BO) == start
    for user in ANN, AL:
        assert await tell(engine, mail.NEW_SPAM, "ham", user, "@a.example") == "doubted"
    for user in ANN, "abe@sub.a.example":
        assert await tell(engine, newsletter(user), "spam", user, "@a.example") == "domain"
    limited = services_with(**HOSTING, user_daily_lessons=1)
    shares = [await tell(limited, phish(user), "spam", user, "@b.example") for user in (BEA, BO)]
    assert shares == ["taught", "over_limit"]


async def test_an_admin_cannot_invent_users_without_end(engine, monkeypatch):
    async def in_the_name_of(user, who="@a.example"):
        await message.report_within(engine, read(mail.NEW_SPAM), "spam", user, None, Scope(who))

    monkeypatch.setattr(message, "MAX_NEW_USERS", 2)
    for user in ANN, AL, ANN:
        await in_the_name_of(user)
    with pytest.raises(Forbidden, match="2 new users a day"):
        await in_the_name_of(AMY)
    await in_the_name_of(BEA, "@b.example")
    assert await engine.store.user_count() == 3


@pytest.mark.parametrize("label", ["spam", None])
async def test_a_crash_before_the_review_is_made_good(engine, monkeypatch, label):
    async def killed(*_):
        raise Killed

    await tell(engine, newsletter(ANN), "spam", ANN)
    if not label:
        await tell(engine, newsletter(BEA), "spam", BEA)
    with monkeypatch.context() as patched:
        patched.setattr(reach, "review", killed)
        with pytest.raises(Killed):
            await tell(engine, newsletter(BEA), label, BEA)
    await votes.settle_pending(engine.store, engine.model_of(BEA), engine.settings(), -1)
    assert ((await verdict(engine, newsletter(CY), CY)).verdict == "spam") == bool(label)
    await check_counts_equal_lessons(engine.store)


async def test_it_can_be_undone_after_an_import_by_erasing(engine, services_with):
    store, start = engine.store, await stored_counts(engine.store)
    await tell(engine, newsletter(ANN), "spam", ANN)
    confined = await stored_counts(store)
    await tell(engine, newsletter(BEA, 1), "spam", BEA)
    agreed = await stored_counts(store)
    await write_export(store, file := io.BytesIO())
    await store.client.call("FLUSHALL")
    await read_export(store, io.BytesIO(file.getvalue()))
    await store.open()
    store.domains, engine = Domains(store.client), services_with(**CHECKED)  # it knows none
    await reach.review(store, from_before_too=True)
    assert await stored_counts(store) == agreed
    await erase_from_redis(engine, BEA)
    assert await stored_counts(store) == confined
    await erase_from_redis(engine, ANN)
    assert await stored_counts(store) == start


async def test_pruning_takes_the_traces_with_the_records(engine):
    await tell(engine, newsletter(ANN), "spam", ANN)
    assert (await engine.store.size(SITE)).traces
    await prune(engine.store, 1000)
    names = keys.of_model(SITE)
    assert not await engine.store.client.call("EXISTS", names.traces, names.unreviewed)


@pytest.mark.parametrize("seed", range(2))
async def test_the_reach_follows_any_sequence_of_reports(engine, seed):
    dice, said, start = random.Random(seed), {}, await stored_counts(engine.store)
    for _ in range(25):
        user, issue = dice.choice([ANN, AL, BEA]), dice.randrange(2)
        said[user, issue] = dice.choice(["spam", None])
        await tell(engine, newsletter("all@lists.example", issue), said[user, issue], user)
        domains = {user[-9:] for (user, _), label in said.items() if label}
        assert ((await engine.store.size(SITE)).spam > start[1]) == (len(domains) > 1)
    await check_counts_equal_lessons(engine.store)
    for user, issue in [each for each in said if said[each]]:
        await tell(engine, newsletter("all@lists.example", issue), None, user)
    assert await stored_counts(engine.store) == start
