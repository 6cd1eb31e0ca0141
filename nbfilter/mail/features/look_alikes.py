"""Which domains a reader could take for one another.

Spellings cast a wide net, and lessons say what its catch is worth. `imitates` and
`is_in_borrowed_letters` are narrow, since they can tag mail by themselves.
"""

import re
from contextlib import suppress
from functools import lru_cache

from nbfilter.mail.content.disguises import passes_for_ascii, skeleton
from nbfilter.mail.parse.addresses import registered_domain
from nbfilter.mail.providers import is_provider

SHORTEST_NAME = 4
"""Shorter ones look like too many others."""
SHORTEST_MISSPELT_NAME = 6
_LONGEST_MISSPELT_NAME = 20
_MAX_PIECES = 6
MISSPELT_ENDINGS = {"com": ("co", "cm", "om", "cam")}
_COUNTRY_CODE_CHARS = 2
_STANDS_FOR = (("rn", "m"), ("vv", "w"), ("0", "o"), ("1", "l"), ("1", "i"), ("l", "i"), ("i", "l"))
_MAX_READINGS = 8


def as_shown(domain: str) -> str:
    """The name that was registered, without its ending."""
    label = registered_domain(domain).partition(".")[0]
    if label.startswith("xn--"):
        with suppress(UnicodeError):
            return label.removeprefix("xn--").encode().decode("punycode")
    return label


def ending(domain: str) -> str:
    return registered_domain(domain).partition(".")[2]


@lru_cache(maxsize=1024)
def brand(domain: str) -> str:
    return skeleton(as_shown(domain))


def _with_one_dropped(name: str) -> list[str]:
    return [name[:at] + name[at + 1 :] for at in range(len(name))]


@lru_cache(maxsize=1024)
def spellings(domain: str) -> tuple[str, ...]:
    """Two names share one if a letter was added, dropped, changed or swapped with the next."""
    name = brand(domain).replace("-", "")
    if len(name) < SHORTEST_NAME:
        return ()
    if not SHORTEST_MISSPELT_NAME <= len(name) <= _LONGEST_MISSPELT_NAME:
        return (name,)
    return (name, *_with_one_dropped(name))


def pieces(domain: str) -> list[str]:
    """The names inside `shop-billing.example` and `shop.example.elsewhere.example`."""
    registered = registered_domain(domain)
    found = brand(domain).split("-") if "-" in brand(domain) else []
    if (inner := domain.removesuffix(registered).rstrip(".")).count("."):
        found.append(brand(inner))
    return [piece for piece in found[:_MAX_PIECES] if len(piece) >= SHORTEST_NAME]


def readings(domain: str) -> list[str]:
    """The other domains that the eye makes of this one, such as `corner` of `c0rner`."""
    name, _, rest = registered_domain(domain).partition(".")
    if not SHORTEST_NAME < len(name) <= _LONGEST_MISSPELT_NAME or is_provider(domain):
        return []
    found = []
    for written, meant in _STANDS_FOR:
        if written in name:
            places = [match.span() for match in re.finditer(written, name)]
            found.append(name.replace(written, meant))
            found += [name[:start] + meant + name[end:] for start, end in places]
    return [f"{each}.{rest}" for each in dict.fromkeys(found)][:_MAX_READINGS]


def _is_misspelt(name: str, real: str) -> bool:
    """By one slip, where the eye does not catch it.

    Another first letter, other digits or another short word make another name: `ebrand`,
    `studio54`, `brand-dk`.
    """
    if name.replace("-", "") == real.replace("-", ""):  # a company takes both
        return False
    if max(map(len, set(name.split("-")) ^ set(real.split("-"))), default=0) < SHORTEST_NAME:
        return False
    if len(real) < SHORTEST_MISSPELT_NAME or name[:1] != real[0]:
        return False
    if list(filter(str.isdigit, name)) != list(filter(str.isdigit, real)):
        return False
    if len(name) != len(real):
        return name in _with_one_dropped(real) or real in _with_one_dropped(name)
    changed = [at for at in range(len(real)) if name[at] != real[at]]
    part = slice(changed[0], changed[-1] + 1)
    return len(name[part]) == 1 or (len(name[part]) == 2 and name[part] == real[part][::-1])


def imitates(domain: str, real: str) -> bool:
    """Whether it has hardly a reason to exist but to be taken for `real`.

    Companies have their name under other endings and with words added, so those do not count.
    """
    name, real_name = as_shown(domain), as_shown(real)
    if len(real_name) < SHORTEST_NAME or is_provider(domain):
        return False
    if name == real_name:
        return ending(domain) in MISSPELT_ENDINGS.get(ending(real), ())
    if ending(domain) == ending(real):
        return brand(domain) == brand(real) or _is_misspelt(name, real_name)
    return brand(domain) == brand(real) and real_name.isascii() and not has_accents(name)


def has_accents(name: str) -> bool:
    return not passes_for_ascii(name)


def is_in_borrowed_letters(domain: str) -> bool:
    """Whether it reads as ASCII and is not. Under a country's ending, a word in one script may."""
    name, top = as_shown(domain), domain.rpartition(".")[2]
    if name.isascii() or has_accents(name):
        return False
    is_countrys = len(top) == _COUNTRY_CODE_CHARS or top.startswith("xn--")
    return not is_countrys or any(char.isascii() and char.isalpha() for char in name)
