"""`sync`, and the summary that it prints at its end."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator

import click

from nbfilter.admin.model.live import Stats, lessons_in, stats
from nbfilter.classifier.lessons.lesson import Label
from nbfilter.classifier.scoring.verdict import MIN_LESSONS
from nbfilter.cli.common import on_model, show, with_settings
from nbfilter.cli.mail.mailboxes import MailboxOptions, with_mailboxes
from nbfilter.cli.mail.sources import progress_bar, show_causes
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.settings.load import SettingSources
from nbfilter.sources.folder_roles import Role
from nbfilter.sources.mailboxes.imap import ImapMailbox
from nbfilter.sources.mailboxes.mailbox import Mailbox
from nbfilter.sources.mailboxes.maildir import MaildirMailbox
from nbfilter.sync.choosing import DEFAULT_LIMIT, LABELS, Reason
from nbfilter.sync.run import Run, SelfTest, Summary
from nbfilter.sync.survey import Census

_FOLDERS_SHOWN = 40
_ROLE_TITLES: dict[Role, str] = {
    "junk": "Folders taken for Junk",
    "filed": "Folders taken for filed good mail",
    "sent": "Folders taken for sent mail",
    "ignored": "Folders left out",
}


def _census_lines(census: Census) -> Iterator[str]:
    mailboxes = "1 mailbox" if census.mailboxes == 1 else f"{census.mailboxes:,} mailboxes"
    yield f"Found {census.reasons.total():,} messages in {mailboxes}:"
    for reason in Reason:
        if count := census.reasons[reason]:
            yield f"{count:>11,}  {LABELS.get(reason, 'no label'):<8}  {reason.value}"
    if census.sent_messages:
        yield f"Noted whom users wrote to in {census.sent_messages:,} of their sent messages."


def folder_lines(summary: Summary) -> Iterator[str]:
    """The largest first, so that the operator can see whether one is misread."""
    sizes: dict[Role, Counter[str]] = defaultdict(Counter)
    for folder, count in summary.census.folders.items():
        sizes["ignored" if folder in summary.spam_folders else folder.role][folder.name] += count
    for role, title in _ROLE_TITLES.items():
        folders = [f"{name} ({count:,})" for name, count in sizes[role].most_common()]
        if len(folders) > _FOLDERS_SHOWN:
            folders[_FOLDERS_SHOWN:] = [f"{len(folders) - _FOLDERS_SHOWN:,} smaller ones"]
        yield f"{title}: {', '.join(folders) or 'none'}."


def _change_line(summary: Summary, dry_run: bool) -> str:
    counts = f"{summary.learned['spam']:,} spam and {summary.learned['ham']:,} ham"
    if dry_run:
        return (
            f"A real run would learn about {counts}, relabel {summary.relabelled:,} and withdraw "
            f"{summary.withdrawn:,}. Nothing was changed."
        )
    updated = f"{summary.updated:,} brought up to date, " if summary.updated else ""
    return (
        f"Learned {counts}; {summary.relabelled:,} relabelled, {summary.withdrawn:,} withdrawn, "
        f"{updated}{len(summary.skipped):,} skipped."
    )


def _doubt_lines(summary: Summary) -> Iterator[str]:
    for folder, sample in summary.spam_folders.items():
        yield f"Left out the folder {folder.name} of {folder.mailbox.user}, since {sample}."
    if summary.spam_folders:
        yield "If such a folder is Junk, name it with --junk-folder. If it is ham, train on it."
    if summary.outweighed:
        yield f"Left out {summary.outweighed:,} kept messages, since copies were reported as spam."
    if summary.confined:
        yield f"{summary.confined:,} spam from verified senders count only for their user's domain."
    for user, label in sorted(summary.doubts.careless):
        side, looks = ("Junk", "good mail") if label == "spam" else ("kept mail", "spam")
        yield f"Left out the {side} of {user}, since much of it looks like {looks}."


def _tagged(self_test: SelfTest, label: Label) -> str:
    tagged, tried = self_test.tagged[label], self_test.tried[label]
    return f"{tagged:,} of {tried:,} {label} ({tagged / tried:.1%})"


def _model_lines(summary: Summary, model: Stats) -> Iterator[str]:
    yield f"The model has {lessons_in(model)}."
    self_test = summary.self_test
    if not model["trained"]:
        yield f"It tags nothing below {MIN_LESSONS} of each. --dry-run shows how folders are read."
    elif not self_test.tried:
        yield "There was too little recent mail that it had not yet learned to try it on."
    else:
        parts = [_tagged(self_test, label) for label in sorted(self_test.tried, reverse=True)]
        yield f"Of recent mail that it had not yet learned, it tagged {' and '.join(parts)}."
        if self_test.tried["spam"] and summary.census.reasons[Reason.OUR_VERDICT]:
            yield "That spam is only what users had to junk themselves, which is the hardest."


def _say_waiting() -> None:
    show("Waiting for another sync to end.", error=True)


async def _run(
    services: Services, mailboxes: list[Mailbox], unsearched: list[str], limit: int, dry_run: bool
) -> None:
    run = Run(services, limit, int(time.time()), progress_bar)
    summary = await (run.dry_run(mailboxes) if dry_run else run.learn(mailboxes, _say_waiting))
    summary.failures += unsearched
    show_causes(summary.skipped)
    for failure in summary.failures:
        show(f"warning: {failure}", error=True)
    lines = [*_census_lines(summary.census)]
    lines += folder_lines(summary) if dry_run else ()
    lines.append(_change_line(summary, dry_run))
    lines += _doubt_lines(summary)
    lines += () if dry_run else _model_lines(summary, await stats(services))
    for line in lines:
        show(line)
    if summary.failures:
        raise BadInput(f"could not read {len(summary.failures):,} of the mailboxes or folders")


@click.command()
@with_mailboxes
@click.option(
    "--limit",
    type=click.IntRange(min=2),
    default=DEFAULT_LIMIT,
    metavar="N",
    help=f"The most messages to keep lessons from. Default: {DEFAULT_LIMIT}.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be learned, and change nothing.")
@with_settings()
def sync(sources: SettingSources, options: MailboxOptions, limit: int, dry_run: bool) -> None:
    """Learn from every user's mailbox. It only reads them.

    Ham is what a person answered, flagged, filed, or read and kept. Spam is what lies in Junk,
    unless nbfilter put it there. Running it again is safe, and follows mail that was moved.
    `nbfilter forget --synced` undoes it. For --imap, set NBFILTER_IMAP_PASSWORD.

    \b
    Examples:
      nbfilter sync --maildirs '/var/vmail/%d/%n/Maildir' --dry-run
      nbfilter sync --doveadm
    """
    settings = sources.load()
    mailboxes, unsearched = options.find(settings, MaildirMailbox, ImapMailbox)
    on_model(
        settings,
        lambda services: _run(services, list(mailboxes), unsearched, limit, dry_run),
        writes=not dry_run,
    )
