"""The operator and many users report recent mail, err, think better of it and undo."""

import http.client
import random
from collections import Counter
from contextlib import suppress

from nbfilter.classifier.lessons.lesson import OPERATOR
from nbfilter.store.redis import keys
from tests.support.basics import until
from tests.support.engine.audit import inspect
from tests.support.faults.loops import Loops
from tests.support.faults.numbered import USERS, id_of, label_of, numbered, user

_REST_SECONDS = 0.08
_OTHER_LABEL = {"spam": "ham", "ham": "spam"}


def _labels(number, dice):
    right = label_of(number)
    wrong = _OTHER_LABEL[right]
    return dice.choice([[right], [right], [right, right], [wrong, right], [wrong, "forget"]])


class Reporters(Loops):
    def __init__(self, daemons, traffic, messages_apart=0):
        super().__init__()
        self._daemons, self._traffic, self._messages_apart = daemons, traffic, messages_apart
        self.taught = {}
        """By user (None for the operator) and id, the last label that was acknowledged."""
        self.results, self.errors = Counter(), []
        self.start(self._report_all, random.Random(1), [None])
        self.start(self._report_all, random.Random(2), [user(n) for n in range(USERS)])

    def _report_all(self, dice, reporters):
        while not self.finishing.is_set():
            number = dice.choice(list(self._traffic.latest))
            by_id = dice.random() < 1 / 3
            for reporter in {dice.choice(reporters) for _ in range(dice.randint(1, 3))}:
                for label in _labels(number, dice):
                    self._report(reporter, label, number, by_id)
                    self.rest(_REST_SECONDS, self._traffic, self._messages_apart)

    def _report(self, reporter, label, number, by_id):
        """Until it is acknowledged. Receipts are best effort, so an id may be unknown."""
        raw, mail_id = numbered(number), id_of(number)
        query = {"user": reporter} if reporter else {}
        while True:
            body, subject = (None, {"id": mail_id}) if by_id else (raw, {})
            with suppress(OSError, http.client.HTTPException):
                status, answer = random.choice(self._daemons).request(
                    "POST", f"/v1/feedback/{label}", body, **query, **subject
                )
                if status == 200:
                    break
                assert status == 503 or (status == 404 and by_id), answer
                by_id = by_id and status != 404
                self.errors.append(answer["error"])
            self.before_retry()
        assert answer["id"] == mail_id
        self.taught[reporter, mail_id] = None if label == "forget" else label
        self.results["users" if reporter else "operator", answer["result"]] += 1

    def expected(self, store):
        """By model, reporter and id, the label that must have been recorded last."""
        return {
            (store.model_of(who), store.model_of(who), mail_id)
            if who
            else (keys.SITE, OPERATOR, mail_id): label
            for (who, mail_id), label in self.taught.items()
        }


def wait_until_settled(url):
    """The site has had its share of every user's report."""

    async def pending(store):
        return [await store.votes.pending(user, 1e12) for user in await store.users()]

    until(lambda: not any(inspect(url, pending)))
