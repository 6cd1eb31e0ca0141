"""Send a test message through Postfix, nbfilter and Dovecot, and take it out of the mailbox again.

It has no sender, so nothing answers or bounces it. Raises StepFailed.
"""

import itertools
import os
import re
import smtplib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import formatdate, make_msgid

from nbfilter.mail.reading import GTUBE
from nbfilter.setup.changes import StepFailed
from nbfilter.setup.dovecot import User
from nbfilter.setup.plan import Plan

_SECONDS = 60
_SECONDS_BETWEEN_LOOKS = 0.2
_USERS_TRIED = 20
_SENDS_ELSEWHERE = re.compile(r"\b(redirect|discard|e?reject|notify|pipe|include)\b", re.I)


class Probe:
    """Make it before any change: a message that Postfix refuses even then could prove nothing."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._postfix, self._dovecot = plan, plan.machine.postfix, plan.machine.dovecot
        self._host, self._name = self._postfix.smtp_host(), self._postfix.value("myhostname")
        self._why_not = "the users' mail may be forwarded"
        self._user = next(
            filter(self._keeps_mail, itertools.islice(self._dovecot.users, _USERS_TRIED)), None
        )
        try:
            if self._user:
                with self._session(self._user):
                    pass
        except StepFailed as error:
            self._user, self._why_not = None, str(error)

    def _address(self, user: User) -> str:
        return (
            user.name
            if "@" in user.name
            else f"{user.name}@{self._plan.login_domain or self._name}"
        )

    def _keeps_mail(self, user: User) -> bool:
        return not (
            _SENDS_ELSEWHERE.search(self._dovecot.script_of(user))
            or os.path.exists(f"{user.home}/.forward")
            or self._postfix.forwards(self._address(user), user.is_system_account)
        )

    @contextmanager
    def _session(self, user: User) -> Iterator[smtplib.SMTP]:
        """One in which only the message is left to send."""
        try:
            with smtplib.SMTP(self._host, local_hostname=self._name, timeout=_SECONDS) as smtp:
                smtp.ehlo()
                for code, text in smtp.mail(""), smtp.rcpt(self._address(user)):
                    if code != 250:
                        raise smtplib.SMTPResponseException(code, text)
                yield smtp
        except (OSError, UnicodeError) as error:
            raise StepFailed(f"Postfix did not take the test message: {error}") from error

    def _send(self, user: User, message_id: str, body: str) -> str:
        """Returns its queue id."""
        message = (
            f"From: postmaster@{self._name}\nTo: {self._address(user)}\nDate: {formatdate()}\n"
            f"Subject: Test by nbfilter setup\nMessage-ID: {message_id}\n"
            f"Auto-Submitted: auto-generated\n\nYou can delete this message.\n{body}\n"
        )
        with self._session(user) as smtp:
            code, text = smtp.data(message)
            if code != 250:
                raise smtplib.SMTPResponseException(code, text)
        return text.decode(errors="replace").split()[-1]

    def _wait_for(self, user: User, query: tuple[str, ...]) -> dict[str, str]:
        deadline = time.monotonic() + _SECONDS
        while time.monotonic() < deadline:
            found = self._dovecot.doveadm(
                "fetch", "-u", user.name, "mailbox hdr.x-nbfilter", *query
            )
            if fields := dict(re.findall(r"(?m)^([\w.-]+): ?(.*)", found)):
                return fields
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        raise StepFailed(
            f"the test message did not reach {user.name} in {_SECONDS} s: the mail log says why"
        )

    def run(self) -> str:
        """Says how it went."""
        if not (user := self._user):
            return f"No test message was sent, because {self._why_not}."
        # Another filter, or ours with reject_at, would refuse the standard test spam.
        is_spam = not (
            self._plan.shadow or self._plan.other_filters or self._plan.settings.reject_at
        )
        message_id = make_msgid("nbfilter-setup", self._name)
        query = ("savedsince", "1h", "header", "message-id", message_id)
        queue_id = self._send(user, message_id, GTUBE if is_spam else "")
        try:
            found = self._wait_for(user, query)
        finally:
            self._postfix.delete_queued(queue_id)
            with suppress(StepFailed):
                self._dovecot.doveadm("expunge", "-u", user.name, "mailbox", "*", *query)
        folder, verdict = found["mailbox"], found["hdr.x-nbfilter"].partition(";")[0]
        if not verdict:
            raise StepFailed("the test message arrived without having passed through nbfilter")
        text = f"A test message was judged {verdict}, reached {folder} of {user.name}, and is gone."
        if is_spam and folder != self._dovecot.junk_with_prefix:
            text += " It did not reach the spam folder: look at the rules that run before ours."
        return text
