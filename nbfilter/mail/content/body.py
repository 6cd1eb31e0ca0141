"""What a message's parts hold: the text that its reader sees, the rest, links, files and markup."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from nbfilter.errors import OverCap
from nbfilter.mail.content import attachments
from nbfilter.mail.content.attachments import Kind
from nbfilter.mail.content.direction import as_read
from nbfilter.mail.content.documents.finding import (
    NOT_OPENED,
    Document,
    HasDocuments,
    Opened,
    hash_of,
    is_document,
    is_office_zip,
)
from nbfilter.mail.content.html.page import read_page, skim_page
from nbfilter.mail.content.links import (
    Destination,
    Link,
    destinations,
    links_in_text,
    without_wrappers,
)
from nbfilter.mail.parse.mime import Part, Structure
from nbfilter.mail.parse.text import decode, is_wide, prose_among_base64, unflowed

MAX_TEXT_BYTES = 4 * 1024 * 1024
"""Of all parts that hold text, before they are decoded. The largest parts give way first."""
_MAX_TAGS = 50_000
"""Of all pages. Past it, a page is not laid out and its words count as unseen."""
_BRIEF_TEXT_BYTES = 32 * 1024
_MAX_PAGES = 50
_MAX_LINKS = 5000
_MAX_ZIPS = 10
_ENCRYPTED_ENTRY = 0x1
_META_CHARSET = re.compile(rb"""<meta\b[^<>]*?charset\s*=\s*["']?([\w:.-]{1,40})""", re.IGNORECASE)
_META_BYTES = 1024


class Depth(Enum):
    """How far a body is read."""

    SIMPLE = auto()
    """The same as FULL, but it raises OverCap rather than parse a page or open a file."""
    FULL = auto()
    PLAIN = auto()
    """Text and links alone, in linear time: no page is parsed, and no file is opened."""
    BRIEF = auto()
    """The same, of only the start of each part."""


@dataclass(slots=True)
class Body:
    shown: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """Text in a page that its reader does not see, or may not."""
    passed_over: list[str] = field(default_factory=list)
    """The text of the alternatives that most mail programs do not show."""
    links: list[tuple[Link, Destination]] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    attributes: list[tuple[str, str]] = field(default_factory=list)
    zipped_names: list[str] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    document_hashes: list[str] = field(default_factory=list)
    tricks: set[str] = field(default_factory=set)
    oddities: set[str] = field(default_factory=set)


