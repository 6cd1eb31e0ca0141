"""A message has at most one lesson from each reporter. These rules say which one is counted.

There are three ranks: the operator's report, users' reports, which are their votes, and what
`sync` found in users' mailboxes. Among those of one rank, the majority's earliest is counted.
That is among the lessons that reach the site. A confined one counts for its domain alone.

A lesson is integer deltas to counts. Its record keeps them, so it can be taken away exactly.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from nbfilter.classifier.features import (
    FEATURE_BYTES,
    HAM,
    SPAM,
    WEIGHTED_HAM,
    WEIGHTED_SPAM,
    Cells,
    Counts,
    Features,
    Mask,
)

Label = Literal["spam", "ham"]
Result = Literal["learned", "relabelled", "unchanged", "forgotten", "unknown"]

OPERATOR = ""
"""The reporter of a report that names no user."""
MAILBOX_PREFIX = "mailbox:"

Reach = Literal["site", "domain", "none"]


class Terms(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """What decides how far a lesson reaches. engine/learning/reach.py has the rules."""

    domain: str = ""
    """The hash of the reporter's."""
    reach: Reach = "site"
    needs_agreement: bool = False
    """It is spam that another domain may want, as a verified sender's is."""
    is_vouched_for: bool = False
    """It is ham from a mailbox, and was answered or rescued."""
    sponsor: str = ""
    """The hash of the domain whose admin reported in the user's name."""
    unwanted_by: tuple[str, ...] = ()
    """The other domains for which a report outweighs this kept ham."""
    day: int = 0
    """On which this mail from a mailbox arrived, counted from 1970."""
    is_over_limit: bool = False
    """It is a report of spam past the daily limit, and so has no reach."""


NO_TERMS = Terms()


