"""A wave of phishing, its way through the gate, and `retract` on it in this process."""

import os
import signal
import sys
from dataclasses import replace

from nbfilter.admin.model.live import on_live_model
from nbfilter.engine.gate.recording import add_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.engine.gate.verdict import result_for
from nbfilter.mail.reading import read
from nbfilter.retraction.run import retract_wave, undo_wave
from nbfilter.settings.schema import Settings
from nbfilter.store.redis import keys
from nbfilter.store.users.moves import Moves
from tests.support.messages import mail

_CHANGES = ("os.rename", "os.mkdir", "os.link", "os.remove", "os.utime")
_COMMANDS = (b" CREATE ", b" SUBSCRIBE ", b" COPY ", b" MOVE ", b" STORE ", b" EXPUNGE ")


def phish(name):
    text = (
        f"Dear {name},\n\nour records show that the password of your mailbox expires tonight. "
        "Unless you confirm it within twelve hours, all stored messages will be removed and "
        "nobody will be able to reach you. Please open the page below, sign in as usual and "
        "keep your present password. This service is free of charge for all members of staff.\n\n"
        f"https://mailbox-renewal.example.com/confirm?for={name}\n\nYour help desk\n"
    )
    return mail.message(text, f"Your password expires, {name}")


def stamped(raw, mail_id=None):
    """As it lies in a mailbox after it has passed us."""
    stamp = f"X-NBFilter: ham; p=0.0100; id={mail_id or read(raw).id}\r\n"
    return mail.delivered(stamp.encode() + raw)


class Site:
    """`mailboxes` makes them anew for each run."""

    def __init__(self, redis, mailboxes):
        self.redis = redis
        self.settings, self.mailboxes = replace(Settings(), redis=redis.url), mailboxes

    def do(self, work):
        return on_live_model(self.settings, work, print)

    def passed(self, raw, *users):
        """Put a message into the history, and return its id. Users are at example.org."""
        recipients = [f"{user}@example.org" for user in users]

        async def work(services):
            result = await result_for(services, read(raw), recipients)
            services.recent.add_receipt(result.mail.id, result.features, services.store.hash_key)
            add_to_history(services, Envelope("someone@example.net", recipients), result, "relayed")

        self.do(work)
        return read(raw).id

    def summary(self, mail_id, undo=False, dry_run=False):
        work = undo_wave if undo else retract_wave
        return self.do(lambda services: work(services, mail_id, self.mailboxes(), dry_run))

    def retract(self, mail_id, **options):
        """Each user's outcome. Nothing may fail."""
        summary = self.summary(mail_id, **options)
        assert summary.failures == []
        return outcomes(summary.results)

    def is_killed_at(self, step, mail_id, undo):
        """Retract in a process that gets SIGKILL at that step, unless it ends earlier.

        There is a step before each change to a file or folder, and one after each move.
        """
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert status in (0, -signal.SIGKILL)
            self.redis.client.delete(keys.RETRACTION_TURN)  # rather than wait until it lapses
            return bool(status)
        left, has_changed = step, False

        def count(event, arguments):
            nonlocal left, has_changed
            is_change = event in _CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
            if event == "imaplib.send":
                is_change = any(command in arguments[1] + b" " for command in _COMMANDS)
            if is_change or (has_changed and event == "journal"):
                left, has_changed = left - 1, is_change
                if left < 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            change = Moves.change
            Moves.change = lambda *given: sys.audit("journal") or change(*given)
            sys.addaudithook(count)
            self.retract(mail_id, undo=undo)
            os._exit(0)
        finally:
            os._exit(1)


def outcomes(results):
    return {each.user.removesuffix("@example.org"): each.outcome for each in results}
