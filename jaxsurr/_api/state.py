"""Everything in a fitted model that compiled code sees, and the compiled steps that make it.

Row counts are arrays here, so a step recompiles only when the storage grows.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, nested_structures
from .._data.checks import blurred_in_float32
from .._data.crowding import Faults, screen
from .._data.samples import Samples
from .._data.table import Table, bounding_box, to_samples
from .._numerics.scaling import inverse_ranges

Bounds = tuple[Float[Array, " d"] | None, Float[Array, " d"] | None]


class State(NamedTuple):
    structure: AbstractStructure
    surrogate: AbstractSurrogate
    tables: tuple[Table, ...]
    """One a level, the highest fidelity first."""
    box: Float[Array, "2 d"]
    """The inputs' ranges, from which the default scales came."""
    bounds: Bounds
    """`lb` and `ub`, where the user gave them."""
    seed: Float[Array, "2 2"]
    sound: Float[Array, ""]
    """1, or 0 if the fit failed."""

    @property
    def samples(self) -> Samples:
        return screened(self.structure, to_samples(self.tables, self.box))[0]

    @property
    def key(self) -> PRNGKeyArray:
        return _key_of(self.seed)


def screened(structure: AbstractStructure, samples: Samples) -> tuple[Samples, list[Faults]]:
    """The samples that each level is fitted to, and its faults, the highest fidelity first."""
    samples, faults = screen(samples, structure.exactness())
    if samples.cheaper is None or structure.cheaper is None:
        return samples, [faults]
    cheaper, below = screened(structure.cheaper, samples.cheaper)
    return samples.replace(cheaper=cheaper), [faults, *below]


def outgrows_scales(state: State) -> Bool[Array, ""]:
    """Whether an input now varies that was constant, and so ignored, when the scales were set."""
    return (
        (inverse_ranges(*state.box) == 0) & (inverse_ranges(*bounding_box(state.tables)) > 0)
    ).any()


def read_key(key: Any) -> PRNGKeyArray:
    """One JAX key of any implementation, typed or raw."""
    try:
        if not jnp.issubdtype(getattr(key, "dtype", int), jax.dtypes.prng_key):
            key = jax.random.wrap_key_data(jnp.array(key.copy()))
    except (TypeError, AttributeError) as error:
        raise TypeError(
            f"`key` must be a JAX key, such as jax.random.key(0), not {key!r}."
        ) from error
    if key.ndim:
        raise ValueError("`key` must be one key, not a batch of them.")
    return key


def seed_of(key: Any) -> Any:
    """A key's bits in halves of 16, which floats hold exactly: integers would break `grad`."""
    if key is None:
        return np.zeros((2, 2))
    words = jax.random.key_data(read_key(key))[-2:]
    words = jnp.pad(words, (2 - len(words), 0))
    return jnp.stack([words >> 16, words & 0xFFFF]).astype(float)


def _key_of(seed: Float[Array, "2 2"]) -> PRNGKeyArray:
    high, low = lax.stop_gradient(seed).astype(jnp.uint32)
    return jax.random.wrap_key_data(high << 16 | low, impl="threefry2x32")


def all_finite(tree: Any) -> Bool[Array, ""]:
    return jnp.isfinite(
        jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(tree))])
    ).all()


def _judged(state: State, faults: list[Faults]) -> State:
    verdicts = [table.is_sound() for table in state.tables]
    verdicts += [~rows.any() for rows in jax.tree.leaves(faults)]
    verdicts.append(all_finite((state.surrogate.compact(), state.bounds)))
    lb, ub = state.bounds
    if lb is not None and ub is not None:
        verdicts.append(jnp.all(lb <= ub))
    if state.box.dtype == jnp.float32:
        verdicts.append(~jnp.any(blurred_in_float32(*state.box)))
    return state._replace(sound=functools.reduce(jnp.logical_and, verdicts).astype(state.box.dtype))


def first_state(
    structure: AbstractStructure, tables: tuple[Table, ...], bounds: Bounds, seed: Array
) -> State:
    box = bounding_box(tables)
    samples, faults = screened(structure, to_samples(tables, box))
    surrogate = structure.fit(samples, _key_of(seed))
    if not isinstance(surrogate, AbstractSurrogate):
        raise TypeError(f"{type(structure).__name__}.fit must return an AbstractSurrogate.")
    return _judged(State(structure, surrogate, tables, box, bounds, seed, jnp.ones(())), faults)


def _require_extras(structure: AbstractStructure) -> None:
    for part in nested_structures(structure):
        part.require_extras()


@jax.jit
def fit_state(
    structure: AbstractStructure, tables: tuple[Table, ...], bounds: Bounds, seed: Array
) -> State:
    _require_extras(structure)
    return first_state(structure, tables, bounds, seed)


@jax.jit
def refit_state(state: State) -> State:
    """Fits the tables again, keeping the hyperparameters and the scales."""
    _require_extras(state.structure)
    samples, faults = screened(state.structure, to_samples(state.tables, state.box))
    surrogate = state.structure.refit(state.surrogate, samples, state.key)
    state = _judged(state._replace(surrogate=surrogate), faults)
    return state._replace(sound=state.sound * ~outgrows_scales(state))
