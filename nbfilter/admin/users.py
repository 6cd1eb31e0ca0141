"""Find users, tell what became of their reports, and undo those. Raises StoreUnavailable."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

from nbfilter.admin.history.search import entries_by_id, entries_within
from nbfilter.admin.rules import is_for, list_rules, list_thresholds
from nbfilter.admin.scope import WHOLE_SITE, Forbidden, Scope
from nbfilter.classifier.lessons.lesson import (
    OPERATOR,
    Label,
    Lesson,
    by,
    in_force,
    is_from_mailbox,
    word_of,
)
from nbfilter.engine.learning import reports as reporting
from nbfilter.engine.learning.mailboxes import forget_synced
from nbfilter.engine.learning.spellings import join_older_models
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical, users_behind, users_in_file
from nbfilter.rules import names
from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.store import SITE
from nbfilter.store.recent.entries import as_shown, searchable, unaccented
from nbfilter.store.store import Store

USERS_A_PAGE = 200
REPORTS_A_PAGE = 50
_REPORTS_ASSESSED = 20
"""A user is assessed by their latest reports."""
_FEWEST_CONTESTED, _SHARE_CONTESTED = 3, 0.5
"""A user often disagrees if this many of those reports, and this share, are contested."""
_ENTRIES_FOR_ADDRESSES = 5000

Standing = Literal["taught", "domain", "overruled", "outvoted", "doubted", "personal"]
"""What became of a user's report in the site's model."""
STANDINGS: dict[Standing, str] = {
    "taught": "counts for the whole site",
    "domain": "counts for this user's domain, until a second domain or the operator agrees",
    "overruled": "only for this user: the operator says otherwise",
    "outvoted": "only for this user: other users say otherwise",
    "doubted": "only for this user: the site's model is sure of the opposite",
    "personal": "only for this user",
}
_CONTESTED = ("overruled", "outvoted", "doubted")


@dataclass(slots=True)
class UserReport:
    user: str | None
    id: str
    time: int
    label: Label
    site: Standing
    subject: str | None = None
    """None if the message is not in the history."""
    author: str | None = None

    def as_json(self) -> dict[str, object]:
        fields = asdict(self)
        fields["from"] = fields.pop("author")
        return fields


@dataclass(frozen=True, slots=True)
class Reporter:
    user: str | None
    """None if their address is not known. A model's name does not reveal it."""
    model: str
    spam: int
    ham: int
    last_report: int | None
    assessed: int
    contested: int
    """Of the assessed reports, those that the operator, other users or the site's model oppose."""

    @property
    def often_disagrees(self) -> bool:
        return self.contested >= max(_FEWEST_CONTESTED, self.assessed * _SHARE_CONTESTED)

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"often_disagrees": self.often_disagrees}


class Reporters(NamedTuple):
    total: int
    listed: list[Reporter]

    def as_json(self) -> dict[str, object]:
        return {"total": self.total, "users": [each.as_json() for each in self.listed]}


async def _standing(store: Store, mail_id: str, own: Lesson, site: Sequence[Lesson]) -> Standing:
    vote = by(own.reporter, site)
    is_confined = vote and vote.reach == "domain"
    reaching = [each for each in site if each.reach != "none"]
    counted = word_of(own.terms.domain, reaching) if is_confined else in_force(site)
    if counted and counted.label != own.label and not is_from_mailbox(counted):
        return "overruled" if counted.reporter == OPERATOR else "outvoted"
    if vote and vote.reach != "none":
        return "domain" if is_confined else "taught"
    if vote:
        return "personal" if vote.terms.is_over_limit else "doubted"
    is_doubted = own.reporter in await store.votes.doubted(mail_id, own.label)
    return "doubted" if is_doubted else "personal"


