"""Other libraries' searches, at their defaults, and the store of what they achieved.

    pip install ".[search-peers]"
    python benchmarks/search_peers.py [PEER ...]

It runs whatever `search_peers.json` lacks, which takes hours from nothing. Each starts from
max(inputs + 1, 5) expensive runs, and the multi-fidelity ones from twice as many cheap runs too.
"""

import contextlib
import json
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from design_problems import FRONTS, MIXED
from optimization_problems import USEFUL, USELESS
from scipy.stats import qmc

COSTS = (1 / 20, 1)
SEEDS = range(5)
STORE = Path(__file__).with_suffix(".json")


class Finished(BaseException):
    """Ends a search from inside its function, past any `except Exception`."""


class Meter:
    """Charges for runs, until one reaches the problem's target or its cap is spent."""

    def __init__(self, problem):
        self.problem, self.spent, self.cost = problem, 0.0, float(problem.cap)

    def _charge(self, level):
        self.spent = round(self.spent + COSTS[level], 6)
        if self.spent > self.problem.cap:
            raise Finished

    def low(self, x):
        self._charge(0)
        return float(self.problem.low(x))

    def high(self, x):
        self._charge(1)
        if (y := float(self.problem.high(x))) <= self.problem.target:
            self.cost = self.spent
            raise Finished
        return y


def cost_to_arrive(search, problem, seed):
    meter = Meter(problem)
    with contextlib.suppress(Finished):
        search(meter, seed)
    return meter.cost


def initial_size(inputs):
    return max(inputs + 1, 5)


def bounds(problem):
    return np.column_stack([problem.lb, problem.ub]).astype(float)


def egobox(problem, seed):
    import egobox

    values, size = [], initial_size(len(problem.lb))

    def evaluate(rows):
        values.extend(problem.high(rows))
        return problem.high(rows)[:, None]

    search = egobox.Egor(bounds(problem), target=problem.target, seed=seed)
    search.minimize(evaluate, max_iters=problem.cap - size)
    return int(np.flatnonzero(np.array(values) <= problem.target).min(initial=problem.cap - 1) + 1)


def mfsego(meter, seed):
    from smt_optim import minimize

    functions = [lambda x, f=f: f(np.ravel(x)) for f in (meter.low, meter.high)]
    box, options = bounds(meter.problem), {"seed": seed}
    minimize(functions, box, "mfsego", list(COSTS), 1000, driver_kwargs=options, verbose=False)


