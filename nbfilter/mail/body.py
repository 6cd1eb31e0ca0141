"""What a reader sees of a message's parts, and tokens for everything about them but that text."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from nbfilter.mail import html
from nbfilter.mail.mime import Part, Structure
from nbfilter.mail.words import MAX_WORD_CHARS, shape, undisguise, words

MAX_TEXT_CHARS = 2400
"""Of visible text: about as much as holds the words that a message may have as tokens."""
_MAX_SOURCE_CHARS = 100_000
_MAX_PAGE_WORDS = 250
_MAX_URL_SEARCH_CHARS = 16_000
_MAX_URLS = 30
_MAX_TAGS = 30
_MAX_ATTRIBUTES = 30
_MAX_HIDDEN_WORDS = 20
_MAX_PART_TOKENS = 60

_URL_HOST = re.compile(r"//(?:[^\s/?#@]{0,200}+@)?([\w.%-]{1,200})")
_NAMED_HOST = re.compile(r"(?:https?://)?((?:[\w-]{1,63}\.){1,8}[a-z]{2,24})(?:[/:?]\S*)?")
_NOT_STYLE = frozenset(("href", "src", "alt", "title", "action", "id"))


@dataclass(slots=True)
class Body:
    texts: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    urls: list[str] = field(default_factory=list)
    markup: list[tuple[str, str]] = field(default_factory=list)
    tricks: set[str] = field(default_factory=set)
    html_tokens_left: int = html.MAX_TOKENS

    def _add_page(self, source: str) -> None:
        page = html.read_page(source, self.html_tokens_left, _MAX_PAGE_WORDS)
        self.html_tokens_left -= page.tokens
        self.texts.append("".join(page.visible))
        self.hidden += page.hidden
        self.markup += page.markup
        self.urls += [target for target, _ in page.links]
        if page.split_words:
            self.tricks.add("split-word")
        if any(_misleads(target, "".join(text)) for target, text in page.links[:200] if text):
            self.tricks.add("misleading-link")

    def add(self, part: Part) -> None:
        if part.content_type == "text/html":
            self._add_page(part.text())
        elif not part.superseded:
            self.texts.append(part.text())


def _misleads(target: str, text: str) -> bool:
    """Whether a link's text names one site while the link leads to another."""
    named = _NAMED_HOST.fullmatch(text[:300].strip().lower())
    real = _URL_HOST.search(target[:500].lower())
    return bool(named and real and named[1].split(".")[-2:] != real[1].split(".")[-2:])


def _url_tokens(text: str) -> list[str]:
    tokens: list[str] = []
    hosts = dict.fromkeys(_URL_HOST.findall(text.replace(" www.", " //www.")))
    for host in islice(hosts, _MAX_URLS):
        tokens += _host_tokens(host)
    return tokens


@lru_cache(maxsize=1024)
def _host_tokens(host: str) -> tuple[str, ...]:
    labels = host.strip(".").lower().split(".")[-5:]
    suffixes = [f"url:{'.'.join(labels[start:])}" for start in range(len(labels))]
    return (f"url-shape:{shape(host.lower())[:24]}", *suffixes)


def _part_tokens(part: Part, tricks: set[str]) -> list[str]:
    kind = part.content_type[:80]
    tokens = [f"part:{kind}", f"charset:{part.charset[:40]}"]
    tokens.append(f"encoding:{kind}/{part.encoding[:20]}")
    if part.filename:
        name = undisguise(part.filename, tricks).lower()
        tokens.append(f"extension:{name.rpartition('.')[2][:MAX_WORD_CHARS]}")
        tokens += [f"file:{word[:MAX_WORD_CHARS]}" for word in words(name)[:8]]
    return tokens


def read_body(structure: Structure, tricks: set[str]) -> tuple[str, list[str]]:
    """Return the start of the visible text, and the tokens for the rest."""
    body = Body(tricks=tricks)
    tokens: list[str] = []
    for part in structure.parts:
        tokens += _part_tokens(part, tricks)
        if part.is_text and not part.is_message:
            body.add(part)
    if not any(map(str.strip, body.texts)):  # an empty HTML alternative shows nothing
        body.texts = [part.text() for part in structure.parts if part.superseded]
    source = "\n".join([*body.texts, *structure.attached_subjects])
    text = _visible(source, tricks)

    tokens = list(dict.fromkeys(tokens))[:_MAX_PART_TOKENS]
    links = " ".join([url[:500] for url in body.urls[: 10 * _MAX_URLS]])
    tokens += _url_tokens(f"{links} {source[:_MAX_URL_SEARCH_CHARS]}".replace("\n", " "))
    tokens += [f"tag:{name[:20]}" for name, value in body.markup if not value][:_MAX_TAGS]
    styles = (pair for pair in body.markup if pair[1] and pair[0] not in _NOT_STYLE)
    tokens += [f"html:{k[:20]}={v[:24].lower()}" for k, v in islice(styles, _MAX_ATTRIBUTES)]
    if body.hidden and (hidden := words(undisguise(" ".join(body.hidden)[:MAX_TEXT_CHARS], set()))):
        tokens.append(f"hidden-length:{len(hidden).bit_length()}")
        tokens += [f"hidden:{word[:MAX_WORD_CHARS]}" for word in hidden[:_MAX_HIDDEN_WORDS]]
    return text, tokens + [f"mime:{oddity}" for oddity in sorted(structure.oddities)]


def _visible(source: str, tricks: set[str]) -> str:
    """The start of the text, however much blank or invisible filler comes before it."""
    length = MAX_TEXT_CHARS
    while True:
        text = undisguise(source[:length], tricks)
        filler = sum(map(text.count, " \n\t"))
        if length >= min(len(source), _MAX_SOURCE_CHARS) or len(text) - filler > MAX_TEXT_CHARS / 2:
            return text if length == MAX_TEXT_CHARS else " ".join(text.split())[:MAX_TEXT_CHARS]
        length = min(length * 4, _MAX_SOURCE_CHARS)
