"""What the commands share: the options that name a model, the way to reach it, and output.

Every command imports this, so it must not import Redis or the engine.
"""

import os
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nbfilter import log
from nbfilter.errors import BadInput
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings

if TYPE_CHECKING:
    from nbfilter.engine.services import Services

T = TypeVar("T")
Command = Callable[..., None]


class NamedPath(click.Path):
    """Refuses a blank path, as an unset shell variable leaves. It would mean the current folder."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not os.fspath(value).strip():
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


FILE = NamedPath(path_type=Path, dir_okay=False)
_FLAGS: dict[str, dict[str, Any]] = {
    "redis": {"metavar": "URL", "help": "Your Redis. Default: a private one in the data folder."},
    "data_dir": {
        "metavar": "DIR",
        "type": NamedPath(),
        "help": "The folder for tokens and the private Redis.",
    },
    "listen": {"metavar": "H:P", "help": "Where the proxy listens. Default: 127.0.0.1:10025."},
    "next_hop": {
        "metavar": "URL",
        "help": "smtp://H:P, lmtp://H:P, smtp+unix:PATH, lmtp+unix:PATH or maildir:PATH.",
    },
    "http": {"metavar": "H:P", "help": "The API and the console. Default: 127.0.0.1:8725."},
    "workers": {"metavar": "N", "help": "Processes that filter mail. Default: 1."},
    "reject_at": {"metavar": "P", "help": "Reject spam from this probability up. Default: never."},
    "scorer": {"type": click.Choice(["weighted", "textbook"]), "help": "Default: weighted."},
}
SERVE_FLAGS = ("listen", "next_hop", "http", "workers", "reject_at")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
skip_option = click.option(
    "--skip", type=click.IntRange(0), default=0, metavar="N", help="Leave out the N newest."
)


def with_settings(*more_flags: str) -> Callable[[Command], Command]:
    """Add --config, --redis, --data-dir and `more_flags`, and pass them on as SettingSources."""
    names = (*more_flags, "redis", "data_dir")

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_sources(config: Path | None, **options: Any) -> None:
            flags = {name: options.pop(name) for name in names}
            command(SettingSources.find(config, flags), **options)

        result: Command = with_sources
        for name in reversed(names):
            result = click.option(f"--{name.replace('_', '-')}", **_FLAGS[name])(result)
        purpose = "Settings, in TOML. Default: /etc/nbfilter/nbfilter.toml, if there is one."
        return click.option("--config", type=FILE, metavar="FILE", help=purpose)(result)

    return decorate


def parsed_by(parse: Callable[[str], T]) -> Callable[[str], T]:
    """A parameter's type, for which click turns BadInput into a mistake of usage."""

    @wraps(parse)
    def convert(text: str) -> T:
        try:
            return parse(text)
        except BadInput as error:
            raise click.BadParameter(str(error)) from error

    return convert


def on_model(
    settings: Settings, work: Callable[["Services"], Awaitable[T]], *, writes: bool = False
) -> T:
    """Do work on the live model. Only work that `writes` is logged, and migrates an older store."""
    from nbfilter.admin.model.live import on_live_model  # noqa: PLC0415 (see the top of this file)

    if writes:
        log.this_command()
    return on_live_model(settings, work, partial(show, error=True) if writes else None)


def show(text: str, error: bool = False) -> None:
    """Print one line. What is not printable is escaped, since it may come from a sender."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    click.echo(text, err=error)
