"""Read HTML as it is shown: visible text, hidden text, links and markup, in one linear pass."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from turbohtml import TokenType, tokenize

MAX_TOKENS = 12_000
_MAX_ATTRIBUTES = 12
_MAX_MARKUP = 80
_MAX_STYLE_CHARS = 600
_MAX_SHEET_CHARS = 32_000

_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_NOT_SHOWN = frozenset(("script", "style", "title", "template"))
_BREAKS_WORDS = frozenset(
    """address article aside blockquote body br button caption center dd div dl dt fieldset figure
    footer form h1 h2 h3 h4 h5 h6 header hr img input li main nav ol option p pre section select
    table td textarea th tr ul""".split()
)
_CLOSED_BY_SIBLING = frozenset(("p", "li", "td", "th", "tr", "dd", "dt", "option", "a"))
_LINKS = {"a": "href", "area": "href", "form": "action", "img": "src", "iframe": "src"}
_AFFECT_LOOK = frozenset("style class id hidden color text bgcolor background".split())
_DECLARATION = re.compile(r"([a-z-]{1,20})\s*:\s*([^;!]*)")
_LENGTH = re.compile(r"(-?\d{0,8}\.?\d{1,8})\s*([a-z%]*)")
_RULE = re.compile(r"([^{}]*+)([{}])")
_COLOURS = {"white": "ffffff", "black": "000000"}
_WHITE = "ffffff"


class _Look(NamedTuple):
    """What decides whether text can be seen. In a style, None leaves the inherited value."""

    gone: bool | None = None
    tiny: bool | None = None
    colour: str | None = None
    background: str | None = None

    def under(self, style: "_Look") -> "_Look":
        return _Look(
            self.gone or style.gone,
            self.tiny if style.tiny is None else style.tiny,
            style.colour or self.colour,
            style.background or self.background,
        )


@dataclass(slots=True)
class Page:
    visible: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    links: list[tuple[str, list[str]]] = field(default_factory=list)
    """Each link's or image's target, and the pieces of its text."""
    markup: dict[tuple[str, str], None] = field(default_factory=dict)
    """In order of appearance: (tag, "") and (attribute, value)."""
    split_words: int = 0
    tokens: int = 0


def _colour(value: str) -> str:
    value = value.strip().lower().lstrip("#")
    if value.startswith("rgb"):
        return "".join(f"{int(n):02x}" for n in re.findall(r"\d{1,3}", value)[:3])
    value = _COLOURS.get(value, value)
    return "".join(digit * 2 for digit in value) if len(value) == 3 else value


def _at_most(value: str, limit: float) -> bool:
    length = _LENGTH.match(value)
    if not length:
        return False
    return float(length[1]) * {"em": 16, "rem": 16, "%": 0.16}.get(length[2], 1) <= limit


@lru_cache(maxsize=512)
def _style(css: str) -> _Look:
    rules = {name: value.strip() for name, value in _DECLARATION.findall(css.lower())}
    get = rules.get
    clipped = get("overflow") == "hidden" and any(
        _at_most(get(side, ""), 1) for side in ("height", "max-height", "width", "max-width")
    )
    background = get("background-image") or get("background-color") or get("background")
    return _Look(
        gone=get("display") == "none"
        or get("visibility") == "hidden"
        or get("color") == "transparent"
        or clipped
        or _at_most(get("opacity", ""), 0.05)
        or any(_at_most(get(side, ""), -999) for side in ("left", "top", "text-indent")),
        tiny=_at_most(rules["font-size"], 2) if "font-size" in rules else None,
        colour=_colour(rules["color"]) if "color" in rules else None,
        background=_colour(background) if background else None,
    )


def _sheet(css: str) -> dict[str, _Look]:
    """The rules for plain `.class` and `#id` selectors. Those under @media may not apply."""
    styles = {}
    opened: list[str] = []
    for rule in _RULE.finditer(css[:_MAX_SHEET_CHARS] + "}"):
        if rule[2] == "{":
            opened.append(rule[1])
        elif opened:
            selectors = opened.pop()
            if not opened:
                look = _style(rule[1][:_MAX_STYLE_CHARS])
                styles.update({name.strip(): look for name in selectors.split(",")})
    return styles


@lru_cache(maxsize=512)
def _painted(look: _Look, gone: bool, colour: str, background: str) -> _Look:
    return look.under(_Look(gone, None, _colour(colour), _colour(background)))


def _look_inside(look: _Look, attributes: dict[str, str], sheet: dict[str, _Look]) -> _Look:
    get = attributes.get
    background = get("background") or get("bgcolor", "")
    colour = get("color") or get("text", "")
    if background or colour or "hidden" in attributes:
        look = _painted(look, "hidden" in attributes, colour[:32], background[:32])
    if sheet:
        classes = get("class", "").split(maxsplit=8)
        for selector in [*(f".{name}" for name in classes), f"#{get('id')}"]:
            if selector in sheet:
                look = look.under(sheet[selector])
    if css := get("style"):
        look = look.under(_style(css[:_MAX_STYLE_CHARS]))
    return look


class _Reader:
    def __init__(self, enough_words: int) -> None:
        self.page = Page()
        self.words, self._enough_words = 0, enough_words
        self._look = _Look(False, False, "000000", _WHITE)
        self._open: list[tuple[str, _Look]] = []  # each with the look outside it
        self._open_count: defaultdict[str, int] = defaultdict(int)
        self._link_text: list[str] = []
        self._sheet: dict[str, _Look] = {}
        self._in_word = False

    def start(self, tag: str, pairs: list[tuple[str, str]]) -> None:
        page, opened = self.page, self._open
        if len(page.markup) < _MAX_MARKUP:
            page.markup.update(dict.fromkeys([(tag, ""), *pairs[:_MAX_ATTRIBUTES]]))
        if opened and opened[-1][0] == tag and tag in _CLOSED_BY_SIBLING:
            self.end(tag)
        outside = inside = self._look
        attributes = dict(pairs)
        if not _AFFECT_LOOK.isdisjoint(attributes):
            inside = _look_inside(outside, attributes, self._sheet)
        if tag in _LINKS:
            page.links.append((attributes.get(_LINKS[tag], ""), []))
            self._link_text = page.links[-1][1] if tag == "a" else self._link_text
        if tag in _BREAKS_WORDS:
            self._break(inside)
        if tag not in _VOID:
            opened.append((tag, outside))
            self._open_count[tag] += 1
            self._look = inside

    def end(self, tag: str) -> None:
        if tag in _BREAKS_WORDS:
            self._break(self._look)
        if self._open_count[tag]:
            closed = ""
            while closed != tag:
                closed, self._look = self._open.pop()
                self._open_count[closed] -= 1

    def _break(self, look: _Look) -> None:
        if not look.gone:
            self.page.visible.append("\n")
            self._in_word = False

    def text(self, text: str) -> None:
        look, page = self._look, self.page
        inside = self._open[-1][0] if self._open else ""
        if inside in _NOT_SHOWN:
            if inside == "style":
                self._sheet.update(_sheet(text))
        elif text.isspace():
            self._break(look)
        elif look.gone or look.tiny or look.colour == look.background:
            page.hidden.append(text)
        else:
            page.split_words += self._in_word and text[:1].isalpha()
            self._in_word = text[-1:].isalpha()
            page.visible.append(text)
            self.words += sum(map(str.isalpha, text.split(None, self._enough_words)))
            if self._open_count["a"]:
                self._link_text.append(text)


def read_page(html: str, max_tokens: int, enough_words: int) -> Page:
    """Stop after `max_tokens` tags and texts, or once there is enough visible text."""
    reader = _Reader(enough_words)
    start, end, text = TokenType.START_TAG, TokenType.END_TAG, TokenType.TEXT
    for reader.page.tokens, token in enumerate(islice(tokenize(html), max_tokens), 1):
        kind = token.type
        if kind is start:
            reader.start(token.tag or "", token.attrs or [])
        elif kind is end:
            reader.end(token.tag or "")
        elif kind is text:
            reader.text(token.data or "")
            if reader.words > enough_words:
                break
    return reader.page
