"""The lines of an export file, which docs/internals/storage.md describes.

Raises BadInput for a file that is cut short, damaged, foreign or newer.
"""

import gzip
import zlib
from collections.abc import Iterator
from typing import IO, Annotated

import msgspec
from msgspec import Meta

from nbfilter.classifier.features import FEATURE_BYTES
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.errors import BadInput
from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.store import FORMAT, SITE
from nbfilter.store.model.cells import CELL_BYTES
from nbfilter.store.redis.opening import HASH_KEY_BYTES
from nbfilter.store.store import Note
from nbfilter.store.users.ledgers import Ledger
from nbfilter.store.users.moves import Move
from nbfilter.store.users.tokens import StoredToken

VERSION = FORMAT
"""An export holds all that the store does, so it has the version of the store."""
MAX_LINE_BYTES = 16 * 1024 * 1024
_NUMBER_LIMIT = 2**32

_Number = Annotated[int, Meta(ge=0, lt=_NUMBER_LIMIT)]
_MailId = Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Line(msgspec.Struct, tag_field="type", tag=lambda name: name.removesuffix("Line").lower()):
    pass


class HeaderLine(Line, tag="nbfilter-export"):
    version: int
    hash_key: bytes = b""


class ModelLine(Line):
    name: Annotated[str, Meta(pattern="^(site|[0-9a-f]{20})$")]
    ham: _Number
    spam: _Number
    epoch: _Number
    notes: dict[Note, _Number] = {}


class CountsLine(Line):
    features: bytes
    cells: bytes

    def __post_init__(self) -> None:
        count, rest = divmod(len(self.features), FEATURE_BYTES)
        if rest or not count or len(self.cells) != count * CELL_BYTES:
            raise ValueError("features and cells do not match")


class RecordLine(Line):
    id: _MailId
    epoch: _Number
    lessons: Annotated[Lessons, Meta(min_length=1)]

    def __post_init__(self) -> None:
        for lesson in self.lessons:
            whole = sum(lesson.sizes) * FEATURE_BYTES == len(lesson.packed)
            if not whole or len(lesson.sizes) != len(lesson.weights):
                raise ValueError("a lesson's features do not match its sizes")
            if not lesson.features.has_sound_sequence():
                raise ValueError("a lesson's sequence names words that it lacks")
            weights = *lesson.weights, lesson.passage_weight
            numbers = lesson.time, lesson.version, *lesson.sizes, *weights
            if not all(0 <= number < _NUMBER_LIMIT for number in numbers):
                raise ValueError("a lesson has a number that cannot be stored")


class PendingLine(Line):
    id: _MailId
    epoch: _Number


class LedgerLine(Line):
    user: Annotated[str, Meta(pattern="^[0-9a-f]{20}$")]
    ledger: Ledger


class MoveLine(Line):
    user: Annotated[str, Meta(pattern="^[0-9a-f]{20}$")]
    move: Move


class RulesLine(Line):
    rules: Annotated[list[Rule], Meta(min_length=1)]


class ThresholdsLine(Line):
    thresholds: Thresholds


class TokenLine(Line):
    token: StoredToken


class EndLine(Line):
    lines: int


_BODY = msgspec.json.Decoder(
    ModelLine
    | CountsLine
    | RecordLine
    | PendingLine
    | LedgerLine
    | MoveLine
    | RulesLine
    | ThresholdsLine
    | TokenLine
    | EndLine
)


def _header(line: bytes) -> HeaderLine:
    try:
        header = msgspec.json.decode(line, type=HeaderLine | EndLine)
    except _NOT_JSON:
        header = None
    if not isinstance(header, HeaderLine):
        raise BadInput("this is not an nbfilter export")
    if not 1 <= header.version <= VERSION:
        raise BadInput(f"this export has version {header.version}: upgrade nbfilter to read it")
    if len(header.hash_key) != HASH_KEY_BYTES:
        raise BadInput("the export is damaged: it has no hash key")
    return header


def read_lines(file: IO[bytes]) -> Iterator[Line]:
    """The lines, checked. That the file is whole is known only once this has run out."""
    count = 0
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            yield _header(packed.readline(MAX_LINE_BYTES))
            while text := packed.readline(MAX_LINE_BYTES):
                line, count = _BODY.decode(text), count + 1
                if count == 1 and not (isinstance(line, ModelLine) and line.name == SITE):
                    break
                if isinstance(line, EndLine):
                    if line.lines == count and not packed.read(1):
                        return
                    break
                yield line
    except (gzip.BadGzipFile, EOFError, zlib.error, *_NOT_JSON) as error:
        if not count and isinstance(error, gzip.BadGzipFile):
            raise BadInput("this is not an nbfilter export") from error
        raise BadInput(f"the export is cut short or damaged at line {count + 1}") from error
    raise BadInput(f"the export is cut short or damaged at line {count + 1}")
