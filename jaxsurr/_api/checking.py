"""`check`: from a failed fit's result code to an error that names the cause."""

import jax
import numpy as np

from .._base import nested_structures
from .._data.arrays import is_traced
from .._data.checks import (
    FLOAT32_ADVICE,
    level_prefix,
    list_rows,
    require_ordered,
    require_resolution,
    require_samples,
    require_valid_rows,
)
from .model import AbstractModel, Model, require_concrete
from .results import MESSAGES, USE_LOGARITHM, Result
from .screening import screen_levels


def check(model: AbstractModel) -> None:
    """Raises a `ValueError` with the cause if the fit of `model`, or of one in a stack, failed.

    A fit cannot raise under `jit`, `vmap` or `grad`. It makes a model that predicts NaN instead.
    """
    require_concrete(model, "check")
    failed = np.asarray(model.state.results[-1]) != Result.SUCCESS
    if not failed.any():
        return
    index = tuple(np.argwhere(failed)[0].tolist())
    try:
        _raise_cause(jax.tree.map(lambda leaf: np.asarray(leaf)[index], model))
    except ValueError as error:
        if not index:
            raise
        member = ", ".join(map(str, index))
        raise ValueError(
            f"Member {member} of the stack failed ({failed.sum()} of {failed.size} did). {error}"
        ) from None


def checked(model: Model) -> Model:
    """`model`, after `check` if it is concrete."""
    if not is_traced(model.state.results):
        check(model)
    return model


def _raise_cause(model: AbstractModel) -> None:
    # The least code is the first cause, and a failure spreads upwards.
    failures = [(Result(int(code)), i) for i, code in enumerate(model.state.results) if code]
    code, fidelity = min(failures, key=lambda each: (each[0] == Result.BELOW, each))
    structure, _, dataset, *_ = model.state.up_to(fidelity)
    level, name = dataset.levels[-1], level_prefix(fidelity, model.num_levels)

    # The checks that a trace had to skip can say more: which setting, rows or input.
    for part in nested_structures(model.state.structure):
        part.validate()
    if code in (Result.BAD_DATA, Result.FLOAT32):
        require_ordered(*dataset.bounds)
        require_valid_rows(*level[:3], name)
        require_samples(model.state.dataset.levels)
        require_resolution(model.state.dataset.levels, model.layout)
    rows = ""
    if code in (Result.UNRESOLVED, Result.SWINGING):
        faults = screen_levels(model.state.structure, model.state.dataset)[fidelity].faults
        rows = list_rows(faults.unresolved if code == Result.UNRESOLVED else faults.swinging)
    advice = [structure.failure_advice()]
    advice += [USE_LOGARITHM] * bool(structure.exactness().interpolates)
    advice += [FLOAT32_ADVICE] * (level.x.dtype == np.float32)
    details = {"count": int(level.count), "capacity": level.capacity, "advice": " ".join(advice)}
    raise ValueError(MESSAGES[code].format(level=name, rows=rows, **details))
