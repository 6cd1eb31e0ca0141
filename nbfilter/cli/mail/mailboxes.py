"""The options by which `sync` and `retract` are told where users' mailboxes are."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click
from imapclient import IMAPClient

from nbfilter.cli.common import FILE, Command, NamedPath
from nbfilter.cli.mail.sources import secret_for
from nbfilter.engine.users import canonical
from nbfilter.errors import BadInput
from nbfilter.settings.schema import Settings
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.imap import connection
from nbfilter.sources.mailboxes.doveadm import Doveadm
from nbfilter.sources.mailboxes.mailbox import Mailbox
from nbfilter.sources.mailboxes.maildir import find_maildirs

M = TypeVar("M", bound=Mailbox)
Connect = Callable[[str], IMAPClient]

_OPTIONS = (
    click.option(
        "--maildirs",
        multiple=True,
        type=NamedPath(),
        metavar="PATTERN",
        help="Users' Maildirs. %d is the domain, %n the local part and %u both. May be repeated.",
    ),
    click.option(
        "--doveadm", is_flag=True, help="This machine's Dovecot, in any format. Needs root."
    ),
    click.option(
        "--dovecot-config", type=FILE, metavar="FILE", help="Dovecot's config file, for --doveadm."
    ),
    click.option(
        "--imap", metavar="URL", help="Log in as a master user: imaps://MASTER@HOST[:PORT]."
    ),
    click.option(
        "--user", multiple=True, metavar="ADDRESS", help="Only this user. May be repeated."
    ),
    click.option(
        "--users",
        type=NamedPath(exists=True, dir_okay=False, allow_dash=True),
        metavar="FILE",
        help="Only the users in FILE, one on each line.",
    ),
    click.option(
        "--exclude", multiple=True, metavar="ADDRESS", help="Not this user. May be repeated."
    ),
    click.option("--junk-folder", multiple=True, metavar="NAME", help="Another name for Junk."),
    click.option("--skip-folder", multiple=True, metavar="NAME", help="A folder to leave out."),
)


def _listed_users(path: str) -> list[str]:
    """One on each line. Blank lines and those that start with # are passed over."""
    try:
        with click.open_file(path, "rb") as file:
            lines = [line.strip() for line in file.read().decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise BadInput(f"{file.name} is not in UTF-8") from error
    users = [line for line in lines if line and not line.startswith("#")]
    for user in users:
        if not user.isprintable() or ":" in user:
            raise BadInput(f"{file.name} must hold only users' names, one on each line")
    if not users:
        raise BadInput(f"{file.name} names no user")
    return users


def _as_master(url: str) -> Connect:
    address = connection.address_of(url)
    secret = secret_for(f"{address.user} at {address.host}")
    if secret.is_token:
        raise BadInput("a master user logs in with a password: set NBFILTER_IMAP_PASSWORD")
    return partial(connection.connect, address, secret)


def _selected(
    mailboxes: Sequence[M], only: Sequence[str], excluded: Sequence[str], settings: Settings
) -> list[M]:
    wanted, unwanted = ({canonical(user, settings) for user in some} for some in (only, excluded))
    selected = [
        mailbox
        for mailbox in mailboxes
        if (user := canonical(mailbox.user, settings)) not in unwanted
        and (user in wanted or not only)
    ]
    if not selected:
        raise BadInput("none of the mailboxes that were found is left to read: check the users")
    return selected


class MailboxOptions(NamedTuple):
    maildirs: Sequence[str]
    doveadm: bool
    dovecot_config: Path | None
    imap: str | None
    user: Sequence[str]
    users: str | None
    exclude: Sequence[str]
    junk_folder: Sequence[str]
    skip_folder: Sequence[str]

    def check(self) -> None:
        if [bool(self.maildirs), self.doveadm, bool(self.imap)].count(True) != 1:
            raise click.UsageError(
                "name the mailboxes with one of --maildirs, --doveadm and --imap"
            )
        if self.dovecot_config and not self.doveadm:
            raise click.UsageError("--dovecot-config goes with --doveadm")
        if self.imap and not (self.user or self.users):
            raise click.UsageError("IMAP cannot list users: name them with --users or --user")

    def find(
        self,
        settings: Settings,
        in_maildir: Callable[[str, str, FolderRoles, int], M],
        on_server: Callable[[str, Connect, FolderRoles, int], M],
    ) -> tuple[list[M], list[str]]:
        """The mailboxes, and why any folder could not be searched for more. Raises BadInput."""
        roles = FolderRoles(self.junk_folder, self.skip_folder)
        max_bytes = settings.max_message_bytes
        named = list(
            dict.fromkeys([*self.user, *(_listed_users(self.users) if self.users else ())])
        )
        unsearched: list[str] = []
        if self.imap:
            connect = _as_master(self.imap)
            mailboxes = [on_server(owner, connect, roles, max_bytes) for owner in named]
        elif self.doveadm:
            dovecot = Doveadm(self.dovecot_config)
            owners = named or dovecot.users()
            mailboxes = [on_server(owner, dovecot.connect, roles, max_bytes) for owner in owners]
        else:
            found = dict.fromkeys(
                each
                for pattern in self.maildirs
                for each in find_maildirs(pattern, unsearched.append)
            )
            mailboxes = [in_maildir(owner, path, roles, max_bytes) for owner, path in found]
        selected = _selected(mailboxes, named, self.exclude, settings)
        if named and len(selected) >= len(named):  # nobody who is wanted can be missing
            unsearched.clear()
        return selected, unsearched


def with_mailboxes(command: Command) -> Command:
    """Add the options, and pass them on as `options`."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        options = MailboxOptions(*map(given.pop, MailboxOptions._fields))
        options.check()
        command(options=options, **given)

    result: Command = with_options
    for option in reversed(_OPTIONS):
        result = option(result)
    return result
