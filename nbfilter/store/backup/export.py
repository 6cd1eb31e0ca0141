"""Write the models to a file and read them back.

Raises BadInput for a file that is cut short, damaged, foreign or newer, and StoreUnavailable.
"""

import gzip
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO

import msgspec

from nbfilter.classifier.features import pack
from nbfilter.errors import BadInput, StoreUnavailable
from nbfilter.store import SITE
from nbfilter.store.backup.lines import (
    VERSION,
    CountsLine,
    EndLine,
    HeaderLine,
    LedgerLine,
    Line,
    ModelLine,
    MoveLine,
    PendingLine,
    RecordLine,
    RulesLine,
    ThresholdsLine,
    TokenLine,
    read_lines,
)
from nbfilter.store.backup.staging import HalfSwapped, NoRoom, Staging
from nbfilter.store.errors import Full, Refused
from nbfilter.store.model import cells, traces
from nbfilter.store.model.commits import new_version
from nbfilter.store.model.records import EPOCH, Record, feature_version, version_tally
from nbfilter.store.redis import keys
from nbfilter.store.store import Store
from nbfilter.store.users import rules, tokens
from nbfilter.store.users.votes import Pending

_HOLD_SECONDS = 10
_RENEW_SECONDS = 1
_PAGE = 1000


async def _held(store: Store, model: str, lines: AsyncIterator[Line]) -> AsyncIterator[Line]:
    """Make commits to a model wait while `lines` are read. The hold lapses if the export dies."""
    key = keys.of_model(model).hold

    async def renew() -> float:
        asked = time.monotonic()
        # A Redis that takes no writes takes no commits either, and we would notice one.
        with suppress(Refused):
            await store.client.lease(key, _HOLD_SECONDS)
        return asked

    renewed = await renew()
    try:
        epoch = (await store.size(model)).epoch
        async for line in lines:
            if time.monotonic() - renewed > _RENEW_SECONDS:
                renewed = await renew()
            yield line
        if (await store.size(model)).epoch != epoch:
            raise StoreUnavailable(
                "the model changed under the export, whose lock lapsed: try again"
            )
    finally:
        with suppress(StoreUnavailable):
            await store.client.end_lease(key)


async def _model_lines(store: Store, model: str) -> AsyncIterator[Line]:
    names, size = keys.of_model(model), await store.size(model)
    yield ModelLine(model, size.ham, size.spam, size.epoch, await store.notes(model))
    async for stored_cells, _ in cells.pages(store.client, names.counts):
        yield CountsLine(pack(stored_cells.features), stored_cells.cells.tobytes())
    async for page in store.client.hash_pages(names.lessons, _PAGE):
        for mail_id, stored in page.items():
            record = Record.decode(stored)
            yield RecordLine(mail_id.decode(), record.epoch, record.lessons)
    for pending in await store.votes.pending(model, float("inf")):
        yield PendingLine(*pending)


async def _rule_lines(store: Store) -> AsyncIterator[Line]:
    async for page in store.rules.pages():
        yield RulesLine(page)
    for thresholds in await store.rules.all_thresholds():
        yield ThresholdsLine(thresholds)


async def _lines(store: Store) -> AsyncIterator[Line]:
    yield HeaderLine(VERSION, store.hash_key)
    async for line in _model_lines(store, SITE):
        yield line
    for user in await store.ledgers.owners():
        yield LedgerLine(user, await store.ledgers.load(user))
    async for line in _rule_lines(store):
        yield line
    for token in await store.tokens.all():
        yield TokenLine(token)
    async for user, move in store.moves.all():
        yield MoveLine(user, move)
    for user in await store.users():
        async for line in _held(store, user, _model_lines(store, user)):
            yield line


async def write_export(store: Store, file: IO[bytes]) -> None:
    await store.open()
    count = 0
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
        # Holding the site throughout keeps users' new reports pending, so the two stay in step.
        async for line in _held(store, SITE, _lines(store)):
            packed.write(msgspec.json.encode(line) + b"\n")
            count += 1
        packed.write(msgspec.json.encode(EndLine(count)) + b"\n")


