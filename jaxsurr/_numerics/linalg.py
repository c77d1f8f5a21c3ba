"""Dense linear algebra that is safe under `vmap` and differentiable to any order."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jaxtyping import Array, Float

from .shards import per_shard

Operator = Callable[[Array], Array]

# GPUs default to TF32, whose 10 bits would ruin a kernel system.
dot = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)

# On older JAX, two batched LAPACK calls in one program can each wait for the other's thread.
_BATCHES_CAN_DEADLOCK = jax.__version_info__ < (0, 12)


def stored(matrix: Float[Array, "c n"]) -> Float[Array, "c n"]:
    """`matrix` as an array in memory, for a loop over pairs to read.

    XLA would fuse all that led to it into every pass of that loop. It drops optimisation barriers
    before it fuses, but does not fuse a matrix product.
    """
    return dot(jnp.eye(len(matrix), dtype=matrix.dtype), matrix)


def stored_transpose(matrix: Float[Array, "n c"]) -> Float[Array, "c n"]:
    is_few = not isinstance(matrix.shape[0], int) or len(matrix) < 64
    return matrix.T if is_few else stored(matrix.T)


def column_squares(matrix: Float[Array, "*batch n m"]) -> Float[Array, "*batch m"]:
    """Each column's squared length. On a CPU a reduction takes several times as long."""
    ones = jnp.ones((*matrix.shape[:-2], 1, matrix.shape[-2]), matrix.dtype)
    return dot(ones, matrix * matrix)[..., 0, :]


