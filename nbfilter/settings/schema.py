"""Every setting, described once: the sample file and `nbfilter config` are made from this."""

import ipaddress
import os
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from nbfilter.settings.endpoints import Endpoint, Network

Probability = Annotated[float, Meta(gt=0, lt=1)]
Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]

MIB = 1024 * 1024
_DOMAIN = re.compile(r"\.?[^\W_](?:[\w.-]*[^\W_])?")


def _setting(
    default: Any,
    purpose: str,
    *,
    written: Any = None,
    parse: Callable[[Any], Any] | None = None,
    section: str = "",
    example: Any = None,
    restart: bool = False,
) -> Any:
    """Describe a setting.

    A user writes a value of type `written`, and `parse` makes the setting of it; by default the
    two are the same. `example` stands in the sample for a default that is unset or varies.
    `restart` means that a reload cannot change it.
    """
    facts = {
        "default": default,
        "purpose": purpose,
        "written": written,
        "parse": parse,
        "section": section,
        "example": example,
        "restart": restart,
    }
    if callable(default):
        return field(default_factory=default, metadata=facts)
    value = parse(default) if parse and default is not None else default
    return field(default_factory=lambda: value, metadata=facts)


def _door(name: str, purpose: str, example: str) -> Any:
    """Describe the setting `name`, which opens the door of that name."""
    return _setting(
        None,
        f"{purpose} HOST:PORT or unix:PATH. Only trusted_networks may connect.",
        written=str,
        parse=lambda text: Endpoint.parse_door(text, name),
        example=example,
        restart=True,
    )


def _listen(text: str) -> Endpoint | None:
    return None if text.lower() == "off" else Endpoint.parse(text, "smtp", "lmtp")


def _home_data_dir() -> Path:
    named = os.environ.get("XDG_DATA_HOME", "")
    return Path(named if named.strip() else os.path.expanduser("~/.local/share"), "nbfilter")


def _redis_url(text: str) -> str:
    if not text:
        raise ValueError("the URL is empty: give one, or leave the setting out")
    return text


def _networks(texts: list[str]) -> tuple[Network, ...]:
    return tuple(ipaddress.ip_network(re.sub(r"[][ ]", "", text), strict=False) for text in texts)


def _domain(text: str) -> str:
    domain = text.strip().lower().removeprefix("@").removesuffix(".")
    if not _DOMAIN.fullmatch(domain):
        raise ValueError(f"{text!r} is not a domain name")
    return domain


def _hostname(text: str) -> str:
    return _domain(text).encode("idna").decode()


