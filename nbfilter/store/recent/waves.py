"""Requests to retract a wave, and what became of each copy. Raises StoreUnavailable.

The daemon asks, and a unit that may read mailboxes answers. A request stays until it is finished,
so a unit that was killed takes it again.
"""

import time
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec

from nbfilter.settings.schema import Settings
from nbfilter.store.recent import history
from nbfilter.store.redis import keys
from nbfilter.store.redis.client import Client

Outcome = Literal[
    "moved",
    "restored",
    "in_junk",
    "answered",
    "reported_ham",
    "rescued",
    "read",
    "elsewhere",
    "not_found",
    "failed",
]
_IDLE_SECONDS, _BUSY_SECONDS = 60, 600
"""A unit counts as running for so long after it has looked for a request, or has taken one."""
_ENDS_A_MOVE = ("moved", "restored", "rescued")
_RESULTS_A_PAGE = 1000


class Request(msgspec.Struct, frozen=True, array_like=True):
    id: str
    undo: bool = False
    unread_only: bool = False
    """Set if nobody asked, and reports alone brought it about."""
    who: str = ""
    """The @domain whose mailboxes it is for. Empty for all."""
    time: float = msgspec.field(default_factory=time.time)


class CopyResult(msgspec.Struct, frozen=True, array_like=True):
    user: str
    id: str
    folder: str
    is_read: bool
    outcome: Outcome


class Answer(msgspec.Struct, frozen=True, array_like=True):
    request: Request
    result: CopyResult


_ANSWER = msgspec.msgpack.Decoder(Answer)


class Retractions:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def ask(self, request: Request, settings: Settings) -> None:
        await self._client.call("SADD", keys.RETRACTION_REQUESTS, msgspec.msgpack.encode(request))
        await self._client.call("EXPIRE", keys.RETRACTION_REQUESTS, history.lifetime(settings))

    async def waiting(self) -> list[Request]:
        """The oldest first."""
        stored = await self._client.call("SMEMBERS", keys.RETRACTION_REQUESTS)
        requests = [msgspec.msgpack.decode(each, type=Request) for each in stored]
        return sorted(requests, key=lambda request: request.time)

    async def next_request(self) -> Request | None:
        request = next(iter(await self.waiting()), None)
        seconds = _BUSY_SECONDS if request else _IDLE_SECONDS
        await self._client.call("SET", keys.RETRACTION_UNIT, 1, "EX", seconds)
        return request

    async def has_unit(self) -> bool:
        return bool(await self._client.call("EXISTS", keys.RETRACTION_UNIT))

    async def answers(self) -> dict[tuple[str, str], Answer]:
        """The latest for each user and id."""
        return {
            (answer.result.user, answer.result.id): answer
            async for page in self._client.hash_pages(keys.RETRACTION_RESULTS, _RESULTS_A_PAGE)
            for answer in map(_ANSWER.decode, page.values())
        }

    async def finish(
        self, request: Request, results: Sequence[CopyResult], settings: Settings
    ) -> None:
        """A copy stays `moved` when a second run finds it in Junk, so that it can be put back."""
        lifetime, earlier = history.lifetime(settings), await self.answers()
        moved = {copy for copy, answer in earlier.items() if answer.result.outcome == "moved"}
        await self.erase(lambda answer: answer.request.time < time.time() - lifetime)
        news = {
            f"{each.id} {each.user}": msgspec.msgpack.encode(Answer(request, each))
            for each in results
            if each.outcome in _ENDS_A_MOVE or (each.user, each.id) not in moved
        }
        if news:
            fields = [each for pair in news.items() for each in pair]
            await self._client.call("HSET", keys.RETRACTION_RESULTS, *fields)
            await self._client.call("EXPIRE", keys.RETRACTION_RESULTS, lifetime)
        await self._client.call("SREM", keys.RETRACTION_REQUESTS, msgspec.msgpack.encode(request))

    async def erase(self, must_go: Callable[[Answer], bool]) -> int:
        """Returns how many answers went."""
        answers = await self.answers()
        names = [f"{id} {user}" for (user, id), answer in answers.items() if must_go(answer)]
        if names:
            await self._client.call("HDEL", keys.RETRACTION_RESULTS, *names)
        return len(names)
