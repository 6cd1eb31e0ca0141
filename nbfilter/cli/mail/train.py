"""`train` and `forget`."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from nbfilter.admin.erasing import erase_user
from nbfilter.admin.model.live import lessons_in, stats
from nbfilter.admin.model.training import train_on, without_spam_folders
from nbfilter.admin.typed import parse_id, parse_moment
from nbfilter.admin.users import undo_lessons, undo_report, undo_synced
from nbfilter.classifier.scoring.verdict import MIN_LESSONS
from nbfilter.cli.common import FILE, NamedPath, on_model, parsed_by, show, with_settings
from nbfilter.cli.mail.sources import (
    Place,
    check_named_files,
    ham_option,
    labelled,
    progress_bar,
    secret_for,
    show_skipped,
    spam_option,
)
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.settings.load import SettingSources
from nbfilter.sources.files.finding import Finder
from nbfilter.sources.files.index import IndexLine, read_index
from nbfilter.sources.imap.connection import is_imap
from nbfilter.sources.imap.folder import ImapFolder

_index_option = click.option(
    "--index", type=FILE, metavar="FILE", help="A list of `spam PATH` and `ham PATH` lines."
)


def _report_all(
    sources: SettingSources,
    places: list[Place],
    listed: list[IndexLine],
    user: str | None,
    results: list[str],
) -> None:
    """Report every message, and print how many had each of `results`."""
    settings = sources.load()
    with ExitStack() as stack:
        finder = stack.enter_context(closing(Finder(settings.max_message_bytes)))
        items, folders = finder.find_listed(listed), []
        for place, label in places:
            if is_imap(place):
                folder = ImapFolder(
                    place, label, secret_for, settings.data_dir, settings.max_message_bytes
                )
                folders.append(stack.enter_context(closing(folder)))
            else:
                items += finder.find(place, label)

        async def work(services: Services) -> None:
            kept = await without_spam_folders(services, finder, items)
            tally = await train_on(services, kept, folders, user, progress_bar)
            show_skipped(finder, tally.skipped)
            if not tally.results.total():
                raise BadInput(
                    f"no mail was found in {', '.join(p for p, _ in places) or 'the index'}"
                )
            counts = {str(result): count for result, count in tally.results.items()}
            parts = [f"{counts.get(result, 0):,} {result}" for result in results]
            show(f"{', '.join(parts)}, {len(finder.skipped) + len(tally.skipped):,} skipped.")
            if tally.updated:
                show(f"{tally.updated:,} of the unchanged were brought up to date.")
            model = await stats(services)
            lacking = "" if model["trained"] else f" Verdicts start at {MIN_LESSONS} of each."
            show(f"The model has {lessons_in(model)}.{lacking}")

        on_model(settings, work, writes=True)
    check_named_files(finder)


@click.command()
@spam_option
@ham_option
@_index_option
@click.option("--user", metavar="ADDRESS", help="Report as this user, not as the operator.")
@with_settings()
def train(
    sources: SettingSources, spam: list[str], ham: list[str], index: Path | None, user: str | None
) -> None:
    """Learn from mail that is sorted already.

    A PATH is a message, an mbox, a Maildir, a Dovecot or Apple Mail folder, a folder of these,
    - for standard input, or imaps://USER@HOST/FOLDER. For IMAP, set NBFILTER_IMAP_PASSWORD or
    NBFILTER_IMAP_TOKEN (OAuth), or type the password. Running it again is safe: a message counts
    once.

    \b
    Example:
      nbfilter train --spam ~/Maildir/.Junk --ham ~/Maildir
    """
    if not (spam or ham or index):
        raise click.UsageError("name the mail to learn with --spam, --ham or --index")
    listed = read_index(index) if index else []
    _report_all(sources, labelled(spam, ham), listed, user, ["learned", "relabelled", "unchanged"])


def _moment(text: str) -> float:
    try:
        return parse_moment(text)
    except BadInput as error:
        raise click.UsageError(f"--since: {error}") from error


@click.command()
@click.argument("paths", nargs=-1, type=NamedPath(), metavar="[PATH]...")
@spam_option
@ham_option
@_index_option
@click.option(
    "--id", "message", type=parsed_by(parse_id), metavar="ID", help="The message with this id."
)
@click.option(
    "--user", metavar="ADDRESS", help="Undo this user's reports: all, unless mail is named."
)
@click.option("--synced", is_flag=True, help="Undo what sync learned, from all users or --user.")
@click.option("--since", metavar="T", help="Only lessons since a date, or an age such as 36h.")
@click.option("--erase", is_flag=True, help="With --user: also delete all that is kept about them.")
@with_settings()
def forget(
    sources: SettingSources,
    paths: list[str],
    spam: list[str],
    ham: list[str],
    index: Path | None,
    message: str | None,
    user: str | None,
    synced: bool,
    since: str | None,
    erase: bool,
) -> None:
    """Undo what was learned from some mail, from a user or by sync.

    Name the mail as you would for train. It does not matter whether it was learned as spam or ham.

    \b
    Examples:
      nbfilter forget mistake.eml
      nbfilter forget --user name@example.org --since 2d
      nbfilter forget --synced
    """
    places: list[Place] = [(path, None) for path, _ in labelled([*paths, *spam], ham)]
    if message:
        if places or index or synced or since or erase:
            raise click.UsageError("--id goes with --user or nothing")
        was_there = on_model(
            sources.load(), lambda each: undo_report(each, message, user, None), writes=True
        )
        show("1 forgotten." if was_there else "0 forgotten, 1 unknown.")
        return
    if synced and (places or index or erase):
        raise click.UsageError("--synced goes with --user, --since or nothing")
    if (since or erase) and (places or index or not (user or synced) or (since and erase)):
        raise click.UsageError("--since or --erase goes with --user and nothing else")
    if places or index:
        listed = [item._replace(label=None) for item in read_index(index)] if index else []
        _report_all(sources, places, listed, user, ["forgotten", "unknown"])
        return
    if not (user or synced):
        raise click.UsageError("name the mail to forget, or a --user, or give --synced")
    start = _moment(since) if since else 0

    async def work(services: Services) -> None:
        if synced or not user:
            show(f"{await undo_synced(services, user, start):,} forgotten.")
        elif erase:
            for note in (await erase_user(services, user)).notes:
                show(note)
        else:
            show(f"{await undo_lessons(services, user, start, None):,} forgotten.")

    on_model(sources.load(), work, writes=True)
