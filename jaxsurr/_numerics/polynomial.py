"""Polynomials, and the part of one that a set of samples determines."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._limits import MAX_POLYNOMIAL_TERMS, MAX_VALUES, require_at_most
from .elementary import epsilon
from .linalg import dot, frozen_eigh
from .pointwise import tiled
from .scaling import rescale, weighted_mean

RANK_CUT = 1e-3
"""With the inputs scaled to a range of 2, a direction along which samples spread less than this is
weak. Dividing by so little could turn rounded inputs into huge slopes."""


def monomials(x: Float[Array, "*batch d"], degree: int) -> Float[Array, "*batch q"]:
    """All monomials up to `degree`, the constant first; none for a degree of -1."""
    lifted = jnp.concatenate([jnp.ones_like(x[..., :1]), x], axis=-1)
    if degree < 2:
        return lifted if degree == 1 else lifted[..., : degree + 1]
    factors = np.array(
        list(itertools.combinations_with_replacement(range(x.shape[-1] + 1), degree))
    )
    return math.prod(
        (lifted[..., column] for column in factors.T[1:]), start=lifted[..., factors[:, 0]]
    )


class Polynomial(eqx.Module):
    origin: Float[Array, " d"]
    inverse_lengths: Float[Array, " d"]
    coefficients: Float[Array, "q k"]
    degree: int = eqx.field(static=True)

    def __call__(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return (_evaluate_in_tiles if self.degree > 1 else _evaluate)(self, point)


def _evaluate(polynomial: Polynomial, point: Float[Array, " d"]) -> Float[Array, " k"]:
    terms = monomials((point - polynomial.origin) * polynomial.inverse_lengths, polynomial.degree)
    return dot(terms, polynomial.coefficients)


_evaluate_in_tiles = tiled(_evaluate, lambda polynomial: len(polynomial.coefficients))


class Basis(NamedTuple):
    """The polynomials that the samples determine, orthonormal over those that are present."""

    origin: Float[Array, " d"]
    scaled: Float[Array, "n d"]
    """The samples, measured from `origin`, with ranges of 2."""
    columns: Float[Array, "n q"]
    """Each polynomial at the samples, over the root of their number; 0 if it is not kept."""
    kept: Bool[Array, " q"]
    to_monomials: Float[Array, "q q"]
    has_weak: Bool[Array, ""]
    """Whether a polynomial was dropped that is small, but not 0, at the samples."""

    def monomial_coefficients(self, amounts: Float[Array, "q k"]) -> Float[Array, "q k"]:
        """Of the polynomial with the values `columns @ amounts`."""
        return lax.stop_gradient(self.columns[:, :1]).max(initial=0) * dot(
            self.to_monomials, amounts
        )


class CentredMonomials(NamedTuple):
    """All but the constant, less their means over the samples that are present."""

    origin: Float[Array, " d"]
    scaled: Float[Array, "n d"]
    share: Float[Array, "n 1"]
    """One over the root of the number of samples; 0 for an absent one."""
    centred: Float[Array, "n q-1"]
    """Times `share` and `boosts`."""
    means: Float[Array, " q-1"]
    boosts: Float[Array, " q-1"]

    def to_monomials(self, directions: Float[Array, "q-1 r"]) -> Float[Array, "q 1+r"]:
        """The coefficients of the constant, and of each of these combinations of `centred`."""
        directions *= self.boosts[:, None]
        uncentred = jnp.concatenate([-dot(self.means[None], directions), directions])
        return jnp.concatenate([jnp.eye(len(uncentred), 1), uncentred], axis=1)


def centred_monomials(
    x: Float[Array, "n d"],
    weights: Float[Array, " n"],
    inverse_lengths: Float[Array, " d"],
    degree: int,
) -> CentredMonomials:
    count = math.comb(x.shape[1] + degree, degree) if degree >= 0 else 0
    remedy = "Use a lower degree or fewer inputs."
    require_at_most(MAX_POLYNOMIAL_TERMS, count, "polynomial terms", remedy)
    require_at_most(MAX_VALUES, count * len(x), "polynomial terms times samples", remedy)

    origin, present = weighted_mean(x, weights), (weights > 0).astype(x.dtype)
    scaled = present[:, None] * rescale(x, origin, inverse_lengths)
    terms, share = monomials(scaled, degree)[:, 1:], present[:, None] / jnp.sqrt(present.sum())
    boosts = jnp.ones(terms.shape[1])
    if degree > 1:
        # Higher powers are tiny on samples that cover a small part of the range. If there are
        # enough samples to fix them, they are measured at the samples' own size.
        reach = lax.stop_gradient(jnp.abs(scaled).max()).clip(RANK_CUT, 1)
        reach = jnp.where(present.sum() < count, 1, reach)
        boosts = reach * monomials(jnp.full_like(origin, 1 / reach), degree)[1:]
    means = dot(present, terms) / present.sum()
    centred = share * (terms - means[None]) * boosts[None]
    return CentredMonomials(origin, scaled, share, centred, means, boosts)


def determined_basis(
    x: Float[Array, "n d"],
    weights: Float[Array, " n"],
    inverse_lengths: Float[Array, " d"],
    degree: int,
) -> Basis:
    """Spans the polynomials of least norm, with the constant unpenalised."""
    terms = centred_monomials(x, weights, inverse_lengths, degree)
    origin, scaled, share, centred = terms[:4]
    if degree < 1:
        columns, kept = share[:, : degree + 1], jnp.ones(degree + 1, bool)
        return Basis(origin, scaled, columns, kept, jnp.eye(degree + 1), jnp.array(False))

    gram = dot(centred.T, centred)
    variances, directions = frozen_eigh(gram)
    resolved = variances > 16 * epsilon(x) * variances[-1]
    kept = resolved & (variances > RANK_CUT**2)
    variances = jnp.where(kept, variances, 1)[None]
    # This adds 0, but turns the kept directions with the samples, as the pseudo-inverse does.
    directions += dot(gram - lax.stop_gradient(gram), directions) / variances
    directions *= kept[None] / jnp.sqrt(variances)

    columns = jnp.concatenate([share, dot(centred, directions)], axis=1)
    kept, has_weak = jnp.append(True, kept), (resolved & ~kept).any()
    return Basis(origin, scaled, columns, kept, terms.to_monomials(directions), has_weak)
