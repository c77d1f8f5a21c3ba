"""A model's samples as they were given: their rows, count, padding, growth and box."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._numerics.elementary import epsilon, nonzero
from .._numerics.scaling import extent
from .arrays import Numbers, is_traced, namespace
from .categories import Spans
from .samples import Samples

Bounds = tuple[Float[Array, " d"] | None, Float[Array, " d"] | None]

_SMALL_CAPACITIES = (16, 32, 48, 80, 128, 208)
_MOST_PADDED = 1_024
"""Beyond this, spare rows could cost a fit more than compiling it does."""


def round_up(count: int, steps: int) -> int:
    """To the next of that many sizes, a power of two, in each doubling."""
    unit = max(1, (1 << (count - 1).bit_length()) // (2 * steps))
    return -(-count // unit) * unit


def capacity_for(rows: int) -> int:
    """One of a short ladder of sizes, so that another number of samples seldom compiles."""
    larger = round_up(rows, 16 if rows > 512 else 8) if rows <= _MOST_PADDED else rows
    return next((capacity for capacity in _SMALL_CAPACITIES if capacity >= rows), larger)


def grown_capacity(rows: int) -> int:
    """The same with room to spare, for a model that is being updated."""
    return capacity_for(rows + max(min(rows, 96), rows // 8))


def doubled_capacity(rows: int, least: int) -> int:
    """For a search, which compiles much, and whose storage is known to keep growing."""
    return max(least, 1 << (rows - 1).bit_length())


class Level(NamedTuple):
    """The rows of one fidelity. Those past `count` are spare, and have weight 0."""

    x: Float[Array, "capacity d"]
    y: Float[Array, "capacity k"]
    weights: Float[Array, " capacity"]
    count: Float[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    """How many rows the user has given. More than `capacity` means that some did not fit."""

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any) -> Self:
        count: Any = np.float64(len(x))
        return cls(x, y, weights, count)

    @property
    def capacity(self) -> int:
        return self.weights.shape[-1]

    @property
    def faulty(self) -> Bool[Array, " capacity"]:
        return ((self.weights != 0) & ~self.usable) | non_finite_rows(self.y, self.weights)

    @property
    def usable(self) -> Bool[Array, " capacity"]:
        """It ignores `y`, so that under `vmap` many outputs share all that follows from `x`."""
        return (self.weights > 0) & ~(
            bad_weights(self.weights) | non_finite_rows(self.x, self.weights)
        )

    @property
    def finite_y(self) -> Float[Array, "capacity k"]:
        return jnp.where(self.usable[:, None] & jnp.isfinite(self.y), self.y, 0)

    def resized(self, capacity: int) -> "Level":
        def resize(rows: Any) -> Any:
            xp, rows = (np, rows) if isinstance(rows, np.ndarray) else namespace(rows)
            spare = np.zeros((max(capacity - len(rows), 0), *rows.shape[1:]), rows.dtype)
            return xp.concatenate([rows[:capacity], spare])

        if capacity == self.capacity:
            return self
        return Level(resize(self.x), resize(self.y), resize(self.weights), self.count)

    def appended(self, new: "Level") -> "Level":
        xp, (self, new) = namespace((self, new))
        start = self.count if xp is np else lax.stop_gradient(self.count)
        source = xp.arange(self.capacity) - xp.asarray(start).astype(int)
        is_new = (source >= 0) & (source < new.capacity)
        x, y, weights = (
            xp.where(
                is_new.reshape(-1, *[1] * (old.ndim - 1)),
                xp.take(added, source, 0, mode="clip"),
                old,
            )
            for old, added in zip(self[:3], new[:3], strict=True)
        )
        return Level(x, y, weights, self.count + new.count)


# These use operators alone, so that they run on the host as well as under a trace.
def bad_weights(weights: Numbers) -> Numbers:
    return ~((weights >= 0) & (weights < np.inf))


def non_finite_rows(values: Numbers, weights: Numbers) -> Numbers:
    return (weights != 0) & ~(abs(values) < np.inf).all(-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dataset:
    levels: tuple[Level, ...]
    """Cheapest first."""
    bounds: Bounds
    """`lb` and `ub`, where the user gave them."""
    box: Float[Array, "2 d"] | None = None
    """The inputs' ranges when the default scales were set."""
    known_counts: tuple[int, ...] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )
    """The levels' counts, as a trace needs them. None where they may change without compiling:
    inside the verbs' programs, and after `reserve`."""
    categories: Spans = dataclasses.field(default=(), metadata={"static": True})

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def counts(self) -> tuple[int, ...]:
        if self.known_counts is not None:
            return self.known_counts
        counts = [level.count for level in self.levels]
        if is_traced(counts) or any(np.ptp(np.asarray(count)) for count in counts):
            raise ValueError(
                "After `reserve`, a model's rows are known only outside transformations, and "
                "only if every model in a stack has as many."
            )
        return tuple(min(int(np.asarray(t.count).max()), t.capacity) for t in self.levels)

    @property
    def capacities(self) -> tuple[int, ...]:
        return tuple(level.capacity for level in self.levels)

    def resized(self, capacities: tuple[int, ...]) -> Self:
        return self.replace(levels=tuple(map(Level.resized, self.levels, capacities)))

    def appended(self, fidelity: int, new: Level, capacity: int) -> Self:
        levels, counts = list(self.levels), list(self.known_counts or ())
        levels[fidelity] = levels[fidelity].resized(capacity).appended(new)
        if counts:
            counts[fidelity] += new.capacity
        return self.replace(levels=tuple(levels), known_counts=tuple(counts) or None)

    def __getitem__(self, levels: slice) -> Self:
        counts = self.known_counts and self.known_counts[levels]
        return self.replace(levels=self.levels[levels], known_counts=counts)

    def rows(self, field: str) -> Array:
        """All that were given, the highest fidelity first. It serves a stack too."""
        xp, arrays = namespace([getattr(level, field) for level in self.levels])
        stack = (slice(None),) * np.ndim(self.levels[0].count)
        parts = [rows[(*stack, slice(n))] for rows, n in zip(arrays, self.counts, strict=True)]
        return xp.concatenate(parts[::-1], len(stack))

    def domain(self) -> tuple[Float[Array, "*stack d"], Float[Array, "*stack d"]]:
        """The bounds that were given, or else the samples'."""
        xp, (levels, (lb, ub)) = namespace((self.levels, self.bounds))
        x = xp.concatenate([level.x for level in levels], -2)
        usable = xp.concatenate([level.usable for level in levels], -1)[..., None]
        least, most = xp.where(usable, x, np.inf).min(-2), xp.where(usable, x, -np.inf).max(-2)
        least = least if ub is None else xp.minimum(least, ub)
        most = most if lb is None else xp.maximum(most, lb)
        return least if lb is None else lb, most if ub is None else ub

    def _extents(self, field: str) -> tuple[Array, Array]:
        """One row a level."""
        lows, highs = zip(*(extent(getattr(t, field), t.usable) for t in self.levels), strict=True)
        return jnp.stack(lows), jnp.stack(highs)

    def bounding_box(self) -> Float[Array, "2 d"]:
        lows, highs = self._extents("x")
        return jnp.stack([lows.min(0), highs.max(0)])

    def spread(self) -> Float[Array, " k"]:
        lows, highs = self._extents("finite_y")
        size, spread = jnp.maximum(-lows, highs).max(0), (highs - lows).max(0)
        # A range that is mostly rounding measures nothing.
        return jnp.where(
            spread > 0, jnp.maximum(spread, epsilon(size) ** 0.5 * size), nonzero(size)
        )

    def samples(self) -> tuple[Samples, ...]:
        box, spread = self.bounding_box() if self.box is None else self.box, self.spread()

        def of(level: Level) -> Samples:
            x = jnp.where(level.usable[:, None], level.x, box[:1])
            weights = jnp.where(level.usable, level.weights, 0)
            return Samples(
                x, level.finite_y, weights, box[0], box[1], spread, None, self.categories
            )

        return tuple(map(of, self.levels))
