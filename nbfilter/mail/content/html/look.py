"""From an element's style and its parent's look to whether its text can be seen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from nbfilter.mail.content.html import styles, values
from nbfilter.mail.content.html.modern import Surroundings, Variables
from nbfilter.mail.content.html.styles import CURRENT_COLOUR, SLIT_PIXELS, UNKNOWN, Pending
from nbfilter.mail.content.html.values import BLACK, WHITE, Colour, Length

_SMALLEST_FONT_PIXELS = 4
_LEAST_CONTRAST = 0.1
"""Of the full range, in the colour channel that differs most: #e6e6e6 on white is too little."""
_SMALLEST_READ_PIXELS, _SMALL_PRINT_PIXELS = 7, 10
_LEAST_CONTRAST_OF_SMALL_PRINT = 0.45
"""The eye passes over print that is tiny, or both small and paler than #888 on white."""
_FURTHEST_BEFORE_PAGE = -values.SCREEN_WIDTH / 2
_FURTHEST_RIGHT, _FURTHEST_DOWN = 2 * values.SCREEN_WIDTH, 6 * values.SCREEN_HEIGHT
_NO_LENGTH = Length()
_SIZES = ("width", "height", "max-width", "max-height")
_LAYERS = ("canvas", "background-color", "background-image")
_USUAL = frozenset(
    (
        "display",
        "font-size",
        "color",
        *_LAYERS,
        "line-height",
        "direction",
        "unicode-bidi",
        "scheme",
    )
)
_LAY_OUT_CHILDREN = ("flex", "grid", "box")
_VARIABLES_A_CHARACTER = 50
"""Copying so many costs as much as working out one character of a value."""
_NO_BOX = ("none", "table-column", "table-column-group")


class Effects(NamedTuple):
    """What few elements change."""

    is_on_page: bool = True
    visible: bool = True
    opacity: float = 1.0
    fill: Colour | None = None
    """Paints the text in place of its colour."""
    across: float = 0.0
    down: float = 0.0
    indent: float = 0.0
    is_flattened: bool = False
    """Its lines have no height, in a box that shows nothing beyond them."""
    is_right_to_left: bool = False
    is_in_outlook: bool = True


class Scheme(NamedTuple):
    """What pending values are worked out with."""

    variables: Variables = Variables({})
    prefers_dark: bool = False
    """The screen is in dark mode."""
    is_dark: bool = False
    """The element's `color-scheme` has come out dark."""


@dataclass(slots=True)
class Look:
    """What an element hands down to its text and its children. It is shared, so never changed."""

    font_pixels: float = values.NORMAL_FONT_PIXELS
    colour: Colour = BLACK
    background: Colour | None = WHITE
    """None if it is in doubt."""
    effects: Effects = field(default_factory=Effects)
    scheme: Scheme = field(default_factory=Scheme)

    def is_laid_out(self) -> bool:
        return self is not _REMOVED

    def takes_room(self) -> bool:
        """Whether its text parts the words on either side."""
        return self.font_pixels >= _SMALLEST_FONT_PIXELS and self.effects.is_on_page

    def is_legible(self) -> bool:
        effects, background = self.effects, self.background
        if background is None or not effects.visible or not self.takes_room():
            return False
        if effects.is_flattened or self.font_pixels < _SMALLEST_READ_PIXELS:
            return False
        contrast = (effects.fill or self.colour).over(background).distance(background)
        is_small = self.font_pixels < _SMALL_PRINT_PIXELS
        least = _LEAST_CONTRAST_OF_SMALL_PRINT if is_small else _LEAST_CONTRAST
        return contrast * effects.opacity >= least

    def is_legible_in_the_dark(self, in_the_light: "Look") -> bool:
        """In dark mode, mail programs repaint what a page has not painted for it."""
        if self.is_legible():
            return True
        if self.colour != in_the_light.colour and self.background != in_the_light.background:
            return False
        return any(replace(self, background=paper).is_legible() for paper in (BLACK, WHITE))


class Sight(Enum):
    """Who can read a text."""

    EVERYONE = auto()
    IN_DOUBT = auto()
    """It rests on a value that we cannot work out, or that some mail programs cannot."""
    DESKTOP_ONLY = auto()
    OTHER_SCREENS_ONLY = auto()
    NOBODY = auto()


