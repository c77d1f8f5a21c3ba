"""The box that a search stays in, and its map to the unit cube."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._api.model import AbstractModel
from .._data.arrays import Numbers, to_numbers
from .._data.checks import require_ordered
from .._data.labels import shared_names
from .._limits import MAX_INPUTS, require_at_most


class Domain(NamedTuple):
    """Bounds shaped like one point: `()` for a scalar input, otherwise `(d,)`.

    Searches work in the unit cube, so their results do not depend on the inputs' units.
    The methods serve NumPy arrays and traced ones alike.
    """

    lb: Numbers
    ub: Numbers

    @classmethod
    def read(cls, lb: Any, ub: Any) -> Self:
        """The domain of a user's bounds, one of which may be a number that serves every input."""
        names = shared_names(lb, ub)
        lb, ub = to_numbers(lb, "`lb`", names), to_numbers(ub, "`ub`", names)
        shapes = {lb.shape, ub.shape} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
            raise ValueError(
                "`lb` and `ub` must each hold one number an input, but have shapes "
                f"{lb.shape} and {ub.shape}."
            )
        lb, ub = np.array(np.broadcast_arrays(lb, ub))
        require_at_most(MAX_INPUTS, lb.size, "inputs")
        if not np.isfinite([lb, ub]).all():
            raise ValueError(f"`lb` and `ub` must be finite, but are {lb} and {ub}.")
        require_ordered(lb.ravel(), ub.ravel())
        return cls(lb, ub)

    @classmethod
    def of(cls, model: AbstractModel) -> Self:
        return cls(model.lb, model.ub)

    @property
    def inputs(self) -> int:
        return self.lb.size

    def from_unit(self, unit: Any) -> Any:
        """Points `(..., d)` of the unit cube in the user's units."""
        lb, ub = self._bounds_like(unit)
        # Unlike lb + unit * (ub - lb), this gives both bounds exactly.
        return (1 - unit) * lb + unit * ub

    def to_unit(self, x: Any) -> Any:
        lb, ub = self._bounds_like(x)
        return (x - lb) / (ub - lb + (ub == lb))

    def points(self, unit: Any) -> Any:
        """`from_unit` for results: never rounded out of bounds, and in the user's shape."""
        x = self.from_unit(unit).clip(*self._bounds_like(unit))
        return x.reshape(unit.shape[:-1] + self.lb.shape)

    def _bounds_like(self, points: Numbers) -> tuple[Numbers, Numbers]:
        shape = (1,) * (points.ndim - 1) + (self.inputs,)
        return self.lb.reshape(shape), self.ub.reshape(shape)
