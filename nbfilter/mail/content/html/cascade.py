"""Put each element's styles in order (CSS Cascade, level 4), for each screen.

Raises TooCostly if matching the sheets' rules, or working out their values, would cost far more
than reading the page.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from turbohtml import Document, Element, Node
from turbohtml.convert import css_specificity

from nbfilter.mail.content.html import defaults, sheets
from nbfilter.mail.content.html.look import Look, Looks, Scheme, Styling
from nbfilter.mail.content.html.modern import Variables
from nbfilter.mail.content.html.sheets import Reach, Rule
from nbfilter.mail.content.html.styles import Setting, Style, inline_style, style_of

_STEPS_A_CHARACTER = 100
"""A page's budget for its rules. A step is one test of one element, and takes about 6 ns."""
_STEPS_A_SELECTOR = 1000
_STEPS_A_MATCH = 100
_STEPS_A_SETTING = 10
_WORK_A_CHARACTER, _LEAST_WORK, _MOST_WORK = 4, 4000, 300_000
"""A page's budget for its pending values, in characters handled. One takes about 1 µs."""
_MAX_OVERRIDES = 8
_SCHEME_IN_HEAD = "meta[name=color-scheme i][content]"
_DEPTH_SAMPLE_STRIDE = 32
_MAX_SELECTOR_CHARS = 400
_ONE_SELECTOR = re.compile(r"""(?>[^,()\[\]]|\((?>[^()]|\([^()]*+\))*+\)|\[[^\]]*+\])++""")
_LOOKS_AROUND = re.compile(r"[\w\])*][\s~]+[\w.#\[*:]|:")
_NOT_SIMPLE = re.compile(r"[(\[\\/]")
_CLASS = re.compile(r"\.([\w-]+)")
_MAX_SHARED_CHARS = 1000
"""A longer `style` attribute is not remembered beyond its page."""
_MAX_SHARED_SETTINGS = 20


class TooCostly(Exception):
    pass


class _Stylings(NamedTuple):
    desktop: Styling
    elsewhere: Styling
    dark: Styling


@dataclass(slots=True)
class Box:
    """Where an element's text stands, and how it looks."""

    looks: Looks
    block: Node | None = None
    """The nearest block around it. Words do not run from one block into another."""
    link: Element | None = None
    overrides: tuple[tuple[Element, bool], ...] = ()
    """The elements that force a direction on its letters, each with whether that is leftward."""
    lays_out_children: bool = False
    """It is a flex or grid container, so each child is a block."""


class _Match(NamedTuple):
    specificity: tuple[int, int, int]
    position: int
    style: Style
    reach: Reach

    @property
    def size(self) -> int:
        return len(self.style.normal) + len(self.style.important)


def _mean_depth(elements: list[Element]) -> int:
    """Near enough: from one element to the next, the depth grows by one at the most."""
    sample = elements[::_DEPTH_SAMPLE_STRIDE]
    return sum(len(list(element.ancestors)) for element in sample) // len(sample) + 1


def _winners(first: tuple[Setting, ...], styles: list[Style]) -> dict[str, Any]:
    settings = dict(first)
    for style in styles:
        settings.update(style.normal)
    for style in styles:
        settings.update(style.important)
    return settings


@lru_cache(maxsize=1024)
def _shared_styling(settings: tuple[Setting, ...]) -> Styling:
    return Styling(dict(settings))


def _styling(first: tuple[Setting, ...], styles: list[Style]) -> Styling:
    settings = _winners(first, styles)
    is_short = len(settings) <= _MAX_SHARED_SETTINGS
    return _shared_styling(tuple(settings.items())) if is_short else Styling(settings)


def _stylings(first: tuple[Setting, ...], matches: list[_Match], own: Style) -> _Stylings:
    matches.sort(key=attrgetter("specificity", "position"))
    on_desktop = [match.style for match in matches if match.reach == Reach.EVERYWHERE]
    desktop = _styling(first, [*on_desktop, own])
    if len(on_desktop) == len(matches):
        return _Stylings(desktop, desktop, desktop)
    in_the_light = [match.style for match in matches if match.reach >= Reach.ELSEWHERE]
    dark = _styling(first, [*[match.style for match in matches], own])
    is_same = len(in_the_light) == len(matches)
    return _Stylings(desktop, dark if is_same else _styling(first, [*in_the_light, own]), dark)


