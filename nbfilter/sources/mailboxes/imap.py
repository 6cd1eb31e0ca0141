"""All of a user's own folders on an IMAP server."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from imapclient import IMAPClient

from nbfilter.errors import BadInput
from nbfilter.sources.folder_names import decoded
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.imap.connection import FolderRefused, ImapSession, Reply
from nbfilter.sources.item import InMemory, Missing, Stored
from nbfilter.sources.mailboxes.mailbox import (
    HEADER_BYTES,
    JUNK_KEYWORDS,
    Flags,
    Folder,
    Hashes,
    MailboxEntry,
    Warn,
    digest,
    fingerprint,
)

_LISTING = ("FLAGS", "INTERNALDATE", "RFC822.SIZE")
_CANNOT_BE_OPENED = frozenset(("\\noselect", "\\nonexistent"))


def _text(name: bytes | str) -> str:
    return name.decode(errors="surrogateescape") if isinstance(name, bytes) else name


def _lower_case(flags: Sequence[bytes]) -> set[str]:
    return {
        str(flag.decode("latin-1") if isinstance(flag, bytes) else flag).lower() for flag in flags
    }


def _entry(folder: Folder, validity: int, uid: int, reply: Reply) -> MailboxEntry | None:
    names = _lower_case(reply.get(b"FLAGS", ()))
    if "\\draft" in names:
        return None
    answered, is_junk = "\\answered" in names, not JUNK_KEYWORDS.isdisjoint(names)
    flags = Flags("\\seen" in names, answered or "\\flagged" in names, is_junk, answered)
    arrived, size = int(reply[b"INTERNALDATE"].timestamp()), reply.get(b"RFC822.SIZE", 0)
    place = f"{folder.mailbox.user} {folder.name} {validity} {uid}"

    def hashes(when: int) -> Hashes:
        return Hashes(digest(f"{place} {when} {size}"), fingerprint(when, size))

    # Release 1.1 read the times of the other season as off by the shift of daylight saving.
    shift = time.timezone - time.altzone
    former = (hashes(arrived - shift), hashes(arrived + shift)) if shift else ()
    return MailboxEntry(
        folder, str(uid), *hashes(arrived), arrived, size, flags, digest(place), former
    )


def _headers(session: ImapSession, uids: Sequence[int]) -> dict[int, Stored]:
    key = b"BODY[HEADER]<0>"
    return {
        uid: reply if isinstance(reply, Missing) else InMemory(reply[key])
        for uid, reply in session.fetch(uids, [f"BODY.PEEK[HEADER]<0.{HEADER_BYTES}>"], key)
    }


class ImapMailbox:
    needs_login = True

    def __init__(
        self, user: str, connect: Callable[[str], IMAPClient], roles: FolderRoles, max_bytes: int
    ) -> None:
        self.user, self._connect, self._roles, self._max_bytes = user, connect, roles, max_bytes
        self._open_session: ImapSession | None = None
        self._listed: dict[str, tuple[str, int]] = {}
        """For each folder, the server's name for it and its UIDVALIDITY."""
        self.folders: dict[str, Folder] = {}
        self._marked_as_junk: set[str] = set()

    def _client(self) -> IMAPClient:
        client = self._connect(self.user)
        client.normalise_times = False  # it would give every time today's offset from UTC
        client.folder_encode = False  # one name that it cannot decode would fail the whole list
        return client

    def _session(self) -> ImapSession:
        if not self._open_session:
            self._open_session = ImapSession(self.user, self._client, self._max_bytes)
        return self._open_session

    def _folders(self, session: ImapSession) -> Iterator[tuple[Folder, str]]:
        """With the server's name for each. What others share with the user is left to them."""
        with session.errors():
            listed = session.client.list_folders()
            spaces = (
                session.client.namespace() if session.client.has_capability("NAMESPACE") else ()
            )
        not_personal = spaces[1:]  # other users' and shared namespaces, RFC 2342
        foreign = tuple(
            _text(prefix) for space in not_personal for prefix, _ in space or () if prefix
        )
        for flags, separator, name in listed:
            uses, name = _lower_case(flags), _text(name)
            levels = [*map(decoded, name.split(separator.decode()) if separator else [name])]
            as_prefix = name + (separator or b"").decode()
            if _CANNOT_BE_OPENED.isdisjoint(uses) and not as_prefix.startswith(foreign):
                folder = Folder(self, "/".join(levels), self._roles.of(levels, uses))
                if "\\junk" in uses:
                    self._marked_as_junk.add(folder.name)
                yield folder, name

    def _uids(self, session: ImapSession, folder: Folder) -> list[int]:
        """Those to list of the folder that is open."""
        return session.uids()

    def entries(self, warn: Warn) -> Iterator[MailboxEntry]:
        session = self._session()
        for folder, name in self._folders(session):
            try:
                validity = session.select(name)
            except FolderRefused as error:
                if folder.role == "inbox":
                    raise
                warn(f"{error} ({folder.name})")
                continue
            self.folders[folder.name], self._listed[folder.name] = folder, (name, validity)
            for uid, reply in session.fetch(self._uids(session, folder), _LISTING, b"INTERNALDATE"):
                if not isinstance(reply, Missing) and (
                    entry := _entry(folder, validity, uid, reply)
                ):
                    yield entry

    def _fetched(
        self,
        entries: Sequence[MailboxEntry],
        fetch: Callable[[ImapSession, list[int]], dict[int, Stored]],
    ) -> list[Stored]:
        session, found = self._session(), dict[int, Stored]()
        in_order = sorted(entries, key=lambda entry: entry.folder.name)
        for folder, group in groupby(in_order, key=lambda entry: entry.folder.name):
            keys = {int(entry.place): entry.key for entry in group}
            name, validity = self._listed[folder]
            if session.select(name) != validity:
                raise BadInput(f"{self.user}: {folder} was replaced meanwhile: run this again")
            found |= {keys[uid]: stored for uid, stored in fetch(session, list(keys)).items()}
        return [found[entry.key] for entry in entries]

    def headers(self, entries: Sequence[MailboxEntry]) -> list[Stored]:
        return self._fetched(entries, _headers)

    def contents(self, entries: Sequence[MailboxEntry]) -> list[Stored]:
        return self._fetched(entries, ImapSession.contents)

    def name_of(self, entry: MailboxEntry) -> str:
        return f"{self.user}/{entry.folder.name};UID={entry.place}"

    def close(self) -> None:
        if self._open_session:
            self._open_session.close()
            self._open_session = None
