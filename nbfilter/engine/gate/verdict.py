"""A message's result for its recipients: the model's verdict, their thresholds and their rules.

It takes one round trip. More are needed only before mail for several users is rejected or is
saved by a lift, and for a very large question. Raises StoreUnavailable.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from nbfilter.classifier.features import Counts, Features
from nbfilter.classifier.scoring.verdict import Verdict, decide
from nbfilter.engine.gate.expected import LIFTS, Expectations, Proven
from nbfilter.engine.gate.result import Result
from nbfilter.engine.services import Services
from nbfilter.engine.users import addressees_of_all, domain_of
from nbfilter.mail.reading import Mail
from nbfilter.mail.replies import return_path
from nbfilter.rules import names
from nbfilter.rules.treatment import (
    Author,
    Recipient,
    Treatment,
    treatment_for,
)
from nbfilter.store.users.rules import Answer, Question

_USERS_A_READ = 50
_MOST_MODELS_SCORED = 20
"""For one alias. Past that, only the models that all its users share are scored."""
_CO_AUTHOR_LOOKUPS = 1000
"""Further addresses in From times recipients, since each is looked up for each recipient."""
_SEVERITIES = {"unsure": 1, "spam": 2}


class Origin(NamedTuple):
    """What rules need to know about a message, and the model does not."""

    envelope_sender: str = ""
    proven: Proven = None
    """What it was found to be when it came. The history does not keep what it quoted."""
    at_delivery: bool = False
    """Whether the recipients are mailboxes, and so have passed the mail server's aliases."""

    @classmethod
    def of(cls, raw: bytes, envelope_sender: str = "", at_delivery: bool = False) -> "Origin":
        return cls(envelope_sender or return_path(raw), at_delivery=at_delivery)


UNKNOWN_ORIGIN = Origin()


async def model_verdict(
    services: Services,
    mail: Mail,
    features: Features,
    user_model: str | None = None,
    domain: str = "",
) -> Verdict:
    """The site's or one user's, before any rule. It asks the primary, and so sees every lesson."""
    site, own = await services.store.counts_for_scoring(features, user_model, domain)
    return decide(mail, features, site, own, services.settings())


def mildest(mail: Mail, by_the_model: Mapping[Treatment, Verdict], site: Counts) -> Result:
    """The one result for recipients who share a copy: the least severe of theirs.

    Among equals the model's own verdict is preferred, since it reveals nobody's rule.
    """
    verdicts = {each: each.verdict_from(verdict) for each, verdict in by_the_model.items()}

    def severity(treatment: Treatment) -> tuple[int, bool, float, str, float]:
        verdict = verdicts[treatment]
        level = _SEVERITIES.get(verdict.verdict, 0)
        return level, bool(treatment.overruling), -treatment.spam_at, verdict.reason, verdict.score

    chosen = min(verdicts, key=severity)
    return Result(
        mail,
        verdicts[chosen],
        chosen.spam_at,
        reject=all(each.rejects(verdict, site) for each, verdict in verdicts.items()),
        rule=chosen.rule,
        unapplied_rule=chosen.unapplied_rule,
        unfiltered_for=chosen.unfiltered_for,
    )


Models = tuple[str, ...]
"""A user's model, then those that may hold lessons for the same mail from before."""


class _Audience:
    """Whom a message reaches, behind any aliases."""

    def __init__(self, services: Services, recipients: Sequence[str], at_delivery: bool) -> None:
        settings, model_of = services.settings(), services.store.model_of
        reached = addressees_of_all(recipients, settings, at_delivery=at_delivery)
        self.size = len(reached)
        self.is_whole = self.size <= max(settings.max_recipients, len(recipients))
        self.names = list({name for each in reached for name in each.names} | {names.SITE})
        self.forwards = [each.names for each in reached if each.user is None]
        self.users = [
            (each.names, tuple(map(model_of, [each.user, *each.older_names])))
            for each in reached
            if each.user is not None
        ]
        domain, *others = {domain_of(each.user) for each in reached if each.user} or {""}
        self.domain = "" if others else domain
        """That of all the users, if they have the same."""
        of_each = [models for _, models in self.users]
        self.models = list(dict.fromkeys([model for models in of_each for model in models]))
        self.is_one = len(recipients) == 1 or len({own for own, *_ in of_each}) == 1
        """One address, or one user."""
        self.scored_models = self.models if self.is_one else []
        if len(self.scored_models) > _MOST_MODELS_SCORED:
            self.scored_models = list(set(of_each[0]).intersection(*of_each))


class _Copy(NamedTuple):
    """One user's share in a message."""

    models: Models
    treatment: Treatment


def _unlifted(copy: _Copy) -> _Copy:
    return _Copy(copy.models, copy.treatment._replace(acquaintance=None))


def _strength(verdict: Verdict) -> tuple[int, float]:
    return _SEVERITIES.get(verdict.verdict, 0), verdict.taught_probability


def _added(one: Counts, other: Counts) -> Counts:
    return Counts(one.ham + other.ham, one.spam + other.spam, one.cells + other.cells)


