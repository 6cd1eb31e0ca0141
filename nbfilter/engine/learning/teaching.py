"""Put a reporter's lessons into their model and take them out. Raises StoreUnavailable.

The operator's model is the site's. A user has one of their own, and a vote in the site's.
A mailbox teaches only the site.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.doubts import likeness_bands
from nbfilter.classifier.lessons.lesson import (
    NO_TERMS,
    OPERATOR,
    Label,
    Lesson,
    Result,
    Terms,
    by,
    result_of,
)
from nbfilter.classifier.lessons.table import Lessons, PartialTable
from nbfilter.engine.learning import reach, votes
from nbfilter.engine.learning.revising import (
    FEATURES_A_STEP,
    PATIENCE_SECONDS,
    attempts,
    counted_under,
    features_in,
    in_bulk_steps,
    in_steps,
    partial_table,
)
from nbfilter.engine.learning.votes import Share
from nbfilter.errors import StoreUnavailable
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE, pace
from nbfilter.store.model.commits import Change, Outdated, Snapshot
from nbfilter.store.model.records import Record
from nbfilter.store.store import Store
from nbfilter.store.timeout import StallProofTimeout
from nbfilter.store.users.votes import Pending

_FEWEST_IN_BULK = 5
"""Reports. With fewer, a snapshot saves Redis little."""


class Report(NamedTuple):
    mail_id: str
    label: Label | None
    """None to forget."""
    features: Features
    mailbox: str | None = None
    """The reporter, if this is what `sync` found in a mailbox."""
    terms: Terms = NO_TERMS
    """Those that do not follow from the message."""


class Effect(NamedTuple):
    """What a report does to its reporter's lesson."""

    result: Result
    updated: bool = False
    """The label is unchanged, but the lesson gets newer features, or is now vouched for."""
    restored: bool = False
    """The label is unchanged, but the lesson gets back features that were pruned."""

    @property
    def changes_lesson(self) -> bool:
        return self.updated or self.restored or self.result not in ("unchanged", "unknown")


async def _effect(
    store: Store, model: str, old: Lesson | None, report: Report, restore: bool
) -> Effect:
    result = result_of(old, report.label)
    if old and result == "unchanged" and report.terms.is_vouched_for > old.terms.is_vouched_for:
        return Effect(result, updated=True)
    if not old or old.is_bare or result != "unchanged":
        return Effect(result)
    if report.features.version > old.version:
        return Effect(result, updated=True)
    if not restore:
        return Effect(result)
    (counts,) = await store.counts(old.packed, [model])
    return Effect(result, restored=old.has_faded_from(counts))


async def _with_terms(store: Store, report: Report, lessons: Lessons) -> Report:
    """A mailbox's lesson that is only brought up to date keeps its reach, and stays vouched for."""
    terms, old = report.terms, report.mailbox and by(report.mailbox, lessons)
    if report.label == "spam" and reach.is_verified(report.features, store):
        terms = replace(terms, needs_agreement=True)
    if old and old.label == report.label:
        is_vouched_for = terms.is_vouched_for or old.terms.is_vouched_for
        terms = replace(terms, reach=old.reach, is_vouched_for=is_vouched_for)
    elif report.mailbox:
        terms = await reach.placed(store, terms, report.label, lessons)
    return report._replace(terms=terms)


def _revised(
    table: PartialTable, lessons: Lessons, reporter: str, report: Report, effect: Effect
) -> Lessons:
    """A lesson never goes back to older features, and newer ones do not make it younger."""
    old = by(reporter, lessons)
    features = old.features if old and old.version > report.features.version else report.features
    when = old.time if old and effect.updated else int(time.time())
    if report.mailbox:
        return table.revise_mailbox(lessons, reporter, report.label, features, when, report.terms)
    return table.revise(lessons, reporter, report.label, features, when, terms=report.terms)


async def _vote(store: Store, model: str, mail_id: str) -> Lesson | None:
    return by(model, (await store.record(SITE, mail_id)).lessons)


async def _concerns_site(store: Store, model: str, report: Report, effect: Effect) -> bool:
    """A repeated report casts no vote. It can only update one that the site has already."""
    if model == SITE:
        return False
    if effect.result != "unchanged":
        return True
    vote = await _vote(store, model, report.mail_id)
    return bool(vote and vote.reach != "none")


class _NotInBulk(Exception):
    """The reports must be taught in small steps."""


