"""How far the site's lessons reach, which depends on the lessons about other messages.

On a site with several domains, a verified sender's spam is *confined* to the domain that said so,
until a second domain or the operator agrees. And mail that was merely kept is *outweighed* by a
report of a near copy: its lesson stays in the record, and counts for nothing. If that report is
confined, another domain's lesson counts on, and is taken off again for the reporter's domain.

Both follow from the records alone. So a review can be repeated, and whatever takes a report away
also takes away what followed from it. Raises StoreUnavailable.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.copies import is_alike, is_near_copy
from nbfilter.classifier.lessons.lesson import (
    OPERATOR,
    Label,
    Lesson,
    Reach,
    Terms,
    from_mailboxes,
    is_from_mailbox,
    with_lesson,
    word_of,
)
from nbfilter.classifier.lessons.table import Lessons
from nbfilter.engine.learning.revising import attempts
from nbfilter.engine.services import Services
from nbfilter.engine.users import canonical, domain_of
from nbfilter.store import SITE
from nbfilter.store.model.commits import Change
from nbfilter.store.model.traces import Kind, Trace
from nbfilter.store.store import Store

CROWD = 20
"""So many kept copies from a regular sender stand up to one user's report."""
_DAYS_TO_BE_REGULAR = 6
_VERIFIED = b"auth:sender=verified"

_Party = frozenset[str]
"""The domains that speak in a lesson: the user's and a sponsor's. The operator's has none."""


def is_verified(features: Features, store: Store) -> bool:
    return features.has(_VERIFIED, store.hash_key)


def terms_of(services: Services, user: str, sponsor: str | None = None) -> Terms:
    """For a user's lessons. This also notes their domain, and those of the settings."""
    store, settings = services.store, services.settings()
    domain = domain_of(canonical(user, settings))
    listed = (canonical(f"postmaster@{each.lstrip('.')}", settings) for each in settings.domains)
    store.domains.meet(chain([domain], map(domain_of, listed)))
    return Terms(
        store.hash_of_domain(domain), sponsor=store.hash_of_domain(domain_of(sponsor or ""))
    )


