"""The manual's recipes for a new kind of feature and for other constants."""

import json
import re
import shutil
import subprocess
import sys
from textwrap import dedent

import msgspec
import pytest

from nbfilter.classifier.features import Features
from nbfilter.classifier.memory import HASH_KEY, MemoryModel
from nbfilter.classifier.scoring.constants import FITTED
from nbfilter.classifier.scoring.verdict import decide
from nbfilter.mail.reading import read
from nbfilter.settings.schema import Settings
from tests.support.basics import ROOT
from tests.support.messages import mail

PAGE = (ROOT / "docs/internals/development.md").read_text()
SAMPLES = [("spam", raw) for raw in mail.SPAMS] + [("ham", raw) for raw in mail.HAMS]

WITH_THE_NEW_KIND = """
import json, sys
import msgspec
from nbfilter.admin.explanation.meanings import meaning_of
from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.lesson import Lesson
from nbfilter.classifier.memory import HASH_KEY, MemoryModel
from nbfilter.classifier.scoring.verdict import decide
from nbfilter.classifier.scoring.weighted import analyse
from nbfilter.mail.reading import read
from nbfilter.settings.schema import Settings

given = tuple[dict[str, tuple[Lesson]], list[tuple[str, bytes]], bytes]
records, samples, probe = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=given)
model, marked = MemoryModel(), b"Importance: High\\r\\n"
model.records = dict(records)
for (lesson,) in records.values():
    model.table._apply(lesson, +1)

def look():
    features = Features.of(found := read(marked + probe), HASH_KEY)
    counts, place = model.table.peek(features), features.spans.importance.start
    verdict = decide(found, features, counts, None, Settings())
    return {
        "score": verdict.score,
        "cell": counts.cells[place].tolist(),
        "weight": analyse(features, counts).score.weights[place],
        "evidence": [meaning_of(item.feature) for item in verdict.evidence],
        "is_empty": not (counts.cells.any() or counts.ham or counts.spam),
    }

def teach(wanted, header):
    for number, (label, raw) in enumerate(samples):
        if label == wanted:
            model.learn(f"new-{number}", label, Features.of(read(header + raw), HASH_KEY))
    return look()

def forget(ids):
    for mail_id in ids:
        model.learn(mail_id, None, model.records[mail_id][0].features)
    return look()

olds = [lesson.features for (lesson,) in records.values()]
seen = {"old_scores": [analyse(each, model.table.peek(each)).score.total for each in olds]}
seen |= {"at_first": look(), "spam_alone": teach("spam", marked), "both": teach("ham", b"")}
seen |= {"undone": forget(model.records.keys() - records.keys()), "all_undone": forget(records)}
print(json.dumps(seen))
"""


def blocks(heading, language):
    text = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return [dedent(each) for each in re.findall(rf"```{language}\n(.*?) *```", text, re.DOTALL)]


def taught(constants=FITTED, samples=SAMPLES):
    model = MemoryModel(constants)
    for label, raw in samples:
        model.learn((found := read(raw)).id, label, Features.of(found, HASH_KEY))
    return model


def score(model, raw, constants=FITTED):
    features = Features.of(found := read(raw), HASH_KEY)
    counts = model.table.peek(features)
    return decide(found, features, counts, None, Settings(), constants=constants).score


def run_changed_copy(folder, diffs, program, given=b""):
    shutil.copytree(ROOT / "nbfilter", folder / "nbfilter")
    for diff in diffs:
        name, *lines = diff.splitlines(keepends=True)
        path = folder / name.removeprefix("---").strip()
        old, new = ("".join(n[1:] for n in lines if n[0] != other) for other in "+-")
        assert path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new))
    command = [sys.executable, "-c", program]
    return subprocess.run(command, input=given, cwd=folder, capture_output=True, check=False)


def test_a_kind_added_by_the_recipe_is_taught_weighed_explained_and_undone(tmp_path):
    older = taught(samples=SAMPLES[::2])  # the others will surprise it, and so get weight
    given = msgspec.msgpack.encode((older.records, SAMPLES, mail.message()))
    diffs = blocks("Adding a kind of feature", "diff")
    done = run_changed_copy(tmp_path, diffs, WITH_THE_NEW_KIND, given)
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)

    assert seen["old_scores"] == pytest.approx([score(older, raw) for _, raw in SAMPLES[::2]])
    assert seen["at_first"]["score"] == pytest.approx(
        score(older, b"Importance: High\r\n" + mail.message())
    )
    ham, spam, weighted_ham, weighted_spam = seen["spam_alone"]["cell"]
    assert (ham, spam, weighted_ham) == (0, len(mail.SPAMS), 0)
    assert weighted_spam > 0
    assert seen["spam_alone"]["weight"] == 0  # its tally shows that no ham could have had it
    assert seen["both"]["weight"] > 0
    assert "being marked as of high importance" in seen["both"]["evidence"]
    assert seen["undone"] == seen["at_first"]
    assert (seen["undone"]["is_empty"], seen["all_undone"]["is_empty"]) == (False, True)


def test_a_new_group_without_a_new_version_is_refused(tmp_path):
    _, *diffs = blocks("Adding a kind of feature", "diff")
    done = run_changed_copy(tmp_path, diffs, "import nbfilter.mail.reading")
    assert b"newer than FEATURE_VERSION" in done.stderr


def test_other_constants_teach_otherwise_and_leave_the_shipped_ones_alone():
    (recipe,), names, usual = blocks("Trying other constants", "python"), {}, taught()
    exec(recipe, names)
    assert taught(names["constants"]).records != usual.records
    assert taught().records == usual.records


@pytest.mark.parametrize(
    "change",
    [
        {"fragment_worth": 9.0},
        {"plain_prior": 1.0},
        {"opening_weighted": FITTED.words_weighted},
        {"passage_threshold": -9.0},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_constants_score_otherwise(change):
    model = taught()
    assert score(model, mail.NEW_SPAM, FITTED._replace(**change)) != score(model, mail.NEW_SPAM)
