"""What it costs jaxsurr, egobox and SMT to get within 1% of a minimum.

    python benchmarks/optimization.py [--cache FILE] [--only useful useless accuracy speed]

Costs are in expensive runs, and a cheap run costs 1/20. The peers use the expensive
function alone, at their default settings. Both start from max(inputs + 1, 5) points,
which is egobox's default; SMT has none. "Within 1%" is reported against two spreads of
the function, as range / standard deviation. A search that is not there by the
problem's cap counts as the cap.
"""

import argparse
import contextlib
import json
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from optimization_problems import USEFUL, USELESS, Problem

import jaxsurr as js

TOLERANCE = 0.01
COSTS = (1 / 20, 1)
SEEDS = range(10)
ACCURACY_SEEDS = range(3)
ACCURACY_PROBLEMS = ("forrester", "branin", "currin", "hartmann3", "park")


class Arrived(BaseException):
    """Ends a search from inside its function, past any `except Exception`."""


class Meter:
    """Charges for runs, and notes the cost at which each tolerance is first met."""

    def __init__(self, problem: Problem):
        self.problem = problem
        self.spent = 0.0
        self.targets = {
            name: problem.minimum + TOLERANCE * spread for name, spread in problem.spreads.items()
        }
        self.costs = dict.fromkeys(self.targets, float(problem.cap))

    def low(self, x):
        self.spent += COSTS[0]
        return self.problem.low(np.asarray(x))

    def high(self, x):
        self.spent += COSTS[1]
        y = self.problem.high(np.asarray(x))
        for name, target in self.targets.items():
            if y <= target:
                self.costs[name] = min(self.costs[name], self.spent)
        return y

    def high_until_there(self, x):
        y = self.high(x)
        if y <= min(self.targets.values()):
            raise Arrived
        return y


def initial_size(problem: Problem) -> int:
    return max(len(problem.lb) + 1, 5)


def bounds(problem: Problem) -> np.ndarray:
    return np.column_stack([problem.lb, problem.ub]).astype(float)


def by_row(function):
    return lambda rows: np.array([[function(x)] for x in rows])


def run_egobox(meter: Meter, seed: int) -> None:
    import egobox

    problem, target = meter.problem, min(meter.targets.values())
    search = egobox.Egor(bounds(problem), target=target, seed=seed)
    search.minimize(by_row(meter.high), max_iters=problem.cap - initial_size(problem))


def run_smt(meter: Meter, seed: int) -> None:
    from smt.applications import EGO
    from smt.design_space import DesignSpace
    from smt.surrogate_models import KRG

    space = DesignSpace(bounds(meter.problem))
    kriging = KRG(design_space=space, print_global=False, seed=seed)
    size = initial_size(meter.problem)
    search = EGO(surrogate=kriging, n_doe=size, n_iter=meter.problem.cap - size, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        search.optimize(by_row(meter.high_until_there))


def run_jaxsurr(meter: Meter, seed: int) -> None:
    problem, functions = meter.problem, [meter.low, meter.high_until_there]
    key = jax.random.key(seed)
    js.optimize(functions, problem.lb, problem.ub, COSTS, problem.cap, key=key, progress=False)


def cost_to_arrive(search: Callable, problem: Problem, seed: int) -> dict[str, float]:
    meter = Meter(problem)
    with contextlib.suppress(Arrived):
        search(meter, seed)
    return meter.costs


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


class Results:
    """Medians over the seeds. With a file, each result is computed once."""

    def __init__(self, path: Path | None):
        self.path = path
        self.known = json.loads(path.read_text()) if path and path.exists() else {}

    def medians(self, name: str, measure: Callable[[int], dict], seeds=SEEDS) -> np.ndarray:
        for seed in seeds:
            if f"{name}/{seed}" not in self.known:
                self.known[f"{name}/{seed}"] = measure(seed)
                if self.path:
                    self.path.write_text(json.dumps(self.known))
        return np.median([list(self.known[f"{name}/{seed}"].values()) for seed in seeds], axis=0)


def compare_costs(results: Results, problems: list[Problem], label: str) -> None:
    print("| Problem | Inputs | jaxsurr | egobox | SMT |\n|---|---|---|---|---|")
    table = []
    for problem in problems:
        searches = {label: run_jaxsurr, "egobox": run_egobox, "smt": run_smt}
        row = [
            results.medians(f"{name}/{problem.name}", partial(cost_to_arrive, search, problem))
            for name, search in searches.items()
        ]
        cells = " | ".join("{:.1f} / {:.1f}".format(*costs) for costs in row)
        print(f"| {problem.name} | {len(problem.lb)} | {cells} |", flush=True)
        table.append(row)
    ours, egobox, smt = np.swapaxes(table, 0, 1)
    for name, peer in ("egobox", egobox), ("SMT", smt), ("the better", np.minimum(egobox, smt)):
        ratios = *np.mean(ours / peer, axis=0), *(ours.mean(axis=0) / peer.mean(axis=0))
        line = "mean of ratios {:.2f} / {:.2f}; ratio of means {:.2f} / {:.2f}".format(*ratios)
        print(f"Against {name}: {line}")


def compare_accuracy(results: Results) -> None:
    print("| Problem | Sobol | Suggested | Ratio |\n|---|---|---|---|")
    ratios = []
    for problem in (problem for problem in USEFUL if problem.name in ACCURACY_PROBLEMS):
        measure = partial(errors_at_equal_cost, problem)
        sobol, suggested = results.medians(f"accuracy/{problem.name}", measure, ACCURACY_SEEDS)
        ratios.append(suggested / sobol)
        print(f"| {problem.name} | {sobol:.2g} | {suggested:.2g} | {ratios[-1]:.2f} |", flush=True)
    print(f"Mean of ratios {np.mean(ratios):.2f}")


def time_suggest(_: Results) -> None:
    problem = USEFUL[-1]
    x_low, x_high = js.sample([200, 20], problem.lb, problem.ub)
    low = x_low, problem.low(x_low)
    model = js.fit(js.CoKrigingStructure(), x_high, problem.high(x_high), low=low)
    for goal in "minimum", "accuracy":
        first, *warm = timeit.repeat(partial(js.suggest, model, COSTS, goal), number=1, repeat=6)
        print(f"goal={goal!r}: first call {first:.1f} s, then {np.median(warm):.3f} s")


PARTS = {
    "useful": partial(compare_costs, problems=USEFUL, label="jaxsurr"),
    "useless": partial(compare_costs, problems=USELESS, label="jaxsurr, useless"),
    "accuracy": compare_accuracy,
    "speed": time_suggest,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--cache", type=Path, help="a JSON file of results, to resume from")
    arguments = parser.parse_args()
    results = Results(arguments.cache)
    for part in arguments.only:
        print(f"\n## {part}\n")
        PARTS[part](results)
