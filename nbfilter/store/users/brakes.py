"""What each login sent in the last hour, and which logins are braked. Raises StoreUnavailable."""

import hashlib
import math
import time
from typing import Literal, NamedTuple

import msgspec

from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua
from nbfilter.store.users.votes import DAY_SECONDS

_KEPT_AFTER_RELEASE_SECONDS = 30 * DAY_SECONDS
_NAME_BYTES = 10


class Sending(msgspec.Struct):
    """One outgoing message, as it is counted."""

    time: int
    name: str
    """The same for each try of this message to these recipients."""
    points: int
    """What it counts towards the limit of spams."""
    recipients: int
    verdict: str
    queue_id: str | None
    """If a brake would leave it waiting in the mail server's queue."""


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
    is_new: bool
    """Whether this message set the brake."""
    is_kept: bool
    """Whether it is among the brake's first `kept` messages, and no retry of one."""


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
        stored, is_new, is_kept = await self._client.run(
            scripts.COUNT_OUTGOING, _keys_of(login), login, for_lua(sending), for_lua(limits)
        )
        return Counted(_decoded(stored), bool(is_new), bool(is_kept))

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

    async def held(self, login: str) -> dict[str, str]:
        """By queue id, the verdict of each message that this brake or an earlier one held."""
        stored = await self._client.call("HGETALL", _keys_of(login).held)
        return {queue_id.decode(): verdict.decode() for queue_id, verdict in stored.items()}

    async def periods(self, login: str) -> list[tuple[int, float]]:
        """From when until when the login was braked lately, or still is."""
        brake = _decoded(await self._client.call("HGET", keys.BRAKES, login))
        past = await self._client.call("HGETALL", _keys_of(login).past)
        ended = [(int(since), float(until)) for since, until in past.items()]
        return [*ended, (brake.since, math.inf)] if brake else ended

    async def lately_voted_on(self, model: str) -> list[str]:
        """The ids that count against a user's daily limit, today's and yesterday's."""
        today = int(time.time()) // DAY_SECONDS
        days = [keys.daily_lessons(model, day) for day in (today, today - 1)]
        return [each.decode() for each in await self._client.call("SUNION", *days)]

    async def erase(self, login: str) -> bool:
        names = _keys_of(login)
        was_braked = await self._client.call("HDEL", keys.BRAKES, login)
        had_counts = await self._client.call("UNLINK", names.hour, names.held, names.past)
        return bool(was_braked or had_counts)
