"""A map in the format of Postfix's virtual(5), and where Postfix sends an address's mail by it.

It takes Postfix's defaults, and + as the recipient_delimiter. No I/O.
"""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nbfilter.errors import BadInput
from nbfilter.mail.parse.addresses import ascii_domain
from nbfilter.rules.names import could_be_domain, untagged

Route = tuple[str, ...]
"""An address, each that it becomes in turn, and so last the one to which its mail is delivered."""

_MAX_NESTING = _MAX_EXPANSION = _MAX_ADDRESS_CHARS = 1000
"""virtual_alias_recursion_limit, virtual_alias_expansion_limit and its address_length_limit."""

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_KEY_AND_VALUE = re.compile(rf'((?:[^\s"\\]|\\.|{_QUOTED})+)\s+(\S.*)', re.ASCII)
_WORD = re.compile(
    rf"\([^()]*\)|(?P<comma>[,;])|<(?P<enclosed>[^<>]*)>"
    rf'|(?P<plain>(?:[^\s",;()<>\\]|\\.|{_QUOTED})+)'
)
_NEEDS_PARSING = re.compile(r'[";()<>\\]|\.(?![^\s,])|[^ -~\t]')
_NEEDS_QUOTES = re.compile(r'[\s()<>@,;:\\"\[\]]|^\.|\.\.|\.$')
_QUOTING = re.compile(r'\\(.)|"')
_OTHER_KIND = re.compile(
    r"(?P<pattern>!?/|(?:if|endif)(?:\s|$))|(?P<query>\w+\s*=(?:\s|[^@]*$))|(?P<local>\S+:(?:\s|$))"
)
_OTHER_KINDS = {
    "pattern": "a regexp or pcre table",
    "query": "the settings of an SQL or LDAP table",
    "local": "an aliases(5) file, with a colon after each name",
}


def _spelled(address: str) -> str:
    """As users.py spells addresses."""
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    local = unicodedata.normalize("NFC", _QUOTING.sub(r"\1", local)).casefold()
    return local + at + ascii_domain(domain)


def _addresses(value: str) -> list[str]:
    """Commas or spaces part them. As in a header, there may be names and comments."""
    if not _NEEDS_PARSING.search(value):
        return value.lower().replace(",", " ").split()
    found: list[str] = []
    name_start = 0
    for word in _WORD.finditer(value):
        if word["enclosed"]:
            found[name_start:] = [word["enclosed"].strip()]
        elif word["plain"]:
            found.append(word["plain"])
        if word["comma"] or word["enclosed"]:
            name_start = len(found)
    return list(map(_spelled, found))


