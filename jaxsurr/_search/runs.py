"""What is known of a run before it is made: whether it would work, and how much it would tell."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._api.model import AbstractModel
from .._data.arrays import Numbers
from .._numerics.elementary import epsilon, nonzero
from .domain import Domain

LEAST_GAP = 1e-4
"""Runs of one level that are nearer than this, in the unit cube, are the same run."""

_BOUNDARY_SHARPNESS = 8
_FAR = 1e12


class Failures(NamedTuple):
    """Failed runs, padded so that one more seldom recompiles."""

    x: Float[np.ndarray, "capacity d"]
    depths: Int[np.ndarray, " capacity"]
    """How many levels below the highest each one is; -1 for padding."""

    @classmethod
    def padded(cls, x: Float[np.ndarray, "n d"], depths: Int[np.ndarray, " n"]) -> Self:
        spare = _capacity_for(len(x), 32) - len(x)
        return cls(np.pad(x, ((0, spare), (0, 0))), np.pad(depths, (0, spare), constant_values=-1))


def _capacity_for(rows: int, least: int) -> int:
    """Storage that doubles, so that its shape changes a few times in any number of steps."""
    return max(least, 1 << (rows - 1).bit_length())


def padded_rows(selected: Bool[np.ndarray, " n"], least: int) -> Int[np.ndarray, " capacity"]:
    """The indices of the selected rows, repeated to fill such storage."""
    return np.resize(np.flatnonzero(selected), _capacity_for(int(selected.sum()), least))


def log_usable(
    model: AbstractModel, failures: Failures, depth: int, unit: Float[Array, " d"]
) -> Float[Array, ""]:
    """The log of the chance that a run gives a new value.

    A repeat has none. Simulations tend to fail in regions, so the chance also falls from 1 to 0
    about halfway from the nearest success to the nearest failure: a search bisects the boundary.
    """
    domain, table = Domain.of(model), model.state.tables[depth]
    x = domain.from_unit(unit)

    def nearest(rows: Numbers, present: Bool[Array, " n"]) -> Float[Array, ""]:
        rows = jnp.where(present[:, None], rows, x[None])
        offsets = domain.to_unit(rows) - domain.to_unit(x)[None]
        return jnp.sum(offsets**2, axis=1).min(where=present, initial=_FAR)

    success, failure = nearest(table.x, table.usable), nearest(failures.x, failures.depths == depth)
    log_odds = jnp.log(nonzero(failure) / nonzero(success)) * _BOUNDARY_SHARPNESS / 2
    is_new = jnp.minimum(success, failure) > LEAST_GAP**2
    return jnp.where(is_new, jax.nn.log_sigmoid(log_odds), -jnp.inf)


usable_runs = jax.jit(jax.vmap(log_usable, (None, None, None, 0)), static_argnums=2)


@functools.partial(jax.jit, static_argnums=1)
def responses(
    model: AbstractModel, depth: int, runs: Float[Array, "r d"], targets: Float[Array, "m d"]
) -> Float[Array, "r m k"]:
    """How far predictions at `targets` move if a run comes out one deviation above its own.

    The square is the variance that the run removes. Points are in the unit cube.
    """
    domain, surrogate = Domain.of(model), model.state.surrogate
    runs, targets = domain.from_unit(runs), domain.from_unit(targets)
    level = model.below(depth).state
    variance = jnp.diagonal(surrogate.covariance(runs, runs, (depth, depth)), axis1=1, axis2=2)
    # Below this, a variance and its covariances are rounding errors, and their ratio is anything.
    rounding = epsilon(variance) ** 0.75 * level.samples.spread**2
    variance = jnp.maximum(variance, 0) + (level.surrogate.noise_variance() + rounding)[:, None]
    return (surrogate.covariance(targets, runs, (0, depth)) / jnp.sqrt(variance)[:, None]).T
