"""Everything in a fitted model that compiled code sees, and the compiled step that makes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, nested_structures
from .._compile import Effort, compiled, compiling
from .._data.arrays import namespace
from .._data.checks import blurred_in_float32
from .._data.dataset import Dataset
from .._fidelity.levels import Levels, fit_levels, structures_by_level, surrogates_by_level
from .._numerics.scaling import inverse_ranges
from .results import Result, all_finite, first_failure
from .screening import Screening, screen_ahead, screen_levels, screened_samples


class State(NamedTuple):
    structure: AbstractStructure
    surrogate: AbstractSurrogate
    dataset: Dataset
    seed: Float[Array, "2 2"]
    results: tuple[Float[Array, ""], ...]
    """A `Result` for each level."""

    @property
    def levels(self) -> Levels:
        """What the structure is fitted to."""
        return screened_samples(self.structure, self.dataset)

    @property
    def key(self) -> PRNGKeyArray:
        return _key_of(self.seed)

    @property
    def stack(self) -> tuple[int, ...]:
        """The leading axes of a stack of models."""
        return jnp.shape(self.results[-1])

    def up_to(self, fidelity: int) -> "State":
        return State(
            structures_by_level(self.structure, len(self.results))[fidelity],
            surrogates_by_level(self.surrogate)[fidelity],
            self.dataset[: fidelity + 1],
            self.seed,
            self.results[: fidelity + 1],
        )

    def with_counts(self, counts: tuple[int, ...] | None) -> "State":
        """With None, it is an argument that compiles again only when the storage grows."""
        return self._replace(dataset=self.dataset.replace(known_counts=counts))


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
    xp, words = namespace(jax.random.key_data(read_key(key)))
    words = xp.pad(words, (1, 0))[-2:]
    return xp.stack([words >> 16, words & 0xFFFF]).astype(float)


def _key_of(seed: Float[Array, "2 2"]) -> PRNGKeyArray:
    high, low = lax.stop_gradient(seed).astype(jnp.uint32)
    return jax.random.wrap_key_data(high << 16 | low, impl="threefry2x32")


def fit_state(
    structure: AbstractStructure,
    dataset: Dataset,
    seed: Array,
    previous: AbstractSurrogate | None = None,
) -> State:
    """With a `previous` surrogate, its hyperparameters and the dataset's scales are kept."""
    uncounted = dataset.replace(known_counts=None, box=previous and dataset.box)
    work, effort = (jax.tree.structure(structure), previous is None), fit_effort(dataset)
    most = max(effort, Effort.SOME) if structure.compiles_slowly else Effort.FULL
    with compiling(work, effort, most):
        state = _fit(structure, uncounted, screen_ahead(structure, uncounted), seed, previous)
    return state.with_counts(dataset.known_counts)


def fit_effort(dataset: Dataset) -> Effort:
    """By the pairs of samples. Those of a level above the cheapest may take an ensemble."""
    cheapest, *upper = dataset.capacities
    inputs, outputs = (rows.shape[-1] for rows in dataset.levels[0][:2])
    work = outputs * max(1, inputs / 8) * (cheapest**2 + 16 * sum(rows**2 for rows in upper))
    if max(dataset.capacities) > 256 or work > 1e6:
        return Effort.FULL
    return Effort.SOME if work > 24e3 else Effort.LEAST


@compiled
def _fit(
    structure: AbstractStructure,
    dataset: Dataset,
    screening: Screening | None,
    seed: Array,
    previous: AbstractSurrogate | None,
) -> State:
    for part in nested_structures(structure):
        part.require_extras()
    box = dataset.bounding_box()
    kept = box if dataset.box is None else dataset.box
    dataset = dataset.replace(box=kept)
    is_ahead, screening = screening is not None, screening or screen_levels(structure, dataset)
    levels = screened_samples(structure, dataset, screening, keep_design=not is_ahead)
    surrogate = fit_levels(structure, previous, levels, _key_of(seed))

    results: list[Array] = []
    for level, (_, fault), fitted in zip(
        dataset.levels, screening, surrogates_by_level(surrogate), strict=True
    ):
        failures = {
            Result.OVERFLOW: level.count > level.capacity,
            Result.BAD_DATA: level.faulty.any() | ~(level.weights > 0).any() | _bad_bounds(dataset),
            Result.FLOAT32: box.dtype == jnp.float32 and jnp.any(blurred_in_float32(*kept)),
            Result.OUTGROWN: previous is not None and _outgrown(kept, box),
            Result.UNRESOLVED: fault.unresolved.any(),
            Result.SWINGING: fault.swinging.any(),
            Result.BELOW: bool(results) and results[-1] != Result.SUCCESS.value,
            Result.NOT_FINITE: ~all_finite(fitted.compact()),
        }
        results.append(first_failure(failures))
    return State(structure, surrogate, dataset, seed, tuple(results))


def _bad_bounds(dataset: Dataset) -> Bool[Array, ""]:
    lb, ub = dataset.bounds
    return ~all_finite((lb, ub)) | (lb is not None and ub is not None and jnp.any(lb > ub))


def _outgrown(kept: Float[Array, "2 d"], box: Float[Array, "2 d"]) -> Bool[Array, ""]:
    """Whether an input now varies that was constant, and so ignored, when the scales were set."""
    return ((inverse_ranges(*kept) == 0) & (inverse_ranges(*box) > 0)).any()
