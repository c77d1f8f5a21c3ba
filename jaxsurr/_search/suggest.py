"""Which simulation to run next, and at which fidelity."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._api.checking import check
from .._api.fitting import reserve, update
from .._api.model import AbstractModel, require_concrete, require_single
from .._api.querying import with_error_bars, with_posterior
from .._compile import compiling
from .._data.dataset import capacity_for
from .._data.settings import require_integer, require_one_of
from .._limits import TooLarge
from .candidates import Failures, Knowledge, Rated, rate_for_accuracy, rate_for_minimum
from .designs import generator
from .minimise import search_effort
from .problem import Constraints, Criteria, OutputFunction, read_costs

Rating = Callable[[Knowledge, np.random.Generator], Rated]
Sites = tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"]]
"""Points, and the fidelity at which each one is run."""

MAX_RUNS = 1_000


class Suggestion(NamedTuple):
    x: Float[np.ndarray, "n ..."]
    """One row a run, also if there is only one."""
    fidelity: Int[np.ndarray, " n"]
    """Each run's level, from 0 = cheapest."""


class Choice(NamedTuple):
    x: Float[np.ndarray, "..."]
    level: int
    value_per_cost: float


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
    rate = _rating(goal, objective, constraints, model.layout.output_shape)
    failures = Failures.padded(*_read_runs(model, avoid, "avoid"))
    started, fidelities = _read_runs(model, pending, "pending")

    with compiling(("suggest", type(model.state.surrogate)), search_effort(model)):
        model = _with_room(model, len(started) + n - 1)
        for x, fidelity in zip(started, fidelities, strict=True):
            model = _as_if_run(model, x, fidelity)
        runs = [best_run(rate, model, costs, failures, key)]
        while len(runs) < n:
            model = _as_if_run(model, runs[-1].x, runs[-1].level)
            runs.append(best_run(rate, model, costs, failures, key))
    return Suggestion(np.array([run.x for run in runs]), np.array([run.level for run in runs]))


def best_run(
    rate: Rating, model: AbstractModel, costs: np.ndarray, failures: Failures, key: Any
) -> Choice:
    """The point and level of most value for the cost. A level of infinite cost is ruled out."""
    # Every new run changes the candidates, so that what one search misses the next can find.
    rng = generator(key, *model.state.dataset.counts[::-1], int((failures.fidelities >= 0).sum()))
    known = Knowledge.of(model, failures)
    candidates, log_values = rate(known, rng)
    log_ratios = np.where(np.isnan(log_values), -np.inf, log_values) - np.log(costs[:, None])
    level, index = np.unravel_index(log_ratios.argmax(), log_ratios.shape)
    if log_ratios[level, index] == -np.inf:
        raise ValueError(
            "There is no run to suggest: either every point of the domain has been tried (give "
            "`fit` a wider `lb` and `ub`), or the objective or a constraint is NaN everywhere."
        )
    return Choice(
        known.domain.points(candidates[index]), int(level), math.exp(log_ratios[level, index])
    )


def _rating(goal: str, objective: Any, constraints: Any, output_shape: tuple[int, ...]) -> Rating:
    require_one_of("goal", goal, ["minimum", "accuracy"])
    if goal == "minimum":
        return functools.partial(rate_for_minimum, Criteria(objective, constraints, output_shape))
    if objective is not None or constraints is not None:
        raise ValueError(
            "goal='accuracy' improves every output everywhere, so it takes no `objective` or "
            "`constraints`."
        )
    return rate_for_accuracy


def _read_runs(model: AbstractModel, runs: Any, name: str) -> Sites:
    layout, levels = model.layout, model.num_levels
    several = isinstance(runs, list) and all(_has_fidelity(run, layout.inputs) for run in runs)
    points, fidelities = [], []
    for group in runs if several else [] if runs is None else [runs]:
        x, fidelity = group if _has_fidelity(group, layout.inputs) else (group, None)
        x = np.asarray(layout.read_queries(x), float)
        x = x.reshape(np.prod(layout.batch_shape(x.shape), dtype=int), layout.inputs)
        if not np.isfinite(x).all():
            raise ValueError(f"`{name}` holds a point that is not finite.")
        if fidelity is None:
            x, fidelity = np.repeat(x, levels, axis=0), np.tile(np.arange(levels), len(x))
        if np.shape(fidelity) not in {(), (len(x),)}:
            raise ValueError(f"`{name}` has {len(x)} points but {np.size(fidelity)} fidelities.")
        points += list(x)
        fidelities += [
            _read_fidelity(model, each, name) for each in np.broadcast_to(fidelity, len(x)).tolist()
        ]
    return np.reshape(points, (-1, layout.inputs)), np.array(fidelities, int)


def _has_fidelity(runs: Any, inputs: int) -> bool:
    """Tells `(x, fidelity)` from two points or two coordinates by shape, never by number type."""
    if not isinstance(runs, tuple) or len(runs) != 2:
        return False
    return inputs == 1 or np.shape(runs[0]) not in {(), np.shape(runs[1])}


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


def _as_if_run(model: AbstractModel, x: np.ndarray, level: int) -> AbstractModel:
    """The model after a run that came out as predicted: the same mean, and less doubt."""
    fidelity = None if model.num_levels == 1 else level
    x = x.reshape(model.layout.point_shape)
    y = np.asarray(model.at(fidelity)(x))
    return update(model, x, y, fidelity=fidelity, retune=False)
