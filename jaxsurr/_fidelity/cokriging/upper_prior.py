"""Choosing the relations that a level above the cheapest averages over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..._numerics.likelihood import log_determinant_and_solve, masked
from .gaussian import jitter
from .langevin import sample_ensemble
from .level import AbstractLevel, View
from .observations import Noise, Observations, Units
from .relation import Features, Pairs, Relation, count_unknowns, decode, only

MAX_TUNING_ROWS = 96
_STEEPEST = 3.0
_JITTER_MARGIN = 20.0
"""Tuning assumes this many times the jitter that conditioning adds. The excess becomes a part
of the kernel, so a level cannot come to rely on the jitter as noise and then miss its samples."""


class Reading(NamedTuple):
    """How a level reads the one below it."""

    offset: Float[Array, ""]
    gradient_scale: Float[Array, ""]
    slope: Float[Array, ""]
    """The prior mean of this level over the one below."""

    def features(self, below: View) -> Features:
        gradients = below.gradients / self.gradient_scale
        # A displacement learnt on gentle slopes says little about a cliff, so they level off.
        steepness = (gradients**2).sum(1, keepdims=True) / _STEEPEST**2
        gradients /= jnp.sqrt(jnp.sqrt(jnp.hypot(1, steepness**2)))
        return Features(below.points, below.mean - self.offset, gradients)

    def pairs(self, level: AbstractLevel, a: View, b: View) -> Pairs:
        """From two views of the `level` below."""
        left = self.features(a)
        return Pairs(left, left if b is a else self.features(b), level.between(a, b))


class UpperPrior(NamedTuple):
    reading: Reading
    relations: Relation
    """Stacked along a first axis."""
    weights: Float[Array, " members"]


class LevelData(NamedTuple):
    """A level's samples, with what the level below says about them."""

    observed: Observations
    pairs: Pairs
    magnitudes: Float[Array, " n"]

    def residuals(self, reading: Reading) -> Float[Array, " n"]:
        residuals = self.observed.values - reading.slope * self.pairs.a.below
        return jnp.where(self.observed.present, residuals, 0)

    def covariance(self, relation: Relation) -> tuple[Float[Array, "n n"], Float[Array, " n"]]:
        """The samples' prior covariance, and its jitter. The level below adds rounding errors."""
        covariance = relation.covariance(self.pairs)
        # Most relations get the same jitter, or near-repeats would choose the one with the least.
        inherited = jnp.maximum(relation.slope**2, 1) * self.magnitudes
        magnitudes = 10 + jnp.diag(covariance) + inherited
        return covariance, jitter(magnitudes, self.observed.present)

    def for_tuning(self) -> "LevelData":
        if len(self.magnitudes) <= MAX_TUNING_ROWS:
            return self
        rows = self.observed.tuning_rows(MAX_TUNING_ROWS)
        features = jax.tree.map(lambda column: column[rows], self.pairs.a)
        pairs = Pairs(features, features, self.pairs.below_covariance[rows][:, rows])
        return LevelData(self.observed.take(rows), pairs, self.magnitudes[rows])


def weigh(reading: Reading, below: AbstractLevel, sites: View, observed: Observations) -> LevelData:
    return LevelData(observed, reading.pairs(below, sites, sites), sites.magnitudes)


def _choose_reading(
    below: AbstractLevel, sites: View, observed: Observations, units: Units
) -> Reading:
    # The levels are taken to be equal, unless this one varies far too little for that.
    slope = jnp.minimum(below.units.scale / units.scale, 3)
    # The 1 is a typical gradient, in case the level is flat at every sample.
    gradient_scale = jnp.sqrt(1 + observed.average((sites.gradients**2).sum(1)))
    return Reading(observed.average(sites.mean), gradient_scale, slope)


def tune_upper(
    below: AbstractLevel,
    sites: View,
    observed: Observations,
    units: Units,
    noise: Noise,
    key: PRNGKeyArray,
) -> UpperPrior:
    """With so few samples many relations are plausible, and the mode alone would overfit."""
    reading = _choose_reading(below, sites, observed, units)
    data = weigh(reading, below, sites, observed).for_tuning()
    observed, residuals = data.observed, data.residuals(reading)
    cheapest: Any = below
    while cheapest.cheaper is not None:
        cheapest = cheapest.cheaper
    kernel = cheapest.prior.kernel

    def log_likelihood(unknowns: Array, previous: Relation) -> tuple[Array, Relation]:
        relation = decode(unknowns, previous.slope, kernel.rates, kernel.bends)
        if not noise.learnt:
            variances = jnp.where(only("noise"), noise.known / units.scale**2, relation.variances)
            relation = relation._replace(variances=variances)
        covariance, rounding = data.covariance(relation)
        excess = jax.lax.stop_gradient(jnp.where(observed.present, rounding, 0).max()) * (
            _JITTER_MARGIN if rounding.dtype == jnp.float64 else 2
        )
        noises = observed.noise_by_row(relation.variance_of("noise")) + excess
        matrix = masked(covariance, noises, observed.present)
        log_determinant, solved = log_determinant_and_solve(matrix, residuals[:, None])
        quadratic, alignment = (jnp.stack([residuals, data.pairs.a.below]) * solved.T).sum(1)
        # The scale is integrated out, so each step passes its posterior mean on to the next.
        slope = reading.slope + relation.variance_of("scale") * alignment
        return -(log_determinant + quadratic) / 2, relation._replace(
            slope=slope, grain_variance=excess
        )

    size = count_unknowns(len(kernel.rates))
    initial = decode(jnp.zeros(size), reading.slope, kernel.rates, kernel.bends)
    initial = initial._replace(grain_variance=jnp.zeros(()))
    return UpperPrior(reading, *sample_ensemble(log_likelihood, size, initial, key))
