"""The priors of co-kriging's hyperparameters, for a box of width 1 and an output of deviation 1.

Each is normal, on the logarithm of a standard deviation or of an inverse length unless it says
otherwise. Searches and chains move unknowns whose prior is a standard normal.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float


class Prior(NamedTuple):
    mean: float
    deviation: float
    per_input: float = 0.0
    """How far each input may stray from the shared value."""


CHEAPEST = {
    "theta": Prior(0.5, 1.0, 1.5),  # about one rise and fall; some inputs may hardly matter
    "additive_theta": Prior(0.8, 0.7, 0.7),  # one input alone can be resolved more finely
    "additive_variances": Prior(-2.5, 2.0, 1.5),  # small, unless the samples show a sum of terms
    "rough_theta": Prior(0.8, 1.0),  # relative to `theta`: detail is finer than the trend
    "rough_variance": Prior(-3.0, 3.0),  # anything from absent to dominant
    "noise": Prior(-6.0, 4.0),  # most simulations are nearly exact
    "sharpness": Prior(0.0, 0.6),  # no logarithm; 0 leaves the output unwarped
    "knee": Prior(0.0, 1.5),  # no logarithm; inside the data or just beyond
}
CHEAPEST_WARPING = 1.0
"""The deviation of each input's warping: slopes at the two ends differ by about a factor e."""
CHEAPEST_STARTS = (
    {"rough_variance": 0.3, "noise": 0.5, "sharpness": 0.5, "knee": 1.0},  # smooth and noisy
    {"theta": 1.2, "additive_theta": 1.2, "rough_variance": 0.3, "sharpness": 0.1, "knee": 1.0},
)
"""In deviations from the means: the two modes that the likelihood often has."""

# A level above. The more particular a part of its kernel is, the less of it is expected.
PARTS = {
    "scale": Prior(-0.5, 0.5),  # rho is seldom far from its prior mean, but may reach 0
    "linear": Prior(-2.0, 2.0),  # with a scale, the usual relation
    "smooth": Prior(-3.0, 2.5),  # Kennedy and O'Hagan's discrepancy
    "quadratic": Prior(-4.0, 2.5),
    "linear_scale": Prior(-4.0, 2.5),  # rho varies over the domain
    "smooth_scale": Prior(-4.0, 2.5),
    "link": Prior(-4.0, 2.5),  # Perdikaris et al.'s nonlinear relation
    "square": Prior(-5.0, 2.5),  # its simplest case, which fewer samples can fix
    "shift": Prior(-5.0, 2.5),  # the inputs are displaced, as by a phase error
    "stretch": Prior(-5.0, 2.5),
    "smooth_shift": Prior(-5.0, 2.5),
    "rough": Prior(-5.0, 2.5),  # these two take up what is left, so that the rest need not bend
    "fine": Prior(-5.0, 2.5),
    "noise": Prior(-4.0, 2.5),
}
THETAS = {
    "smooth": Prior(0.0, 1.0),  # a discrepancy is smoother than the function
    "rough": Prior(0.5, 1.0),
    "fine": Prior(5.0, 1.5),  # below the samples' spacing
    "link_inputs": Prior(-1.0, 1.5),  # a link changes slowly, or it would fit anything
    "link_below": Prior(-1.0, 1.0),
}
UNUSUAL_PARTS = 1.5
"""The deviation of a factor on all parts but the first two, which rise and fall together."""
LARGEST_VARIANCE = 50.0
"""Of any part. More would add rounding errors, and no freedom."""
PIVOT = 1.5
"""The deviation of the value that a varying rho leaves unchanged: about the output's range."""
INPUT_THETA = 1.2
UPPER_WARPING = 2.5
"""It is divided among the inputs, since few samples cannot determine many warpings."""
INHERITANCE = 0.5
"""The share of the cheapest level's warping, and of its log lengths, expected to carry over."""


def from_standard(priors: list[Prior], unknowns: Float[Array, " p"]) -> Float[Array, " p"]:
    means, deviations, _ = jnp.array(priors).T
    return means + deviations * unknowns


def by_name(priors: dict[str, Prior], values: Float[Array, "p ..."]) -> dict[str, Array]:
    return dict(zip(priors, jnp.unstack(values), strict=True))
