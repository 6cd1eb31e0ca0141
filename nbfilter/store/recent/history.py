"""Read, search and erase the history. Raises StoreUnavailable.

The entries are a stream. Its index is a list with one line of text for each, the newest first,
which a script searches a page at a time. The index can always be made again from the stream.
"""

import struct
import time
from bisect import bisect
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any, NamedTuple

from nbfilter.settings.schema import MIB, Settings
from nbfilter.store.recent import entries
from nbfilter.store.recent.entries import Copy, Entry, Position
from nbfilter.store.redis import keys, scripts
from nbfilter.store.redis.client import Client
from nbfilter.store.redis.scripts import for_lua
from nbfilter.store.users.votes import DAY_SECONDS

BYTES_A_MESSAGE = 1500
"""The budget for each of history_size. Ordinary mail needs less."""
_SMALLEST_BUDGET = 4 * MIB
_ENTRIES_A_PAGE = 500
_LINES_A_PAGE = 4000
"""Redis scores no mail during the 10 ms or so that it takes to search these."""
_LINE_HEAD = struct.Struct(">QII")
"""Before each line: the entry's position, and its memory in bytes. The scripts know this too."""


class Found(NamedTuple):
    total: int
    copies: list[Copy]
    """Those that were asked for, the newest first, without their details."""
    newest: Position | None
    """Where the search began. Beginning there again gives the same pages, whatever has come."""


def lifetime(settings: Settings) -> int:
    return max(int(settings.history_days * DAY_SECONDS), 1)


def budget(settings: Settings) -> int:
    """The most memory that entries and index take together, in bytes."""
    return max(settings.history_size * BYTES_A_MESSAGE, _SMALLEST_BUDGET)


def _oldest_ms(settings: Settings) -> int:
    return int(time.time() - lifetime(settings)) * 1000


class _Edit(NamedTuple):
    position: Position
    old: list[bytes]
    """The entry's summary and details, which must still be the same."""
    new: list[bytes]


