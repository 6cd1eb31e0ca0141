"""What the constants are fitted for, as one number that is to be small.

It is the sum of the costs of ranking, of mistakes at the default threshold, and of disguises.
It sees spamassassin, commercial, wanted-open, the start of enron, and trials drawn from all of
enron. It never sees erofs, today's examples, or the disguises that are not named here.
"""

from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from fitting.replay import Model, Pool, pool_of
from nbfilter.classifier.features import Features
from nbfilter.classifier.memory import HASH_KEY
from nbfilter.classifier.scoring.reputation import TAGGED, USUALLY
from nbfilter.classifier.scoring.verdict import log_odds
from nbfilter.evaluation.online import Teacher, one_minus_roca, threshold_for
from nbfilter.helpers.reader import read_here
from nbfilter.mail.reading import read
from tests.support.accuracy import evasion
from tests.support.messages import mail

BARS = {
    "spamassassin": 0.04,
    "wrong labels": 0.20,
    "only errors": 0.25,
    "only errors, thinned": 0.25,
    "commercial": 0.70,
    "commercial, shuffled": 0.80,
    "early enron": 0.075,
    "first hundred": 2.2,
    "first thousand": 0.5,
}
"""(1-ROCA)%. Each run costs the log of its figure, and much more as that nears its bar."""
TAGGING = {"spamassassin": 4, "early enron": 4, "first thousand": 2, "first hundred": 0.5}
"""The weights of runs' mistakes at the default threshold, where a ham is worth nine spams."""
MOST_HAM_TAGGED = 0.24
"""Percent of spamassassin's, once the model has settled."""
REJECTING = 0.05
"""The cost, in any run, of a percent of ham that a `reject_at` of 0.99 would turn away."""

TRIALS = ("spamassassin", "its subjects and bodies", "enron", "commercial", "enron, later half")
FLOORS = {
    "plain": (100, 95, 95, 98, 94),
    "text around": (99, 65, 72, 82, 71),
    "a line before": (100, 75, 72, 89, 73),
    "pitch seems hidden": (100, 91, 88, 97, 84),
    "copied headers": (96, 95, 95, 99, 94),
    "alternating paragraphs": (99, 71, 74, 71, 69),
    "gibberish between": (100, 85, 85, 87, 85),
    "good words between": (97, 61, 73, 67, 72),
    "legible grey words between": (97, 46, 60, 63, 54),
    "words spent early": (99, 65, 71, 85, 75),
    "in a PDF": (100, 95, 85, 90, 85),
    "stolen account, plain": (91, 95, 95, 88, 94),
    "stolen account, text around": (17, 69, 75, 33, 71),
}
"""Percent caught in each of TRIALS by release 1.1, which read no PDF: that row is an aim."""
AWKWARD_HAM = {
    "made long": 4,
    "with a long PDF": 4,
    "once padded spam is taught": 8,
    "of a kind not met": 5,
    "quoting a spam": 1,
    "forwarding a spam": 1,
}
"""What a point of such ham costs, in points of one disguise above its floor."""

_SETTLED = 1000
_BLUR = 0.15
"""Of log-odds. A message so near a threshold counts partly, which shows the optimiser its way."""


class Run(NamedTuple):
    """Messages that are scored and taught in turn."""

    pool: Pool
    order: np.ndarray
    is_spam: np.ndarray
    labels: np.ndarray
    only_errors: bool
    unjudged: int
    """So many scores at the start are left out."""


class Trial(NamedTuple):
    pool: Pool
    labels: np.ndarray
    sets: dict
    """Of places in the pool, which begins with the lessons."""


def _read(raw, how=read):
    return (found := how(raw)).id, Features.of(found, HASH_KEY)


def _signs(labels):
    return np.array([1 if label == "spam" else -1 for label in labels])


def stream(corpus, length=None):
    labels, messages = zip(*mail.corpus(corpus)[:length], strict=True)
    return pool_of(list(map(_read, messages))), _signs(labels) > 0


def run_of(source, order=None, feedback="all", unjudged=0):
    pool, is_spam = source
    order = np.arange(len(is_spam)) if order is None else order
    teacher = Teacher("noisy" if feedback == "noisy" else "all")
    labels = _signs([teacher.report(spam, 0) for spam in is_spam[order].tolist()])
    return Run(pool, order, is_spam[order], labels, feedback == "errors", unjudged)


