"""The `nbfilter` command. A mistake gives one line that names it, and no traceback."""

import importlib
import os
import sys
from typing import NoReturn

import click
from click.shell_completion import get_completion_class

from nbfilter.cli.common import show
from nbfilter.errors import NbfilterError, SettingsError

_MODULES = {
    "setup": "server.setup",
    "serve": "server.serve",
    "config": "server.serve",
    "train": "mail.train",
    "sync": "mail.sync",
    "retract": "mail.retract",
    "forget": "mail.train",
    "allow": "admin.rules",
    "block": "admin.rules",
    "rules": "admin.rules",
    "thresholds": "admin.rules",
    "classify": "mail.classify",
    "tokens": "mail.classify",
    "evaluate": "mail.evaluate",
    "search": "admin.history",
    "explain": "admin.history",
    "mark": "admin.history",
    "users": "admin.history",
    "token": "admin.token",
    "brakes": "admin.brake",
    "release": "admin.brake",
    "overview": "admin.overview",
    "stats": "server.model",
    "shadow": "admin.overview",
    "backup": "server.model",
    "restore": "server.model",
    "export": "server.model",
    "import": "server.model",
    "prune": "server.model",
    "doctor": "server.doctor",
}


class _Commands(click.Group):
    """Loads only the command that is run: the daemon's workers keep whatever was imported."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_MODULES, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return super().get_command(ctx, cmd_name)
        module = importlib.import_module(f"nbfilter.cli.{_MODULES[cmd_name]}")
        commands = (each for each in vars(module).values() if isinstance(each, click.Command))
        return next(command for command in commands if command.name == cmd_name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nbfilter", message="nbfilter %(version)s")
def nbfilter() -> None:
    """A learning spam filter for mail servers: a proxy, a milter or a stand-in for spamd.

    Settings come from flags, then NBFILTER_* variables, then the config file, then defaults.
    `nbfilter config --sample` describes them all.
    """


@nbfilter.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For example, in ~/.bashrc: eval "$(nbfilter completion bash)"
    """
    writer = get_completion_class(shell)
    assert writer is not None
    click.echo(writer(nbfilter, {}, "nbfilter", "_NBFILTER_COMPLETE").source())


def _fail(cause: str, status: int) -> NoReturn:
    show(f"nbfilter: {' '.join(cause.split())}", error=True)
    sys.exit(status)


def _open_closed_streams() -> None:
    """Or the next socket would get the free descriptor, and with it the log's lines."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # in this order, each gets its own number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def main() -> None:
    _open_closed_streams()
    try:
        nbfilter.main(prog_name="nbfilter", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except click.Abort:
        _fail("interrupted", 130)
    except NbfilterError as error:
        _fail(str(error), 2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}", 1)
