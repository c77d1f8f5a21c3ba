"""A sum of kernels plus a polynomial: the form of every kernel interpolant."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import AbstractSurrogate
from .._data.checks import FLOAT32_TOLERANCE
from .._data.samples import Samples
from .._gp.embedding import embedded
from .._limits import MAX_ITERATIVE_SAMPLES, USE_LOCAL, require_at_most, require_dense
from .._numerics.compact_solve import solve_compact
from .._numerics.elementary import epsilon, nan_unless, nonzero
from .._numerics.kernel_solve import KernelSystem, factorise
from .._numerics.kernel_sum import Terms, kernel_sum
from .._numerics.kernels import AbstractKernel
from .._numerics.linalg import dot, solve_definite
from .._numerics.polynomial import Basis, Polynomial, determined_basis
from .._numerics.scaling import rescale


class Expansion(AbstractSurrogate):
    terms: Terms
    """With centres in the kernel's units."""
    inverse_lengths: Float[Array, " d"]
    """From the user's units to the kernel's."""
    trend: Polynomial
    scale_name: str = eqx.field(static=True, default="scale_factor")
    embedding: Float[Array, "d coordinates"] | None = None
    """From the columns of categories to further coordinates of the kernel."""

    def scale(self, x: Float[Array, "*batch d"]) -> Float[Array, "*batch c"]:
        return embedded(rescale(x, self.trend.origin, self.inverse_lengths), x, self.embedding)

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return kernel_sum(self.terms, self.scale(point)) + self.trend(point)

    def hyperparameters(self) -> dict[str, Any]:
        return {self.scale_name: convert_scale(self.scale_name, self.inverse_lengths)}


def convert_scale(name: str, values: Float[Array, " d"]) -> Float[Array, " d"]:
    """From a user's scale to inverse lengths, or back. Only `scale_factor` is a length."""
    return 1 / values if name == "scale_factor" else values


def allowed_misfit(samples: Samples) -> Float[Array, " k"]:
    """A fit that misses its samples by more than this has failed."""
    return samples.spread * (1e-6 if samples.y.dtype == jnp.float64 else FLOAT32_TOLERANCE)


def tolerated_misfit(samples: Samples) -> Float[Array, " k"]:
    """The same for a scale of our choosing, with which only noise between crowded samples can
    cause a miss. An error would then leave the user worse off than a slight miss does."""
    return allowed_misfit(samples) * (100 if samples.y.dtype == jnp.float64 else 1)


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
        """Leave-one-out residuals (Rippa, 1999) and their variances; 0 where there are none."""
        precisions = self.system.precisions()
        variances = jnp.where(precisions > 0, 1 / nonzero(precisions), 0)
        return self.expansion.terms.coefficients * variances[:, None], variances


class _Frame(NamedTuple):
    """The samples as a solver wants them, and the way back from its solution."""

    basis: Basis
    centres: Float[Array, "n d"]
    targets: Float[Array, "n k"]
    expansion: Callable[[Float[Array, "n k"], Float[Array, "q k"]], Expansion]


def _frame(
    samples: Samples, kernel: AbstractKernel, inverse_lengths: Float[Array, " d"], degree: int
) -> _Frame:
    present, trend_factors = samples.present, 2 * samples.inverse_ranges
    basis = determined_basis(
        samples.x, present.astype(inverse_lengths.dtype), trend_factors, degree
    )
    centres = rescale(samples.x, basis.origin, inverse_lengths)
    # The constant term takes any offset whole, so a constant `y` leaves no rounding behind.
    offset = samples.y[jnp.argmax(present)][None] * (degree >= 0)

    def expansion(coefficients: Array, trend: Array) -> Expansion:
        trend += jnp.eye(len(trend), 1) * offset
        polynomial = Polynomial(basis.origin, trend_factors, trend, degree)
        return Expansion(Terms(kernel, centres, coefficients), inverse_lengths, polynomial)

    return _Frame(basis, centres, jnp.where(present[:, None], samples.y - offset, 0), expansion)


def interpolate(
    samples: Samples,
    kernel: AbstractKernel,
    inverse_lengths: Float[Array, " d"],
    degree: int,
    noise: Float[Array, ""] | float = 0.0,
) -> Interpolation:
    """Fits samples whose repeats are merged. `noise` over a weight joins the matrix's diagonal."""
    require_dense(len(samples.x))
    frame = _frame(samples, kernel, inverse_lengths, degree)
    ridge = noise / nonzero(samples.weights)
    matrix = kernel.matrix(frame.centres, frame.centres)
    across = jnp.outer((samples.upper - samples.lower) * inverse_lengths, jnp.array([0.6, 1]))
    far_size = jnp.maximum(*jnp.abs(kernel(list(across)))) if degree > 0 else 0.0
    system = factorise(
        matrix, ridge, samples.present, frame.basis, degree, far_size, kernel.roundings
    )
    coefficients, trend, misfit = system.solve(frame.targets)
    return Interpolation(frame.expansion(coefficients, trend), system, misfit)


def interpolate_iteratively(
    samples: Samples,
    kernel: AbstractKernel,
    inverse_lengths: Float[Array, " d"],
    degree: int,
    tolerance: float,
    max_iterations: int,
) -> Expansion:
    """`interpolate` for a definite kernel of compact support. It fails if it does not converge."""
    require_at_most(MAX_ITERATIVE_SAMPLES, len(samples.x), "samples for one system", USE_LOCAL)
    frame = _frame(samples, kernel, inverse_lengths, degree)
    q, terms = frame.basis.columns, len(frame.basis.kept)
    tolerance = max(tolerance, 10 * epsilon(q))
    columns = jnp.hstack([q, frame.targets])
    solved, residuals = solve_compact(
        kernel, frame.centres, samples.present, columns, tolerance, max_iterations
    )

    # The polynomial is the generalised least-squares one, which leaves `c` orthogonal to it.
    normal = dot(q.T, solved[:, :terms]) + jnp.diag(~frame.basis.kept)
    amounts = solve_definite(normal, dot(q.T, solved[:, terms:]))
    coefficients, residuals = (
        a[:, terms:] - dot(a[:, :terms], amounts) for a in (solved, residuals)
    )
    allowed = jnp.maximum(
        allowed_misfit(samples), tolerance * jnp.linalg.norm(frame.targets, axis=0)
    )
    coefficients = nan_unless((jnp.abs(residuals).max(0) <= allowed)[None], coefficients)
    return frame.expansion(coefficients, frame.basis.monomial_coefficients(amounts))
