"""A level above the cheapest: an average of Gaussian processes, one for each plausible kernel."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._data.samples import Samples
from ..._gp.conditioning import (
    Factor,
    System,
    kriging_weights,
    leave_one_out,
    rounding_growth,
    zero_mean,
)
from ..._gp.noise import Noise, with_noise
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless
from ..._numerics.linalg import dot
from .level import AbstractLevel, CachedPosterior, isolated, require_room
from .level_kernel import LevelKernel
from .observations import Observations, Units, choose_units, observe
from .upper_tuning import LevelData, UpperPrior, choose_scaling, tune_upper


class _Detail(NamedTuple):
    below: CachedPosterior
    cross: Float[Array, "members m n"]
    kriging_weights: Float[Array, "members m n"]
    departures: Float[Array, "members m"]
    """Of each member's mean from the average."""


class UpperLevel(AbstractLevel):
    """Its covariance is the mixture's: the members' own, plus their disagreement.

    A level is not updated by the samples of those above it.
    """

    units: Units
    prior: UpperPrior
    below: AbstractLevel
    observed: Observations
    coefficients: Float[Array, "members n"]
    factors: Factor
    sites: CachedPosterior
    """The level below, at this level's samples."""

    @property
    def fidelity(self) -> int:
        return self.below.fidelity + 1

    def at(self, fidelity: int) -> AbstractLevel:
        return self if fidelity == self.fidelity else self.below.at(fidelity)

    def _average(self, members: Float[Array, "members *shape"]) -> Float[Array, "*shape"]:
        return jnp.tensordot(self.prior.weights, members, 1, precision=lax.Precision.HIGHEST)

    def _prior_covariances(
        self, a: CachedPosterior, b: CachedPosterior
    ) -> Float[Array, "members m l"]:
        inherited = self.prior.scaling.inherit(self.below, a, b)
        return jax.vmap(lambda kernel: kernel.covariance(inherited))(self.prior.kernels)

    def posterior(self, points: Float[Array, "m d"]) -> CachedPosterior:
        below = self.below.posterior(points)
        cross = self._prior_covariances(below, self.sites)
        corrections = jax.vmap(dot)(cross, self.coefficients)
        correction, weights = (
            self._average(corrections),
            jax.vmap(kriging_weights)(self.factors, cross),
        )
        detail = _Detail(below, cross, weights, corrections - correction[None])
        mean = self.prior.scaling.prior_mean(below) + correction
        magnitudes = self._average(rounding_growth(weights) * jnp.abs(cross).max(-1))
        magnitudes += self._average(self.prior.kernels.rho**2) * below.magnitudes
        return CachedPosterior(points, mean, below.gradients, magnitudes, detail)

    def between(self, a: CachedPosterior, b: CachedPosterior, fidelity: int) -> Float[Array, "m l"]:
        left, right, rhos = a.detail, b.detail, self.prior.kernels.rho
        if fidelity < self.fidelity:
            passed_on = self._average(rhos) * self.below.between(left.below, right.below, fidelity)
            corrected = self._average(rhos[:, None, None] * left.kriging_weights)
            return passed_on - dot(corrected, self.below.between(self.sites, right.below, fidelity))
        weighted = self.prior.weights[:, None] * left.departures
        explained = jnp.einsum(
            "p,pmn,pln->ml",
            self.prior.weights,
            left.cross,
            right.kriging_weights,
            precision="highest",
        )
        prior = self._average(self._prior_covariances(left.below, right.below))
        return prior - explained + dot(weighted.T, right.departures)

    @property
    def width(self) -> int:
        return max(self.below.width, self.coefficients.size)

    def noise_variance(self) -> Float[Array, " 1"]:
        return (self._average(self.prior.kernels.variance_of("noise")) * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        rho = self._average(self.prior.kernels.rho) * self.units.scale / self.below.units.scale
        return {"rho": rho, "noise": self.noise_variance()[0]}

    def held_out(self) -> tuple[Float[Array, "n 1"], Float[Array, " n"]]:
        """Each merged sample's leave-one-out residual and its variance, in the user's units."""
        residuals, variances = jax.vmap(leave_one_out, (0, 0, None))(
            self.factors, self.coefficients[:, None], jnp.eye(len(self.observed.points))
        )
        residual = self._average(residuals)
        variance = self._average(variances + (residuals[:, 0] - residual) ** 2)
        return self.units.scale * residual.T, self.units.scale**2 * variance

    def compact(self) -> Self:
        return dataclasses.replace(self, below=self.below.compact(), factors=None, sites=None)

    def restored(self) -> Self:
        require_room(len(self.observed.points), 1, len(self.coefficients))
        below = self.below.restored()
        sites = _sites(below, self.observed)
        systems = _systems(self.prior, _data(self.prior.scaling, below, sites, self.observed))
        return dataclasses.replace(self, below=below, factors=systems.factor, sites=sites)


def _sites(below: AbstractLevel, observed: Observations) -> CachedPosterior:
    return isolated(lambda: below.posterior(observed.points), observed.present)


def _data(*arguments: Any) -> LevelData:
    return isolated(lambda: LevelData.of(*arguments), arguments[-1].present)


def _systems(prior: UpperPrior, data: LevelData) -> System:
    def system(kernel: LevelKernel) -> System:
        covariance, rounding = data.covariance(kernel)
        matrix = with_noise(covariance, kernel.variance_of("noise"), data.observed.weights)
        return zero_mean(matrix, rounding, data.observed.present)

    return isolated(lambda: lax.map(system, prior.kernels), data.observed.present)


def fit_upper(
    below: AbstractLevel, merged: Samples, noise: Noise, key: PRNGKeyArray, previous: Any = None
) -> UpperLevel:
    """With a `previous` level, it keeps that one's units and hyperparameters."""
    units = previous.units if previous else choose_units(merged, below.units.scale)
    observed = observe(merged, units)
    sites = _sites(below, observed)
    scaling = previous.prior.scaling if previous else choose_scaling(below, sites, observed, units)
    data = _data(scaling, below, sites, observed)
    prior = (
        previous.prior if previous else tune_upper(scaling, data, below.at(0), units, noise, key)
    )

    systems = _systems(prior, data)
    coefficients, _, misfits = jax.vmap(System.solve, (0, None))(systems, data.residuals[None])
    # Should rounding leave a member's matrix without a factor, the others take its place.
    weights = jnp.where(systems.factor[0].any((1, 2)), prior.weights, 0)
    prior = prior._replace(weights=weights / weights.sum())
    misfit = jnp.abs(dot(prior.weights, misfits[:, 0])).max() * units.scale
    noisy = prior.kernels.variance_of("noise").any()
    coefficients = nan_unless(noisy | (misfit <= tolerated_misfit(merged)[0]), coefficients[:, 0])
    return UpperLevel(units, prior, below, observed, coefficients, systems.factor, sites)
