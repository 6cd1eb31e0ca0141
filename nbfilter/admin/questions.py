"""What the operator is asked before something is taken away. Raises StoreUnavailable.

Each function returns None if there is nothing to lose.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nbfilter.admin.explanation.sentences import scope_of
from nbfilter.admin.history.message import MessageDetails, teacher_of
from nbfilter.admin.rules import list_rules, thresholds_of
from nbfilter.admin.scope import Scope
from nbfilter.admin.typed import clock
from nbfilter.admin.users import UserReport, add_subjects, reports_of
from nbfilter.classifier.lessons.lesson import OPERATOR, by, mailbox_of
from nbfilter.engine.services import Services
from nbfilter.store import SITE

_REPORTS_NAMED = 10


class Question(NamedTuple):
    title: str
    consequences: Sequence[str]
    button: str
    reports: Sequence[UserReport] = ()


class Period(NamedTuple):
    """What undoing a user's lessons from some moment on would take away."""

    spam: int
    ham: int
    from_mailbox: int
    latest: list[UserReport]

    @property
    def total(self) -> int:
        return self.spam + self.ham + self.from_mailbox


async def period_of(services: Services, user: str, since: float) -> Period:
    store = services.store
    await store.open()
    model = services.model_of(user)
    mailbox, own_ids = mailbox_of(model), await store.mail_ids(model, since)
    site_ids = [mail_id async for mail_id in store.votes.records_naming(model)]
    labels, from_mailbox = {}, 0
    for mail_id, lessons in [  # a vote may have outlasted the user's own record
        *(await store.labels(SITE, site_ids)).items(),
        *(await store.labels(model, own_ids)).items(),
    ]:
        recent = [lesson for lesson in lessons if lesson.time >= since]
        from_mailbox += sum(lesson.reporter.startswith(mailbox) for lesson in recent)
        if report := by(model, recent):
            labels[mail_id] = report.label
    latest = await reports_of(store, model, user, own_ids[::-1][:_REPORTS_NAMED])
    await add_subjects(services, latest)
    counts = Counter(labels.values())
    return Period(counts["spam"], counts["ham"], from_mailbox, latest)


async def before_undoing_lessons(services: Services, user: str, start: float) -> Question | None:
    period = await period_of(services, user, start)
    if not period.total:
        return None
    since = f" since {clock(start, '%Y-%m-%d %H:%M')}" if start else ""
    consequences = [
        f"This takes away all their reports{since}: {period.spam:,} of spam and {period.ham:,} of "
        "ham. They leave the user's own model and the site's, and cannot be brought back."
    ]
    if period.from_mailbox:
        consequences.append(
            f"The lessons that sync took from their mailbox{since} go too: {period.from_mailbox:,}."
        )
    return Question(f"Undo what {user} taught", consequences, "Undo these reports", period.latest)


def before_forgetting(details: MessageDetails) -> Question | None:
    lesson, after = details.lesson, details.next_lesson
    if not (lesson and lesson.reporter == OPERATOR):
        return None
    subject = details.copy.entry.subject or "(no subject)"
    consequences = [
        f"The site's model will forget that “{subject}” is {lesson.label}, "
        f"as you taught it on {clock(lesson.time)}. Undo cannot bring that lesson back.",
        f"A lesson from {teacher_of(after)}, that it is {after.label}, will count instead."
        if after
        else "It will then have no lesson about this message.",
    ]
    return Question("Forget the lesson", consequences, "Forget the lesson")


def _reach(who: str) -> str | None:
    """None for a single user, whose rule or thresholds are removed without a question."""
    if who and not who.startswith("@"):
        return None
    everyone = f"everyone at {who} and its subdomains" if who else "everyone on the site"
    return f"This affects {everyone}, and not just one user."


async def before_removing_rule(
    services: Services, sender: str, who: str, scope: Scope
) -> Question | None:
    if reach := _reach(who):
        for rule in await list_rules(services, who, scope=scope):
            if rule.sender == sender:
                goes = f"The rule that {rule.action}s mail from {rule.sender} will be removed."
                return Question(f"Remove a rule of {scope_of(rule)}", [goes, reach], "Remove")
    return None


async def before_removing_thresholds(services: Services, who: str, scope: Scope) -> Question | None:
    if (reach := _reach(who)) and (thresholds := await thresholds_of(services, who, scope)):
        goes = f"These thresholds will be removed: {thresholds}."
        return Question(f"Remove the thresholds of {who}", [goes, reach], "Remove")
    return None
