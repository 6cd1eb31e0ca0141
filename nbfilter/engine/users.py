"""Which users an address or a login belongs to. Everything that tells users apart asks here.

A login is one user: `canonical`. A recipient may be an alias of several: `addressees`.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nbfilter.engine.alias_file import alias_file
from nbfilter.errors import BadInput
from nbfilter.mail.parse.addresses import ascii_domain, shown_domain
from nbfilter.mail.providers import is_provider
from nbfilter.rules import names
from nbfilter.rules.aliases import AliasMap, Route
from nbfilter.settings.schema import Settings

MAX_USER_CHARS = 320

_ADDRESSEES_REMEMBERED = 5000
_AFTER_DISPLAY_NAME = re.compile(r"<([^<>]*+)>\Z")
_NO_MAP = AliasMap()


class Addressee(NamedTuple):
    """Someone whom a recipient's mail reaches."""

    user: str | None
    """None for a forward to an address that is not ours."""
    recipient: str
    """Plain. It is the user's name too, unless it is an alias."""
    names: Sequence[str]
    """Those whose rules and thresholds cover this mail, the most specific first, the site last."""
    older_names: Sequence[str]
    """Under these, lessons about such mail may have been stored before it was this user's."""


def _tagged(address: str, settings: Settings) -> str:
    """One spelling for the ways to write an address. It keeps a +tag."""
    address = address.strip()
    if bracketed := _AFTER_DISPLAY_NAME.search(address):
        address = bracketed[1]
    local, at, domain = address.strip("<>").rpartition("@")
    if not at:
        local, domain = domain, settings.login_domain or ""
    local = unicodedata.normalize("NFC", local).casefold().strip('"')
    domain = ascii_domain(domain)
    return f"{local}@{domain}" if domain else local


def plain(address: str, settings: Settings) -> str:
    """The address in one spelling and without a +tag. It may still be an alias."""
    return names.untagged(_tagged(address, settings))


def domain_of(user: str) -> str:
    """Empty for a bare login."""
    return user.rpartition("@")[2] if "@" in user else ""


def spellings(name: str) -> list[str]:
    """A plain address or an @domain, and how else it is written if its domain is international."""
    local, at, domain = name.rpartition("@")
    if not (at and "xn--" in domain):
        return [name]
    shown = shown_domain(domain)
    return list(dict.fromkeys([name, f"{local}@{shown}", f"{local}@{shown.casefold()}"]))


def _alias_target(address: str, settings: Settings) -> str:
    """As the settings write it. An address that is no alias is its own target."""
    local, at, domain = address.rpartition("@")
    keys = [*spellings(address), *spellings(f"@{domain}")] if at else [address]
    target = next((settings.aliases[key] for key in keys if key in settings.aliases), address)
    return local + target if target.startswith("@") and target != address else target


def _chain(address: str, settings: Settings) -> list[str]:
    """A plain address, then each that the `aliases` setting leads it to. The last is the user."""
    chain = [address]
    while settings.aliases:
        target = plain(_alias_target(chain[-1], settings), settings)
        if target in chain:  # aliases that form a ring are one user, wherever it is entered
            user = min(chain[chain.index(target) :])
            return chain if user == chain[-1] else [*chain, user]
        chain.append(target)
    return chain


def _older_spellings(chain: Sequence[str], settings: Settings) -> list[str]:
    """Releases 1.0 and 1.1 kept a domain as it was spelled, and a target as it was written."""
    found = [name for each in chain if "xn--" in each for name in spellings(each)]
    if settings.aliases:
        found += [_alias_target(each, settings).casefold() for each in chain]
    return found


def stored_names(who: str, settings: Settings) -> list[str]:
    """An address, and the bare login that stood for it until `login_domain` was set."""
    local, _, domain = who.rpartition("@")
    is_login = local and settings.login_domain and domain == ascii_domain(settings.login_domain)
    return [who, local] if is_login else [who]


def _covering(addresses: Iterable[str], settings: Settings) -> list[str]:
    """The address as it was given comes before the user whose alias it is."""
    normal = dict.fromkeys(map(names.normal, dict.fromkeys(addresses)))
    own = [name for each in normal for name in stored_names(each, settings)]
    one_at_each_domain = {each.rpartition("@")[2]: each for each in normal if "@" in each}
    domains = [name for each in one_at_each_domain.values() for name in names.domains_of(each)]
    domains.sort(key=lambda domain: -domain.count("."))
    return list(dict.fromkeys([*own, *domains, names.SITE]))


