"""All about one message in the history: why it got its verdict, who has reported it, what it
would get now, and the steps that a mark still needs. Raises StoreUnavailable.
"""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nbfilter.admin.explanation.causes import explanation_of, nearest_report, thresholds_for
from nbfilter.admin.explanation.sentences import Explanation, reported_as, scope_of
from nbfilter.admin.history.marks import LABELS, MarkResult, mark, standing_mark
from nbfilter.admin.history.search import Query, copies_of, copy_as_json, search
from nbfilter.admin.scope import WHOLE_SITE, Forbidden, Scope
from nbfilter.admin.users import UserReport, reports_of
from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.lesson import (
    OPERATOR,
    Label,
    Lesson,
    by,
    in_force,
    is_from_mailbox,
    without,
)
from nbfilter.classifier.scoring.verdict import MIN_LESSONS, Verdict, log_odds
from nbfilter.engine.gate.expected import proven_by
from nbfilter.engine.gate.verdict import Origin, result_for
from nbfilter.engine.learning.receipts import features_by_id
from nbfilter.engine.learning.reports import Outcome, UnknownId, report
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical, lone_user
from nbfilter.errors import BadInput
from nbfilter.mail.reading import Mail
from nbfilter.mail.sender.author import Sender
from nbfilter.rules import names
from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.store import SITE
from nbfilter.store.model.records import Record
from nbfilter.store.recent.entries import Copy, Entry, Position

MAX_NEW_USERS = 200
_COPIES_LISTED = 20
_RECIPIENTS_SCORED_ALONE = 10
"""How many recipients get a current verdict of their own. Those who reported it come first."""
FORGERY_WARNING = (
    "Your servers did not verify this sender, so the rule also lets in whoever forges the address."
)


class CurrentVerdict(NamedTuple):
    """The verdict that a message would get now."""

    user: str | None
    """None for all its recipients together, or for the site if it had none."""
    verdict: Verdict
    report: UserReport | None = None
    """The user's own report, if one decides the verdict."""
    thresholds: Thresholds | None = None
    """Those of a user or a domain, if the site's would give the opposite verdict."""
    rule: Rule | None = None

    def as_json(self) -> dict[str, object]:
        return {
            "user": self.user,
            "verdict": self.verdict.verdict,
            "score": self.verdict.score,
            "reason": self.verdict.reason,
            "rule": self.rule and self.rule.as_json(),
            "report": self.report and self.report.as_json(),
            "thresholds": self.thresholds and self.thresholds.as_json(),
        }


class Step(NamedTuple):
    """A change that the operator can make so that a mark has its effect."""

    action: Literal["undo_report", "remove_rule", "add_rule", "train"]
    text: str
    command: str
    """The shell command that takes the step."""
    report: UserReport | None = None
    rule: Rule | None = None
    warning: str | None = None

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {
            "report": self.report and self.report.as_json(),
            "rule": self.rule and self.rule.as_json(),
        }


_TRAIN = Step(
    "train",
    f"Train the model, which tags nothing until it has {MIN_LESSONS} spam and {MIN_LESSONS} ham",
    "nbfilter sync --doveadm",
)


def _command(*words: str, rule: Rule | None = None) -> str:
    scope = ["--for", rule.who] if rule and rule.who else []
    return shlex.join(["nbfilter", *words, *scope])


def _undo_report(report: UserReport) -> Step:
    command = _command("forget", "--user", report.user or "", "--id", report.id)
    return Step("undo_report", f"Undo the report by {report.user}", command, report=report)


def _remove_rule(rule: Rule) -> Step:
    text = f"Remove the rule that {rule.action}s {rule.sender} for {scope_of(rule)}"
    return Step(
        "remove_rule", text, _command("rules", "--remove", rule.sender, rule=rule), rule=rule
    )


def sender_for_rules(entry: Entry) -> str | None:
    """None if no rule can name just this sender, as when they call themselves `*@example.net`."""
    sender = names.normal(entry.from_address or entry.sender)
    with suppress(BadInput):
        if names.parse_sender(sender) == sender and not sender.startswith("@"):
            return sender
    return None