@dataclass(slots=True, eq=False)
class Looks:
    """An element's look on each screen. Elements that are styled alike share it."""

    desktop: Look
    elsewhere: Look
    cautious: Look
    """With each value that is in doubt at its most hiding."""
    dark: Look | None
    """None if the page has nothing for dark mode."""
    _sight: Sight | None = None

    def _judged(self) -> Sight:
        elsewhere, dark = self.elsewhere, self.dark
        if not self.desktop.is_legible():
            is_seen = elsewhere.is_legible() or (dark and dark.is_legible())
            return Sight.OTHER_SCREENS_ONLY if is_seen else Sight.NOBODY
        if elsewhere is not self.desktop and not elsewhere.is_legible():
            return Sight.DESKTOP_ONLY
        if dark and not dark.is_legible_in_the_dark(elsewhere):
            return Sight.DESKTOP_ONLY
        is_certain = self.cautious is elsewhere or self.cautious.is_legible()
        return Sight.EVERYONE if is_certain else Sight.IN_DOUBT

    def sight(self) -> Sight:
        self._sight = self._sight or self._judged()
        return self._sight


_REMOVED = Look(font_pixels=0, effects=Effects(is_on_page=False))


def _crops(style: dict[str, Any], is_block: bool) -> bool:
    grows_to_fit = not is_block or style.get("display", "").startswith("table-")
    return not grows_to_fit and style.get("overflow", "visible") != "visible"


def _is_clipped(style: dict[str, Any], is_block: bool, font_pixels: float) -> bool:
    if style.get("clip-path") or (style.get("clip") and _is_out_of_flow(style)):
        return True
    sizes = [style[name].at(font_pixels) for name in _SIZES if name in style]
    return any(size < SLIT_PIXELS for size in sizes) and _crops(style, is_block)


def _is_out_of_flow(style: dict[str, Any]) -> bool:
    return style.get("position") in ("absolute", "fixed")


def _is_removed(style: dict[str, Any], is_block: bool, font_pixels: float) -> bool:
    return (
        style.get("content-visibility") == "hidden"
        or (is_block and any(map(style.get, ("transform", "scale", "translate"))))
        or _is_clipped(style, is_block, font_pixels)
    )


def _shift(style: dict[str, Any], near: str, far: str, font_pixels: float) -> float:
    """How far the element is moved away from its `near` side."""
    pixels: float = style.get(f"margin-{near}", _NO_LENGTH).at(font_pixels)
    if style.get("position", "static") != "static":
        pixels += style.get(near, _NO_LENGTH).at(font_pixels)
        pixels -= style.get(far, _NO_LENGTH).at(font_pixels)
    return pixels


def _is_on_page(across: float, down: float) -> bool:
    return (
        _FURTHEST_BEFORE_PAGE < across < _FURTHEST_RIGHT
        and _FURTHEST_BEFORE_PAGE < down < _FURTHEST_DOWN
    )


def _effects(inherited: Effects, style: dict[str, Any], is_block: bool, font: float) -> Effects:
    across = inherited.across + _shift(style, "left", "right", font)
    down = inherited.down + _shift(style, "top", "bottom", font)
    indent = (
        style["text-indent"].at(font) if is_block and "text-indent" in style else inherited.indent
    )
    opacity = 0 if style.get("filter") else min(max(style.get("opacity", 1), 0), 1)
    return Effects(
        is_on_page=_is_on_page(across + indent, down),
        visible=style["visibility"] == "visible" if "visibility" in style else inherited.visible,
        opacity=inherited.opacity * opacity,
        fill=style.get("-webkit-text-fill-color", inherited.fill),
        across=across,
        down=down,
        indent=indent,
        is_flattened=inherited.is_flattened
        or (style.get("line-height", False) and _crops(style, is_block)),
        is_right_to_left=inherited.is_right_to_left,
        is_in_outlook=inherited.is_in_outlook and style.get("mso-hide") != "all",
    )


