"""Which user an address or a login belongs to. Everything that tells users apart asks here."""

import re
import unicodedata
from collections.abc import Sequence

from nbfilter.mail.parse.addresses import ascii_domain, shown_domain
from nbfilter.rules import names
from nbfilter.settings.schema import Settings

MAX_USER_CHARS = 320

_AFTER_DISPLAY_NAME = re.compile(r"<([^<>]*+)>\Z")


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


def alias_chain(address: str, settings: Settings) -> list[str]:
    """The plain address, then each that its aliases lead to. The last is the user."""
    chain = [plain(address, settings)]
    while settings.aliases:
        target = plain(_alias_target(chain[-1], settings), settings)
        if target in chain:  # aliases that form a ring are one user, wherever it is entered
            user = min(chain[chain.index(target) :])
            return chain if user == chain[-1] else [*chain, user]
        chain.append(target)
    return chain


def canonical(address: str, settings: Settings) -> str:
    """The user behind an address or login.

    Letter case, a +tag, an alias and the spelling of an international domain make no other user.
    """
    return alias_chain(address, settings)[-1]


def users_behind(address: str, settings: Settings) -> list[str]:
    """The users whom mail to this address reaches. An alias can have several."""
    return [canonical(address, settings)]


def addresses_behind(address: str, settings: Settings) -> list[str]:
    """The plain address, the aliases that its mail passes, and the users whom it reaches."""
    return alias_chain(address, settings)


def lone_user(recipients: Sequence[str], settings: Settings) -> str | None:
    """The user to whom all these addresses belong, if there is one."""
    users = {canonical(each, settings) for each in recipients}
    return users.pop() if len(users) == 1 else None


def older_names(address: str, settings: Settings) -> list[str]:
    """The other names under which releases 1.0 and 1.1 may have stored this address's user.

    They kept a domain as it was spelled, and an alias's target as it was written.
    """
    chain = alias_chain(address, settings)
    found = [name for each in chain if "xn--" in each for name in spellings(each)]
    if settings.aliases:
        found += [_alias_target(each, settings).casefold() for each in chain]
    return [name for name in dict.fromkeys(found) if name != chain[-1]]


def stored_names(who: str, settings: Settings) -> list[str]:
    """An address, and the bare login that stood for it until `login_domain` was set."""
    local, _, domain = who.rpartition("@")
    is_login = local and settings.login_domain and domain == ascii_domain(settings.login_domain)
    return [who, local] if is_login else [who]


def names_of(recipient: str, settings: Settings) -> list[str]:
    """The names whose rules and thresholds cover a recipient, the most specific first.

    The address as it was given comes before the user whose alias it is. The site is left out.
    """
    chain = [_tagged(recipient, settings), *alias_chain(recipient, settings)]
    addresses = dict.fromkeys(map(names.normal, dict.fromkeys(chain)))
    domains = [domain for each in addresses for domain in names.domains_of(each)]
    own = [name for each in addresses for name in stored_names(each, settings)]
    return list(dict.fromkeys([*own, *sorted(domains, key=names.breadth)]))


def is_user_name(text: str) -> bool:
    """A name that is empty or only punctuation is a script's mistake, and nobody's address."""
    return bool(text.strip('<>"@+')) and len(text) <= MAX_USER_CHARS and text.isprintable()
