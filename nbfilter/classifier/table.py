"""Counts in memory: the whole model of the Python API and `evaluate`, or a few rows of Redis's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nbfilter.classifier import weighted
from nbfilter.classifier.features import Counts, Features, Keys
from nbfilter.classifier.lessons import Label, Lesson, in_force

Lessons = tuple[Lesson, ...]


class Table:
    def __init__(self) -> None:
        self.ham = self.spam = 0
        self._rows: dict[int, int] = {}
        self._cells = np.zeros((1, 4), np.int64)  # row 0 stays empty, for unknown features

    def _find(self, features: Features, add: bool) -> NDArray[np.intp]:
        rows, keys = self._rows, features.keys.tolist()
        if not add:
            return np.array([rows.get(key, 0) for key in keys], np.intp)
        found = np.array([rows.setdefault(key, len(rows) + 1) for key in keys], np.intp)
        if len(rows) >= len(self._cells):
            self._cells = np.pad(self._cells, ((0, len(rows)), (0, 0)))
        return found

    def counts(self, features: Features) -> Counts:
        return Counts(self.ham, self.spam, self._cells[self._find(features, add=False)])

    def _apply(self, lesson: Lesson | None, sign: int) -> None:
        if lesson:
            rows = self._find(lesson.features, add=True)
            self._cells[rows] = np.maximum(self._cells[rows] + sign * lesson.deltas(), 0)
            self.ham = max(self.ham + sign * (lesson.label == "ham"), 0)
            self.spam = max(self.spam + sign * (lesson.label == "spam"), 0)

    def revise(
        self,
        lessons: Sequence[Lesson],
        reporter: str,
        label: Label | None,
        features: Features,
        time: int = 0,
    ) -> Lessons:
        """Replace `reporter`'s lesson among a message's `lessons`, or drop it if `label` is None.

        The new lesson is weighed against the model without the message.
        """
        self._apply(in_force(lessons), -1)
        revised = [lesson for lesson in lessons if lesson.reporter != reporter]
        if label:
            before = weighted.score(features.sizes, self.counts(features))
            weights = weighted.lesson_weights(before, label == "spam")
            revised.append(Lesson(reporter, label, time, features.sizes, weights, features.packed))
        self._apply(in_force(revised), +1)
        return tuple(revised)


class Excerpt(Table):
    """The rows of a stored model for some features, to work out lessons on."""

    def __init__(self, sorted_keys: Keys, counts: Counts) -> None:
        self.ham, self.spam, self._cells = counts.ham, counts.spam, counts.cells.copy()
        self._keys = sorted_keys
        self._found: dict[bytes, NDArray[np.intp]] = {}

    def _find(self, features: Features, add: bool) -> NDArray[np.intp]:
        if features.packed not in self._found:
            self._found[features.packed] = np.searchsorted(self._keys, features.keys)
        return self._found[features.packed]
