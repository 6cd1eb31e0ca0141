"""Find a wave: the delivered copies and near copies of a message. Raises StoreUnavailable.

Whoever wrote the message may hope that its report takes other people's mail away. So mail that is
alike is still spared if it may be the original, or only shares a template or a footer with it.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from nbfilter.admin.history.search import entries_by_id, sole_match
from nbfilter.admin.scope import Scope
from nbfilter.classifier.features import HAM, SPAM
from nbfilter.classifier.lessons.copies import has_same_words, is_alike, is_near_copy, word_keys
from nbfilter.classifier.lessons.lesson import OPERATOR, Lesson, by, in_force
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.engine.learning.reports import UnknownId
from nbfilter.engine.services import Services
from nbfilter.engine.users import users_behind
from nbfilter.mail.identity import CONTENT_DIGITS, ID_PATTERN
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.mail.providers import is_provider
from nbfilter.rules import names
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.recent.entries import Entry
from nbfilter.store.recent.waves import Request

_DELIVERED_ACTIONS = ("relayed", "tagged", "classified")
_ENTRIES_A_TURN = 100
"""Mail is served between turns."""
_FEWEST_BAITS = 3
"""With two, one is likely the original and the other its imitation."""
_MAY_BE_ORIGINAL = "Its sender may have written the original."
_MAY_BE_TEMPLATE = "It may only share a template or a footer with the message."


class Delivery(NamedTuple):
    """One message, as it went to one user."""

    user: str
    """Empty if the door was not told."""
    entry: Entry

    @property
    def was_tagged(self) -> bool:
        """Spam is relayed in shadow mode."""
        return self.entry.verdict == "spam" and self.entry.action != "relayed"


@dataclass(frozen=True, slots=True)
class Wave:
    """All of it is within the scope that asked."""

    id: str
    subject: str
    deliveries: list[Delivery]
    """The oldest first, the message's own included."""
    spared: list[tuple[Delivery, str]]
    """What is alike but left alone, and why."""
    reporters: set[str]
    """The users who have reported their copy as spam."""
    is_marked: bool
    """Whether the operator has reported a copy as spam."""
    voices: int = 0
    """Among those users. A domain's admin has one, in whoever's name they report."""
    with_other_bait: Set[str] = frozenset()
    """The ids of copies that only have the same words. Only a person can have them moved."""


def _domain_of(address: str) -> str:
    return address.rpartition("@")[2]


def _users_of(entry: Entry, settings: Settings) -> list[str]:
    return [
        user
        for recipient in entry.recipients
        for user in entry.reached.get(recipient) or users_behind(recipient, settings)
    ]


def _author(entry: Entry) -> str:
    """A domain answers for all its addresses, unless it is a mailbox provider's."""
    domain = registered_domain(_domain_of(entry.from_address))
    return entry.from_address if is_provider(domain) else domain


def _claims(entry: Entry) -> tuple[str, bool, bytes]:
    """Messages that are alike have the same wave only if this is the same."""
    verified = _author(entry) if entry.authentication == "verified" else ""
    return verified, bool(entry.sketch and entry.sketch.has_own_links), _bait(entry)


def _is_same_mail(one: Entry, other: Entry) -> bool:
    """This needs no sketch, which the entries of older releases lack."""
    if one.id[:CONTENT_DIGITS] != other.id[:CONTENT_DIGITS]:
        return False
    return one.id == other.id or one.from_address == other.from_address != ""


def _has_same_bait_and_words(one: Entry, other: Entry) -> bool:
    if one.sketch and other.sketch and is_alike(one.sketch, other.sketch):
        return True
    return _is_same_mail(one, other)


def is_like(one: Entry, other: Entry) -> bool:
    """Whether `other` may be in the wave of `one`, if only with other bait."""
    if _has_same_bait_and_words(one, other):
        return True
    ours, theirs = one.sketch, other.sketch
    return bool(ours and theirs and ours.bait and theirs.bait and has_same_words(ours, theirs))


def _bait(entry: Entry) -> bytes:
    return entry.sketch.bait if entry.sketch else b""


def keys_of(entry: Entry) -> list[bytes]:
    """Entries that are like each other have one of these in common."""
    words = word_keys(entry.sketch) if entry.sketch else []
    return list(filter(None, [entry.id[:CONTENT_DIGITS].encode(), _bait(entry), *words]))


