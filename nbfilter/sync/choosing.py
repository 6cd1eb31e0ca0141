"""Choose which messages the site should have lessons from. No I/O.

What a person did with a message gives it a label, or none. The choice among those depends only on
what the mailboxes hold and what was taught before, so a second run makes the same one. As new mail
comes, it takes the place of the oldest.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, get_args

from nbfilter.classifier.lessons.lesson import Label
from nbfilter.sources.mailboxes.mailbox import MailboxEntry
from nbfilter.sync.account import Account, Sighting

_KEPT_DAYS = 3
"""Spam that was opened by mistake is mostly gone by then, even over a weekend."""
DAY_SECONDS = 86400
TEACHING_ROLES = ("inbox", "filed", "junk")

DEFAULT_LIMIT = 10_000
_MAX_IMBALANCE = 3
"""How many times the site's lessons of one label may outnumber those of the other."""
_TAKEN_UNBALANCED: dict[Label, int] = {"ham": 150, "spam": 30}
"""So many are taken in any case. A model that knows little ham tags good mail."""
_MAX_TIMES_MEDIAN, _SMALLEST_SHARE = 2, 100
"""For each label, a user gives at most twice as much as the median user, or 100 if that is more."""
_MAX_TIMES_EVEN_SHARE, _SMALLEST_OFFER = 5, 20
"""Nor more than five times an even share of the limit, or 20 if that is more."""
_RECENT_DAYS = 30
_YEAR_SECONDS = 365 * DAY_SECONDS
_OPPOSITE: dict[Label, Label] = {"ham": "spam", "spam": "ham"}


class Reason(StrEnum):
    """The values stand in the summary."""

    ANSWERED_OR_FLAGGED = "answered or flagged"
    FILED = "filed in a folder"
    KEPT = f"read and kept for {_KEPT_DAYS} days"
    JUNKED = "in Junk"
    UNREAD = "unread in the inbox"
    TOO_NEW = f"read, but not {_KEPT_DAYS} days old"
    FLAGGED_AS_JUNK = "marked as junk outside Junk"
    OTHER_FOLDER = "in Trash, Sent, Drafts or the like"
    SPAM_FOLDER = "in a folder that holds mostly spam"
    OUR_VERDICT = "tagged by nbfilter itself"


LABELS: dict[Reason, Label] = {
    Reason.ANSWERED_OR_FLAGGED: "ham",
    Reason.FILED: "ham",
    Reason.KEPT: "ham",
    Reason.JUNKED: "spam",
}


def reason_for(entry: MailboxEntry, now: float) -> Reason:
    """Go by folder and flags alone. `may_be_filed_by_our_tag` can still take the label away."""
    role, flags = entry.folder.role, entry.flags
    if role == "junk":
        return Reason.JUNKED
    if role not in ("inbox", "filed"):
        return Reason.OTHER_FOLDER
    if flags.junk:
        return Reason.FLAGGED_AS_JUNK
    if flags.answered_or_flagged:
        return Reason.ANSWERED_OR_FLAGGED
    if role == "filed":
        return Reason.FILED
    if not flags.seen:
        return Reason.UNREAD
    return Reason.KEPT if now - entry.arrived >= _KEPT_DAYS * DAY_SECONDS else Reason.TOO_NEW


def may_be_filed_by_our_tag(tagged: MailboxEntry, files_spam: bool, in_shadow: bool) -> bool:
    """Whether a message that we called spam may lie where it does without a person's choice.

    Unread, it may have been filed by a rule. In the inbox it has been rescued only if delivery
    `files_spam` into Junk for this user. But a verdict given `in_shadow` filed nothing and
    warned nobody, so there the user kept the message as they keep any other.
    """
    if tagged.folder.role == "junk":
        return True
    if tagged.flags.answered_or_flagged:
        return False
    if not tagged.flags.seen:
        return True
    return tagged.folder.role == "inbox" and not (files_spam or in_shadow)


