"""The lowest point of a model, or its Pareto front, under constraints on its outputs."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from .._api.checking import check
from .._api.model import AbstractModel, require_single
from .._api.state import fit_effort
from .._compile import Effort, compiling, is_eager
from .._data.labels import Names
from .._data.layout import labels
from .._data.space import Points, Space, distinct
from .criteria import Constraints, Criteria, OutputFunction
from .descent import locate_minimum
from .designs import farthest_first, generator, scattered
from .moves import best_of_groups, climb, neighbours, polish
from .pareto import Values, best_rows, spreads_of, violations
from .problem import Problem

_SCREENED = 2048
_STARTS = 16
_FRONT_POINTS = 64
_INFEASIBLE = 1e6
"""In spreads of the objective: more than any feasible point's value."""

Judge = Callable[[Points], Values]
"""The criteria at some points, in units of their spreads."""


class Minimum(NamedTuple):
    x: Any
    """The point, in the shape of one query. In a space with names, a dict."""
    y: Any
    """The model's outputs there: all of them, not the objective's value."""
    feasible: Any
    """False if no point found meets the constraints. `x` then comes nearest to doing so."""


class Front(Minimum):
    """For several objectives. `x` and `y` have a row a point, in the order of the first."""

    objectives: Values
    names: tuple[str, ...]
    """Of the objectives."""

    @classmethod
    def of(cls, x: Any, y: np.ndarray, feasible: bool, criteria: Criteria, names: Names) -> Self:
        front, outputs = cls(x, y, feasible), y.reshape(len(y), -1)
        front.objectives, slopes = criteria.linearised(outputs)
        front.objectives = front.objectives[:, : len(criteria.objectives)]
        known = labels(names, outputs.shape[1], "y")

        def name(index: int) -> str:
            """An output's, if the objective is that or its negative."""
            for sign, prefix in (1, ""), (-1, "-"):
                for k in np.flatnonzero(slopes[0, index] == sign):
                    if np.allclose(front.objectives[:, index], sign * outputs[:, k], atol=0):
                        return prefix + known[k]
            return f"objective {index}"

        front.names = tuple(given or name(i) for i, given in enumerate(criteria.objectives))
        return front


def find_minimum(
    model: AbstractModel,
    objective: OutputFunction | None = None,
    constraints: Constraints | None = None,
    *,
    space: Space | None = None,
) -> Minimum:
    """Searches a model between its `lb` and `ub`, by gradient descent from many starts.

    For one objective in a box it works under `jit` and `vmap`. Derivatives of `y` hold `x` fixed.

    Args:
        model: Any fitted model.
        objective: From the outputs at a point to the number to minimise, or to several, which
            gives a `Front`. It may be left out if there is one output.
        constraints: A function of the outputs, or a list of them. Each gives one number or
            several, and holds where they are <= 0.
        space: Where to search, in place of the model's bounds.

    >>> import jaxsurr as js
    >>> model = js.fit(js.SecondOrderPolynomialStructure(), [0, 1, 3], [4, 1, 1])
    >>> best = js.find_minimum(model, constraints=lambda y: 2.25 - y)
    >>> print(f"{best.x:.3f} {best.y:.3f}")
    0.500 2.250
    """
    require_single(model)
    layout = model.layout
    criteria = Criteria(objective, constraints, layout.output_shape, layout.output_names)
    objectives = len(criteria.objectives)
    with compiling(("minimum", type(model.state.surrogate)), search_effort(model)):
        if space is None and objectives == 1 and not layout.categories:
            x, feasible = locate_minimum(model, criteria)
            return Minimum(x, model(x), feasible)
        if not is_eager():
            raise TypeError(
                "With a space, categories or several objectives, `find_minimum` runs Python code "
                "between its steps. Call it outside jit, vmap and grad."
            )
        check(model)
        problem = Problem.of(model, space)
        x, feasible = _search(problem, criteria)
        y = problem.outputs(x).reshape(len(x), *layout.output_shape)
    if objectives == 1:
        return Minimum(problem.space.each(x)[0], y[0], feasible)
    return Front.of(problem.space.shown(x), y, feasible, criteria, layout.output_names)


