"""The verbs that make models: `fit`, `update` and `reserve`."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base import AbstractStructure, require_structure
from .._compile import is_eager
from .._data.arrays import Numbers, is_traced, to_numbers
from .._data.categories import spans_of
from .._data.checks import (
    level_prefix,
    require_ordered,
    require_resolution,
    require_samples,
    require_valid_rows,
)
from .._data.dataset import Dataset, Level, capacity_for, grown_capacity
from .._data.labels import in_column_order, is_table, shared_names
from .._data.layout import Layout, layout_of
from .._data.settings import require_integer, require_length
from .._data.space import Space, read_space
from .._fidelity.levels import for_levels, split_rows
from .._limits import TooLarge, require_table
from .checking import checked
from .model import AbstractModel, Model, model_of, require_single
from .results import Result
from .state import State, fit_state, seed_of


def fit(
    structure: AbstractStructure,
    x: Any,
    y: Any,
    *,
    low: Any = None,
    weights: Any = None,
    lb: Any = None,
    ub: Any = None,
    space: Space | None = None,
    key: Any = None,
) -> AbstractModel:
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
        space: In place of those, a `Space`. The model keeps its names, bounds and categories.
        key: For anything random. The default is fixed, so fits repeat.
    """
    require_structure(structure, "`structure`")
    given = [*_cheaper_levels(low), (x, y, weights)]
    space = None if space is None else read_space(space, lb, ub)
    layout = layout_of(given[::-1], space)
    labels = [*(level_prefix(fidelity, len(given)) for fidelity in range(len(given) - 1)), ""]
    levels = [_read_level(layout, *rows, label) for rows, label in zip(given, labels, strict=True)]
    if low is None:
        levels = _split(levels[0], split_rows(structure, levels[0].capacity))
    bounds = bounds_of(space, layout) if space else _read_bounds(layout, lb, ub)
    # Under a transformation the shapes are the user's, and spare rows would only cost time.
    padded = [capacity_for(level.capacity) if is_eager() else level.capacity for level in levels]
    return fit_rows(structure, levels, bounds, layout, key, padded)


def fit_rows(
    structure: AbstractStructure,
    levels: list[Level],
    bounds: Any,
    layout: Layout,
    key: Any,
    capacities: list[int],
) -> AbstractModel:
    """`fit`, for rows that have been read, in storage of these sizes if the limits allow."""
    counts, seed = [level.capacity for level in levels], seed_of(key)
    structure = jax.tree.map(
        lambda setting: in_column_order(setting, layout.input_names, layout.output_names),
        for_levels(structure, counts),
    )
    require_samples(levels)
    require_resolution(levels, layout)
    require_ordered(*bounds)
    dataset = Dataset(tuple(levels), bounds, None, tuple(counts), spans_of(layout.categories))
    state = _within_limits(
        lambda sizes: fit_state(structure, dataset.resized(sizes), seed), counts, capacities
    )
    return checked(model_of(state, layout))


def update(
    model: Model, x: Any, y: Any, *, fidelity: Any = None, weights: Any = None, retune: bool = True
) -> Model:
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
    level = None if fidelity is None else model.read_fidelity(fidelity)
    new = _read_level(model.layout, x, y, weights, "")
    if new.capacity == 0:
        return model
    level = _default_fidelity(model) if level is None else level
    dataset = model.state.dataset

    def refitted(capacities: tuple[int, ...]) -> State:
        (capacity,) = capacities
        require_table(capacity, model.layout.width, model.layout.outputs)
        return _fitted_again(model.state, dataset.appended(level, new, capacity), retune)

    # Under a trace a reserved model keeps its shapes, and an overflow fails the fit.
    needed = wanted = dataset.capacities[level]
    can_grow = dataset.known_counts or not is_traced(dataset.levels[level].count)
    if can_grow and (rows := _count_of(dataset, level) + new.capacity) > needed:
        needed, wanted = rows, grown_capacity(rows)
    return checked(model_of(_within_limits(refitted, [needed], [wanted]), model.layout))


def reserve(model: Model, low: int | list[int] = 0, high: int = 0) -> Model:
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
    rooms = [*lows, high] if model.num_levels > 1 else [high + lows[0]]

    structure, surrogate, dataset, seed, _ = model.state
    capacities = tuple(count + room for count, room in zip(dataset.counts, rooms, strict=True))
    require_table(max(capacities), model.layout.width, model.layout.outputs)
    dataset = dataset.resized(capacities).replace(known_counts=None)
    return checked(model_of(fit_state(structure, dataset, seed, surrogate), model.layout))


