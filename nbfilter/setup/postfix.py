"""How Postfix takes mail in and delivers it, and the settings that connect nbfilter.

A key is a name in main.cf, or SERVICE/TYPE/NAME for an option in master.cf. Raises NotUnderstood
and StepFailed.
"""

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nbfilter.settings.endpoints import Endpoint
from nbfilter.setup.changes import NotUnderstood, Place, Value, attempt, run, succeeds

FILTERS = re.compile(r"rspamd|spamass|spamc|spamd|spampd|amavis|mimedefang|:11332\b", re.I)
LMTP_SOCKET = "private/nbfilter-dovecot"
PEOPLE_UIDS = range(1000, 60000)
"""Accounts of people, as opposed to those of programs."""

_MILTERS = "smtpd_milters"
_WHILE_DOWN = "default_action=accept,connect_timeout=5s,command_timeout=5s,content_timeout=20s"
_ITEM = re.compile(r"(?:\$?\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}|[^\s,{}])+")
_INET = re.compile(r"inet:([^\s,}]+)")
_TEXT_TABLE = re.compile(r"(?:proxy:)?(?:hash|btree|lmdb|cdb|dbm|texthash):(/.+)")
_SUBMISSION_PORTS = ("submission", "submissions", "smtps", "587", "465")
_DOVECOT_LDA = re.compile(r"dovecot-lda|dovecot/deliver")


def items(value: str) -> list[str]:
    """Of a list, in which braces hold an item together."""
    return _ITEM.findall(value)


def _without_spaces(value: str) -> str:
    """`postconf` writes none into master.cf."""
    tight = (re.sub(r"(?<=[={])\s+|\s+(?=[=}])", "", item) for item in items(value))
    return re.sub(r"[\s,]+", ",", ",".join(tight))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.strip("[]") == "localhost"


def _leads_to(item: str, door: Endpoint) -> bool:
    """Whether a list of milters or a transport names this address."""
    if door.path:
        return Path(door.path).name in re.split(r"[/:\s,}]", item)
    hosts = re.findall(rf"(\[[^]]+\]|[\w.-]+):{door.port}\b", item)
    return any(_is_loopback(host) or host.strip("[]") == door.host for host in hosts)


class Service(NamedTuple):
    """An entry of master.cf."""

    name: str
    """With its type, as in smtp/inet."""
    command: str

    @property
    def host(self) -> str:
        return self.name.rpartition("/")[0].rpartition(":")[0].strip("[]")

    @property
    def port(self) -> str:
        return self.name.rpartition("/")[0].rpartition(":")[2]

    @property
    def program(self) -> str:
        return self.command.split()[0]


class Delivery(NamedTuple):
    """How mail gets into the mailboxes."""

    setting: str
    """The one that says so, with its value."""
    protocol: str | None
    """Dovecot's name for the way, lmtp or lda. None if it is neither."""
    address: str = ""
    """For LMTP on this machine: a socket's path, or a port."""


