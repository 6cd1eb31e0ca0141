"""What each login sent in the last hour, and which logins are braked. Raises StoreUnavailable."""

import hashlib
import math
from typing import Literal, NamedTuple

import msgspec

from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua

_KEPT_AFTER_RELEASE_SECONDS = 30 * 86400
_NAME_BYTES = 10


class Sending(msgspec.Struct):
    """One outgoing message, as it is counted."""

    time: int
    name: str
    """The same for each try of this message to these recipients."""
    points: int
    """What it counts towards the limit of spams."""
    recipients: int
    held_as: str | None
    """Its verdict and its queue id, if it is to be held in case of a brake."""


class Limits(msgspec.Struct):
    seconds: int
    points: int
    recipients: int
    free_tries: int
    """So many tries of one message count as one."""
    kept: int
    """How many of a brake's stopped messages are held, and noted to tell their retries."""


class Brake(msgspec.Struct):
    since: int
    limit: Literal["spams", "recipients"]
    points: int
    recipients: int
    """These two are the hour's totals, with the message that passed the limit."""
    stopped: int
    """Messages since then."""
    held: int


class Counted(NamedTuple):
    brake: Brake | None
    tries: int
    is_kept: bool


def _keys_of(login: str) -> keys.BrakeKeys:
    """The hash has no key, so that an import, which replaces the site's, lifts no limit."""
    return keys.of_login(hashlib.blake2b(login.encode(), digest_size=_NAME_BYTES).hexdigest())


def _decoded(stored: bytes | None) -> Brake | None:
    return msgspec.msgpack.decode(stored, type=Brake) if stored else None


class Brakes:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def count(self, login: str, sending: Sending, limits: Limits) -> Counted:
        """Count a message, and brake its login if that passes a limit, in one step."""
        stored, tries, is_kept = await self._client.run(
            scripts.COUNT_OUTGOING, _keys_of(login), login, for_lua(sending), for_lua(limits)
        )
        return Counted(_decoded(stored), tries, bool(is_kept))

    async def release(self, login: str, now: int) -> Brake | None:
        """Returns the brake that was lifted. The login's hour starts afresh."""
        arguments = login, now, _KEPT_AFTER_RELEASE_SECONDS
        return _decoded(await self._client.run(scripts.RELEASE, _keys_of(login), *arguments))

    async def by_login(self) -> dict[str, Brake]:
        stored = await self._client.call("HGETALL", keys.BRAKES)
        return {
            login.decode(): msgspec.msgpack.decode(each, type=Brake)
            for login, each in stored.items()
        }

    async def held(self, login: str) -> list[tuple[str, str]]:
        """The verdict and the queue id of each message that was held, also by earlier brakes."""
        stored = await self._client.call("LRANGE", _keys_of(login).held, 0, -1)
        pairs = (each.decode().partition(" ") for each in stored)
        return [(verdict, queue_id) for verdict, _, queue_id in pairs]

    async def periods(self, login: str) -> list[tuple[int, float]]:
        """From when until when the login was braked lately, or still is."""
        brake = _decoded(await self._client.call("HGET", keys.BRAKES, login))
        past = await self._client.call("HGETALL", _keys_of(login).past)
        ended = [(int(since), float(until)) for since, until in past.items()]
        return [*ended, (brake.since, math.inf)] if brake else ended

    async def erase(self, login: str) -> bool:
        names = _keys_of(login)
        was_braked = await self._client.call("HDEL", keys.BRAKES, login)
        had_counts = await self._client.call("UNLINK", names.hour, names.held, names.past)
        return bool(was_braked or had_counts)
