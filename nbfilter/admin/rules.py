"""List and change rules and thresholds, and say which rules look as if they held and do not.

A change holds for the next message, on every worker. Given a `client`, it is logged as theirs.
Raises BadInput and StoreUnavailable.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, cast, get_args

import msgspec

from nbfilter import log
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.engine.services import Services
from nbfilter.engine.users import aliases_of, canonical, stored_names
from nbfilter.errors import BadInput
from nbfilter.helpers.threads import off_loop
from nbfilter.rules import names
from nbfilter.rules.lists import ListDefaults, RuleList, read_list
from nbfilter.rules.names import parse_sender, parse_who
from nbfilter.rules.rule import Mode, Rule, RuleAction, Thresholds, parse_thresholds
from nbfilter.settings.schema import Settings

_ENTRIES_LOOKED_AT = 5000
_FEWEST_FOR_THE_SITE = 50
"""If not one of so many messages was verified, the cause is with the site and not the senders."""
_LOGINS_NAMED = 5
_MOST_RULES = {"domain": 20_000, "user": 1000}
"""That a scoped token may have. The operator may add more for it."""
_NOBODY_IS_VERIFIED = (
    "An allow rule holds only for a sender whom nbfilter or your own servers verified. "
    "verify_senders is off and authserv_ids is not set, so nobody is verified and the rule has no "
    "effect yet. Set verify_senders = true. Or add the rule as unverified "
    "(--unverified), which also lets in whoever forges that address."
)


class AddedRules(NamedTuple):
    new: int
    changed: int
    unchanged: int
    warnings: list[str]
    """Sentences for whoever added the rules."""

    @property
    def result(self) -> str:
        """In a word, for a single rule."""
        return "added" if self.new else "changed" if self.changed else "unchanged"

    @property
    def counts(self) -> str:
        return f"{self.new:,} added, {self.changed:,} changed, {self.unchanged:,} unchanged"


class FoundRules(NamedTuple):
    total: int
    listed: list[Rule]
    idle: dict[Rule, str]
    """Why a listed rule has no effect."""
    warnings: list[str]


def parse_action(text: str) -> RuleAction:
    if text not in get_args(RuleAction):
        raise BadInput("choose allow or block")
    return cast(RuleAction, text)


def _probability(name: str, text: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError as error:
        raise BadInput(f"{name} is a probability, such as 0.9") from error


def typed_thresholds(typed: Mapping[str, str], settings: Settings) -> Thresholds:
    """From the texts `who`, `spam_at`, `reject_at` and `mode`. An empty one is not set."""
    if (mode := typed.get("mode") or None) not in (None, *get_args(Mode)):
        raise BadInput(f"mode is one of {', '.join(get_args(Mode))}")
    spam_at, reject_at = (
        _probability(name, typed.get(name, "")) for name in ("spam_at", "reject_at")
    )
    return parse_thresholds(
        typed.get("who", ""), spam_at, reject_at, cast(Mode | None, mode), settings
    )


def _why_misses_mail(who: str, settings: Settings) -> str | None:
    """A sentence, if `who` is a bare login that no address leads to."""
    if not who or "@" in who or settings.login_domain or aliases_of(who, settings):
        return None
    return (
        f"{who} is not an address, so what is set for it does not apply to mail for {who}@ any "
        "domain. Give the whole address, or set login_domain."
    )


def _check_who(who: str, settings: Settings) -> None:
    """The proxy and the milter are told addresses. The other doors may be told a bare login."""
    has_only_addresses = (settings.listen or settings.milter) and not (
        settings.spamd or settings.rspamd
    )
    if has_only_addresses and (why := _why_misses_mail(who, settings)):
        raise BadInput(why)


def warnings_about(rules: Sequence[Rule], settings: Settings) -> list[str]:
    is_idle = not settings.knows_senders and any(rule.needs_verifying for rule in rules)
    misses = (_why_misses_mail(who, settings) for who in dict.fromkeys(rule.who for rule in rules))
    return [_NOBODY_IS_VERIFIED] * is_idle + list(filter(None, misses))[:_LOGINS_NAMED]


def _as_stored(who: str, settings: Settings, scope: Scope) -> list[str]:
    scope.require(who := parse_who(who, settings.login_domain))
    return stored_names(who, settings)


def _log(client: str | None, change: str) -> None:
    if client:
        log.event("rules_changed", client=client, change=change)


async def _check_room(services: Services, rules: Sequence[Rule], scope: Scope) -> None:
    if most := _MOST_RULES.get(scope.kind):
        stored = await list_rules(services, scope=scope)
        if len({(rule.who, rule.sender) for rule in (*stored, *rules)}) > max(most, len(stored)):
            raise BadInput(f"{scope.who} may have {most:,} rules at most")


async def add_rules(
    services: Services, rules: Sequence[Rule], client: str | None = None, scope: Scope = WHOLE_SITE
) -> AddedRules:
    """Store the rules. Each replaces any rule with the same sender and recipients."""
    for who in dict.fromkeys(rule.who for rule in rules):
        scope.require(who)
        _check_who(who, services.settings())
    await _check_room(services, rules, scope)
    earlier = await services.store.rules.put(rules)
    new = earlier.count(None)
    unchanged = sum(old == rule for old, rule in zip(earlier, rules, strict=True))
    if unchanged < len(rules):
        added = rules[0] if len(rules) == 1 else f"{len(rules) - unchanged} rules"
        _log(client, f"added {added}")
    warnings = warnings_about(rules, services.settings())
    return AddedRules(new, len(rules) - new - unchanged, unchanged, warnings)


async def load_list(
    services: Services,
    data: bytes,
    defaults: ListDefaults,
    client: str | None,
    scope: Scope = WHOLE_SITE,
) -> tuple[RuleList, AddedRules]:
    """Add the rules of a list, which is read without holding up mail."""
    listed = await off_loop(len(data), read_list, data, defaults, services.settings())
    if not listed.rules:
        raise BadInput(listed.why_unusable)
    return listed, await add_rules(services, listed.rules, client, scope)


async def remove_rule(
    services: Services, sender: str, who: str, client: str | None = None, scope: Scope = WHOLE_SITE
) -> bool:
    """Returns whether there was such a rule."""
    whos, sender = _as_stored(who, services.settings(), scope), parse_sender(sender)
    if removed := await services.store.rules.delete([(each, sender) for each in whos]):
        _log(client, f"removed the rule about {sender} for {whos[0] or 'the site'}")
    return bool(removed)


async def remove_rules(services: Services, rules: Sequence[Rule]) -> int:
    """Remove the stored rules that have these senders and recipients. Returns how many."""
    settings = services.settings()
    places = [(who, rule.sender) for rule in rules for who in stored_names(rule.who, settings)]
    return await services.store.rules.delete(places)


def _by_domain(name: str) -> tuple[str, str]:
    local, _, domain = name.rpartition("@")
    return domain, local


async def list_rules(
    services: Services, who: str | None = None, search: str = "", scope: Scope = WHOLE_SITE
) -> list[Rule]:
    """All rules, or those for exactly `who`. The site's come first, then each domain's."""
    settings = services.settings()
    whos = [] if who is None else _as_stored(who, settings, scope)
    search = search.strip().casefold()
    found: dict[tuple[str, ...], Rule] = {}
    async for page in services.store.rules.pages():
        for rule in page:
            is_for_them = rule.who in whos if whos else scope.has_stored(rule.who, settings)
            if is_for_them and (not search or search in str(rule)):
                found[*_by_domain(rule.who), *_by_domain(rule.sender)] = rule
    return [found[place] for place in sorted(found)]


async def set_thresholds(
    services: Services, thresholds: Thresholds, client: str | None = None, scope: Scope = WHOLE_SITE
) -> None:
    """Store the thresholds, in place of all that was set for the same user or domain."""
    scope.require(thresholds.who)
    if thresholds.is_empty:
        await remove_thresholds(services, thresholds.who, client)
    else:
        _check_who(thresholds.who, services.settings())
        await services.store.rules.put_thresholds(thresholds)
        _log(client, f"set {thresholds}")


async def change_thresholds(
    services: Services,
    given: Thresholds,
    cleared: Collection[str] = (),
    client: str | None = None,
    scope: Scope = WHOLE_SITE,
) -> Thresholds:
    """What is not given stays as it was, unless its name is among the `cleared`."""
    old = await thresholds_of(services, given.who, scope) or given
    old = msgspec.structs.replace(old, **dict.fromkeys(cleared))
    new = parse_thresholds(
        given.who,
        given.spam_at or old.spam_at,
        given.reject_at or old.reject_at,
        given.mode or old.mode,
        services.settings(),
    )
    await set_thresholds(services, new, client, scope)
    return new


async def remove_thresholds(
    services: Services, who: str, client: str | None = None, scope: Scope = WHOLE_SITE
) -> bool:
    """Returns whether any were set."""
    whos = _as_stored(who, services.settings(), scope)
    if removed := any([await services.store.rules.delete_thresholds(w) for w in whos]):
        _log(client, f"removed the thresholds for {whos[0]}")
    return removed


async def list_thresholds(services: Services, scope: Scope = WHOLE_SITE) -> list[Thresholds]:
    stored = await services.store.rules.all_thresholds()
    found = [each for each in stored if scope.has_stored(each.who, services.settings())]
    return sorted(found, key=lambda each: _by_domain(each.who))


async def thresholds_of(
    services: Services, who: str, scope: Scope = WHOLE_SITE
) -> Thresholds | None:
    """Those that are set for exactly this user or domain."""
    return next((each for each in await list_thresholds(services, scope) if each.who == who), None)


def is_for(who: str, user: str, settings: Settings) -> bool:
    """Whether `who` names this user or one of their aliases, and not a domain or the site."""
    if not who or who.startswith("@"):
        return False
    return canonical(who, settings) == canonical(user, settings)


async def erase_rules_and_thresholds(services: Services, user: str) -> int:
    """Remove the rules and thresholds of a user and their aliases. Returns how many."""
    settings = services.settings()
    rules = [rule for rule in await list_rules(services) if is_for(rule.who, user, settings)]
    erased = await remove_rules(services, rules)
    for each in await services.store.rules.all_thresholds():
        if is_for(each.who, user, settings):
            erased += await services.store.rules.delete_thresholds(each.who)
    return erased


async def _recent_authors(services: Services) -> tuple[Counter[str], set[str]]:
    """How much recent mail each From address had, and those addresses that were ever verified."""
    messages: Counter[str] = Counter()
    verified, seen = set(), 0
    await services.recent.flush_if_possible(services.settings())
    async for entry in services.store.history.newest_first(services.settings()):
        if entry.from_address and entry.reason != "logged_in":
            messages[entry.from_address] += 1
            if entry.authentication == "verified":
                verified.add(entry.from_address)
        if (seen := seen + 1) == _ENTRIES_LOOKED_AT:
            break
    return messages, verified


async def _why_unverified(
    services: Services, rules: Sequence[Rule], scope: Scope
) -> dict[Rule, str]:
    waiting = [rule for rule in rules if rule.needs_verifying]
    if not (waiting and services.settings().knows_senders):
        cause = "verify_senders is off and authserv_ids is not set"
        return dict.fromkeys(waiting, f"Nobody is verified, because {cause}.")
    if not scope.is_site:  # what follows counts everybody's mail
        return {}
    messages, verified = await _recent_authors(services)
    if not verified and messages.total() >= _FEWEST_FOR_THE_SITE:
        cause = f"None of the last {messages.total():,} messages had a verified sender"
        return dict.fromkeys(waiting, f"{cause}. Run nbfilter doctor.")
    covered: Counter[str] = Counter()
    working = set()
    for address, count in messages.items():
        covering = names.covering(names.normal(address))
        covered.update(dict.fromkeys(covering, count))
        if address in verified:
            working.update(covering)
    return {
        rule: f"No recent message from this sender was verified (0 of {covered[rule.sender]:,})."
        for rule in waiting
        if covered[rule.sender] and rule.sender not in working
    }


async def why_idle(
    services: Services, rules: Sequence[Rule], scope: Scope = WHOLE_SITE
) -> dict[Rule, str]:
    """A sentence for each rule that is for nobody, or waits in vain for a verified sender."""
    settings = services.settings()
    for_nobody = {rule: why for rule in rules if (why := _why_misses_mail(rule.who, settings))}
    return await _why_unverified(services, rules, scope) | for_nobody


async def find_rules(
    services: Services,
    who: str | None,
    search: str,
    skip: int = 0,
    limit: int | None = None,
    scope: Scope = WHOLE_SITE,
) -> FoundRules:
    """A page of `list_rules`, with what is amiss. The warnings are about all pages."""
    found = await list_rules(services, who, search, scope)
    listed, warnings = found[skip:][:limit], warnings_about(found, services.settings())
    return FoundRules(len(found), listed, await why_idle(services, listed, scope), warnings)
