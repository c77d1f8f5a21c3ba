"""Searches in large sets of points. They run on the host, in SciPy's k-d tree.

They return only indices, which have no derivative, so a traced fit can call them.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from .host import call_host


def on_host(
    search: Callable[[np.ndarray, np.ndarray], PyTree[np.ndarray]],
    shapes: PyTree[jax.ShapeDtypeStruct],
    points: Float[Array, "n d"],
    present: Bool[Array, " n"],
) -> PyTree[Array]:
    """Calls `search(points, rows)` on the rows that are present, and at least one."""

    def run(points: np.ndarray, present: np.ndarray) -> PyTree[np.ndarray]:
        # A fit that is failing anyway can bring NaN, or no rows at all.
        rows = np.flatnonzero(present) if present.any() else np.zeros(1, int)
        return search(np.nan_to_num(points[rows].astype(float), posinf=0, neginf=0), rows)

    return call_host(run, shapes, points, present)


def indices(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.int32)


def kd_tree(points: Float[np.ndarray, "n d"]) -> Any:
    from scipy.spatial import KDTree  # slow to import, and small fits never need it

    # XLA's threads flush subnormal numbers to 0. The tree splits a run of zeros at the next
    # number up, and would then recurse until the process crashed.
    return KDTree(points + 1e-200)


def earlier_neighbours(points: Float[np.ndarray, "n d"], count: int) -> Int[np.ndarray, "n count"]:
    """For each point, its nearest among those before it; -1 where there are too few."""
    found = np.full((len(points), count), -1)
    stop = len(points)
    while stop > 1:
        # For the last half of a prefix, at least half of the candidates come earlier.
        start = stop // 2
        ranks = np.arange(1, 3 * count + 1)
        candidates = kd_tree(points[:stop]).query(points[start:stop], ranks, workers=-1)[1]
        later = candidates >= np.arange(start, stop)[:, None]
        nearest = np.argsort(later, axis=1, kind="stable")[:, :count]
        found[start:stop] = np.take_along_axis(np.where(later, -1, candidates), nearest, axis=1)
        stop = start
    return found
