"""Take each group and term away in turn, without fitting again, and print how the errors grow."""

import numpy as np

from fitting import objective
from nbfilter.classifier.scoring.constants import FITTED, Constants
from nbfilter.evaluation.online import one_minus_roca
from nbfilter.mail.features.groups import GROUPS

_ENDLESS = 1000.0


def _all(ending, value):
    return {name: value for name in Constants._fields if name.endswith(ending)}


TERMS = {
    "plain terms": _all("_plain", 0.0) | {"plain_share": 0.0},
    "weighted terms": _all("_weighted", 0.0),
    "balance": {"balance_power": 0.0},
    "discount when common": {"common_discount": 0.0},
    "damping": {"damping": 1.0},
    "bounds for ham": _all("_bound", _ENDLESS),
    "worths": _all("_worth", 1.0),
    "passage": {"passage_gain": 0.0, "context_share": 0.0, "passage_weight": 0.0},
    "passage: context": {"context_share": 0.0},
    "passage: price of chances": {"price_of_chances": 0.0},
    "passage: its own lesson": {"passage_weight": 0.0},
    "lessons: surprise": {"margin": _ENDLESS},
    "lessons: own opinion": {"own_share": 0.0, "total_share": 2 * FITTED.total_share},
    "lessons: length": {"length_power": 0.0},
}


def _errors(runs, trials, fitted=FITTED, without=()):
    """The geometric mean of the runs' (1-ROCA)%, and the mean percentage of disguises missed."""
    ranking = [one_minus_roca(*objective.scores_of(run, fitted, without)) for run in runs.values()]
    percents = [objective.percents_in(trial, fitted, without) for trial in trials]
    missed = [100 - each[name] for each in percents for name in objective.FLOORS]
    return np.array([np.exp(np.log(ranking).mean()), np.mean(missed)])


def report(runs, trials):
    usual, sizes = _errors(runs, trials), np.diff(runs["spamassassin"][0].pool.edges).mean(axis=0)
    print("Without | % more misranked | % more disguises missed | features a message")

    def row(name, *more, **change):
        growth = 100 * (_errors(runs, trials, **change) / usual - 1)
        print(name, *(f"{each:.0f}" for each in (*growth, *more)), sep=" | ", flush=True)

    for (name, group), size in zip(GROUPS._asdict().items(), sizes, strict=True):
        if group.section and size:
            row(name, size, without=[name])
    for name, change in TERMS.items():
        row(name, fitted=FITTED._replace(**change))


if __name__ == "__main__":
    report(*objective.read_all(None))
