"""A site's Maildirs, what their users do with mail, and `sync` on them in this process."""

import itertools
import os
import random
import time
from contextlib import nullcontext

import pytest

from nbfilter.classifier.lessons.lesson import in_force
from nbfilter.mail.reading import read
from nbfilter.sources.folder_roles import FolderRoles
from nbfilter.sources.mailboxes.maildir import MaildirMailbox, find_maildirs
from nbfilter.store.redis.keys import SITE
from nbfilter.sync.choosing import DEFAULT_LIMIT
from nbfilter.sync.run import Run

DAY = 86400


class Maildirs:
    """Users at example.org are named by their local part."""

    def __init__(self, root):
        self.root, self.pattern = root, f"{root}/%d/%n/Maildir"
        self.now = int(time.time()) // DAY * DAY  # so that the hour does not change the choice
        self._numbers = itertools.count()

    def of(self, user):
        local, _, domain = user.partition("@")
        return self.root / (domain or "example.org") / local / "Maildir"

    def place(self, user, folder, flags, base):
        """`flags` is None for a message that no client has listed yet."""
        path = self.of(user) / (f".{folder}" if folder else "")
        if not (path / "cur").exists():
            for each, name in itertools.product((self.of(user), path), ("cur", "new", "tmp")):
                (each / name).mkdir(parents=True, exist_ok=True)
        return path / "new" / base if flags is None else path / "cur" / f"{base}:2,{flags}"

    def put(self, user, raw, folder="", flags="S", days=10):
        arrived = int(self.now - days * DAY)
        path = self.place(user, folder, flags, f"{arrived}.M{next(self._numbers)}.host")
        path.write_bytes(raw)
        os.utime(path, (arrived, arrived))
        return path

    def move(self, path, folder, flags="S", renamed=False):
        domain, local, *_ = path.relative_to(self.root).parts
        user = f"{local}@{domain}"
        base = f"{self.now}.M{next(self._numbers)}.host" if renamed else path.name.partition(":")[0]
        return path.rename(self.place(user, folder, flags, base))

    async def sync(self, engine, limit=DEFAULT_LIMIT, advance=lambda _: None, **options):
        mailboxes = [
            MaildirMailbox(user, path, FolderRoles(), engine.settings().max_message_bytes)
            for user, path in find_maildirs(self.pattern, pytest.fail)
        ]
        run = Run(engine, limit, self.now, lambda *_: nullcontext(advance))
        return await run.learn(mailboxes, **options)


def tagged(raw):
    """As it is delivered when nbfilter has called it spam."""
    stamp = f"X-NBFilter: spam; p=0.9990; id={read(raw).id}\r\nX-Spam-Flag: YES\r\n"
    return stamp.encode() + raw


async def labels_of(store, messages):
    """What the site counts each message as, or None."""
    lessons = [in_force((await store.record(SITE, read(raw).id)).lessons) for raw in messages]
    return [lesson and lesson.label for lesson in lessons]


def spread(site, labelled, users=10, seed=1):
    """A tenth of the spam stays in the inboxes, and a fifth of that is read. Ham is read."""
    dice = random.Random(seed)
    for number, (label, raw) in enumerate(labelled):
        user, days = f"user{dice.randrange(users)}", 70 - 60 * number / len(labelled)
        if label == "ham":
            site.put(user, raw, days=days)
        elif dice.random() < 0.1:
            site.put(user, raw, flags="S" if dice.random() < 0.2 else "", days=days)
        else:
            site.put(user, raw, "Junk", "", days)
