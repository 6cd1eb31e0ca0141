"""Look at this machine, and work out what connecting it takes. It changes nothing.

Raises NotUnderstood, and SettingsError if nbfilter's own settings are wrong.
"""

import grp
import json
import os
import pwd
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nbfilter.engine.alias_file import alias_file
from nbfilter.errors import SettingsError
from nbfilter.settings.configuration import token_files
from nbfilter.settings.endpoints import Endpoint
from nbfilter.settings.load import SYSTEM_FILE, SettingSources
from nbfilter.setup.changes import (
    Changes,
    File,
    NotUnderstood,
    Place,
    SettingsFile,
    UnitFiles,
    Units,
    Value,
    succeeds,
)
from nbfilter.setup.dovecot import HOOK, Dovecot
from nbfilter.setup.postfix import FILTERS, LMTP_SOCKET, PEOPLE_UIDS, Postfix

_MILTER, _PROXY = "127.0.0.1:10027", "127.0.0.1:10025"
_PACKAGED_HOOK, _LOCAL_HOOK = Path("/usr/bin", HOOK), Path("/usr/local/bin", HOOK)
_HOOK_SETTING = re.compile(r"(?m)^(URL|TOKEN_FILE|SPOOL)=(.*)")
_SYNC_ENV = SYSTEM_FILE.with_name("sync.env")
_FILTER_UNITS = "rspamd spamd spamassassin spamass-milter spampd amavis amavisd mimedefang".split()
_HIDDEN_FROM_DAEMON = ("/home", "/root", "/tmp", "/var/tmp", "/var/backups")
_UNITS = {
    "nbfilter-sync.timer": "the nightly sync",
    "nbfilter-retract.service": "the retraction of waves",
    "nbfilter-report.timer": "the retries of reports",
    "nbfilter-backup.timer": "the nightly backup",
}
_WHY_SET = {
    "milter": "open the milter",
    "listen": "close the proxy, which Postfix does not use",
    "verify_senders": "check DKIM, SPF and DMARC",
    "login_domain": "know whose logins have no domain",
    "aliases": "treat your other domains alike",
    "aliases_file": "know your aliases",
    "shadow": "switch shadow mode",
}


class Machine(NamedTuple):
    """The places that `setup` changes, in that order. Each serves the ones after it."""

    settings: SettingsFile
    unit_files: UnitFiles
    dovecot: Dovecot
    postfix: Postfix
    units: Units

    @classmethod
    def this(cls) -> "Machine":
        return cls(SettingsFile(SYSTEM_FILE), UnitFiles(), Dovecot(), Postfix(), Units())


def check_programs() -> None:
    if not (SYSTEM_FILE.exists() and Path("/run/systemd/system").is_dir()):
        raise NotUnderstood("nbfilter is not installed as a service of systemd", "install.md")
    for server, program in ("Postfix", "postconf"), ("Dovecot", "doveconf"):
        if not shutil.which(program):
            raise NotUnderstood(f"there is no {server} on this machine", "other-servers.md")


def _daemon_can_read(path: Path) -> bool:
    as_daemon = ("setpriv", "--reuid=nbfilter", "--regid=nbfilter", "--init-groups")
    is_hidden = any(map(path.resolve().is_relative_to, _HIDDEN_FROM_DAEMON))
    return not is_hidden and succeeds(*as_daemon, "test", "-r", path)


