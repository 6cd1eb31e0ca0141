"""The objective for the pull of a user's reports: copies follow them, and other mail does not."""

import random
import re
from collections import defaultdict

import numpy as np

from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.lesson import OPERATOR
from nbfilter.classifier.lessons.table import Table
from nbfilter.classifier.memory import HASH_KEY
from nbfilter.classifier.scoring import personal, weighted
from nbfilter.mail.reading import read
from tests.support.messages import mail

WEIGHTS = {"copies": 10, "later issues": 2, "later spam": 1, "other ham": 10}
"""Of each kind's mean distance from the pull that is wanted."""
_CHANGED_LINES = 3


def _features(raw):
    return Features.of(read(raw), HASH_KEY)


def _taught(lessons, fitted):
    table = Table(fitted)
    for label, raw in lessons:
        table.revise((), OPERATOR, label, _features(raw))
    return table


def _copy(raw, dice):
    for _ in range(_CHANGED_LINES):
        raw = mail.near_copy(raw, dice)
    return raw


def _newsletters(hams):
    series = defaultdict(list)
    for raw in hams:
        if not re.search(rb"(?mi)^(list-id|in-reply-to):", raw):
            series[read(raw).sender.address].append(raw)
    return [issues for issues in series.values() if len(issues) > 3]


def cases(fitted):
    """By kind: what `pull_of` is given, and the strength that it should find."""
    mixed, dice = mail.shuffled("spamassassin"), random.Random(1)
    spams, hams = ([raw for label, raw in mixed[2000:] if label == k] for k in ("spam", "ham"))
    site, found = _taught(mixed[:2000], fitted), defaultdict(list)

    def add(kind, wanted, site, own, messages):
        for features in map(_features, messages):
            both = personal.together(site.peek(features), counts := own.peek(features))
            analysis = weighted.analyse(features, both, constants=fitted)
            found[kind].append((features, analysis, both, counts, wanted))

    for label, wanted, reported in ("spam", 1, hams[:60]), ("ham", -1, spams[:60]):
        for raw in reported:
            add("copies", wanted, site, _taught([(label, raw)], fitted), [_copy(raw, dice)])
    for issues in _newsletters(hams):
        own = _taught([("spam", raw) for raw in issues[:3]], fitted)
        add("later issues", 1, site, own, issues[3:8])
    for reports in (40, 400):
        own = _taught([("spam", raw) for raw in spams[:reports]], fitted)
        for model in site, own:  # the latter is a site that has only this user's lessons
            add("copies", 1, model, own, [_copy(raw, dice) for raw in spams[:20]])
            add("later spam", 1, model, own, spams[-50:])
            add("other ham", 0, model, own, dice.sample(hams, 100))
    own = _taught([("spam", raw) for raw in hams[:20]], fitted)
    add("other ham", 0, site, own, hams[-100:])
    return found


def costs(found, fitted):
    def distance(features, analysis, both, own, wanted):
        pull = personal.pull_of(features, analysis._replace(constants=fitted), both, own)
        return abs(pull.strength - wanted)

    return {kind: WEIGHTS[kind] * np.mean([distance(*c) for c in found[kind]]) for kind in WEIGHTS}
