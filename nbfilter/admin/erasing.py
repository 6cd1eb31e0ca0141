"""Delete all that is kept about one user. Safe to run again.

Raises StoreUnavailable, and BadInput for an alias.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from nbfilter import log
from nbfilter.admin.rules import erase_rules_and_thresholds
from nbfilter.classifier.scoring.verdict import Evidence
from nbfilter.engine.learning import votes
from nbfilter.engine.learning.mailboxes import forget_synced
from nbfilter.engine.learning.reports import forget_user
from nbfilter.engine.learning.spellings import is_spelling_of
from nbfilter.engine.services import Services
from nbfilter.engine.users import aliases_of, canonical, older_names, plain, spellings
from nbfilter.errors import BadInput
from nbfilter.rules.names import normal
from nbfilter.rules.rule import Rule
from nbfilter.rules.treatment import original_senders
from nbfilter.settings.schema import Settings
from nbfilter.store import private
from nbfilter.store.recent.entries import Entry

_ERASED = "[erased]"
_QUOTED_ADDRESS = re.compile(
    r"(?<![\w.+-])(?P<local>[\w.+'=&/#-]{1,128}+)@(?P<domain>(?>[\w.-]|[^\s\x00-\x7f])++)"
)
_LOCAL_PART_START = re.compile(r"^|(?<=[=&/#])|(?<!\w[.'+-])(?<=[.'+-])")
"""As in `to=ann@example.org` or `'ann@example.org'`, but not `jo.ann@` or `o'ann@`."""
_BRACKETED = re.compile(r"<([^<>]*+)(>?)")
_ADDRESSES_REMEMBERED = 10_000


class ErasedCounts(NamedTuple):
    lessons: int
    had_model: bool
    history_entries: int
    rules_and_thresholds: int
    had_correspondents: bool


class Erasure(NamedTuple):
    found: bool
    forgotten: int
    notes: list[str]
    """Sentences for whoever asked."""


class _HistoryCleaner:
    """Takes one user out of history entries, and leaves what is their colleagues'."""

    def __init__(self, user: str, settings: Settings) -> None:
        self._user = user
        self._user_of = lru_cache(_ADDRESSES_REMEMBERED)(partial(canonical, settings=settings))

    def _is_theirs(self, address: str) -> bool:
        return bool(address) and self._user_of(address) == self._user

    def _is_from_them(self, entry: Entry) -> bool:
        """Release 1.0 kept the address in From only as evidence."""
        features = [item.feature for item in entry.evidence]
        authors = [each.removeprefix("from:") for each in features if each.startswith("from:")]
        authors += [
            entry.from_address,
            entry.sender,
            entry.login,
            *original_senders(normal(entry.sender)),
        ]
        return any(map(self._is_theirs, authors))

    def _masked(self, found: re.Match[str]) -> str:
        local, domain = found["local"], found["domain"]
        while domain and unicodedata.category(domain[-1]).startswith(("P", "S")):
            domain = domain[:-1]  # a full stop or a quotation mark
        for start in _LOCAL_PART_START.finditer(local):
            if self._is_theirs(f"{local[start.start() :]}@{domain}"):
                return local[: start.start()] + _ERASED + found["domain"].removeprefix(domain)
        return found[0]

    def _text(self, text: str) -> str:
        return _QUOTED_ADDRESS.sub(self._masked, text) if "@" in text else text

    def _evidence(self, items: Sequence[Evidence]) -> tuple[Evidence, ...]:
        return tuple(
            item._replace(feature=self._text(item.feature)) if "@" in item.feature else item
            for item in items
        )

    def _rule(self, rule: Rule | None) -> Rule | None:
        return rule and msgspec.structs.replace(
            rule, sender=self._text(rule.sender), who=self._text(rule.who)
        )

    def _reply_to_others(self, reply: str) -> str:
        """An LMTP server answers for each recipient by name. The last name may be cut short."""
        return _BRACKETED.sub(
            lambda found: _ERASED if not found[2] or self._is_theirs(found[1]) else found[0], reply
        )

    def must_go(self, entry: Entry) -> bool:
        is_for_them_alone = bool(entry.recipients) and all(map(self._is_theirs, entry.recipients))
        return is_for_them_alone or self._is_from_them(entry)

    def cleaned(self, entry: Entry) -> Entry:
        """If nothing changes, the same object."""
        others = [each for each in entry.recipients if not self._is_theirs(each)]
        reached = {
            alias: [user for user in users if not self._is_theirs(user)]
            for alias, users in entry.reached.items()
            if alias in others
        }
        is_shared = (others, reached) != (entry.recipients, entry.reached)
        clean = msgspec.structs.replace(
            entry,
            recipients=others,
            reached=reached,
            co_authors=tuple(each for each in entry.co_authors if not self._is_theirs(each)),
            subject=self._text(entry.subject),
            from_name=self._text(entry.from_name),
            message_id=self._text(entry.message_id),
            reply=self._text(self._reply_to_others(entry.reply) if is_shared else entry.reply),
            evidence=self._evidence(entry.evidence),
            clues=self._evidence(entry.clues),
            rule=self._rule(entry.rule),
            unapplied_rule=self._rule(entry.unapplied_rule),
        )
        return entry if clean == entry else clean


