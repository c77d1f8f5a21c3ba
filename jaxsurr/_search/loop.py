"""The whole optimisation: run, record, plan, and again."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from tqdm.auto import tqdm

from .._api.model import AbstractModel
from .._base import AbstractStructure, show
from .._compile import Effort, compiled, compiling
from .._data.arrays import to_numbers
from .._data.dataset import doubled_capacity
from .._data.labels import index_names
from .._data.settings import require_positive
from .history import RETURNED, Checkpoint, History, Run
from .learner import Learner
from .outage import without_outages
from .planner import Planner
from .problem import (
    Constraints,
    Criteria,
    Domain,
    OutputFunction,
    is_feasible,
    ranking,
    read_costs,
    read_functions,
)

Simulation = Callable[[Any], Any]

_progress_bar = functools.partial(
    tqdm, bar_format="{percentage:3.0f}%|{bar}| spent {n:.4g} of {total:.4g} [{elapsed}{postfix}]"
)
_logger = logging.getLogger("jaxsurr")


class Optimization(NamedTuple):
    x: Any
    """The best high-fidelity run's point; None if interrupted before there was one."""
    y: Any
    """That run's outputs."""
    feasible: bool
    """False if no such run meets the constraints. `x` then comes nearest to doing so."""
    model: AbstractModel | None
    """Fitted to every run that succeeded. If interrupted, it is the last one fitted, or None."""
    history: History
    interrupted: bool


def optimize(
    functions: Simulation | Sequence[Simulation],
    lb: Any,
    ub: Any,
    costs: Any,
    budget: float,
    *,
    objective: OutputFunction | None = None,
    constraints: Constraints | None = None,
    structure: AbstractStructure | None = None,
    initial: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
    key: Any = None,
) -> Optimization:
    """Minimises the last of `functions`, with the help of the cheaper ones, within a budget.

    A run that raises or returns NaN is charged, recorded and avoided. If runs fail even where they
    had succeeded, or no high-fidelity run succeeds, it raises a `RuntimeError`; resuming is not
    charged for those. Ctrl-C returns the result so far. Any error that does escape carries the
    runs made, as its `history` attribute.

    Args:
        functions: One a level, cheapest first. Each takes one point as a NumPy array (a number,
            if `lb` and `ub` are numbers), and returns a number or a sequence of them.
        lb: The domain's lower corner.
        ub: Its upper corner.
        costs: Of one run at each level, cheapest first.
        budget: The most to spend, in the unit of `costs`, counting a checkpoint's runs at these
            costs.
        objective: As for `find_minimum`.
        constraints: As for `find_minimum`.
        structure: One with error bars. By default co-kriging, or Kriging for one level.
        initial: How many runs of a nested Sobol design to start with, at each level.
        checkpoint: A file that is rewritten after each run, and resumed from if it exists.
        progress: Whether to show a progress bar.
        key: For the design, the fits and the searches. The default is fixed, so results repeat.
    """
    simulations = _read_simulations(functions)
    domain, costs = Domain.read(lb, ub), read_costs(costs, len(simulations))
    budget = _read_budget(budget, costs)
    read_functions(objective, constraints)
    learner = Learner(structure, domain, len(costs), key)
    planner = Planner(learner, domain, costs, budget, initial, key)
    # The path is made absolute because simulations often change the working directory.
    file = (
        None if checkpoint is None else Checkpoint(Path(checkpoint).resolve(), domain, len(costs))
    )
    history = _resume(file, costs) if file else History()
    top, interrupted = len(costs) - 1, False

    @functools.cache
    def criteria_for(shape: tuple[int, ...] | None) -> Criteria | None:
        """The outputs' shape is known once a run has succeeded."""
        return None if shape is None else Criteria(objective, constraints, shape)

    def best() -> tuple[Any, Any, bool]:
        return _best_so_far(history, top, criteria_for(history.output_shape))

    try:
        if file:
            file.write(history)  # a bad path must fail before a run is paid for
        with _progress_bar(total=budget, initial=history.spent, disable=not progress) as bar:
            while planned := planner.next_run(history, criteria_for(history.output_shape)):
                x, level = planned
                history = _with_run(history, simulations[level], x, level, costs[level])
                if file:
                    file.write(history)
                _report(bar, history, *best()[1:])
        with compiling(None, Effort.FULL):
            learner.learn(history)
    except KeyboardInterrupt:
        interrupted = True
        _logger.warning("Interrupted; returning the %d runs that finished.", len(history))
        if file:
            file.write(history)
    except BaseException as error:
        error.history = history  # pyright: ignore[reportAttributeAccessIssue]
        error.add_note(f"The {len(history)} finished runs are in this error's `history`.")
        raise
    return Optimization(*best(), learner.model, history, interrupted)


