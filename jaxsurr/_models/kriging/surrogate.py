"""A fitted Kriging model and its posterior."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._base import AbstractSurrogate
from ..._data.samples import Samples
from ..._numerics.elementary import nonzero
from ..._numerics.kernel_solve import factorise
from ..._numerics.linalg import dot, solve_lower
from ..._numerics.polynomial import determined_basis
from ..expansion import Expansion, interpolate
from .tuning import Hyperparameters


class KrigingSurrogate(AbstractSurrogate):
    """The posterior is that of the function less its plain mean over the samples.

    Subtracting that mean removes the unknown constant, as the shared solve's projection does.
    """

    mean: Expansion
    weights: Float[Array, " n"]
    nugget: Float[Array, ""]
    process_variance: Float[Array, " k"]
    with_average: Float[Array, " n"]
    """Each sample's correlation with the plain mean of the samples."""
    factor: Float[Array, "n n"]

    @property
    def tuned(self) -> Hyperparameters:
        correlation: Any = self.mean.terms.kernel
        return Hyperparameters(correlation, self.mean.rates, self.nugget)

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.mean.evaluate(point)

    def hyperparameters(self) -> dict[str, Any]:
        correlation, rates, _ = self.tuned
        return {
            "kernel": correlation.name,
            "theta": np.asarray(rates) ** np.asarray(correlation.exponents),
            "variance": self.process_variance.squeeze(),
            "noise": self.noise_variance().squeeze(),
        }

    @property
    def has_error_bars(self) -> bool:
        return True

    def noise_variance(self) -> Float[Array, " k"]:
        return self.nugget * self.process_variance

    @property
    def _shares(self) -> Float[Array, " n"]:
        return _equal_shares(self.weights)

    def _explain(
        self, points: Float[Array, "m d"]
    ) -> tuple[Float[Array, "n m"], Float[Array, " m"]]:
        """Whitened correlations with the samples, and each point's share of the centring."""
        terms, shares = self.mean.terms, self._shares
        correlations = terms.kernel.matrix(self.mean.scale(points), terms.centres)
        with_average, own = dot(correlations, shares), dot(self.with_average, shares)
        centred = correlations - self.with_average[None] - (with_average - own)[:, None]
        whitened = solve_lower(self.factor, jnp.where(shares[None] > 0, centred, 0).T)
        return whitened, with_average - own / 2

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        whitened, centring = self._explain(point[None])
        return self.process_variance * (1 - 2 * centring[0] - jnp.sum(whitened**2))

    def covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], depths: tuple[int, int] = (0, 0)
    ) -> Float[Array, "k m l"]:
        (whitened_a, centring_a), (whitened_b, centring_b) = self._explain(a), self._explain(b)
        prior = self.mean.terms.kernel.matrix(self.mean.scale(a), self.mean.scale(b))
        unit = prior - centring_a[:, None] - centring_b[None] - dot(whitened_a.T, whitened_b)
        return self.process_variance[:, None, None] * unit[None]

    def influences(self, points: Float[Array, "m d"]) -> Float[Array, "k m n"]:
        shares = self._shares[None]
        contrasts = solve_lower(self.factor, self._explain(points)[0], transpose=True).T
        influences = contrasts + shares * (1 - contrasts.sum(1, keepdims=True))
        return jnp.broadcast_to(influences, (len(self.process_variance), *influences.shape))

    def compact(self) -> Self:
        return dataclasses.replace(self, factor=None)

    def restored(self) -> Self:
        (kernel, centres, _), present = self.mean.terms, self.weights > 0
        basis = determined_basis(centres, present.astype(centres.dtype), self.mean.rates, 0)
        ridge = self.nugget / nonzero(self.weights)
        system = factorise(kernel.matrix(centres, centres), ridge, present, basis, 0)
        return dataclasses.replace(self, factor=system.factor)


def _equal_shares(weights: Float[Array, " n"]) -> Float[Array, " n"]:
    present = (weights > 0).astype(weights.dtype)
    return present / present.sum()


def condition(
    merged: Samples,
    tuned: Hyperparameters,
    allowed: Float[Array, " k"],
    process_variance: Float[Array, " k"] | None = None,
) -> KrigingSurrogate:
    """The posterior given these hyperparameters. A variance left out is estimated."""
    fitted = interpolate(merged, tuned.correlation, tuned.rates, 0, tuned.nugget)
    mean = fitted.checked(allowed)
    if process_variance is None:
        freedom = merged.present.sum() - 1
        centred = merged.y - mean.trend.coefficients
        quadratic = jnp.maximum((mean.terms.coefficients * centred).sum(0), 0)
        # A handful of samples can agree by chance; this prior fades tenfold with each.
        doubt = (merged.spread / 2) ** 2 * 0.1**freedom
        process_variance = (quadratic + doubt) / jnp.maximum(freedom, 1)
    with_average = dot(fitted.system.matrix, _equal_shares(merged.weights))
    return KrigingSurrogate(
        mean, merged.weights, tuned.nugget, process_variance, with_average, fitted.system.factor
    )
