"""The one list of checks, which `doctor` runs from outside and the daemon runs for the console.

A check that fails becomes a finding, and the others still run. In the daemon, no frozen part keeps
a page waiting.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import cast

from nbfilter.admin.doctor.aliases import check_aliases
from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.admin.doctor.settings import (
    door_trust,
    doors_are_open,
    exposure,
    next_hop,
    shadow_mode,
    tokens,
)
from nbfilter.admin.doctor.store import check_redis_and_model, check_store
from nbfilter.admin.history.overview import fate_without_redis
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.services import Services
from nbfilter.errors import NbfilterError, NextHopUnavailable, StoreUnavailable
from nbfilter.settings.configuration import Configuration, next_hop_of, next_hop_tls, server_tls
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings
from nbfilter.store.timeout import StallProofTimeout

_NEXT_HOP_SECONDS = 1.5
_REDIS_SECONDS_IN_OUTAGE = 0.3
_ADVICE = {
    "next hop": "; start it, or correct next_hop",
    "redis": "; check that Redis 7.0 or later runs where redis says",
}

Check = Iterable[Finding]
Greet = Callable[[Configuration], Coroutine[None, None, Collection[str]]]
"""Connects to the next hop, and returns the SMTP extensions that it offers."""


def _failure(topic: str, error: Exception) -> Finding:
    return Finding(Grade.FAIL, topic, f"{error}{_ADVICE.get(topic, '')}")


def _run_checks(
    settings: Settings,
    config_file: Path | None,
    *,
    doors: Check,
    hop: Check,
    store: Check,
    aliases: Check,
    dns: Check = (),
) -> Iterator[Finding]:
    """The caller gives those that need a connection, which a daemon has and a command must make."""
    checks: dict[str, Check] = {
        "relay": exposure(settings),
        "doors": chain(doors, door_trust(settings), shadow_mode(settings)),
        "tokens": tokens(settings, config_file),
        "aliases": aliases,
        "next hop": hop,
        "resolver": dns,
        "redis": store,
    }
    for topic, check in checks.items():
        try:
            yield from check
        except NbfilterError as error:
            yield _failure(topic, error)


def _next_hop_from_outside(settings: Settings, sources: SettingSources, greet: Greet) -> Check:
    if settings.listen is None:
        return
    endpoint = next_hop_of(settings, sources)
    offered: Collection[str] = ()
    if endpoint.protocol != "maildir":
        tls = next_hop_tls(settings)
        offered = asyncio.run(greet(Configuration(settings, endpoint, "", "", None, tls)))
    yield from next_hop(settings, endpoint, offered)


def _resolver_from_outside(settings: Settings) -> Check:
    """The daemon need not ask: its recent mail shows whether DNS answers."""
    if not settings.verify_senders:
        return
    from nbfilter.verifying.resolver import Unanswered, probe  # noqa: PLC0415 (slow to load)

    server = str(settings.resolver or "the system's DNS server").removeprefix("dns://")
    try:
        asyncio.run(probe(settings.resolver))
    except Unanswered as error:
        advice = "senders stay unknown until resolver names a DNS server that does recursion"
        yield Finding(Grade.FAIL, "resolver", f"{server} failed ({error}): {advice}")
    else:
        yield Finding(Grade.OK, "resolver", f"{server} answers")
    if settings.authserv_ids:
        text = "with verify_senders no header is believed, so you can remove authserv_ids"
        yield Finding(Grade.OK, "senders", text)


def findings_from_outside(sources: SettingSources, greet: Greet) -> Iterator[Finding]:
    """Each finding as soon as it is made, whether or not a daemon runs."""
    try:
        settings = sources.load()
        server_tls(settings)
    except NbfilterError as error:
        yield _failure("settings", error)
        return
    yield Finding(Grade.OK, "settings", f"from {sources.file or 'flags, variables and defaults'}")
    yield from _run_checks(
        settings,
        sources.file,
        doors=doors_are_open(settings),
        hop=_next_hop_from_outside(settings, sources, greet),
        store=check_store(settings),
        aliases=check_aliases(settings),
        dns=_resolver_from_outside(settings),
    )


async def _ask_redis(services: Services) -> None:
    seconds = _REDIS_SECONDS_IN_OUTAGE if services.outage.active else math.inf
    try:
        async with StallProofTimeout(seconds):
            await services.store.open()
    except TimeoutError:
        raise StoreUnavailable("Redis does not answer") from None


async def require_redis(services: Services) -> None:
    """Raises StoreUnavailable, which says what is becoming of mail."""
    try:
        await _ask_redis(services)
    except StoreUnavailable as error:
        text = f"{_failure('redis', error).text}. {fate_without_redis(services.settings())}"
        if waiting := services.metrics.unscored_waiting():
            text += f". Unscored so far, and to be counted then: {waiting:,}"
        raise StoreUnavailable(f"{text}. For more, run nbfilter doctor") from error


async def _next_hop_of_daemon(gate: Gate) -> list[Finding]:
    configuration, found = gate.configuration, list[Finding]()
    try:
        async with StallProofTimeout(_NEXT_HOP_SECONDS):
            for probe in gate.needs:
                offered = cast(Collection[str], await probe())
                found += next_hop(configuration.settings, configuration.next_hop, offered)
    except NextHopUnavailable as error:
        found.append(_failure("next hop", error))
    except TimeoutError:
        text = (
            f"{configuration.next_hop} did not answer in {_NEXT_HOP_SECONDS} s, and mail waits "
            "for it: nbfilter doctor has more patience, and tells whether it is slow or frozen"
        )
        found.append(Finding(Grade.FAIL, "next hop", text))
    return found


async def _store_of_daemon(services: Services) -> list[Finding]:
    try:
        await _ask_redis(services)
        return await check_redis_and_model(services)
    except StoreUnavailable as error:
        return [_failure("redis", error)]


async def findings_of_daemon(gate: Gate) -> list[Finding]:
    """All findings, the worst first. The daemon's own doors are open, or it would not run."""
    hop, store = await asyncio.gather(_next_hop_of_daemon(gate), _store_of_daemon(gate.services))
    settings, config_file = gate.configuration.settings, gate.configuration.config_file
    aliases = await asyncio.to_thread(check_aliases, settings) if settings.aliases_file else []
    found = _run_checks(settings, config_file, doors=(), hop=hop, store=store, aliases=aliases)
    return sorted(found, key=lambda finding: finding.grade, reverse=True)
