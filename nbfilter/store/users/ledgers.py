"""What `sync` remembers about each user's mailbox between runs. Raises StoreUnavailable.

A ledger holds no words: only hashes, message ids, labels and times.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.errors import StoreUnavailable
from nbfilter.store import SITE
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import TIMEOUT_SECONDS, Client

_LEDGERS = keys.of_model(SITE).ledgers
TURN_SECONDS = 20
"""How long a run may be silent before another takes over, as it must after a kill."""
LONGEST_WAIT_SECONDS = 600
_RENEW_SECONDS = 1
_ASK_AGAIN_SECONDS = 0.2


class KnownMessage(msgspec.Struct, array_like=True):
    """What reading a message has shown, so that it need not be read again."""

    tagged: bool
    """Whether it carries our verdict of spam."""
    mail_id: str = ""
    """Known once all of it has been read."""
    doubted: bool = False
    """Whether its label is not believed, because the mailbox seemed careless."""
    in_shadow: bool | None = None
    """Whether our verdict was given in shadow mode. Release 1.1 did not note it."""
    screened_with: int = 0
    """If it was in a sample that cleared its folder, the size of the model that scored."""
    is_retracted: bool = False
    """Whether `retract` put it here."""


class TaughtLesson(msgspec.Struct, array_like=True):
    label: Label
    time: int
    """When the message arrived, or was found to have moved."""
    fingerprint: int
    confirmed: bool = False
    """It is noted before it is taught, and confirmed after, so a crash cannot hide a lesson."""
    weighed: bool = False
    """Whether the mailboxes' lessons have been weighed again since it was taught."""
    origin: int = 0
    """That of the entry which had the message, or 0 if it is not known."""


class Ledger(msgspec.Struct):
    seen: dict[int, KnownMessage] = {}
    """By the key of the entry."""
    lessons: dict[str, TaughtLesson] = {}
    """By message id."""
    reported: set[str] = set()
    """The ids of messages that are left to the user's own report."""
    files_spam: bool = False
    """Whether mail with our verdict has ever been found in Junk."""
    untrained_at: int | None = None
    """When the site's first run found the model untrained, or 0. Earlier tags are not ours."""


class Turn:
    """The right of one run at a time: to change the ledgers and their lessons, or to move mail.

    Every save checks it in the same step, so a run that was replaced overwrites nothing.
    """

    def __init__(self, client: Client, key: str, command: str) -> None:
        self._client, self._run = client, secrets.token_hex(16)
        self._key, self._command = key, command

    async def _ask(self, action: str, *ledger: str | bytes) -> bool:
        arguments = action, self._run, TURN_SECONDS, *ledger
        return bool(await self._client.run(scripts.SYNC_TURN, [self._key, _LEDGERS], *arguments))

    async def _keep(self, *ledger: str | bytes) -> None:
        if not await self._ask("keep", *ledger):
            raise StoreUnavailable(
                f"this run lost its turn in Redis, to another {self._command} or because a user's "
                "lessons were forgotten meanwhile: run it again"
            )

    async def check(self) -> None:
        await self._keep()

    async def save(self, model: str, ledger: Ledger) -> None:
        await self._keep(model, msgspec.msgpack.encode(ledger))

    async def _take(self, on_wait: Callable[[], None]) -> None:
        if await self._ask("take"):
            return
        on_wait()
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while not await self._ask("take"):
            if time.monotonic() >= deadline:
                raise StoreUnavailable(
                    f"another {self._command} is still running on this Redis: try later"
                )
            await asyncio.sleep(_ASK_AGAIN_SECONDS)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(StoreUnavailable):  # the run's next save will tell
                await self.check()

    @asynccontextmanager
    async def held(self, on_wait: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """`on_wait` is called if another run has to end first."""
        await self._take(on_wait)
        renewing = asyncio.create_task(self._renew())
        try:
            yield
        finally:
            renewing.cancel()
            with suppress(StoreUnavailable, TimeoutError):  # then it lapses
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await self._ask("end")


class Ledgers:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def load(self, model: str) -> Ledger:
        stored = await self._client.call("HGET", _LEDGERS, model)
        return msgspec.msgpack.decode(stored, type=Ledger) if stored else Ledger()

    async def save(self, model: str, ledger: Ledger) -> None:
        await self._client.call("HSET", _LEDGERS, model, msgspec.msgpack.encode(ledger))

    async def delete(self, model: str) -> None:
        await self._client.call("HDEL", _LEDGERS, model)

    async def owners(self) -> list[str]:
        """The model names of the users who have a ledger."""
        return sorted(name.decode() for name in await self._client.call("HKEYS", _LEDGERS))

    def turn(self) -> Turn:
        return Turn(self._client, keys.SYNC_TURN, "sync")

    async def revoke_turn(self) -> None:
        """Stop any running `sync`, which would write a deleted ledger back."""
        await self._client.call("UNLINK", keys.SYNC_TURN)
