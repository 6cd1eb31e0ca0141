"""Teach or forget many messages: in a mixed order, a batch at a time, safe to run again.

A lesson's weight depends on what came before it: a model that has seen only spam is sure of
everything, and learns little from more. So every commit of a training run counts its lessons as
unmixed, and only a run that reaches its end takes off those that it mixed fairly, or weighs
everything again. Raises StoreUnavailable.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nbfilter.classifier.features import Counts, pack
from nbfilter.classifier.lessons.lesson import (
    NO_TERMS,
    OPERATOR,
    Label,
    Lesson,
    Result,
    in_force,
    with_lesson,
)
from nbfilter.classifier.lessons.table import PartialTable
from nbfilter.classifier.scoring.verdict import MIN_LESSONS
from nbfilter.engine.learning.reach import terms_of
from nbfilter.engine.learning.receipts import as_first_seen
from nbfilter.engine.learning.revising import FEATURES_A_STEP, attempts, features_in, in_steps
from nbfilter.engine.learning.spellings import join_older_models
from nbfilter.engine.learning.teaching import Effect, Report, teach_site, teach_user
from nbfilter.engine.services import Services
from nbfilter.engine.users import check_is_user
from nbfilter.errors import NotMail
from nbfilter.sources.batches import ReadMessage, ReadOptions, read_batches
from nbfilter.sources.item import Item
from nbfilter.store import SITE
from nbfilter.store.errors import Full
from nbfilter.store.model.commits import Change
from nbfilter.store.store import Store

_UNMIXED_SHARE = 1 / 6
"""Of a label's lessons. Weighing again at this share costs about six times what learning did."""

Batch = Sequence[tuple[Item, ReadMessage | NotMail]]

_MOST_GATHERED = 1000
"""Messages. So many may have to be read again after an interruption."""


class ByLabel(NamedTuple):
    """A number of lessons for each label."""

    ham: int
    spam: int


class _Weighed(NamedTuple):
    mail_id: str
    old: Lesson
    new: Lesson


async def unmixed_lessons(store: Store) -> ByLabel:
    """Those that training has added unmixed, less those that it has taken away."""
    notes = await store.notes(SITE)
    return ByLabel(notes.get("unmixed_ham", 0), notes.get("unmixed_spam", 0))


def _shares(change: ByLabel, totals: ByLabel) -> list[float]:
    """Each label's change as a share of its lessons before or after it, whichever are more."""
    pairs = zip(change, totals, strict=True)
    return [count / max(total, total - count, 1) for count, total in pairs]


def _fairly_mixed(run: ByLabel, totals: ByLabel) -> ByLabel:
    """The most of a shuffled run's lessons that are in the same proportion as the model's."""
    ham_share, spam_share = _shares(run, totals)
    if ham_share * spam_share <= 0:
        return ByLabel(0, 0)
    common = min(ham_share, spam_share, key=abs)
    return ByLabel(round(run.ham * common / ham_share), round(run.spam * common / spam_share))


def _is_too_much(unmixed: ByLabel, totals: ByLabel) -> bool:
    return min(totals) > 0 and any(
        abs(count) >= MIN_LESSONS and abs(share) >= _UNMIXED_SHARE
        for count, share in zip(unmixed, _shares(unmixed, totals), strict=True)
    )


async def _counted_lessons(store: Store, is_meant: Callable[[Lesson], bool]) -> dict[str, Lesson]:
    """In the order of their ids. These are hashes, so it is always the same and well mixed."""
    records = await store.records_by_id(SITE, sorted(await store.mail_ids(SITE)))
    counted = {mail_id: in_force(record.lessons) for mail_id, record in records.items()}
    return {mail_id: lesson for mail_id, lesson in counted.items() if lesson and is_meant(lesson)}


