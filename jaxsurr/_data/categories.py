"""Inputs that are categories: text for the user, a number in an array, and one column each in a
model."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Float

Categories: TypeAlias = tuple[tuple[str, ...], ...]
"""Each input's labels, with none for a number. It is empty if all the inputs are numbers."""
Spans: TypeAlias = tuple[tuple[int, int], ...]
"""For each categorical input, where its columns start and stop."""


def categories_in(tables: list[Any], names: tuple[str, ...]) -> Categories:
    """Those of the categorical columns of text, in pandas or Polars, in any of these tables."""
    found: dict[str, dict[str, None]] = {name: {} for name in names}
    for table in tables:
        keys = table.keys() if isinstance(table, Mapping) else getattr(table, "columns", ())
        for key in keys:
            found.get(str(key), {}).update(dict.fromkeys(_labels(table[key])))
    return tuple(map(tuple, found.values())) if any(found.values()) else ()


def _labels(column: Any) -> list[str]:
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ not in ("CategoricalDtype", "Categorical", "Enum"):
        return []
    # The list that belongs to a Polars `Categorical` is shared with other columns.
    is_listed = type(dtype).__name__ != "Categorical"
    labels = list(column.dtype.categories) if is_listed else sorted(set(column) - {None})
    return labels if all(isinstance(label, str) for label in labels) else []


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def codes_of(column: Any, labels: tuple[str, ...], what: str) -> Float[np.ndarray, "..."]:
    """Each value's place among `labels`, or NaN if it is missing."""
    values, places = np.asarray(column, dtype=object), {name: i for i, name in enumerate(labels)}
    codes = [np.nan if is_missing(value) else places.get(str(value), -1) for value in values.flat]
    if -1 in codes:
        raise ValueError(
            f"{what} holds the unknown category {values.flat[codes.index(-1)]!r}. The known ones "
            f"are {list(labels)}."
        )
    return np.reshape(np.array(codes, float), values.shape)


def require_codes(x: Float[np.ndarray, "... d"], categories: Categories, label: str) -> None:
    for column, labels in enumerate(categories):
        codes = x[..., column]
        if labels and (wrong := ~np.isin(codes, range(len(labels))) & ~np.isnan(codes)).any():
            raise ValueError(
                f"{label} holds the unknown category {codes[wrong].flat[0]:g} in column {column}. "
                f"In an array of numbers, the known ones are {dict(enumerate(labels))}."
            )


def spans_of(categories: Categories) -> Spans:
    stops = np.cumsum([len(labels) or 1 for labels in categories], dtype=int).tolist()
    return tuple(
        (n - len(labels), n) for n, labels in zip(stops, categories, strict=True) if labels
    )


def one_hot(x: Any, categories: Categories) -> Any:
    """From points `(..., d)` to a model's columns. A code that is no category's gives NaN."""
    if not categories:
        return x
    xp = jnp if isinstance(x, Tracer) else np
    columns = xp.split(xp.asarray(x), len(categories), axis=-1)

    def spread(codes: Any, count: int) -> Any:
        matches = codes == np.arange(count).reshape(*[1] * (x.ndim - 1), count)
        return xp.where(matches.any(-1, keepdims=True), matches, np.nan).astype(x.dtype)

    pairs = zip(columns, categories, strict=True)
    return xp.concatenate([spread(c, len(labels)) if labels else c for c, labels in pairs], -1)


def from_one_hot(columns: Any, categories: Categories) -> Any:
    if not categories:
        return columns
    xp = jnp if isinstance(columns, Tracer) else np
    stops = np.cumsum([len(labels) or 1 for labels in categories])
    pairs = zip(xp.split(xp.asarray(columns), stops[:-1], axis=-1), categories, strict=True)
    return xp.stack(
        [c @ np.arange(len(labels)) if labels else c[..., 0] for c, labels in pairs], -1
    )
