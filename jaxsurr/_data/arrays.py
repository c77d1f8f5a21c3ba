"""Turning anything that holds numbers into a floating-point array."""

import datetime
import itertools
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from .labels import Names, column_names, is_labelled_row, positions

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


def to_numbers(data: Any, label: str, names: Names = None) -> Numbers:
    """`data` in floating point, its columns in the order of `names` if it has names of its own.

    Concrete data stays on the host in float64, so that it can be checked without compiling. It is
    always copied: JAX reads an array some time after the call, when the caller may have reused it.
    """
    if hasattr(data, "columns"):
        labels = list(data.columns)
        labels = [labels[place] for place in positions(labels, names, label)]
        columns = [_from_host(data[name], f"Column {name!r} of {label}") for name in labels]
        return np.stack(columns, axis=1) if columns else np.empty((len(data), 0))
    if names and is_labelled_row(data, names):
        data = data.iloc[positions(data.index, names, label)]
    if isinstance(data, list | tuple) and _holds_masks_or_labels(data):
        names = names or column_names(data)
        data = [to_numbers(item, label, names) for item in data]
    if isinstance(data, list | tuple | jax.Array) and is_traced(data):
        traced = jnp.asarray(data)
        _require_real(traced.dtype, label)
        return traced.astype(working_dtype())
    return _from_host(data, label)


def _holds_masks_or_labels(items: list | tuple) -> bool:
    """NumPy would drop them from nested lists."""
    while kinds := set(map(type, items)):
        if any(issubclass(kind, np.ma.MaskedArray) or hasattr(kind, "iloc") for kind in kinds):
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