class _Case:
    """One message, by one hash key and one set of settings."""

    _site: Counts
    _lessons: Mapping[str, Counts]
    """By model. It has only those that were read with the site's, and have any."""

    def __init__(self, services: Services, mail: Mail, features: Features) -> None:
        self._services, self._mail, self._settings = services, mail, services.settings()
        self._features = features

    def _own(self, models: Models) -> Counts | None:
        found = [self._lessons[each] for each in models if each in self._lessons]
        return reduce(_added, found) if found else None

    def _decide(self, treatment: Treatment, own: Counts | None) -> Verdict:
        settings, acquaintance = treatment.applied_to(self._settings), treatment.acquaintance
        return decide(self._mail, self._features, self._site, own, settings, acquaintance)

    def _treated(self, copies: Sequence[_Copy]) -> Result:
        """Users who differ in nothing that the scorer sees are scored once."""
        scored: dict[object, Verdict] = {}
        by_the_model: dict[Treatment, Verdict] = {}
        for models, treatment in copies:
            taught = tuple([each for each in models if each in self._lessons])
            key = taught, treatment.spam_at, treatment.acquaintance
            if key not in scored:
                scored[key] = self._decide(treatment, self._own(taught))
            rival = by_the_model.setdefault(treatment, scored[key])
            if rival is not scored[key]:
                by_the_model[treatment] = min(rival, scored[key], key=_strength)
        return mildest(self._mail, by_the_model, self._site)

    async def _all_agree(self, copies: Sequence[_Copy]) -> bool:
        """Whether no user's own lessons speak against rejecting."""
        users = list({(model, each.treatment) for each in copies for model in each.models})
        for start in range(0, len(users), _USERS_A_READ):
            models, treatments = zip(*users[start : start + _USERS_A_READ], strict=True)
            lessons = await self._services.store.counts(self._features.packed, models)
            for treatment, own in zip(treatments, lessons, strict=True):
                if own.ham and not treatment.rejects(self._decide(treatment, own), self._site):
                    return False
        return True

    async def _ask(self, question: Question, audience: _Audience) -> Answer:
        """A large question goes in parts, so that Redis can score other mail between them."""
        ask, (first, *more) = self._services.store.counts_for_mail, question.in_parts()
        self._site, self._lessons, answer = await ask(
            self._features, audience.scored_models, first, audience.domain
        )
        for part in more:
            *_, further = await ask(self._features, [], part)
            answer = answer.with_rules_of(further)
        return answer

    def _is_saved_by_a_lift(self, copies: Sequence[_Copy]) -> bool:
        has_lift = any(each.treatment.acquaintance in LIFTS for each in copies)
        return has_lift and self._treated(list(map(_unlifted, copies))).verdict.verdict == "spam"

    async def _without_reported_lifts(
        self, copies: Sequence[_Copy], expectations: Expectations
    ) -> list[_Copy]:
        """Mail for several users is scored without their lessons, which may take a lift back."""
        lifted = {
            model for theirs, each in copies if each.acquaintance in LIFTS for model in theirs
        }
        models = sorted(lifted)[:_USERS_A_READ]
        lessons = await self._services.store.counts(self._features.packed, models)
        own = dict(zip(models, lessons, strict=True))
        return [
            _unlifted(_Copy(theirs, each))
            if any(expectations.is_lift_reported(each.acquaintance, own.get(one)) for one in theirs)
            else _Copy(theirs, each)
            for theirs, each in copies
        ]

    async def result(self, recipients: Sequence[str], origin: Origin, may_reject: bool) -> Result:
        settings, sender = self._settings, self._mail.sender
        audience = _Audience(self._services, recipients, origin.at_delivery)
        co_authors = sender.co_authors[: max(_CO_AUTHOR_LOOKUPS // max(audience.size, 1), 1)]
        author = Author.of(sender._replace(co_authors=co_authors), origin.envelope_sender)
        expectations = Expectations(
            self._services, self._mail, self._features, origin.proven, audience.is_one
        )
        question = Question(audience.names, author.all_names, expectations.sought(audience.models))
        found, known = await self._ask(question, audience)

        def copy_for(covering: Sequence[str], models: Models = ()) -> _Copy:
            theirs = [known[each] for each in models if known.get(each)]
            recipient = (
                expectations.recipient(covering, theirs, self._own(models))
                if theirs or (models and origin.proven)
                else Recipient(covering)
            )
            return _Copy(models, treatment_for(author, recipient, found, settings))

        copies = [copy_for(*each) for each in audience.users] or [copy_for([names.SITE])]
        result = self._treated(copies)
        has_unread_lessons = audience.scored_models != audience.models
        if has_unread_lessons and self._is_saved_by_a_lift(copies):
            copies = await self._without_reported_lifts(copies, expectations)
            result = self._treated(copies)
        result.features = self._features
        result.reject = may_reject and audience.is_whole and result.reject
        if result.reject and audience.forwards:  # no user's block may cost a forward its copy
            result.reject = self._treated(list(map(copy_for, audience.forwards))).reject
        if result.reject and has_unread_lessons:
            result.reject = await self._all_agree(copies)
        return result


async def result_for(
    services: Services,
    mail: Mail,
    recipients: Sequence[str],
    origin: Origin = UNKNOWN_ORIGIN,
    may_reject: bool = False,
    features: Features | None = None,
) -> Result:
    """Only mail for one user, or to one alias, is scored with its users' personal models.

    Stored `features` can stand in for those of a message that we no longer have.
    """

    async def work() -> Result:
        case = _Case(services, mail, features or Features.of(mail, services.store.hash_key))
        return await case.result(recipients, origin, may_reject)

    return await services.store.with_current_key(work)
