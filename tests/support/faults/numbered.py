"""Mail that is made again from its number, so that none need be kept, and a next hop for it."""

import itertools
import random
import re
import threading
from collections import Counter, deque
from functools import lru_cache

from nbfilter.mail.identity import Identity
from tests.support.faults.senders import sender_of, signature_of, verification
from tests.support.servers.sink import Sink

USERS = 200
_WORDS, _COMMON_WORDS_A_MESSAGE, _OWN_WORDS_A_MESSAGE = 5000, 40, 20
_FALLING_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, _WORDS + 1)))
_FILLER_LINES = [3] * 30 + [1400]  # the larger is read in a thread, and always finds room
HTML_SHARE = 1 / 3
"""Helpers read this, and all large mail."""
_PAGE = (
    "<html><style>.own {{ color: #333 }}</style><table><tr><td>\r\n{common}</td></tr></table>\r\n"
    '<p class="own">{own}</p>\r\n<a href="https://shop.example/{number}">More</a>'
)
_UNDER_WAY = 256
"""A message is made once for its client, the next hop and any reporter."""
_ADDED = re.compile(
    r"X-NBFilter: (?P<verdict>\w+); p=[01]\.\d{4}; id=(?P<id>\w{32})\r\n"
    r"X-Spam-Flag: (?:YES|NO)\r\n"
    r"X-Spam-Status: (?:Yes|No), score=-?[\d.]+ required=[\d.]+\r\n"
    r"(?:Authentication-Results: (?P<results>.+)\r\n)?"
)
_WITH_RECEIVED = re.compile(
    r"(?P<added>(?:.+\r\n)+)Received: from client\.example\.net \(\[127\.0\.0\.1\]\)\r\n"
    r"\tby filter\.example\.org \(nbfilter\) with ESMTP\r\n\tid \w{32}; [\w ,:+-]+\r\n"
)


def _vocabulary(name):
    dice = random.Random(name)
    return ["".join(dice.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(_WORDS)]


_VOCABULARIES = {name: _vocabulary(name) for name in ("common", "spam", "ham")}


def label_of(number):
    return "spam" if number % 2 else "ham"


def user(number):
    return f"user{number % USERS}@example.org"


def recipient_of(number):
    return user(number // 2)


@lru_cache(_UNDER_WAY)
def numbered(number):
    """The same bytes each time, with its label's words, awkward lines and now and then size."""
    dice = random.Random(number)

    def words(name, count):
        return " ".join(dice.choices(_VOCABULARIES[name], cum_weights=_FALLING_WEIGHTS, k=count))

    common = words("common", _COMMON_WORDS_A_MESSAGE)
    own = words(label_of(number), _OWN_WORDS_A_MESSAGE)
    is_html = dice.random() < HTML_SHARE
    lines = [
        _PAGE.format(common=common, own=own, number=number) if is_html else f"{common}\r\n{own}",
        ".",
        "..dots",
        *["filler " * 10] * dice.choice(_FILLER_LINES),
        f"number {number} ends",
        "",
    ]
    body = "\r\n".join(lines).encode()
    header = f"From: {sender_of(number)}\r\nSubject: number {number}\r\n".encode()
    rest = f"Message-ID: <{number}@example.net>\r\n" + "Content-Type: text/html\r\n" * is_html
    return signature_of(number, header, body) + header + rest.encode() + b"\r\n" + body


def id_of(number):
    """Without the cost of reading the message."""
    identity = Identity(numbered(number), lambda: "")
    return identity.content_digits(identity.subject) + identity.sending_digits()


def check_added(number, added, verifies):
    """These are exactly our fields for the message. Returns the verdict, and the verification."""
    found = _ADDED.fullmatch(added)
    assert found, f"not just our fields: {added!r}"
    assert bool(found["results"]) == verifies, f"not the fields that are set: {added!r}"
    assert found["id"] == id_of(number), f"the daemon read something other than number {number}"
    return found["verdict"], verification(number, found["results"]) if verifies else None


class Arrivals:
    """Stands in for a sink's list of messages: it compares each with what was sent."""

    def __init__(self, verifies):
        self.copies, self.verdicts, self.verifications = Counter(), Counter(), Counter()
        self._verifies, self._damaged, self._lock = verifies, [], threading.Lock()

    def __len__(self):
        return sum(list(self.verdicts.values()))

    def append(self, received):
        try:
            self._note(received)
        except AssertionError as error:
            self._damaged.append(f"{error}, in {received.data[:1500]}")

    def _note(self, received):
        subject = re.search(rb"Subject: number (\d+)", received.data)
        assert subject, "no number"
        raw = numbered(number := int(subject[1]))
        assert received.data.endswith(raw), "other bytes"
        assert received.mail == f"MAIL FROM:<{sender_of(number)}>".encode(), received.mail
        assert received.rcpts == [f"RCPT TO:<{recipient_of(number)}>".encode()], received.rcpts
        ours = _WITH_RECEIVED.fullmatch(received.data.removesuffix(raw).decode("latin-1"))
        assert ours, "not our Received field"
        verdict, verified = check_added(number, ours["added"], self._verifies)
        with self._lock:
            self.verdicts[label_of(number), verdict] += 1
            self.verifications[verified] += 1
            self.copies[number] += 1

    def count(self, is_meant):
        """How many came with a verdict for which `is_meant` is true."""
        return sum(n for (_, verdict), n in list(self.verdicts.items()) if is_meant(verdict))

    def raise_failure(self):
        assert not self._damaged, f"{len(self._damaged)} damaged, such as: {self._damaged[0]}"

    def check_none_lost(self, accepted):
        """This holds at any moment, since the proxy accepts only what has arrived."""
        self.raise_failure()
        lost = accepted - self.copies.keys()
        assert not lost, f"lost: {sorted(lost)[:10]}"

    def check(self, accepted):
        """Just the `accepted` numbers have arrived, whole. Returns the number of duplicates."""
        self.check_none_lost(accepted)
        unasked = self.copies.keys() - accepted
        assert not unasked, f"delivered but never accepted: {sorted(unasked)[:10]}"
        return len(self) - len(self.copies)


class CheckingSink(Sink):
    def __init__(self, verifies=False):
        super().__init__()
        self.messages, self.commands = Arrivals(verifies), deque(maxlen=0)
