"""`doctor`: check an installation, and say what to do about each finding."""

import asyncio
import os
import stat
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import click

from nbfilter.classifier.verdict import MIN_LESSONS, MIN_LESSONS_TO_REJECT
from nbfilter.cli.common import SERVE_FLAGS, on_model, show, with_settings
from nbfilter.cli.operation import MAXMEMORY_SHARE
from nbfilter.engine.filter import Filter
from nbfilter.engine.stats import Stats, stats
from nbfilter.errors import NbfilterError, StoreUnavailable
from nbfilter.settings import serving
from nbfilter.settings.load import Sources
from nbfilter.settings.schema import Settings
from nbfilter.smtp.envelope import Extensions
from nbfilter.smtp.proxy import MIRRORED, open_next_hop

_MIN_TOKEN_CHARS = 16


class Grade(IntEnum):
    """Also the exit status, as Nagios and its kin read it."""

    OK = 0
    WARN = 1
    FAIL = 2


class Finding(NamedTuple):
    grade: Grade
    topic: str
    text: str


def _exposure(settings: Settings) -> Iterator[Finding]:
    serving.check_exposure(settings, settings.listen)
    trusted = ", ".join(map(str, settings.trusted_networks)) or "no network"
    others = f"only to {', '.join(settings.domains)}" if settings.domains else "nowhere"
    yield Finding(Grade.OK, "relay", f"{trusted} may send anywhere; others {others}")
    if not settings.http.is_local:
        text = f"{settings.http} sends tokens in the clear: put it on loopback, behind a TLS proxy"
        yield Finding(Grade.WARN, "http", text)


def _tokens(settings: Settings, sources: Sources) -> Iterator[Finding]:
    secrets = serving.token_files(settings)
    if sources.file and (settings.token or "@" in (settings.redis or "")):
        text = sources.file.read_text(encoding="utf-8-sig")
        if any(secret and secret in text for secret in (settings.token, settings.redis)):
            secrets["config"] = sources.file
    if settings.token and len(settings.token) < _MIN_TOKEN_CHARS:
        yield Finding(Grade.WARN, "tokens", "token is short: use 16 random characters or more")
    for name, path in secrets.items():
        if not os.path.lexists(path) and getattr(settings, name) is None:
            yield Finding(Grade.OK, "tokens", f"{path} will be made when the daemon starts")
            continue
        token = "" if name == "config" else serving.read_token(settings, name)
        if path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP):
            yield Finding(Grade.FAIL, "tokens", f"others can get at {path}: chmod o=,g-w {path}")
        elif token and len(token) < _MIN_TOKEN_CHARS:
            yield Finding(
                Grade.WARN, "tokens", f"{path} is short: use 16 random characters or more"
            )
        else:
            yield Finding(Grade.OK, "tokens", f"{path} is private")


def _next_hop(settings: Settings, sources: Sources) -> Iterator[Finding]:
    endpoint = serving.next_hop_of(settings, sources)
    if endpoint.protocol == "maildir":
        grade = Grade.OK if settings.next_hop else Grade.WARN
        yield Finding(grade, "next hop", f"mail stays in {endpoint}: to relay it, set next_hop")
        return

    async def ask() -> Extensions:
        tls = serving.next_hop_tls(settings)
        hop = open_next_hop(serving.Serving(settings, endpoint, "", "", None, tls))
        try:
            return await hop.extensions()
        finally:
            hop.close()

    offered = asyncio.run(ask())
    yield Finding(
        Grade.OK, "next hop", f"{endpoint} offers {', '.join(offered) or 'no extensions'}"
    )
    needed = [name for name in MIRRORED[:2] if name not in offered]
    if needed and endpoint.protocol == "smtp":
        text = f"it lacks {' and '.join(needed)}: turn that on there, or off in the MTA in front"
        yield Finding(Grade.WARN, "next hop", text)
    if not endpoint.is_local and not settings.next_hop_tls:
        yield Finding(Grade.WARN, "next hop", "mail goes there in the clear: set next_hop_tls")


def _server(info: dict[str, Any], settings: Settings) -> Iterator[Finding]:
    limit, policy = info.get("maxmemory", 0), info.get("maxmemory_policy", "")
    if info.get("aof_enabled"):
        yield Finding(Grade.OK, "redis", f"{info['redis_version']}, with an append-only file")
    else:
        yield Finding(
            Grade.WARN, "redis", "not persistent, a crash loses lessons: set appendonly yes"
        )
    if policy.startswith("allkeys"):
        text = f"the eviction policy {policy} can delete the model: set maxmemory-policy noeviction"
        yield Finding(Grade.FAIL if limit else Grade.WARN, "redis", text)
    if limit and info["used_memory"] >= limit:
        yield Finding(Grade.FAIL, "redis", "it is full: raise maxmemory or run nbfilter prune")
    elif limit and settings.max_model_bytes > limit * MAXMEMORY_SHARE:
        text = (
            f"maxmemory is below the budget: set max_model_bytes = {int(limit * MAXMEMORY_SHARE)}"
        )
        yield Finding(Grade.WARN, "redis", text)


def _readiness(model: Stats, settings: Settings) -> Finding:
    lessons = "{spam:,} spam and {ham:,} ham".format(**model["messages"])
    if not model["trained"]:
        text = f"{lessons}; it tags nothing below {MIN_LESSONS} of each: run nbfilter train"
    elif settings.reject_at and not model["may_reject"]:
        text = f"{lessons}; it rejects nothing below {MIN_LESSONS_TO_REJECT} of each: train more"
    else:
        return Finding(Grade.OK, "model", f"{lessons}, format {model['format']}")
    return Finding(Grade.WARN, "model", text)


def _store(settings: Settings) -> Iterator[Finding]:
    async def ask(spam_filter: Filter) -> list[Finding]:
        readiness = _readiness(await stats(spam_filter.store), settings)
        try:
            servers = await spam_filter.store.client.servers()
        except StoreUnavailable as error:
            return [Finding(Grade.WARN, "redis", f"{error}: allow INFO, to be checked"), readiness]
        return [*(finding for info in servers for finding in _server(info, settings)), readiness]

    yield from dict.fromkeys(on_model(settings, ask))


def _findings(sources: Sources) -> Iterator[Finding]:
    try:
        settings = sources.load()
        serving.server_tls(settings)
    except NbfilterError as error:
        yield Finding(Grade.FAIL, "settings", str(error))
        return
    yield Finding(Grade.OK, "settings", f"from {sources.file or 'flags, variables and defaults'}")
    for topic, check, advice in (
        ("relay", _exposure(settings), ""),
        ("tokens", _tokens(settings, sources), ""),
        ("next hop", _next_hop(settings, sources), "; start it, or correct next_hop"),
        ("redis", _store(settings), "; check that Redis 7.0 or later runs where redis says"),
    ):
        try:
            yield from check
        except NbfilterError as error:
            yield Finding(Grade.FAIL, topic, f"{error}{advice}")


@click.command()
@with_settings(*SERVE_FLAGS)
def doctor(sources: Sources) -> None:
    """Check settings, Redis, next hop, tokens and model.

    Exits with 0 if all is well, 1 for warnings and 2 for failures.
    """
    worst = Grade.OK
    for grade, topic, text in _findings(sources):
        show(f"{grade.name:4}  {topic}: {text}")
        worst = max(worst, grade)
    raise SystemExit(int(worst))