class _Directory:
    """The users by one set of settings and one reading of `aliases_file`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.file = settings, alias_file(settings)
        self.map = self.file.map if self.file else _NO_MAP
        listed = [*settings.domains, settings.login_domain or ""]
        listed += [each.rpartition("@")[2] for pair in settings.aliases.items() for each in pair]
        self._domains = set(map(ascii_domain, listed))
        self._parents = tuple(each for each in self._domains if each.startswith("."))
        self._found: dict[str, list[Addressee]] = {}
        self._remembered = 0

    def is_ours(self, address: str) -> bool:
        """Without `domains` we cannot know them all, and a user must not be taken for a forward."""
        _, at, domain = address.rpartition("@")
        if not at or domain in self.map.domains or domain in self._domains:
            return True
        return domain.endswith(self._parents) if self.settings.domains else not is_provider(domain)

    def _plain(self, address: str) -> str:
        return plain(address.removesuffix("@localhost"), self.settings)

    def _routes(self, address: str, chain: Sequence[str]) -> list[Route]:
        """None unless the file leads the mail elsewhere.

        The setting comes before the file, unless only the file has the very address.
        """
        is_only_in_file = chain[0] in self.map.entries and chain[0] not in self.settings.aliases
        *before, start = [address] if len(chain) == 1 or is_only_in_file else chain
        routes = self.map.routes(start)
        is_moved = any(route[-1] != route[0] for route in routes)
        return [(*before, *route) for route in routes] if is_moved else []

    def _addressee(self, tagged: str, route: Route, is_forward: bool) -> Addressee:
        settings, passed = self.settings, list(map(self._plain, route))
        chain = passed[-1:] if is_forward else _chain(passed[-1], settings)
        via, user = [*passed, *chain[1:]], chain[-1]
        older = dict.fromkeys([*passed, *_older_spellings(via, settings)])
        return Addressee(
            None if is_forward else user,
            via[0],
            _covering([tagged, *via], settings),
            [] if is_forward else [name for name in older if name != user],
        )

    def _look_up(self, address: str) -> list[Addressee]:
        settings, tagged = self.settings, _tagged(address, self.settings)
        chain = _chain(names.untagged(tagged), settings)
        as_given = tagged if "@" in address else tagged.partition("@")[0]
        routes = self._routes(as_given, chain) if self.file else []
        if not routes:
            older = [each for each in _older_spellings(chain, settings) if each != chain[-1]]
            covering = _covering([tagged, *chain], settings)
            return [Addressee(chain[-1], chain[0], covering, list(dict.fromkeys(older)))]
        ours = [route for route in routes if self.is_ours(route[-1])]
        found = [self._addressee(tagged, route, is_forward=False) for route in ours]
        if len(ours) < len(routes):
            has_users = {alias for route in ours for alias in route}
            forwarding = dict.fromkeys(each[:-1] for each in routes if not self.is_ours(each[-1]))
            # An alias that does nothing but forward is a user, who can have rules.
            found += [self._addressee(tagged, each, each[-1] in has_users) for each in forwarding]
        return found

    def addressees(self, address: str) -> list[Addressee]:
        if found := self._found.get(address):
            return found
        found = self._look_up(address)
        if len(address) <= MAX_USER_CHARS:
            if self._remembered > _ADDRESSEES_REMEMBERED:
                self._found, self._remembered = {}, 0
            self._found[address] = found
            self._remembered += len(found)
        return found


_latest: _Directory | None = None


def _directory(settings: Settings) -> _Directory:
    global _latest
    known = _latest
    if (
        not known
        or known.settings is not settings
        or (known.file and known.file.map is not known.map)
    ):
        known = _latest = _Directory(settings)
    return known


def is_ours(address: str, settings: Settings) -> bool:
    """Whether an alias's target is a user, and not a forward."""
    return _directory(settings).is_ours(address)


def addressees(recipient: str, settings: Settings) -> Sequence[Addressee]:
    """There is at least one with a user. Someone who is reached in two ways comes twice."""
    return _directory(settings).addressees(recipient)


