"""Tallies and history through Redis's trouble, and the verdicts that reports count against."""

import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from nbfilter.admin.history.overview import overview
from nbfilter.admin.history.search import Query, search
from nbfilter.classifier.scoring.verdict import UNSCORED
from nbfilter.engine.learning.reports import report
from nbfilter.errors import StoreUnavailable
from nbfilter.mail.reading import read
from nbfilter.store.recent import batches
from nbfilter.store.redis import client, keys
from nbfilter.web.console.charts import over_time
from tests.support.messages import mail

MESSAGE = read(mail.NEW_SPAM)
ANN, BOB = "ann@example.org", "bob@example.org"


def arrive(engine, verdict, action="relayed", to=ANN):
    given = replace(UNSCORED, verdict=verdict)
    engine.remember(MESSAGE, given, "someone@example.net", [to], action)


async def figures(engine, *names):
    total = (await overview(engine, 24)).total
    return [total[name] for name in names]


async def test_a_batch_that_a_frozen_redis_takes_late_counts_once(
    services_with, redis, monkeypatch
):
    engine = services_with()
    arrive(engine, "ham")
    await engine.recent.flush(engine.settings())
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.1)
    redis.freeze()
    for _ in range(3):
        arrive(engine, "unscored")
        with pytest.raises(StoreUnavailable):
            await engine.recent.flush(engine.settings())
    redis.thaw()
    monkeypatch.undo()
    await engine.recent.flush(engine.settings())
    assert await figures(engine, "ham", "unscored") == [1, 3]
    assert (await search(engine, Query(verdict="unscored"))).total == 3


async def test_mail_that_finds_no_room_to_wait_is_still_counted(services_with, monkeypatch):
    monkeypatch.setattr(batches, "_MAX_WAITING_BYTES", 500_000)
    engine = services_with()
    for _ in range(1500):
        arrive(engine, "unscored")
    unscored, unlisted = await figures(engine, "unscored", "unlisted")
    listed = (await search(engine, Query())).total
    assert (unscored, listed + unlisted, 200 < listed < 500) == (1500, 1500, True)
    arrive(engine, "ham")
    assert (await search(engine, Query(verdict="ham"))).total == 1


async def test_a_full_redis_gets_the_counts_later_but_no_addresses(services_with, redis):
    engine = services_with()
    redis.client.config_set("maxmemory", 1)
    arrive(engine, "ham")
    assert await figures(engine, "ham") == [0]
    redis.client.config_set("maxmemory", 0)
    await engine.recent.flush(engine.settings())
    assert await figures(engine, "ham", "unlisted") == [1, 1]
    assert (await search(engine, Query())).total == 0


@pytest.mark.parametrize(("first", "last"), [("ham", "unscored"), ("unscored", "spam")])
async def test_a_deferred_message_counts_as_it_was_delivered_even_days_later(
    services_with, monkeypatch, first, last
):
    engine, then = services_with(), time.time() - 2 * 86400
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", lambda: then)
        arrive(engine, first, "deferred")
    week = await overview(engine, 168)
    assert (week.by_hour[int(then) // 3600][first], week.deferred) == (1, 1)
    arrive(engine, last)
    week = await overview(engine, 168)
    assert (week.messages, week.total[last], week.deferred) == (1, 1, 0)


@pytest.mark.parametrize("history_size", [0, 100])
async def test_a_report_counts_against_its_own_users_copy(services_with, history_size):
    engine = services_with(history_size=history_size)
    arrive(engine, "spam", "deferred", to=ANN)
    arrive(engine, "ham", to="Ann+shop@example.org")
    arrive(engine, "spam", "tagged", to=BOB)
    arrive(engine, "spam", "classified", to=ANN)
    await report(engine, MESSAGE, "ham", ANN, None)
    assert await figures(engine, "reports", "false_positive") == [1, 0]
    await report(engine, MESSAGE, "ham", BOB, None)
    assert await figures(engine, "reports", "false_positive") == [2, 1]
    assert engine.metrics.totals()["corrections", "false_positive"] == 1


async def test_mail_that_never_passed_is_no_mistake_until_it_does(services_with):
    engine = services_with()
    await report(engine, MESSAGE, "spam", None, None)
    assert await figures(engine, "reports", "missed_spam") == [1, 0]
    arrive(engine, "unscored")
    assert (await report(engine, MESSAGE, "spam", None, None)).result == "unchanged"
    assert await figures(engine, "reports", "missed_spam") == [1, 1]


async def test_the_history_has_the_verdict_of_mail_from_before_an_upgrade(services_with, redis):
    engine = services_with()
    arrive(engine, "spam", "tagged")
    await engine.recent.flush(engine.settings())
    assert redis.client.delete(keys.VERDICTS)
    await report(engine, MESSAGE, "ham", ANN, None)
    assert await figures(engine, "false_positive") == [1]


@pytest.fixture
def set_clock(monkeypatch):
    def moved(zone, local_time):
        seconds = datetime.fromisoformat(local_time).replace(tzinfo=ZoneInfo(zone)).timestamp()
        monkeypatch.setenv("TZ", zone)
        monkeypatch.setattr(time, "time", lambda: seconds)
        time.tzset()

    yield moved
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("zone", "month", "sunday"),
    [
        ("Europe/Berlin", "2026-10", 25),  # a day of 25 hours
        ("America/New_York", "2026-03", 8),  # of 23
        ("America/Santiago", "2026-09", 6),  # with no midnight
        ("Asia/Kathmandu", "2026-06", 14),  # that begins within an hour
    ],
)
async def test_the_weeks_bars_stand_over_their_local_days(
    services_with, set_clock, zone, month, sunday
):
    engine, expected = services_with(), Counter()
    for day, name in enumerate(["Sat", "Sun", "Mon"], sunday - 1):
        for hour in ["00:05", "01:05", "12:00", "23:55"][name == "Sun" and "Santiago" in zone :]:
            set_clock(zone, f"{month}-{day:02} {hour}")
            arrive(engine, "spam" if hour == "23:55" else "ham")
            expected[name, f"{name} {day:02}", "spam" if hour == "23:55" else "ham"] += 1
    chart = over_time((await overview(engine, 168)).by_hour, 168)
    under = {round(tick.x): tick.text for tick in chart.ticks}
    scale = chart.top / 100
    drawn = {
        (under[round(bar.x + bar.width / 2)], bar.title[:6], bar.kind): round(bar.height * scale)
        for bar in chart.bars
    }
    assert drawn == expected
