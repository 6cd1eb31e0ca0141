"""Say why a message got its verdict: in a sentence, in parts and in clues. No I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from nbfilter.admin.explanation.meanings import PARTS, SIGNS, meaning_of
from nbfilter.admin.scope import WITHHELD
from nbfilter.admin.users import UserReport
from nbfilter.classifier.scoring.clues import LINK_PREFIX
from nbfilter.classifier.scoring.verdict import Evidence, Part, probability
from nbfilter.mail.features.groups import UNSEEN_PREFIX
from nbfilter.rules.rule import NOT_APPLIED, Rule, Thresholds
from nbfilter.rules.treatment import BY_CORRESPONDENTS
from nbfilter.store.recent.entries import Entry

_PARTS_NAMED, _WORDS_NAMED = 2, 3
_SHARE_WORTH_NAMING = 0.25
"""A part is named only if it has this share of the strongest part's weight."""
_FIXED_SENTENCES = {
    "unavailable": "This message was not judged, because the filter was out of order when it came.",
    "over_limit": "This message was not judged, because it was too large for the filter to hold.",
    "next_hop": "The mail server behind the filter did not take this message for these recipients.",
    "gtube": "This message counts as spam because it holds GTUBE, a string for testing filters.",
    "correspondent": "This message was let through because it answers one that the recipient "
    "sent to its author.",
    "notice": "This message was let through because it is a bounce or an automatic reply about "
    "one that the recipient sent.",
    "unfiltered": "This message was let through because filtering is turned off for its recipient.",
}


class Clue(NamedTuple):
    kind: Literal["word", "link", "sign"]
    text: str
    weight: float


class Causes(NamedTuple):
    """What bore on a verdict, and is not in its entry."""

    report: UserReport | None = None
    """An earlier report, without which the verdict would have been another."""
    is_report_a_recipients: bool = False
    tagging: Thresholds | None = None
    """Those whose spam_at the verdict went by, if they are still set."""
    rejecting: Thresholds | None = None
    """Those that had it rejected, where the site's would not have."""


_NO_CAUSES = Causes()


class Explanation(NamedTuple):
    entry: Entry
    """What is explained."""
    sentence: str
    """Fit to be passed on to the user."""
    score: float
    threshold: float
    parts: list[Part]
    """The parts add up to the score. Release 1.0 kept none."""
    clues: list[Clue]
    features: list[Evidence]
    rule: Rule | None
    """The rule that decided, if one did."""
    notes: list[str]
    """Sentences about what else mattered, and about allow rules that did not apply."""
    report: UserReport | None
    """The report that decided, if one did and has not been undone."""
    thresholds: Thresholds | None
    """The user's or domain's thresholds that decided, if they did and are still set."""

    def clues_of(self, kind: str) -> list[Clue]:
        return [clue for clue in self.clues if clue.kind == kind]

    def as_json(self) -> dict[str, object]:
        return {
            "sentence": self.sentence,
            "threshold": self.threshold,
            "rule": self.rule and self.rule.as_json(),
            "deciding_report": self.report and self.report.as_json(),
            "deciding_thresholds": self.thresholds and self.thresholds.as_json(),
            "notes": self.notes,
            "parts": [part._asdict() | {"meaning": name_of(part)} for part in self.parts],
            "clues": [clue._asdict() for clue in self.clues],
            "evidence": [
                item._asdict() | {"meaning": meaning_of(item.feature)} for item in self.features
            ],
        }


def name_of(part: Part) -> str:
    return PARTS.get(part.name, part.name)


def scope_of(rule: Rule) -> str:
    return rule.who or "the whole site"


def _clue(item: Evidence) -> Clue | None:
    feature, weight, link_prefix = item.feature, item.weight, LINK_PREFIX.decode()
    if feature in SIGNS:
        return Clue("sign", SIGNS[feature], weight)
    if feature.startswith(link_prefix):
        return Clue("link", feature.removeprefix(link_prefix), weight)
    if feature.startswith(UNSEEN_PREFIX):
        return Clue("word", f"{feature.removeprefix(UNSEEN_PREFIX)} (hidden)", weight)
    return None if ":" in feature else Clue("word", feature, weight)


def _listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _strongest_parts(parts: Sequence[Part], clues: Sequence[Clue], direction: int) -> str:
    """The parts that pull most in the `direction`, which is 1 for spam and -1 for ham."""
    pulling = sorted(parts, key=lambda part: part.weight * direction, reverse=True)[:_PARTS_NAMED]
    words = [f"“{c.text}”" for c in clues if c.kind == "word" and c.weight * direction > 0]
    examples = f" (such as {_listed(words[:_WORDS_NAMED])})" if words else ""
    least = max(pulling[0].weight * direction * _SHARE_WORTH_NAMING, 0) if pulling else 0
    named = [
        name_of(part) + (examples if part.name == "text" else "")
        for part in pulling
        if part.weight * direction > least
    ]
    return ", and of ".join(named)


