"""Which simulation to run next, and at which fidelity."""

import functools
import logging
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from .._api.checking import check, checked
from .._api.fitting import reserve
from .._api.model import AbstractModel, model_of, require_concrete, require_single
from .._api.querying import with_error_bars, with_posterior
from .._api.state import fit_state
from .._compile import compiling
from .._data.dataset import capacity_for
from .._data.labels import is_table
from .._data.settings import require_integer, require_one_of
from .._data.space import Points, Space
from .._limits import TooLarge
from .choice import Knowledge, best_run, rate_for_accuracy, rate_for_minimum
from .criteria import Constraints, Criteria, OutputFunction, read_costs
from .minimise import search_effort
from .penalties import find_penalties
from .problem import Problem, Runs

MAX_RUNS = 1_000


class Suggestion(NamedTuple):
    x: Any
    """One row a run, also if there is only one. In a space with names, a dict of columns."""
    fidelity: Int[np.ndarray, " n"]
    """Each run's level, from 0 = cheapest."""


def suggest(
    model: AbstractModel,
    costs: Any,
    goal: str = "minimum",
    n: int = 1,
    objective: OutputFunction | None = None,
    constraints: Constraints | None = None,
    pending: Any = None,
    avoid: Any = None,
    *,
    space: Space | None = None,
    key: Any = None,
) -> Suggestion:
    """The next `n` runs with the most value for their cost, between the model's `lb` and `ub`.

    Args:
        model: A model with error bars: co-kriging, or Kriging at every level.
        costs: Of one run at each level, cheapest first, in any unit.
        goal: `"minimum"`, or `"accuracy"` to improve the model everywhere.
        n: How many runs. Each is chosen as if those before it were pending.
        objective: As for `find_minimum`.
        constraints: As for `find_minimum`.
        pending: Runs that have started: a `Suggestion`, a tuple `(x, fidelity)`, or a list of
            these. Points with no fidelity count at every level.
        avoid: Runs that failed, in the same forms. Their surroundings are avoided too.
        space: Where to search, in place of the model's bounds.
        key: For the search's starting points. The default is fixed, so answers repeat.
    """
    require_single(model)
    with_posterior(model)
    if goal == "accuracy":
        with_error_bars(model, None, "covariance", "noise_variance")
    require_concrete(model, "suggest")
    check(model)
    require_integer("n", n, 1, MAX_RUNS)
    costs = read_costs(costs, model.num_levels)
    require_one_of("goal", goal, ["minimum", "accuracy"])
    problem, rate = Problem.of(model, space), rate_for_accuracy
    failures, started = (
        _read_runs(problem, runs, name, space is not None)
        for runs, name in ((avoid, "avoid"), (pending, "pending"))
    )
    penalised = Runs(failures.x[:0], failures.fidelities[:0])
    if goal == "minimum":
        criteria = Criteria(objective, constraints, model.layout.output_shape, model.output_names)
        rate = functools.partial(rate_for_minimum, criteria)
        model, penalised = _without_penalties(problem, criteria)
    elif objective is not None or constraints is not None:
        raise ValueError(
            "goal='accuracy' improves every output everywhere, so it takes no `objective` or "
            "`constraints`."
        )

    with compiling(("suggest", type(model.state.surrogate)), search_effort(model)):
        problem = problem.with_model(_with_room(model, len(started.x) + n - 1))
        known = Knowledge.of(problem, started, failures.plus(*penalised), penalised.x)
        runs = []
        while len(runs) < n and (run := best_run(rate, known, costs, key)):
            runs.append(run)
            known = known.with_pending(*run) if len(runs) < n else known
    if not runs:
        raise ValueError(
            "There is no run to suggest: either the space is used up (give a wider one, or a "
            "wider `lb` and `ub` to `fit`), or the objective or a constraint is NaN everywhere."
        )
    if len(runs) < n:
        logging.getLogger("jaxsurr").warning("The space is used up after %d runs.", len(runs))
    x, fidelities = map(np.array, zip(*runs, strict=True))
    return Suggestion(problem.space.shown(x), fidelities)


