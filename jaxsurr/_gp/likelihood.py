"""The marginal likelihood of a Gaussian process."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.linalg import cholesky, dot, inverse_cholesky, solve_factored


@jax.custom_jvp
def _log_determinant_and_solve(
    matrix: Float[Array, "n n"], columns: Float[Array, "n k"]
) -> tuple[Float[Array, ""], Float[Array, "n k"]]:
    """Both from one factor. Their gradient costs one inverse, however many parameters there are."""
    factor = cholesky(matrix)
    return 2 * jnp.log(jnp.diag(factor)).sum(), solve_factored(factor, columns)


@_log_determinant_and_solve.defjvp
def _log_determinant_and_solve_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (matrix, columns), (matrix_tangent, columns_tangent) = primals, tangents
    inverse = inverse_cholesky(matrix)

    def solve(columns: Array) -> Array:
        return dot(inverse.T, dot(inverse, columns))

    solved, log_determinant = solve(columns), -2 * jnp.log(jnp.diag(inverse)).sum()
    trace = (dot(inverse.T, inverse) * matrix_tangent).sum()
    return (log_determinant, solved), (trace, solve(columns_tangent - dot(matrix_tangent, solved)))


class Evidence(NamedTuple):
    """Its terms, for a covariance that is known up to a factor."""

    log_determinant: Float[Array, ""]
    quadratic: Float[Array, ""]
    freedom: Float[Array, ""]
    coefficients: Float[Array, " n"]

    def cost(self, factor: Float[ArrayLike, ""] = 1.0) -> Float[Array, ""]:
        """Minus the log likelihood, up to a constant."""
        return (self.log_determinant + self.freedom * jnp.log(factor) + self.quadratic / factor) / 2


def evidence(
    matrix: Float[Array, "n n"],
    y: Float[Array, " n"],
    present: Bool[Array, " n"],
    *,
    unknown_mean: bool = False,
) -> Evidence:
    """For a matrix from `with_noise`, and a `y` that is 0 where absent.

    An unknown mean is integrated out, which gives the restricted likelihood.
    """
    ones = present.astype(y.dtype)
    columns = jnp.stack([y, ones], axis=1) if unknown_mean else y[:, None]
    log_determinant, solved = _log_determinant_and_solve(matrix, columns)
    coefficients, freedom = solved[:, 0], ones.sum()
    if unknown_mean:
        weighted, precision = dot(ones, solved)
        mean = weighted / precision
        y, coefficients = y - mean * ones, coefficients - mean * solved[:, 1]
        log_determinant, freedom = log_determinant + jnp.log(precision), freedom - 1
    return Evidence(
        log_determinant, jnp.maximum((y * coefficients).sum(), 0), freedom, coefficients
    )
