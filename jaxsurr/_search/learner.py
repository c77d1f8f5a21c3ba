"""A model that follows a growing history, in storage whose shapes seldom change."""

import contextlib
import logging
from typing import Any

import jax
import numpy as np

from .._api.fitting import fit, fit_rows, update
from .._api.model import AbstractModel
from .._api.querying import with_posterior
from .._api.state import seed_of
from .._base import AbstractStructure, require_structure
from .._data.dataset import Level, doubled_capacity
from .._data.layout import layout_of
from .._fidelity.cokriging.structure import CoKrigingStructure
from .._fidelity.levels import for_levels
from .._models.kriging.structure import KrigingStructure
from .history import History, Run
from .problem import Domain

_LEAST_CHEAP_ROWS = 64
_LEAST_HIGH_ROWS = 16
_GROWTH_BEFORE_RETUNING = 1.25


class Learner:
    """Retunes after every high-fidelity run, and after a cheaper level has grown by a quarter."""

    def __init__(self, structure: AbstractStructure | None, domain: Domain, levels: int, key: Any):
        seed_of(key)  # a bad key must fail before a run is paid for
        self._structure, self._domain, self._key = structure, domain, key
        if structure is not None:
            _require_suitable(structure, domain, levels)
        self._all_levels = levels
        self._top_noise: Any = 0
        self._seen = 0
        self._tuned_sizes: tuple[int, ...] = ()
        self.model: AbstractModel | None = None
        self.levels: list[int] = []
        """The levels in the model, cheapest first: those with a run that succeeded."""

    def learn(self, history: History) -> AbstractModel:
        """The model of `history`, which must continue that of the last call."""
        news = [run for run in history[self._seen :] if run.y is not None]
        model = self._updated(news)
        if model is None:
            self.levels = np.unique(history.fidelity[~history.failed]).tolist()
            model = self._tuned(history)
            self._tuned_sizes = model.state.dataset.counts
        self.model, self._seen = model, len(history)
        return model

    def _updated(self, news: list[Run]) -> AbstractModel | None:
        """The model with its hyperparameters kept; None if they will no longer do."""
        if self.model is None or not news:
            return self.model
        if len(news) > 1 or news[0].fidelity not in self.levels[:-1]:
            return None
        fidelity = self.levels.index(news[0].fidelity)
        dataset, most = (
            self.model.state.dataset,
            _GROWTH_BEFORE_RETUNING * self._tuned_sizes[fidelity],
        )
        if dataset.counts[fidelity] < min(dataset.capacities[fidelity], most):
            with contextlib.suppress(ValueError):
                return update(self.model, news[0].x, news[0].y, fidelity=fidelity, retune=False)
        return None

    def _tuned(self, history: History) -> AbstractModel:
        try:
            return self._fit(history)
        except ValueError:
            if self._structure is not None or self._top_noise == "fit":
                raise
        # A search packs its runs closely, and there a solver's own noise shows.
        self._top_noise = "fit"
        model = self._fit(history)  # if noise was not the cause, this raises it again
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

    def _fit(self, history: History) -> AbstractModel:
        rows = [history.succeeded_at(level) for level in self.levels]
        given = [(history.x[each], history.y[each], None) for each in rows]
        layout = layout_of(given)
        levels = [Level.of(*layout.read_rows(*each, "")) for each in given]
        least = [_LEAST_CHEAP_ROWS] * (len(levels) - 1) + [_LEAST_HIGH_ROWS]
        capacities = [
            doubled_capacity(level.capacity, n) for level, n in zip(levels, least, strict=True)
        ]
        bounds = tuple(corner.ravel() for corner in self._domain)
        return fit_rows(self._current_structure(), levels, bounds, layout, self._key, capacities)


def _require_suitable(structure: AbstractStructure, domain: Domain, levels: int) -> None:
    """A fit on shapes alone shows whether `structure` has these levels, and error bars."""
    require_structure(structure, "`structure`")
    x, y = np.stack(domain), np.arange(2.0)
    low = [(x, y)] * (levels - 1) or None
    with_posterior(jax.eval_shape(lambda y: fit(structure, x, y, low=low), y))
