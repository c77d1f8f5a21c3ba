"""One input of a design space: a continuous range, integers, ordered values or categories."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

Column = Float[np.ndarray, " n"]


class Variable(NamedTuple):
    """Its methods take numbers, in which a category is its place in the list."""

    lower: float
    upper: float
    values: Sequence[Any] = ()
    """A rising range or tuple, or the labels of categories. It is empty if continuous."""

    @classmethod
    def read(cls, name: str, given: Any) -> Self:
        if isinstance(given, np.ndarray) and given.ndim == 1:
            given = given.tolist()
        if isinstance(given, range | list) and len(given) == 0:
            raise ValueError(f"The space is empty: {name!r} has no values.")
        if isinstance(given, range):
            given = given if given.step > 0 else given[::-1]
            return cls(given[0], given[-1], given)
        if isinstance(given, list) and all(isinstance(value, str) for value in given):
            labels = tuple(dict.fromkeys(map(str, given)))
            return cls(0, len(labels) - 1, labels)
        is_listed = isinstance(given, list) or (isinstance(given, tuple) and len(given) == 2)
        if not is_listed or not all(isinstance(value, numbers.Real) for value in given):
            raise TypeError(
                f"{name!r} must be a tuple (lower, upper), a range, a list of numbers or a list "
                f"of text, but is {given!r}."
            )
        if not np.isfinite(given).all():
            raise ValueError(f"{name!r} must be finite, but is {given}.")
        if isinstance(given, list):
            values = tuple(np.unique(given).tolist())
            return cls(values[0], values[-1], values)
        if given[0] > given[1]:
            raise ValueError(f"The space is empty: {name!r} runs from {given[0]} to {given[1]}.")
        return cls(float(given[0]), float(given[1]))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.values) if self.values and isinstance(self.values[0], str) else ()

    @property
    def count(self) -> float:  # pyright: ignore[reportIncompatibleMethodOverride]
        """How many values it can take."""
        return len(self.values) or (1 if self.lower == self.upper else np.inf)

    def at(self, places: Column) -> Column:
        """The values at these places in its list, or at its ends."""
        places = np.clip(places, 0, max(len(self.values) - 1, 0))
        if self.labels or not self.values or isinstance(self.values, range):
            return self.lower + places * getattr(self.values, "step", 1.0)
        return np.array(self.values, float)[places.astype(int)]

    def places(self, x: Column) -> Column:
        """Of the nearest values."""
        if self.labels or isinstance(self.values, range):
            return np.rint((x - self.lower) / getattr(self.values, "step", 1))
        return np.rint(np.interp(x, self.values, range(len(self.values))))

    def nearest(self, x: Column) -> Column:
        return self.at(self.places(x)) if self.values else x.clip(self.lower, self.upper)

    def from_unit(self, unit: Column) -> Column:
        """Each value gets an equal share of the interval from 0 to 1."""
        if self.values:
            return self.at(np.floor(unit * len(self.values)))
        # Unlike lower + unit * (upper - lower), this gives both bounds exactly.
        return self.nearest((1 - unit) * self.lower + unit * self.upper)

    def shown(self, x: Column) -> np.ndarray:
        """In the type that the user gave."""
        if self.labels:
            return np.array(self.labels)[x.astype(int)]
        return x.astype(type(self.values[0]) if self.values else float)

    def given(self) -> Any:
        """What `read` takes."""
        if isinstance(self.values, range):
            return self.values
        return list(self.values) or (self.lower, self.upper)
