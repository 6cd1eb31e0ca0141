"""Cut text in any script into the words that a reader sees, and name the tricks that hid them."""

import re
import string
import unicodedata
from functools import lru_cache
from itertools import groupby

import regex

MAX_WORD_CHARS = 24

_SPACES_FOR_PUNCTUATION = bytes(
    ord(char.lower()) if char.isalnum() else ord(" ") for char in map(chr, range(128))
) + bytes(range(128, 256))
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hangul}"
_PIECE = regex.compile(
    rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+|\p{{S}})",
    regex.VERSION1,
)
_UNDECODED = re.compile(r"(\\x[89a-f][0-9a-f](?:\\x[89a-f][0-9a-f])*+)")
"""Bytes in an undeclared charset. Most such text has two to a character."""
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")
# Joiners belong in Persian, Indic scripts and emoji, and a soft hyphen anywhere.
_INVISIBLE_IN_WORD = regex.compile(
    r"(?<=[\p{Latin}\p{Cyrillic}\p{Greek}\p{Han}])[\p{Default_Ignorable_Code_Point}--\xad]++\p{L}",
    regex.VERSION1,
)
_STYLED_LETTERS = re.compile("[\U0001d400-\U0001d7ff\u24b6-\u24e9\U0001f130-\U0001f189]{2}")
_CYRILLIC_OR_GREEK = re.compile("[\u0370-\u052f]")
_MIXED = re.compile("[\u0370-\u052f](?:[A-Za-z]|(?<=[A-Za-z].))")
_MARK = regex.compile(r"\p{M}")
_ASCII = bytes(range(128))
_LATIN = re.compile("[A-Za-z]")
_WORD = re.compile(r"\w+")

_CYRILLIC = "АВЕКМНОРСТУХаеорсух"
_CYRILLIC_TWINS = "ABEKMHOPCTYXaeopcyx"
_TO_CYRILLIC = str.maketrans(_CYRILLIC_TWINS, _CYRILLIC)
_TO_LATIN = str.maketrans(
    _CYRILLIC + "ІЈЅіјѕкһԁԛԝӏ" + "ΑΒΕΖΗΙΚΜΝΟΡΤΥΧαικνορυχ",
    _CYRILLIC_TWINS + "IJSijskhdqwl" + "ABEZHIKMNOPTYXaikvopux",
)
_STEP = regex.compile(r".{1,200}\p{M}{0,8}", regex.DOTALL)
_KINDS = bytes.maketrans(
    (string.ascii_lowercase + string.ascii_uppercase + string.digits).encode()
    + bytes(range(128, 256)),
    b"a" * 26 + b"A" * 26 + b"9" * 10 + b"u" * 128,
)


def _one_alphabet(match: re.Match[str]) -> str:
    """Rewrite a word that mixes Latin with look-alike letters in the alphabet it passes for."""
    word = match[0]
    if not (_LATIN.search(word) and _CYRILLIC_OR_GREEK.search(word)):
        return word
    latin = word.translate(_TO_LATIN)
    if not _CYRILLIC_OR_GREEK.search(latin):
        return latin
    cyrillic = word.translate(_TO_CYRILLIC)
    return word if _LATIN.search(cyrillic) else cyrillic


def undisguise(text: str, tricks: set[str]) -> str:
    """Remove invisible characters and replace look-alikes, adding to `tricks` what was found."""
    if text.isascii():
        return text
    unusual = text.encode(errors="replace").translate(None, _ASCII).decode()  # far less to search
    if _INVISIBLE.search(unusual):
        if _INVISIBLE_IN_WORD.search(text):
            tricks.add("invisible")
        text = _INVISIBLE.sub("", text)
    if _STYLED_LETTERS.search(unusual):
        tricks.add("look-alike")
    if not unicodedata.is_normalized("NFKC", unusual) or _MARK.search(unusual):
        # Normalising a run of combining marks is quadratic, so go in short steps.
        text = "".join([unicodedata.normalize("NFKC", step) for step in _STEP.findall(text)])
    if _CYRILLIC_OR_GREEK.search(unusual) and _MIXED.search(text):
        mixed, text = text, _WORD.sub(_one_alphabet, text)
        if text != mixed:
            tricks.add("look-alike")
    return text


def words(text: str) -> list[str]:
    """Lower-case words in order. Scripts without spaces give each pair of characters."""
    if "\\x" in text:
        found: list[str] = []
        for number, piece in enumerate(_UNDECODED.split(text)):
            found += _pairs(piece, 8) if number % 2 else _decoded_words(piece)
        return found
    return _decoded_words(text)


def _pairs(run: str, width: int = 1) -> list[str]:
    return [run[at : at + 2 * width] for at in range(0, max(len(run) - width, 1), width)]


def _decoded_words(text: str) -> list[str]:
    rough = text.encode(errors="replace").translate(_SPACES_FOR_PUNCTUATION).decode().split()
    if text.isascii():
        return rough
    found = []
    for chunk in rough:
        if chunk.isascii():
            found.append(chunk)
        else:
            for unspaced, word in _PIECE.findall(chunk.casefold()):
                found += _pairs(unspaced) if unspaced else [word]
    return found


def shape(text: str) -> str:
    """The pattern of letters, digits and punctuation: `Ann42@x.org` gives `Aa9@a.a`."""
    return _collapsed(text.encode(errors="replace").translate(_KINDS))


@lru_cache(maxsize=2048)
def _collapsed(kinds: bytes) -> str:
    return bytes([kind for kind, _ in groupby(kinds)]).decode()
