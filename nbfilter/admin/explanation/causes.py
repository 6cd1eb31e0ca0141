"""Find the report or the thresholds without which a message would have had another verdict.

The history does not say, so this is worked out when somebody asks. Raises StoreUnavailable.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbfilter.admin import users
from nbfilter.admin.explanation.sentences import (
    Causes,
    Explanation,
    explain,
    reported_as,
)
from nbfilter.admin.rules import list_thresholds
from nbfilter.admin.scope import WHOLE_SITE, Scope
from nbfilter.admin.users import UserReport
from nbfilter.classifier.features import Features, unpack
from nbfilter.classifier.lessons.lesson import NO_TERMS, Label, Lesson, Terms, by, in_force, is_vote
from nbfilter.classifier.scoring.verdict import log_odds, probability, score_of
from nbfilter.engine.learning.revising import counted_under, partial_table
from nbfilter.engine.services import Services
from nbfilter.engine.users import domain_of, names_of, users_of_all
from nbfilter.rules import names
from nbfilter.rules.rule import Thresholds
from nbfilter.rules.treatment import BY_CORRESPONDENTS
from nbfilter.store import SITE
from nbfilter.store.recent.entries import Entry
from nbfilter.store.store import Store

_LESSONS_COMPARED = 200
_MUCH_ALIKE = 0.4
"""The share of their features that two messages have in common."""


async def _alike(
    store: Store,
    model: str,
    mail_id: str,
    features: Features | None,
    label: Label,
    until: float,
    view: Terms = NO_TERMS,
) -> list[tuple[float, str, Lesson]]:
    """The latest reports that count in a model, each after its likeness and its id.

    This very message comes first, and then the one most like it.
    """
    latest = await store.latest_ids(model, 0, _LESSONS_COMPARED) if features else []
    keys, found = unpack(features.packed if features else b""), []
    for other_id, record in (await store.records_by_id(model, [mail_id, *latest])).items():
        lesson = in_force(record.lessons) if model == SITE else by(model, record.lessons)
        confined = [each for each in record.lessons if each.reach == "domain" and is_vote(each)]
        if confined and confined[0].terms.domain == view.domain:
            lesson = confined[0]
        if lesson and is_vote(lesson) and lesson.label == label and lesson.time <= until:
            theirs = unpack(lesson.packed)
            shared = int(np.isin(theirs, keys).sum())
            likeness = shared / max(len(keys) + len(theirs) - shared, 1)
            found.append((math.inf if other_id == mail_id else likeness, other_id, lesson))
    return sorted(found, key=lambda each: each[0], reverse=True)


async def _report(
    services: Services, model: str, user: str | None, mail_id: str, scope: Scope
) -> UserReport | None:
    reports = await users.reports_of(services.store, model, user, [mail_id], scope)
    await users.add_subjects(services, reports, scope)
    return reports[0] if reports else None


async def nearest_report(
    services: Services,
    user: str,
    mail_id: str,
    features: Features | None,
    label: Label,
    scope: Scope,
    until: float = math.inf,
) -> UserReport | None:
    """The user's report with this label: about this message, or else about the most like it."""
    model = services.model_of(user)
    for _, other_id, _ in await _alike(services.store, model, mail_id, features, label, until):
        return await _report(services, model, user, other_id, scope)
    return None


async def _site_score_without(
    services: Services, entry: Entry, features: Features, mail_ids: Sequence[str], view: Terms
) -> float:
    """Without the votes on these messages, and without the lessons since taught about this one."""
    records = await services.store.records_by_id(SITE, [entry.id, *mail_ids])
    table = await partial_table(
        services.store, SITE, counted_under(view, features), records.values()
    )
    for mail_id, record in records.items():
        lessons = record.lessons
        for lesson in record.lessons:
            if lesson.time >= entry.time or (is_vote(lesson) and mail_id in mail_ids):
                lessons = table.revise(lessons, lesson.reporter, None, features)
    by_correspondents = sum(part.weight for part in entry.parts if part.name in BY_CORRESPONDENTS)
    counts = table.counts_under(view, features)
    return score_of(features, counts, services.settings()).total + by_correspondents


async def _deciding_report(
    services: Services, entry: Entry, features: Features | None, threshold: float, scope: Scope
) -> UserReport | None:
    """A report can decide by the user's own model, or by what it taught the site's."""
    store, settings = services.store, services.settings()
    recipients = scope.users_of(entry, settings)
    user = recipients[0] if len(recipients) == 1 else None
    if user and entry.reason == "user_report":
        label = reported_as(entry.parts, entry.verdict)
        return await nearest_report(services, user, entry.id, features, label, scope, entry.time)
    if entry.reason != "model" or entry.verdict == "untrained" or not features:
        return None
    label = "spam" if entry.verdict == "spam" else "ham"
    own = [services.model_of(user)] if user else []
    domains = set(map(domain_of, users_of_all(entry.recipients, settings)))
    view = Terms(store.hash_of_domain(domains.pop()), "domain") if len(domains) == 1 else NO_TERMS
    reported = [
        (other_id, lesson.reporter)
        for model in (*own, SITE)
        for likeness, other_id, lesson in await _alike(
            store, model, entry.id, features, label, entry.time, view
        )
        if likeness >= _MUCH_ALIKE
    ]
    if not reported:
        return None
    score = await _site_score_without(
        services, entry, features, [each for each, _ in reported], view
    )
    if (score >= threshold) == (label == "spam"):
        return None
    mail_id, model = reported[0]
    by_model = {services.model_of(each): each for each in recipients}
    reporter = by_model.get(model) or (await users.addresses_of(services, [model])).get(model)
    if not scope.has(reporter or names.SITE):
        return None
    return await _report(services, model, reporter, mail_id, scope)


async def thresholds_for(
    services: Services, recipients: Sequence[str], scope: Scope
) -> list[Thresholds]:
    """Those that cover any of the recipients. Each recipient's most specific come first."""
    stored = {
        each.who: each for each in await list_thresholds(services) if scope.may_know(each.who)
    }
    covering = [name for each in recipients for name in names_of(each, services.settings())]
    return [stored[name] for name in dict.fromkeys(covering) if name in stored]


async def explanation_of(
    services: Services, entry: Entry, features: Features | None, scope: Scope = WHOLE_SITE
) -> Explanation:
    """Without the message's `features`, only a report that the verdict itself names is found."""
    settings = services.settings()
    usual = log_odds(settings.spam_at)
    threshold = usual if entry.threshold is None else entry.threshold
    report = await _deciding_report(services, entry, features, threshold, scope)
    site_rejects = settings.reject_at and probability(entry.score) >= settings.reject_at
    is_rejected_early = entry.action == "rejected" and not site_rejects
    covering = []
    if threshold != usual or is_rejected_early:
        covering = await thresholds_for(services, entry.recipients, scope)
    tagging = [each for each in covering if each.spam_at and log_odds(each.spam_at) == threshold]
    rejecting = [each for each in covering if each.reject_at and is_rejected_early]
    recipients = scope.users_of(entry, settings)
    causes = Causes(
        report,
        is_report_a_recipients=bool(report and report.user in recipients),
        tagging=next(iter(tagging), None),
        rejecting=next(iter(rejecting), None),
    )
    return explain(entry, usual, causes)
