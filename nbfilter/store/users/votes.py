"""What Redis keeps about users' reports on their way into the site model.

Raises StoreUnavailable.
"""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.store import SITE
from nbfilter.store.model.records import EPOCH
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client

DAY_SECONDS = 86400
DOUBT_SECONDS = 7 * DAY_SECONDS

Admission = Literal["taught", "doubted", "over_limit"]

_RECORDS_A_PAGE = 500


class Pending(NamedTuple):
    """Says that the site may still lack its share of one of a user's commits."""

    mail_id: str
    epoch: int

    def encode(self) -> bytes:
        return EPOCH.pack(self.epoch) + self.mail_id.encode()

    @classmethod
    def decode(cls, member: bytes) -> "Pending":
        (epoch,) = EPOCH.unpack_from(member)
        return cls(member[EPOCH.size :].decode(), epoch)


def _today() -> int:
    return int(time.time()) // DAY_SECONDS


def _doubts(label: Label, mail_id: str, bands: Sequence[str]) -> list[str]:
    return [keys.doubt(label, each) for each in (mail_id, *bands)]


class Votes:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def note_active(self, model: str) -> None:
        """List the user, before their commit, so that what it leaves pending can be found."""
        await self._client.call("ZADD", keys.USERS, int(time.time()), model)

    async def pending(self, model: str, before: float) -> list[Pending]:
        members = await self._client.call(
            "ZRANGE", keys.of_model(model).pending, 0, before, "BYSCORE"
        )
        return list(map(Pending.decode, members))

    async def clear(self, model: str, pending: Pending) -> None:
        await self._client.call("ZREM", keys.of_model(model).pending, pending.encode())

    async def admit(
        self,
        model: str,
        voice: str,
        mail_id: str,
        label: Label,
        *,
        daily_limit: int,
        doubtful_bands: Sequence[str],
        seconded: bool,
    ) -> Admission:
        """Count a report against the limit of its `voice`: the user, or their sponsor.

        A doubtful report comes with its likeness bands. It needs another user in one of these,
        unless it is `seconded`.
        """
        names = [keys.daily_lessons(voice, _today()), *_doubts(label, mail_id, doubtful_bands)]
        arguments = mail_id, model, daily_limit, DOUBT_SECONDS, int(seconded)
        admission: Admission = (await self._client.run(scripts.ADMIT, names, *arguments)).decode()
        return admission

    async def count_new_user(self, sponsor: str) -> int:
        """How many personal models a domain's admin has started today, with this one."""
        name = keys.daily_lessons(f"users-of-{sponsor}", _today())
        count: int = await self._client.call("INCR", name)
        await self._client.call("EXPIRE", name, DAY_SECONDS)
        return count

    async def doubted(self, mail_id: str, label: Label) -> set[str]:
        """The users whose report of this message needed a second user, found or not."""
        return {
            name.decode()
            for name in await self._client.call("SMEMBERS", keys.doubt(label, mail_id))
        }

    async def withdraw(self, model: str, mail_id: str, label: Label, bands: Sequence[str]) -> None:
        """Let this report of the user's no longer agree with others' doubted ones."""
        for name in _doubts(label, mail_id, bands):
            await self._client.call("SREM", name, model)

    async def withdraw_everywhere(self, model: str) -> None:
        async for names in self._client.scan(keys.doubt("*", "*")):
            for name in names:
                await self._client.call("SREM", name, model)

    async def records_naming(self, model: str) -> AsyncIterator[str]:
        """The ids of the site's records that may hold a vote of this user. It searches them all."""
        lessons, cursor = keys.of_model(SITE).lessons, None
        while cursor != b"0":
            cursor, mail_ids = await self._client.run(
                scripts.RECORDS_NAMING, [lessons], cursor or 0, model, _RECORDS_A_PAGE
            )
            for mail_id in mail_ids:
                yield mail_id.decode()

    async def erase(self, model: str) -> bool:
        """Delete a user's model, and say whether there was one.

        The user is unlisted first, so that a model which a new report starts is sure to be listed.
        """
        listed = await self._client.call("ZREM", keys.USERS, model)
        deleted = await self._client.call("UNLINK", *keys.of_model(model))
        await self._client.call(
            "UNLINK", *[keys.daily_lessons(model, _today() - ago) for ago in (0, 1)]
        )
        return bool(listed or deleted)
