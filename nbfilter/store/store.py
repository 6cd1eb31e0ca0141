"""The one way to all that Redis holds. Every call is bounded, and raises StoreUnavailable.

The models are its own methods: one round trip to score, one atomic script to learn. Whatever is
kept beside them has a part, such as `store.rules` or `store.history`.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Literal, Self, TypeVar, get_args

from nbfilter.classifier.features import Counts, Features, Keys
from nbfilter.classifier.lessons.lesson import Lesson
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.metrics import Metrics
from nbfilter.store import FORMAT, SITE, pace, private
from nbfilter.store.backup.staging import Staging
from nbfilter.store.errors import Held, StaleKey
from nbfilter.store.model import commits
from nbfilter.store.model.commits import Change, Snapshot
from nbfilter.store.model.counts import CountReader
from nbfilter.store.model.records import Record
from nbfilter.store.model.size import Size, measure
from nbfilter.store.model.traces import Traces
from nbfilter.store.recent.batches import Recent
from nbfilter.store.recent.history import History
from nbfilter.store.recent.operator import Marks, Sessions
from nbfilter.store.recent.waves import Retractions
from nbfilter.store.recent.workers import Workers
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.opening import Opened, open_model
from nbfilter.store.users.brakes import Brakes
from nbfilter.store.users.correspondents import Correspondents
from nbfilter.store.users.domains import Domains, hash_of_domain
from nbfilter.store.users.ledgers import Ledgers
from nbfilter.store.users.moves import Moves
from nbfilter.store.users.rules import Answer, Question, Rules
from nbfilter.store.users.tokens import Tokens
from nbfilter.store.users.votes import Votes

T = TypeVar("T")
Note = Literal["faded", "unmixed_ham", "unmixed_spam"]
"""Numbers that are kept with a model's totals. docs/internals/storage.md says what each means."""

_MODEL_NAME_BYTES = 10
_RECORDS_A_READ = 200
_IDS_A_READ = 1000
_HOLD_LOOK_SECONDS = 0.25