class Postfix(Place):
    name = "postfix"

    def __init__(self, folder: Path | None = None) -> None:
        self._where: list[str | Path] = ["-c", folder] if folder else []
        self._listings: dict[str, dict[str, str]] = {}

    def _listed(self, flags: str) -> dict[str, str]:
        """Postfix waits for a file that has just changed, so we ask as seldom as we can."""
        if flags not in self._listings:
            lines = run("postconf", *self._where, flags).splitlines()
            pairs = (line.partition("=") for line in lines)
            self._listings[flags] = {key.strip(): value.strip() for key, _, value in pairs}
        return self._listings[flags]

    def read(self, key: str) -> str | None:
        return self._listed("-P" if "/" in key else "-n").get(key)

    def write(self, values: Mapping[str, Value]) -> None:
        batches: dict[str, list[str]] = {}
        for key, value in values.items():
            flags = ("-P" if "/" in key else "-") + ("X" if value is None else "e")
            text = _without_spaces(str(value)) if "/" in key else value
            batches.setdefault(flags, []).append(key if value is None else f"{key}={text}")
        self._listings.clear()
        for flags, arguments in batches.items():
            run("postconf", *self._where, flags, *arguments)

    def check(self) -> None:
        run("postfix", *self._where, "check")

    def put_in_force(self) -> None:
        self.check()
        if self.is_running():
            run("postfix", *self._where, "reload")

    def without_ours(self, key: str, now: Value, before: Value, ours: Value) -> Value:
        """Our milter is known by its address, since the postmaster may have given it options."""
        is_way_back = "/" in key and before is None
        if is_way_back or not (key.endswith(_MILTERS) and isinstance(now, str)):
            return now
        added = set(_INET.findall(str(ours))) - set(_INET.findall(str(before)))
        doors = [Endpoint.parse(address, "milter") for address in added]
        kept = [each for each in items(now) if not any(_leads_to(each, door) for door in doors)]
        return now if kept == items(now) else ", ".join(kept)

    def is_running(self) -> bool:
        return succeeds("postfix", *self._where, "status")

    def value(self, name: str, service: Service | None = None) -> str:
        """What is in force, with each $name filled in."""
        own = self._listed("-Px").get(f"{service.name}/{name}") if service else None
        return self._listed("-x").get(name, "") if own is None else own

    @cached_property
    def services(self) -> list[Service]:
        rows = (line.split(None, 7) for line in run("postconf", *self._where, "-M").splitlines())
        return [Service(f"{name}/{kind}", command) for name, kind, *_, command in rows]

    def _on_port_25(self) -> list[Service]:
        found = [each for each in self.services if each.name.endswith("/inet")]
        return [each for each in found if each.port in ("smtp", "25")]

    def _smtp_servers(self) -> list[Service]:
        return [each for each in self.services if each.program == "smtpd"]

    def fronts(self) -> list[Service]:
        """The SMTP servers that take strangers' mail, by themselves or behind postscreen."""
        port_25 = self._on_port_25()
        screened = [each for each in port_25 if each.program == "postscreen"]
        behind = [f"{self.value('smtpd_service_name', each)}/pass" for each in screened]
        return [each for each in self._smtp_servers() if each in port_25 or each.name in behind]

    def smtp_host(self) -> str:
        """Where port 25 is open."""
        host = self._on_port_25()[0].host or items(self.value("inet_interfaces"))[0]
        return "localhost" if host in ("all", "loopback-only", "0.0.0.0") else host.strip("[]")

    def check_placement(self, proxy: Endpoint | None) -> None:
        """Raises NotUnderstood unless a milter would be the one way through nbfilter."""
        routes = "content_filter smtpd_proxy_filter virtual_transport mailbox_transport".split()
        for name in routes if proxy else ():
            for value in {self.value(name, each) for each in self.services}:
                if proxy and _leads_to(value, proxy):
                    cause = f"Postfix already uses nbfilter's proxy ({name} = {value})"
                    raise NotUnderstood(cause, "other-servers.md#remove-the-proxy")
        if not self.fronts():
            raise NotUnderstood("Postfix takes no mail on port 25")
        for front in self.fronts():
            for name in "smtpd_proxy_filter", "smtpd_milter_maps":
                if self.value(name, front):
                    raise NotUnderstood(f"Postfix has {name}, which can keep mail from a milter")
            if "no_milters" in self.value("receive_override_options", front):
                raise NotUnderstood("Postfix has no_milters in receive_override_options")

    def _delivery_by(self, name: str) -> Delivery:
        setting = f"{name} = {self.value(name)}"
        transport, _, hop = self.value(name).partition(":")
        service = next((each for each in self.services if each.name == f"{transport}/unix"), None)
        command = self.value(name) if name == "mailbox_command" else service and service.command
        if _DOVECOT_LDA.search(command or ""):
            return Delivery(setting, "lda")
        if not (service and service.program == "lmtp"):
            return Delivery(setting, None)
        if hop.startswith("unix:"):
            path = Path(self.value("queue_directory"), hop.removeprefix("unix:"))
            return Delivery(setting, "lmtp", str(path))
        host, port = re.findall(r"^(?:inet:)?(\[.*\]|[^:]*):?(.*)", hop)[0]
        is_here = _is_loopback(host) or host.strip("[]") in ("", self.value("myhostname"))
        return Delivery(setting, "lmtp", (port or self.value("lmtp_tcp_port")) * is_here)

    def deliveries(self) -> list[Delivery]:
        """One for each class of domains. None for local mail that Postfix itself stores."""
        names = ["virtual_transport"] if self.value("virtual_mailbox_domains") else []
        if not self.value("local_transport").startswith("local:"):
            names += ["local_transport"] if self.value("local_transport") != "local" else []
        names += [name for name in ("mailbox_transport", "mailbox_command") if self.value(name)][:1]
        relayed = self._delivery_by("relay_transport")
        is_ours = self.value("relay_domains") and relayed.protocol
        return [*map(self._delivery_by, names), *([relayed] if is_ours else [])]

    def own_inbox(self, user: str, home: str) -> Path:
        """Where Postfix itself stores a local user's mail."""
        if in_home := self.value("home_mailbox"):
            return Path(home, in_home)
        return Path(self.value("mail_spool_directory"), user)

    def delivery_through_dovecot(self, but_for: Sequence[str]) -> dict[str, Value]:
        """Dovecot would bounce the mail of root and of programs, so they keep Postfix's way.

        It would also bounce mail that needs SMTPUTF8, so Postfix must no longer ask for that.
        """
        for name in "mailbox_transport_maps", "mailbox_command_maps":
            if self.value(name) and LMTP_SOCKET not in self.value(name):
                raise NotUnderstood(f"Postfix chooses the way of delivery by {name}")
        people = "[^:]*:[^:]*:([1-9][0-9]{3}|[1-5][0-9]{4}):"  # PEOPLE_UIDS, in /etc/passwd
        rules = [f"/^{people}/ lmtp:unix:{LMTP_SOCKET}"]
        if but_for:
            rules = [f"if !/^({'|'.join(but_for).replace('$', '.')}):/", *rules, "endif"]
        table = ", ".join(f"{{{rule}}}" for rule in rules)
        return {
            "mailbox_transport_maps": f"pipemap:{{unix:passwd.byname, regexp:{{{table}}}}}",
            "smtputf8_enable": "no",
        }

    def text_tables(self, name: str) -> list[Path]:
        """The files from which a setting's tables are made."""
        found = (_TEXT_TABLE.fullmatch(each) for each in items(self.value(name)))
        return [Path(each[1]) for each in found if each and Path(each[1]).is_file()]

    def domains(self, name: str) -> list[str]:
        """Those of a setting that it names itself or in a text file, the site's main one first."""
        found = items(self.value(name))
        for file in [*self.text_tables(name), *(Path(each) for each in found if each[0] == "/")]:
            text = file.read_text(errors="replace") if file.is_file() else ""
            found += re.findall(r"(?m)^[^\s#]+", text)
        names = [each.lower() for each in found if re.fullmatch(r"[\w-]+(\.[\w-]+)+", each)]
        origin = self.value("myorigin")
        if origin.startswith("/") and Path(origin).is_file():  # as Debian has it
            origin = Path(origin).read_text(errors="replace").strip()
        own = self.value("mydomain"), origin.partition(".")[2], origin
        main = [each for each in own if each in names]
        return [each for each in dict.fromkeys(main + names) if not each.startswith("localhost.")]

    def forwards(self, address: str, is_local: bool) -> bool:
        """Whether an alias may send this address's mail elsewhere."""
        local, _, domain = address.partition("@")

        def found(name: str, key: str) -> str:
            if not (tables := items(self.value(name))):
                return ""
            return attempt("postmap", *self._where, "-q", key, *tables).stdout.strip()

        keys = [address, *[local] * is_local, f"@{domain}"]
        virtual = next(filter(None, (found("virtual_alias_maps", key) for key in keys)), address)
        return virtual not in (address, local) or (is_local and bool(found("alias_maps", local)))

    def delete_queued(self, queue_id: str) -> None:
        attempt("postsuper", *self._where, "-d", queue_id)

    def milters(self) -> list[str]:
        found = (each for front in self.fronts() for each in items(self.value(_MILTERS, front)))
        return list(dict.fromkeys(found))

    def content_filters(self) -> list[str]:
        return sorted({self.value("content_filter", each) for each in self.fronts()} - {""})

    def has_milter(self, door: Endpoint) -> bool:
        return any(_leads_to(each, door) for each in self.milters())

    def _milter_entry(self, door: Endpoint, shadow: bool) -> str:
        if door.path:
            raise NotUnderstood(f"nbfilter's milter is {door}, which Postfix's chroot may hide")
        host = "127.0.0.1" if door.host in ("0.0.0.0", "::") else door.host
        parts = [f"inet:[{host}]:{door.port}" if ":" in host else f"inet:{host}:{door.port}"]
        parts += ["protocol=6"] * (self.value("milter_protocol") != "6") + [_WHILE_DOWN] * shadow
        return f"{{{','.join(parts)}}}" if parts[1:] else parts[0]

    def _ways_back(self) -> Iterator[Service]:
        """The SMTP servers by which a content filter hands mail back."""
        for each in self._smtp_servers() if self.content_filters() else ():
            is_way_in = each in self.fronts() or each.port in _SUBMISSION_PORTS
            if not (is_way_in or self.value("content_filter", each)):
                yield each

    def _ways_in(self, door: Endpoint) -> Iterator[Service]:
        """Users' own mail shows whom they write to. A port without milters stays without."""
        yield from self.fronts()
        for each in self._smtp_servers():
            milters = self.value(_MILTERS, each)
            is_wanted = _leads_to(milters, door) or (milters and not self.has_milter(door))
            if each.port in _SUBMISSION_PORTS and is_wanted:
                yield each

    def with_milter(self, door: Endpoint, shadow: bool, renew: bool) -> dict[str, Value]:
        """The lists of milters with ours last. An entry that is there changes only to `renew`."""
        wanted: dict[str, Value] = {}
        for server in self._ways_in(door):
            own = f"{server.name}/{_MILTERS}"
            key = _MILTERS if self.read(own) is None else own
            written = self.read(key) or ""
            if not _leads_to(self.value(_MILTERS, server), door):
                written = f"{written}, {self._milter_entry(door, shadow)}".lstrip(", ")
            elif renew and not door.path:
                for old in (each for each in items(written) if _leads_to(each, door)):
                    written = written.replace(old, self._milter_entry(door, shadow))
            if written != (self.read(key) or ""):
                wanted[key] = _without_spaces(written) if key == own else written
        for back in self._ways_back() if _MILTERS in wanted else ():
            skips = "no_milters" in self.value("receive_override_options", back)
            if not skips and self.read(key := f"{back.name}/{_MILTERS}") is None:
                others = [each for each in items(self.value(_MILTERS)) if not _leads_to(each, door)]
                wanted[key] = _without_spaces(",".join(others))  # or we would see mail twice
        return wanted
