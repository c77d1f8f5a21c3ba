"""Conjugate gradients for a definite kernel of support radius 1, with no n-by-n matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Int

from .elementary import epsilon
from .kernel_sum import Terms, kernel_sum
from .kernels import AbstractKernel
from .linalg import Operator, cholesky, dot, solve_factored
from .neighbours import earlier_neighbours, indices, kd_tree, on_host
from .tiles import divide_up, in_tiles

_BLOCK = 256
_CONDITIONING_NEIGHBOURS = 40


def _arrange(centres: Float[Array, "n d"], present: Bool[Array, " n"]) -> tuple[Array, Array]:
    """Blocks of nearby rows, and each row's neighbours in a random order. `n` marks no row."""
    count = len(centres)
    blocks = divide_up(count, _BLOCK)

    def search(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order = np.full(blocks * _BLOCK, count)
        order[: len(rows)] = rows[kd_tree(points).indices]
        shuffle = np.random.default_rng(0).permutation(len(rows))
        earlier = earlier_neighbours(points[shuffle], _CONDITIONING_NEIGHBOURS)
        neighbours = np.full((count, _CONDITIONING_NEIGHBOURS), count)
        neighbours[rows[shuffle]] = np.append(rows[shuffle], count)[earlier]
        return order.reshape(blocks, _BLOCK), neighbours

    shapes = indices(blocks, _BLOCK), indices(count, _CONDITIONING_NEIGHBOURS)
    return on_host(search, shapes, centres, present)


def _take(values: Array, rows: Int[Array, "..."]) -> Array:
    return values.at[rows].get(mode="fill", fill_value=0)


def _block_product(kernel: AbstractKernel, centres: Float[Array, "n d"], blocks: Array) -> Operator:
    """The kernel matrix, visiting only pairs of blocks within reach of each other, once each."""
    points, real = _take(centres, blocks), (blocks < len(centres))[..., None]
    lower, upper = jnp.where(real, points, jnp.inf).min(1), jnp.where(real, points, -jnp.inf).max(1)
    gaps = jnp.maximum(jnp.maximum(lower[:, None] - upper[None], lower[None] - upper[:, None]), 0)
    near = jnp.tril((gaps**2).sum(-1) < 1)
    left, right = jnp.nonzero(near, size=near.size)

    def multiply(vector: Array) -> Array:
        values = _take(vector, blocks)

        def add_pair(pair: Array, total: Array) -> Array:
            i, j = left[pair], right[pair]
            tile = kernel.matrix(points[i], points[j])
            return total.at[i].add(dot(tile, values[j])).at[j].add((i != j) * dot(values[i], tile))

        total = lax.fori_loop(0, near.sum(), add_pair, jnp.zeros_like(values))
        return jnp.zeros_like(vector).at[blocks].set(total, mode="drop")

    return multiply


def _approximate_inverse(
    kernel: AbstractKernel, centres: Float[Array, "n d"], neighbours: Array, jitter: Array
) -> Operator:
    """Vecchia's sparse factor of the inverse: each sample is predicted from a few earlier ones.

    Without it, scattered samples would take many thousands of iterations.
    """
    groups = jnp.concatenate(
        [jnp.arange(len(centres), dtype=neighbours.dtype)[:, None], neighbours], 1
    )
    identity = jnp.eye(groups.shape[1])

    def factor_row(group: Array) -> Array:
        points, real = _take(centres, group), group < len(centres)
        matrix = jnp.where(real[:, None] & real[None], kernel.matrix(points, points), identity)
        column = solve_factored(cholesky(matrix + jitter * identity), identity[:, :1])[:, 0]
        return column / jnp.sqrt(column[0])

    factor = in_tiles(jax.vmap(factor_row), groups, 256)

    def multiply(vector: Array) -> Array:
        whitened = (factor * _take(vector, groups)).sum(1, keepdims=True)
        return jnp.zeros_like(vector).at[groups].add(factor * whitened, mode="drop")

    return multiply


def solve_compact(
    kernel: AbstractKernel,
    centres: Float[Array, "n d"],
    present: Bool[Array, " n"],
    columns: Float[Array, "n k"],
    tolerance: float,
    max_iterations: int,
) -> tuple[Float[Array, "n k"], Float[Array, "n k"]]:
    """Returns the solutions, and their residuals as constants. Absent rows of `columns` are 0."""
    frozen, mask = lax.stop_gradient(centres), present.astype(centres.dtype)
    blocks, neighbours = _arrange(frozen, present)
    jitter = 16 * _CONDITIONING_NEIGHBOURS * jnp.asarray(epsilon(centres))
    product = _block_product(kernel, frozen, blocks)
    inverse = _approximate_inverse(kernel, frozen, neighbours, jitter)

    def iterate(column: Array) -> Array:
        def operator(vector: Array) -> Array:
            return product(vector) + jitter * vector

        return cg(operator, column, tol=tolerance, maxiter=max_iterations, M=inverse)[0]

    def multiply(coefficients: Array) -> Array:
        """Only derivatives use this form, which has them."""
        terms = Terms(kernel, centres, mask[:, None] * coefficients)
        return mask[:, None] * jax.vmap(kernel_sum, (None, 0))(terms, centres)

    def solve(_: Callable, columns: Array) -> Array:
        return jax.vmap(iterate, 1, 1)(mask[:, None] * columns)

    solutions = lax.custom_linear_solve(multiply, columns, solve, symmetric=True)
    reached = jax.vmap(product, 1, 1)(lax.stop_gradient(solutions))
    return solutions, lax.stop_gradient(columns) - reached