def _add_rule(entry: Entry, sender: str, who: str, wanted: Label) -> Step:
    is_unverified = wanted == "ham" and entry.authentication != "verified"
    rule = Rule("allow" if wanted == "ham" else "block", sender, who, is_unverified)
    argument = f"<{sender}>" if sender.startswith("-") else sender  # or it would be a flag
    flags = ["--unverified"] if is_unverified else []
    return Step(
        "add_rule",
        f"{rule.action.title()} {sender} for {scope_of(rule)}",
        _command(rule.action, argument, *flags, rule=rule),
        rule=rule,
        warning=FORGERY_WARNING if is_unverified else None,
    )


def steps_for(
    entry: Entry,
    current_verdicts: Sequence[CurrentVerdict],
    reports: Sequence[UserReport],
    wanted: Label,
) -> list[Step]:
    """For each recipient who would not get the `wanted` verdict, the smallest change that helps."""
    report_of = {report.user: report for report in reports}
    steps, need_a_rule = [], []
    for current in current_verdicts:
        verdict, report = current.verdict, current.report or report_of.get(current.user)
        is_as_wanted = (verdict.verdict == "spam") == (wanted == "spam")
        if is_as_wanted or verdict.reason == "unfiltered":
            continue
        if current.rule:
            steps.append(_remove_rule(current.rule))
        elif verdict.verdict == "untrained":
            steps.append(_TRAIN)
        elif report and report.label != wanted:
            steps.append(_undo_report(report))
        elif current.user or not entry.recipients:
            need_a_rule.append(current.user or names.SITE)
    if need_a_rule and (sender := sender_for_rules(entry)):
        who = names.normal(need_a_rule[0]) if len(need_a_rule) == 1 else names.SITE
        steps.append(_add_rule(entry, sender, who, wanted))
    return list({step.command: step for step in steps}.values())


def teacher_of(lesson: Lesson) -> str:
    if is_from_mailbox(lesson):
        return "a user's mailbox"
    return "the operator" if lesson.reporter == OPERATOR else "a user"


@dataclass(frozen=True, slots=True)
class MessageDetails:
    copy: Copy
    explanation: Explanation
    other_copies: list[Copy]
    lesson: Lesson | None
    """The one that counts in the site's model."""
    next_lesson: Lesson | None
    """The one that would count if the operator's were forgotten."""
    reports: list[UserReport]
    """What its recipients have reported about it."""
    can_mark: bool
    can_undo: bool
    current_verdicts: list[CurrentVerdict]
    steps: list[Step]

    @property
    def teacher(self) -> str | None:
        return teacher_of(self.lesson) if self.lesson else None

    @property
    def why_not_markable(self) -> str:
        entry = self.copy.entry
        if entry.verdict == "unscored":
            cause = "nbfilter could not score this message, so it kept nothing to learn from"
        elif entry.login and entry.verdict != "spam":
            cause = (
                "nbfilter keeps nothing of what outgoing mail says, unless it is spam or stopped"
            )
        else:
            cause = "What nbfilter kept to learn from this message has expired"
        return f"{cause}. Teach it from a saved copy with nbfilter train --spam FILE or --ham FILE."

    def as_json(self) -> dict[str, object]:
        return {
            **copy_as_json(self.copy),
            **self.explanation.as_json(),
            "other": self.copy.entry.other,
            "other_copies": list(map(copy_as_json, self.other_copies)),
            "lesson": self.lesson and {"label": self.lesson.label, "from": self.teacher},
            "reports": [report.as_json() for report in self.reports],
            "can_mark": self.can_mark,
            "can_undo": self.can_undo,
            "now": [current.as_json() for current in self.current_verdicts],
            "steps": [step.as_json() for step in self.steps],
        }


