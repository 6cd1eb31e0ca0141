"""Features of the text: its words in their order, and how the subject and the opening are written.

Text is taken a slice at a time, so that a huge one needs little memory and lets other threads run.
"""

import re
import string
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from nbfilter.mail.content.body import Body
from nbfilter.mail.content.disguises import undisguise
from nbfilter.mail.content.links import without_links
from nbfilter.mail.content.words import MAX_WORD_CHARS, shape, words
from nbfilter.mail.features.groups import DOCUMENT_BORDER

OPENING_WORDS = 70
_MAX_WORDS = 20_000
"""Distinct ones, of those shown, again of those in documents, and again of those unseen."""
_OPENING_CHUNKS = 50
_BLOCK_WORDS = 128
"""Within a block of the sequence, a word comes only once."""
_FEWEST_NEW_WORDS = 5
"""An alternative with fewer words of its own says the same as the one that is shown."""

_SLICE_CHARS, _SPARE_CHARS = 32 * 1024, 200
_SPACE = re.compile(r"\s")
_STRAY_LETTERS = frozenset(string.ascii_lowercase + string.digits)

_OPENING_CHARS = 48
_STEM_CHARS = 5
_TYPED_CHARS = 12
_LETTERED_CHARS = 80

_PUNCTUATION = re.compile(r"[^\w\s]")


class Wording(NamedTuple):
    """Each word is in one of the four lists only."""

    opening: list[str]
    later: list[str]
    of_documents: list[str]
    unseen: list[str]
    sequence: bytes
    """The words as they are read, in the order of the lists: their positions in those, as `<u2`."""
    first_chunks: list[str]
    """What stands between the first spaces, as it is written."""


class _Collection:
    def __init__(self) -> None:
        self.positions: dict[str, int] = {}
        self.sequence: list[int] = []
        self._most_words = self._longest_sequence = _MAX_WORDS

    def make_room_again(self, words: int = _MAX_WORDS) -> None:
        self._most_words = len(self.positions) + words
        self._longest_sequence = len(self.sequence) + words

    def add_border(self) -> None:
        self.sequence.append(self.positions.setdefault(DOCUMENT_BORDER, len(self.positions)))

    def count_new(self, found: Iterable[str]) -> int:
        unknown = set(found).difference(self.positions, _STRAY_LETTERS)
        return sum(len(word) <= MAX_WORD_CHARS for word in unknown)

    def add(self, found: list[str]) -> None:
        positions, sequence = self.positions, self.sequence
        is_full = len(sequence) >= self._longest_sequence  # filler cannot push new words out
        for start in range(0, len(found), _BLOCK_WORDS):
            for word in dict.fromkeys(found[start : start + _BLOCK_WORDS]):
                if word in positions:
                    if not is_full:
                        sequence.append(positions[word])
                elif (
                    len(word) <= MAX_WORD_CHARS
                    and word not in _STRAY_LETTERS
                    and (position := len(positions)) < self._most_words
                ):
                    positions[word] = position
                    sequence.append(position)


def _slices(texts: Iterable[str], tricks: set[str]) -> Iterator[str]:
    for text in texts:
        start = 0
        while start < len(text):
            space = _SPACE.search(text, start + _SLICE_CHARS, start + _SLICE_CHARS + _SPARE_CHARS)
            end = space.start() if space else start + _SLICE_CHARS + _SPARE_CHARS
            yield undisguise(text[start:end], tricks)
            start = end


def _add_documents(collection: _Collection, body: Body) -> None:
    texts = [each.text for each in body.documents if each.text or "unreadable" not in each.signs]
    texts += [each.faint_text for each in body.documents if each.faint_text.strip()]
    for text in texts:
        collection.add_border()
        collection.make_room_again(_MAX_WORDS // len(texts))
        collection.add(words(text))
    if texts:
        collection.add_border()


def wording_of(subject: str, body: Body) -> Wording:
    """Adds to the body's tricks and oddities."""
    collection = _Collection()
    first_words: list[str] = []
    first_chunks: list[str] = []
    for text in _slices([subject, *body.shown], body.tricks):
        collection.add(found := words(text))
        first_words += found[: OPENING_WORDS - len(first_words)]
        if wanted := _OPENING_CHUNKS - len(first_chunks):
            first_chunks += text.split(None, wanted)[:wanted]
    opening, shown = len(collection.positions.keys() & first_words), len(collection.positions)
    if shown == _MAX_WORDS:
        body.oddities.add("too-many-words")
    _add_documents(collection, body)
    seen = len(collection.positions)
    collection.make_room_again()
    for text in _slices(body.hidden, set()):
        collection.add(words(text))
    for text in _slices(body.passed_over, set()):
        if collection.count_new(found := words(without_links(text))) >= _FEWEST_NEW_WORDS:
            collection.add(found)
    listed = list(collection.positions)
    sequence = struct.pack(f"<{len(collection.sequence)}H", *collection.sequence)
    lists = listed[:opening], listed[opening:shown], listed[shown:seen], listed[seen:]
    return Wording(*lists, sequence, first_chunks)


def runs_of_letters(kind: str, text: str, length: int) -> list[str]:
    """Each stretch of `length` characters. They match where words are bent or run together."""
    padded = f" {text[:_LETTERED_CHARS].lower()} " if text else ""
    return [f"{kind}:{padded[at : at + length]}" for at in range(len(padded) - length + 1)]


def subject_features(subject: str) -> list[str]:
    found = [*words(subject)[:OPENING_WORDS], *_PUNCTUATION.findall(subject)]
    return [f"subject:{word[:MAX_WORD_CHARS]}" for word in found]


@lru_cache(maxsize=2048)
def _as_typed(chunk: str) -> tuple[str, str]:
    """The spelling and the form of text between spaces with capitals, digits or punctuation."""
    return f"typed:{chunk}", f"form:{'9' * len(chunk) if chunk.isdigit() else shape(chunk)[:8]}"


def opening_features(wording: Wording) -> tuple[list[str], list[str]]:
    """How the first words are written: their style, and smaller fragments."""
    chunks = wording.first_chunks
    typed = [_as_typed(c[:_TYPED_CHARS]) for c in chunks if not (c.isalpha() and c.islower())]
    start = " ".join(chunks)[:_OPENING_CHARS].lower()
    style = [spelling for spelling, _ in typed]
    style += [f"stem:{word[:_STEM_CHARS]}" for word in wording.opening if len(word) > _STEM_CHARS]
    fragments = [form for _, form in typed]
    fragments += [f"chars:{start[at : at + 4]}" for at in range(len(start) - 3)]
    return style, fragments
