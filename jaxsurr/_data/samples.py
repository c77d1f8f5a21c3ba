"""One level's samples as a structure sees them."""

import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.repeats import average_repeats, first_repeats, has_repeats
from .._numerics.scaling import count_varying, inverse_ranges, rescale
from .._numerics.skipping import only_if
from .categories import Spans


class Samples(eqx.Module):
    """Finite, floating-point samples. Rows of weight 0 hold placeholders."""

    x: Float[Array, "n d"]
    y: Float[Array, "n k"]
    weights: Float[Array, " n"]
    lower: Float[Array, " d"]
    """With `upper`, the inputs' range over the rows of every level."""
    upper: Float[Array, " d"]
    spread: Float[Array, " k"]
    """Each output's largest range in any level, never 0: the measure for tolerances."""
    design: Float[Array, "n d"] | None = None
    """`x` before near-repeats were moved, in a fit that a `vmap` may enclose."""
    categories: Spans = eqx.field(default=(), static=True)
    """For each categorical input, the start and stop of its columns, which hold 0 or 1."""

    @property
    def present(self) -> Bool[Array, " n"]:
        return self.weights > 0

    @property
    def inverse_ranges(self) -> Float[Array, " d"]:
        """The factors that give each input a range of 1; 0 for a constant input."""
        return inverse_ranges(self.lower, self.upper)

    @property
    def varying_inputs(self) -> Float[Array, ""]:
        return count_varying(self.inverse_ranges)

    @property
    def unit_x(self) -> Float[Array, "n d"]:
        return rescale(self.x, self.lower, self.inverse_ranges)

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)

    def first_repeats(self) -> Int[Array, " n"]:
        """For each row, the first one at the same point."""
        return first_repeats(self.unit_x, self.present)

    def merged(self, first: Int[Array, " n"] | None = None) -> Self:
        """Each set of replicates as one sample at their mean, in the first one's row."""
        first = self.first_repeats() if first is None else first

        def average() -> tuple[Array, Array, Array]:
            x, weights = average_repeats(self.x, self.weights, first)
            return x, average_repeats(self.y, self.weights, first)[0], weights

        # Under `shard_map`, both branches must vary alike.
        zeros = jnp.zeros_like(first * self.weights)
        unmerged = self.x + zeros[:, None], self.y + zeros[:, None], self.weights + zeros
        x, y, weights = only_if(has_repeats(first), average, unmerged)
        return self.replace(x=x, y=y, weights=weights)

    def output(self, index: Int[Array, ""]) -> Self:
        """These samples with one output."""
        return self.replace(y=self.y[:, index, None], spread=self.spread[index, None])
