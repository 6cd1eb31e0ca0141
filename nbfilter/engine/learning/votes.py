"""Keep a user's vote in the site model in step with their own lesson. Raises StoreUnavailable.

All the votes on a message stand in its one record. Only the earliest for each label can ever be
counted, so the others are bare: they have no features. A report of spam that is doubted or over the
limit stands there too, with no reach: it teaches nothing, but still outweighs kept mail.
"""

import copy
import time
from typing import Literal, get_args

from msgspec.structs import replace

from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.doubts import is_doubtful, likeness_bands
from nbfilter.classifier.lessons.lesson import (
    Label,
    Lesson,
    by,
    in_force,
    is_from_mailbox,
    mailbox_of,
    votes_for,
    with_lesson,
    without,
)
from nbfilter.classifier.lessons.table import Lessons, PartialTable
from nbfilter.engine.learning import reach
from nbfilter.engine.learning.revising import attempts, counted_under, partial_table
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.model.commits import Change
from nbfilter.store.model.records import Record
from nbfilter.store.store import Store
from nbfilter.store.users.votes import Admission, Pending

MAX_VOTES = 5000
"""For one label of one message. A bare vote takes about 55 bytes."""

Share = Admission | Literal["domain", "withdrawn", "pending"]


async def _reweighed(store: Store, site: Record, vote: Lesson, features: Features) -> Lessons:
    """The record's lessons, with other features for one vote. It keeps its place and time."""
    table = await partial_table(store, SITE, counted_under(vote.terms, features), [site])
    return table.revise(site.lessons, vote.reporter, vote.label, features, vote.time)


async def _with_an_heir(store: Store, mail_id: str, site: Record, leaving: Lesson) -> Lessons:
    """The record's lessons, with features for the vote that is to be the earliest of its label."""
    others = [vote for vote in votes_for(leaving.label, site.lessons) if vote is not leaving]
    if not others or not others[0].is_bare:
        return site.lessons
    heir = others[0]
    own = by(heir.reporter, (await store.record(heir.reporter, mail_id)).lessons)
    return await _reweighed(store, site, heir, (own or leaving).features)


def _is_doubtful(table: PartialTable, lesson: Lesson, lessons: Lessons, settings: Settings) -> bool:
    """What mailboxes have taught about this very message does not speak against it."""
    if (counted := in_force(lessons)) and is_from_mailbox(counted):
        table = copy.deepcopy(table)
        table.revise([counted], counted.reporter, None, counted.features)
    counts = table.counts_under(lesson.terms, lesson.features)
    return is_doubtful(lesson.label, lesson.features, counts, settings)


async def _recast(
    store: Store, model: str, mail_id: str, lesson: Lesson | None, site: Record, settings: Settings
) -> tuple[Share, Lessons]:
    """Take out the user's vote, if any, and put in one for their `lesson` if that is admitted."""
    vote, lessons = by(model, site.lessons), site.lessons
    if vote:
        lessons = await _with_an_heir(store, mail_id, site, vote)
    wanted = []
    if lesson:
        terms = await reach.placed(store, lesson.terms, lesson.label, without(model, lessons))
        lesson, wanted = replace(lesson, terms=terms), counted_under(terms, lesson.features)
    table = await partial_table(store, SITE, wanted, [Record(lessons)])
    if vote:
        lessons = table.revise(lessons, model, None, vote.features)
    if not lesson:
        return "withdrawn", lessons
    label, features = lesson.label, lesson.features
    own_mailbox = by(mailbox_of(model), lessons)
    if own_mailbox and own_mailbox.label != label:  # even if the report is not admitted
        lessons = table.withdraw_mailbox(lessons, own_mailbox.reporter)
    agreeing = votes_for(label, lessons)
    if len(agreeing) >= MAX_VOTES:
        return "over_limit", lessons
    doubtful = _is_doubtful(table, lesson, lessons, settings)
    if doubtful and terms.sponsor:  # an admin can second their own report, so it stays at home
        if label == "ham":
            return "doubted", lessons
        terms = await reach.placed(store, replace(terms, needs_agreement=True), label, lessons)
        table = await partial_table(store, SITE, counted_under(terms, features), [Record(lessons)])
    admission = await store.votes.admit(
        model,
        lesson.voice,
        mail_id,
        label,
        daily_limit=settings.user_daily_lessons,
        doubtful_bands=likeness_bands(features) if doubtful else [],
        seconded=bool(agreeing),
    )
    if admission != "taught" and label == "spam" and settings.user_daily_lessons:
        terms = replace(terms, reach="none", is_over_limit=admission == "over_limit")
        return admission, with_lesson(lessons, replace(lesson, terms=terms))
    if admission != "taught":
        return admission, lessons
    if agreeing:
        return admission, with_lesson(lessons, Lesson.bare(model, label, lesson.time, terms))
    return admission, table.revise(lessons, model, label, features, lesson.time, terms=terms)


