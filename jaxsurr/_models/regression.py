"""Linear and second-order polynomial regression."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate
from .._data.samples import Samples
from .._numerics.elementary import epsilon
from .._numerics.polynomial import Polynomial, least_squares
from .._numerics.scaling import standardise


class PolynomialSurrogate(AbstractSurrogate):
    polynomial: Polynomial

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.polynomial(point)


class AbstractRegressionStructure(AbstractStructure):
    degree: ClassVar[int]

    def _regress(self, samples: Samples) -> tuple[Polynomial, Float[Array, " n"]]:
        _, mean, _ = standardise(samples.y, samples.weights)
        polynomial, leverage = least_squares(
            samples.x, samples.y - mean[None], samples.weights, samples.inverse_ranges, self.degree
        )
        coefficients = polynomial.coefficients.at[0].add(mean)
        return eqx.tree_at(lambda p: p.coefficients, polynomial, coefficients), leverage

    def fit(self, samples: Samples, key: PRNGKeyArray) -> PolynomialSurrogate:
        return PolynomialSurrogate(self._regress(samples)[0])

    def leave_one_out(self, fitted: Any, samples: Samples) -> tuple[Float[Array, "n k"], None]:
        merged, first = samples.merged(), samples.first_repeats()
        freedom = 1 - self._regress(merged)[1][first, None]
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