class _Stager:
    """Turns the lines into writes to the staged keys."""

    def __init__(self, staging: Staging, stored_key: bytes) -> None:
        self._staging, self._stored_key = staging, stored_key
        self.moves: list[MoveLine] = []
        """They are not staged, since they join the live ones."""

    async def _start_model(self, line: ModelLine) -> None:
        if line.name in self._staging.models:
            raise BadInput("the export is damaged: it has a model twice")
        self._names = self._staging.add_model(line.name)
        self._tallies: Counter[str] = Counter()
        key = ("key", self._stored_key) if line.name == SITE else ()
        totals = "ham", line.ham, "spam", line.spam, "epoch", line.epoch
        await self._staging.write("HSET", self._names.meta, *totals, *key, "version", new_version())
        for note, number in line.notes.items():
            await self._staging.write("HSET", self._names.meta, note, number)

    async def _add_record(self, line: RecordLine) -> None:
        write, names = self._staging.write, self._names
        stored = Record(line.lessons, line.epoch).encode()
        if await write("HSET", names.lessons, line.id, stored):
            self._tallies["record_bytes"] += len(stored) - EPOCH.size
            self._tallies[version_tally(feature_version(line.lessons))] += 1
            await write("HSET", names.meta, *[x for pair in self._tallies.items() for x in pair])
        await write("ZADD", names.times, max(lesson.time for lesson in line.lessons), line.id)
        if names == self._staging.models[SITE]:
            for trace in traces.traces_of(line.id, line.lessons):
                await write("ZADD", names.unreviewed, 0, traces.unreviewed_from_before(trace))
                for entry in traces.entries([trace]):
                    await write("ZADD", names.traces, 0, entry)

    async def add(self, line: Line) -> None:
        if isinstance(line, ModelLine):
            await self._start_model(line)
        elif isinstance(line, CountsLine):
            await self._staging.put_cells(self._names.counts, line.features, line.cells)
        elif isinstance(line, RecordLine):
            await self._add_record(line)
        elif isinstance(line, PendingLine):
            member = Pending(line.id, line.epoch).encode()
            await self._staging.write("ZADD", self._names.pending, 0, member)
        elif isinstance(line, LedgerLine):
            name = self._staging.models[SITE].ledgers
            await self._staging.write("HSET", name, line.user, msgspec.msgpack.encode(line.ledger))
        elif isinstance(line, MoveLine):
            self.moves.append(line)
        elif isinstance(line, RulesLine):
            name = self._staging.models[SITE].rules
            await self._staging.write("HSET", name, *rules.fields_and_values(line.rules))
        elif isinstance(line, ThresholdsLine):
            name, each = self._staging.models[SITE].thresholds, line.thresholds
            await self._staging.write("HSET", name, each.who, msgspec.msgpack.encode(each))
        elif isinstance(line, TokenLine):
            name, place = self._staging.models[SITE].tokens, tokens.place_of(line.token.who)
            await self._staging.write("HSET", name, place, msgspec.msgpack.encode(line.token))


async def _swap_in(store: Store, staging: Staging) -> None:
    users = staging.models.keys() - {SITE}
    try:
        for model in [*users, SITE]:
            await staging.swap(model)
        for user in set(await store.users()) - users:
            await store.votes.erase(user)
    except StoreUnavailable as error:
        raise HalfSwapped(f"{error}; the import stopped half way: run it again") from error


async def read_export(store: Store, file: IO[bytes]) -> None:
    """Replace the live models with the file's.

    They change only once all of it is read and in Redis: of the errors, only HalfSwapped is later.
    """
    await store.open()
    lines = read_lines(file)
    header = next(lines)
    assert isinstance(header, HeaderLine)
    async with Staging(store.client) as staging:
        stager = _Stager(staging, header.hash_key + store.seal)
        try:
            for line in lines:
                await stager.add(line)
            if header.version == 1:  # it can say nothing about rules, so the live ones stay
                async for line in _rule_lines(store):
                    await stager.add(line)
            if header.version < 3:  # nor can these about tokens
                for token in await store.tokens.all():
                    await stager.add(TokenLine(token))
            await staging.check()
            for user in staging.models.keys() - {SITE}:
                await store.votes.note_active(user)
            for each in stager.moves:
                await store.moves.add_unless_known(each.user, each.move)
        except Full as error:
            raise NoRoom from error
        await _swap_in(store, staging)