def _listed(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _folders_of(paths: Iterable[str]) -> str:
    folders = {Path(path).parent for path in paths}
    return ", ".join(sorted(str(each) for each in folders if not folders & set(each.parents)))


class Plan:
    """`shadow` is what the postmaster asked for, if anything."""

    def __init__(
        self, machine: Machine, made: Changes, shipped: Mapping[str, Path], shadow: bool | None
    ) -> None:
        self.machine, self._made, self._shipped = machine, made, shipped
        self._postfix, self._dovecot = postfix, dovecot = machine.postfix, machine.dovecot
        self.settings = SettingSources(machine.settings.path, {}).load()
        self._door = self.settings.milter or Endpoint.parse(_MILTER, "milter")
        postfix.check_placement(self.settings.listen)
        self._deliveries = postfix.deliveries()
        self.stores_itself = not self._deliveries
        """Whether Postfix itself stores its local mail, and has no other."""
        dovecot.check(self.stores_itself or any(each.address for each in self._deliveries))
        self._check_delivery()
        if not postfix.is_running():
            raise NotUnderstood("Postfix is not running: systemctl start postfix")
        self._was_connected, self._asked_for_mode = (
            postfix.has_milter(self._door),
            shadow is not None,
        )
        is_beside_other = bool(self.other_filters) and not self._was_connected
        self.shadow = (self.settings.shadow or is_beside_other) if shadow is None else shadow
        self._edited: list[str] = []
        wanted: tuple[Mapping[str, Value], ...] = (
            self._settings(),
            self._unit_files(),
            self._dovecot_files(),
            self._postfix_settings(),
            dict.fromkeys(_UNITS, Units.ENABLED),
        )
        self.changes: dict[Place, dict[str, Value]] = {
            place: {key: value for key, value in values.items() if place.read(key) != value}
            for place, values in zip(machine, wanted, strict=True)
        }

    def _check_delivery(self) -> None:
        for each in self._deliveries:
            is_dovecots = each.protocol == "lda" or self._dovecot.takes_lmtp_at(each.address)
            is_needed = each is self._deliveries[0]  # beside virtual users, local mail is root's
            if is_needed and not is_dovecots:
                cause = f"Postfix does not deliver through this machine's Dovecot ({each.setting})"
                raise NotUnderstood(cause)
        if self.stores_itself and self._dovecot.is_connected_by_hand:
            raise NotUnderstood("Postfix does not deliver through Dovecot")
        for user in self._dovecot.users if self.stores_itself else ():
            ours, theirs = (
                self._postfix.own_inbox(user.name, user.home),
                self._dovecot.inbox_of(user),
            )
            if not user.is_system_account or ours.resolve() != theirs.resolve():
                raise NotUnderstood(
                    f"Postfix does not deliver through Dovecot, which looks for the mail of "
                    f"{user.name} in {theirs} and not in {ours}"
                )

    @cached_property
    def other_filters(self) -> list[str]:
        """A milter's address seldom says what it is, so we also ask systemd."""
        named = [*self._postfix.milters(), *(each.setting for each in self._deliveries)]
        running = [unit for unit in _FILTER_UNITS if succeeds("systemctl", "is-active", unit)]
        return [*running, *filter(FILTERS.search, named), *self._postfix.content_filters()]

    @cached_property
    def domains(self) -> list[str]:
        """Those with mailboxes."""
        of_users = [user.name.partition("@")[2].lower() for user in self._dovecot.users]
        is_virtual = self._postfix.value("virtual_mailbox_domains")
        named = self._postfix.domains("virtual_mailbox_domains" if is_virtual else "mydestination")
        return list(dict.fromkeys(filter(None, of_users if all(of_users) else named)))

    @cached_property
    def login_domain(self) -> str | None:
        if self.settings.login_domain or all("@" in user.name for user in self._dovecot.users):
            return self.settings.login_domain
        return self.domains[0] if self.domains else None

    @cached_property
    def _aliases_file(self) -> Path | None:
        for path in filter(_daemon_can_read, self._postfix.text_tables("virtual_alias_maps")):
            with suppress(SettingsError):
                alias_file(replace(self.settings, aliases_file=path))
                return path
        return None

    def _settings(self) -> dict[str, Value]:
        """What the postmaster has set stays, except for the mode."""
        found = {"milter": _MILTER, "login_domain": self.login_domain}
        found["aliases_file"] = str(self._aliases_file or "")
        defaults = {
            name: json.dumps(text, ensure_ascii=False) for name, text in found.items() if text
        }
        defaults["verify_senders"] = "true"
        if not any("@" in user.name for user in self._dovecot.users):
            others = [each for each in self.domains if each != self.login_domain]
            pairs = ", ".join(f'"@{each}" = "@{self.login_domain}"' for each in others)
            defaults |= {"aliases": f"{{ {pairs} }}"} if others else {}
        unset = [name for name in defaults if self.machine.settings.read(name) is None]
        wanted: dict[str, Value] = {name: defaults[name] for name in unset}
        if self.settings.listen == Endpoint.parse(_PROXY, "smtp") and not self._was_connected:
            wanted["listen"] = '"off"'
        if self.shadow != self.settings.shadow:
            wanted["shadow"] = json.dumps(self.shadow)
        return wanted

    @cached_property
    def _hook(self) -> tuple[Path, str]:
        """Its path and text. The package's is the best, because an upgrade renews it."""
        shipped, http = self._shipped[HOOK].read_text(), self.settings.http
        if http.path:
            raise NotUnderstood(f"the hook cannot send reports to {http}")
        own = dict(_HOOK_SETTING.findall(_LOCAL_HOOK.read_text() if _LOCAL_HOOK.exists() else ""))
        own["URL"] = re.sub(r"//(0\.0\.0\.0|\[::\])", "//127.0.0.1", str(http))
        text = _HOOK_SETTING.sub(lambda line: f"{line[1]}={own.get(line[1], line[2])}", shipped)
        is_packaged = text == shipped and _PACKAGED_HOOK.exists()
        return _PACKAGED_HOOK if is_packaged else _LOCAL_HOOK, text

    def _report_token(self) -> File:
        path = token_files(self.settings)["report_token_file"]
        if not (path.exists() and succeeds("systemctl", "is-active", "nbfilter")):
            raise NotUnderstood("nbfilter is not running: systemctl start nbfilter", "install.md")
        # The daemon could put a link to any of root's files into its own folder.
        flags = os.O_RDONLY | (os.O_NOFOLLOW if path.parent == self.settings.data_dir else 0)
        with open(os.open(path, flags), "rb") as file:
            owner, group = pwd.getpwnam("nbfilter").pw_uid, grp.getgrnam(HOOK).gr_gid
            return File(file.read(), 0o440, owner, group)

    @cached_property
    def sync_variables(self) -> dict[str, str]:
        """The postmaster's, if sync.env is not of our making."""
        place, key = self.machine.unit_files, str(_SYNC_ENV)
        own = (
            place.read(key) if self._made.is_edited(place, key) else self._made.original(place, key)
        )
        if not isinstance(own, File):
            return {}
        lines = re.findall(r"(?m)^\s*(\w+)=(.*?)\s*$", _SYNC_ENV.read_text("utf-8-sig"))
        return {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in lines}

    @cached_property
    def mailbox_options(self) -> list[str]:
        own = shlex.split(self.sync_variables.get("SYNC_OPTIONS", ""))
        return own or self._dovecot.mailbox_options()

    def _unless_edited(self, place: Place, files: dict[str, Value]) -> dict[str, Value]:
        edited = [
            path
            for path, file in files.items()
            if "nbfilter" in path and self._made.is_edited(place, path) and place.read(path) != file
        ]
        self._edited += edited
        return {path: file for path, file in files.items() if path not in edited}

    def _unit_files(self) -> dict[str, Value]:
        place, (hook, text) = self.machine.unit_files, self._hook
        files: dict[str, Value] = {}
        if hook == _LOCAL_HOOK:
            files[str(hook)] = File(text.encode(), 0o755)
        else:  # the manual's recipes name it there, where an earlier release's may also lie
            files[str(_LOCAL_HOOK)] = File(bytes(hook), is_link=True)
        if not self.sync_variables:
            files[str(_SYNC_ENV)] = File(
                f"SYNC_OPTIONS={shlex.join(self.mailbox_options)}\n".encode()
            )
        drop_in = self._shipped["nbfilter-sync-doveadm.conf"]
        for unit in "nbfilter-sync", "nbfilter-retract":
            path = f"/etc/systemd/system/{unit}.service.d/{drop_in.name}"
            if "--doveadm" in self.mailbox_options:
                files[path] = File(drop_in.read_bytes())
            elif path in self._made.keys_in(place):
                files[path] = None
        files = self._unless_edited(place, files)
        copy = dict(_HOOK_SETTING.findall(text))["TOKEN_FILE"].strip("\"'")
        if Path(copy) != self.settings.report_token_file:
            files[copy] = self._report_token()
        return files

    def _dovecot_files(self) -> dict[str, Value]:
        more, value = "", self._postfix.value
        if self.stores_itself:
            socket = Path(value("queue_directory"), LMTP_SOCKET)
            more = self._dovecot.lmtp_for_system_users(
                socket, value("mail_owner"), value("recipient_delimiter")
            )
        files = self._dovecot.files(self._shipped, self._hook[0], more)
        return self._unless_edited(self._dovecot, files)

    def _postfix_settings(self) -> dict[str, Value]:
        wanted = self._postfix.with_milter(self._door, self.shadow, self._asked_for_mode)
        if self.stores_itself:
            known = {user.name for user in self._dovecot.users}
            people = [each.pw_name for each in pwd.getpwall() if each.pw_uid in PEOPLE_UIDS]
            local = self._postfix.delivery_through_dovecot(sorted(set(people) - known))
            edited = [key for key in local if self._made.is_edited(self._postfix, key)]
            wanted |= {key: value for key, value in local.items() if key not in edited}
        return wanted

    @property
    def must_learn(self) -> bool:
        return "nbfilter-sync.timer" in self.changes[self.machine.units] or self._made.is_unfinished

    def findings(self) -> Iterator[str]:
        postfix, dovecot = self._postfix, self._dovecot
        way = self._deliveries[0].setting if self._deliveries else "local(8), for system users"
        yield f"Postfix {postfix.value('mail_version')}, which delivers by {way}"
        users = [user.name for user in dovecot.users]
        yield f"Dovecot {dovecot.version}, with mailboxes for {_listed(users, 3)}"
        yield f"Domains: {_listed(self.domains) or 'unknown, so set login_domain yourself'}"
        yield f"Milters: {_listed(postfix.milters()) or 'none'}"
        yield f"Another filter: {_listed(self.other_filters) or 'none'}"
        if postfix.content_filters():
            yield "A content filter runs after milters, so `nbfilter shadow` lacks its verdicts"
        if postfix.value("virtual_alias_maps") and not (
            self.settings.aliases_file or self._aliases_file
        ):
            yield "No text file of your aliases can be read by the user nbfilter: see aliases_file"
        if dovecot.is_connected_by_hand:
            yield "Dovecot was connected by hand, so its settings stay as they are"
        for path in self._edited:
            yield f"You have edited {path}, so it stays. Delete it to get a new one"

    def _postfix_steps(self, keys: list[str]) -> Iterator[str]:
        if "mailbox_transport_maps" in keys:
            yield (
                "Have Postfix deliver people's mail through Dovecot, to the same place. Aliases, "
                ".forward and root's mail work as before."
            )
        if "smtputf8_enable" in keys:
            yield "Turn off SMTPUTF8, which Dovecot lacks. Non-ASCII addresses are then refused."
        if lists := [key for key in keys if key.endswith("smtpd_milters")]:
            down = "mail passes unchecked" if self.shadow else "milter_default_action holds"
            if not self.shadow and self._postfix.value("milter_default_action") != "accept":
                down = "senders must try again later"
            yield f"Have Postfix ask nbfilter last ({', '.join(lists)}). While it is down, {down}."

    def steps(self) -> Iterator[str]:
        settings, unit_files, dovecot, postfix, units = self.changes.values()
        for name, value in settings.items():
            yield f"Set {name} = {value} in {self.machine.settings.path}, to {_WHY_SET[name]}."
        if settings.get("shadow") == "true":
            yield "In shadow mode nbfilter only adds a header, and the other filter decides."
        if unit_files:
            yield f"Write what reports and the units need, in {_folders_of(unit_files)}."
        if self.must_learn:
            options = shlex.join(self.mailbox_options)
            yield f"Learn from the mailboxes, which it only reads: nbfilter sync {options}"
        if dovecot:
            made = "" if self._dovecot.makes_junk else ", which every user gets,"
            yield (
                f"Have Dovecot file spam into {self._dovecot.junk_with_prefix}{made} after users' "
                f"own rules, and report moves into and out of it ({_folders_of(dovecot)})."
            )
        yield from self._postfix_steps(list(postfix))
        if units:
            yield f"Start {', '.join(_UNITS[unit] for unit in units)}."
