"""`retract`, and what it says of each copy."""

from collections.abc import Iterator
from functools import partial

import click

from nbfilter.admin.waves.retractions import OUTCOMES
from nbfilter.cli.common import on_model, show, with_settings
from nbfilter.cli.mail.mailboxes import MailboxOptions, with_mailboxes
from nbfilter.errors import BadInput
from nbfilter.retraction import requests
from nbfilter.retraction.imap import MovableImap
from nbfilter.retraction.mailbox import Movable
from nbfilter.retraction.maildir import MovableMaildir
from nbfilter.retraction.run import Summary, retract_wave, undo_wave
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings

_IF_DRY = {"moved": "would be moved to Junk", "restored": "would be put back"}


def _lines(summary: Summary, undo: bool, dry_run: bool) -> Iterator[str]:
    words = dict[str, str](OUTCOMES.items(), failed="FAILED") | (_IF_DRY if dry_run else {})
    results = sorted(summary.results, key=lambda each: each.user)
    width = max((len(each.user) for each in results), default=0)
    for each in results:
        place = f" ({each.folder}, {'read' if each.is_read else 'unread'})" if each.folder else ""
        yield f"{each.id}  {each.user:<{width}}  {words[each.outcome]}{place}"
    for (user, entry), why in summary.spared:
        yield f"Spared {entry.id} to {user}, which is alike. {why}"
    moved = sum(each.outcome in _IF_DRY for each in results)
    copies = f"{moved:,} of {len(results):,} copies {'back' if undo else 'to Junk'}"
    yield f"A real run would move {copies}. Nothing was changed." if dry_run else f"Moved {copies}."
    if not undo and (readers := dict.fromkeys(each.user for each in results if each.is_read)):
        yield f"Already read by: {', '.join(readers)}"


@click.command()
@click.argument("name", metavar="ID", required=False)
@click.option("--dry-run", is_flag=True, help="List the copies, and change nothing.")
@click.option("--undo", is_flag=True, help="Put back the copies that were moved.")
@click.option(
    "--requests",
    "serves",
    is_flag=True,
    help="Without ID: keep running, and do what the console and HTTP ask for.",
)
@with_mailboxes
@click.option("--limit", hidden=True, expose_value=False)  # the unit gets all of sync's options
@with_settings()
def retract(
    sources: SettingSources,
    options: MailboxOptions,
    name: str | None,
    dry_run: bool,
    undo: bool,
    serves: bool,
) -> None:
    """Move a message's delivered copies, and its near copies, to each user's Junk.

    It never deletes, and leaves alone what a user answered or reported as ham. Running it again is
    safe. ID is the message's id, or text that `nbfilter search` finds only in that message. For
    --imap, set NBFILTER_IMAP_PASSWORD.

    \b
    Examples:
      nbfilter retract ID --maildirs '/var/vmail/%d/%n/Maildir' --dry-run
      nbfilter retract ID --doveadm --undo
    """

    def find(settings: Settings) -> tuple[list[Movable], list[str]]:
        return options.find(settings, MovableMaildir, MovableImap)

    if serves:
        if name or dry_run or undo:
            raise click.UsageError("--requests takes no ID, --dry-run or --undo")
        requests.serve(sources.load, find, partial(show, error=True))
    if not name:
        raise click.UsageError("name the message by its ID")
    settings = sources.load()
    mailboxes, failures = find(settings)
    work = partial(
        undo_wave if undo else retract_wave, name=name, mailboxes=mailboxes, dry_run=dry_run
    )
    summary = on_model(settings, work, writes=not dry_run)
    failures += summary.failures
    for failure in failures:
        show(f"warning: {failure}", error=True)
    for line in _lines(summary, undo, dry_run):
        show(line)
    if failures:
        raise BadInput("not every mailbox could be dealt with: mend the causes, and run this again")