def runs():
    """Runs of one name are judged together."""
    full, commercial = stream("spamassassin"), stream("commercial")
    enron, dice = stream("enron", evasion.ENRON_USED_FOR_TUNING), np.random.default_rng(1)

    def drawn(source, length, unjudged=0):
        return run_of(source, dice.permutation(len(source[1]))[:length], unjudged=unjudged)

    thinned = [np.flatnonzero(dice.random(len(full[1])) > 0.05) for _ in range(2)]
    return {
        "spamassassin": [run_of(full)],
        "wrong labels": [run_of(full, feedback="noisy")],
        "only errors": [run_of(full, feedback="errors")],
        "only errors, thinned": [run_of(full, order, "errors") for order in thinned],
        "commercial": [run_of(commercial)],
        "commercial, shuffled": [drawn(commercial, None) for _ in range(2)],
        "early enron": [run_of(enron)],
        "first hundred": [drawn(each, 120, 20) for each in 6 * (full, commercial, enron)],
        "first thousand": [drawn(enron, 1000, 100) for _ in range(3)],
    }


def trial(corpus):
    given = evasion.trial(corpus)
    spams = given.spams | {f"stolen account, {name}": each for name, each in given.stolen.items()}
    chosen = {"ham": given.hams} | {name: spams[name] for name in FLOORS}
    chosen |= {name: hams[:75] for name, hams in given.awkward_hams.items() if name in AWKWARD_HAM}
    if corpus == "spamassassin":
        chosen["of a kind not met"] = [raw for _, raw in mail.corpus("wanted-open")]
    messages, sets = [_read(raw) for _, raw in given.lessons], {}
    for name, each in chosen.items():
        sets[name] = len(messages) + np.arange(len(each))
        messages += [_read(raw, read_here if "PDF" in name else read) for raw in each]
    return Trial(pool_of(messages), _signs([label for label, _ in given.lessons]), sets)


def read_all(processes):
    """The runs and the trials."""
    with ProcessPoolExecutor(processes) as readers:
        all_runs, trials = readers.submit(runs), readers.map(trial, TRIALS)
        return all_runs.result(), list(trials)


def scores_of(given, fitted, without=()):
    """Of the spam and of the ham."""
    scores = [
        Model(run.pool, fitted, without).run(run.order, run.labels, run.only_errors)[run.unjudged :]
        for run in given
    ]
    is_spam = np.concatenate([run.is_spam[run.unjudged :] for run in given])
    return np.concatenate(scores)[is_spam], np.concatenate(scores)[~is_spam]


def percent_over(scores, threshold):
    return 50 + 50 * float(np.tanh((scores - threshold) / _BLUR).mean())


def percents_in(given, fitted, without=()):
    """Of each set, over the threshold that loses 0.5% of the ham. New ham goes by the default."""
    model = Model(given.pool, fitted, without)
    model.run(np.arange(len(given.labels)), given.labels)
    scores = {name: model.run(places) for name, places in given.sets.items()}
    model.run(padded := given.sets["text around"], np.ones_like(padded))
    scores["once padded spam is taught"] = model.run(given.sets["ham"][:500])
    threshold = threshold_for(scores.pop("ham"), evasion.HAM_LOSS_PERCENT)
    thresholds = dict.fromkeys(scores, threshold) | {"of a kind not met": TAGGED}
    return {name: percent_over(each, thresholds[name]) for name, each in scores.items()}


def _past(amount, softness):
    """About 0 below 0, and the amount itself above."""
    return softness * float(np.logaddexp(0, amount / softness))


def costs(all_runs, trials, fitted):
    found = {"ranking": 0.0, "tagging": 0.0, "disguises": 0.0, "awkward ham": 0.0}
    for name, given in all_runs.items():
        spam, ham = scores_of(given, fitted)
        excess = np.log(one_minus_roca(spam, ham) / BARS[name])
        found["ranking"] += 0.4 * excess + 4 * _past(excess + 0.03, 0.02)
        mistakes = 100 - percent_over(spam, TAGGED) + USUALLY * percent_over(ham, TAGGED)
        found["tagging"] += TAGGING.get(name, 0) * mistakes / 100
        found["tagging"] += REJECTING * percent_over(ham, log_odds(0.99))
        if name == "spamassassin":
            settled = ham[np.count_nonzero(~given[0].is_spam[:_SETTLED]) :]
            found["tagging"] += 8 * _past(percent_over(settled, TAGGED) - MOST_HAM_TAGGED, 0.01)
    for column, given in enumerate(trials):
        percents = percents_in(given, fitted)
        for name, floors in FLOORS.items():
            loss = floors[column] - percents[name]
            found["disguises"] += 0.001 * loss + 0.03 * _past(loss - 1, 0.7) + _past(loss - 3, 0.1)
        found["awkward ham"] += 0.002 * sum(
            percents[name] * AWKWARD_HAM.get(name, 0) for name in percents
        )
    return found
