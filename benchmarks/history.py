"""The memory of a full history, and the time that a search of it takes.

The entries have the subjects, senders and evidence of real mail, scored by a trained model.
"""

import argparse
import random
import time
from contextlib import closing
from dataclasses import replace

import msgspec
import psutil

from nbfilter.admin.erasing import erase_from_redis
from nbfilter.admin.history.message import details_of
from nbfilter.admin.history.search import Query, search
from nbfilter.engine.gate.recording import entry_of
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.mail.reading import read
from nbfilter.metrics import Metrics
from nbfilter.settings.schema import Settings
from nbfilter.store.recent import history
from nbfilter.store.redis import keys
from tests.support.engine.audit import inspect
from tests.support.engine.gate import Engine
from tests.support.engine.lessons import teach_all
from tests.support.messages import mail
from tests.support.servers.redis_server import RedisServer

TAUGHT, SCORED, USERS = 200, 400, 300
ENTRIES_A_FLUSH = 500


async def real_entries(services):
    labelled = mail.shuffled("spamassassin")
    await teach_all(services.store, labelled[:TAUGHT])
    entries = []
    for _, raw in labelled[TAUGHT : TAUGHT + SCORED]:
        found = read(raw)
        result = Result(found, await services.classify(found))
        entries.append(
            entry_of(
                Envelope(f"bounces-{found.sender.address}"), result, "relayed", services.settings()
            )
        )
    return entries


async def fill(services, entries, size):
    """Returns the oldest entry."""
    dice, oldest = random.Random(1), None
    for number in range(1, size + 1):
        entry = msgspec.structs.replace(
            dice.choice(entries),
            id=dice.randbytes(16).hex(),
            recipients=[f"user{dice.randrange(USERS)}@example.org"],
            reply=f"250 2.0.0 Ok: queued as 4{dice.randbytes(5).hex()}",
        )
        services.recent.add_arrival(entry, [], is_listed=True, will_return=False)
        oldest = oldest or entry
        if number % ENTRIES_A_FLUSH == 0 or number == size:
            await services.recent.flush(services.settings())
    return oldest


async def measure(store, redis, size):
    settings = replace(Settings(), history_size=size)
    services, server = (
        Engine(store, lambda: settings, Metrics()),
        psutil.Process(redis.process.pid),
    )

    def clocks():
        return time.perf_counter(), time.process_time(), sum(server.cpu_times()[:2])

    async def timed(name, work):
        before = clocks()
        result = await work
        wall, ours, theirs = (end - start for start, end in zip(before, clocks(), strict=True))
        found = f", {result.total:,} found" if isinstance(result, history.Found) else ""
        print(f"{name}: {ours:.2f} s of our CPU, {theirs:.2f} s of Redis's, {wall:.2f} s{found}")
        return result

    entries = await real_entries(services)
    empty = redis.client.info()["used_memory"]
    oldest = await timed("writing", fill(services, entries, size))
    used, kept = redis.client.info()["used_memory"] - empty, redis.client.xlen(keys.HISTORY)
    counted = int(redis.client.get(keys.HISTORY_BYTES))
    print(f"{kept:,} entries: {used / 1e6:.0f} MB in Redis, counted as {counted / 1e6:.0f} MB")
    print(f"the budget: {history.budget(settings) / 1e6:.0f} MB")
    for name, query in {
        "everything": Query(),
        "a queue id": Query(oldest.reply.split()[-1]),
        "a user": Query("user7@example.org"),
        "words in most, far in": Query("example.org user", verdict="ham", skip=size // 4),
        "a pasted subject": Query(f"[SPAM] {oldest.subject}"),
        "nothing": Query("nowhere to be found"),
    }.items():
        await timed(f"search for {name}", search(services, query))
    await timed("opening the oldest", details_of(services, oldest.id))
    await timed("erasing a user", erase_from_redis(services, "user7@example.org"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=200_000)
    size = parser.parse_args().size
    with closing(RedisServer()) as redis:
        inspect(redis.url, lambda store: measure(store, redis, size))


if __name__ == "__main__":
    main()
