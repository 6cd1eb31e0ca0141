"""A daemon under limits that the kernel keeps, with a log whose reader can stop reading."""

import json
import os
import re
import select
import threading
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

import psutil

from nbfilter.settings.schema import MIB
from tests.support.daemon import Daemon

MEMORY_CAP = 256 * MIB
"""RLIMIT_DATA of each process. It counts threads' stacks, and memory that was never touched."""
OPEN_FILES = 500
_TOO_MANY_TO_KEEP = re.compile(rb'"event": "(?:message|report)"')
_LATEST_LINES = 2000


def _children(parent):
    """psutil would look at every process of the machine, which is too slow to catch a helper."""
    children = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for pid in Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split():
            with suppress(psutil.NoSuchProcess):
                children.append(psutil.Process(int(pid)))
    return children


class CappedDaemon(Daemon):
    """Of the lines about messages and reports, only the latest are kept, and are written last."""

    def __init__(self, folder, **settings):
        launcher = ["prlimit", f"--data={MEMORY_CAP}", f"--nofile={OPEN_FILES}"]
        super().__init__(folder, launcher, {"OPENBLAS_NUM_THREADS": 1}, **settings)
        self._events, self.stray_lines = defaultdict(list), []
        reader, self._writer = os.pipe()
        self.log_is_read = threading.Event()
        self.log_is_read.set()
        self._copier = threading.Thread(target=self._copy_log, args=(reader,), daemon=True)
        self._copier.start()

    def _copy_log(self, reader):
        latest = deque(maxlen=_LATEST_LINES)
        with open(reader, "rb") as lines, self.log_file.open("ab", buffering=0) as file:
            for line in lines:
                self.log_is_read.wait()
                if _TOO_MANY_TO_KEEP.search(line):
                    latest.append(line)
                else:
                    file.write(line)
                    self._note(line)
            file.writelines(latest)

    def _note(self, line):
        try:
            event = json.loads(line)
        except ValueError:
            self.stray_lines.append(line)
        else:
            self._events[event["event"]].append(event)

    def events(self, kind):
        return list(self._events[kind])

    def log_is_full(self):
        return not select.select([], [self._writer], [], 0)[1]

    def launch(self):
        super().launch(self._writer)

    def resident_bytes(self):
        """Of the workers."""
        return sum(worker.memory_info().rss for worker in self.children())

    def helpers(self):
        return [helper for worker in _children(self.process) for helper in self.helpers_of(worker)]

    def helpers_of(self, worker):
        return [helper for template in _children(worker) for helper in _children(template)]

    def _templates(self):
        return [each for worker in _children(self.process) for each in _children(worker)]

    def helpers_bytes(self):
        """What they and their templates do not share with the workers or with each other."""
        total = 0
        for process in self._templates() + self.helpers():
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().uss
        return total

    def close(self):
        self.log_is_read.set()
        self.kill()
        os.close(self._writer)
        self._copier.join()
