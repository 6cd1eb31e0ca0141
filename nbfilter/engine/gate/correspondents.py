"""Remember whom users wrote to, for expected.py to look up. Raises StoreUnavailable."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical
from nbfilter.mail.replies import SentMessage, as_sent
from nbfilter.rules.domains import kept_traits
from nbfilter.rules.names import normal, untagged
from nbfilter.settings.schema import Settings
from nbfilter.store.recent.batches import HOUR_SECONDS
from nbfilter.store.users import correspondents as stored
from nbfilter.store.users.votes import DAY_SECONDS

MAX_SENT_MESSAGES = 1000
"""How many messages of one Sent folder a run of `sync` reads."""
_MAX_ADDRESSEES = 100
"""How many of one message are noted, so that a mailing cannot push out all others."""
_LATE_SECONDS = DAY_SECONDS
"""A mail program may put a message into Sent some time after the date that it gives it."""


def _lifetime(settings: Settings) -> int:
    return math.ceil(settings.correspondent_days * DAY_SECONDS)


def oldest(settings: Settings) -> int:
    return int(time.time()) - _lifetime(settings)


def hash_of(address: str, services: Services) -> bytes:
    return stored.hash_of_address(untagged(normal(address)), services.store.hash_key)


@dataclass
class _Noted:
    """What is to be stored for one user, each with its time."""

    services: Services
    user: str
    hashes: dict[bytes, int] = field(default_factory=dict)
    domains: dict[str, int] = field(default_factory=dict)

    def add(self, sent: SentMessage, sent_at: int) -> bool:
        """Users are not their own correspondents, since theirs is the address most often forged.

        Returns whether the message is to anyone else.
        """
        services, settings = self.services, self.services.settings()
        own = {canonical(self.user, settings), canonical(sent.author, settings)}
        addressees = sent.addressees[:_MAX_ADDRESSEES]
        others = [each for each in addressees if canonical(each, settings) not in own]
        if others:
            self.hashes[stored.hash_of_id(sent.message_id, services.store.hash_key)] = sent_at
        for address in others:
            self.hashes[hash_of(address, services)] = sent_at
            if "@" in address:
                self.domains[normal(address).rpartition("@")[2]] = sent_at
        return bool(others)

    async def store(self, synced_until: int | None = None) -> None:
        store, settings = self.services.store, self.services.settings()
        newest = sorted(self.domains.items(), key=itemgetter(1))[-stored.MOST_DOMAINS :]
        domains = {
            b"".join(
                [stored.hash_of_trait(each, store.hash_key) for each in kept_traits(domain)]
            ): at
            for domain, at in newest
        }
        if synced_until is not None:
            domains[stored.SYNCED] = synced_until
        model, times = self.services.model_of(self.user), (oldest(settings), _lifetime(settings))
        await store.correspondents.add(model, self.hashes, domains, *times)


def _users_writing(login: str, sender: str, settings: Settings) -> list[str]:
    """Replies come to an address, so the sender's address is used too if the login is not one."""
    return [login] if "@" in canonical(login, settings) else [login, sender]


async def note_submission(
    services: Services, raw: bytes, login: str, sender: str, recipients: Sequence[str]
) -> None:
    """Note the recipients of a message that a user has just sent. A bounce has no `sender`."""
    settings = services.settings()
    if not (sender and settings.correspondent_days):
        return
    if not (sent := await services.reader.run_on_header(as_sent, raw)):
        return
    if not services.store.hash_key:
        await services.store.open()
    sent = sent._replace(addressees=list(recipients))
    for user in _users_writing(login, sender, settings):
        noted = _Noted(services, user)
        if noted.add(sent, int(time.time())):
            await noted.store()


async def take_back(services: Services, login: str, sender: str, braked_at: int) -> None:
    """Drop whomever a braked login wrote to in the hour that led to the brake."""
    for user in _users_writing(login, sender, services.settings()):
        model = services.model_of(user)
        await services.store.correspondents.remove_since(model, braked_at - HOUR_SECONDS)


async def wanted_since(services: Services, user: str) -> float:
    """From when on the messages in a user's Sent folder are worth reading."""
    settings = services.settings()
    if not settings.correspondent_days:
        return math.inf
    synced = await services.store.correspondents.synced_until(services.model_of(user))
    return max(oldest(settings), synced - _LATE_SECONDS)


def _was_received(sent: SentMessage, user: str, settings: Settings) -> bool:
    """Some people file the answers with what they sent."""
    owner = canonical(user, settings)
    is_to_user = any(canonical(each, settings) == owner for each in sent.addressees)
    return is_to_user and canonical(sent.author, settings) != owner


async def note_sent_folder(
    services: Services, user: str, messages: Sequence[tuple[bytes, int]]
) -> int:
    """Note the addressees of (header, time) pairs. Returns how many a person wrote to others."""
    if not messages:
        return 0
    now, counted, noted = int(time.time()), 0, _Noted(services, user)
    settings, brakes = services.settings(), services.store.brakes
    braked = [] if settings.brake == "off" else await brakes.periods(canonical(user, settings))
    for header, arrived in sorted(messages, key=itemgetter(1)):
        sent, sent_at = as_sent(header), min(arrived, now)
        is_suspect = any(since - HOUR_SECONDS <= sent_at <= until for since, until in braked)
        if sent and not (is_suspect or _was_received(sent, user, settings)):
            counted += noted.add(sent, sent_at)
    await noted.store(synced_until=sent_at)
    return counted
