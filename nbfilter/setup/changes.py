"""Make changes to this machine so that they can be taken back, at once or years later.

A change gives a key a value in a place: a setting, a file's content, or a unit's state. The journal
has it on disk before it is made, so a run that was killed can be finished or undone. Raises
StepFailed and OSError.
"""

import os
import shlex
import signal
import stat
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import tomlkit

from nbfilter.admin.model.backups import replacing
from nbfilter.errors import NbfilterError
from nbfilter.settings.load import SettingSources

JOURNAL = Path("/var/lib/nbfilter-setup/journal.json")
"""Root acts on it, so it is out of the daemon's reach. It is this machine's, so in no backup."""
_SECONDS_A_COMMAND = 300
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BOM = "\ufeff"


class StepFailed(NbfilterError):
    """A server or systemd refused something."""


class NotUnderstood(NbfilterError):
    def __init__(self, cause: str, page: str = "postfix.md#by-hand") -> None:
        super().__init__(f"{cause}. Nothing was changed. Read docs/{page}")


def attempt(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=_SECONDS_A_COMMAND,
        )
    except subprocess.TimeoutExpired as error:
        raise StepFailed(f"{command[0]} did not end in {_SECONDS_A_COMMAND} s") from error


def succeeds(*command: str | Path) -> bool:
    return attempt(*command).returncode == 0


def run(*command: str | Path) -> str:
    done = attempt(*command)
    if done.returncode:
        cause = done.stderr.strip() or f"status {done.returncode}"
        raise StepFailed(f"`{shlex.join(map(str, command))}` failed: {cause}")
    return done.stdout


class File(msgspec.Struct, frozen=True):
    content: bytes
    mode: int = 0o644
    uid: int = 0
    gid: int = 0
    is_link: bool = False
    """Then the content is where it leads."""


Value = str | File | None
"""None is for a key that is not there."""


class Place:
    name: str
    """In the journal."""

    def read(self, key: str) -> Value:
        raise NotImplementedError

    def write(self, values: Mapping[str, Value]) -> None:
        raise NotImplementedError

    def put_in_force(self) -> None:
        """Check what was written, and only then have the server take it in."""

    def without_ours(self, key: str, now: Value, before: Value, ours: Value) -> Value:
        """What is to stay of a value that the postmaster has changed since we wrote `ours`."""
        return now


class Files(Place):
    """The keys are paths."""

    def read(self, key: str) -> File | None:
        if os.path.islink(key):
            return File(os.fsencode(os.readlink(key)), is_link=True)
        if not os.path.exists(key):
            return None
        status = os.stat(key)
        mode = stat.S_IMODE(status.st_mode)
        return File(Path(key).read_bytes(), mode, status.st_uid, status.st_gid)

    def write(self, values: Mapping[str, Value]) -> None:
        for key, file in values.items():
            if isinstance(file, File):
                self._put(Path(key), file)
            else:
                self._remove(Path(key))

    def _put(self, path: Path, file: File) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.is_link:
            path.unlink(missing_ok=True)
            path.symlink_to(os.fsdecode(file.content))
            return
        with replacing(path) as draft:
            draft.write(file.content)
            os.chown(draft.fileno(), file.uid, file.gid)
            os.chmod(draft.fileno(), file.mode)

    def _remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # something else is in there
            for folder in path.parents:
                if "nbfilter" in str(folder):
                    folder.rmdir()


class UnitFiles(Files):
    """What the units and the hook read."""

    name = "unit files"

    def put_in_force(self) -> None:
        run("systemctl", "daemon-reload")
        attempt("systemctl", "try-restart", "nbfilter-retract.service")


class Units(Place):
    name = "units"
    ENABLED = "enabled"

    def read(self, key: str) -> str | None:
        return self.ENABLED if succeeds("systemctl", "is-enabled", key) else None

    def write(self, values: Mapping[str, Value]) -> None:
        for verb, state in ("enable", self.ENABLED), ("disable", None):
            if units := [unit for unit, value in values.items() if value == state]:
                run("systemctl", verb, "--now", *units)


class SettingsFile(Place):
    """nbfilter's own, which keeps its comments and layout. The values are in TOML."""

    name = "settings"

    def __init__(self, path: Path) -> None:
        self.path = path

    def _document(self) -> tomlkit.TOMLDocument:
        try:
            return tomlkit.parse(self.path.read_bytes().decode("utf-8-sig"))
        except ValueError as error:
            raise StepFailed(f"{self.path} is not valid TOML: {error}") from error

    @staticmethod
    def _as_spelled(key: str, document: tomlkit.TOMLDocument) -> str:
        return next((each for each in document if each.lower().replace("-", "_") == key), key)

    def read(self, key: str) -> str | None:
        if not self.path.exists():
            return None
        document = self._document()
        value = document.get(self._as_spelled(key, document))
        return None if value is None else tomlkit.item(value).as_string()

    def write(self, values: Mapping[str, Value]) -> None:
        document, path = self._document(), str(self.path.resolve())
        for key, value in values.items():
            if isinstance(value, str):
                document[self._as_spelled(key, document)] = tomlkit.value(value)
            else:
                document.pop(self._as_spelled(key, document), None)
        file = Files().read(path)
        assert file is not None
        start = _BOM if file.content.startswith(_BOM.encode()) else ""
        content = (start + document.as_string()).encode()
        Files().write({path: msgspec.structs.replace(file, content=content)})

    def put_in_force(self) -> None:
        SettingSources(self.path, {}).load()
        run("systemctl", "try-restart", "nbfilter.service")