async def reports_of(
    store: Store, model: str, user: str | None, mail_ids: Sequence[str], scope: Scope = WHOLE_SITE
) -> list[UserReport]:
    """The user's reports about these messages. One that they have not reported is left out."""
    own = await store.labels(model, mail_ids)
    reported = {id_: lesson for id_, lessons in own.items() if (lesson := by(model, lessons))}
    site = await store.labels(SITE, list(reported))
    reports = [
        UserReport(user, id_, own.time, own.label, await _standing(store, id_, own, site[id_]))
        for id_, own in reported.items()
    ]
    for report in reports:
        if report.site == "outvoted" and not scope.is_site:  # perhaps by another customer's users
            report.site = "personal"
    return reports


async def add_subjects(
    services: Services, reports: Sequence[UserReport], scope: Scope = WHOLE_SITE
) -> None:
    entries = await entries_by_id(services, {report.id for report in reports}, scope)
    for report in reports:
        if entry := entries.get(report.id):
            report.subject, report.author = entry.subject, entry.from_address or entry.sender


async def _assess(store: Store, model: str, user: str | None, scope: Scope) -> Reporter:
    size = await store.size(model)
    mail_ids = await store.latest_ids(model, 0, _REPORTS_ASSESSED)
    reports = await reports_of(store, model, user, mail_ids, scope)
    contested = sum(report.site in _CONTESTED for report in reports)
    last_report = max((report.time for report in reports), default=None)
    return Reporter(user, model, size.spam, size.ham, last_report, len(reports), contested)


async def addresses_of(services: Services, models: Sequence[str]) -> dict[str, str]:
    """Users' addresses by the names of their models, from their reports or from recent mail."""
    recent, settings = services.recent, services.settings()
    await recent.flush_if_possible(settings)
    stored = await recent.addresses(settings)
    known = {model: stored[model] for model in models if model in stored}
    for model, address in known.items():  # a former user's address may be in the file as an alias
        if not (settings.aliases_file and services.store.model_of(address) == model):
            known[model] = canonical(address, settings)
    if unknown := set(models) - known.keys():
        recipients, seen = set(), 0
        async for entry in services.store.history.newest_first(settings):
            recipients.update([] if entry.login else WHOLE_SITE.users_of(entry, settings))
            if (seen := seen + len(entry.recipients) + 1) > _ENTRIES_FOR_ADDRESSES:
                break
        for address in recipients:
            if (model := services.model_of(address)) in unknown:
                known[model] = canonical(address, settings)
                recent.add_address(model, known[model])
    return known


async def _list_reporters(services: Services, skip: int, scope: Scope) -> Reporters:
    """A page of users, ordered by their latest report. Those who often disagree head the page."""
    store = services.store
    everyone = (await store.users())[::-1]
    if not scope.is_site:
        known = await addresses_of(services, everyone)
        everyone = [model for model in everyone if model in known and scope.has(known[model])]
    models = everyone[skip : skip + USERS_A_PAGE]
    addresses = await addresses_of(services, models)
    listed = [await _assess(store, model, addresses.get(model), scope) for model in models]
    return Reporters(len(everyone), sorted(listed, key=lambda each: not each.often_disagrees))


class Profile(NamedTuple):
    reporter: Reporter
    total: int
    """How many of their reports can still be undone."""
    reports: list[UserReport]
    """A page of them, the latest first."""
    rules: list[Rule]
    """Those for the user and those for their domain."""
    thresholds: list[Thresholds]
    is_known: bool
    """Whether anything shows that there is such a user."""

    def as_json(self) -> dict[str, object]:
        return self.reporter.as_json() | {
            "known": self.is_known,
            "total": self.total,
            "reports": [report.as_json() for report in self.reports],
            "rules": [rule.as_json() for rule in self.rules],
            "thresholds": [each.as_json() for each in self.thresholds],
        }


