"""A model that follows a growing history, in storage whose shapes seldom change."""

import logging
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from .._api.fitting import bounds_of, fit, fit_rows, update
from .._api.model import AbstractModel
from .._api.querying import with_posterior
from .._api.state import seed_of
from .._base import AbstractStructure, require_structure
from .._data.arrays import working_dtype
from .._data.dataset import Level, doubled_capacity
from .._data.layout import Layout
from .._data.space import Space
from .._fidelity.cokriging.structure import CoKrigingStructure
from .._fidelity.levels import for_levels
from .._models.kriging.structure import KrigingStructure
from .history import History

_LEAST_CHEAP_ROWS = 64
_LEAST_HIGH_ROWS = 16
_GROWTH_BEFORE_RETUNING = 1.25


class Learner:
    """Retunes after every high-fidelity run, and after a cheaper level has grown by a quarter."""

    def __init__(
        self, structure: AbstractStructure | None, space: Space, levels: int, spare: int, key: Any
    ):
        """Each level keeps `spare` rows, for the runs that are going on."""
        seed_of(key)  # a bad key must fail before a run is paid for
        self._structure, self._space, self._key, self.spare = structure, space, key, spare
        if structure is not None:
            _require_suitable(structure, space, levels)
        self._all_levels = levels
        self._top_noise: Any = 0
        self._learnt = np.zeros(0, bool)
        self._tuned_sizes: tuple[int, ...] = ()
        self.model: AbstractModel | None = None
        self.levels: list[int] = []
        """The levels in the model, cheapest first: those with a run that succeeded."""

    def learn(self, history: History, sound: Bool[np.ndarray, " n"]) -> AbstractModel:
        """The model of the `sound` runs of `history`, which must continue that of the last call."""
        model = self._updated(history, sound)
        if model is None:
            self.levels = np.unique(history.fidelity[sound]).tolist()
            model = self._tuned(history, sound)
            self._tuned_sizes = model.state.dataset.counts
        self.model, self._learnt = model, sound
        return model

    def _updated(self, history: History, sound: np.ndarray) -> AbstractModel | None:
        """The model with its hyperparameters kept; None if they will no longer do."""
        model, seen = self.model, len(self._learnt)
        if model is None or not np.array_equal(sound[:seen], self._learnt):
            return None
        for run in (history[row] for row in seen + np.flatnonzero(sound[seen:])):
            if run.fidelity not in self.levels[:-1]:
                return None
            fidelity, dataset = self.levels.index(run.fidelity), model.state.dataset
            room = dataset.capacities[fidelity] - self.spare
            if dataset.counts[fidelity] >= min(
                room, _GROWTH_BEFORE_RETUNING * self._tuned_sizes[fidelity]
            ):
                return None
            try:
                model = update(model, run.x, run.y, fidelity=fidelity, retune=False)
            except ValueError:
                return None
        return model

    def _tuned(self, history: History, sound: np.ndarray) -> AbstractModel:
        try:
            return self._fit(history, sound)
        except ValueError:
            if self._structure is not None or self._top_noise == "fit":
                raise
        # A search packs its runs closely, and there a solver's own noise shows.
        self._top_noise = "fit"
        model = self._fit(history, sound)  # if noise was not the cause, this raises it again
        logging.getLogger("jaxsurr").warning("From here the high-fidelity runs count as noisy.")
        return model

    def _current_structure(self) -> AbstractStructure:
        cheap_levels = len(self.levels) - 1
        if self._structure is not None:
            if cheap_levels:
                return self._structure
            structure: Any = for_levels(self._structure, [2] * self._all_levels)
            return structure.alone() if self._all_levels > 1 else structure
        if cheap_levels:
            return CoKrigingStructure(noise=["fit"] * cheap_levels + [self._top_noise])
        return KrigingStructure(noise=self._top_noise)

    def _fit(self, history: History, sound: np.ndarray) -> AbstractModel:
        space, shapes = self._space, (self._space.point_shape, history.output_shape or ())
        layout = Layout(
            *shapes, space.names, history.output_names, working_dtype().name, space.categories
        )
        x, y = space.read(history.x, "The history"), history.y
        rows = [sound & (history.fidelity == level) for level in self.levels]
        levels = [Level.of(*layout.read_rows(x[each], y[each], None, "")) for each in rows]
        least = [_LEAST_CHEAP_ROWS] * (len(levels) - 1) + [_LEAST_HIGH_ROWS]
        capacities = [
            doubled_capacity(level.capacity + self.spare, n)
            for level, n in zip(levels, least, strict=True)
        ]
        bounds = bounds_of(space, layout)
        return fit_rows(self._current_structure(), levels, bounds, layout, self._key, capacities)


def _require_suitable(structure: AbstractStructure, space: Space, levels: int) -> None:
    """A fit on shapes alone shows whether `structure` has these levels, and error bars."""
    require_structure(structure, "`structure`")
    x, y = space.shown(np.stack([space.lb, space.ub])), np.arange(2.0)
    low = [(x, y)] * (levels - 1) or None
    with_posterior(jax.eval_shape(lambda y: fit(structure, x, y, low=low, space=space), y))
