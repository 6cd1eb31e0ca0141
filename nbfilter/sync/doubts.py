"""Leave out what the model shows to be wrongly sorted. Raises StoreUnavailable.

A careless user keeps spam or junks good mail, and then that side of their mailbox is doubted. A
single message that the model gets wrong is its most useful lesson, so that raises no doubt.

A folder may pass for filed good mail and hold mostly spam, since no list of names is complete. It
is screened on a sample, without the lessons from folders of that name, which would vouch for it.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nbfilter.classifier.lessons.doubts import CLEARLY_HAM
from nbfilter.classifier.lessons.lesson import Label, in_force, is_from_mailbox
from nbfilter.engine.gate.verdict import model_verdict
from nbfilter.engine.learning.mailboxes import FEWEST_SPAM, SAMPLE_SIZE, FolderScreen, can_screen
from nbfilter.engine.services import Services
from nbfilter.sources.batches import ReadMessage
from nbfilter.sources.folder_roles import is_for_rescued_mail
from nbfilter.sources.mailboxes.mailbox import Folder, MailboxEntry
from nbfilter.store import SITE
from nbfilter.sync.account import Account, Fetcher, Wanted
from nbfilter.sync.choosing import Choice

_EXPERIENCED = 100
"""Lessons of each label. What a smaller model has passed is screened again once it doubles."""


class _Limit(NamedTuple):
    """How many of a mailbox's messages the model must contradict, and which share of them."""

    messages: int
    share: float


# A new campaign that passes for ham may well fill a user's Junk for a day, so its limit is higher.
_CARELESS: dict[Label, _Limit] = {"ham": _Limit(5, 0.25), "spam": _Limit(15, 0.5)}


def _may_be_doubted(account: Account, entry: MailboxEntry, label: Label) -> bool:
    """False for what an earlier run learned, and for ham that was answered, flagged or rescued."""
    seen = account.ledger.seen[entry.key]
    is_vouched_for = entry.flags.answered_or_flagged or (seen.tagged and not seen.in_shadow)
    return not (account.mail_id(entry) in account.earlier or (label == "ham" and is_vouched_for))


@dataclass(slots=True)
class Doubts:
    careless: set[tuple[str, Label]] = field(default_factory=set)
    """Users, with the label that is not believed."""
    _scored: Counter[tuple[Account, Label]] = field(default_factory=Counter)
    _contradicted: Counter[tuple[Account, Label]] = field(default_factory=Counter)

    async def examine(
        self, services: Services, new: Sequence[tuple[Label, Wanted, ReadMessage]]
    ) -> None:
        """Score new messages before they are taught, and note in the ledgers what is doubted."""
        for label, (account, entry), found in new:
            if _may_be_doubted(account, entry, label):
                verdict = await model_verdict(
                    services, found.mail, found.features, domain=account.domain
                )
                if verdict.verdict != "untrained":
                    looks_wrong = {
                        "ham": verdict.verdict == "spam",
                        "spam": verdict.score < CLEARLY_HAM,
                    }
                    self._scored[account, label] += 1
                    self._contradicted[account, label] += looks_wrong[label]
        for (account, label), scored in self._scored.items():
            limit = _CARELESS[label]
            if self._contradicted[account, label] >= max(limit.messages, limit.share * scored):
                self._doubt(account, label)

    def _doubt(self, account: Account, label: Label) -> None:
        """Doubt all that is new in the mailbox under this label. Later mail is examined afresh."""
        for entry, its_label in account.sightings:
            if its_label == label and _may_be_doubted(account, entry, label):
                account.ledger.seen[entry.key].doubted = True
                self.careless.add((entry.folder.mailbox.user, label))


class _Suspect(NamedTuple):
    account: Account
    folder: Folder
    entries: list[MailboxEntry]

    def sample(self) -> list[MailboxEntry]:
        """Keys are hashes, so this is a fair sample, and changes only as the folder does."""
        return heapq.nsmallest(SAMPLE_SIZE, self.entries, key=lambda entry: entry.key)

    def is_due(self, experience: int) -> bool:
        """Whether most of the sample has not yet passed a model about as good as today's."""
        seen, sample = self.account.ledger.seen, self.sample()
        passed = sum(2 * seen[entry.key].screened_with > experience for entry in sample)
        return len(sample) >= FEWEST_SPAM and 2 * passed <= len(sample)

    def taught_ids(self) -> set[str]:
        return set(map(self.account.mail_id, self.entries)) & self.account.ledger.lessons.keys()


def _suspects(accounts: Sequence[Account], choice: Choice) -> Iterator[_Suspect]:
    """The folders that teach or are about to, and those that this run has left out so far."""
    keys = {each.entry.key for each in choice["ham"] if each.entry}
    for account in accounts:
        folders: defaultdict[Folder, list[MailboxEntry]] = defaultdict(list)
        for entry, _ in account.sightings:
            if entry.folder.role == "filed" and entry.key not in account.unreadable:
                folders[entry.folder].append(entry)
        for folder, entries in folders.items():
            suspect = _Suspect(account, folder, entries)
            teaches = suspect.taught_ids() or any(entry.key in keys for entry in entries)
            if (teaches or folder in account.spam_folders) and not is_for_rescued_mail(folder.name):
                yield suspect


async def _screen_namesakes(
    services: Services, fetcher: Fetcher, namesakes: Sequence[_Suspect], experience: int
) -> None:
    store = services.store
    mail_ids = sorted({mail_id for each in namesakes for mail_id in each.taught_ids()})
    size = await store.size(SITE)
    if not can_screen(size.ham - len(mail_ids), size.spam):
        return
    counted = [
        in_force(each.lessons) for each in (await store.records_by_id(SITE, mail_ids)).values()
    ]
    folder_screen = FolderScreen(
        services, [each for each in counted if each and is_from_mailbox(each)]
    )
    for suspect in namesakes:
        account, folder, _ = suspect
        entries = suspect.sample()
        found = await fetcher.read(
            [Wanted(account, entry) for entry in entries if not entry.flags.answered_or_flagged]
        )
        features = [each.features for each in found.values()]
        sample = await folder_screen.sample(features, len(entries))
        if sample.is_mostly_spam:
            account.spam_folders[folder] = sample
        else:
            account.spam_folders.pop(folder, None)
            for entry in entries:
                account.ledger.seen[entry.key].screened_with = experience


async def screen(
    services: Services, fetcher: Fetcher, accounts: Sequence[Account], choice: Choice
) -> bool:
    """Bring the accounts' `spam_folders` up to date, and say whether any folder was due.

    What has passed is noted in the ledgers.
    """
    size = await services.store.size(SITE)
    experience = min(size.ham, size.spam, _EXPERIENCED)
    by_name: defaultdict[str, list[_Suspect]] = defaultdict(list)
    for suspect in _suspects(accounts, choice):
        if suspect.is_due(experience):
            by_name[suspect.folder.name].append(suspect)
    for namesakes in by_name.values():
        await _screen_namesakes(services, fetcher, namesakes, experience)
    return bool(by_name)
