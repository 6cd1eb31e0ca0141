"""Make one user of the two that releases 1.0 and 1.1 kept for an international address.

A model's name does not reveal its address, so no upgrade can do this for all users at once.
Scoring reads both models until something is written for the user, which joins them first.
A run that is cut short loses nothing, and the next completes it. Raises StoreUnavailable.
"""

from collections.abc import Mapping

import msgspec

from nbfilter.classifier.lessons.lesson import by, mailbox_of, with_lesson
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.engine.learning import votes
from nbfilter.engine.learning.mailboxes import withdraw
from nbfilter.engine.learning.revising import attempts
from nbfilter.engine.learning.teaching import Report, teach_user
from nbfilter.engine.services import Services
from nbfilter.engine.users import aliases_of, canonical, older_names, plain, spellings
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.model.commits import Change
from nbfilter.store.store import Store


async def models_of_aliases(services: Services, address: str) -> list[str]:
    """Those with lessons from before `aliases_file` led their address to this user alone.

    They are never joined to the user's, since an alias may yet become a user again.
    """
    store, settings = services.store, services.settings()
    if not settings.aliases_file:
        return []
    user = canonical(address, settings)
    aliases = [*older_names(address, settings), *aliases_of(user, settings)]
    models = {store.model_of(each) for each in aliases if canonical(each, settings) == user}
    return [each for each in await store.users() if each in models] if models else []


def is_spelling_of(name: str, user: str, settings: Settings) -> bool:
    """Whether what is stored under this name can only be the user's.

    An alias may yet become a user again. And the older releases wrote ß as ss, which can give
    the name of another domain.
    """
    is_unicode = not name.rpartition("@")[2].isascii()
    return plain(name, settings) == user or (is_unicode and name in spellings(user))


async def _copy_lesson(store: Store, older: str, model: str, mail_id: str) -> None:
    """If both models have a lesson about the message, the later one stands."""
    async for _ in attempts():
        theirs = by(older, (await store.record(older, mail_id)).lessons)
        record = await store.record(model, mail_id)
        own = by(model, record.lessons)
        if not theirs or (own and own.time >= theirs.time):
            return
        lessons = with_lesson(record.lessons, msgspec.structs.replace(theirs, reporter=model))
        await store.votes.note_active(model)
        if await store.commit(model, [Change(mail_id, record, lessons)]):
            return


def _renamed(lessons: Lessons, new_names: Mapping[str, str]) -> Lessons:
    """A reporter has one lesson at most, so one whose new name is taken keeps the old."""
    return tuple(
        msgspec.structs.replace(lesson, reporter=new_names[lesson.reporter])
        if lesson.reporter in new_names and not by(new_names[lesson.reporter], lessons)
        else lesson
        for lesson in lessons
    )


async def _rename_in_site(store: Store, mail_id: str, new_names: Mapping[str, str]) -> None:
    async for _ in attempts():
        record = await store.record(SITE, mail_id)
        lessons = _renamed(record.lessons, new_names)
        if lessons == record.lessons:
            return
        if await store.commit(SITE, [Change(mail_id, record, lessons)]):
            return


async def _join_ledgers(store: Store, older: str, model: str) -> None:
    owners = await store.ledgers.owners()
    if older in owners:
        joined = await store.ledgers.load(older)
        if model in owners:
            other, joined = joined, await store.ledgers.load(model)
            joined.lessons = other.lessons | joined.lessons
            joined.reported |= other.reported
        await store.ledgers.save(model, joined)


async def _join(store: Store, older: str, model: str, settings: Settings) -> None:
    await votes.settle_pending(store, older, settings, older_than=-1)
    for mail_id in await store.mail_ids(older):
        await _copy_lesson(store, older, model, mail_id)
    await _join_ledgers(store, older, model)
    in_site = [mail_id async for mail_id in store.votes.records_naming(older)]
    for mail_id in in_site:
        await _rename_in_site(store, mail_id, {older: model, mailbox_of(older): mailbox_of(model)})
    # What still bears the older name is the second vote or lesson of one user.
    await withdraw(store, in_site, mailbox_of(older))
    for mail_id in in_site:
        if vote := by(older, (await store.record(SITE, mail_id)).lessons):
            await teach_user(store, older, Report(mail_id, None, vote.features), settings)
        own = by(model, (await store.record(model, mail_id)).lessons)
        vote = by(model, (await store.record(SITE, mail_id)).lessons)
        if own and vote and own.label != vote.label:
            await votes.align(store, model, mail_id, settings)
    await store.votes.withdraw_everywhere(older)
    await store.votes.erase(older)
    await store.ledgers.delete(older)


async def join_older_models(services: Services, address: str) -> None:
    """Move what is stored under the user's other spellings to their own name."""
    store, settings = services.store, services.settings()
    user = canonical(address, settings)
    for name in older_names(address, settings):
        if is_spelling_of(name, user, settings):
            older, model = store.model_of(name), store.model_of(user)
            await store.correspondents.move(older, model)
            if older in (*await store.users(), *await store.ledgers.owners()):
                await _join(store, older, model, settings)