def speaks_against(entry: MailboxEntry, label: Label) -> bool:
    """Whether a lesson with this label no longer fits the message. Deleting it says nothing."""
    if entry.folder.role == "junk":
        return label == "ham"
    return entry.folder.role in ("inbox", "filed") and (label == "spam" or entry.flags.junk)


class Candidate(NamedTuple):
    account: Account
    label: Label
    time: int
    mail_id: str
    """Empty if the message has not been read."""
    entry: MailboxEntry | None
    """The copy to read and teach. None if the site has the lesson already."""
    is_vouched_for: bool = False


Choice = dict[Label, list[Candidate]]
"""For each label, the most wanted first."""


def most_offered(limit: int, users: int) -> int:
    """How many messages of each label one mailbox may offer. This bounds a run's memory."""
    return min(limit, max(_MAX_TIMES_EVEN_SHARE * limit // users, _SMALLEST_OFFER))


def _offers(account: Account, entry: MailboxEntry) -> bool:
    return entry.key not in account.unreadable and not account.is_left_out(entry)


def _is_unfounded(account: Account, entry: MailboxEntry, label: Label) -> bool:
    """Whether a lesson with this label is not to stay, given a copy of its message.

    Mail in Trash or Sent is not read. So if its id is known, that folder once had another role.
    """
    was_mistaken = entry.folder.role not in TEACHING_ROLES or account.is_left_out(entry)
    return was_mistaken or speaks_against(entry, label)


def _is_our_doing(account: Account, entry: MailboxEntry) -> bool:
    """Whether only a move of ours makes it seem junked or rescued."""
    seen = account.ledger.seen[entry.key]
    seems_rescued = seen.tagged and not seen.in_shadow and not entry.flags.answered_or_flagged
    return account.is_moved_by_us(entry) and (entry.folder.role == "junk" or seems_rescued)


def _candidate(
    account: Account, mail_id: str, sightings: Sequence[Sighting], now: int
) -> Candidate | None:
    """What all of a user's copies of one message should teach. A copy in Junk outweighs others."""
    if any(map(account.is_doubted, sightings)):
        return None
    copies = [
        Candidate(
            account,
            label,
            entry.arrived,
            mail_id,
            entry,
            label == "ham" and account.is_vouched_for(entry),
        )
        for entry, label in sightings
        if label and _offers(account, entry) and not _is_our_doing(account, entry)
    ]
    best = max(
        copies,
        key=lambda copy: (copy.label == "spam", copy.is_vouched_for, copy.time),
        default=None,
    )
    taught = account.ledger.lessons.get(mail_id)
    if taught and best and best.label == taught.label:
        is_newly_vouched_for = best.is_vouched_for and mail_id in account.merely_kept
        again = best.entry if is_newly_vouched_for or mail_id in account.outdated else None
        return best._replace(time=max(taught.time, best.time), entry=again)
    if best:
        if mail_id in account.ledger.reported:
            return None
        return best._replace(time=now) if taught else best  # a move is a fresh decision
    if taught and not any(_is_unfounded(account, entry, taught.label) for entry, _ in sightings):
        return Candidate(account, taught.label, taught.time, mail_id, None)
    return None


def _candidates(account: Account, now: int) -> Iterator[Candidate]:
    copies: defaultdict[str, list[Sighting]] = defaultdict(list)
    for sighting in account.sightings:
        entry, label = sighting
        if mail_id := account.mail_id(entry):
            copies[mail_id].append(sighting)
        elif label and _offers(account, entry) and not account.is_doubted(sighting):
            yield Candidate(account, label, entry.arrived, "", entry)
    origins = {entry.origin for some in copies.values() for entry, _ in some}
    # If a lesson's file now holds another message, it was half written when it was learned.
    lasting = [
        mail_id
        for mail_id, taught in account.ledger.lessons.items()
        if taught.origin not in origins
    ]
    for mail_id in sorted({*copies, *lasting}):
        if candidate := _candidate(account, mail_id, copies[mail_id], now):
            yield candidate


def _spread_over_days(offer: Sequence[Candidate], now: int) -> list[Candidate]:
    """One message for each recent day, then a second for each, and so on; then older mail.

    So a busy site keeps weeks of mail in its model, not only yesterday's.
    """

    def preference(each: Candidate) -> tuple[int, bool, bool, int]:
        """Within a day, what is taught or read already keeps its place."""
        return each.time // DAY_SECONDS, not each.entry, bool(each.mail_id), each.time

    taken_of_day: Counter[int] = Counter()
    recent, older = [], []
    for each in sorted(offer, key=preference, reverse=True):
        day = each.time // DAY_SECONDS
        if now // DAY_SECONDS - day < _RECENT_DAYS:
            recent.append((taken_of_day[day], each))
            taken_of_day[day] += 1
        else:
            older.append(each)
    return [each for _, each in sorted(recent, key=lambda pair: pair[0])] + older


def _taking_turns(offers: Sequence[list[Candidate]], most: int, now: int) -> list[Candidate]:
    """Merge users' offers: everyone's first, everyone's second, and so on. Old years come last."""
    sizes = [len(offer) for offer in offers if offer]
    typical = statistics.median_low(sizes) if sizes else 0
    share = min(max(_MAX_TIMES_MEDIAN * typical, _SMALLEST_SHARE), most)
    ranked = []
    for offer in offers:
        for turn, each in enumerate(_spread_over_days(offer, now)[:share]):
            years_old = max(now - each.time, 0) // _YEAR_SECONDS
            ranked.append(((years_old, turn, -each.time), each))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]


class _Taken(NamedTuple):
    candidates: list[Candidate]
    messages: int
    """How many distinct messages the candidates are. Several users may offer the same one."""


def _first_distinct(candidates: Sequence[Candidate], wanted: int) -> _Taken:
    """The first `wanted` distinct messages, each with all the users who offer it."""
    taken, mail_ids, distinct = [], set(), 0
    for each in candidates:
        if each.mail_id in mail_ids:
            taken.append(each)
        elif distinct < wanted:
            taken.append(each)
            distinct += 1
            if each.mail_id:
                mail_ids.add(each.mail_id)
    return _Taken(taken, distinct)


def _quotas(offered: dict[Label, int], others: Counter[Label], limit: int) -> dict[Label, int]:
    """How many messages of each label to take, within the limit and with the labels in balance."""
    within_limit = {
        label: min(offered[label], max(limit // 2, limit - offered[opposite]))
        for label, opposite in _OPPOSITE.items()
    }
    quotas = {}
    for label, opposite in _OPPOSITE.items():
        balanced = _MAX_IMBALANCE * (within_limit[opposite] + others[opposite])
        room = max(balanced, _TAKEN_UNBALANCED[label]) - others[label]
        quotas[label] = max(min(within_limit[label], room), 0)
    return quotas


def choose(accounts: Sequence[Account], others: Counter[Label], limit: int, now: int) -> Choice:
    """Choose at most `limit` messages. `others` counts the site's lessons from reports."""
    offers = [list(_candidates(account, now)) for account in accounts]
    most = most_offered(limit, len(accounts))
    ranked = {
        label: _taking_turns(
            [[c for c in offer if c.label == label] for offer in offers], most, now
        )
        for label in get_args(Label)
    }
    offered = {label: _first_distinct(ranked[label], limit).messages for label in ranked}
    quotas = _quotas(offered, others, limit)
    return {label: _first_distinct(ranked[label], quotas[label]).candidates for label in ranked}


def to_teach(choice: Choice) -> list[Candidate]:
    """What is chosen but not yet taught: the most wanted first, with the labels evenly mixed."""
    placed = []
    for candidates in choice.values():
        due = [each for each in candidates if each.entry]
        placed += [(position / len(due), each) for position, each in enumerate(due)]
    return [each for _, each in sorted(placed, key=lambda pair: pair[0])]


def to_withdraw(accounts: Sequence[Account], choice: Choice) -> dict[Account, list[str]]:
    """The ids of each user's lessons that are no longer chosen."""
    chosen = {(each.account, each.mail_id) for some in choice.values() for each in some}
    return {
        account: [mail_id for mail_id in account.ledger.lessons if (account, mail_id) not in chosen]
        for account in accounts
    }
