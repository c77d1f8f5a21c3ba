"""Finding the samples that are repeats of one another."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .elementary import nonzero
from .host import call_host
from .kernels import longest_offset, pairwise_offsets
from .neighbours import indices, kd_tree
from .tiles import in_tiles_of_width

REPEAT_GAP = 5e-7
"""Samples this close in every input, as a share of its range, are replicates of one point."""
MAX_FOR_ALL_PAIRS = 6_000


@jax.jit  # a fit asks several times, and this traces it once
def first_repeats(scaled: Float[Array, "n d"], present: Bool[Array, " n"]) -> Int[Array, " n"]:
    """For each sample in the unit box, the first row that it repeats, which may be itself."""
    count = len(scaled)
    search = _by_all_pairs if count <= MAX_FOR_ALL_PAIRS else _by_tree
    return jnp.where(present, search(lax.stop_gradient(scaled), present), jnp.arange(count))


def has_repeats(first: Int[Array, " n"]) -> Bool[Array, ""]:
    return (first != jnp.arange(len(first))).any()


def first_repeats_on_host(
    scaled: Float[np.ndarray, "n d"], present: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, " n"]:
    first, rows = np.arange(len(scaled)), np.flatnonzero(present & np.isfinite(scaled).all(1))
    # Sorting is cheap, and clears each row that no other comes near in some input.
    for column in scaled.T[:3]:
        order = np.argsort(column[rows])
        near = np.diff(column[rows[order]], prepend=-np.inf, append=np.inf) <= REPEAT_GAP
        rows = np.sort(rows[order[near[:-1] | near[1:]]])
    points, own, inverse = np.unique(scaled[rows], axis=0, return_index=True, return_inverse=True)
    pairs = kd_tree(points.astype(float)).query_pairs(REPEAT_GAP, p=np.inf, output_type="ndarray")
    earliest = own.copy()
    np.minimum.at(earliest, pairs, own[pairs[:, ::-1]])
    first[rows] = rows[earliest[inverse.ravel()]]
    return first


def _by_tree(scaled: Float[Array, "n d"], present: Bool[Array, " n"]) -> Int[Array, " n"]:
    return call_host(first_repeats_on_host, indices(len(scaled)), scaled, present)


def _by_all_pairs(scaled: Float[Array, "n d"], present: Bool[Array, " n"]) -> Int[Array, " n"]:
    count = len(scaled)
    # XLA vectorises a minimum of floats, but not an argmax.
    rows = jnp.where(present, jnp.arange(count, dtype=scaled.dtype), count)

    def first_near(tile: Array) -> Array:
        gaps = longest_offset(pairwise_offsets(tile, scaled))
        return jnp.where(gaps < REPEAT_GAP, rows[None], count).min(1)

    return in_tiles_of_width(first_near, scaled, count).astype(int)


@jax.jit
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
