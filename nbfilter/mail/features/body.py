"""Features for all that a body has besides its text: links, markup, parts and files."""

from functools import lru_cache
from itertools import islice

from nbfilter.mail.content.attachments import extensions
from nbfilter.mail.content.body import Body
from nbfilter.mail.content.direction import as_read, without_controls
from nbfilter.mail.content.disguises import undisguise
from nbfilter.mail.content.words import MAX_WORD_CHARS, shape, words
from nbfilter.mail.parse.mime import Part

_MAX_HOSTS = 1000
_HOST_LABELS = 5
_LINKS_FOR_WORDS = 40
_LINK_TEXT_CHARS = 80
_MAX_LINK_WORDS = 60
_MAX_TAGS = 40
_MAX_ATTRIBUTES = 40
_MAX_DECLARATIONS = 40
_MAX_FILES = 200
_WORDS_A_FILE = 8
_NOT_STYLE = frozenset(("href", "src", "alt", "title", "action", "id"))
_LINE_BREAKS = str.maketrans("\r\n\t", "   ")
_HARMLESS = frozenset(
    """pdf doc docx xls xlsx ppt pptx odt ods odp rtf txt jpg jpeg png gif bmp tif tiff webp heic
    mp3 mp4 m4a wav avi mov""".split()
)
"""The endings of documents and pictures, for which another file may try to pass."""
_WRAPS_A_FILE = frozenset(
    "gz bz2 xz zst asc sig gpg pgp p7m p7s bak old orig csv xml json log md eml diff patch".split()
)
"""Honest programs add these to a name when they compress, sign, keep or convert a file."""


@lru_cache(maxsize=1024)
def _host_features(host: str) -> tuple[str, ...]:
    labels = host.split(".")[-_HOST_LABELS:]
    suffixes = [f"url:{'.'.join(labels[start:])}" for start in range(len(labels))]
    return (f"url-shape:{shape(host)[:24]}", *suffixes)


def host_features(body: Body) -> list[str]:
    hosts = dict.fromkeys([destination.host for _, destination in body.links])
    return [feature for host in islice(hosts, _MAX_HOSTS) for feature in _host_features(host)]


def link_text_features(body: Body) -> list[str]:
    texts = [link.text[:_LINK_TEXT_CHARS] for link, _ in body.links[:_LINKS_FOR_WORDS] if link.text]
    found = dict.fromkeys(words(undisguise("\n".join(texts), set())))
    return [f"link-text:{word[:MAX_WORD_CHARS]}" for word in islice(found, _MAX_LINK_WORDS)]


def markup_features(body: Body) -> list[str]:
    features = [f"tag:{name[:20]}" for name in body.tags[:_MAX_TAGS]]
    pairs = (
        pair for pair in dict.fromkeys(body.attributes) if pair[1] and pair[0] not in _NOT_STYLE
    )
    return features + [
        f"html:{name[:20]}={value[:24].lower().translate(_LINE_BREAKS)}"
        for name, value in islice(pairs, _MAX_ATTRIBUTES)
    ]


def style_features(body: Body) -> list[str]:
    styles = dict.fromkeys([value for name, value in body.attributes if name == "style"])
    found = dict.fromkeys("".join(";".join(styles)[:4000].lower().split()).split(";"))
    return [f"css:{each[:32]}" for each in islice(found, _MAX_DECLARATIONS) if each]


def _file_features(name: str, tricks: set[str]) -> list[str]:
    as_read(name[-200:], tricks)  # but a file is opened by its name as that is written
    name = undisguise(without_controls(name[-200:]), tricks).lower().translate(_LINE_BREAKS)
    endings = extensions(name)
    features = [f"extension:{''.join(endings[-1:])[:MAX_WORD_CHARS]}"]
    if len(endings) > 1:
        features.append(f"extension:{'.'.join(endings)[:MAX_WORD_CHARS]}")
        if endings[0] in _HARMLESS and endings[-1] not in _HARMLESS | _WRAPS_A_FILE:
            tricks.add("double-extension")
    return features + [f"file:{word[:MAX_WORD_CHARS]}" for word in words(name)[:_WORDS_A_FILE]]


def structure_features(parts: list[Part], body: Body) -> list[str]:
    """Call it last: it lists the tricks that were found."""
    features = []
    kinds = dict.fromkeys([(part.content_type[:80], part.charset, part.encoding) for part in parts])
    for kind, charset, encoding in islice(kinds, _MAX_FILES):
        features += [f"part:{kind}", f"encoding:{kind}/{encoding[:20]}"]
        features.append(f"charset:{charset[:40].translate(_LINE_BREAKS)}")
    names = dict.fromkeys([part.filename for part in parts if part.filename])
    for name in islice(names, _MAX_FILES):
        features += _file_features(name, body.tricks)
    for path in body.zipped_names[:_MAX_FILES]:
        found = _file_features(path.rpartition("/")[2], body.tricks)
        features += [*found, f"zipped-{found[0]}"]
    features += [f"mime:{oddity}" for oddity in sorted(body.oddities)]
    return features + [f"trick:{trick}" for trick in sorted(body.tricks)]