@lru_cache(maxsize=1024)
def _without_rules(tag: str, by_attributes: tuple[Setting, ...], css: str) -> _Stylings:
    styling = _styling(defaults.by_tag(tag) + by_attributes, [inline_style(css)])
    return _Stylings(styling, styling, styling)


class Cascade:
    def __init__(self, document: Document, elements: list[Element], source: str) -> None:
        self.generated_texts: list[str] = []
        self.has_overrides = False
        """Whether any box that was asked for so far has them."""
        self._known_stylings: dict[tuple[object, ...], _Stylings] = {}
        self._settled_stylings: dict[tuple[object, ...], Styling] = {}
        self._known_looks: dict[tuple[_Stylings, Looks], tuple[Looks, Styling, bool]] = {}
        self._with_bgcolor = set(document.select("[bgcolor]"))
        self._with_state = set(document.select(defaults.WITH_STATE))
        self._link_colour = defaults.link_colour(document.find("body"))
        self._matches: list[_Match] = []
        self._matches_of: dict[Node, tuple[int, ...]] = {}
        self._steps_left = len(source) * _STEPS_A_CHARACTER
        self._work_left = min(_LEAST_WORK + len(source) * _WORK_A_CHARACTER, _MOST_WORK)
        if "color-scheme" in source and (meta := document.select_one(_SCHEME_IN_HEAD)):
            scheme = ("color-scheme", (meta.attr("content") or "")[:_MAX_SHARED_CHARS].lower())
            self._matches.append(_Match((0, 0, 0), -1, Style((scheme,)), Reach.EVERYWHERE))
            self._matches_of[elements[0]] = (0,)  # the weakest of the root's rules
        own_sheets = [(sheet.text, sheet.attr("media")) for sheet in document.select("style")]
        registered = [name for css, _ in own_sheets for name in sheets.registered_variables(css)]
        rules = (
            rule
            for css, media in own_sheets
            for rule in sheets.rules(css, sheets.media_reach(media) if media else Reach.EVERYWHERE)
        )
        if own_sheets:
            self._match(document, elements, rules)
        variables = Variables({}, registered=frozenset(registered))
        light = Look(scheme=Scheme(variables))
        has_dark = "light-dark(" in source or any(m.reach == Reach.DARK for m in self._matches)
        dark = Look(scheme=Scheme(variables, prefers_dark=True)) if has_dark else None
        outside = Box(Looks(light, light, light, dark))
        self._boxes: dict[Node | None, Box] = {document: outside, None: outside}

    def _spend_work(self, chars: int) -> None:
        self._work_left -= chars
        if self._work_left < 0:
            raise TooCostly

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TooCostly

    def _match(self, document: Document, elements: list[Element], rules: Iterable[Rule]) -> None:
        depth = _mean_depth(elements)
        named = [element.attr("class") or "" for element in document.select("[class]")]
        classes = set(" ".join(named).lower().split())
        for position, rule in enumerate(rules):
            self._spend(_STEPS_A_SELECTOR)
            # Most of a template's rules are for blocks that this page lacks.
            selectors = [
                selector.strip()
                for selector in _ONE_SELECTOR.findall(rule.selectors)
                if classes.issuperset(_CLASS.findall(selector.lower()))
                or _NOT_SIMPLE.search(selector)
            ]
            if not selectors:
                continue
            self.generated_texts.append(rule.generated_text())
            style = style_of(rule.block)
            for selector in selectors if any(style) else ():
                if len(selector) > _MAX_SELECTOR_CHARS:
                    raise TooCostly
                walks = len(_LOOKS_AROUND.findall(selector))
                self._spend(_STEPS_A_SELECTOR + len(elements) * (1 + walks * depth))
                with suppress(ValueError, SyntaxError):  # a pseudo-element, or no selector at all
                    if matched := document.select(selector):
                        specificity = css_specificity(selector)[0]
                        self._add_match(_Match(specificity, position, style, rule.reach), matched)

    def _add_match(self, match: _Match, matched: list[Element]) -> None:
        number, matches_of = len(self._matches), self._matches_of
        self._matches.append(match)
        for element in matched:
            earlier = matches_of.get(element, ())
            matches_of[element] = (*earlier, number)
            self._steps_left -= _STEPS_A_MATCH + len(earlier)
        self._spend(0)

    def _stylings_of(self, element: Element, tag: str) -> _Stylings:
        css, numbers = element.attr("style") or "", self._matches_of.get(element, ())
        by_attributes: tuple[Setting, ...] = ()
        if tag in defaults.TAGS_WITH_ATTRIBUTES or element in self._with_bgcolor:
            by_attributes = defaults.by_attributes(element, tag, self._link_colour)
        if self._with_state and element in self._with_state:
            by_attributes += defaults.by_state(element)
        if not numbers and len(css) + len(tag) <= _MAX_SHARED_CHARS:
            return _without_rules(tag, by_attributes, css)
        alike = tag, by_attributes, css, numbers
        if alike not in self._known_stylings:
            matches = [self._matches[number] for number in numbers]
            self._spend(_STEPS_A_SETTING * sum([match.size for match in matches]))
            first = defaults.by_tag(tag) + by_attributes
            self._known_stylings[alike] = _stylings(first, matches, inline_style(css))
        return self._known_stylings[alike]

    def _settled(self, styling: Styling, parent: Look, tag: str) -> Styling:
        if not (styling.is_open or (parent.scheme.is_dark and styling.has_system_colour)):
            return styling
        alike = styling, parent.scheme, parent.font_pixels, parent.colour
        if alike not in self._settled_stylings:
            self._settled_stylings[alike] = styling.settled(parent, tag == "html", self._spend_work)
        return self._settled_stylings[alike]

    def _looks_inside(
        self, parent: Looks, stylings: _Stylings, tag: str
    ) -> tuple[Looks, Styling, bool]:
        """Also gives the styling on the desktop, and whether the element starts a block."""
        here = there = self._settled(stylings.desktop, parent.desktop, tag)
        desktop = elsewhere = here.applied(parent.desktop)
        if stylings.elsewhere is not stylings.desktop or parent.elsewhere is not parent.desktop:
            there = self._settled(stylings.elsewhere, parent.elsewhere, tag)
            elsewhere = there.applied(parent.elsewhere)
        with_caution, cautious = here.cautious or there.cautious, elsewhere
        if with_caution or parent.cautious is not parent.elsewhere:
            cautious = (with_caution or there).applied(parent.cautious)
        dark = parent.dark and self._settled(stylings.dark, parent.dark, tag).applied(parent.dark)
        is_same = desktop is parent.desktop and elsewhere is parent.elsewhere
        is_same = is_same and cautious is parent.cautious and dark is parent.dark
        looks = parent if is_same else Looks(desktop, elsewhere, cautious, dark)
        return looks, here, here.parts_words(desktop)

    def _box_inside(self, parent: Box, element: Element, tag: str) -> Box:
        stylings, outer = self._stylings_of(element, tag), parent.looks
        if not (known := self._known_looks.get((stylings, outer))):
            known = self._known_looks[stylings, outer] = self._looks_inside(outer, stylings, tag)
        looks, styling, is_block = known
        link = element if tag == "a" else parent.link
        if is_block or (parent.lays_out_children and looks.desktop.takes_room()):
            box = Box(looks, element, link, (), styling.lays_out_children)
        else:
            box = Box(looks, parent.block, link, parent.overrides)
        if styling.overrides_direction:
            self.has_overrides = True
            override = element, looks.desktop.effects.is_right_to_left
            box.overrides = (*box.overrides[: _MAX_OVERRIDES - 1], override)
        return box

    def box_of_window(self, element: Element) -> Box:
        """For the page that a frame or a picture holds."""
        return self._box_inside(self.box_of(element.parent), element, defaults.WINDOW)

    def box_of(self, node: Node | None) -> Box:
        """Worked out only when asked for, since many elements hold no text."""
        boxes, unknown = self._boxes, []
        while node is not None and node not in boxes:
            unknown.append(node)
            node = node.parent
        box = boxes[node]
        for inner in reversed(unknown):
            if type(inner) is Element:
                box = self._box_inside(box, inner, inner.tag)
            boxes[inner] = box
        return box
