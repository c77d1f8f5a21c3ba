"""The run that an optimisation makes next: a design first, then suggestions, within budget."""

import functools
import itertools
import logging
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from .._compile import Effort, compiling
from .._data.dataset import doubled_capacity
from .._data.space import Points, Space
from .._models.kriging.structure import KrigingStructure
from .choice import Knowledge, best_run, rate_for_minimum
from .criteria import Criteria
from .designs import filled, generator, read_sizes, sobol
from .history import History, Run, total_cost
from .learner import Learner
from .outage import check_run, never_works, require_working
from .pareto import best_rows
from .penalties import find_penalties
from .problem import Problem, Runs

MAX_CHEAP_RUNS = 512
"""At each cheaper level. Past this, a fit takes longer than such runs are likely to."""
_CHEAP_SHARE = 1 / 3
"""The most that cheap runs get, of what the high-fidelity ones and a design of those would cost.
It bounds the loss to a level that is useless, while too few runs have been made to show that."""
_DESIGN_SHARE = 1 / 5
"""Of such a design's cost, for the cheap levels' own."""


class Planner:
    def __init__(
        self,
        learner: Learner,
        space: Space,
        costs: Float[np.ndarray, " levels"],
        budget: float,
        initial: Any,
        key: Any,
    ):
        self._learner, self._space, self._key = learner, space, key
        self._costs, self._budget, self._top = costs, budget, len(costs) - 1
        self._scout = Learner(KrigingStructure(noise="fit"), space, 1, learner.spare, key)
        """It models one cheap level, until there is a high-fidelity run."""
        if (space.lb == space.ub).all():
            raise ValueError("Each input has one value, so there is nothing to choose.")
        self._initial = self._default_sizes() if initial is None else read_sizes("initial", initial)
        if len(self._initial) != len(costs):
            raise ValueError(f"`initial` must hold one size for each of the {len(costs)} levels.")
        self._design = functools.cache(self._make_design)
        self._design(doubled_capacity(self._initial[0], 64))  # an empty space must fail at once

    def next_run(
        self, history: History, pending: list[Run], criteria: Criteria | None
    ) -> Run | None:
        """None if no more can start, for now or for good. Raises for an outage."""
        begun = history.with_runs([*history, *pending])
        tries = np.bincount(begun.fidelity, minlength=len(self._costs))
        affordable = np.array([self._can_afford(begun, level) for level in range(len(tries))])
        require_working(history, self._initial, finished=not affordable[-1] and not pending)
        if not affordable[-1]:
            return None
        check = check_run(history, len(tries))
        if check and affordable[check.fidelity]:
            is_checking = (check.place, check.fidelity) in [(r.place, r.fidelity) for r in pending]
            return None if is_checking else check._replace(y=None)
        for level, size in enumerate(self._initial):
            wanted = (
                affordable[level] and tries[level] < size and not never_works(history, level, size)
            )
            if wanted and (
                run := self._untried(self._design(doubled_capacity(size, 64)), begun, level)
            ):
                return run

        run = None
        if criteria is not None and (tries[-1] == 0 or history.succeeded_at(self._top).any()):
            may_be_cheap = self._cheap_cost(tries) < _CHEAP_SHARE * self._top_cost(tries[-1])
            allowed = affordable & np.append(may_be_cheap & (tries[:-1] < MAX_CHEAP_RUNS), True)
            sound = self.sound_runs(history, criteria)
            if tries[-1]:
                run = self._guided_run(self._learner, history, sound, pending, criteria, allowed)
            else:
                run = self._scouting_run(history, sound, pending, criteria, allowed)
        if run is None and not history.succeeded_at(self._top).any():
            run = self._untried(
                self._design(doubled_capacity(len(begun) + 1, 64)), begun, self._top
            )
        if run is None and not pending:
            require_working(history, self._initial, finished=True)
            logging.getLogger("jaxsurr").warning(
                "The space is used up after %d high-fidelity runs, so the search ends.", tries[-1]
            )
        return run

    def sound_runs(self, history: History, criteria: Criteria) -> Bool[np.ndarray, " n"]:
        """Those that succeeded, and did not return a penalty."""
        sound, levels = ~history.failed, np.unique(history.fidelity[~history.failed])
        x, values = self._space.features(self._points(history)), self._values(history, criteria)
        rows = [history.succeeded_at(level) for level in levels]
        found = find_penalties([(x[each], values[each]) for each in rows], len(criteria.objectives))
        for each, is_penalty in zip(rows, found, strict=True):
            sound[each] = ~is_penalty
        return sound

    def _guided_run(
        self,
        learner: Learner,
        history: History,
        sound: np.ndarray,
        pending: list[Run],
        criteria: Criteria,
        allowed: np.ndarray,
    ) -> Run | None:
        # It is a long loop, and a search repeats only if all its programs round alike.
        with compiling(None, Effort.FULL):
            known = self._knowledge(learner, history, sound, pending)
            costs = np.where(allowed, self._costs, np.inf)[learner.levels]
            found = best_run(functools.partial(rate_for_minimum, criteria), known, costs, self._key)
        return found and self._run(found[0], learner.levels[found[1]])

    def _knowledge(
        self, learner: Learner, history: History, sound: np.ndarray, pending: list[Run]
    ) -> Knowledge:
        model, levels, x = learner.learn(history, sound), learner.levels, self._points(history)

        def in_model(x: Points, fidelities: np.ndarray) -> Runs:
            rows = np.isin(fidelities, levels)
            return Runs(x[rows], np.searchsorted(levels, fidelities[rows]))

        going = history.with_runs(pending)
        return Knowledge.of(
            Problem.of(model, self._space),
            in_model(self._points(going), going.fidelity),
            in_model(x[~sound], history.fidelity[~sound]),
            x[~sound & ~history.failed],
        )

    def _scouting_run(
        self,
        history: History,
        sound: np.ndarray,
        pending: list[Run],
        criteria: Criteria,
        allowed: np.ndarray,
    ) -> Run | None:
        """With nothing yet to relate the levels, the best cheap level is the best guess. So it is
        searched, for up to as many runs as its design had, and its best is made at the top."""
        level = history.fidelity[sound].max()
        rows = history.fidelity == level
        history, sound = history.with_runs(itertools.compress(history, rows)), sound[rows]
        goes_on = allowed[level] and len(history) + len(pending) < 2 * self._initial[level]
        if goes_on and (
            run := self._guided_run(self._scout, history, sound, pending, criteria, allowed)
        ):
            return run
        x = self._points(history)
        inside = sound & np.array([not fault for fault in self._space.faults(x)])
        if not inside.any():
            return None
        best = best_rows(self._values(history, criteria)[inside], len(criteria.objectives))[0]
        return self._run(x[inside][best[len(best) // 2]], self._top)

    def _untried(self, design: Points, begun: History, level: int) -> Run | None:
        taken = {run.place for run in begun if run.fidelity == level}
        return next((run for x in design if (run := self._run(x, level)).place not in taken), None)

    def _run(self, x: Float[np.ndarray, " d"], level: int) -> Run:
        return Run(self._space.each(x[None])[0], level, float(self._costs[level]), None, None)

    def _points(self, history: History) -> Points:
        return self._space.read(history.x, "The history") if history else self._space.lb[None][:0]

    def _values(self, history: History, criteria: Criteria) -> Float[np.ndarray, "n c"]:
        return criteria.values(history.y.reshape(len(history), -1))

    def _make_design(self, count: int) -> Points:
        rng = generator(self._key)
        return filled(self._space, sobol(count, len(self._space.variables), rng), rng)

    def _default_sizes(self) -> list[int]:
        """Enough cheap runs to see a shape. The suggestions buy more if they are worth it."""
        terms, cheap = self._space.freedoms + 1, self._costs[:-1]
        if self._top == 0:
            return [terms]
        sizes = _DESIGN_SHARE * self._top_cost(0) / len(cheap) / cheap
        return [*sizes.clip(terms, 10 * terms).round().astype(int).tolist(), 0]

    def _top_cost(self, runs: int) -> float:
        """Of that many high-fidelity runs, and of the design that they would otherwise need."""
        return min(self._costs[-1] * (self._space.freedoms + 1 + runs), self._budget)

    def _cheap_cost(self, tries: np.ndarray) -> float:
        """With half a run more, so that rounding decides nothing."""
        return tries[:-1] @ self._costs[:-1] + 0.49 * self._costs[0]

    def _can_afford(self, history: History, level: int) -> bool:
        """A cheap run is of no use unless a high-fidelity one can follow it."""
        needed = self._costs[sorted({level, self._top})]
        return total_cost([*history.cost, *needed]) <= self._budget
