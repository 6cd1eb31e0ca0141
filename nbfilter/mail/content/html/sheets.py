"""The rules of a style sheet, each with the screens that it holds on.

A page is looked at on up to three screens. The desktop is one definite browser window. "Elsewhere"
stands for phones and every other light screen at once: all rules hold there that could hold on any.
In the dark, the rules for dark mode hold as well.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from turbohtml.cssom import StyleDeclaration, StyleSheet

from nbfilter.mail.content.html import values
from nbfilter.mail.content.html.modern import is_modern
from nbfilter.mail.content.html.styles import keeping_empty_variables

_STRUCTURE = re.compile(
    r"""/\*.*?(?:\*/|\Z)|"(?>[^"\\\n]|\\.)*+"?|'(?>[^'\\\n]|\\.)*+'?|\\."""
    r"""|\{[^{}"'\\/@]*+\}"""  # a plain block is passed over in one step
    r"|@(?P<at_rule>[\w-]++)(?P<condition>[^{};]*+)(?P<opens>\{)?|(?P<brace>[{}])|<!--|-->",
    re.DOTALL,
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_FEATURE = re.compile(r"\(([^()]*+)\)")
_SIZE_TEST = re.compile(r"(min-|max-)?(?:device-)?(width|height)\s*(:|[<>]=?)\s*(\S+)")
_TRUE_ON_DESKTOP = re.compile(
    r"color|hover|width|height|.*:\s*(?:light|landscape|hover|fine)|.*min-device-pixel-ratio:\s*[01]"
)
_SCREEN = {"width": values.SCREEN_WIDTH, "height": values.SCREEN_HEIGHT}
_FOR_SCREENS = frozenset(("only", "not", "and", "or", "all", "screen"))
_REGISTERED = re.compile(r"@property\s++(--[^\s{]++)", re.IGNORECASE)
_QUOTED = re.compile(r"""["']([^"']+)["']""")


class Reach(IntEnum):
    NOWHERE = 0
    DARK = 1
    ELSEWHERE = 2
    """And in the dark."""
    EVERYWHERE = 3


class Rule(NamedTuple):
    selectors: str
    block: StyleDeclaration
    reach: Reach

    def generated_text(self) -> str:
        """What its `content` property would add to the page."""
        content = self.block.get("content")
        return " ".join(_QUOTED.findall(content)) if content else ""


def _holds_on_desktop(feature: str) -> bool:
    test = _SIZE_TEST.fullmatch(feature.strip())
    limit = values.length(test[4]) if test else None
    if not test or limit is None:
        return bool(_TRUE_ON_DESKTOP.fullmatch(feature.strip()))
    screen, pixels = _SCREEN[test[2]], limit.at(values.NORMAL_FONT_PIXELS)
    if test[1] == "min-" or test[3].startswith(">"):
        return screen >= pixels
    return screen <= pixels if test[1] or test[3].startswith("<") else screen == pixels


def _query_reach(query: str) -> Reach:
    if is_modern(query):
        return Reach.ELSEWHERE
    features = _FEATURE.findall(query)
    words = set(_FEATURE.sub(" ", query).replace("(", " ").replace(")", " ").split())
    for_screens = words <= _FOR_SCREENS
    combine = any if "or" in words else all
    on_desktop = for_screens and (not features or combine(map(_holds_on_desktop, features)))
    if on_desktop != ("not" in words):
        return Reach.EVERYWHERE
    if not (features and for_screens):
        return Reach.NOWHERE
    wants_dark = ("light" if "not" in words else "dark") in query
    return Reach.DARK if wants_dark and combine is all else Reach.ELSEWHERE


def media_reach(queries: str) -> Reach:
    """Of what follows `@media`, or of a `media` attribute."""
    return max(map(_query_reach, _COMMENT.sub(" ", queries).lower().split(",")))


def _at_rule_reach(name: str, condition: str) -> Reach:
    if name == "media":
        return media_reach(condition)
    if name == "layer":
        return Reach.EVERYWHERE
    return Reach.ELSEWHERE if name in ("supports", "container", "scope") else Reach.NOWHERE


def _stretches(css: str, reach: Reach) -> Iterator[tuple[str, Reach]]:
    """Cut the sheet where at-rules open and close, since the parser skips what is in them."""
    reaches, depth, start = [reach], 0, 0  # `depth` counts the braces of ordinary rules
    for found in _STRUCTURE.finditer(css):
        if found["brace"] == "{" or (depth and found["opens"]):
            depth += 1
        elif depth:
            depth -= found["brace"] == "}"
        elif found["opens"] or found[0] in ("<!--", "-->") or (found["brace"] and reaches[1:]):
            yield css[start : found.start()], reaches[-1]
            start = found.end()
            if found["opens"]:
                inner = _at_rule_reach(found["at_rule"].lower(), found["condition"])
                reaches.append(min(reaches[-1], inner))
            elif found["brace"]:
                reaches.pop()
    yield css[start:], reaches[-1]


def registered_variables(css: str) -> list[str]:
    """Those to which `@property` gives a type, a first value and a way of inheriting."""
    return _REGISTERED.findall(css)


def rules(css: str, reach: Reach) -> Iterator[Rule]:
    """In order, those that hold somewhere."""
    is_plain = not any(sign in css for sign in ("@", "<!--", "-->"))
    for stretch, inner_reach in [(css, reach)] if is_plain else _stretches(css, reach):
        if inner_reach and ":" in stretch:
            for rule in StyleSheet(keeping_empty_variables(stretch)).rules:
                yield Rule(rule.selector_text, rule.style, inner_reach)