class Styling:
    """The winning settings of an element, made ready to be applied under any parent.

    One that `is_open` has to be `settled` for its parent first.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        kinds = set(map(type, settings.values()))
        self.is_open = Pending in kinds or "color-scheme" in settings or "--" in "".join(settings)
        self.has_system_colour = values.SystemColour in kinds
        self.cautious: Styling | None = None
        """The same, but with each value that is in doubt at its most hiding."""
        self._style = style = {name: value for name, value in settings.items() if value is not None}
        if Pending in kinds:
            return
        has_margins = style.pop("has-margins", False) and "margin-top" not in settings
        has_room = style.pop("room", False)
        if has_room or style.get("line-height") is False:
            style.pop("line-height", None)  # which is left only where it may flatten the box
        self._gives_lines_room = has_margins or has_room or settings.get("line-height") is False
        self._direction: str | None = style.get("direction")
        self._scheme: Scheme | None = style.get("scheme")
        self.overrides_direction: bool = style.get("unicode-bidi", "").endswith("-override")
        display = style.get("display", "inline")
        self.lays_out_children: bool = display.endswith(_LAY_OUT_CHILDREN)
        self._has_box = display not in _NO_BOX
        self._is_usual = _USUAL.issuperset(style)
        self._only_inherits = self._has_box and style.keys() <= {"display"}
        self._font_size: Length | None = style.get("font-size")
        self._colour: Colour | None = style.get("color")
        self._layers = [style[name] for name in _LAYERS if name in style]
        self._is_out_of_flow = _is_out_of_flow(style)
        self._is_block: bool = (
            display not in ("inline", "contents")
            or self._is_out_of_flow
            or style.get("float", "none") != "none"
        )

    def settled(self, parent: Look, is_root: bool, spend: Callable[[int], None]) -> "Styling":
        """`spend` is told how much work is done, in characters."""
        own = {name: value for name, value in self._settings.items() if name.startswith("--")}
        settings = {name: value for name, value in self._settings.items() if name not in own}
        variables, prefers_dark, is_dark = parent.scheme
        spend(len(own))
        if declared := {name: text for name, text in own.items() if text is not None}:
            spend(len(variables.owners) // _VARIABLES_A_CHARACTER)
            variables = variables.inside(declared)

        def settle(some: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
            around = Surroundings(parent.font_pixels, colour=parent.colour, is_dark=is_dark)
            return styles.settled(some, lambda text: variables.put_into(text, spend), around)

        chosen, _ = settle({"color-scheme": settings.pop("color-scheme", None)})
        if schemes := (chosen["color-scheme"] or "").split():
            is_dark = "dark" in schemes and (prefers_dark or "light" not in schemes)
        hopeful, cautious = settle(settings)
        hopeful["scheme"] = Scheme(variables, prefers_dark, is_dark)
        if is_root and is_dark:
            hopeful["color"] = hopeful.get("color") or values.CANVAS_TEXT.in_the_dark()
            hopeful["canvas"] = values.CANVAS.in_the_dark()
        styling = Styling(hopeful)
        if cautious:
            styling.cautious = Styling(hopeful | cautious)
        return styling

    def _background(self, behind: Colour | None, colour: Colour) -> Colour | None:
        for layer in self._layers:
            paint = colour if layer == CURRENT_COLOUR else layer
            if paint == UNKNOWN:
                behind = None
            elif behind or paint.alpha == 1:
                behind = paint.over(behind or WHITE)
        return behind

    def applied(self, parent: Look) -> Look:
        effects = parent.effects
        if effects.is_flattened and self._gives_lines_room:
            effects = effects._replace(is_flattened=False)
        elif self._only_inherits or parent is _REMOVED:  # no child can undo that
            return parent
        if not self._has_box:
            return _REMOVED
        colour, font = self._colour or parent.colour, parent.font_pixels
        if self._font_size:
            font = self._font_size.at(font)
        if self._direction and effects.is_right_to_left != (self._direction == "rtl"):
            effects = effects._replace(is_right_to_left=not effects.is_right_to_left)
        if not self._is_usual:
            font *= self._style.get("zoom") or 1
            if _is_removed(self._style, self._is_block, font):
                return _REMOVED
            effects = _effects(effects, self._style, self._is_block, font)
        behind = self._background(parent.background, colour) if self._layers else parent.background
        return Look(font, colour, behind, effects, self._scheme or parent.scheme)

    def parts_words(self, look: Look) -> bool:
        """Whether the element, which has this look, starts a block on the page."""
        is_there = look is not _REMOVED and (not self._is_out_of_flow or look.takes_room())
        return self._is_block and is_there