class Store:
    def __init__(self, client: Client, *, migrates: bool = True) -> None:
        """Unless it `migrates`, a store of an older format can be read but not changed."""
        self.client, self._migrates = client, migrates
        self.format, self.hash_key, self.seal = FORMAT, b"", b""
        self._reader = CountReader(client)
        self.workers, self.brakes = Workers(client), Brakes(client)
        self.votes, self.ledgers, self.moves = Votes(client), Ledgers(client), Moves(client)
        self.rules, self.correspondents = Rules(client), Correspondents(client)
        self.tokens, self.retractions = Tokens(client), Retractions(client)
        self.traces, self.domains = Traces(client), Domains(client)
        self.history, self.marks, self.sessions = History(client), Marks(client), Sessions(client)

    @classmethod
    def at(cls, url: str, *, replicas: bool = False, migrates: bool = True) -> Self:
        """It connects when it is first used. Raises SettingsError for a bad URL."""
        return cls(Client(url, replicas), migrates=migrates)

    async def open(self) -> Opened:
        """Check the format and fetch the hash key, starting a model if there is none."""
        opened = await open_model(self.client, migrate=self._migrates)
        self.format, self.hash_key, self.seal = opened.format, opened.hash_key, opened.seal
        self.workers.may_be_older = bool(opened.seal) or opened.format < FORMAT
        return opened

    async def close(self) -> None:
        await self.client.close()

    @property
    def _stored_key(self) -> bytes:
        """The scripts raise StaleKey if Redis has another."""
        return self.hash_key + self.seal

    async def with_current_key(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run work that uses the hash key, once more if an import has changed the key."""
        if self.hash_key:
            try:
                return await work()
            except StaleKey:
                pass
        await self.open()
        return await work()

    def model_of(self, user: str) -> str:
        """The name of a user's model. It reveals no address and is safe in a key."""
        address = user.encode(errors="surrogateescape")
        name = hashlib.blake2b(address, key=self.hash_key, digest_size=_MODEL_NAME_BYTES)
        return name.hexdigest()

    def hash_of_domain(self, domain: str) -> str:
        return hash_of_domain(domain, self.hash_key)

    async def counts(self, packed: bytes, models: Sequence[str]) -> list[Counts]:
        """What each model knows about the features, from the primary."""
        return await self._reader.from_primary(packed, models, self._stored_key)

    async def counts_for_scoring(
        self, features: Features, user: str | None, domain: str = ""
    ) -> tuple[Counts, Counts | None]:
        """The site's counts as the `domain` sees them, and the `user` model's if it has lessons."""
        site, own, _ = await self._reader.with_models(
            features, [user] if user else [], self._stored_key, domain=self.hash_of_domain(domain)
        )
        return site, own.get(user or "")

    async def counts_for_mail(
        self, features: Features, models: Sequence[str], question: Question, domain: str = ""
    ) -> tuple[Counts, dict[str, Counts], Answer]:
        """The same for several models, and the answer, in one round trip, maybe to a replica."""
        site, own, raw = await self._reader.with_models(
            features, models, self._stored_key, question, self.hash_of_domain(domain)
        )
        return site, own, Answer.decode(question, raw)

    async def records(
        self, model: str, mail_ids: Sequence[str]
    ) -> AsyncIterator[tuple[str, Record]]:
        """Each id with its record. Only a few are in memory at a time."""
        for start in range(0, len(mail_ids), _RECORDS_A_READ):
            some = mail_ids[start : start + _RECORDS_A_READ]
            stored = await self.client.call("HMGET", keys.of_model(model).lessons, *some)
            for pair in zip(some, map(Record.decode, stored), strict=True):
                yield pair

    async def record(self, model: str, mail_id: str) -> Record:
        return Record.decode(await self.client.call("HGET", keys.of_model(model).lessons, mail_id))

    async def records_by_id(self, model: str, mail_ids: Sequence[str]) -> dict[str, Record]:
        return {mail_id: record async for mail_id, record in self.records(model, mail_ids)}

    async def labels(self, model: str, mail_ids: Sequence[str]) -> dict[str, Lessons]:
        """Each message's lessons, made bare, so that not all their features are in memory."""
        return {
            mail_id: tuple(
                Lesson.bare(each.reporter, each.label, each.time, each.terms) for each in lessons
            )
            async for mail_id, (lessons, _) in self.records(model, mail_ids)
        }

    async def snapshot(self, wanted: Keys) -> Snapshot:
        """Of the site. `wanted` is sorted and has no repeats. Raises Outdated."""
        return await commits.take_snapshot(self.client, wanted)

    async def commit(
        self,
        model: str,
        changes: Sequence[Change],
        *,
        pending: bool = False,
        unmixed: bool = False,
        snapshot: Snapshot | None = None,
    ) -> int:
        """Apply the changes and return the new epoch, or 0 if the caller must start over.

        That is if a record has changed since it was read, or an export holds the model. Bulk work
        waits for the export instead: a hold lapses unless its export is getting on.

        With `pending`, a user's changes are listed as pending until the site has its share of them.
        With `unmixed`, they are added to the notes of that name.
        With a `snapshot` of the site, taken for their features, many changes are far cheaper.
        They must all be of new messages, and any change to the model since then gives 0.
        """
        names = keys.of_model(model)
        script = scripts.COMMIT_WHEN_FULL if commits.only_removes(changes) else scripts.COMMIT
        used = [names.meta, names.counts, names.lessons, names.times, names.pending, names.hold]
        used += names.traces, names.unreviewed
        expected_key = self._stored_key if model == SITE else b""
        encoded = commits.encode_commit(
            changes, snapshot, pending=pending, unmixed=unmixed, traced=model == SITE
        )
        while True:
            try:
                return int(await self.client.run(script, used, expected_key, encoded))
            except Held:
                if not pace.of_bulk_work():
                    return 0
            await asyncio.sleep(_HOLD_LOOK_SECONDS)

    async def mail_ids(self, model: str, since: float = 0) -> list[str]:
        """The messages with a lesson from `since` on, oldest first."""
        times = keys.of_model(model).times
        start = await self.client.call("ZCOUNT", times, "-inf", f"({since}")
        found: list[bytes] = []
        while page := await self.client.call("ZRANGE", times, start, start + _IDS_A_READ - 1):
            found, start = found + page, start + len(page)
        return [mail_id.decode() for mail_id in found]

    async def latest_ids(self, model: str, skip: int, count: int) -> list[str]:
        """A page of the messages with a lesson, newest first."""
        times = keys.of_model(model).times
        found = await self.client.call("ZRANGE", times, skip, skip + count - 1, "REV")
        return [mail_id.decode() for mail_id in found]

    async def size(self, model: str) -> Size:
        return await measure(self.client, model)

    async def outdated(self, model: str, version: int) -> int:
        """How many of the recorded lessons that count have features older than `version`."""
        names = keys.of_model(model)
        count: int = await self.client.run(
            scripts.COUNT_OUTDATED, [names.meta, names.lessons], version
        )
        return count

    async def notes(self, model: str) -> dict[Note, int]:
        """Those that are set."""
        values = await self.client.call("HMGET", keys.of_model(model).meta, *get_args(Note))
        pairs = zip(get_args(Note), values, strict=True)
        return {name: int(value) for name, value in pairs if value is not None}

    async def note_mixed(self, ham: int, spam: int) -> None:
        """Take so many off the site's unmixed lessons."""
        await self.client.run(scripts.NOTE_MIXED, [keys.of_model(SITE).meta], ham, spam)

    async def users(self, active_since: float = 0) -> list[str]:
        """The names of the personal models, in the order of their users' latest reports."""
        names = await self.client.call("ZRANGE", keys.USERS, active_since, "+inf", "BYSCORE")
        return [name.decode() for name in names]

    async def user_count(self) -> int:
        count: int = await self.client.call("ZCARD", keys.USERS)
        return count

    def recent(self, metrics: Metrics) -> Recent:
        """A writer with batches of its own. A process needs one."""
        return Recent(self.client, metrics, self.workers)

    @property
    def is_read_only(self) -> bool:
        """Whether it is an older release's, and was opened without migrating."""
        return self.client.refuses_changes

    async def servers(self) -> list[dict[str, Any]]:
        """INFO of each primary."""
        return await self.client.servers()

    async def check_writable(self) -> None:
        """Raises Refused if Redis would take no lesson for the site, however much room it had."""
        await self.client.run(scripts.CHECK_WRITABLE, [keys.FORMAT_KEY], leaves_no_trace=True)

    async def rewrite_files(self) -> None:
        await private.rewrite_files(self.client)

    async def is_importing(self) -> bool:
        """Whether an import takes up room, though it may have been killed."""
        return bool(await self.client.call("EXISTS", keys.IMPORT))

    async def remove_abandoned_import(self) -> bool:
        return await Staging(self.client).remove_abandoned()
