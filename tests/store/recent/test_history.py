"""The history's index stays in step with its entries, whatever wrote or trimmed them."""

import random
import time

import msgspec
import pytest

from nbfilter.admin.doctor.store import check_redis_and_model
from nbfilter.admin.history import search as searching
from nbfilter.admin.history.message import details_of
from nbfilter.admin.history.search import Query, search
from nbfilter.store.recent import history
from nbfilter.store.recent.entries import Entry
from nbfilter.store.redis import keys
from nbfilter.store.redis.scripts import SEARCH


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(history, "_LINES_A_PAGE", 7)
    monkeypatch.setattr(history, "_ENTRIES_A_PAGE", 5)


async def add(engine, *subjects, recipients=("you@example.org",)):
    for subject in subjects:
        mail_id = random.Random(subject).randbytes(16).hex()
        entry = Entry(
            mail_id, int(time.time()), "a@x", list(recipients), subject, "ham", 0, "relayed", ()
        )
        engine.recent.add_arrival(entry, [], is_listed=True, will_return=False)
    await engine.recent.flush(engine.settings())


def add_as_release_1(redis, subject, position="*"):
    evidence = [["prize", 0.4, 9, 0], ["order:from>to", 0.2, 5, 1]]
    fields = [
        "1" * 32,
        int(time.time()),
        "old@x",
        ["you@x"],
        subject,
        "spam",
        4.0,
        "tagged",
        evidence,
    ]
    redis.client.xadd(keys.HISTORY, {"e": msgspec.msgpack.encode(fields)}, position)


async def subjects(engine, *arguments, **options):
    found = await search(engine, Query(*arguments, **options))
    return found.total, [entry.subject for _, entry in found.copies]


async def test_a_search_agrees_with_a_plain_scan(services_with, redis):
    dice, engine, words = random.Random(1), services_with(history_size=60), ["kiwi", "plum", "spam"]

    def invent(count):
        return [
            " ".join([*dice.sample(words, dice.randint(1, 3)), f"n{dice.random()}"])
            for _ in range(count)
        ]

    written = invent(23)
    for subject in written:
        add_as_release_1(redis, subject)
    for step in range(40):
        await add(engine, *(new := invent(dice.randint(1, 5))))
        written = (written + new)[-60:]
        if step % 13 == 12:
            await engine.store.history.erase(lambda entry: "kiwi plum" in entry.subject)
            written = [subject for subject in written if "kiwi plum" not in subject]
        sought, skip = dice.sample(words, dice.randint(0, 2)), dice.randint(0, 30)
        matches = [subject for subject in written[::-1] if set(sought) <= set(subject.split())]
        found = await subjects(engine, " ".join(sought), skip=skip, limit=9)
        assert found == (len(matches), matches[skip : skip + 9])
        assert redis.client.llen(keys.HISTORY_INDEX) == redis.client.xlen(keys.HISTORY)


async def test_mail_that_comes_during_a_search_changes_nothing(services_with, monkeypatch):
    engine, written = services_with(), [f"early {number}" for number in range(30)]
    await add(engine, *written)
    run, bursts = engine.store.client.run, iter([3, 20, 1])

    async def overtaken(script, *arguments):
        if script is SEARCH:
            await add(engine, *["late"] * next(bursts, 0))
        return await run(script, *arguments)

    monkeypatch.setattr(engine.store.client, "run", overtaken)
    assert await subjects(engine) == (30, written[::-1])


async def test_one_entry_is_found_for_each_id(services_with):
    engine = services_with()
    await add(engine, "rare", *["campaign"] * 20, "other")
    ids = {
        entry.subject: entry.id
        async for entry in engine.store.history.newest_first(engine.settings())
    }
    found = await searching.entries_by_id(engine, {ids["rare"], ids["campaign"], "f" * 32})
    assert sorted(entry.subject for entry in found.values()) == ["campaign", "rare"]


async def test_old_entries_are_not_found_even_before_they_are_trimmed(services_with, redis):
    add_as_release_1(redis, "stale", f"{int(time.time() - 8 * 86400)}000-0")
    add_as_release_1(redis, "fresh")
    assert await subjects(services_with()) == (1, ["fresh"])


async def test_mail_with_many_recipients_stays_within_the_budget(services_with, redis):
    engine = services_with(history_size=1000)
    crowd = [f"{'x' * 80}{number}@example.org" for number in range(1000)]
    await add(engine, *map(str, range(40)), recipients=crowd)
    names = keys.HISTORY, keys.HISTORY_INDEX
    used = sum(redis.client.memory_usage(name, samples=0) for name in names)
    assert 0.5 < used / history.budget(engine.settings()) < 1.1
    total, found = await subjects(engine, crowd[-1])
    assert (found[0], total) == ("39", redis.client.xlen(keys.HISTORY))


async def test_an_entry_of_release_1_is_explained(services_with, redis):
    add_as_release_1(redis, "Old news")
    explanation = (await details_of(services_with(), "1" * 32)).explanation
    assert explanation.sentence == "This message was taken for spam."
    assert ([clue.text for clue in explanation.clues], len(explanation.features)) == (["prize"], 2)


async def test_doctor_warns_of_deferred_mail_and_of_a_history_that_could_fill_redis(
    services_with, redis
):
    async def warnings():
        found = await check_redis_and_model(engine)
        return [each.text for each in found if each.grade and each.topic != "model"]

    engine = services_with(max_model_bytes=60_000_000)
    for number in range(10):
        assert await warnings() == []
        entry = Entry(f"{number:032}", 0, "", [], "", "ham", 0, "deferred", ())
        engine.recent.add_arrival(entry, [], is_listed=True, will_return=True)
    redis.client.config_set("maxmemory", 100_000_000)
    too_long, deferred = await warnings()
    assert (too_long[-20:], deferred[:11]) == ("history_size = 20000", "10 deferred")