async def _named_users(services: Services, scope: Scope) -> dict[str, set[str]]:
    """The users in reports, rules, thresholds, aliases and the history, each with their addresses.

    Nobody tells us which mailboxes the site has, so that is all we know.
    """
    settings = services.settings()
    await services.recent.flush_if_possible(settings)
    users: dict[str, set[str]] = defaultdict(set)
    seen = {names.SITE}

    def add(addresses: Iterable[str]) -> None:
        for address in set(addresses) - seen:
            seen.add(address)
            if not address.startswith("@"):
                for user in users_behind(address, settings):
                    users[user].add(address)

    add((await services.recent.addresses(settings)).values())
    add([*settings.aliases, *settings.aliases.values()])
    for user in users_in_file(settings):
        users[user].add(user)
    add(rule.who for rule in await list_rules(services))
    add(each.who for each in await list_thresholds(services))
    # Mail is served between its pages.
    async for entry in entries_within(services, scope):
        if entry.reason != "logged_in" and entry.action != "refused":
            add(entry.recipients)
    return {
        user: set(filter(scope.has, theirs)) for user, theirs in users.items() if scope.has(user)
    }


async def _has_taught(services: Services, user: str) -> bool:
    store, model = services.store, services.model_of(user)
    return model in await store.users() or model in await store.ledgers.owners()


async def is_known(services: Services, address: str, scope: Scope = WHOLE_SITE) -> bool:
    await services.store.open()
    user = scope.user(address, services.settings())
    return await _has_taught(services, user) or user in await _named_users(services, scope)


async def _find_users(services: Services, text: str, skip: int, scope: Scope) -> Reporters:
    """A page of the known users whom `text` names, or whose addresses have all its words."""
    store, settings = services.store, services.settings()
    named = await _named_users(services, scope)
    exact, words = canonical(text, settings), unaccented(text).split()
    found = set()
    with suppress(Forbidden):
        if scope.user(text, settings) in named or await _has_taught(services, exact):
            found.add(exact)
    for user, addresses in named.items():
        spellings = searchable(" ".join([user, as_shown(user), *addresses]))
        if all(word in spellings for word in words):
            found.add(user)
    users = sorted(found, key=lambda user: (user != exact, user))[skip : skip + USERS_A_PAGE]
    listed = [await _assess(store, services.model_of(user), user, scope) for user in users]
    return Reporters(len(found), listed)


async def list_users(
    services: Services, text: str, skip: int, scope: Scope = WHOLE_SITE
) -> Reporters:
    """A page of the users who match `text`. Without any, of those who have sent reports."""
    await services.store.open()
    if text:
        return await _find_users(services, text, skip, scope)
    return await _list_reporters(services, skip, scope)


async def profile_of(
    services: Services, address: str, skip: int, scope: Scope = WHOLE_SITE
) -> Profile:
    """Any address will do, whether or not anything is known of it."""
    store, settings = services.store, services.settings()
    user = scope.user(address, settings)
    await store.open()
    if not store.is_read_only:
        await join_older_models(services, address)
    model = services.model_of(address)
    mail_ids = await store.latest_ids(model, skip, REPORTS_A_PAGE)
    reports = await reports_of(store, model, user, mail_ids, scope)
    await add_subjects(services, reports, scope)
    if reports:
        services.recent.add_address(model, user)
    domains = names.domains_of(names.normal(user))

    def is_theirs(who: str) -> bool:
        return who in domains or is_for(who, user, settings)

    return Profile(
        await _assess(store, model, user, scope),
        (await store.size(model)).records,
        reports,
        [rule for rule in await list_rules(services, scope=scope) if is_theirs(rule.who)],
        [each for each in await list_thresholds(services, scope) if is_theirs(each.who)],
        await is_known(services, user, scope),
    )


async def undo_report(
    services: Services, mail_id: str, user: str | None, client: str | None
) -> bool:
    """Forget what the user, or else the operator, taught about a message. False if nothing was."""
    return (await reporting.report(services, mail_id, None, user, client)).result == "forgotten"


async def undo_lessons(services: Services, user: str, since: float, client: str | None) -> int:
    """Forget all that the user has taught from that moment on. Returns how many lessons went."""
    return await reporting.forget_user(services, user, since, client)


async def undo_synced(services: Services, user: str | None, since: float) -> int:
    """Forget what sync took from a user's mailbox, or else from all. Returns how many lessons."""
    if user:
        await join_older_models(services, user)
    return await forget_synced(services.store, services.model_of(user) if user else None, since)
