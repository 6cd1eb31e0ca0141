"""Move mail within a Maildir, beside a running Dovecot. Raises BadInput.

A move is one rename. Its user may put links anywhere, also while we work. So each folder is opened
from the one above without following any, and all changes are made as the Maildir's owner.
"""

import errno
import os
import secrets
import socket
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path, PurePath
from string import ascii_lowercase

from imapclient import imap_utf7

from nbfilter.errors import NotMail
from nbfilter.retraction.mailbox import Changed, NotMoved, best_junk, junk_names
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.mailboxes.mailbox import HEADER_BYTES, Folder, MailboxEntry, Warn
from nbfilter.sources.mailboxes.maildir import (
    FILE_NAME,
    KEYWORDS_FILE,
    MAX_KEYWORDS_BYTES,
    WITH_MAIL,
    MaildirMailbox,
    entry_of,
    keywords_in,
)
from nbfilter.sources.stream import Stream, chunks_of, unpacked

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK
"""Opening a named pipe would wait for ever."""
_MAX_LINKS = 40
_MAX_SUBSCRIPTIONS_BYTES = 1024 * 1024
_LOCK = "dovecot-uidlist.lock"
"""Dovecot holds it to change a folder's keywords, and takes it for stale after two minutes."""
_LOCK_STALE_SECONDS, _LOCK_WAIT_SECONDS, _LOCK_LOOK_SECONDS = 120, 10, 0.05


@contextmanager
def _opened(parent: int, *names: str) -> Iterator[int]:
    with ExitStack() as stack:
        for name in names:
            parent = os.open(name, _FOLDER, dir_fd=parent)
            stack.callback(os.close, parent)
        yield parent


@contextmanager
def _top(path: str) -> Iterator[int]:
    """Open a Maildir. A link on the way to it must be root's or its owner's."""
    names, link_owners = [*Path(path).absolute().parts], list[int]()
    with ExitStack() as stack:
        folder = None
        while names:
            name = names.pop(0)
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISLNK(status.st_mode) and len(link_owners) < _MAX_LINKS:
                link_owners.append(status.st_uid)
                names[:0] = PurePath(os.readlink(name, dir_fd=folder)).parts
            else:
                folder = os.open(name, os.O_PATH | _FOLDER, dir_fd=folder)
                stack.callback(os.close, folder)
        assert folder is not None
        if not set(link_owners) <= {0, os.fstat(folder).st_uid}:
            raise NotMoved(f"{path} is a user's link to a Maildir that is not theirs")
        yield folder


@contextmanager
def _as_owner(top: int) -> Iterator[None]:
    owner, user, group = os.fstat(top), os.geteuid(), os.getegid()
    with ExitStack() as stack:
        if owner.st_uid != user:
            if owner.st_uid == 0:  # on the way back from root, we would lose our capabilities
                raise PermissionError(errno.EPERM, "it belongs to root")
            os.setegid(owner.st_gid)
            stack.callback(os.setegid, group)
            os.seteuid(owner.st_uid)
            stack.callback(os.seteuid, user)
        stack.callback(os.umask, os.umask(~owner.st_mode & 0o777))
        yield


def _file(folder: int, name: str) -> BufferedReader:
    return open(os.open(name, os.O_RDONLY | _FILE, dir_fd=folder), "rb")


def _content(folder: int, name: str, max_bytes: int) -> bytes:
    """Nothing if the file is not there."""
    with suppress(FileNotFoundError), _file(folder, name) as file:
        return file.read(max_bytes) or b""
    return b""


def _append(folder: int, name: str, content: bytes) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | _FILE
    with open(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
        file.write(content)


def _is_stale(folder: int) -> bool:
    """A lock names its holder as PID:HOST."""
    process, _, host = _content(folder, _LOCK, 1024).decode("latin-1").strip().partition(":")
    try:
        if host == socket.gethostname() and process.isdecimal():
            with suppress(PermissionError, OverflowError):
                os.kill(int(process), 0)
        return os.lstat(_LOCK, dir_fd=folder).st_mtime < time.time() - _LOCK_STALE_SECONDS
    except ProcessLookupError:
        return True


@contextmanager
def _locked(folder: int) -> Iterator[None]:
    deadline, draft = time.monotonic() + _LOCK_WAIT_SECONDS, secrets.token_hex(8)
    with _opened(folder, "tmp") as drafts, ExitStack() as stack:
        _append(drafts, draft, f"{os.getpid()}:{socket.gethostname()}".encode())
        stack.callback(os.unlink, draft, dir_fd=drafts)
        while True:
            with suppress(FileExistsError):
                os.link(draft, _LOCK, src_dir_fd=drafts, dst_dir_fd=folder, follow_symlinks=False)
                break
            with suppress(FileNotFoundError):
                if _is_stale(folder):
                    os.unlink(_LOCK, dir_fd=folder)
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "Dovecot keeps the folder locked")
            time.sleep(_LOCK_LOOK_SECONDS)
        stack.callback(os.unlink, _LOCK, dir_fd=folder)
        yield


def _letter_in(folder: int, keyword: str) -> str:
    """A keyword's letter in this folder, which is given one if need be."""
    with _locked(folder):
        content = _content(folder, KEYWORDS_FILE, MAX_KEYWORDS_BYTES)
        keywords = keywords_in(content)
        for letter, name in keywords.items():
            if name.lower() == keyword.lower():
                return letter
        letter = next((each for each in ascii_lowercase if each not in keywords), "")
        if not letter:
            raise OSError(errno.ENOSPC, f"that folder has no letter left for its keyword {keyword}")
        earlier = os.lstat(KEYWORDS_FILE, dir_fd=folder).st_mtime if content else 0
        line = f"{ascii_lowercase.index(letter)} {keyword}\n".encode("latin-1")
        _append(folder, KEYWORDS_FILE, _on_a_new_line(content, line))
        changed = max(time.time(), earlier + 1)  # Dovecot reads it again only if the second differs
        os.utime(KEYWORDS_FILE, (changed, changed), dir_fd=folder, follow_symlinks=False)
        return letter


