"""`overview` and `shadow`: recent mail in numbers, alone and beside another filter."""

import json
from dataclasses import asdict

import click

from nbfilter.admin.history.overview import HOURS_OF, Overview, fate_without_redis, overview
from nbfilter.admin.history.search import VERDICTS
from nbfilter.admin.history.shadow import (
    DISAGREEMENTS_LISTED,
    WHO_WAS_RIGHT,
    Comparison,
    advice,
    compare,
)
from nbfilter.admin.scope import WHOLE_SITE
from nbfilter.admin.typed import clock
from nbfilter.admin.waves.brake import BrakedLogin, braked_logins
from nbfilter.cli.common import json_option, on_model, show, skip_option, with_settings
from nbfilter.engine.gate.recording import OUTGOING_SENT, OUTGOING_SPAM
from nbfilter.engine.services import Services
from nbfilter.errors import StoreIncompatible, StoreUnavailable
from nbfilter.settings.load import SettingSources

_SUBJECT_CHARS = 50


@click.command("overview")
@click.option("--span", type=click.Choice(list(HOURS_OF)), default="day", show_default=True)
@json_option
@with_settings()
def show_overview(sources: SettingSources, span: str, as_json: bool) -> None:
    """Count recent mail, its trouble, and the mistakes that people reported."""
    settings = sources.load()

    async def gather(services: Services) -> tuple[Overview, list[BrakedLogin]]:
        return await overview(services, HOURS_OF[span]), await braked_logins(services, WHOLE_SITE)

    try:
        period, braked = on_model(settings, gather)
    except StoreIncompatible:
        raise
    except StoreUnavailable as error:
        cause = str(error).removesuffix(".")
        raise StoreUnavailable(f"{cause}. {fate_without_redis(settings)}") from error
    if as_json:
        show(json.dumps(period.as_json()))
        return
    verdicts = ", ".join(f"{period.total[name]:,} {name}" for name in VERDICTS)
    show(f"messages         {period.messages:,}: {verdicts}")
    show(f"still deferred   {period.deferred:,}")
    show(f"reports          {period.total['reports']:,}")
    show(f"missed spam      {period.total['missed_spam']:,}")
    show(f"false positives  {period.total['false_positive']:,}")
    if settings.brake != "off":
        sent, spam = period.total[OUTGOING_SENT], period.total[OUTGOING_SPAM]
        show(f"outgoing         {sent:,}: {spam:,} spam")
    for each in braked:
        show(f"braked           {each.sentence}")
    for trouble in period.troubles:
        show(f"trouble          {trouble.text}")


def _show_counts(comparison: Comparison, since: int) -> None:
    show(f"Compared {comparison.messages:,} messages since {clock(since)}.")
    if comparison.not_compared:
        show(f"Left out {comparison.not_compared:,} that were untrained or unscored.")
    if comparison.other_silent:
        show(f"{comparison.other_silent:,} had no header of the other filter: taken as its ham.")
    show("")
    show("called spam by  messages  reported spam  reported ham")
    for case, counts in comparison.called_spam_by.items():
        numbers = f"{counts.messages:8,}  {counts.reported_spam:13,}  {counts.reported_ham:12,}"
        show(f"{case.replace('_', ' '):14}  {numbers}")
    show("")
    show(
        "Where they disagreed, reports proved nbfilter right on {nbfilter:,} "
        "and the other filter on {other:,}.".format(**comparison.proved_right)
    )


def _show_disagreements(comparison: Comparison) -> None:
    show("")
    show(f"{'time':12}  {'id':32}  {'copy':17}  nbfilter  other  right     sender and subject")
    for each in comparison.disagreements:
        show(
            f"{clock(each.time)}  {each.id}  {each.copy:17}  {each.verdict:8}  {each.other:5}  "
            f"{each.proved_right or '-':8}  <{each.sender}> {each.subject[:_SUBJECT_CHARS]}"
        )
    show(f"{len(comparison.disagreements):,} of {comparison.total:,} disagreements.", error=True)


@click.command()
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=DISAGREEMENTS_LISTED,
    show_default=True,
    metavar="N",
    help="List this many disagreements, the newest first.",
)
@skip_option
@click.option(
    "--right",
    type=click.Choice(WHO_WAS_RIGHT),
    help="List only the disagreements in which reports proved this filter right, or neither.",
)
@json_option
@with_settings()
def shadow(
    sources: SettingSources, limit: int, skip: int, right: str | None, as_json: bool
) -> None:
    """Compare shadow mode's verdicts with another filter's.

    Shows where the two disagreed, and whom people's reports proved right. `nbfilter explain ID
    --copy COPY` says more about one.
    """
    comparison = on_model(
        sources.load(), lambda services: compare(services, limit, skip, right or "")
    )
    if as_json:
        show(json.dumps(asdict(comparison)))
        return
    if comparison.since:
        _show_counts(comparison, comparison.since)
    if comparison.disagreements:
        _show_disagreements(comparison)
    if text := advice(comparison):
        show(text)
