"""`search`, `explain`, `mark` and `users`: find a message or a user, say why, and put it right."""

import json
from collections.abc import Sequence

import click

from nbfilter.admin.explanation.sentences import Explanation, name_of
from nbfilter.admin.history.marks import CHOICES, RESULTS
from nbfilter.admin.history.message import MessageDetails, details_of, mark_and_give_details
from nbfilter.admin.history.search import (
    ACTIONS,
    MAX_PAGE_SIZE,
    PAGE_SIZE,
    VERDICTS,
    Query,
    found_as_json,
    search,
    sole_match,
)
from nbfilter.admin.typed import clock, parse_id
from nbfilter.admin.users import (
    STANDINGS,
    Profile,
    Reporter,
    Reporters,
    UserReport,
    list_users,
    profile_of,
)
from nbfilter.classifier.scoring.verdict import Evidence
from nbfilter.cli.common import json_option, on_model, parsed_by, show, skip_option, with_settings
from nbfilter.engine.services import Services
from nbfilter.engine.users import is_user_name
from nbfilter.errors import BadInput
from nbfilter.mail.identity import ID_PATTERN
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings
from nbfilter.store.recent.entries import Entry, Position

_RECIPIENTS_LISTED = 3


def _author_of(entry: Entry) -> str:
    return f"{entry.from_name} <{entry.from_address or entry.sender}>".strip()


def show_evidence(evidence: Sequence[Evidence]) -> None:
    if evidence:
        show(f"  {'weight':>7} {'spam':>7} {'ham':>7}  feature")
    for item in evidence:
        show(f"  {item.weight:+7.2f} {item.spam:7} {item.ham:7}  {item.feature}")


def show_explanation(explanation: Explanation) -> None:
    show(" ".join([explanation.sentence, *explanation.notes]))
    for part in explanation.parts:
        show(f"  {part.weight:+7.2f}  {name_of(part)}")
    if explanation.parts:
        show(f"  {explanation.score:+7.2f}  in all; spam starts at {explanation.threshold:+.2f}")
    for kind in ("word", "link", "sign"):
        if clues := explanation.clues_of(kind):
            texts = [f"{text} {weight:+.2f}" if weight else text for _, text, weight in clues]
            show(f"{kind.title()}s: {'; '.join(texts)}")


def _described(report: UserReport) -> str:
    about = f" {report.subject!r}" if report.subject else ""
    return f"{clock(report.time)}  {report.id}  {report.label}{about}: {STANDINGS[report.site]}"


def _show_facts(details: MessageDetails) -> None:
    position, entry = details.copy
    facts = {
        "subject": entry.subject,
        "from": _author_of(entry),
        "to": ", ".join(entry.recipients),
        "login": entry.login,
        "envelope": f"<{entry.sender}>",
        "message-id": entry.message_id,
        "queue id": entry.queue_id,
        "time": f"{clock(entry.time)}, copy {position}",
        "verdict": f"{entry.verdict}, {entry.action}",
        "other": entry.other and f"the other filter: {entry.other}",
        "reply": entry.reply,
    }
    for name, text in facts.items():
        if text:
            show(f"{name:10}  {text}")
    for position, other in details.other_copies:
        to = ", ".join(other.recipients)
        show(f"{'also':10}  --copy {position}: {other.verdict}, {other.action}, to {to}")


def _show_state(details: MessageDetails) -> None:
    """Lessons, the verdicts that it would get now, and the steps that are still needed."""
    lesson = details.lesson
    taught = f"{lesson.label}, from {details.teacher}" if lesson else "none"
    show(f"The site's lesson: {taught}")
    for report in details.reports:
        show(f"Reported by {report.user}: {_described(report)}")
    for current in details.current_verdicts:
        verdict = current.verdict
        thresholds = current.thresholds and f"by the thresholds {current.thresholds}"
        cause = current.rule or thresholds or verdict.reason.replace("_", " ")
        whom = current.user or ("all together" if details.copy.entry.recipients else "the site")
        show(f"Now, for {whom}: {verdict.verdict} {verdict.score:+.2f} ({cause})")
    if not details.can_mark:
        show(details.why_not_markable)
    for step in details.steps:
        show(f"Still needed: {step.text}. {step.warning or ''}".strip())
        show(f"  {step.command}")


def _position(text: str) -> Position:
    if not (position := Position.parse(text)):
        raise ValueError("expected the place of a copy, as nbfilter explain lists it")
    return position


_copy_option = click.option(
    "--copy", type=_position, help="Which copy, if it came several times. Default: the newest."
)


def _with_history(sources: SettingSources) -> Settings:
    settings = sources.load()
    if not settings.history_size:
        raise BadInput("history is turned off: history_size is 0")
    return settings