async def _current_verdict(
    services: Services, entry: Entry, features: Features, recipients: list[str], scope: Scope
) -> CurrentVerdict:
    sender = Sender(
        entry.from_address, entry.from_name, entry.authentication, co_authors=entry.co_authors
    )
    mail = Mail(entry.id, [], features.sizes, gtube=entry.reason == "gtube", sender=sender)
    proven = proven_by(entry.reason, entry.parts)
    origin = Origin(entry.sender, proven=proven, at_delivery=services.settings().listens_for_lmtp)
    result = await result_for(services, mail, recipients, origin, features=features)
    verdict = result.verdict
    user = lone_user(recipients, services.settings()) if scope.is_site else recipients[0]
    is_spam_for_site = verdict.score >= log_odds(services.settings().spam_at)
    is_by_model = verdict.reason == "model" and verdict.verdict != "untrained"
    if is_by_model and is_spam_for_site != (verdict.verdict == "spam"):
        covering = await thresholds_for(services, recipients, scope)
        deciding = next((each for each in covering if each.spam_at == result.spam_at), None)
        return CurrentVerdict(user, verdict, thresholds=deciding)
    if not (user and verdict.reason == "user_report"):
        return CurrentVerdict(user, verdict, rule=scope.rule_shown(result.rule))
    label = reported_as(verdict.parts, verdict.verdict)
    return CurrentVerdict(
        user, verdict, await nearest_report(services, user, entry.id, features, label, scope)
    )


async def _reports(services: Services, entry: Entry, scope: Scope) -> list[UserReport]:
    store, settings = services.store, services.settings()
    users = {services.model_of(each): each for each in scope.users_of(entry, settings)}
    return [
        report
        for model in await store.users()
        if model in users
        for report in await reports_of(store, model, users[model], [entry.id], scope)
    ]


async def _current_verdicts(
    services: Services, entry: Entry, features: Features, reports: list[UserReport], scope: Scope
) -> list[CurrentVerdict]:
    """For all recipients together, and for each alone. A scoped token gets only its own users'."""
    have_reported, settings = {report.user for report in reports}, services.settings()
    by_user = {lone_user([each], settings): each for each in entry.recipients}
    users = sorted(scope.users_of(entry, settings), key=lambda user: user not in have_reported)
    if scope.is_site:
        alone = [[by_user.get(user, user)] for user in users[:_RECIPIENTS_SCORED_ALONE]]
        audiences = [entry.recipients, *(alone if len(users) > 1 else [])]
    else:
        audiences = [[user] for user in users[:_RECIPIENTS_SCORED_ALONE]]
    return [await _current_verdict(services, entry, features, each, scope) for each in audiences]


async def with_details(services: Services, position: Position, scope: Scope) -> Copy | None:
    """As much of the copy at this place as the scope may see."""
    copy = await services.store.history.copy_at(position, with_details=True)
    if not (copy and (seen := scope.view(copy.entry))):
        return None
    if seen.threshold != copy.entry.threshold:  # it is shown if it is their own
        own = await thresholds_for(services, seen.recipients, scope)
        seen = scope.view(copy.entry, [log_odds(each.spam_at) for each in own if each.spam_at])
    return Copy(position, seen) if seen else None


async def _copies(
    services: Services, mail_id: str, position: Position | None, scope: Scope
) -> list[Copy]:
    """The copy that was asked for, with its details, and then the others."""
    copies = await copies_of(services, mail_id, _COPIES_LISTED + 1, scope)
    if not copies:
        await services.recent.flush_everywhere(services.settings())
        copies = await copies_of(services, mail_id, _COPIES_LISTED + 1, scope)
    if copies:
        copy = await with_details(services, position or copies[0].position, scope)
        if copy and copy.entry.id == mail_id:
            return [copy, *[other for other in copies if other.position != copy.position]]
    raise UnknownId("this message is not in the history")


async def own_copy(
    services: Services, mail_id: str, scope: Scope, position: Position | None = None
) -> Copy:
    """The copy at `position`, or else the scope's newest. Raises UnknownId, also for another's."""
    copy, *_ = await _copies(services, mail_id, position, scope)
    return copy


async def copy_for(services: Services, mail_id: str, user: str, scope: Scope) -> Position | None:
    """The place of the newest copy of a message that went to this user."""
    settings = services.settings()
    for words in (f"{mail_id} {user}", mail_id):  # an alias is not found by the user's address
        for position, entry in (await search(services, Query(words), scope)).copies:
            users = [] if entry.login else scope.users_of(entry, settings)
            if entry.id == mail_id and canonical(user, settings) in users:
                return position
    return None


