"""What every message leaves behind: a log line, metrics, tallies and an entry in the history.

Nothing here waits or fails: `services.recent` takes it to Redis later.
"""

import math
import secrets
import time
from collections.abc import Mapping, Sequence

from nbfilter import log
from nbfilter.classifier.lessons.copies import sketch_of
from nbfilter.classifier.scoring.verdict import UNSCORED, has_effect
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.engine.services import Services
from nbfilter.engine.users import domain_of, users_of_all, users_of_each
from nbfilter.mail.other_filter import other_verdict
from nbfilter.mail.sender.authentication import Ignored
from nbfilter.mail.sender.author import Sender
from nbfilter.settings.schema import Settings
from nbfilter.store.recent.batches import HOUR_SECONDS
from nbfilter.store.recent.entries import Entry

SCORE_BINS = range(-12, 12)
"""The lower edges of the console's histogram. The outer two take everything beyond."""
MAX_LISTED_CHARS = 254
"""As long as an address can be (RFC 5321 section 4.5.3.1.3)."""
AFTER_MIDNIGHT = "after_midnight:"
"""Before a verdict: those of an hour's messages that came on the next local day, as in India."""
UNDELIVERED_ACTIONS = ("deferred", "aborted", "refused")
RESULTS_COUNTED, RESULTS_ABSENT = "results_counted", "results_absent"
DNS_FAILED, SPF_CHECKED, DKIM_ONLY = "dns_failed", "spf_checked", "dkim_only"
OUTGOING_SENT, OUTGOING_SPAM, OUTGOING_STOPPED = "outgoing", "outgoing_spam", "outgoing_stopped"
"""Tallies: the messages that went out, those of them that were spam, and what a brake stopped."""
_UNFINISHED_ACTIONS = ("deferred", "aborted")
_ORDINARY_ACTIONS = ("relayed", "tagged", "rejected", "classified")


def _listed(text: str | None) -> str:
    return (text or "")[:MAX_LISTED_CHARS].encode(errors="replace").decode()


def _reached(envelope: Envelope, settings: Settings) -> dict[str, list[str]]:
    found = users_of_each(envelope.recipients, settings, at_delivery=envelope.at_delivery)
    behind = {_listed(each): list(map(_listed, users)) for each, users in found.items()}
    return {each: users for each, users in behind.items() if users != [each]}


def entry_of(envelope: Envelope, result: Result, action: str, settings: Settings) -> Entry:
    mail, verdict = result.mail, result.verdict
    return Entry(
        mail.id,
        int(time.time()),
        _listed(envelope.sender),
        list(map(_listed, envelope.recipients)),
        _listed(mail.subject),
        verdict.verdict,
        verdict.score,
        action,
        verdict.evidence,
        result.reason,
        verdict.parts,
        from_address=_listed(mail.sender.address),
        from_name=_listed(mail.sender.name),
        authentication=mail.sender.authentication,
        message_id=_listed(mail.message_id),
        queue_id=_listed(envelope.queue_id),
        threshold=result.threshold(settings),
        clues=verdict.clues,
        co_authors=tuple(map(_listed, mail.sender.co_authors)),
        rule=result.rule,
        unapplied_rule=result.unapplied_rule,
        reached=_reached(envelope, settings),
    )


def verdict_tallies(entry: Entry) -> list[str]:
    start_of_hour = entry.time - entry.time % HOUR_SECONDS
    if time.localtime(start_of_hour).tm_yday == time.localtime(entry.time).tm_yday:
        return [entry.verdict]
    return [entry.verdict, AFTER_MIDNIGHT + entry.verdict]


def score_tally(score: float) -> str:
    return f"score{min(max(math.floor(score), SCORE_BINS[0]), SCORE_BINS[-1])}"


def ignored_tally(cause: Ignored) -> str:
    return f"results_{cause}"


def _results_tally(sender: Sender) -> str:
    """The name under which a message is counted for doctor's check of its results."""
    if sender.ignored:
        return ignored_tally(sender.ignored)
    return RESULTS_COUNTED if sender.checks else RESULTS_ABSENT


def _verifying_tally(sender: Sender) -> str:
    """The same, where we verify senders ourselves."""
    if any(check[:2] == ("dmarc", "temperror") for check in sender.checks):
        return DNS_FAILED
    return SPF_CHECKED if any(check.method == "spf" for check in sender.checks) else DKIM_ONLY


def _users(services: Services, recipients: Sequence[str], action: str) -> set[str]:
    """To whom a verdict was delivered. A door may not know the recipients."""
    if action in UNDELIVERED_ACTIONS:
        return set()
    return set(users_of_all(recipients, services.settings())) or {""}


