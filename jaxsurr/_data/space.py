"""`Space`: the points that a design may take."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from .._limits import MAX_INPUTS, require_at_most, require_table
from .._numerics.neighbours import kd_tree
from .arrays import to_numbers
from .categories import Categories, categories_in
from .labels import Names, column_names, shared_names
from .variables import Variable

Points = Float[np.ndarray, "n d"]

_MOST_LISTED = 10_000
"""A space with so few combinations is searched as a list."""
_ROUNDING = 1e-9


class Space:
    """Named inputs of mixed kinds, or a finite list of candidates. It stands in for `lb` and `ub`.

    Args:
        variables: For each name, a tuple `(lower, upper)` for a continuous range, a `range` of
            integers, a list of ordered numbers, or a list of text for categories.
        constraints: A function of one point, or a list of them, in plain Python. Each gives one
            number or several, and holds where they are <= 0.
        equalities: The same, but linear, and they hold where they are 0.
        candidates: In place of `variables`, an array or a frame with one row a point.

    >>> space = Space({"plies": range(2, 9), "span": (3, 9)}, constraints=lambda x: x["span"] - 5)
    >>> {"plies": 4, "span": 3.5} in space, {"plies": 4, "span": 6} in space
    (True, False)
    """

    names: Names
    variables: tuple[Variable, ...]
    candidates: Points | None = None
    point_shape: tuple[int, ...]
    """Of a point that is an array."""

    def __init__(
        self,
        variables: Mapping[str, Any] | None = None,
        constraints: Any = None,
        equalities: Any = None,
        *,
        candidates: Any = None,
    ):
        if (variables is None) == (candidates is None):
            raise TypeError("A space needs either its variables, as a dict, or `candidates=`.")
        self._constraints = _functions(constraints, "constraints")
        self._equalities = _functions(equalities, "equalities")
        if candidates is not None:
            self._read_candidates(candidates)
        elif isinstance(variables, Mapping) and all(isinstance(name, str) for name in variables):
            self.names, self.point_shape = tuple(variables), (len(variables),)
            self.variables = tuple(Variable.read(*each) for each in variables.items())
        else:
            raise TypeError(f"`variables` must be a dict with text for keys, not {variables!r}.")
        if not self.variables:
            raise ValueError("The space is empty: it has no inputs.")
        require_at_most(MAX_INPUTS, sum(len(v.labels) or 1 for v in self.variables), "inputs")
        self.plane = self._read_plane()
        """`(A, b)`: the equalities hold where `A @ to_unit(x) == b`."""
        if self.is_constrained and self.listed is not None and len(self.listed) == 0:
            raise ValueError("The space is empty: no point meets its constraints and equalities.")

    @classmethod
    def box(cls, lb: Any, ub: Any) -> Self:
        """Continuous inputs with no names. One bound may be a number that serves every input."""
        names = shared_names(lb, ub)
        lb, ub = to_numbers(lb, "`lb`", names), to_numbers(ub, "`ub`", names)
        shapes = {lb.shape, ub.shape} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
            raise ValueError(
                "`lb` and `ub` must each hold one number an input, but have shapes "
                f"{lb.shape} and {ub.shape}."
            )
        lb, ub = np.broadcast_arrays(lb, ub)
        if not np.isfinite([lb, ub]).all():
            raise ValueError(f"`lb` and `ub` must be finite, but are {lb} and {ub}.")
        if (lb > ub).any():
            raise ValueError(f"`lb` must not exceed `ub`, but lb = {lb} and ub = {ub}.")
        space = cls({str(i): ends for i, ends in enumerate(zip(lb.flat, ub.flat, strict=True))})
        space.names, space.point_shape = None, lb.shape
        return space

    def _read_candidates(self, table: Any) -> None:
        self.names = column_names(table)
        categories = categories_in([table], self.names or ())
        rows = np.asarray(to_numbers(table, "`candidates`", self.names, categories))
        if rows.size == 0:
            raise ValueError("The space is empty: `candidates` has no rows.")
        if rows.ndim not in (1, 2):
            raise ValueError(f"`candidates` must have shape (n,) or (n, d), not {rows.shape}.")
        self.point_shape, rows = rows.shape[1:], rows.reshape(len(rows), -1)
        require_table(*rows.shape, 0)
        for row in np.flatnonzero(~np.isfinite(rows).all(1)):
            raise ValueError(f"`candidates` holds NaN or infinity in row {row} (counting from 0).")
        self.candidates = distinct(rows)
        columns = zip(rows.T, categories or [()] * rows.shape[1], strict=True)
        self.variables = tuple(
            Variable.read("", list(labels) or (x.min(), x.max())) for x, labels in columns
        )

    def _read_plane(self) -> tuple[Points, Float[np.ndarray, " n"]]:
        count = len(self.variables)
        if not self._equalities:
            return np.zeros((0, count)), np.zeros(0)
        unit = np.vstack(
            [np.zeros(count), np.eye(count), np.random.default_rng(0).random((9, count))]
        )
        x = self.from_unit(unit)
        values = self._call(self._equalities, x)
        slopes = (values[1 : count + 1] - values[:1]).T * [not v.labels for v in self.variables]
        misses = np.abs(self.to_unit(x) @ slopes.T + values[:1] - values)
        sizes = np.abs(slopes).max(1) + ~slopes.any(1)
        if not (misses <= 1e-7 * (sizes + np.abs(values[0]))).all():
            raise ValueError(
                "`equalities` must be linear in the numeric inputs, and the same for every "
                "category. Give any other as a narrow band in `constraints`."
            )
        return slopes / sizes[:, None], -values[0] / sizes

    @property
    def lb(self) -> Float[np.ndarray, " d"]:
        return np.array([variable.lower for variable in self.variables], float)

    @property
    def ub(self) -> Float[np.ndarray, " d"]:
        return np.array([variable.upper for variable in self.variables], float)

    @functools.cached_property
    def widths(self) -> Float[np.ndarray, " d"]:
        """Never 0."""
        return np.where(self.ub > self.lb, self.ub - self.lb, np.abs(self.lb) + (self.lb == 0))

    @functools.cached_property
    def categories(self) -> Categories:
        labels = tuple(variable.labels for variable in self.variables)
        return labels if any(labels) else ()

    @functools.cached_property
    def continuous(self) -> Bool[np.ndarray, " d"]:
        return np.array([v.count == np.inf and self.candidates is None for v in self.variables])

    @property
    def freedoms(self) -> int:
        """How many numbers a point is free to choose: at least 1."""
        each = [len(v.labels) - 1 if v.labels else v.lower < v.upper for v in self.variables]
        return int(max(sum(each) - len(self.plane[1]), 1))

    @property
    def is_constrained(self) -> bool:
        return bool(self._constraints or self._equalities)

    @functools.cached_property
    def listed(self) -> Points | None:
        """All its points, if they are candidates or few."""
        rows, counts = self.candidates, [variable.count for variable in self.variables]
        if rows is None and math.prod(counts) <= _MOST_LISTED:
            places = np.arange(math.prod(counts))[:, None] // np.cumprod([1, *counts[:-1]])
            rows = self.from_unit((places % counts + 0.5) / counts)
        return None if rows is None else rows[self.excess(rows) <= 0]

    def from_unit(self, unit: Points) -> Points:
        return self._by_variable(Variable.from_unit, unit)

    def to_unit(self, x: Points) -> Points:
        return (x - self.lb) / self.widths

    def features(self, x: Points) -> Points:
        """In which to measure distances: any two categories are a width apart."""
        columns = zip(self.variables, x.T, self.to_unit(x).T, strict=True)
        return np.column_stack(
            [
                (c[:, None] == range(len(v.labels))) / 2**0.5 if v.labels else u
                for v, c, u in columns
            ]
        )

    def nearest(self, x: Points) -> Points:
        """With each input at the nearest value that it can take."""
        return self._by_variable(Variable.nearest, x)

    def _by_variable(self, method: Callable, x: Points) -> Points:
        return np.column_stack([method(*each) for each in zip(self.variables, x.T, strict=True)])

    def constraint_values(self, x: Points) -> Float[np.ndarray, "n c"]:
        return self._call(self._constraints, x)

    def _call(self, functions: list[Callable], x: Points) -> Float[np.ndarray, "n c"]:
        if not functions or len(x) == 0:
            return np.zeros((len(x), 0))
        points = self.each(x)
        results = [np.array([function(point) for point in points]) for function in functions]
        if any(values.dtype.kind not in "fiu" for values in results):
            raise TypeError(
                "A space's `constraints` and `equalities` must return numbers: write "
                'x["a"] - x["b"] for x["a"] <= x["b"].'
            )
        return np.hstack([values.reshape(len(x), -1) for values in results], dtype=float)

    def excess(self, x: Points, rounding: float = _ROUNDING) -> Float[np.ndarray, " n"]:
        """By how much the worst constraint or equality fails, or 0."""
        slopes, targets = self.plane
        misses = np.abs(self.to_unit(x) @ slopes.T - targets) - rounding
        worst = np.hstack([misses, self.constraint_values(x)]).max(1, initial=0)
        return np.where(np.isnan(worst), np.inf, worst)

    def faults(self, x: Points) -> list[str]:
        """For each of the user's points, why it is outside, or nothing. It may be rounded."""
        faults, nearest = np.full(len(x), "", object), self.nearest(np.nan_to_num(x))
        is_off = ~(
            np.abs(x - nearest) <= 1e-6 * np.minimum(self.widths, np.abs(x) + self.widths / 1e3)
        )
        for row, column in np.argwhere(is_off):
            name = repr(self.names[column]) if self.names else f"input {column}"
            faults[row] = f"{name} is {x[row, column]:g}, outside {self.variables[column].given()}"
        rows = np.flatnonzero(~is_off.any(1))
        faults[rows[self.excess(nearest[rows], 1e-6) > 0]] = "it breaks a constraint or an equality"
        if self.candidates is not None and len(rows):
            gaps = self._tree.query(self.to_unit(x[rows]), distance_upper_bound=1e-6)[0]
            faults[rows[np.isinf(gaps)]] = "it is none of the candidates"
        return faults.tolist()

    @functools.cached_property
    def _tree(self) -> Any:
        assert self.candidates is not None
        return kd_tree(self.to_unit(self.candidates))

    def __contains__(self, point: Any) -> bool:
        return not any(self.faults(self.read(point, "The point")))

    def read(self, points: Any, label: str) -> Points:
        """One or more points as the user holds them, as rows of numbers."""
        x = np.asarray(to_numbers(points, label, self.names, self.categories))
        if x.size and len(self.variables) > 1 and x.shape[-1:] != (len(self.variables),):
            raise ValueError(
                f"The space has {len(self.variables)} inputs, but {label} has shape {x.shape}."
            )
        return x.reshape(-1, len(self.variables))

    def shown(self, x: Points) -> Any:
        """Several points as the user gets them: a dict of columns, or else an array."""
        columns = [v.shown(column) for v, column in zip(self.variables, x.T, strict=True)]
        if self.names and self.candidates is None:
            return dict(zip(self.names, columns, strict=True))
        kind = object if self.categories else float
        return np.stack([c.astype(kind) for c in columns], 1).reshape(len(x), *self.point_shape)

    def each(self, x: Points) -> list[Any]:
        """The same, one by one."""
        shown = self.shown(x)
        if not isinstance(shown, dict):
            return list(shown)
        rows = zip(*(column.tolist() for column in shown.values()), strict=True)
        return [dict(zip(shown, row, strict=True)) for row in rows]

    def __repr__(self) -> str:
        if self.candidates is not None:
            return f"Space(candidates of shape {self.candidates.shape})"
        names = self.names or range(len(self.variables))
        variables = {name: v.given() for name, v in zip(names, self.variables, strict=True)}
        further = ", constraints=..." * bool(self._constraints)
        return f"Space({variables}{further}{', equalities=...' * bool(self._equalities)})"


def read_space(space: Any, lb: Any, ub: Any) -> Space:
    """From whichever of `space` and the bounds was given."""
    if space is None and (lb is None or ub is None):
        raise TypeError("Give both `lb` and `ub`, or `space=`.")
    if space is None:
        return Space.box(lb, ub)
    if lb is not None or ub is not None:
        raise TypeError("`space=` stands in for `lb` and `ub`, so give one or the other.")
    if not isinstance(space, Space):
        raise TypeError(f"`space` must be a jaxsurr.Space, not a {type(space).__name__}.")
    return space


def distinct(x: Points) -> Points:
    """The first of each row, in order."""
    return x[np.sort(np.unique(x, axis=0, return_index=True)[1])]


def _functions(given: Any, name: str) -> list[Callable]:
    functions = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(map(callable, functions)):
        raise TypeError(f"`{name}` must be a function of one point, or a list of them.")
    return functions
