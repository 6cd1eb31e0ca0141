"""An IMAP folder as a source: over verified TLS, read-only, and resumable. Raises BadInput."""

import hashlib
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError

from nbfilter.classifier.lessons import Label
from nbfilter.errors import BadInput
from nbfilter.sources.files import Item

_TIMEOUT_SECONDS = 120


def is_imap(source: str) -> bool:
    return source.lower().startswith(("imap://", "imaps://"))


class Folder:
    """`imaps://USER@HOST[:PORT]/FOLDER`, or `imap://` for STARTTLS. Items `start` at UIDs."""

    def __init__(self, url: str, label: Label | None, password_for: Callable[[str], str]) -> None:
        try:
            parts = urlsplit(url)
            host, port, user = parts.hostname, parts.port, unquote(parts.username or "")
        except ValueError as error:
            raise BadInput("an IMAP source is imaps://USER@HOST[:PORT]/FOLDER") from error
        if parts.password is not None:
            raise BadInput("put the IMAP password in NBFILTER_IMAP_PASSWORD, not in the URL")
        if not host or not user:
            raise BadInput(f"{url}: an IMAP source is imaps://USER@HOST[:PORT]/FOLDER")
        self.url, self._label = url, label
        password, context = password_for(f"{user} at {host}"), ssl.create_default_context()
        with self._errors():
            implicit = parts.scheme == "imaps"
            self._imap = IMAPClient(host, port, True, implicit, False, context, _TIMEOUT_SECONDS)
            if not implicit:
                self._imap.starttls(context)
            self._imap.login(user, password)
            selected = self._imap.select_folder(unquote(parts.path[1:]) or "INBOX", readonly=True)
        self._validity = selected[b"UIDVALIDITY"]
        self._progress: Path | None = None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, IMAPClientError, UnicodeError) as error:
            raise BadInput(f"{self.url}: {error}") from error

    def items(self, data_dir: Path, model: str) -> tuple[list[Item], int]:
        """The messages that this `model` has yet to be taught, and how many it has been.

        Progress counts for one label only: teaching another, or forgetting, starts afresh.
        """
        name = hashlib.sha256(f"{model} {self.url} {self._validity}".encode()).hexdigest()[:24]
        folder = data_dir / "imap"
        with self._errors():
            uids = self._imap.search("UNDELETED")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for other in {"spam", "ham"} - {self._label}:
                (folder / f"{name}.{other}").unlink(missing_ok=True)
            self._progress = folder / f"{name}.{self._label}" if self._label else None
            known = self._progress and self._progress.exists() and self._progress.read_text()
        done = set((known or "").split("\n")[:-1])  # the last line may be half written
        left = [uid for uid in uids if str(uid) not in done]
        items = [Item(f"{self.url};UID={uid}", self._label, self.url, uid) for uid in left]
        return items, len(uids) - len(left)

    def fetch(self, items: Sequence[Item]) -> dict[Item, Item]:
        """Each of `items` that is ours, with its bytes. One that was deleted meanwhile has none."""
        ours = [item for item in items if item.path == self.url]
        with self._errors():
            found = self._imap.fetch([item.start for item in ours], ["BODY.PEEK[]"])
        return {
            item: item._replace(data=found.get(item.start, {}).get(b"BODY[]") or b"")
            for item in ours
        }

    def note_done(self, items: Sequence[Item]) -> None:
        if self._progress:
            with self._errors(), self._progress.open("a") as file:
                file.write("".join(f"{item.start}\n" for item in items if item.path == self.url))

    def close(self) -> None:
        with suppress(OSError, IMAPClientError):
            self._imap.logout()
