"""Choosing the kernels that a level above the cheapest averages over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ..._gp.likelihood import evidence
from ..._gp.noise import Noise, jitter, with_noise
from ..._gp.sampling import sample_ensemble
from .level import AbstractLevel, CachedPosterior
from .level_kernel import Features, Inherited, LevelKernel, Unknowns, only
from .observations import Observations, Units

MAX_TUNING_ROWS = 96
_STEEPEST = 3.0
_JITTER_MARGIN = 20.0
"""Tuning assumes this many times the jitter that conditioning adds. The excess becomes a part
of the kernel, so a level cannot come to rely on the jitter as noise and then miss its samples."""


class FeatureScaling(NamedTuple):
    """How a level reads the one below it."""

    offset: Float[Array, ""]
    gradient_scale: Float[Array, ""]
    prior_rho: Float[Array, ""]
    """The prior mean of this level over the one below."""

    def features(self, below: CachedPosterior) -> Features:
        gradients = below.gradients / self.gradient_scale
        # A displacement learnt on gentle slopes says little about a cliff, so they level off.
        steepness = (gradients**2).sum(1, keepdims=True) / _STEEPEST**2
        gradients /= jnp.sqrt(jnp.sqrt(jnp.hypot(1, steepness**2)))
        return Features(below.points, below.mean[:, None] - self.offset, gradients)

    def prior_mean(self, below: CachedPosterior) -> Float[Array, " m"]:
        return self.prior_rho * (below.mean - self.offset)

    def inherit(self, below: AbstractLevel, a: CachedPosterior, b: CachedPosterior) -> Inherited:
        left = self.features(a)
        right = left if b is a else self.features(b)
        return Inherited(left, right, below.between(a, b, below.fidelity))


class UpperPrior(NamedTuple):
    scaling: FeatureScaling
    kernels: LevelKernel
    """Stacked along a first axis."""
    weights: Float[Array, " members"]


class LevelData(NamedTuple):
    """A level's samples, with what the level below says about them."""

    observed: Observations
    residuals: Float[Array, " n"]
    features: Features
    below_covariance: Float[Array, "n n"]
    magnitudes: Float[Array, " n"]

    @classmethod
    def of(
        cls,
        scaling: FeatureScaling,
        below: AbstractLevel,
        sites: CachedPosterior,
        observed: Observations,
    ) -> "LevelData":
        residuals = jnp.where(observed.present, observed.values - scaling.prior_mean(sites), 0)
        features, _, covariance = scaling.inherit(below, sites, sites)
        return cls(observed, residuals, features, covariance, sites.magnitudes)

    def covariance(self, kernel: LevelKernel) -> tuple[Float[Array, "n n"], Float[Array, " n"]]:
        """The samples' prior covariance, and its jitter. The level below adds rounding errors."""
        covariance = kernel.covariance(
            Inherited(self.features, self.features, self.below_covariance)
        )
        # Most kernels get the same jitter, or near-repeats would choose the one with the least.
        inherited = jnp.maximum(kernel.rho**2, 1) * self.magnitudes
        return covariance, jitter(10 + jnp.diag(covariance) + inherited, self.observed.present)

    def for_tuning(self) -> "LevelData":
        if len(self.magnitudes) <= MAX_TUNING_ROWS:
            return self
        rows = self.observed.tuning_rows(MAX_TUNING_ROWS)
        fewer = jax.tree.map(lambda column: column[rows], self)
        return fewer._replace(below_covariance=fewer.below_covariance[:, rows])


def choose_scaling(
    below: AbstractLevel, sites: CachedPosterior, observed: Observations, units: Units
) -> FeatureScaling:
    # The levels are taken to be equal, unless this one varies far too little for that.
    rho = jnp.minimum(below.units.scale / units.scale, 3)
    # The 1 is a typical gradient, in case the level is flat at every sample.
    gradient_scale = jnp.sqrt(1 + observed.average((sites.gradients**2).sum(1)))
    return jax.lax.stop_gradient(FeatureScaling(observed.average(sites.mean), gradient_scale, rho))


def tune_upper(
    scaling: FeatureScaling,
    data: LevelData,
    cheapest: Any,
    units: Units,
    noise: Noise,
    key: PRNGKeyArray,
) -> UpperPrior:
    """With so few samples many kernels are plausible, and the mode alone would overfit."""
    data, prior = jax.lax.stop_gradient((data.for_tuning(), cheapest.prior))
    observed = data.observed
    zeros, named = ravel_pytree(Unknowns.zeros(len(prior.theta)))

    def log_likelihood(unknowns: Array, previous: LevelKernel) -> tuple[Array, LevelKernel]:
        kernel = named(unknowns).decode(previous.rho, prior.theta, prior.input_warping)
        if not noise.learnt:
            variances = jnp.where(only("noise"), noise.known / units.scale**2, kernel.variances)
            kernel = kernel._replace(variances=variances)
        covariance, rounding = data.covariance(kernel)
        excess = jax.lax.stop_gradient(jnp.where(observed.present, rounding, 0).max()) * (
            _JITTER_MARGIN if rounding.dtype == jnp.float64 else 2
        )
        matrix = with_noise(covariance, kernel.variance_of("noise"), observed.weights, excess)
        found = evidence(matrix, data.residuals, observed.present)
        # The scale is integrated out, so each step passes its posterior mean on to the next.
        alignment = (data.features.below[:, 0] * found.coefficients).sum()
        rho = scaling.prior_rho + kernel.variance_of("scale") * alignment
        return -found.cost(), kernel._replace(rho=rho, microscale_variance=excess)

    initial = named(zeros).decode(scaling.prior_rho, prior.theta, prior.input_warping)
    initial = initial._replace(microscale_variance=jnp.zeros(()))
    return UpperPrior(scaling, *sample_ensemble(log_likelihood, len(zeros), initial, key))