def _user_to_erase(address: str, settings: Settings) -> str:
    """The same name at an alias of their domain will do. Any other alias may be a mistake."""
    given, user = plain(address, settings), canonical(address, settings)
    local, _, domain = given.partition("@")
    targets = [settings.aliases.get(each, "") for each in spellings(f"@{domain}")]
    is_domain_alias = any(each.startswith("@") for each in targets)
    if given != user and not (is_domain_alias and user.startswith(f"{local}@")):
        raise BadInput(
            f"nothing was erased: an alias makes {address} an address of {user}. "
            f"To erase that user, name {user}"
        )
    return user


def check_confirmed(address: str, typed: str, settings: Settings) -> None:
    if canonical(typed, settings) != canonical(address, settings):
        raise BadInput(f"to confirm, type {address}")


def _other_names(user: str, settings: Settings) -> list[str]:
    """Those that can have a model: other spellings, and aliases from before they became such."""
    theirs = [
        user,
        *[each for each in aliases_of(user, settings) if canonical(each, settings) == user],
    ]
    found = [
        name
        for address in theirs
        for name in (*spellings(plain(address, settings)), *older_names(address, settings))
        if canonical(name, settings) == user or is_spelling_of(name, user, settings)
    ]
    return [name for name in dict.fromkeys(found) if name != user]


async def _erase_model(services: Services, name: str) -> tuple[int, bool, bool]:
    """Returns how many lessons went, and whether there were a model and correspondents."""
    store, settings = services.store, services.settings()
    model = store.model_of(name)
    synced = await forget_synced(store, model)
    reported = len(await store.mail_ids(model))
    had_model = await store.votes.erase(model)
    await store.votes.withdraw_everywhere(model)
    withdrawn = await votes.withdraw_all(store, model, 0, settings)
    lessons = synced + max(reported, withdrawn)  # a report can lack its vote, or its own record
    await store.moves.erase(model)
    return lessons, had_model, await store.correspondents.erase(model)


async def erase_from_redis(services: Services, address: str) -> ErasedCounts:
    """Delete the user's lessons, votes, models, rules, correspondents and history."""
    store, settings = services.store, services.settings()
    user = _user_to_erase(address, settings)
    await store.open()
    others = _other_names(user, settings)
    erased = [await _erase_model(services, name) for name in others]
    forgotten = await forget_user(services, user, since=0)
    erased.append(await _erase_model(services, user))  # with any report that came in meanwhile
    lessons, had_model, had_correspondents = zip(*erased, strict=True)
    rules_and_thresholds = await erase_rules_and_thresholds(services, user)
    await services.recent.flush_everywhere(settings)
    for name in (user, *others):
        await services.recent.erase_reporter(store.model_of(name), name, settings)
    await store.retractions.erase(lambda answer: answer.result.user in (user, *others))
    cleaner = _HistoryCleaner(user, settings)
    entries = await store.history.erase(cleaner.must_go, cleaner.cleaned)
    return ErasedCounts(
        forgotten + sum(lessons),
        any(had_model),
        entries,
        rules_and_thresholds,
        any(had_correspondents),
    )


async def _erase_access(services: Services, user: str) -> bool:
    """Returns whether they had a token, or counts of outgoing mail."""
    store, names = services.store, (user, *_other_names(user, services.settings()))
    return any(
        [*[await store.tokens.delete(name) for name in names], await store.brakes.erase(user)]
    )


async def erase_user(services: Services, address: str, client: str | None = None) -> Erasure:
    """Erase the user from Redis and from the private Redis's files, and say what was done.

    The files are rewritten even if nothing was found, since an earlier run may have been cut short.
    """
    settings = services.settings()
    given, heir = plain(address, settings), canonical(address, settings)
    await services.store.open()
    if (
        settings.aliases_file
        and services.store.model_of(given) in await services.store.users()
        and heir != given
    ):
        erasure = await erase_user(services.without_aliases_file(), address, client)
        erasure.notes.append(f"Its mail now reaches {heir}, who was not erased.")
        return erasure
    user = _user_to_erase(address, settings)
    had_access = await _erase_access(services, user)  # first, so that their token adds nothing
    erased = await erase_from_redis(services, address)
    if client:
        log.event("user_erased", client=client, user=user, lessons=erased.lessons)
    notes = [f"{erased.lessons:,} forgotten."]
    if not settings.redis:
        await services.store.rewrite_files()
        for copy in private.delete_leftovers(settings.data_dir):
            notes.append(f"Deleted {copy}, the copy of a damaged file.")
    for name in older_names(user, settings):
        if services.store.model_of(name) in await services.store.users():
            notes.append(
                f"An older release may have stored this user's reports for {name}. "
                "If that is the same person, erase that address too."
            )
    if not (had_access or any(erased)):
        notes.append(f"Found no model, lessons or history of {user}. Is the address right?")
        return Erasure(found=False, forgotten=0, notes=notes)
    notes.append(f"The model and history of {user} are erased.")
    if settings.redis:
        notes.append(
            "Your Redis still has them in its files. On each server and replica, run BGREWRITEAOF "
            "and, if it writes snapshots, BGSAVE."
        )
    return Erasure(found=True, forgotten=erased.lessons, notes=notes)
