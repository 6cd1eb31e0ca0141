"""What the history keeps of a message, and the forms in which Redis holds that."""

import re
import unicodedata
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import regex
import zstandard

from nbfilter.classifier.lessons.copies import Sketch
from nbfilter.classifier.scoring.verdict import Evidence, Part
from nbfilter.mail.sender.authentication import Authentication
from nbfilter.rules import names
from nbfilter.rules.rule import EVIDENCE_PREFIX, NOT_APPLIED, Rule, rules_as_evidence

_WEIGHT_STEPS = 4096
"""A weight that is a multiple of one over this ends in zero bytes, which compress."""
_BYTES_AN_ENTRY, _ALLOCATOR_FACTOR = 60, 1.06
"""What Redis 7.0 spends beyond the payload, measured with benchmarks/history.py."""
_ID_IN_REPLY = re.compile(r"(?<![\w.+/-])(?=[\w.+/-]*\d)[\w.+/-]{6,}")
_LINE_END = b"\xff"
"""No UTF-8 has it. By it history.lua tells our lines from those of release 1.1."""
_SECTION, _END_OF_USER = b"\xfe", b"\xfd"
"""Nor has it these. history.lua knows the first."""
_NOT_TYPED = regex.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\p{Default_Ignorable_Code_Point}]+"
)
"""Accents, Hebrew and Arabic vowel points, and what cannot be seen. Other marks are letters."""
_ON_ANY_KEYBOARD = str.maketrans(
    dict(zip("øłđðħıŧ‘’ʼ‐–—", "olddhit'''---", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)
_SPELLED_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


class Position(NamedTuple):
    """An entry's id in the stream. It tells one copy of a message from another."""

    milliseconds: int
    sequence: int

    def __str__(self) -> str:
        return f"{self.milliseconds}-{self.sequence}"

    @classmethod
    def parse(cls, text: str) -> "Position | None":
        found = re.fullmatch(r"([0-9]{1,15})-([0-9]{1,9})", text)
        return cls(int(found[1]), int(found[2])) if found else None


class Entry(msgspec.Struct, array_like=True):
    """The stored form of a result, for one copy of a message.

    Release 1.0 stored the fields that have no default. New ones go last, where older releases
    pass over them.
    """

    id: str
    time: int
    sender: str
    """Of the envelope."""
    recipients: list[str]
    subject: str
    verdict: str
    score: float
    action: str
    evidence: tuple[Evidence, ...]
    reason: str = "model"
    parts: tuple[Part, ...] = ()
    other: str | None = None
    """In shadow mode, the other filter's verdict."""
    from_address: str = ""
    from_name: str = ""
    authentication: Authentication = "unknown"
    message_id: str = ""
    queue_id: str = ""
    reply: str = ""
    """What the client was told, normally by the next hop."""
    threshold: float | None = None
    """The score from which it would have been spam."""
    clues: tuple[Evidence, ...] = ()
    co_authors: tuple[str, ...] = ()
    """Further addresses in From."""
    rule: Rule | None = None
    """The rule that decided, if one did."""
    unapplied_rule: Rule | None = None
    """An allow rule that would have held, had the sender been verified."""
    reached: dict[str, list[str]] = {}
    """The users behind each recipient that is not itself a user, by the aliases of that time."""
    login: str = ""
    """Set for outgoing mail: who had logged in to send it. It is no delivered copy."""
    sketch: Sketch | None = None
    """By which its near copies are found."""

    def owners_of(self, recipient: str) -> list[str]:
        """The plain address, and then the users whom it reached."""
        plain = names.untagged(names.normal(recipient))
        return [plain, *self.reached.get(recipient, [plain])]


class Copy(NamedTuple):
    position: Position
    entry: Entry


class Stored(NamedTuple):
    summary: bytes
    details: bytes
    """The evidence, the clues and the parts, which are most of an entry, compressed."""
    index_line: bytes
    memory: int
    """What the three cost in Redis, in bytes."""


_SUMMARY = msgspec.msgpack.Decoder(Entry)
_DETAILS = msgspec.msgpack.Decoder(
    tuple[tuple[Evidence, ...], tuple[Evidence, ...], tuple[Part, ...]]
)
_COMPRESSOR, _DECOMPRESSOR = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()


def folded(text: str) -> str:
    """Text without capitals, which is therefore never taken for a `tag`."""
    return unicodedata.normalize("NFKC", text).casefold()


def unaccented(text: str) -> str:
    """Text as it is searched for: `folded`, and without accents."""
    bare = _NOT_TYPED.sub("", unicodedata.normalize("NFD", folded(text)))
    return unicodedata.normalize("NFC", bare).translate(_ON_ANY_KEYBOARD)


def searchable(text: str) -> str:
    """Text as it is searched in: "Müller" becomes "müller muller mueller"."""
    text = folded(text)
    if text.isascii():
        return text
    words = [word for word in text.split() if not word.isascii()]
    written = " ".join(words)
    spellings = set(unaccented(f"{written} {written.translate(_SPELLED_OUT)}").split())
    return " ".join([text, *sorted(spellings.difference(words))])


def tag(verdict_or_action: str) -> str:
    return f" {verdict_or_action.upper()} "


def as_shown(address: str) -> str:
    """The address with its domain in the letters that a mail program shows, if those differ."""
    local, _, domain = address.rpartition("@")
    if "xn--" in domain:
        with suppress(UnicodeError):
            return f"{local}@{domain.encode().decode('idna')}"
    return ""


def heading(who: str) -> bytes:
    """The start of a user's section in an index line, or of all sections of an @domain.

    Its labels are reversed, so that it also fits subdomains, and in capitals, which no search has.
    """
    local, at, domain = who.rpartition("@")
    labels = "".join(f"{label}." for label in reversed(domain.split("."))) if at else ""
    user = f"@{local}".encode(errors="replace") + _END_OF_USER if local else b""
    return _SECTION + (labels.encode(errors="replace") + user).upper()


def _sections(entry: Entry) -> bytes:
    """What only some may search: each owner's addresses, and the reply, which may name them all."""
    texts: dict[str, list[str]] = {}
    for recipient in entry.recipients:
        plain, *users = entry.owners_of(recipient)
        texts.setdefault(plain, []).extend([recipient, as_shown(recipient)])
        for user in users:
            texts.setdefault(user, []).extend([user, as_shown(user)])
    if ids := _ID_IN_REPLY.findall(entry.reply):
        domains = {"".join(names.domains_of(owner)[:1]) for owner in texts}
        (common,) = texts if len(texts) == 1 else domains if len(domains) == 1 else [names.SITE]
        texts.setdefault(common, []).extend(ids)
    if entry.login:  # outgoing mail belongs to its sender's domain alone
        texts = {"".join(names.domains_of(entry.login)[:1]): list(chain(*texts.values()))}
    return b"".join(
        heading(who) + searchable(" ".join(["", *dict.fromkeys(filter(None, own))])).encode()
        for who, own in texts.items()
    )


def index_line(entry: Entry) -> bytes:
    """All that a search looks at. It starts with the id."""
    addresses = [entry.from_address, *entry.co_authors, entry.sender]
    texts = [*addresses, *map(as_shown, addresses), entry.from_name, entry.subject]
    texts += [entry.message_id.strip("<>"), entry.queue_id]
    texts += ["outgoing", entry.login, as_shown(entry.login)] if entry.login else []
    text = searchable(" ".join(dict.fromkeys(filter(None, texts))))
    verdict = "" if entry.reason == "next_hop" else tag(entry.verdict)  # there was nothing to score
    return f"{entry.id}{verdict}{tag(entry.action)}{text}".encode() + _sections(entry) + _LINE_END


def memory_of(*stored: bytes) -> int:
    return int(sum(map(len, stored)) * _ALLOCATOR_FACTOR) + _BYTES_AN_ENTRY


def _rounded(items: tuple[Evidence, ...]) -> list[tuple[str, float, int, int]]:
    return [
        (feature, round(weight * _WEIGHT_STEPS) / _WEIGHT_STEPS, spam, ham)
        for feature, weight, spam, ham in items
    ]


def encode(entry: Entry) -> Stored:
    bare = msgspec.structs.replace(entry, evidence=(), clues=(), parts=())
    # Release 1.1 knows rules only as evidence, and may share the store or be gone back to.
    evidence = rules_as_evidence(entry.rule, 0.0, entry.unapplied_rule) + entry.evidence
    details = msgspec.msgpack.encode((_rounded(evidence), _rounded(entry.clues), entry.parts))
    stored = msgspec.msgpack.encode(bare), _COMPRESSOR.compress(details), index_line(entry)
    return Stored(*stored, memory_of(*stored))


def _rule_in(line: str) -> Rule | None:
    """From `ACTION SENDER [for WHO] [unverified]`. None for words that name no rule."""
    action, sender, *rest = line.split(" ")
    if action not in ("allow", "block"):
        return None
    who = ""
    if rest[:1] == ["for"]:
        _, who, *rest = rest
    return Rule("allow" if action == "allow" else "block", sender, who, rest == ["unverified"])


def _take_rules_from_evidence(entry: Entry) -> None:
    """Drop the lines that stand for rules. If release 1.1 wrote them, they fill the fields."""
    while entry.evidence and entry.evidence[0].feature.startswith(EVIDENCE_PREFIX):
        line = entry.evidence[0].feature.removeprefix(EVIDENCE_PREFIX)
        entry.evidence = entry.evidence[1:]
        if line.endswith(NOT_APPLIED):
            entry.unapplied_rule = entry.unapplied_rule or _rule_in(line.removesuffix(NOT_APPLIED))
        else:
            entry.rule = entry.rule or _rule_in(line)


def decode(position: bytes, values: dict[bytes, Any], with_details: bool) -> Copy:
    """From an entry of the stream. One of release 1.0 has its evidence in the summary."""
    entry = _SUMMARY.decode(values[b"e"])
    if with_details and b"d" in values:
        details = _DETAILS.decode(_DECOMPRESSOR.decompress(values[b"d"]))
        entry.evidence, entry.clues, entry.parts = details
        _take_rules_from_evidence(entry)
    return Copy(Position(*map(int, position.split(b"-"))), entry)
