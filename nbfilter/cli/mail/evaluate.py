"""`evaluate`."""

import json
import os
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import click

from nbfilter.classifier.memory import HASH_KEY
from nbfilter.classifier.scoring import verdict as verdicts
from nbfilter.cli.common import FILE, json_option, show, with_settings
from nbfilter.cli.mail.sources import (
    check_named_files,
    ham_option,
    labelled,
    progress_bar,
    show_skipped,
    spam_option,
)
from nbfilter.errors import BadInput, NotMail
from nbfilter.evaluation.online import Feedback, run_online
from nbfilter.evaluation.summary import as_text, summarise
from nbfilter.settings.load import SettingSources
from nbfilter.sources.batches import ReadMessage, ReadOptions, read_batches
from nbfilter.sources.files.finding import Finder
from nbfilter.sources.files.index import read_index
from nbfilter.sources.item import Item

_WARM_UP = 1000
"""In a long evaluation, the first messages are left out of the figures about thresholds."""


def _read_all(
    items: list[Item], options: ReadOptions, skipped: list[tuple[str, str]]
) -> Iterator[tuple[Item, ReadMessage]]:
    with progress_bar("Reading", len(items)) as advance:
        for batch in read_batches(items, options):
            for item, found in batch:
                if isinstance(found, NotMail):
                    skipped.append((item.name, str(found)))
                else:
                    yield item, found
            advance(len(batch))


def _by_date(messages: list[tuple[Item, ReadMessage]]) -> list[tuple[Item, ReadMessage]]:
    """Messages with no date are spread evenly among the others, in the order of their ids."""
    times = sorted(found.time for _, found in messages if found.time is not None) or [0]

    def arrival(message: tuple[Item, ReadMessage]) -> tuple[float, str]:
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
    sources: SettingSources,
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
    with closing(Finder(settings.max_message_bytes)) as finder:
        items = finder.find_listed(read_index(index)) if index else []
        items += [item for place in labelled(spam, ham) for item in finder.find(*place)]
        options = ReadOptions(HASH_KEY, settings, dated=not index, anything=bool(index))
        messages = _read_all(items, options, finder.skipped)
        results = list(
            run_online(messages if index else _by_date(list(messages)), feedback, settings)
        )
    show_skipped(finder)
    if len({result.spam for result in results}) < 2:
        raise BadInput("an evaluation needs both spam and ham")
    if scores:
        scores.write_text("".join(f"{'spam' if r.spam else 'ham'} {r.score!r}\n" for r in results))
    warm_up = _WARM_UP if len(results) >= 2 * _WARM_UP else 0
    summary = summarise(results, settings, warm_up, fp_rate)
    for line in [json.dumps(summary)] if as_json else as_text(summary):
        show(line)
    if plot:
        from nbfilter.evaluation.plot import plot as draw  # noqa: PLC0415 (an optional extra)

        draw(results, verdicts.log_odds(settings.spam_at), plot)
    check_named_files(finder)
