"""Find the messages in files, mboxes, Maildirs and folders, without holding them in memory.

Raises BadInput for a path that is not there. What is there but is no mail is skipped, with a cause.
"""

import bz2
import gzip
import lzma
import mmap
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import zstandard

from nbfilter.classifier.lessons import Label
from nbfilter.errors import BadInput, NotMail

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstandard.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*From [^:\s].*\n(?=[!-9;-~]+[ \t]*:)")
# Not every writer escapes "From " in a body. A real separator has a sender, perhaps a date, and
# a header after it.
_SEPARATOR = re.compile(
    rb"\nFrom (?:\S+ *\r?|.{1,200} \d\d?:\d\d[^\n]{0,20} \d{4}.{0,60})\n(?=[!-9;-~]{1,80}[ \t]*:)"
)
_ESCAPED_FROM = re.compile(rb"\n>(>*From )")
_USUAL_HEADER = re.compile(
    rb"(?:^|\xef\xbb\xbf)(?:from|to|subject|date|received)[ \t]*:", re.I | re.M
)
_PEEK_BYTES = 32 * 1024


class Item(NamedTuple):
    """One message, and where its bytes are."""

    name: str
    label: Label | None
    path: str = ""
    start: int = 0
    length: int = -1
    """Of a message in an mbox. Otherwise it is the whole file."""
    data: bytes | None = None

    def load(self) -> bytes:
        """Raises NotMail if it has gone or is damaged."""
        if self.data is not None:
            return self.data
        try:
            with open(self.path, "rb") as file:
                if self.length >= 0:
                    file.seek(self.start)
                    return _ESCAPED_FROM.sub(rb"\n\1", file.read(self.length))
                opener = _opener(file.peek(8))
                raw: bytes = (opener(file, "rb") if opener else file).read()
                return raw
        except _DAMAGE as error:
            raise NotMail(_cause(error)) from error


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or "the compressed data is damaged"


def _opener(head: bytes) -> Callable[..., Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)


def _mbox(name: str, path: str, label: Label | None, start: int) -> Iterator[Item]:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        separators = [found.span() for found in _SEPARATOR.finditer(content, start - 1)]
        spans = [*separators, (len(content) - 1, 0)]
    for number, (end, following) in enumerate(spans, 1):
        yield Item(f"{name}#{number}" if separators else name, label, path, start, end + 1 - start)
        start = following


class Finder:
    """Turns paths into items. They can be loaded until `close`."""

    def __init__(self) -> None:
        self.skipped: list[tuple[str, str]] = []
        """Names, each with its cause."""
        self._spool = tempfile.TemporaryDirectory(prefix="nbfilter-")

    def close(self) -> None:
        self._spool.cleanup()

    def _spooled(self, stream: IO[bytes]) -> str:
        with tempfile.NamedTemporaryFile(dir=self._spool.name, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return copy.name

    def _file(self, name: str, path: str, label: Label | None, named: bool) -> Iterator[Item]:
        """A file that the user did not name must look like mail."""
        try:
            with open(path, "rb") as file:
                head = file.read(_PEEK_BYTES)
            if opener := _opener(head):
                with opener(path, "rb") as packed:
                    path = self._spooled(packed)
                with open(path, "rb") as file:
                    head = file.read(_PEEK_BYTES)
            if first := _MBOX_START.match(head):
                yield from _mbox(name, path, label, first.end())
            elif named or name.lower().endswith(".eml") or _USUAL_HEADER.search(head):
                yield Item(name, label, path)
            else:
                self.skipped.append((name, "it has no mail headers"))
        except _DAMAGE as error:
            if named:
                raise BadInput(f"cannot read {name}: {_cause(error)}") from error
            self.skipped.append((name, _cause(error)))

    def _folder(
        self, folder: Path, label: Label | None, in_maildir: bool = False
    ) -> Iterator[Item]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            raise BadInput(f"cannot read {folder}: {error.strerror}") from error
        is_maildir = any(entry.name in ("cur", "new") and entry.is_dir() for entry in entries)
        for entry in entries:
            if is_maildir and entry.name in ("cur", "new"):
                yield from self._folder(Path(entry.path), label, in_maildir=True)
            elif is_maildir and entry.name == "tmp":
                continue
            elif entry.is_dir():
                # Under a Maildir lie its other folders, Junk among them.
                if is_maildir or entry.name.startswith(".") or entry.is_symlink():
                    self.skipped.append((entry.path, "a separate folder: name it to read it"))
                else:
                    yield from self._folder(Path(entry.path), label)
            elif is_maildir or entry.name.startswith(".") or not entry.is_file():
                self.skipped.append((entry.path, "not a message"))
            elif in_maildir:
                yield Item(entry.path, label, entry.path)
            else:
                yield from self._file(entry.path, entry.path, label, named=False)

    def find(self, path: str, label: Label | None = None) -> list[Item]:
        """The messages at `path`, which may be "-" for standard input."""
        if path == "-":
            return list(self._file("-", self._spooled(sys.stdin.buffer), label, named=True))
        if os.path.isdir(path):
            return list(self._folder(Path(path), label))
        if os.path.isfile(path):
            return list(self._file(path, path, label, named=True))
        try:
            with open(path, "rb") as pipe:
                return list(self._file(path, self._spooled(pipe), label, named=True))
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from error
