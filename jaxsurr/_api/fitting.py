"""The verbs that make models: `fit`, `update` and `reserve`."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base import AbstractStructure, require_structure
from .._data.arrays import Numbers, is_traced, to_numbers
from .._data.checks import (
    level_name,
    require_ordered,
    require_resolution,
    require_samples,
    require_valid_rows,
)
from .._data.labels import in_column_order, shared_names
from .._data.layout import Layout, layout_of
from .._data.settings import require_integer, require_length
from .._data.table import Table, table_of
from .._limits import TooLarge, require_table
from .failure import checked
from .model import AbstractModel, model_of, require_single
from .state import State, fit_state, outgrows_scales, refit_state, seed_of


def fit(
    structure: AbstractStructure,
    x: Any,
    y: Any,
    *,
    low: Any = None,
    weights: Any = None,
    lb: Any = None,
    ub: Any = None,
    key: Any = None,
) -> Any:
    """Fits a model. It is a pure function, and works under `jit`, `vmap` and `grad`.

    Args:
        structure: The kind of model.
        x: The inputs, of shape `(n,)` or `(n, d)`. Without `low=`, a structure of several levels
            takes its first `num_high_fidel` rows as high fidelity.
        y: The outputs, of shape `(n,)` or `(n, k)`.
        low: The cheap samples, as `(x, y)` or `(x, y, weights)`; or a list of such levels,
            cheapest first.
        weights: One a row. 0 leaves the row out, even if it holds NaN.
        lb: The domain's lower corner, for plots and searches. It changes no prediction.
        ub: Its upper corner. Both default to the samples' bounding box.
        key: For anything random. The default is fixed, so fits repeat.
    """
    require_structure(structure, "`structure`")
    levels = [(x, y, weights), *_cheaper_levels(low)]
    layout = layout_of(levels)
    labels = [f"{level_name(depth, len(levels))} " if depth else "" for depth in range(len(levels))]
    tables = [
        _read_table(layout, *level, label) for level, label in zip(levels, labels, strict=True)
    ]
    if low is None:
        tables = _split(tables[0], structure.split(tables[0].capacity))
    counts = [table.capacity for table in tables]
    structure = jax.tree.map(
        lambda setting: in_column_order(setting, layout.input_names, layout.output_names),
        structure.for_levels(counts),
    )
    require_samples(tables)
    require_resolution(tables, layout)
    named = layout._replace(input_names=layout.input_names or shared_names(lb, ub))
    bounds = _read_bound(named, lb, "lb"), _read_bound(named, ub, "ub")
    require_ordered(*bounds)
    state = fit_state(structure, tuple(tables), bounds, seed_of(key))
    return checked(model_of(state, layout, tuple(counts)))


def update(
    model: Any, x: Any, y: Any, *, fidelity: Any = None, weights: Any = None, retune: bool = True
) -> Any:
    """Returns a new model with one or more further samples, as `fit` on all of them would.

    Args:
        model: It is left unchanged.
        x: The new inputs.
        y: The new outputs.
        fidelity: `"low"` (the cheapest), `"high"`, or a number from 0 = cheapest. Co-kriging
            requires it; for an additive model the default is `"low"`.
        weights: One a new row.
        retune: If false, the fitted hyperparameters and scales are kept, which is faster.
    """
    _require_updatable(model)
    depth = 0 if fidelity is None else model.depth_of(fidelity)
    new = _read_table(model.layout, x, y, weights, "")
    if new.capacity == 0:
        return model
    if fidelity is None and model.num_levels > 1:
        depth = model.depth_of(_default_fidelity(model.state.structure))

    state, counts = model.state, model.counts
    table = state.tables[depth]
    # Under a trace a reserved model keeps its shapes, and an overflow fails the fit.
    needed = 0
    if counts is not None or not is_traced(table.filled):
        needed = (counts[depth] if counts else int(table.filled)) + new.capacity

    def refitted(capacity: int) -> State:
        require_table(capacity, model.layout.inputs, model.layout.outputs)
        grown = (table.resized(capacity) if capacity > table.capacity else table).appended(new)
        tables = (*state.tables[:depth], grown, *state.tables[depth + 1 :])
        return _fitted_again(state._replace(tables=tables), retune)

    state = _with_spare_rows(refitted, needed) if needed > table.capacity else refitted(0)
    if counts is not None:
        counts = (*counts[:depth], counts[depth] + new.capacity, *counts[depth + 1 :])
    return checked(model_of(state, model.layout, counts))


def reserve(model: Any, low: int | list[int] = 0, high: int = 0) -> Any:
    """Returns the model with room for that many more samples, so `update` keeps every shape.

    It can then be the carry of a `lax.scan`. Under a transformation, an update past the room is
    a failed fit; outside one the storage grows.

    Args:
        model: A model of any number of levels. With one, `low` and `high` both count towards it.
        low: For each cheaper level; or a list of one number a level, cheapest first.
        high: For the highest fidelity.
    """
    _require_updatable(model)
    cheaper = max(model.num_levels - 1, 1)
    lows = list(low) if isinstance(low, list | tuple) else [low] * cheaper
    if len(lows) != cheaper:
        raise ValueError(
            f"`low` must be one number, or one for each of the {cheaper} cheaper levels."
        )
    for name, room in (("high", high), *(("low", room) for room in lows)):
        require_integer(name, room, 0)
    rooms = [high, *lows[::-1]] if model.num_levels > 1 else [high + lows[0]]

    tables = []
    for table, size, room in zip(model.state.tables, model.sizes, rooms, strict=True):
        require_table(size + room, model.layout.inputs, model.layout.outputs)
        tables.append(table.resized(size + room))
    return checked(
        model_of(refit_state(model.state._replace(tables=tuple(tables))), model.layout, None)
    )


def _fitted_again(state: State, retune: bool) -> State:
    if not retune:
        kept = refit_state(state)
        # An input that has only now begun to vary has no scale to keep.
        if is_traced(kept.sound) or kept.sound or not outgrows_scales(state):
            return kept
    return fit_state(state.structure, state.tables, state.bounds, state.seed)


def _require_updatable(model: AbstractModel) -> None:
    require_single(model)
    if model.counts is None:
        checked(model)  # more room would hide an overflow


def _default_fidelity(structure: AbstractStructure) -> str:
    if structure.default_fidelity is None:
        raise ValueError(
            f"{type(structure).__name__} guesses no level. Say which one the new samples belong "
            "to: fidelity='high', 'low', or a number from 0 = cheapest."
        )
    return structure.default_fidelity


def _with_spare_rows(fit_with: Callable[[int], State], needed: int) -> State:
    """Grows the storage in steps, so that a loop of updates seldom recompiles."""
    spare = max(min(max(needed, 16), 96), needed // 8)
    while spare:
        # Spare rows must not take the model past a limit. Those are checked before any work.
        with contextlib.suppress(TooLarge):
            return fit_with(needed + spare)
        spare //= 4
    return fit_with(needed)


def _cheaper_levels(low: Any) -> list[tuple[Any, Any, Any]]:
    """The levels in `low=`, the highest fidelity first."""
    if low is None:
        return []

    def is_level(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) in (2, 3)

    def holds_arrays(item: Any) -> bool:
        return is_level(item) and all(getattr(part, "shape", ()) for part in item[:2])

    def is_listed_level(item: Any) -> bool:
        return isinstance(item, tuple) and is_level(item) and not np.isscalar(item[0])

    several = isinstance(low, list) and len(low) > 0 and all(map(is_listed_level, low))
    # Other pairs of pairs of arrays could be two levels, or one level's rows.
    if not several and (not is_level(low) or all(map(holds_arrays, low))):
        raise TypeError(
            "`low` must be (x, y), (x, y, weights), or a list of such tuples, cheapest first."
        )
    levels = low if several else [low]
    return [(x, y, weights[0] if weights else None) for x, y, *weights in levels[::-1]]


def _read_table(layout: Layout, x: Any, y: Any, weights: Any, label: str) -> Table:
    rows = layout.read_rows(x, y, weights, label)
    require_valid_rows(*rows, label)
    return table_of(*rows)


def _split(table: Table, sizes: list[int]) -> list[Table]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [table_of(*(rows[start:stop] for rows in table[:3])) for start, stop in ends]


def _read_bound(layout: Layout, bound: Any, name: str) -> Numbers | None:
    if bound is None:
        return None
    bound = to_numbers(bound, f"`{name}`", layout.input_names)
    require_length(name, bound, layout.inputs, "input")
    return (jnp if is_traced(bound) else np).full(layout.inputs, bound)
