"""What the commands that read many messages share."""

import sys
from collections.abc import Sequence

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from nbfilter.classifier.lessons import Label
from nbfilter.cli.common import show

Place = tuple[str, Label | None]
"""A path or an IMAP URL, and what to report about the messages in it."""

_SKIPS_SHOWN = 20

spam_option = click.option(
    "--spam", multiple=True, type=click.Path(), metavar="PATH", help="Spam. May be repeated."
)
ham_option = click.option(
    "--ham", multiple=True, type=click.Path(), metavar="PATH", help="Good mail. May be repeated."
)


def labelled(spam: Sequence[str], ham: Sequence[str]) -> list[Place]:
    if [*spam, *ham].count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    return [*((path, "spam") for path in spam), *((path, "ham") for path in ham)]


def show_skipped(skipped: Sequence[tuple[str, str]]) -> None:
    for name, cause in skipped[:_SKIPS_SHOWN]:
        show(f"skipped {name}: {cause}", error=True)
    if len(skipped) > _SKIPS_SHOWN:
        show(f"skipped {len(skipped) - _SKIPS_SHOWN:,} more", error=True)


def progress_bar() -> Progress:
    """On a terminal only. It has no thread of its own, since readers are forked under it."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        disable=not sys.stderr.isatty(),
    )