def botorch_entropy(meter, seed):
    """Multi-fidelity max-value entropy search, over two discrete fidelities.

    It seldom asks for an expensive run at the optimum, so it is also credited with arriving
    if one more at its model's minimum would. That check is charged only if it succeeds.
    """
    import torch
    from botorch.acquisition import InverseCostWeightedUtility, PosteriorMean
    from botorch.acquisition.max_value_entropy_search import qMultiFidelityMaxValueEntropy
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import AffineFidelityCostModel, SingleTaskMultiFidelityGP
    from botorch.optim import optimize_acqf_mixed
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    problem, inputs = meter.problem, len(meter.problem.lb)
    box = torch.tensor([[0.0], [1.0]], dtype=torch.double).repeat(1, inputs + 1)
    utility = InverseCostWeightedUtility(AffineFidelityCostModel({-1: 1 - COSTS[0]}, COSTS[0]))

    def scaled(row):
        return qmc.scale(np.asarray(row[:-1])[None].clip(0, 1), problem.lb, problem.ub)[0]

    def evaluate(row):
        return -[meter.low, meter.high][round(float(row[-1]))](scaled(row))

    def maximiser(acquisition, levels):
        fixed = [{inputs: float(level)} for level in levels]
        return optimize_acqf_mixed(acquisition, box, 1, 4, fixed, 128, {"maxiter": 50})[0].detach()

    def at_top(points):
        return torch.cat([points[..., :-1], torch.ones_like(points[..., -1:])], -1)

    design = qmc.Sobol(inputs, rng=seed).random(2 * initial_size(inputs))
    x = torch.tensor(
        np.array([[*u, 0] for u in design] + [[*u, 1] for u in design[: len(design) // 2]])
    )
    y = [evaluate(row) for row in x]
    while True:
        values = torch.tensor(y, dtype=torch.double)[:, None]
        model = SingleTaskMultiFidelityGP(x, values, data_fidelities=[inputs])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        guess = scaled(maximiser(PosteriorMean(model), [1])[0])
        if problem.high(guess) <= problem.target:
            meter.high(guess)
        candidates = torch.rand(1000, inputs + 1, dtype=torch.double)
        entropy = qMultiFidelityMaxValueEntropy(
            model, candidates, cost_aware_utility=utility, project=at_top
        )
        x = torch.cat([x, maximiser(entropy, [0, 1])])
        y.append(evaluate(x[-1]))


def smt_mixed(meter, seed):
    """It has the expensive function alone."""
    from smt import design_space as ds
    from smt.applications import EGO
    from smt.surrogate_models import KRG, MixIntKernelType

    def variable(given):
        if isinstance(given, tuple):
            return ds.FloatVariable(*given)
        if isinstance(given, range):
            return ds.IntegerVariable(given[0], given[-1])
        return (ds.CategoricalVariable if isinstance(given[0], str) else ds.OrdinalVariable)(given)

    def evaluate(row):
        pairs = zip(variables.items(), row, strict=True)
        return meter.high({n: v[round(x)] if isinstance(v, list) else x for (n, v), x in pairs})

    variables = meter.problem.variables
    space = ds.DesignSpace([variable(given) for given in variables.values()], seed=seed)
    kriging = KRG(
        design_space=space, categorical_kernel=MixIntKernelType.GOWER, print_global=False, seed=seed
    )
    search = EGO(surrogate=kriging, n_doe=initial_size(len(variables)), n_iter=99, seed=seed)
    search.optimize(lambda rows: np.array([[evaluate(row)] for row in rows]))


def botorch_front(problem, seed):
    """The hypervolume that `qLogNEHVI` reaches for the cap, with the expensive function alone."""
    import torch
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    box = torch.tensor([[0.0], [1.0]], dtype=torch.double).repeat(1, problem.inputs)
    x = torch.tensor(qmc.Sobol(problem.inputs, rng=seed).random(initial_size(problem.inputs)))
    while len(x) < problem.cap:
        model = SingleTaskGP(x, -torch.tensor(problem.high(x.numpy())))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        reference = [-float(value) for value in problem.reference]
        acquisition = qLogNoisyExpectedHypervolumeImprovement(
            model, reference, x, prune_baseline=True
        )
        x = torch.cat([x, optimize_acqf(acquisition, box, 1, 4, 128, {"maxiter": 50})[0].detach()])
    return problem.hypervolume(problem.high(x.numpy()))


def metered(search):
    return lambda problem, seed: cost_to_arrive(search, problem, seed)


PEERS = {
    "egobox": ("egobox", egobox, USELESS),
    "MFSEGO": ("smt-optim", metered(mfsego), USEFUL),
    "SMT mixed EGO": ("smt", metered(smt_mixed), MIXED),
    "BoTorch qLogNEHVI": ("botorch", botorch_front, FRONTS),
    "BoTorch MF-MES": ("botorch", metered(botorch_entropy), USEFUL),
}


def stored():
    """For each peer, its version and each problem's results by seed."""
    return json.loads(STORE.read_text()) if STORE.exists() else {}


def complete(name):
    package, search, problems = PEERS[name]
    for problem, seed in ((problem, seed) for problem in problems for seed in SEEDS):
        record = stored().get(name, {})
        if record.get("version") != (installed := f"{package} {version(package)}"):
            record = {"version": installed}
        if seed == len(results := record.setdefault(problem.name, [])):
            results.append(round(search(problem, seed), 5))
            STORE.write_text(json.dumps(stored() | {name: record}, indent=1) + "\n")
            print(name, problem.name, results, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for peer in sys.argv[1:] or PEERS:
        complete(peer)
