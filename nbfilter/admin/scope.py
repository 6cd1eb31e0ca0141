"""What a token may see and change: the whole site, a domain with its subdomains, or one user.

Only this module decides what belongs to whom. An admin operation that a domain or a user may call
takes a `scope`, and asks it about every user, rule and entry of the history. Raises Forbidden.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import msgspec

from nbfilter.admin.explanation.meanings import SIGNS
from nbfilter.engine.users import canonical, plain, users_of_all
from nbfilter.errors import NbfilterError
from nbfilter.rules import names
from nbfilter.rules.rule import Rule
from nbfilter.rules.treatment import BY_CORRESPONDENTS
from nbfilter.settings.schema import Settings
from nbfilter.store.recent.entries import Entry

Kind = Literal["site", "domain", "user"]
WITHHELD = "withheld"
"""Stands for a reason that may be somebody else's."""

_PERSONAL_REASONS = ("user_report", "correspondent", "notice", "unfiltered")
_PERSONAL_PARTS = ("user_reports", *BY_CORRESPONDENTS)
_REPLY_CODE_DIGITS = 3
_ADDRESS_IN_REPLY = re.compile(r"[\w.+=-]*+@[\w.-]*\w")


class Forbidden(NbfilterError):
    """The sentence is the same whether or not the thing that was asked for exists."""


@dataclass(frozen=True, slots=True)
class Scope:
    who: str
    """An @domain or a user's address, in its normal spelling. Empty for the whole site."""

    def __str__(self) -> str:
        return self.who or "operator"

    @property
    def kind(self) -> Kind:
        return "site" if self.is_site else "domain" if self.who.startswith("@") else "user"

    @property
    def is_site(self) -> bool:
        return self.who == names.SITE

    def has(self, name: str) -> bool:
        """Whether a user, an address or an @domain is within it. Aliases are not followed."""
        return self.is_site or self.who in names.covering(names.normal(name))

    def has_stored(self, who: str, settings: Settings) -> bool:
        """The same for whom a rule is stored, which may be a login from before `login_domain`."""
        return self.has(plain(who, settings) if who and "@" not in who else who)

    def may_know(self, who: str) -> bool:
        """Whether a rule or a threshold for `who` may be named: it is theirs, or holds for them."""
        return self.has(who) or who in (*names.domains_of(self.who), names.SITE)

    def require(self, name: str) -> None:
        """`names.SITE` stands for what only the operator may do."""
        if not self.has(name):
            raise Forbidden(f"this token is only for {self.who}")

    def user(self, address: str, settings: Settings) -> str:
        """The user behind an address or a login. No alias may lead into or out of a domain."""
        self.require(user := canonical(address, settings))
        if self.kind == "domain":
            self.require(plain(address, settings))
        return user

    def users_of(self, entry: Entry, settings: Settings) -> list[str]:
        """Those of its users whom the entry's recipients stand for."""
        return list(filter(self.has, users_of_all(entry.recipients, settings)))

    def rule_shown(self, rule: Rule | None) -> Rule | None:
        return rule if rule and self.may_know(rule.who) else None

    def view(self, entry: Entry, thresholds: Collection[float] = ()) -> Entry | None:
        """What it may see of an entry: nothing, unless one of its addresses or users got the mail.

        It never sees what words and links weighed, which tells what others' mail had. Of mail that
        others got too, it sees only a threshold that is among its own `thresholds`.
        """
        if self.is_site:
            return entry
        own, has_other_address, has_other_user = [], False, False
        if entry.login and self.kind == "domain" and self.has(entry.login):
            own = entry.recipients  # outgoing mail belongs to its sender's domain alone
        for recipient in [] if entry.login else entry.recipients:
            address, *users = entry.owners_of(recipient)
            own += [recipient] if self.has(address) else filter(self.has, users)
            has_other_address |= "@" in address and not self.has(address)
            has_other_user |= not all(map(self.has, users))
        if not own:
            return None
        signs = [each._replace(spam=0, ham=0) for each in entry.clues if each.feature in SIGNS]
        seen = msgspec.structs.replace(
            entry,
            recipients=list(dict.fromkeys(own)),
            reached={},
            evidence=(),
            clues=tuple(signs),
            rule=self.rule_shown(entry.rule),
            unapplied_rule=self.rule_shown(entry.unapplied_rule),
        )
        is_shared = has_other_address or has_other_user
        # The next hop may know aliases that we do not.
        if is_shared or not all(map(self.has, _ADDRESS_IN_REPLY.findall(entry.reply))):
            seen.reply = entry.reply[:_REPLY_CODE_DIGITS]
        if is_shared and entry.threshold not in thresholds:
            seen.threshold = None
        if seen.rule != entry.rule or (has_other_user and entry.reason in _PERSONAL_REASONS):
            seen.reason, seen.parts = WITHHELD, ()
        elif has_other_user and any(part.name in _PERSONAL_PARTS for part in entry.parts):
            seen.parts = ()
        return seen


WHOLE_SITE = Scope(names.SITE)
