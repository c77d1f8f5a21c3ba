"""Conditioning a Gaussian process of mean 0 on one level's samples.

The shared kernel solve does not serve: it has a polynomial to project out, and here a constant is
part of the kernel, every member of an ensemble has its own matrix, and the levels above need the
inverse factor.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..._numerics.elementary import epsilon
from ..._numerics.likelihood import masked, whitener_of
from ..._numerics.linalg import dot, refined_solve

Result = TypeVar("Result")


def isolated(function: Callable[[], Result], present: Bool[Array, " n"]) -> Result:
    """`function()`, with the same bits in a fit as in a load.

    The compiler fuses nothing across a branch, as it does across an optimisation barrier on
    JAX 0.10. The other branch is taken only by a level with no samples, whose fit has failed.
    """
    compiled = jax.jit(function)  # so that it is traced once
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(compiled))
    return lax.cond(present.any(), compiled, lambda: blank)


def jitter(magnitudes: Float[Array, "*rows"], present: Bool[Array, " n"]) -> Float[Array, "*rows"]:
    """What rounding can take from the eigenvalues of a covariance computed from these sizes."""
    return (present.sum() + 8) * epsilon(magnitudes) * magnitudes


class Solution(NamedTuple):
    coefficients: Float[Array, " n"]
    misfit: Float[Array, " n"]
    """By how much the coefficients miss the system, which includes any noise."""


class System(NamedTuple):
    matrix: Float[Array, "n n"]
    whitener: Float[Array, "n n"]
    """The inverse of a Cholesky factor, with zeros for the absent samples. All 0 if none exists."""
    present: Bool[Array, " n"]

    def solve(self, values: Float[Array, " n"]) -> Solution:
        values, whitener = jnp.where(self.present, values, 0), lax.stop_gradient(self.whitener)
        coefficients = refined_solve(
            jax.tree_util.Partial(dot, self.matrix),
            lambda right: dot(dot(whitener, right), whitener),
            values,
        )
        return Solution(coefficients, dot(self.matrix, coefficients) - values)


def whiten(
    covariance: Float[Array, "n n"],
    noise: Float[Array, " n"],
    rounding: Float[Array, "*#n"],
    present: Bool[Array, " n"],
) -> System:
    matrix = masked(covariance, noise, present)
    whitener = whitener_of(matrix + jnp.diag(lax.stop_gradient(rounding) * present))
    return System(matrix, jnp.where(present[None] & jnp.isfinite(whitener), whitener, 0), present)


def influences(whitener: Float[Array, "n n"], cross: Float[Array, "m n"]) -> Float[Array, "m n"]:
    """`cross` times the inverse matrix. The inverse itself would lose twice as many digits."""
    return dot(dot(cross, whitener.T), whitener)


def rounding_growth(influences: Float[Array, "*points n"]) -> Float[Array, "*points"]:
    """A posterior covariance has about this many times the rounding errors of the prior's."""
    return 3 * (1 + jnp.abs(influences).sum(-1))
