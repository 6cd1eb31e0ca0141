"""A mailbox in which mail can be moved, and how to find given messages in it. Raises BadInput.

A sender chooses the headers, so they only say which messages are worth reading. A message is a copy
if all of it has the id that we gave it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from nbfilter.classifier.features import Features
from nbfilter.engine.learning.receipts import as_first_seen
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput, NotMail, OverCap
from nbfilter.helpers.reader import read_capped
from nbfilter.mail.identity import CONTENT_DIGITS, Identity
from nbfilter.mail.saved import as_received
from nbfilter.mail.stamp import MAY_HAVE_BEEN_ADDED, STAMP_ID
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.item import Stored
from nbfilter.sources.mailboxes.mailbox import HEADER_BYTES, Folder, Mailbox, MailboxEntry, Warn

_CLOCK_SLACK_SECONDS = 3600
"""How far the mail store's clock may be behind ours."""
_HEADERS_AT_ONCE = 200


class NotMoved(BadInput):
    """The message is certainly still where it was."""


class Changed(NotMoved):
    """Its user has just moved or flagged the message."""


class Movable(Mailbox, Protocol):
    @property
    def fires_sieve(self) -> bool:
        """Whether the server may report a move as the user's."""

    @property
    def folders(self) -> Mapping[str, Folder]:
        """By name, those that `recent` has met."""

    def recent(self, since: int, stamps: Collection[str], warn: Warn) -> list[MailboxEntry]:
        """At least what was stored from `since` on, outside Sent.

        If there are `stamps`, it is a quick look for mail that has one of these ids in its header.
        """

    def junk(self) -> str:
        """The name of the Junk folder, which is made if there is none."""

    def move(self, entry: MailboxEntry, folder: str) -> None:
        """Flags and keywords stay. After any error but NotMoved, it may have been moved."""

    def end_move(self, entry: MailboxEntry) -> None:
        """Take away an original that an interrupted move has copied already."""


def junk_names(roles: FolderRoles) -> list[str]:
    """In order of preference. A new folder gets the first."""
    return [*roles.junk, "Junk"]


def best_junk(folders: Collection[Folder], preferred: Sequence[str]) -> str | None:
    names = {each.name.casefold(): each.name for each in folders if each.role == "junk"}
    choices = [
        name for each in map(str.casefold, preferred) for name in (each, f"inbox/{each}")
    ] + sorted(names)
    return next((names[name] for name in choices if name in names), None)


class Found(NamedTuple):
    entry: MailboxEntry
    copy_id: str
    """What it hashes to."""


class Finder:
    def __init__(self, services: Services, mailbox: Movable, warn: Warn) -> None:
        self._services, self._mailbox, self._warn = services, mailbox, warn
        self._looked_at: set[str] = set()

    def _read(self, entry: MailboxEntry, stored: Stored) -> bytes:
        """Raises NotMail, or Changed."""
        try:
            return as_received(stored.read())
        except FileNotFoundError as error:
            raise Changed(f"{self._mailbox.name_of(entry)} keeps changing") from error
        except OSError as error:
            self._warn(f"cannot read {self._mailbox.name_of(entry)}: {error.strerror}")
            raise NotMail from error

    def _hinted(
        self, entries: Sequence[MailboxEntry], wanted: Collection[str]
    ) -> Iterator[tuple[MailboxEntry, list[str]]]:
        """Entries with the ids that their headers suggest, by a stamp or by how the id ends."""
        by_sending = defaultdict(list)
        for mail_id in wanted:
            by_sending[mail_id[CONTENT_DIGITS:]].append(mail_id)
        for start in range(0, len(entries), _HEADERS_AT_ONCE):
            some = entries[start : start + _HEADERS_AT_ONCE]
            for entry, stored in zip(some, self._mailbox.headers(some), strict=True):
                try:
                    header = self._read(entry, stored)
                except NotMail:
                    continue
                hints = [
                    each for each in map(bytes.decode, STAMP_ID.findall(header)) if each in wanted
                ]
                for sending in map(Identity(header, str).sending_digits, MAY_HAVE_BEEN_ADDED):
                    hints += by_sending.get(sending, ())
                is_cut = len(header) >= HEADER_BYTES and b"\n\n" not in header.replace(b"\r", b"")
                if hints or is_cut:
                    yield entry, list(dict.fromkeys(hints))

    async def _proven(self, entry: MailboxEntry, hints: Sequence[str]) -> tuple[str, str]:
        """The id under which the message passed us, and the id that it has now."""
        services = self._services
        (stored,) = self._mailbox.contents([entry])
        mail = read_capped(self._read(entry, stored), services.settings())
        if mail.id in hints:
            return mail.id, mail.id
        features, claiming = (
            Features.of(mail, services.store.hash_key),
            replace(mail, claimed_ids=(*hints,)),
        )
        seen, _ = await as_first_seen(services, claiming, features, None, is_fresh=False)
        return seen.id, mail.id

    async def find(self, wanted: Mapping[str, int], is_expected: bool) -> dict[str, list[Found]]:
        """The copies of each id in `wanted`, which says when it passed us. Raises Changed.

        If each `is_expected` here, our stamp mostly finds them all, and no other header is fetched.
        """
        found: dict[str, list[Found]] = defaultdict(list)
        if not wanted:
            return found
        since = max(min(wanted.values()) - _CLOCK_SLACK_SECONDS, 0)
        for stamps in (wanted, ()) if is_expected else ((),):
            entries = self._mailbox.recent(since, stamps, self._warn)
            fresh = [each for each in entries if self._mailbox.name_of(each) not in self._looked_at]
            self._looked_at.update(map(self._mailbox.name_of, fresh))
            for entry, hints in self._hinted(fresh, wanted):
                try:
                    mail_id, copy_id = await self._proven(entry, hints)
                except (NotMail, OverCap) as error:
                    if hints and str(error):
                        self._warn(f"cannot read {self._mailbox.name_of(entry)}: {error}")
                    continue
                if mail_id in wanted:
                    found[mail_id].append(Found(entry, copy_id))
            if len(found) == len(wanted):
                break
        return found
