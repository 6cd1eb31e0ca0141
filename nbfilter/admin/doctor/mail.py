"""What recent mail shows: deferrals, a failing next hop, unverified senders, and outgoing spam.

Raises StoreUnavailable.
"""

import time
from collections import Counter

from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.admin.history.overview import NEXT_HOP_TOOK, setbacks_in
from nbfilter.admin.rules import list_rules, warnings_about
from nbfilter.admin.scope import WHOLE_SITE
from nbfilter.admin.waves.brake import braked_logins
from nbfilter.engine.gate.recording import (
    DKIM_ONLY,
    DNS_FAILED,
    OUTGOING_SENT,
    OUTGOING_SPAM,
    RESULTS_ABSENT,
    RESULTS_COUNTED,
    SPF_CHECKED,
    ignored_tally,
)
from nbfilter.engine.services import Services
from nbfilter.mail.sender.authentication import CURES
from nbfilter.store.recent.batches import TALLY_DAYS

_DEFERRAL_SECONDS = 3600
_DEFERRALS_WORTH_A_WARNING = 10
"""A full mailbox or a hasty client makes a few at any site."""
_SHARE_WORTH_A_WARNING = 0.1
"""A full mailbox, or a sender with broken DNS, makes a few failures at any site."""
_OUTGOING_SPAMS_WORTH_A_WARNING = 10
"""In a day. Users forward a few, and the model makes a few mistakes."""
_SAMPLE = 20
"""Whole hours are looked at, the newest first, until they have this many messages."""

_NONE_ARRIVE = (
    "no Authentication-Results header in a name of authserv_ids arrives: have OpenDKIM, OpenDMARC "
    "or Exim check mail before nbfilter sees it, which a proxy before Postfix's queue rules out"
)


async def _recent_tallies(services: Services, *names: str) -> Counter[str]:
    hours = await services.recent.tallies(TALLY_DAYS * 24)
    seen: Counter[str] = Counter()
    for hour in sorted(hours, reverse=True):
        if seen.total() < _SAMPLE:
            seen.update({name: hours[hour][name] for name in names})
    return seen


async def _own_results(services: Services) -> list[Finding]:
    seen = await _recent_tallies(services, DNS_FAILED, SPF_CHECKED, DKIM_ONLY)
    recent = f"of the last {seen.total():,} messages"
    if seen[DNS_FAILED] > max(seen.total(), _SAMPLE) * _SHARE_WORTH_A_WARNING:
        text = f"DNS failed for {seen[DNS_FAILED]:,} {recent}, whose senders stayed unknown"
        return [Finding(Grade.WARN, "senders", f"{text}: check the resolver")]
    text = f"SPF was checked for {seen[SPF_CHECKED]:,} {recent}"
    if seen[DKIM_ONLY] > seen[SPF_CHECKED]:
        text += "; for the rest only DKIM, since their door knew no client outside your networks"
    return [Finding(Grade.OK, "senders", text)] if seen.total() else []


async def _results(services: Services) -> list[Finding]:
    if services.settings().verify_senders:
        return await _own_results(services)
    if not services.settings().authserv_ids:
        return []
    names = (RESULTS_COUNTED, RESULTS_ABSENT, *map(ignored_tally, CURES))
    seen = await _recent_tallies(services, *names)
    cause = max(CURES, key=lambda cause: seen[ignored_tally(cause)])
    counted, ignored = seen[RESULTS_COUNTED], seen[ignored_tally(cause)]
    share = f"{counted:,} of the last {seen.total():,} messages"
    text = f"SPF, DKIM or DMARC results counted for {share}"
    if ignored > counted:
        return [Finding(Grade.WARN, "senders", f"{text}, because {CURES[cause]}")]
    if not counted and seen.total() >= _SAMPLE:
        return [Finding(Grade.WARN, "senders", f"{text}, because {_NONE_ARRIVE}")]
    return [Finding(Grade.OK, "senders", text)] if counted else []


async def _deferrals(services: Services) -> list[Finding]:
    count = await services.recent.deferred(since=time.time() - _DEFERRAL_SECONDS)
    text = (
        f"{count:,} deferred in the last hour and not yet delivered: "
        "nbfilter search --action deferred lists them"
    )
    return [Finding(Grade.WARN, "mail", text)] if count >= _DEFERRALS_WORTH_A_WARNING else []


async def _idle_rules(services: Services) -> list[Finding]:
    settings = services.settings()
    rules = [] if settings.knows_senders else await list_rules(services)
    return [Finding(Grade.WARN, "rules", text) for text in warnings_about(rules, settings)]


async def _next_hop_setbacks(services: Services) -> list[Finding]:
    """A next hop may answer our greeting although it takes no mail.

    Refusing a recipient is no fault: it is how a mail server says that there is no such user.
    """
    total = sum((await services.recent.tallies(2)).values(), Counter[str]())
    setbacks = {
        setback: count
        for setback, count in setbacks_in(total).items()
        if (setback.stage, setback.kind) != ("rcpt", "refusal")
    }
    failed = sum(setbacks.values())
    attempts = failed + total[NEXT_HOP_TOOK]
    if failed <= attempts * _SHARE_WORTH_A_WARNING:
        return []
    text = (
        f"{failed:,} of {attempts:,} attempts to hand it mail failed in this hour and the last: "
        "the log's next_hop events say why"
    )
    return [Finding(Grade.WARN, "next hop", text)]


async def _outgoing(services: Services) -> list[Finding]:
    settings = services.settings()
    if settings.brake == "off":
        return []
    total = sum((await services.recent.tallies(24)).values(), Counter[str]())
    sent, spam = total[OUTGOING_SENT], total[OUTGOING_SPAM]
    text = f"{sent:,} sent by users who logged in, in the last day, and {spam:,} of them spam"
    if spam:
        text += ": nbfilter search outgoing --verdict spam lists them"
    elif not sent and settings.listen:
        text += "; the proxy knows a login only by Postfix's smtpd_sasl_authenticated_header"
    grade = Grade.WARN if spam >= _OUTGOING_SPAMS_WORTH_A_WARNING else Grade.OK
    braked = [
        Finding(Grade.WARN, "brake", f"{each.sentence} Run nbfilter brakes")
        for each in await braked_logins(services, WHOLE_SITE)
    ]
    return [Finding(grade, "outgoing", text), *braked]


async def check_recent_mail(services: Services) -> list[Finding]:
    await services.recent.flush_if_possible(services.settings())
    checks = (_deferrals, _idle_rules, _results, _next_hop_setbacks, _outgoing)
    return [finding for check in checks for finding in await check(services)]
