"""The checks of settings, doors, tokens and the next hop. Each may raise NbfilterError."""

import os
import socket
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from nbfilter.admin.doctor.findings import Finding, Grade
from nbfilter.admin.doctor.reports import reports
from nbfilter.settings import configuration
from nbfilter.settings.endpoints import Endpoint
from nbfilter.settings.schema import Settings

MIN_TOKEN_CHARS = 16
_IS_SHORT = f"is short: use {MIN_TOKEN_CHARS} random characters or more"
_NEEDED_EXTENSIONS = ("8BITMIME", "SMTPUTF8")
_CONNECT_SECONDS = 5


def _trusted(settings: Settings) -> str:
    return ", ".join(map(str, settings.trusted_networks)) or "no network"


def exposure(settings: Settings) -> Iterator[Finding]:
    configuration.check_exposure(settings, settings.listen)
    others = f"only to {', '.join(settings.domains)}" if settings.domains else "nowhere"
    if settings.listen:
        yield Finding(Grade.OK, "relay", f"{_trusted(settings)} may send anywhere; others {others}")
    if not settings.http.is_local:
        text = f"{settings.http} sends tokens in the clear: put it on loopback, behind a TLS proxy"
        yield Finding(Grade.WARN, "http", text)


def _connect(endpoint: Endpoint) -> None:
    if endpoint.path:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_CONNECT_SECONDS)
            probe.connect(endpoint.path)
    else:
        socket.create_connection((endpoint.host, endpoint.port), _CONNECT_SECONDS).close()


def doors_are_open(settings: Settings) -> Iterator[Finding]:
    for name, endpoint in settings.other_doors().items():
        try:
            _connect(endpoint)
        except OSError as error:
            cause = error.strerror or "no answer"
            yield Finding(Grade.WARN, name, f"{endpoint}: {cause}; start or restart nbfilter")
        else:
            clients = "its owner and its group" if endpoint.path else _trusted(settings)
            yield Finding(Grade.OK, name, f"{endpoint} is open to {clients}")


def door_trust(settings: Settings) -> Iterator[Finding]:
    trusts_others = any(not network.is_loopback for network in settings.trusted_networks)
    for name, endpoint in settings.other_doors().items():
        if not (endpoint.is_local or trusts_others):
            text = "other machines are turned away: add your mail servers to trusted_networks"
            yield Finding(Grade.WARN, name, text)


def shadow_mode(settings: Settings) -> Iterator[Finding]:
    if settings.shadow:
        yield Finding(Grade.OK, "shadow", "verdicts have no effect on mail")


def tokens(settings: Settings, config_file: Path | None) -> Iterator[Finding]:
    try:
        yield from _secrets(settings, config_file)
        yield from reports(settings, config_file)
    except OSError as error:
        yield Finding(Grade.FAIL, "tokens", str(error))


def _secrets(settings: Settings, config_file: Path | None) -> Iterator[Finding]:
    secrets = configuration.token_files(settings)
    if config_file and (settings.token or "@" in (settings.redis or "")):
        text = config_file.read_text(encoding="utf-8-sig")
        if any(secret and secret in text for secret in (settings.token, settings.redis)):
            secrets["config"] = config_file
    if settings.token and len(settings.token) < MIN_TOKEN_CHARS:
        yield Finding(Grade.WARN, "tokens", f"token {_IS_SHORT}")
    for name, path in secrets.items():
        if not os.path.lexists(path) and getattr(settings, name) is None:
            yield Finding(Grade.OK, "tokens", f"{path} will be made when the daemon starts")
            continue
        token = "" if name == "config" else configuration.read_token(settings, name)
        if path.stat().st_mode & (stat.S_IRWXO | stat.S_IWGRP):
            yield Finding(Grade.FAIL, "tokens", f"others can get at {path}: chmod o=,g-w {path}")
        elif token and len(token) < MIN_TOKEN_CHARS:
            yield Finding(Grade.WARN, "tokens", f"{path} {_IS_SHORT}")
        else:
            yield Finding(Grade.OK, "tokens", f"{path} is private")


def next_hop(settings: Settings, endpoint: Endpoint, offered: Collection[str]) -> Iterator[Finding]:
    """Check a next hop that has answered, and that `offered` these SMTP extensions."""
    if endpoint.protocol == "maildir":
        grade = Grade.OK if settings.next_hop else Grade.WARN
        yield Finding(grade, "next hop", f"mail stays in {endpoint}: to relay it, set next_hop")
        return
    yield Finding(
        Grade.OK, "next hop", f"{endpoint} offers {', '.join(offered) or 'no extensions'}"
    )
    needed = [name for name in _NEEDED_EXTENSIONS if name not in offered]
    if needed and endpoint.protocol == "smtp":
        text = f"it lacks {' and '.join(needed)}: turn that on there, or off in the MTA in front"
        yield Finding(Grade.WARN, "next hop", text)
    if not endpoint.is_local and not settings.next_hop_tls:
        yield Finding(Grade.WARN, "next hop", "mail goes there in the clear: set next_hop_tls")
