"""The check of `aliases_file`. It follows every alias, so the daemon runs it in a thread."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.engine.alias_file import alias_file
from nbfilter.engine.users import is_ours
from nbfilter.errors import SettingsError
from nbfilter.rules.aliases import AliasMap, is_declaration
from nbfilter.settings.schema import Settings

_NAMED = 5
_DOMAIN_FIRST = re.compile(r"@[^@]*@")


def _some(items: Sequence[str], between: str = ", ") -> str:
    more = len(items) - _NAMED
    return between.join(items[:_NAMED]) + (f", and {more:,} more" if more > 0 else "")


@lru_cache(maxsize=1)
def _undeliverable(aliases: AliasMap) -> list[str]:
    return [key for key in aliases.entries if not (is_declaration(key) or aliases.routes(key))]


def _warnings(aliases: AliasMap, settings: Settings) -> Iterator[str]:
    if aliases.skipped:
        lines = [f"line {number} {why}" for number, why in aliases.skipped]
        yield f"passed over: {_some(lines, '; ')}"
    if keys := _undeliverable(aliases):
        yield f"Postfix defers mail for {_some(keys)}: a ring, no address, or more than 1,000"
    if commented := [key for key, value in aliases.entries.items() if " #" in value.expandtabs()]:
        yield f"a comment needs a line of its own, or its words are addresses: {_some(commented)}"
    if broken := [key for key, value in aliases.entries.items() if _DOMAIN_FIRST.match(value)]:
        yield f"Postfix makes one bad address of a list that starts with a domain: {_some(broken)}"
    bare = [key for key in aliases.entries if "@" not in key and not is_declaration(key)]
    if bare and not settings.login_domain:
        yield f"to apply {_some(bare)} to mail for your domain, set login_domain"


def check_aliases(settings: Settings) -> list[Finding]:
    try:
        file = alias_file(settings)
    except SettingsError as error:
        return [Finding(Grade.FAIL, "aliases", str(error))]
    if not file:
        return []
    aliases = file.map
    text = f"{file.path} has {len(aliases.entries):,} entries"
    domains = {each.rpartition("@")[2] for each in aliases.keys_for if "@" in each}
    if outside := sorted(each for each in domains if not is_ours(f"@{each}", settings)):
        text += f", and forwards to {_some(outside)}"
    found = [Finding(Grade.WARN, "aliases", each) for each in _warnings(aliases, settings)]
    if file.trouble:
        return [Finding(Grade.FAIL, "aliases", f"{file.trouble}; the old map stays"), *found]
    return [Finding(Grade.OK, "aliases", text), *found]
