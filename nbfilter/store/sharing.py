"""What Redis keeps about users' reports on their way into the site model."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from nbfilter.store import keys
from nbfilter.store.client import Client, Script

DAY_SECONDS = 86400
DOUBT_SECONDS = 7 * DAY_SECONDS

Admission = Literal["taught", "doubted", "over_limit"]

_ADMIT = Script("admit")


class Mark(NamedTuple):
    """Says that the site may still lack its share of one of a user's commits."""

    mail_id: str
    epoch: int

    def encode(self) -> bytes:
        return self.epoch.to_bytes(4, "little") + self.mail_id.encode()

    @classmethod
    def decode(cls, member: bytes) -> "Mark":
        return cls(member[4:].decode(), int.from_bytes(member[:4], "little"))


def _today() -> int:
    return int(time.time()) // DAY_SECONDS


async def note_active(client: Client, model: str) -> None:
    """List the user, before their commit, so that its pending mark can be found."""
    await client.call("ZADD", keys.USERS, int(time.time()), model)


async def marks(client: Client, model: str, before: float) -> list[Mark]:
    members = await client.call("ZRANGE", keys.of_model(model).pending, 0, before, "BYSCORE")
    return list(map(Mark.decode, members))


async def clear(client: Client, model: str, mark: Mark) -> None:
    await client.call("ZREM", keys.of_model(model).pending, mark.encode())


async def admit(
    client: Client, model: str, mail_id: str, daily_limit: int, doubts: Sequence[str]
) -> Admission:
    """Count a report against the user's limit. A doubted one needs another user in `doubts`."""
    names = [keys.daily_lessons(model, _today()), *doubts]
    answer = await client.run(_ADMIT, names, mail_id, model, daily_limit, DOUBT_SECONDS)
    admission: Admission = answer.decode()
    return admission


async def withdraw(client: Client, model: str, doubts: Sequence[str]) -> None:
    for name in doubts:
        await client.call("SREM", name, model)


async def erase(client: Client, model: str) -> None:
    await client.call("UNLINK", *keys.of_model(model))
    await client.call("UNLINK", *[keys.daily_lessons(model, _today() - ago) for ago in (0, 1)])
    await client.call("ZREM", keys.USERS, model)