async def _align_one(
    store: Store, model: str, mail_id: str, settings: Settings, admit_again: bool = False
) -> Share:
    """Make one user's vote agree with their own record."""
    share: Share
    async for _ in attempts():
        own, site = await store.record(model, mail_id), await store.record(SITE, mail_id)
        lesson, vote = by(model, own.lessons), by(model, site.lessons)
        is_cast = vote and vote.reach != "none" and not admit_again
        if lesson and vote and lesson.label == vote.label and is_cast:
            share, lessons = "taught", site.lessons
            if lesson.version > vote.version and not vote.is_bare:
                lessons = await _reweighed(store, site, vote, lesson.features)
        else:
            share, lessons = await _recast(store, model, mail_id, lesson, site, settings)
        done = lessons == site.lessons or await store.commit(SITE, [Change(mail_id, site, lessons)])
        if done and await store.record(model, mail_id) == own:
            break
    return share


async def align(store: Store, model: str, mail_id: str, settings: Settings) -> Share:
    """Make the user's vote agree with their own record, and draw what follows for others'.

    A doubted report gets its vote once it is seconded, and loses it if it is left alone again.
    """
    share = await _align_one(store, model, mail_id, settings)
    if share == "doubted":  # perhaps only because of kept copies, which it now outweighs
        await reach.review(store)
        share = await _align_one(store, model, mail_id, settings)
    for label in get_args(Label):
        doubted = await store.votes.doubted(mail_id, label) - {model}
        if not doubted:
            continue
        site = await store.record(SITE, mail_id)
        voters = {vote.reporter for vote in votes_for(label, site.lessons)}
        if len(voters) == 1 and voters == doubted:
            await _align_one(store, voters.pop(), mail_id, settings, admit_again=True)
        elif voters:
            for other in sorted(doubted - voters):
                await _align_one(store, other, mail_id, settings)
    await reach.review(store)
    vote = by(model, (await store.record(SITE, mail_id)).lessons)
    return "domain" if vote and vote.reach == "domain" else share


async def settle(store: Store, model: str, pending: Pending, settings: Settings) -> Share:
    """Give the site its share of a user's commit. Doing this twice is harmless."""
    share = await align(store, model, pending.mail_id, settings)
    await store.votes.clear(model, pending)
    return share


async def settle_pending(store: Store, model: str, settings: Settings, older_than: float) -> None:
    """Finish what a crash or an outage left pending for one user."""
    for pending in await store.votes.pending(model, time.time() - older_than):
        await settle(store, model, pending, settings)


async def withdraw_all(store: Store, model: str, since: float, settings: Settings) -> int:
    """Take out the user's votes that their own model has no record of. Returns how many."""
    withdrawn = 0
    async for mail_id in store.votes.records_naming(model):
        vote = by(model, (await store.record(SITE, mail_id)).lessons)
        if vote and vote.time >= since:
            share = await align(store, model, mail_id, settings)
            withdrawn += share == "withdrawn" and vote.reach != "none"
    return withdrawn
