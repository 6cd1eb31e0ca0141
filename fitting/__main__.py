"""Fit the scorer's constants with CMA-ES, and write them where the package reads them."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cma
import numpy as np

from fitting import objective, users
from nbfilter.classifier.scoring import constants
from nbfilter.classifier.scoring.constants import Constants

START = Constants(**json.loads(Path(__file__).with_name("start.json").read_text()))
"""Where the search begins: what earlier searches found, rounded."""
OF_USERS = ("rarity_power", "pull_starts", "pull_width", "chance_share", "sender_bonus")
SEED, POPULATION, GENERATIONS, GENERATIONS_FOR_USERS = 1, 16, 40, 12
FIRST_STEP = 0.02
"""Of a constant's logarithm. Those that act as exponents, or nearly so, take a third of it."""
_TOUCHY = ("balance_power", "common_discount", "passage_power")
_PRICE_OF_MOVING = 1.0
"""Of the square of that logarithm's change. It holds a constant that the mail says little about."""

_costs = None
"""Forked workers inherit it, with all the mail that it holds."""


def _total(fitted):
    return sum(_costs(fitted).values())


def minimise(costs, start, names, generations, processes):
    """The best constants that were tried. Only those named are moved."""
    global _costs
    _costs = costs

    def moved(steps):
        values = np.exp(steps) * [getattr(start, name) for name in names]
        return start._replace(**{n: float(f"{v:.3g}") for n, v in zip(names, values, strict=True)})

    print("at first:", {name: round(float(cost), 3) for name, cost in costs(start).items()})
    scales = [1 / 3 if name in _TOUCHY else 1 for name in names]
    options = {"seed": SEED, "popsize": POPULATION, "CMA_stds": scales, "verbose": -9}
    search = cma.CMAEvolutionStrategy(np.zeros(len(names)), FIRST_STEP, options)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as workers:
        for generation in range(1, generations + 1):
            tries = search.ask()
            totals = np.array(list(workers.map(_total, map(moved, tries))))
            search.tell(tries, list(totals + _PRICE_OF_MOVING * np.square(tries).sum(axis=1)))
            print(
                f"{generation}: best {totals.min():.3f}, median {np.median(totals):.3f}", flush=True
            )
    best = moved(search.result.xbest)
    print("at last:", {name: round(float(cost), 3) for name, cost in costs(best).items()})
    return best


def main():
    parser = argparse.ArgumentParser(prog="python -m fitting", description=__doc__)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    processes = parser.parse_args().processes
    names = [name for name in Constants._fields if name not in OF_USERS]
    costs = partial(objective.costs, *objective.read_all(processes))
    fitted = minimise(costs, START, names, GENERATIONS, processes)
    costs = partial(users.costs, users.cases(fitted))
    fitted = minimise(costs, fitted, OF_USERS, GENERATIONS_FOR_USERS, processes)
    path = Path(constants.__file__).with_name("fitted.json")
    path.write_text(json.dumps(fitted._asdict(), indent=2) + "\n")
    print(f"Wrote {path}. Now run benchmarks.accuracy, benchmarks.evasion and benchmarks.forgery.")


if __name__ == "__main__":
    main()
