"""A daemon with its Redis, DNS and next hop, at work on mail, reports, `sync` and pruning."""

from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from nbfilter.settings.schema import MIB
from nbfilter.store.redis import keys
from tests.support.basics import until
from tests.support.engine.audit import inspect
from tests.support.engine.exports import exported_models
from tests.support.engine.lessons import teach_all
from tests.support.faults.accounts import check_acknowledged, check_counts
from tests.support.faults.capped_daemon import CappedDaemon
from tests.support.faults.journal import Journal
from tests.support.faults.numbered import CheckingSink, label_of, numbered
from tests.support.faults.reporters import Reporters, wait_until_settled
from tests.support.faults.senders import zone
from tests.support.faults.syncing import FIRST_NUMBER, Syncing
from tests.support.faults.traffic import Traffic, more_doors
from tests.support.servers.dns_server import DnsServer

HISTORY_SIZE = 1000
_SETTINGS = {
    "workers": 2,
    "verify_senders": True,
    "next_hop_timeout_seconds": 0.7,
    "client_timeout_seconds": 20,
    "max_message_bytes": 8 * MIB,
    "max_held_bytes": 32 * MIB,
    "history_size": HISTORY_SIZE,
}
_FIRST_LESSONS = range(FIRST_NUMBER - 200, FIRST_NUMBER)
_PRUNING_SECONDS = 180
"""A worker that dies while it prunes keeps its turn for two minutes."""


class Checked(NamedTuple):
    duplicates: int
    models: int
    kept_records: int
    pruned_records: int
    faded_models: int
    acknowledged: int


class Site:
    """`redis` must have `appendonly yes`. The last arguments are for Traffic and Reporters."""

    def __init__(self, folder, redis, budget, doors, rest_seconds=0, messages_apart=0):
        with ExitStack() as stack:

            def keep(part):
                return stack.enter_context(closing(part))

            self.redis, self.journal = redis, keep(Journal(redis))
            self.sink, self.dns = keep(CheckingSink(verifies=True)), keep(DnsServer(*zone()))
            labelled = [(label_of(number), numbered(number)) for number in _FIRST_LESSONS]
            inspect(redis.url, lambda store: teach_all(store, labelled))
            own = {"redis": redis.url, "next_hop": self.sink.url, "max_model_bytes": budget}
            own["resolver"] = self.dns.address
            self.daemon = keep(CappedDaemon(folder, **_SETTINGS, **own, **more_doors())).start()
            self.traffic = keep(Traffic([self.daemon], doors, rest_seconds))
            self.reporters = keep(Reporters([self.daemon], self.traffic, messages_apart))
            self.syncing = keep(Syncing(self.daemon, folder / "mailboxes", self.traffic))
            stack.callback(self._thaw)
            self.close = stack.pop_all().close

    def _thaw(self):
        """After a failure, or the clients would wait for what is frozen."""
        self.redis.thaw()
        self.daemon.kill()

    def raise_failure(self):
        for loops in self.traffic, self.reporters, self.syncing:
            loops.raise_failure()
        self.sink.messages.raise_failure()
        self._check_log()

    def until(self, condition, seconds=60):
        """A failure anywhere ends the wait."""
        return until(lambda: self.raise_failure() or condition(), seconds)

    def _finish(self):
        prunings = partial(self.daemon.events, "pruned")
        self.until(lambda: any(each["features"] for each in prunings()), _PRUNING_SECONDS)
        for loops in self.traffic, self.reporters, self.syncing:
            loops.finish()
        wait_until_settled(self.redis.url)
        assert self.daemon.stop() == 0
        until(lambda: self.daemon.events("stopped"))
        self.journal.catch_up()

    def _check_log(self):
        for kind in "bug", "library", "model_lost":
            assert not self.daemon.events(kind), self.daemon.events(kind)[0]
        assert not any(b"Traceback" in line for line in self.daemon.stray_lines)

    def finish_and_check(self):
        self._finish()
        self._check_log()
        assert "Traceback" not in self.daemon.log_file.read_text()

        async def look(store):
            expected = self.reporters.expected(store) | self.syncing.expected(store)
            return await exported_models(store), expected

        journal, (models, expected) = self.journal, inspect(self.redis.url, look)
        assert journal.dropped[keys.SITE], "no record of the site's was pruned"
        assert keys.SITE in journal.faded, "no feature of the site's was pruned"
        check_counts(models, journal)
        check_acknowledged(models, journal, expected)
        return Checked(
            duplicates=self.sink.messages.check(self.traffic.accepted),
            models=len(models),
            kept_records=sum(len(model.records) for model in models.values()),
            pruned_records=sum(map(len, journal.dropped.values())),
            faded_models=len(journal.faded),
            acknowledged=len(expected),
        )