def _authserv_id(text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    if not re.fullmatch(r'[^\s;()"]+', name):
        raise ValueError(f"{text!r} is not the name that starts an Authentication-Results header")
    return name


def _resolver(text: str) -> Endpoint:
    try:
        endpoint = Endpoint.parse(text.strip(), "dns")
    except ValueError:
        endpoint = Endpoint("dns")
    if not endpoint.port:
        raise ValueError(f"expected HOST:PORT, such as 127.0.0.1:53 or [::1]:53, not {text!r}")
    return endpoint


def _subject_tag(text: str) -> str:
    if not re.fullmatch(r"[ -~]{0,40}", text) or "=?" in text:
        raise ValueError("expected at most 40 printable ASCII characters")
    return text.strip()


def _aliases(table: dict[str, str]) -> dict[str, str]:
    return {alias.strip().casefold(): user.strip().lower() for alias, user in table.items()}


@dataclass(frozen=True, slots=True)
class Settings:
    listen: Endpoint | None = _setting(
        "127.0.0.1:10025",
        "Where the proxy takes mail: HOST:PORT, lmtp://HOST:PORT, smtp+unix:PATH or "
        'lmtp+unix:PATH. "off" turns the proxy off.',
        written=str,
        parse=_listen,
        section="The mail path",
        restart=True,
    )
    next_hop: Endpoint | None = _setting(
        None,
        "The server to which the proxy passes mail: smtp://HOST:PORT, lmtp://HOST:PORT, "
        "smtp+unix:PATH, "
        "lmtp+unix:PATH or maildir:PATH. A config file must name one, unless the proxy is off. "
        "With no config file, mail goes to a Maildir in data_dir.",
        written=str,
        parse=lambda text: Endpoint.parse(text, "smtp", "lmtp", "maildir"),
        example="smtp://127.0.0.1:10026",
        restart=True,
    )
    spamd: Endpoint | None = _door(
        "spamd", "Where to answer as SpamAssassin's spamd does.", "127.0.0.1:7830"
    )
    spamd_tell: bool = _setting(
        False,
        "Accept reports through spamd's TELL command (spamc -L). Every client of the spamd door "
        "can then report in any user's name.",
    )
    rspamd: Endpoint | None = _door(
        "rspamd", "Where to answer as Rspamd does over HTTP.", "127.0.0.1:8726"
    )
    milter: Endpoint | None = _door(
        "milter", "Where to serve the milter protocol, for Postfix or Sendmail.", "127.0.0.1:10027"
    )
    hostname: str = _setting(
        socket.gethostname,
        "Our name in greetings and Received headers. Default: this machine's.",
        parse=_hostname,
        example="mx.example.org",
    )
    workers: Annotated[int, Meta(ge=1, le=256)] = _setting(
        1, "Processes that filter mail. Each can use one core.", restart=True
    )

    spam_at: Probability = _setting(
        0.9, "Tag mail as spam from this probability up.", section="Verdicts"
    )
    unsure_at: Probability = _setting(0.5, "Call mail unsure above this probability.")
    reject_at: Probability | None = _setting(
        None,
        "Reject spam from this probability up, once the model has 200 spam and 200 ham. "
        "Unset: only tag. Leave it unset behind a queue, where a rejection becomes a bounce.",
        example=0.999,
    )
    subject_tag: str = _setting(
        "",
        "Put this before the subject of spam. It breaks the sender's DKIM signature.",
        parse=_subject_tag,
        example="[SPAM]",
    )
    defer_unscored: bool = _setting(
        False, "While Redis is unavailable, answer 451 instead of letting mail through unscored."
    )
    shadow: bool = _setting(
        False,
        "Shadow mode, for trying nbfilter beside another filter. It adds only X-NBFilter, leaves "
        "the other filter's headers alone, and never rejects, defers or changes a subject.",
    )
    scorer: Literal["weighted", "textbook"] = _setting(
        "weighted",
        "How to score: weighted, or textbook for plain Naive Bayes. Both use the same model.",
    )
    verify_senders: bool = _setting(
        False,
        "Check DKIM, SPF and DMARC ourselves, and add an Authentication-Results header. No such "
        "header in a message is then believed.",
    )
    resolver: Endpoint | None = _setting(
        None,
        "The DNS server for verify_senders, as HOST:PORT. Unset: those in /etc/resolv.conf.",
        written=str,
        parse=_resolver,
        example="127.0.0.1:53",
    )
    authserv_ids: tuple[str, ...] = _setting(
        [],
        "The names that your own servers give themselves in Authentication-Results headers. "
        "Only their SPF, DKIM, DMARC and ARC results are believed. Empty: none are.",
        written=list[str],
        parse=lambda texts: tuple(map(_authserv_id, texts)),
        example=["mx.example.org"],
    )
    correspondent_days: Annotated[float, Meta(ge=0, le=3650)] = _setting(
        90,
        "After a user has written to someone, let that person's replies through for this many "
        "days. 0 turns this off.",
    )

    brake: Literal["off", "defer", "hold"] = _setting(
        "off",
        "Score the mail of users who logged in, and stop a login that passes a limit until you "
        "release it: off, defer or hold. Only the milter can hold mail, and other doors defer it.",
        section="Outgoing mail",
    )
    brake_spams: Count = _setting(
        50,
        "How many spams a login may send in an hour. Each recipient of a spam counts as a fifth of "
        "one. From a probability of 0.99, a message counts at least one for each of its first 10 "
        "recipients.",
    )
    brake_recipients: Count = _setting(500, "How many recipients a login may write to in an hour.")

    data_dir: Path = _setting(
        _home_data_dir,
        "The data folder, which holds the generated tokens and the private Redis. "
        "Default: ~/.local/share/nbfilter.",
        section="Storage",
        example="/var/lib/nbfilter",
        restart=True,
    )
    redis: str | None = _setting(
        None,
        "A Redis that you run: redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss:// for TLS, "
        "unix://PATH, redis+sentinel://HOST:PORT,HOST:PORT/SERVICE or redis+cluster://HOST:PORT. "
        "Unset: a private redis-server in data_dir.",
        parse=_redis_url,
        example="redis://127.0.0.1:6379/0",
        restart=True,
    )
    score_from_replicas: bool = _setting(
        False,
        "With Sentinel or Cluster, read counts from replicas. Reports then take effect after "
        "the replication lag.",
        restart=True,
    )
    max_model_bytes: Annotated[int, Meta(ge=MIB)] = _setting(
        512 * MIB,
        "How much memory in Redis the models and receipts may take. Beyond that, the oldest and "
        "rarest parts are pruned.",
    )
    history_size: Annotated[int, Meta(ge=0, le=1_000_000)] = _setting(
        50_000,
        "How many recent messages can be searched and explained. No bodies are kept, and each "
        "message takes about 1 kB in Redis. 0 turns the history off.",
    )
    history_days: Annotated[float, Meta(gt=0, le=365)] = _setting(
        7, "How long history is kept, and how long a message can be reported by its id."
    )
    retract_after_reports: Annotated[int, Meta(ge=0, le=1000)] = _setting(
        0,
        "Move a wave's unread copies to Junk once the operator, or this many users, have reported "
        "it. This needs the unit nbfilter-retract. 0 turns it off.",
    )

    http: Endpoint = _setting(
        "127.0.0.1:8725",
        "Where the HTTP API and the console listen.",
        written=str,
        parse=lambda text: Endpoint.parse(text, "http"),
        section="Reports and users",
        restart=True,
    )
    token: str | None = _setting(
        None, "The operator's token itself. Prefer token_file.", example="a-long-random-string"
    )
    token_file: Path | None = _setting(
        None,
        "File with the operator's token, which may do everything. Unset: generated, as "
        "data_dir/token.",
        example="/etc/nbfilter/token",
    )
    report_token_file: Path | None = _setting(
        None,
        "File with the token that may only report for a named user. Unset: generated, as "
        "data_dir/report-token.",
        example="/etc/nbfilter/report-token",
    )
    classify_token_file: Path | None = _setting(
        None,
        "File with a token that may only classify. Unset: there is no such token.",
        example="/etc/nbfilter/classify-token",
    )
    user_daily_lessons: Annotated[int, Meta(ge=0)] = _setting(
        30,
        "How many of one user's reports a day may teach the site's model. Further reports teach "
        "only that user's personal model.",
    )
    login_domain: str | None = _setting(
        None,
        "The domain to add to user names that have none, such as many IMAP logins.",
        parse=_domain,
        example="example.org",
    )
    aliases: dict[str, str] = _setting(
        {},
        "Addresses, or whole @domains, that belong to another user, and so share that user's "
        "personal model and rules.",
        parse=_aliases,
        example={"sales@example.org": "owner@example.org", "@example.net": "@example.org"},
    )
    aliases_file: Path | None = _setting(
        None,
        "The text file of your mail server's aliases, in the format of Postfix's virtual. Changes "
        "to it are noticed without a reload.",
        example="/etc/postfix/virtual",
    )

    trusted_networks: tuple[Network, ...] = _setting(
        ["127.0.0.0/8", "::1/128"],
        "Clients that may send to any address through the proxy, use XFORWARD, and use the "
        "milter, spamd and rspamd doors. Clients on a unix socket are trusted too.",
        written=list[str],
        parse=_networks,
        section="Who may send",
    )
    domains: tuple[str, ...] = _setting(
        [],
        "Domains that any client may send to. A leading dot stands for the subdomains.",
        written=list[str],
        parse=lambda texts: tuple(map(_domain, texts)),
        example=["example.org", ".example.org"],
    )
    proxy_networks: tuple[Network, ...] = _setting(
        [],
        "Load balancers in front of the proxy. They must send a PROXY header, and nbfilter then "
        "checks the client that it names.",
        written=list[str],
        parse=_networks,
        example=["192.0.2.10/32"],
    )
    tls_cert_file: Path | None = _setting(
        None, "Offer STARTTLS with this PEM certificate chain.", example="/etc/nbfilter/cert.pem"
    )
    tls_key_file: Path | None = _setting(
        None, "Its key, unless tls_cert_file holds that too.", example="/etc/nbfilter/key.pem"
    )
    next_hop_tls: bool = _setting(
        False, "Require STARTTLS from the next hop, with a valid certificate for its name."
    )
    next_hop_ca_file: Path | None = _setting(
        None,
        "Trust these PEM certificates for the next hop, instead of the system's.",
        example="/etc/nbfilter/ca.pem",
    )

    max_message_bytes: Count = _setting(
        64 * MIB,
        "The largest message or HTTP body. Keep it above your mail server's own limit.",
        section="Limits, for each worker",
    )
    max_held_bytes: Count = _setting(
        256 * MIB,
        "How many bytes of messages and HTTP bodies a worker may hold at once. Beyond that, "
        "large ones are deferred, or pass unchecked at the milter, spamd and rspamd doors. "
        "Allow a worker three times this much memory.",
    )
    max_recipients: Count = _setting(1000, "The most recipients of one message.")
    max_connections: Count = _setting(
        1000, "The most open connections to the proxy, and to each other door."
    )
    max_connections_per_client: Count = _setting(
        20, "The most open connections from one address outside trusted_networks."
    )
    client_timeout_seconds: Seconds = _setting(300, "How long a client may keep us waiting.")
    next_hop_timeout_seconds: Seconds | None = _setting(
        None,
        "How long the next hop may take over each step: its greeting, a command, a block of data "
        "or a final reply. Unset: the 2 to 10 minutes of RFC 5321, or until the client gives up.",
        example=60,
    )

    log_format: Literal["logfmt", "json"] = _setting(
        "logfmt", "The format of log lines: logfmt or json.", section="Logs", restart=True
    )
    summary_seconds: Seconds = _setting(600, "How often to log a summary line.")

    @property
    def listens_for_lmtp(self) -> bool:
        return self.listen is not None and self.listen.protocol == "lmtp"

    @property
    def knows_senders(self) -> bool:
        """Whether any sender can be verified, by us or by a server whose results we believe."""
        return self.verify_senders or bool(self.authserv_ids)

    def other_doors(self) -> dict[str, Endpoint]:
        """The doors that are set besides the proxy and the API, by name."""
        doors = {"spamd": self.spamd, "rspamd": self.rspamd, "milter": self.milter}
        return {name: endpoint for name, endpoint in doors.items() if endpoint}
