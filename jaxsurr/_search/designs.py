"""Space-filling designs, nested across levels."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from .._api.state import seed_of
from .._data.settings import require_integer, require_one_of
from .._limits import require_table
from .problem import Domain

UnitPoints = Float[np.ndarray, "n d"]


def sample(
    n: int | Sequence[int], lb: Any, ub: Any, method: str = "sobol", *, key: Any = None
) -> Any:
    """Points that fill the box from `lb` to `ub`.

    Args:
        n: How many points. A list of sizes, cheapest level first, gives a list of
            nested designs: each is the first rows of the one before it.
        lb, ub: One bound an input. Two numbers give points of shape `(n,)`.
        method: `"sobol"`, `"lhs"` (Latin hypercube) or `"halton"`. Nested designs are
            all Latin hypercubes if each size divides the one before it; otherwise the
            larger ones may leave a few strata empty.
        key: A JAX random key for the scrambling. The default is fixed.

    Returns:
        A NumPy array `(n, d)`, or a list of them.

    >>> x_low, x_high = sample([40, 8], lb=[0, 100], ub=[1, 300])
    >>> x_low.shape, bool((x_low[:8] == x_high).all())
    ((40, 2), True)
    """
    require_one_of("method", method, _METHODS)
    domain, sizes = Domain.read(lb, ub), read_sizes("n", n)
    require_table(sizes[0], domain.inputs, 0)
    unit = _METHODS[method](sizes, domain.inputs, generator(key))
    designs = [domain.points(unit[:size]) for size in sizes]
    return designs if np.ndim(n) else designs[0]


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
