"""How a level may depend on the one below it: a sum of parts, any of which may be negligible."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._numerics.elementary import nonzero
from ..._numerics.kernels import pairwise_offsets, squared_norm
from ..._numerics.linalg import dot
from .shapes import grain, matern32, squared_offsets


class Features(NamedTuple):
    """What a level knows about some points before it has seen its own samples."""

    points: Float[Array, "m d"]
    below: Float[Array, " m"]
    """The mean of the level below, centred."""
    gradients: Float[Array, "m d"]
    """Of the cheapest level, scaled to a typical length of 1."""


class Pairs(NamedTuple):
    a: Features
    b: Features
    below_covariance: Float[Array, "m n"]


# The mean and deviation of the logarithm of each part's standard deviation, for an output of
# deviation 1. The more particular a part is, the less of it is expected.
PARTS = {
    "scale": (-0.5, 0.5),
    "linear": (-2.0, 2.0),
    "smooth": (-3.0, 2.5),
    "quadratic": (-4.0, 2.5),
    "linear_scale": (-4.0, 2.5),
    "smooth_scale": (-4.0, 2.5),
    "link": (-4.0, 2.5),
    "square": (-5.0, 2.5),
    "shift": (-5.0, 2.5),
    "stretch": (-5.0, 2.5),
    "smooth_shift": (-5.0, 2.5),
    "rough": (-5.0, 2.5),
    "fine": (-5.0, 2.5),
    "noise": (-4.0, 2.5),
}
_COMMON_DEVIATION = 1.5
"""A scale and a linear trend are the usual relation. The other parts rise and fall together."""
_LARGEST_VARIANCE = 50.0

# The mean and deviation of the logarithm of each inverse length.
_RATES = {
    "smooth": (0.0, 1.0),
    "rough": (0.5, 1.0),
    "fine": (5.0, 1.5),
    "link_inputs": (-1.0, 1.5),
    "link_below": (-1.0, 1.0),
}
_PIVOT_DEVIATION = 1.5
_INPUT_RATE_DEVIATION = 1.2
_BEND_DEVIATION = 2.5
"""It is divided among the inputs, since few samples cannot determine many bends."""
_INHERITANCE = 0.5
"""The share of the cheapest level's bends, and of its rates' logarithms, expected to carry over."""


def only(part: str) -> np.ndarray:
    """A mask over the parts."""
    return np.array([name == part for name in PARTS])


class Relation(NamedTuple):
    """One set of hyperparameters."""

    variances: Float[Array, " parts"]
    rates: Float[Array, " 5"]
    """They multiply squared offsets."""
    pivot: Float[Array, ""]
    """The value of the level below that a varying scale leaves unchanged."""
    input_rates: Float[Array, " d"]
    input_variances: Float[Array, " d"]
    bends: Float[Array, " d"]
    slope: Float[Array, ""]
    """The posterior mean of the scale, with which the errors of the level below carry over."""
    grain_variance: Float[Array, ""] | None
    """A variance just above rounding. While tuning it is None, and noise stands in for it."""

    def variance_of(self, part: str) -> Float[Array, "..."]:
        return self.variances[..., list(PARTS).index(part)]

    def covariance(self, pairs: Pairs) -> Float[Array, "m n"]:
        """The prior covariance of this level, without its noise."""
        a, b, below_covariance = pairs
        rates = dict(zip(_RATES, jnp.unstack(self.rates), strict=True))
        squares = squared_offsets(a.points, b.points, self.bends)
        square = (self.input_rates[:, None, None] * squares).sum(0)
        rise = a.below[:, None] - b.below[None]

        # Most parts are one of these functions of the inputs ...
        linear = 4 * dot(a.points * self.input_variances[None], b.points.T)
        smooth = jnp.exp(-rates["smooth"] * square)
        # ... times one of these. A displacement of the inputs adds a multiple of the gradient.
        product = jnp.outer(a.below, b.below)
        scaled = jnp.outer(a.below - self.pivot, b.below - self.pivot)
        shifted = dot(a.gradients, b.gradients.T)
        parts = {
            "scale": product,
            "linear": linear,
            "smooth": smooth,
            "quadratic": linear**2,
            "linear_scale": scaled * linear,
            "smooth_scale": scaled * smooth,
            "link": jnp.exp(-rates["link_inputs"] * square - rates["link_below"] * rise**2),
            "square": (1 + product) ** 2 * (1 + linear),
            "shift": shifted,
            "stretch": 9 * dot(a.gradients * a.points, (b.gradients * b.points).T),
            "smooth_shift": shifted * smooth,
            "rough": matern32(3 * rates["rough"] * square),
            "fine": 1 / (1 + rates["fine"] * square),
        }
        variances = dict(zip(PARTS, jnp.unstack(self.variances), strict=True))
        own = sum(variances[name] * part for name, part in parts.items())
        if self.grain_variance is not None:
            own += self.grain_variance * grain(squared_norm(pairwise_offsets(a.points, b.points)))
        return 1 + own + self.slope**2 * below_covariance


def count_unknowns(inputs: int) -> int:
    return len(PARTS) + len(_RATES) + 2 + 3 * inputs


def decode(
    unknowns: Float[Array, " p"],
    slope: Float[Array, ""],
    cheapest_rates: Float[Array, " d"],
    cheapest_bends: Float[Array, " d"],
) -> Relation:
    """From unknowns whose prior is a standard normal. A constant input has a cheapest rate of 0."""
    shared, (common, pivot), per_input = jnp.split(
        unknowns, [len(PARTS) + len(_RATES), count_unknowns(0)]
    )
    means, deviations = jnp.array([*PARTS.values(), *_RATES.values()]).T
    variances, rates = jnp.split(jnp.exp(2 * (means + deviations * shared)), [len(PARTS)])
    variances *= jnp.where(
        only("scale") | only("linear"), 1, jnp.exp(2 * _COMMON_DEVIATION * common)
    )
    variances /= 1 + variances / _LARGEST_VARIANCE

    own_rates, own_variances, bends = jnp.unstack(per_input.reshape(-1, 3), axis=1)
    varies = cheapest_rates > 0
    shares = varies / jnp.maximum(varies.sum(), 1)
    inherited = (cheapest_rates / nonzero((shares * cheapest_rates).sum())) ** _INHERITANCE
    input_rates = shares * inherited * jnp.exp(2 * _INPUT_RATE_DEVIATION * own_rates)

    # A long length leaves a part nearly constant, so it gets more variance to vary as much.
    named = dict(zip(_RATES, jnp.unstack(rates), strict=True))
    boosts = jnp.where(only("smooth"), 3 / (named["smooth"] * input_rates.sum() + 1e-4), 0)
    boosts += jnp.where(only("link"), 0.25 / named["link_below"], 0)
    return Relation(
        variances * (1 + boosts),
        rates,
        _PIVOT_DEVIATION * pivot,
        input_rates,
        shares * jnp.exp(2 * own_variances),
        _INHERITANCE * cheapest_bends + _BEND_DEVIATION * shares * jnp.sinh(bends),
        slope,
        None,
    )
