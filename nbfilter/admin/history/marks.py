"""A mark is the operator's report about a message in the history, with a way back.

It keeps the lesson that it replaced for as long as history lasts. Raises StoreUnavailable.
"""

from typing import Literal

from nbfilter import log
from nbfilter.classifier.lessons.lesson import OPERATOR, Label, Result, by, with_lesson
from nbfilter.engine.learning.reach import review
from nbfilter.engine.learning.reports import report
from nbfilter.engine.learning.revising import attempts
from nbfilter.engine.services import Services
from nbfilter.store import SITE
from nbfilter.store.model.commits import Change
from nbfilter.store.model.records import Record
from nbfilter.store.recent import history
from nbfilter.store.recent.batches import key_check
from nbfilter.store.recent.operator import StoredMark
from nbfilter.store.store import Store

CHOICES = ("spam", "ham", "undo", "forget")
LABELS: dict[str, Label | None] = {"spam": "spam", "ham": "ham", "forget": None}
MarkResult = Result | Literal["restored"]

RESULTS: dict[MarkResult, str] = {
    "learned": "The site's model has learned it.",
    "relabelled": "The earlier lesson was changed.",
    "unchanged": "It was learned that way already.",
    "forgotten": "The lesson was taken away.",
    "restored": "The mark was undone, and the earlier lesson is back.",
    "unknown": "There was nothing of yours to undo.",
}
RESULTS_FOR_USERS = RESULTS | {
    "learned": "It is reported in the name of your users who got it.",
    "unknown": "There was no report to undo.",
}


async def standing_mark(store: Store, mail_id: str, record: Record) -> StoredMark | None:
    """The message's mark, unless the operator's lesson has since been changed in another way."""
    stored, lesson = await store.marks.get(mail_id), by(OPERATOR, record.lessons)
    if not (stored and lesson):
        return None
    is_standing = stored.label == lesson.label and stored.key_check == key_check(store.hash_key)
    return stored if is_standing else None


async def _mark(services: Services, mail_id: str, label: Label, client: str | None) -> MarkResult:
    store = services.store
    record = await store.record(SITE, mail_id)
    earlier = await standing_mark(store, mail_id, record)
    result = (await report(services, mail_id, label, None, client)).result
    if result != "unchanged":
        replaced = earlier.replaced if earlier else by(OPERATOR, record.lessons)
        stored = StoredMark(label, key_check(store.hash_key), replaced)
        await store.marks.put(mail_id, stored, history.lifetime(services.settings()))
    return result


async def _undo(services: Services, mail_id: str, client: str | None) -> MarkResult:
    store = services.store
    async for _ in attempts():
        record = await store.record(SITE, mail_id)
        if not (standing := await standing_mark(store, mail_id, record)):
            return "unknown"
        if not standing.replaced:
            return (await report(services, mail_id, None, None, client)).result
        lessons = with_lesson(record.lessons, standing.replaced)
        if await store.commit(SITE, [Change(mail_id, record, lessons)]):
            break
    await review(store)
    if client:
        log.event("report", id=mail_id, client=client, label="undo", result="restored")
    return "restored"


async def mark(services: Services, mail_id: str, choice: str, client: str | None) -> MarkResult:
    """Carry out one of CHOICES. Raises UnknownId.

    `undo` brings back the lesson from before the first mark, and `forget` leaves no lesson.
    """
    await services.store.open()
    if choice in ("spam", "ham"):
        return await _mark(services, mail_id, "spam" if choice == "spam" else "ham", client)
    result: MarkResult
    if choice == "undo":
        result = await _undo(services, mail_id, client)
    else:
        result = (await report(services, mail_id, None, None, client)).result
    await services.store.marks.delete(mail_id)
    return result
