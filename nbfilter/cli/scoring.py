"""`classify`, `tokens` and `evaluate`."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import click

from nbfilter.classifier import verdict as verdicts
from nbfilter.classifier.memory import HASH_KEY
from nbfilter.cli.common import (
    FILE,
    json_option,
    on_model,
    progress_bar,
    show,
    show_skipped,
    with_settings,
)
from nbfilter.cli.learning import ham_option, labelled, spam_option
from nbfilter.engine.filter import Filter
from nbfilter.errors import BadInput, NotMail
from nbfilter.evaluation.online import Feedback, run_online
from nbfilter.evaluation.summary import as_text, summarise
from nbfilter.mail.reading import Mail, check_is_mail, read
from nbfilter.settings.load import Sources
from nbfilter.sources.batches import Read, Reading, read_batches
from nbfilter.sources.files import Finder, Item
from nbfilter.sources.index import read_index

_WARM_UP = 1000


def _mail(item: Item, subject_tag: str) -> Mail:
    try:
        raw = item.load()
        check_is_mail(raw)
    except NotMail as error:
        raise NotMail(f"{item.name}: {error}") from error
    return read(raw, subject_tag)


def _show_verdict(name: str, verdict: verdicts.Verdict, explain: bool) -> None:
    show(f"{name}: {verdict.verdict} p={verdict.probability:.4f} score={verdict.score:.2f}")
    if explain and verdict.evidence:
        show(f"  {'weight':>7} {'spam':>7} {'ham':>7}  feature")
        for item in verdict.evidence:
            show(f"  {item.weight:+7.2f} {item.spam:7} {item.ham:7}  {item.feature}")


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
@json_option
@click.option("--explain", is_flag=True, help="List the strongest evidence, with its counts.")
@click.option("--user", metavar="ADDRESS", help="Give this user's verdict, not the site's.")
@with_settings("scorer")
def classify(
    sources: Sources, files: list[str], as_json: bool, explain: bool, user: str | None
) -> None:
    """Give the verdict on messages, mailboxes or folders. Nothing is learned."""
    settings = sources.load()
    with closing(Finder()) as finder:
        items = [item for path in files for item in finder.find(path)]
        show_skipped(finder.skipped)
        if not items:
            raise BadInput(f"no mail was found in {', '.join(files)}")

        async def work(spam_filter: Filter) -> bool:
            failed = False
            for item in items:
                try:
                    mail = _mail(item, settings.subject_tag)
                except NotMail as error:
                    show(f"nbfilter: {error}", error=True)
                    failed = True
                    continue
                verdict = (await spam_filter.classify(mail, user)).verdict
                if as_json:
                    show(
                        json.dumps({"file": item.name, "id": mail.id, **verdicts.as_json(verdict)})
                    )
                else:
                    _show_verdict(item.name, verdict, explain)
            return failed

        if on_model(settings, work):
            raise SystemExit(1)


@click.command()
@click.argument("file", type=click.Path())
@with_settings()
def tokens(sources: Sources, file: str) -> None:
    """Print a message's features, one a line. Needs no Redis."""
    with closing(Finder()) as finder:
        items = finder.find(file)
        if len(items) != 1:
            raise BadInput(f"{file} holds {len(items)} messages, and tokens takes one")
        for token in _mail(items[0], sources.load().subject_tag).tokens:
            show(token.decode())


def _read_all(
    items: list[Item], reading: Reading, skipped: list[tuple[str, str]]
) -> Iterator[tuple[Item, Read]]:
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=len(items))
        for batch in read_batches(items, reading):
            for item, found in batch:
                if isinstance(found, NotMail):
                    skipped.append((item.name, str(found)))
                else:
                    yield item, found
            bar.update(task, advance=len(batch), refresh=True)


def _by_date(messages: list[tuple[Item, Read]]) -> list[tuple[Item, Read]]:
    """Messages with no date are spread evenly among the others, in the order of their ids."""
    times = sorted(found.time for _, found in messages if found.time is not None) or [0]

    def arrival(message: tuple[Item, Read]) -> tuple[float, str]:
        found = message[1]
        somewhere = times[int(found.mail.id, 16) % len(times)]
        return somewhere if found.time is None else found.time, found.mail.id

    return sorted(messages, key=arrival)


@click.command()
@click.argument("index", type=FILE, required=False)
@spam_option
@ham_option
@click.option(
    "--feedback",
    type=click.Choice(["all", "noisy", "errors"]),
    default="all",
    help="What is taught: every label (the default), the same with 3% wrong, or only mistakes.",
)
@click.option(
    "--fp-rate",
    multiple=True,
    type=click.FloatRange(0, 100, max_open=True),
    default=(0.1, 1),
    metavar="PERCENT",
    help="Suggest the threshold that loses this share of ham. Default: 0.1 and 1.",
)
@click.option("--scores", type=FILE, metavar="FILE", help="Write `LABEL SCORE` for each message.")
@click.option("--plot", type=FILE, metavar="FILE", help="Draw the results: .png, .svg or .pdf.")
@json_option
@with_settings("scorer", "reject_at")
def evaluate(
    sources: Sources,
    index: Path | None,
    spam: list[str],
    ham: list[str],
    feedback: Feedback,
    fp_rate: list[float],
    scores: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Measure accuracy on labelled mail. The live model is not touched.

    Starting from nothing, each message is scored and then taught: in the order of INDEX, or by
    date for your own mailboxes.

    \b
    Example:
      nbfilter evaluate --spam ~/Maildir/.Junk --ham ~/Maildir
    """
    if bool(index) == bool(spam or ham):
        raise click.UsageError("give either an INDEX, or --spam and --ham")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError(f"--plot: {plot} must end in .png, .svg or .pdf")
    if plot and not find_spec("matplotlib"):
        raise click.UsageError("--plot needs matplotlib: pip install matplotlib")
    for output in filter(None, (scores, plot)):
        if not os.access(output if output.exists() else output.parent, os.W_OK):
            raise click.UsageError(f"cannot write {output}")
    settings = sources.load()
    with closing(Finder()) as finder:
        items = read_index(index) if index else []
        items += [item for place in labelled(spam, ham) for item in finder.find(*place)]
        reading = Reading(HASH_KEY, settings.subject_tag, dated=not index)
        messages = _read_all(items, reading, finder.skipped)
        results = list(
            run_online(messages if index else _by_date(list(messages)), feedback, settings)
        )
    show_skipped(finder.skipped)
    if len({result.spam for result in results}) < 2:
        raise BadInput("an evaluation needs both spam and ham")
    if scores:
        scores.write_text("".join(f"{'spam' if r.spam else 'ham'} {r.score!r}\n" for r in results))
    summary = summarise(results, settings, _WARM_UP * (len(results) >= 2 * _WARM_UP), fp_rate)
    for line in [json.dumps(summary)] if as_json else as_text(summary):
        show(line)
    if plot:
        from nbfilter.evaluation.plot import plot as draw  # noqa: PLC0415 (an optional extra)

        draw(results, verdicts.log_odds(settings.spam_at), plot)