async def alike_entries(
    services: Services, messages: Sequence[Entry], newest: int | None = None
) -> list[tuple[Entry, list[Entry]]]:
    """Each message with the delivered mail that is like it, in one pass over the `newest` entries.

    A message is left out if an earlier one among them has the same wave.
    """
    found: list[tuple[Entry, list[Entry]]] = []
    numbers: dict[bytes, list[int]] = defaultdict(list)

    def like(entry: Entry) -> list[tuple[Entry, list[Entry]]]:
        near = [found[each] for each in {n for key in keys_of(entry) for n in numbers.get(key, ())}]
        return [(message, alike) for message, alike in near if is_like(message, entry)]

    for message in messages:
        if all(_claims(message) != _claims(earlier) for earlier, _ in like(message)):
            for key in keys_of(message):
                numbers[key].append(len(found))
            found.append((message, []))
    seen = 0
    async for entry in services.store.history.newest_first(services.settings()):
        if entry.action in _DELIVERED_ACTIONS and not entry.login:
            for _, alike in like(entry):
                alike.append(entry)
        if (seen := seen + 1) == newest:
            break
    return [(message, alike[::-1]) for message, alike in found]


async def _known_for_ham(
    services: Services, alike: Sequence[Entry], lessons: Mapping[str, Lessons]
) -> set[bytes]:
    """Those of the senders and the bait that other mail has shown the site to be mostly good."""
    features_of = {
        entry.id: list(filter(None, (entry.sketch.sender, entry.sketch.bait)))
        for entry in alike
        if entry.sketch
    }
    taught_here = Counter(
        (feature, lesson.label)
        for mail_id, features in features_of.items()
        if (lesson := in_force(lessons[mail_id]))
        for feature in features
    )
    asked = list({feature for features in features_of.values() for feature in features})
    if not asked:
        return set()
    (site,) = await services.store.counts(b"".join(asked), [SITE])
    return {
        feature
        for feature, cell in zip(asked, site.cells.tolist(), strict=True)
        if cell[HAM] - taught_here[feature, "ham"]
        >= max(cell[SPAM] - taught_here[feature, "spam"], 1)
    }


def _why_spared(message: Entry, other: Entry, first: Entry, known: set[bytes]) -> str | None:
    """`first` is the oldest entry that is alike. No copy can come before its original."""
    if other.id == message.id:
        return None
    is_verified, has_same_author = (
        other.authentication == "verified",
        _author(other) == _author(message),
    )
    if is_verified and has_same_author and message.authentication != "verified":
        return _MAY_BE_ORIGINAL
    if _is_same_mail(message, other) or not (message.sketch and (sketch := other.sketch)):
        return None
    is_known = sketch.sender in known and other.authentication != "failed"
    if sketch.sender == message.sketch.sender:
        return _MAY_BE_TEMPLATE if is_known and sketch.bait in known else None
    if sketch.bait in known:
        return _MAY_BE_TEMPLATE
    if is_known or not is_near_copy(message.sketch, sketch):
        return _MAY_BE_ORIGINAL
    if is_verified and not has_same_author:
        is_first = _author(other) == _author(first)
        return _MAY_BE_ORIGINAL if is_first or sketch.has_own_links or not sketch.bait else None
    return None


def _may_be_original(message: Entry, other: Entry, first: Entry, known: set[bytes]) -> bool:
    """For mail with other bait, any sign will do. A real sender's invoices all differ in bait."""
    return bool(
        not (sketch := other.sketch)
        or sketch.has_own_links
        or other.authentication == "verified"
        or not known.isdisjoint((sketch.sender, sketch.bait))
        or _author(other) in (_author(first), _author(message))
        or sketch.bait == _bait(first)
    )


async def _own_lessons(
    services: Services, deliveries: Sequence[Delivery]
) -> dict[tuple[str, str], Lesson]:
    """What each user has reported about their own copies, by user and id."""
    store, ids_of = services.store, defaultdict(list)
    for user, entry in deliveries:
        ids_of[user].append(entry.id)
    models = set(await store.users())
    return {
        (user, mail_id): lesson
        for user, mail_ids in ids_of.items()
        if (model := store.model_of(user)) in models
        for mail_id, lessons in (await store.labels(model, mail_ids)).items()
        if (lesson := by(model, lessons))
    }


