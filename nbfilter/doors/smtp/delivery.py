"""A message's way through the proxy: from DATA, through the gate, and on to the next hop.

`receive` keeps to the limits on size and memory. `deliver` turns every failure into a reply.
"""

import asyncio
import email.utils
import re
import time
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import lru_cache

from nbfilter.doors.memory import NoRoom, Upload
from nbfilter.doors.smtp import replies
from nbfilter.doors.smtp.access import SmtpClient
from nbfilter.doors.smtp.data import CRLF, Unstuffer, chunks
from nbfilter.doors.smtp.proxy import Proxy
from nbfilter.doors.smtp.relay import OnReply, OnwardTransaction
from nbfilter.doors.smtp.replies import Reply
from nbfilter.engine.gate.recording import record
from nbfilter.engine.gate.result import Envelope, Result
from nbfilter.errors import NextHopUnavailable
from nbfilter.mail.editing import separator_before
from nbfilter.settings.schema import Settings

HEADROOM_BYTES = 1024
"""More than our headers can add to a message."""
MAX_HOPS = 100  # RFC 5321 section 6.3
MAX_OWN_HOPS = 10
_REFUSALS = {"rejected": replies.REFUSED_AS_SPAM, "deferred": replies.FILTER_DOWN}

MAX_DISCARDED_BYTES = 256 * 1024 * 1024
"""How much is read past max_message_bytes, to be able to answer at the dot."""


@dataclass(slots=True)
class Transaction:
    client: SmtpClient
    sender: str
    upload: Upload
    is_lmtp: bool = False
    recipients: list[str] = field(default_factory=list)
    turned_away: int = 0
    untaken: int = 0
    """How many recipients the next hop did not take."""
    onward: OnwardTransaction | None = None
    size: int = 0
    refusal: tuple[str, Reply] | None = None
    """The limit that the data passed, and the reply for that."""
    seconds: dict[str, float] = field(default_factory=dict)
    result: Result | None = None
    answers: list[Reply] = field(default_factory=list)
    cause: str | None = None
    login: str | None = None

    def envelope(self) -> Envelope:
        return Envelope(
            self.sender,
            self.recipients,
            self.client.origin,
            self.client.told("IDENT"),
            self.login,
            may_reject=not self.client.has_queued,
            at_delivery=self.is_lmtp,
            from_stranger=not self.client.trusted,
            smtp_client=self.client.for_spf(self.sender),
            is_queued=self.client.has_queued,
        )

    def envelope_for(self, recipient: str) -> Envelope:
        return replace(self.envelope(), recipients=[recipient])

    def close(self) -> None:
        self.upload.close()
        self.result = None  # it holds the message
        if self.onward:
            self.onward.close()
            self.onward = None


class _Intake:
    """Keeps the pieces of a message until it passes a limit, and then only counts them."""

    def __init__(self, transaction: Transaction, settings: Settings) -> None:
        self._transaction, self._settings = transaction, settings
        self._size_with_crlf = 0  # up to twice what was sent, if lines end in a bare LF or CR

    def keep(self, piece: bytes) -> None:
        transaction, settings = self._transaction, self._settings
        self._size_with_crlf += len(piece)
        never_fits = self._size_with_crlf > settings.max_held_bytes
        if transaction.size > settings.max_message_bytes or never_fits:
            transaction.refusal = "size", replies.TOO_LARGE
        if not transaction.refusal:
            try:
                transaction.upload.add(piece)
            except NoRoom:
                transaction.refusal = "memory", replies.OUT_OF_MEMORY
        if transaction.refusal:
            transaction.upload.close()


async def receive(
    stream: asyncio.StreamReader, transaction: Transaction, settings: Settings
) -> bool:
    """Read the data into `transaction`. Returns False if we gave up before the final dot."""
    started = time.perf_counter()
    unstuffer, intake = Unstuffer(), _Intake(transaction, settings)
    transaction.size = -len(CRLF)  # the chunks start with the end of the DATA command
    try:
        async with aclosing(chunks(stream)) as incoming:
            async for chunk in incoming:
                transaction.size += len(chunk)
                intake.keep(unstuffer.feed(chunk))
                if transaction.size > settings.max_message_bytes + MAX_DISCARDED_BYTES:
                    return False
        intake.keep(unstuffer.finish())
        return True
    finally:
        transaction.seconds["receive"] = time.perf_counter() - started


