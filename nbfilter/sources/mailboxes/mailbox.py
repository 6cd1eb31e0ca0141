"""One user's mailbox as `sync` and `retract` see it, whichever way it is reached."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from xxhash import xxh3_64_intdigest

from nbfilter.sources.folder_roles import Role
from nbfilter.sources.item import Stored

HEADER_BYTES = 32 * 1024
"""How much of a message is read for its header alone."""
JUNK_KEYWORDS = frozenset(("$junk", "junk", "$phishing"))
"""What mail clients flag spam with, in lower case."""

Warn = Callable[[str], None]


class Folder(NamedTuple):
    mailbox: "Mailbox"
    name: str
    role: Role


class Flags(NamedTuple):
    seen: bool = False
    answered_or_flagged: bool = False
    junk: bool = False
    answered: bool = False


class Hashes(NamedTuple):
    key: int
    fingerprint: int


class MailboxEntry(NamedTuple):
    """What a listing says about a message."""

    folder: Folder
    place: str
    """Its file or its UID."""
    key: int
    """Stays the same when its flags change, but not when it is moved."""
    fingerprint: int
    """Stays the same when it is moved, but other messages may have it too."""
    arrived: int
    size: int
    flags: Flags
    origin: int = 0
    """A hash of its file's name or its UID, which stays the same when its content changes."""
    former: tuple[Hashes, ...] = ()
    """Those that release 1.1 may have given it instead."""


class Mailbox(Protocol):
    """Its methods only read. They raise BadInput if the mailbox as a whole cannot be read."""

    @property
    def user(self) -> str: ...

    @property
    def needs_login(self) -> bool: ...

    def entries(self, warn: Warn) -> Iterator[MailboxEntry]:
        """List all but deleted mail and drafts, and warn of any folder that must be left out."""

    def headers(self, entries: Sequence[MailboxEntry]) -> list[Stored]:
        """For each, at most HEADER_BYTES from its start."""

    def contents(self, entries: Sequence[MailboxEntry]) -> list[Stored]: ...

    def name_of(self, entry: MailboxEntry) -> str: ...

    def close(self) -> None:
        """Give up any connection. The next call makes a new one."""


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogateescape"))


def fingerprint(received: int, size: int) -> int:
    """A hash of a message's arrival time and size, which stay the same when it is moved."""
    return digest(f"{received} {size}")
