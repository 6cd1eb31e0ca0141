"""Users' Maildirs, found by a pattern such as /var/vmail/%d/%n/Maildir, with all their folders.

Folders may be in the Maildir++ layout or nested directories. Links inside a Maildir are not
followed: its user could point them at anything that we may read. Raises BadInput, and
SettingsError for a wrong pattern.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from nbfilter.errors import BadInput, NotMail, SettingsError
from nbfilter.sources.files.single import MessageFile
from nbfilter.sources.folder_names import decoded
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.item import Stored
from nbfilter.sources.mailboxes.mailbox import (
    HEADER_BYTES,
    JUNK_KEYWORDS,
    Flags,
    Folder,
    MailboxEntry,
    Warn,
    digest,
    fingerprint,
)
from nbfilter.sources.stream import Stream, chunks_of, unpacked

WITH_MAIL = ("cur", "new")
KEYWORDS_FILE = "dovecot-keywords"
_MAX_LEVELS = 30
MAX_KEYWORDS_BYTES = 4096
FILE_NAME = re.compile(r"(?P<base>(?:(?P<time>\d{9,10})\.)?.*?)(?:[:;!]2,(?P<flags>\w*))?", re.S)
_SIZE_IN_NAME = re.compile(r",S=(\d{1,12})")
_KEYWORD_LINE = re.compile(r"^(\d\d?) (\S+)", re.MULTILINE)

_PATTERN_PIECES = re.compile(r"(%.?|\*)", re.DOTALL)
_PLACEHOLDERS = {"%u": "user", "%n": "local", "%d": "domain"}
_NOT_THERE = (FileNotFoundError, NotADirectoryError)
_FILE_SYSTEMS_OWN = "lost+found"


class _Header(NamedTuple):
    path: str

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            return unpacked(Stream(chunks_of(file, HEADER_BYTES))).peek(HEADER_BYTES)


class _WholeMessage(NamedTuple):
    path: str
    max_bytes: int

    def read(self) -> bytes:
        """Refuses a file that is shorter than its name says, by more than lost CRs explain."""
        raw = MessageFile(self.path, self.max_bytes).read()
        promised = _SIZE_IN_NAME.search(os.path.basename(self.path))
        if promised and len(raw) + raw.count(b"\n") < int(promised[1]):
            raise NotMail("it is shorter than its name says, so it is not fully written")
        return raw


def keywords_in(content: bytes) -> dict[str, str]:
    """In file names, Dovecot writes a keyword as the letter that a folder's file gives it."""
    names = {int(number): name for number, name in _KEYWORD_LINE.findall(content.decode("latin-1"))}
    return {letter: names[at] for at, letter in enumerate(ascii_lowercase) if at in names}


def _junk_letters(children: dict[str, os.DirEntry[str]]) -> str:
    listed = children.get(KEYWORDS_FILE)
    if not (listed and listed.is_file(follow_symlinks=False)):
        return ""
    with open(listed, "rb") as file:
        keywords = keywords_in(file.read(MAX_KEYWORDS_BYTES))
    return "".join(letter for letter, name in keywords.items() if name.lower() in JUNK_KEYWORDS)


@lru_cache(maxsize=256)
def _flags(letters: str, junk_letters: str) -> Flags | None:
    """Read Maildir's flags: Seen, Replied, Flagged, Trashed and Draft. None for the last two."""
    if "T" in letters or "D" in letters:
        return None
    is_junk = any(letter in letters for letter in junk_letters)
    return Flags("S" in letters, "R" in letters or "F" in letters, is_junk, "R" in letters)


def entry_of(folder: Folder, file: os.DirEntry[str], junk_letters: str) -> MailboxEntry | None:
    name = FILE_NAME.fullmatch(file.name)
    assert name is not None  # it matches anything
    flags = _flags(name["flags"] or "", junk_letters)
    if not flags or file.name.startswith(".") or not file.is_file(follow_symlinks=False):
        return None
    stat = file.stat(follow_symlinks=False)
    modified, size = int(stat.st_mtime), stat.st_size
    # Copying a Maildir can renew the file's time, and a migration over IMAP renews its name.
    arrived = min(modified, int(name["time"] or modified))
    key = digest(f"{folder.mailbox.user} {folder.name} {name['base']} {modified} {size}")
    origin = digest(name["base"].partition(",")[0])  # Dovecot may add or correct the sizes
    return MailboxEntry(
        folder, file.path, key, fingerprint(modified, size), arrived, size, flags, origin
    )


