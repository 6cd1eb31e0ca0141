"""What "counts equal lessons" means once pruning has run.

Pruning drops a record and leaves its counts, or drops a feature and leaves the records. So take
every record, kept or pruned, and of each the lesson that counts. In every model:

- the totals are exactly the numbers of those lessons;
- a feature's four counts are exactly the sum of those that were written since it last came into
  the model, which is the first of its two epochs;
- unless features of this model were pruned, that is every lesson, and no feature is missing.
"""

import numpy as np

from nbfilter.classifier.lessons.lesson import all_counted, by
from nbfilter.store.model.records import Record
from tests.support.engine.exports import CELL_FIELDS

_COUNTS, _FIRST_EPOCH = slice(4), 4


def _check_model(name, model, records, has_faded):
    features = np.array(sorted(model.cells), np.uint64)
    cells = np.array([model.cells[key] for key in features.tolist()]).reshape(-1, CELL_FIELDS)
    sums, labels = np.zeros((len(features), 4), np.int64), []
    for record, lesson in [(r, each) for r in records for each in all_counted(r.lessons)]:
        labels += [lesson.label] if lesson.reach == "site" else []
        keys, deltas = lesson.features.keys[lesson.taught()], lesson.deltas()[lesson.taught()]
        rows = features.searchsorted(keys)
        counted = rows < len(features)
        counted[counted] = features[rows[counted]] == keys[counted]
        counted[counted] = cells[rows[counted], _FIRST_EPOCH] <= record.epoch
        assert has_faded or counted.all(), f"{name} lacks features that were never pruned"
        np.add.at(sums, rows[counted], deltas[counted])
    totals = labels.count("ham"), labels.count("spam")
    assert (model.ham, model.spam) == totals, f"{name} has totals other than {totals}"
    wrong = (sums != cells[:, _COUNTS]).any(axis=1).sum()
    assert not wrong, f"{name} has {wrong} features whose counts are not the sum of their lessons"


def check_counts(models, journal):
    for name, model in models.items():
        records = [*model.records.values(), *[record for _, record in journal.dropped[name]]]
        _check_model(name, model, records, name in journal.faded)


def check_acknowledged(models, journal, expected):
    """Each label is in its record, or was when pruning took that. None stands for forgotten."""
    pruned = {
        (name, lesson.reporter, mail_id): lesson
        for name, dropped in journal.dropped.items()
        for mail_id, record in dropped
        for lesson in record.lessons
    }
    for (name, reporter, mail_id), label in expected.items():
        records = models[name].records if name in models else {}
        lesson = by(reporter, records.get(mail_id, Record()).lessons)
        if label and not lesson:
            lesson = pruned.get((name, reporter, mail_id))
        found = lesson and lesson.label
        assert found == label, f"{name} has {found} and not {label} from {reporter!r} for {mail_id}"
