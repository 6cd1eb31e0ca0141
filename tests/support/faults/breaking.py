"""The faults. Each lasts until it is seen to have fired, and fails the run if it never does."""

import gzip
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import msgspec
import psutil

from nbfilter.classifier.features import FEATURE_BYTES
from nbfilter.engine.gate.check import SCORE_SECONDS
from nbfilter.log.output import MAX_WAITING_LINES
from nbfilter.store.backup.lines import VERSION, CountsLine, HeaderLine, ModelLine
from nbfilter.store.redis import keys
from nbfilter.store.redis.opening import HASH_KEY_BYTES
from tests.support.basics import stall, until
from tests.support.clients import http
from tests.support.clients.uploads import UPLOADS, reset
from tests.support.daemon import COMMAND, environment
from tests.support.engine.exports import CELL_FIELDS
from tests.support.faults.broken_uploads import unfinished_upload
from tests.support.faults.capped_daemon import OPEN_FILES
from tests.support.faults.senders import LOOKED_UP, UNANSWERED
from tests.support.faults.traffic import DOORS
from tests.support.messages.hard_mail import HARD_MAIL
from tests.support.servers.sink import DROP, HANG

STAGES = ("connect", "EHLO", "MAIL", "RCPT", "DATA", "content", "dot", "stored")
_SLOW_FAULT_SECONDS, _OVERFLOW_SECONDS = 180, 600
_LOOKS_AT_A_HELPER = 20
_ROOM_FOR_IMPORT = 500_000
_DROPPED_LINES = 'nbfilter_errors_total{source="log"}'


@contextmanager
def _paused(worker):
    worker.suspend()
    try:
        until(lambda: worker.status() == "stopped")
        yield
    finally:
        worker.resume()


def _has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == "zombie"
    return True


def _stop_at_work(helper):
    """Returns whether it was stopped in its own code. One that is in a system call goes on."""
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        if helper.status() == "running":
            helper.suspend()
            until(lambda: helper.status() in ("stopped", "zombie"))
            call = Path(f"/proc/{helper.pid}/syscall").read_text()
            if call.startswith("-1 ") and helper.status() == "stopped":
                return True
            helper.resume()
    return False


@cache
def _endless_export():
    """Of another model, with 300,000 features. It has no end, so it can never be swapped in."""
    dice = random.Random(1)
    lines = [HeaderLine(VERSION, bytes(HASH_KEY_BYTES)), ModelLine(keys.SITE, 1, 1, 1)]
    cells = (1).to_bytes(4, "little") * CELL_FIELDS * 1000
    lines += [CountsLine(dice.randbytes(FEATURE_BYTES * 1000), cells) for _ in range(300)]
    return gzip.compress(b"".join(msgspec.json.encode(line) + b"\n" for line in lines), 1)


def seconds_until_scoring(daemon, arrivals):
    scored = partial(arrivals.count, "unscored".__ne__)
    started, before = time.monotonic(), scored()
    until(lambda: scored() > before)
    assert daemon.process.poll() is None
    return time.monotonic() - started


