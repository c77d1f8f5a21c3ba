"""The sum `coefficients @ kernel(point - centres)`, where a kernel model spends its time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .kernels import AbstractKernel
from .linalg import dot
from .pointwise import accelerated
from .tiles import LARGE_TILE, in_tiles, in_tiles_of_width


class Terms(NamedTuple):
    kernel: AbstractKernel
    centres: Float[Array, "n d"]
    coefficients: Float[Array, "n k"]


def _add_blocks(
    add: Callable[[Array, Terms], Array], zero: Array, terms: Terms, size: int
) -> Array:
    """Folds `add` over the terms, `size` at a time. Padding has coefficients of 0."""

    def blocks(rows: Array) -> Array:
        return jnp.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])

    def step(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        return add(total, Terms(terms.kernel, *block)), None

    return lax.scan(step, zero, (blocks(terms.centres), blocks(terms.coefficients)))[0]


def _by_product(terms: Terms, points: Float[Array, "m d"]) -> Float[Array, "m k"]:
    return dot(terms.kernel.matrix(points, terms.centres), terms.coefficients)


def _by_accumulation(terms: Terms, points: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    """Adds a few terms at a time to one total a point, so the kernel's values are never stored."""
    columns = points.T

    def add(total: Array, block: Terms) -> Array:
        for centre, coefficient in zip(block.centres, block.coefficients, strict=True):
            offsets = [column - value for column, value in zip(columns, centre, strict=True)]
            total += coefficient[0] * block.kernel(offsets)
        return total

    # Compilation time grows with terms times inputs.
    size = max(1, min(8, 160 // len(columns)))
    return _add_blocks(add, jnp.zeros_like(columns[0]), terms, size)[:, None]


def _values(terms: Terms, points: Float[Array, "m d"], models: int) -> Float[Array, "m k"]:
    def multiply(points: Array) -> Array:
        width = models * len(terms.centres)
        return in_tiles_of_width(lambda tile: _by_product(terms, tile), points, width)

    def accumulate(points: Array) -> Array:
        return in_tiles(lambda tile: _by_accumulation(terms, tile), points, LARGE_TILE)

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

    return _add_blocks(add, jnp.zeros_like(terms.coefficients[0]), terms, 32)


kernel_sum = accelerated(_differentiable, _values, _values_and_jacobians)
"""`kernel_sum(terms, point)`: the `k` sums at one point."""
