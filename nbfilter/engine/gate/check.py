"""The gate: the one check that every message passes, by whichever door it came.

It verifies the sender, cleans and reads the message, gets its result from verdict.py, and says what
is to be done. It never raises and never waits long: in any trouble, the verdict is unscored.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

from nbfilter import log
from nbfilter.classifier.scoring.verdict import GTUBE_VERDICT, UNSCORED, has_effect
from nbfilter.engine.gate import correspondents, outgoing
from nbfilter.engine.gate.result import Action, Envelope, Header, Result, figures
from nbfilter.engine.gate.verdict import UNKNOWN_ORIGIN, Origin, result_for
from nbfilter.engine.services import Services
from nbfilter.errors import StoreUnavailable
from nbfilter.mail.editing import STAMP, VERDICT_FIELDS, ready_for_our_fields, without_results_of
from nbfilter.mail.reading import Mail, unreadable
from nbfilter.mail.sender.authentication import CURES, Ignored
from nbfilter.mail.sender.hops import Handover
from nbfilter.settings.configuration import Configuration
from nbfilter.settings.schema import Settings
from nbfilter.store.timeout import StallProofTimeout

T = TypeVar("T")

SCORE_SECONDS = 2.5
"""How long mail in transit waits for Redis."""
_MANY_FEATURES = 5000
"""The most that a message can have keep Redis and the worker busy for a tenth of a second."""


def _action_for(result: Result, settings: Settings) -> Action:
    if settings.shadow:
        return "relayed"
    if result.reject:
        return "rejected"
    if result.verdict.verdict == "spam":
        return "tagged"
    is_outage = isinstance(result.failure, StoreUnavailable)
    return "deferred" if is_outage and settings.defer_unscored else "relayed"


def headers_to_remove(settings: Settings) -> tuple[str, ...]:
    return (STAMP,) if settings.shadow else VERDICT_FIELDS


def own_results_names(settings: Settings) -> tuple[str, ...]:
    """Incoming Authentication-Results in this name must go, if we write our own."""
    return (settings.hostname,) if settings.verify_senders and not settings.shadow else ()


def headers_to_add(result: Result, settings: Settings, results: str = "") -> tuple[Header, ...]:
    """They name no recipient, since all recipients get the same copy."""
    verdict = result.verdict
    stamp = ("X-NBFilter", f"{verdict.verdict}; p={verdict.probability:.4f}; id={result.mail.id}")
    if settings.shadow:
        return (stamp,)
    is_spam = verdict.verdict == "spam"
    answer, effective = "Yes" if is_spam else "No", verdict.score if has_effect(verdict) else 0.0
    score, required = figures(is_spam, effective, result.threshold(settings))
    status = f"{answer}, score={score} required={required}"
    headers = stamp, ("X-Spam-Flag", answer.upper()), ("X-Spam-Status", status)
    return (*headers, ("Authentication-Results", results)) if results else headers


def _cleaned(raw: bytes, envelope: Envelope, settings: Settings) -> bytes:
    if not envelope.is_saved:
        raw = ready_for_our_fields(raw, headers_to_remove(settings))
        raw = without_results_of(raw, own_results_names(settings))
    if envelope.from_stranger:
        raw = without_results_of(raw, settings.authserv_ids)
    return raw


class HeldBytes:
    """A worker's one account of the message bytes in its memory. Its doors' uploads keep it."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self.total = 0
        self.settings = settings


