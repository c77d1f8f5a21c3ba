"""Turning anything that holds numbers into a floating-point array."""

import datetime
import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from .categories import Categories, codes_of, require_codes
from .labels import Names, column_names, is_labelled_row, is_table, positions

Numbers: TypeAlias = np.ndarray | jax.Array

_KINDS = {"c": "complex numbers", "M": "dates", "m": "durations"} | dict.fromkeys("SUT", "text")
_TYPES = {
    (str, bytes): "text",
    (datetime.date, datetime.time, np.datetime64): "dates",
    (datetime.timedelta, np.timedelta64): "durations",
    (complex, np.complexfloating): "complex numbers",
}


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def namespace(tree: Any) -> tuple[Any, Any]:
    """NumPy and the arrays on the host, where that is possible; otherwise `jax.numpy` and them.

    An eager JAX operation would compile for each new shape.
    """
    leaves = jax.tree.leaves(tree)
    if is_traced(leaves) or not all(getattr(a, "is_fully_addressable", True) for a in leaves):
        return jnp, tree
    return np, jax.tree.map(np.asarray, tree)


def working_dtype() -> np.dtype:
    """float64, unless JAX's 64-bit mode is off."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def to_numbers(data: Any, label: str, names: Names = None, categories: Categories = ()) -> Numbers:
    """`data` in floating point, its columns in the order of `names` if it has names of its own.

    Concrete data stays on the host in float64, so that it can be checked without compiling. It is
    always copied: JAX reads an array some time after the call, when the caller may have reused it.
    """
    if is_table(data):
        return _from_columns(data, label, names, categories)
    if names and is_labelled_row(data, names):
        data = data.iloc[positions(data.index, names, label)]
    if isinstance(data, list | tuple) and _holds_masks_or_labels(data):
        names = names or column_names(data)
        data = [to_numbers(item, label, names, categories) for item in data]
    if names and categories and not is_traced(data):
        return _from_rows(data, label, names, categories)
    if isinstance(data, list | tuple | jax.Array) and is_traced(data):
        traced = jnp.asarray(data)
        _require_real(traced.dtype, label)
        return traced.astype(working_dtype())
    return _from_host(data, label)


def _from_columns(table: Any, label: str, names: Names, categories: Categories) -> Numbers:
    """In a dict, a lone value serves every row."""
    keys = list(table if isinstance(table, Mapping) else table.columns)
    keys, columns = [keys[place] for place in positions(keys, names, label)], []
    for key, labels in zip(keys, categories or [()] * len(keys), strict=True):
        column, what = table[key], f"Column {key!r} of {label}"
        is_text = labels and not is_traced(column)
        columns.append(codes_of(column, labels, what) if is_text else to_numbers(column, what))
    if len({column.shape for column in columns} - {()}) > 1:
        shapes = {key: column.shape for key, column in zip(keys, columns, strict=True)}
        raise ValueError(f"The columns of {label} must be equally long, but have shapes {shapes}.")
    xp: Any = jnp if is_traced(columns) else np
    return xp.stack(xp.broadcast_arrays(*columns), -1) if columns else np.empty((len(table), 0))


def _from_rows(rows: Any, label: str, names: tuple[str, ...], categories: Categories) -> Numbers:
    """Their categories are text, or else everything is a number."""
    array = np.asanyarray(rows, dtype=getattr(rows, "dtype", object))
    if len(names) == 1 and array.shape[-1:] != (1,):
        array = array[..., None]
    if array.shape[-1:] != (len(names),):
        return np.zeros(array.shape)  # the caller says which shape it needs
    if array.dtype.kind in "OSU" and any(isinstance(value, str) for value in array.flat):
        columns = dict(zip(names, np.moveaxis(array, -1, 0), strict=True))
        return _from_columns(columns, label, names, categories)
    numbers = _from_host(array, label)
    require_codes(numbers, categories, label)
    return numbers


def _holds_masks_or_labels(items: list | tuple) -> bool:
    """NumPy would drop them from nested lists."""
    while kinds := set(map(type, items)):
        if any(
            issubclass(kind, np.ma.MaskedArray | Mapping) or hasattr(kind, "iloc") for kind in kinds
        ):
            return True
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            break
        items = [*itertools.chain(*(item for item in items if isinstance(item, list | tuple)))]
    return False


def _require_real(dtype: np.dtype, label: str) -> None:
    if dtype.kind in _KINDS:
        raise TypeError(f"{label} holds {_KINDS[dtype.kind]}. Convert it to real numbers.")


def _from_host(data: Any, label: str) -> np.ndarray:
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"{label} is ragged: its rows must all have the same length.") from error
    if array.dtype.kind in "SU" and array.ndim == 2:
        array = np.asarray(data, dtype=object)  # to find the column that made it all text
    if array.dtype == object:
        array = np.where(np.ma.getmaskarray(array), np.nan, array)
        values = [_from_object(value, label, index) for index, value in np.ndenumerate(array)]
        return np.reshape(np.array(values, dtype=float), array.shape)
    _require_real(array.dtype, label)
    return np.asarray(np.ma.filled(array.astype(float), np.nan))


def _from_object(value: Any, label: str, index: tuple[int, ...]) -> float:
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    kind = next((kind for types, kind in _TYPES.items() if isinstance(value, types)), None)
    if kind is None and hasattr(value, "__float__"):
        return float(value)
    place = ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False))
    raise TypeError(
        f"{label} holds {kind or 'a ' + type(value).__name__} ({place or 'value'}: {value!r:.60}). "
        "Convert it to real numbers."
    )
