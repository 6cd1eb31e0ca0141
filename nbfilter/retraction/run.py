"""Retract a wave from all mailboxes, or undo that. Raises StoreUnavailable and UnknownId.

A request names only a message. Which mailboxes there are is for the operator's options to say.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import dataclass, field

from msgspec.structs import replace

from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.waves.finding import Delivery, deliveries_for, find_wave
from nbfilter.engine.learning.reports import UnknownId
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical
from nbfilter.errors import BadInput
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.retraction.mailbox import Changed, Finder, Movable, NotMoved
from nbfilter.retraction.moving import Copies
from nbfilter.store.recent.waves import CopyResult, Outcome, Request

_TRIES = 3
"""For a mailbox whose user is moving mail at the same time."""
_FAILURES_TO_GIVE_UP = 5
"""If the first logins all fail, so will the rest, and a server punishes failed logins."""


@dataclass(slots=True)
class Summary:
    results: list[CopyResult] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    spared: Sequence[tuple[Delivery, str]] = ()
    """What is alike but was not looked for, and why."""


def _storable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()


class Run:
    def __init__(
        self, services: Services, mailboxes: Sequence[Movable], request: Request, dry_run: bool
    ) -> None:
        self._services, self._request, self._dry_run = services, request, dry_run
        self._mailboxes: dict[str, list[Movable]] = defaultdict(list)
        """By user. One who has aliases may have several."""
        scope = Scope(request.who)
        for mailbox in mailboxes:
            if scope.has(user := canonical(mailbox.user, services.settings())):
                self._mailboxes[user].append(mailbox)
        self._summary = Summary()
        self._done_before: list[CopyResult] = []
        """A run that was killed has left no results."""
        self._has_worked, self._failed_logins = False, 0
        self._needs_turn = not dry_run and any(each.needs_login for each in mailboxes)

    def _alone(self) -> AbstractAsyncContextManager[None]:
        """Two runs could each copy a message over IMAP. In a Maildir, one rename would fail."""
        return self._services.store.moves.turn().held() if self._needs_turn else nullcontext()

    def _note(
        self, user: str, mail_id: str, outcome: Outcome, folder: str = "", is_read: bool = False
    ) -> CopyResult:
        result = CopyResult(_storable(user), mail_id, _storable(folder), is_read, outcome)
        self._summary.results.append(result)
        return result

    async def _settle(self, user: str, copies: Copies) -> None:
        folder, is_read = copies.folder, copies.is_read
        outcome: Outcome
        try:
            if self._request.undo:
                outcome, folder = await copies.restore()
            else:
                outcome = await copies.retract(self._request)
        except Changed:
            raise
        except NotMoved as error:
            self._summary.failures.append(str(error))
            outcome = "failed"
        result = self._note(user, copies.id, outcome, folder, is_read)
        move = copies.earlier
        if outcome == "in_junk" and move and move.label == "spam" and not move.is_overruled:
            self._done_before.append(replace(result, outcome="moved"))

    async def _search(
        self, user: str, mailbox: Movable, wanted: dict[str, int], is_expected: bool
    ) -> None:
        """Deal with the copies that are there, and take their ids out of `wanted`."""
        store, model = self._services.store, self._services.model_of(user)
        for tries_left in reversed(range(_TRIES)):
            try:
                finder = Finder(self._services, mailbox, self._summary.failures.append)
                found = await finder.find(wanted, is_expected)
                moves = await store.moves.of(model, overruled_too=not self._request.undo)
                self._has_worked = True
                for mail_id, some in found.items():
                    earlier = moves.get(mail_id)
                    if earlier or not self._request.undo:
                        await self._settle(
                            user,
                            Copies(store, mailbox, model, mail_id, some, earlier, self._dry_run),
                        )
                    del wanted[mail_id]
                return
            except Changed:
                if not tries_left:
                    raise

    async def _visit(
        self, user: str, expected: Mapping[str, int], strays: Mapping[str, int]
    ) -> Collection[str]:
        """Both say when each id passed us. Returns the `strays` that this user has."""
        failures, missing = self._summary.failures, {*expected, *strays}
        earlier_failures = len(failures)
        for mailbox in self._mailboxes[user]:
            wanted = {**strays, **expected}
            sought = set(wanted)
            try:
                if not self._has_worked and self._failed_logins >= _FAILURES_TO_GIVE_UP:
                    raise BadInput(f"{mailbox.user}: not tried, since the first logins all failed")
                async with self._alone():
                    with closing(mailbox):
                        await self._search(user, mailbox, wanted, is_expected=not strays)
            except BadInput as error:
                failures.append(str(error))
                self._failed_logins += mailbox.needs_login
            missing -= sought - wanted.keys()
        for mail_id in filter(missing.__contains__, expected):
            self._note(user, mail_id, "failed" if len(failures) > earlier_failures else "not_found")
        return strays.keys() - missing - expected.keys()

    async def _finished(self) -> Summary:
        if not self._dry_run:
            results = self._summary.results + self._done_before
            store, settings = self._services.store, self._services.settings()
            await store.retractions.finish(self._request, results, settings)
        self._summary.failures = list(dict.fromkeys(self._summary.failures))
        return self._summary

    async def retract(self, deliveries: Sequence[Delivery]) -> Summary:
        """A recipient without a mailbox may be an alias that only the mail server knows.

        Such stray mail is looked for in every mailbox, after those of the known recipients.
        """
        expected: dict[str, dict[str, int]] = defaultdict(dict)
        strays: dict[str, int] = {}
        for user, entry in deliveries:
            times = expected[user] if user in self._mailboxes else strays
            times[entry.id] = min(entry.time, times.get(entry.id, entry.time))
        placed = set[str]()
        for user in [*expected, *(self._mailboxes.keys() - expected.keys() if strays else ())]:
            placed.update(await self._visit(user, expected.get(user, {}), strays))
        for user, entry in deliveries:
            if user not in self._mailboxes and entry.id not in placed:
                self._note(user, entry.id, "not_found")
        return await self._finished()

    async def undo(self) -> Summary:
        """The journal outlasts the history, which only adds what went under another copy's id."""
        services, wave = self._services, self._request.id
        mail_ids, unknown = {wave}, None
        try:
            asked = Request(wave, who=self._request.who)
            mail_ids.update(each.entry.id for each in await deliveries_for(services, asked))
        except UnknownId as error:
            unknown = error
        for user in self._mailboxes:
            due = {}
            for move in set((await services.store.moves.of(services.model_of(user))).values()):
                if move.wave != wave and move.id not in mail_ids:
                    continue
                unknown = None
                if move.label == "ham" and move.is_done:
                    self._done_before.append(
                        CopyResult(_storable(user), move.id, "", False, "restored")
                    )
                else:
                    due[move.id] = move.arrived
            if due:
                await self._visit(user, due, {})
        if unknown:
            raise unknown
        return await self._finished()


async def retract_wave(
    services: Services, name: str, mailboxes: Sequence[Movable], dry_run: bool = False
) -> Summary:
    """For the operator. Raises BadInput if `name` does not pick out one message."""
    wave = await find_wave(services, name, WHOLE_SITE)
    summary = await Run(services, mailboxes, Request(wave.id), dry_run).retract(wave.deliveries)
    summary.spared = wave.spared
    return summary


async def undo_wave(
    services: Services, name: str, mailboxes: Sequence[Movable], dry_run: bool = False
) -> Summary:
    """An id will do even after the history has lost it."""
    if not ID_PATTERN.fullmatch(name):
        name = (await find_wave(services, name, WHOLE_SITE)).id
    return await Run(services, mailboxes, Request(name, undo=True), dry_run).undo()
