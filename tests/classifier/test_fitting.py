"""The program that fits the constants must be fitting the scorer that is shipped."""

import random

import numpy as np
import pytest

from fitting.__main__ import START, minimise
from fitting.replay import Model, pool_of
from nbfilter.classifier.features import Features
from nbfilter.classifier.memory import HASH_KEY, MemoryModel
from nbfilter.classifier.scoring.constants import FITTED
from nbfilter.classifier.scoring.weighted import analyse
from nbfilter.helpers.reader import read_here
from tests.support.accuracy.disguises import DISGUISES, Innocent, Message, quoting
from tests.support.messages import mail


def test_the_search_is_seeded_and_moves_only_the_constants_that_it_is_given():
    def costs(fitted):
        return {"distance": abs(fitted.margin - 5) + abs(fitted.damping - 22)}

    first, second = (minimise(costs, START, ["margin", "damping"], 20, 1) for _ in range(2))
    assert first == second == START._replace(margin=first.margin, damping=first.damping)
    assert (first.margin, first.damping) == pytest.approx((5, 22), abs=0.1)
    assert len(FITTED) <= 40


@pytest.mark.trial
def test_the_replay_scores_and_teaches_as_the_package_does():
    dice = random.Random(1)
    innocent, spams = Innocent(mail.HAMS, dice), list(map(Message.of, mail.SPAMS))
    lessons = [("spam", raw) for raw in mail.SPAMS] + [("ham", raw) for raw in mail.HAMS]
    dice.shuffle(lessons)
    lessons += [(label, mail.near_copy(raw, dice)) for label, raw in lessons] + lessons[:3]
    for name in ("text around", "hidden text", "good words between"):
        lessons += [("spam", DISGUISES[name](spam, innocent)) for spam in spams[:4]]
    lessons += [("ham", quoting(Message.of(raw), spams[0])) for raw in mail.HAMS]
    lessons += [(None, DISGUISES["in a PDF with white text"](spam, innocent)) for spam in spams[:3]]
    model, messages, scores, parts = MemoryModel(), [], [], set()
    for label, raw in lessons:
        features = Features.of(found := read_here(raw), HASH_KEY)
        score = analyse(features, model.table.peek(features)).score
        messages.append((found.id, features))
        scores.append(score.total)
        parts |= {name for name, weight in score.parts.items() if weight}
        if label:
            model.learn(found.id, label, features)
    signs = np.array([{"spam": 1, "ham": -1, None: 0}[label] for label, _ in lessons])
    replayed = Model(pool_of(messages), FITTED).run(np.arange(len(signs)), signs)
    assert replayed.tolist() == pytest.approx(scores, abs=0.01)
    assert parts >= {"passage", "document_text", "known_sender"}
