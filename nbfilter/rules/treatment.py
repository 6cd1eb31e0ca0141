"""How a recipient wants a message treated: by which thresholds, and whether a rule decides.

Plain functions of values, with no I/O. They do not fail.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from nbfilter.classifier.features import Counts
from nbfilter.classifier.scoring.reputation import Acquaintance
from nbfilter.classifier.scoring.verdict import (
    MIN_LESSONS_TO_REJECT,
    Overruling,
    Part,
    Verdict,
    probability,
)
from nbfilter.mail.sender.authentication import Authentication
from nbfilter.mail.sender.author import Sender
from nbfilter.rules import names
from nbfilter.rules.rule import Rule, Thresholds
from nbfilter.settings.schema import Settings

BY_CORRESPONDENTS = ("wrote_to_sender", "wrote_to_company", "own_letter", "like_correspondent")
"""The parts of a score that the recipient's own letters bring. An explanation always names them."""

_OVERRULED_SCORE = 100.0
"""Beyond every threshold, for those who read our score and not our verdict."""
_NEVER_REJECTED = ("postmaster", "abuse")  # RFC 5321 section 4.5.1, and RFC 2142
_MAX_LAYERS = 3
_SRS = re.compile(
    # The first forwarder's form, a later one's, and that of Microsoft 365.
    r"(?:srs0[=+-]|srs1[=+-][^=]++=[^=]++=[=+-]|[^=+]*+\+srs=)"
    r"[^=]++=[^=]++=(?P<domain>[^=]++)=(?P<local>.+)"
)
_BATV = [
    re.compile(r"prvs=[0-9a-z]{4}[0-9a-f]{5,6}=(?P<local>.+)"),
    re.compile(r"prvs=(?P<local>.+)[=/][0-9]{4}[0-9a-f]{6}"),  # the older order
    re.compile(r"(?:prvs|msprvs1)=[^=]++=(?P<local>.+)"),
    re.compile(r"btv1==[^=]++==(?P<local>.+)"),
]


def _unwrapped(address: str) -> str | None:
    local, _, domain = address.rpartition("@")
    if found := _SRS.fullmatch(local):
        return f"{found['local']}@{found['domain']}"
    found = next(filter(None, (form.fullmatch(local) for form in _BATV)), None)
    return f"{found['local']}@{domain}" if found else None


def original_senders(address: str) -> list[str]:
    """What a normal address was before SRS and BATV, the latest first. Mostly there are none.

    Anyone can write such an address, and we cannot check its signature. So no allow rule uses this.
    """
    found: list[str] = []
    while len(found) < _MAX_LAYERS and "=" in address and (earlier := _unwrapped(address)):
        found.append(address := earlier)
    return found


@lru_cache(maxsize=256)
def _names(normal_address: str) -> frozenset[str]:
    return frozenset([*names.covering(normal_address), *names.patterns_matching(normal_address)])


class Author(NamedTuple):
    """Who a message claims to be from."""

    header_names: Collection[str] = ()
    """The names that cover its From address."""
    envelope_names: Collection[str] = ()
    """Those that cover its envelope sender."""
    authentication: Authentication = "unknown"
    hidden_names: Collection[str] = ()
    """Those that cover further From addresses, and the senders behind SRS and BATV."""
    has_company: bool = False
    """Whether From has further addresses."""

    @classmethod
    def of(cls, sender: Sender, envelope_sender: str) -> "Author":
        header, envelope = names.normal(sender.address), names.normal(envelope_sender)
        hidden = [*sender.co_authors, *original_senders(envelope), *original_senders(header)]
        return cls(
            _names(header),
            _names(envelope),
            sender.authentication,
            {name for address in hidden for name in _names(names.normal(address))},
            bool(sender.co_authors),
        )

    @property
    def all_names(self) -> list[str]:
        return list({*self.header_names, *self.envelope_names, *self.hidden_names})

    def is_named_by(self, rule: Rule) -> bool:
        return (
            rule.sender in self.header_names
            or (rule.sender in self.envelope_names and not rule.needs_verifying)
            or (rule.sender in self.hidden_names and rule.action == "block")
        )


class Recipient(NamedTuple):
    names: Sequence[str]
    """Those that cover the recipient, the most specific first and the site last."""
    wrote_first: bool = False
    """Whether the message answers one that they sent, and its author is their correspondent."""
    is_notified: bool = False
    """Whether it is a notice about one that they sent, with no pitch of its own."""
    acquaintance: Acquaintance = None
    """What else their correspondents say about it, for the scorer to weigh."""


