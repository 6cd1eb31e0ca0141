"""Who a client is and where it may send. The next hop trusts our address, so we must check."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from nbfilter.doors.smtp.envelope import xtext
from nbfilter.mail.parse.headers import first, split_fields
from nbfilter.settings.endpoints import Address, ip_address, within
from nbfilter.settings.schema import Settings
from nbfilter.verifying.client import Client

_UNAVAILABLE = ("[UNAVAILABLE]", "[TEMPUNAVAIL]", "")
# A next hop may take these as a route to another domain: user%other@ours, other!user@ours.
_ROUTING = re.compile(r"[@%!]")
# Postfix's Received header with smtpd_sasl_authenticated_header. A client's own words in it, such
# as the name in its certificate, cannot start a line.
_WITH_LOGIN = re.compile(
    r"\n\t\(Authenticated sender: (?P<login>[^\r\n]+)\)\r?\n"
    r"\tby \S+ \([^()]*\) with (?:E|UTF8)SMTPS?A\b(?: id (?P<queue_id>\w+))?"
)


def is_this_machine(client: Address, ours: Address) -> bool:
    """Whether `client` is an address of this machine, given that it connected to `ours`."""
    return client == ours or (ours.is_loopback and not client.is_loopback)


@dataclass(slots=True)
class SmtpClient:
    address: Address | None
    """None on a unix socket."""
    trusted: bool
    on_this_machine: bool = False
    helo: str = ""
    protocol: str = "SMTP"
    """As in a Received header (RFC 3848)."""
    forwarded: dict[str, str] = field(default_factory=dict)
    """What XFORWARD said about the next transaction."""
    told_helo: str = ""
    """What XCLIENT said, which outlasts the greeting that must follow it."""

    @classmethod
    def at(cls, address: Address | None, settings: Settings) -> "SmtpClient":
        return cls(address, address is None or within(address, settings.trusted_networks))

    def told(self, name: str) -> str | None:
        value = self.forwarded.get(name, "")
        return None if value.upper() in _UNAVAILABLE else value

    @property
    def origin(self) -> str:
        """The address of whoever sent the mail to this site, as far as we know."""
        return self.told("ADDR") or str(self.address or "local")

    def login_in(self, raw: bytes) -> str | None:
        """XFORWARD has no word for a login, but Postfix can name it in its Received header.

        After the queue, header_checks may have removed that and left one that a sender wrote, so
        it must bear the queue id. Mail at delivery is its recipient's, whoever sent it.
        """
        if not self.told("ADDR") or self.protocol.startswith("LMTP"):
            return None
        received = first(split_fields(raw)[0], "received")
        found = _WITH_LOGIN.search(received.decode(errors="replace"))
        return found["login"] if found and found["queue_id"] == self.told("IDENT") else None

    def after_xclient(self, attributes: dict[str, str], settings: Settings) -> "SmtpClient":
        """The client whose place this one takes, with only that one's rights. Raises ValueError."""
        address = self.address
        if "ADDR" in attributes:
            address = ip_address(attributes["ADDR"].upper().removeprefix("IPV6:"))
        client, helo = SmtpClient.at(address, settings), attributes.get("HELO", self.told_helo)
        client.told_helo = "" if helo.upper() in _UNAVAILABLE else helo
        return client

    def for_spf(self, mail_from: str) -> Client | None:
        """None for mail that began at this site, or if our own server did not say where it did."""
        if address := self.told("ADDR"):
            original = Client(address, self.told("HELO") or "", mail_from, may_be_user=True)
            return None if (self.told("SOURCE") or "").upper() == "LOCAL" else original
        is_ours = self.trusted or self.has_queued
        return None if is_ours else Client(str(self.address), self.helo, mail_from)

    @property
    def literal(self) -> str:
        """The address as SMTP writes it between brackets."""
        if self.address is None:
            return "127.0.0.1"
        return f"IPv6:{self.address}" if self.address.version == 6 else str(self.address)

    @property
    def has_queued(self) -> bool:
        """Whether the client has accepted the mail already, so that our refusal would bounce it."""
        return self.protocol.startswith("LMTP") or self.told("IDENT") is not None

    def seems_our_own(self, settings: Settings) -> bool:
        """Whether an untrusted client is likely the site's own MTA, which the settings left out.

        Strangers come only to a site that has domains, from elsewhere, and never with LMTP.
        """
        return self.on_this_machine or not settings.domains or settings.listens_for_lmtp

    def xforward(self) -> dict[str, str]:
        """What to tell the next hop about the original client."""
        if self.forwarded or self.address is None:
            return self.forwarded
        return {
            "ADDR": self.literal,
            "HELO": xtext(self.helo),
            "SOURCE": "LOCAL" if self.trusted else "REMOTE",
        }


def _ascii_domain(domain: str) -> str:
    try:
        return domain.encode("idna").decode().lower()
    except UnicodeError:
        return ""


def is_ours(recipient: str, domains: Iterable[str]) -> bool:
    """Whether mail for `recipient` ends at this site."""
    local, at, domain = recipient.rpartition("@")
    if not at:
        return recipient.lower() == "postmaster"  # RFC 5321 section 4.5.1
    domain = _ascii_domain(domain.removesuffix("."))
    if _ROUTING.search(local) or not re.fullmatch(r"[a-z0-9_.-]+", domain):
        return False
    return any(
        domain.endswith("." + _ascii_domain(ours[1:]))
        if ours.startswith(".")
        else domain == _ascii_domain(ours)
        for ours in domains
    )
