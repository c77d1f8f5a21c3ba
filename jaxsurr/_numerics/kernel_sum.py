"""The sum `coefficients @ kernel(point - centres)`, where a kernel model spends its time."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .kernels import AbstractKernel, AbstractRadialKernel, Offsets, pairwise_offsets
from .linalg import dot
from .pointwise import accelerated
from .tiles import LARGE_TILE, divide_up, in_tiles, in_tiles_of_width

Parts = Callable[[Offsets], list[Array]]
"""Gives the functions of a pair of points that are each to be summed."""
Sums = Float[Array, "m k"]
Totals = TypeVar("Totals")


class Terms(NamedTuple):
    kernel: AbstractKernel
    centres: Float[Array, "n d"]
    coefficients: Float[Array, "n k"]


def _add_blocks(
    add: Callable[[Totals, Terms], Totals], zero: Totals, terms: Terms, size: int, rows: Any
) -> Totals:
    """Folds `add` over the first `rows` terms, `size` at a time. Padding has coefficients of 0."""
    centres, coefficients = (
        jnp.pad(each, ((0, -len(each) % size), (0, 0))).reshape(-1, size, each.shape[1])
        for each in terms[1:]
    )

    def step(block: Array, total: Totals) -> Totals:
        return add(total, Terms(terms.kernel, centres[block], coefficients[block]))

    return lax.fori_loop(0, divide_up(rows, size), step, zero)


def _by_product(parts: Parts, terms: Terms, points: Float[Array, "m d"]) -> list[Sums]:
    return [
        dot(part, terms.coefficients) for part in parts(pairwise_offsets(points, terms.centres))
    ]


def _by_accumulation(
    parts: Parts, terms: Terms, rows: Any, points: Float[Array, "m d"]
) -> list[Sums]:
    """Adds a few terms at a time to one total a point, so the kernel's values are never stored."""
    columns = list(points.T)

    def add(totals: list[Array], block: Terms) -> list[Array]:
        for centre, coefficient in zip(block.centres, block.coefficients, strict=True):
            values = parts([column - value for column, value in zip(columns, centre, strict=True)])
            totals = [t + coefficient[0] * v for t, v in zip(totals, values, strict=True)]
        return totals

    # Compilation time grows with terms times inputs.
    size = max(1, min(8, 160 // len(columns)))
    zeros = [jnp.zeros_like(columns[0]) for _ in jax.eval_shape(parts, columns)]
    return [total[:, None] for total in _add_blocks(add, zeros, terms, size, rows)]


def _sums(parts: Parts, terms: Terms, points: Float[Array, "m d"], models: int) -> list[Sums]:
    def multiply(points: Array) -> list[Sums]:
        width = models * len(terms.centres)
        return in_tiles_of_width(lambda tile: _by_product(parts, terms, tile), points, width)

    def accumulate(points: Array) -> list[Sums]:
        rows = len(terms.centres)
        if models == 1:  # spare rows come last, and one model can stop before them
            rows = jnp.where(terms.coefficients[:, 0] != 0, jnp.arange(rows) + 1, 0).max()
        return in_tiles(lambda tile: _by_accumulation(parts, terms, rows, tile), points, LARGE_TILE)

    count = points.shape[0]
    many = not isinstance(count, int) or (count >= 32 and count * models >= 4096)
    if many and terms.coefficients.shape[1] == 1:
        # On an accelerator every step of the accumulation would be a launch of its own.
        return lax.platform_dependent(points, cpu=accumulate, default=multiply)
    return multiply(points)


def _values(terms: Terms, points: Float[Array, "m d"], models: int) -> Sums:
    return _sums(lambda offsets: [terms.kernel(offsets)], terms, points, models)[0]


def _values_and_jacobians(
    terms: Terms, points: Float[Array, "m d"], models: int
) -> tuple[Sums, Float[Array, "m k d"]]:
    kernel, centres, coefficients = terms
    if not isinstance(kernel, AbstractRadialKernel):
        values, *partials = _sums(kernel.with_partials, terms, points, models)
        return values, jnp.stack(partials, axis=-1)
    jacobians = in_tiles_of_width(
        lambda tile: kernel.sum_jacobians(tile, centres, coefficients),
        points,
        models * len(centres),
    )
    return _values(terms, points, models), jacobians


def _differentiable(terms: Terms, point: Float[Array, " d"]) -> Float[Array, " k"]:
    # Recomputing each block keeps reverse mode from storing a points-by-centres matrix.
    @jax.checkpoint
    def add(total: Array, block: Terms) -> Array:
        return (
            total + _by_product(lambda offsets: [block.kernel(offsets)], block, point[None])[0][0]
        )

    return _add_blocks(add, jnp.zeros_like(terms.coefficients[0]), terms, 32, len(terms.centres))


kernel_sum = accelerated(_differentiable, _values, _values_and_jacobians)
"""`kernel_sum(terms, point)`: the `k` sums at one point."""
