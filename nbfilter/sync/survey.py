"""Look through users' mailboxes, and read the headers of what they may teach.

It is one pass over a mailbox of any size, which keeps only the entries that may matter. A header
tells whether nbfilter itself called the message spam, since our own verdict must teach nothing.
Raises BadInput if a mailbox cannot be read.
"""

import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, get_args

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.classifier.scoring.verdict import log_odds
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.correspondents import MAX_SENT_MESSAGES
from nbfilter.engine.services import Services
from nbfilter.errors import NotMail
from nbfilter.mail.other_filter import other_verdict
from nbfilter.mail.parse.headers import first, split_fields
from nbfilter.settings.schema import Settings
from nbfilter.sources.mailboxes.mailbox import Folder, Mailbox, MailboxEntry
from nbfilter.store.users.ledgers import KnownMessage
from nbfilter.sync.account import Account, Fetcher, Sighting, Wanted
from nbfilter.sync.choosing import (
    LABELS,
    TEACHING_ROLES,
    Reason,
    may_be_filed_by_our_tag,
    reason_for,
    speaks_against,
)

_OUR_STATUS = re.compile(rb"Yes, score=\S+ required=\S+")
"""SpamAssassin and Amavis go on with their tests."""

_LOOKED_AT_FOR_ONE = 10
"""How many messages are looked at for each that is wanted: most of Junk may be our own doing."""
_READ_AT_ONCE = 200


def is_tagged(header: bytes, may_be_ours: bool, settings: Settings) -> bool:
    """`may_be_ours` says that the model may have been trained when the message arrived.

    A server that asks us as it would SpamAssassin or Rspamd may write our verdict in their words.
    """
    fields, _ = split_fields(header)
    if stamp := first(fields, "x-nbfilter"):
        return stamp.lower().startswith(b"spam")
    if not (may_be_ours and (settings.spamd or settings.rspamd)):
        return False
    with suppress(ValueError):  # Exim's usual header, which has one decimal
        return float(first(fields, "x-spam_score")) >= round(log_odds(settings.spam_at), 1)
    return other_verdict(header) == "spam"


def _stamped_id(header: bytes) -> str:
    fields, _ = split_fields(header)
    return first(fields, "x-nbfilter").rpartition(b"id=")[2].decode("latin-1")


def _was_in_shadow(header: bytes, settings: Settings) -> bool:
    """Whether our verdict of spam on this message was given in shadow mode, where nobody saw it.

    The mode may have changed since, so the header decides. Only if that could be ours as well as
    another filter's does today's setting.
    """
    fields, _ = split_fields(header)
    if _OUR_STATUS.fullmatch(first(fields, "x-spam-status")):
        return False
    is_stamp_alone = first(fields, "x-nbfilter") and other_verdict(header) != "spam"
    return bool(is_stamp_alone) or settings.shadow


@dataclass(slots=True)
class Census:
    """What the mailboxes hold."""

    mailboxes: int = 0
    reasons: Counter[Reason] = field(default_factory=Counter)
    folders: Counter[Folder] = field(default_factory=Counter)
    """How many messages each has."""
    filed: Counter[Folder] = field(default_factory=Counter)
    """How many of them count as FILED."""
    sent_messages: int = 0
    """Sent messages whose correspondents were noted."""

    def count(self, folder: Folder, reason: Reason, messages: int = 1) -> None:
        self.reasons[reason] += messages
        if reason is Reason.FILED:
            self.filed[folder] += messages

    def recount(self, folder: Folder, old: Reason, new: Reason, messages: int = 1) -> None:
        self.count(folder, old, -messages)
        self.count(folder, new, messages)


class _Listing(NamedTuple):
    newest: dict[Label, list[MailboxEntry]]
    followed: list[MailboxEntry]
    """Those that are, or by their fingerprint or origin may be, the message of a lesson."""
    sent: list[MailboxEntry]


class _Newest:
    def __init__(self, most: int) -> None:
        self._most, self._numbers = most, count()
        self._heap: list[tuple[int, int, int, MailboxEntry]] = []

    def add(self, entry: MailboxEntry) -> None:
        push = heapq.heappush if len(self._heap) < self._most else heapq.heappushpop
        push(self._heap, (entry.arrived, entry.key, next(self._numbers), entry))

    def in_order(self) -> list[MailboxEntry]:
        return [entry for *_, entry in sorted(self._heap, reverse=True)]


def _may_have_moved_here(entry: MailboxEntry, labels_by_fingerprint: dict[int, Label]) -> bool:
    """Whether it is like a lesson's message, in a place that may change the lesson."""
    for fingerprint in [entry.fingerprint, *(each.fingerprint for each in entry.former)]:
        if label := labels_by_fingerprint.get(fingerprint):
            return entry.folder.role == "filed" or speaks_against(entry, label)
    return False


def _list_mailbox(
    entries: Iterable[MailboxEntry], account: Account, most: int, now: int, census: Census
) -> _Listing:
    """Keep the `most` newest of each label, and count everything in the `census`."""
    newest = {label: _Newest(most) for label in get_args(Label)}
    lessons, followed, sent = account.ledger.lessons, [], _Newest(MAX_SENT_MESSAGES)
    labels_by_fingerprint = {taught.fingerprint: taught.label for taught in lessons.values()}
    origins, seen = {taught.origin for taught in lessons.values()}, account.ledger.seen
    for entry in entries:
        for former in entry.former:
            if former.key in seen:
                seen[entry.key] = seen.pop(former.key)
        reason = reason_for(entry, now)
        census.count(entry.folder, reason)
        census.folders[entry.folder] += 1
        if label := LABELS.get(reason):
            newest[label].add(entry)
        elif entry.folder.role == "sent":
            sent.add(entry)
        if (
            account.mail_id(entry) in lessons
            or _may_have_moved_here(entry, labels_by_fingerprint)
            or (entry.origin in origins and entry.folder.role in TEACHING_ROLES)
        ):
            followed.append(entry)
    return _Listing(
        {label: newest[label].in_order() for label in newest}, followed, sent.in_order()
    )


