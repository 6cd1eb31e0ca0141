"""The SMTP and LMTP commands, and the door that serves them.

MAIL and RCPT get the next hop's own answer. If that cannot be had, the client is told to retry.
"""

import asyncio
from contextlib import suppress
from functools import partial

from nbfilter.doors.memory import Upload
from nbfilter.doors.smtp import replies
from nbfilter.doors.smtp.access import is_ours
from nbfilter.doors.smtp.connection import Connection
from nbfilter.doors.smtp.delivery import HEADROOM_BYTES, Transaction, deliver, printable, receive
from nbfilter.doors.smtp.envelope import (
    XCLIENT_NAMES,
    XFORWARD_NAMES,
    Extensions,
    Path,
    parse_xforward,
)
from nbfilter.doors.smtp.proxy import MIRRORED, Proxy
from nbfilter.doors.smtp.replies import Reply
from nbfilter.errors import NextHopUnavailable

_VERBS = "HELO EHLO LHLO STARTTLS XCLIENT XFORWARD MAIL RCPT DATA RSET NOOP VRFY QUIT"
_COMMANDS = [f"smtp_{verb}" for verb in _VERBS.split()]
_UNTAKEN_LISTED = 10
"""Recipients of one transaction. Someone who guesses addresses must not crowd out the history."""


