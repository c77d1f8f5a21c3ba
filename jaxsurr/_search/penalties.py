"""Runs that report a huge value in place of a failure. No smooth model can follow such a step."""

import numpy as np
from jaxtyping import Bool, Float

from .._data.space import Points
from .pareto import Values

_STEP = 100.0
"""A penalty stands this many times further above the other values than they could vary."""
_TIED_STEP = 5.0
"""The same, for one value that comes again and again, to a thousandth of the step."""


def find_penalties(
    levels: list[tuple[Points, Values]], objectives: int
) -> list[Bool[np.ndarray, " n"]]:
    """For each level's points, in a box of width 1, and their criteria."""
    found = [np.zeros(len(x), bool) for x, _ in levels]
    for column in range(levels[0][1].shape[1]):
        cheaper, known = np.inf, np.zeros(0)
        for is_penalty, (x, values) in zip(found, levels, strict=True):
            rows = np.flatnonzero(np.isfinite(values[:, column]))
            rows = rows[np.argsort(values[rows, column], kind="stable")]
            rising = values[rows, column]
            sound = _count_sound(x[rows], rising, cheaper, known)
            if sound < len(rows) and (column < objectives or rising[sound] > 0):
                is_penalty[rows[sound:]] = True
            known = np.append(known, rising[sound:])
            cheaper = np.ptp(rising[:sound]) if sound > 2 else cheaper
    return [is_penalty & ~is_penalty.all() for is_penalty in found]


def _count_sound(
    x: Points, rising: Float[np.ndarray, " n"], cheaper_range: float, known: Float[np.ndarray, " k"]
) -> int:
    """How many values come before the first step that no smooth function explains.

    `known` holds the penalties of the cheaper levels, which often share a solver with this one.
    """
    if len(x) < 2:
        return len(x)
    steps, counts = np.diff(rising), np.arange(1, len(x))
    below, above = rising[:-1] - rising[0], rising[-1] - rising[1:]
    # Runs that crowd around a minimum differ by little, and by the square of their distance.
    extents = (np.maximum.accumulate(x) - np.minimum.accumulate(x)).max(1)[:-1].clip(1e-9, 1)
    is_known = 1e3 * np.abs(rising[1:, None] - known).min(1, initial=np.inf) <= steps
    is_tied = (1e3 * above <= steps) & ((len(x) - counts > 2) | is_known)
    is_step = steps > np.where(is_tied, _TIED_STEP, _STEP) * below / extents**2
    # Few values, or equal ones, show no range. The penalties must then be alike, and stand out.
    stands_out = (len(x) - counts > 1) & np.isinf(cheaper_range) | (steps > _STEP * cheaper_range)
    is_step &= (counts > 2) & (below > 0) | (stands_out | is_known) & (steps > _STEP * above)
    return int(counts[is_step].min(initial=len(x)))
