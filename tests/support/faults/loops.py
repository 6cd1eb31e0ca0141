"""Threads that repeat their work until they are told to finish."""

import threading
from concurrent.futures import ThreadPoolExecutor

_MOST_THREADS = 32
_FINISH_SECONDS = 120
_RETRY_SECONDS = 0.05


class Abandoned(Exception):
    """The run has failed elsewhere."""


class Loops:
    def __init__(self):
        self.finishing, self.abandoned = threading.Event(), threading.Event()
        self._pool, self._jobs = ThreadPoolExecutor(_MOST_THREADS), []

    def start(self, loop, *arguments):
        self._jobs.append(self._pool.submit(loop, *arguments))

    def before_retry(self):
        if self.abandoned.wait(_RETRY_SECONDS):
            raise Abandoned

    def rest(self, seconds, traffic, messages):
        """For both the time and the messages, so that a slow machine has CPU left for mail."""
        due = traffic.answered + messages
        while not self.finishing.wait(seconds) and traffic.answered < due:
            seconds = _RETRY_SECONDS

    def raise_failure(self):
        for job in self._jobs:
            if job.done():
                job.result()

    def finish(self):
        """Work that is under way must still succeed."""
        self.finishing.set()
        for job in self._jobs:
            job.result(_FINISH_SECONDS)

    def close(self):
        """Stop at once. A loop's failure is raised, as it may be why the run has failed."""
        try:
            self.raise_failure()
        finally:
            self.abandoned.set()
            self.finishing.set()
            self._pool.shutdown()
