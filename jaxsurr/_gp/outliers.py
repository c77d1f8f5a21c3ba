"""Samples that contradict all the others, as from a run that did not converge.

They are taken out one at a time by their leave-one-out residuals, as in the relevance pursuit of
Ament et al. (2024).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from .._numerics.elementary import nonzero
from .._numerics.linalg import dot
from .conditioning import System

_LEAST_MISS = 0.5
"""An outlier is off by this share of the other values' deviation. Less may be a kink."""
_NEIGHBOURS = 3
"""And none of so many nearest samples is on its side, as one would be at a step or a peak."""
_TYPICAL = 0.53
"""The geometric mean of a standard normal's magnitude."""
_MOST_OUTLIERS = 0.15
_LEAST_SAMPLES = 12


class _Pursuit(NamedTuple):
    unfinished: Bool[Array, ""]
    kept: Bool[Array, " n"]
    whitener: Float[Array, "n n"]
    outliers: Bool[Array, " n"]
    last_surprise: Float[Array, ""]


def find_outliers(
    system: System, values: Float[Array, " n"], surprise: Float[ArrayLike, ""]
) -> Bool[Array, " n"]:
    """For a system from `zero_mean`. An outlier's residual, in its own deviations, is `surprise`
    times the others'."""
    rows, count = jnp.arange(len(values)), system.present.sum()

    def take_out_worst(pursuit: _Pursuit) -> _Pursuit:
        _, kept, whitener, _, last_surprise = pursuit
        own, precisions = jnp.where(kept, values, 0), nonzero((whitener**2).sum(0))
        residuals = kept * dot(dot(whitener, own), whitener) / precisions
        surprises = jnp.abs(residuals) * jnp.sqrt(precisions)
        # Outliers spoil the others' residuals, so they show only once the last has gone.
        # A geometric mean is about as robust as a median, and needs no sort.
        logs = jnp.log(surprises + 1e-6 * surprises.max() + 1e-30)
        stood_out = last_surprise > surprise * jnp.exp(dot(kept, logs) / kept.sum()) / _TYPICAL
        outliers = jnp.where(stood_out, system.present & ~kept, pursuit.outliers)

        row = jnp.argmax(surprises)
        others, miss = kept & (rows != row), residuals[row]
        offsets = others * (own - dot(others, own) / others.sum())
        matters = miss**2 > _LEAST_MISS**2 * dot(offsets, offsets) / others.sum()
        likeness, agree = system.matrix[row], others & ((own[row] - own) / miss < 0.5)
        nearer = others & (likeness > jnp.where(agree, likeness, -jnp.inf).max())
        suspect = matters & (nearer.sum() >= _NEIGHBOURS)
        suspect &= others.sum() >= (1 - _MOST_OUTLIERS) * count

        # What is left of the factor is that of the other samples.
        column = whitener[:, row] / jnp.sqrt(precisions[row])
        whitener -= jnp.outer(column, dot(column, whitener))
        return _Pursuit(suspect, others, whitener, outliers, surprises[row])

    none = jnp.zeros_like(system.present)
    start = _Pursuit(count >= _LEAST_SAMPLES, system.present, system.factor[0], none, 0 * values[0])
    return lax.while_loop(lambda pursuit: pursuit.unfinished, take_out_worst, start).outliers
