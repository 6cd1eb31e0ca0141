"""All that a run knows about one user: what was taught before, and what their mailbox holds.

The `Fetcher` reads their messages, with one mailbox open at a time. Raises StoreUnavailable.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

from nbfilter.classifier.lessons.lesson import (
    MAILBOX_PREFIX,
    NO_TERMS,
    Label,
    Terms,
    by,
    in_force,
    is_from_mailbox,
    mailbox_of,
)
from nbfilter.classifier.scoring.verdict import MIN_LESSONS
from nbfilter.engine.learning.mailboxes import Sample
from nbfilter.engine.learning.receipts import as_first_seen
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput, NotMail
from nbfilter.mail.features.groups import FEATURE_VERSION
from nbfilter.sources.batches import ReadMessage, ReadOptions, read_batches
from nbfilter.sources.folder_roles import is_for_rescued_mail
from nbfilter.sources.item import Item, Missing, Stored
from nbfilter.sources.mailboxes.mailbox import Folder, Mailbox, MailboxEntry
from nbfilter.store import SITE
from nbfilter.store.store import Store
from nbfilter.store.users.ledgers import Ledger, TaughtLesson
from nbfilter.store.users.moves import Move


class Sighting(NamedTuple):
    """A message in a mailbox, and the label that its place and flags give it, if any."""

    entry: MailboxEntry
    label: Label | None


@dataclass(slots=True, eq=False)
class Account:
    model: str
    ledger: Ledger
    mailboxes: Sequence[Mailbox]
    """Several if the user has aliases, and empty if this run does not look at the user."""
    sightings: list[Sighting] = field(default_factory=list)
    """The newest mail of each label, and whatever may have a lesson already."""
    domain: str = ""
    terms: Terms = NO_TERMS
    """Of its lessons."""
    counted: dict[str, Label] = field(default_factory=dict)
    """By id, the labels of its lessons that counted on a mailbox's word when the run began."""
    earlier: frozenset[str] = frozenset()
    """The ids of the lessons that it had when the run began."""
    outdated: set[str] = field(default_factory=set)
    """The ids of lessons that have an older release's features."""
    merely_kept: set[str] = field(default_factory=set)
    """The ids of its lessons of ham that a report can outweigh."""
    moves: dict[str, Move] = field(default_factory=dict)
    """By id, those that `retract` made here."""
    unreadable: set[int] = field(default_factory=set)
    """The keys of entries that this run failed to read."""
    spam_folders: dict[Folder, Sample] = field(default_factory=dict)
    """Those that are left out because the model finds them mostly spam."""

    @property
    def reporter(self) -> str:
        return mailbox_of(self.model)

    def mail_id(self, entry: MailboxEntry) -> str:
        """The id of an entry's message, or "" if the message has not been read."""
        seen = self.ledger.seen.get(entry.key)
        return seen.mail_id if seen else ""

    def is_moved_by_us(self, entry: MailboxEntry) -> bool:
        move = self.moves.get(self.mail_id(entry))
        return bool(move and move.explains(in_junk=entry.folder.role == "junk"))

    def is_vouched_for(self, entry: MailboxEntry) -> bool:
        """Whether the user answered or rescued a message that teaches ham."""
        mail_id, seen = self.mail_id(entry), self.ledger.seen[entry.key]
        if entry.flags.answered or self.is_moved_by_us(entry):
            return entry.flags.answered
        taught = self.ledger.lessons.get(mail_id)
        was_in_junk = mail_id in self.moves or bool(taught and taught.label == "spam")
        was_tagged = seen.tagged and not seen.in_shadow
        return was_in_junk or was_tagged or is_for_rescued_mail(entry.folder.name)

    def is_left_out(self, entry: MailboxEntry) -> bool:
        return entry.folder in self.spam_folders and not entry.flags.answered_or_flagged

    def is_doubted(self, sighting: Sighting) -> bool:
        """Answering or flagging a message clears the doubt that it is ham."""
        entry, label = sighting
        is_cleared = label == "ham" and entry.flags.answered_or_flagged
        return self.ledger.seen[entry.key].doubted and not is_cleared


async def note_reports(store: Store, account: Account, mail_ids: Sequence[str]) -> None:
    """A message that the user has reported is left to that report, and to its limits."""
    own = await store.records_by_id(account.model, mail_ids)
    account.ledger.reported.update(mail_id for mail_id, record in own.items() if record.lessons)


async def recorded_lessons(store: Store) -> dict[str, dict[str, TaughtLesson]]:
    """By user's model and message id, the lessons from mailboxes that the site has records of."""
    found: defaultdict[str, dict[str, TaughtLesson]] = defaultdict(dict)
    mail_ids = [mail_id async for mail_id in store.votes.records_naming(MAILBOX_PREFIX)]
    async for mail_id, record in store.records(SITE, mail_ids):
        for lesson in filter(is_from_mailbox, record.lessons):
            model = lesson.reporter.removeprefix(MAILBOX_PREFIX)
            found[model][mail_id] = TaughtLesson(lesson.label, lesson.time, fingerprint=0)
    return found


