"""What a block of CSS says about whether text can be seen. All else in it is dropped.

Shorthands become the properties that they set. A value that a browser would ignore is ignored.
A value that depends on its element, such as `var()` or `calc()`, stays pending until `settled`.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import tinycss2
from turbohtml.cssom import StyleDeclaration

from nbfilter.mail.content.html import modern, shapes, values
from nbfilter.mail.content.html.modern import MAX_VALUE_CHARS, Invalid, Surroundings, Unknown
from nbfilter.mail.content.html.values import TRANSPARENT, Colour, Length

Setting = tuple[str, Any]
"""One of our properties and its parsed value. None stands for `inherit` and its like."""

UNKNOWN = "unknown"
"""A background that may be of any colour."""
CURRENT_COLOUR = "currentcolor"
SLIT_PIXELS = 4
"""A box that clips its content shows nothing legible if it is narrower or lower than this."""

_ORDINARY = "ordinary"
"""A size or a margin that hides nothing. It is as if unset, so pages have few distinct styles."""
_MAX_CACHED_CHARS = 1000
_SMALL_SHIFT_PIXELS = 50
_AS_IF_UNSET = frozenset(("inherit", "initial", "unset", "revert", "revert-layer"))
_EMPTY_VARIABLE = re.compile(r"(--[\w-]{1,80}\s*+:)\s*+(?:/\*\*/\s*+)?(?=[;}!]|$)")
_LINE_HEIGHT_IN_FONT = re.compile(r"/\s*+(\S+)")
_DISPLAY = re.compile(
    r"none|contents|list-item|ruby(?:-text)?|(?:inline[ -]|block )?(?:flex|grid|table|flow-root)"
    r"|block|inline(?:-block)?|-webkit-(?:inline-)?(?:box|flex)"
    r"|table-(?:cell|caption|row|column|(?:row|column|header|footer)-group)"
)
_FONT_SIZE = re.compile(r"(?:^|\s)(0|[\d.]+(?:[a-z]+|%)|[a-z-]*(?:small|medium|large)\w*)[\s/]+\S")
_FUNCTION = re.compile(r"([a-z3]+)\(([^()]*)\)")
_SMALLEST_SCALE = 0.2


class Style(NamedTuple):
    normal: tuple[Setting, ...] = ()
    important: tuple[Setting, ...] = ()


class Pending(NamedTuple):
    """A value that has to be worked out for each element."""

    name: str
    """Of the property as it was written, which may be a shorthand."""
    text: str
    fallback: Any = None
    """The value before it in its block, which mail programs use if they do not know this one."""


def _one_of(*keywords: str) -> Callable[[str], str | None]:
    return lambda text: text if text in keywords else None


def _display(text: str) -> str | None:
    return text if _DISPLAY.fullmatch(text) else None


def _background_colour(text: str) -> Colour | str | None:
    return CURRENT_COLOUR if text == CURRENT_COLOUR else values.colour(text)


def _background_image(text: str) -> Colour:
    """A gradient counts as the mean of its colours. Pictures are not loaded, so they are clear."""
    inside = text.partition("gradient(")[2]
    stops = list(filter(None, map(values.colour, values.components(inside))))
    if not stops:
        return TRANSPARENT
    return Colour(*[sum(parts) / len(stops) for parts in zip(*stops, strict=True)])


def _size(text: str) -> Length | str | None:
    if text in ("auto", "none"):
        return _ORDINARY
    size = values.length(text)
    return _ORDINARY if size and size.pixels >= SLIT_PIXELS else size


def _shift(text: str) -> Length | str | None:
    shift = Length() if text == "auto" else values.length(text)
    if shift and abs(shift.at(values.NORMAL_FONT_PIXELS)) < _SMALL_SHIFT_PIXELS:
        return _ORDINARY
    return shift


def _is_flat(text: str) -> bool | None:
    """Of a line's height."""
    if text == "normal":
        return False
    times = values.fraction(text)
    height = values.length(text) if times is None else Length(ems=times)
    if height is None or min(height) < 0:
        return None
    return height.at(values.NORMAL_FONT_PIXELS) < SLIT_PIXELS


def _gives_room(text: str) -> bool | None:
    """Of padding or a height: whether the box is high, whatever the height of its lines."""
    room = values.length(text.partition(" ")[0])
    return room.at(values.NORMAL_FONT_PIXELS) > SLIT_PIXELS if room else None


def _transform_hides(text: str) -> bool:
    """Whether it flattens the element, or moves it by more than half the screen."""
    for name, inside in _FUNCTION.findall(text):
        arguments = values.components(inside)
        if name.startswith(("scale", "opacity")):
            shares = [values.fraction(argument) for argument in arguments[:2]]
            if any(share is not None and abs(share) < _SMALLEST_SCALE for share in shares):
                return True
        elif name.startswith("translate"):
            moves = [values.length(argument.removesuffix("%")) for argument in arguments]
            pixels = [abs(move.at(values.NORMAL_FONT_PIXELS)) for move in moves if move]
            if max(pixels, default=0) > values.SCREEN_WIDTH / 2:
                return True
        elif name.startswith(("matrix", "rotatex", "rotatey", "blur")):
            return True
    return False