def _needs_header(seen: KnownMessage | None) -> bool:
    return not seen or (seen.tagged and seen.in_shadow is None)


@dataclass(slots=True, kw_only=True)
class Surveyor:
    services: Services
    most: int
    """How many messages of each label a mailbox may offer."""
    now: int
    notes_correspondents: bool
    fetcher: Fetcher
    warn: Callable[[str], None]
    census: Census
    _keys_in_sight: set[int] = field(default_factory=set)
    """The keys of the entries met so far in the current user's mailboxes."""

    def _headers(
        self, account: Account, mailbox: Mailbox, entries: Sequence[MailboxEntry]
    ) -> Iterator[tuple[MailboxEntry, bytes]]:
        for entry, stored in zip(entries, mailbox.headers(entries), strict=True):
            try:
                yield entry, stored.read()
            except OSError as error:
                self.fetcher.skip(Wanted(account, entry), error.strerror or str(error))
            except NotMail as error:
                self.fetcher.skip(Wanted(account, entry), str(error))

    def _sightings(
        self, account: Account, mailbox: Mailbox, entries: Sequence[MailboxEntry]
    ) -> Iterator[Sighting]:
        ledger, settings = account.ledger, self.services.settings()
        for start in range(0, len(entries), _READ_AT_ONCE):
            some = entries[start : start + _READ_AT_ONCE]
            self._keys_in_sight.update(entry.key for entry in some)
            unknown = [entry for entry in some if _needs_header(ledger.seen.get(entry.key))]
            for entry, header in self._headers(account, mailbox, unknown):
                may_be_ours = entry.arrived >= (ledger.untrained_at or 0)
                known = KnownMessage(is_tagged(header, may_be_ours, settings))
                known = ledger.seen.setdefault(entry.key, known)
                known.in_shadow = known.tagged and _was_in_shadow(header, settings)
                known.is_retracted = known.tagged and _stamped_id(header) in account.moves
            for entry in some:
                if seen := ledger.seen.get(entry.key):
                    in_shadow = bool(seen.in_shadow)
                    if seen.tagged and not in_shadow and entry.folder.role == "junk":
                        ledger.files_spam |= not seen.is_retracted
                    is_ours = seen.tagged and may_be_filed_by_our_tag(
                        entry, ledger.files_spam, in_shadow
                    )
                    label = None if is_ours else LABELS.get(reason_for(entry, self.now))
                    yield Sighting(entry, label)

    def _offered(self, sightings: Iterable[Sighting]) -> list[Sighting]:
        """The first that have a label. Our own spam in a filed folder stays, to screen that by."""
        offered: list[Sighting] = []
        labelled = 0
        for sighting in sightings:
            entry, label = sighting
            if label or entry.folder.role == "filed":
                offered.append(sighting)
            if not label:
                self.census.recount(entry.folder, reason_for(entry, self.now), Reason.OUR_VERDICT)
            labelled += bool(label)
            if labelled == self.most:
                break
        return offered

    async def _note_sent(
        self, account: Account, mailbox: Mailbox, sent: Sequence[MailboxEntry]
    ) -> None:
        headers = self._headers(account, mailbox, sent)
        self.census.sent_messages += await correspondents.note_sent_folder(
            self.services, mailbox.user, [(header, entry.arrived) for entry, header in headers]
        )

    async def survey(self, account: Account) -> None:
        """Fill in the account's sightings. Raises BadInput if a mailbox cannot be read."""
        found: list[Sighting] = []
        followed: list[Sighting] = []
        self._keys_in_sight.clear()
        sent_since = math.inf
        if self.notes_correspondents:
            user = account.mailboxes[0].user
            sent_since = await correspondents.wanted_since(self.services, user)
        for mailbox in account.mailboxes:
            with closing(mailbox):
                entries, most = mailbox.entries(self.warn), self.most * _LOOKED_AT_FOR_ONE
                listing = _list_mailbox(entries, account, most, self.now, self.census)
                for label in ("spam", "ham"):  # Junk shows whether delivery files our spam
                    found += self._offered(self._sightings(account, mailbox, listing.newest[label]))
                followed += self._sightings(account, mailbox, listing.followed)
                sent = [entry for entry in listing.sent if entry.arrived >= sent_since]
                await self._note_sent(account, mailbox, sent)
            self.census.mailboxes += 1
        unknown = [Wanted(account, entry) for entry, _ in followed if not account.mail_id(entry)]
        for start in range(0, len(unknown), _READ_AT_ONCE):
            await self.fetcher.read(unknown[start : start + _READ_AT_ONCE])  # for their ids
        self._tidy_ledger(account, followed)
        lessons = account.ledger.lessons
        origins = {taught.origin for taught in lessons.values()}
        found += [
            each
            for each in followed
            if account.mail_id(each.entry) in lessons or each.entry.origin in origins
        ]
        account.sightings = list(dict.fromkeys(found))

    def _tidy_ledger(self, account: Account, followed: Sequence[Sighting]) -> None:
        """Drop from the ledger what is out of sight."""
        ledger = account.ledger
        ledger.seen = {key: seen for key, seen in ledger.seen.items() if key in self._keys_in_sight}
        ledger.reported &= {seen.mail_id for seen in ledger.seen.values()}
        for entry, _ in followed:  # it differs if the mailbox is now reached in another way
            if taught := ledger.lessons.get(account.mail_id(entry)):
                taught.fingerprint, taught.origin = entry.fingerprint, entry.origin
