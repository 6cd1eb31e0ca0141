"""The moves that `retract` made in each user's mailbox. Raises StoreUnavailable.

They say what can be undone, and keep our own moves from passing for the user's reports. A move is
noted before it is made, so a crash cannot hide one.
"""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client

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
    echoes: tuple[Label, ...] = ()
    """The reports that this move and earlier ones may yet cause, in order."""

    def explains(self, in_junk: bool) -> bool:
        """Whether it is our doing that a copy lies in Junk, or outside it."""
        return not self.is_done or in_junk == (self.label == "spam")

    def is_echo(self, label: Label) -> bool:
        """The hook sends a report again if it got no answer, so the last may come twice."""
        return label in self.echoes or (self.may_echo and label == self.label)

    def after_report(self, label: Label) -> "Move | None":
        """The hook keeps the order, so earlier echoes will not come. None if the user undid it."""
        if label in self.echoes:
            return replace(self, echoes=self.echoes[self.echoes.index(label) + 1 :])
        return self if label == self.label else None


def _decoded(stored: bytes) -> Move:
    return msgspec.msgpack.decode(stored, type=Move)


class Moves:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def of(self, model: str) -> dict[str, Move]:
        """A user's moves, each under both its ids."""
        stored = await self._client.call("HVALS", keys.moves(model))
        return {name: move for move in map(_decoded, stored) for name in (move.copy_id, move.id)}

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
        """Forget a move, unless we have moved its message again meanwhile."""
        await self.change(model, move.id, lambda now: None if now == move else now)

    async def is_echo(self, model: str, mail_id: str, label: Label) -> bool:
        """Take note of a user's report, and say whether it is only Sieve's word of our move."""
        if not (known := (await self.of(model)).get(mail_id)):
            return False
        move = await self.change(model, known.id, lambda now: now and now.after_report(label))
        return bool(move and move.is_echo(label))

    async def erase(self, model: str) -> None:
        await self._client.call("UNLINK", keys.moves(model))
