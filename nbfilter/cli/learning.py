"""`train` and `forget`."""

import os
import re
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from functools import cache
from pathlib import Path

import click

from nbfilter.classifier.verdict import MIN_LESSONS
from nbfilter.cli.common import FILE, on_model, show, with_settings
from nbfilter.cli.mailboxes import (
    Place,
    ham_option,
    labelled,
    progress_bar,
    show_skipped,
    spam_option,
)
from nbfilter.engine import training
from nbfilter.engine.filter import Filter
from nbfilter.engine.reports import erase_user, forget_user
from nbfilter.engine.stats import stats
from nbfilter.errors import BadInput
from nbfilter.settings.load import Sources
from nbfilter.sources import imap
from nbfilter.sources.files import Finder, Item
from nbfilter.sources.index import read_index

_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

_index_option = click.option(
    "--index", type=FILE, metavar="FILE", help="A list of `spam PATH` and `ham PATH` lines."
)


@cache
def _imap_password(account: str) -> str:
    if password := os.environ.get("NBFILTER_IMAP_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        raise BadInput(f"set NBFILTER_IMAP_PASSWORD to the password of {account}")
    return str(click.prompt(f"IMAP password of {account}", hide_input=True, err=True))


async def _teach(
    spam_filter: Filter, items: list[Item], folders: list[imap.Folder], user: str | None
) -> training.Tally:
    resumed = 0
    for folder in folders:
        model = spam_filter.model_of(user or "")
        remaining, done = folder.items(spam_filter.settings().data_dir, model)
        items, resumed = items + remaining, resumed + done

    def fetch(batch: Sequence[Item]) -> list[Item]:
        fetched = {item: full for folder in folders for item, full in folder.fetch(batch).items()}
        return [fetched.get(item, item) for item in batch]

    def on_done(batch: Sequence[Item]) -> None:
        for folder in folders:
            folder.note_done(batch)
        bar.update(task, advance=len(batch), refresh=True)

    with progress_bar() as bar:
        task = bar.add_task("Reading", total=len(items))
        tally = await training.train(spam_filter, items, user, fetch, on_done)
    tally.results["unchanged"] += resumed
    return tally


def _report_all(
    sources: Sources, places: list[Place], listed: list[Item], user: str | None, results: list[str]
) -> None:
    """Report every message, and print how many had each of `results`."""
    settings = sources.load()
    with ExitStack() as stack:
        finder, items, folders = stack.enter_context(closing(Finder())), list(listed), []
        for place, label in places:
            if imap.is_imap(place):
                folder = imap.Folder(place, label, _imap_password)
                folders.append(stack.enter_context(closing(folder)))
            else:
                items += finder.find(place, label)

        async def work(spam_filter: Filter) -> None:
            tally = await _teach(spam_filter, items, folders, user)
            skipped = finder.skipped + tally.skipped
            show_skipped(skipped)
            if not tally.results.total():
                raise BadInput(
                    f"no mail was found in {', '.join(p for p, _ in places) or 'the index'}"
                )
            counts = {str(result): count for result, count in tally.results.items()}
            parts = [f"{counts.get(result, 0):,} {result}" for result in results]
            show(f"{', '.join(parts)}, {len(skipped):,} skipped.")
            model = await stats(spam_filter.store)
            lacking = "" if model["trained"] else f" Verdicts start at {MIN_LESSONS} of each."
            show(
                "The model has {spam:,} spam and {ham:,} ham.".format(**model["messages"]) + lacking
            )

        on_model(settings, work)


@click.command()
@spam_option
@ham_option
@_index_option
@click.option("--user", metavar="ADDRESS", help="Report as this user, not as the operator.")
@with_settings()
def train(
    sources: Sources, spam: list[str], ham: list[str], index: Path | None, user: str | None
) -> None:
    """Learn from mail that is sorted already.

    A PATH is a message, an mbox, a Maildir, a folder of these, - for standard input, or
    imaps://USER@HOST/FOLDER (password in NBFILTER_IMAP_PASSWORD, or asked for). Running it
    again is safe: a message counts once.

    \b
    Example:
      nbfilter train --spam ~/Maildir/.Junk --ham ~/Maildir
    """
    if not (spam or ham or index):
        raise click.UsageError("name the mail to learn with --spam, --ham or --index")
    listed = read_index(index) if index else []
    _report_all(sources, labelled(spam, ham), listed, user, ["learned", "relabelled", "unchanged"])


def _moment(text: str) -> float:
    if ago := re.fullmatch(r"(\d{1,6}) ?([mhdw])", text.lower()):
        return time.time() - int(ago[1]) * _UNIT_SECONDS[ago[2]]
    try:
        if re.fullmatch(r"@?\d{9,11}(\.\d*)?", text):
            return float(text.lstrip("@"))
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError) as error:
        raise click.UsageError(
            f"--since: expected 2026-03-01, 2026-03-01T09:30, a Unix time, or an age such as "
            f"36h or 7d, not {text!r}"
        ) from error


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@spam_option
@ham_option
@_index_option
@click.option("--user", metavar="ADDRESS", help="This user's lessons: all, if no mail is named.")
@click.option("--since", metavar="T", help="With --user: from a date, or an age such as 36h or 7d.")
@click.option("--erase", is_flag=True, help="With --user: also delete all that is kept about them.")
@with_settings()
def forget(
    sources: Sources,
    paths: list[str],
    spam: list[str],
    ham: list[str],
    index: Path | None,
    user: str | None,
    since: str | None,
    erase: bool,
) -> None:
    """Undo lessons, exactly.

    Name the mail as for train, whatever its label was, or name a user.

    \b
    Examples:
      nbfilter forget mistake.eml
      nbfilter forget --user name@example.org --since 2d
    """
    places: list[Place] = [(path, None) for path, _ in labelled([*paths, *spam], ham)]
    if (since or erase) and (places or index or not user or (since and erase)):
        raise click.UsageError("--since or --erase goes with --user and nothing else")
    if places or index:
        listed = [item._replace(label=None) for item in read_index(index)] if index else []
        _report_all(sources, places, listed, user, ["forgotten", "unknown"])
        return
    if not user:
        raise click.UsageError("name the mail to forget, or a --user")
    start = _moment(since) if since else 0

    async def work(spam_filter: Filter) -> None:
        show(f"{await forget_user(spam_filter, user, start):,} forgotten.")
        if erase:
            await erase_user(spam_filter, user)
            show(f"The model and history of {user} are erased.")

    on_model(sources.load(), work)
