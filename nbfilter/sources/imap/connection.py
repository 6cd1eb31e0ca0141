"""A connection to an IMAP server, over verified TLS, for folders of any size.

Raises BadInput, except where a function says otherwise.
"""

import re
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

from nbfilter.errors import BadInput
from nbfilter.sources.item import InMemory, Missing, Stored, too_large

_TIMEOUT_SECONDS = 120
_STARTTLS_PORT, _TLS_PORT, _HIGHEST_PORT = 143, 993, 65535
# All after the first slash is the folder: "#" and "?" are usual in the names of folders.
_URL = re.compile(
    r"(?P<scheme>imaps?)://(?P<user>[^/]+)@(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<host>[\w.-]+))"
    r"(?::(?P<port>[0-9]{0,5}))?(?:/(?P<folder>.*))?",
    re.IGNORECASE,
)
_NEEDS_NO_QUOTING = re.compile(r"[\w.@+/=!#$&'^`|~-]+", re.ASCII)

UIDS_A_SEARCH = 10_000
"""A search is answered in one line, and imaplib refuses a line of more than a megabyte."""
_UIDS_A_COMMAND = 500
"""RFC 7162, section 4, asks for commands of at most 8,192 bytes."""
_TRIES_FOR_ONE = 2
_MAX_FAILURES_IN_A_ROW = 100
"""Each costs a login, and so many say that the server is at fault, not a message."""
_GONE = Missing("it was deleted meanwhile")

Reply = dict[bytes, Any]


class Secret(NamedTuple):
    text: str
    is_token: bool = False
    """An OAuth access token, not a password."""


class ImapAddress(NamedTuple):
    host: str
    port: int
    uses_starttls: bool
    user: str
    folder: str


def is_imap(source: str) -> bool:
    return source.lower().startswith(("imap://", "imaps://"))


def address_of(url: str) -> ImapAddress:
    """Raises BadInput, which does not repeat the URL: a password could be in it."""
    parts = _URL.fullmatch(url)
    if not parts or int(parts["port"] or 0) > _HIGHEST_PORT:
        raise BadInput("an IMAP source is imaps://USER@HOST[:PORT]/FOLDER")
    if ":" in parts["user"]:
        raise BadInput("put the IMAP password in NBFILTER_IMAP_PASSWORD, not in the URL")
    uses_starttls = parts["scheme"].lower() == "imap"
    return ImapAddress(
        (parts["host"] or parts["ipv6"]).lower(),
        int(parts["port"] or (_STARTTLS_PORT if uses_starttls else _TLS_PORT)),
        uses_starttls,
        unquote(parts["user"]),
        unquote(parts["folder"] or "INBOX"),
    )


def _authenticate(client: IMAPClient, mechanism: str, response: str) -> None:
    if not client.has_capability(f"AUTH={mechanism}"):
        raise IMAPClientError(f"this login needs AUTH={mechanism}, which the server does not offer")
    # A second challenge only describes a failure, and takes an empty answer.
    answers = iter([response.encode(errors="surrogateescape")])
    client.sasl_login(mechanism, lambda _challenge: next(answers, b""))


def _log_in(client: IMAPClient, user: str, secret: Secret, acting_as: str) -> None:
    if acting_as:  # the authorization identity of RFC 4616
        _authenticate(client, "PLAIN", f"{acting_as}\0{user}\0{secret.text}")
    elif secret.is_token:
        _authenticate(client, "XOAUTH2", f"user={user}\1auth=Bearer {secret.text}\1\1")
    elif _NEEDS_NO_QUOTING.fullmatch(user) and secret.text.isascii() and secret.text.isprintable():
        client.login(user, secret.text)
    else:  # LOGIN takes ASCII alone, and PLAIN takes UTF-8 (RFC 4616)
        _authenticate(client, "PLAIN", f"\0{user}\0{secret.text}")


def connect(address: ImapAddress, secret: Secret, acting_as: str = "") -> IMAPClient:
    """A master user names the user they are `acting_as`. Raises OSError or IMAPClientError."""
    context = ssl.create_default_context()
    client = IMAPClient(
        address.host,
        address.port,
        ssl=not address.uses_starttls,
        ssl_context=context,
        timeout=_TIMEOUT_SECONDS,
    )
    # The library sends a search in two pieces, and the second would wait 40 ms for an ACK.
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if address.uses_starttls:
        client.starttls(context)
    _log_in(client, address.user, secret, acting_as)
    return client