class Gate:
    """One for each worker. Its doors share it, and so one budget of memory."""

    def __init__(self, configuration: Configuration, services: Services) -> None:
        self.configuration, self.services, self.metrics = configuration, services, services.metrics
        self.held = HeldBytes(lambda: configuration.settings)
        self.needs: list[Callable[[], Awaitable[object]]] = []
        """Probes of what the doors need besides Redis. /readyz runs them."""
        self._warned_of: set[Ignored] = set()
        self._turn_of_wordy_mail = asyncio.Lock()
        self._is_trying_again = False
        self._last_failure = "Redis is unavailable"

    def crashed(self, bug: Exception) -> None:
        self.metrics.count("errors", "internal")
        log.event("bug", "error", **log.fault(bug))

    async def check(self, raw: bytes, envelope: Envelope) -> Result:
        """Decide what becomes of a message. Any bytes will do, with lines ending in CRLF or LF."""
        settings, reader = self.configuration.settings, self.services.reader
        if envelope.login and settings.brake != "off":
            return await self._check_outgoing(raw, envelope.login, envelope)
        started = time.perf_counter()
        seconds, results = {}, ""
        if settings.verify_senders and not envelope.login:  # first: cleaning may break a signature
            results = await self._verified(raw, envelope, settings)
            seconds["verify"], started = time.perf_counter() - started, time.perf_counter()
        raw = await reader.run_on_header(_cleaned, raw, envelope, settings)
        handover = Handover(envelope.own_received, envelope.queue_id, results.encode())
        try:
            mail = await reader.read(raw, settings, handover)
        except Exception as bug:
            result = self._after_a_bug(unreadable(raw), bug)
            seconds["read"] = time.perf_counter() - started
        else:
            seconds["read"] = (was_read := time.perf_counter()) - started
            if envelope.login:
                await self._note_correspondents(raw, envelope.login, envelope)
                result = Result(mail, is_submission=True)
            else:
                result = await self._result_for(raw, mail, envelope)
                seconds["score"] = time.perf_counter() - was_read
        result.message, result.seconds, result.remove = raw, seconds, headers_to_remove(settings)
        if not result.is_submission:
            result.action = _action_for(result, settings)
            result.add = headers_to_add(result, settings, results)
            result.subject_tag = settings.subject_tag if result.action == "tagged" else ""
        return result

    async def _check_outgoing(self, raw: bytes, login: str, envelope: Envelope) -> Result:
        services, settings = self.services, self.configuration.settings
        started = time.perf_counter()
        raw = await services.reader.run_on_header(_cleaned, raw, envelope, settings)
        try:
            # A user's mail is not signed yet, and so may fail a check that another milter made.
            mail = await services.reader.read(
                raw, replace(settings, authserv_ids=()), Handover(results=b"")
            )
        except Exception as bug:
            self.crashed(bug)
            mail, scored, was_read = unreadable(raw), None, time.perf_counter()
        else:
            was_read, is_wordy = time.perf_counter(), len(mail.feature_texts) > _MANY_FEATURES
            async with self._turn_of_wordy_mail if is_wordy else nullcontext():
                scored = await self._if_possible(partial(outgoing.score, services, mail, login))
        result = await self._counted(scored or Result(mail), login, envelope)
        if not result.is_suspect:
            await self._note_correspondents(raw, login, envelope)
        elif result.features and result.is_listed:  # so that the operator can mark it
            services.recent.add_receipt(mail.id, result.features, services.store.hash_key)
        result.message, result.remove = raw, headers_to_remove(settings)
        result.seconds = {"read": was_read - started, "score": time.perf_counter() - was_read}
        return result

    async def check_unread(self, envelope: Envelope, size: int) -> Result | None:
        """Mail that a door cannot keep is no way round the brake. None if that does not apply."""
        if not envelope.login or self.configuration.settings.brake == "off":
            return None
        stand_in = unreadable(f"{size} {envelope.sender}".encode(errors="replace"))
        return await self._counted(Result(stand_in), envelope.login, envelope)

    async def _counted(self, result: Result, login: str, envelope: Envelope) -> Result:
        result.is_submission = True
        result.login = outgoing.user_of(login, self.configuration.settings)
        await self._if_possible(partial(outgoing.count, self.services, envelope, result))
        return result

    async def _verified(self, raw: bytes, envelope: Envelope, settings: Settings) -> str:
        try:
            results = await self.services.verifier.results(raw, envelope.smtp_client, settings)
        except Exception as bug:
            self.crashed(bug)
            return ""
        if "=temperror" in results:
            self.metrics.count("errors", "dns")
        return results

    async def _result_for(self, raw: bytes, mail: Mail, envelope: Envelope) -> Result:
        self._warn_of_ignored_results(mail.sender.ignored)
        try:
            origin = Origin.of(raw, envelope.sender, envelope.at_delivery)
            return await self.score(mail, envelope.recipients, envelope.may_reject, origin)
        except Exception as bug:
            return self._after_a_bug(mail, bug)

    def _after_a_bug(self, mail: Mail, bug: Exception) -> Result:
        """Whatever is wrong with our code, the mail must go on."""
        self.crashed(bug)
        return Result(mail, failure=bug.with_traceback(None))  # its frames hold the message

    async def score(
        self,
        mail: Mail,
        recipients: Sequence[str],
        may_reject: bool,
        origin: Origin = UNKNOWN_ORIGIN,
    ) -> Result:
        """This leaves a receipt, by which the message can be reported.

        Messages with very many features take turns, so that other mail waits for only one.
        """
        if len(mail.feature_texts) > _MANY_FEATURES:
            async with self._turn_of_wordy_mail:
                if not self.services.outage.active:
                    return await self._in_time(mail, recipients, may_reject, origin)
        return await self._in_time(mail, recipients, may_reject, origin)

    async def _in_time(
        self, mail: Mail, recipients: Sequence[str], may_reject: bool, origin: Origin
    ) -> Result:
        """During an outage one message at a time waits for Redis, and the others pass at once."""
        services, in_outage = self.services, self.services.outage.active
        if not (in_outage and self._is_trying_again):
            self._is_trying_again = in_outage
            try:
                async with StallProofTimeout(SCORE_SECONDS):
                    result = await result_for(services, mail, recipients, origin, may_reject)
            except StoreUnavailable as error:
                self._redis_failed(error)
            except TimeoutError:
                self._redis_failed(StoreUnavailable(f"Redis did not answer in {SCORE_SECONDS} s"))
            else:
                assert result.features is not None
                services.recent.add_receipt(mail.id, result.features, services.store.hash_key)
                services.outage.worked()
                return result
            finally:
                if in_outage:
                    self._is_trying_again = False
        verdict = GTUBE_VERDICT if mail.gtube else UNSCORED
        return Result(mail, verdict, failure=StoreUnavailable(self._last_failure))

    def _redis_failed(self, error: StoreUnavailable) -> None:
        self._last_failure = str(error)
        self.services.redis_failed(error)

    async def _note_correspondents(self, raw: bytes, login: str, envelope: Envelope) -> None:
        message = raw, login, envelope.sender, envelope.recipients
        await self._if_possible(partial(correspondents.note_submission, self.services, *message))

    async def _if_possible(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """As far as Redis lets us. A user's message goes on regardless."""
        if self.services.outage.active:
            return None
        try:
            async with StallProofTimeout(SCORE_SECONDS):
                return await work()
        except (StoreUnavailable, TimeoutError):
            self.metrics.count("errors", "redis")
        except Exception as bug:
            self.crashed(bug)
        return None

    def _warn_of_ignored_results(self, cause: Ignored | None) -> None:
        if cause and cause not in self._warned_of:
            self._warned_of.add(cause)
            advice = f"unless a sender forged them, {CURES[cause]}"
            log.event("results_ignored", "warning", cause=cause, advice=advice)
