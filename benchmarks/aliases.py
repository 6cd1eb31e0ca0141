"""What `aliases_file` costs with 1,000 domains and 50,000 aliases: to load, and in each verdict."""

import asyncio
import random
import statistics
import tempfile
import time
import tracemalloc
from contextlib import closing
from operator import truediv
from pathlib import Path

from nbfilter.engine.alias_file import AliasFile
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import add_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.metrics import Metrics
from nbfilter.rules.rule import Rule
from nbfilter.store.store import Store
from tests.support.engine.gate import Engine, configuration_with
from tests.support.engine.lessons import teach_all
from tests.support.messages import mail
from tests.support.servers.redis_server import RedisServer

DOMAINS = [f"customer{number}.example" for number in range(1000)]
USERS, ALIASES, TEAMS, MEMBERS = 10, 45, 5, 3
"""At each domain. An alias has one user, and a team has several."""
ROUNDS, MESSAGES_A_ROUND = 60, 20


def virtual():
    for domain in DOMAINS:
        yield f"{domain} virtual\n"
        for number in range(ALIASES):
            yield f"alias{number}@{domain} user{number % USERS}@{domain}\n"
        for number in range(TEAMS):
            members = [f"user{number + more}@{domain}" for more in range(MEMBERS)]
            yield f"team{number}@{domain} {', '.join(members)}\n"


def loading(path):
    started = time.process_time()
    AliasFile(path, "", "")
    seconds = time.process_time() - started
    tracemalloc.start()
    file = AliasFile(path, "", "")
    memory, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(f"{len(file.map.entries):,} entries: {seconds:.2f} s to load, {memory / 1e6:.0f} MB")


async def reloading(path):
    """As a worker does it, beside an event loop that wants a turn every millisecond."""
    file, longest = AliasFile(path, "", ""), 0
    path.touch()
    file.look()
    reading = asyncio.ensure_future(asyncio.to_thread(file.look))
    while not reading.done():
        started = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - started)
    assert reading.result()
    print(f"the longest pause while it is read again: {longest * 1000:.0f} ms")


class Site:
    def __init__(self, redis, store, **settings):
        self._redis, configuration = redis.client, configuration_with(**settings)
        self._engine = Engine(store, lambda: configuration.settings, Metrics())
        self._gate = Gate(configuration, self._engine)

    def _cpu_seconds(self):
        used = self._redis.info("cpu")
        return time.process_time() + used["used_cpu_sys"] + used["used_cpu_user"]

    async def seconds(self, messages, recipients):
        before = self._cpu_seconds()
        for raw, to in zip(messages, recipients, strict=True):
            envelope = Envelope("a@far.example", to)
            result = await self._gate.check(raw, envelope)
            assert not result.failure
            add_to_history(self._engine, envelope, result, result.action)
        return (self._cpu_seconds() - before) / len(messages)


async def verdicts(redis, path):
    """Each recipient is new to the worker, which is the dearest case."""
    store, dice, corpus = Store.at(redis.url), random.Random(1), mail.shuffled("spamassassin")
    await store.open()
    await teach_all(store, corpus[-400:])
    await store.rules.put([Rule("block", "@pest.example", f"user0@{each}") for each in DOMAINS])
    without, with_file = Site(redis, store), Site(redis, store, aliases_file=path)
    one, several = "to a mailbox, without the file", f"to {MEMBERS} mailboxes, without the file"
    cases = {
        one: (without, "user", USERS, 1),
        several: (without, "user", USERS, MEMBERS),
        "to a mailbox": (with_file, "user", USERS, 1),
        "to an alias": (with_file, "alias", ALIASES, 1),
        f"to an alias of {MEMBERS} users": (with_file, "team", TEAMS, 1),
    }
    costs = {name: [] for name in cases}
    for _ in range(ROUNDS):  # in turns, so that a slow spell falls on all alike
        messages = [raw for _, raw in dice.sample(corpus[:-400], MESSAGES_A_ROUND)]
        await with_file.seconds(messages, [["warm@example.org"]] * len(messages))
        for name in dice.sample(list(cases), len(cases)):
            site, kind, of_that_kind, count = cases[name]
            to = [
                [f"{kind}{number}@{domain}" for number in dice.sample(range(of_that_kind), count)]
                for domain in dice.sample(DOMAINS, len(messages))
            ]
            costs[name].append(await site.seconds(messages, to))
    for name, each in costs.items():
        more = statistics.median(map(truediv, each, costs[one])) - 1
        print(f"{name}: {statistics.median(each) * 1000:.2f} ms, {more:+.1%}")
    await store.close()


def main():
    with tempfile.TemporaryDirectory() as folder, closing(RedisServer()) as redis:
        path = Path(folder, "virtual")
        path.write_text("".join(virtual()))
        loading(path)
        asyncio.run(reloading(path))
        asyncio.run(verdicts(redis, path))


if __name__ == "__main__":
    main()
