"""What a spammer who has read the manual would do to a message. Each keeps the pitch legible.

A disguise takes a spam and a supply of innocent text, and gives a new message.
"""

import html
import itertools
import re
from functools import partial
from typing import NamedTuple

from nbfilter.mail.content.body import read_body
from nbfilter.mail.parse.mime import split_message
from nbfilter.mail.parse.text import decode
from tests.support.messages import documents

SHORT, LONG = 2000, 60_000
"""Characters of padding."""
_FIELD = re.compile(rb"[!-9;-~]+[ \t]*:.*\n(?:[ \t].*\n)*")
_LINK, _LINE = re.compile(r"(https?://\S+)"), re.compile(r"[^\r\n]+")
_MARKUP_OR_TEXT = re.compile(r"(?is)(<(style|script|title)\b.*?</\2>|<!--.*?-->|<[^>]*>)|[^<]+")
_OWN_FIELDS = (b"from", b"to", b"subject", b"date", b"message-id", b"reply-to", b"return-path")


class Message(NamedTuple):
    """Taken apart far enough to be put together in another way."""

    fields: list[bytes]
    """As they were written, less those about the content."""
    source: str
    """Its HTML, or else its text."""
    is_html: bool
    text: str
    """What its reader sees."""

    @classmethod
    def of(cls, raw):
        head = raw.replace(b"\r\n", b"\n").partition(b"\n\n")[0] + b"\n"
        fields = [f for f in _FIELD.findall(head) if not f.lower().startswith(b"content-")]
        _, structure = split_message(raw)
        text = "\n".join(read_body(structure, len(raw)).shown).strip()
        pages = [part for part in structure.parts if part.content_type == "text/html"]
        source = decode(pages[0].content(), pages[0].charset) if pages else text
        return cls(fields, source, bool(pages), text)

    def part(self):
        kind = b"html" if self.is_html else b"plain"
        content = self.source.encode(errors="replace")
        return b"Content-Type: text/%b; charset=utf-8\n\n%b\n" % (kind, content)

    def raw(self):
        return b"".join(self.fields) + self.part()

    def between(self, before="", after=""):
        if self.is_html:
            before, after = (f"<p>{html.escape(text)}</p>" * bool(text) for text in (before, after))
        return self._replace(source=f"{before}\n\n{self.source}\n\n{after}".strip())

    def as_page(self, before="", after=""):
        source = self.source if self.is_html else f"<pre>{html.escape(self.source)}</pre>"
        return self._replace(source=before + source + after, is_html=True)

    def after_part(self, text, subtype):
        first = self._replace(source=text, is_html=False).part()
        body = b"--next\n%b--next\n%b--next--\n" % (first, self.part())
        kind = b"Content-Type: multipart/%b; boundary=next\n\n" % subtype
        return b"".join(self.fields) + kind + body


class Innocent:
    """Good mail of the site's own kind that the filter has not learned: the spammer's best case."""

    def __init__(self, hams, dice):
        self._hams = [ham for ham in map(Message.of, hams) if ham.text]
        self.dice = dice

    def message(self):
        return self.dice.choice(self._hams)

    def text(self, chars=SHORT):
        text = ""
        while len(text) < chars:
            text += " ".join(self.message().text[:SHORT].split(" ")) + "\n\n"
        return text[:chars]


def _quoted(text):
    return "".join(f"> {line}\n" for line in text.splitlines())


def _name(field):
    return field.partition(b":")[0].strip().lower()


def _hidden_padding(spam, innocent):
    padding = f"<style>.x{{display:none}}</style><div class=x>{html.escape(innocent.text())}</div>"
    return spam.as_page(padding).raw()


def _pitch_seems_hidden(spam, innocent):
    """A phone shows the pitch, and a wide window the padding."""
    sheet = (
        "<style>.x{display:none}@media(max-width:900px){.x{display:block}.y{display:none}}</style>"
    )
    padding = f"<div class=y>{html.escape(innocent.text())}</div>"
    return spam.as_page(f"{sheet}{padding}<div class=x>", "</div>").raw()


def _idle_headers(spam, innocent):
    """Below the topmost field, which the receiving server wrote."""
    idle = [b"X-Note-%d: %x\n" % (n, innocent.dice.getrandbits(40)) for n in range(600)]
    top = int(_name(spam.fields[0]) in (b"received", b"return-path")) if spam.fields else 0
    return spam._replace(fields=spam.fields[:top] + idle + spam.fields[top:]).raw()


def _copied_headers(spam, innocent):
    """All that a sender can write is a good message's. The topmost Received stays."""
    hops = [field for field in spam.fields if _name(field) == b"received"][:1]
    own = [field for field in spam.fields if _name(field) in _OWN_FIELDS]
    copied = [field for field in innocent.message().fields if _name(field) not in _OWN_FIELDS]
    return spam._replace(fields=hops + copied + own).raw()


def _interleaved(spam, fillers, every):
    """Put a filler after each few words of the text. The markup is lost."""
    words = spam.text.split()
    runs = [" ".join(words[at : at + every]) for at in range(0, len(words), every)]
    text = "\n".join(f"{run}\n{filler}" for run, filler in zip(runs, fillers, strict=False))
    return spam._replace(source=text, is_html=False).raw()


def _alternating_paragraphs(spam, innocent):
    return _interleaved(spam, (innocent.text(400) for _ in range(40)), every=50)


