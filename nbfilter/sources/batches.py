"""Read many messages into features, in order, on several cores."""

import email.utils
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from nbfilter.children import end_with_parent
from nbfilter.classifier.features import Features
from nbfilter.errors import NotMail
from nbfilter.mail.headers import first, split_fields
from nbfilter.mail.reading import Mail, check_is_mail, read
from nbfilter.sources.files import Item

BATCH_SIZE = 100
_MAX_READERS = 4


class Reading(NamedTuple):
    """How messages are to be read."""

    hash_key: bytes
    subject_tag: str
    dated: bool = False
    anything: bool = False
    """Whether to take blank and binary files too, as the proxy does."""


class Read(NamedTuple):
    mail: Mail
    """Without its tokens."""
    features: Features
    time: float | None
    """When it arrived, if asked for and known."""


def _arrival(raw: bytes) -> float | None:
    """The newest Received date, which a sender cannot forge, or else the Date."""
    fields, _ = split_fields(raw)
    for text in (first(fields, "received").rpartition(b";")[2], first(fields, "date")):
        try:
            return email.utils.parsedate_to_datetime(text.decode("latin-1")).timestamp()
        except (ValueError, OverflowError):
            continue
    return None


def _read_one(item: Item, reading: Reading) -> Read | NotMail:
    try:
        raw = item.load()
        if not reading.anything:
            check_is_mail(raw)
    except NotMail as error:
        return error
    mail = read(raw, reading.subject_tag)
    time = _arrival(raw) if reading.dated else None
    return Read(replace(mail, tokens=[]), Features.of(mail, reading.hash_key), time)


def _read_batch(items: Sequence[Item], reading: Reading) -> list[Read | NotMail]:
    return [_read_one(item, reading) for item in items]


def _start_reader() -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def read_batches(
    items: Sequence[Item],
    reading: Reading,
    fetch: Callable[[Sequence[Item]], Sequence[Item]] = list,
) -> Generator[list[tuple[Item, Read | NotMail]]]:
    """Each item with what was read, or why not. `fetch` fills in a batch's remote items."""
    batches = [items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE)]
    if len(batches) <= 2:
        for batch in batches:
            yield list(zip(batch, _read_batch(fetch(batch), reading), strict=True))
        return
    readers = min(os.cpu_count() or 1, _MAX_READERS)
    running: deque[Future[list[Read | NotMail]]] = deque()
    with ProcessPoolExecutor(readers, multiprocessing.get_context("fork"), _start_reader) as pool:
        for number, batch in enumerate(batches):
            for ahead in batches[number + len(running) : number + 2 * readers]:
                running.append(pool.submit(_read_batch, fetch(ahead), reading))
            yield list(zip(batch, running.popleft().result(), strict=True))
