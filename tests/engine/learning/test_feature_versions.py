"""Lessons that release 1.0 stored, under a reader whose features are newer."""

import random

import pytest

from nbfilter.admin.model.live import stats
from nbfilter.classifier.features import FEATURE_BYTES, Features
from nbfilter.classifier.lessons.lesson import OPERATOR, Lesson, by
from nbfilter.engine.learning.reports import forget_user, report
from nbfilter.engine.learning.teaching import Report, teach_site
from nbfilter.mail.features.groups import FEATURE_VERSION
from nbfilter.mail.reading import read
from nbfilter.store.backup.export import read_export
from nbfilter.store.model.commits import Change
from nbfilter.store.model.pruning import prune
from nbfilter.store.model.records import Record
from nbfilter.store.redis import keys
from tests.support.basics import ROOT
from tests.support.daemon import run
from tests.support.engine.audit import check_counts_equal_lessons, stored_counts, stored_records
from tests.support.engine.lessons import reports_of, tell, train_on
from tests.support.messages import mail

SAMPLES = [("spam", raw) for raw in mail.SPAMS] + [("ham", raw) for raw in mail.HAMS]
USER = "a@example.org"
"""In the fixture, this user has called new-ham.eml spam, and the site has doubted it."""


@pytest.fixture(autouse=True)
async def _upgraded(store):
    with (ROOT / "tests/store/format1/export.gz").open("rb") as file:
        await read_export(store, file)
    await store.open()


async def lesson_of(store, model, raw, reporter=None):
    reporter = model if reporter is None else reporter
    return by(reporter, (await store.record(model, read(raw).id)).lessons)


async def test_every_old_lesson_can_be_undone_exactly(store, services_with):
    engine = services_with()
    assert await forget_user(engine, USER, 0) == 1
    assert await stored_counts(store, engine.model_of(USER)) == (0, 0, {})
    for _, raw in SAMPLES:
        assert (await tell(engine, raw, None)).result == "forgotten"
        await check_counts_equal_lessons(store)
    assert await stored_counts(store) == (0, 0, {})