def add_to_history(
    services: Services, envelope: Envelope, result: Result, action: str, reply: str | None = None
) -> None:
    settings = services.settings()
    entry = entry_of(envelope, result, action, settings)
    entry.reply = _listed(reply)
    if result.features and settings.history_size:
        entry.sketch = sketch_of(result.features)
    if settings.shadow:
        entry.other = other_verdict(result.message)
    tallies = verdict_tallies(entry)
    if settings.verify_senders:
        tallies.append(_verifying_tally(result.mail.sender))
    elif settings.authserv_ids:
        tallies.append(_results_tally(result.mail.sender))
    if has_effect(result.verdict) and not result.verdict.is_overruled:
        tallies.append(score_tally(entry.score))
    users = _users(services, envelope.recipients, action)
    services.store.domains.meet(map(domain_of, users))
    services.recent.add_arrival(
        entry,
        tallies,
        is_listed=settings.history_size > 0,
        will_return=action in _UNFINISHED_ACTIONS,
        users=users,
        has_lasting_queue_id=not envelope.may_reject,
    )


def _add_outgoing_to_history(
    services: Services, envelope: Envelope, result: Result, action: str, reply: str | None
) -> None:
    """Of honest mail we keep the envelope and the score, and nothing that the user wrote."""
    settings = services.settings()
    entry = entry_of(envelope, result, action, settings)
    entry.login, entry.reply = _listed(result.login), _listed(reply)
    if not result.is_suspect:
        entry.subject, entry.evidence, entry.clues = "", (), ()
    elif result.features:
        entry.sketch = sketch_of(result.features)
    is_stopped, tallies = result.action != "relayed", []
    if is_stopped:
        tallies = [OUTGOING_STOPPED]
    elif action == "relayed":
        tallies = [OUTGOING_SENT, OUTGOING_SPAM] if entry.verdict == "spam" else [OUTGOING_SENT]
    if result.is_listed:
        will_return = action in _UNFINISHED_ACTIONS and not is_stopped
        is_listed = settings.history_size > 0
        services.recent.add_arrival(entry, tallies, is_listed=is_listed, will_return=will_return)


def add_unread_to_history(
    services: Services, envelope: Envelope, action: str, reason: str, reply: str | None
) -> None:
    """List mail of which we have only the envelope. It is counted if it passed.

    The reason is one of UNREAD_REASONS.
    """
    sender, recipients = _listed(envelope.sender), list(map(_listed, envelope.recipients))
    made_up_id = secrets.token_hex(16)
    entry = Entry(made_up_id, int(time.time()), sender, recipients, "", "unscored", 0, action, ())
    entry.reason, entry.reply, entry.queue_id = reason, _listed(reply), _listed(envelope.queue_id)
    entry.reached = _reached(envelope, services.settings())
    services.recent.add_arrival(
        entry,
        [] if action in UNDELIVERED_ACTIONS else verdict_tallies(entry),
        is_listed=services.settings().history_size > 0,
        will_return=action == "deferred",
        has_lasting_queue_id=not envelope.may_reject,
    )


def record(
    services: Services,
    door: str,
    envelope: Envelope,
    result: Result | None,
    action: str,
    size: int,
    *,
    reply: str | None = None,
    cause: str | None = None,
    seconds: Mapping[str, float] | None = None,
    is_over_limit: bool = False,
) -> None:
    """Note what became of a message at its door. It has no `result` if it did not reach the gate.

    `action` is the result's; or refused, aborted, or classified if the caller only asked.
    `seconds` has the stages that the door timed.
    """
    metrics = services.metrics
    mail, verdict = (result.mail, result.verdict) if result else (None, UNSCORED)
    seconds = {**(seconds or {}), **(result.seconds if result else {})}
    metrics.count("actions", action, door)
    for stage, taken in seconds.items():
        metrics.observe(stage, taken)
    has_no_verdict = result and result.is_submission and not result.login
    if result and result.login:
        metrics.count("outgoing", verdict.verdict)
        _add_outgoing_to_history(services, envelope, result, action, reply)
    elif result and not result.is_submission:
        metrics.count("verdicts", verdict.verdict, door)
        add_to_history(services, envelope, result, action, reply)
    elif is_over_limit and not envelope.login:
        if action not in UNDELIVERED_ACTIONS:
            metrics.count("verdicts", verdict.verdict, door)
        add_unread_to_history(services, envelope, action, "over_limit", reply)
    log.event(
        "message",
        "info" if result and action in _ORDINARY_ACTIONS else "warning",
        id=mail and mail.id,
        door=door,
        client=envelope.client,
        queue_id=envelope.queue_id,
        login=result and (result.login or None),
        sender=envelope.sender,
        **{"from": mail and (mail.sender.address or None)},
        authentication=mail.sender.authentication if mail and mail.sender.checks else None,
        recipients=",".join(envelope.recipients),
        message_id=mail and mail.message_id,
        size=size,
        verdict=None if has_no_verdict else verdict.verdict,
        score=None if has_no_verdict else round(verdict.score, 2),
        reason=result and result.reason,
        action=action,
        reply=reply,
        cause=cause,
        **{f"{stage}_ms": round(taken * 1000, 2) for stage, taken in seconds.items()},
    )
