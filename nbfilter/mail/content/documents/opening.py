"""Open one document of a message. Only for a helper: a file may crash this, or take for ever."""

import gc

from nbfilter.mail.content.disguises import undisguise
from nbfilter.mail.content.documents.finding import (
    COMPOUND_START,
    MAX_CHARS,
    PDF_START,
    RTF_START,
    ZIP_START,
    Document,
)
from nbfilter.mail.content.links import links_in_text
from nbfilter.mail.parse.mime import split_message

_MAX_LINKS, _MAX_LINK_CHARS = 200, 4000

# The readers are imported late, or every worker would hold their libraries.
# ruff: noqa: PLC0415


def _read_into(document: Document, content: bytes) -> None:
    start = content[:4096].lstrip()
    is_office = start.startswith((ZIP_START, COMPOUND_START, RTF_START))
    if not is_office and PDF_START in content:
        from nbfilter.mail.content.documents import pdf

        pdf.read_into(document, content[content.index(PDF_START) :])
    elif is_office or b"<?mso-application" in start:
        from nbfilter.mail.content.documents import office

        office.read_into(document, content.lstrip())
    else:
        document.signs.add("unreadable")


def open_file(content: bytes, most_chars: int = MAX_CHARS) -> Document:
    """A damaged file gives what could be read before the damage."""
    document = Document()
    try:
        _read_into(document, content)
    except (MemoryError, ImportError) as error:  # a library that finds no room fails to load
        raise MemoryError from error
    except Exception:  # the libraries raise nearly every kind for a damaged file
        document.signs.add("unreadable")
    texts = document.text[:most_chars], document.faint_text[:most_chars]
    links = document.links + [link.target for text in texts for link in links_in_text(text)]
    links = list(dict.fromkeys([link[:_MAX_LINK_CHARS] for link in links]))[:_MAX_LINKS]
    # No trick is noted, since typesetting looks like many of them.
    text, faint_text = [undisguise(text, set())[:most_chars] for text in texts]
    return Document(text, faint_text, links, document.signs)


def open_part(raw: bytes, place: int, documents: int) -> Document:
    """The one at this place among a message's parts. So many `documents` share the limits."""
    _, structure = split_message(raw)
    document = open_file(structure.parts[place].content(), MAX_CHARS // documents)
    gc.collect(0)  # some libraries leave the file in cycles, and a helper seldom collects by itself
    return document
