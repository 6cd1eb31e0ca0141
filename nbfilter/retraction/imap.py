"""Move mail on an IMAP server, which may be Dovecot's own on pipes. Raises BadInput."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from imapclient import DELETED, imap_utf7
from imapclient.datetime_util import format_criteria_date
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

from nbfilter.retraction.mailbox import Changed, NotMoved, best_junk, junk_names
from nbfilter.sources.imap.connection import ImapSession
from nbfilter.sources.mailboxes.imap import ImapMailbox
from nbfilter.sources.mailboxes.mailbox import Folder, MailboxEntry, Warn

_NEWEST = 100
"""A client may store a message with an earlier date, so a folder's last ones count as recent."""
_MAX_STAMPS = 100
"""RFC 7162, section 4, asks for commands of at most 8,192 bytes."""


class MovableImap(ImapMailbox):
    fires_sieve = True
    _since = datetime.min
    _stamps: Collection[str] = ()

    def _uids(self, session: ImapSession, folder: Folder) -> list[int]:
        if folder.role == "sent":
            return []
        day = format_criteria_date(self._since).decode()
        criteria = f"OR SINCE {day} {max(session.count - _NEWEST, 1)}:{session.count}"
        if 0 < len(self._stamps) <= _MAX_STAMPS:
            criteria += " OR" * (len(self._stamps) - 1)
            criteria += "".join(f" HEADER X-NBFilter {mail_id}" for mail_id in self._stamps)
        return session.uids(criteria)

    def recent(self, since: int, stamps: Collection[str], warn: Warn) -> list[MailboxEntry]:
        # SINCE goes by the day in a time zone that we do not know.
        self._since, self._stamps = datetime.fromtimestamp(since, UTC) - timedelta(days=1), stamps
        return list(self.entries(warn))

    def _create(self, name: str) -> None:
        session = self._session()
        with session.errors():
            client = session.client
            personal = client.namespace().personal if client.has_capability("NAMESPACE") else None
            prefix, separator = personal[0] if personal else ("", None)
            prefix = prefix.decode() if isinstance(prefix, bytes) else prefix
            path = prefix + imap_utf7.encode(name.replace("/", separator or "/")).decode()
            client.create_folder(path)
            client.subscribe_folder(path)
        for folder, path in self._folders(session):
            if folder.name not in self.folders:
                self.folders[folder.name], self._listed[folder.name] = folder, (path, 0)

    def junk(self) -> str:
        names = junk_names(self._roles)
        preferred = [*sorted(self._marked_as_junk), *names]
        if not best_junk(self.folders.values(), preferred):
            self._create(names[0])
        if not (junk := best_junk(self.folders.values(), preferred)):
            raise NotMoved(f"{self.user}: the server does not show the new folder {names[0]}")
        return junk

    def _open_folder_of(self, entry: MailboxEntry) -> ImapSession:
        """Raises Changed unless the message is there, and was not read or answered meanwhile."""
        session, (name, validity) = self._session(), self._listed[entry.folder.name]
        criteria = ["UID", entry.place]
        criteria += [] if entry.flags.seen else ["UNSEEN"]
        criteria += [] if entry.flags.answered else ["UNANSWERED"]
        is_same_folder = session.select(name, to_change=True) == validity
        with session.errors():
            if not (is_same_folder and session.client.search(criteria)):
                raise Changed(f"{self.name_of(entry)} keeps changing")
        return session

    def _remove(self, session: ImapSession, uid: int) -> None:
        """A plain EXPUNGE would take all that the user has marked as deleted (RFC 4315, 2.1)."""
        with session.errors():
            session.client.add_flags([uid], [DELETED], silent=True)
            if session.client.has_capability("UIDPLUS"):
                session.client.uid_expunge([uid])

    def move(self, entry: MailboxEntry, folder: str) -> None:
        session, uid = self._open_folder_of(entry), int(entry.place)
        client, (destination, _) = session.client, self._listed[folder]
        with session.errors():
            has_move = client.has_capability("MOVE")
            try:
                (client.move if has_move else client.copy)([uid], destination)
            except IMAPClientAbortError:
                raise
            except IMAPClientError as error:
                raise NotMoved(f"{self.name_of(entry)}: {error}") from error
        if not has_move:
            self._remove(session, uid)

    def end_move(self, entry: MailboxEntry) -> None:
        self._remove(self._open_folder_of(entry), int(entry.place))