def dot_lower(lower: Float[Array, "n n"], columns: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """`lower @ columns`, for a triangular matrix. A large one skips most of its zeros."""
    # Each block is copied, which only many columns repay.
    is_wide = isinstance(columns.shape[1], int) and columns.shape[1] >= 256
    blocks = min(len(lower) // 128, 6)
    if blocks < 2 or not is_wide:
        return dot(lower, columns)
    edges = [len(lower) * i // blocks for i in range(blocks + 1)]
    return jnp.vstack([dot(lower[a:b, :b], columns[:b]) for a, b in itertools.pairwise(edges)])


def _unbatched(function: Callable) -> Callable:
    if not _BATCHES_CAN_DEADLOCK:
        return function
    guarded, in_turn = custom_vmap(function), sequential_vmap(function)

    @guarded.def_vmap
    def run_batch(size: int, batched: list[bool], *arguments: Array):
        axes = [0 if flag else None for flag in batched]
        forms = {"cpu": jax.vmap(in_turn, axes), "default": jax.vmap(function, axes)}
        result = per_shard(
            lambda arguments: lax.platform_dependent(*arguments, **forms), arguments, tuple(batched)
        )
        return result, jax.tree.map(lambda _: True, result)

    return guarded


@_unbatched
def _lapack_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    # The transpose of a symmetric matrix is already in LAPACK's order, which saves a copy.
    # Clearing the other triangle in that order too saves a second.
    return jnp.triu(lax.linalg.cholesky_p.bind(matrix.T).T).T


@jax.custom_jvp
def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower factor, or NaN if `matrix` is not positive definite."""
    return _lapack_cholesky(matrix)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    whitened = solve_lower(factor, solve_lower(factor, *tangents).T)
    return factor, dot(factor, jnp.tril(whitened) - jnp.diag(jnp.diag(whitened)) / 2)


def _substitution(*transposes: bool) -> Callable[[Array, Array], Array]:
    """Solves with a lower factor or its transpose, for each of these in turn."""

    def substitute(factor: Array, columns: Array) -> Array:
        # Many columns are already in LAPACK's order once they are transposed.
        is_wide = not isinstance(columns.shape[1], int) or columns.shape[1] > len(columns)
        solved = columns.T if is_wide else columns
        for transpose in transposes:
            solved = lax.linalg.triangular_solve(
                factor, solved, left_side=not is_wide, lower=True, transpose_a=transpose != is_wide
            )
        return solved.T if is_wide else solved

    solve = custom_vmap(substitute)

    @solve.def_vmap
    def solve_batch(size: int, batched: list[bool], factor: Array, columns: Array):
        if not batched[0]:
            _, rows, width = columns.shape
            merged = solve(factor, columns.swapaxes(0, 1).reshape(rows, size * width))
            return merged.reshape(rows, size, width).swapaxes(0, 1), True
        axes = (0, 0 if batched[1] else None)
        return jax.vmap(_unbatched(substitute), axes)(factor, columns), True

    return solve


_FORWARD, _BACKWARD, _BOTH = _substitution(False), _substitution(True), _substitution(False, True)


def solve_lower(
    factor: Float[Array, "n n"], columns: Float[Array, "n k"], *, transpose: bool = False
) -> Float[Array, "n k"]:
    """`inv(factor) @ columns`, or `inv(factor.T) @ columns`, for a lower triangular `factor`."""
    solve, solve_transposed = (_BACKWARD, _FORWARD) if transpose else (_FORWARD, _BACKWARD)
    return lax.custom_linear_solve(
        lambda x: dot(factor.T if transpose else factor, x),
        columns + jnp.zeros_like(factor[:, :1]),  # under `shard_map`, they must vary alike
        solve=lambda _, b: solve(factor, b),
        transpose_solve=lambda _, b: solve_transposed(factor, b),
    )


def inverse_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    return solve_lower(cholesky(matrix), jnp.eye(len(matrix)))


def solve_factored(
    factor: Float[Array, "n n"], columns: Float[Array, "n k"]
) -> Float[Array, "n k"]:
    """`inv(factor @ factor.T) @ columns`. It has no derivative: call it within a rule that does."""
    return _BOTH(factor, columns)


def solve_definite(
    matrix: Float[Array, "n n"], columns: Float[Array, "n k"]
) -> Float[Array, "n k"]:
    """`inv(matrix) @ columns`, for a positive definite `matrix`."""
    solve = functools.partial(solve_factored, cholesky(lax.stop_gradient(matrix)))
    return refined_solve(functools.partial(dot, matrix), solve, columns)


def frozen_eigh(matrix: Float[Array, "n n"]) -> tuple[Float[Array, " n"], Float[Array, "n n"]]:
    """Eigenvalues and eigenvectors, held constant: their derivatives are NaN at equal values."""
    return _unbatched(lambda a: tuple(jnp.linalg.eigh(a)))(lax.stop_gradient(matrix))


def frozen_triangle(matrix: Float[Array, "n c"]) -> Float[Array, "r c"]:
    """The `R` of its QR decomposition, held constant likewise. It has the same singular values."""
    return _unbatched(lambda a: jnp.linalg.qr(a, mode="r"))(lax.stop_gradient(matrix))


def frozen_svd(matrix: Float[Array, "n c"]) -> tuple[Float[Array, " r"], Float[Array, "r c"]]:
    """The singular values, and the right singular vectors as rows."""
    # LAPACK may not return on NaN.
    matrix = jnp.nan_to_num(lax.stop_gradient(matrix), posinf=0, neginf=0)
    return _unbatched(lambda a: tuple(jnp.linalg.svd(a, full_matrices=False)[1:]))(matrix)


def refined_solve(multiply: Operator, nearly_solve: Operator, right: Array) -> Array:
    """Solves a symmetric system with an approximate inverse, refined once.

    Derivatives come from `multiply` alone, by the implicit function theorem.
    """

    def solve(multiply: Operator, right: Array) -> Array:
        def improve(_: int, guess: Array) -> Array:
            return guess + nearly_solve(right - multiply(guess))

        return lax.fori_loop(0, 2, improve, jnp.zeros_like(right))

    return lax.custom_linear_solve(multiply, right, solve, symmetric=True)