async def details_of(
    services: Services, mail_id: str, position: Position | None = None, scope: Scope = WHOLE_SITE
) -> MessageDetails:
    """Gather the details of the copy at `position`, or else of the newest. Raises UnknownId."""
    store = services.store
    await store.open()
    copy, *others = await _copies(services, mail_id, position, scope)
    entry = copy.entry
    record = await store.record(SITE, mail_id) if scope.is_site else Record(())
    features = await features_by_id(services, mail_id, None, is_fresh=False)
    reports = await _reports(services, entry, scope)
    current_verdicts = (
        await _current_verdicts(services, entry, features, reports, scope)
        if features and not entry.login
        else []
    )
    operator_lesson = by(OPERATOR, record.lessons)
    steps = []
    if operator_lesson:
        steps = steps_for(entry, current_verdicts, reports, operator_lesson.label)
    return MessageDetails(
        copy,
        await explanation_of(services, entry, features, scope),
        others,
        in_force(record.lessons),
        in_force(without(OPERATOR, record.lessons)),
        reports,
        can_mark=features is not None,
        can_undo=await standing_mark(store, mail_id, record) is not None
        if scope.is_site
        else bool(reports),
        current_verdicts=current_verdicts,
        steps=steps,
    )


async def report_within(
    services: Services,
    subject: Mail | str,
    label: Label | None,
    user: str | None,
    client: str | None,
    scope: Scope,
    made_at: float | None = None,
) -> Outcome:
    """A report about a message or an id. Raises UnknownId, also for an id that is another's.

    A scoped token's is always a user's: by default that of each of its users who got the message.
    """
    if scope.is_site:
        return await report(services, subject, label, user, client, made_at=made_at)
    settings = services.settings()
    if user or scope.kind == "user":
        users = [scope.user(user or scope.who, settings)]
        if isinstance(subject, str) and not await _has_reported(services, users[0], subject):
            await own_copy(services, subject, scope)
        if label and scope.kind == "domain":
            await _check_room_for(services, users[0], scope)
    else:
        copy = await own_copy(services, subject if isinstance(subject, str) else subject.id, scope)
        users = scope.users_of(copy.entry, settings)
    return await _report_for(services, subject, label, users, client, scope)


async def _check_room_for(services: Services, user: str, scope: Scope) -> None:
    """We cannot tell a user from an invented name, and each gets a personal model."""
    store = services.store
    await store.open()
    is_new = services.model_of(user) not in await store.users()
    if is_new and await store.votes.count_new_user(scope.who) > MAX_NEW_USERS:
        raise Forbidden(f"{scope.who} may report for {MAX_NEW_USERS} new users a day at most")


async def _has_reported(services: Services, user: str, mail_id: str) -> bool:
    await services.store.open()
    return bool((await services.store.record(services.model_of(user), mail_id)).lessons)


async def _report_for(
    services: Services,
    subject: Mail | str,
    label: Label | None,
    users: list[str],
    client: str | None,
    scope: Scope,
) -> Outcome:
    """Returns the first outcome that changed something, if one did."""
    if not users:
        raise Forbidden(f"this message was only passed on: it is in no mailbox of {scope.who}")
    sponsor = scope.who if scope.kind == "domain" else None
    outcomes = [await report(services, subject, label, user, client, sponsor) for user in users]
    return min(outcomes, key=lambda each: each.result in ("unchanged", "unknown"))


async def mark_and_give_details(
    services: Services,
    mail_id: str,
    position: Position | None,
    choice: str,
    client: str | None,
    scope: Scope = WHOLE_SITE,
) -> tuple[MarkResult, MessageDetails]:
    """Mark the message, and give its details afterwards. After UnknownId, nothing has changed.

    A scoped token makes no mark: it reports for those of its users who got this copy.
    """
    position, entry = await own_copy(services, mail_id, scope, position)
    if scope.is_site:
        result = await mark(services, mail_id, choice, client)
    else:
        users, label = scope.users_of(entry, services.settings()), LABELS.get(choice)
        result = (await _report_for(services, mail_id, label, users, client, scope)).result
    return result, await details_of(services, mail_id, position, scope)
