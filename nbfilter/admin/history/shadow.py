"""Compare our verdicts in shadow mode with another filter's, and with what people reported.

It rests on the history, so it reaches as far back as that does. Raises StoreUnavailable.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from nbfilter.admin.history.overview import majority
from nbfilter.classifier.lessons.lesson import Label, in_force
from nbfilter.engine.services import Services
from nbfilter.errors import BadInput
from nbfilter.store import SITE
from nbfilter.store.recent.entries import Copy
from nbfilter.store.store import Store

Case = Literal["both", "only_nbfilter", "only_other", "neither"]
"""Who called a message spam."""
Winner = Literal["nbfilter", "other"]

DISAGREEMENTS_LISTED = 100
WHO_WAS_RIGHT = (*get_args(Winner), "unknown")
_CASE_OF: dict[tuple[bool, bool], Case] = {
    (True, True): "both",
    (True, False): "only_nbfilter",
    (False, True): "only_other",
    (False, False): "neither",
}


@dataclass(slots=True)
class CaseCounts:
    messages: int = 0
    reported_spam: int = 0
    reported_ham: int = 0


@dataclass(frozen=True, slots=True)
class Disagreement:
    id: str
    time: int
    sender: str
    recipients: list[str]
    subject: str
    verdict: str
    score: float
    other: str
    reported: Label | None
    proved_right: Winner | None
    copy: str
    """The place of the copy whose verdicts were compared."""


@dataclass(slots=True)
class Comparison:
    shadow: bool
    """Whether shadow mode is on now."""
    since: int | None = None
    """When the oldest of the messages came."""
    messages: int = 0
    not_compared: int = 0
    """Further messages, which were untrained or unscored."""
    other_silent: int = 0
    """Messages without any header of the other filter. They count as its ham."""
    called_spam_by: dict[Case, CaseCounts] = field(
        default_factory=lambda: {case: CaseCounts() for case in get_args(Case)}
    )
    proved_right: dict[Winner, int] = field(default_factory=lambda: {"nbfilter": 0, "other": 0})
    disagreements: list[Disagreement] = field(default_factory=list)
    """The newest first."""
    total: int = 0
    """How many disagreements there are of the kind that was asked for, on all pages."""

    def add(self, copy: Copy, reported: Label | None) -> None:
        position, entry = copy
        ours_is_spam, theirs_is_spam = entry.verdict == "spam", entry.other == "spam"
        counts = self.called_spam_by[_CASE_OF[ours_is_spam, theirs_is_spam]]
        self.messages += 1
        self.since = min(entry.time, self.since or entry.time)
        self.other_silent += entry.other == "silent"
        counts.messages += 1
        counts.reported_spam += reported == "spam"
        counts.reported_ham += reported == "ham"
        if ours_is_spam == theirs_is_spam:
            return
        winner: Winner | None = None
        if reported:
            winner = "nbfilter" if ours_is_spam == (reported == "spam") else "other"
            self.proved_right[winner] += 1
        self.disagreements.append(
            Disagreement(
                entry.id,
                entry.time,
                entry.sender,
                entry.recipients,
                entry.subject,
                entry.verdict,
                entry.score,
                "spam" if theirs_is_spam else "ham",
                reported,
                winner,
                str(position),
            )
        )


async def _labels(store: Store, model: str, ids: Sequence[str]) -> dict[str, Label]:
    taught = await store.labels(model, ids)
    return {id_: lesson.label for id_, each in taught.items() if (lesson := in_force(each))}


async def _reported(services: Services, recipients: dict[str, set[str]]) -> dict[str, Label]:
    """The site's label for each id, or else that of most recipients.

    The site doubts a lone report against a sure verdict, and yet those show our worst mistakes.
    """
    store = services.store
    labels = await _labels(store, SITE, list(recipients))
    users, ids_of = set(await store.users()), defaultdict(list)
    for mail_id in recipients.keys() - labels.keys():
        for model in users.intersection(map(services.model_of, recipients[mail_id])):
            ids_of[model].append(mail_id)
    votes: dict[str, list[Label]] = defaultdict(list)
    for model, ids in ids_of.items():
        for mail_id, label in (await _labels(store, model, ids)).items():
            votes[mail_id].append(label)
    return labels | {id_: agreed for id_, given in votes.items() if (agreed := majority(given))}


async def compare(services: Services, listed: int, skip: int, right: str) -> Comparison:
    """A message counts once, with its first verdict: a later one may know of the report.

    With `right`, one of WHO_WAS_RIGHT, only those disagreements are listed. Raises BadInput.
    """
    if right and right not in WHO_WAS_RIGHT:
        raise BadInput(f"right must be one of {', '.join(WHO_WAS_RIGHT)}")
    settings = services.settings()
    await services.store.open()
    await services.recent.flush_if_possible(settings)
    first: dict[str, Copy] = {}
    recipients: dict[str, set[str]] = defaultdict(set)
    async for copy in services.store.history.copies(settings):
        if (entry := copy.entry).other:
            first[entry.id] = copy
            recipients[entry.id].update(entry.recipients)
    labels, comparison = await _reported(services, recipients), Comparison(settings.shadow)
    for copy in sorted(first.values(), key=lambda copy: copy.position, reverse=True):
        if copy.entry.verdict in ("untrained", "unscored"):
            comparison.not_compared += 1
        else:
            comparison.add(copy, labels.get(copy.entry.id))
    wanted = [
        each for each in comparison.disagreements if right in ("", each.proved_right or "unknown")
    ]
    comparison.total, comparison.disagreements = len(wanted), wanted[skip : skip + listed]
    return comparison


def advice(comparison: Comparison) -> str | None:
    """What to do, if the comparison cannot mean much yet."""
    if comparison.not_compared and not comparison.messages:
        return "No message has had a verdict yet. Train the model first."
    if not comparison.messages:
        if comparison.shadow:
            return "The history has no mail from shadow mode yet. It needs a history_size above 0."
        return "Shadow mode is off. To compare nbfilter with another filter, set shadow = true."
    if comparison.other_silent == comparison.messages:
        return "No message had another filter's headers. See that it runs before nbfilter."
    return None
