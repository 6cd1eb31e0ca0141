"""`stats`, `backup`, `restore`, `export`, `import` and `prune`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import IO

import click

from nbfilter.admin.model.backups import FOLDER, back_up, replacing, restore_site
from nbfilter.admin.model.live import (
    Stats,
    export_models,
    import_models,
    lessons_in,
    prune_models,
    state_of,
    stats,
)
from nbfilter.cli.common import FILE, NamedPath, json_option, on_model, show, with_settings
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings


def _show_model(model: Stats) -> None:
    show("messages  {spam:,} spam, {ham:,} ham".format(**model["messages"]))
    show(f"features  {model['features']:,}")
    show(f"records   {model['records']:,}")
    if model["outdated"]:
        show(f"outdated  {model['outdated']:,} lessons: train on the same mail to update them")
    show(f"size      {model['bytes'] / 1e6:.1f} MB")
    show(f"users     {model['users']:,}")
    show(f"state     {state_of(model)}")


def _show_written(file: Path) -> None:
    show(f"Wrote {file}, {file.stat().st_size / 1e6:.1f} MB.")


async def _replace_models(file: IO[bytes], services: Services, *, yes: bool) -> Stats:
    model = await stats(services)
    if any(model["messages"].values()) and sys.stdin.isatty() and not yes:
        click.confirm(f"Replace the model of {lessons_in(model)}?", abort=True, err=True)
    return await import_models(services, file)


_yes_option = click.option(
    "--yes", is_flag=True, help="On a terminal, do not ask before replacing a model."
)


@click.command("stats")
@json_option
@with_settings()
def show_stats(sources: SettingSources, as_json: bool) -> None:
    """Show what the model has learned."""
    model = on_model(sources.load(), stats)
    if as_json:
        show(json.dumps(model))
    else:
        _show_model(model)


@click.command()
@click.argument("file", type=FILE)
@with_settings()
def export(sources: SettingSources, file: Path) -> None:
    """Write all models to FILE (- for standard output).

    Mail is still filtered meanwhile, but the operator's reports wait until the export has ended.
    """

    def write(stream: IO[bytes]) -> None:
        on_model(sources.load(), lambda services: export_models(services, stream))

    if str(file) == "-":
        return write(sys.stdout.buffer)
    if file.exists() and not file.is_file():
        with file.open("wb") as device:
            return write(device)
    if not file.parent.is_dir():
        raise BadInput(f"cannot write {file}: there is no folder {file.parent}")
    with replacing(file) as draft:
        write(draft)
    return _show_written(file)


@click.command("import")
@click.argument("file", type=click.File("rb"))
@_yes_option
@with_settings()
def import_(sources: SettingSources, file: IO[bytes], yes: bool) -> None:
    """Replace all models with those in FILE. A damaged file changes nothing."""
    _show_model(on_model(sources.load(), partial(_replace_models, file, yes=yes), writes=True))


@click.command()
@click.argument("folder", type=NamedPath(path_type=Path, file_okay=False), default=FOLDER)
@with_settings()
def backup(sources: SettingSources, folder: Path) -> None:
    """Write the settings, tokens and models to a new file in FOLDER.

    The default is /var/backups/nbfilter. Older backups there are thinned out.
    """
    _show_written(back_up(sources, folder))


@click.command()
@click.argument("file", type=FILE)
@_yes_option
@with_settings()
def restore(sources: SettingSources, file: Path, yes: bool) -> None:
    """Replace the settings, tokens and models with a backup's. A damaged file changes nothing."""

    def replace_models(settings: Settings, export: IO[bytes]) -> None:
        _show_model(on_model(settings, partial(_replace_models, export, yes=yes), writes=True))

    restore_site(sources, file, replace_models, show)


@click.command()
@click.option(
    "--max-bytes",
    type=click.IntRange(100_000),
    metavar="N",
    help="The budget. Default: max_model_bytes, or less to fit Redis's maxmemory.",
)
@with_settings()
def prune(sources: SettingSources, max_bytes: int | None) -> None:
    """Shrink the model to its memory budget now. The daemon also does this by itself."""
    on_model(sources.load(), lambda each: prune_models(each, max_bytes, show), writes=True)
