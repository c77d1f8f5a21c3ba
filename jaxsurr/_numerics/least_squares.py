"""Polynomial regression: least squares wherever the data determines it, and least norm elsewhere.

Inputs that were rounded from a line spread a little across it, and so do inputs that are strongly
correlated. Only `y` can tell them apart, by depending on that direction more than chance would.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .elementary import epsilon, nonzero
from .linalg import dot, frozen_svd, frozen_triangle, inverse_cholesky
from .polynomial import RANK_CUT, Polynomial, centred_monomials
from .scaling import weighted_mean

_CLIFF = 5e-3
"""A direction is doubtful if it is weak and this much weaker than the one before it. Just enough
scattered samples have weak directions too, but seldom such a step."""
_SIGNIFICANCE = 1e-3
_LEAST_FREEDOM = 4
_ROUNDED = 2e-4


class Regression(NamedTuple):
    polynomial: Polynomial
    leverages: Float[Array, "n k"]


def least_squares(
    x: Float[Array, "n d"],
    y: Float[Array, "n k"],
    weights: Float[Array, " n"],
    inverse_ranges: Float[Array, " d"],
    degree: int,
) -> Regression:
    inverse_lengths, count = 2 * inverse_ranges, (weights > 0).sum()
    terms = centred_monomials(x, weights, inverse_lengths, degree)
    # The normal equations would square the condition number, and lose directions below 1e-7.
    triangle = frozen_triangle(terms.centred)
    strengths, right = frozen_svd(triangle)
    # The inputs' own rounding, which grows with their offset, spreads them in every direction.
    rounding = (
        16 * epsilon(x) * (1 + jnp.abs(terms.origin * inverse_lengths).max()) * terms.boosts.max()
    )
    resolved = strengths > rounding * jnp.maximum(strengths[0], 1)
    inverses = jnp.where(resolved, 1 / nonzero(strengths), 0)[None]
    # This adds 0, but turns the directions with the samples, as the pseudo-inverse does.
    frozen = lax.stop_gradient(terms.centred)
    turn = dot((terms.centred - frozen).T, dot(frozen, right.T * inverses)) * inverses
    directions = (right.T + turn) * inverses

    # Made orthonormal under the weights in order, so that the last ones can simply be left out.
    weights = weights * (count / weights.sum())
    columns = jnp.hstack([terms.share, dot(terms.centred, directions)])
    resolved = jnp.append(True, resolved)
    inverse_factor = inverse_cholesky(dot(columns.T * weights[None], columns) + jnp.diag(~resolved))
    columns = dot(columns, inverse_factor.T)
    mean = weighted_mean(y, weights)
    centred = terms.share * (y - mean[None])

    def solve(kept: Bool[Array, "r #k"]) -> Float[Array, "r k"]:
        # Beside a heavy row, the light ones are resolved only once its share is taken out.
        def refine(_: int, amounts: Array) -> Array:
            misses = centred - dot(columns, amounts)
            return amounts + kept * dot(columns.T, weights[:, None] * misses)

        return lax.fori_loop(0, 4, refine, jnp.zeros_like(dot(columns.T, centred)))

    amounts = lax.stop_gradient(solve(resolved[:, None]))
    unexplained = dot(weights, (centred - dot(columns, amounts)) ** 2)
    unexplained += (16 * epsilon(y) * jnp.abs(y).max(0)) ** 2
    freedom = count - resolved.sum()
    determined = _determined(
        jnp.append(1, strengths), amounts, lax.stop_gradient(unexplained), freedom
    )
    # With too few samples to test a direction, only inputs as narrow as rounding are doubted.
    widths = strengths if degree == 1 else frozen_svd(triangle[:, : x.shape[1]])[0]
    is_rounded = ((widths > rounding) & (widths < _ROUNDED)).any()
    kept = resolved[:, None] & (determined | ((freedom < _LEAST_FREEDOM) & ~is_rounded))
    coefficients = dot(terms.to_monomials(directions), dot(inverse_factor.T, solve(kept)))
    polynomial = Polynomial(terms.origin, inverse_lengths, coefficients.at[0].add(mean), degree)
    return Regression(polynomial, weights[:, None] * dot(columns**2, kept.astype(y.dtype)))


def _determined(
    strengths: Float[Array, " r"],
    amounts: Float[Array, "r k"],
    unexplained: Float[Array, " k"],
    freedom: Array,
) -> Bool[Array, "r k"]:
    """Which directions to fit, listed strongest first, from how much of `y` each one explains."""
    cliffs = (strengths < RANK_CUT) & (strengths < _CLIFF * jnp.roll(strengths, 1))
    tiers = jnp.cumsum(cliffs)[:, None]
    # A bound on the tail of Student's t.
    log_chances = -freedom / 2 * jnp.log1p(amounts**2 / nonzero(unexplained)[None])
    needed = jnp.where(log_chances < jnp.log(_SIGNIFICANCE), tiers, 0).max(0, keepdims=True)
    # Slopes within a few of the output's deviations do no harm, even if they are chance.
    slopes = jnp.where(tiers > 0, amounts / nonzero(strengths)[:, None], 0)
    harmless = jnp.cumsum(slopes**2, 0) <= 9 * (amounts**2).sum(0, keepdims=True)
    return (tiers <= needed) | harmless
