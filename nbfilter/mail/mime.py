"""Walk a message's MIME parts within fixed limits of size, count and depth.

The standard library's parser does the splitting. It is given an abridged body, short header
values and a depth limit, because it is slow or recursive without them.
"""

import binascii
import email.message
import email.parser
import email.policy
import email.utils
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nbfilter.mail.headers import Field, first, split_fields
from nbfilter.mail.text import decode, from_base64, header_text, lf_endings

MAX_BYTES = 768 * 1024
MAX_TEXT_BYTES = 160 * 1024
MAX_LINES = 16_000
MAX_PARTS = 200
MAX_DEPTH = 16
MAX_ATTACHED_DEPTH = 3
_MAX_DELIMITERS = 1000
_MAX_PARAMETERS = 16
_MAX_PART_HEADER_CHARS = 1000
_SCAN_BYTES = 1 << 20
_MAX_WRAPPER_LINES = 1_000_000
_SMALL_BYTES = 16 * 1024
_PART_HEAD = re.compile(rb"--.*+\n(?:[^\r\n].*+\n)++\r?\n(?=[A-Za-z0-9+/]{60})")
_FILE_TYPE = re.compile(rb"\ncontent-type:\s*(?:application|image|audio|video)/")
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+")
_CONTENT_FIELDS = ("content-type", "content-transfer-encoding", "content-disposition")


@dataclass(frozen=True, slots=True)
class Part:
    """One leaf of the MIME tree, not yet decoded."""

    content_type: str
    charset: str
    encoding: str
    filename: str
    payload: bytes
    superseded: bool
    """Mail clients show the HTML alternative in its place."""

    @property
    def is_message(self) -> bool:
        return self.content_type in ("message/rfc822", "message/global") or (
            self.filename.lower().endswith(".eml")
        )

    @property
    def is_text(self) -> bool:
        """A multipart is a leaf only if it would not split, and then clients show it as text."""
        return self.content_type.startswith(("text/", "multipart/", "message/"))

    @property
    def is_encoded(self) -> bool:
        return self.encoding in ("base64", "quoted-printable")

    def content(self, most_encoded_bytes: int | None = None) -> bytes:
        payload = self.payload[:most_encoded_bytes]
        if self.encoding == "base64":
            return from_base64(payload)
        return binascii.a2b_qp(payload) if self.encoding == "quoted-printable" else payload

    def text(self) -> str:
        """The start of it. Decoding is one call, during which no other thread can run."""
        return decode(self.content(2 * MAX_TEXT_BYTES)[:MAX_TEXT_BYTES], self.charset)


@dataclass(slots=True)
class Structure:
    """The leaves of a message, those of attached messages included, and what was odd about it."""

    parts: list[Part] = field(default_factory=list)
    oddities: set[str] = field(default_factory=set)
    attached_subjects: list[str] = field(default_factory=list)
    lines_left: int = MAX_LINES
    nodes_left: int = MAX_PARTS


class _LimitReached(Exception):
    pass


class _ShortHeaders(email.policy.Compat32):
    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        parameters = value[:_MAX_PART_HEADER_CHARS].split(";")
        return name, ";".join(parameters[:_MAX_PARAMETERS])


_POLICY = _ShortHeaders()


class _Node(email.message.Message):
    """A part that counts against the limits and leaves attached messages as bytes."""

    def __init__(self, found: Structure, roots: list["_Node"], pick: int, **_: Any) -> None:
        super().__init__(_POLICY)
        self._found, self._roots, self._pick = found, roots, pick
        self._depth = 0

    def attach(self, payload: Any) -> None:
        if not self._depth and not self._roots:
            self._roots.append(self)
        self._found.nodes_left -= 1
        if self._found.nodes_left < 0:
            raise _LimitReached
        payload._depth = self._depth + 1
        super().attach(payload)

    def get_content_type(self) -> str:
        valid = _MEDIA_TYPE.match(super().get_content_type())
        declared = valid[0] if valid else "text/plain"  # RFC 2045 section 5.2
        # This one name makes the parser split the part into header blocks.
        return "text/x-delivery-status" if declared == "message/delivery-status" else declared

    def get_content_maintype(self) -> str:
        main = super().get_content_maintype()
        return "leaf" if main == "message" or self._depth >= MAX_DEPTH else main

    def get_boundary(self, failobj: Any = None) -> Any:
        boundaries = self.parameters("content-type", "boundary")
        if len(set(boundaries)) > 1:
            self._found.oddities.add("two-boundaries")
        return boundaries[self._pick][0].decode("latin-1").rstrip() if boundaries else failobj

    def parameters(self, header: str, name: str) -> list[tuple[bytes, str]]:
        """Each value of a parameter, with the charset that RFC 2231 syntax gives it."""
        if name not in self.get(header, "").lower():
            return []
        try:
            values: list[Any] = [v for k, v in self.get_params([], header) if k.lower() == name]
        except (TypeError, ValueError):  # contradictory RFC 2231 continuations
            self._found.oddities.add("bad-parameter")
            return []
        return [
            (email.utils.unquote(v[2]).encode("latin-1"), v[0] or "")
            if isinstance(v, tuple)
            else (v.encode("latin-1"), "")
            for v in values
        ]

    def leaves(self, superseded: bool = False) -> Iterator[Part]:
        payload: Any = self.get_payload()
        if isinstance(payload, list):
            shows_html = self.get_content_type() == "multipart/alternative" and any(
                node.get_content_type() == "text/html" for node in self.walk()
            )
            for child in payload:
                is_plain = child.get_content_type() == "text/plain"
                yield from child.leaves(superseded or (shows_html and is_plain))
            return
        charsets = self.parameters("content-type", "charset")
        names = self.parameters("content-disposition", "filename")
        names = names or self.parameters("content-type", "name")
        yield Part(
            self.get_content_type(),
            charsets[0][0].decode("latin-1").lower() if charsets else "",
            self.get("content-transfer-encoding", "").strip().lower(),
            header_text(*names[0]) if names else "",
            (payload or "").encode("latin-1"),
            superseded,
        )


