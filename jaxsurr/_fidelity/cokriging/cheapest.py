"""The cheapest level: a warped Gaussian process."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._data.samples import Samples
from ..._gp.conditioning import Cross, Factor, System, explained, leave_one_out
from ..._gp.kernels import Pairs
from ..._gp.noise import Noise
from ..._models.expansion import tolerated_misfit
from ..._numerics.elementary import nan_unless, nonzero, root
from ..._numerics.linalg import dot
from .cheapest_kernel import CheapestPrior
from .cheapest_tuning import count_unknowns, outliers_of, tune_cheapest
from .level import AbstractLevel, CachedPosterior, isolated, require_room
from .observations import Observations, Units, observe


class _Detail(NamedTuple):
    deviations: Float[Array, " m"]
    """From the kernel's units to the level's, with the warp linearised about the mean."""
    cross: Cross


class CheapestLevel(AbstractLevel):
    units: Units
    observed: Observations
    prior: CheapestPrior
    coefficients: Float[Array, " n"]
    factor: Factor

    @property
    def fidelity(self) -> int:
        return 0

    def at(self, fidelity: int) -> Self:
        return self

    def posterior(self, points: Float[Array, "d m"]) -> CachedPosterior:
        prior, samples = self.prior, self.observed.points.T
        matrix, pull_back = jax.vjp(functools.partial(prior.kernel.matrix, samples), points)
        mean, stretch = prior.warp.backward(dot(self.coefficients, matrix))
        (gradients,) = pull_back(jnp.broadcast_to(self.coefficients[:, None], matrix.shape))
        detail = _Detail(jnp.sqrt(prior.amplitude) * stretch, Cross.of(self.factor, matrix))
        magnitudes = detail.cross.rounding_growth * prior.variance * detail.deviations**2
        slopes = prior.warp.forward(self.observed.values)[1]
        noises = prior.nugget * self.coefficients / nonzero(self.observed.weights)
        smoothed = self.observed.at_points(noises / slopes, points)
        gradients, noise = stretch[None] * gradients, root(prior.nugget) * detail.deviations
        return CachedPosterior(points, mean, gradients, magnitudes, *smoothed, noise, detail)

    def between(self, pairs: Pairs) -> Array:
        unit = pairs.map(lambda at: at.points)(self.prior.kernel)
        unit -= explained(pairs.map(lambda at: at.detail.cross))
        return unit * pairs.outer(lambda at: at.detail.deviations)

    def held_out(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        values, identity = self.observed.values, jnp.eye(len(self.coefficients))
        (residuals,), variances = leave_one_out(self.factor, self.coefficients[None], identity)
        means, stretch = self.prior.warp.backward(self.prior.warp.forward(values)[0] - residuals)
        # Each row had a say in the hyperparameters, which flatters as a regression's do.
        optimism = count_unknowns(self.units.varying) / self.observed.present.sum()
        residuals = (1 + jnp.minimum(optimism, 1)) * (values - means)
        return residuals, self.prior.amplitude * stretch**2 * variances

    @property
    def width(self) -> int:
        return 2 * self.observed.points.size

    def noise_variance(self) -> Float[Array, " 1"]:
        return (self.prior.nugget * self.prior.amplitude * self.units.scale**2)[None]

    def hyperparameters(self) -> dict[str, Any]:
        outliers = np.flatnonzero(np.asarray(self.observed.weights) < 0)
        return {
            "noise": self.noise_variance()[0],
            "outliers": ", ".join(map(str, outliers)) or "none",
        }

    def compact(self) -> Self:
        return dataclasses.replace(self, factor=None)

    def restored(self) -> Self:
        require_room(len(self.coefficients), 1, 1)
        return dataclasses.replace(self, factor=_system(self.prior, self.observed).factor)


def _system(prior: CheapestPrior, observed: Observations) -> System:
    return prior.system(
        isolated(lambda: prior.matrix(observed), observed.present), observed.present
    )


def fit_cheapest(merged: Samples, noise: Noise, previous: Any = None) -> CheapestLevel:
    """With a `previous` level, it keeps that one's units and hyperparameters.

    Where the noise is learnt, runs that contradict all the others are left out.
    """
    kept = previous and (previous.units, previous.prior, None)
    units, prior, outliers = kept or tune_cheapest(merged, noise)
    observed = observe(merged, units)
    if noise.learnt:
        observed = observed.without(outliers_of(prior, observed) if outliers is None else outliers)
    system = _system(prior, observed)
    warped, slopes = prior.warp.forward(observed.values)
    (coefficients,), _, (misfit,) = system.solve(warped[None])
    reproduced = jnp.abs(misfit / slopes).max() * units.scale <= tolerated_misfit(merged)[0]
    smooths = (prior.nugget > 0) & system.factor[0].any()
    coefficients = nan_unless(reproduced | smooths, coefficients)
    return CheapestLevel(units, observed, prior, coefficients, system.factor)
