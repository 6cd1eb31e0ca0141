"""Every reply of our own. Our own trouble never earns a 5xx, and its cause goes to the log."""

from typing import NamedTuple

from nbfilter.doors.door import BRAKED_TEXT


class Reply(NamedTuple):
    code: int
    lines: tuple[bytes, ...]

    @property
    def accepted(self) -> bool:
        return 200 <= self.code < 300

    @property
    def action(self) -> str:
        """What becomes of mail that is not accepted."""
        return "refused" if self.code >= 500 else "deferred"

    def wire(self) -> bytes:
        *early, last = self.lines
        return b"".join([b"%d-%b\r\n" % (self.code, line) for line in early]) + (
            b"%d %b\r\n" % (self.code, last)
        )

    def __str__(self) -> str:
        return f"{self.code} {b' '.join(self.lines).decode(errors='replace')}"


def reply(code: int, *lines: str) -> Reply:
    return Reply(code, tuple(line.encode() for line in lines))


OK = reply(250, "2.0.0 Ok")
READY_FOR_TLS = reply(220, "2.0.0 Ready to start TLS")
BYE = reply(221, "2.0.0 Bye")
CANNOT_VERIFY = reply(252, "2.5.0 Send mail to find out")
SEND_DATA = reply(354, "End data with <CR><LF>.<CR><LF>")

SHUTTING_DOWN = reply(421, "4.3.2 Shutting down, please retry")
TOO_MANY_CONNECTIONS = reply(421, "4.7.0 Too many connections, please retry")
TOO_MANY_COMMANDS = reply(421, "4.7.0 Too many commands without mail")
TIMED_OUT = reply(421, "4.4.2 Timed out waiting for you")
OUR_FAULT = reply(451, "4.3.0 Local error, please retry")
FILTER_DOWN = reply(451, "4.3.0 Spam filter unavailable, please retry")
BRAKED = reply(451, f"4.7.1 {BRAKED_TEXT}")
NEXT_HOP_DOWN = reply(451, "4.4.1 Mail server unreachable, please retry")
OFFER_WITHDRAWN = reply(451, "4.3.3 Mail server changed its extensions, please retry")
NOT_SET_UP = reply(451, "4.3.5 The spam filter is not set up for this client, please retry")
OUT_OF_MEMORY = reply(452, "4.3.1 Too busy for a message of this size, please retry")
TOO_MANY_RECIPIENTS = reply(452, "4.5.3 Too many recipients, send the rest separately")
NO_TLS = reply(454, "4.7.0 TLS is not available")

BAD_COMMAND = reply(500, "5.5.2 Command not recognised or too long")
BAD_SYNTAX = reply(501, "5.5.4 Syntax error in arguments")
WRONG_GREETING = reply(500, "5.5.1 Wrong greeting for this protocol")
GREET_FIRST = reply(503, "5.5.1 Send a greeting first")
IN_TRANSACTION = reply(503, "5.5.1 A mail transaction is open already: finish it or send RSET")
MAIL_FIRST = reply(503, "5.5.1 Send MAIL first")
RCPT_FIRST = reply(503, "5.5.1 No valid recipients")
TLS_ALREADY = reply(503, "5.5.1 TLS is already active")
NO_XCLIENT = reply(550, "5.7.0 XCLIENT is not allowed here")
NOT_TRUSTED = reply(550, "5.7.0 XFORWARD is not allowed from your address")
REFUSED_AS_SPAM = reply(550, "5.7.1 Message looks like spam")
TOO_LARGE = reply(552, "5.3.4 Message is too large")
NO_SMTPUTF8 = reply(553, "5.6.7 Non-ASCII addresses are not supported")
RELAY_DENIED = reply(554, "5.7.1 Relay access denied")
LOOPING = reply(554, "5.4.6 Too many hops, the message is looping")
