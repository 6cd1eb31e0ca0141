"""List the braked logins and their held mail, and release one.

Raises StoreUnavailable, Forbidden and BadInput.
"""

import shlex
import time
from typing import NamedTuple

from nbfilter import log
from nbfilter.admin.scope import Scope
from nbfilter.admin.typed import clock
from nbfilter.engine.gate.outgoing import POINTS_A_SPAM, user_of
from nbfilter.engine.services import Services
from nbfilter.engine.users import is_user_name
from nbfilter.errors import BadInput
from nbfilter.rules import names
from nbfilter.store.users.brakes import Brake


def _held_mail_advice(login: str) -> list[str]:
    name = shlex.quote(login)
    return [
        "If the held spam is not the user's own mail, delete it on the mail server with: "
        f"nbfilter brakes --held {name} --spam | postsuper -d - hold deferred",
        f"Look at the rest with nbfilter search, and send it on with: nbfilter brakes --held {name}"
        " | postsuper -H -",
    ]


class BrakedLogin(NamedTuple):
    login: str
    brake: Brake
    in_shadow: bool

    @property
    def sentence(self) -> str:
        brake = self.brake
        sent = f"mail for {brake.recipients:,} recipients"
        if brake.limit == "spams":
            sent = f"{brake.points / POINTS_A_SPAM:,g} spams"
        fate = f"Messages stopped: {brake.stopped:,}, of which {brake.held:,} wait in the queue."
        if self.in_shadow:
            fate = "Its mail goes on until shadow mode is turned off."
        return (
            f"{self.login} is braked since {clock(brake.since)}: {sent} in an hour passed "
            f"brake_{brake.limit}. {fate}"
        )

    @property
    def advice(self) -> list[str]:
        """What to do before a release."""
        stolen = "If the account is stolen, change its password before you release it."
        return [stolen, *_held_mail_advice(self.login)] if self.brake.held else [stolen]

    def as_json(self) -> dict[str, object]:
        brake = self.brake
        return {
            "login": self.login,
            "since": brake.since,
            "limit": brake.limit,
            "spams": brake.points / POINTS_A_SPAM,
            "recipients": brake.recipients,
            "stopped": brake.stopped,
            "held": brake.held,
        }


class Release(NamedTuple):
    login: str
    held: int
    notes: list[str]
    """Sentences for whoever asked."""


async def braked_logins(services: Services, scope: Scope) -> list[BrakedLogin]:
    """The latest first. While the setting is off, no brake has any effect, and none is listed."""
    settings = services.settings()
    brakes = {} if settings.brake == "off" else await services.store.brakes.by_login()
    found = [BrakedLogin(*each, settings.shadow) for each in brakes.items() if scope.has(each[0])]
    return sorted(found, key=lambda each: each.brake.since, reverse=True)


async def _login_meant(services: Services, scope: Scope, typed: str) -> str:
    """A login that was braked before the aliases changed keeps its name of then."""
    scope.require(names.SITE)
    if typed in await services.store.brakes.by_login():
        return typed
    if not is_user_name(typed):
        raise BadInput("give an address or a login name")
    return user_of(typed, services.settings())


async def held_mail(services: Services, scope: Scope, typed: str, only_spam: bool) -> list[str]:
    """The queue ids of a login's stopped mail. The mail server knows which are still there."""
    held = await services.store.brakes.held(await _login_meant(services, scope, typed))
    return sorted(each for each, verdict in held.items() if verdict == "spam" or not only_spam)


async def release(
    services: Services, scope: Scope, typed: str, client: str | None = None
) -> Release:
    login = await _login_meant(services, scope, typed)
    brake = await services.store.brakes.release(login, int(time.time()))
    if not brake:
        raise BadInput(f"{login} is not braked: nbfilter brakes lists the logins that are")
    if client:
        log.event("released", client=client, login=login, held=brake.held)
    notes = [f"{login} is released, and its hour starts afresh. It can send deferred mail again."]
    if brake.held:
        notes.append(f"Messages that wait in the mail server's queue: {brake.held:,}.")
        notes += _held_mail_advice(login)
    return Release(login, brake.held, notes)
