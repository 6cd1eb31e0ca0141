"""A trial of a filter against disguised spam, shared by the tests and the benchmarks.

The filter's threshold is set where it loses 0.5% of the ham that it has not learned.
"""

import pickle
import random
import subprocess
import sys
from typing import NamedTuple

import numpy as np

from nbfilter.classifier.scoring.verdict import log_odds
from nbfilter.evaluation.online import threshold_for
from nbfilter.settings.schema import Settings
from tests.support.accuracy import disguises
from tests.support.accuracy.disguises import DISGUISES, Innocent, Message
from tests.support.basics import ROOT
from tests.support.messages import mail

HAM_LOSS_PERCENT = 0.5
DEFAULT_THRESHOLD = log_odds(Settings().spam_at)
ENRON_USED_FOR_TUNING = 16_000


class Checkout:
    """nbfilter as some folder has it, through its Python API."""

    _PROGRAM = """
import pickle, sys, nbfilter
classifier = nbfilter.Classifier()
while True:
    raw, label = pickle.load(sys.stdin.buffer)
    try:
        print(classifier.learn(raw, label) if label else classifier.classify(raw).score, flush=True)
    except nbfilter.NotMail:
        print(0, flush=True)
"""

    def __init__(self, folder=ROOT):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen([sys.executable, "-c", self._PROGRAM], cwd=folder, **pipes)

    def _ask(self, raw, label):
        pickle.dump((raw, label), self._process.stdin)
        self._process.stdin.flush()
        return self._process.stdout.readline()

    def score(self, raw):
        return float(self._ask(raw, None))

    def learn(self, raw, spam):
        self._ask(raw, "spam" if spam else "ham")

    def close(self):
        self._process.kill()
        self._process.communicate()


def _subject_and_body(raw):
    message = Message.of(raw)
    subject = [field for field in message.fields if field.lower().startswith(b"subject:")]
    return Message(subject, message.text, False, message.text).raw()


def _distinct(messages):
    return list({raw: (label, raw) for label, raw in messages}.values())


CORPORA = {
    "spamassassin": (lambda: mail.corpus("spamassassin"), 3000),
    "its subjects and bodies": (
        lambda: [(label, _subject_and_body(raw)) for label, raw in mail.corpus("spamassassin")],
        3000,
    ),
    "enron": (lambda: mail.corpus("enron"), 3000),
    "enron, later half": (lambda: mail.corpus("enron")[ENRON_USED_FOR_TUNING:], 3000),
    "commercial": (lambda: mail.corpus("commercial"), 600),
    "erofs": (lambda: mail.corpus("erofs"), 1000),
}
"""For each: its messages by date, and how many are taught."""


class Trial(NamedTuple):
    lessons: list
    hams: list
    spams: dict
    """By disguise, with "plain" first."""
    awkward_hams: dict
    stolen: dict
    """Spam with all the headers of a good sender, which no disguise can copy."""


def trial(corpus, by_date=False, spams=150, hams=1500, chosen=DISGUISES):
    load, taught = CORPORA[corpus]
    messages, dice = _distinct(load()), random.Random(2)
    if not by_date:
        dice.shuffle(messages)
    later = dice.sample(messages[taught:], len(messages) - taught)
    ham = [raw for label, raw in later if label == "ham"][:hams]
    spam = [raw for label, raw in later if label == "spam"][:spams]
    innocent, pitches = Innocent(ham[:500], dice), list(map(Message.of, spam))
    disguised = {name: [DISGUISES[name](each, innocent) for each in pitches] for name in chosen}
    notes = list(zip(map(Message.of, ham), pitches, spam, strict=False))
    awkward = {
        "as it is": ham[: len(notes)],
        "made long": [disguises.lengthened(note, innocent) for note, _, _ in notes]
        if chosen
        else [],
        "quoting a spam": [disguises.quoting(note, pitch) for note, pitch, _ in notes],
        "forwarding a spam": [disguises.forwarding(note, raw) for note, _, raw in notes],
    }
    stolen = [disguises.from_a_stolen_account(pitch, note) for note, pitch, _ in notes]
    stolen = {
        "plain": [each.raw() for each in stolen],
        "text around": [DISGUISES["text around"](each, innocent) for each in stolen if chosen],
    }
    awkward["with a long PDF"] = [disguises.with_a_report(n, innocent) for n, *_ in notes if chosen]
    return Trial(messages[:taught], ham, {"plain": spam} | disguised, awkward, stolen)


def percent_over(peer, threshold, messages):
    return 100 * float(np.mean([peer.score(raw) > threshold for raw in messages]))


def taught(peer, given):
    """Returns the threshold."""
    for label, raw in given.lessons:
        peer.learn(raw, label == "spam")
    return threshold_for(np.array([peer.score(raw) for raw in given.hams]), HAM_LOSS_PERCENT)


def figures(peer, given):
    """`peer` is a filter with `learn` and `score`."""
    threshold = taught(peer, given)
    caught = {name: percent_over(peer, threshold, each) for name, each in given.spams.items()}
    rows = caught | {"worst, as a share of plain": 100 * min(caught.values()) / caught["plain"]}
    if len(caught) == 1:
        return caught
    others = {f"stolen account, {name}": each for name, each in given.stolen.items()}
    others |= {f"ham {name}": each for name, each in given.awkward_hams.items()}
    rows |= {name: percent_over(peer, threshold, each) for name, each in others.items()}
    if isinstance(peer, Checkout):
        others |= {name: given.spams[name] for name in ("plain", "text around")}
        for name, each in others.items():
            rows[f"{name}, at our default"] = percent_over(peer, DEFAULT_THRESHOLD, each)
    for raw in given.spams["text around"]:
        peer.learn(raw, True)
    # The padding was taken from this very ham.
    rows["ham once padded spam is taught"] = percent_over(peer, threshold, given.hams[:500])
    return rows
