"""The linear system of a kernel plus a polynomial.

    K c + Q b = y,    Q' c = 0

With the polynomials `Q` projected out, `K` is positive definite, so one Cholesky factor solves it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .elementary import epsilon, nonzero
from .linalg import cholesky, dot, refined_solve, solve_factored, solve_lower
from .polynomial import Basis, monomials

Unknowns = tuple[Float[Array, "n k"], Float[Array, "q k"]]

_WEAK_TREND_VARIANCE = 30.0
"""Relative to the kernel's size. It must outweigh the kernel's negative directions."""


class KernelSystem(NamedTuple):
    matrix: Float[Array, "n n"]
    """`K`, with a lone diagonal entry for each absent sample."""
    basis: Basis
    image: Float[Array, "n q"]
    """`K Q`."""
    factor: Float[Array, "n n"]
    """Of `K` on the complement of `Q`, plus `jitter`."""
    jitter: Float[Array, ""]
    weak_trend: Float[Array, "q n"]
    """From `c` to the monomials' coefficients that the samples barely determine."""

    def project(self, columns: Float[Array, "n k"]) -> Float[Array, "n k"]:
        """Removes the polynomials."""
        return columns - dot(self.basis.columns, dot(self.basis.columns.T, columns))

    def multiply(self, unknowns: Unknowns) -> Unknowns:
        c, b = unknowns
        q, dropped = self.basis.columns, ~self.basis.kept[:, None]
        return dot(self.matrix, c) + dot(q, b), dot(q.T, c) + dropped * b

    def _nearly_solve(self, right: Unknowns) -> Unknowns:
        values, moments = right
        q, dropped = self.basis.columns, ~self.basis.kept[:, None]
        free = solve_factored(self.factor, self.project(values - dot(self.image, moments)))
        c = dot(q, moments) + self.project(free)
        return c, dot(q.T, values) - dot(self.image.T, c) + dropped * moments

    def solve(
        self, y: Float[Array, "n k"]
    ) -> tuple[Float[Array, "n k"], Float[Array, "q k"], Float[Array, " k"]]:
        """Returns `c`, the monomials' coefficients, and the largest amount by which they miss."""
        right = y, jnp.zeros((len(self.basis.kept), y.shape[1]), y.dtype)
        c, b = refined_solve(self.multiply, lax.stop_gradient(self)._nearly_solve, right)
        misfit = jnp.abs(self.multiply((c, b))[0] - y).max(0)
        # The basis holds its polynomials divided by the root of the number of samples.
        share = self.basis.columns[:, :1].max(initial=0)
        return c, share * dot(self.basis.to_monomials, b) + dot(self.weak_trend, c), misfit

    def precisions(self) -> Float[Array, " n"]:
        """The diagonal of the inverse: `c` over it is each sample's leave-one-out residual.

        It is 0 for a sample without which the polynomial would lose rank.
        """
        whitened = solve_lower(self.factor, self.project(jnp.eye(len(self.factor))))
        essential = (self.basis.columns**2).sum(1) > 1 - epsilon(self.factor) ** 0.5
        return jnp.where(essential, 0, (whitened**2).sum(0))


def factorise(
    matrix: Float[Array, "n n"],
    ridge: Float[Array, " n"],
    present: Bool[Array, " n"],
    basis: Basis,
    degree: int,
) -> KernelSystem:
    """Prepares the system of `matrix + diag(ridge)`. `basis` weighs all present samples alike."""
    diagonal = jnp.eye(len(matrix), dtype=bool)
    both = present[:, None] & present[None]
    matrix = jnp.where(both, matrix + jnp.where(diagonal, ridge[None], 0), 0)
    size = nonzero(jnp.abs(matrix).max())
    matrix += jnp.where(diagonal & ~both, size, 0)

    q = basis.columns
    weak_trend = jnp.zeros_like(q.T)
    if degree > 0:
        # A spline is definite only beside all of its polynomials. Those dropped from the basis
        # return as part of the kernel, where their coefficients are penalised and stay small.
        reach = nonzero(jnp.abs(basis.scaled).max())
        units = monomials(jnp.full_like(basis.origin, 1 / reach), degree)
        terms = present[:, None] * monomials(basis.scaled, degree)
        variance = _WEAK_TREND_VARIANCE * size * basis.has_weak
        weak_trend = variance * units[:, None] ** 2 * terms.T
        matrix += dot(terms, weak_trend)
        size += variance

    # P K P + size Q Q', for P = I - Q Q', is K - Q U' - U Q'.
    image = dot(matrix, q)
    update = image - (dot(q, dot(q.T, image)) + size * q) / 2
    projected = matrix - dot(jnp.hstack([q, update]), jnp.hstack([update, q]).T)
    jitter = lax.stop_gradient(size) * (present.sum() + 8) * epsilon(matrix)
    factor = cholesky(projected + jnp.where(diagonal, jitter, 0))
    return KernelSystem(matrix, basis, image, factor, jitter, weak_trend)
