"""What it costs `optimize` to find a minimum or a front, beside the peers' stored results.

    python benchmarks/optimization.py [TABLE ...] [--materials FOLDER]

Costs are in expensive runs, and a cheap run costs 1/20. A cell is the median of five seeds.
A search that has not arrived by the problem's cap counts as the cap.
"""

import argparse
import logging
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
from design_problems import FRONTS, MIXED, MixedProblem
from optimization_problems import USEFUL, USELESS, Problem
from search_peers import COSTS, SEEDS, cost_to_arrive, stored
from timing import header, row

import jaxsurr as js

ACCURACY_PROBLEMS = ("forrester", "branin", "currin", "hartmann3", "park")
PARALLEL_PROBLEMS = ("branin", "camelback", "himmelblau")
SECONDS_A_RUN = 2.0


def ours(meter, seed, **options):
    problem = meter.problem
    is_mixed = isinstance(problem, MixedProblem)
    where = (
        {"space": js.Space(problem.variables)} if is_mixed else {"lb": problem.lb, "ub": problem.ub}
    )
    options |= {"costs": COSTS, "budget": problem.cap, "key": jax.random.key(seed)}
    js.optimize([meter.low, meter.high], **where, **options, progress=False)


def peer_median(peer, problem):
    """NaN while the seeds that are not stored could move it."""
    results = stored().get(peer, {}).get(problem.name, [])
    missing = len(SEEDS) - len(results)
    least, most = (np.median(results + missing * [end]) for end in (-np.inf, np.inf))
    return least if least == most else np.nan


def compare_costs(problems, *peers):
    header(
        "Problem",
        "jaxsurr",
        *(f"{peer} ({stored().get(peer, {}).get('version')})" for peer in peers),
    )
    ratios = []
    for problem in problems:
        cost = np.median([cost_to_arrive(ours, problem, seed) for seed in SEEDS])
        theirs = np.array([peer_median(peer, problem) for peer in peers])
        row(problem.name, *(f"{each:.1f}" for each in (cost, *theirs)))
        ratios.append(cost / theirs)
    row("Mean ratio", "", *(f"{ratio:.2f}" for ratio in np.nanmean(ratios, 0)))
    row("Worst ratio", "", *(f"{ratio:.2f}" for ratio in np.nanmax(ratios, 0)))


def compare_fronts():
    header("Problem", "Objectives", "jaxsurr, half the cost", "BoTorch qLogNEHVI")
    for problem in FRONTS:
        box = np.zeros(problem.inputs), np.ones(problem.inputs)
        search = partial(
            js.optimize, [problem.low, problem.high], *box, COSTS, problem.cap / 2, progress=False
        )
        fronts = [search(objective=lambda y: y, key=jax.random.key(seed)).y for seed in SEEDS]
        volumes = (
            np.median(list(map(problem.hypervolume, fronts))),
            peer_median("BoTorch qLogNEHVI", problem),
        )
        row(problem.name, len(problem.reference), *(f"{volume:.3f}" for volume in volumes))


def search_materials(folder):
    """`low.csv` and `high.csv` list the same candidates, and end in the value to maximise."""
    low, high = (
        np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1) for name in ("low", "high")
    )
    rows, costs = {point.tobytes(): i for i, point in enumerate(high[:, :-1])}, []

    def simulate(table, x):
        if (y := table[rows[x.tobytes()], -1]) == high[:, -1].max() and table is high:
            raise KeyboardInterrupt
        return -y

    for seed in range(10):
        result = js.optimize(
            [partial(simulate, low), partial(simulate, high)],
            space=js.Space(candidates=high[:, :-1]),
            costs=[0.065, 1],
            budget=30,
            key=jax.random.key(seed),
            progress=False,
        )
        costs.append(round(result.history.spent + 1, 1) if result.interrupted else np.inf)
    print(f"\nThe best candidate cost a median of {np.median(costs):.1f}: {sorted(costs)}")


def seconds_to_arrive(problem, workers, seed, pace):
    """With runs that sleep in proportion to their cost. Planning counts too."""
    arrivals = []

    def simulate(level, x):
        time.sleep(pace * COSTS[level])
        if (y := [problem.low, problem.high][level](x)) <= problem.target and level:
            arrivals.append(time.perf_counter())
            raise KeyboardInterrupt
        return y

    start, functions = time.perf_counter(), [partial(simulate, level) for level in (0, 1)]
    with ThreadPoolExecutor(workers) as executor:
        options = {"executor": executor, "workers": workers, "key": jax.random.key(seed)}
        js.optimize(
            functions, problem.lb, problem.ub, COSTS, problem.cap, progress=False, **options
        )
    return min(arrivals, default=time.perf_counter()) - start


