"""What users' reports do to the site model."""

import random
from collections import Counter

import pytest

from nbfilter.classifier.lessons.lesson import by, in_force
from nbfilter.classifier.scoring.verdict import probability
from nbfilter.engine.learning import votes
from nbfilter.engine.learning.reports import forget_user
from nbfilter.mail.reading import read
from nbfilter.store.redis import keys
from tests.support.engine.audit import check_counts_equal_lessons, stored_counts
from tests.support.engine.lessons import teach_all, teach_samples, tell
from tests.support.messages import mail


async def counted(store, raw):
    return in_force((await store.record(keys.SITE, read(raw).id)).lessons)


async def verdict(engine, raw, user="bystander@x"):
    return await engine.classify(read(raw), user)


@pytest.mark.parametrize(("spam", "ham"), [(8, 20), (8, 9), (1, 2), (12, 12)])
async def test_the_majority_wins_however_many_came_first(store, services_with, spam, ham):
    await teach_samples(store)
    engine, start = services_with(), await stored_counts(store)
    users = [(f"{n}@x", "spam" if n < spam else "ham") for n in range(spam + ham)]
    for user, label in users:
        await tell(engine, mail.NEW_SPAM, label, user)
    lessons = (await store.record(keys.SITE, read(mail.NEW_SPAM).id)).lessons
    assert Counter(lesson.label for lesson in lessons) == {"spam": spam, "ham": ham}
    assert sum(not lesson.is_bare for lesson in lessons) == 2
    assert (await counted(store, mail.NEW_SPAM)).label == ("ham" if ham > spam else "spam")
    for user, _ in random.Random(1).sample(users, len(users)):
        await tell(engine, mail.NEW_SPAM, None, user)
        await check_counts_equal_lessons(store)
    assert await stored_counts(store) == start


async def test_the_next_vote_counts_with_its_own_features(store, services_with):
    engine, raw = services_with(), mail.message()
    await tell(engine, b"X-Mailer: Planted 1.0\r\n" + raw, "spam", "hostile@x")
    planted = await stored_counts(store)
    await tell(engine, raw, "spam", "honest@x")
    await forget_user(engine, "hostile@x", 0)
    inherited = await stored_counts(store)
    await forget_user(engine, "honest@x", 0)
    await tell(engine, raw, "spam", "honest@x")
    assert planted != inherited == await stored_counts(store)


async def test_a_vote_that_is_not_kept_is_not_called_taught(services_with, monkeypatch):
    monkeypatch.setattr(votes, "MAX_VOTES", 2)
    engine, raw = services_with(), mail.message()
    shares = [(await tell(engine, raw, "spam", f"{n}@x")).site for n in range(3)]
    assert shares == ["taught", "taught", "over_limit"]


@pytest.mark.parametrize("seed", range(3))
async def test_votes_follow_any_sequence_of_reports(store, services_with, seed):
    """The site is sure of this ham, so a spam vote stands exactly while it is not alone."""
    await teach_samples(store)
    await tell(services_with(), mail.NEW_HAM, "ham")
    engine, dice, said = services_with(), random.Random(seed), {}
    for _ in range(40):
        user, label = f"{dice.randrange(4)}@x", dice.choice(["spam", "ham", None])
        await tell(engine, mail.NEW_HAM, label, user)
        said[engine.model_of(user)] = label
        alone = list(said.values()).count("spam") == 1
        lessons = (await store.record(keys.SITE, read(mail.NEW_HAM).id)).lessons
        for model, own in said.items():
            vote = by(model, lessons)
            assert (vote and vote.label) == own
            assert not vote or vote.reach == ("none" if own == "spam" and alone else "site")
    await check_counts_equal_lessons(store)


@pytest.mark.parametrize("above_threshold", [3, 0.1, -1])
async def test_one_user_cannot_release_what_the_site_tags_or_nearly_tags(
    store, services_with, above_threshold
):
    await teach_samples(store)
    raw = mail.message("Here is something about which the site has no strong opinion.")
    start, score = await stored_counts(store), (await verdict(services_with(), raw)).score
    engine = services_with(spam_at=probability(score - above_threshold))
    first = await tell(engine, raw, "ham", "a@x")
    assert (first.site, first.after.verdict) == ("doubted", "ham")
    assert await stored_counts(store) == start
    assert (await tell(engine, raw, "ham", "b@x")).site == "taught"
    assert (await verdict(engine, raw)).score < score
    await forget_user(engine, "b@x", 0)
    assert await stored_counts(store) == start


async def test_one_user_still_teaches_ham_that_is_far_from_being_tagged(store, services_with):
    await teach_samples(store)
    assert (await tell(services_with(), mail.NEW_HAM, "ham", "a@x")).site == "taught"


async def test_rescued_real_spam_and_its_near_copies_stay_tagged_for_others(store, services_with):
    mixed, engine, dice = mail.shuffled("spamassassin"), services_with(), random.Random(1)
    await teach_all(store, mixed[:300])
    spams = [raw for label, raw in mixed[300:700] if label == "spam"]
    tagged = [
        (v.score, raw) for raw in spams if (v := await verdict(engine, raw)).verdict == "spam"
    ]
    for number, (_, raw) in enumerate(sorted(tagged)[:15]):
        await tell(engine, mail.near_copy(raw, dice), "ham", f"{number}@x")
        await tell(engine, raw, "ham", f"{number}@x")
        assert (await verdict(engine, raw)).verdict == "spam"
        await forget_user(engine, f"{number}@x", 0)
    assert len(tagged) >= 15
