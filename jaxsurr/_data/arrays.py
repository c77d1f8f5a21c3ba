"""Turning anything that holds numbers into a floating-point array."""

import datetime
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

Numbers: TypeAlias = np.ndarray | jax.Array
Names: TypeAlias = tuple[str, ...] | None

_KINDS = {"c": "complex numbers", "M": "dates", "m": "durations"} | dict.fromkeys("SUT", "text")
_TYPES = {
    (str, bytes): "text",
    (datetime.date, datetime.time, np.datetime64): "dates",
    (datetime.timedelta, np.timedelta64): "durations",
    (complex, np.complexfloating): "complex numbers",
}


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def working_dtype() -> np.dtype:
    """float64, unless JAX's 64-bit mode is off."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def column_names(data: Any) -> Names:
    """The names of a pandas or Polars frame's columns."""
    return tuple(map(str, data.columns)) if hasattr(data, "columns") else None


def to_numbers(data: Any, label: str, names: Names = None) -> Numbers:
    """`data` in floating point, its columns in the order of `names` if it has names of its own.

    Concrete data stays on the host in float64, so that it can be checked without compiling.
    """
    if hasattr(data, "columns"):
        labels = _select(list(data.columns), names, label)
        columns = [_from_host(data[name], f"Column {name!r} of {label}") for name in labels]
        return np.stack(columns, axis=1) if columns else np.empty((len(data), 0))
    if names and _is_labelled_row(data, names):
        data = data[_select(list(data.index), names, label)]
    if isinstance(data, list | tuple | jax.Array) and is_traced(data):
        traced = jnp.asarray(data)
        _require_real(traced.dtype, label)
        return traced.astype(working_dtype())
    return _from_host(data, label)


def _is_labelled_row(data: Any, names: tuple[str, ...]) -> bool:
    """Whether `data` is one row of a pandas frame, as `frame.iloc[0]` gives."""
    if not hasattr(data, "iloc") or len(data) == 0:
        return False
    could_be_column = len(names) == 1 and names[0] not in data.index
    return not could_be_column and all(isinstance(name, str) for name in data.index)


def _select(labels: list[Any], names: Names, label: str) -> list[Any]:
    texts = list(map(str, labels))
    for name in names or texts:
        if name not in texts:
            raise ValueError(f"{label} lacks the column {name!r}; it has {texts}.")
        if texts.count(name) > 1:
            raise ValueError(f"{label} has more than one column {name!r}. Rename one.")
    return [labels[texts.index(name)] for name in names or texts]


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
        values = [_from_object(value, label, index) for index, value in np.ndenumerate(array)]
        return np.reshape(np.array(values, dtype=float), array.shape)
    _require_real(array.dtype, label)
    return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))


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