def _on_a_new_line(content: bytes, line: bytes) -> bytes:
    return line if content[-1:] in b"\n" else b"\n" + line


def _name_in(target: int, source: int, name: str) -> str:
    """What a message's file is to be called in another folder, to keep its keywords."""
    parts = FILE_NAME.fullmatch(name)
    assert parts is not None  # it matches anything
    if not (flags := parts["flags"]):
        return name
    keywords = keywords_in(_content(source, KEYWORDS_FILE, MAX_KEYWORDS_BYTES))
    letters = {_letter_in(target, keywords[each]) if each in keywords else each for each in flags}
    return name.removesuffix(flags) + "".join(sorted(letters))


def _unused(folder: int, name: str) -> str:
    """Another copy may have the name, and a rename would replace it."""
    is_taken = os.access(name, os.F_OK, dir_fd=folder, effective_ids=True, follow_symlinks=False)
    return f"{int(time.time())}.R{secrets.token_hex(4)}.{name}" if is_taken else name


class MovableMaildir(MaildirMailbox):
    fires_sieve = False

    def __init__(self, user: str, path: str, roles: FolderRoles, max_bytes: int) -> None:
        super().__init__(user, path, roles, max_bytes)
        self.folders: dict[str, Folder] = {}
        self._paths: dict[str, tuple[str, ...]] = {}
        """For each folder, the way to it from the top."""
        self._since, self._stamps = 0, frozenset[bytes]()

    def _way_to(self, path: str) -> tuple[str, ...]:
        return PurePath(path).relative_to(self._path).parts

    def _may_be_wanted(self, messages: int, file: os.DirEntry[str]) -> bool:
        """A name's time is the quickest to read. But only the time of the last change is sure."""
        if not self._stamps:
            return file.stat(follow_symlinks=False).st_ctime >= self._since
        named = file.name.partition(".")[0]
        if named.isdecimal() and int(named) < self._since:
            return False
        with suppress(NotMail, OSError), _file(messages, file.name) as content:
            start = unpacked(Stream(chunks_of(content, HEADER_BYTES))).peek(HEADER_BYTES)
            return any(stamp in start for stamp in self._stamps)
        return False

    def _messages(self, folder: Folder, path: str, junk_letters: str) -> Iterator[MailboxEntry]:
        way = self._way_to(path)
        self.folders[folder.name], self._paths[folder.name] = folder, way[:-1]
        with _top(self._path) as top, _opened(top, *way) as messages:
            if folder.role == "sent" or os.fstat(messages).st_ctime < self._since:
                return
            with os.scandir(messages) as files:
                for file in files:
                    with suppress(FileNotFoundError):
                        if self._may_be_wanted(messages, file) and (
                            entry := entry_of(folder, file, junk_letters)
                        ):
                            yield entry._replace(place=os.path.join(path, file.name))

    def recent(self, since: int, stamps: Collection[str], warn: Warn) -> list[MailboxEntry]:
        self._since, self._stamps = since, frozenset(map(str.encode, stamps))
        return list(self.entries(warn))

    @contextmanager
    def _changing(self, task: str) -> Iterator[int]:
        try:
            with _top(self._path) as top, _as_owner(top):
                yield top
        except OSError as error:
            kind = Changed if isinstance(error, FileNotFoundError) else NotMoved
            hint = "; run this as root or as its owner" * (error.errno == errno.EPERM)
            raise kind(f"cannot {task}: {error.strerror}{hint}") from error

    def _complete(self, top: int, way: tuple[str, ...]) -> None:
        """Make what a folder lacks."""
        for path in [
            *(way[: depth + 1] for depth in range(len(way))),
            *((*way, each) for each in ("tmp", *WITH_MAIL)),
        ]:
            with _opened(top, *path[:-1]) as parent, suppress(FileExistsError):
                os.mkdir(path[-1], dir_fd=parent)

    def junk(self) -> str:
        names = junk_names(self._roles)
        if junk := best_junk(self.folders.values(), names):
            return junk
        levels = [imap_utf7.encode(level).decode() for level in names[0].split("/")]
        tops = [way[0] for way in self._paths.values() if way]
        is_nested = tops and not any(name.startswith(".") for name in tops)
        way = tuple(levels) if is_nested else ("." + ".".join(levels),)
        with self._changing(f"make the folder {names[0]} in {self._path}") as top:
            line = "\t".join(levels).encode()
            subscribed = _content(top, "subscriptions", _MAX_SUBSCRIPTIONS_BYTES)
            if line not in subscribed.splitlines():
                _append(top, "subscriptions", _on_a_new_line(subscribed, line + b"\n"))
            self._complete(top, way)
            with _opened(top, *way) as folder:
                _append(folder, "maildirfolder", b"")
        self.folders[names[0]], self._paths[names[0]] = Folder(self, names[0], "junk"), way
        return names[0]

    def move(self, entry: MailboxEntry, folder: str) -> None:
        *way, part, name = self._way_to(entry.place)
        with self._changing(f"move {entry.place} to {folder}") as top:
            self._complete(top, self._paths[folder])
            with (
                _opened(top, *way) as source,
                _opened(top, *self._paths[folder]) as target,
                _opened(source, part) as old,
                _opened(target, part) as new,
            ):
                renamed = _unused(new, _name_in(target, source, name))
                os.rename(name, renamed, src_dir_fd=old, dst_dir_fd=new)

    def end_move(self, entry: MailboxEntry) -> None:
        """A rename is never half done."""
