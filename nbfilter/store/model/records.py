"""A record, its bytes in Redis, and what its lessons add to the counts.

lua/records.lua reads the start of these bytes. The order of a lesson's words is stored in about a
third of its size, and comes back exactly. It is 16-bit positions in a list of words, which are
listed as they first come, so most are just the next one. Those take a bit each, and only the
repeats are written out.
"""

import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from nbfilter.classifier.features import HAM, SPAM, Cells, Keys, RowFinder, distinct, pack, unpack
from nbfilter.classifier.lessons.lesson import Lesson, in_force
from nbfilter.classifier.lessons.table import Lessons

_POSITION = np.dtype("<u2")
_SEQUENCE_HEADER = struct.Struct("<BH")
"""The form, and the number of positions."""
_MOST_POSITIONS = 2**16 - 1

EPOCH = struct.Struct("<I")
_HEADER = struct.Struct("<BI")
"""Follows the epoch: the sign, and the feature version of the lesson that counts."""
_FORMAT_2_SIGN = 0
"""In format 1 the list of lessons follows the epoch, and no list starts with this byte."""
_LESSONS = msgspec.msgpack.Decoder(Lessons)

DELTAS = np.dtype(("<u4", 4))
"""What is added to the four counts of one feature."""


class _Form(IntEnum):
    AS_IT_IS = 0
    NARROW_REPEATS = 1
    WIDE_REPEATS = 2


_REPEAT = {_Form.NARROW_REPEATS: "u1", _Form.WIDE_REPEATS: "<u2"}


def shrink_sequence(sequence: bytes) -> bytes:
    """Takes any bytes, since an import may hold the sequences of a later reader."""
    if not sequence:
        return b""
    count, odd_bytes = divmod(len(sequence), _POSITION.itemsize)
    if not odd_bytes and count <= _MOST_POSITIONS:
        positions = np.frombuffer(sequence, _POSITION)
        highest = np.maximum.accumulate(positions)
        is_new = np.concatenate([[True], highest[1:] != highest[:-1]])
        if np.count_nonzero(is_new) == int(highest[-1]) + 1:  # so the new ones are 0, 1, 2, ...
            repeats = positions[~is_new]
            is_narrow = repeats.max(initial=0) <= np.iinfo(np.uint8).max
            form = _Form.NARROW_REPEATS if is_narrow else _Form.WIDE_REPEATS
            bits, written_out = np.packbits(is_new), repeats.astype(_REPEAT[form])
            return b"".join(
                [_SEQUENCE_HEADER.pack(form, count), bits.tobytes(), written_out.tobytes()]
            )
    return _SEQUENCE_HEADER.pack(_Form.AS_IT_IS, 0) + sequence


def expand_sequence(shrunk: bytes) -> bytes:
    if not shrunk:
        return b""
    form, count = _SEQUENCE_HEADER.unpack_from(shrunk)
    body = shrunk[_SEQUENCE_HEADER.size :]
    if form == _Form.AS_IT_IS:
        return body
    bytes_of_bits = (count + 7) // 8
    is_new = np.unpackbits(np.frombuffer(body, np.uint8, bytes_of_bits), count=count)
    positions = (is_new.cumsum() - 1).astype(_POSITION)
    positions[is_new == 0] = np.frombuffer(body[bytes_of_bits:], _REPEAT[form])
    return bytes(positions)


def feature_version(lessons: Lessons) -> int:
    """Of the lesson that counts, or else the newest."""
    counted = in_force(lessons)
    return counted.version if counted else max((each.version for each in lessons), default=0)


def version_tally(version: int) -> str:
    """The field of a model's `meta` that says how many records have this feature version."""
    return f"records_of_version_{version}"


def _with_sequences(convert: Callable[[bytes], bytes], lessons: Lessons) -> Lessons:
    return tuple(
        msgspec.structs.replace(lesson, sequence=convert(lesson.sequence))
        if lesson.sequence
        else lesson
        for lesson in lessons
    )


def payload_of(lessons: Lessons) -> bytes:
    """All of a stored record that follows its epoch."""
    header = _HEADER.pack(_FORMAT_2_SIGN, feature_version(lessons))
    return header + msgspec.msgpack.encode(_with_sequences(shrink_sequence, lessons))


def _lessons_in(stored: bytes, convert_sequence: Callable[[bytes], bytes]) -> Lessons:
    payload = stored[EPOCH.size :]
    if payload[0] != _FORMAT_2_SIGN:
        return _LESSONS.decode(payload)
    return _with_sequences(convert_sequence, _LESSONS.decode(payload[_HEADER.size :]))


def lessons_for_counting(stored: bytes) -> Lessons:
    """Quicker than Record.decode: the order of the words is left out, since it adds to no count."""
    return _lessons_in(stored, lambda _: b"")


class Record(NamedTuple):
    """The lessons about one message in one model."""

    lessons: Lessons = ()
    epoch: int = 0
    """Of the commit that wrote it, and so its version. 0 if there is no record."""

    @classmethod
    def decode(cls, stored: bytes | None) -> "Record":
        if stored is None:
            return cls()
        (epoch,) = EPOCH.unpack_from(stored)
        return cls(_lessons_in(stored, expand_sequence), epoch)

    def encode(self) -> bytes:
        return EPOCH.pack(self.epoch) + payload_of(self.lessons)


class Sums(msgspec.Struct):
    """What some lessons add to a model, as commit.lua takes it."""

    ham: int
    spam: int
    features: bytes
    deltas: bytes
    """DELTAS for each feature."""


def _keys_of(lessons: Sequence[Lesson]) -> Keys:
    return unpack(b"".join([lesson.packed for lesson in lessons]))


def sums_of(lessons: Sequence[Lesson]) -> Sums:
    """Each feature that is taught comes once, and they are sorted."""
    features = distinct(_keys_of(lessons))
    finder, summed = RowFinder(features), np.zeros((len(features), *DELTAS.shape), DELTAS.base)
    for plain, weighted in {lesson.columns for lesson in lessons}:
        alike = [lesson for lesson in lessons if lesson.columns == (plain, weighted)]
        taught = np.concatenate([lesson.taught() for lesson in alike])
        weights = np.concatenate([lesson.feature_weights() for lesson in alike])
        rows = finder.rows(_keys_of(alike)[taught])
        summed[:, plain] = np.bincount(rows, minlength=len(features))
        summed[:, weighted] = np.bincount(rows, weights[taught], len(features))
    is_taught = summed[:, HAM] + summed[:, SPAM] > 0
    labels = [lesson.label for lesson in lessons if lesson.reach == "site"]
    return Sums(
        labels.count("ham"),
        labels.count("spam"),
        pack(features[is_taught]),
        summed[is_taught].tobytes(),
    )


def at_least(lessons: Sequence[Lesson], wanted: Keys, cells: Cells) -> Cells:
    """The `cells` of the `wanted` features, raised to what the lessons alone have taught."""
    if not len(wanted):
        return cells
    taught = _keys_of(lessons)
    deltas = np.concatenate([lesson.deltas() for lesson in lessons])
    order = wanted.argsort()
    nearest_rows = order.take(wanted[order].searchsorted(taught), mode="clip")
    is_wanted = wanted[nearest_rows] == taught
    sums = np.zeros_like(cells)
    np.add.at(sums, nearest_rows[is_wanted], deltas[is_wanted])
    return np.maximum(cells, sums)
