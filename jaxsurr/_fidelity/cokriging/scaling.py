"""A level's units and its reading of the level below, from where its samples lie."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._data.samples import Samples
from ..._gp.conditioning import equal_shares
from ..._numerics.linalg import dot, inverse_cholesky
from .level import AbstractLevel, CachedPosterior
from .member import FeatureScaling
from .observations import Observations, Units, choose_units
from .priors import UNSEEN_SLOPE

_LEAST_SEEN = 0.05
"""Samples hardly see a function if they show less than this share of its variance."""
_THIN = 5e-4
"""Samples with less variance than this along a direction of the unit box say little about it."""
_PLANE_RIDGE = 0.05


def upper_units(merged: Samples, below: AbstractLevel, sites: CachedPosterior) -> Units:
    """Samples at which the level below hardly varies, as the corners of a bowl, hide this one's
    range too."""
    units, shares = choose_units(merged, below.units.scale), equal_shares(merged.present)
    seen = dot(shares, (sites.mean - dot(shares, sites.mean)) ** 2)
    hidden = jnp.maximum(1 - seen / _LEAST_SEEN, 0) * below.units.scale**2
    return units._replace(scale=jnp.sqrt(units.scale**2 + hidden))


def choose_scaling(
    below: AbstractLevel, sites: CachedPosterior, observed: Observations, units: Units
) -> FeatureScaling:
    # The levels are taken to be equal, unless this one varies far too little for that.
    rho = jnp.minimum(below.units.scale / units.scale, 3)
    # The 1 is a typical gradient, in case the level is flat at every sample.
    gradient_scale = jnp.sqrt(1 + observed.average((sites.gradients**2).sum(0)))
    offset = observed.average(sites.mean)

    cheaper = below.observed
    _, offsets, inverse = _scatter(cheaper, _PLANE_RIDGE / cheaper.present.sum())
    slopes = dot(inverse, dot(cheaper.values, offsets)) / _PLANE_RIDGE
    bends = cheaper.average((cheaper.values - dot(offsets, slopes)) ** 2)

    centroid, offsets, thin = _scatter(observed, _THIN)
    seen_bends = observed.average((sites.mean - offset - dot(offsets, slopes)) ** 2)
    seen = jnp.clip((seen_bends + 1e-6) / (_LEAST_SEEN * bends + 1e-6) * 1.5 - 0.5, 0, 1)
    unseen = _unseen(thin * (units.inverse_ranges > 0)[None], observed.present.sum(), units.varying)
    return FeatureScaling(offset, gradient_scale, rho, slopes, seen, centroid, unseen)


def gridded(observed: Observations, units: Units) -> Float[Array, ""]:
    """1 for a design whose inputs take the same values again and again, and 0 if scattered."""
    others = dot(units.inverse_ranges > 0, observed.ties() - 1) / units.varying
    share = observed.average(others) / jnp.maximum(observed.present.sum() - 1, 1)
    return jnp.clip(10 * share - 1.5, 0, 1)


def _scatter(observed: Observations, ridge: Any) -> tuple[Array, Array, Array]:
    """The points' mean, their offsets from it, and the inverse of `1 + covariance / ridge`."""
    shares = equal_shares(observed.present)
    centroid = dot(shares, observed.points)
    offsets = observed.present[:, None] * (observed.points - centroid[None])
    covariance = dot(shares[None] * offsets.T, offsets)
    inverse = inverse_cholesky(jnp.eye(len(centroid)) + covariance / ridge)
    return centroid, offsets, dot(inverse.T, inverse)


def _unseen(thin: Float[Array, "d d"], count: Array, varying: Array) -> Float[Array, "d d"]:
    """From a soft projection onto the thin directions."""
    directions = jnp.trace(thin)
    # Too few samples always lie in a plane, but in a chance one, which stands for the others.
    surplus = count - 1 - (varying - directions)
    deviation = jnp.sqrt(UNSEEN_SLOPE / jnp.maximum(directions, 1))
    return jnp.clip((surplus - 1) / 2, 0, 1) * deviation * dot(thin, thin)