def search_effort(model: AbstractModel) -> Effort:
    """A search asks about a few thousand points, which is less work than the fit was."""
    effort = fit_effort(model.state.dataset)
    return effort if max(model.state.dataset.capacities) > 128 else Effort.LEAST


def _search(problem: Problem, criteria: Criteria) -> tuple[Points, bool]:
    space, rng, objectives = problem.space, generator(None), len(criteria.objectives)
    x = scattered(space, _SCREENED, rng)
    if space.listed is None:  # a model with kinks has its minimum at a sample
        sampled = space.nearest(np.vstack([x[:_SCREENED] for x, _ in problem.samples]))
        x = np.vstack([x, sampled[space.excess(sampled) <= 0]])
    values = criteria.values(problem.outputs(x))
    spreads = spreads_of(values)
    # Constraints keep their zero, and objectives lose any offset that would swamp the rest.
    origin = np.nan_to_num(values[best_rows(values, objectives)[0][0]])
    origin[objectives:] = 0

    def judge(x: Points) -> Values:
        return (criteria.values(problem.outputs(x)) - origin) / spreads

    if space.listed is None:
        x = (
            _minima(space, judge, x, rng)
            if objectives == 1
            else _front(space, judge, x, objectives, rng)
        )
    rows, feasible = best_rows(judge(x), objectives, 1)
    return x[rows], feasible


def _loss(values: Values) -> Float[np.ndarray, " n"]:
    excess = violations(values, 1)
    return np.where(excess > 0, _INFEASIBLE * (1 + excess), values[:, 0])


def _polished(space: Space, judge: Judge, start: Float[np.ndarray, " d"]) -> Points:
    visited = polish(space, judge, start, 100)
    return visited[[_loss(judge(visited)).argmin()]]


def _minima(
    space: Space, judge: Judge, x: Points, rng: np.random.Generator, starts: int = _STARTS
) -> Points:
    """Steps among the discrete inputs alternate with descents in the continuous ones."""
    x = best_of_groups(x, _loss(judge(x)), starts)
    for _ in range(2):
        x = climb(space, lambda x: _loss(judge(x)), x, 12, rng)[0]
        x = np.vstack([_polished(space, judge, start) for start in distinct(x)])
    return x


def _front(
    space: Space, judge: Judge, x: Points, objectives: int, rng: np.random.Generator
) -> Points:
    """Evolves a front, then moves evenly spread points of it downhill in every objective."""

    def thinned(x: Points, count: int) -> Points:
        values = judge(x)
        rows = best_rows(values, objectives, 1)[0]
        x, front = x[rows], values[rows, :objectives]
        places = front / (np.ptp(front, axis=0) + 1e-12)
        return distinct(np.vstack([x[front.argmin(0)], farthest_first(x, places, count, rng)]))

    def end(index: int) -> Points:
        weights = 1e-4 + np.eye(objectives)[index]
        return _minima(space, lambda x: scalarised(judge(x), weights), x, rng, 4)

    def scalarised(values: Values, weights: Any, limits: Any = None) -> Values:
        bounded = [] if limits is None else [values[:, :objectives] - limits]
        return np.column_stack([values[:, :objectives] @ weights, values[:, objectives:], *bounded])

    x = np.vstack([x, *map(end, range(objectives))])
    for reach in np.geomspace(0.3, 0.02, 20):
        x = thinned(x, 4 * _FRONT_POINTS)
        pairs = rng.choice(x, (2, 8 * _FRONT_POINTS))
        between = pairs[0] + rng.choice([0, 0, 0.5], (len(pairs[0]), 1)) * (pairs[1] - pairs[0])
        children = neighbours(space, space.nearest(between), reach, rng)
        x = np.vstack([x, children[space.excess(children) <= 0]])
    if not space.continuous.any():
        return x
    x = thinned(x, _FRONT_POINTS * (objectives - 1))
    return np.vstack(
        [
            _polished(
                space,
                lambda x, limits=limits: scalarised(judge(x), np.ones(objectives), limits),
                start,
            )
            for start, limits in zip(x, judge(x)[:, :objectives], strict=True)
        ]
    )