def _count_of(dataset: Dataset, level: int) -> int:
    return dataset[level : level + 1].counts[0]


def _fitted_again(state: State, dataset: Dataset, retune: bool) -> State:
    if not retune:
        kept = fit_state(state.structure, dataset, state.seed, state.surrogate)
        # An input that has only now begun to vary has no scale to keep.
        if is_traced(kept.results) or np.asarray(kept.results[-1]) != Result.OUTGROWN:
            return kept
    return fit_state(state.structure, dataset, state.seed)


def _require_updatable(model: AbstractModel) -> None:
    require_single(model)
    if model.state.dataset.known_counts is None:
        checked(model)  # more room would hide an overflow


def _default_fidelity(model: AbstractModel) -> int:
    structure = model.state.structure
    if (fidelity := getattr(structure, "default_fidelity", 0)) is None:
        raise ValueError(
            f"{type(structure).__name__} guesses no level. Say which one the new samples belong "
            "to: fidelity='high', 'low', or a number from 0 = cheapest."
        )
    return fidelity


def _within_limits(
    fit_with: Callable[[tuple[int, ...]], State], needed: list[int], wanted: list[int]
) -> State:
    """Spare rows must not take a model past a limit. Limits are checked before any work."""
    spare = np.subtract(wanted, needed)
    while spare.any():
        with contextlib.suppress(TooLarge):
            return fit_with(tuple((needed + spare).tolist()))
        spare //= 4
    return fit_with(tuple(needed))


def _cheaper_levels(low: Any) -> list[tuple[Any, Any, Any]]:
    """The levels in `low=`, cheapest first."""
    if low is None:
        return []

    def is_level(item: Any) -> bool:
        return isinstance(item, tuple | list) and len(item) in (2, 3)

    def holds_arrays(item: Any) -> bool:
        return is_level(item) and all(is_table(p) or getattr(p, "shape", ()) for p in item[:2])

    def is_listed_level(item: Any) -> bool:
        return isinstance(item, tuple) and is_level(item) and not np.isscalar(item[0])

    several = isinstance(low, list) and len(low) > 0 and all(map(is_listed_level, low))
    # Other pairs of pairs of arrays could be two levels, or one level's rows.
    if not several and (not is_level(low) or all(map(holds_arrays, low))):
        raise TypeError(
            "`low` must be (x, y), (x, y, weights), or a list of such tuples, cheapest first."
        )
    levels = low if several else [low]
    return [(x, y, weights[0] if weights else None) for x, y, *weights in levels]


def _read_level(layout: Layout, x: Any, y: Any, weights: Any, label: str) -> Level:
    rows = layout.read_rows(x, y, weights, label)
    require_valid_rows(*rows, label)
    return Level.of(*rows)


def _split(table: Level, sizes: list[int]) -> list[Level]:
    """The table's first rows are of the highest fidelity."""
    ends = itertools.pairwise(itertools.accumulate(sizes[::-1], initial=0))
    return [Level.of(*(rows[start:stop] for rows in table[:3])) for start, stop in ends][::-1]


def bounds_of(space: Space, layout: Layout) -> tuple[Any, Any]:
    numeric = [not labels for labels in layout.categories] or slice(None)
    return _read_bounds(layout, space.lb[numeric], space.ub[numeric])


def _read_bounds(layout: Layout, lb: Any, ub: Any) -> tuple[Any, Any]:
    """The user bounds the numeric inputs. A category's column runs from 0 to 1."""
    categories = layout.categories or [()] * layout.inputs
    is_numeric = np.concatenate([[False] * len(labels) or [True] for labels in categories])
    names = layout.input_names or shared_names(lb, ub)
    if names and layout.categories:
        names = tuple(name for name, labels in zip(names, categories, strict=True) if not labels)

    def read(bound: Any, name: str, otherwise: float) -> Numbers | None:
        if bound is None:
            return None
        bound, count = to_numbers(bound, f"`{name}`", names), int(is_numeric.sum())
        require_length(name, bound, count, "numeric input" if layout.categories else "input")
        xp = jnp if is_traced(bound) else np
        places = np.where(is_numeric, is_numeric.cumsum() - 1, count)
        return xp.append(xp.full(count, bound), otherwise)[places]

    return read(lb, "lb", 0.0), read(ub, "ub", 1.0)
