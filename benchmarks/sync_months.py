"""Months of a site whose users only junk and rescue mail, with and without sync."""

import argparse
import asyncio
import contextlib
import random
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from nbfilter.mail.reading import read
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store.store import Store
from tests.support.engine.gate import Engine
from tests.support.engine.lessons import tell
from tests.support.messages import mail
from tests.support.messages.maildirs import DAY, Maildirs, spread, tagged
from tests.support.servers.redis_server import RedisServer

USERS, MONTHS, DAYS_A_MONTH = 10, 4, 30
EARLIER_MESSAGES = 2000
JUNKED, READ_IF_LEFT, RESCUED = 0.9, 0.2, 0.8
# Simulated days pass within one real day, so the daily limit would add up over all of them.
SETTINGS = replace(Settings(), user_daily_lessons=1_000_000)


class Way(NamedTuple):
    reports: bool
    """Whether moves are reported as they happen."""
    first_sync: bool
    timer: bool


WAYS = {
    "reports alone": Way(reports=True, first_sync=False, timer=False),
    "one sync alone": Way(reports=False, first_sync=True, timer=False),
    "reports and one sync": Way(reports=True, first_sync=True, timer=False),
    "reports and the timer": Way(reports=True, first_sync=True, timer=True),
    "the timer alone": Way(reports=False, first_sync=True, timer=True),
}


async def deliver(site, engine, way, label, raw, dice):
    """Deliver one message and let its user deal with it. Returns whether it was tagged."""
    user, correction, reading = f"user{dice.randrange(USERS)}", dice.random(), dice.random()
    address = f"{user}@example.org"
    is_tagged = (await engine.classify(read(raw), address)).verdict == "spam"
    is_wrong = is_tagged != (label == "spam")
    is_moved = is_wrong and correction < (RESCUED if is_tagged else JUNKED)
    in_junk = is_tagged != is_moved
    is_read = not in_junk and (label == "ham" or reading < READ_IF_LEFT)
    site.put(user, tagged(raw) if is_tagged else raw, "Junk" * in_junk, "S" * is_read, days=0)
    if is_moved and way.reports:
        await tell(engine, raw, label, address)
    return is_tagged


async def live(site, engine, way, messages):
    """For each month, how many of each label came and were tagged."""
    spread(site, messages[:EARLIER_MESSAGES], USERS)
    if way.first_sync:
        await site.sync(engine)
    later, days, dice = messages[EARLIER_MESSAGES:], MONTHS * DAYS_A_MONTH, random.Random(1)
    months = [Counter() for _ in range(MONTHS)]
    for day in range(days):
        site.now += DAY
        for label, raw in later[len(later) * day // days : len(later) * (day + 1) // days]:
            month = months[day // DAYS_A_MONTH]
            month[label] += 1
            month[f"{label} tagged"] += await deliver(site, engine, way, label, raw, dice)
        if way.timer:
            await site.sync(engine)
    return months


async def simulate(way, messages):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(RedisServer()) as redis:
        store = Store.at(redis.url)
        await store.open()
        try:
            engine = Engine(store, lambda: SETTINGS, Metrics())
            return await live(Maildirs(Path(folder)), engine, way, messages)
        finally:
            await store.close()


def figures(counts):
    spam = f"{counts['spam tagged'] / max(counts['spam'], 1):.1%} of {counts['spam']}"
    return f"{spam}, {counts['ham tagged']} of {counts['ham']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    only = parser.parse_args().only
    orders = {"shuffled": mail.shuffled("spamassassin"), "by date": mail.corpus("spamassassin")}
    print("Spam tagged, and ham tagged: in each month | in all")
    for order, messages in orders.items():
        for name, way in WAYS.items():
            if only in f"{order}, {name}":
                with mock.patch("nbfilter.log.event"):
                    months = asyncio.run(simulate(way, messages))
                cells = map(figures, [*months, sum(months, Counter())])
                print(f"{order}, {name} | {' | '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
