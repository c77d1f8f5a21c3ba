"""A sum of kernels plus a polynomial: the form of every kernel interpolant."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._base import AbstractSurrogate
from .._data.checks import FLOAT32_TOLERANCE
from .._data.samples import Samples
from .._limits import require_dense
from .._numerics.elementary import nan_unless, nonzero
from .._numerics.kernel_solve import KernelSystem, factorise
from .._numerics.kernel_sum import Terms, kernel_sum
from .._numerics.kernels import AbstractKernel
from .._numerics.polynomial import Polynomial, determined_basis
from .._numerics.scaling import rescale


class Expansion(AbstractSurrogate):
    terms: Terms
    """With centres in the kernel's units."""
    rates: Float[Array, " d"]
    """From the user's units to the kernel's."""
    trend: Polynomial
    scale_name: str = eqx.field(static=True, default="scale_factor")

    def scale(self, x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        return rescale(x, self.trend.origin, self.rates)

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return kernel_sum(self.terms, self.scale(point)) + self.trend(point)

    def hyperparameters(self) -> dict[str, Any]:
        is_length = self.scale_name == "scale_factor"
        return {self.scale_name: 1 / self.rates if is_length else self.rates}


def allowed_misfit(samples: Samples) -> Float[Array, " k"]:
    """A fit that misses its samples by more than this has failed."""
    return samples.spread * (1e-6 if samples.y.dtype == jnp.float64 else FLOAT32_TOLERANCE)


class Interpolation(NamedTuple):
    expansion: Expansion
    system: KernelSystem
    misfit: Float[Array, " k"]

    def checked(self, allowed: Float[Array, " k"]) -> Expansion:
        """The expansion, or a failed one if it does not reproduce the samples."""
        coefficients = nan_unless(
            self.misfit[None] <= allowed[None], self.expansion.terms.coefficients
        )
        return eqx.tree_at(lambda e: e.terms.coefficients, self.expansion, coefficients)

    def held_out(self) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
        """Leave-one-out residuals and their variances for a unit kernel; 0 where there are none."""
        precisions = self.system.precisions()
        variances = jnp.where(precisions > 0, 1 / nonzero(precisions), 0)
        return self.expansion.terms.coefficients * variances[:, None], variances


def interpolate(
    samples: Samples,
    kernel: AbstractKernel,
    rates: Float[Array, " d"],
    degree: int,
    noise: Float[ArrayLike, ""] = 0.0,
) -> Interpolation:
    """Fits samples whose repeats are merged. `noise` over a weight joins the matrix's diagonal."""
    require_dense(len(samples.x))
    present, trend_rates = samples.present, 2 * samples.inverse_ranges
    basis = determined_basis(samples.x, present.astype(rates.dtype), trend_rates, degree)
    centres = rescale(samples.x, basis.origin, rates)
    ridge = noise / nonzero(samples.weights)
    system = factorise(kernel.matrix(centres, centres), ridge, present, basis, degree)

    # The constant term takes any offset whole, so a constant `y` leaves no rounding behind.
    offset = samples.y[jnp.argmax(present)][None] * (degree >= 0)
    coefficients, trend, misfit = system.solve(jnp.where(present[:, None], samples.y - offset, 0))
    trend += jnp.eye(len(trend), 1) * offset
    polynomial = Polynomial(basis.origin, trend_rates, trend, degree)
    return Interpolation(
        Expansion(Terms(kernel, centres, coefficients), rates, polynomial), system, misfit
    )


def per_row(
    samples: Samples, merged: Samples, residuals: Float[Array, "n k"], variances: Float[Array, " n"]
) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
    """Spreads the merged samples' held-out results over the rows; NaN where there are none."""
    first = samples.first_repeats()
    residuals = residuals[first] + samples.y - merged.y[first]
    return jnp.where(variances[first, None] > 0, residuals, jnp.nan), variances[first]
