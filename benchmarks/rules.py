"""What rules and correspondents cost: CPU for a message, Redis included, and memory."""

import asyncio
import statistics
import time
from contextlib import closing
from unittest import mock

from nbfilter.admin import rules
from nbfilter.classifier.features import Features
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.verdict import Origin, model_verdict, result_for
from nbfilter.engine.learning.reports import report
from nbfilter.mail.reading import read
from nbfilter.metrics import Metrics
from nbfilter.rules.lists import ListDefaults, read_list
from nbfilter.settings.schema import Settings
from nbfilter.store.redis import keys
from nbfilter.store.store import Store
from nbfilter.store.users.correspondents import keys_of
from tests.support.engine.gate import Engine
from tests.support.messages import mail
from tests.support.messages.letters import sent
from tests.support.servers.redis_server import RedisServer

RULES, USERS, ROUNDS, MESSAGES_A_ROUND = 100_000, 1000, 9, 150
SETTINGS = Settings()
CROWD = [f"user{number}@example.org" for number in range(USERS)]


class Site:
    def __init__(self, redis):
        self.redis = redis.client
        self.engine = Engine(Store.at(redis.url), lambda: SETTINGS, Metrics())

    def _cpu_seconds(self):
        used = self.redis.info("cpu")
        return time.process_time() + used["used_cpu_sys"] + used["used_cpu_user"]

    async def seconds(self, work):
        before = self._cpu_seconds()
        await work
        return self._cpu_seconds() - before

    def bytes_of(self, key):
        return self.redis.memory_usage(key, samples=0)

    async def load(self):
        lines = [f"block a{n}@sender{n}.example for {CROWD[n % USERS]}" for n in range(RULES)]
        listed = read_list("\n".join(lines).encode(), ListDefaults(), SETTINGS)
        await rules.add_rules(self.engine, listed.rules)

    async def model_alone(self, messages):
        for raw in messages:
            found = read(raw)
            features = Features.of(found, self.engine.store.hash_key)
            await model_verdict(self.engine, found, features, self.engine.model_of(CROWD[0]))

    async def score(self, messages, recipients=CROWD[:1]):
        for raw in messages:
            await result_for(
                self.engine, read(raw), recipients, Origin.of(raw, "a@bounces.example")
            )


async def compare(empty, full, messages):
    cases = {
        "the model alone": (empty, empty.model_alone, messages),
        "no rules": (empty, empty.score, messages),
        f"{RULES:,} rules": (full, full.score, messages),
        f"those and {USERS:,} recipients": (
            full,
            lambda some: full.score(some, CROWD),
            messages[:3],
        ),
    }
    costs = {name: [] for name in cases}
    for _ in range(ROUNDS):  # in turns, so that a slow spell falls on all alike
        for name, (site, work, some) in cases.items():
            costs[name].append(await site.seconds(work(some)) / len(some))
    for name, each in costs.items():
        print(f"a message, {name}: {statistics.median(each) * 1000:.2f} ms")


async def measure(empty, full):
    corpus = mail.shuffled("spamassassin")
    for site in empty, full:
        await site.engine.store.open()
        for label, raw in corpus[-100:]:
            await report(site.engine, read(raw), label, None, "benchmark")
    print(f"loading the list: {await full.seconds(full.load()):.1f} s")
    print(f"listing it: {await full.seconds(rules.list_rules(full.engine)):.1f} s")
    print(f"its memory: {full.bytes_of(keys.of_model(keys.SITE).rules) / 1e6:.1f} MB")
    await compare(empty, full, [raw for _, raw in corpus[:MESSAGES_A_ROUND]])
    for user, count in zip(CROWD, (200, 1000), strict=False):
        folder = [
            (sent(user, f"a@company{n}.example", f"{n}@org"), int(time.time()))
            for n in range(count)
        ]
        await correspondents.note_sent_folder(full.engine, user, folder)
        size = sum(map(full.bytes_of, keys_of(full.engine.model_of(user))))
        print(f"{count:,} messages to as many companies: {size / 1000:.0f} kB")
    some = [raw for _, raw in corpus[:MESSAGES_A_ROUND]]
    for user, name in (CROWD[2], "no"), (CROWD[1], "1,000"):
        costs = [await full.seconds(full.score(some, [user])) / len(some) for _ in range(ROUNDS)]
        print(f"a message, {name} correspondents: {statistics.median(costs) * 1000:.2f} ms")
    for site in empty, full:
        await site.engine.store.close()


def main():
    with (
        closing(RedisServer()) as one,
        closing(RedisServer()) as other,
        mock.patch("nbfilter.log.event"),
    ):
        asyncio.run(measure(Site(one), Site(other)))


if __name__ == "__main__":
    main()
