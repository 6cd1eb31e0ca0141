"""Clients of all five doors, which send each message until it has an answer.

A refusal, an edit to the message or a wrong id fails the run. No setting asks for a refusal.
"""

import http.client
import itertools
import json
import random
import re
import threading
from collections import Counter, deque
from contextlib import contextmanager, nullcontext
from functools import partial

from tests.support.basics import free_port
from tests.support.clients import smtp
from tests.support.clients.doors import (
    ask_spamd,
    connect,
    rest_of,
    rspamd_request,
    spamd_request,
    stamp_of,
)
from tests.support.clients.milter import MilterClient
from tests.support.faults.loops import Loops
from tests.support.faults.numbered import check_added, id_of, label_of, numbered, recipient_of
from tests.support.faults.senders import CLIENT_ADDRESS, sender_of

_MESSAGES_A_CONNECTION = 10
_LATEST = 50
_SPAMASSASSINS_WORDS = re.compile(r" tests=[\w,]+ autolearn=disabled")
_UNREFUTED = re.compile(r"[^;]+(?:; \w+=(?:pass|none|temperror)[^;\n]*)+\n")


class Deferred(Exception):
    """A 4xx reply over SMTP."""


def more_doors():
    """Settings that open the doors which are closed by default."""
    return {door: f"127.0.0.1:{free_port()}" for door in ("milter", "spamd", "rspamd")}


def port_of(daemon, door):
    return int(daemon.settings["listen" if door == "smtp" else door].rpartition(":")[2])


def _verdict(number, verdict, mail_id):
    assert mail_id == id_of(number), f"the daemon read something other than number {number}"
    return verdict, None


def _verifies(daemon):
    return daemon.settings.get("verify_senders", False)


@contextmanager
def _smtp(daemon):
    def send(number):
        commands = (
            f"XFORWARD ADDR={CLIENT_ADDRESS} HELO=far.example.net",
            f"MAIL FROM:<{sender_of(number)}>",
            f"RCPT TO:<{recipient_of(number)}>",
            "DATA",
        )
        client.socket.sendall("".join(f"{command}\r\n" for command in commands).encode())
        for code in "250", "250", "250", "354":
            expect(code)
        client.socket.sendall(smtp.stuff(numbered(number)))
        expect("250")
        return "accepted", None

    def expect(code):
        if not (reply := client.reply()):
            raise ConnectionError
        if reply.startswith("4"):
            raise Deferred
        assert reply.startswith(code), reply

    with smtp.Client(daemon.port) as client:
        client.ask("EHLO client.example.net")
        yield send


@contextmanager
def _milter(daemon):
    def ask(number):
        answer = client.send(numbered(number), sender=sender_of(number), to=[recipient_of(number)])
        assert (answer.reply, answer.changed) == ("continue", []), answer
        inserted = [f"{name}:{value}\r\n" for name, value in answer.added.items()]
        return check_added(number, "".join(reversed(inserted)), _verifies(daemon))

    with MilterClient(port_of(daemon, "milter")) as client:
        yield ask


def _whole(answer):
    """The head and the body. Raises ConnectionError if the answer was cut off."""
    head, _, body = answer.partition(b"\r\n\r\n")
    length = re.search(rb"(?i)content-length: (\d+)", head)
    if not length or len(body) < int(length[1]):
        raise ConnectionError
    return head, body


def _ask_spamd(daemon, number):
    raw, to = numbered(number), recipient_of(number)
    answer = ask_spamd(port_of(daemon, "spamd"), spamd_request("PROCESS", raw, f"User: {to}"))
    assert not answer or answer.startswith((b"SPAMD/1.0 75 ", b"SPAMD/1.1 0 ")), answer[:200]
    _, stamped = _whole(answer)
    assert stamped.endswith(raw), stamped[:1000]
    added = _SPAMASSASSINS_WORDS.sub("", stamped.removesuffix(raw).decode())
    if _verifies(daemon):  # this door does not know the client, so the results are fewer
        added, results = added.split("Authentication-Results: ")
        assert _UNREFUTED.fullmatch(results), results
    return check_added(number, added, verifies=False)


def _ask_rspamd(daemon, number):
    raw, to = numbered(number), recipient_of(number)
    with connect(port_of(daemon, "rspamd")) as link:
        link.sendall(rspamd_request("/checkv2", raw, f"Rcpt: {to}"))
        answer = json.loads(_whole(rest_of(link))[1])
    assert answer.get("action") in ("no action", "add header"), answer
    stamp = answer["milter"]["add_headers"]["X-NBFilter"]
    return _verdict(number, *stamp_of(f"X-NBFilter: {stamp}".encode()))


def _ask_http(daemon, number):
    raw, to = numbered(number), recipient_of(number)
    status, answer = daemon.request("POST", "/v1/classify", raw, user=to)
    if status == 503 and "Redis" in answer["error"]:
        return "unscored", None
    assert status == 200, answer
    return _verdict(number, answer["verdict"], answer["id"])


def _one_connection_each(ask):
    return lambda daemon: nullcontext(partial(ask, daemon))


DOORS = {
    "smtp": _smtp,
    "milter": _milter,
    "spamd": _one_connection_each(_ask_spamd),
    "rspamd": _one_connection_each(_ask_rspamd),
    "http": _one_connection_each(_ask_http),
}
"""Each opens a connection to a daemon, and gives a function that sends the message of a number.

That returns the verdict, or `accepted`, and the verification if the door tells it.
"""


class Traffic(Loops):
    """`doors` names the door of each client, which rests for `rest_seconds` after a message."""

    def __init__(self, daemons, doors, rest_seconds=0):
        super().__init__()
        self._daemons, self._rest_seconds = daemons, rest_seconds
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self.answered, self.accepted, self.latest = 0, set(), deque([0], _LATEST)
        self.outcomes = {door: Counter() for door in doors}
        """Of attempts: `lost` or `deferred`, or in the end `accepted`, `scored` or `unscored`."""
        self.verdicts = Counter()
        """By label and verdict, at the doors that give one."""
        self.verifications = Counter()
        for door in doors:
            self.start(self._send_all, door)

    def _note_failure(self, door, error):
        with self._lock:
            self.outcomes[door]["deferred" if isinstance(error, Deferred) else "lost"] += 1

    def _note_answer(self, door, number, answer, verified):
        with self._lock:
            self.verifications[verified] += 1
            if answer == "accepted":
                self.accepted.add(number)
            else:
                self.verdicts[label_of(number), answer] += 1
            self.outcomes[door][answer if answer in ("accepted", "unscored") else "scored"] += 1
            self.answered += 1
            self.latest.append(number)

    def _send_all(self, door):
        number = next(self._numbers)
        while True:
            try:
                with DOORS[door](random.choice(self._daemons)) as send:
                    for _ in range(_MESSAGES_A_CONNECTION):
                        self._note_answer(door, number, *send(number))
                        if self.finishing.wait(self._rest_seconds):
                            return
                        number = next(self._numbers)
            except (OSError, http.client.HTTPException, Deferred) as error:
                self._note_failure(door, error)
                self.before_retry()
            except AssertionError as error:
                error.add_note(f"The message was number {number}, at the door {door}.")
                raise
