"""What a token may see and change: the whole site, a domain with its subdomains, or one user.

Only this module decides what belongs to whom. An admin operation that a domain or a user may call
takes a `scope`, and asks it about every user and every entry of the history. Raises Forbidden.
"""

from dataclasses import dataclass
from typing import Literal

from nbfilter.errors import NbfilterError
from nbfilter.rules import names

Kind = Literal["site", "domain", "user"]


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

    def require(self, name: str) -> None:
        """`names.SITE` stands for what only the operator may do."""
        if not self.has(name):
            raise Forbidden(f"this token is only for {self.who}")


WHOLE_SITE = Scope(names.SITE)
