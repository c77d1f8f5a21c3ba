"""The linear system of a kernel plus a polynomial.

    K c + Q b = y,    Q' c = 0

With the polynomials `Q` projected out, `K` is positive definite, so one Cholesky factor solves it.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .elementary import epsilon, nonzero
from .linalg import cholesky, dot, refined_solve, solve_factored, solve_lower, stored_transpose
from .polynomial import Basis, monomials

Unknowns = Float[Array, "n+q k"]
"""`c` above `b`."""

_WEAK_TREND_VARIANCE = 3.0
"""Relative to the kernel: enough to outweigh its negative directions, and little more."""


class KernelSystem(NamedTuple):
    matrix: Float[Array, "n n"]
    """`K`, with a lone diagonal entry for each absent sample. `weak @ weak_units.T` adds to it."""
    weak: Float[Array, "n w"]
    """The monomials, which stand in for polynomials that the samples barely determine."""
    weak_units: Float[Array, "n w"]
    basis: Basis
    image: Float[Array, "n q"]
    """`K Q`."""
    factor: Float[Array, "n n"]
    """Of `K` on the complement of `Q`, plus `jitter`."""
    jitter: Float[Array, ""]

    def project(self, columns: Float[Array, "n k"]) -> Float[Array, "n k"]:
        """Removes the polynomials."""
        return columns - dot(self.basis.columns, dot(self.basis.columns.T, columns))

    def multiply(self, unknowns: Unknowns) -> Unknowns:
        c, b = jnp.split(unknowns, [len(self.matrix)])
        q, dropped = self.basis.columns, ~self.basis.kept[:, None]
        values = dot(self.matrix, c) + dot(self.weak, dot(self.weak_units.T, c)) + dot(q, b)
        return jnp.vstack([values, dot(q.T, c) + dropped * b])

    def _nearly_solve(self, right: Unknowns) -> Unknowns:
        values, moments = jnp.split(right, [len(self.matrix)])
        q, dropped = self.basis.columns, ~self.basis.kept[:, None]
        free = solve_factored(self.factor, self.project(values - dot(self.image, moments)))
        c = dot(q, moments) + self.project(free)
        return jnp.vstack([c, dot(q.T, values) - dot(self.image.T, c) + dropped * moments])

    def solve(
        self, y: Float[Array, "n k"]
    ) -> tuple[Float[Array, "n k"], Float[Array, "q k"], Float[Array, " k"]]:
        """Returns `c`, the monomials' coefficients, and the largest amount by which they miss."""
        right = jnp.pad(y, ((0, len(self.basis.kept)), (0, 0)))
        unknowns = refined_solve(self.multiply, lax.stop_gradient(self)._nearly_solve, right)
        misfit = jnp.abs(self.multiply(unknowns)[: len(y)] - y).max(0)
        c, b = jnp.split(unknowns, [len(y)])
        trend = self.basis.monomial_coefficients(b)
        return c, trend + dot(self.weak_units.T, c) if self.weak.size else trend, misfit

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
    far_size: Float[Array, ""] | float = 0.0,
    roundings: float = 1.0,
) -> KernelSystem:
    """Prepares the system of `matrix + diag(ridge)`. `basis` weighs all present samples alike.

    Above degree 0 it needs `far_size`, the kernel's magnitude across the inputs' whole range.
    `roundings` is the entries' error, in multiples of the machine's epsilon.
    """
    # Every pass over the matrix costs as much as building it, so these all fuse into two.
    diagonal, mask = jnp.eye(len(matrix), dtype=bool), present.astype(matrix.dtype)
    mask, extra = stored_transpose(jnp.stack([mask, jnp.where(present, ridge, 1)], axis=1))
    matrix = matrix * mask[:, None] * mask[None] + jnp.where(diagonal, extra[None], 0)
    # The outermost sample has the longest offsets, and so its row shows the kernel's size.
    outermost = jnp.argmax(jnp.where(present, (basis.scaled**2).sum(1), -1))
    size = nonzero(lax.stop_gradient(jnp.maximum(jnp.abs(matrix[outermost]), mask * ridge)).max())

    q = basis.columns
    weak = weak_units = jnp.zeros_like(q[:, :0])
    if degree > 0:
        # A spline is definite only beside all of its polynomials. Those dropped from the basis
        # return as part of the kernel, where their coefficients are penalised and stay small.
        weak = mask[:, None] * monomials(basis.scaled, degree).at[:, 0].set(0)
        weak_units = _WEAK_TREND_VARIANCE * far_size * basis.has_weak * weak
        size += lax.stop_gradient(weak * weak_units).sum(1).max()

    # P K P + size Q Q', for P = I - Q Q', is K - Q U' - U Q'.
    image = dot(matrix, q) + dot(weak, dot(weak_units.T, q))
    update = (dot(q, dot(q.T, image)) + size * q) / 2 - image
    projected = matrix + _outer_sum(
        jnp.hstack([q, update, weak]), jnp.hstack([update, q, weak_units])
    )
    # Independent rounding errors in the entries move an eigenvalue by about their root-n multiple.
    jitter = 4 * jnp.sqrt(mask.sum()) * roundings * epsilon(matrix) * size
    factor = cholesky(projected + diagonal * jitter)
    return KernelSystem(matrix, weak, weak_units, basis, image, factor, jitter)


def _outer_sum(left: Float[Array, "n r"], right: Float[Array, "n r"]) -> Float[Array, "n n"]:
    """`left @ right.T`. Written out for a low rank, it needs no storage of its own."""
    if not 0 < left.shape[1] <= 24:
        return dot(left, right.T)
    pairs = zip(*jnp.split(stored_transpose(jnp.hstack([left, right])), 2), strict=True)
    return functools.reduce(jnp.add, (jnp.outer(a, b) for a, b in pairs))