def _clips(text: str) -> bool:
    """Whether the old `clip` is set at all. Mail has no other use for it than to hide."""
    return "(" in text


# For each property: its parser, and the value that hides most.
_FAR_AWAY = Length(-10 * values.SCREEN_WIDTH)
_PROPERTIES: dict[str, tuple[Callable[[str], Any], Any]] = {
    "display": (_display, "none"),
    "visibility": (_one_of("visible", "hidden", "collapse"), "hidden"),
    "content-visibility": (_one_of("visible", "auto", "hidden"), "hidden"),
    "opacity": (values.fraction, 0.0),
    "zoom": (values.fraction, 0.01),
    "color": (values.colour, TRANSPARENT),
    "-webkit-text-fill-color": (values.colour, TRANSPARENT),
    "background-color": (_background_colour, UNKNOWN),
    "background-image": (_background_image, UNKNOWN),
    "font-size": (values.font_size, Length()),
    "overflow": (_one_of("visible", "hidden", "clip", "scroll", "auto"), "hidden"),
    "position": (_one_of("static", "relative", "absolute", "fixed", "sticky"), "absolute"),
    "float": (_one_of("none", "left", "right"), "left"),
    "mso-hide": (_one_of("all", "none"), "all"),
    "line-height": (_is_flat, True),
    "transform": (_transform_hides, True),
    "filter": (_transform_hides, True),
    "scale": (lambda text: _transform_hides(f"scale({text})"), True),
    "translate": (lambda text: _transform_hides(f"translate({text})"), True),
    "clip": (_clips, True),
    "clip-path": (_clips, True),
    "room": (_gives_room, False),
    "color-scheme": (str, None),
    "direction": (_one_of("ltr", "rtl"), None),
    "unicode-bidi": (str, None),
    **dict.fromkeys(("width", "height", "max-width", "max-height"), (_size, Length())),
    **dict.fromkeys(("left", "top", "right", "bottom"), (_shift, _FAR_AWAY)),
    "text-indent": (values.length, _FAR_AWAY),
    **dict.fromkeys(("margin-left", "margin-top"), (_shift, _FAR_AWAY)),
}
_LONGHANDS = {
    "background": ("background-color", "background-image"),
    "font": ("font-size", "line-height"),
    "margin": ("margin-top", "margin-left"),
    "inset": ("top", "left"),
    "overflow-x": ("overflow",),
    "overflow-y": ("overflow",),
    "margin-inline-start": ("margin-left",),
    "-webkit-clip-path": ("clip-path",),
    "height": ("height", "room"),
    **dict.fromkeys(("padding", "padding-top", "min-height"), ("room",)),
}
_INITIAL = {
    "color": values.CANVAS_TEXT,
    "font-size": values.font_size("initial"),
    "visibility": "visible",
    "line-height": False,
}
# For each property that is inherited or painted: the value that shows most. These colours lie so
# far outside the range that they stand out from any other.
_MOST_SHOWING = _INITIAL | {
    "display": "block",
    **dict.fromkeys(("color", "-webkit-text-fill-color"), Colour(2, 2, 2)),
    **dict.fromkeys(("background-color", "background-image"), Colour(-1, -1, -1)),
}
_SETTLED_FIRST = ("font-size", "color")
"""Other values depend on these."""
_NEVER_NEGATIVE = ("font-size", "line-height", "width", "height", "max-width", "max-height")
_TAKE_NUMBERS = ("line-height", "opacity", "zoom", "scale")


def _split_shorthand(name: str, text: str) -> list[str]:
    """The value of each of the property's longhands."""
    if name == "background":
        parts = values.components(text)
        colours = [part for part in parts if "url(" not in part and _background_colour(part)]
        is_valid = colours or "(" in text or text in ("none", "0 0")
        return [colours[-1] if colours else "transparent", text] if is_valid else []
    if name == "font":
        size, height = _FONT_SIZE.search(text), _LINE_HEIGHT_IN_FONT.search(text)
        return [size[1], height[1] if height else "normal"] if size else []
    if name in ("margin", "inset"):
        top, _, _, left = values.four_sides(values.components(text) or [""])
        return [top, left]
    return (values.components(text) or [""])[-1:] if name.startswith("overflow") else [text, text]


def _tidied(text: str) -> str:
    if "\\" in text or "/*" in text:  # escapes and comments
        text = tinycss2.serialize(tinycss2.parse_component_value_list(text, skip_comments=True))
    return text.strip()


