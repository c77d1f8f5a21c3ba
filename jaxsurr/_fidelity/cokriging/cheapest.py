"""The cheapest level: a warped Gaussian process."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._data.samples import Samples
from ..._gp.conditioning import Factor, System, kriging_weights, rounding_growth, zero_mean
from ..._gp.noise import Noise, jitter, with_noise
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless
from ..._numerics.linalg import dot
from ..._numerics.tiles import in_tiles_of_width
from .cheapest_tuning import CheapestPrior, tune_cheapest
from .level import AbstractLevel, CachedPosterior, isolated, require_room
from .observations import Observations, Units, choose_units, observe


class _Detail(NamedTuple):
    deviations: Float[Array, " m"]
    """From the kernel's units to the level's, with the warp linearised about the mean."""
    cross: Float[Array, "m n"]
    kriging_weights: Float[Array, "m n"]


class CheapestLevel(AbstractLevel):
    units: Units
    prior: CheapestPrior
    observed: Observations
    coefficients: Float[Array, " n"]
    factor: Factor

    @property
    def fidelity(self) -> int:
        return 0

    def at(self, fidelity: int) -> Self:
        return self

    def posterior(self, points: Float[Array, "m d"]) -> CachedPosterior:
        prior = self.prior
        cross, pull_back = jax.vjp(lambda a: prior.kernel.matrix(a, self.observed.points), points)
        mean, stretch = prior.warp.backward(dot(cross, self.coefficients))
        (gradients,) = pull_back(jnp.broadcast_to(self.coefficients, cross.shape))
        deviations = jnp.sqrt(prior.amplitude) * stretch
        detail = _Detail(deviations, cross, kriging_weights(self.factor, cross))
        magnitudes = rounding_growth(detail.kriging_weights) * prior.variance * deviations**2
        return CachedPosterior(points, mean, stretch[:, None] * gradients, magnitudes, detail)

    def between(self, a: CachedPosterior, b: CachedPosterior, fidelity: int) -> Float[Array, "m l"]:
        unit = self.prior.kernel.matrix(a.points, b.points)
        unit -= dot(a.detail.cross, b.detail.kriging_weights.T)
        return a.detail.deviations[:, None] * unit * b.detail.deviations[None]

    @property
    def width(self) -> int:
        return self.observed.points.size

    def noise_variance(self) -> Float[Array, " 1"]:
        return (self.prior.nugget * self.prior.amplitude * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        return {"noise": self.noise_variance()[0]}

    def compact(self) -> Self:
        return dataclasses.replace(self, factor=None)

    def restored(self) -> Self:
        require_room(len(self.coefficients), 1, 1)
        return dataclasses.replace(self, factor=_system(self.prior, self.observed).factor)


def _system(prior: CheapestPrior, observed: Observations) -> System:
    points, present = observed.points, observed.present

    def system() -> System:
        rows = functools.partial(prior.kernel.matrix, b=points)
        covariance = in_tiles_of_width(rows, points, max(points.size // 8, 1))
        matrix = with_noise(covariance, prior.nugget, observed.weights)
        return zero_mean(matrix, jitter(prior.variance, present), present)

    return isolated(system, present)


def fit_cheapest(merged: Samples, noise: Noise, previous: Any = None) -> CheapestLevel:
    """With a `previous` level, it keeps that one's units and hyperparameters."""
    frozen = jax.lax.stop_gradient(merged)
    units = previous.units if previous else choose_units(frozen, frozen.spread[0] / 2)
    prior = previous.prior if previous else tune_cheapest(observe(frozen, units), units, noise)
    observed = observe(merged, units)
    system = _system(prior, observed)
    warped, slopes = prior.warp.forward(observed.values)
    (coefficients,), _, (misfit,) = system.solve(warped[None])
    reproduced = jnp.abs(misfit / slopes).max() * units.scale <= tolerated_misfit(merged)[0]
    smooths = (prior.nugget > 0) & system.factor[0].any()
    coefficients = nan_unless(reproduced | smooths, coefficients)
    return CheapestLevel(units, prior, observed, coefficients, system.factor)
