"""A fitted model in a few readable lines."""

from typing import TYPE_CHECKING

import equinox as eqx

from .._base import show
from .._data.arrays import is_traced
from .._data.checks import level_name
from .._data.labels import Names

if TYPE_CHECKING:
    from .model import AbstractModel


def describe(model: "AbstractModel") -> str:
    layout, sound = model.layout, model.state.sound
    inputs = _counted(layout.inputs, "input", layout.input_names)
    outputs = _counted(layout.outputs, "output", layout.output_names)
    heading = f"{type(model).__name__}: {inputs} -> {outputs}"
    if not eqx.is_array(sound) or is_traced(model):
        return heading
    if sound.ndim:
        return f"{heading}\n  a stack of shape {sound.shape} of {model.state.structure!r}"

    lines = [heading + ("" if sound else "; the fit failed, and `check` says why")]
    for depth, size in enumerate(model.sizes):
        level = model.below(depth)
        label = f"{level_name(depth, model.num_levels)}: " if model.num_levels > 1 else ""
        correction = getattr(level, "eps_structure", None)
        what = repr(level.state.structure) if correction is None else f"corrected by {correction!r}"
        lines.append(f"  {label}{_counted(size, 'sample')}, {what}")
        chosen = level.state.surrogate.hyperparameters()
        lines += [f"    {name} = {show(value)}" for name, value in chosen.items()]
    return "\n".join(lines)


def _counted(count: int, noun: str, names: Names = None) -> str:
    return f"{count} {noun}{'s' * (count > 1)}" + (f" ({', '.join(names)})" if names else "")
