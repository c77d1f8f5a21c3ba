"""The cheapest level: a warped Gaussian process."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._data.samples import Samples
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless
from ..._numerics.linalg import dot
from ..._numerics.tiles import in_tiles_of_width
from .cheapest_prior import CheapestPrior, tune_cheapest
from .gaussian import System, influences, isolated, jitter, rounding_growth, whiten
from .level import AbstractLevel, View
from .observations import Noise, Observations, Units, choose_units, observe


class _Detail(NamedTuple):
    deviations: Float[Array, " m"]
    """From the kernel's units to the level's, with the warp linearised about the mean."""
    cross: Float[Array, "m n"]
    influences: Float[Array, "m n"]


class CheapestLevel(AbstractLevel):
    units: Units
    prior: CheapestPrior
    observed: Observations
    coefficients: Float[Array, " n"]
    whitener: Float[Array, "n n"]

    def view(self, points: Float[Array, "m d"]) -> View:
        kernel, warp, _, amplitude = self.prior
        cross, pull_back = jax.vjp(lambda points: kernel(points, self.observed.points), points)
        mean, stretch = warp.backward(dot(cross, self.coefficients))
        (gradients,) = pull_back(jnp.broadcast_to(self.coefficients, cross.shape))
        deviations = jnp.sqrt(amplitude) * stretch
        detail = _Detail(deviations, cross, influences(self.whitener, cross))
        magnitudes = rounding_growth(detail.influences) * kernel.variance * deviations**2
        return View(points, mean, stretch[:, None] * gradients, magnitudes, detail)

    def between(self, a: View, b: View, depth: int = 0) -> Float[Array, "m l"]:
        unit = self.prior.kernel(a.points, b.points) - dot(a.detail.cross, b.detail.influences.T)
        return a.detail.deviations[:, None] * unit * b.detail.deviations[None]

    @property
    def width(self) -> int:
        return self.observed.points.size

    def noise_variance(self) -> Float[Array, " 1"]:
        return (self.prior.nugget * self.prior.amplitude * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        return {"noise": self.noise_variance()[0]}

    def compact(self) -> Self:
        return dataclasses.replace(self, whitener=None)

    def restored(self) -> Self:
        return dataclasses.replace(self, whitener=_system(self.prior, self.observed).whitener)


def _system(prior: CheapestPrior, observed: Observations) -> System:
    points, present = observed.points, observed.present

    def system() -> System:
        rows = functools.partial(prior.kernel, b=points)
        covariance = in_tiles_of_width(rows, points, max(points.size // 8, 1))
        rounding = jitter(prior.kernel.variance, present)
        return whiten(covariance, observed.noise_by_row(prior.nugget), rounding, present)

    return isolated(system, present)


def _condition(units: Units, prior: CheapestPrior, merged: Samples) -> CheapestLevel:
    observed = observe(merged, units)
    system = _system(prior, observed)
    warped, slopes = prior.warp.forward(observed.values)
    coefficients, misfit = system.solve(warped)
    reproduced = jnp.abs(misfit / slopes).max() * units.scale <= tolerated_misfit(merged)[0]
    smooths = (prior.nugget > 0) & system.whitener.any()
    coefficients = nan_unless(reproduced | smooths, coefficients)
    return CheapestLevel(units, prior, observed, coefficients, system.whitener)


def fit_cheapest(merged: Samples, noise: Noise) -> CheapestLevel:
    frozen = jax.lax.stop_gradient(merged)
    units = choose_units(frozen, frozen.spread[0] / 2)
    return _condition(units, tune_cheapest(observe(frozen, units), units, noise), merged)


def refit_cheapest(previous: CheapestLevel, merged: Samples) -> CheapestLevel:
    return _condition(previous.units, previous.prior, merged)
