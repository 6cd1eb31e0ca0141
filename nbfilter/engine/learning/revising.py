"""The steps that every change to a model shares.

A change reads a record, works out the new lessons, and commits them only if the record is still
the same; otherwise it starts over. So repeats and races never count a message twice.
Raises StoreUnavailable.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from nbfilter.classifier.features import FEATURE_BYTES, Features, Keys, distinct, pack, unpack
from nbfilter.classifier.lessons.lesson import Lesson, Terms
from nbfilter.classifier.lessons.table import PartialTable
from nbfilter.classifier.scoring import personal
from nbfilter.errors import StoreUnavailable
from nbfilter.store import SITE, pace
from nbfilter.store.model.records import Record
from nbfilter.store.store import Store

T = TypeVar("T")

PATIENCE_SECONDS = 5
"""How long a commit is retried while others change its record, or an export holds the model."""
FEATURES_A_STEP = 4000
"""Redis scores no mail while a script runs, so none is given much more than this to do."""
FEATURES_A_BULK_STEP = 20_000
"""The same for a commit that rewrites a snapshot. It writes a feature once, and more cheaply."""
_LONGEST_PAUSE_SECONDS = 0.02


async def attempts() -> AsyncIterator[None]:
    yield
    deadline = time.monotonic() + pace.patience(PATIENCE_SECONDS)
    while time.monotonic() < deadline:
        await asyncio.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))
        yield
    raise StoreUnavailable("the model is busy with an export or other reports: try again")


def in_steps(
    items: Iterable[T], features_of: Callable[[T], Features], features_a_step: int
) -> Iterator[list[T]]:
    """The items in order, as many at a time as one commit should take."""
    step: list[T] = []
    room = pace.step_size(features_a_step)
    for item in items:
        step.append(item)
        room -= len(features_of(item).packed) // FEATURE_BYTES
        if room <= 0:
            yield step
            step, room = [], pace.step_size(features_a_step)
    if step:
        yield step


def in_bulk_steps(items: Iterable[T], features_of: Callable[[T], Features]) -> Iterator[list[T]]:
    """The same for commits that rewrite a snapshot."""
    step: list[T] = []
    features: set[int] = set()
    size = pace.step_size(FEATURES_A_BULK_STEP)
    for item in items:
        step.append(item)
        features.update(features_of(item).keys.tolist())
        if len(features) >= size:
            yield step
            step, features, size = [], set(), pace.step_size(FEATURES_A_BULK_STEP)
    if step:
        yield step


def features_in(features: Iterable[Features], records: Iterable[Record] = ()) -> Keys:
    """Those of the messages and of the records' lessons, sorted and each once."""
    packed = [each.packed for each in features]
    for lessons, _ in records:
        packed += [lesson.packed for lesson in lessons]
        packed += [each.packed for each in _of_domains(lessons)]
    return distinct(unpack(b"".join(packed)))


def _of_domains(lessons: Sequence[Lesson]) -> list[Features]:
    domains = {lesson.terms.domain for lesson in lessons if lesson.reach == "domain"} - {""}
    domains.update(*[lesson.terms.unwanted_by for lesson in lessons])
    full = [lesson.features for lesson in lessons if not lesson.is_bare] if domains else []
    return [features.of_domain(domain) for domain in domains for features in full]


def counted_under(terms: Terms, features: Features) -> list[Features]:
    """The features that a table needs, to work out a lesson on these terms."""
    is_confined = terms.reach == "domain" and terms.domain
    return [features, features.of_domain(terms.domain)] if is_confined else [features]


async def partial_table(
    store: Store, model: str, features: Iterable[Features], records: Iterable[Record]
) -> PartialTable:
    """The counts for the features and the records' lessons, as `model` sees them."""
    wanted = features_in(features, records)
    site, *own = await store.counts(pack(wanted), list(dict.fromkeys([SITE, model])))
    return PartialTable(wanted, personal.together(site, own[0]) if own else site)
