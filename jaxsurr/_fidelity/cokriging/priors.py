"""The priors of co-kriging's hyperparameters, for a box of width 1 and an output of deviation 1.

Each is normal, on the logarithm of a standard deviation or of an inverse length unless it says
otherwise. Searches and chains move unknowns whose prior is a standard normal.
"""

from typing import NamedTuple

import jax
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
    "interaction_variance": Prior(0.0, 1.0),  # relative to the additive terms
    "interaction_theta": Prior(-1.0, 1.0),  # relative to `theta`: they change slowly elsewhere
    "rough_theta": Prior(0.8, 1.0),  # relative to `theta`: detail is finer than the trend
    "rough_variance": Prior(-3.0, 3.0),  # beyond `LEAST_ROUGH`: it may be dominant
    "noise": Prior(-6.0, 4.0),  # most simulations are nearly exact
    "sharpness": Prior(0.0, 0.6),  # no logarithm; 0 leaves the output unwarped
    "knee": Prior(0.0, 1.5),  # no logarithm; inside the data or just beyond
}
LEAST_ROUGH = 0.1
"""Of the smooth parts' variance. Without a rough part the mode overfits, and the mean overshoots.
Smooth data makes it harmless, with long lengths."""
CHEAPEST_WARPING = 1.0
"""The deviation of each input's warping: slopes at the two ends differ by about a factor e."""
RIDGE = 0.6
"""The likely inverse length along one oblique direction, as when only a ratio of inputs counts."""
RIDGE_COST = 1.5
"""In log likelihood, for each input: some direction always fits a little better by chance."""
CHEAPEST_STARTS = (
    {"rough_variance": 0.3, "noise": 0.5, "sharpness": 0.5, "knee": 1.0},  # smooth and noisy
    {"theta": 1.2, "additive_theta": 1.2, "rough_variance": 0.3, "sharpness": 0.1, "knee": 1.0},
)
"""In deviations from the means: the two modes that the likelihood often has."""
CHEAPEST_PLAIN = {"rough_variance": 0.5, "noise": 1.0}
"""Likewise: a smooth and noisy model, from which a bad run stands out."""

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
    "curvature": Prior(-4.0, 2.5),  # the half of "quadratic" that a factorial design cannot see
    "interaction": Prior(-4.0, 2.5),  # and the half that changing one input at a time cannot
}
THETAS = {
    "smooth": Prior(0.0, 1.0),  # a discrepancy is smoother than the function
    "rough": Prior(0.5, 1.0),
    "fine": Prior(4.5, 1.0),  # below the samples' spacing
    "link_inputs": Prior(-1.0, 1.5),  # a link changes slowly, or it would fit anything
    "link_below": Prior(-1.0, 1.0),
}
UNUSUAL_PARTS = 0.8
"""The deviation of a factor on all parts but the first two and the last two."""
ANY_UNUSUAL = Prior(4.0, 3.5)
"""Of the log odds that they are there at all. An exact relation then needs few samples."""
OPTIMISM = 8.0
"""Short chains miss some of the relations that few samples allow. So the variances that they find
grow by this over three more than the number of samples."""
LARGEST_VARIANCE = 50.0
"""Of any part. More would add rounding errors, and no freedom."""
PIVOT = 1.5
"""The deviation of the value that a varying rho leaves unchanged: about the output's range."""
INPUT_THETA = 1.2
UPPER_WARPING = 1.5
"""It is divided among the inputs, since few samples cannot determine many warpings."""
LEAST_RELEVANCE = 0.05
"""An input that the cheapest level ignores, or is linear in, may still matter above it."""
INHERITANCE = 0.65
"""The share of the cheapest level's warping, and of its log lengths, expected to carry over."""
TRUST = Prior(3.8, 4.0)
"""Of the log odds that the level below says more than its plane does. One in six doubts it."""
CARRY = Prior(1.5, 3.0)
"""Of the log odds that what the level below smooths away is detail of this one, and not noise."""
WARPED = Prior(2.8, 4.0)
"""Of the log odds that this level is simpler in the cheapest one's warped units than in its own."""
SHARPNESS = 0.7
"""The deviation of the log of this level's sharpness over the cheapest one's."""
UNSEEN_QUADRATIC = 0.1
"""The least variance of "curvature" and "interaction" in a design that repeats its values."""
UNSEEN_SCALE = 0.3
"""The deviation of rho over its prior mean, where the samples say nothing about it."""
UNSEEN_SLOPE = 0.4
"""The variance of the discrepancy's slope across a line or a plane that holds all the samples."""


def odds(prior: Prior, unknown: Float[Array, ""]) -> Float[Array, ""]:
    """A share between 0 and 1, often nearly one or the other.

    A deviation much above 4 makes the chains chaotic.
    """
    return jax.nn.sigmoid(prior.mean + prior.deviation * unknown)


def from_standard(priors: list[Prior], unknowns: Float[Array, " p"]) -> Float[Array, " p"]:
    means, deviations, _ = jnp.array(priors).T
    return means + deviations * unknowns


def by_name(priors: dict[str, Prior], values: Float[Array, "p ..."]) -> dict[str, Array]:
    return dict(zip(priors, jnp.unstack(values), strict=True))
