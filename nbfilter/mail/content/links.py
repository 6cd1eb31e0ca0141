"""Where a message's links really lead, read as a browser reads them."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from nbfilter.mail.parse.addresses import ascii_host, has_public_ending
from nbfilter.mail.parse.text import from_base64

_MAX_URL_CHARS = 4000
_MAX_WRAPPINGS = 5

_URL_END = r"""[^\s<>"]{0,4000}"""
_IN_TEXT = re.compile(rf":[/\\][/\\]{_URL_END}")
_WWW_IN_TEXT = re.compile(rf"www\.(?<![\w/.@-]www\.){_URL_END}")
_IGNORED_IN_URL = dict.fromkeys(map(ord, "\t\r\n"))
_URL = re.compile(
    r"(?:(?:https?|ftp):[/\\]*+|[/\\]{2,}+)(?:[^/\\?#]*@)?(?P<host>[^/\\?#]*+)(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_OTHER_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z+-]*+:")
_NAMES_HOST = re.compile(r"(?:https?://)?((?:[\w-]{1,63}\.){1,8}[^\W\d_][\w-]{1,62})(?:[/:?#]\S*)?")
_INNER_URL = re.compile(r"https?(?::|%3A)(?:/|%2F){1,2}[^&]++", re.IGNORECASE)
_RESERVED_ENDINGS = ("example", "test", "invalid")
_ENDS_FILES_TOO = frozenset("zip mov md py sh rs ps so java map pub cab tf".split())
"""Top-level domains with which a bare name is more likely that of a file."""

# Services that a mail system or a search engine puts in front of a link. Anyone else who names a
# second address in a link may be making it up, so that link still counts as theirs.
_GATEWAY = re.compile(
    r"(?:.*\.)?(?:safelinks\.protection\.(?:outlook\.com|office365\.us)|urldefense\.(?:com|us)"
    r"|urldefense\.proofpoint\.com|linkprotect\.cudasvc\.com|secure-web\.cisco\.com"
    r"|protection\.sophos\.com|check\.trendmicro\.com|protect2?\.(?:fireeye|checkpoint)\.com"
    r"|link\.edgepilot\.com|mimecast(?:protect)?\.com)|l\.facebook\.com"
)
_GOOGLE = re.compile(r"(?:[a-z]+\.)?google\.(?:com|cat|(?:com?\.)?[a-z]{2})")
_AMP_CACHES = (".ampproject.org", ".bing-amp.com")
_TRANSLATOR = ".translate.goog"
_AMP_PATH = re.compile(r"/?(?:amp|[a-z]{1,2})/(?:s/)?(.+)", re.DOTALL)
_PROOFPOINT_3 = re.compile(r"/v3/__(.+?)(?:__;([\w-]*+).*|__)?", re.DOTALL)
_TAKEN_OUT = re.compile(r"\*(?:\*([A-Za-z0-9_-]))?")
_RUN_LENGTHS = f"  {string.ascii_uppercase}{string.ascii_lowercase}{string.digits}-_"
_TRANSLATOR_PARAMETER = re.compile(r"[?&]_x_tr_\w++=[^&#]*+")
_MAY_BE_WRAPPED = re.compile(r"[=/_]http|[?&](?:u|q|url|domain)=|/amp/|\.goog\b|amp(?:project)?\.")


class Link(NamedTuple):
    target: str
    text: str = ""
    is_image: bool = False


class Destination(NamedTuple):
    host: str
    """In lower case and ASCII, as it would be looked up."""
    rest: str
    """The path and the query."""
    is_onward: bool = False
    """The link only says that it goes on to here."""


def links_in_text(text: str) -> list[Link]:
    """What a mail program would make clickable in plain text."""
    found = [f"http{url}" for url in _IN_TEXT.findall(text)]
    found += [f"http://{url}" for url in _WWW_IN_TEXT.findall(text)]
    return list(map(Link, dict.fromkeys(found)))


def destination_of(target: str, base: str = "") -> Destination | None:
    target = target[:_MAX_URL_CHARS].strip()
    if not target.isprintable():
        target = target.translate(_IGNORED_IN_URL).lstrip("".join(map(chr, range(33))))
    url = _URL.match(target)
    if not url and not _OTHER_SCHEME.match(target) and not target.startswith("#"):
        if base:
            url = _URL.match(base)
        elif names_a_site(target):
            url = _URL.match(f"//{target}")
    host = ascii_host(url["host"]) if url else ""
    return Destination(host, url["rest"]) if url and host else None


def names_a_site(text: str) -> bool:
    """Whether all of it is a web address, and not a name such as `minutes.docx` or `Node.js`."""
    if not (named := _NAMES_HOST.fullmatch(text := text.lower())):
        return False
    host = ascii_host(named[1])
    ending = host.rpartition(".")[2]
    if ending in _ENDS_FILES_TOO and text == named[1] and not text.startswith("www."):
        return False
    return ending in _RESERVED_ENDINGS or has_public_ending(host)


def _parameter(place: Destination, *names: str) -> str:
    """The first of these that its query has."""
    query = parse_qs(place.rest.partition("?")[2].partition("#")[0])
    return next((query[name][0] for name in names if name in query), "")


def _unpacked(packed: str) -> str:
    """From the base64 of addresses."""
    digits = packed.replace("-", "+").replace("_", "/").encode(errors="replace")
    return from_base64(digits).decode(errors="replace")


def _behind_proofpoint(outer: Destination) -> str:
    if not (third := _PROOFPOINT_3.fullmatch(outer.rest)):
        target = _parameter(outer, "u")
        is_second = outer.rest.startswith("/v2")
        return unquote(target.replace("-", "%").replace("_", "/")) if is_second else target
    # Version 3 puts stars for some characters, and lists those at the end.
    taken = iter(_unpacked(third[2] or ""))

    def put_back(stars: re.Match[str]) -> str:
        return "".join(islice(taken, _RUN_LENGTHS.index(stars[1]) if stars[1] else 1))

    return _TAKEN_OUT.sub(put_back, third[1])


def _behind_amp(path: str) -> str:
    page = _AMP_PATH.fullmatch(unquote(path))
    return f"https://{page[1]}" if page else ""


def _behind_google(outer: Destination) -> str:
    if outer.rest.startswith("/amp/"):
        return _behind_amp(outer.rest)
    if not outer.rest.startswith(("/url?", "/translate", "/website?", "/aclk?")):
        return ""
    target = _parameter(outer, "url", "adurl", "u") or _parameter(outer, "q")
    return _behind_amp(target) if target.lstrip("/").startswith("amp/") else target


def _behind_translator(outer: Destination) -> str:
    """Its first label is the site's name, with a hyphen for each dot and two for each hyphen."""
    label = _parameter(outer, "_x_tr_hp") + outer.host.removesuffix(_TRANSLATOR)
    marks = _parameter(outer, "_x_tr_enc")
    label = label.removeprefix("1-") if "1" in marks else label
    host = "-".join(piece.replace("-", ".") for piece in label.split("--"))
    if "0" in marks and host.startswith("0."):
        host = f"xn--{host.removeprefix('0.')}"
    return f"https://{host}{_TRANSLATOR_PARAMETER.sub('', outer.rest)}"


def _named_inside(outer: Destination) -> str:
    inner = _INNER_URL.search(outer.rest) if "http" in outer.rest else None
    if not inner:
        return ""
    return inner[0] if inner[0].partition("/")[0].endswith(":") else unquote(inner[0])


def _behind_gateway(outer: Destination) -> str:
    if "urldefense" in outer.host.split(".")[-3:]:
        return _behind_proofpoint(outer)
    if named := _named_inside(outer):
        return named
    return _unpacked(_parameter(outer, "u")) or _parameter(outer, "domain")


@lru_cache(maxsize=1024)
def _unwrapper(host: str) -> Callable[[Destination], str] | None:
    """What finds the address behind one of this host's, if it is a wrapper."""
    if _GATEWAY.fullmatch(host):
        return _behind_gateway
    if _GOOGLE.fullmatch(host):
        return _behind_google
    if host.endswith(_AMP_CACHES):
        return lambda outer: _behind_amp(outer.rest)
    return _behind_translator if host.endswith(_TRANSLATOR) else None


def unwrapped(outer: Destination) -> list[Destination]:
    """Where the link leads first, past any wrapper, and then where it says that it goes on to."""
    chain = [outer]
    if "http" not in outer.rest and not _unwrapper(outer.host):  # as for nearly all
        return chain
    for _ in range(_MAX_WRAPPINGS):
        last, unwrap = chain[-1], _unwrapper(chain[-1].host)
        if unwrap and (inner := destination_of(unwrap(last))):
            chain[-1] = inner._replace(is_onward=last.is_onward)
        elif (named := _named_inside(last)) and (inner := destination_of(named)):
            chain.append(inner._replace(is_onward=True))
        else:
            break
    return chain


def destinations(links: Iterable[Link], base: str) -> Iterator[tuple[Link, Destination]]:
    """Each web link with where it leads."""
    for link in links:
        if outer := destination_of(link.target, base):
            for destination in unwrapped(outer):
                yield link, destination


def without_wrappers(text: str, links: list[Link]) -> str:
    """Plain text with each wrapped link as it was written, so that a wrapper adds no words."""
    if not any(_MAY_BE_WRAPPED.search(link.target) for link in links):
        return text

    def as_written(url: re.Match[str]) -> str:
        outer = destination_of(f"http{url[0]}")
        if not outer or not _unwrapper(outer.host):
            return url[0]
        inner = unwrapped(outer)[0]
        return f"://{inner.host}{inner.rest}"

    return _IN_TEXT.sub(as_written, text)


def without_links(text: str) -> str:
    return _IN_TEXT.sub(" ", text)
