"""Working through many rows a tile at a time, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .shards import per_shard

Result = TypeVar("Result")
Count = TypeVar("Count", int, Array)

LARGE_TILE = 16_384
"""Enough points to share a loop's step among cores, and few enough to stay in their caches."""


def divide_up(count: Count, size: int) -> Count:
    return -(-count // size)


def in_tiles(function: Callable[[Array], Result], points: Float[Array, "m d"], size: int) -> Result:
    """Applies a row-wise `function` to about `size` rows at a time."""
    return per_shard(lambda points: _in_tiles(function, points, size), points)


def _in_tiles(function: Callable[[Array], Result], points: Array, size: int) -> Result:
    count, inputs = points.shape
    symbolic = not isinstance(count, int)
    if symbolic or count <= min(size, 1024):
        return function(points)
    # Every tile takes rows from each device's share, so sharded rows stay where they are.
    shares = math.gcd(count, jax.device_count())
    share, steps = count // shares, divide_up(count, size)
    # XLA vectorises a loop that it divides among threads only if the parts are round.
    unit = 64 if size >= 1024 else min(size, 8)
    rows = unit * divide_up(share, steps * unit)
    rows += unit * (rows % 256 == 0)  # or a matrix's rows would all share a few sets of the cache
    padded = points.reshape(shares, share, inputs)
    padded = jnp.pad(padded, ((0, 0), (0, steps * rows - share), (0, 0)), mode="edge")
    tiles = lax.collapse(padded.reshape(shares, steps, rows, inputs).swapaxes(0, 1), 1, 3)

    def untile(results: Array) -> Array:
        results = results.reshape(steps, shares, rows, *results.shape[2:]).swapaxes(0, 1)
        return lax.collapse(lax.collapse(results, 1, 3)[:, :share], 0, 2)

    return jax.tree.map(untile, map_stacked(function, tiles))


def map_stacked(function: Callable[[Any], Result], stacked: Any) -> Result:
    """`lax.map`, without the loop when there is one item."""
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return lax.map(function, stacked)
    result = function(jax.tree.map(lambda leaf: leaf[0], stacked))
    return jax.tree.map(lambda leaf: leaf[None], result)


def in_tiles_of_width(
    function: Callable[[Array], Result], points: Float[Array, "m d"], width: int
) -> Result:
    """`in_tiles`, for a function that holds `width` temporary numbers a point."""

    def within(numbers: int) -> Callable[[Array], Result]:
        # Vectors and matrix products want 64 rows even beyond the cache, if memory allows.
        rows = max(8, min(8 * numbers // width, 64), min(numbers // width, LARGE_TILE))
        return lambda points: in_tiles(function, points, rows)

    # A CPU wants a tile in its cache; an accelerator wants few, large launches.
    cached, resident = 2**19, 2**26
    numbers = points.shape[0] * width
    if not isinstance(numbers, int) or numbers <= cached:
        return function(points)
    return lax.platform_dependent(points, cpu=within(cached), default=within(resident))
