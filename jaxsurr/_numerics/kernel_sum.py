"""The sum `coefficients @ kernel(point - centres)`, where a kernel model spends its time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .kernels import AbstractKernel
from .linalg import dot
from .pointwise import accelerated
from .tiles import LARGE_TILE, divide_up, in_tiles, in_tiles_of_width


class Terms(NamedTuple):
    kernel: AbstractKernel
    centres: Float[Array, "n d"]
    coefficients: Float[Array, "n k"]


def _add_blocks(
    add: Callable[[Array, Terms], Array], zero: Array, terms: Terms, size: int, rows: Any
) -> Array:
    """Folds `add` over the first `rows` terms, `size` at a time. Padding has coefficients of 0."""
    centres, coefficients = (
        jnp.pad(each, ((0, -len(each) % size), (0, 0))).reshape(-1, size, each.shape[1])
        for each in terms[1:]
    )

    def step(block: Array, total: Array) -> Array:
        return add(total, Terms(terms.kernel, centres[block], coefficients[block]))

    return lax.fori_loop(0, divide_up(rows, size), step, zero)


def _by_product(terms: Terms, points: Float[Array, "m d"]) -> Float[Array, "m k"]:
    return dot(terms.kernel.matrix(points, terms.centres), terms.coefficients)


def _by_accumulation(terms: Terms, rows: Any, points: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    """Adds a few terms at a time to one total a point, so the kernel's values are never stored."""
    columns = points.T

    def add(total: Array, block: Terms) -> Array:
        for centre, coefficient in zip(block.centres, block.coefficients, strict=True):
            offsets = [column - value for column, value in zip(columns, centre, strict=True)]
            total += coefficient[0] * block.kernel(offsets)
        return total

    # Compilation time grows with terms times inputs.
    size = max(1, min(8, 160 // len(columns)))
    return _add_blocks(add, jnp.zeros_like(columns[0]), terms, size, rows)[:, None]


def _values(terms: Terms, points: Float[Array, "m d"], models: int) -> Float[Array, "m k"]:
    def multiply(points: Array) -> Array:
        width = models * len(terms.centres)
        return in_tiles_of_width(lambda tile: _by_product(terms, tile), points, width)

    def accumulate(points: Array) -> Array:
        rows = len(terms.centres)
        if models == 1:  # spare rows come last, and one model can stop before them
            rows = jnp.where(terms.coefficients[:, 0] != 0, jnp.arange(rows) + 1, 0).max()
        return in_tiles(lambda tile: _by_accumulation(terms, rows, tile), points, LARGE_TILE)

    count = points.shape[0]
    many = not isinstance(count, int) or (count >= 32 and count * models >= 4096)
    if many and terms.coefficients.shape[1] == 1:
        # On an accelerator every step of the accumulation would be a launch of its own.
        return lax.platform_dependent(points, cpu=accumulate, default=multiply)
    return multiply(points)


def _values_and_jacobians(
    terms: Terms, points: Float[Array, "m d"], models: int
) -> tuple[Float[Array, "m k"], Float[Array, "m k d"]]:
    jacobians = in_tiles_of_width(
        lambda tile: terms.kernel.sum_jacobians(tile, terms.centres, terms.coefficients),
        points,
        models * len(terms.centres),
    )
    return _values(terms, points, models), jacobians


def _differentiable(terms: Terms, point: Float[Array, " d"]) -> Float[Array, " k"]:
    # Recomputing each block keeps reverse mode from storing a points-by-centres matrix.
    @jax.checkpoint
    def add(total: Array, block: Terms) -> Array:
        return total + _by_product(block, point[None])[0]

    return _add_blocks(add, jnp.zeros_like(terms.coefficients[0]), terms, 32, len(terms.centres))


kernel_sum = accelerated(_differentiable, _values, _values_and_jacobians)
"""`kernel_sum(terms, point)`: the `k` sums at one point."""
