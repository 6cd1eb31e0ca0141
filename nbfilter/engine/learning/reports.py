"""One report, from a person: find its message, teach, and say what changed."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from nbfilter import log
from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.lesson import NO_TERMS, Label, Result, by
from nbfilter.classifier.scoring.verdict import Verdict
from nbfilter.engine.gate.verdict import model_verdict
from nbfilter.engine.learning import reach, votes
from nbfilter.engine.learning.mailboxes import forget_synced
from nbfilter.engine.learning.receipts import as_first_seen, features_by_id
from nbfilter.engine.learning.spellings import join_older_models, models_of_aliases
from nbfilter.engine.learning.teaching import Report, teach_site, teach_user
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical, check_is_user, domain_of
from nbfilter.errors import NbfilterError, StoreUnavailable
from nbfilter.mail.reading import Mail
from nbfilter.store import SITE


class UnknownId(NbfilterError):
    """There is neither a receipt nor a lesson for this id."""


@dataclass(frozen=True, slots=True)
class Outcome:
    id: str
    result: Result
    before: Verdict
    after: Verdict
    site: votes.Share | None
    """What became of a user's report in the site's model."""
    delivered: list[str]
    """The verdicts that the message went out with, which may have been long before."""
    is_echo: bool = False
    """It was only Sieve's word of a move that `retract` made, and taught nothing."""


async def _take_back(services: Services, model: str, mail_id: str) -> bool:
    """Whether the model had a report about this message."""
    if not (lesson := by(model, (await services.store.record(model, mail_id)).lessons)):
        return False
    undo = Report(mail_id, None, lesson.features)
    effect, _ = await teach_user(services.store, model, undo, services.settings())
    return effect.result == "forgotten"


async def _report(
    services: Services,
    mail_or_id: Mail | str,
    label: Label | None,
    user: str | None,
    sponsor: str | None,
    made_at: float | None,
) -> Outcome:
    store = services.store
    await store.open()  # after an import, receipts and users' models go by another key
    if user and label:
        check_is_user(user, services.settings())
    if user:
        await join_older_models(services, user)
    settings = services.settings()
    model = services.model_of(user) if user else None
    terms = reach.terms_of(services, user, sponsor) if user else NO_TERMS
    if user and label == "spam" and (settings.verify_senders or settings.authserv_ids):
        # Another worker may just have verified the sender, or met a second domain.
        await services.recent.flush_everywhere(settings)
    if isinstance(mail_or_id, str):
        features = await features_by_id(services, mail_or_id, model, is_fresh=True)
        if not features:
            raise UnknownId("this id is unknown or has expired: send the message itself")
        mail = Mail(mail_or_id, [], features.sizes)
    else:
        features = Features.of(mail_or_id, store.hash_key)
        mail, features = await as_first_seen(services, mail_or_id, features, model, is_fresh=True)
    reporter = user and canonical(user, settings)
    domain = domain_of(reporter or "")
    before = await model_verdict(services, mail, features, model, domain)
    is_move = not isinstance(mail_or_id, str)
    if model and label and is_move and await store.moves.is_echo(model, mail.id, label, made_at):
        return Outcome(mail.id, "unchanged", before, before, None, [], is_echo=True)
    await services.recent.flush_if_possible(settings)
    delivered = await services.recent.delivered_verdicts(mail.id, reporter)
    reported, share = Report(mail.id, label, features, terms=terms), None
    if model:
        effect, share = await teach_user(store, model, reported, settings)
    else:
        (effect,) = await teach_site(store, [reported])
    result = effect.result
    for older in await models_of_aliases(services, user) if user else ():
        if await _take_back(services, older, mail.id) and not label:
            result = "forgotten"
    after = await model_verdict(services, mail, features, model, domain)
    return Outcome(mail.id, result, before, after, share, delivered)


def _count(services: Services, outcome: Outcome, label: Label | None, user: str | None) -> None:
    services.metrics.count("reports", outcome.result)
    if label:
        model = services.model_of(user) if user else SITE
        services.recent.add_report(outcome.id, model, outcome.delivered)
        if user:
            services.recent.add_address(model, canonical(user, services.settings()))
        if outcome.result != "unchanged" and (kind := mistake(outcome.delivered, label)):
            services.metrics.count("corrections", kind)


async def report(
    services: Services,
    mail_or_id: Mail | str,
    label: Label | None,
    user: str | None,
    client: str | None,
    sponsor: str | None = None,
    *,
    made_at: float | None = None,
) -> Outcome:
    """Teach `label` (None: forget) about a message or an id, as `user` or else the operator.

    A `sponsor` is the @domain whose admin reports in the user's name. `made_at` is for a report
    that may have waited in the hook's spool.
    Logs one line, if a `client` asked. Raises UnknownId or StoreUnavailable.
    """
    started = asyncio.get_running_loop().time()
    log_fields = {
        "id": mail_or_id if isinstance(mail_or_id, str) else mail_or_id.id,
        "client": client,
        "user": user and canonical(user, services.settings()),
        "message_id": None if isinstance(mail_or_id, str) else mail_or_id.message_id,
        "label": label or "forget",
    }
    try:
        outcome = await _report(services, mail_or_id, label, user, sponsor, made_at)
    except (UnknownId, StoreUnavailable) as error:
        services.metrics.count("reports", "failed")
        if client:
            log.event("report", "warning", **log_fields, result="failed", cause=str(error))
        raise
    if not outcome.is_echo:
        _count(services, outcome, label, user)
    if not client:
        return outcome
    log_fields["id"] = outcome.id
    log.event(
        "report",
        **log_fields,
        result="own_move" if outcome.is_echo else outcome.result,
        site=outcome.site,
        before=round(outcome.before.score, 2),
        after=round(outcome.after.score, 2),
        ms=round((asyncio.get_running_loop().time() - started) * 1000),
    )
    return outcome


async def forget_user(
    services: Services, user: str, since: float, client: str | None = None
) -> int:
    """Undo a user's reports and their mailbox's lessons from `since` on. Returns how many."""
    store, settings = services.store, services.settings()
    await store.open()
    await join_older_models(services, user)
    forgotten = 0
    for model in (services.model_of(user), *await models_of_aliases(services, user)):
        forgotten += await forget_synced(store, model, since)
        for mail_id in await store.mail_ids(model, since):
            forgotten += await _take_back(services, model, mail_id)
        await votes.settle_pending(store, model, settings, older_than=-1)
        forgotten += await votes.withdraw_all(store, model, since, settings)
    if client:
        log.event("user_undone", client=client, user=canonical(user, settings), lessons=forgotten)
    return forgotten


def mistake(verdicts: Iterable[str], label: Label) -> str | None:
    """What kind of mistake was among a message's verdicts, if it is truly `label`."""
    if all(each == "untrained" or (each == "spam") == (label == "spam") for each in verdicts):
        return None
    return "missed_spam" if label == "spam" else "false_positive"
