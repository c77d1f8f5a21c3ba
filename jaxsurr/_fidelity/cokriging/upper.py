"""A level above the cheapest: an average of Gaussian processes, one for each plausible relation."""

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
from ..._gp.warping import ScaledWarp
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless, nonzero, root
from ..._numerics.linalg import dot
from .level import AbstractLevel, CachedPosterior, isolated, require_room
from .member import Member, View
from .observations import Observations, Units, observe
from .scaling import choose_scaling, upper_units
from .upper_tuning import LevelData, UpperPrior, tune_upper

_UNLEARNING = 1.5
"""Weighing members by one over a row's likelihood undoes its say in them (Gelfand et al., 1992).
So few members seldom include those that the other rows would favour, which this power offsets."""


class _Detail(NamedTuple):
    """Each array is one a member."""

    below: CachedPosterior
    cross: Float[Array, "members m n"]
    kriging_weights: Float[Array, "members m n"]
    stretch: Float[Array, "members m"]
    """From a member's warped units to the level's."""
    passed_on: Float[Array, "members m"]
    departures: Float[Array, "members m"]
    """Of each member's mean from the average."""


class UpperLevel(AbstractLevel):
    """Its covariance is the mixture's: the members' own, plus their disagreement.

    A level is not updated by the samples of those above it.
    """

    units: Units
    observed: Observations
    prior: UpperPrior
    below: AbstractLevel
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

    def _priors(self, a: CachedPosterior, b: CachedPosterior) -> tuple[View, View, Array]:
        inherited = self.prior.scaling.inherit(self.below, a, b)
        return jax.vmap(lambda member: member.prior(inherited))(self.prior.members)

    def _at_samples(self) -> tuple[View, Float[Array, "members n"], Float[Array, "members n"]]:
        """Each member's view of the samples, their warped values, and the warp's slopes."""
        below, values = self.prior.scaling.read(self.sites), self.observed.values
        return jax.vmap(lambda each: (each.view(below), *each.warp.forward(values)))(
            self.prior.members
        )

    def posterior(self, points: Float[Array, "m d"]) -> CachedPosterior:
        members, below = self.prior.members, self.below.posterior(points)
        view, _, cross = self._priors(below, self.sites)
        warped = self.prior.scaling.prior_mean(view) + jax.vmap(dot)(cross, self.coefficients)
        means, stretch = jax.vmap(ScaledWarp.backward)(members.warp, warped)
        mean, weights = self._average(means), jax.vmap(kriging_weights)(self.factors, cross)
        detail = _Detail(below, cross, weights, stretch, view.passed_on, means - mean[None])

        own = rounding_growth(weights) * jnp.abs(cross).max(-1)
        magnitudes = self._average(stretch**2 * (own + view.passed_on**2 * below.magnitudes[None]))
        noise, slopes = members.kernel.variance_of("noise")[:, None], self._at_samples()[2]
        noises = self._average(noise * self.coefficients / slopes) / nonzero(self.observed.weights)
        smoothed, noise = self.observed.at_points(noises, points), self._average(noise * stretch**2)
        return CachedPosterior(
            points, mean, below.gradients, magnitudes, *smoothed, root(noise), detail
        )

    def between(self, a: CachedPosterior, b: CachedPosterior, fidelity: int) -> Float[Array, "m l"]:
        left, right = a.detail, b.detail
        if fidelity < self.fidelity:
            passed_on = self._average(left.stretch * left.passed_on)[:, None]
            at_sites = left.stretch[:, :, None] * self._at_samples()[0].passed_on[:, None]
            corrected = self._average(at_sites * left.kriging_weights)
            direct = passed_on * self.below.between(left.below, right.below, fidelity)
            return direct - dot(corrected, self.below.between(self.sites, right.below, fidelity))
        own = self._priors(left.below, right.below)[2] - dot(left.cross, right.kriging_weights.mT)
        own *= left.stretch[:, :, None] * right.stretch[:, None]
        return self._average(own + left.departures[:, :, None] * right.departures[:, None])

    @property
    def width(self) -> int:
        return max(self.below.width, self.coefficients.size)

    def noise_variance(self) -> Float[Array, " 1"]:
        kernels, warps, *_ = self.prior.members
        return (self._average(kernels.variance_of("noise") * warps.scale**2) * self.units.scale**2)[
            None
        ]

    def hyperparameters(self) -> dict[str, Any]:
        kernels, warps, below_warps, trust, _ = self.prior.members
        rho = self._average(trust * kernels.rho * warps.scale / below_warps.scale)
        return {
            "rho": rho * self.units.scale / self.below.units.scale,
            "noise": self.noise_variance()[0],
        }

    def held_out(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """A sample takes with it its say in the weights, and any cheaper runs at its point."""
        members, sites, (view, warped, slopes) = self.prior.members, self.sites, self._at_samples()
        residuals, variances = jax.vmap(leave_one_out, (0, 0, None))(
            self.factors, self.coefficients[:, None], jnp.eye(len(self.observed.points))
        )
        residuals, variances, known = residuals[:, 0], nonzero(variances), variances.any(0)
        surprises = (residuals**2 / variances + jnp.log(variances)) / 2 - jnp.log(slopes)
        logits = jnp.log(self.prior.weights)[:, None] + _UNLEARNING * surprises
        weights = jax.nn.softmax(logits, axis=0)

        misses, doubts = (
            self.below.observed.at_points(values, sites.points)[0]
            for values in self.below.held_out()
        )
        carry = members.carry[:, None]
        misses = misses[None] - (1 - carry) * sites.smoothed_away[None]
        noises = (1 - carry**2) * (sites.sampled * sites.noise_deviations**2)[None]
        passed_on = view.passed_on / nonzero(1 - carry * sites.sampled[None])
        means, stretch = jax.vmap(ScaledWarp.backward)(
            members.warp, warped - residuals - passed_on * misses
        )
        variances = stretch**2 * (variances + passed_on**2 * jnp.maximum(doubts[None] - noises, 0))
        # Those weights rest on a few members, and would lose the others' disagreement.
        variance = self._average(variances + (means - self._average(means)[None]) ** 2)
        return self.observed.values - (weights * means).sum(0), known * variance

    def compact(self) -> Self:
        return dataclasses.replace(self, below=self.below.compact(), factors=None, sites=None)

    def restored(self) -> Self:
        require_room(len(self.observed.points), 1, len(self.coefficients))
        below = self.below.restored()
        sites = _sites(below, self.observed)
        systems = _systems(self.prior, _data(self.prior.scaling, below, sites, self.observed))[0]
        return dataclasses.replace(self, below=below, factors=systems.factor, sites=sites)


def _sites(below: AbstractLevel, observed: Observations) -> CachedPosterior:
    return isolated(lambda: below.posterior(observed.points), observed.present)


def _data(*arguments: Any) -> LevelData:
    return isolated(lambda: LevelData.of(*arguments), arguments[-1].present)


def _systems(prior: UpperPrior, data: LevelData) -> tuple[System, Array, Array]:
    """Each member's system, its right-hand side, and the slopes of its warp."""

    def system(member: Member) -> tuple[System, Array, Array]:
        view, covariance, rounding = data.prior(member)
        matrix = with_noise(covariance, member.kernel.variance_of("noise"), data.observed.weights)
        residuals = data.residuals(member, prior.scaling.prior_mean(view))
        return zero_mean(matrix, rounding, data.observed.present), *residuals

    return isolated(lambda: lax.map(system, prior.members), data.observed.present)


def fit_upper(
    below: AbstractLevel, merged: Samples, noise: Noise, key: PRNGKeyArray, previous: Any = None
) -> UpperLevel:
    """With a `previous` level, it keeps that one's units and hyperparameters."""
    sites = _sites(below, observe(merged, below.units))
    units = previous.units if previous else upper_units(merged, below, sites)
    observed = observe(merged, units)
    scaling = previous.prior.scaling if previous else choose_scaling(below, sites, observed, units)
    data = _data(scaling, below, sites, observed)
    prior = previous.prior if previous else tune_upper(scaling, data, below, units, noise, key)

    systems, residuals, slopes = _systems(prior, data)
    coefficients, _, misfits = jax.vmap(System.solve)(systems, residuals[:, None])
    # Should rounding leave a member's matrix without a factor, the others take its place.
    weights = jnp.where(systems.factor[0].any((1, 2)), prior.weights, 0)
    prior = prior._replace(weights=weights / weights.sum())
    misfit = jnp.abs(dot(prior.weights, misfits[:, 0] / slopes)).max() * units.scale
    noisy = prior.members.kernel.variance_of("noise").any()
    coefficients = nan_unless(noisy | (misfit <= tolerated_misfit(merged)[0]), coefficients[:, 0])
    return UpperLevel(units, observed, prior, below, coefficients, systems.factor, sites)
