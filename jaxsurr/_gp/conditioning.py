"""Conditioning on samples: factorise once, for the mean, the variance and leave-one-out.

A process has a mean of 0, or an unknown constant one. The constant is removed by taking the
process less its plain average over the samples, which also keeps a flat kernel well conditioned.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._numerics.elementary import nonzero
from .._numerics.linalg import (
    cholesky,
    column_squares,
    dot,
    dot_lower,
    inverse_cholesky,
    refined_solve,
    solve_lower,
)
from .kernels import Pairs


class Cholesky(NamedTuple):
    """For one large matrix."""

    lower: Float[Array, "n n"]

    def whiten(self, columns: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return solve_lower(self.lower, columns)

    def unwhiten(self, columns: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return solve_lower(self.lower, columns, transpose=True)

    def inverted(self) -> "InverseCholesky":
        """Solved row by row, which keeps its products as accurate as substitution."""
        return InverseCholesky(self.unwhiten(jnp.eye(len(self.lower))).T)


class InverseCholesky(NamedTuple):
    """For an ensemble or for many queries, where products are faster than triangular solves."""

    inverse: Float[Array, "n n"]
    """With zeros for the absent samples. All 0 if the matrix has no factor."""

    def whiten(self, columns: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return dot_lower(self.inverse, columns)

    def unwhiten(self, columns: Float[Array, "n m"]) -> Float[Array, "n m"]:
        return dot(self.inverse.T, columns)


Factor = Cholesky | InverseCholesky
"""Its two methods in turn solve a system. The inverse matrix would lose twice as many digits."""


class Cross(NamedTuple):
    """The covariance of the samples with some points. The compiler drops what is not read."""

    matrix: Float[Array, "*batch n m"]
    whitened: Float[Array, "*batch n m"]
    kriging_weights: Float[Array, "*batch n m"]

    @classmethod
    def of(cls, factor: Factor, matrix: Float[Array, "n m"]) -> "Cross":
        whitened = factor.whiten(matrix)
        return cls(matrix, whitened, factor.unwhiten(whitened))

    @property
    def rounding_growth(self) -> Float[Array, "*batch m"]:
        """A posterior covariance has about this many times the rounding errors of the prior's."""
        return 3 * (1 + jnp.abs(self.kriging_weights).sum(-2))


def explained(crosses: Pairs) -> Array:
    """What the samples take from a prior covariance. Only the first points need a solve."""
    a, b = crosses.a, crosses.b
    return column_squares(a.whitened) if b is None else dot(a.kriging_weights.mT, b.matrix)


def equal_shares(present: Bool[Array, " n"]) -> Float[Array, " n"]:
    return present / present.sum().astype(float)


def contrasts(rows: Float[Array, "m n"], present: Bool[Array, " n"]) -> Float[Array, "m n"]:
    """Each row less its average over the samples."""
    return jnp.where(present[None], rows - dot(rows, equal_shares(present))[:, None], 0)


class Solution(NamedTuple):
    coefficients: Float[Array, "k n"]
    constant: Float[Array, " k"]
    misfit: Float[Array, "k n"]
    """By how much they miss the system, which includes any noise."""


class System(NamedTuple):
    matrix: Float[Array, "n n"]
    """From `with_noise`."""
    factor: Factor
    present: Bool[Array, " n"]
    size: Float[Array, ""] | None = None
    """With an unknown mean, the eigenvalue that takes the place of the constant's."""

    def solve(self, values: Float[Array, "k n"]) -> Solution:
        matrix, present, factor = self.matrix, self.present, lax.stop_gradient(self.factor)
        values, shares = jnp.where(present[None], values, 0), equal_shares(present)

        def project(rows: Array) -> Array:
            return rows if self.size is None else contrasts(rows, present)

        def multiply(rows: Array) -> Array:
            product = project(dot(project(rows), matrix))
            return product if self.size is None else product + self.size * (rows - project(rows))

        solved = refined_solve(
            multiply, lambda rows: factor.unwhiten(factor.whiten(rows.T)).T, project(values)
        )
        coefficients = project(solved)
        misses = dot(coefficients, matrix) - values
        constant = jnp.zeros_like(misses[:, 0]) if self.size is None else -dot(misses, shares)
        return Solution(coefficients, constant, project(misses))


def zero_mean(
    matrix: Float[Array, "n n"], jitter: Float[Array, "*#n"], present: Bool[Array, " n"]
) -> System:
    inverse = inverse_cholesky(matrix + jnp.diag(lax.stop_gradient(jitter) * present))
    factor = InverseCholesky(jnp.where(present[None] & jnp.isfinite(inverse), inverse, 0))
    return System(matrix, factor, present)


def unknown_mean(matrix: Float[Array, "n n"], present: Bool[Array, " n"]) -> System:
    """For a matrix of correlations, whose entries are each right to one rounding."""
    size = lax.stop_gradient(jnp.where(present, jnp.diag(matrix), 0).max())
    shares, mask = equal_shares(present), present.astype(matrix.dtype)
    averages = dot(matrix, shares)
    update = mask * (dot(averages, shares) + size / mask.sum()) / 2 - averages
    projected = matrix + jnp.outer(mask, update) + jnp.outer(update, mask)
    # Independent errors move an eigenvalue by their root-n multiple, which is less than the bound.
    rounding = 4 * jnp.sqrt(mask.sum()) * jnp.finfo(matrix.dtype).eps * size
    factor = cholesky(projected + jnp.eye(len(mask)) * rounding)
    return System(matrix, Cholesky(factor), present, size)


def leave_one_out(
    factor: Factor, coefficients: Float[Array, "k n"], rows: Float[Array, "n n"]
) -> tuple[Float[Array, "k n"], Float[Array, " n"]]:
    """Each sample's residual without it, and its variance (Dubrule, 1983); 0 where there is none.

    `rows` is the identity, or with an unknown mean its `contrasts`.
    """
    precisions = (factor.whiten(rows.T) ** 2).sum(0)
    variances = jnp.where(precisions > 0, 1 / nonzero(precisions), 0)
    return coefficients * variances[None], variances
