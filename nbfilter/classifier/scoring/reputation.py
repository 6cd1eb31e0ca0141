"""What a model knows about a message's sender, and about those whom the sender resembles."""

import math
from typing import Literal, NamedTuple

from nbfilter.classifier.features import HAM, SPAM, Counts, Features

LESSONS_TO_BE_KNOWN = 2
"""One lesson may be a mistake."""
USUALLY = 9
"""The odds at which mail is tagged by default."""
TAGGED = math.log(USUALLY)
MIN_LESSONS = 10
"""Of each label, for any verdict but untrained."""
MIN_LESSONS_TO_REJECT = 200

Acquaintance = Literal["address", "domain", "notice", "look_alike"] | None
"""What the recipient's own letters say of a message: it is verified mail from an address or a
company that they wrote to, or a notice about such a letter, or its domain imitates theirs.
"""


class Reputation(NamedTuple):
    has_failed: bool
    """Our servers found that the sender is not who From says."""
    is_stranger: bool
    """No good mail from this address was taught."""
    is_good: bool
    """This address has several lessons, all of them ham, and has not failed."""
    is_like_known_domain: bool
    imitates_good_domain: bool
    """No good mail came from the domain, but from one that it can be misread as."""
    uses_known_name: bool
    is_reported: bool
    """Most lessons of this address are spam."""
    is_accepted: bool
    """Most are ham, and it has not failed."""
    is_domain_accepted: bool
    is_domain_reported: bool
    """Too much verified spam came from the domain for it to vouch for anyone."""
    is_honest_source: bool
    """Most lessons with its signs of forgery, from this address by this way, are ham."""

    @property
    def is_unproven(self) -> bool:
        return self.has_failed or self.is_stranger


def ignorance(lessons: int) -> float:
    """Of a kind of mail or feature. It is a half when half of MIN_LESSONS have had it."""
    return MIN_LESSONS / (MIN_LESSONS + 2 * lessons)


def ignorance_of_results(features: Features, counts: Counts) -> float:
    """Of mail for which our servers gave results, if they gave any for this message."""
    for cell in counts.cells[features.spans.authentication_tally].tolist():
        return ignorance(cell[HAM] + cell[SPAM])
    return 0


def domain_odds(features: Features, counts: Counts) -> float:
    """Of ham, for verified mail from the company's domain. A spam cancels nine hams."""
    for cell in counts.cells[features.spans.verified_domain].tolist():
        return float((cell[HAM] + 1) / (USUALLY * cell[SPAM] + 1))
    return 1


def reputation_of(features: Features, counts: Counts) -> Reputation:
    spans, cells = features.spans, counts.cells

    def lessons_of(group: slice) -> tuple[int, int]:
        """Ham and spam, of a group that has one feature at most."""
        if group.start == group.stop:
            return 0, 0
        return cells.item(group.start, HAM), cells.item(group.start, SPAM)

    def is_known(*groups: slice) -> bool:
        return any(
            ham >= LESSONS_TO_BE_KNOWN for each in groups for ham in cells[each, HAM].tolist()
        )

    ham, spam = lessons_of(spans.sender)
    domain_ham, domain_spam = lessons_of(spans.domain)
    source_ham, source_spam = lessons_of(spans.forgery_source)
    is_stranger = spans.sender.start < spans.sender.stop and not ham
    is_new_domain = is_stranger and not domain_ham
    has_failed = spans.failure.start < spans.failure.stop
    return Reputation(
        has_failed=has_failed,
        is_good=not has_failed and ham >= LESSONS_TO_BE_KNOWN and not spam,
        is_stranger=is_stranger,
        is_like_known_domain=is_new_domain and is_known(spans.likenesses, spans.domain_pieces),
        uses_known_name=is_new_domain and is_known(spans.name),
        imitates_good_domain=is_new_domain
        and sum([cell[HAM] - cell[SPAM] for cell in cells[spans.domain_readings].tolist()]) > 0,
        is_reported=spam > ham,
        is_accepted=not has_failed and ham > spam,
        is_domain_accepted=not has_failed and domain_ham > domain_spam,
        is_domain_reported=domain_odds(features, counts) < 1,
        is_honest_source=source_ham > source_spam,
    )