def _most_bytes_a_part(sizes: list[int], budget: int) -> int:
    """The largest share such that all parts, each cut to it, fit the budget."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > budget:
            return budget // left
        budget -= size
    return max(sizes, default=0)


class _Reader:
    def __init__(self, depth: Depth) -> None:
        self.body = Body()
        self._tags_left, self._pages_left, self._zips_left = _MAX_TAGS, _MAX_PAGES, _MAX_ZIPS
        if depth in (Depth.PLAIN, Depth.BRIEF):
            self._pages_left = self._zips_left = 0
            self.body.oddities.add("over-cap")

    def _add_links(self, links: list[Link], base: str = "") -> None:
        if room := max(_MAX_LINKS - len(self.body.links), 0):
            distinct = list(dict.fromkeys(links))[:room]
            self.body.links += destinations(distinct, base)

    def _add_text(self, text: str, is_passed_over: bool) -> None:
        if is_passed_over:
            self.body.passed_over.append(text)
            return
        text = as_read(text, self.body.tricks)
        links = links_in_text(text)
        self.body.shown.append(without_wrappers(text, links))
        self._add_links(links)

    def _add_page(self, source: str, is_passed_over: bool) -> None:
        tags, body = source.count("<"), self.body
        if tags <= self._tags_left and self._pages_left:
            self._tags_left -= tags
            self._pages_left -= 1
            page = read_page(source)
        else:
            page = skim_page(source)
        self._add_links(page.links, page.base)
        self._add_links(links_in_text(page.scripts))
        self._add_text(page.shown, is_passed_over)
        body.hidden.append(page.unseen)
        body.tags += page.tags
        body.attributes += page.attributes
        body.tricks |= page.tricks
        if page.is_too_costly:
            body.oddities.add("costly-page")

    def _add_zip(self, part: Part) -> list[str]:
        """Returns the names in it."""
        if not self._zips_left:
            return []
        self._zips_left -= 1
        entries = attachments.zip_entries(part.content())
        if entries is None:
            self.body.oddities.add("unreadable-zip")
        elif any(entry.flag_bits & _ENCRYPTED_ENTRY for entry in entries):
            self.body.oddities.add("encrypted-zip")
        names = [entry.filename for entry in entries or () if entry.filename]
        self.body.zipped_names += names
        return names

    def add_files(self, kinds: list[tuple[Part, Kind]], opened: Opened | None) -> None:
        places = []
        for place, (part, kind) in enumerate(kinds):
            if (kind == "zip" and is_office_zip(self._add_zip(part))) or is_document(part, kind):
                places.append(place)
        if opened is None and places:
            raise HasDocuments(places)
        for place, document in (opened or NOT_OPENED).items():
            part, _ = kinds[place]
            self.body.documents.append(document)
            self.body.document_hashes.append(hash_of(part.content()))

    def add(self, part: Part, kind: Kind, most_bytes: int) -> None:
        content, charset = part.content(most_bytes), part.charset
        if kind == "page" and not charset:
            declared = _META_CHARSET.search(content, 0, _META_BYTES)
            charset = declared[1].decode() if declared else ""
        text = decode(content, charset)
        if is_wide(charset):  # no label may cost a message its ASCII words
            text += "\n" + content.decode("ascii", "ignore").replace("\0", " ")
        if part.encoding == "base64":
            text += "\n" + decode(prose_among_base64(bytes(part.payload[:most_bytes])))
        if kind == "calendar":
            text, page = attachments.calendar_texts(text)
            if page:
                self._add_page(page, is_passed_over=False)
        elif part.type_header.get("delsp") == "yes" and part.type_header.get("format") == "flowed":
            text = unflowed(text)
        if kind == "page":
            self._add_page(text, part.is_passed_over)
        else:
            self._add_text(text, part.is_passed_over)

    def show_what_was_passed_over(self) -> None:
        texts, self.body.passed_over = self.body.passed_over, []
        for text in texts:
            self._add_text(text, is_passed_over=False)


def read_body(
    structure: Structure,
    message_bytes: int,
    depth: Depth = Depth.FULL,
    opened: Opened | None = NOT_OPENED,
) -> Body:
    """With None for `opened`, it raises HasDocuments if there are any."""
    reader = _Reader(depth)
    budget = _BRIEF_TEXT_BYTES if depth is Depth.BRIEF else MAX_TEXT_BYTES
    kinds = [
        (part, "other" if part.is_message else attachments.kind_of(part))
        for part in structure.parts
    ]
    if depth is Depth.SIMPLE and any(kind not in ("text", "other") for _, kind in kinds):
        raise OverCap
    reader.add_files(kinds, opened)
    texts = [(part, kind) for part, kind in kinds if kind not in ("zip", "other")]
    sizes = [len(part.payload) for part, _ in texts]
    # With two boundaries, the same bytes can be in several parts.
    most_bytes = _most_bytes_a_part(sizes, min(budget, 2 * message_bytes))
    if most_bytes < max(sizes, default=0):
        reader.body.oddities.add("too-much-text")
    for part, kind in texts:
        reader.add(part, kind, most_bytes)
    shows_nothing = not reader.body.links and not any(map(str.strip, reader.body.shown))
    if shows_nothing:
        reader.show_what_was_passed_over()
    reader.body.shown += structure.attached_subjects
    reader.body.oddities |= structure.oddities
    return reader.body
