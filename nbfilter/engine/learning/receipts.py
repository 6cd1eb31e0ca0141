"""Find the stored features of a message, in its receipt or its lesson. Raises StoreUnavailable."""

from dataclasses import replace

from nbfilter.classifier.features import Features
from nbfilter.classifier.lessons.copies import is_rewritten
from nbfilter.classifier.lessons.lesson import OPERATOR, by, in_force
from nbfilter.engine.learning.reach import is_verified
from nbfilter.engine.services import Services
from nbfilter.mail.features.groups import FEATURE_VERSION
from nbfilter.mail.reading import Mail
from nbfilter.store import SITE


async def _newest_features(services: Services, mail_id: str, model: str | None) -> Features | None:
    """The stored features that have the newest version.

    At a tie, the reporter's own lesson comes first, then the receipt, then the site's lesson.
    """
    store = services.store
    own = by(model or OPERATOR, (await store.record(model or SITE, mail_id)).lessons)
    receipt = await services.recent.features(mail_id, store.hash_key, services.settings())
    lessons = (await store.record(SITE, mail_id)).lessons
    site = in_force(lessons) or next((each for each in lessons if not each.is_bare), None)
    found = [own.features if own else None, receipt, site.features if site else None]
    return max(filter(None, found), key=lambda features: features.version, default=None)


async def features_by_id(
    services: Services, mail_id: str, model: str | None, *, is_fresh: bool
) -> Features | None:
    """The features of the message with this id, or None if it has no receipt and no lesson.

    `is_fresh` says that the message may have passed just now, so its receipt is worth a wait.
    """
    if is_fresh:
        await services.recent.flush_if_possible(services.settings())
    features = await _newest_features(services, mail_id, model)
    if is_fresh and (not features or features.version < FEATURE_VERSION):
        await services.recent.flush_everywhere(services.settings())
        features = await _newest_features(services, mail_id, model)
    return features


async def as_first_seen(
    services: Services, mail: Mail, features: Features, model: str | None, *, is_fresh: bool
) -> tuple[Mail, Features]:
    """Recognise a copy that was rewritten after it passed us, as by a banner or wrapped links.

    Such a copy gets the id and the features that it had then. So does one that lacks what we found
    out about its sender, because its door wrote no headers, and one whose headers say otherwise
    than we found about whether the sender is verified. Other mail is returned unchanged.
    """
    store, settings = services.store, services.settings()
    if settings.verify_senders or settings.authserv_ids:
        if is_fresh:
            await services.recent.flush_if_possible(settings)
        seen = await services.recent.features(mail.id, store.hash_key, settings)
        if seen and seen.version == features.version:
            lacks_results = settings.verify_senders and not mail.sender.checks
            if lacks_results or is_verified(seen, store) != is_verified(features, store):
                return replace(mail, feature_texts=[]), seen
    for claimed in mail.claimed_ids:
        seen = await features_by_id(services, claimed, model, is_fresh=is_fresh)
        if seen and is_rewritten(mail.id, features, claimed, seen):
            if seen.version < features.version:
                return replace(mail, id=claimed), features
            return replace(mail, id=claimed, feature_texts=[]), seen
    return mail, features
