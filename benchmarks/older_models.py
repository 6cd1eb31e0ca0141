"""How this release judges with a model that an earlier one learned, beside those that came before.

Each release runs its own commands on the same Redis. It needs this clone's history.
"""

import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from nbfilter.evaluation.online import one_minus_roca
from tests.support import releases
from tests.support.daemon import run
from tests.support.messages import mail
from tests.support.servers.redis_server import RedisServer

LESSONS = {"spamassassin": 1500, "commercial": 600, "enron": 1500, "erofs": 1000}
DRAWS, JUDGED = 3, 1500
THIS = "this release"


def compare(corpus, judges, folder):
    """The first of the judges learns the model."""
    teacher, found = next(iter(judges)), {judge: [] for judge in judges}
    for seed in range(1, DRAWS + 1):
        drawn, lessons = mail.shuffled(corpus, seed), LESSONS[corpus]
        new = drawn[lessons:][:JUDGED]
        with closing(RedisServer()) as redis:
            index = mail.write_index(folder / "lessons", drawn[:lessons])
            run("train", "--index", index, "--redis", redis.url, **judges[teacher])
            for judge, variables in judges.items():
                found[judge] += releases.verdicts(new, folder / "new", redis, variables)
    for judge, each in found.items():
        spam, ham = ([answer for label, answer in each if label == of] for of in ("spam", "ham"))
        ranking = one_minus_roca(*(np.array([one["score"] for one in of]) for of in (spam, ham)))
        tagged = [100 * np.mean([one["verdict"] == "spam" for one in of]) for of in (spam, ham)]
        print(
            f"{corpus}, learned by {teacher}, judged by {judge}: (1-ROCA)% {ranking:.3f}; "
            "{:.1f}% of spam and {:.2f}% of ham tagged".format(*tagged),
            flush=True,
        )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        judges = {
            release: releases.variables_for(releases.check_out(release, folder))
            for release in releases.COMMITS
        } | {THIS: {}}
        for teacher in releases.COMMITS:
            for corpus in LESSONS:
                compare(corpus, judges, folder)
            del judges[teacher]


if __name__ == "__main__":
    main()
