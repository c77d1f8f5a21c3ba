"""A level above the cheapest: an average of Gaussian processes, one for each plausible relation."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._data.samples import Samples
from ..._gp.conditioning import Cross, Factor, System, explained, leave_one_out, zero_mean
from ..._gp.kernels import Pairs
from ..._gp.noise import Noise, with_noise
from ..._gp.warping import ScaledWarp
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless, nonzero, root
from ..._numerics.linalg import dot, stored
from .level import AbstractLevel, CachedPosterior, isolated, require_room
from .member import Inherited, Member, View
from .observations import Observations, Units, observe
from .scaling import choose_scaling, upper_units
from .upper_tuning import LevelData, UpperPrior, tune_upper

_UNLEARNING = 1.5
"""Weighing members by one over a row's likelihood undoes its say in them (Gelfand et al., 1992).
So few members seldom include those that the other rows would favour, which this power offsets."""


class _Detail(NamedTuple):
    """Each array is one a member."""

    below: CachedPosterior
    views: View
    cross: Cross
    stretch: Float[Array, "members m"]
    """From a member's warped units to the level's."""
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
    site_views: View

    @property
    def fidelity(self) -> int:
        return self.below.fidelity + 1

    def at(self, fidelity: int) -> AbstractLevel:
        return self if fidelity == self.fidelity else self.below.at(fidelity)

    def _average(self, members: Float[Array, "members *shape"]) -> Float[Array, "*shape"]:
        return jnp.tensordot(self.prior.weights, members, 1, precision=lax.Precision.HIGHEST)

    def _priors(self, views: Pairs, inherited: Inherited) -> Array:
        return jax.vmap(lambda member, a, b: member.prior(Pairs(a, b), inherited))(
            self.prior.members, views.a, views.b
        )

    def _unwarped(self, views: View, departures: Float[Array, "members m"]) -> tuple[Array, Array]:
        return jax.vmap(ScaledWarp.backward)(self.prior.members.warp, views.prior_mean + departures)

    def mean(self, points: Float[Array, "d m"]) -> Float[Array, " m"]:
        below = self.below.posterior(points)
        views, inherited = (
            self.prior.views(below),
            Inherited.of(self.below, Pairs(self.sites, below)),
        )
        sums = jax.vmap(lambda member, c, a, b: member.combination(c, Pairs(a, b), inherited))(
            self.prior.members, self.coefficients, self.site_views, views
        )
        return self._average(self._unwarped(views, sums)[0])

    def _warped_values(self) -> tuple[Float[Array, "members n"], Float[Array, "members n"]]:
        return jax.vmap(ScaledWarp.forward, (0, None))(
            self.prior.members.warp, self.observed.values
        )

    def posterior(self, points: Float[Array, "d m"]) -> CachedPosterior:
        members, below = self.prior.members, self.below.posterior(points)
        views = self.prior.views(below)
        inherited = Inherited(*map(stored, Inherited.of(self.below, Pairs(self.sites, below))))
        matrices = self._priors(Pairs(self.site_views, views), inherited)
        means, stretch = self._unwarped(views, jax.vmap(dot)(self.coefficients, matrices))
        mean, cross = self._average(means), jax.vmap(Cross.of)(self.factors, matrices)
        detail = _Detail(below, views, cross, stretch, means - mean[None])

        own = cross.rounding_growth * jnp.abs(matrices).max(1)
        magnitudes = self._average(stretch**2 * (own + views.passed_on**2 * below.magnitudes[None]))
        noise, slopes = members.kernel.variance_of("noise")[:, None], self._warped_values()[1]
        noises = self._average(noise * self.coefficients / slopes) / nonzero(self.observed.weights)
        smoothed, noise = self.observed.at_points(noises, points), self._average(noise * stretch**2)
        return CachedPosterior(
            points, mean, below.gradients, magnitudes, *smoothed, root(noise), detail
        )

    def between(self, pairs: Pairs) -> Array:
        details = pairs.map(lambda at: at.detail)
        inherited = Inherited.of(self.below, details.map(lambda at: at.below))
        own = self._priors(details.map(lambda at: at.views), inherited)
        own -= explained(details.map(lambda at: at.cross))
        own *= details.outer(lambda at: at.stretch)
        return self._average(own + details.outer(lambda at: at.departures))

    def with_level(
        self, a: CachedPosterior, b: CachedPosterior, fidelity: int
    ) -> Float[Array, "m l"]:
        if fidelity == self.fidelity:
            return super().with_level(a, b, fidelity)
        (below, views, cross, stretch, _), others = a.detail, b.detail.below
        passed_on = self._average(stretch * views.passed_on)[:, None]
        at_sites = self.site_views.passed_on[:, :, None] * stretch[:, None]
        corrected = self._average(at_sites * cross.kriging_weights)
        direct = passed_on * self.below.with_level(below, others, fidelity)
        return direct - dot(corrected.T, self.below.with_level(self.sites, others, fidelity))

    @property
    def width(self) -> int:
        return max(self.below.width, 2 * self.coefficients.size)

    def noise_variance(self) -> Float[Array, " 1"]:
        kernels, warps, *_ = self.prior.members
        noise = self._average(kernels.variance_of("noise") * warps.scale**2)
        return (noise * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        kernels, warps, below_warps, trust, _ = self.prior.members
        rho = self._average(trust * kernels.rho * warps.scale / below_warps.scale)
        return {
            "rho": rho * self.units.scale / self.below.units.scale,
            "noise": self.noise_variance()[0],
        }

    def held_out(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """A sample takes with it its say in the weights, and any cheaper runs at its point."""
        members, sites, (warped, slopes) = self.prior.members, self.sites, self._warped_values()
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
        passed_on = self.site_views.passed_on / nonzero(1 - carry * sites.sampled[None])
        means, stretch = jax.vmap(ScaledWarp.backward)(
            members.warp, warped - residuals - passed_on * misses
        )
        variances = stretch**2 * (variances + passed_on**2 * jnp.maximum(doubts[None] - noises, 0))
        # Those weights rest on a few members, and would lose the others' disagreement.
        variance = self._average(variances + (means - self._average(means)[None]) ** 2)
        return self.observed.values - (weights * means).sum(0), known * variance

    def compact(self) -> Self:
        return dataclasses.replace(
            self, below=self.below.compact(), factors=None, sites=None, site_views=None
        )

    def restored(self) -> Self:
        require_room(len(self.observed.points), 1, len(self.coefficients))
        below = self.below.restored()
        sites = _sites(below, self.observed)
        systems = _systems(self.prior, _data(self.prior.scaling, below, sites, self.observed))[0]
        views = _site_views(self.prior, sites, self.observed)
        return dataclasses.replace(
            self, below=below, factors=systems.factor, sites=sites, site_views=views
        )


def _site_views(prior: UpperPrior, sites: CachedPosterior, observed: Observations) -> View:
    return isolated(lambda: prior.views(sites), observed.present)


def _sites(below: AbstractLevel, observed: Observations) -> CachedPosterior:
    return isolated(lambda: below.posterior(observed.points.T), observed.present)


def _data(*arguments: Any) -> LevelData:
    return isolated(lambda: LevelData.of(*arguments), arguments[-1].present)


def _systems(prior: UpperPrior, data: LevelData) -> tuple[System, Array, Array]:
    """Each member's system, its right-hand side, and the slopes of its warp."""

    def system(member: Member) -> tuple[System, Array, Array]:
        _, covariance, rounding, residuals, slopes = data.prior(member)
        matrix = with_noise(covariance, member.kernel.variance_of("noise"), data.observed.weights)
        return zero_mean(matrix, rounding, data.observed.present), residuals, slopes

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
    prior = previous.prior if previous else tune_upper(data, below, units, noise, key)

    systems, residuals, slopes = _systems(prior, data)
    coefficients, _, misfits = jax.vmap(System.solve)(systems, residuals[:, None])
    # Should rounding leave a member's matrix without a factor, the others take its place.
    weights = jnp.where(systems.factor[0].any((1, 2)), prior.weights, 0)
    prior = prior._replace(weights=weights / weights.sum())
    misfit = jnp.abs(dot(prior.weights, misfits[:, 0] / slopes)).max() * units.scale
    noisy = prior.members.kernel.variance_of("noise").any()
    coefficients = nan_unless(noisy | (misfit <= tolerated_misfit(merged)[0]), coefficients[:, 0])
    views = _site_views(prior, sites, observed)
    return UpperLevel(units, observed, prior, below, coefficients, systems.factor, sites, views)