class Session(Connection):
    def __init__(self, proxy: Proxy) -> None:
        self._transaction: Transaction | None = None
        self._offered: Extensions = {}
        self._refusal: Reply | None = None  # the latest to MAIL or RCPT
        super().__init__(proxy)

    def __dir__(self) -> list[str]:
        """aiosmtpd finds its commands in here, for each connection. These are all that we have."""
        return _COMMANDS

    def release(self) -> None:
        if self._transaction:
            self._transaction.close()
            self._transaction = None
        self._refusal = None
        self.client.forwarded = {}

    def stop(self, force: bool) -> None:
        if force or not self._transaction:
            super().stop(force)

    async def _greet(self, argument: str | None, protocol: str) -> None:
        if (protocol == "LMTP") != self.lmtp:
            return await self.say(replies.WRONG_GREETING)
        if not argument:
            return await self.say(replies.BAD_SYNTAX)
        self.release()
        self.client.helo = printable(self.client.told_helo or argument)
        self.client.protocol = protocol + "S" * (self.is_secured and protocol != "SMTP")
        if protocol == "SMTP":
            self._offered = {}
            return await self.say(replies.reply(250, self.hostname))
        self._offered = await self.proxy.extensions(self.client)
        size = self.settings.max_message_bytes
        their_size = self._offered.get("SIZE", "")
        if their_size.isdecimal() and int(their_size) > HEADROOM_BYTES:
            size = min(size, int(their_size) - HEADROOM_BYTES)
        offers = ["PIPELINING", f"SIZE {size}", *(k for k in MIRRORED if k in self._offered)]
        if self.proxy.configuration.server_tls and not self.is_secured:
            offers.append("STARTTLS")
        if self.client.trusted:
            offers.append(f"XFORWARD {' '.join(XFORWARD_NAMES)}")
        if self._takes_xclient():
            offers.append(f"XCLIENT {' '.join(XCLIENT_NAMES)}")
        return await self.say(replies.reply(250, self.hostname, *offers))

    async def smtp_HELO(self, hostname: str) -> None:
        await self._greet(hostname, "SMTP")

    async def smtp_EHLO(self, hostname: str) -> None:
        await self._greet(hostname, "ESMTP")

    async def smtp_LHLO(self, hostname: str) -> None:
        await self._greet(hostname, "LMTP")

    async def smtp_STARTTLS(self, arg: str) -> None:
        if self.is_secured:
            await self.say(replies.TLS_ALREADY)
        elif not self.proxy.configuration.server_tls:
            await self.say(replies.NO_TLS)
        elif arg:
            await self.say(replies.BAD_SYNTAX)
        else:
            self.release()
            self.client.helo = ""
            await self.start_tls()

    async def smtp_XFORWARD(self, arg: str | None) -> None:
        if not self.client.trusted:
            await self.say(replies.NOT_TRUSTED)
        elif self._transaction:
            await self.say(replies.IN_TRANSACTION)
        elif attributes := parse_xforward(arg):
            self.client.forwarded.update(attributes)
            await self.say(replies.OK)
        else:
            await self.say(replies.BAD_SYNTAX)

    def _takes_xclient(self) -> bool:
        """Not with LMTP, where Dovecot's proxy would name our own mail server with it."""
        return self.settings.verify_senders and self.client.trusted and not self.lmtp

    async def smtp_XCLIENT(self, arg: str | None) -> None:
        if not self._takes_xclient():
            return await self.say(replies.NO_XCLIENT)
        if self._transaction:
            return await self.say(replies.IN_TRANSACTION)
        with suppress(ValueError):
            if attributes := parse_xforward(arg, XCLIENT_NAMES):
                self.client = self.client.after_xclient(attributes, self.settings)
                return await self.say(replies.reply(220, self.hostname))
        return await self.say(replies.BAD_SYNTAX)

    async def smtp_RSET(self, arg: str) -> None:
        self.release()
        await self.say(replies.OK)

    async def smtp_NOOP(self, arg: str) -> None:
        await self.say(replies.OK)

    async def smtp_VRFY(self, arg: str) -> None:
        await self.say(replies.CANNOT_VERIFY)

    async def smtp_QUIT(self, arg: str) -> None:
        self.hang_up(replies.BYE)

    async def smtp_MAIL(self, arg: str | None) -> None:
        await self.say(await self._mail(Path.parse("FROM", arg)))

    async def _mail(self, sender: Path | None) -> Reply:
        if self.proxy.stopping and not self._transaction:
            return replies.SHUTTING_DOWN
        if not self.client.helo:
            return replies.GREET_FIRST
        if self._transaction:
            return replies.IN_TRANSACTION
        if sender is None:
            return replies.BAD_SYNTAX
        self.settings = self.proxy.configuration.settings
        size = sender.parameter("SIZE") or ""
        if size.isdecimal() and int(size) > self.settings.max_message_bytes:
            self.proxy.refused("size", self.client, sender=sender.address, size=size)
            return replies.TOO_LARGE
        self._refusal = None
        transaction = Transaction(self.client, sender.address, Upload(self.proxy.held), self.lmtp)
        self._transaction = transaction
        try:
            with self.proxy.asking_next_hop("mail", transaction.envelope):
                transaction.onward, answer = await self.proxy.next_hop.mail(
                    sender, self.client.trusted, self.client.xforward()
                )
        except NextHopUnavailable:
            answer = replies.NEXT_HOP_DOWN
        else:
            answer = self._unsupported(sender, transaction.onward.extensions) or answer
            if not answer.accepted:
                self.proxy.note_setback("mail", transaction.envelope(), answer)
        if not answer.accepted:
            self.proxy.metrics.count("actions", answer.action, self.proxy.name)
            self.proxy.list_untaken(transaction.envelope(), answer)
            transaction.close()
            self._transaction, self._refusal = None, answer
        return answer

    def _unsupported(self, path: Path, extensions: Extensions) -> Reply | None:
        """A refusal, if `path` relies on an extension that the next hop lacks."""
        needs = {
            "SMTPUTF8": not path.address.isascii(),
            "DSN": any(map(path.parameter, ("RET", "ENVID", "NOTIFY"))),
        }
        lacking = [name for name, needed in needs.items() if needed and name not in extensions]
        if any(name in self._offered for name in lacking):
            return replies.OFFER_WITHDRAWN
        return replies.NO_SMTPUTF8 if "SMTPUTF8" in lacking else None

    async def smtp_RCPT(self, arg: str | None) -> None:
        await self.say(await self._rcpt(Path.parse("TO", arg)))

    async def _rcpt(self, recipient: Path | None) -> Reply:
        transaction = self._transaction
        if not transaction:
            return self._out_of_order(replies.MAIL_FIRST)
        if recipient is None or not recipient.address:
            return replies.BAD_SYNTAX
        if not self.client.trusted and not is_ours(recipient.address, self.settings.domains):
            return self._deny_relaying(recipient)
        # One SMTP reply cannot carry the different outcomes that LMTP may give.
        one_only = self.proxy.configuration.next_hop.protocol == "lmtp" and not self.lmtp
        if len(transaction.recipients) >= (1 if one_only else self.settings.max_recipients):
            if not one_only:
                self.proxy.refused("recipients", self.client, sender=transaction.sender)
            transaction.turned_away += 1
            self.idle_commands -= transaction.turned_away <= self.settings.max_recipients
            return replies.TOO_MANY_RECIPIENTS
        answer = await self._ask_next_hop(transaction, recipient)
        if answer.accepted:
            transaction.recipients.append(recipient.address)
            self.idle_commands -= 1
        else:
            self._refusal = answer
            transaction.untaken += 1
            if transaction.untaken <= _UNTAKEN_LISTED:
                self.proxy.list_untaken(transaction.envelope_for(recipient.address), answer)
        return answer

    def _deny_relaying(self, recipient: Path) -> Reply:
        """Our own MTA would bounce the mail at a 5xx, for a mistake in our settings."""
        if not self.client.seems_our_own(self.settings):
            self.proxy.refused("relay", self.client, recipients=recipient.address)
            return replies.RELAY_DENIED
        advice = (
            f"deferred: if {self.client.address} is your own mail server, add it to "
            "trusted_networks; to take mail from anyone, list the recipient's domain in domains"
        )
        self.proxy.refused("relay", self.client, recipients=recipient.address, cause=advice)
        self._refusal = replies.NOT_SET_UP
        return self._refusal

    async def _ask_next_hop(self, transaction: Transaction, recipient: Path) -> Reply:
        if not transaction.onward:
            return replies.NEXT_HOP_DOWN
        envelope = partial(transaction.envelope_for, recipient.address)
        answer = self._unsupported(recipient, transaction.onward.extensions)
        try:
            with self.proxy.asking_next_hop("rcpt", envelope):
                answer = answer or await transaction.onward.rcpt(recipient, self.client.trusted)
        except NextHopUnavailable:
            transaction.close()
            return replies.NEXT_HOP_DOWN
        if not answer.accepted:
            self.proxy.note_setback("rcpt", envelope(), answer)
        return answer

    def _out_of_order(self, answer: Reply) -> Reply:
        """Commands pipelined behind a temporary refusal must not turn it into a permanent one."""
        return self._refusal if self._refusal and self._refusal.code < 500 else answer

    async def smtp_DATA(self, arg: str | None) -> None:
        transaction = self._transaction
        if not transaction or not transaction.recipients:
            return await self.say(self._out_of_order(replies.RCPT_FIRST))
        if not transaction.onward:
            self.release()
            return await self.say(replies.NEXT_HOP_DOWN)
        if arg:
            return await self.say(replies.BAD_SYNTAX)
        self.idle_commands = 0
        self.upload_deadline = self.loop.time() + self.settings.client_timeout_seconds
        await self.say(replies.SEND_DATA)
        if await receive(self.stream, transaction, self.settings):
            self.upload_deadline = None
        self._reset_timeout()
        await self._deliver(transaction)
        if self.upload_deadline is not None:  # we gave up before the dot
            self.hang_up()
        return None

    async def _deliver(self, transaction: Transaction) -> None:
        expected = len(transaction.recipients) if self.lmtp else 1
        told = 0

        def tell_early(answer: Reply) -> None:
            """An LMTP client times each reply, and sends again to whoever it has none for."""
            nonlocal told
            if self.proxy.configuration.next_hop.protocol == "lmtp" and told + 1 < expected:
                self.write(answer)
                told += 1

        answers = await deliver(self.proxy, transaction, tell_early)
        self.release()
        await self.say(*answers[told:expected])


class SmtpDoor(Proxy):
    def connection(self) -> asyncio.Protocol:
        return Session(self)
