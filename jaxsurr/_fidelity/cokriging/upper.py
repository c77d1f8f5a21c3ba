"""A level above the cheapest: an average of Gaussian processes, one for each plausible relation."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ..._data.samples import Samples
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless, nonzero
from ..._numerics.linalg import dot
from .gaussian import System, influences, isolated, rounding_growth, whiten
from .level import AbstractLevel, View
from .observations import Noise, Observations, Units, choose_units, observe
from .relation import Relation
from .upper_prior import UpperPrior, tune_upper, weigh


class _Detail(NamedTuple):
    below: View
    cross: Float[Array, "members m n"]
    influences: Float[Array, "members m n"]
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
    whiteners: Float[Array, "members n n"]
    sites: View
    """The level below, at this level's samples."""

    @property
    def cheaper(self) -> AbstractLevel:
        return self.below

    def _average(self, members: Float[Array, "members *shape"]) -> Float[Array, "*shape"]:
        return jnp.tensordot(self.prior.weights, members, 1, precision=lax.Precision.HIGHEST)

    def _prior_covariances(self, a: View, b: View) -> Float[Array, "members m l"]:
        pairs = self.prior.reading.pairs(self.below, a, b)
        return jax.vmap(Relation.covariance, (0, None))(self.prior.relations, pairs)

    def view(self, points: Float[Array, "m d"]) -> View:
        reading, relations, _ = self.prior
        below = self.below.view(points)
        cross = self._prior_covariances(below, self.sites)
        corrections = jax.vmap(dot)(cross, self.coefficients)
        correction = self._average(corrections)
        detail = _Detail(
            below,
            cross,
            jax.vmap(influences)(self.whiteners, cross),
            corrections - correction[None],
        )
        mean = reading.slope * reading.features(below).below + correction
        magnitudes = self._average(rounding_growth(detail.influences) * jnp.abs(cross).max(-1))
        magnitudes += self._average(relations.slope**2) * below.magnitudes
        return View(points, mean, below.gradients, magnitudes, detail)

    def between(self, a: View, b: View, depth: int = 0) -> Float[Array, "m l"]:
        left, right, slopes = a.detail, b.detail, self.prior.relations.slope
        if depth > 0:
            passed_on = self._average(slopes) * self.below.between(
                left.below, right.below, depth - 1
            )
            corrected = self._average(slopes[:, None, None] * left.influences)
            return passed_on - dot(
                corrected, self.below.between(self.sites, right.below, depth - 1)
            )
        weighted = self.prior.weights[:, None] * left.departures
        explained = jnp.einsum(
            "p,pmn,pln->ml", self.prior.weights, left.cross, right.influences, precision="highest"
        )
        prior = self._average(self._prior_covariances(left.below, right.below))
        return prior - explained + dot(weighted.T, right.departures)

    @property
    def width(self) -> int:
        return max(self.below.width, self.coefficients.size)

    def noise_variance(self) -> Float[Array, " 1"]:
        noises = self.prior.relations.variance_of("noise")
        return (self._average(noises) * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        rho = self._average(self.prior.relations.slope) * self.units.scale / self.below.units.scale
        return {"rho": rho, "noise": self.noise_variance()[0]}

    def held_out(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """Each merged sample's leave-one-out residual and its variance, in the user's units."""
        variances = 1 / nonzero((self.whiteners**2).sum(1))
        residuals = self.coefficients * variances
        residual = self._average(residuals)
        variance = self._average(variances + (residuals - residual[None]) ** 2)
        return self.units.scale * residual, self.units.scale**2 * variance

    def compact(self) -> Self:
        return dataclasses.replace(self, below=self.below.compact(), whiteners=None, sites=None)

    def restored(self) -> Self:
        below = self.below.restored()
        sites = _sites(below, self.observed)
        systems = _systems(self.prior, below, sites, self.observed)
        return dataclasses.replace(self, below=below, whiteners=systems.whitener, sites=sites)


def _sites(below: AbstractLevel, observed: Observations) -> View:
    return isolated(lambda: below.view(observed.points), observed.present)


def _systems(
    prior: UpperPrior, below: AbstractLevel, sites: View, observed: Observations
) -> System:
    def systems() -> System:
        data = weigh(prior.reading, below, sites, observed)

        def system(relation: Relation) -> System:
            covariance, rounding = data.covariance(relation)
            noises = observed.noise_by_row(relation.variance_of("noise"))
            return whiten(covariance, noises, rounding, observed.present)

        return lax.map(system, prior.relations)

    return isolated(systems, observed.present)


def _condition(
    units: Units, prior: UpperPrior, below: AbstractLevel, sites: View, merged: Samples
) -> UpperLevel:
    data = weigh(prior.reading, below, sites, observe(merged, units))
    systems, residuals = _systems(prior, below, sites, data.observed), data.residuals(prior.reading)
    coefficients, misfits = jax.vmap(System.solve, (0, None))(systems, residuals)
    # Should rounding leave a member's matrix without a factor, the others take its place.
    weights = jnp.where(systems.whitener.any((1, 2)), prior.weights, 0)
    prior = prior._replace(weights=weights / weights.sum())
    misfit = jnp.abs(dot(prior.weights, misfits)).max() * units.scale
    noisy = prior.relations.variance_of("noise").any()
    coefficients = nan_unless(noisy | (misfit <= tolerated_misfit(merged)[0]), coefficients)
    return UpperLevel(units, prior, below, data.observed, coefficients, systems.whitener, sites)


def fit_upper(below: AbstractLevel, merged: Samples, noise: Noise, key: PRNGKeyArray) -> UpperLevel:
    units = choose_units(merged, below.units.scale)
    observed = observe(merged, units)
    sites = _sites(below, observed)
    prior = tune_upper(*lax.stop_gradient((below, sites, observed)), units, noise, key)
    return _condition(units, prior, below, sites, merged)


def refit_upper(previous: UpperLevel, below: AbstractLevel, merged: Samples) -> UpperLevel:
    sites = _sites(below, observe(merged, previous.units))
    return _condition(previous.units, previous.prior, below, sites, merged)
