"""Space-filling designs, nested across levels."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .._api.state import seed_of
from .._data.settings import require_integer, require_one_of
from .._data.space import Points, Space, distinct, read_space
from .._limits import require_table
from .moves import neighbours, onto_plane, settled

UnitPoints = Float[np.ndarray, "n d"]

_LEAST_SHARE = 1 / 64
"""Of the box. A space that takes up less is filled by a random walk, and not by rejection."""


def sample(
    n: int | Sequence[int],
    lb: Any = None,
    ub: Any = None,
    method: str = "sobol",
    *,
    space: Space | None = None,
    key: Any = None,
) -> Any:
    """Points that fill the box from `lb` to `ub`, or a space.

    Args:
        n: How many points. A list of sizes, cheapest level first, gives a list of
            nested designs: each is the first rows of the one before it.
        lb, ub: One bound an input. Two numbers give points of shape `(n,)`.
        method: `"sobol"`, `"lhs"` (Latin hypercube) or `"halton"`. Nested designs are
            all Latin hypercubes if each size divides the one before it; otherwise the
            larger ones may leave a few strata empty.
        space: In place of the bounds. Its points are all different.
        key: A JAX random key for the scrambling. The default is fixed.

    Returns:
        A NumPy array `(n, d)`, or for a space with names a dict of columns; or a list of them.

    >>> x_low, x_high = sample([40, 8], lb=[0, 100], ub=[1, 300])
    >>> x_low.shape, bool((x_low[:8] == x_high).all())
    ((40, 2), True)
    """
    require_one_of("method", method, _METHODS)
    is_box, space, sizes = space is None, read_space(space, lb, ub), read_sizes("n", n)
    require_table(sizes[0], len(space.variables), 0)
    rng = generator(key)
    unit = _METHODS[method](sizes, len(space.variables), rng)
    x = space.from_unit(unit) if is_box else filled(space, unit, rng)
    if len(x) < sizes[0]:
        raise ValueError(f"`n` is {sizes[0]}, but only {len(x)} points were found in the space.")
    designs = [space.shown(x[:size]) for size in sizes]
    return designs if np.ndim(n) else designs[0]


def scattered(space: Space, count: int, rng: np.random.Generator) -> Points:
    """For a search to start from: up to that many points, or all that are listed."""
    if space.listed is not None:
        return space.listed
    x = _inside(space, sobol(count, len(space.variables), rng), rng)
    return x if len(x) >= count // 16 else _walked(space, count // 4, rng)


def filled(space: Space, unit: UnitPoints, rng: np.random.Generator) -> Points:
    """The design `unit` in a space. Others replace the points that fall outside it or repeat."""
    count, inputs = unit.shape
    if space.candidates is not None and space.listed is not None:
        return farthest_first(space.listed, space.features(space.listed), count, rng)
    x, draws = _inside(space, unit, rng), max(count, 128)
    while len(x) < count and len(x) >= draws * _LEAST_SHARE - 4 and draws < 1e3 * (count + 128):
        x = distinct(np.vstack([x, _inside(space, sobol(draws, inputs, rng), rng)]))
        draws *= 2
    if len(x) < count:
        rest = _walked(space, max(2 * count, 256), rng) if space.listed is None else space.listed
        x = distinct(np.vstack([x, rng.permutation(rest)]))
    return x[:count]


def farthest_first(x: Points, places: Points, count: int, rng: np.random.Generator) -> Points:
    """Up to that many rows, each as far from those before it as can be (Gonzalez, 1985)."""
    rows, gaps = [rng.integers(len(x))], np.full(len(x), np.inf)
    while len(rows) < min(count, len(x)):
        gaps = np.minimum(gaps, np.square(places - places[rows[-1]]).sum(1))
        gaps[rows[-1]] = -1
        rows.append(gaps.argmax())
    return x[rows]


def _inside(space: Space, unit: UnitPoints, rng: np.random.Generator) -> Points:
    x = _in_plane(space, space.from_unit(unit), rng)
    return distinct(x[space.excess(x) <= 0])


def _in_plane(space: Space, x: Points, rng: np.random.Generator) -> Points:
    """Spreads the inputs that equalities bind evenly over them, by hit-and-run (Smith, 1984)."""
    slopes, bound = space.plane[0], space.plane[0].any(0) & (space.lb < space.ub)
    if not bound.any():
        return x
    unit = space.to_unit(onto_plane(space, x, bound))[:, bound]
    unit = (unit + unit.mean(0)) / 2
    along = np.eye(bound.sum()) - np.linalg.pinv(slopes[:, bound]) @ slopes[:, bound]
    for _ in range(20 * bound.sum()):
        # Differences of points follow the shape of a thin region.
        steps = unit[rng.permutation(len(x))] - unit[rng.permutation(len(x))]
        steps = (steps + 0.03 * rng.normal(size=unit.shape)) @ along
        with np.errstate(all="ignore"):
            ends = np.where(np.abs(steps) > 1e-12, np.stack([-unit, 1 - unit]) / steps, np.nan)
        least, most = np.fmax.reduce(ends.min(0), 1), np.fmin.reduce(ends.max(0), 1)
        unit += np.nan_to_num(least + rng.random(len(x)) * (most - least))[:, None] * steps
    x[:, bound] = space.lb[bound] + unit * space.widths[bound]
    return settled(space, x)


def _walked(space: Space, count: int, rng: np.random.Generator) -> Points:
    """Points in a small part of the box, by tightening its constraints step by step (the subset
    simulation of Au and Beck, 2001)."""
    x = _in_plane(space, space.from_unit(sobol(count, len(space.variables), rng)), rng)
    excess, rounds_inside = space.excess(x), 0
    for _ in range(200):
        limit = np.sort(excess)[count // 2]
        rows = np.resize(np.flatnonzero(excess <= limit), count)
        x, excess = x[rows], excess[rows]
        spread = np.maximum(space.to_unit(x).std(0), 1e-9)
        along = rng.random((count, 1)) * (x[rng.permutation(count)] - x[rng.permutation(count)])
        trials = neighbours(space, x + along / 2, spread * rng.choice([1e-3, 0.5], (count, 1)), rng)
        found = space.excess(trials)
        x[found <= limit], excess[found <= limit] = trials[found <= limit], found[found <= limit]
        if (rounds_inside := rounds_inside + (limit <= 0)) > 12:
            break
    if not (excess <= 0).any():
        raise ValueError(
            "The space is empty: no point was found that meets its constraints and equalities. "
            f"The nearest is {space.each(x[[excess.argmin()]])[0]}."
        )
    return distinct(x[excess <= 0])


def read_sizes(name: str, n: Any) -> list[int]:
    """The sizes of nested designs."""
    sizes = np.ravel(n).tolist()
    for size in sizes:
        require_integer(name, size, 1)
    if not sizes or sizes != sorted(sizes, reverse=True):
        raise ValueError(
            f"`{name}` must list the sizes cheapest level first, each no larger than the one "
            f"before it, but is {sizes}."
        )
    return sizes


def generator(key: Any, *stream: int) -> np.random.Generator:
    """The NumPy generator of a JAX key; `stream` plays the part of `fold_in`."""
    return np.random.default_rng([*np.asarray(seed_of(key), int).ravel(), *stream])


def _qmc() -> Any:
    """Imported on first use, since `scipy.stats` would slow every `import jaxsurr`."""
    from scipy.stats import qmc

    return qmc


def sobol(n: int, inputs: int, rng: np.random.Generator) -> UnitPoints:
    """The first `n` points of a scrambled Sobol sequence."""
    # SciPy warns about any draw that is not a power of two.
    return _qmc().Sobol(inputs, rng=rng).random_base2((n - 1).bit_length())[:n]


def _nested_latin(sizes: Sequence[int], inputs: int, rng: np.random.Generator) -> UnitPoints:
    """Grows the smallest design, adding points only in strata that are still empty."""
    unit = np.empty((0, inputs))
    for old, size in itertools.pairwise([0, *sorted(set(sizes))]):
        spread = _qmc().LatinHypercube(inputs, rng=rng).random(size - old)
        columns = []
        for taken, position in zip(unit.T, spread.T * (size - old), strict=True):
            empty = np.setdiff1d(np.arange(size), (taken * size).astype(int))
            strata = np.sort(rng.choice(empty, size - old, replace=False))
            columns.append((strata[position.astype(int)] + position % 1) / size)
        unit = np.vstack([unit, np.column_stack(columns)])
    return unit


_METHODS = {
    "sobol": lambda sizes, d, rng: sobol(sizes[0], d, rng),
    "lhs": _nested_latin,
    "halton": lambda sizes, d, rng: _qmc().Halton(d, rng=rng).random(sizes[0]),
}