@pytest.mark.parametrize("groups", [1, 5, 40])
async def test_undoing_needs_only_the_record_whatever_its_groups(store, groups):
    start, dice = await stored_counts(store), random.Random(groups)
    sizes = tuple(dice.randrange(9000 // groups) for _ in range(groups))
    weights = tuple(dice.randrange(1000) for _ in sizes)
    packed = dice.randbytes(sum(sizes) * FEATURE_BYTES)
    (forget,) = reports_of(store, [(None, mail.message())])
    lesson = Lesson(OPERATOR, "spam", 1, sizes, weights, packed, version=99)
    await store.commit(keys.SITE, [Change(forget.mail_id, Record(), (lesson,))])
    await check_counts_equal_lessons(store)
    await teach_site(store, [forget])
    assert await stored_counts(store) == start


async def test_training_again_brings_lessons_up_to_date(store, services_with):
    times = {i: record.lessons[0].time for i, record in (await stored_records(store)).items()}
    assert (await stats(services_with()))["outdated"] == 24
    for given, updated, left in (SAMPLES[:5], 5, 19), (SAMPLES, 19, 0), (SAMPLES, 0, 0):
        tally = await train_on(services_with(), given)
        assert (tally.results, tally.updated) == ({"unchanged": len(given)}, updated)
        assert (await stats(services_with()))["outdated"] == left
        await check_counts_equal_lessons(store)
    for mail_id, _, features, *_ in reports_of(store, SAMPLES):
        (lesson,) = (await store.record(keys.SITE, mail_id)).lessons
        assert (lesson.features, lesson.time) == (features, times[mail_id])


async def test_the_count_of_outdated_lessons_follows_forgetting_and_pruning(store, services_with):
    await tell(services_with(), mail.SPAMS[0], "ham")
    await tell(services_with(), mail.SPAMS[1], "spam")
    await tell(services_with(), mail.SPAMS[1], None)
    await tell(services_with(), mail.SPAMS[2], None)
    assert (await stats(services_with()))["outdated"] == 21
    await prune(store, 1000)
    assert (await stats(services_with()))["outdated"] == 0


async def test_a_users_vote_is_updated_in_its_place_and_outside_the_limit(store, services_with):
    engine, raw = services_with(user_daily_lessons=0), mail.message()
    old = await lesson_of(store, keys.SITE, mail.SPAMS[0], OPERATOR)
    first, second = engine.model_of("first@x"), engine.model_of("second@x")
    votes = tuple(
        Lesson(model, label, 1000, old.sizes, old.weights, old.packed)
        for model, label in [(first, "spam"), (second, "ham")]
    )
    await store.commit(keys.SITE, [Change(read(raw).id, Record(), votes)])
    await store.commit(first, [Change(read(raw).id, Record(), votes[:1])])
    assert (await tell(engine, raw, "spam", "first@x")).result == "unchanged"
    lessons = (await store.record(keys.SITE, read(raw).id)).lessons
    assert [(n.reporter, n.time, n.version) for n in lessons] == [
        (first, 1000, FEATURE_VERSION),
        (second, 1000, 1),
    ]
    own = await lesson_of(store, first, raw)
    assert (own.time, own.version) == (1000, FEATURE_VERSION)
    await check_counts_equal_lessons(store)


async def test_updating_a_lesson_that_the_site_doubted_is_no_new_report(
    store, services_with, redis
):
    engine, start = services_with(), await stored_counts(store)
    outcome = await tell(engine, mail.NEW_HAM, "spam", USER)
    assert (outcome.result, outcome.site) == ("unchanged", None)
    assert (await lesson_of(store, engine.model_of(USER), mail.NEW_HAM)).version == FEATURE_VERSION
    assert (await stored_counts(store), redis.client.keys("*daily*")) == (start, [])


async def test_a_report_by_id_takes_a_newer_receipt_over_an_older_lesson(store, services_with):
    engine, found = services_with(), read(mail.SPAMS[0])
    await engine.score(found, ["you@x"], may_reject=False)
    assert (await report(engine, found.id, "spam", None, "test")).result == "unchanged"
    lesson = await lesson_of(store, keys.SITE, mail.SPAMS[0], OPERATOR)
    assert lesson.features == Features.of(found, store.hash_key)


async def test_older_features_never_replace_newer_ones(store, services_with):
    old = await lesson_of(store, keys.SITE, mail.SPAMS[0], OPERATOR)
    await tell(services_with(), mail.SPAMS[0], "spam")
    await teach_site(store, [Report(read(mail.SPAMS[0]).id, "ham", old.features)])
    lesson = await lesson_of(store, keys.SITE, mail.SPAMS[0], OPERATOR)
    assert (lesson.label, lesson.version) == ("ham", FEATURE_VERSION)
    await check_counts_equal_lessons(store)


async def test_an_old_model_still_tells_spam_from_ham_after_reports_of_spam_alone(services_with):
    engine = services_with()

    async def verdicts():
        found = [await engine.classify(read(raw)) for raw in (mail.NEW_SPAM, mail.NEW_HAM)]
        return [each.verdict for each in found]

    assert await verdicts() == ["spam", "ham"]
    await train_on(engine, [("spam", raw) for raw in mail.SPAMS])
    assert await verdicts() == ["spam", "ham"]


@pytest.mark.parametrize(("fewer", "sign"), [(mail.HAMS, 1), (mail.SPAMS, -1)])
async def test_old_lessons_lean_to_their_commoner_label(services_with, fewer, sign):
    engine = services_with()

    async def lean():
        return sign * dict((await engine.classify(read(mail.NEW_HAM))).parts).get("prior", 0)

    assert await lean() == 0
    for raw in fewer[:2]:
        await tell(engine, raw, None)
    kept = [(label, raw) for label, raw in SAMPLES if raw not in fewer[:2]]
    at_first = await lean()
    await train_on(engine, kept[::2])
    assert 0 < await lean() < 0.7 * at_first
    await train_on(engine, kept)
    assert await lean() == 0


async def test_doctor_advises_training_again_while_much_is_outdated(redis, services_with):
    def advice():
        lines = run("doctor", "--redis", redis.url, status=2).stdout.splitlines()
        return [line.split()[0] for line in lines if "older release" in line]

    assert advice() == ["WARN"]
    await train_on(services_with(), SAMPLES[2:])
    assert advice() == ["OK"]