@click.command("search")
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@click.option("--verdict", type=click.Choice(VERDICTS))
@click.option("--action", type=click.Choice(ACTIONS))
@click.option(
    "--limit",
    type=click.IntRange(0, MAX_PAGE_SIZE),
    default=PAGE_SIZE,
    show_default=True,
    metavar="N",
    help="List this many.",
)
@skip_option
@json_option
@with_settings()
def search_history(
    sources: SettingSources,
    words: list[str],
    verdict: str | None,
    action: str | None,
    limit: int,
    skip: int,
    as_json: bool,
) -> None:
    """Find recent mail, the newest first.

    TEXT is any part of From, an address, the subject, the Message-ID, the queue id or the id.
    """
    query = Query(" ".join(words), verdict or "", action or "", skip, limit)
    found = on_model(_with_history(sources), lambda each: search(each, query))
    if as_json:
        show(json.dumps(found_as_json(found)))
        return
    for _, entry in found.copies:
        to = ", ".join(entry.recipients[:_RECIPIENTS_LISTED])
        more = ", ..." if len(entry.recipients) > _RECIPIENTS_LISTED else ""
        outgoing = f"outgoing, by {entry.login}: " if entry.login else ""
        show(
            f"{clock(entry.time)}  {entry.id}  {entry.verdict:9} {entry.score:+6.1f}  "
            f"{entry.action:10}  {outgoing}{_author_of(entry)} -> {to}{more}  {entry.subject}"
        )
    show(f"{len(found.copies):,} of {found.total:,} found.", error=True)


@click.command()
@click.argument("name", metavar="ID")
@_copy_option
@click.option("--features", is_flag=True, help="Also list the strongest features.")
@json_option
@with_settings()
def explain(
    sources: SettingSources, name: str, copy: Position | None, features: bool, as_json: bool
) -> None:
    """Say why a recent message got its verdict, and what it would get now.

    ID is its id, or any text that only this message matches, such as its Message-ID or queue id.
    """

    async def work(services: Services) -> MessageDetails:
        if ID_PATTERN.fullmatch(name):
            return await details_of(services, name, copy)
        position, entry = await sole_match(services, name)
        return await details_of(services, entry.id, copy or position)

    details = on_model(_with_history(sources), work)
    if as_json:
        show(json.dumps(details.as_json()))
        return
    _show_facts(details)
    show("")
    show_explanation(details.explanation)
    if report := details.explanation.report:
        show(f"The report that decided: {_described(report)}")
    if features:
        show_evidence(details.explanation.features)
    show("")
    _show_state(details)


@click.command()
@click.argument("message", type=parsed_by(parse_id), metavar="ID")
@click.argument("choice", type=click.Choice(CHOICES))
@_copy_option
@json_option
@with_settings()
def mark(
    sources: SettingSources, message: str, choice: str, copy: Position | None, as_json: bool
) -> None:
    """Teach the site about a recent message, and show what is still needed.

    spam and ham teach it as the operator. undo takes back your marks, and brings back the lesson
    that the message had before them. forget leaves it with no lesson of yours.
    """
    result, details = on_model(
        _with_history(sources),
        lambda each: mark_and_give_details(each, message, copy, choice, None),
        writes=True,
    )
    if as_json:
        show(json.dumps({"result": result, **details.as_json()}))
    else:
        show(RESULTS[result])
        _show_state(details)


def _contested(each: Reporter) -> str:
    remark = ", often disagrees" if each.often_disagrees else ""
    return f"{each.contested} of {each.assessed}{remark}"


def _show_users(found: Reporters) -> None:
    if found.listed:
        show(f"{'spam':>6} {'ham':>6}  {'last report':12}  {'contested':25}  user")
    for each in found.listed:
        last = clock(each.last_report) if each.last_report else "-"
        name = each.user or "(address not known)"
        show(f"{each.spam:6,} {each.ham:6,}  {last:12}  {_contested(each):25}  {name}")
    show(f"{len(found.listed):,} of {found.total:,} users.", error=True)


def _show_profile(profile: Profile) -> None:
    each = profile.reporter
    if not profile.is_known:
        show(f"Nothing is known of {each.user}. --search finds users by a part.", error=True)
    show(f"{each.user}: {each.spam:,} spam and {each.ham:,} ham; contested: {_contested(each)}")
    for rule in profile.rules:
        show(f"rule: {rule}")
    for thresholds in profile.thresholds:
        show(f"thresholds: {thresholds}")
    for report in profile.reports:
        show(_described(report))
    show(f"{len(profile.reports):,} of {profile.total:,} reports.", error=True)


@click.command()
@click.argument("address", required=False)
@click.option("--search", metavar="TEXT", help="List all known users with this in their address.")
@skip_option
@json_option
@with_settings()
def users(
    sources: SettingSources, address: str | None, search: str | None, skip: int, as_json: bool
) -> None:
    """List the users who send reports, or one user's reports, rules and thresholds.

    A report is contested if the operator, other users or the site's model say the opposite.
    `nbfilter forget --user` undoes reports.
    """
    if address is not None and not is_user_name(address):
        raise click.UsageError("give an address or a login name")
    if address and search:
        raise click.UsageError("give an address or --search, not both")

    found: Profile | Reporters
    if address:
        found = on_model(sources.load(), lambda each: profile_of(each, address, skip))
    else:
        found = on_model(sources.load(), lambda each: list_users(each, search or "", skip))
    if as_json:
        show(json.dumps(found.as_json()))
    elif isinstance(found, Profile):
        _show_profile(found)
    else:
        _show_users(found)