async def _site_without(store: Store, lessons: Sequence[Lesson]) -> PartialTable:
    """The counts of the lessons' features, as if the lessons had never been learned."""
    wanted = features_in(lesson.features for lesson in lessons)
    pieces: list[Counts] = []
    for piece in np.array_split(wanted, len(wanted) // FEATURES_A_STEP + 1):
        pieces += await store.counts(pack(piece), [SITE])
    cells = np.concatenate([counts.cells for counts in pieces])
    table = PartialTable(wanted, pieces[-1]._replace(cells=cells))
    for lesson in lessons:
        table.revise([replace(lesson, terms=NO_TERMS)], lesson.reporter, None, lesson.features)
    return table


async def _store_weights(store: Store, step: Sequence[_Weighed]) -> None:
    """A lesson that someone has changed meanwhile is left as they made it."""
    async for _ in attempts():
        records = await store.records_by_id(SITE, [weighed.mail_id for weighed in step])
        changes = [
            Change(mail_id, records[mail_id], with_lesson(records[mail_id].lessons, new))
            for mail_id, old, new in step
            if in_force(records[mail_id].lessons) == old
        ]
        if not changes or await store.commit(SITE, changes):
            break


async def weigh_again(store: Store, is_meant: Callable[[Lesson], bool]) -> None:
    """Learn some lessons afresh in memory, and store the weights that this gives them.

    The result does not depend on their present weights, so it is the same after any interruption.
    """
    lessons = await _counted_lessons(store, is_meant)
    if not lessons:
        return
    table = await _site_without(store, list(lessons.values()))
    changed = []
    for mail_id, old in lessons.items():
        (new,) = table.revise((), old.reporter, old.label, old.features, old.time)
        if (new := replace(new, terms=old.terms)) != old:
            changed.append(_Weighed(mail_id, old, new))
    for step in in_steps(changed, lambda weighed: weighed.new.features, FEATURES_A_STEP):
        await _store_weights(store, step)


async def finish_run(store: Store, at_start: ByLabel, all_new: bool) -> None:
    """End a training run that began with the unmixed lessons `at_start`.

    `all_new` says that it brought no lesson up to date. Such a lesson is weighed against a model
    that still knows the rest of the same training, so it is never fairly mixed.
    """
    size, unmixed = await store.size(SITE), await unmixed_lessons(store)
    totals = ByLabel(size.ham, size.spam)
    run = ByLabel(unmixed.ham - at_start.ham, unmixed.spam - at_start.spam)
    mixed = _fairly_mixed(run, totals) if all_new else ByLabel(0, 0)
    if _is_too_much(ByLabel(unmixed.ham - mixed.ham, unmixed.spam - mixed.spam), totals):
        await weigh_again(store, lambda lesson: lesson.reporter == OPERATOR)
        mixed = unmixed
    if any(mixed):
        await store.note_mixed(*mixed)


@dataclass(slots=True)
class TrainingResult:
    results: Counter[Result] = field(default_factory=Counter)
    updated: int = 0
    """How many of the unchanged had their lesson brought up to date with newer features."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    labels: dict[str, Label | None] = field(default_factory=dict)
    """Of the messages met so far, by id."""

    def count(self, effects: Sequence[Effect]) -> None:
        self.results.update(effect.result for effect in effects)
        self.updated += sum(effect.updated for effect in effects)

    def new_reports(self, batch: Batch) -> list[Report]:
        reports = []
        for item, found in batch:
            if isinstance(found, NotMail):
                self.skipped.append((item.name, str(found)))
            elif found.mail.id not in self.labels:
                self.labels[found.mail.id] = item.label
                reports.append(Report(found.mail.id, item.label, found.features))
            elif self.labels[found.mail.id] != item.label:
                self.skipped.append((item.name, "it was given as both spam and ham"))
            else:
                self.results["unchanged" if item.label else "unknown"] += 1
        return reports


async def with_first_ids(
    services: Services, batch: Batch, model: str | None
) -> list[tuple[Item, ReadMessage | NotMail]]:
    """Put the message that we saw in the place of each copy that was rewritten since."""
    revised = []
    for item, found in batch:
        if isinstance(found, ReadMessage) and found.mail.claimed_ids:
            seen = await as_first_seen(services, found.mail, found.features, model, is_fresh=False)
            found = ReadMessage(*seen, found.time)
        revised.append((item, found))
    return revised


def _claims_an_id(batch: Batch) -> bool:
    return any(isinstance(found, ReadMessage) and found.mail.claimed_ids for _, found in batch)


def _gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join batches, since messages share features, and a commit writes each feature once.

    The first come alone, so a run shows progress at once. One with a rewritten copy is not joined
    to those before it: they may hold the original, which must be stored to be found.
    """
    gathered: list[tuple[Item, ReadMessage | NotMail]] = []
    done = 0
    for batch in batches:
        if gathered and _claims_an_id(batch):
            yield gathered
            gathered, done = [], done + len(gathered)
        gathered += batch
        if len(gathered) >= min(done, _MOST_GATHERED):
            yield gathered
            gathered, done = [], done + len(gathered)
    if gathered:
        yield gathered


async def train(
    services: Services,
    items: Sequence[Item],
    user: str | None,
    fetch: Callable[[Sequence[Item]], Sequence[Item]],
    on_done: Callable[[Sequence[Item]], None],
) -> TrainingResult:
    """Report each item with its label, as `user` or the operator. A label of None forgets.

    A lesson's weight depends on what came before it, so the labels are shuffled together.
    """
    store, settings, tally = services.store, services.settings(), TrainingResult()
    items = random.Random(0).sample(items, len(items))
    unmixed_at_start = await unmixed_lessons(store)
    reading = ReadOptions(store.hash_key, settings)
    if user:
        if any(item.label for item in items):
            check_is_user(user, settings)
        await join_older_models(services, user)
    with closing(read_batches(items, reading, fetch)) as batches:
        for batch in batches if user else _gathered(batches):
            model = services.model_of(user) if user else None
            reports = tally.new_reports(await with_first_ids(services, batch, model))
            if user and model:
                reports = [each._replace(terms=terms_of(services, user)) for each in reports]
                tally.count([(await teach_user(store, model, r, settings))[0] for r in reports])
            else:
                tally.count(await teach_site(store, reports, training=True))
            on_done([item for item, _ in batch])
    if not user:
        try:
            await finish_run(store, unmixed_at_start, all_new=not tally.updated)
        except Full:  # forgetting must work even so, and the next run will do the weighing
            if not tally.results["forgotten"]:
                raise
    return tally
