"""Linear and second-order polynomial regression."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, HeldOut
from .._data.samples import Samples
from .._numerics.elementary import epsilon
from .._numerics.least_squares import Regression, least_squares
from .._numerics.polynomial import Polynomial


class PolynomialSurrogate(AbstractSurrogate):
    polynomial: Polynomial

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.polynomial(point)


class AbstractRegressionStructure(AbstractStructure[PolynomialSurrogate]):
    degree: ClassVar[int]

    def _regress(self, samples: Samples) -> Regression:
        x, y, weights = samples.x, samples.y, samples.weights
        return least_squares(x, y, weights, samples.inverse_ranges, self.degree)

    def fit(self, samples: Samples, key: PRNGKeyArray) -> PolynomialSurrogate:
        return PolynomialSurrogate(self._regress(samples).polynomial)

    def leave_one_out(self, fitted: PolynomialSurrogate, samples: Samples) -> HeldOut:
        merged, first = samples.merged(), samples.first_repeats()
        freedom = 1 - self._regress(merged).leverages[first]
        mean = merged.y[first]
        residuals = samples.y - mean + (mean - fitted.evaluate_batch(samples.x)) / freedom
        return jnp.where(freedom > epsilon(freedom) ** 0.25, residuals, jnp.nan), None


class LinearStructure(AbstractRegressionStructure):
    """Least squares with an intercept.

    >>> import jaxsurr as js
    >>> print(f"{js.fit(js.LinearStructure(), [0, 1, 2], [1, 3, 5])(10.0):.3f}")
    21.000
    """

    degree = 1


class SecondOrderPolynomialStructure(AbstractRegressionStructure):
    """Least squares on all monomials up to degree 2."""

    degree = 2
