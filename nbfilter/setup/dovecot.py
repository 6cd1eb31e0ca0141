"""Dovecot's users, mailboxes and Sieve settings, and the files that connect nbfilter.

Our settings are in one file, which the last line of dovecot.conf includes. They are the shipped
ones, fitted to what the site has without them. Raises NotUnderstood and StepFailed.
"""

import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nbfilter.errors import NbfilterError
from nbfilter.setup.changes import File, Files, NotUnderstood, Value, attempt, run, succeeds
from nbfilter.setup.postfix import PEOPLE_UIDS
from nbfilter.sources.folder_names import kind_of
from nbfilter.sources.mailboxes.doveadm import Doveadm
from nbfilter.sources.mailboxes.maildir import find_maildirs

HOOK = "nbfilter-report"
_INCLUDE = b"!include_try nbfilter/dovecot.conf\n"
_HEADING = """\
# Written by `nbfilter setup`, to fit your other settings. After you change those for Sieve, run it
# again. Once you edit this file, it leaves the file alone.

"""
_SCRIPTS = ("file-spam.sieve", "report-spam.sieve", "report-ham.sieve")
_COMPILING = ("-P", "sieve_imapsieve", "-P", "sieve_extprograms", "-x")
_USERS_A_LOOKUP, _USERS_SAMPLED = 500, 20
_CHANGING_FILES = re.compile("crypt|compress|zlib")
"""Plugins after which only Dovecot should touch a Maildir."""
_VARIABLES = {
    r"%\{user ?\| ?domain[^}]*\}|%L?\{domain\}|%Ld": "%d",
    r"%\{user ?\| ?username[^}]*\}|%L?\{username\}|%Ln": "%n",
    r"%L?\{user( ?\| ?lower)?\}|%Lu": "%u",
    r"%\{home\}|%h": "~",
}


def _parsed(listing: str) -> dict[str, str]:
    """By keys such as "namespace inbox>prefix". A block's own key ends with the ">"."""
    found, blocks = dict[str, str](), list[str]()
    for line in map(str.strip, listing.splitlines()):
        if setting := re.fullmatch(r"([^\s#]+) = ?(.*)", line):
            found["".join(blocks) + setting[1]] = setting[2].strip('"')
        elif line.endswith("{"):
            blocks.append(line[:-1].strip().replace('"', "") + ">")
            found["".join(blocks)] = ""
        elif line == "}":
            blocks.pop()
    return found


def _with_short_variables(path: str) -> str:
    for spellings, variable in _VARIABLES.items():
        path = re.sub(spellings, variable, path)
    return path


def _path_in(location: str) -> str:
    """Such as maildir:~/Maildir:INDEX=..., or a path alone."""
    return re.sub(r"^\w+:", "", location).partition(":")[0]


class User(NamedTuple):
    name: str
    fields: Mapping[str, str]
    """What Dovecot's userdb says."""

    @property
    def home(self) -> str:
        return self.fields.get("home", "")

    @property
    def is_system_account(self) -> bool:
        return "system_groups_user" in self.fields

    def path(self, pattern: str) -> str:
        local, _, domain = self.name.partition("@")
        values = {"%u": self.name, "%n": local, "%d": domain, "~": self.home}
        filled = re.sub("%[und]|^~", lambda found: values[found[0]], _with_short_variables(pattern))
        return os.path.normpath(filled)

    @property
    def mail_path(self) -> str:
        return self.path(self.fields.get("mail_path") or _path_in(self.fields.get("mail", "")))


