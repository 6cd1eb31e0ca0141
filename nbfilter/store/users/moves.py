"""The moves that `retract` made in each user's mailbox. Raises StoreUnavailable.

They say what can be undone, and keep our own moves from passing for the user's reports. A move is
noted before it is made, so a crash cannot hide one.
"""

import time
from collections.abc import AsyncIterator, Callable

import msgspec
from msgspec.structs import replace

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.users.ledgers import Turn

KEPT_SECONDS = 365 * 86400


class Move(msgspec.Struct, array_like=True, frozen=True):
    """Our latest move of one message."""

    id: str
    copy_id: str
    """What the copy hashes to. It differs if something rewrote the message after it passed us."""
    wave: str
    """The id that was retracted."""
    label: Label
    """What it would report if a user had made it: spam into Junk, and ham back out."""
    arrived: int
    folders: tuple[int, ...]
    """For each copy, a hash of the name of the folder from which it went to Junk."""
    origins: tuple[tuple[int, int], ...]
    """Each copy's origin with its folder. A Maildir keeps an origin through a move."""
    copies: int
    """How many the mailbox had. If there are more while it is not done, one was half moved."""
    is_done: bool = False
    may_echo: bool = False
    """Whether it went through IMAP, where Sieve reports it as the user's."""
    earlier_may_echo: bool = False
    """Whether an earlier move of the message did."""
    began: float = 0
    is_overruled: bool = False
    """Whether its user has since moved the message the other way."""

    def explains(self, in_junk: bool) -> bool:
        """Whether it is our doing that a copy lies in Junk, or outside it."""
        return not self.is_done or in_junk == (self.label == "spam")

    def is_echo(self, label: Label, made_at: float) -> bool:
        """A report can wait in the hook's spool until after our next move."""
        if label == self.label and self.may_echo:
            return True
        return self.earlier_may_echo and made_at < self.began


def _decoded(stored: bytes) -> Move:
    return msgspec.msgpack.decode(stored, type=Move)


class Moves:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def of(self, model: str, *, overruled_too: bool = False) -> dict[str, Move]:
        """A user's moves, each under both its ids."""
        return {
            name: move
            for move in map(_decoded, await self._client.call("HVALS", keys.moves(model)))
            if overruled_too or not move.is_overruled
            for name in (move.copy_id, move.id)
        }

    def turn(self) -> Turn:
        return Turn(self._client, keys.RETRACTION_TURN, "retract")

    async def all(self) -> AsyncIterator[tuple[str, Move]]:
        """Each with its user's model."""
        async for names in self._client.scan(keys.moves("*")):
            for name in names:
                model = name.decode().removeprefix(keys.moves(""))
                for stored in await self._client.call("HVALS", name):
                    yield model, _decoded(stored)

    async def add_unless_known(self, model: str, move: Move) -> None:
        """For an import, since a move that is here already is the later one."""
        await self.change(model, move.id, lambda now: now or move)

    async def change(
        self, model: str, mail_id: str, changed: Callable[[Move | None], Move | None]
    ) -> Move | None:
        """Replace a move in one step, and return what it was. None stands for no move."""
        key = keys.moves(model)
        while True:
            stored = await self._client.call("HGET", key, mail_id) or b""
            old = _decoded(stored) if stored else None
            new = changed(old)
            encoded = msgspec.msgpack.encode(new) if new else b""
            if new == old or await self._client.run(
                scripts.CHANGE_MOVE, [key], mail_id, stored, encoded, KEPT_SECONDS
            ):
                return old

    async def drop(self, model: str, move: Move) -> None:
        """Leave a message to its user, unless we have moved it again meanwhile."""
        overruled = replace(move, is_done=True, is_overruled=True)
        await self.change(model, move.id, lambda now: overruled if now == move else now)

    async def is_echo(
        self, model: str, mail_id: str, label: Label, made_at: float | None = None
    ) -> bool:
        """Take note of a user's report, and say whether it is only Sieve's word of our move."""
        move, made_at = (await self.of(model)).get(mail_id), made_at or time.time()
        if not move:
            return False
        if move.is_echo(label, made_at):
            return True
        if label != move.label and made_at >= move.began:
            await self.drop(model, move)
        return False

    async def erase(self, model: str) -> None:
        await self._client.call("UNLINK", keys.moves(model))