class Faults:
    def __init__(self, site):
        self.site, self.daemon, self.redis, self.sink = site, site.daemon, site.redis, site.sink
        self.fired, self.resumed = Counter(), []
        """Faults by name; and after each loss of Redis, the seconds until mail was scored again."""

    @contextmanager
    def _grows(self, count, seconds=60):
        """After the block, wait until `count()` is more than it was before."""
        before = count()
        yield
        self.site.until(lambda: count() > before, seconds)

    @contextmanager
    def _at_every_door(self, outcome):
        """For the proxy, the verdict is what the next hop sees."""
        verdicts = {"scored": "unscored".__ne__, "unscored": "unscored".__eq__}
        with ExitStack() as stack:
            for door, outcomes in self.site.traffic.outcomes.items():
                count = partial(outcomes.get, outcome, 0)
                if door == "smtp" and outcome in verdicts:
                    count = partial(self.sink.messages.count, verdicts[outcome])
                stack.enter_context(self._grows(count))
            yield

    def _scoring_goes_on(self):
        with self._at_every_door("scored"):
            pass

    def _report_errors(self, text):
        return self._grows(lambda: sum(text in error for error in self.site.reporters.errors))

    def _events(self, kind, **fields):
        return sum(fields.items() <= event.items() for event in self.daemon.events(kind))

    @contextmanager
    def _no_outage_of_redis(self):
        before = self._events("outage_start", of="redis")
        yield
        self._scoring_goes_on()
        assert self._events("outage_start", of="redis") == before, "our stall was blamed on Redis"

    def end_daemon(self, end, exit_status):
        with self._at_every_door("lost"):
            end()
        assert self.daemon.process.returncode == exit_status
        self.daemon.start()

    def _worker(self):
        return random.choice(self.daemon.children())

    @contextmanager
    def _replaced(self, worker):
        with self._grows(partial(self._events, "restart", pid=worker.pid), _SLOW_FAULT_SECONDS):
            yield
        until(lambda: len(self.daemon.children()) == self.daemon.settings["workers"])

    def kill_worker(self):
        with self._replaced(worker := self._worker()):
            worker.kill()

    def freeze_worker(self):
        """For good. The supervisor replaces it after a minute, and new clients are served."""
        with self._replaced(worker := self._worker()):
            worker.suspend()
            until(lambda: worker.status() == "stopped")
            assert self.daemon.request("GET", "/healthz")[0] == 200

    def pause_worker(self):
        """For longer than it would wait for Redis."""
        with self._no_outage_of_redis(), _paused(self._worker()):
            stall(SCORE_SECONDS + 0.1)

    def send_costly_mail(self):
        """All of it to each worker, by pausing the other, so that both reach their full size."""
        with self._no_outage_of_redis():
            for raw in [make() for make in HARD_MAIL.values()]:
                for other in self.daemon.children():
                    with _paused(other):
                        assert self.daemon.classify(raw)["verdict"] != "unscored"

    @contextmanager
    def _no_client_is_cut_off(self):
        def lost():
            return {door: counts["lost"] for door, counts in self.site.traffic.outcomes.items()}

        before = lost()
        yield
        self._scoring_goes_on()
        assert lost() == before, "a client was cut off"

    @contextmanager
    def _ending(self, process, seconds=60):
        """Whatever message it had is read again, and in full."""
        before = self._events("over_cap")
        with self._no_client_is_cut_off():
            yield
            self.site.until(partial(_has_ended, process), seconds)
        assert self._events("over_cap") == before, "a message was not read in full"

    def _stop_a_busy_helper(self, worker=None):
        def look():
            helpers = self.daemon.helpers_of(worker) if worker else self.daemon.helpers()
            return next(filter(_stop_at_work, helpers * _LOOKS_AT_A_HELPER), None)

        return self.site.until(look)

    def kill_idle_helper(self):
        """Its worker is paused, so that no job can come in between."""
        helper = random.choice(self.site.until(self.daemon.helpers))
        with self._ending(helper), _paused(helper.parent().parent()):
            until(lambda: _has_ended(helper) or helper.status() == "sleeping")
            helper.kill()

    def kill_busy_helper(self):
        with self._ending(helper := self._stop_a_busy_helper()):
            helper.kill()

    def kill_templates(self):
        """Each takes its helpers with it, and one of them is in the middle of a message.

        A template that is made later shares less memory with its worker than the first one did.
        So every worker loses its own, or that step would come in some later round.
        """
        for worker in self.daemon.children():
            with self._ending(helper := self._stop_a_busy_helper(worker)):
                helper.parent().kill()

    def freeze_helper(self):
        """For good, in the middle of a message. Other mail goes on until the worker ends it."""
        with self._ending(self._stop_a_busy_helper(), _SLOW_FAULT_SECONDS):
            self._scoring_goes_on()

    def _wait_for_verification(self, outcome):
        """Of a message at the proxy, and of one at the milter."""
        counts = self.sink.messages.verifications, self.site.traffic.verifications
        with ExitStack() as stack:
            for count in counts:
                stack.enter_context(self._grows(partial(count.get, outcome, 0)))

    def break_dns(self, outcome):
        """The doors' checks fail on any refusal, and on any sender who is called forged."""
        with self._no_client_is_cut_off():
            self.site.dns.answer_all_with(outcome)
            self._wait_for_verification(UNANSWERED)
            self.site.dns.answer_all_with("NOERROR")
            self._wait_for_verification(LOOKED_UP)

    @contextmanager
    def _unread_log(self):
        self.daemon.log_is_read.clear()
        until(self.daemon.log_is_full)
        yield
        self.daemon.log_is_read.set()

    def block_log(self):
        with self._unread_log():
            self._scoring_goes_on()

    def overflow_log(self):
        dropped = self._grows(lambda: self.daemon.metrics()[_DROPPED_LINES], _SLOW_FAULT_SECONDS)
        with self._grows(partial(self._events, "log_dropped")), self._unread_log(), dropped:
            due = self.site.traffic.answered + MAX_WAITING_LINES * self.daemon.settings["workers"]
            self.site.until(lambda: self.site.traffic.answered >= due, _OVERFLOW_SECONDS)

    def _uploads(self, stack):
        size = self.daemon.settings["max_message_bytes"] * 3 // 4
        for door in DOORS:
            link = stack.enter_context(unfinished_upload(self.daemon, door, size))
            until(lambda link=link: not http.unread_bytes(link))
            yield link

    def abort_uploads(self, end):
        """At each door, once the daemon has read all that was sent."""
        with ExitStack() as stack:
            for link in self._uploads(stack):
                end(link)
                link.close()

    def stall_uploads(self):
        """At all doors at once, until the daemon hangs up or answers."""
        with ExitStack() as stack:
            for link in list(self._uploads(stack)):
                link.settimeout(_SLOW_FAULT_SECONDS)
                link.recv(1)

    def send_too_much(self):
        size = self.daemon.settings["max_message_bytes"]
        for name in ("SMTP, too large", "HTTP, too large"):
            upload, answer = UPLOADS[name]
            until(lambda upload=upload, answer=answer: upload(self.daemon, size) == answer)

    def flood_http(self):
        """With idle connections, as many as a worker may have open files."""
        cause = "too many HTTP connections without a token"
        with ExitStack() as stack:
            with self._grows(partial(self._events, "refusal", cause=cause)):
                for _ in range(OPEN_FILES):
                    stack.enter_context(http.connect(self.daemon))
            self._scoring_goes_on()

    def _lose_redis(self, fail, mend):
        with self._report_errors("Redis"), self._at_every_door("unscored"):
            fail()
        mend()
        self.resumed.append(seconds_until_scoring(self.daemon, self.sink.messages))

    def kill_redis(self):
        self.site.journal.catch_up()
        self._lose_redis(self.redis.kill, self.redis.start)

    def freeze_redis(self):
        self._lose_redis(self.redis.freeze, self.redis.thaw)

    def _refuse_writes(self, error, start, end):
        with self._report_errors(error):
            start()
        self._scoring_goes_on()
        end()

    def _setting(self, name, value):
        return partial(self.redis.client.config_set, name, value)

    def fill_redis(self):
        full, roomy = self._setting("maxmemory", 1), self._setting("maxmemory", 0)
        self._refuse_writes("out of memory", full, roomy)

    def lose_replicas(self):
        wanted = partial(self._setting, "min-replicas-to-write")
        self._refuse_writes("NOREPLICAS", wanted(1), wanted(0))

    def demote_redis(self):
        replicaof = self.redis.client.replicaof
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            follow = partial(replicaof, *silent.getsockname())
            self._refuse_writes("replica", follow, partial(replicaof, "NO", "ONE"))

    def evict(self):
        """Every key that has a time to live: receipts, history, doubts and leases."""
        with self._grows(lambda: self.redis.client.info("stats")["evicted_keys"]):
            self.redis.client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", 1)
        self.redis.client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")

    def _staged_keys(self):
        return self.redis.client.keys("*:import-*")

    def fail_imports(self):
        """One is killed. The next clears away what that left, and finds no room."""
        export, client = _endless_export(), self.redis.client
        command = [*COMMAND, "import", "-", "--config", self.daemon.config]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment()) as process:
            process.stdin.write(export[: len(export) // 20])
            process.stdin.flush()
            until(self._staged_keys)
            process.kill()
        limit = client.info("memory")["used_memory"] + _ROOM_FOR_IMPORT
        client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", limit)
        failure = self.daemon.run("import", "-", stdin=export, status=1).stderr
        client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
        assert "maxmemory" in failure, failure
        assert self._staged_keys() == []

    def break_next_hop(self, stage, fault):
        with self._grows(partial(self.site.traffic.outcomes["smtp"].get, "deferred", 0)):
            self.sink.at(stage, fault)
            if stage in ("connect", "EHLO"):
                self.sink.drop_connections()
            until(lambda: self.sink.fired)
        self.sink.at(None, None)

    def fatal(self):
        """By name, those that end a worker."""
        return {
            "SIGKILL": partial(self.end_daemon, self.daemon.kill, -signal.SIGKILL),
            "SIGTERM": partial(self.end_daemon, self.daemon.stop, 0),
            "a killed worker": self.kill_worker,
        }

    def slow(self):
        """Those that take up to a minute. One ends a worker."""
        return {
            "a frozen worker": self.freeze_worker,
            "a frozen helper": self.freeze_helper,
            "an overflowing log": self.overflow_log,
            "stalled uploads": self.stall_uploads,
        }

    def delaying(self):
        """Those that hold all mail up for some seconds, and end no worker."""
        return {"silent DNS": partial(self.break_dns, "silence")}

    def survivable(self):
        return {
            "a paused worker": self.pause_worker,
            "costly mail": self.send_costly_mail,
            "a killed idle helper": self.kill_idle_helper,
            "a killed busy helper": self.kill_busy_helper,
            "killed templates": self.kill_templates,
            "refusing DNS": partial(self.break_dns, "REFUSED"),
            "failing DNS": partial(self.break_dns, "SERVFAIL"),
            "a blocked log": self.block_log,
            "reset uploads": partial(self.abort_uploads, reset),
            "cut-off uploads": partial(self.abort_uploads, socket.socket.close),
            "oversized uploads": self.send_too_much,
            "idle HTTP connections": self.flood_http,
            "a killed Redis": self.kill_redis,
            "a frozen Redis": self.freeze_redis,
            "a full Redis": self.fill_redis,
            "a Redis without replicas": self.lose_replicas,
            "a demoted Redis": self.demote_redis,
            "eviction": self.evict,
            "failed imports": self.fail_imports,
        } | {
            f"the next hop's {fault} at {stage}": partial(self.break_next_hop, stage, fault)
            for stage in STAGES
            for fault in (DROP, HANG)
        }

    def suffer(self, name, fault):
        """The fault, and then the return of verdicts at every door and of reports."""
        try:
            fault()
            with self._grows(lambda: sum(list(self.site.reporters.results.values()))):
                self._scoring_goes_on()
        except Exception as error:
            error.add_note(f"The fault was: {name}.")
            raise
        self.fired[name] += 1
