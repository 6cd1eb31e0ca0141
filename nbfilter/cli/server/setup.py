"""`setup`: show the plan, ask once, and carry it out or undo it."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import partial

import click

from nbfilter.cli.common import show
from nbfilter.cli.server.serve import shipped_files
from nbfilter.errors import BadInput
from nbfilter.settings.configuration import token_files
from nbfilter.settings.load import SYSTEM_FILE
from nbfilter.setup.changes import JOURNAL, Changes
from nbfilter.setup.plan import Machine, Plan, check_programs
from nbfilter.setup.probe import Probe

_LOCK = "/run/nbfilter-setup.lock"
_NBFILTER = (sys.executable, "-P", "-m", "nbfilter")


def _show_list(title: str, lines: Iterable[str]) -> None:
    show(title)
    for line in lines:
        show(f"  - {line}")
    show("")


def _is_agreed(dry_run: bool, yes: bool) -> bool:
    if not (dry_run or yes or sys.stdin.isatty()):
        raise click.UsageError("there is no terminal to ask on: add --yes")
    if dry_run or not (yes or click.confirm("Go ahead?")):
        show("Nothing was changed.")
        return False
    return True


def _learn(plan: Plan) -> list[str]:
    """Its summary. A mailbox that cannot be read is no reason to leave all users unprotected."""
    show("Learning from the mailboxes.")
    done = subprocess.run(
        [*_NBFILTER, "sync", "--config", SYSTEM_FILE, *plan.mailbox_options],
        env=os.environ | plan.sync_variables,
        stdout=subprocess.PIPE,
        errors="replace",
    )
    advice = f"Not all was learned. Check {SYSTEM_FILE.parent}/sync.env, and start nbfilter-sync."
    return done.stdout.splitlines() + [advice] * (done.returncode != 0)


def _carry_out(plan: Plan, made: Changes) -> list[str]:
    """Returns what sync said. Mail reaches nbfilter only once that has learned."""
    plan.machine.postfix.check()  # with a fault that is not ours, it could not be rolled back
    is_resumed, must_learn, probe = made.is_unfinished, plan.must_learn, Probe(plan)
    learned = []
    with made.all_or_nothing(partial(show, error=True)):
        for place, values in plan.changes.items():
            if place is plan.machine.dovecot and must_learn:
                learned = _learn(plan)
            if values or is_resumed:
                show(f"Setting up: {place.name}.")
                made.make(place, values)
        show(probe.run())
    return learned


def _connect(made: Changes, shadow: bool | None, dry_run: bool, yes: bool) -> None:
    check_programs()
    plan, learned = Plan(Machine.this(), made, shipped_files(), shadow), []
    _show_list("Found:", plan.findings())
    if steps := list(plan.steps()):
        last = "Send a test message to one user and delete it. If a step fails, roll all back."
        _show_list("The plan:", [*steps, last])
        if not _is_agreed(dry_run, yes):
            return
        learned = _carry_out(plan, made)
    else:
        show("All is connected, so nothing was changed.")
    if dry_run:
        return
    show("")
    doctor = subprocess.run([*_NBFILTER, "doctor", "--config", SYSTEM_FILE])
    show("")
    for line in learned:
        show(line)
    token = token_files(plan.settings).get("token_file", SYSTEM_FILE)
    show(f"The console is at {plan.settings.http}/, and its token is in {token}.")
    if plan.shadow:
        show("nbfilter is in shadow mode. To let it decide, run: nbfilter setup --no-shadow")
    elif plan.other_filters:
        show("Your other filter is still at work. Take it out when you no longer need it.")
    if doctor.returncode:
        show("Mail is flowing, but see to what doctor has found above.")


def _undo(made: Changes, dry_run: bool, yes: bool) -> None:
    machine = Machine.this()
    if not shutil.which("postconf"):
        made.forget(machine.postfix)
    places = list(filter(made.keys_in, reversed(machine)))
    if not places:
        show("There is nothing to undo.")
        return
    for place in places:
        originals = made.to_undo(place)
        removal = "Stop" if place is machine.units else "Remove"
        lines = [f"{removal if old is None else 'Restore'} {key}" for key, old in originals.items()]
        edited = [key for key in made.keys_in(place) if made.is_edited(place, key)]
        lines += [f"Keep your later changes to {key}" for key in edited]
        _show_list(f"In {place.name}:", lines)
    if _is_agreed(dry_run, yes):
        made.undo(places)
        show("Undone. The model, the backups and the mail in Junk are kept.")


@click.command()
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--undo", is_flag=True, help="Take back what setup has done. The model stays.")
@click.option(
    "--shadow/--no-shadow",
    default=None,
    help="Enter or leave shadow mode. Default: enter it at first if there is another filter.",
)
def setup(dry_run: bool, yes: bool, undo: bool, shadow: bool | None) -> None:
    """Connect this machine's Postfix and Dovecot, and learn from the mailboxes.

    It shows its plan and asks once. If a step fails, it rolls back. Running it again is safe, and
    brings its files up to date after an upgrade.
    """
    if undo and shadow is not None:
        raise click.UsageError("--undo does not go with --shadow or --no-shadow")
    if os.geteuid() != 0:
        raise click.UsageError("run this as root")
    os.umask(0o022)
    os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"  # which `su` leaves out
    with open(os.open(_LOCK, os.O_CREAT | os.O_RDONLY, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BadInput("another `nbfilter setup` is running") from error
        if undo:
            _undo(Changes(JOURNAL), dry_run, yes)
        else:
            _connect(Changes(JOURNAL), shadow, dry_run, yes)
