"""One connection from the mail server, which stands for one SMTP session of its client.

When we hang up, the server does what its milter_default_action says.
"""

import asyncio
from collections.abc import Iterable, Sequence

from nbfilter.doors.door import Door
from nbfilter.doors.milter import message, packets
from nbfilter.doors.milter.message import IncomingMessage, edits, removals
from nbfilter.doors.trusted_connection import Malformed, TrustedConnection
from nbfilter.engine.gate.check import headers_to_remove, own_results_names
from nbfilter.engine.gate.result import Action, Envelope
from nbfilter.mail.parse.headers import Field
from nbfilter.verifying.client import Client

IDLE_SECONDS = 2 * 3600
"""The server is silent for as long as its own client takes, which may be a slow upload."""
_READ_BYTES = 128 * 1024
_MAX_ADDRESS_CHARS = 1000
# Sendmail's macros: j is the server's name, v its version, and i the queue id.
_CONNECTION_MACROS = ("j", "v", "tls_version")
_MESSAGE_MACROS = ("i", "auth_authen")
_REFUSALS = {"rejected": packets.REFUSED_AS_SPAM, "deferred": packets.FILTER_DOWN}


def _address(data: bytes) -> str:
    """Of MAIL or RCPT, whose parameters follow as further strings."""
    return packets.strings(data)[0][:_MAX_ADDRESS_CHARS].strip("<> ")


def _answer(action: Action, is_braked: bool, changes: Iterable[bytes]) -> bytes:
    if action in _REFUSALS:
        return packets.BRAKED if is_braked else _REFUSALS[action]
    return b"".join([*changes, packets.QUARANTINE if action == "held" else b"", packets.CONTINUE])


class MilterSession(TrustedConnection):
    def __init__(self, door: Door) -> None:
        super().__init__(door)
        self._terms: packets.Negotiation | None = None
        self._client = message.OriginalClient()
        self._macros: dict[str, str] = {}
        self._sender = ""
        self._recipients: list[str] = []
        self._further_recipients = 0
        self._incoming: IncomingMessage | None = None

    def _forget_message(self) -> None:
        self.upload.close()
        self.is_busy, self._incoming = False, None
        self._sender, self._recipients, self._further_recipients = "", [], 0
        for name in _MESSAGE_MACROS:
            self._macros.pop(name, None)

    def _on_macros(self, data: bytes) -> None:
        """A letter for the command that they come with, and then names and values."""
        # Each header repeats the queue id. In version 2, which has no DATA, the first brings it.
        if len(data) > 1 and not (data[0] == packets.HEADER and self._incoming):
            words = packets.strings(data[1:])
            for name, value in zip(words[::2], words[1::2], strict=False):
                if (name := name.strip("{}")) in _CONNECTION_MACROS + _MESSAGE_MACROS:
                    self._macros[name] = value[:_MAX_ADDRESS_CHARS]

    def _on_envelope_command(self, command: int, data: bytes) -> None:
        match command:
            case packets.CONNECT:
                self._client = message.OriginalClient.parse(data)
            case packets.HELO:
                self._client.helo = packets.strings(data)[0]
            case packets.MAIL:
                self.upload.close()
                self.is_busy, self._incoming = True, None
                self._sender, self._recipients = _address(data), []
            case packets.RCPT if len(self._recipients) < self.door.settings.max_recipients:
                self._recipients.append(_address(data))
            case packets.RCPT:
                self._further_recipients += 1
            case packets.ABORT:
                self._forget_message()
            case packets.NEW_CONNECTION:
                self._forget_message()
                self._client, self._macros = message.OriginalClient(), {}
            case packets.DATA | packets.END_OF_HEADERS | packets.UNKNOWN:
                pass
            case _:
                raise Malformed(f"unknown milter command {command:#04x}")

    def _trace(self, top: Sequence[Field]) -> tuple[int, bytes]:
        above = message.fields_above_received(top, self._macros, self.door.settings.authserv_ids)
        return above, message.received(self._client, self._macros, self._recipients)

    def _message(self) -> IncomingMessage:
        if not self._incoming:
            self.is_busy = True
            settings = self.door.settings
            self._incoming = IncomingMessage(
                self.upload, settings.max_message_bytes, self._trace, own_results_names(settings)
            )
        return self._incoming

    def _on_command(self, command: int, data: bytes, terms: packets.Negotiation) -> None:
        if command == packets.MACROS:
            self._on_macros(data)
        elif command == packets.HEADER:
            name, _, value = data.partition(b"\0")
            if not name or value.count(b"\0") != 1 or not value.endswith(b"\0"):
                raise Malformed("a milter packet with a header is not a name and a value")
            self._message().add_header(name, value[:-1] if terms.keeps_space else b" " + value[:-1])
        elif command in (packets.BODY, packets.END_OF_MESSAGE):
            self._message().add_body(data)
        else:
            self._on_envelope_command(command, data)

    def _envelope(self) -> Envelope:
        return Envelope(
            self._sender,
            self._recipients,
            self._client.address,
            self._macros.get("i"),
            self._macros.get("auth_authen") or None,
            may_reject=self._client.is_waiting and not self._further_recipients,
            smtp_client=Client(self._client.address or "", self._client.helo, self._sender),
            may_hold=bool(self._terms and self._terms.may_hold and self._macros.get("i")),
            further_recipients=self._further_recipients,
        )

    async def _unchecked(self, incoming: IncomingMessage, limit: str) -> bytes:
        """Let a message pass that we could not hold, but not with a verdict of its sender's."""
        settings = self.door.settings
        defers = limit == "memory" and settings.defer_unscored and not settings.shadow
        usual: Action = "deferred" if defers else "relayed"
        action = await self.door.over_limit(limit, self._envelope(), incoming.size, usual)
        return _answer(action, action != usual, removals(incoming, headers_to_remove(settings)))

    async def _final_answer(self, terms: packets.Negotiation) -> bytes:
        incoming = self._message()
        if incoming.passed_limit:
            return await self._unchecked(incoming, incoming.passed_limit)
        result = await self.check(self.upload.take(), self._envelope())
        return _answer(result.action, result.is_braked, edits(incoming, result, terms.keeps_space))

    async def talk(self) -> None:
        splitter, is_idle = packets.PacketSplitter(), False
        while piece := await self.stream.read(_READ_BYTES):
            if is_idle:
                self.wait_for_client()
            for command, data in splitter.feed(piece):
                if command == packets.QUIT:
                    return
                if command == packets.NEGOTIATE:
                    wants_to_hold = self.door.settings.brake == "hold"
                    self._terms = packets.Negotiation.negotiate(data, wants_to_hold)
                    await self.send(self._terms.answer)
                    continue
                if not self._terms:
                    raise Malformed("a milter connection must start with the negotiation")
                self._on_command(command, data, self._terms)
                if command == packets.END_OF_MESSAGE:
                    await self.send(await self._final_answer(self._terms))
                    self._forget_message()
                elif command in self._terms.to_answer:
                    await self.send(packets.CONTINUE)
            self.acknowledge_now()  # or Postfix stalls for 40 ms in most messages
            is_idle = bool(self._terms) and not (splitter.is_inside_packet or self._incoming)
            if is_idle:
                self.wait_for_client(IDLE_SECONDS)


class MilterDoor(Door):
    name = "milter"

    def connection(self) -> asyncio.Protocol:
        return MilterSession(self)