async def _bulk_table(
    store: Store, features: Sequence[Features], records: Sequence[Record]
) -> tuple[PartialTable, Snapshot]:
    """Raises _NotInBulk, unless the site has no record of any of the messages."""
    if any(record.lessons for record in records):
        raise _NotInBulk
    wanted = features_in(features)
    snapshot = await store.snapshot(wanted)
    return PartialTable(wanted, snapshot.counts), snapshot


async def _learn(
    store: Store,
    model: str,
    reports: Sequence[Report],
    training: bool = False,
    in_bulk: bool = False,
) -> tuple[list[Effect], list[Pending]]:
    """Every report comes through here, into the site's model or a user's, in one commit.

    It also returns those of a user's changes that the site may need a share of.
    `in_bulk` makes one attempt, through a snapshot of the site. It raises _NotInBulk or Outdated.
    """
    owner = OPERATOR if model == SITE else model
    async for _ in attempts():
        records = await store.records_by_id(model, [report.mail_id for report in reports])
        effects, due = [], []
        for report in reports:
            known = records[report.mail_id].lessons
            old = by(report.mailbox or owner, known)
            restore = not (training or report.mailbox)
            effects.append(effect := await _effect(store, model, old, report, restore))
            if effect.changes_lesson:
                due.append((await _with_terms(store, report, known), effect))
        if not due:
            return effects, []
        pending = any([await _concerns_site(store, model, *each) for each in due])
        lessons = {report.mail_id: records[report.mail_id].lessons for report, _ in due}
        features = [
            each for report, _ in due for each in counted_under(report.terms, report.features)
        ]
        old_records = [records[mail_id] for mail_id in lessons]
        if in_bulk:
            table, snapshot = await _bulk_table(store, features, old_records)
        else:
            table, snapshot = await partial_table(store, model, features, old_records), None
        for report, effect in due:
            lessons[report.mail_id] = _revised(
                table, lessons[report.mail_id], report.mailbox or owner, report, effect
            )
        changes = [Change(mail_id, records[mail_id], new) for mail_id, new in lessons.items()]
        epoch = await store.commit(
            model, changes, pending=pending, unmixed=training, snapshot=snapshot
        )
        if epoch:
            break
        if in_bulk:
            raise _NotInBulk
    return effects, [Pending(mail_id, epoch) for mail_id in lessons] if pending else []


async def _teach_many(store: Store, reports: Sequence[Report], training: bool) -> list[Effect]:
    """In bulk if they are new messages and nothing else changes the site meanwhile.

    Otherwise in small steps, which may also work where Redis was too slow or too full for bulk.
    """
    if len(reports) >= _FEWEST_IN_BULK:
        with suppress(_NotInBulk, Outdated, StoreUnavailable):
            effects, _ = await _learn(store, SITE, reports, training, in_bulk=True)
            return effects
    effects = []
    for step in in_steps(reports, lambda report: report.features, FEATURES_A_STEP):
        step_effects, _ = await _learn(store, SITE, step, training)
        effects += step_effects
    return effects


async def teach_site(
    store: Store, reports: Sequence[Report], training: bool = False
) -> list[Effect]:
    """The operator's or mailboxes' reports, as if one after the other. None may repeat another.

    Those of a `training` run count towards weighing again. They restore nothing that was pruned,
    or training on all old mail every night would keep the model over its budget.
    """
    effects = []
    for many in in_bulk_steps(reports, lambda report: report.features):
        effects += await _teach_many(store, many, training)
        await reach.review(store)
    return effects


async def teach_user(
    store: Store, model: str, report: Report, settings: Settings
) -> tuple[Effect, Share | None]:
    """A user's report: into their own model, and then as far into the site's as it may go."""
    old = by(model, (await store.record(model, report.mail_id)).lessons)
    if report.label:
        await store.votes.note_active(model)
    elif old:
        with suppress(StoreUnavailable):  # forgetting must work when Redis is full
            await store.votes.note_active(model)
    if old and old.label != report.label:
        await store.votes.withdraw(model, report.mail_id, old.label, likeness_bands(old.features))
    (effect,), pending = await _learn(store, model, [report])
    if effect.result == "unknown" and await _vote(store, model, report.mail_id):
        # Pruning took the user's own record, and left their vote.
        return Effect("forgotten"), await votes.align(store, model, report.mail_id, settings)
    if not pending:
        return effect, None
    try:
        async with StallProofTimeout(pace.patience(PATIENCE_SECONDS / 2)):
            if report.label:  # again, in case the user was erased just before the commit
                await store.votes.note_active(model)
            share = await votes.settle(store, model, pending[0], settings)
    except (StoreUnavailable, TimeoutError):
        share = "pending"  # it stays listed, and upkeep will find it
    return effect, None if effect.result == "unchanged" else share
