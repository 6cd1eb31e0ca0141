"""What the commands that read many messages share: options, IMAP secrets, progress and skips."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import click

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.cli.common import NamedPath, show
from nbfilter.errors import BadInput
from nbfilter.sources.files.finding import Finder
from nbfilter.sources.imap.connection import Secret

Place = tuple[str, Label | None]
"""A path or an IMAP URL, and what to report about the messages in it."""

_SKIPS_SHOWN = 20
"""For each cause."""

spam_option = click.option(
    "--spam", multiple=True, type=NamedPath(), metavar="PATH", help="Spam. May be repeated."
)
ham_option = click.option(
    "--ham", multiple=True, type=NamedPath(), metavar="PATH", help="Good mail. May be repeated."
)


def labelled(spam: Sequence[str], ham: Sequence[str]) -> list[Place]:
    if [*spam, *ham].count("-") > 1:
        raise click.UsageError("standard input (-) can be read only once")
    return [*((path, "spam") for path in spam), *((path, "ham") for path in ham)]


def show_causes(skipped: Sequence[tuple[str, str]]) -> None:
    """Name what was skipped. A common cause does not crowd out a rare one."""
    causes: Counter[str] = Counter()
    for name, cause in skipped:
        causes[cause] += 1
        if causes[cause] <= _SKIPS_SHOWN:
            show(f"skipped {name}: {cause}", error=True)
    for cause, count in causes.items():
        if count > _SKIPS_SHOWN:
            show(f"skipped {count - _SKIPS_SHOWN:,} more: {cause}", error=True)


def show_skipped(finder: Finder, more: Sequence[tuple[str, str]] = ()) -> None:
    show_causes([*finder.skipped, *more])
    for warning in finder.warnings:
        show(f"warning: {warning}", error=True)


def check_named_files(finder: Finder) -> None:
    """Fail if a file that the user named is damaged or in a foreign format."""
    if finder.unreadable:
        raise BadInput(f"could not read {', '.join(finder.unreadable)}")


@contextmanager
def progress_bar(label: str, length: int) -> Iterator[Callable[[int], None]]:
    """Gives the function that advances it. It is shown on a terminal only."""
    hidden = not (length and sys.stderr.isatty())
    with click.progressbar(
        length=length, label=label, show_pos=True, file=sys.stderr, hidden=hidden
    ) as bar:
        yield bar.update


def _variable(name: str) -> str:
    """Without the line ending that a file of variables may leave on it."""
    return os.environ.get(name, "").rstrip("\r\n")


@cache
def secret_for(account: str) -> Secret:
    token, password = _variable("NBFILTER_IMAP_TOKEN"), _variable("NBFILTER_IMAP_PASSWORD")
    if token and password:
        raise BadInput("set either NBFILTER_IMAP_PASSWORD or NBFILTER_IMAP_TOKEN, not both")
    if token or password:
        return Secret(token or password, is_token=bool(token))
    if not sys.stdin.isatty():
        raise BadInput(
            f"set NBFILTER_IMAP_PASSWORD to the password of {account}, "
            "or NBFILTER_IMAP_TOKEN to an OAuth token"
        )
    return Secret(click.prompt(f"IMAP password of {account}", hide_input=True, err=True))