def _leaves(fields: list[Field], body: bytes, found: Structure, pick: int = 0) -> list[Part]:
    """Split `body`. Of several `boundary` parameters, the one at index `pick` is used."""
    roots: list[_Node] = []
    new_node = partial(_Node, found, roots, pick)
    head = [
        f"{name}: {value.decode('latin-1')}\n"
        for name in _CONTENT_FIELDS
        if (value := first(fields, name))
    ]
    root = new_node()
    for line in head:
        root.set_raw(*_POLICY.header_source_parse([line]))
    text = body.decode("latin-1").removeprefix("\n")
    root.set_payload(text)
    if root.get_content_maintype() == "multipart":
        with suppress(_LimitReached):
            email.parser.Parser(new_node, policy=_POLICY).parsestr("".join([*head, "\n", text]))
    return list((roots[0] if roots else root).leaves())


def _delimiter_lines(raw: bytes, start: int) -> list[int]:
    """Where lines start with two hyphens. Short searches let other threads run."""
    offsets = [start]
    position = start
    while position < len(raw) and len(offsets) < _MAX_DELIMITERS:
        hit = raw.find(b"\n--", position, position + _SCAN_BYTES + 2)
        position = position + _SCAN_BYTES if hit < 0 else hit + 1
        if hit >= 0:
            offsets.append(position)
    return offsets


def _stretches(raw: bytes, start: int) -> list[tuple[int, int]]:
    """From each delimiter to the next, less the content of files: it gives no features."""
    if len(raw) - start < _SMALL_BYTES:
        return [(start, len(raw))]
    offsets, stretches = _delimiter_lines(raw, start), []
    for begin, end in zip(offsets, [*offsets[1:], len(raw)], strict=True):
        head = _PART_HEAD.match(raw, begin, min(end, begin + _SMALL_BYTES))
        fields = head[0].lower() if head else b""
        is_file = fields.count(b"content-type") == 1 and _FILE_TYPE.search(fields)
        stretches.append((begin, begin + len(fields) if is_file and b"eml" not in fields else end))
    return stretches


def _abridge(raw: bytes, start: int, found: Structure) -> bytes:
    """The body with LF endings. If it is too big, the start of each of its parts."""
    stretches, body = _stretches(raw, start), None
    if sum(end - begin for begin, end in stretches) <= MAX_BYTES:
        body = lf_endings(b"".join([raw[begin:end] for begin, end in stretches]))
    if body is None or body.count(b"\n") > found.lines_left:
        size, lines = MAX_BYTES // len(stretches), max(found.lines_left, 0) // len(stretches)
        kept = []
        for begin, end in stretches:
            stretch = lf_endings(raw[begin : min(end, begin + size)])
            if stretch.count(b"\n") > lines:
                stretch = _without_blank_runs(stretch)
            kept += stretch.removesuffix(b"\n").split(b"\n", lines)[:lines]
        body = b"\n".join(kept)
    found.lines_left -= body.count(b"\n")
    return body


def _without_blank_runs(stretch: bytes) -> bytes:
    while b"\n\n\n" in stretch:
        stretch = stretch.replace(b"\n" * 64, b"\n\n").replace(b"\n\n\n", b"\n\n")
    return stretch


def _collect(fields: list[Field], raw: bytes, start: int, found: Structure, depth: int) -> None:
    lines_before = found.lines_left
    body = _abridge(raw, start, found)
    parts = _leaves(fields, body, found)
    if "two-boundaries" in found.oddities:  # clients disagree on which counts, so read both
        parts += _leaves(fields, body, found, pick=-1)
    for part in parts:
        found.parts.append(part)
        if part.is_message and depth < MAX_ATTACHED_DEPTH:
            inner = part.content()
            found.lines_left = min(found.lines_left + inner.count(b"\n") + 1, lines_before)
            inner_fields, inner_start = split_fields(inner)
            found.attached_subjects.append(header_text(first(inner_fields, "subject")))
            _collect(inner_fields, inner, inner_start, found, depth + 1)


def structure(fields: list[Field], raw: bytes, body_start: int) -> Structure:
    """Read the parts of the message whose body is `raw[body_start:]`."""
    found = Structure()
    _collect(fields, raw, body_start, found, depth=0)
    if found.nodes_left < 0:
        found.oddities.add("too-many-parts")
    return found


def attached_messages(raw: bytes) -> list[bytes]:
    """The messages attached directly to this one, whole, so that each keeps its identity."""
    fields, start = split_fields(raw)
    body = lf_endings(raw[start:])
    if body.count(b"\n") > _MAX_WRAPPER_LINES:
        return []
    return [part.content() for part in _leaves(fields, body, Structure()) if part.is_message]
