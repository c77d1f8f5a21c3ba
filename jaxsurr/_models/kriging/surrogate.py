"""A fitted Kriging model and its posterior."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._base import AbstractSurrogate
from ..._data.samples import Samples
from ..._gp.conditioning import (
    Cholesky,
    Factor,
    System,
    contrasts,
    equal_shares,
    leave_one_out,
    unknown_mean,
)
from ..._gp.embedding import embedded
from ..._gp.kernels import Kernel, stationary
from ..._gp.noise import with_noise
from ..._limits import require_dense
from ..._numerics.elementary import nan_unless, nonzero
from ..._numerics.kernel_sum import Terms
from ..._numerics.linalg import column_squares, dot
from ..._numerics.pointwise import from_batch
from ..._numerics.polynomial import Polynomial
from ..._numerics.scaling import rescale, weighted_mean
from ..expansion import Expansion
from .tuning import Hyperparameters


class KrigingSurrogate(AbstractSurrogate):
    """Ordinary Kriging (Sacks et al., 1989)."""

    mean: Expansion
    weights: Float[Array, " n"]
    nugget: Float[Array, ""]
    process_variance: Float[Array, " k"]
    inflation: Float[Array, ""]
    """The factor on variances that allows for the doubt about a tuned correlation."""
    with_average: Float[Array, " n"]
    """Each sample's correlation with the plain average of the samples."""
    factor: Factor

    @property
    def tuned(self) -> Hyperparameters:
        correlation: Any = self.mean.terms.kernel
        return Hyperparameters(
            correlation, self.mean.inverse_lengths, self.nugget, self.inflation, self.mean.embedding
        )

    @property
    def _kernel(self) -> Kernel:
        return stationary(self.mean.terms.kernel)

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.mean.evaluate(point)

    def hyperparameters(self) -> dict[str, Any]:
        correlation, inverse_lengths, *_ = self.tuned
        return {
            "kernel": correlation.name,
            "theta": np.asarray(inverse_lengths) ** np.asarray(correlation.exponents),
            "variance": self.process_variance.squeeze(),
            "noise": self.noise_variance().squeeze(),
        }

    @property
    def has_error_bars(self) -> bool:
        return True

    def noise_variance(self) -> Float[Array, " k"]:
        return self.nugget * self.process_variance

    def _explain(
        self, scaled: Float[Array, "m d"]
    ) -> tuple[Float[Array, "n m"], Float[Array, " m"]]:
        """Whitened correlations with the samples, and each point's share of the centring."""
        present = self.weights > 0
        cross, shares = self._kernel.matrix(self.mean.terms.centres, scaled), equal_shares(present)
        averages, overall = dot(shares, cross), dot(self.with_average, shares)
        centred = cross - (self.with_average - overall)[:, None] - averages[None]
        return self.factor.whiten(jnp.where(present[:, None], centred, 0)), averages - overall / 2

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.inflation * self.process_variance * _unit_variance(self, point)

    def covariance(self, a: Float[Array, "m d"], b: Float[Array, "l d"]) -> Float[Array, "k m l"]:
        a, b = self.mean.scale(a), self.mean.scale(b)
        (whitened_a, centring_a), (whitened_b, centring_b) = self._explain(a), self._explain(b)
        unit = self._kernel.matrix(a, b) - centring_a[:, None] - centring_b[None]
        unit = self.inflation * (unit - dot(whitened_a.T, whitened_b))
        return self.process_variance[:, None, None] * unit[None]

    def influences(self, points: Float[Array, "m d"]) -> Float[Array, "k m n"]:
        shares = equal_shares(self.weights > 0)[None]
        weights = self.factor.unwhiten(self._explain(self.mean.scale(points))[0]).T
        weights += shares * (1 - weights.sum(1, keepdims=True))
        return jnp.broadcast_to(weights, (len(self.process_variance), *weights.shape))

    def held_out(self) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
        """Each merged sample's leave-one-out residual, and its variance for a unit process."""
        rows = contrasts(jnp.eye(len(self.weights)), self.weights > 0)
        residuals, variances = leave_one_out(self.factor, self.mean.terms.coefficients.T, rows)
        noise = self.nugget / nonzero(self.weights)
        inflated = self.inflation * (variances - noise) + noise
        return residuals.T, jnp.where(variances > 0, inflated, 0)

    def prepared(self, queries: int) -> Self:
        if isinstance(self.factor, Cholesky) and queries >= max(4 * len(self.weights), 1024):
            return dataclasses.replace(self, factor=self.factor.inverted())
        return self

    def compact(self) -> Self:
        return dataclasses.replace(self, factor=None)

    def restored(self) -> Self:
        system = _system(self.tuned, self.mean.terms.centres, self.weights)
        return dataclasses.replace(self, factor=system.factor)


def _unit_variances(model: KrigingSurrogate, x: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    scaled = model.mean.scale(x)
    whitened, centring = model._explain(scaled)
    return (model._kernel.diagonal(scaled) - 2 * centring - column_squares(whitened))[:, None]


# A fixed width: whitening wants hundreds of columns, however many samples there are.
_unit_variance = from_batch(_unit_variances, lambda _: 512)


def _system(tuned: Hyperparameters, centres: Array, weights: Float[Array, " n"]) -> System:
    require_dense(len(centres))
    correlations = stationary(tuned.correlation).matrix(centres, centres)
    return unknown_mean(with_noise(correlations, tuned.nugget, weights), weights > 0)


def condition(
    merged: Samples,
    tuned: Hyperparameters,
    allowed: Float[Array, " k"],
    process_variance: Float[Array, " k"] | None = None,
) -> KrigingSurrogate:
    """The posterior given these hyperparameters. A variance left out is estimated."""
    present = merged.present
    origin = weighted_mean(merged.x, present.astype(float))
    centres = embedded(rescale(merged.x, origin, tuned.inverse_lengths), merged.x, tuned.embedding)
    system = _system(tuned, centres, merged.weights)
    # The constant takes any offset whole, so a constant `y` leaves no rounding behind.
    offset = merged.y[jnp.argmax(present)][None]
    coefficients, constant, misfit = system.solve((merged.y - offset).T)
    coefficients = nan_unless((jnp.abs(misfit).max(1) <= allowed)[None], coefficients.T)
    trend = Polynomial(origin, 2 * merged.inverse_ranges, offset + constant[None], 0)
    if process_variance is None:
        freedom = present.sum() - 1
        quadratic = jnp.maximum((coefficients * (merged.y - trend.coefficients)).sum(0), 0)
        # A handful of samples can agree by chance; this prior fades tenfold with each.
        doubt = (merged.spread / 2) ** 2 * 0.1**freedom
        process_variance = (quadratic + doubt) / jnp.maximum(freedom, 1)
    mean = Expansion(
        Terms(tuned.correlation, centres, coefficients),
        tuned.inverse_lengths,
        trend,
        embedding=tuned.embedding,
    )
    with_average = dot(system.matrix, equal_shares(present))
    return KrigingSurrogate(
        mean,
        merged.weights,
        tuned.nugget,
        process_variance,
        tuned.inflation,
        with_average,
        system.factor,
    )
