"""Make, list, revoke and recognise the tokens of domains and users. Each has one at most.

Given a `client`, a change is logged as theirs. Raises BadInput and StoreUnavailable.
"""

import hashlib
import hmac
import re
import secrets
import time
from typing import NamedTuple

from nbfilter import log
from nbfilter.admin.scope import Scope
from nbfilter.engine.services import Services
from nbfilter.engine.users import plain, users_behind
from nbfilter.errors import BadInput
from nbfilter.mail.parse.addresses import has_public_ending, registered_domain
from nbfilter.rules import names
from nbfilter.settings.schema import Settings
from nbfilter.store.users.tokens import PLACE_DIGITS, StoredToken, place_of

_SECRET_BYTES = 24
_TOKEN = re.compile(rf"nbf_(?P<place>[0-9a-f]{{{PLACE_DIGITS}}})_[0-9a-f]+")


class Holder(NamedTuple):
    who: str
    time: int
    """When their token was made."""

    def as_json(self) -> dict[str, object]:
        return {"for": self.who, "time": self.time}


class NewToken(NamedTuple):
    who: str
    token: str
    is_replacement: bool

    @property
    def sentence(self) -> str:
        whom = f"{self.who} and its subdomains" if self.who.startswith("@") else self.who
        replaces = " replaces the old one, and" if self.is_replacement else ""
        return f"This token for {whom}{replaces} is shown only once:"

    def as_json(self) -> dict[str, object]:
        return {"for": self.who, "token": self.token, "replaced": self.is_replacement}


class Login(NamedTuple):
    """What a console login needs of a token."""

    scope: Scope
    place: str
    key: bytes


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _parse_holder(typed: str, settings: Settings) -> str:
    who = names.parse_who(typed.strip(), settings.login_domain)
    if "@" not in who:
        raise BadInput("a token is for an @domain or for a whole address")
    return who if who.startswith("@") else plain(who, settings)


def _check_holder(who: str, settings: Settings) -> None:
    if who.startswith("@"):
        below = who.replace("@", "anybody.")
        if has_public_ending(below) and registered_domain(below) == below:
            raise BadInput(f"{who} would cover everybody's domains under that ending")
    elif who not in (users := users_behind(who, settings)):
        raise BadInput(f"{who} is an alias: make the token for a user, such as {users[0]}")


async def make_token(services: Services, typed: str, client: str | None = None) -> NewToken:
    """Any earlier token for the same domain or user stops working."""
    store, who = services.store, _parse_holder(typed, services.settings())
    _check_holder(who, services.settings())
    await store.open()
    token = f"nbf_{place_of(who)}_{secrets.token_hex(_SECRET_BYTES)}"
    is_replacement = await store.tokens.at(place_of(who)) is not None
    login_key = secrets.token_bytes(_SECRET_BYTES)
    await store.tokens.put(StoredToken(who, int(time.time()), _digest(token), login_key))
    if client:
        log.event("token_made", client=client, who=who)
    return NewToken(who, token, is_replacement)


async def revoke_token(services: Services, typed: str, client: str | None = None) -> bool:
    """Returns whether there was one."""
    who = _parse_holder(typed, services.settings())
    if (revoked := await services.store.tokens.delete(who)) and client:
        log.event("token_revoked", client=client, who=who)
    return revoked


async def list_holders(services: Services) -> list[Holder]:
    """By domain."""
    holders = [Holder(each.who, each.time) for each in await services.store.tokens.all()]
    return sorted(holders, key=lambda each: each.who.rpartition("@")[::-1])


async def login_at(services: Services, place: str) -> Login | None:
    stored = await services.store.tokens.at(place)
    return Login(Scope(stored.who), place, stored.login_key) if stored else None


async def login_with(services: Services, token: str) -> Login | None:
    """Redis is asked only about text that looks like a scoped token."""
    if not (found := _TOKEN.fullmatch(token)):
        return None
    stored = await services.store.tokens.at(found["place"])
    if not (stored and hmac.compare_digest(stored.digest, _digest(token))):
        return None
    return Login(Scope(stored.who), found["place"], stored.login_key)
