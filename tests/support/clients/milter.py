"""The mail server's side of the milter protocol, in the order that Postfix has."""

import re
import socket
import struct
from typing import NamedTuple

POSTFIX_OFFER = struct.pack("!III", 6, 0x1FF, 0x1FFFFF)
OLDEST_OFFER = struct.pack("!III", 2, 0x3F, 0x7F)


def packet(letter, data=b""):
    return struct.pack("!I", len(data) + 1) + letter + data


def connect(name=b"far.example.net", family=b"4", port=2525, address=b"192.0.2.7"):
    return [
        packet(b"D", b"Cj\0mx.example.org\0v\0Postfix 3.7\0"),
        packet(b"C", name + b"\0" + family + struct.pack("!H", port) + address + b"\0"),
        packet(b"H", b"far.example.net\0"),
    ]


def envelope(sender="someone@example.net", to=("you@example.org",), macros=b""):
    return [
        packet(b"D", b"Mi\x004XyZ1A0bQ2\0" + macros),
        packet(b"M", f"<{sender}>\0SIZE=1\0".encode()),
        *[packet(b"R", f"<{recipient}>\0".encode()) for recipient in to],
        packet(b"T"),
    ]


def content(raw, keep_space=True):
    header, _, body = raw.partition(b"\r\n\r\n")
    packets = []
    for field in re.split(rb"\r\n(?![ \t])", header):
        name, _, value = field.replace(b"\r\n", b"\n").partition(b":")
        value = value if keep_space else value.removeprefix(b" ")
        packets += [packet(b"D", b"Li\x004XyZ1A0bQ2\0"), packet(b"L", name + b"\0" + value + b"\0")]
    chunks = [packet(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535)]
    return [*packets, packet(b"N"), *chunks]


class Answer(NamedTuple):
    reply: str
    """The SMTP reply, the reason for holding the message, or "continue"."""
    added: dict
    changed: list

    @property
    def verdict(self):
        return self.added["X-NBFilter"].strip().partition(";")[0]

    @property
    def id(self):
        return self.added["X-NBFilter"].partition("id=")[2]


class MilterClient:
    """Raises ConnectionError when the milter hangs up."""

    def __init__(self, address, offer=POSTFIX_OFFER, source="127.0.0.1", **client):
        if isinstance(address, int):
            self.socket = socket.create_connection(("127.0.0.1", address), 60, (source, 0))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(str(address))
        self._file, self._is_old = self.socket.makefile("rb"), offer == OLDEST_OFFER
        try:
            self.socket.sendall(packet(b"O", offer))
            assert self.reply()[0] == b"O"
            self.say(connect(**client))
        except OSError:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def reply(self):
        start = self._file.read(5)
        if len(start) < 5:
            raise ConnectionError("the milter hung up")
        return start[4:], self._file.read(int.from_bytes(start[:4]) - 1)

    def say(self, packets):
        self.socket.sendall(b"".join(packets))
        for letter in [each[4:5] for each in packets]:
            if letter == b"M" or (self._is_old and letter not in b"DA"):
                assert self.reply() == (b"c", b"")

    def finish(self):
        self.socket.sendall(packet(b"E"))
        added, changed = {}, []
        while (reply := self.reply())[0] in b"im":
            name, value, _ = reply[1][4:].decode().split("\0")
            if reply[0] == b"i":
                added[name] = value
            else:
                changed.append((name, int.from_bytes(reply[1][:4]), value))
        if reply[0] == b"q":  # its reason stands for the reply
            assert self.reply() == (b"c", b"")
        return Answer(reply[1][:-1].decode() or "continue", added, changed)

    def send(self, raw, **given):
        self.say(envelope(**given))
        self.say(content(raw, keep_space=not self._is_old))
        return self.finish()