def _of_each(
    recipients: Iterable[str], settings: Settings, at_delivery: bool
) -> Iterator[Sequence[Addressee]]:
    """Past `max_recipients`, further aliases are not followed, so that the work has a bound.

    `at_delivery` the mail server has applied its aliases, so one that lists itself is a mailbox.
    """
    count = 0
    for recipient in recipients:
        if settings.aliases_file and count > settings.max_recipients:
            own = plain(recipient, settings)
            yield [Addressee(own, own, _covering([own], settings), [])]
            continue
        reached = addressees(recipient, settings)
        count += len(reached)
        yield (at_delivery and [each for each in reached if each.user == each.recipient]) or reached


def addressees_of_all(
    recipients: Iterable[str], settings: Settings, *, at_delivery: bool = False
) -> list[Addressee]:
    return [each for reached in _of_each(recipients, settings, at_delivery) for each in reached]


def users_of_each(
    recipients: Sequence[str], settings: Settings, *, at_delivery: bool = False
) -> dict[str, list[str]]:
    reached = map(_users, _of_each(recipients, settings, at_delivery))
    return dict(zip(recipients, reached, strict=True))


def _users(reached: Iterable[Addressee]) -> list[str]:
    return list(dict.fromkeys([each.user for each in reached if each.user is not None]))


def users_behind(address: str, settings: Settings) -> list[str]:
    """The users whom mail to this address reaches. There is at least one."""
    return _users(addressees(address, settings))


def users_of_all(recipients: Iterable[str], settings: Settings) -> list[str]:
    return _users(addressees_of_all(recipients, settings))


def lone_user(recipients: Sequence[str], settings: Settings) -> str | None:
    """The user to whom all these addresses belong, if there is one."""
    users = users_of_all(recipients, settings)
    return users[0] if len(users) == 1 else None


def canonical(address: str, settings: Settings) -> str:
    """The user behind a login or an address. An alias of several users stands for itself.

    Letter case, a +tag, an alias and the spelling of an international domain make no other user.
    """
    directory = _directory(settings)
    reached = directory.addressees(address)
    own = reached[0].recipient
    user, *others = _users(reached)
    if user == own or others:
        return own
    is_login = (
        own not in settings.aliases and stored_names(own, settings)[-1] in directory.map.logins
    )
    return own if is_login else user


def check_is_user(address: str, settings: Settings) -> None:
    """Raises BadInput for an alias of several users, which cannot have lessons."""
    users = users_behind(address, settings)
    if len(users) > 1 and canonical(address, settings) not in users:
        raise BadInput(f"{address} is an alias of several users: name one of them")


def aliases_of(user: str, settings: Settings) -> list[str]:
    """The addresses that reach a user, alone or with others. No list has all a catch-all's."""
    directory, local = _directory(settings), user.partition("@")[0]
    keys = [local + key if key.startswith("@") else key for key in settings.aliases]
    found = [user, *[key for key in keys if user in users_behind(key, settings)]]
    found = list(dict.fromkeys(plain(each, settings) for each in found))
    seen = set(found)
    for address in found:  # it grows meanwhile
        local, at, domain = address.rpartition("@")
        for target in (*stored_names(address, settings), at + domain):
            for key in directory.map.keys_for.get(target, ()):
                alias = plain(local + key if key.startswith("@") else key, settings)
                if alias not in seen and user in users_behind(alias, settings):
                    seen.add(alias)
                    found.append(alias)
    return found[1:]


def users_in_file(settings: Settings) -> list[str]:
    """Those to whom `aliases_file` delivers. It is quick, since it follows no alias."""
    directory = _directory(settings)
    aliases = directory.map
    return [
        plain(target, settings)
        for target, keys in aliases.keys_for.items()
        if (target not in aliases.entries or target in keys)
        and not target.startswith("@")
        and directory.is_ours(target)
    ]


def older_names(address: str, settings: Settings) -> list[str]:
    """The other names under which lessons of this address's user may have been stored."""
    user = canonical(address, settings)
    theirs = [each for each in addressees(address, settings) if each.user == user]
    return list(dict.fromkeys(name for each in theirs for name in each.older_names))


def names_of(recipient: str, settings: Settings) -> list[str]:
    """The names whose rules and thresholds cover a recipient's mail. The site is left out."""
    found = dict.fromkeys(name for each in addressees(recipient, settings) for name in each.names)
    return [name for name in found if name != names.SITE]


def is_user_name(text: str) -> bool:
    """A name that is empty or only punctuation is a script's mistake, and nobody's address."""
    return bool(text.strip('<>"@+')) and len(text) <= MAX_USER_CHARS and text.isprintable()