def compare_workers():
    header("Problem", "One worker", "Four", "Ratio")
    for problem in (problem for problem in USEFUL if problem.name in PARALLEL_PROBLEMS):
        for seed in SEEDS:  # to compile
            seconds_to_arrive(problem, 4, seed, 0)
        one, four = (
            np.median([seconds_to_arrive(problem, workers, seed, SECONDS_A_RUN) for seed in SEEDS])
            for workers in (1, 4)
        )
        row(problem.name, f"{one:.1f} s", f"{four:.1f} s", f"{four / one:.2f}")


def errors_at_equal_cost(problem: Problem, seed: int) -> dict[str, float]:
    """Test errors of a Sobol design, and of half of it completed by `goal="accuracy"`."""
    functions, key, lb, ub = (
        [problem.low, problem.high],
        jax.random.key(seed),
        problem.lb,
        problem.ub,
    )
    half = np.array([10, 1]) * ((len(lb) + 4) // 2)
    x_low, x_high = js.sample(half, lb, ub, key=key)
    low = x_low, problem.low(x_low)
    start = js.fit(js.CoKrigingStructure(), x_high, problem.high(x_high), low=low, lb=lb, ub=ub)
    start = js.reserve(start, low=3 * int(half[0]), high=2 * int(half[1]))

    sobol = start
    for level, x in enumerate(js.sample(2 * half, lb, ub, key=key)):
        rest = x[half[level] :]
        sobol = js.update(sobol, rest, functions[level](rest), fidelity=level)

    suggested, prices = start, (1, 20)  # in cheap runs, so that the sums are exact
    left = half @ prices
    while left:
        # Once an expensive run is out of reach, a prohibitive cost rules it out.
        costs = prices if left >= prices[1] else (1, 1e300)
        (x,), (level,) = js.suggest(suggested, costs, "accuracy", key=key)
        left -= prices[level]
        retune = level == 1 or left % 10 == 0
        suggested = js.update(suggested, x, functions[level](x), fidelity=level, retune=retune)

    test = js.sample(2000, lb, ub, "halton")
    truth = problem.high(test)
    return {
        name: float(np.sqrt(np.mean((model(test) - truth) ** 2)) / truth.std())
        for name, model in (("sobol", sobol), ("suggested", suggested))
    }


def compare_accuracy():
    header("Problem", "Sobol", "Suggested")
    for problem in (problem for problem in USEFUL if problem.name in ACCURACY_PROBLEMS):
        errors = [list(errors_at_equal_cost(problem, seed).values()) for seed in range(3)]
        row(problem.name, *(f"{error:.2g}" for error in np.median(errors, 0)))


def time_suggest():
    problem = USEFUL[-1]
    x_low, x_high = js.sample([200, 20], problem.lb, problem.ub)
    low = x_low, problem.low(x_low)
    model = js.fit(js.CoKrigingStructure(), x_high, problem.high(x_high), low=low)
    header("`goal`", "First call", "Then")
    for goal in "minimum", "accuracy":
        first, *warm = timeit.repeat(partial(js.suggest, model, COSTS, goal), number=1, repeat=6)
        row(goal, f"{first:.1f} s", f"{np.median(warm):.2f} s")


TABLES = {
    "useful": partial(compare_costs, USEFUL, "MFSEGO", "BoTorch MF-MES"),
    "useless": partial(compare_costs, USELESS, "egobox"),
    "mixed": partial(compare_costs, MIXED, "SMT mixed EGO"),
    "fronts": compare_fronts,
    "workers": compare_workers,
    "accuracy": compare_accuracy,
    "speed": time_suggest,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--materials", type=Path, help=search_materials.__doc__)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"unknown tables {sorted(unknown)}; choose from {', '.join(TABLES)}")
    logging.getLogger("jaxsurr").setLevel(logging.ERROR)
    if arguments.materials:
        search_materials(arguments.materials)
    for name in arguments.tables or ([] if arguments.materials else TABLES):
        print(f"\n## {name}")
        TABLES[name]()
