"""`allow`, `block`, `rules` and `thresholds`."""

import json
from collections.abc import Sequence
from typing import IO, get_args

import click

from nbfilter.admin.rules import (
    add_rules,
    change_thresholds,
    find_rules,
    list_thresholds,
    remove_rule,
    remove_rules,
    remove_thresholds,
    thresholds_of,
)
from nbfilter.cli.common import json_option, on_model, show, with_settings
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.rules.lists import MAX_BYTES, ListDefaults, RuleList, read_list
from nbfilter.rules.names import SITE
from nbfilter.rules.rule import Mode, Rule, RuleAction, parse_rule, parse_thresholds
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings

_PROBLEMS_SHOWN = 20


def _not_blank(_context: click.Context, _option: click.Parameter, who: str | None) -> str | None:
    """An unset shell variable must not make a rule for the whole site."""
    if who is not None and not who.strip():
        raise click.BadParameter("it is empty: give an address or an @domain, or leave it out")
    return who


_for_option = click.option(
    "--for", "who", metavar="WHO", callback=_not_blank, help="A recipient's address, or an @domain."
)
_LIST = click.File("rb")
_senders_argument = click.argument("senders", nargs=-1, metavar="[SENDER]...")
_file_option = click.option(
    "--file", type=_LIST, help="A list of senders, or - for standard input."
)
_unverified_option = click.option(
    "--unverified", is_flag=True, help="Allow even if the sender is not verified, or is forged."
)


def _read(file: IO[bytes], defaults: ListDefaults, settings: Settings) -> RuleList:
    listed = read_list(file.read(MAX_BYTES + 1), defaults, settings)
    for problem in listed.problems[:_PROBLEMS_SHOWN]:
        show(f"nbfilter: {problem}", error=True)
    if listed.other_lines:
        show(f"Passed over {listed.other_lines:,} lines that are not about senders.")
    if not listed.rules:
        raise BadInput("the list has no rule that can be used")
    return listed


def _fail_if_partial(listed: RuleList) -> None:
    if listed.problems:
        raise BadInput(f"{len(listed.problems):,} of the list's entries had to be left out")


def _add(rules: Sequence[Rule], settings: Settings) -> None:
    added = on_model(settings, lambda services: add_rules(services, rules), writes=True)
    if len(rules) == 1:
        show(f"{added.result.capitalize()}: {rules[0]}")
    else:
        show(f"{added.counts}.")
    for warning in added.warnings:
        show(warning, error=True)


def _load(file: IO[bytes], defaults: ListDefaults, settings: Settings) -> None:
    listed = _read(file, defaults, settings)
    _add(listed.rules, settings)
    _fail_if_partial(listed)


def _allow_or_block(
    action: RuleAction,
    senders: Sequence[str],
    file: IO[bytes] | None,
    who: str,
    unverified: bool,
    settings: Settings,
) -> None:
    if bool(senders) == bool(file):
        raise click.UsageError("name either senders, as addresses or @domains, or a --file")
    if file:
        _load(file, ListDefaults(action, who, unverified), settings)
    else:
        _add([parse_rule(action, each, who, unverified, settings) for each in senders], settings)


@click.command()
@_senders_argument
@_for_option
@_unverified_option
@_file_option
@with_settings()
def allow(
    sources: SettingSources,
    senders: list[str],
    who: str | None,
    unverified: bool,
    file: IO[bytes] | None,
) -> None:
    """Always let a sender's mail through, if the sender is verified.

    SENDER is an address or an @domain. Without --for, the rule is for the whole site.
    """
    _allow_or_block("allow", senders, file, who or SITE, unverified, sources.load())


@click.command()
@_senders_argument
@_for_option
@_file_option
@with_settings()
def block(
    sources: SettingSources, senders: list[str], who: str | None, file: IO[bytes] | None
) -> None:
    """Always treat a sender's mail as spam.

    SENDER is an address or an @domain. Without --for, the rule is for the whole site.
    """
    _allow_or_block("block", senders, file, who or SITE, False, sources.load())


def _remove(senders: Sequence[str], who: str, settings: Settings) -> None:
    async def work(services: Services) -> list[str]:
        return [each for each in senders if not await remove_rule(services, each, who)]

    missing = on_model(settings, work, writes=True)
    show(f"{len(senders) - len(missing):,} removed.")
    if missing:
        raise BadInput(
            f"{who or 'the site'} has no rule about {', '.join(missing)}: "
            "give the sender and --for as `nbfilter rules` lists them"
        )


