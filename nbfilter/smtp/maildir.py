"""A Maildir as the next hop, for trying nbfilter out. Spam goes to its .Junk folder."""

import asyncio
import mailbox
from collections.abc import Mapping
from pathlib import Path as FilePath

from nbfilter.errors import NextHopUnavailable
from nbfilter.smtp.envelope import Extensions, Path
from nbfilter.smtp.relay import Onward
from nbfilter.smtp.replies import OK, Reply

_EXTENSIONS = dict.fromkeys(("8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES"), "")


class Maildir:
    def __init__(self, path: str) -> None:
        self._path = FilePath(path)

    def _open(self, spam: bool) -> mailbox.Maildir:
        folder = self._path / ".Junk" if spam else self._path
        for base in (self._path, folder):
            base.mkdir(0o700, parents=True, exist_ok=True)
            for name in ("tmp", "new", "cur"):
                (base / name).mkdir(0o700, exist_ok=True)
        return mailbox.Maildir(folder, create=False)

    def store(self, message: bytes, spam: bool) -> None:
        """Write the message with the LF endings that Maildir readers expect, and sync it."""
        try:
            self._open(spam).add(message.replace(b"\r\n", b"\n"))
        except (OSError, mailbox.Error) as error:
            raise NextHopUnavailable(f"cannot write to {self._path}: {error}") from error

    async def extensions(self) -> Extensions:
        try:
            self._open(spam=False)
        except OSError as error:
            raise NextHopUnavailable(f"cannot write to {self._path}: {error}") from error
        return _EXTENSIONS

    async def mail(
        self, path: Path, trusted: bool, xforward: Mapping[str, str]
    ) -> tuple[Onward, Reply]:
        return _Delivery(self), OK

    def close(self) -> None:
        """Nothing is held open."""


class _Delivery:
    extensions: Extensions = _EXTENSIONS

    def __init__(self, maildir: Maildir) -> None:
        self._maildir = maildir

    async def rcpt(self, path: Path, trusted: bool) -> Reply:
        return OK

    async def data(self, head: bytes, message: bytes, spam: bool, replies: list[Reply]) -> None:
        await asyncio.to_thread(self._maildir.store, head + message, spam)
        replies.append(OK)

    def close(self) -> None:
        """Nothing is held open."""