class History:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def _page(self, older_than: Position | None, oldest_ms: int = 0) -> list[Any]:
        newest = f"({older_than}" if older_than else "+"
        page: list[Any] = await self._client.call(
            "XREVRANGE", keys.HISTORY, newest, oldest_ms, "COUNT", _ENTRIES_A_PAGE
        )
        return page

    async def copies(self, settings: Settings) -> AsyncIterator[Copy]:
        """All copies, without their details."""
        last, oldest_ms = None, _oldest_ms(settings)
        while settings.history_size and (page := await self._page(last, oldest_ms)):
            for name, values in page:
                copy = entries.decode(name, values, with_details=False)
                last = copy.position
                yield copy

    async def newest_first(self, settings: Settings) -> AsyncIterator[Entry]:
        """All entries, without their details."""
        async for copy in self.copies(settings):
            yield copy.entry

    async def copy_at(self, position: Position, with_details: bool) -> Copy | None:
        found = await self._client.call("XRANGE", keys.HISTORY, str(position), str(position))
        return next((entries.decode(name, values, with_details) for name, values in found), None)

    async def _position_of_line(self, number: int) -> Position | None:
        if line := await self._client.call("LINDEX", keys.HISTORY_INDEX, number):
            milliseconds, sequence, _ = _LINE_HEAD.unpack_from(line)
            return Position(milliseconds, sequence)
        return None

    async def _complete_index(self) -> None:
        """Add the entries that are older than its last line: after an upgrade, or after erasing."""
        while page := await self._page(last := await self._position_of_line(-1)):
            lines, memory = [], 0
            for name, values in page:
                position, entry = entries.decode(name, values, with_details=False)
                line = entries.index_line(entry)
                memory += (size := entries.memory_of(line, *values.values()))
                lines.append(_LINE_HEAD.pack(*position, size) + line)
            names = [keys.HISTORY_INDEX, keys.HISTORY_BYTES, keys.HISTORY]
            addition = for_lua([list(last or (0, 0)), lines, memory])
            await self._client.run(scripts.INDEX_OLDER, names, addition)

    async def _remake_index(self) -> None:
        await self._client.call("UNLINK", keys.HISTORY_INDEX, keys.HISTORY_BYTES)
        await self._complete_index()

    async def _search_stream(
        self,
        settings: Settings,
        texts: Sequence[str],
        wanted: range,
        newest: Position | None,
        one_copy_of: Collection[str],
    ) -> Found:
        """As `search`, but slower. An older release keeps no index, and would not add to ours."""
        total, copies, not_met = 0, [], set(one_copy_of)
        async for copy in self.copies(settings):
            newest = newest or copy.position
            if copy.position > newest or (one_copy_of and copy.entry.id not in not_met):
                continue
            not_met.discard(copy.entry.id)
            line = entries.index_line(copy.entry)
            if all(text.encode() in line for text in texts):
                if total in wanted:
                    copies.append(copy)
                total += 1
        return Found(total, copies, newest)

    async def search(
        self,
        settings: Settings,
        texts: Sequence[str],
        wanted: range,
        *,
        newest: Position | None = None,
        one_copy_of: Collection[str] = (),
        within: str = "",
        may_remake: bool = True,
    ) -> Found:
        """Count the entries whose index line has all `texts`, and fetch the `wanted` among them.

        With `one_copy_of`, only the newest entry for each of those ids is looked at.
        `within` a user or an @domain, only their entries are, and no text about anybody else.
        """
        if not settings.history_size:
            return Found(0, [], None)
        if self._client.refuses_changes and not within:
            return await self._search_stream(settings, texts, wanted, newest, one_copy_of)
        await self._complete_index()
        newest = newest or await self._position_of_line(0)
        if not newest:
            return Found(0, [], None)
        before, ids = Position(newest.milliseconds, newest.sequence + 1), list(one_copy_of)
        heading = entries.heading(within) if within else False
        total, start, positions, more = 0, 0, [], True
        while more:
            page = [start, _LINES_A_PAGE, list(before), _oldest_ms(settings)]
            query = [list(texts), ids, wanted.start - total, wanted.stop - total, heading]
            matches, found, ids, last, more, is_outdated = await self._client.run(
                scripts.SEARCH, [keys.HISTORY_INDEX], for_lua(page), for_lua(query)
            )
            # Only once, since an older release may still be writing.
            if is_outdated and (texts or within) and may_remake:
                await self._remake_index()
                return await self.search(
                    settings,
                    texts,
                    wanted,
                    newest=newest,
                    one_copy_of=one_copy_of,
                    within=within,
                    may_remake=False,
                )
            total, start, before = total + matches, start + _LINES_A_PAGE, Position(*last)
            positions += [Position(*each) for each in found]
            more = more and bool(ids or not one_copy_of)
        copies = [await self.copy_at(position, with_details=False) for position in positions]
        return Found(total, list(filter(None, copies)), newest)

    async def _copy_with(self, edits: list[_Edit]) -> None:
        """Replace the stream with a copy, since its entries cannot be changed in place."""
        await self._client.call("UNLINK", keys.HISTORY_COPY)
        waiting = sorted(edits)
        while True:
            page = [[str(position), old, new] for position, old, new in waiting[:_ENTRIES_A_PAGE]]
            names = [keys.HISTORY, keys.HISTORY_COPY]
            last = await self._client.run(scripts.COPY_PAGE, names, _ENTRIES_A_PAGE, for_lua(page))
            if not (last and (copied := Position.parse(last.decode()))):
                return
            del waiting[: bisect(waiting, copied, key=lambda edit: edit.position)]

    async def erase(
        self,
        must_go: Callable[[Entry], bool],
        cleaned: Callable[[Entry], Entry] = lambda entry: entry,
    ) -> int:
        """Delete some entries, and have the others `cleaned`. Returns how many went or changed.

        This also removes every trace of entries that were deleted before. It looks again after
        editing, since the copy of another erasure can take the place of ours.
        """
        changed: set[Position] = set()
        start: Position | None = None
        is_copied = False
        while True:
            edits, last = [], start
            while page := await self._page(last):
                for name, values in page:
                    last, entry = entries.decode(name, values, with_details=True)
                    start = start or Position(last.milliseconds, last.sequence + 1)
                    if must_go(entry):
                        changed.add(last)
                        await self._client.call("XDEL", keys.HISTORY, name)
                    elif (clean := cleaned(entry)) is not entry:
                        changed.add(last)
                        old, new = [values[b"e"], values.get(b"d", b"")], entries.encode(clean)
                        edits.append(_Edit(last, old, [new.summary, new.details]))
            if edits or not is_copied:
                await self._copy_with(edits)
                is_copied = True
            if not edits:
                break
        await self._remake_index()
        return len(changed)