class Lesson(msgspec.Struct, frozen=True, array_like=True):
    reporter: str
    label: Label
    time: int
    sizes: tuple[int, ...]
    weights: tuple[int, ...]
    """For each group of features, what it adds to their weighted counts."""
    packed: bytes
    version: int = 1
    """Of the features. Lessons in storage format 1 do not say."""
    sequence: bytes = b""
    left_out: bytes = b""
    """A bit for each feature: those that are set are not taught."""
    passage: bytes = b""
    """The same for the words of the most spam-like passage."""
    passage_weight: int = 0
    """What those get besides their group's weight."""
    terms: Terms = NO_TERMS

    @classmethod
    def bare(cls, reporter: str, label: Label, time: int, terms: Terms = NO_TERMS) -> "Lesson":
        """A vote that only adds to the majority, because an earlier one has the features."""
        return cls(reporter, label, time, (), (), b"", terms=terms)

    @property
    def reach(self) -> Reach:
        return self.terms.reach

    @property
    def voice(self) -> str:
        """An admin has one, in whoever's name they report."""
        return self.terms.sponsor or self.reporter

    @property
    def is_bare(self) -> bool:
        return not self.sizes

    @property
    def features(self) -> Features:
        return Features(self.sizes, self.packed, self.version, self.sequence)

    def _mask_of(self, bits: bytes) -> Mask:
        count = len(self.packed) // FEATURE_BYTES
        return (
            np.unpackbits(np.frombuffer(bits.ljust(count // 8 + 1, b"\0"), np.uint8), count=count)
            > 0
        )

    def taught(self) -> Mask:
        """Which of its features it adds to."""
        return ~self._mask_of(self.left_out)

    @property
    def columns(self) -> tuple[int, int]:
        """Of a cell: the count of its label, and the weighted one."""
        return (SPAM, WEIGHTED_SPAM) if self.label == "spam" else (HAM, WEIGHTED_HAM)

    def feature_weights(self) -> NDArray[np.int64]:
        """What each feature gets, if it is taught."""
        weights = np.array(self.weights, np.int64).repeat(self.sizes)
        if self.passage_weight:
            weights += self._mask_of(self.passage) * self.passage_weight
        return weights

    def deltas(self) -> Cells:
        (plain, weighted), taught = self.columns, self.taught()
        cells = np.zeros((len(taught), 4), np.int64)
        cells[:, plain] = taught
        cells[:, weighted] = self.feature_weights() * taught
        return cells

    def has_faded_from(self, counts: Counts) -> bool:
        """Whether any feature that it taught has lost its label. `counts` are for all of them."""
        plain, _ = self.columns
        return not counts.cells[self.taught(), plain].all()


def as_bits(mask: Mask) -> bytes:
    """A choice of features, as a lesson stores it."""
    return np.packbits(mask).tobytes().rstrip(b"\0")


def mailbox_of(model: str) -> str:
    """The reporter of lessons from the mailbox of the user whose model has this name."""
    return MAILBOX_PREFIX + model


def is_from_mailbox(lesson: Lesson) -> bool:
    return lesson.reporter.startswith(MAILBOX_PREFIX)


def is_vote(lesson: Lesson) -> bool:
    return lesson.reporter != OPERATOR and not is_from_mailbox(lesson)


def by(reporter: str, lessons: Sequence[Lesson]) -> Lesson | None:
    return next((lesson for lesson in lessons if lesson.reporter == reporter), None)


def with_lesson(lessons: Sequence[Lesson], new: Lesson) -> tuple[Lesson, ...]:
    """Put `new` in for its reporter's lesson. It goes last, unless the label is the same."""
    old = by(new.reporter, lessons)
    if old and old.label == new.label:
        return tuple(new if lesson is old else lesson for lesson in lessons)
    return (*without(new.reporter, lessons), new)


def without(reporter: str, lessons: Sequence[Lesson]) -> tuple[Lesson, ...]:
    return tuple(lesson for lesson in lessons if lesson.reporter != reporter)


def votes_for(label: Label, lessons: Sequence[Lesson]) -> list[Lesson]:
    """The users' lessons with this label, earliest first. A doubted one is left out."""
    votes = filter(is_vote, lessons)
    return [vote for vote in votes if vote.label == label and vote.reach != "none"]


def from_mailboxes(label: Label, reach: Reach, lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons from mailboxes with this label and reach, earliest first."""
    found = filter(is_from_mailbox, lessons)
    return [lesson for lesson in found if lesson.label == label and lesson.reach == reach]


def _prevailing(lessons: Sequence[Lesson]) -> Lesson | None:
    if len(lessons) < 2:
        return lessons[0] if lessons else None
    if operators := by(OPERATOR, lessons):
        return operators
    highest = list(filter(is_vote, lessons)) or lessons
    labels = Counter(label for _, label in {(lesson.voice, lesson.label) for lesson in highest})
    return max(highest, key=lambda lesson: labels[lesson.label])


def in_force(lessons: Sequence[Lesson]) -> Lesson | None:
    """Which of a message's lessons is counted for the whole site."""
    return _prevailing([lesson for lesson in lessons if lesson.reach == "site"])


def word_of(domain: str, lessons: Sequence[Lesson]) -> Lesson | None:
    """Which would be counted if the site had no other domain."""
    own = [each for each in lessons if each.terms.domain == domain or each.reporter == OPERATOR]
    return _prevailing(own)


def _for_domain(lesson: Lesson, domain: str) -> Lesson:
    packed = lesson.features.of_domain(domain).packed
    return replace(lesson, packed=packed, terms=Terms(domain, "domain"))


def as_a_domain_sees(site: Counts, its_cells: Cells) -> tuple[Counts, Counts]:
    """The site's counts less the ham that the domain does not want, and its confined spam."""
    spam = its_cells.copy()
    spam[:, [HAM, WEIGHTED_HAM]] = 0
    ham = its_cells - spam
    left = Counts(site.ham - int(ham[:, HAM].max(initial=0)), site.spam, (site.cells - ham).clip(0))
    return left, Counts(0, int(spam[:, SPAM].max(initial=0)), spam)


def all_counted(lessons: Sequence[Lesson]) -> list[Lesson]:
    """What a message adds to the counts: the lesson in force, and those for single domains.

    These have the domain's own features, and add nothing to the model's totals.
    """
    counted = [site] if (site := in_force(lessons)) else []
    if site:
        counted += [_for_domain(site, domain) for domain in site.terms.unwanted_by]
    confined = [lesson for lesson in lessons if lesson.reach == "domain"]
    if first := _prevailing(confined):
        reaching = [lesson for lesson in lessons if lesson.reach != "none"]
        for domain in sorted({lesson.terms.domain for lesson in confined} - {""}):
            if (word := word_of(domain, reaching)) and word.reach == "domain":
                counted.append(_for_domain(first, domain))
    return counted


def result_of(old: Lesson | None, label: Label | None) -> Result:
    """What a report of `label` (None: forget) does, given the reporter's earlier lesson."""
    if label is None:
        return "forgotten" if old else "unknown"
    if old is None:
        return "learned"
    return "unchanged" if old.label == label else "relabelled"