class _Record(msgspec.Struct):
    before: Value
    ours: list[Value]
    """What we have written there, the latest last."""


class _Journal(msgspec.Struct):
    places: dict[str, dict[str, _Record]] = {}
    is_unfinished: bool = False


@contextmanager
def _on_signals(handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


class Changes:
    """All that `setup` has done to this machine."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._of_this_run: list[tuple[Place, dict[str, Value]]] = []
        try:
            self._journal = msgspec.json.decode(path.read_bytes(), type=_Journal)
        except FileNotFoundError:
            self._journal = _Journal()
        except msgspec.DecodeError as error:
            raise NotUnderstood(f"{path} is damaged ({error})") from error

    @property
    def is_unfinished(self) -> bool:
        return self._journal.is_unfinished

    def _save(self) -> None:
        if any(self._journal.places.values()):
            self._path.parent.mkdir(0o700, exist_ok=True)
            with replacing(self._path) as draft:
                draft.write(msgspec.json.encode(self._journal))
        else:
            self._path.unlink(missing_ok=True)
            with suppress(OSError):
                self._path.parent.rmdir()

    def keys_in(self, place: Place) -> Collection[str]:
        return self._journal.places.get(place.name, {})

    def forget(self, place: Place) -> None:
        """For a server that has been removed from the machine."""
        self._journal.places.pop(place.name, None)

    def is_edited(self, place: Place, key: str) -> bool:
        """Whether the postmaster has put something else where we wrote."""
        record = self._journal.places.get(place.name, {}).get(key)
        return record is not None and place.read(key) not in (None, record.before, *record.ours)

    def original(self, place: Place, key: str) -> Value:
        """The value as it would be without us."""
        now, record = place.read(key), self._journal.places.get(place.name, {}).get(key)
        if record is None or now == record.before:
            return now
        if now in record.ours:
            return record.before
        return place.without_ours(key, now, record.before, record.ours[-1])

    def make(self, place: Place, values: Mapping[str, Value]) -> None:
        """Only inside `all_or_nothing`."""
        records = self._journal.places.setdefault(place.name, {})
        earlier = {key: place.read(key) for key in values}
        for key, value in values.items():
            is_still_ours = key in records and earlier[key] in records[key].ours
            ours = [earlier[key], value] if is_still_ours else [value]
            records[key] = _Record(self.original(place, key), ours)
        self._save()
        self._of_this_run.append((place, earlier))
        place.write(values)
        place.put_in_force()

    @contextmanager
    def all_or_nothing(self, warn: Callable[[str], None]) -> Iterator[None]:
        """An error or a signal takes back what was made inside."""
        at_start = msgspec.json.encode(self._journal)
        self._journal.is_unfinished = True
        try:
            with _on_signals(signal.default_int_handler):
                yield
        except BaseException:
            with _on_signals(signal.SIG_IGN):
                failures = self._roll_back()
                if not failures:
                    self._journal = msgspec.json.decode(at_start, type=_Journal)
                    self._save()
            for failure in failures:
                warn(f"Could not roll back: {failure}. Mend that, and run: nbfilter setup --undo")
            if not failures:
                warn("The changes of this run were rolled back.")
            raise
        self._journal.is_unfinished = False
        self._save()

    def _roll_back(self) -> list[str]:
        failures = []
        for place, earlier in reversed(self._of_this_run):
            try:
                place.write(earlier)
                place.put_in_force()
            except (NbfilterError, OSError) as error:
                failures.append(str(error))
        return failures

    def to_undo(self, place: Place) -> dict[str, Value]:
        originals = {key: self.original(place, key) for key in self.keys_in(place)}
        return {key: value for key, value in originals.items() if value != place.read(key)}

    def undo(self, places: Sequence[Place]) -> None:
        """It stops at a failure, since the later places serve the earlier. It can be run again."""
        with _on_signals(signal.SIG_IGN):
            self._journal.is_unfinished = True
            self._save()
            for place in filter(self.keys_in, places):
                place.write(self.to_undo(place))
                place.put_in_force()
                del self._journal.places[place.name]
                self._save()
