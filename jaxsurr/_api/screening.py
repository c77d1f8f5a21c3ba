"""From a dataset to the samples that a structure is fitted to.

The search for near-repeats takes as long to compile as a small fit, and most data has none. So for
small work it is a program of its own, which runs only if the host sees samples close together.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from .._base import AbstractStructure
from .._compile import compiled, is_hurried
from .._data.crowding import Faults, needs_screening, screen
from .._data.dataset import Dataset, Level
from .._fidelity.levels import Levels, structures_by_level


class Screened(NamedTuple):
    x: Float[Array, "n d"]
    """A level's inputs, with each set of near-repeats at its mean."""
    faults: Faults


Screening = tuple[Screened, ...]


@compiled
def screen_levels(structure: AbstractStructure, dataset: Dataset) -> Screening:
    structures = structures_by_level(structure, len(dataset.levels))
    each = (screen(s, by.exactness()) for s, by in zip(dataset.samples(), structures, strict=True))
    return tuple(Screened(samples.x, faults) for samples, faults in each)


def screen_ahead(structure: AbstractStructure, dataset: Dataset) -> Screening | None:
    """None if the program that needs it had better do it."""
    if not is_hurried():
        return None
    on_host, rows = jax.device_get((structure, dataset))
    rows = rows.replace(bounds=(None, None), known_counts=None)
    box: Any = np.stack(rows.domain()) if rows.box is None else rows.box
    lower, upper = box
    for level, by in zip(rows.levels, structures_by_level(on_host, len(rows.levels)), strict=True):
        if needs_screening(level.x[level.usable], lower, upper, by.exactness()):
            return screen_levels(structure, rows.replace(box=box))

    def untouched(level: Level) -> Screened:
        x, none = np.where(level.usable[:, None], level.x, box[:1]), np.zeros(level.capacity, bool)
        return Screened(x, Faults(none, none))  # pyright: ignore[reportArgumentType]

    return tuple(map(untouched, rows.levels))


def screened_samples(
    structure: AbstractStructure,
    dataset: Dataset,
    screening: Screening | None = None,
    keep_design: bool = False,
) -> Levels:
    levels = zip(dataset.samples(), screening or screen_levels(structure, dataset), strict=True)
    return tuple(s.replace(x=x, design=s.x if keep_design else None) for s, (x, _) in levels)
