"""Score a logged-in user's mail, and count it towards the limits at which the login is braked.

The defaults let one mailing through in an hour, even if the model mistakes it for spam. Spam of
which the model is sure is stopped sooner. Raises StoreUnavailable.
"""

import time

import numpy as np
from xxhash import xxh3_64_hexdigest

from nbfilter import log
from nbfilter.classifier.features import Counts, Features
from nbfilter.classifier.lessons.lesson import Lesson, in_force, mailbox_of, without
from nbfilter.classifier.scoring.verdict import Verdict, decide
from nbfilter.engine.gate import correspondents
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.engine.services import Services
from nbfilter.engine.users import MAX_USER_CHARS, canonical
from nbfilter.mail.reading import Mail
from nbfilter.settings.schema import Settings
from nbfilter.store import SITE
from nbfilter.store.recent.batches import HOUR_SECONDS
from nbfilter.store.store import Store
from nbfilter.store.users.brakes import Limits, Sending

POINTS_A_SPAM = 5
"""Each recipient of a spam counts one point. The first few of a sure spam count this many."""
_SURE_AT, _FIRST_RECIPIENTS = 0.99, 10
_FREE_TRIES = 10
"""A milter is not told that a later check deferred a message. No server tries more in an hour."""
MOST_KEPT = 1000
"""Of one brake's messages. More are deferred and not listed, or they could fill the hold queue and
push all other mail out of the history."""
_LATEST_REPORTS = 100


def user_of(login: str, settings: Settings) -> str:
    return (canonical(login, settings) or login)[:MAX_USER_CHARS]


async def _own_ham_votes(store: Store, model: str) -> list[Lesson]:
    """Those of the last day and among the latest reports that count by this user's word alone."""
    mail_ids = {*await store.latest_ids(model, 0, _LATEST_REPORTS)}
    mail_ids.update(await store.brakes.lately_voted_on(model))
    found = []
    async for _, record in store.records(SITE, list(mail_ids)):
        vote = in_force(record.lessons)
        of_others = in_force(without(mailbox_of(model), without(model, record.lessons)))
        is_seconded = of_others and of_others.label == "ham"
        if vote and vote.reporter == model and vote.label == "ham" and not is_seconded:
            found.append(vote)
    return found


def _without_own_say(site: Counts, features: Features, votes: list[Lesson]) -> Counts:
    """A thief has the account's good name, and can report ham with the words of their spam."""
    cells = site.cells.copy()
    cells[features.spans.sender] = 0
    for vote in votes:
        _, ours, theirs = np.intersect1d(features.keys, vote.features.keys, return_indices=True)
        cells[ours] = np.maximum(cells[ours] - vote.deltas()[theirs], 0)
    return Counts(max(site.ham - len(votes), 0), site.spam, cells)


async def score(services: Services, mail: Mail, login: str) -> Result:
    """By the site's model and thresholds alone. No rule or personal model has a say."""
    store = services.store

    async def work() -> Result:
        features, model = Features.of(mail, store.hash_key), services.model_of(login)
        site, own = await store.counts_for_scoring(features, model)
        votes = await _own_ham_votes(store, model) if own and own.ham else []
        counts = _without_own_say(site, features, votes)
        verdict = decide(mail, features, counts, None, services.settings())
        return Result(mail, verdict, features=features)

    return await store.with_current_key(work)


def _points(verdict: Verdict, recipients: int) -> int:
    if verdict.verdict != "spam":
        return 0
    if verdict.taught_probability < _SURE_AT:
        return recipients
    return max(min(recipients, _FIRST_RECIPIENTS) * POINTS_A_SPAM, recipients)


async def count(services: Services, envelope: Envelope, result: Result) -> None:
    """Count the message of `result.login`, and note in `result` what a brake does to it."""
    settings, login = services.settings(), result.login
    recipients = max(len(envelope.recipients) + envelope.further_recipients, 1)
    name = " ".join([result.mail.id, *sorted(envelope.recipients)]).encode(errors="replace")
    holds = settings.brake == "hold" and envelope.may_hold
    would_wait = (holds or envelope.is_queued) and not settings.shadow
    sending = Sending(
        int(time.time()),
        f"m{xxh3_64_hexdigest(name)}",
        _points(result.verdict, recipients),
        recipients,
        result.verdict.verdict,
        envelope.queue_id if would_wait else None,
    )
    most_points = settings.brake_spams * POINTS_A_SPAM
    limits = Limits(HOUR_SECONDS, most_points, settings.brake_recipients, _FREE_TRIES, MOST_KEPT)
    brake, is_new, is_kept = await services.store.brakes.count(login, sending, limits)
    if not brake:
        return
    result.is_braked = True
    if not settings.shadow:
        is_held = holds and brake.stopped <= MOST_KEPT
        result.action, result.is_listed = "held" if is_held else "deferred", is_held or is_kept
    if is_new:
        log.event(
            "braked",
            "error",
            login=login,
            client=envelope.client,
            limit=brake.limit,
            spams=brake.points / POINTS_A_SPAM,
            recipients=brake.recipients,
            action=result.action,
            advice="run nbfilter brakes",
        )
    # Each time, since another worker may have been noting one just then.
    await correspondents.take_back(services, login, envelope.sender, brake.since)
