"""Train on files and IMAP folders, leaving out what is learned already or looks mislabelled.

Raises StoreUnavailable.
"""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager

from nbfilter.classifier.lessons.lesson import OPERATOR, Label, by
from nbfilter.engine.learning import training
from nbfilter.engine.learning.mailboxes import FEWEST_SPAM, SAMPLE_SIZE, FolderScreen, can_screen
from nbfilter.engine.services import Services
from nbfilter.mail.features.groups import FEATURE_VERSION
from nbfilter.sources.batches import ReadMessage, ReadOptions, read_batches
from nbfilter.sources.files.finding import Finder
from nbfilter.sources.imap.folder import ImapFolder, fetched
from nbfilter.sources.item import Item, Missing
from nbfilter.store import SITE

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


async def without_spam_folders(services: Services, finder: Finder, items: list[Item]) -> list[Item]:
    """Skip each folder that was found as ham by a search, if the model finds it mostly spam."""
    size = await services.store.size(SITE)
    if not can_screen(size.ham, size.spam):
        return items
    screen, left_out = FolderScreen(services), set[str]()
    reading = ReadOptions(services.store.hash_key, services.settings())
    for folder, its_items in finder.unnamed_ham_folders().items():
        if len(its_items) < FEWEST_SPAM:
            continue
        some = random.Random(0).sample(its_items, min(SAMPLE_SIZE, len(its_items)))
        found = [each for batch in read_batches(some, reading) for _, each in batch]
        features = [each.features for each in found if isinstance(each, ReadMessage)]
        if (sample := await screen.sample(features, len(some))).is_mostly_spam:
            finder.skipped.append((str(folder), f"{sample}: name it to read it"))
            left_out.update(item.name for item in its_items)
    return [item for item in items if item.label != "ham" or item.name not in left_out]


async def _labels(services: Services, user: str | None, mail_ids: list[str]) -> dict[str, Label]:
    """What the reporter has taught about these messages, if teaching it again adds nothing."""
    store, model = services.store, services.model_of(user) if user else SITE
    labels = {}
    async for mail_id, record in store.records(model, mail_ids):
        lesson = by(model if user else OPERATOR, record.lessons)
        if not lesson or lesson.version < FEATURE_VERSION:
            continue
        if user:  # a user's repeated report restores a lesson that has faded
            (counts,) = await store.counts(lesson.packed, [model])
            if lesson.has_faded_from(counts):
                continue
        labels[mail_id] = lesson.label
    return labels


async def _what_is_left(
    services: Services, folders: list[ImapFolder], user: str | None
) -> tuple[list[Item], int]:
    """Leave out the messages whose lesson the model holds now, and count them.

    To forget, none is left out.
    """
    mail_ids = {
        folder: {uid: folder.known_ids.by_uid.get(uid, "") for uid in folder.uids()}
        for folder in folders
    }
    claims = {
        (mail_id, folder.label)
        for folder in folders
        for mail_id in mail_ids[folder].values()
        if mail_id and folder.label
    }
    labels = await _labels(services, user, [mail_id for mail_id, _ in claims])
    left, learned = [], 0
    for folder in folders:
        wanted = []
        for uid, mail_id in mail_ids[folder].items():
            taught = labels.get(mail_id)
            if (mail_id, taught) not in claims:
                wanted.append(uid)
            elif taught == folder.label:
                learned += 1
            else:  # learning it would turn the lesson round on every run
                cause = Missing("it was given as both spam and ham")
                left.append(Item(folder.name_of(uid), folder.label, cause))
        left += folder.items(wanted)
    return left, learned


async def train_on(
    services: Services,
    items: list[Item],
    folders: list[ImapFolder],
    user: str | None,
    progress_bar: ProgressBar,
) -> training.TrainingResult:
    """Report each message as `user`, or else as the operator. One without a label is forgotten."""
    left, learned = await _what_is_left(services, folders, user)
    with progress_bar("Reading", len(items) + len(left)) as advance:
        tally = await training.train(
            services, items + left, user, fetched, lambda batch: advance(len(batch))
        )
    tally.results["unchanged"] += learned
    return tally
