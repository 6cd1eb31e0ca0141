"""A domain's search beside the operator's, in a full history of 1,000 domains.

One more domain has a fifth of all mail. The two take turns, and the least time of each counts.
"""

import argparse
import random
import time
from contextlib import closing
from dataclasses import replace

import msgspec

from benchmarks.history import ENTRIES_A_FLUSH, real_entries
from nbfilter.admin.history.search import Query, search
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from tests.support.engine.audit import inspect
from tests.support.engine.gate import Engine
from tests.support.servers.redis_server import RedisServer

DOMAINS, USERS, SHARE_OF_THE_LARGE, ROUNDS = 1000, 20, 0.2, 15
SCOPES = WHOLE_SITE, Scope("@customer7.example"), Scope("@large.example")
QUERIES = {
    "everything": Query(),
    "spam": Query(verdict="spam"),
    "a user": Query("user7@"),
    "nothing": Query("nowhere to be found"),
}


async def fill(services, size):
    dice, entries = random.Random(1), await real_entries(services)

    def address():
        is_large = dice.random() < SHARE_OF_THE_LARGE
        name = "large" if is_large else f"customer{dice.randrange(DOMAINS)}"
        return f"user{dice.randrange(USERS)}@{name}.example"

    for number in range(1, size + 1):
        entry = msgspec.structs.replace(
            dice.choice(entries),
            id=dice.randbytes(16).hex(),
            recipients=[address() for _ in range(dice.choice([1] * 9 + [3]))],
            reply=f"250 2.0.0 Ok: queued as 4{dice.randbytes(5).hex()}",
        )
        services.recent.add_arrival(entry, [], is_listed=True, will_return=False)
        if number % ENTRIES_A_FLUSH == 0 or number == size:
            await services.recent.flush(services.settings())


async def measure(store, redis, size):
    settings = replace(Settings(), history_size=size)
    services = Engine(store, lambda: settings, Metrics())
    await fill(services, size)

    def cpu_seconds():
        used = redis.client.info("cpu")
        return time.process_time() + used["used_cpu_sys"] + used["used_cpu_user"]

    print("Milliseconds of CPU, ours and Redis's together")
    for name, query in QUERIES.items():
        taken, totals = {scope: [] for scope in SCOPES}, {}
        for scope in SCOPES * ROUNDS:
            before = cpu_seconds()
            totals[scope] = (await search(services, query, scope)).total
            taken[scope].append(cpu_seconds() - before)
        results = [f"{each} {min(taken[each]) * 1000:.0f} ({totals[each]:,})" for each in SCOPES]
        print(f"{name}: {', '.join(results)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=Settings().history_size)
    size = parser.parse_args().size
    with closing(RedisServer()) as redis:
        inspect(redis.url, lambda store: measure(store, redis, size))


if __name__ == "__main__":
    main()