class FolderRefused(BadInput):
    """The server will not open a folder. The connection is still good."""


class ImapSession:
    def __init__(self, name: str, connect: Callable[[], IMAPClient], max_bytes: int) -> None:
        self._name, self._connect, self._max_bytes = name, connect, max_bytes
        self._failures_in_a_row = 0
        self._folder, self.count, self._validity = "", 0, 0
        with self.errors():
            self.client = connect()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, IMAPClientError, UnicodeError) as error:
            raise BadInput(f"{self._name}: {error}") from error

    def select(self, folder: str, *, to_change: bool = False) -> int:
        """Open a folder, read-only unless it is `to_change`, and return its UIDVALIDITY."""
        with self.errors():
            try:
                selected = self.client.select_folder(folder, readonly=not to_change)
            except IMAPClientAbortError:
                raise
            except (IMAPClientError, UnicodeError) as error:
                raise FolderRefused(f"{self._name}: {error}") from error
        self._folder, self.count = folder, selected[b"EXISTS"]
        self._validity = int(selected[b"UIDVALIDITY"])
        return self._validity

    def _reopen(self) -> None:
        self.close()
        with self.errors():
            self.client = self._connect()
        validity = self._validity
        if self.select(self._folder) != validity:
            raise BadInput(f"{self._name}: the folder was replaced meanwhile: run this again")

    def uids(self, criteria: str = "ALL") -> list[int]:
        """The UIDs of the messages that meet the `criteria`, and are not marked as deleted."""
        if not self.count:
            return []
        positions = ",".join(map(str, range(1, self.count + 1, UIDS_A_SEARCH)))
        found = set()
        with self.errors():
            # Positions shift when mail is expunged, so the ranges are given as UIDs.
            starts = sorted({1, *self.client.search(positions)})
            for start, end in zip(starts, [*starts[1:], "*"], strict=True):
                found.update(self.client.search(f"UID {start}:{end} UNDELETED {criteria}"))
        return sorted(found)

    def fetch(
        self, uids: Sequence[int], requests: Sequence[str], key: bytes
    ) -> Iterator[tuple[int, Reply | Missing]]:
        """Each UID with the server's reply, if that has something under `key`."""
        for start in range(0, len(uids), _UIDS_A_COMMAND):
            for uid, reply in self._fetch(uids[start : start + _UIDS_A_COMMAND], requests).items():
                is_empty = not isinstance(reply, Missing) and reply.get(key) is None
                yield uid, _GONE if is_empty else reply

    def contents(self, uids: Sequence[int]) -> dict[int, Stored]:
        # The size that a server gives may be an estimate, so the fetch has a limit of its own.
        contents: dict[int, Stored] = {}
        for uid, reply in self.fetch(uids, [f"BODY.PEEK[]<0.{self._max_bytes + 1}>"], b"BODY[]<0>"):
            if isinstance(reply, Missing):
                contents[uid] = reply
            elif len(reply[b"BODY[]<0>"]) > self._max_bytes:
                contents[uid] = Missing(too_large(self._max_bytes))
            else:
                contents[uid] = InMemory(reply[b"BODY[]<0>"])
        return contents

    def _fetch(self, uids: Sequence[int], requests: Sequence[str]) -> dict[int, Reply | Missing]:
        """One damaged message fails the whole command, and Dovecot then hangs up.

        So after a failure we connect again and ask for each half.
        """
        for _ in range(_TRIES_FOR_ONE if len(uids) == 1 else 1):
            try:
                replies = self.client.fetch(uids, requests)
            except TimeoutError as error:  # each further try would wait as long
                raise BadInput(f"{self._name}: {error}") from error
            except (OSError, IMAPClientError) as error:
                self._failures_in_a_row += 1
                if self._failures_in_a_row > _MAX_FAILURES_IN_A_ROW:
                    raise BadInput(f"{self._name}: the server keeps failing: {error}") from error
                self._reopen()
            else:
                self._failures_in_a_row = 0
                return {uid: replies.get(uid, _GONE) for uid in uids}
        if len(uids) == 1:
            return {uids[0]: Missing("the server failed to send it")}
        middle = len(uids) // 2
        return self._fetch(uids[:middle], requests) | self._fetch(uids[middle:], requests)

    def close(self) -> None:
        try:
            self.client.logout()
        except (OSError, IMAPClientError):
            with suppress(OSError):
                self.client.shutdown()
