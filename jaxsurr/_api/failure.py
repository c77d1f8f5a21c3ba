"""Finding out why a fit failed."""

from typing import Any

import jax
import numpy as np

from .._base import nested_structures
from .._data.arrays import is_traced
from .._data.checks import (
    FLOAT32_ADVICE,
    level_name,
    list_rows,
    require_ordered,
    require_resolution,
    require_samples,
    require_valid_rows,
)
from .._data.crowding import Faults
from .._data.table import to_samples
from .._numerics.repeats import REPEAT_GAP
from .model import AbstractModel, require_concrete
from .state import State, all_finite, outgrows_scales, screened

_USE_LOGARITHM = "If an input spans many decades, fit on its logarithm."


def check(model: Any) -> None:
    """Raises a `ValueError` with the cause if the fit of `model`, or of one in a stack, failed.

    A fit cannot raise under `jit`, `vmap` or `grad`. It makes a model that predicts NaN instead.
    """
    require_concrete(model, "check")
    failed = np.asarray(model.state.sound) == 0
    if not failed.any():
        return
    index = tuple(np.argwhere(failed)[0].tolist())
    try:
        _diagnose(jax.tree.map(lambda leaf: np.asarray(leaf[index]), model))
    except ValueError as error:
        if not index:
            raise
        member = ", ".join(map(str, index))
        raise ValueError(
            f"Member {member} of the stack failed ({failed.sum()} of {failed.size} did). {error}"
        ) from None


def checked(model: AbstractModel) -> AbstractModel:
    """`model`, after `check` if it is concrete."""
    if not is_traced(model.state.sound):
        check(model)
    return model


def _diagnose(model: AbstractModel) -> None:
    """Repeats on concrete values the checks that a trace had to skip."""
    state, levels = model.state, model.num_levels
    names = [f"{level_name(depth, levels)} " if levels > 1 else "" for depth in range(levels)]
    precision = f" {FLOAT32_ADVICE}" if state.box.dtype == np.float32 else ""
    for structure in nested_structures(state.structure):
        structure.validate()
    require_ordered(*state.bounds)
    for name, table in zip(names, state.tables, strict=True):
        if table.filled > table.capacity:
            raise ValueError(
                f"The {name}samples overflowed their storage: {int(table.filled)} rows in room "
                f"for {table.capacity}. Ask `reserve` for more."
            )
        require_valid_rows(table.x, table.y, table.weights, name)
    require_samples(state.tables)
    require_resolution(state.tables, model.layout)
    if outgrows_scales(state):
        raise ValueError(
            "An input that was constant now varies, so it needs a scale: use retune=True."
        )

    for name, faults in zip(names, jax.device_get(_faults(state)), strict=True):
        if faults.unresolved.any():
            raise ValueError(
                f"The {name}samples in {list_rows(faults.unresolved)} differ, but are too close "
                f"to tell apart: within {REPEAT_GAP} of each input's range. {_USE_LOGARITHM}"
            )
        if faults.swinging.any():
            raise ValueError(
                f"The {name}fit cannot reproduce the samples without swinging far from them: in "
                f"{list_rows(faults.swinging)} they differ too much from close ones. If that is "
                "noise, smooth it with RadialBasisStructure(regularization=...) or "
                "KrigingStructure(noise='fit'). If it is a jump, use the linear radial basis."
            )

    # A failure spreads upwards, so the cheapest failed level is the cause.
    failed = [
        depth for depth in range(levels) if not all_finite(model.below(depth).state.surrogate)
    ]
    if not failed:
        raise ValueError("Another level of the model that this one came from failed to fit.")
    structure = model.below(failed[-1]).state.structure
    advice = structure.failure_advice()
    if structure.exactness().interpolates:
        advice += f" {_USE_LOGARITHM}"
    raise ValueError(f"The {names[failed[-1]]}fit failed. {advice}{precision}")


@jax.jit
def _faults(state: State) -> list[Faults]:
    return screened(state.structure, to_samples(state.tables, state.box))[1]