class RulesAndThresholds(NamedTuple):
    """Those that may bear on one message, by whom they are for."""

    rules: Mapping[str, Sequence[Rule]]
    thresholds: Mapping[str, Thresholds]


class Treatment(NamedTuple):
    """How one recipient wants one message to be treated."""

    spam_at: float
    reject_at: float | None
    overruling: Overruling | None = None
    rule: Rule | None = None
    """The rule that overrules, if one does."""
    unapplied_rule: Rule | None = None
    """An allow rule that would have held, had the sender been verified."""
    unfiltered_for: str = ""
    """The user or domain for whom filtering is off, if it is."""
    acquaintance: Acquaintance = None

    def applied_to(self, settings: Settings) -> Settings:
        if (self.spam_at, self.reject_at) == (settings.spam_at, settings.reject_at):
            return settings
        return replace(settings, spam_at=self.spam_at, reject_at=self.reject_at)

    def verdict_from(self, verdict: Verdict) -> Verdict:
        """The recipient's verdict, given the model's by the same thresholds.

        If that is overruled its parts stay, and one more takes the score to where the verdict is.
        """
        if not self.overruling:
            return verdict
        if self.overruling == "blocked":
            score = max(verdict.score, _OVERRULED_SCORE)
        else:
            score = min(verdict.score, -_OVERRULED_SCORE)
        return Verdict(
            "spam" if self.overruling == "blocked" else "ham",
            probability(score),
            score,
            verdict.evidence,
            self.overruling,
            (*verdict.parts, Part(self.overruling, score - verdict.score)),
            verdict.clues,
        )

    def rejects(self, verdict: Verdict, site: Counts) -> bool:
        if self.reject_at is None:
            return False
        if self.overruling:
            return self.overruling == "blocked"
        return (
            verdict.verdict == "spam"
            and verdict.taught_probability >= self.reject_at
            and min(site.ham, site.spam) >= MIN_LESSONS_TO_REJECT
        )


def _matching_rules(
    author: Author, recipient: Recipient, rules_and_thresholds: RulesAndThresholds
) -> list[Rule]:
    """In order of precedence: by recipient, then by sender, and at a tie blocking comes first.

    With several addresses in From, all blocks come first: an allowed one must excuse no other.
    """
    matching = [
        rule
        for who in recipient.names
        if who in rules_and_thresholds.rules
        for rule in sorted(
            rules_and_thresholds.rules[who],
            key=lambda rule: (names.breadth(rule.sender), rule.action == "allow"),
        )
        if author.is_named_by(rule)
    ]
    if author.has_company:
        matching.sort(key=lambda rule: rule.action == "allow")
    return matching


def treatment_for(
    author: Author,
    recipient: Recipient,
    rules_and_thresholds: RulesAndThresholds,
    settings: Settings,
) -> Treatment:
    """Combine the thresholds, rules and correspondents of one recipient for one message."""
    spam_at, reject_at, mode, mode_for = settings.spam_at, settings.reject_at, "filter", ""
    for who in reversed(recipient.names):  # the most specific has the last word
        if layer := rules_and_thresholds.thresholds.get(who):
            spam_at, reject_at = layer.spam_at or spam_at, layer.reject_at or reject_at
            if layer.mode:
                mode, mode_for = layer.mode, who
    local_part = recipient.names[0].partition("@")[0].partition("+")[0]
    if mode != "filter" or local_part in _NEVER_REJECTED:
        reject_at = None
    if mode == "off":
        return Treatment(spam_at, reject_at, "unfiltered", unfiltered_for=mode_for)
    unapplied = None
    for rule in _matching_rules(author, recipient, rules_and_thresholds):
        if rule.needs_verifying and author.authentication != "verified":
            unapplied = unapplied or rule
        else:
            overruling: Overruling = "allowed" if rule.action == "allow" else "blocked"
            return Treatment(spam_at, reject_at, overruling, rule, unapplied)
    if recipient.wrote_first and author.authentication != "failed":
        return Treatment(spam_at, reject_at, "correspondent")
    if recipient.is_notified:
        return Treatment(spam_at, reject_at, "notice")
    return Treatment(
        spam_at, reject_at, unapplied_rule=unapplied, acquaintance=recipient.acquaintance
    )
