"""Comparing points by their criteria: the objectives, then the constraints. This is host code."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, "n c"]

_MOST_BOXES = 192


def spreads_of(values: Values) -> Float[np.ndarray, " c"]:
    """A unit for each column, in which the columns can be compared."""
    deviations = np.ma.masked_invalid(values).std(0).filled(0)
    return np.where(deviations > 0, deviations, 1)


def violations(values: Values, objectives: int) -> Float[np.ndarray, " n"]:
    """By how much the worst constraint fails; infinite if any value is NaN."""
    return np.where(np.isnan(values).any(1), np.inf, values[:, objectives:].max(1, initial=0))


def undominated(values: Values) -> Int[np.ndarray, " front"]:
    """The rows that no other beats or equals in every column, by their first."""
    rest, front = np.lexsort(values.T[::-1]), []
    while len(rest):
        front.append(rest[0])
        rest = rest[(values[rest] < values[rest[0]]).any(1)]
    return np.array(front, int)


def best_rows(values: Values, objectives: int, spreads: Any = None) -> tuple[np.ndarray, bool]:
    """The front of the feasible rows and True; or the row that comes nearest, and False."""
    excess = violations(values / (spreads_of(values) if spreads is None else spreads), objectives)
    feasible = np.flatnonzero(excess == 0)
    if len(feasible):
        return feasible[undominated(values[feasible, :objectives])], True
    return excess.argsort()[:1], False


def improving_boxes(front: Values, reference: Float[np.ndarray, " c"]) -> tuple[Values, Values]:
    """The corners of disjoint boxes that cover what is below `reference` and not dominated."""
    lower, upper = np.full((1, len(reference)), -np.inf), reference[None].astype(float)
    for point in front[np.argsort(front[:, 0])]:
        is_cut = (point < upper).all(1)
        lowers, uppers, low, up = [lower[~is_cut]], [upper[~is_cut]], lower[is_cut], upper[is_cut]
        for axis, value in enumerate(point):
            below = low[:, axis] < value
            lowers.append(low[below])
            uppers.append(np.where(np.arange(len(point)) == axis, value, up[below]))
            low[:, axis] = np.maximum(low[:, axis], value)
        lower, upper = np.vstack(lowers), np.vstack(uppers)
    # Their number grows fast with the objectives, and the smallest add little.
    floor = 1.2 * np.vstack([front, reference]).min(0) - 0.2 * reference
    largest = np.argsort(-(upper - np.maximum(lower, floor)).prod(1))[:_MOST_BOXES]
    return lower[largest], upper[largest]
