"""From leave-one-out results for merged samples to those for the user's rows."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.samples import Samples
from .._numerics.elementary import nonzero


def held_out_rows(
    samples: Samples,
    residuals: Float[Array, "n k"],
    variances: Float[Array, " n"],
    noise: Float[Array, ""] | float = 0.0,
) -> tuple[Float[Array, "n k"], Float[Array, " n"]]:
    """Each row's residual and its variance. A variance of 0 means no closed form, and gives NaN."""
    merged, first = samples.merged(), samples.first_repeats()
    residuals = residuals[first] + samples.y - merged.y[first]
    # The given variances are of each group's mean; one row has its own noise instead.
    own_noise = noise / nonzero(samples.weights) - noise / nonzero(merged.weights[first])
    return jnp.where(variances[first, None] > 0, residuals, jnp.nan), variances[first] + own_noise