def _without_penalties(problem: Problem, criteria: Criteria) -> tuple[AbstractModel, Runs]:
    """The model fitted again without them, if there are any, and those runs."""
    model, space = problem.model, problem.space
    judged = [(space.features(x), criteria.values(y)) for x, y in problem.samples]
    found = find_penalties(judged, len(criteria.objectives))
    x = [x[rows] for (x, _), rows in zip(problem.samples, found, strict=True)]
    runs = Runs(np.vstack(x), np.repeat(range(len(x)), list(map(len, x))))
    if len(runs.x) == 0:
        return model, runs
    (structure, _, dataset, seed, _), levels = model.state, []
    for level, rows in zip(jax.device_get(dataset.levels), found, strict=True):
        is_penalty = np.isin(range(level.capacity), np.flatnonzero(level.usable)[rows])
        levels.append(level._replace(weights=np.where(is_penalty, 0, level.weights)))
    state = fit_state(structure, dataset.replace(levels=tuple(levels)), seed)
    return checked(model_of(state, model.layout)), runs


def _read_runs(problem: Problem, runs: Any, name: str, must_be_inside: bool) -> Runs:
    model, levels, inputs = problem.model, problem.top + 1, problem.model.layout.inputs
    several = isinstance(runs, list) and all(_has_fidelity(run, inputs) for run in runs)
    found = Runs(np.zeros((0, inputs)), np.zeros(0, int))
    for group in runs if several else [] if runs is None else [runs]:
        x, fidelity = group if _has_fidelity(group, inputs) else (group, None)
        x = _read_points(problem, x, name, must_be_inside)
        if fidelity is None:
            x, fidelity = np.repeat(x, levels, axis=0), np.tile(np.arange(levels), len(x))
        if np.shape(fidelity) not in {(), (len(x),)}:
            raise ValueError(f"`{name}` has {len(x)} points but {np.size(fidelity)} fidelities.")
        each = np.broadcast_to(fidelity, len(x)).tolist()
        found = found.plus(x, [_read_fidelity(model, fidelity, name) for fidelity in each])
    return found


def _read_points(problem: Problem, x: Any, name: str, must_be_inside: bool) -> Points:
    layout, space = problem.model.layout, problem.space
    if must_be_inside:
        x = space.read(x, f"`{name}`")
    else:
        x = np.asarray(layout.read_queries(x), float)
        x = x.reshape(np.prod(layout.batch_shape(x.shape), dtype=int), layout.inputs)
    if not np.isfinite(x).all():
        raise ValueError(f"`{name}` holds a point that is not finite.")
    for fault in filter(None, space.faults(x) if must_be_inside else ()):
        raise ValueError(f"`{name}` holds a point outside the space: {fault}.")
    return x


def _has_fidelity(runs: Any, inputs: int) -> bool:
    """Tells `(x, fidelity)` from two points or two coordinates by shape, never by number type."""
    if not isinstance(runs, tuple) or len(runs) != 2 or is_table(runs[1]):
        return False
    return inputs == 1 or is_table(runs[0]) or np.shape(runs[0]) not in {(), np.shape(runs[1])}


def _read_fidelity(model: AbstractModel, fidelity: Any, name: str) -> int:
    if isinstance(fidelity, float) and fidelity.is_integer():
        fidelity = int(fidelity)
    if model.num_levels == 1 and fidelity in (0, "high"):
        return 0
    try:
        return model.read_fidelity(fidelity)
    except ValueError as error:
        raise ValueError(
            f"{error} In `{name}`, a tuple of two is (x, fidelity); give two points as a list."
        ) from None


def _with_room(model: AbstractModel, runs: int) -> AbstractModel:
    """Storage for that many more runs at any level, so that a batch compiles once."""
    dataset = model.state.dataset
    if all(
        count + runs <= room for count, room in zip(dataset.counts, dataset.capacities, strict=True)
    ):
        return model
    *low, high = (capacity_for(count + runs) - count for count in dataset.counts)
    try:
        return reserve(model, low or 0, high)
    except TooLarge:
        return model
