"""The shapes and column names in which a user gave the data, and in which results go back."""

from typing import Any, NamedTuple

import jax
import numpy as np

from .._limits import require_table
from .arrays import Numbers, to_numbers, working_dtype
from .categories import Categories, categories_in, one_hot
from .labels import Names, column_names, is_table, require_aligned
from .space import Space


class Layout(NamedTuple):
    point_shape: tuple[int, ...]
    """`()` or `(d,)`."""
    output_shape: tuple[int, ...]
    """`()` or `(k,)`."""
    input_names: Names
    output_names: Names
    precision: str
    """Of the fit. The arrays cannot tell, since JAX rounds them when its 64-bit mode is off."""
    categories: Categories = ()

    @property
    def width(self) -> int:
        """How many columns a structure sees: one a number, and one a category."""
        return sum(len(labels) or 1 for labels in self.categories) or self.inputs

    @property
    def inputs(self) -> int:
        return self.point_shape[0] if self.point_shape else 1

    @property
    def outputs(self) -> int:
        return self.output_shape[0] if self.output_shape else 1

    def require_precision(self, dtype: np.dtype) -> None:
        """Raises if a model's arrays, now of this type, have been or would be rounded."""
        if self.precision == "float64" and not dtype == working_dtype() == np.float64:
            raise ValueError(
                "This model was fitted in float64, and rounding it to float32 would spoil it. "
                "Use it with JAX's 64-bit mode on, or fit it again with that mode off."
            )

    def read_queries(self, x: Any) -> Numbers:
        """Queries as an array, of any shape, that the caller can no longer change."""
        # These two need no checks, which would take as long as a small prediction.
        if type(x) is np.ndarray and x.dtype == np.float64 and not self.categories:
            return x.copy()
        if isinstance(x, jax.Array) and x.dtype.char in "df" and not self.categories:
            return x
        queries = to_numbers(x, "The query", self.input_names, self.categories)
        one_column = not self.point_shape and is_table(x) and queries.shape[-1] == 1
        return queries[..., 0] if one_column else queries

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The leading axes of queries of this shape."""
        if not self.point_shape or shape == (0,):
            return shape
        if shape[-1:] != self.point_shape:
            hint = (
                " It looks transposed." if shape[:1] == self.point_shape and len(shape) == 2 else ""
            )
            raise ValueError(
                f"The model has {self.inputs} inputs, so a query must have shape "
                f"(..., {self.inputs}), but this one has shape {shape}.{hint}"
            )
        return shape[:-1]

    def read_rows(
        self, x: Any, y: Any, weights: Any, label: str
    ) -> tuple[Numbers, Numbers, Numbers]:
        """One sample or many, as arrays of shapes `(n, width)`, `(n, k)` and `(n,)`."""
        names, given = column_names(x), {"x": x, "y": y, "weights": weights}
        x = to_numbers(x, f"{label}x", self.input_names, self.categories)
        if names and self.input_names and (extra := sorted(set(names) - set(self.input_names))):
            raise ValueError(f"{label}x has columns that are not the model's inputs: {extra}.")
        y = to_numbers(y, f"{label}y", self.output_names)
        shapes = x.shape, y.shape
        x = _as_rows(x, self.inputs, f"{label}x", "inputs", len(y) if y.ndim else 1)
        y = _as_rows(y, self.outputs, f"{label}y", "outputs", len(x))
        _require_same_length(len(x), len(y), *shapes, label)
        require_table(len(x), self.width, self.outputs)
        x = one_hot(x, self.categories)
        if len(x) > 1:  # the index of a lone sample may label its columns
            require_aligned(given, label)
        if weights is None:
            return x, y, np.ones(len(x))
        weights = to_numbers(weights, f"{label}weights")
        if weights.ndim > 1 or weights.size != len(x):
            raise ValueError(
                f"{label}weights must hold one number for each of the {len(x)} samples, "
                f"but has shape {weights.shape}."
            )
        return x, y, weights.reshape(len(x))


def labels(names: Names, count: int, letter: str) -> list[str]:
    """Column names to show, made up if there are none."""
    return list(names or ([letter] if count == 1 else (f"{letter}[{i}]" for i in range(count))))


def layout_of(levels: list[tuple[Any, Any, Any]], space: Space | None = None) -> Layout:
    """Shapes from the first level; names and categories from the space, or the first frames."""
    tables, outputs, _ = map(list, zip(*levels, strict=True))
    names = (space and space.names) or _first_names(tables)
    categories = space.categories if space and space.names else categories_in(tables, names or ())
    x = _shape_of(tables[0], "x", names if categories else None, categories)
    y = _shape_of(outputs[0], "y", None, ())
    for label, shape, width in (("x", x, "d"), ("y", y, "k")):
        if len(shape) not in (1, 2) or 0 in shape[1:]:
            raise ValueError(f"{label} must have shape (n,) or (n, {width}), not {shape}.")
    _require_same_length(x[0], y[0], x, y, "")
    if space and space.names and (categories or column_names(tables[0])):
        x = x[0], len(space.names)

    unnamed = Layout(x[1:], y[1:], None, None, working_dtype().name, categories)
    require_table(x[0], unnamed.width, unnamed.outputs)
    if space and len(space.variables) != unnamed.inputs:
        raise ValueError(f"The space has {len(space.variables)} inputs, but x has shape {x}.")
    return unnamed._replace(
        input_names=_fitting(names, tables[0], unnamed.inputs),
        output_names=_fitting(_first_names(outputs), outputs[0], unnamed.outputs),
    )


def _first_names(tables: list[Any]) -> Names:
    return next(filter(None, map(column_names, tables)), None)


def _fitting(names: Names, first: Any, width: int) -> Names:
    series_name = getattr(first, "name", None)
    if names is None and width == 1 and isinstance(series_name, str) and series_name:
        return (series_name,)
    return names if names and len(names) == width else None


def _shape_of(data: Any, label: str, names: Names, categories: Categories) -> tuple[int, ...]:
    return tuple(
        (data if hasattr(data, "shape") else to_numbers(data, label, names, categories)).shape
    )


def _as_rows(array: Numbers, width: int, label: str, columns: str, expected_rows: int) -> Numbers:
    lone_row = array.shape == (width,)
    lone_column = array.ndim < 2 and (width == 1 or array.size == 0)
    if lone_row or lone_column or array.shape[1:] == (width,):
        return array.reshape(array.size // width, width)
    hint = " It looks transposed." if array.shape == (width, expected_rows) else ""
    raise ValueError(
        f"The model has {width} {columns}, so {label} must have shape (n, {width}), "
        f"but it has shape {array.shape}.{hint}"
    )


def _require_same_length(
    x_rows: int, y_rows: int, x_shape: tuple, y_shape: tuple, label: str
) -> None:
    if x_rows == y_rows:
        return
    hint = ""
    if x_shape[1:] == (y_rows,):
        hint = " x looks transposed: it must have one row a sample."
    elif y_shape[1:] == (x_rows,):
        hint = " y looks transposed: it must have one row a sample."
    raise ValueError(
        f"{label}x and y must have the same length, but x has {x_rows} rows (shape {x_shape}) "
        f"and y has {y_rows} (shape {y_shape}).{hint}"
    )
