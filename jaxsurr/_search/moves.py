"""Moving about a space without leaving it. It is host code, since a space's constraints are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .._data.space import Points, Space
from .._data.variables import Variable

Loss = Callable[[Points], Float[np.ndarray, " n"]]

TILE = 128
"""A model answers so many points in one call."""
_DIFFERENCE = 1e-5
_MARGIN = 1e-8
"""SLSQP nears a constraint from either side, so it aims this far inside, in widths of the box."""


def onto_plane(space: Space, x: Points, movable: Bool[np.ndarray, " d"]) -> Points:
    """Projects onto the equalities. An input that reaches a bound stays there."""
    slopes, targets = space.plane
    if not len(targets):
        return x
    unit, free = space.to_unit(x), np.tile(movable & (space.lb < space.ub), (len(x), 1))
    for _ in range(x.shape[1]):
        steps = (
            np.linalg.pinv(slopes * free[:, None], 1e-10) @ (targets - unit @ slopes.T)[..., None]
        )
        moved = unit + steps[..., 0] * free
        unit = moved.clip(0, 1)
        if (unit == moved).all():
            break
        free &= unit == moved
    return np.where(movable, (space.lb + unit * space.widths).clip(space.lb, space.ub), x)


def settled(space: Space, x: Points) -> Points:
    """Nearby points whose inputs take allowed values, and meet the equalities if they can."""
    relaxed = onto_plane(space, x.clip(space.lb, space.ub), np.abs(space.plane[0]).sum(0) > 0)
    return onto_plane(space, space.nearest(relaxed), space.continuous)


def neighbours(space: Space, parents: Points, reach: Any, rng: np.random.Generator) -> Points:
    """Random steps of about `reach` widths, in all inputs or a few. Some may break a constraint."""
    count, inputs = parents.shape
    lengths = reach * np.exp(rng.uniform(-1.5, 0.7, (count, 1)))
    moves = rng.random((count, inputs)) < rng.choice([1.5 / inputs, 1], (count, 1))
    x = parents + moves * lengths * space.widths * rng.normal(size=parents.shape)
    discrete = [i for i, variable in enumerate(space.variables) if variable.values]
    for i in discrete:
        jumps = rng.random(count) < 1 / (len(discrete) + space.continuous.any())
        x[:, i] = _jumped(space.variables[i], parents[:, i], x[:, i], jumps, rng)
    return settled(space, x)


def _jumped(variable: Variable, before: Any, after: Any, jumps: Any, rng: Any) -> Any:
    """A short step would never reach the next value, and categories have no order."""
    if variable.labels:
        return np.where(jumps, rng.integers(len(variable.labels), size=len(jumps)), before)
    return variable.at(variable.places(after) + jumps * rng.choice([-1, 1], len(jumps)))


def best_of_groups(x: Points, losses: Float[np.ndarray, " n"], groups: int) -> Points:
    """The lowest of each interleaved group, lowest first. They lie in more basins than the lowest
    few of all would."""
    order = np.argsort(losses, kind="stable")
    return x[order[np.sort(np.unique(order % groups, return_index=True)[1])]]


def climb(
    space: Space, loss: Loss, starts: Points, rounds: int, rng: np.random.Generator
) -> tuple[Points, Float[np.ndarray, " n"]]:
    """From each start, keeps the best of ever closer neighbours. Returns the ends and losses."""
    x, losses = starts.copy(), loss(starts)
    if space.listed is not None:
        return x, losses
    rows, brood = np.arange(len(x)), max(TILE // len(x), 16)
    for reach in np.geomspace(0.2, 0.01, rounds):
        children = neighbours(space, x.repeat(brood, 0), reach, rng)
        found = np.where(space.excess(children) <= 0, loss(children), np.inf)
        best = found.reshape(-1, brood).argmin(1) + brood * rows
        is_better = found[best] < losses
        x[is_better], losses[is_better] = children[best[is_better]], found[best[is_better]]
    return x, losses


def polish(
    space: Space, criteria: Callable[[Points], Float[np.ndarray, "n c"]], start: Any, steps: int
) -> Points:
    """The points in the space that SLSQP visits, as it moves the continuous inputs.

    `criteria` gives a value to minimise, of a size near 1, and then any constraints.
    """
    from scipy.linalg import orth
    from scipy.optimize import minimize  # slow to import

    free = space.continuous
    normals, first = orth(space.plane[0][:, free].T).T, space.to_unit(start)[free]
    if len(normals) >= len(first):
        return start[None]
    offsets = _DIFFERENCE * np.vstack([0 * first, np.eye(len(first)), -np.eye(len(first))])
    visited, known = [start], {}

    def linearised(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if unit.tobytes() not in known:
            around, x = (
                (np.nan_to_num(unit) + offsets).clip(0, 1),
                np.tile(start, (len(offsets), 1)),
            )
            x[:, free] = space.lb[free] + around * space.widths[free]
            x = x.clip(space.lb, space.ub)
            values = np.nan_to_num(
                np.hstack([criteria(x), space.constraint_values(x)]), False, 1e30, 1e30, -1e30
            )
            rises, runs = (np.subtract(*np.split(a[1:], 2)) for a in (values, around))
            known[unit.tobytes()] = values[0], rises.T / np.diag(runs)
            visited.append(x[0])
        return known[unit.tobytes()]

    sizes = np.linalg.norm(linearised(first)[1][1:], axis=1)
    active = 1 + np.flatnonzero(sizes > 0)
    sizes = sizes[active - 1]
    constraints = [
        {"type": "eq", "fun": lambda u: normals @ (u - first), "jac": lambda _: normals},
        {
            "type": "ineq",
            "fun": lambda u: -linearised(u)[0][active] / sizes - _MARGIN,
            "jac": lambda u: -linearised(u)[1][active] / sizes[:, None],
        },
    ]
    minimize(
        lambda u: (linearised(u)[0][0], linearised(u)[1][0].copy()),
        first,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(first),
        constraints=constraints,
        options={"maxiter": steps, "ftol": 1e-11 if steps > 20 else 1e-4},
    )
    x = np.vstack([start, onto_plane(space, np.array(visited), free)])
    return x[space.excess(x) <= 0]
