"""One run of `sync`: survey the mailboxes, choose, and bring the site's lessons in line.

It can be killed at any point and run again, and waits for a run that is under way.
Raises StoreUnavailable, and BadInput if no mailbox can be read.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from msgspec.structs import replace

from nbfilter.classifier.lessons.lesson import Label, by, is_from_mailbox
from nbfilter.engine.gate.verdict import model_verdict
from nbfilter.engine.learning import mailboxes as synced_lessons
from nbfilter.engine.learning import reach, training
from nbfilter.engine.learning.mailboxes import Sample
from nbfilter.engine.learning.spellings import join_older_models
from nbfilter.engine.learning.teaching import Report, teach_site
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical, check_is_user, domain_of
from nbfilter.errors import BadInput
from nbfilter.sources.batches import BATCH_SIZE, ReadMessage
from nbfilter.sources.mailboxes.mailbox import Folder, Mailbox
from nbfilter.store import SITE
from nbfilter.store.users.ledgers import TaughtLesson
from nbfilter.store.users.votes import DAY_SECONDS
from nbfilter.sync import choosing
from nbfilter.sync.account import (
    Account,
    Fetcher,
    Wanted,
    note_first_run,
    note_reports,
    open_account,
    other_lessons,
    recorded_lessons,
)
from nbfilter.sync.choosing import Candidate, Choice, Reason
from nbfilter.sync.doubts import Doubts, screen
from nbfilter.sync.survey import Census, Surveyor

_SHARE_TESTED = 0.1
_MAX_TESTED = 500
"""For each label."""

_SHARE_TO_WEIGH_AGAIN = 1 / 3
"""When this share of the lessons from mailboxes is new, all of them are weighed afresh."""
MESSAGES_A_ROUND = 2000
"""Their features are held in memory, so that they can be taught in a mixed order."""
_FIRST_ROUND = 300
"""Rounds grow with the model, so that it can soon tell which mailboxes to doubt."""
_FAILURES_TO_GIVE_UP = 5
"""If the first logins all fail, so will the rest, and a server punishes failed logins."""

Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]


def _set_aside(choice: Choice) -> set[Wanted]:
    """What is yet to be taught of each label's first tenth, which is every user's newest mail."""
    aside = set()
    for candidates in choice.values():
        count = min(int(len(candidates) * _SHARE_TESTED), _MAX_TESTED)
        aside |= {Wanted(each.account, each.entry) for each in candidates[:count] if each.entry}
    return aside


@dataclass(slots=True)
class SelfTest:
    """How the model does on the newest mail, before that is learned too."""

    tried: Counter[Label] = field(default_factory=Counter)
    tagged: Counter[Label] = field(default_factory=Counter)

    async def add(
        self, services: Services, messages: Sequence[tuple[Candidate, ReadMessage]]
    ) -> None:
        """Score them for their domains. Those that it has learned already do not count."""
        by_id = {found.mail.id: (each, found) for each, found in messages}
        records = await services.store.records_by_id(SITE, list(by_id))
        for mail_id, (each, found) in by_id.items():
            label, domain = each.label, each.account.domain
            if records[mail_id].lessons:
                continue
            verdict = (
                await model_verdict(services, found.mail, found.features, domain=domain)
            ).verdict
            if verdict != "untrained":
                self.tried[label] += 1
                self.tagged[label] += verdict == "spam"


@dataclass(slots=True)
class Summary:
    census: Census = field(default_factory=Census)
    learned: Counter[Label] = field(default_factory=Counter)
    relabelled: int = 0
    updated: int = 0
    """Lessons that got a newer release's features."""
    withdrawn: int = 0
    outweighed: int = 0
    """Kept messages that teach nothing because of a report, whichever run found them."""
    confined: int = 0
    """The same for spam that teaches only its user's domain."""
    doubts: Doubts = field(default_factory=Doubts)
    spam_folders: dict[Folder, Sample] = field(default_factory=dict)
    self_test: SelfTest = field(default_factory=SelfTest)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Names of messages, each with its cause."""
    failures: list[str] = field(default_factory=list)
    """Why mailboxes or folders could not be read."""

    def count(self, candidate: Candidate) -> None:
        """Count a lesson that is about to be taught, before the ledger has it."""
        taught = candidate.account.ledger.lessons.get(candidate.mail_id)
        if not taught:
            self.learned[candidate.label] += 1
        elif taught.label != candidate.label:
            self.relabelled += 1
        else:
            self.updated += 1


def _wanted(candidate: Candidate) -> Wanted:
    assert candidate.entry is not None
    return Wanted(candidate.account, candidate.entry)


class Run:
    def __init__(self, services: Services, limit: int, now: int, progress: Progress) -> None:
        self._services, self._store = services, services.store
        self._limit, self._now, self._progress = limit, now, progress
        self._summary = Summary()
        self._turn = self._store.ledgers.turn()
        self._fetcher = Fetcher(services, self._summary.failures.append)
        self._summary.skipped = self._fetcher.skipped
        self._accounts: list[Account] = []
        self._others: Counter[Label] = Counter()
        self._choice: Choice = {}

    async def _survey(self, mailboxes: Sequence[Mailbox], dry_run: bool) -> None:
        """Users who were synced before and are not named now keep their place in the choice."""
        by_model: defaultdict[str, list[Mailbox]] = defaultdict(list)
        for mailbox in mailboxes:
            try:
                check_is_user(mailbox.user, self._services.settings())
            except BadInput:
                self._summary.skipped.append((mailbox.user, "it is an alias of several users"))
            else:
                by_model[self._services.model_of(mailbox.user)].append(mailbox)
        if mailboxes and not by_model:
            raise BadInput("every mailbox is named after an alias of several users")
        recorded = await recorded_lessons(self._store)
        for model in sorted({*by_model, *recorded, *await self._store.ledgers.owners()}):
            own, lessons = by_model.get(model, []), recorded.pop(model, {})
            self._accounts.append(account := await open_account(self._store, model, own, lessons))
            if own:
                account.domain = domain_of(canonical(own[0].user, self._services.settings()))
                account.terms = reach.terms_of(self._services, own[0].user)
        await note_first_run(self._store, self._accounts, self._now)
        self._others = await other_lessons(self._store, self._accounts)
        failures = self._summary.failures
        surveyor = Surveyor(
            services=self._services,
            most=choosing.most_offered(self._limit, len(self._accounts)),
            now=self._now,
            notes_correspondents=not dry_run,
            fetcher=self._fetcher,
            warn=failures.append,
            census=self._summary.census,
        )
        with self._progress("Looking through mailboxes", len(by_model)) as advance:
            for account in filter(lambda each: each.mailboxes, self._accounts):
                try:
                    await surveyor.survey(account)
                except BadInput as error:
                    failures.append(str(error))
                advance(1)
                is_hopeless = (
                    not surveyor.census.mailboxes and len(failures) >= _FAILURES_TO_GIVE_UP
                )
                if is_hopeless and mailboxes[0].needs_login:
                    break
        if not surveyor.census.mailboxes:
            raise BadInput(f"no mailbox could be read: {failures[0]}")
        self._choose()
        await self._screen()

    def _choose(self) -> None:
        self._choice = choosing.choose(self._accounts, self._others, self._limit, self._now)

    async def _screen(self) -> None:
        """Leaving a folder out makes room for others, which must then be screened too."""
        while True:
            before = self._spam_folders()
            if await screen(self._services, self._fetcher, self._accounts, self._choice):
                self._choose()
            if self._spam_folders().keys() <= before.keys():
                return

    def _spam_folders(self) -> dict[Folder, Sample]:
        return dict(each for account in self._accounts for each in account.spam_folders.items())

    def _finished(self) -> Summary:
        census, self._summary.spam_folders = self._summary.census, self._spam_folders()
        for folder in self._summary.spam_folders:
            census.recount(folder, Reason.FILED, Reason.SPAM_FOLDER, census.filed[folder])
        return self._summary

    async def dry_run(self, mailboxes: Sequence[Mailbox]) -> Summary:
        """Say what `learn` would do. This cannot tell what is a copy, reported or doubted."""
        await self._survey(mailboxes, dry_run=True)
        for candidate in choosing.to_teach(self._choice):
            self._summary.count(candidate)
        self._summary.withdrawn = sum(
            map(len, choosing.to_withdraw(self._accounts, self._choice).values())
        )
        return self._finished()

    async def _save(self, accounts: Sequence[Account]) -> None:
        for account in dict.fromkeys(accounts):
            await self._turn.save(account.model, account.ledger)

    async def _read(self, candidates: Sequence[Candidate]) -> dict[Wanted, ReadMessage]:
        found = await self._fetcher.read(list(map(_wanted, candidates)))
        mail_ids: defaultdict[Account, list[str]] = defaultdict(list)
        for wanted, read in found.items():
            mail_ids[wanted.account].append(read.mail.id)
        for account, some in mail_ids.items():
            await note_reports(self._store, account, some)
        labelled = [(each.label, _wanted(each)) for each in candidates]
        await self._summary.doubts.examine(
            self._services,
            [(label, each, found[each]) for label, each in labelled if each in found],
        )
        return found

    async def _teach(
        self, lessons: Sequence[tuple[Candidate, ReadMessage]], advance: Advance
    ) -> None:
        reports = []
        for each, read in lessons:
            self._summary.count(each)
            entry = _wanted(each).entry
            each.account.ledger.lessons[each.mail_id] = TaughtLesson(
                each.label, each.time, entry.fingerprint, origin=entry.origin
            )
            each.account.outdated.discard(each.mail_id)
            each.account.merely_kept.discard(each.mail_id)
            day = entry.arrived // DAY_SECONDS
            terms = replace(each.account.terms, is_vouched_for=each.is_vouched_for, day=day)
            reports.append(
                Report(each.mail_id, each.label, read.features, each.account.reporter, terms)
            )
        await self._save([each.account for each, _ in lessons])
        random.Random(0).shuffle(reports)
        for start in range(0, len(reports), BATCH_SIZE):
            batch = reports[start : start + BATCH_SIZE]
            await self._turn.check()
            await teach_site(self._store, batch)
            advance(len(batch))
        for each, _ in lessons:
            each.account.ledger.lessons[each.mail_id].confirmed = True
        await self._save([each.account for each, _ in lessons])

    async def _teach_in_rounds(
        self, put_off: set[Wanted], tried: set[Wanted], advance: Advance
    ) -> None:
        """Teach all that is chosen, except `put_off`. Those in `tried` go into the self-test first.

        Reading shows what is a copy, reported or doubted, so each round chooses anew.
        """
        while due := [c for c in choosing.to_teach(self._choice) if _wanted(c) not in put_off]:
            size = await self._store.size(SITE)
            round_size = min(max(size.ham + size.spam, _FIRST_ROUND), MESSAGES_A_ROUND)
            found = await self._read(due[: max(round_size, len(tried))])
            self._choose()
            still_due = choosing.to_teach(self._choice)
            lessons = [(c, found[_wanted(c)]) for c in still_due if _wanted(c) in found]
            await self._summary.self_test.add(
                self._services, [(c, read) for c, read in lessons if _wanted(c) in tried]
            )
            await self._teach(lessons, advance)
            self._choose()
            await self._screen()  # the model may only now be good enough

    async def _withdraw(self, earlier_too: bool) -> None:
        """Undo lessons that are no longer chosen: this run's, or with `earlier_too` any run's."""
        due = choosing.to_withdraw(self._accounts, self._choice)
        for account, unchosen in due.items():
            mail_ids = [each for each in unchosen if earlier_too or each not in account.earlier]
            if mail_ids:
                await self._turn.check()
            await synced_lessons.withdraw(self._store, mail_ids, account.reporter)
            for mail_id in mail_ids:
                label = account.ledger.lessons.pop(mail_id).label
                if mail_id in account.earlier:
                    self._summary.withdrawn += 1
                else:
                    self._summary.learned -= Counter([label])
        if any(due.values()):
            self._choose()

    async def _weigh(self) -> None:
        """Weigh the lessons afresh if many are new.

        Otherwise the largest mailboxes, which fill the last rounds, would have the most say.
        """
        lessons = [each for account in self._accounts for each in account.ledger.lessons.values()]
        unweighed = [each for each in lessons if not each.weighed]
        if unweighed and len(unweighed) >= _SHARE_TO_WEIGH_AGAIN * len(lessons):
            await training.weigh_again(self._store, is_from_mailbox)
            for each in unweighed:
                each.weighed = True
        await self._save(self._accounts)

    async def _drop_undone_moves(self) -> None:
        """Once a user has moved a message after us, their later moves of it are their own too."""
        for account in self._accounts:
            for entry, _ in account.sightings:
                move = account.moves.get(account.mail_id(entry))
                if move and not account.is_moved_by_us(entry):
                    await self._store.moves.drop(account.model, move)

    async def _count_reach(self) -> None:
        """What a report outweighs does not count as learned."""
        await self._store.domains.flush()
        await reach.review(self._store, from_before_too=True)
        for account in self._accounts:
            found = await self._store.labels(SITE, list(account.ledger.lessons))
            for mail_id, lessons in found.items():
                if lesson := by(account.reporter, lessons):
                    self._summary.confined += lesson.reach == "domain"
                    self._summary.outweighed += lesson.reach == "none"
                    if lesson.reach == "none" and mail_id not in account.earlier:
                        self._summary.learned -= Counter([lesson.label])

    async def learn(
        self, mailboxes: Sequence[Mailbox], on_wait: Callable[[], None] = lambda: None
    ) -> Summary:
        """Do the run. `on_wait` is called if another has to end first."""
        async with self._turn.held(on_wait):
            for mailbox in mailboxes:
                await join_older_models(self._services, mailbox.user)
            await self._learn(mailboxes)
            await self._drop_undone_moves()
            await self._count_reach()
        return self._finished()

    async def _learn(self, mailboxes: Sequence[Mailbox]) -> None:
        """The newest mail goes last, so that the model can first be tried on it."""
        await self._survey(mailboxes, dry_run=False)
        newest = _set_aside(self._choice)
        with self._progress("Learning", len(choosing.to_teach(self._choice))) as advance:
            await self._teach_in_rounds(put_off=newest, tried=set(), advance=advance)
            await self._withdraw(earlier_too=False)
            await self._weigh()
            await self._teach_in_rounds(put_off=set(), tried=newest, advance=advance)
            await self._withdraw(earlier_too=True)
            while choosing.to_teach(self._choice):  # a withdrawn message may qualify in a new way
                await self._teach_in_rounds(put_off=set(), tried=set(), advance=advance)
                await self._withdraw(earlier_too=True)
            await self._weigh()
