"""The milter protocol's packets, versions 2 to 6. Input that is not of it raises Malformed.

A packet is a length of four bytes, a letter, and data that is mostly strings ending in NUL.
There is no specification: the names here follow libmilter's mfdef.h.
"""

import struct
from collections.abc import Iterator
from enum import IntFlag
from typing import NamedTuple

from nbfilter.doors.door import BRAKED_TEXT
from nbfilter.doors.trusted_connection import Malformed

MAX_PACKET_BYTES = 256 * 1024
"""Postfix sends at most 64 KiB of body, or a header of up to its header_size_limit of 100 KiB."""
_OLDEST_VERSION, _NEWEST_VERSION = 2, 6
_NUMBER = struct.Struct("!I")
_OPTIONS = struct.Struct("!III")

ABORT, BODY, CONNECT, MACROS, END_OF_MESSAGE, HELO, NEW_CONNECTION = b"ABCDEHK"
HEADER, MAIL, END_OF_HEADERS, NEGOTIATE, QUIT, RCPT, DATA, UNKNOWN = b"LMNOQRTU"


class _Allowed(IntFlag):
    ADD_HEADERS = 0x1
    CHANGE_HEADERS = 0x10
    QUARANTINE = 0x20
    CHOOSE_MACROS = 0x100


_NO_UNKNOWN_COMMANDS = 0x100
_KEEP_LEADING_SPACE = 0x100000
# MAIL is answered, so that the server tells us at once that a message is under way.
_NO_REPLY_TO = {
    HEADER: 0x80,
    CONNECT: 0x1000,
    HELO: 0x2000,
    RCPT: 0x8000,
    DATA: 0x10000,
    UNKNOWN: 0x20000,
    END_OF_HEADERS: 0x40000,
    BODY: 0x80000,
}
_AT_CONNECT, _AT_HELO, _AT_MAIL, _AT_DATA = 0, 1, 2, 4
_MACROS_WANTED = {
    _AT_CONNECT: b"j v",
    _AT_HELO: b"{tls_version}",
    _AT_MAIL: b"i {auth_authen}",
    _AT_DATA: b"i",
}
"""We ask for these macros, whatever the server is set to send."""


def _packet(letter: bytes, data: bytes = b"") -> bytes:
    return _NUMBER.pack(len(data) + 1) + letter + data


CONTINUE = _packet(b"c")
REFUSED_AS_SPAM = _packet(b"y", b"550 5.7.1 Message looks like spam\0")
FILTER_DOWN = _packet(b"y", b"451 4.3.0 Spam filter unavailable, please retry\0")
BRAKED = _packet(b"y", f"451 4.7.1 {BRAKED_TEXT}\0".encode())
QUARANTINE = _packet(b"q", b"nbfilter has braked this login\0")
"""Postfix puts the message into its hold queue."""


def insert_header(name: bytes, value: bytes) -> bytes:
    """Ask the server to put a header above all others."""
    return _packet(b"i", b"%b%b\0%b\0" % (_NUMBER.pack(0), name, value))


def change_header(name: bytes, occurrence: int, value: bytes) -> bytes:
    """The first header of that name is occurrence 1. An empty value removes the header."""
    return _packet(b"m", b"%b%b\0%b\0" % (_NUMBER.pack(occurrence), name, value))


def strings(data: bytes) -> list[str]:
    if not data.endswith(b"\0"):
        raise Malformed("a string in a milter packet has no end")
    return data[:-1].decode(errors="replace").split("\0")


class Negotiation(NamedTuple):
    """What was agreed at the start of a connection."""

    answer: bytes
    to_answer: frozenset[int]
    """The commands at which the server waits for CONTINUE."""
    keeps_space: bool
    """Whether a header's value includes the space after its colon, in both directions."""
    may_hold: bool

    @classmethod
    def negotiate(cls, offer: bytes, wants_to_hold: bool = False) -> "Negotiation":
        if len(offer) < _OPTIONS.size:
            raise Malformed("the milter negotiation is cut short")
        version, allowed, steps = _OPTIONS.unpack_from(offer)
        needed = _Allowed.ADD_HEADERS | _Allowed.CHANGE_HEADERS
        if version < _OLDEST_VERSION or allowed & needed != needed:
            raise Malformed("the mail server does not let milters add and change headers")
        allowed &= needed | _Allowed.CHOOSE_MACROS | (_Allowed.QUARANTINE if wants_to_hold else 0)
        steps &= _NO_UNKNOWN_COMMANDS | _KEEP_LEADING_SPACE | sum(_NO_REPLY_TO.values())
        answer = _OPTIONS.pack(min(version, _NEWEST_VERSION), allowed, steps)
        if allowed & _Allowed.CHOOSE_MACROS:
            for stage, names in _MACROS_WANTED.items():
                answer += _NUMBER.pack(stage) + names + b"\0"
        answered = [command for command, flag in _NO_REPLY_TO.items() if not steps & flag]
        keeps_space = bool(steps & _KEEP_LEADING_SPACE)
        may_hold = bool(allowed & _Allowed.QUARANTINE)
        return cls(_packet(b"O", answer), frozenset([MAIL, *answered]), keeps_space, may_hold)


class PacketSplitter:
    """Turns bytes, however they are cut, into commands and their data."""

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def is_inside_packet(self) -> bool:
        return bool(self._rest)

    def feed(self, piece: bytes) -> Iterator[tuple[int, bytes]]:
        rest = self._rest
        rest += piece
        while len(rest) > _NUMBER.size:
            (length,) = _NUMBER.unpack_from(rest)
            if not 0 < length <= MAX_PACKET_BYTES:
                raise Malformed("this is not the milter protocol, or a packet is too large")
            end = _NUMBER.size + length
            if len(rest) < end:
                return
            command, data = rest[_NUMBER.size], bytes(rest[_NUMBER.size + 1 : end])
            del rest[:end]
            yield command, data
