"""Finding the samples that are repeats of one another."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .elementary import nonzero
from .kernels import pairwise_offsets
from .tiles import in_tiles_of_width

REPEAT_GAP = 5e-7
"""Samples this close in every input, as a share of its range, are replicates of one point."""


def first_repeats(scaled: Float[Array, "n d"], present: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each sample in the unit box, the first row that it repeats, which may be itself."""
    scaled = lax.stop_gradient(scaled)
    count = len(scaled)
    # XLA vectorises a minimum of floats, but not an argmax.
    rows = jnp.where(present, jnp.arange(count, dtype=scaled.dtype), count)

    def first_near(tile: Array) -> Array:
        gaps = (jnp.abs(offset) < REPEAT_GAP for offset in pairwise_offsets(tile, scaled))
        return jnp.where(functools.reduce(jnp.logical_and, gaps), rows[None], count).min(1)

    first = in_tiles_of_width(first_near, scaled, count).astype(int)
    return jnp.where(present, first, jnp.arange(count))


def average_repeats(
    values: Float[Array, "n c"], weights: Float[Array, " n"], first: Int[Array, " n"]
) -> tuple[Float[Array, "n c"], Float[Array, " n"]]:
    """Moves each group's weighted mean and total weight to its first row; the rest get weight 0."""
    # Averaging offsets from the first row leaves a lone sample's bits as they are.
    weighted = weights[:, None] * jnp.pad(
        values - values[first], ((0, 0), (1, 0)), constant_values=1
    )
    sums = jnp.zeros_like(weighted).at[first].add(weighted)
    return values + sums[:, 1:] / nonzero(sums[:, :1]), sums[:, 0]
