"""Errors for data that cannot be fitted. Traced data passes, and fails the fit instead."""

from collections.abc import Sequence

import numpy as np

from .arrays import Numbers, is_traced, working_dtype
from .categories import spans_of
from .dataset import Level, bad_weights, non_finite_rows
from .layout import Layout

FLOAT32_TOLERANCE = 1e-3
"""In float32, the share of an input's or an output's range to which a model must resolve it."""

FLOAT32_ADVICE = "JAX is running in float32; unset JAX_ENABLE_X64 to fit in float64."


def list_rows(faulty: Numbers) -> str:
    rows = np.flatnonzero(faulty)
    more = f" and {len(rows) - 10} more" if len(rows) > 10 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:10]))}{more} (counting from 0)"


def require_valid_rows(x: Numbers, y: Numbers, weights: Numbers, label: str) -> None:
    if is_traced(weights):
        return
    if (faulty := bad_weights(weights)).any():
        raise ValueError(f"{label}weights are negative or not finite in {list_rows(faulty)}.")
    for name, values in (("x", x), ("y", y)):
        if not is_traced(values) and (faulty := non_finite_rows(values, weights)).any():
            raise ValueError(
                f"{label}{name} holds NaN or infinity in {list_rows(faulty)}. "
                "Remove such rows, or skip them with `weights=` of 0."
            )


def level_name(fidelity: int, levels: int) -> str:
    if fidelity == levels - 1:
        return "high-fidelity"
    return f"fidelity-{fidelity}" if fidelity else "low-fidelity"


def level_prefix(fidelity: int, levels: int) -> str:
    """The name and a space, or nothing if there is one level."""
    return f"{level_name(fidelity, levels)} " if levels > 1 else ""


def require_samples(levels: Sequence[Level]) -> None:
    for fidelity, (_, _, weights, _) in enumerate(levels):
        if len(weights) == 0 or not (is_traced(weights) or (weights > 0).any()):
            level = f"The {level_name(fidelity, len(levels))} level" if levels[1:] else "The data"
            raise ValueError(f"{level} has no sample left. It needs one row of positive weight.")


def blurred_in_float32(lower: Numbers, upper: Numbers) -> Numbers:
    """Which inputs vary, but by too little beside their size for float32 to resolve."""
    width, size = upper - lower, abs(upper)
    rounding = float(np.finfo(np.float32).eps) * size
    return (width > 1e-8 * rounding) & (FLOAT32_TOLERANCE * width < rounding)


def require_resolution(levels: Sequence[Level], layout: Layout) -> None:
    if working_dtype() == np.float64 or is_traced([(t.x, t.weights) for t in levels]):
        return
    x = np.concatenate([np.asarray(t.x)[np.asarray(t.weights) > 0] for t in levels])
    for column in np.flatnonzero(blurred_in_float32(x.min(0), x.max(0))):
        column -= sum(
            stop - start - 1 for start, stop in spans_of(layout.categories) if stop <= column
        )
        name = repr(layout.input_names[column]) if layout.input_names else column
        raise ValueError(
            f"Input {name} varies by too little beside its size; subtract its offset. "
            + FLOAT32_ADVICE
        )


def require_ordered(lb: Numbers | None, ub: Numbers | None) -> None:
    for name, bound in (("lb", lb), ("ub", ub)):
        if bound is not None and not is_traced(bound) and not np.isfinite(bound).all():
            raise ValueError(f"`{name}` must be finite, but is {bound}.")
    if lb is not None and ub is not None and not is_traced((lb, ub)) and (lb > ub).any():
        raise ValueError(f"`lb` must not exceed `ub`, but lb = {lb} and ub = {ub}.")
