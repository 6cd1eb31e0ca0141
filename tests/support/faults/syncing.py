"""`nbfilter sync` runs again and again, on Maildirs where mail arrives and is moved to Junk."""

import itertools
import subprocess
from collections import Counter

from nbfilter.classifier.lessons.lesson import mailbox_of
from nbfilter.store.redis import keys
from tests.support.daemon import COMMAND, environment
from tests.support.faults.loops import Loops
from tests.support.faults.numbered import id_of, label_of, numbered
from tests.support.messages.maildirs import Maildirs

FIRST_NUMBER = 10**9
"""Beyond those of the traffic."""
_MAILBOXES, _MESSAGES_A_RUN = 5, 20
_REST_SECONDS, _MESSAGES_APART = 10, 5000


class Syncing(Loops):
    def __init__(self, daemon, folder, traffic):
        super().__init__()
        self._traffic = traffic
        self._maildirs, self._numbers = Maildirs(folder), itertools.count(FIRST_NUMBER)
        self._command = [*COMMAND, "sync", "--config", daemon.config]
        self._command += ["--maildirs", self._maildirs.pattern]
        self._labels = {}
        self.runs = Counter()
        self.start(self._sync_all)

    def _deliver(self):
        """Returns the path of a spam that its user has read, and has yet to move."""
        for number in itertools.islice(self._numbers, _MESSAGES_A_RUN):
            name, raw, label = f"user{number % _MAILBOXES}", numbered(number), label_of(number)
            path = self._maildirs.put(name, raw, "Junk" if label == "spam" else "")
            self._labels[f"{name}@example.org", id_of(number)] = label
            if label == "spam":
                last_spam = path
        return self._maildirs.move(last_spam, "")

    def _sync(self):
        """Returns whether it succeeded. Only trouble with Redis may stop it."""
        done = subprocess.run(self._command, capture_output=True, text=True, env=environment())
        excused = done.returncode == 1 and "Redis" in done.stderr and "Traceback" not in done.stderr
        assert done.returncode == 0 or excused, done.stderr + done.stdout
        self.runs["stopped by a fault" if done.returncode else "complete"] += 1
        return done.returncode == 0

    def _sync_all(self):
        while not self.finishing.is_set():
            missed = self._deliver()
            self._sync()
            self.rest(_REST_SECONDS, self._traffic, _MESSAGES_APART)
            self._maildirs.move(missed, "Junk")
        assert self.abandoned.is_set() or self._sync(), "sync fails though nothing is broken"

    def expected(self, store):
        """By model, reporter and id, the label that must have been recorded last."""
        return {
            (keys.SITE, mailbox_of(store.model_of(user)), mail_id): label
            for (user, mail_id), label in self._labels.items()
        }
