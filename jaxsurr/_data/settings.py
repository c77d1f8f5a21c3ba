"""Converting and checking the settings of structures."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.elementary import nan_unless
from .arrays import is_traced, to_numbers
from .labels import has_labels, index_names, with_labels


def optional_numbers(value: Any) -> Any:
    """A setting as a floating-point leaf. One number stays hashable, and so does its structure."""
    if value is None:
        return None
    numbers = to_numbers(value, "A structure's setting")
    if isinstance(numbers, np.ndarray):
        numbers.flags.writeable = False
        labels = tuple(map(str, value.keys())) if has_labels(value) else None
        return with_labels(numbers, labels) if numbers.ndim else numbers[()]
    return numbers


def require_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    if value is None or is_traced(value):
        return
    if not np.all(np.isfinite(value) & ((value >= 0) if or_zero else (value > 0))):
        bound = "0 or more" if or_zero else "positive"
        raise ValueError(f"`{name}` must be finite and {bound}, but is {value}.")


def require_integer(name: str, value: Any, least: int, most: int | None = None) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"`{name}` must be an integer {bounds}, but is {value!r}.")


def require_one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown `{name}` {value!r}. Use one of {', '.join(map(repr, choices))}.")


def require_length(name: str, value: Any, count: int, each: str) -> None:
    if np.shape(value) not in {(), (count,)}:
        raise ValueError(
            f"`{name}` must be one number, or one for each of the {count} {each}s, "
            f"but has shape {np.shape(value)}."
        )


def per_column(
    name: str, value: Any, count: int, each: str = "input", *, or_zero: bool = False
) -> Float[Array, " count"]:
    """One positive number a column. A traced value that is not positive fails the fit."""
    require_length(name, value, count, each)
    values = jnp.broadcast_to(value, count)
    return nan_unless(jnp.isfinite(values) & ((values >= 0) if or_zero else (values > 0)), values)


def static_numbers(value: Any, name: str = "p") -> Any:
    """One number, or one a column, as Python floats, which are compiled into the program."""
    if value is None:
        return None
    if is_traced(value):
        raise TypeError(f"`{name}` is static: it cannot be traced or differentiated.")
    if index_names(value):
        raise TypeError(
            f"`{name}` is read by position, not by label. Give it as {name}[columns].to_numpy()."
        )
    numbers = np.asarray(to_numbers(value, f"`{name}`"))
    return float(numbers) if numbers.ndim == 0 else tuple(numbers.ravel().tolist())
