"""The run that an optimisation makes next: a design first, then suggestions, within budget."""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from .._api.model import AbstractModel
from .._compile import Effort, compiling
from .candidates import LEAST_GAP, Failures, rate_for_minimum
from .designs import read_sizes, sample
from .history import History, total_cost
from .learner import Learner
from .minimise import locate_minimum
from .outage import check_run, never_works, require_working
from .problem import Criteria, Domain
from .suggest import Choice, best_run

MAX_CHEAP_RUNS = 512
"""At each cheaper level. Past this, a fit takes longer than such runs are likely to."""

_NEGLIGIBLE = 1e-3
"""The value of a high-fidelity run, as a share of the objective's standard deviation."""

_FILLING_RUNS_AN_INPUT = 32


class Planner:
    def __init__(
        self,
        learner: Learner,
        domain: Domain,
        costs: Float[np.ndarray, " levels"],
        budget: float,
        initial: Any,
        key: Any,
    ):
        self._learner, self._domain, self._key = learner, domain, key
        self._costs, self._budget, self._top = costs, budget, len(costs) - 1
        self._varying = int(np.sum(domain.lb < domain.ub))
        if not self._varying:
            raise ValueError("`lb` equals `ub`, so there is nothing to choose.")
        self._initial = self._default_sizes() if initial is None else read_sizes("initial", initial)
        if len(self._initial) != len(costs):
            raise ValueError(f"`initial` must hold one size for each of the {len(costs)} levels.")

    def next_run(self, history: History, criteria: Criteria | None) -> tuple[Any, int] | None:
        """A point and a level, or None once the budget allows no more. Raises for an outage."""
        tries = np.bincount(history.fidelity, minlength=len(self._costs))
        affordable = np.array([self._can_afford(history, level) for level in range(len(tries))])
        require_working(history, self._initial, finished=not affordable[-1])
        if not affordable[-1]:
            return None
        if (check := check_run(history, len(tries))) and affordable[check.fidelity]:
            return check.x, check.fidelity
        for level, size in enumerate(self._initial):
            if affordable[level] and tries[level] < size and not never_works(history, level, size):
                return self._design_point(int(tries[level])), level
        if criteria is None or not history.succeeded_at(self._top).any():
            return self._design_point(int(tries[-1])), self._top
        allowed = affordable & np.append(tries[:-1] < MAX_CHEAP_RUNS, True)
        # It is a long loop, and a search repeats only if all its programs round alike.
        with compiling(None, Effort.FULL):
            return self._guided_run(history, criteria, tries, allowed)

    def _guided_run(
        self, history: History, criteria: Criteria, tries: np.ndarray, allowed: np.ndarray
    ) -> tuple[Any, int]:
        model, levels = self._learner.learn(history), self._learner.levels
        rate = functools.partial(rate_for_minimum, criteria)

        def choose(allowed: np.ndarray) -> Choice:
            costs = np.where(allowed, self._costs, np.inf)[levels]
            choice = best_run(rate, model, costs, self._failures(history, levels), self._key)
            return choice._replace(level=levels[choice.level])

        x, level, value_per_cost = choose(allowed)
        if len(levels) == 1:
            return x, level
        # The model thinks that it is done. It can be wrong only where it has not looked, and
        # looking is cheap.
        if value_per_cost * self._costs[-1] < _NEGLIGIBLE:
            if allowed[levels[0]] and self._may_explore(history, levels[0]):
                return self._design_point(int(tries[levels[0]])), levels[0]
            x, level, _ = choose(np.arange(len(tries)) == self._top)
        # Until the levels have been compared, doubt is large everywhere and says little about
        # where to go. So the first choice at the top tests what the cheap levels predict.
        if level == self._top and tries[-1] == self._initial[-1]:
            x = self._untried_minimum(model, criteria, history, otherwise=x)
        return x, level

    def _may_explore(self, history: History, level: int) -> bool:
        """Up to the cost of one high-fidelity run between two of them, until the box is filled."""
        latest = np.flatnonzero(history.fidelity == self._top)[-1]
        unfilled = np.sum(history.fidelity == level) < _FILLING_RUNS_AN_INPUT * self._varying
        return bool(unfilled and total_cost(history.cost[latest + 1 :]) < self._costs[-1])

    def _default_sizes(self) -> list[int]:
        """Enough cheap runs to see a shape. The suggestions buy more if they are worth it."""
        varying, (*cheap, top) = self._varying, self._costs
        if not cheap:
            return [varying + 1]
        share = min(top * (varying + 1), self._budget) / 5 / len(cheap)
        sizes = np.clip(share / np.array(cheap), varying + 1, 10 * (varying + 1))
        return [*sizes.round().astype(int).tolist(), 1]

    def _can_afford(self, history: History, level: int) -> bool:
        """A cheap run is of no use unless a high-fidelity one can follow it."""
        needed = self._costs[sorted({level, self._top})]
        return total_cost([*history.cost, *needed]) <= self._budget

    def _design_point(self, index: int) -> Float[np.ndarray, "..."]:
        return sample(index + 1, *self._domain, key=self._key)[index]

    def _failures(self, history: History, levels: list[int]) -> Failures:
        rows = history.failed & np.isin(history.fidelity, levels)
        fidelities = np.searchsorted(levels, history.fidelity[rows])
        return Failures.padded(history.x[rows].reshape(-1, self._domain.inputs), fidelities)

    def _untried_minimum(
        self, model: AbstractModel, criteria: Criteria, history: History, otherwise: Any
    ) -> Any:
        x, _ = jax.device_get(locate_minimum(model, criteria))
        points = np.array([x, *history.x[history.fidelity == self._top]])
        new, *tried = self._domain.to_unit(points.reshape(len(points), -1))
        return x if np.linalg.norm(tried - new, axis=1).min() > LEAST_GAP else otherwise
