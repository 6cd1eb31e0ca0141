"""Send numbered mail through the doors, with reports, sync and pruning, while things break.

The faults that end a worker come in about the first quarter of the mail. The same workers then
take the rest under rounds of all the other faults, so that a leak has time to show.
After a failure, the daemon's folder is left, with its log.
"""

import argparse
import math
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from nbfilter.settings.schema import MIB
from tests.support.faults.breaking import Faults
from tests.support.faults.capped_daemon import MEMORY_CAP
from tests.support.faults.senders import LOOKED_UP, UNANSWERED, VERIFIED
from tests.support.faults.site import Site
from tests.support.faults.traffic import DOORS
from tests.support.servers.redis_server import RedisServer

FATAL_SHARE = 1 / 4
MESSAGES_A_ROUND, LEAST_ROUNDS = 50_000, 3
CLIENTS = 16
MESSAGES_APART = 50
"""Between two reports of the operator, and two of the users."""
BUDGET_A_MESSAGE, LEAST_BUDGET, MOST_BUDGET = 16, MIB, 4 * MIB
"""Bytes of max_model_bytes, so that pruning starts early in a run of any length."""
LEAST_SHARE_OF_A_DOOR = 1 / 20
LEAST_RIGHT_SHARE = LEAST_VERIFIED_SHARE = 0.9
WORKERS_LEVEL, WITH_HELPERS_LEVEL, REDIS_LEVEL = 1.05, 1.15, 1.25
"""The last round's memory over the second's. The first takes the workers to their usual size.

With helpers it is over the middle round's. They come and go with the load, and those of a new
template share less with the worker, until that has reached its full size.
"""
_WAIT_SECONDS = 600


class Sample(NamedTuple):
    messages: int
    workers: int
    helpers: int
    redis: int

    def __str__(self):
        return (
            f"around message {self.messages:,.0f}: both workers {self.workers / MIB:.1f} MiB"
            f" resident, helpers {self.helpers / MIB:.1f} MiB more, Redis {self.redis / MIB:.1f}"
            " MiB used"
        )


def _sample(site):
    used = site.redis.client.info("memory")["used_memory"]
    daemon = site.daemon
    return Sample(site.traffic.answered, daemon.resident_bytes(), daemon.helpers_bytes(), used)


def _shuffled(faults, dice):
    return dice.sample(list(faults.items()), len(faults))


def _suffer_all(faults, plan, messages):
    """Spread the plan evenly over so many messages. Returns the median sample after a fault."""
    site, first, samples = faults.site, faults.site.traffic.answered, []
    for done, (name, fault) in enumerate(plan, 1):
        faults.suffer(name, fault)
        due = first + messages * done / len(plan)
        site.until(lambda due=due: site.traffic.answered >= due, _WAIT_SECONDS)
        samples.append(_sample(site))
    site.sink.messages.check_none_lost(site.traffic.accepted.copy())
    usual = Sample(*map(statistics.median, zip(*samples, strict=True)))
    print(f"{time.strftime('%X')} {site.traffic.answered:,} messages, none lost; {usual}")
    return usual


