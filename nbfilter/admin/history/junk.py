"""A user's own junk: what it was and why, and a rule about its sender. Raises StoreUnavailable."""

from typing import NamedTuple

from nbfilter.admin.explanation.causes import explanation_of
from nbfilter.admin.history.message import FORGERY_WARNING, own_copy, sender_for_rules, with_details
from nbfilter.admin.history.search import Query, search
from nbfilter.admin.rules import add_rules
from nbfilter.admin.scope import Scope
from nbfilter.admin.users import reports_of
from nbfilter.classifier.lessons.lesson import Label
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.rules.rule import Rule, RuleAction
from nbfilter.store.recent.entries import Copy, Position

JUNK_A_PAGE = 20


class Junked(NamedTuple):
    copy: Copy
    why: str
    reported_as: Label | None
    sender: str | None
    """As a rule would name them."""


async def junk_of(services: Services, scope: Scope, skip: int) -> tuple[int, list[Junked]]:
    """How many messages were taken for spam, and a page of them."""
    await services.store.open()
    found = await search(services, Query(verdict="spam", skip=skip, limit=JUNK_A_PAGE), scope)
    mail_ids, model = [entry.id for _, entry in found.copies], services.model_of(scope.who)
    reports = await reports_of(services.store, model, scope.who, mail_ids, scope)
    labels, listed = {report.id: report.label for report in reports}, []
    for position, _ in found.copies:
        if copy := await with_details(services, position, scope):
            why = (await explanation_of(services, copy.entry, None, scope)).sentence
            listed.append(
                Junked(copy, why, labels.get(copy.entry.id), sender_for_rules(copy.entry))
            )
    return found.total, listed


async def add_rule_about(
    services: Services,
    mail_id: str,
    position: Position | None,
    action: RuleAction,
    client: str,
    scope: Scope,
) -> list[str]:
    """Allow or block a message's sender, and say what was done. Raises BadInput and UnknownId."""
    _, entry = await own_copy(services, mail_id, scope, position)
    if not (sender := sender_for_rules(entry)):
        raise BadInput("no rule can name the sender of this message")
    is_unverified = action == "allow" and entry.authentication == "unknown"
    await add_rules(services, [Rule(action, sender, scope.who, is_unverified)], client, scope)
    notes = [f"From now on, mail from {sender} is {action}ed."]
    if is_unverified:
        notes.append(FORGERY_WARNING)
    elif action == "allow" and entry.authentication == "failed":
        notes.append("This message looks forged, so the rule would not have let it in.")
    return notes
