"""From counts to a verdict, with the evidence for it. No I/O, and it does not fail.

This is the model's verdict. Rules come after it, in engine/gate/verdict.py.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from nbfilter.classifier.features import HAM, SPAM, Counts, Features
from nbfilter.classifier.scoring import personal, textbook, weighted
from nbfilter.classifier.scoring.clues import choose_clues
from nbfilter.classifier.scoring.constants import FITTED, Constants
from nbfilter.classifier.scoring.reputation import MIN_LESSONS as MIN_LESSONS
from nbfilter.classifier.scoring.reputation import MIN_LESSONS_TO_REJECT as MIN_LESSONS_TO_REJECT
from nbfilter.classifier.scoring.reputation import Acquaintance
from nbfilter.classifier.scoring.score import Score
from nbfilter.classifier.scoring.standing import UNTAUGHT_PARTS
from nbfilter.mail.reading import Mail
from nbfilter.settings.schema import Settings

EVIDENCE_SHOWN = 12
GTUBE_SCORE = 1000.0

Name = Literal["ham", "unsure", "spam", "untrained", "unscored"]
Overruling = Literal["allowed", "blocked", "correspondent", "notice", "unfiltered"]
Reason = Literal["model", "user_report", "gtube", "unavailable"] | Overruling


class Evidence(NamedTuple):
    """One feature's part in a score."""

    feature: str
    weight: float
    """What it adds to the log-odds of spam."""
    spam: int
    """Spam lessons that had it."""
    ham: int


class Part(NamedTuple):
    """What one aspect of a message adds to its score."""

    name: str
    weight: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the model makes of a message."""

    verdict: Name
    probability: float
    """Of spam."""
    score: float
    """The log-odds of spam."""
    evidence: tuple[Evidence, ...] = ()
    """The strongest features first."""
    reason: Reason = "model"
    """What decided."""
    parts: tuple[Part, ...] = ()
    """A handful, which add up to the score."""
    clues: tuple[Evidence, ...] = field(default=(), repr=False, compare=False)
    """The words, links and tricks that say most to a person."""

    @property
    def is_overruled(self) -> bool:
        """Whether a rule has set the verdict and the score, in the model's place."""
        return self.reason in get_args(Overruling)

    @property
    def taught_probability(self) -> float:
        """Without the starting weights of forgery, which must not get a message rejected."""
        untaught = [part.weight for part in self.parts if part.name in UNTAUGHT_PARTS]
        return probability(self.score - sum(untaught)) if untaught else self.probability


UNSCORED = Verdict("unscored", 0.5, 0.0, reason="unavailable")
GTUBE_VERDICT = Verdict(
    "spam",
    1.0,
    GTUBE_SCORE,
    (Evidence("GTUBE", GTUBE_SCORE, 0, 0),),
    "gtube",
    (Part("gtube", GTUBE_SCORE),),
)


def log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


def probability(score: float) -> float:
    return 1 / (1 + math.exp(-max(score, -700)))


def _evidence(mail: Mail, score: Score, counts: Counts, chosen: list[int]) -> tuple[Evidence, ...]:
    places = np.array(chosen, np.intp)
    rows = chosen, score.weights.take(places).tolist(), counts.cells.take(places, 0).tolist()
    return tuple(
        [
            Evidence(mail.feature_texts[index].decode(), weight, cell[SPAM], cell[HAM])
            for index, weight, cell in zip(*rows, strict=True)
        ]
    )


def _strongest(score: Score) -> list[int]:
    sizes = np.abs(score.weights)
    order: list[int] = sizes.argsort()[::-1][:EVIDENCE_SHOWN].tolist()
    return [index for index in order if sizes.item(index)]


def score_of(
    features: Features,
    counts: Counts,
    settings: Settings,
    acquaintance: Acquaintance = None,
    constants: Constants = FITTED,
) -> Score:
    if settings.scorer == "textbook":
        return textbook.score(features, counts)
    return weighted.analyse(features, counts, acquaintance, constants).score


def has_effect(verdict: Verdict) -> bool:
    """Whether its score means anything. If not, others' programs are told 0."""
    return verdict.verdict not in ("untrained", "unscored")


def is_trained(counts: Counts) -> bool:
    return min(counts.ham, counts.spam) >= MIN_LESSONS


def decide(
    mail: Mail,
    features: Features,
    site: Counts,
    own: Counts | None,
    settings: Settings,
    acquaintance: Acquaintance = None,
    constants: Constants = FITTED,
) -> Verdict:
    """The verdict of the site's model, or of that and one user's `own`."""
    if own is None:
        score = score_of(features, site, settings, acquaintance, constants)
        return verdict_of(mail, score, site, settings)
    both = personal.together(site, own, not_added=features.spans.document_words)
    analysis = weighted.analyse(features, both, acquaintance, constants)
    score = textbook.score(features, both) if settings.scorer == "textbook" else analysis.score
    pull = personal.pull_of(features, analysis, both, own)
    verdict = verdict_of(mail, personal.pulled(score, pull), both, settings)
    if verdict.verdict == "untrained":
        # Such a model's score means little, but a copy of what the user junked is plain to see.
        is_copy = pull.strength >= 1 / 2
        if is_copy and verdict.probability >= settings.spam_at:
            return replace(verdict, verdict="spam", reason="user_report")
        return verdict
    if verdict.reason == "model" and verdict.verdict != _name_for(score.total, settings):
        return replace(verdict, reason="user_report")
    return verdict


def _name_for(score: float, settings: Settings) -> Name:
    chance = probability(score)
    if chance >= settings.spam_at:
        return "spam"
    return "unsure" if chance > settings.unsure_at else "ham"


def verdict_of(mail: Mail, score: Score, counts: Counts, settings: Settings) -> Verdict:
    if mail.gtube:
        return GTUBE_VERDICT
    total, evidence, clues = score.total, [], []
    if mail.feature_texts:  # a message that is known only by its id has none
        evidence, clues = _strongest(score), choose_clues(mail, score.weights)
    return Verdict(
        _name_for(total, settings) if is_trained(counts) else "untrained",
        probability(total),
        total,
        _evidence(mail, score, counts, evidence),
        "model",
        tuple([Part(name, weight) for name, weight in score.parts.items() if weight]),
        _evidence(mail, score, counts, clues),
    )
