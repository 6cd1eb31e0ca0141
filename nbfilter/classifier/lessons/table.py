"""Counts in memory: the whole model of the Python API and `evaluate`, or a few rows of Redis's."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from nbfilter.classifier.features import Counts, Features, Keys, RowFinder, Rows
from nbfilter.classifier.lessons.lesson import (
    NO_TERMS,
    Label,
    Lesson,
    Terms,
    all_counted,
    as_a_domain_sees,
    by,
    from_mailboxes,
    with_lesson,
    without,
)
from nbfilter.classifier.lessons.weights import lesson_from
from nbfilter.classifier.scoring import weighted
from nbfilter.classifier.scoring.constants import FITTED, Constants

Lessons = tuple[Lesson, ...]


class Table:
    def __init__(self, constants: Constants = FITTED) -> None:
        self._constants = constants
        self.ham = self.spam = 0
        self._rows: dict[int, int] = {}
        self._cells = np.zeros((1, 4), np.int64)  # row 0 stays empty, for unknown features
        self._latest: tuple[bytes | None, Rows] = None, np.zeros(0, np.intp)

    def _find(self, features: Features) -> Rows:
        """Each feature's row, made if need be."""
        if features.packed is not self._latest[0]:
            rows = self._rows
            found = [rows.setdefault(key, len(rows) + 1) for key in features.keys.tolist()]
            self._latest = features.packed, np.array(found, np.intp)
            if len(rows) >= len(self._cells):
                self._cells = np.pad(self._cells, ((0, len(rows)), (0, 0)))
        return self._latest[1]

    def counts(self, features: Features) -> Counts:
        """For a message that may be taught next."""
        rows = self._find(features)
        return Counts(self.ham, self.spam, self._cells.take(rows, axis=0))

    def counts_under(self, terms: Terms, features: Features) -> Counts:
        """What a lesson on these terms is weighed against: if confined, its domain's too."""
        site = self.counts(features)
        if terms.reach != "domain" or not terms.domain:
            return site
        site, own = as_a_domain_sees(site, self.counts(features.of_domain(terms.domain)).cells)
        return Counts(site.ham, site.spam + own.spam, site.cells + own.cells)

    def peek(self, features: Features) -> Counts:
        """The same, without making room for the message's features."""
        rows = [self._rows.get(key, 0) for key in features.keys.tolist()]
        return Counts(self.ham, self.spam, self._cells[rows])

    def _apply(self, lesson: Lesson | None, sign: int) -> None:
        if lesson:
            rows = self._find(lesson.features)
            cells, deltas = self._cells.take(rows, axis=0), lesson.deltas()
            self._cells[rows] = cells + deltas if sign > 0 else np.maximum(cells - deltas, 0)
            if lesson.reach == "site":
                self.ham = max(self.ham + sign * (lesson.label == "ham"), 0)
                self.spam = max(self.spam + sign * (lesson.label == "spam"), 0)

    def revise(
        self,
        lessons: Sequence[Lesson],
        reporter: str,
        label: Label | None,
        features: Features,
        time: int = 0,
        before: weighted.Analysis | None = None,
        terms: Terms | None = None,
    ) -> Lessons:
        """Replace `reporter`'s lesson among a message's `lessons`, or drop it if `label` is None.

        The new lesson is weighed against the model without the message. That analysis may be
        passed as `before`, by a caller who has it. Without `terms`, it keeps those that it had.
        """
        for lesson in all_counted(lessons):
            self._apply(lesson, -1)
        revised = without(reporter, lessons)
        if label:
            terms = terms or (old.terms if (old := by(reporter, lessons)) else NO_TERMS)
            before = before or weighted.analyse(
                features, self.counts_under(terms, features), constants=self._constants
            )
            lesson = lesson_from(features, before, label, reporter, time)
            revised = with_lesson(lessons, replace(lesson, terms=terms))
        for lesson in all_counted(revised):
            self._apply(lesson, +1)
        return revised

    def withdraw_mailbox(self, lessons: Lessons, reporter: str) -> Lessons:
        """Take the mailbox's lesson out. The next one that agrees inherits its features."""
        old = by(reporter, lessons)
        if not old:
            return lessons
        heirs = [each for each in from_mailboxes(old.label, old.reach, lessons) if each is not old]
        if heirs and heirs[0].is_bare:
            lessons = self.revise(
                lessons, heirs[0].reporter, old.label, old.features, heirs[0].time
            )
        return self.revise(lessons, reporter, None, old.features)

    def revise_mailbox(
        self,
        lessons: Lessons,
        reporter: str,
        label: Label | None,
        features: Features,
        time: int,
        terms: Terms = NO_TERMS,
    ) -> Lessons:
        """As `revise`, for a reporter that is a mailbox.

        Of the mailboxes that agree, only the earliest can be counted. So the others' lessons are
        bare, and a message to all staff takes little more room than any other.
        """
        old = by(reporter, lessons)
        if old and old.label != label:
            lessons = self.withdraw_mailbox(lessons, reporter)
        if label is None:
            return lessons
        agreeing = from_mailboxes(label, terms.reach, lessons)
        if agreeing and agreeing[0].reporter != reporter:
            return with_lesson(lessons, Lesson.bare(reporter, label, time, terms))
        return self.revise(lessons, reporter, label, features, time, terms=terms)


class PartialTable(Table):
    """The rows of a stored model for some features, to work out lessons on."""

    def __init__(self, sorted_keys: Keys, counts: Counts) -> None:
        self._constants = FITTED
        self.ham, self.spam, self._cells = counts.ham, counts.spam, counts.cells.copy()
        self._finder = RowFinder(sorted_keys)
        self._latest = None, np.zeros(0, np.intp)

    def _find(self, features: Features) -> Rows:
        if features.packed is not self._latest[0]:
            self._latest = features.packed, self._finder.rows(features.keys)
        return self._latest[1]