def _resume(file: Checkpoint, costs: np.ndarray) -> History:
    saved = file.read()
    history = without_outages(saved, len(costs))
    priced = history.at_costs(costs)
    if saved:
        notes = [f"Resumed {len(history)} runs from {file.path}, at a cost of {priced.spent:.6g}."]
        if not np.array_equal(priced.cost, history.cost):
            notes.append(f"They are priced anew: at the saved costs it was {history.spent:.6g}.")
        if dropped := len(saved) - len(history):
            notes.append(f"{dropped} more failed while a level was down, and are not charged.")
        _logger.warning(" ".join(notes))
    return priced


def _read_simulations(functions: Any) -> list[Simulation]:
    simulations = list(functions) if isinstance(functions, Sequence) else [functions]
    if not simulations or not all(map(callable, simulations)):
        raise TypeError(f"`functions` must list one function a level, but is {functions!r}.")
    return simulations


def _read_budget(budget: Any, costs: np.ndarray) -> float:
    budget = to_numbers(budget, "`budget`")
    require_positive("budget", budget)
    if budget.ndim or budget < costs[-1]:
        raise ValueError(
            f"`budget` must be one number, enough for a high-fidelity run at {costs[-1]}, but is "
            f"{budget}. It is in the unit of `costs`."
        )
    return float(budget)


def _with_run(
    history: History, simulation: Simulation, x: np.ndarray, level: int, cost: float
) -> History:
    run = Run(np.array(x), level, float(cost), None, None)
    try:
        result = simulation(run.x.copy()[()])  # it may overwrite its argument
        names = history.output_names or index_names(result)
        y = np.asarray(to_numbers(result, "The result", names))
    except Exception as error:
        return history.plus(run._replace(error=f"{type(error).__name__}: {error}"))
    if y.size == 0 or not np.isfinite(y).all():
        return history.plus(run._replace(error=f"{RETURNED} {y.tolist()}."))
    run = _conformed(run._replace(y=y.ravel() if y.ndim > 1 else y), history.output_shape)
    return dataclasses.replace(history, output_names=names).plus(run)


def _conformed(run: Run, shape: tuple[int, ...] | None) -> Run:
    """Raises for other outputs than earlier runs had: every run of that level would be wasted."""
    if run.y is None or shape is None:
        return run
    if run.y.size != math.prod(shape):
        raise ValueError(
            f"Every function must return the same {math.prod(shape)} outputs, but that of level "
            f"{run.fidelity} returned {run.y.tolist()} at {run.x.tolist()}."
        )
    return run._replace(y=run.y.reshape(shape))


def _report(bar: tqdm, history: History, best: Any, feasible: bool) -> None:
    run = history[-1]
    if run.error is not None:
        _logger.warning("The level %d run at %s failed. %s", run.fidelity, run.x, run.error)
    runs = f"runs by level {np.bincount(history.fidelity).tolist()}"
    bar.n = history.spent
    bar.set_postfix_str(f"{runs}, best {show(np.asarray(best))}" if feasible else runs)


def _best_so_far(history: History, top: int, criteria: Criteria | None) -> tuple[Any, Any, bool]:
    if criteria is None or not history.succeeded_at(top).any():
        return None, None, False
    rows = np.flatnonzero(history.succeeded_at(top))
    rows = np.resize(rows, doubled_capacity(len(rows), 64))
    index, feasible = _leader(criteria, history.y[rows].reshape(len(rows), -1))
    row = rows[int(index)]
    return history.x[row], history.y[row], bool(feasible)


@compiled
def _leader(criteria: Criteria, y: Float[Array, "n k"]) -> tuple[Array, Array]:
    values = jax.vmap(criteria)(y)
    index = ranking(values)[0]
    return index, is_feasible(values[index])