def _plain_settings(name: str, text: str) -> tuple[Setting, ...]:
    longhands = _LONGHANDS.get(name, (name,))
    if text in _AS_IF_UNSET or (text == CURRENT_COLOUR and name == "color"):
        return tuple(
            (each, _INITIAL.get(each) if text == "initial" else None) for each in longhands
        )
    texts = zip(longhands, _split_shorthand(name, text), strict=False)
    parsed = [(each, _PROPERTIES[each][0](part)) for each, part in texts]
    return tuple(
        [
            (each, None if value is _ORDINARY else value)
            for each, value in parsed
            if value is not None
        ]
    )


def _worked_out(name: str, longhand: str, text: str, around: Surroundings) -> Any:
    """`text` has no variables. Raises Invalid and Unknown."""
    if longhand == "clip-path":
        return shapes.clips_text(text, around.font_pixels, around.has_room)
    if longhand in ("font-size", "line-height"):
        around = around._replace(full_pixels=around.font_pixels)
    plain = modern.worked_out(text, around) if modern.is_modern(text) else text
    is_number = values.fraction(plain) or (plain != text and values.fraction(plain) == 0)
    if is_number and not plain.endswith("%") and name not in _TAKE_NUMBERS:
        raise Unknown  # whether `px` may be left out depends on the doctype
    if plain != text and plain.startswith("-") and name in _NEVER_NEGATIVE:
        plain = "0"
    settings = dict(_plain_settings(name, plain))
    if longhand not in settings:
        raise Invalid
    return settings[longhand]


@lru_cache(maxsize=2048)
def _settings(name: str, text: str) -> tuple[Setting, ...]:
    text = _tidied(" ".join(text.split()))
    longhands = _LONGHANDS.get(name, (name,))
    if not modern.is_modern(text) and not ("clip-path" in longhands and "(" in text):
        return _plain_settings(name, text.lower())
    if longhands == ("room",):  # too little depends on it to be worth working out
        return ()
    try:
        if "var(" not in text.lower():
            _worked_out(name, longhands[0], text.lower(), Surroundings())
    except Invalid:
        return ()
    except Unknown:
        pass
    return tuple((each, Pending(name, text)) for each in longhands)


def settled(
    settings: dict[str, Any], with_variables: Callable[[str], str], around: Surroundings
) -> tuple[dict[str, Any], dict[str, Any]]:
    """An element's settings with nothing pending. `around` has its parent's font and colour.

    What cannot be worked out is taken at its most showing. Also returns what to put in its place
    for caution: the most hiding of those values, and the fallbacks of the others.
    """
    hopeful, cautious = dict(settings), {}
    around = around._replace(has_room=settings.get("room") is True)
    for name in sorted(settings, key=lambda name: name not in _SETTLED_FIRST):
        if type(value := settings[name]) is Pending:
            if value.fallback is not None:
                cautious[name] = value.fallback
            try:
                value = _worked_out(value.name, name, with_variables(value.text).lower(), around)
            except Invalid:
                value = None
            except Unknown:
                value, cautious[name] = _MOST_SHOWING.get(name), _PROPERTIES[name][1]
        if around.is_dark and type(value) is values.SystemColour:
            value = value.in_the_dark()
        if value and name == "font-size":
            around = around._replace(font_pixels=value.at(around.font_pixels))
        elif value and name == "color":
            around = around._replace(colour=value)
        hopeful[name] = value
    return hopeful, cautious


def style_of(block: StyleDeclaration) -> Style:
    normal: dict[str, Any] = {}
    important: dict[str, Any] = {}
    # The public accessors give only the last of two values, even if a browser would ignore it.
    for name, text, is_important, *_ in block._items:
        if name in _PROPERTIES or name in _LONGHANDS:
            settings = important if is_important else normal
            is_long = len(text) > MAX_VALUE_CHARS
            short = " ".join(text.split())[:MAX_VALUE_CHARS] if is_long else text
            for longhand, value in _settings(name, short):
                if type(value) is Pending:
                    earlier = settings.get(longhand)
                    fallback = earlier.fallback if type(earlier) is Pending else earlier
                    settings[longhand] = value._replace(fallback=fallback)
                else:
                    settings[longhand] = value
        elif name.startswith("--"):
            text = _tidied(text[:MAX_VALUE_CHARS])
            is_inherited = text.lower() in _AS_IF_UNSET and text.lower() != "initial"
            (important if is_important else normal)[name] = None if is_inherited else text
    return Style(tuple(normal.items()), tuple(important.items()))


def keeping_empty_variables(css: str) -> str:
    """The parser drops `--name: ;`, so give that a value which comes to nothing."""
    return _EMPTY_VARIABLE.sub(r"\1var(--,)", css) if "--" in css else css


def _parsed(css: str) -> Style:
    return style_of(StyleDeclaration.parse(keeping_empty_variables(css)))


_remembered = lru_cache(maxsize=1024)(_parsed)


def inline_style(css: str) -> Style:
    """Of a `style` attribute."""
    return _parsed(css) if len(css) > _MAX_CACHED_CHARS else _remembered(css)