class Dovecot(Files):
    name = "dovecot"

    def __init__(self, config: Path = Path("/etc/dovecot/dovecot.conf")) -> None:
        self._config, self.folder = config, config.with_name("nbfilter")
        self._main = str(config.resolve())

    def doveadm(self, *arguments: str) -> str:
        return run("doveadm", "-c", self._config, *arguments)

    def is_running(self) -> bool:
        return succeeds("doveadm", "-c", self._config, "process", "status")

    def _remove(self, path: Path) -> None:
        if path.suffix == ".sieve":
            path.with_suffix(".svbin").unlink(missing_ok=True)
        super()._remove(path)

    def put_in_force(self) -> None:
        """Dovecot may not write to /etc, so it would compile the scripts for each message."""
        if not self._config.exists():
            return
        run("doveconf", "-c", self._config, "-n")
        if any(self.folder.glob("*.sieve")):
            extensions = "+vnd.dovecot.pipe +special-use"
            run("sievec", "-c", self._config, *_COMPILING, extensions, self.folder)
        if self.is_running():
            self.doveadm("reload")

    def without_ours(self, key: str, now: Value, before: Value, ours: Value) -> Value:
        if key == self._main and isinstance(now, File):
            return replace(now, content=now.content.replace(_INCLUDE, b""))
        return now

    @cached_property
    def _settings(self) -> dict[str, str]:
        """The site's own. They are read through a folder of links, which lacks only our line."""
        with tempfile.TemporaryDirectory() as folder:
            for each in self._config.parent.iterdir():
                if each != self._config:
                    Path(folder, each.name).symlink_to(each)
            config = Path(folder, self._config.name)
            config.write_bytes(self._config.read_bytes().replace(_INCLUDE, b""))
            # Dovecot 2.4 leaves these folders out of its full list.
            questions = ["-a"], ["-n"], ["base_dir", "libexec_dir"]
            return _parsed("".join(run("doveconf", "-c", config, *each) for each in questions))

    def _value(self, key: str, protocol: str = "imap") -> str:
        return self._settings.get(f"protocol {protocol}>{key}", self._settings.get(key, ""))

    def _matching(self, pattern: str) -> Iterator[tuple[re.Match[str], str]]:
        for key, value in self._settings.items():
            if found := re.fullmatch(pattern, key):
                yield found, value

    @cached_property
    def version(self) -> str:
        return ".".join(run("dovecot", "--version").split(".")[:2])

    def check(self, needs_lmtp: bool) -> None:
        if self.version not in ("2.3", "2.4"):
            raise NotUnderstood(f"this is Dovecot {self.version}, and not 2.3 or 2.4")
        has = {
            "dovecot-imapd": Path(self._value("libexec_dir"), "imap").exists(),
            "dovecot-lmtpd": Path(self._value("libexec_dir"), "lmtp").exists() or not needs_lmtp,
            "dovecot-sieve": any(Path(self._value("mail_plugin_dir")).glob("*_imap_sieve_*")),
        }
        if missing := [package for package, is_there in has.items() if not is_there]:
            raise NotUnderstood(f"parts of Dovecot are missing: apt install {' '.join(missing)}")
        if needs_lmtp and "lmtp" not in self._value("protocols") + self._enabled("protocols"):
            raise NotUnderstood("Dovecot's setting `protocols` lacks lmtp")
        if not self.is_running():
            raise NotUnderstood("Dovecot is not running: systemctl start dovecot")

    def _enabled(self, name: str) -> str:
        """The items of a list that Dovecot 2.4 writes as a block."""
        found = self._matching(f"(?:protocol \\w+>)?{name}>(.+)")
        return " ".join(item[1] for item, value in found if value == "yes")

    def takes_lmtp_at(self, address: str) -> bool:
        """`address` is a socket's path, or a port."""
        sockets = self._matching(r"service lmtp>unix_listener ([^>]+)>")
        paths = [Path(self._value("base_dir"), found[1]).resolve() for found, _ in sockets]
        ports = [port for _, port in self._matching(r"service lmtp>inet_listener[^>]*>port")]
        return address in ports or (address.startswith("/") and Path(address).resolve() in paths)

    def _names_by_maildirs(self) -> list[str]:
        """For a userdb that cannot list its users, such as the static one."""
        text = "\n".join(f"{key}={value}" for key, value in self._settings.items())
        mail = _with_short_variables(
            self._value("mail_path") or _path_in(self._value("mail_location"))
        )
        for home in [*re.findall(r"home(?::default)?=((?:%\{.*?\}|\S)+)", text), ""]:
            with suppress(NbfilterError):
                pattern = re.sub("^~", _with_short_variables(home), mail)
                return [name for name, _ in find_maildirs(pattern, lambda _: None)]
        return []

    @cached_property
    def _listed_names(self) -> list[str]:
        with suppress(NbfilterError):
            return Doveadm(self._config).users()
        return []

    @cached_property
    def accounts(self) -> list[User]:
        names = list(dict.fromkeys([*self._listed_names, *self._names_by_maildirs()]))
        chunks = range(0, len(names), _USERS_A_LOOKUP)
        return [user for at in chunks for user in self._look_up(names[at : at + _USERS_A_LOOKUP])]

    def _look_up(self, names: list[str]) -> list[User]:
        """The answer has no names, so with an unknown user among them we ask about each half."""
        done = attempt("doveadm", "-c", self._config, "user", "--", *names)
        answers = re.split(r"(?m)^(?=uid\t)", done.stdout)[1:]
        if len(answers) == len(names):
            fields = (dict(re.findall(r"(?m)^(\w+)\t(.*)", each)) for each in answers)
            return list(map(User, names, fields))
        half = len(names) // 2
        return self._look_up(names[:half]) + self._look_up(names[half:]) if half else []

    @cached_property
    def users(self) -> list[User]:
        """Dovecot also lists the accounts of programs, such as the one that owns virtual mail."""
        virtual = [each for each in self.accounts if not each.is_system_account]
        people = [
            each
            for each in self.accounts
            if each.is_system_account
            and int(each.fields["uid"]) in PEOPLE_UIDS
            and os.path.isdir(each.mail_path if virtual else each.home)
        ]
        if virtual or people:
            return virtual + people
        raise NotUnderstood("Dovecot has no user yet, or `doveadm user '*'` cannot list them")

    @property
    def _lists_all(self) -> bool:
        return {user.name for user in self.users} <= set(self._listed_names)

    def inbox_of(self, user: User) -> Path:
        named = re.findall(r":INBOX=([^:]+)", user.fields.get("mail", ""))
        return Path(user.path([*named, self._value("mail_inbox_path")][0] or user.mail_path))

    def script_of(self, user: User) -> str:
        """The user's own Sieve rules, if they are in a file."""
        named = [path for _, path in self._matching(r"sieve_script [^>]+>active_path")]
        named += re.findall(
            r"(?:active=|^(?:file:)?(?!.*active=))([~/][^;]*)", self._value("plugin>sieve")
        )
        with suppress(OSError):
            path = Path(user.path([*named, "~/.dovecot.sieve"][0]))
            return path.read_text(errors="replace") if path.is_file() else ""
        return ""

    def _maildir_pattern(self) -> str | None:
        """One that gives every user's Maildir, and by that their name."""
        first, plugins = self.users[0], self._value("mail_plugins") + self._enabled("mail_plugins")
        local, at, domain = first.name.partition("@")
        variables = {first.name: "%u"} | {domain: "%d", local: "%n"}
        levels = first.mail_path.replace("%", "%%").split("/")
        pattern = "/".join(variables.get(level, level) if level else "" for level in levels)
        names_user = "%u" in pattern or ("%n" in pattern and ("%d" in pattern or not at))
        fits_all = all(user.path(pattern) == user.mail_path for user in self.users)
        has_mail = any(os.path.isdir(f"{user.mail_path}/cur") for user in self.users)
        is_plain = not (_CHANGING_FILES.search(plugins) and self._lists_all)
        is_one_place = self.inbox_of(first) == Path(first.mail_path)
        return (
            pattern if names_user and fits_all and has_mail and is_plain and is_one_place else None
        )

    def mailbox_options(self) -> list[str]:
        """For `sync` and `retract`. Maildirs come first, because reading them needs no root."""
        if pattern := self._maildir_pattern():
            options = ["--maildirs", pattern]
        elif self._lists_all:
            others = sorted(set(self._listed_names) - {user.name for user in self.users})
            options = ["--doveadm", *(f"--exclude={name}" for name in others)]
        else:
            raise NotUnderstood("`doveadm user '*'` cannot list the users")
        return options + ["--junk-folder", self.junk] * (self.junk != "Junk")

    @cached_property
    def _namespace(self) -> str:
        found = self._matching(r"(namespace[^>]*)>inbox")
        return next((key[1] for key, value in found if value == "yes"), "namespace inbox")

    @property
    def _prefix(self) -> str:
        return self._value(f"{self._namespace}>prefix")

    @cached_property
    def junk(self) -> str:
        """The spam folder that most users have, or else Dovecot's. Without a namespace's prefix."""
        uses = self._matching(re.escape(self._namespace) + r">mailbox ([^>]+)>special_use")
        declared = [found[1] for found, use in uses if "\\junk" in use.lower()]
        owners = Counter(dict.fromkeys([*declared, "Junk"], 0))
        # Dovecot would make the folders of a user who has none.
        with_mail = (user for user in self.users if os.path.isdir(user.mail_path))
        for user in itertools.islice(with_mail, _USERS_SAMPLED):
            listed = attempt("doveadm", "-c", self._config, "mailbox", "list", "-u", user.name)
            names = (each.removeprefix(self._prefix) for each in listed.stdout.splitlines())
            owners.update(name for name in names if name in declared or _is_plain_junk(name))
        return owners.most_common(1)[0][0]

    @property
    def junk_with_prefix(self) -> str:
        return self._prefix + self.junk

    @property
    def makes_junk(self) -> bool:
        """Whether each user has the folder, and sees it, without our help."""
        return self._value(f"{self._namespace}>mailbox {self.junk}>auto") == "subscribe"

    @property
    def is_connected_by_hand(self) -> bool:
        return any(f"{self.folder}/" in value for value in self._settings.values())

    @property
    def pipe_folder(self) -> Path:
        """Sieve can run any program in there. So ours holds only the hook."""
        own = self._value("plugin>sieve_pipe_bin_dir") or self._value("sieve_pipe_bin_dir")
        return Path(own) if own else self.folder / "bin"

    def _fitted_to_2_3(self) -> dict[str, str]:
        """Its lists have no way to add an item, and its numbered settings may have no gap."""

        def with_ours(name: str, ours: str) -> dict[str, str]:
            words = dict.fromkeys([*self._value(f"plugin>{name}").split(), *ours.split()])
            return {f"{name} = {ours}": f"{name} = {' '.join(words)}"}

        def is_free(name: str) -> bool:
            return not any(self._value(f"plugin>{name}", each) for each in ("imap", "lmtp", "lda"))

        afters = (f"sieve_after{number if number > 1 else ''}" for number in itertools.count(1))
        rule = next(n for n in itertools.count(1) if is_free(f"imapsieve_mailbox{n}_name"))
        return {
            **with_ours("sieve_plugins", "sieve_imapsieve sieve_extprograms"),
            **with_ours("sieve_global_extensions", "+vnd.dovecot.pipe +special-use"),
            "sieve_after =": f"{next(filter(is_free, afters))} =",
            "mailbox1_": f"mailbox{rule}_",
            "mailbox2_": f"mailbox{rule + 1}_",
            "= Junk": f'= "{self.junk_with_prefix}"',
        }

    def _our_settings(self, shipped: str) -> str:
        changes = {
            "/etc/dovecot/nbfilter": str(self.folder),
            "/usr/local/bin": str(self.pipe_folder),
            "mailbox Junk": f'mailbox "{self.junk}"',
            "imapsieve_from Junk": f'imapsieve_from "{self.junk_with_prefix}"',
            **(self._fitted_to_2_3() if self.version == "2.3" else {}),
        }
        body = shipped.partition("\n\n")[2]
        text = re.sub("|".join(map(re.escape, changes)), lambda old: changes[old[0]], body)
        if not self.makes_junk:
            text += f'\n{self._namespace} {{\n  inbox = yes\n  mailbox "{self.junk}" {{\n'
            text += "    auto = subscribe\n    special_use = \\Junk\n  }\n}\n"
        return _HEADING + text

    def lmtp_for_system_users(self, socket: Path, owner: str, delimiter: str) -> str:
        """Settings for Postfix's local mail, whose addresses have a domain and maybe a tag."""
        name = "%Ln" if self.version == "2.3" else "%{user | username | lower}"
        return (
            f"\nservice lmtp {{\n  unix_listener {socket} {{\n    user = {owner}\n"
            "    mode = 0600\n  }\n}\n"
            f"\nprotocol lmtp {{\n  auth_username_format = {name}\n"
            f'  recipient_delimiter = "{delimiter}"\n}}\n'
        )

    def files(self, shipped: Mapping[str, Path], hook: Path, more: str) -> dict[str, Value]:
        """All that we want there. `more` are further settings."""
        texts = {name: shipped[name].read_text("utf-8") for name in _SCRIPTS}
        filing = texts.pop("file-spam.sieve")
        if not self.is_connected_by_hand:
            texts["file-spam.sieve"] = filing.replace('"Junk"', f'"{self.junk_with_prefix}"')
            settings = shipped[f"dovecot-{self.version}.conf"].read_text("utf-8")
            texts["dovecot.conf"] = self._our_settings(settings) + more
        files: dict[str, Value] = {
            str(self.folder / name): File(text.encode()) for name, text in texts.items()
        }
        if self.pipe_folder.resolve() != hook.parent.resolve():
            files[str(self.pipe_folder / HOOK)] = File(bytes(hook), is_link=True)
        main = self.read(self._main)
        if main and not (self.is_connected_by_hand or main.content.endswith(_INCLUDE)):
            rest = main.content.replace(_INCLUDE, b"").removesuffix(b"\n")
            files[self._main] = replace(main, content=rest + b"\n" + _INCLUDE)
        return files


def _is_plain_junk(name: str) -> bool:
    """A user chose the name, and it goes into root's files."""
    return kind_of(name) == "junk" and bool(re.fullmatch(r"[\w -]+", name))