def _spam_that_reaches(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Of users and mailboxes. All of it has one reach."""
    spam = [each for each in lessons if each.label == "spam" and each.reach != "none"]
    return [each for each in spam if each.reporter != OPERATOR]


async def placed(store: Store, terms: Terms, label: Label | None, lessons: Lessons) -> Terms:
    """The terms on which a user's or a mailbox's lesson joins a record, until it is reviewed."""
    if label != "spam":
        return terms
    for other in _spam_that_reaches(lessons):  # this copy may lack the proof that the first had
        needs_agreement = terms.needs_agreement or other.terms.needs_agreement
        return replace(terms, reach=other.reach, needs_agreement=needs_agreement)
    is_confined = terms.needs_agreement and terms.domain and await store.domains.are_several()
    return replace(terms, reach="domain") if is_confined else terms


def _on_terms(lessons: Lessons, terms_for: Callable[[Lesson], Terms]) -> Lessons:
    """The earliest kept ham of each reach must have features, since the others are bare."""
    revised = tuple(replace(each, terms=terms_for(each)) for each in lessons)
    ham = [each for each in lessons if is_from_mailbox(each) and each.label == "ham"]
    for first in (
        *from_mailboxes("ham", "site", revised)[:1],
        *from_mailboxes("ham", "none", revised)[:1],
    ):
        if first.is_bare:
            full = next(each for each in ham if not each.is_bare)
            heir = replace(full, reporter=first.reporter, time=first.time, terms=first.terms)
            revised = with_lesson(revised, heir)
    return revised


def _parties(lessons: Lessons) -> set[_Party]:
    """Those who call a message spam, unless the operator or their own domain says otherwise."""
    spam = {each.terms for each in lessons if each.label == "spam" and not each.terms.is_over_limit}
    words = {domain: word_of(domain, lessons) for domain in {terms.domain for terms in spam}}
    return {
        frozenset({terms.domain, terms.sponsor} - {""})
        for terms in spam
        if (word := words[terms.domain]) and word.label == "spam"
    }


def _agree(ours: set[_Party], theirs: set[_Party]) -> bool:
    return any(one.isdisjoint(other) for one in ours for other in theirs)


def _confined_or_not(lessons: Lessons, is_agreed: bool, are_several: bool) -> Lessons:
    """What is confined stays so if Redis has lost the domains, as after an import."""
    spam = _spam_that_reaches(lessons)
    may_be = all(each.terms.needs_agreement and each.terms.domain for each in spam)
    is_confined = may_be and (are_several or any(each.reach == "domain" for each in spam))
    reach: Reach = "domain" if is_confined and not is_agreed else "site"
    new = {each.reporter: replace(each.terms, reach=reach) for each in spam}
    return _on_terms(lessons, lambda each: new.get(each.reporter, each.terms))


def _is_kept(lesson: Lesson) -> bool:
    return is_from_mailbox(lesson) and lesson.label == "ham" and not lesson.terms.is_vouched_for


def _reports(lessons: Lessons) -> list[Lesson]:
    """Of spam, with a reach or not, unless the operator or other users say otherwise."""
    reports = [each for each in lessons if each.label == "spam" and not is_from_mailbox(each)]
    words = {domain: word_of(domain, lessons) for domain in {each.terms.domain for each in reports}}
    return [each for each in reports if (word := words[each.terms.domain]) and word.label == "spam"]


def _outweighing(reports: Sequence[Lesson], crowd: Counter[str], are_several: bool) -> set[str]:
    """The domains for which the reports prevail over the kept copies, or else SITE for all.

    The `crowd` counts those by domain. A report that cannot reach the site faces only its own's.
    """
    voices: defaultdict[str, set[str]] = defaultdict(set)
    for each in reports:
        stays_at_home = are_several and (each.terms.needs_agreement or each.terms.is_over_limit)
        is_confined = each.reach == "domain" or (each.reach == "none" and stays_at_home)
        voices[each.terms.domain if is_confined else SITE].add(each.voice)
    if OPERATOR in voices[SITE] or CROWD * len(voices[SITE]) > crowd.total():
        return {SITE}
    domains = voices.keys() - {SITE, ""}
    return {each for each in domains if CROWD * len(voices[each]) > crowd[each]}


def _outweighed_or_not(lessons: Lessons, domains: set[str]) -> Lessons:
    def terms_for(lesson: Lesson) -> Terms:
        if not is_from_mailbox(lesson) or lesson.label == "spam":
            return lesson.terms
        against = domains if _is_kept(lesson) else set()
        if against & {SITE, lesson.terms.domain}:
            return replace(lesson.terms, reach="none", unwanted_by=())
        return replace(lesson.terms, reach="site", unwanted_by=tuple(sorted(against)))

    return _on_terms(lessons, terms_for)


def _is_copy(reported: Trace, kept: Trace) -> bool:
    return reported.mail_id == kept.mail_id or is_near_copy(reported.sketch, kept.sketch)


def _has_same_sender(one: Trace, other: Trace) -> bool:
    return one.sketch.sender == other.sketch.sender


def _is_regular(reported: Trace, kept: Iterable[Trace]) -> bool:
    """Whether its sender's kept mail came over many days. A phish may be verified, but is brief."""
    days = [each.day for each in kept if each.day and _has_same_sender(reported, each)]
    return bool(days) and max(days) - min(days) >= _DAYS_TO_BE_REGULAR


def _is_about_the_same(one: Trace, other: Trace) -> bool:
    return _has_same_sender(one, other) or is_alike(one.sketch, other.sketch)


class _Copies(NamedTuple):
    """Of a reported message."""

    kept: list[Trace]
    crowd: list[Trace]
    """Those of them that can stand up to a report."""


def _all_kept(copies: Mapping[Trace, _Copies]) -> set[Trace]:
    return {trace for some in copies.values() for trace in some.kept}


class _Reviewer:
    """Finds what changed records bear on. Each look at the traces takes one round trip."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def _nearby(self, traces: Iterable[Trace], kind: Kind) -> dict[Trace, set[Trace]]:
        """For each, those of this kind that share a topic with it."""
        topics = {trace: tuple(trace.topics(kind)) for trace in traces}
        found = await self._store.traces.under(each for some in topics.values() for each in some)
        united = {some: {t for each in some for t in found[each]} for some in set(topics.values())}
        return {trace: united[some] for trace, some in topics.items()}

    async def _copies(self, reported: Iterable[Trace]) -> dict[Trace, _Copies]:
        copies = {}
        for trace, nearby in (await self._nearby(reported, "kept")).items():
            kept = [each for each in nearby if _is_copy(trace, each)]
            of_sender = [each for each in kept if _has_same_sender(trace, each)]
            copies[trace] = _Copies(kept, of_sender if _is_regular(trace, nearby) else [])
            await asyncio.sleep(0)  # mail is served meanwhile
        return copies

    async def _reported_near(self, kept: Iterable[Trace]) -> set[Trace]:
        found: set[Trace] = set()
        for trace, nearby in (await self._nearby(kept, "reported")).items():
            for each in nearby - found:
                if _has_same_sender(each, trace) or _is_copy(each, trace):
                    found.add(each)
        return found

    async def _lessons(self, traces: Iterable[Trace]) -> dict[str, Lessons]:
        return await self._store.labels(SITE, list({trace.mail_id for trace in traces}))

    async def _revise(self, revisions: Mapping[str, Callable[[Lessons], Lessons]]) -> None:
        """A record that changes meanwhile is listed as unreviewed again."""
        async for mail_id, record in self._store.records(SITE, list(revisions)):
            async for _ in attempts():
                new = revisions[mail_id](record.lessons)
                change = Change(mail_id, record, new)
                if new == record.lessons or await self._store.commit(SITE, [change]):
                    break
                record = await self._store.record(SITE, mail_id)

    async def confine(self, changed: Sequence[Trace]) -> None:
        """Confine what has no agreement, and give the site what has."""
        seeds = [each for each in changed if each.kind == "needs_agreement"]
        if not seeds:
            return
        affected = set().union(*(await self._nearby(seeds, "needs_agreement")).values())
        domains = {domain for each in affected.union(seeds) for domain in each.domains}
        are_several = len(domains) > 1 or await self._store.domains.are_several()
        nearby = await self._nearby(affected, "needs_agreement")
        lessons = await self._lessons(affected.union(*nearby.values()))
        parties = {mail_id: _parties(some) for mail_id, some in lessons.items()}
        revisions = {}
        for trace, others in nearby.items():
            own = parties[trace.mail_id]
            is_agreed = any(
                _agree(own, parties[other.mail_id]) and _is_about_the_same(trace, other)
                for other in others
            )
            revisions[trace.mail_id] = partial(
                _confined_or_not, is_agreed=is_agreed, are_several=are_several
            )
            await asyncio.sleep(0)
        await self._revise(revisions)

    async def outweigh(self, changed: Sequence[Trace]) -> None:
        """Take out the kept copies of what is reported, and bring back those of what is not."""
        kept = [each for each in changed if each.kind == "kept"]
        seeds = {each for each in changed if each.kind == "reported"}
        seeds |= (near_kept := await self._reported_near(kept))
        affected = _all_kept(await self._copies(seeds)).union(kept if near_kept else ())
        if not affected:
            return
        copies = await self._copies(await self._reported_near(affected))
        lessons = await self._lessons(_all_kept(copies).union(copies))
        reports: defaultdict[str, list[Lesson]] = defaultdict(list)
        crowds: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for reported, its_copies in copies.items():
            its_reports = _reports(lessons[reported.mail_id])
            of_crowd = chain(*[lessons[each.mail_id] for each in its_copies.crowd])
            crowd = Counter(each.terms.domain for each in of_crowd if _is_kept(each))
            for copy in its_copies.kept:
                reports[copy.mail_id] += its_reports
                crowds[copy.mail_id] |= crowd
            await asyncio.sleep(0)
        are_several = await self._store.domains.are_several()
        revisions = {}
        for mail_id in {trace.mail_id for trace in affected}:  # a changed record has two traces
            domains = _outweighing(reports[mail_id], crowds[mail_id], are_several)
            revisions[mail_id] = partial(_outweighed_or_not, domains=domains)
        await self._revise(revisions)


async def review(store: Store, from_before_too: bool = False) -> None:
    """Give every lesson its reach, after the commits that have not been reviewed yet.

    What an import or a second domain has left may be much, and waits for `from_before_too`.
    """
    reviewer = _Reviewer(store)
    while unreviewed := await store.traces.unreviewed(from_before_too):
        changed = list(set(unreviewed.values()))
        await reviewer.confine(changed)
        await reviewer.outweigh(changed)
        await store.traces.clear(unreviewed)