def _by_the_model(entry: Entry, clues: Sequence[Clue]) -> str:
    if entry.verdict == "untrained":
        return "This message was let through because the filter had not yet learned enough."
    causes = _strongest_parts(entry.parts, clues, -1 if entry.verdict == "ham" else 1)
    mainly = f", mainly because of {causes}" if causes else ""
    if entry.verdict == "ham":
        return f"This message was not taken for spam{mainly}."
    if entry.verdict == "unsure":
        return f"This message looked a little like spam{mainly}, but not enough to count as spam."
    signs = [clue.text for clue in clues if clue.kind == "sign" and clue.weight > 0]
    first_sign = f"; it has {signs[0]}" if signs else ""
    return f"This message was taken for spam{mainly}{first_sign}."


def _outcome(entry: Entry) -> str:
    return "was taken for spam" if entry.verdict == "spam" else "was not taken for spam"


def _by_a_report(entry: Entry, causes: Causes) -> str | None:
    """As a clause."""
    if entry.reason == "user_report":
        who, label = "its recipient", reported_as(entry.parts, entry.verdict)
    elif causes.report:
        recipient = "its recipient" if len(entry.recipients) == 1 else "one of its recipients"
        who = recipient if causes.is_report_a_recipients else "another user"
        if causes.report.site == "domain" and not causes.is_report_a_recipients:
            who = "another user of the same domain"
        label = causes.report.label
    else:
        return None
    reported = "spam" if label == "spam" else "good mail"
    return f"{who} had reported it, or one much like it, as {reported}"


def _by_a_threshold(entry: Entry, usual_threshold: float, causes: Causes) -> str | None:
    """As a clause, if the site's threshold would have given the opposite verdict."""
    is_scored = entry.reason in ("model", "user_report") and entry.verdict != "untrained"
    is_spam = entry.verdict == "spam"
    if not is_scored or entry.threshold in (None, usual_threshold):
        return None
    if is_spam == (entry.score >= usual_threshold):
        return None
    theirs, sites = (f"{probability(each or 0):.9g}" for each in (entry.threshold, usual_threshold))
    kind = "stricter" if is_spam else "more lenient"
    if causes.tagging:
        return (
            f"{causes.tagging.who} has a {kind} threshold than the site: "
            f"spam starts at a probability of {theirs} instead of {sites}"
        )
    return (
        f"a {kind} threshold held for it when it came: "
        f"spam started at a probability of {theirs}, and the site's threshold is now {sites}"
    )


def _sentence(entry: Entry, clues: Sequence[Clue], clauses: Sequence[str]) -> str:
    if rule := entry.rule:
        outcome = "was let through" if rule.action == "allow" else "counts as spam"
        order = f"a rule for {scope_of(rule)} {rule.action}s mail from {rule.sender}"
        return f"This message {outcome} because {order}."
    if entry.verdict == "unscored":  # release 1.0 kept no reason
        return _FIXED_SENTENCES.get(entry.reason, _FIXED_SENTENCES["unavailable"])
    if entry.reason == WITHHELD:
        return f"This message {_outcome(entry)}, for a reason that only the operator can see."
    if cause := ", and because ".join(clauses):
        if entry.verdict == "unsure" and entry.reason == "user_report":
            return (
                f"This message was a close call, and {_outcome(entry)}. It mattered that {cause}."
            )
        return f"This message {_outcome(entry)} because {cause}."
    return _FIXED_SENTENCES.get(entry.reason) or _by_the_model(entry, clues)


def reported_as(parts: Sequence[Part], verdict: str) -> Literal["spam", "ham"]:
    """The label of the user's own reports that changed a verdict."""
    pull = next((part.weight for part in parts if part.name == "user_reports"), 0)
    return "spam" if pull > 0 or verdict == "spam" else "ham"


def _notes(entry: Entry, causes: Causes, sentence: str) -> list[str]:
    notes = [
        f"{'Against it' if part.weight > 0 else 'In its favour'} was {name_of(part)}."
        for part in entry.parts
        if part.name in BY_CORRESPONDENTS and name_of(part) not in sentence
    ]
    if entry.login:
        notes.append(f"It is outgoing mail, for which {entry.login} had logged in.")
    if entry.unapplied_rule:
        notes.append(f"There is a rule: {entry.unapplied_rule}{NOT_APPLIED}.")
    if causes.rejecting:
        notes.append(
            f"It was rejected, and not just tagged, because {causes.rejecting.who} has a threshold "
            f"that rejects from a probability of {causes.rejecting.reject_at}."
        )
    return notes


def explain(entry: Entry, usual_threshold: float, causes: Causes = _NO_CAUSES) -> Explanation:
    clues = list(filter(None, map(_clue, entry.clues or entry.evidence)))
    by_threshold = _by_a_threshold(entry, usual_threshold, causes)
    clauses = list(filter(None, [_by_a_report(entry, causes), by_threshold]))
    sentence = _sentence(entry, clues, clauses)
    return Explanation(
        entry,
        sentence,
        entry.score,
        usual_threshold if entry.threshold is None else entry.threshold,
        list(entry.parts),
        clues,
        list(entry.evidence),
        entry.rule,
        _notes(entry, causes, sentence),
        causes.report,
        causes.tagging if by_threshold else causes.rejecting,
    )