def printable(helo: str) -> str:
    """A client's name for itself, fit for a header and a command."""
    return re.sub(r"[^A-Za-z0-9.:_\[\]-]", "_", helo[:255])


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return email.utils.formatdate(second, localtime=True)


def _received(mail_id: str, client: SmtpClient, settings: Settings) -> bytes:
    """Our trace header. Shadow mode does without, if one of our servers has written its own."""
    if settings.shadow and client.trusted:
        return b""
    return (
        f"Received: from {client.helo} ([{client.literal}])\r\n"
        f"\tby {settings.hostname} (nbfilter) with {client.protocol}\r\n"
        f"\tid {mail_id}; {_date(int(time.time()))}\r\n"
    ).encode()


async def _check_and_relay(proxy: Proxy, transaction: Transaction, on_reply: OnReply) -> str:
    """Leaves the replies in `transaction`, and returns the action taken."""
    settings, seconds, answers = proxy.settings, transaction.seconds, transaction.answers
    raw = transaction.upload.take()
    if settings.brake != "off":
        reader = proxy.services.reader
        transaction.login = await reader.run_on_header(transaction.client.login_in, raw)
    result = await proxy.gate.check(raw, transaction.envelope())
    transaction.result, mail = result, result.mail
    if mail.hops > MAX_HOPS or mail.own_hops >= MAX_OWN_HOPS:
        proxy.metrics.count("refusals", "loop", proxy.name)
        answers.append(replies.LOOPING)
        return "refused"
    if result.action in _REFUSALS:
        answers.append(replies.BRAKED if result.is_braked else _REFUSALS[result.action])
        return result.action
    await result.tag_subject(proxy.services.reader)
    raw, spam = result.message, result.action == "tagged"
    head = (
        "".join([f"{name}: {value}\r\n" for name, value in result.add]).encode()
        + (b"" if result.is_submission else _received(mail.id, transaction.client, settings))
        + separator_before(raw)
    )
    assert transaction.onward is not None
    started = time.perf_counter()

    def heard(answer: Reply) -> None:
        answers.append(answer)
        on_reply(answer)
        if answer.accepted:
            proxy.note_taken()
        elif proxy.configuration.next_hop.protocol == "lmtp":
            recipient = transaction.recipients[len(answers) - 1]
            proxy.note_setback("data", transaction.envelope_for(recipient), answer)
        else:
            proxy.note_setback("data", transaction.envelope(), answer)

    try:
        with proxy.asking_next_hop("data", transaction.envelope):
            await transaction.onward.data(head, raw, spam, heard)
        proxy.outage.worked()
    except NextHopUnavailable as error:
        transaction.cause = str(error)
        answers.append(replies.NEXT_HOP_DOWN)
    seconds["relay"] = time.perf_counter() - started
    if any(answer.accepted for answer in answers):
        return result.action
    return "refused" if all(answer.code >= 500 for answer in answers) else "deferred"


def _record(proxy: Proxy, transaction: Transaction, action: str) -> None:
    reply = " | ".join(map(str, dict.fromkeys(transaction.answers))) or None
    record(
        proxy.services,
        proxy.name,
        transaction.envelope(),
        transaction.result,
        action,
        transaction.size,
        reply=reply,
        cause=transaction.cause,
        seconds=transaction.seconds,
        is_over_limit=transaction.refusal is not None,
    )


async def deliver(proxy: Proxy, transaction: Transaction, on_reply: OnReply) -> list[Reply]:
    """Finish the transaction, and return one reply for each recipient. Never raises.

    `on_reply` is given the next hop's final replies as they come.
    """
    answers = transaction.answers
    try:
        if transaction.refusal:
            reason, answer = transaction.refusal
            proxy.metrics.count("refusals", reason, proxy.name)
            answers.append(answer)
            action = answer.action
        else:
            action = await _check_and_relay(proxy, transaction, on_reply)
    except asyncio.CancelledError:
        _record(proxy, transaction, "aborted")
        raise
    except Exception as error:
        proxy.gate.crashed(error)
        answers.append(replies.OUR_FAULT)
        action = "deferred"
    _record(proxy, transaction, action)
    count = len(transaction.recipients)
    answers = (answers + answers[-1:] * count)[:count]
    if any(answer.accepted for answer in answers):  # its entry does not show who went without
        for recipient, answer in zip(transaction.recipients, answers, strict=True):
            if not answer.accepted:
                proxy.list_untaken(transaction.envelope_for(recipient), answer)
    return answers
