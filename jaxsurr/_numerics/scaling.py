"""From the user's units to a model's."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .elementary import epsilon, nonzero, root
from .linalg import dot


def extent(
    values: Float[Array, "n c"], present: Bool[Array, " n"]
) -> tuple[Float[Array, " c"], Float[Array, " c"]]:
    """The least and greatest entry of each column, over the rows that are present."""
    # One reduction for both, since each costs a kernel to compile.
    extremes = jnp.where(present[:, None, None], jnp.stack([-values, values], 1), -jnp.inf).max(0)
    return -extremes[0], extremes[1]


def inverse_ranges(lower: Any, upper: Any) -> Any:
    """One over each range, or 0 for an input that is constant but for rounding, to ignore it."""
    xp = np if isinstance(upper, np.ndarray) else jnp
    varies = upper - lower > 8 * epsilon(upper) * abs(upper)
    return xp.where(varies, 1 / xp.where(varies, upper - lower, 1), 0)


def count_varying(inverse_ranges: Float[Array, " d"]) -> Float[Array, ""]:
    """How many inputs are not constant, or 1 if all are."""
    return jnp.maximum((inverse_ranges > 0).sum(), 1).astype(inverse_ranges.dtype)


def rescale(
    x: Float[Array, "*batch d"], origin: Float[Array, " d"], inverse_lengths: Float[Array, " d"]
) -> Float[Array, "*batch d"]:
    """`(x - origin) * inverse_lengths`, with the same bits in every compiled program."""
    scaled = (x - jnp.broadcast_to(origin, x.shape)) * jnp.broadcast_to(inverse_lengths, x.shape)
    # Dropping a bit stops the compiler from fusing the product with a later subtraction,
    # which would leave a sample at a nonzero distance from itself.
    precision = jnp.finfo(scaled.dtype)
    return lax.reduce_precision(scaled, precision.nexp, precision.nmant - 1)


def weighted_mean(values: Float[Array, "n c"], weights: Float[Array, " n"]) -> Float[Array, " c"]:
    """Measured from a sample, so that it is exact for a constant column.

    The mean is then a sum, too. XLA would fuse a quotient into some later subtractions and round
    it for others, which under a large offset puts one sample at two places.
    """
    anchor = lax.stop_gradient(values[jnp.argmax(weights)])
    return anchor + dot(weights, values - anchor[None]) / weights.sum()


def standardise(
    values: Float[Array, "n c"], weights: Float[Array, " n"]
) -> tuple[Float[Array, "n c"], Float[Array, " c"], Float[Array, " c"]]:
    """Returns columns of mean 0 and deviation 1 (0 if constant), the means and the deviations."""
    mean = weighted_mean(values, weights)
    centred = jnp.where(weights[:, None] > 0, values - mean[None], 0)
    deviation = root(dot(weights, centred**2) / weights.sum())
    return centred / nonzero(deviation)[None], mean, deviation