def _logical_lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Each with the number of its first line. A comment or a blank line does not end one."""
    start, parts = 0, list[bytes]()
    for number, line in enumerate(text.splitlines(), 1):
        if line.lstrip()[:1] in (b"", b"#"):
            continue
        if parts and line[:1].isspace():
            parts.append(line)
        else:
            if parts:
                yield start, b"".join(parts)
            start, parts = number, [line]
    if parts:
        yield start, b"".join(parts)


def _entry(line: str) -> tuple[str, str]:
    """A key and its value. Raises BadInput, which does not quote the line: it may be a password."""
    if line[0].isspace():
        raise BadInput("starts with a space, but continues no line")
    if not (found := _KEY_AND_VALUE.fullmatch(line)):
        raise BadInput('has an unmatched "' if '"' in line else "has no address to deliver to")
    key, value = found.groups()
    if not _NEEDS_PARSING.search(key):
        return key.lower(), value
    spelled = _spelled(key)
    if '"' in key and not _NEEDS_QUOTES.search(spelled.rpartition("@")[0] or spelled):
        raise BadInput("has needless quotes, so Postfix never finds it")
    return spelled, value


def is_declaration(key: str) -> bool:
    """Such an entry only says that a domain is a virtual alias domain, whatever its value."""
    return "@" not in key and could_be_domain(key)


def _is_ring(route: Route, kept: set[str]) -> bool:
    *earlier, address = route
    return address in earlier and kept.isdisjoint(earlier[earlier.index(address) :])


class Skipped(NamedTuple):
    line: int
    why: str


class AliasMap:
    """Raises BadInput for another kind of file. Like Postfix, it passes over a bad line."""

    def __init__(self, text: bytes = b"", login_domain: str = "", hostname: str = "") -> None:
        self.entries: dict[str, str] = {}
        """Values stay text until they are needed, which takes least memory."""
        self.skipped: list[Skipped] = []
        self._read(text.removeprefix(codecs.BOM_UTF8))
        # A virtual alias domain has no mailboxes, so bare names cannot be at it.
        self._origin = "" if login_domain in self.entries else login_domain
        self._local_domains = {"", "localhost", hostname, self._origin}
        self.domains = {key.rpartition("@")[2] for key in self.entries} | self._local_domains
        """Those that have aliases or are declared, and this machine's."""
        self.keys_for: dict[str, list[str]] = {}
        """By each address or @domain on the right, without its +tag."""
        for key, value in self.entries.items():
            for target in [] if is_declaration(key) else _addresses(value):
                mailbox = untagged(self._whole(target)).removesuffix("@localhost")
                self.keys_for.setdefault(mailbox, []).append(key)
        self.logins = {each for each in self.keys_for if "@" not in each} - self.entries.keys()
        """Bare names that get mail, whatever becomes of that name at `login_domain`."""

    def _read(self, text: bytes) -> None:
        if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise BadInput("is UTF-16: save it as UTF-8")
        if b"\0" in text:
            raise BadInput("is not text: name the file that postmap reads, not the one it writes")
        other_kinds: Counter[str] = Counter()
        for number, raw in _logical_lines(text):
            try:
                if other := _OTHER_KIND.match(line := raw.decode()):
                    other_kinds[kind := _OTHER_KINDS[str(other.lastgroup)]] += 1
                    raise BadInput(f"belongs in {kind}")
                key, value = _entry(line)
                if key in self.entries:
                    raise BadInput(f"repeats {key}, and the first counts")
                self.entries[key] = value
            except UnicodeDecodeError:
                self.skipped.append(Skipped(number, "is not UTF-8"))
            except BadInput as error:
                self.skipped.append(Skipped(number, str(error)))
        if other_kinds.total() > len(self.entries):
            raise BadInput(f"looks like {max(other_kinds, key=other_kinds.__getitem__)}")

    def _whole(self, address: str) -> str:
        return address if "@" in address or not self._origin else f"{address}@{self._origin}"

    def _targets(self, address: str) -> list[str] | None:
        """One step, in virtual(5)'s order of search. None if no entry matches."""
        entries = self.entries
        local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
        name = local.partition("+")[0] or local
        choices = [(address, local), (name + at + domain, name)]
        if domain in self._local_domains:
            choices += (local, local), (name, name)
        for key, matched in (*choices, (at + domain, local)):
            if (value := entries.get(key)) is None:
                continue
            targets = _addresses(value)
            if value.startswith("@"):
                targets[0] = matched + targets[0]
            if tag := local.removeprefix(matched):
                targets = [_with_tag(each, tag) for each in targets]
            return [self._whole(each) for each in targets]
        return None

    def routes(self, address: str) -> list[Route]:
        """One for each copy. None at all where Postfix defers the mail: for a ring, or at a limit.

        An address that lists itself keeps a copy, and is not looked up again.
        """
        routes: list[Route] = [(self._whole(address),)]
        kept: set[str] = set()
        for place, route in enumerate(routes):  # it grows meanwhile
            for _ in range(_MAX_NESTING):
                if route[-1] in kept or (targets := self._targets(route[-1])) is None:
                    break
                if route[-1] in targets:
                    kept.add(route[-1])
                if (
                    not targets
                    or len(routes) + len(targets) - 1 > _MAX_EXPANSION
                    or max(map(len, targets)) > _MAX_ADDRESS_CHARS
                    or _is_ring(route, kept)
                ):
                    return []
                route, *more = [(*route, target) for target in targets]
                routes += more
            else:
                return []
            routes[place] = route
        return routes


def _with_tag(address: str, tag: str) -> str:
    local, at, domain = address.rpartition("@") if "@" in address else (address, "", "")
    return local + tag + at + domain
