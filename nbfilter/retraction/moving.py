"""Move one user's copies of a message to Junk, or back. Raises BadInput and StoreUnavailable.

Each move is in the journal before it is made, and what is left to do is worked out from where the
copies lie. So it can be killed at any point and run again, in either direction.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from nbfilter.classifier.lessons.lesson import by
from nbfilter.retraction.mailbox import Found, Movable, NotMoved
from nbfilter.sources.mailboxes.mailbox import MailboxEntry, digest
from nbfilter.store.recent.waves import Outcome, Request
from nbfilter.store.store import Store
from nbfilter.store.users.moves import Move

_IN_SIGHT = ("inbox", "filed")


@dataclass(slots=True)
class Copies:
    """Those of one message in one mailbox. There are several if its user has made more."""

    store: Store
    mailbox: Movable
    model: str
    id: str
    found: Sequence[Found]
    earlier: Move | None
    dry_run: bool

    def _lying_in(self, *roles: str) -> list[MailboxEntry]:
        return [entry for entry, _ in self.found if entry.folder.role in roles]

    @property
    def is_read(self) -> bool:
        return any(entry.flags.seen or entry.flags.answered for entry, _ in self.found)

    @property
    def folder(self) -> str:
        """Where the one lies that its user is most likely to see."""
        first, *_ = (
            self._lying_in(*_IN_SIGHT) or self._lying_in("junk") or self._lying_in("ignored")
        )
        return first.folder.name

    def _end_half_move(self) -> None:
        """Without MOVE, a server has the message twice until the original is taken away."""
        move, outside, junked = self.earlier, self._lying_in(*_IN_SIGHT), self._lying_in("junk")
        if not move or move.is_done or len(outside) + len(junked) <= move.copies:
            return
        outside = [entry for entry in outside if digest(entry.folder.name) in move.folders]
        if move.may_echo and outside and junked:
            original = outside[0] if move.label == "spam" else junked[-1]
            if not self.dry_run:
                self.mailbox.end_move(original)
            self.found = [each for each in self.found if each.entry is not original]

    async def _make(self, move: Move, steps: Sequence[tuple[MailboxEntry, str]]) -> None:
        if self.dry_run:
            return
        moves = self.store.moves

        def begun(now: Move | None) -> Move:
            return replace(
                move,
                is_done=False,
                may_echo=self.mailbox.fires_sieve,
                earlier_may_echo=bool(now and (now.may_echo or now.earlier_may_echo)),
                began=time.time(),
            )

        for entry, folder in steps:
            before = await moves.change(self.model, self.id, begun)
            try:
                self.mailbox.move(entry, folder)
            except NotMoved:
                await moves.change(self.model, self.id, lambda _: before)  # noqa: B023
                raise
        await moves.change(
            self.model, self.id, lambda now: now and replace(now, label=move.label, is_done=True)
        )

    async def _why_left(self, unread_only: bool) -> Outcome | None:
        earlier, junked = self.earlier, self._lying_in("junk")
        if not self._lying_in(*_IN_SIGHT):
            return "in_junk" if junked else "elsewhere"
        if any(entry.flags.answered for entry, _ in self.found):
            return "answered"
        mail_ids = [self.id, *{each.copy_id for each in self.found}]
        for lessons in (await self.store.labels(self.model, mail_ids)).values():
            if (lesson := by(self.model, lessons)) and lesson.label == "ham":
                return "reported_ham"
        if earlier and earlier.is_done:
            is_put_back = earlier.label == "ham"
            if unread_only if is_put_back else earlier.is_overruled or not junked:
                return "rescued"
        return "read" if unread_only and self.is_read else None

    async def retract(self, request: Request) -> Outcome:
        self._end_half_move()
        earlier, due = self.earlier, self._lying_in(*_IN_SIGHT)
        why_left = await self._why_left(request.unread_only)
        if why_left == "in_junk" and earlier and not earlier.is_done:
            await self._make(replace(earlier, label="spam"), ())
            return "moved"
        if why_left:
            return why_left
        origins = tuple((entry.origin, digest(entry.folder.name)) for entry in due)
        folders = Counter(folder for _, folder in origins)
        if earlier and not earlier.is_done:
            folders, origins = Counter(earlier.folders) | folders, earlier.origins + origins
        elif earlier and earlier.label == "spam":  # it was delivered once more
            folders, origins = Counter(earlier.folders) + folders, earlier.origins + origins
        move = Move(
            self.id,
            self.found[0].copy_id,
            request.id,
            "spam",
            arrived=min(entry.arrived for entry, _ in self.found),
            folders=tuple(folders.elements()),
            origins=origins,
            copies=len(due) + len(self._lying_in("junk")),
        )
        junk = "" if self.dry_run else self.mailbox.junk()
        await self._make(move, [(entry, junk) for entry in due])
        return "moved"

    def _ways_back(self, move: Move) -> Iterator[tuple[MailboxEntry, str]]:
        """Ours are known by their origins, or else are the last in Junk.

        The inbox stands in for a folder that is gone.
        """
        names = {
            digest(name): name
            for name, folder in self.mailbox.folders.items()
            if folder.role in _IN_SIGHT
        }
        back = Counter(digest(entry.folder.name) for entry in self._lying_in(*_IN_SIGHT))
        owed, homes = [*(Counter(move.folders) - back).elements()], dict(move.origins)
        ours_last = sorted(self._lying_in("junk"), key=lambda each: each.origin in homes)
        for entry in islice(reversed(ours_last), len(owed)):
            home = homes[entry.origin] if homes.get(entry.origin) in owed else owed[-1]
            owed.remove(home)
            yield entry, names.get(home, "INBOX")

    async def restore(self) -> tuple[Outcome, str]:
        """Also returns the folder in which it then lies."""
        self._end_half_move()
        move, outside, junked = self.earlier, self._lying_in(*_IN_SIGHT), self._lying_in("junk")
        assert move is not None
        if not (outside or junked):
            return "elsewhere", self.folder
        steps = list(self._ways_back(move))
        if move.is_done and not steps:
            return "rescued", self.folder
        await self._make(replace(move, label="ham", copies=len(outside) + len(junked)), steps)
        return "restored", steps[0][1] if steps else self.folder
