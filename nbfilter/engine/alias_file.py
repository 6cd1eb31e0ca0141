"""The file that `aliases_file` names: each process reads it once, and a worker keeps looking at it.

The first reading raises SettingsError. After that, a bad file leaves the last good map in force.
"""

import os
import re
import stat
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from nbfilter.errors import BadInput, SettingsError
from nbfilter.mail.parse.addresses import ascii_domain
from nbfilter.rules.aliases import AliasMap
from nbfilter.settings.schema import MIB, Settings

_MAX_BYTES = 64 * MIB
_TABLE_TYPE = re.compile(r"/(?:proxy:)?([a-z]+):")
_MADE_FROM_TEXT = ("hash", "btree", "lmdb", "cdb", "dbm", "sdbm", "texthash")


class _Version(NamedTuple):
    inode: int
    size: int
    changed_ns: int


def _why_missing(path: Path, error: OSError) -> str:
    """A relative path has been joined to a folder, so `hash:` is not at its start."""
    if not (isinstance(error, FileNotFoundError) and (kind := _TABLE_TYPE.search(str(path)))):
        return f"cannot read {path}: {error.strerror}"
    if kind[1] in _MADE_FROM_TEXT:
        return f"give the path of the text file alone, without {kind[1]}:"
    return f"cannot read a {kind[1]} table: write its entries to a text file, and name that"


class AliasFile:
    def __init__(self, path: Path, login_domain: str, hostname: str) -> None:
        self.path, self._local_domains = path, (login_domain, hostname)
        self.trouble: SettingsError | None = None
        """Why the map in force is not the file's."""
        self.map = AliasMap()
        self._tried = self._seen = self._version()
        self.map = self._read()

    def _version(self) -> _Version | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return _Version(status.st_ino, status.st_size, status.st_ctime_ns)

    def _read(self) -> AliasMap:
        try:
            status = os.stat(self.path)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
                raise BadInput(f"must be a plain file of at most {_MAX_BYTES // MIB} MiB")
            text = self.path.read_bytes()
            found = AliasMap(text, *self._local_domains)
            if len(found.entries) < len(self.map.entries) and not text.endswith(b"\n"):
                raise BadInput("seems half written: it has lost entries, and lacks a last line end")
        except OSError as error:
            raise SettingsError(f"aliases_file: {_why_missing(self.path, error)}") from error
        except BadInput as error:
            raise SettingsError(f"aliases_file: {self.path} {error}") from error
        return found

    def look(self) -> bool:
        """Take in a change, if the file is as it was at the last look. Returns whether it did.

        It blocks, and may run in a thread.
        """
        before, self._seen = self._seen, self._version()
        if self._seen != before or (self._seen == self._tried and not self._is_unreadable):
            return False
        self._tried = self._seen
        try:
            found = self._read()
        except SettingsError as error:
            self.trouble = error
            return False
        if self._version() != self._tried:  # its writer went on meanwhile
            return False
        self.map, self.trouble = found, None
        return True

    @property
    def _is_unreadable(self) -> bool:
        """That can pass without any change to the file."""
        return bool(self.trouble and isinstance(self.trouble.__cause__, OSError))


_opened = lru_cache(maxsize=4)(AliasFile)


def alias_file(settings: Settings) -> AliasFile | None:
    if not settings.aliases_file:
        return None
    login_domain = ascii_domain(settings.login_domain or "")
    return _opened(settings.aliases_file, login_domain, settings.hostname.lower())
