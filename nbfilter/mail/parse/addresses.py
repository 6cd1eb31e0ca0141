"""Host names as they are looked up and registered, and the addresses in From or Reply-To.

Both are read as a mail program or a browser would read them. No input makes this fail.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import regex
from publicsuffixlist import PublicSuffixList
from turbohtml.extract import normalize_url

from nbfilter.mail.parse.headers import MAX_VALUE_BYTES, QUOTED, without_comments
from nbfilter.mail.parse.text import decode, header_text

_MAX_HOST_CHARS = 253
_HOST = regex.compile(
    r"\[[\da-fA-F:.]++\]|[\p{L}\p{M}\p{N}_.%。．｡\xad\u200b-\u200d\u2460-\u24ff-]++"
)
_NOT_IN_A_DOMAIN = re.compile(r"[^\w.\x80-\U0010ffff-]|[\ud800-\udfff]")

_MAX_AUTHORS = 30
_MAX_LOCAL_PART_CHARS = 128
_MAX_NAME_CHARS = 200
_BRACKETED = re.compile(rf"{QUOTED}|<([^<>]*+)>?")
_BARE = re.compile(rf"(?>{QUOTED}|[^\s\",;:<>])++")
_ONE_OF_A_LIST = re.compile(rf'(?>{QUOTED}|<[^<>]*+>|[^",;])++')
_WHITE_SPACE = re.compile(rb"\s++")


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


def has_public_ending(host: str) -> bool:
    """Whether its top-level domain exists."""
    return _suffixes().publicsuffix(host, accept_unknown=False) is not None


@lru_cache(maxsize=2048)
def registered_domain(host: str) -> str:
    """The part of a name that someone registered, such as `example.co.uk`, or else all of it."""
    is_address = host[-1:].isdigit() or host.startswith("[")
    return host if is_address else _suffixes().privatesuffix(host) or host


def _looked_up(name: str) -> str:
    try:
        return normalize_url(f"http://{name}/").split("/")[2].strip(".")
    except (ValueError, IndexError):
        return name.lower().strip(".")


@lru_cache(maxsize=2048)
def _host_at_start(text: str) -> str:
    name = _HOST.match(text)
    return _looked_up(name[0])[-_MAX_HOST_CHARS:] if name else ""


def ascii_host(text: str) -> str:
    """The host name that `text` starts with, as it would be looked up, or nothing."""
    return _host_at_start(text[: 3 * _MAX_HOST_CHARS])  # it may be percent-encoded


def ascii_domain(domain: str) -> str:
    """All of a domain as DNS spells it. Text that is no domain is only put in lower case."""
    if domain.isascii() or len(domain) > _MAX_HOST_CHARS or _NOT_IN_A_DOMAIN.search(domain):
        return domain.lower().removesuffix(".")
    return _looked_up(domain)


def shown_domain(domain: str) -> str:
    """An ASCII domain in its own letters. Python's `idna` codec would refuse ß and ς."""
    labels = domain.split(".")
    for place, label in enumerate(labels):
        if label.startswith("xn--") and len(domain) <= _MAX_HOST_CHARS:
            with suppress(UnicodeError):
                labels[place] = label.removeprefix("xn--").encode().decode("punycode")
    shown = ".".join(labels)
    return shown if ascii_domain(shown) == domain else domain


class Mailbox(NamedTuple):
    address: str = ""
    """In lower case, with its domain in ASCII. Empty if the header has none."""
    name: str = ""
    has_company: bool = False
    """The header gives other addresses too, so programs differ on whom they show."""

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def _normal(address: str) -> str:
    text = address if address.isascii() else decode(address.encode("latin-1"))
    local, _, domain = text.strip().rpartition("@")
    host = ascii_host(domain.strip())
    return f"{local.strip().lower()[-_MAX_LOCAL_PART_CHARS:]}@{host}" if local and host else ""


def _addresses_in(text: str) -> list[str]:
    found = [address for address in _BRACKETED.findall(text) if "@" in address]
    return found or [word for word in _BARE.findall(text) if "@" in word and word[-1] != '"']


def _listed(text: str) -> list[str]:
    """Those of a list, in which some may have angle brackets and others none."""
    return [each for part in _ONE_OF_A_LIST.findall(text) for each in _addresses_in(part)]


def authors(values: Sequence[bytes]) -> list[str]:
    """The addresses in all of a message's From headers, up to _MAX_AUTHORS."""
    written = [_WHITE_SPACE.sub(b" ", value)[:MAX_VALUE_BYTES] for value in values[:_MAX_AUTHORS]]
    found = [each for one in written for each in _listed(without_comments(one.decode("latin-1")))]
    return list(filter(None, map(_normal, list(dict.fromkeys(found))[:_MAX_AUTHORS])))


def mailbox(value: bytes, charset: str = "") -> Mailbox:
    """The last address in angle brackets, or else the last of all: a name can look like one too.

    `email.utils.parseaddr` gives up on the malformed headers that forgers write.
    """
    written = _WHITE_SPACE.sub(b" ", value)[-MAX_VALUE_BYTES:].decode("latin-1")
    text = without_comments(written)
    found = _addresses_in(text)
    address = found[-1] if found else ""
    before, _, after = written.rpartition(address) if address else ("", "", written)
    shown = header_text(f"{before.rstrip('< ')} {after.lstrip('> ')}".encode("latin-1"), charset)
    name = shown.replace('\\"', "'").replace('"', "").strip()
    if name.startswith("(") and name.endswith(")"):
        name = name[1:-1]
    listed = _listed(text) if "," in text or ";" in text else ()
    return Mailbox(_normal(address), name[:_MAX_NAME_CHARS], len({*found, *listed}) > 1)
