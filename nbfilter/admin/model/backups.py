"""A whole site in one tar file: an export of the models, the tokens, and the settings.

Raises BadInput for a file that is no backup, and OSError.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from nbfilter.admin.model.live import Say, export_models, on_live_model
from nbfilter.errors import BadInput
from nbfilter.settings.configuration import token_files
from nbfilter.settings.load import SYSTEM_FILE, SettingSources
from nbfilter.settings.schema import Settings

FOLDER = Path("/var/backups/nbfilter")

_NAME = "nbfilter-%Y%m%dT%H%M%SZ.tar"
_KEPT_DAYS, _KEPT_WEEKS = 7, 5
_MODELS, _SETTINGS, _TOKENS, _BESIDE_SETTINGS = "model.gz", "nbfilter.toml", "tokens/", "etc/"
"""The names in the tar file. The export is last, so a file that was cut short has no whole one."""


@contextmanager
def replacing(file: Path) -> Iterator[IO[bytes]]:
    """A draft that only its owner may read. It becomes the file once it is whole and on disk."""
    with tempfile.NamedTemporaryFile(prefix=f".{file.name}.", dir=file.parent, delete=False) as new:
        try:
            yield new.file
            new.flush()
            os.fsync(new.fileno())
            os.replace(new.name, file)
        finally:
            Path(new.name).unlink(missing_ok=True)


def _files(sources: SettingSources, settings: Settings) -> dict[str, Path]:
    files = {_TOKENS + name: path for name, path in token_files(settings).items() if path.exists()}
    for path in files.values():
        if path.parent == settings.data_dir and path.is_symlink():  # the daemon can write there
            raise BadInput(f"{path} is a link: name its target in the settings instead")
    if sources.file:
        files[_SETTINGS] = sources.file
    if sources.file == SYSTEM_FILE:
        for path in sorted(SYSTEM_FILE.parent.rglob("*")):
            if path.is_file() and not path.is_symlink() and path not in files.values():
                files[f"{_BESIDE_SETTINGS}{path.relative_to(SYSTEM_FILE.parent)}"] = path
    return files


def _thin_out(folder: Path) -> None:
    """Keep the first backup of each of the latest days and weeks that have one, and the newest.

    So backups made after a mishap never push out the one from before it.
    """
    made = {}
    for file in folder.iterdir():
        with suppress(ValueError):
            made[datetime.strptime(file.name, _NAME)] = file
    newest_first = sorted(made, reverse=True)
    days = {time.date(): time for time in newest_first}
    weeks = {time.strftime("%G-%V"): time for time in newest_first}
    kept = {max(made), *list(days.values())[:_KEPT_DAYS], *list(weeks.values())[:_KEPT_WEEKS]}
    for time in made.keys() - kept:
        made[time].unlink()


def back_up(sources: SettingSources, folder: Path) -> Path:
    settings = sources.load()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    file = folder / datetime.now(UTC).strftime(_NAME)
    with tempfile.TemporaryFile(dir=folder) as export:
        on_live_model(settings, lambda services: export_models(services, export))
        export.seek(0)
        with (
            replacing(file) as draft,
            tarfile.open(fileobj=draft, mode="w", dereference=True) as archive,
        ):
            for name, path in _files(sources, settings).items():
                archive.add(path, name)
            archive.addfile(archive.gettarinfo(arcname=_MODELS, fileobj=export), export)
    _thin_out(folder)
    return file


def _put(member: tarfile.TarInfo, content: bytes, path: Path) -> None:
    """Its owner goes by name, since the numbers differ from machine to machine."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write(content)
        os.chmod(draft.fileno(), member.mode & 0o777)
        with suppress(LookupError, PermissionError):  # then it belongs to whoever restores it
            shutil.chown(draft.fileno(), member.uname, member.gname)


def _content(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    content = archive.extractfile(name) if name in archive.getnames() else None
    if content is None or ".." in Path(name).parts:
        raise tarfile.ReadError(f"it has no file {name}")
    return content


def _settings_in(archive: tarfile.TarFile, sources: SettingSources) -> Settings:
    """They are read beside their file-to-be, since paths in them are relative to that."""
    if _SETTINGS not in archive.getnames():
        return sources.load()
    folder = (sources.file or SYSTEM_FILE).parent
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix=".restored-", dir=folder, buffering=0) as draft:
        draft.write(_content(archive, _SETTINGS).read())
        return replace(sources, file=Path(draft.name)).load()


def restore_site(
    sources: SettingSources,
    file: Path,
    replace_models: Callable[[Settings, IO[bytes]], None],
    say: Say,
) -> None:
    """The models go first, because their import checks the file and can be declined."""
    config = sources.file or SYSTEM_FILE
    try:
        with tarfile.open(file, "r:") as archive:
            export, settings = _content(archive, _MODELS), _settings_in(archive, sources)
            places = {_TOKENS + name: path for name, path in token_files(settings).items()}
            places[_SETTINGS] = config
            for name in archive.getnames():
                if name.startswith(_BESIDE_SETTINGS):
                    places[name] = config.parent / Path(name).relative_to(_BESIDE_SETTINGS)
            files = [
                (member, _content(archive, member.name).read(), places[member.name])
                for member in archive
                if member.name in places
            ]
            replace_models(settings, export)
    except tarfile.TarError as error:
        raise BadInput(
            f"{file} is not a whole backup ({error}), so nothing was changed. "
            "For an export, use nbfilter import"
        ) from error
    for member, content, path in files:
        _put(member, content, path)
        say(f"restored  {path}")
    if config == SYSTEM_FILE and Path("/run/systemd/system").is_dir():
        subprocess.run(["systemctl", "restart", "nbfilter"], check=False)
        say("On a new machine, now run: nbfilter setup")
    else:
        say("Restart nbfilter, so that it uses these settings and tokens.")
