"""One line for each event, as logfmt or JSON, on standard error.

Values are escaped and shortened, so that a sender's text can neither start a line nor fill one.
Under journald a line starts with its priority and has no time of its own.
"""

import json
import logging
import os
import re
import shlex
import sys
import syslog
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Literal

from nbfilter.log.output import STDERR, Output

Level = Literal["info", "warning", "error"]

_MAX_VALUE_CHARS = 400
_MAX_LIST_CHARS = 4000
_LISTS = ("recipients", "traceback")
_PRIORITIES = {"info": "<6>", "warning": "<4>", "error": "<3>"}
_BARE = re.compile(r"[!#-<>-\[\]-~]+")

_as_json = False
_to_journal = False
_output: Output | None = None
_asker: ContextVar[str | None] = ContextVar("asker", default=None)


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        event("library", "warning", name=record.name, text=record.getMessage(), **fault(error))


def configure(log_format: str, on_drop: Callable[[], None] = lambda: None) -> None:
    """From now on, logging never waits. Call it again after a fork, and `flush` before the end."""
    global _as_json, _to_journal, _output
    _output = Output(_notice_of_dropped, on_drop)
    stream = os.fstat(STDERR)
    _as_json = log_format == "json"
    _to_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    logging.basicConfig(level=logging.WARNING, handlers=[_Libraries()], force=True)
    logging.captureWarnings(True)
    # These quote what clients sent, which may be a body or a token.
    for name in ("mail.log", "mail.debug", "aiohttp.server"):
        logging.getLogger(name).disabled = True


def flush() -> None:
    if _output:
        _output.flush()


def fault(error: BaseException | None) -> dict[str, str]:
    """Fields for an unexpected exception: its type and place. Its text might quote a message."""
    if error is None:
        return {}
    return {"error": type(error).__name__, "traceback": _places(error)[-_MAX_LIST_CHARS:]}


def _places(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    here = [f"{os.path.basename(f.filename)}:{f.lineno}:{f.name}" for f in frames]
    return " ".join([*here, *vars(error).get("places_elsewhere", ())])


def with_places(error: Exception) -> Exception:
    """For an exception that goes to another process, and so loses its traceback."""
    vars(error)["places_elsewhere"] = [_places(error)]
    return error.with_traceback(None)


def _logfmt(fields: Mapping[str, object]) -> str:
    return " ".join(
        [
            f"{key}={json.dumps(value)}"
            if isinstance(value, str) and not _BARE.fullmatch(value)
            else f"{key}={value}"
            for key, value in fields.items()
        ]
    )


def _format_event(kind: str, level: Level, fields: Mapping[str, object]) -> bytes:
    line: dict[str, object] = {}
    if not _to_journal:
        line["time"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    line["level"], line["event"] = level, kind
    for key, value in fields.items():
        if isinstance(value, str) and len(value) > _MAX_VALUE_CHARS:
            most = _MAX_LIST_CHARS if key in _LISTS else _MAX_VALUE_CHARS
            line[key] = value[:most] + "..." * (len(value) > most)
        elif value is not None:
            line[key] = value
    text = json.dumps(line) if _as_json else _logfmt(line)
    return f"{_PRIORITIES[level] if _to_journal else ''}{text}\n".encode()


def _notice_of_dropped(lines: int) -> bytes:
    return _format_event("log_dropped", "warning", {"lines": lines})


def name_asker(name: str) -> None:
    """For the rest of this task, each line that has a `client` also says `by` whom."""
    _asker.set(name)


def event(kind: str, level: Level = "info", /, **fields: object) -> None:
    """Write one line. Fields that are None are left out."""
    if "client" in fields:
        fields["by"] = _asker.get()
    line = _format_event(kind, level, fields)
    if _output:
        _output.write(line)
    else:  # a command, which no mail waits for
        with suppress(OSError):
            os.write(STDERR, line)


def this_command() -> None:
    """Tell the system's log who runs this command. URLs are left out: they may have passwords."""
    words = ["URL" if "://" in word else word for word in sys.argv[1:]]
    user = os.environ.get("SUDO_USER") or os.environ.get("USER") or os.getuid()
    fields = {"event": "command", "by": user, "line": shlex.join(words)[:_MAX_LIST_CHARS]}
    syslog.openlog("nbfilter", syslog.LOG_PID, syslog.LOG_MAIL)
    syslog.syslog(_logfmt(fields))


class Outage:
    """Logs when something starts to fail and when it works again, and nothing in between."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._since: float | None = None
        self._failures = 0

    @property
    def active(self) -> bool:
        return self._since is not None

    def failed(self, cause: Exception) -> None:
        self._failures += 1
        if self._since is None:
            self._since = time.monotonic()
            event("outage_start", "error", of=self._name, cause=str(cause))

    def worked(self) -> None:
        if self._since is not None:
            seconds = round(time.monotonic() - self._since, 1)
            event("outage_end", of=self._name, seconds=seconds, failures=self._failures)
            self._since, self._failures = None, 0