async def wave_among(
    services: Services, message: Entry, alike: Sequence[Entry], scope: Scope
) -> Wave:
    """Leaves out what its user or the operator has reported as ham."""
    settings = services.settings()
    others = {
        entry.id
        for entry in alike
        if _bait(entry) != _bait(message) and not _is_same_mail(message, entry)
    }
    same = [entry for entry in alike if entry.id not in others]
    if len(set(map(_bait, alike))) < _FEWEST_BAITS:
        alike = same
    lessons = await services.store.labels(SITE, list({entry.id for entry in alike}))
    marks = {id: lesson.label for id in lessons if (lesson := by(OPERATOR, lessons[id]))}
    known = await _known_for_ham(services, alike, lessons)

    def why_left(entry: Entry) -> str | None:
        if entry.id not in others:
            return _why_spared(message, entry, same[0], known)
        return _MAY_BE_ORIGINAL if _may_be_original(message, entry, alike[0], known) else None

    latest, why_spared = {}, {}
    has_recipients = any(entry.recipients for entry in alike)  # if so, the rest were mere questions
    for number, entry in enumerate(alike, 1):
        if number % _ENTRIES_A_TURN == 0:
            await asyncio.sleep(0)
        users = _users_of(entry, settings) if has_recipients else [""]
        for user in filter(scope.has, users) if marks.get(entry.id) != "ham" else ():
            latest[user, entry.id] = Delivery(user, entry)
            why_spared[user, entry.id] = why_left(entry)
    own = await _own_lessons(services, list(latest.values()))
    deliveries, spared = [], []
    for copy, delivery in latest.items():
        if copy in own and own[copy].label == "ham":
            continue
        if why := why_spared[copy]:
            spared.append((delivery, why))
        else:
            deliveries.append(delivery)
    reported = [  # the report of an imitation says nothing against its original
        (user, entry)
        for user, entry in deliveries
        if entry.id in marks or (user, entry.id) in own
        if entry.id not in others and not _why_spared(entry, message, same[0], known)
    ]
    voices = {
        user: own[user, entry.id].voice for user, entry in reported if (user, entry.id) in own
    }
    is_marked = any(entry.id in marks for _, entry in reported)
    count = len(set(voices.values()))
    return Wave(
        message.id, message.subject, deliveries, spared, set(voices), is_marked, count, others
    )


async def find_wave(services: Services, name: str, scope: Scope) -> Wave:
    """`name` is an id, or for the operator any text that only one message in the history has.

    Raises UnknownId or BadInput. The wave of a message that the operator marked as ham is empty.
    """
    await services.store.open()
    await services.recent.flush_everywhere(services.settings())
    if not ID_PATTERN.fullmatch(name):
        scope.require(names.SITE)
        name = (await sole_match(services, name)).entry.id
    if not (message := (await entries_by_id(services, [name], scope)).get(name)):
        raise UnknownId("this message is not in the history")
    mark = by(OPERATOR, (await services.store.record(SITE, name)).lessons)
    if mark and mark.label == "ham":
        return Wave(name, message.subject, [], [], set(), is_marked=False)
    ((_, alike),) = await alike_entries(services, [message])
    return await wave_among(services, message, alike, scope)


async def due_by_reports(services: Services, wave: Wave) -> list[Delivery]:
    """The copies that are retracted without anybody asking: each only once, so that an undo lasts.

    Users' reports take a verified sender's mail only from their own domains.
    """
    needed = services.settings().retract_after_reports
    if not (needed and (wave.is_marked or wave.voices >= needed)):
        return []
    answered = {
        copy
        for copy, answer in (await services.store.retractions.answers()).items()
        if answer.result.outcome not in ("not_found", "failed")
    }
    expected = {(user, entry.id) for user, entry in wave.deliveries}
    found_elsewhere = {mail_id for _, mail_id in answered - expected}
    domains = set(map(_domain_of, wave.reporters))
    return [
        Delivery(user, entry)
        for user, entry in wave.deliveries
        if (user, entry.id) not in answered and user not in wave.reporters
        if entry.id not in wave.with_other_bait and entry.id not in found_elsewhere
        if entry.reason != "unfiltered" and not (entry.rule and entry.rule.action == "allow")
        if wave.is_marked or entry.authentication != "verified" or _domain_of(user) in domains
    ]


async def deliveries_for(services: Services, request: Request) -> list[Delivery]:
    """The copies that a request may move now. Raises UnknownId."""
    wave = await find_wave(services, request.id, Scope(request.who))
    return await due_by_reports(services, wave) if request.unread_only else wave.deliveries