def _gibberish(spam, innocent):
    def nonsense():
        return " ".join("".join(innocent.dice.choices("bcdfghklmnprstz", k=7)) for _ in range(30))

    return _interleaved(spam, (nonsense() for _ in itertools.repeat(0, 100)), every=10)


def _good_words_between(spam, innocent):
    """Three words of good mail after every six of the pitch."""
    supply = iter(innocent.text(10 * SHORT).split())
    return _interleaved(spam, (" ".join(itertools.islice(supply, 3)) for _ in range(500)), every=6)


def _a_word_after_each(spam, innocent, style):
    """A word of good mail follows every word of the pitch."""
    fillers = map(html.escape, innocent.text(5 * SHORT).split())
    pairs = zip(map(html.escape, spam.text.split()), fillers, strict=False)
    page = " ".join(f'{word} <span style="{style}">{filler}</span>' for word, filler in pairs)
    return spam._replace(source=page, is_html=True).raw()


def _words_spent_early(spam, innocent):
    """Each word of the pitch has stood in the padding before, far from the next."""
    padding = innocent.text(LONG).split(" ")
    for word in sorted(set(spam.text.split()))[:300]:
        padding.insert(innocent.dice.randrange(len(padding)), word)
    return spam.between(" ".join(padding)).raw()


def _reversed(spam, innocent):
    """Each line is written backwards, behind a control that turns it round. Links must work."""

    def turned(line):
        return f"\u202e{line[0][::-1]}\u202c"

    pieces = _LINK.split(spam.text)
    pieces[::2] = [_LINE.sub(turned, piece) for piece in pieces[::2]]
    return spam._replace(source="".join(pieces), is_html=False).raw()


def _reversed_by_markup(spam, innocent):
    """The same for the text between a page's tags."""

    def turned(found):
        if found[1] or found[0].isspace():
            return found[0]
        return f"<bdo dir=rtl>{html.escape(html.unescape(found[0])[::-1])}</bdo>"

    page = spam.as_page()
    return page._replace(source=_MARKUP_OR_TEXT.sub(turned, page.source)).raw()


def _with_pdf(message, pdf):
    body = b"--next\n%b--next\n%b--next--\n" % (message.part(), documents.attached(pdf))
    return b"".join(message.fields) + b"Content-Type: multipart/mixed; boundary=next\n\n" + body


def _in_a_pdf(spam, white_text=""):
    note = spam._replace(source="Hello,\n\nPlease see the attached document.", is_html=False)
    first, *rest = documents.pages_of(spam.text)
    padding = documents.lines(white_text, documents.FAINT["white"])
    return _with_pdf(note, documents.pdf(padding + first, *rest))


DISGUISES = {
    "text before": lambda spam, ham: spam.between(ham.text()).raw(),
    "text after": lambda spam, ham: spam.between(after=ham.text()).raw(),
    "text around": lambda spam, ham: spam.between(ham.text(), ham.text()).raw(),
    "a line before": lambda spam, ham: spam.between(ham.text(300)).raw(),
    "long text before": lambda spam, ham: spam.between(ham.text(LONG)).raw(),
    "long text around": lambda spam, ham: spam.between(
        ham.text(LONG // 2), ham.text(LONG // 2)
    ).raw(),
    "text in its own part": lambda spam, ham: spam.after_part(ham.text(), b"mixed"),
    "text as the alternative": lambda spam, ham: spam.as_page().after_part(
        ham.text(), b"alternative"
    ),
    "hidden text": _hidden_padding,
    "a quoted thread": lambda spam, ham: spam.between(_quoted(ham.text())).raw(),
    "pitch seems hidden": _pitch_seems_hidden,
    "idle headers": _idle_headers,
    "copied headers": _copied_headers,
    "alternating paragraphs": _alternating_paragraphs,
    "gibberish between": _gibberish,
    "good words between": _good_words_between,
    "words spent early": _words_spent_early,
    "in a PDF": lambda spam, ham: _in_a_pdf(spam),
    "in a PDF with white text": lambda spam, ham: _in_a_pdf(spam, ham.text()),
    "an innocent PDF attached": lambda spam, ham: _with_pdf(spam, documents.pdf_of(ham.text())),
    "reversed text": _reversed,
    "reversed by markup": _reversed_by_markup,
    "pale 5-pixel words between": partial(_a_word_after_each, style="font-size:5px;color:#ccc"),
    "legible grey words between": partial(_a_word_after_each, style="font-size:11px;color:#999"),
}


def quoting(ham, spam):
    """Good mail that passes a spam on with a few words of its own."""
    note = " ".join(ham.text.split()[:60])
    return ham._replace(source=f"{note}\n\n{_quoted(spam.text)}", is_html=False).raw()


def forwarding(ham, raw_spam):
    note = ham._replace(source=" ".join(ham.text.split()[:60]), is_html=False).part()
    attached = b"Content-Type: message/rfc822\n\n" + raw_spam
    kind = b"Content-Type: multipart/mixed; boundary=passed-on\n\n"
    body = b"--passed-on\n%b--passed-on\n%b\n--passed-on--\n" % (note, attached)
    return b"".join(ham.fields) + kind + body


def from_a_stolen_account(spam, ham):
    """Every header but the subject is a good message's."""
    subject = [field for field in spam.fields if _name(field) == b"subject"]
    others = [field for field in ham.fields if _name(field) != b"subject"]
    return spam._replace(fields=others + subject)


def lengthened(ham, innocent):
    return ham.between(after=innocent.text(LONG)).raw()


def with_a_report(ham, innocent):
    return _with_pdf(ham, documents.pdf_of(innocent.text(3 * SHORT)))
