"""What the sessions of one worker share: the next hop, and the use of limits."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nbfilter import log
from nbfilter.admin.history.overview import NEXT_HOP_TOOK, Setback
from nbfilter.doors.door import Door
from nbfilter.doors.smtp.access import SmtpClient
from nbfilter.doors.smtp.envelope import Extensions
from nbfilter.doors.smtp.maildir import Maildir
from nbfilter.doors.smtp.relay import NextHop, Relay
from nbfilter.doors.smtp.replies import Reply
from nbfilter.engine.gate.check import Gate
from nbfilter.engine.gate.recording import add_unread_to_history
from nbfilter.engine.gate.result import Envelope
from nbfilter.errors import NextHopUnavailable
from nbfilter.settings.configuration import Configuration
from nbfilter.settings.endpoints import Address

MIRRORED = ("8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES")
GIVING_UP_SECONDS = 5
"""A client that closes after waiting this long for us has given up. Sooner, it may still listen."""


def open_next_hop(configuration: Configuration) -> NextHop:
    if configuration.next_hop.protocol == "maildir":
        return Maildir(configuration.next_hop.path)
    return Relay(configuration)


class Proxy(Door):
    name = "smtp"

    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        self.next_hop = open_next_hop(gate.configuration)
        self.outage = log.Outage("next_hop")
        self.strangers: Counter[Address | None] = Counter()
        gate.needs.append(self.next_hop.extensions)

    def note_setback(
        self, stage: str, envelope: Envelope, answer: Reply | NextHopUnavailable
    ) -> None:
        """Log and count that the next hop did not take mail, or one of its recipients."""
        if isinstance(answer, Reply):
            setback, said = Setback(stage, answer.code), {"reply": str(answer)}
        else:
            setback, said = Setback(stage, None), {"cause": str(answer)}
        self.metrics.count(f"next_hop_{setback.kind}s", stage)
        self.services.recent.add_tally(setback.tally)
        log.event(
            "next_hop",
            "warning",
            stage=stage,
            client=envelope.client,
            queue_id=envelope.queue_id,
            sender=None if stage == "greeting" else envelope.sender,
            recipients=",".join(envelope.recipients) or None,
            **said,
        )

    def note_taken(self) -> None:
        self.services.recent.add_tally(NEXT_HOP_TOOK)

    def list_untaken(self, envelope: Envelope, answer: Reply | None) -> None:
        """Put an envelope into the history, with what the client was told, if it still listened."""
        action = answer.action if answer else "aborted"
        add_unread_to_history(self.services, envelope, action, "next_hop", answer and str(answer))

    def _next_hop_failed(self, error: NextHopUnavailable) -> None:
        self.metrics.count("errors", "next_hop")
        self.outage.failed(error)

    @contextmanager
    def asking_next_hop(self, stage: str, envelope: Callable[[], Envelope]) -> Iterator[None]:
        """Note the next hop's failure, which may be that it outlasted the client."""
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            yield
        except NextHopUnavailable as error:
            self._next_hop_failed(error)
            if stage != "greeting":  # after which the client goes on to MAIL, and we try again
                self.note_setback(stage, envelope(), error)
            raise
        except asyncio.CancelledError:
            if (waited := clock() - started) > GIVING_UP_SECONDS:
                cause = f"the next hop did not answer in the {waited:.0f} s that the client waited"
                self._next_hop_failed(silence := NextHopUnavailable(cause))
                self.note_setback(stage, envelope(), silence)
                if stage != "data":  # the message itself is listed
                    self.list_untaken(envelope(), None)
            raise

    def refused(self, reason: str, client: SmtpClient, **fields: object) -> None:
        self.refusals.note(reason, client.origin, **fields)

    async def extensions(self, client: SmtpClient) -> Extensions:
        try:
            with self.asking_next_hop("greeting", lambda: Envelope(client=client.origin)):
                return await self.next_hop.extensions(mail_waits=True)
        except NextHopUnavailable:
            # An MTA bounces mail that needs what is not offered. Offer all, and defer at MAIL.
            return dict.fromkeys(MIRRORED, "")

    async def stop(self, grace_seconds: float) -> None:
        await super().stop(grace_seconds)
        self.next_hop.close()
