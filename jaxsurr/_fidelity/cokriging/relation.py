"""How a level may depend on the one below it: a sum of parts, any of which may be negligible."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._numerics.linalg import dot
from .shapes import matern32, squared_offsets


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
    likeness: Float[Array, "m n"]
    """The cheapest level's prior correlation."""
    doubt: Float[Array, "m n"]
    """The posterior covariance of the level below."""


# The typical logarithm of each part's standard deviation, for an output of deviation 1.
# The more particular a part is, the less of it is expected.
PARTS = {
    "scale": -1.0,
    "linear": -2.0,
    "quadratic": -3.0,
    "smooth": -2.5,
    "additive": -3.0,
    "rough": -4.0,
    "fine": -6.0,
    "alike": -4.0,
    "linear_scale": -3.5,
    "smooth_scale": -3.0,
    "link": -3.0,
    "shift": -4.0,
    "stretch": -4.0,
    "smooth_shift": -4.0,
    "noise": -4.0,
}
_PART_DEVIATION = 2.5
_SCALE_DEVIATION = 1.0
_COMMON_DEVIATION = 1.5
"""The parts are large or small together, as the cheap level is a poor or a good guide."""
_CEILING = 2.0

# The mean and deviation of the logarithm of each inverse length.
_RATES = {
    "smooth": (0.0, 1.0),
    "rough": (0.5, 1.0),
    "fine": (4.0, 1.5),
    "link_inputs": (-1.0, 1.5),
    "link_below": (-1.0, 1.0),
}
_PIVOT_DEVIATION = 1.5
_INPUT_RATE_DEVIATION = 1.2
_INHERITANCE = 0.5
"""The share of the cheapest level's bends, and of its rates' logarithms, expected to carry over."""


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

    def variance_of(self, part: str) -> Float[Array, ""]:
        return self.variances[list(PARTS).index(part)]

    def own_covariance(self, pairs: Pairs) -> Float[Array, "m n"]:
        """The prior covariance, were the level below known exactly."""
        a, b = pairs.a, pairs.b
        rates = dict(zip(_RATES, self.rates, strict=True))
        square = (
            self.input_rates[:, None, None] * squared_offsets(a.points, b.points, self.bends)
        ).sum(0)
        smooth = jnp.exp(-rates["smooth"] * square)
        left, right = a.points.T[:, :, None], b.points.T[:, None]
        linear, additive = jnp.tensordot(
            self.input_variances,
            jnp.stack([4 * left * right, jnp.exp(-3 * (left - right) ** 2)], axis=1),
            1,
            precision="highest",
        )
        scaled = jnp.outer(a.below - self.pivot, b.below - self.pivot)
        shifted = dot(a.gradients, b.gradients.T)
        rise = a.below[:, None] - b.below[None]
        parts = {
            "scale": jnp.outer(a.below, b.below),
            "linear": linear,
            "quadratic": linear**2,
            "smooth": smooth,
            "additive": additive,
            "rough": matern32(3 * rates["rough"] * square),
            "fine": 1 / (1 + rates["fine"] * square),
            "alike": pairs.likeness,
            "linear_scale": scaled * linear,
            "smooth_scale": scaled * smooth,
            "link": jnp.exp(-rates["link_inputs"] * square - rates["link_below"] * rise**2),
            "shift": shifted,
            "stretch": 9 * dot(a.gradients * a.points, (b.gradients * b.points).T),
            "smooth_shift": shifted * smooth,
        }
        return 1 + sum(self.variance_of(name) * part for name, part in parts.items())

    def covariance(self, pairs: Pairs) -> Float[Array, "m n"]:
        return self.own_covariance(pairs) + self.slope**2 * pairs.doubt


def count_unknowns(inputs: int) -> int:
    return len(PARTS) + len(_RATES) + 2 + 3 * inputs


def decode(
    unknowns: Float[Array, " p"],
    slope: Float[Array, ""],
    cheapest_rates: Float[Array, " d"],
    cheapest_bends: Float[Array, " d"],
) -> Relation:
    """From unknowns whose prior is a standard normal. A constant input has a cheapest rate of 0."""
    parts, rates, (common, pivot), per_input = jnp.split(
        unknowns, [len(PARTS), len(PARTS) + len(_RATES), count_unknowns(0)]
    )
    is_scale = jnp.array([name == "scale" for name in PARTS])
    logs = jnp.array(list(PARTS.values())) + jnp.where(
        is_scale, _SCALE_DEVIATION * parts, _PART_DEVIATION * parts + _COMMON_DEVIATION * common
    )
    variances = jnp.exp(2 * _CEILING) * jax.nn.sigmoid(2 * (logs - _CEILING))
    means, deviations = jnp.array(list(_RATES.values())).T
    rates = jnp.exp(2 * (means + deviations * rates))

    own_rates, own_variances, bends = per_input.reshape(-1, 3).T
    varies = cheapest_rates > 0
    shares = varies / jnp.maximum(varies.sum(), 1)
    relative = cheapest_rates / jnp.maximum((shares * cheapest_rates).sum(), 1e-30)
    input_rates = shares * relative**_INHERITANCE * jnp.exp(2 * _INPUT_RATE_DEVIATION * own_rates)

    # A long length leaves a part nearly constant, so it gets more variance to vary as much.
    boosts = {
        "smooth": 1 + 3 / (rates[0] * input_rates.sum() + 1e-4),
        "link": 1 + 0.25 / rates[-1],
    }
    return Relation(
        variances * jnp.stack([boosts.get(name, 1.0) for name in PARTS]),
        rates,
        _PIVOT_DEVIATION * pivot,
        input_rates,
        shares * jnp.exp(2 * own_variances),
        _INHERITANCE * cheapest_bends + jnp.sinh(bends),
        slope,
    )
