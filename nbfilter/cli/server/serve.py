"""`serve` and `config`."""

from importlib import resources
from pathlib import Path

import click

from nbfilter.cli.common import SERVE_FLAGS, with_settings
from nbfilter.settings.configuration import check_exposure
from nbfilter.settings.load import SettingSources
from nbfilter.settings.render import in_force


@click.command()
@with_settings(*SERVE_FLAGS)
def serve(sources: SettingSources) -> None:
    """Run the filter.

    With no config file and no --next-hop, mail is delivered to a Maildir in the data folder.
    SIGHUP reloads the settings. SIGTERM lets open transactions finish.
    """
    from nbfilter.daemon import supervisor  # noqa: PLC0415 (`config` does without it)

    supervisor.serve(sources)


def shipped_files() -> dict[str, Path]:
    """The files of config/ and systemd/: inside a wheel, or beside the package in a checkout."""
    package = Path(str(resources.files("nbfilter")))
    base = package / "shipped" if (package / "shipped").is_dir() else package.parent
    files = [path for top in ("config", "systemd") for path in sorted((base / top).rglob("*"))]
    return {path.name: path for path in files if path.is_file()}


@click.command()
@click.option(
    "--sample",
    metavar="NAME",
    is_flag=False,
    flag_value="nbfilter.toml",
    help="Print a shipped file instead: nbfilter.toml, or NAME. `list` lists them.",
)
@with_settings(*SERVE_FLAGS)
def config(sources: SettingSources, sample: str | None) -> None:
    """Check the settings and print those in force, without secrets."""
    if sample == "list":
        click.echo("\n".join(shipped_files()))
    elif sample:
        if sample not in shipped_files():
            raise click.UsageError(f"--sample: there is no {sample!r}; try --sample list")
        click.echo(shipped_files()[sample].read_bytes(), nl=False)
    else:
        settings = sources.load()
        check_exposure(settings, settings.listen)
        click.echo(f"# Config file: {sources.file or 'none'}\n{in_force(settings)}", nl=False)