def _unload(file: IO[bytes], who: str, settings: Settings) -> None:
    listed = _read(file, ListDefaults(who=who), settings)
    removed = on_model(settings, lambda each: remove_rules(each, listed.rules), writes=True)
    show(f"{removed:,} removed.")
    _fail_if_partial(listed)


def _list(who: str | None, search: str, as_json: bool, settings: Settings) -> None:
    _, found, idle, warnings = on_model(settings, lambda each: find_rules(each, who, search))
    for rule in found:
        show(json.dumps(rule.as_json()) if as_json else str(rule))
    if not (found or as_json):
        show("No rules were found.", error=True)
    for warning in warnings:
        show(warning, error=True)
    for rule, why in list(idle.items())[:_PROBLEMS_SHOWN]:
        show(f"No effect: {rule}. {why}", error=True)
    if len(idle) > _PROBLEMS_SHOWN:
        show(f"{len(idle) - _PROBLEMS_SHOWN:,} more rules have no effect.", error=True)


@click.command()
@_for_option
@click.option("--search", metavar="TEXT", default="", help="List only rules with this text.")
@json_option
@click.option("--remove", metavar="SENDER", multiple=True, help="Remove the rule about a sender.")
@click.option(
    "--load",
    type=_LIST,
    metavar="FILE",
    help="Add the rules in a list or a SpamAssassin config file.",
)
@click.option("--unload", type=_LIST, metavar="FILE", help="Remove a list's rules.")
@_unverified_option
@with_settings()
def rules(
    sources: SettingSources,
    who: str | None,
    search: str,
    as_json: bool,
    remove: list[str],
    load: IO[bytes] | None,
    unload: IO[bytes] | None,
    unverified: bool,
) -> None:
    """List, remove or load allow and block rules.

    \b
    Examples:
      nbfilter rules --search example.net
      nbfilter rules --remove @example.net --for name@example.org
      nbfilter rules --load /etc/spamassassin/local.cf
    """
    if sum(map(bool, (remove, load, unload, search or as_json))) > 1:
        raise click.UsageError("either list, or --remove, or --load, or --unload")
    if unverified and not load:
        raise click.UsageError("--unverified goes with --load")
    if load:
        _load(load, ListDefaults(None, who or SITE, unverified), sources.load())
    elif unload:
        _unload(unload, who or SITE, sources.load())
    elif remove:
        _remove(remove, who or SITE, sources.load())
    else:
        _list(who, search, as_json, sources.load())


@click.command()
@_for_option
@click.option("--spam-at", type=float, metavar="P", help="Tag from this probability up.")
@click.option("--reject-at", type=float, metavar="P", help="Reject from this probability up.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    help="tag-only never rejects, off lets everything through, and filter is the usual.",
)
@click.option("--remove", is_flag=True, help="Go back to the domain's or the site's thresholds.")
@json_option
@with_settings()
def thresholds(
    sources: SettingSources,
    who: str | None,
    spam_at: float | None,
    reject_at: float | None,
    mode: Mode | None,
    remove: bool,
    as_json: bool,
) -> None:
    """List or set how strict the filter is for a user or a domain.

    \b
    Examples:
      nbfilter thresholds --for name@example.org --spam-at 0.7
      nbfilter thresholds --for @example.net --mode tag-only
    """
    settings = sources.load()
    sets = (spam_at, reject_at, mode) != (None, None, None)
    if (sets or remove) and not who:
        raise click.UsageError("name a user or an @domain with --for: the site's are settings")
    if sets and remove:
        raise click.UsageError("--remove goes with --for and nothing else")
    given = parse_thresholds(who, spam_at, reject_at, mode, settings) if who else None
    if not given:
        found = on_model(settings, list_thresholds)
    elif remove:
        if not on_model(settings, lambda each: remove_thresholds(each, given.who), writes=True):
            raise BadInput(f"no thresholds are set for {given.who}")
        show(f"Removed the thresholds for {given.who}.")
        return
    elif sets:
        found = [on_model(settings, lambda each: change_thresholds(each, given), writes=True)]
    else:
        own = on_model(settings, lambda each: thresholds_of(each, given.who))
        found = [own] if own else []
    for each in found:
        show(json.dumps(each.as_json()) if as_json else str(each))
    if not (found or as_json):
        show("No thresholds were found.", error=True)