def _check_memory(rounds):
    print(f"memory in each round, with every process capped at {MEMORY_CAP // MIB} MiB:")
    for sample in rounds:
        print(f"  {sample}")
    _, early, *_, late = rounds
    assert late.workers <= early.workers * WORKERS_LEVEL, "the workers' memory grows"
    middle = rounds[len(rounds) // 2]
    before, after = middle.workers + middle.helpers, late.workers + late.helpers
    assert after <= before * WITH_HELPERS_LEVEL, "the helpers' memory grows"
    assert late.redis <= early.redis * REDIS_LEVEL, "Redis's memory grows"


def _check_traffic(site):
    for door, outcomes in site.traffic.outcomes.items():
        answered = outcomes["accepted"] + outcomes["scored"] + outcomes["unscored"]
        print(f"  {door}: {dict(sorted(outcomes.items()))}")
        assert answered >= site.traffic.answered * LEAST_SHARE_OF_A_DOOR, f"{door} was starved"
    verdicts = site.traffic.verdicts + site.sink.messages.verdicts
    scored = sum(count for (_, verdict), count in verdicts.items() if verdict != "unscored")
    right = sum(count for (label, verdict), count in verdicts.items() if verdict == label)
    print(f"{right:,} of {scored:,} scored messages got their label: {sorted(verdicts.items())}")
    assert right >= scored * LEAST_RIGHT_SHARE, "the model has lost its worth"
    found = site.traffic.verifications + site.sink.messages.verifications
    senders = {outcome: found[outcome] for outcome in (VERIFIED, LOOKED_UP, UNANSWERED)}
    print(f"no sender was called forged: {senders}")
    asked = senders[LOOKED_UP] + senders[UNANSWERED]
    assert senders[LOOKED_UP] >= asked * LEAST_VERIFIED_SHARE, "DNS fails between the faults"


def _show_lessons(site, checked):
    reports = Counter()
    for (reporters, _), count in site.reporters.results.items():
        reports[reporters] += count
    print(f"reports: {dict(reports)}; runs of sync: {dict(site.syncing.runs)}")
    print(
        f"counts equal lessons in {checked.models} models, {checked.faded_models} with features"
        f" pruned; {checked.kept_records:,} records kept and {checked.pruned_records:,} pruned"
    )
    print(f"all {checked.acknowledged:,} last words of a reporter or a mailbox were recorded")


def run(site, messages, dice):
    faults, started = Faults(site), time.monotonic()
    rounds = max(math.ceil(messages / MESSAGES_A_ROUND), LEAST_ROUNDS)
    for kinds in [faults.fatal()] * rounds + [faults.slow()]:
        _suffer_all(faults, _shuffled(kinds, dice), messages * FATAL_SHARE / (rounds + 1))
    workers, a_round = site.daemon.children(), (messages - site.traffic.answered) / rounds
    kinds = faults.survivable() | faults.delaying()
    samples = [_suffer_all(faults, _shuffled(kinds, dice), a_round) for _ in range(rounds)]
    assert site.daemon.children() == workers, "a worker died"
    checked, seconds = site.finish_and_check(), time.monotonic() - started
    print(f"{faults.fired.total()} faults of {len(faults.fired)} kinds in {seconds:.0f} s")
    print(f"{site.traffic.answered:,} messages; none lost, damaged or refused")
    print(f"{checked.duplicates} duplicates at the next hop")
    print(f"scoring resumed within {max(faults.resumed):.2f} s of Redis")
    _show_lessons(site, checked)
    _check_traffic(site)
    _check_memory(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=250_000, help="at least")
    parser.add_argument("--seed", type=int, default=1, help="for the order of the faults")
    parser.add_argument("--all-doors", action="store_true", help="not only proxy and milter")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    budget = min(max(given.messages * BUDGET_A_MESSAGE, LEAST_BUDGET), MOST_BUDGET)
    doors = list(islice(cycle(DOORS if given.all_doors else ["smtp", "milter"]), CLIENTS))
    folder = Path(tempfile.mkdtemp(prefix="nbfilter-faults-"))
    print(f"max_model_bytes is {budget / MIB:.1f} MiB, and the daemon's log is {folder / 'log'}")
    with ExitStack() as stack:
        redis = stack.enter_context(closing(RedisServer("appendonly yes", "appendfsync always")))
        site = stack.enter_context(
            closing(Site(folder, redis, budget, doors, messages_apart=MESSAGES_APART))
        )
        try:
            run(site, given.messages, random.Random(given.seed))
        except Exception as error:  # closing takes a while, and may fail in its turn
            print(f"FAILED after {site.traffic.answered:,} messages: {error!r}")
            print(*getattr(error, "__notes__", ()), sep="\n")
            raise
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
