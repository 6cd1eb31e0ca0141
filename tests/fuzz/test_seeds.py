"""Keeps the fuzzer's targets working, on seeded changes of their seeds."""

import random

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.SEEDS)
def test_the_invariants_in_the_targets_hold(name):
    dice = random.Random(1)
    for seed in targets.SEEDS[name] * 100:
        start = dice.randrange(len(seed))
        getattr(targets, name)(seed[:start] + dice.randbytes(dice.randrange(3)) + seed[start + 1 :])
