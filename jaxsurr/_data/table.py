"""One level's samples as a model stores them: as given, with spare rows for updates."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._numerics.elementary import epsilon, nonzero
from .._numerics.scaling import extent
from .arrays import Numbers
from .samples import Samples


class Table(NamedTuple):
    x: Float[Array, "capacity d"]
    y: Float[Array, "capacity k"]
    weights: Float[Array, " capacity"]
    filled: Float[Array, ""]
    """How many rows the user has given. More than `capacity` means that some did not fit."""

    @property
    def capacity(self) -> int:
        return self.weights.shape[-1]

    @property
    def usable(self) -> Bool[Array, " capacity"]:
        return (self.weights > 0) & ~faulty_rows(self.x, self.y, self.weights)

    def is_sound(self) -> Bool[Array, ""]:
        faulty = faulty_rows(self.x, self.y, self.weights)
        return ~faulty.any() & (self.weights > 0).any() & (self.filled <= self.capacity)

    @functools.partial(jax.jit, static_argnums=1)
    def resized(self, capacity: int) -> Self:
        def resize(rows: Array) -> Array:
            spare = [(0, max(capacity - self.capacity, 0))] + [(0, 0)] * (rows.ndim - 1)
            return jnp.pad(rows[:capacity], spare)

        return self._replace(x=resize(self.x), y=resize(self.y), weights=resize(self.weights))

    @jax.jit
    def appended(self, new: "Table") -> "Table":
        rows = lax.stop_gradient(self.filled).astype(int) + jnp.arange(new.capacity)
        x, y, weights = (
            old.at[rows].set(added, mode="drop")
            for old, added in zip(self[:3], new[:3], strict=True)
        )
        return Table(x, y, weights, self.filled + new.filled)


def table_of(x: Numbers, y: Numbers, weights: Numbers) -> Table:
    return Table(x, y, weights, np.float64(len(x)))  # pyright: ignore[reportArgumentType]


def bad_weights(weights: Numbers) -> Numbers:
    return ~((weights >= 0) & (weights < np.inf))


def non_finite_rows(values: Numbers, weights: Numbers) -> Numbers:
    return (weights != 0) & ~(abs(values) < np.inf).all(-1)


def faulty_rows(x: Numbers, y: Numbers, weights: Numbers) -> Numbers:
    """Written with operators alone, so that it runs on the host as well as under a trace."""
    return bad_weights(weights) | non_finite_rows(x, weights) | non_finite_rows(y, weights)


def _extents(tables: tuple[Table, ...], field: str) -> tuple[Array, Array]:
    """One row a level."""
    lows, highs = zip(*(extent(getattr(t, field), t.usable) for t in tables), strict=True)
    return jnp.stack(lows), jnp.stack(highs)


def bounding_box(tables: tuple[Table, ...]) -> Float[Array, "2 d"]:
    lows, highs = _extents(tables, "x")
    return jnp.stack([lows.min(0), highs.max(0)])


def to_samples(tables: tuple[Table, ...], box: Float[Array, "2 d"]) -> Samples:
    """The chain of samples for levels listed from the highest fidelity down."""
    lows, highs = _extents(tables, "y")
    size, spread = jnp.maximum(-lows, highs).max(0), (highs - lows).max(0)
    # A range that is mostly rounding measures nothing.
    spread = jnp.where(spread > 0, jnp.maximum(spread, epsilon(size) ** 0.5 * size), nonzero(size))

    def chain(table: Table, *cheaper: Table) -> Samples:
        usable = table.usable
        return Samples(
            x=jnp.where(usable[:, None], table.x, box[:1]),
            y=jnp.where(usable[:, None], table.y, 0),
            weights=jnp.where(usable, table.weights, 0),
            lower=box[0],
            upper=box[1],
            spread=spread,
            cheaper=chain(*cheaper) if cheaper else None,
        )

    return chain(*tables)