async def open_account(
    store: Store, model: str, mailboxes: Sequence[Mailbox], recorded: dict[str, TaughtLesson]
) -> Account:
    """Load the user's ledger, and make it agree with the site's records.

    A confirmed lesson without a record was either overruled by the user's report, or its record
    was pruned. Then its counts are still there, and it must not be taught again.
    A `recorded` lesson that the ledger lacks is taken in, or it could never be withdrawn.
    """
    account = Account(model, await store.ledgers.load(model), mailboxes)
    account.moves = await store.moves.of(model)
    ledger, without_record = account.ledger, []
    ledger.lessons = recorded | ledger.lessons
    for mail_id, record in (await store.records_by_id(SITE, list(ledger.lessons))).items():
        lesson, counted = by(account.reporter, record.lessons), in_force(record.lessons)
        if not lesson:
            without_record.append(mail_id)
            continue
        ledger.lessons[mail_id].label, ledger.lessons[mail_id].confirmed = lesson.label, True
        if lesson.label == "ham" and not lesson.terms.is_vouched_for:
            account.merely_kept.add(mail_id)
        if counted and is_from_mailbox(counted):
            account.counted[mail_id] = counted.label
        if not lesson.is_bare and lesson.version < FEATURE_VERSION:
            account.outdated.add(mail_id)
    await note_reports(store, account, without_record)
    for mail_id in without_record:
        if ledger.lessons[mail_id].confirmed and mail_id not in ledger.reported:
            account.counted[mail_id] = ledger.lessons[mail_id].label
        else:
            del ledger.lessons[mail_id]
    account.earlier = frozenset(ledger.lessons)
    return account


async def note_first_run(store: Store, accounts: Sequence[Account], now: int) -> None:
    """Note in all ledgers when `sync` first met an untrained model, or 0 if it never did.

    Spam headers on mail from before that time cannot hold a verdict of ours.
    """
    size = await store.size(SITE)
    noted = [each.ledger.untrained_at for each in accounts if each.ledger.untrained_at is not None]
    untrained_at = min(noted, default=now if min(size.ham, size.spam) < MIN_LESSONS else 0)
    for account in accounts:
        account.ledger.untrained_at = untrained_at


async def other_lessons(store: Store, accounts: Sequence[Account]) -> Counter[Label]:
    """How many of the site's lessons are reports. A run does not change these numbers."""
    size = await store.size(SITE)
    counted = {mail_id: label for each in accounts for mail_id, label in each.counted.items()}
    return Counter[Label]({"ham": size.ham, "spam": size.spam}) - Counter(counted.values())


class Wanted(NamedTuple):
    """A message to fetch from a user's mailbox."""

    account: Account
    entry: MailboxEntry

    @property
    def size(self) -> int:
        return self.entry.size

    def note_id(self, mail_id: str) -> None:
        self.account.ledger.seen[self.entry.key].mail_id = mail_id


class Fetcher:
    def __init__(self, services: Services, warn: Callable[[str], None]) -> None:
        self._services, self._warn = services, warn
        self.skipped: list[tuple[str, str]] = []
        """Names of messages, each with its cause."""

    def skip(self, wanted: Wanted, cause: str) -> None:
        wanted.account.unreadable.add(wanted.entry.key)
        self.skipped.append((wanted.entry.folder.mailbox.name_of(wanted.entry), cause))

    def _contents(self, group: Sequence[Wanted]) -> Sequence[Stored]:
        """Fetch messages of one mailbox. If that fails, the run gives up on its user."""
        account, first = group[0]
        if account.mailboxes:
            try:
                with closing(first.folder.mailbox) as mailbox:
                    return mailbox.contents([wanted.entry for wanted in group])
            except BadInput as error:
                self._warn(str(error))
                account.unreadable.update(sighting.entry.key for sighting in account.sightings)
                account.mailboxes = ()
        return [Missing("its mailbox could not be read")] * len(group)

    def _fetched(self, batch: Sequence[Item]) -> list[Item]:
        wanted = [item.remote for item in batch if isinstance(item.remote, Wanted)]
        return [
            Item("", None, stored)
            for _, group in groupby(wanted, key=lambda each: each.entry.folder.mailbox)
            for stored in self._contents(list(group))
        ]

    async def read(self, wanted: Sequence[Wanted]) -> dict[Wanted, ReadMessage]:
        """Read the messages, and note their ids in the ledgers. Unreadable ones are left out."""
        in_order = sorted(wanted, key=lambda each: each.entry.folder.mailbox.user)
        items = [Item("", None, remote=each) for each in in_order]
        reading, found = ReadOptions(self._services.store.hash_key, self._services.settings()), {}
        with closing(read_batches(items, reading, self._fetched)) as batches:
            for each, (_, read) in zip(in_order, chain.from_iterable(batches), strict=True):
                if isinstance(read, NotMail):
                    self.skip(each, str(read))
                    continue
                mail, features = await as_first_seen(
                    self._services, read.mail, read.features, each.account.model, is_fresh=False
                )
                each.note_id(mail.id)  # a copy that was rewritten gets the id that it had before
                found[each] = ReadMessage(mail, features, read.time)
        return found
