"""What the daemon needs beyond plain settings: tokens, certificates and proof that it is safe.

All of it is read before any of it is used, so a bad file raises SettingsError and changes nothing.
"""

import ipaddress
import os
import secrets
import ssl
from dataclasses import dataclass, fields, replace
from pathlib import Path

from nbfilter.errors import SettingsError
from nbfilter.settings.endpoints import Endpoint, Network
from nbfilter.settings.load import SettingSources
from nbfilter.settings.schema import Settings

_TOKEN_BYTES = 32
# The widest public network that one organisation can plausibly vouch for, by IP version.
_WIDEST_PUBLIC_PREFIX = {4: 16, 6: 32}
_NOT_PUBLIC = [
    ipaddress.ip_network(text)
    for text in ("10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 fc00::/7 fe80::/10").split()
]


def _holds_strangers(network: Network) -> bool:
    return network.prefixlen < _WIDEST_PUBLIC_PREFIX[network.version] and not any(
        network.network_address in own and network.prefixlen >= own.prefixlen for own in _NOT_PUBLIC
    )


def check_exposure(settings: Settings, listen: Endpoint | None) -> None:
    """Refuse settings under which strangers could use the next hop's trust in us."""
    for name in ("trusted_networks", "proxy_networks"):
        for network in filter(_holds_strangers, getattr(settings, name)):
            raise SettingsError(
                f"{name} holds {network}, which would make an open relay: list only your own "
                "machines, and name the domains that you take mail for in domains"
            )
    trusts_others = any(not network.is_loopback for network in settings.trusted_networks)
    if listen and not (listen.is_local or settings.domains or trusts_others):
        raise SettingsError(
            f"listen is {listen}, open to other machines: so as not to be an open relay, set "
            "domains (what you take mail for) or trusted_networks (your own mail servers)"
        )


def next_hop_of(settings: Settings, sources: SettingSources) -> Endpoint:
    """Where the proxy sends mail: next_hop, or with no config file a Maildir."""
    hop, listen = settings.next_hop, settings.listen
    if hop is None:
        if sources.file and listen:
            raise SettingsError(f"next_hop is not set in {sources.file}: say where mail goes")
        return Endpoint("maildir", path=str(settings.data_dir / "Maildir"))
    if listen is None:
        return hop
    same_host = hop.host == listen.host or (hop.is_local and listen.host in ("0.0.0.0", "::"))
    if same_host and (hop.port, hop.path) == (listen.port, listen.path):
        raise SettingsError(f"next_hop {hop} is our own listen address: mail would loop")
    return hop


def token_files(settings: Settings) -> dict[str, Path]:
    """The file behind each token that comes from one, by the setting that names it."""
    files = {"report_token_file": settings.report_token_file or settings.data_dir / "report-token"}
    if not settings.token:
        files["token_file"] = settings.token_file or settings.data_dir / "token"
    if settings.classify_token_file:
        files["classify_token_file"] = settings.classify_token_file
    return files


def read_token(settings: Settings, name: str) -> str:
    """The token of the setting `name`. If that is unset, its file is made when first needed."""
    path = token_files(settings)[name]
    try:
        if getattr(settings, name) is None and not path.exists():
            settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.touch(0o600)
            # In hex, since `rspamc -P` refuses a token that starts with a dash.
            draft.write_text(secrets.token_hex(_TOKEN_BYTES) + "\n")
            draft.rename(path)
        words = path.read_text(encoding="utf-8-sig").split()
    except OSError as error:
        raise SettingsError(f"{name}: cannot use {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{name}: {path} is not UTF-8 text") from error
    if len(words) != 1:
        raise SettingsError(f"{name}: {path} must hold one token and nothing else")
    return words[0]


def server_tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password="")
    except OSError as error:
        raise SettingsError(
            f"tls_cert_file: cannot load {settings.tls_cert_file} and its key: {error.strerror}"
        ) from error
    return context


def next_hop_tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.next_hop_tls:
        return None
    try:
        return ssl.create_default_context(cafile=settings.next_hop_ca_file)
    except OSError as error:
        raise SettingsError(
            f"next_hop_ca_file: cannot load {settings.next_hop_ca_file}: {error.strerror}"
        ) from error


@dataclass(slots=True)
class Configuration:
    """The daemon's current configuration. Holders see a reload, since it changes in place."""

    settings: Settings
    next_hop: Endpoint
    operator_token: str
    report_token: str
    server_tls: ssl.SSLContext | None
    next_hop_tls: ssl.SSLContext | None
    classify_token: str | None = None
    config_file: Path | None = None

    @classmethod
    def of(cls, settings: Settings, sources: SettingSources) -> "Configuration":
        check_exposure(settings, settings.listen)
        configuration = cls(
            settings,
            next_hop_of(settings, sources),
            settings.token or read_token(settings, "token_file"),
            read_token(settings, "report_token_file"),
            server_tls(settings),
            next_hop_tls(settings),
            read_token(settings, "classify_token_file") if settings.classify_token_file else None,
            sources.file,
        )
        if configuration.operator_token == configuration.report_token:
            raise SettingsError("the operator's token and the report token must differ")
        if configuration.classify_token in (
            configuration.operator_token,
            configuration.report_token,
        ):
            raise SettingsError("the token in classify_token_file must differ from the other two")
        return configuration

    def reload(self, sources: SettingSources) -> list[str]:
        """Read everything again. Returns the changed settings that must wait for a restart."""
        wanted = sources.load()
        fixed = {
            setting.name: getattr(self.settings, setting.name)
            for setting in fields(Settings)
            if setting.metadata["restart"]
        }
        fresh = Configuration.of(replace(wanted, **fixed), sources)
        for part in fields(self):
            setattr(self, part.name, getattr(fresh, part.name))
        return [name for name, value in fixed.items() if getattr(wanted, name) != value]