class MaildirMailbox:
    needs_login = False

    def __init__(self, user: str, path: str, roles: FolderRoles, max_bytes: int) -> None:
        self.user, self._path, self._roles, self._max_bytes = user, path, roles, max_bytes

    def entries(self, warn: Warn) -> Iterator[MailboxEntry]:
        try:
            yield from self._walk(self._path, [], warn)
        except OSError as error:
            raise BadInput(f"cannot read {error.filename}: {error.strerror}") from error

    def _walk(self, path: str, levels: list[str], warn: Warn) -> Iterator[MailboxEntry]:
        children = {child.name: child for child in os.scandir(path)}
        folder = Folder(self, "/".join(levels) or "INBOX", self._roles.of(levels))
        for name, child in sorted(children.items()):
            if name == "tmp" or not child.is_dir(follow_symlinks=False):
                continue
            if name in WITH_MAIL:
                yield from self._messages(folder, child.path, _junk_letters(children))
            elif len(levels) < _MAX_LEVELS:
                more = name[1:].split(".") if name.startswith(".") else [name]
                try:
                    yield from self._walk(child.path, [*levels, *map(decoded, more)], warn)
                except OSError as error:
                    warn(f"cannot read {error.filename}: {error.strerror}")

    def _messages(self, folder: Folder, path: str, junk_letters: str) -> Iterator[MailboxEntry]:
        with os.scandir(path) as files:
            for file in files:
                with suppress(FileNotFoundError):  # its user has just moved or flagged it
                    if entry := entry_of(folder, file, junk_letters):
                        yield entry

    def headers(self, entries: Sequence[MailboxEntry]) -> list[Stored]:
        return [_Header(entry.place) for entry in entries]

    def contents(self, entries: Sequence[MailboxEntry]) -> list[Stored]:
        return [_WholeMessage(entry.place, self._max_bytes) for entry in entries]

    def name_of(self, entry: MailboxEntry) -> str:
        return entry.place

    def close(self) -> None:
        """It keeps nothing open."""


class _Match(NamedTuple):
    """A path that fits the start of the pattern."""

    path: str
    parts: dict[str, str]
    """What %u, %n and %d stand for in it."""

    @property
    def user(self) -> str:
        user = self.parts.get("user") or self.parts.get("local", "")
        is_bare = user and "@" not in user and "domain" in self.parts
        return f"{user}@{self.parts['domain']}" if is_bare else user


def _check_pattern(pattern: str) -> None:
    pieces = _PATTERN_PIECES.findall(pattern)
    for piece in pieces:
        if piece not in (*_PLACEHOLDERS, "%%", "*"):
            raise SettingsError(f"--maildirs: {piece} is unknown: use %u, %n, %d, %% or *")
    if "%u" not in pieces and "%n" not in pieces:
        raise SettingsError(
            "--maildirs: the pattern needs %n or %u for the user, as in /var/vmail/%d/%n/Maildir"
        )


def _expression(level: str, known: dict[str, str]) -> re.Pattern[str]:
    expression = "" if level.startswith(".") else r"(?!\.)"  # as in a shell
    for piece in _PATTERN_PIECES.split(level):
        part = _PLACEHOLDERS.get(piece)
        if piece == "*":
            expression += ".*"
        elif not part:
            expression += re.escape(piece.replace("%%", "%"))
        elif part in known:
            expression += re.escape(known[part])
        else:
            expression += f"(?P={part})" if f"(?P<{part}>" in expression else f"(?P<{part}>.+)"
    return re.compile(expression, re.DOTALL)


def _children(parent: _Match, level: str) -> list[_Match]:
    """Raises OSError."""
    if set(_PATTERN_PIECES.findall(level)) <= {"%%"}:
        return [parent._replace(path=os.path.join(parent.path, level.replace("%%", "%")))]
    matches = map(_expression(level, parent.parts).fullmatch, os.listdir(parent.path or "."))
    return [
        _Match(os.path.join(parent.path, match[0]), parent.parts | match.groupdict())
        for match in matches
        if match and match[0] != _FILE_SYSTEMS_OWN
    ]


def _maildirs(start: _Match, levels: Sequence[str], warn: Warn) -> Iterator[_Match]:
    """A user's folder that we may not read is given too, so that it fails as their mailbox."""
    try:
        if levels:
            for child in _children(start, levels[0]):
                yield from _maildirs(child, levels[1:], warn)
        elif {"cur", "new"}.intersection(os.listdir(start.path)):
            yield start
    except _NOT_THERE:
        pass
    except OSError as error:
        if start.user:
            yield start
        else:
            warn(f"cannot read {start.path}: {error.strerror}")


def find_maildirs(pattern: str, warn: Warn) -> list[tuple[str, str]]:
    """Each user with their path. A Maildir that links give a second name is listed once.

    `warn` hears of each folder that cannot be searched for users. `glob` would pass over those
    without a word.
    """
    _check_pattern(pattern)
    top = _Match("/" if os.path.isabs(pattern) else "", {})
    levels = os.path.normpath(pattern).lstrip("/").split("/")
    found: dict[str, tuple[str, str]] = {}
    for match in sorted(
        _maildirs(top, levels, warn),
        key=lambda each: (os.path.realpath(each.path) != os.path.abspath(each.path), each.path),
    ):
        found.setdefault(os.path.realpath(match.path), (match.user, match.path))
    if not found:
        raise BadInput(
            f"no Maildir matches {pattern}: it must name the folders that hold cur and new, and "
            "this command must be allowed to read them"
        )
    return list(found.values())
