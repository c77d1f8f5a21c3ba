"""One level's samples of one output, in the units that its priors assume."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..._data.samples import Samples
from ..._gp.conditioning import equal_shares
from ..._gp.correlations import coincidence
from ..._gp.kernels import squared_distance, unchanged
from ..._numerics.linalg import dot
from ..._numerics.scaling import count_varying, rescale, standardise

FADING = 0.3
"""By this factor each further sample weakens a guess at the output's deviation."""

coincident = squared_distance(unchanged).map(coincidence)


class Units(NamedTuple):
    """They put the inputs between -1/2 and 1/2, and give the output a deviation near 1."""

    middle: Float[Array, " d"]
    inverse_ranges: Float[Array, " d"]
    centre: Float[Array, ""]
    scale: Float[Array, ""]

    def points(self, x: Float[Array, "m d"]) -> Float[Array, "m d"]:
        return rescale(x, self.middle, self.inverse_ranges)

    @property
    def varying(self) -> Float[Array, ""]:
        return count_varying(self.inverse_ranges)


def choose_units(merged: Samples, likely_scale: Float[Array, ""]) -> Units:
    """`likely_scale` stands in for the output's deviation while there are few samples."""
    present = merged.present.astype(merged.y.dtype)
    _, (centre,), (deviation,) = standardise(merged.y, present)
    count = present.sum()
    pseudo_count = jnp.maximum(FADING ** (count - 1), 1e-20)
    scale = jnp.hypot(
        deviation * jnp.sqrt(count / (count - 1 + pseudo_count)),
        likely_scale * jnp.sqrt(pseudo_count / (count - 1 + pseudo_count)),
    )
    middle = (merged.lower + merged.upper) / 2
    return Units(middle, merged.inverse_ranges, centre, scale)


class Observations(NamedTuple):
    points: Float[Array, "n d"]
    values: Float[Array, " n"]
    weights: Float[Array, " n"]
    """Negative for an outlier."""

    @property
    def present(self) -> Bool[Array, " n"]:
        return self.weights > 0

    def average(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        return (equal_shares(self.present) * values).sum()

    def without(self, rows: Bool[Array, " n"]) -> "Observations":
        weights = jnp.where(rows, -self.weights, self.weights)
        return Observations(self.points, jnp.where(rows, 0, self.values), weights)

    def ties(self) -> Float[Array, "d n"]:
        """For each input and sample, how many samples have that value, itself among them."""
        columns = self.points.T
        alike = jnp.abs(columns[:, :, None] - columns[:, None]) < 1e-4
        return jnp.maximum((alike & self.present[None, None]).sum(2).astype(columns.dtype), 1)

    def at_points(
        self, values: Float[Array, " n"], points: Float[Array, "d m"]
    ) -> tuple[Array, Array]:
        """The `values` of the samples that coincide with these points, and 1 where one does."""
        rows = self.present[None] * jnp.stack([values, jnp.ones_like(values)])
        total, share = dot(rows, coincident.matrix(self.points.T, points))
        # Samples that are all but repeats share one place.
        count = jnp.where(share > 1, share, 1)
        return total / count, share / count

    def tuning_rows(self, most: int) -> Int[Array, " rows"]:
        """At most `most` rows, scattered, and chosen and ordered by their points alone."""
        multipliers = 1000 * jnp.sqrt(jnp.arange(self.points.shape[1]) + jnp.pi)
        scrambled = ((self.points + 0.6) * multipliers[None]).sum(1) % 1
        return jnp.argsort(jnp.where(self.present, scrambled, 2))[:most]


def observe(merged: Samples, units: Units) -> Observations:
    values = jnp.where(merged.present, (merged.y[:, 0] - units.centre) / units.scale, 0)
    return Observations(units.points(merged.x), values, merged.weights)
