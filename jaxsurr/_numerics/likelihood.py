"""The evidence for a Gaussian process with a constant mean."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .linalg import cholesky, dot, solve_factored, solve_lower


def masked(
    covariance: Float[Array, "n n"], noises: Float[Array, " n"], present: Bool[Array, " n"]
) -> Float[Array, "n n"]:
    """`covariance + diag(noises)`, with the identity's rows and columns for absent samples."""
    both = jnp.where(present[:, None] & present[None], covariance, 0)
    return both + jnp.eye(len(present)) * jnp.where(present, noises, 1)[None]


def whitener_of(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of the lower Cholesky factor."""
    return solve_lower(cholesky(matrix), jnp.eye(len(matrix)))


@jax.custom_jvp
def log_determinant_and_solve(
    matrix: Float[Array, "n n"], columns: Float[Array, "n k"]
) -> tuple[Float[Array, ""], Float[Array, "n k"]]:
    """Both from one factor. Their gradient costs one inverse, however many parameters there are."""
    factor = cholesky(matrix)
    return 2 * jnp.log(jnp.diag(factor)).sum(), solve_factored(factor, columns)


@log_determinant_and_solve.defjvp
def _log_determinant_and_solve_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (matrix, columns), (matrix_tangent, columns_tangent) = primals, tangents
    whitener = whitener_of(matrix)

    def solve(columns: Array) -> Array:
        return dot(whitener.T, dot(whitener, columns))

    solved, log_determinant = solve(columns), -2 * jnp.log(jnp.diag(whitener)).sum()
    trace = (dot(whitener.T, whitener) * matrix_tangent).sum()
    return (log_determinant, solved), (trace, solve(columns_tangent - dot(matrix_tangent, solved)))


class Evidence(NamedTuple):
    """The terms of the restricted likelihood, in which the mean is integrated out."""

    log_determinant: Float[Array, ""]
    quadratic: Float[Array, ""]
    freedom: Float[Array, ""]
    coefficients: Float[Array, " n"]

    def cost(self, variance: Float[Array, ""]) -> Float[Array, ""]:
        """Minus the log likelihood, for a process of this variance, up to a constant."""
        terms = self.log_determinant + self.freedom * jnp.log(variance) + self.quadratic / variance
        return terms / 2


def evidence(
    correlation: Float[Array, "n n"],
    nugget: Float[Array, " n"],
    y: Float[Array, " n"],
    present: Bool[Array, " n"],
) -> Evidence:
    matrix = masked(correlation, nugget, present)
    ones, y = present.astype(y.dtype), jnp.where(present, y, 0)
    log_determinant, solved = log_determinant_and_solve(matrix, jnp.stack([ones, y], axis=1))
    precision, weighted = dot(ones, solved)
    mean = weighted / precision
    coefficients = solved[:, 1] - mean * solved[:, 0]
    quadratic = jnp.maximum(dot(y - mean * ones, coefficients), 0)
    return Evidence(log_determinant + jnp.log(precision), quadratic, ones.sum() - 1, coefficients)
