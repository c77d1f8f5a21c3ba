"""The whole optimisation: run, record, plan, and again."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from .._api.model import AbstractModel
from .._base import AbstractStructure, show
from .._compile import Effort, compiling
from .._data.arrays import to_numbers
from .._data.labels import Names
from .._data.settings import require_positive
from .._data.space import Space, read_space
from .checkpoint import Checkpoint
from .criteria import Constraints, Criteria, OutputFunction, read_costs, read_functions
from .history import History, Run
from .learner import Learner
from .minimise import Front, Minimum
from .outage import without_outages
from .pareto import best_rows
from .planner import Planner
from .problem import Problem
from .workers import Simulation, Workers, read_workers

_progress_bar = functools.partial(
    tqdm, bar_format="{percentage:3.0f}%|{bar}| spent {n:.4g} of {total:.4g} [{elapsed}{postfix}]"
)
_logger = logging.getLogger("jaxsurr")


class Optimization(NamedTuple):
    x: Any
    """The best high-fidelity run's point; None if interrupted before there was one.

    With several objectives it is the front of those runs, a row a point."""
    y: Any
    """That run's outputs. If the model takes them to be noisy, its estimate of them."""
    feasible: bool
    """False if no such run meets the constraints. `x` then comes nearest to doing so."""
    model: AbstractModel | None
    """Fitted to every run that gave a value. If interrupted, the last one fitted, or None."""
    history: History
    interrupted: bool


class FrontOptimization(Optimization):
    """The result for several objectives."""

    front: Front


def optimize(
    functions: Simulation | Sequence[Simulation],
    lb: Any = None,
    ub: Any = None,
    costs: Any = None,
    budget: float | None = None,
    *,
    space: Space | None = None,
    objective: OutputFunction | None = None,
    constraints: Constraints | None = None,
    structure: AbstractStructure | None = None,
    initial: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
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
            if `lb` and `ub` are numbers; a dict, in a space with names), and returns a number, a
            sequence of them, or a dict.
        lb: The domain's lower corner.
        ub: Its upper corner.
        costs: Of one run at each level, cheapest first.
        budget: The most to spend, in the unit of `costs`, counting a checkpoint's runs at these
            costs.
        space: In place of `lb` and `ub`.
        objective: As for `find_minimum`.
        constraints: As for `find_minimum`.
        structure: One with error bars. By default co-kriging, or Kriging for one level.
        initial: How many runs of a nested Sobol design to start with, at each level.
        checkpoint: A file that is rewritten after each run, and resumed from if it exists.
        executor: Any `concurrent.futures.Executor` to make the runs on. It is left open.
        workers: How many runs to keep going on it. The next is planned as soon as one ends.
        progress: Whether to show a progress bar.
        key: For the design, the fits and the searches. The default is fixed, so results repeat.
    """
    simulations = _read_simulations(functions)
    if costs is None or budget is None:
        raise TypeError("`optimize` needs `costs`, one a level, and a `budget` in their unit.")
    space, costs = read_space(space, lb, ub), read_costs(costs, len(simulations))
    budget, workers = _read_budget(budget, costs), read_workers(executor, workers)
    read_functions(objective, constraints)
    learner = Learner(structure, space, len(costs), workers - 1, key)
    planner = Planner(learner, space, costs, budget, initial, key)
    # The path is made absolute because simulations often change the working directory.
    file = None if checkpoint is None else Checkpoint(Path(checkpoint).resolve(), space, len(costs))
    runs, interrupted = Workers(executor, file, _resume(file, costs) if file else History()), False

    @functools.cache
    def criteria_for(shape: tuple[int, ...] | None, names: Names) -> Criteria | None:
        return None if shape is None else Criteria(objective, constraints, shape, names)

    def criteria() -> Any:
        """The outputs' shape is known once a run has succeeded."""
        return criteria_for(runs.history.output_shape, runs.history.output_names)

    def best(model: AbstractModel | None = None) -> Minimum:
        return _best_runs(runs.history, len(costs) - 1, space, criteria(), model)

    try:
        with _progress_bar(total=budget, initial=runs.history.spent, disable=not progress) as bar:
            while True:
                is_free = len(runs.pending) < workers
                run = planner.next_run(runs.history, runs.pending, criteria()) if is_free else None
                if run:
                    runs.start(simulations[run.fidelity], run)
                elif not runs.pending:
                    break
                _report(runs.collect(wait=run is None), bar, runs.history, best)
        with compiling(None, Effort.FULL):
            learner.learn(runs.history, planner.sound_runs(runs.history, criteria()))
    except KeyboardInterrupt:
        interrupted = True
        runs.stop(wait=False)
        _logger.warning("Interrupted; returning the %d runs that finished.", len(runs.history))
    except BaseException as error:
        runs.stop(wait=isinstance(error, Exception))
        error.history = runs.history  # pyright: ignore[reportAttributeAccessIssue]
        error.add_note(f"The {len(runs.history)} finished runs are in this error's `history`.")
        raise
    found = best(learner.model)
    if not isinstance(found, Front):
        return Optimization(*found, learner.model, runs.history, interrupted)
    result = FrontOptimization(*found, learner.model, runs.history, interrupted)
    result.front = found
    return result


def _resume(file: Checkpoint, costs: np.ndarray) -> History:
    receipts = file.receipts()
    saved = file.read(receipts)
    history = without_outages(saved, len(costs))
    priced = history.at_costs(costs)
    if saved:
        notes = [f"Resumed {len(history)} runs from {file.path}, at a cost of {priced.spent:.6g}."]
        if not np.array_equal(priced.cost, history.cost):
            notes.append(f"They are priced anew: at the saved costs it was {history.spent:.6g}.")
        if dropped := len(saved) - len(history):
            notes.append(f"{dropped} more failed while a level was down, and are not charged.")
        _logger.warning(" ".join(notes))
    file.write(priced, receipts)  # a bad path must fail before a run is paid for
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


def _report(ended: list[Run], bar: tqdm, history: History, best: Callable[[], Minimum]) -> None:
    for run in ended:
        if run.error is not None:
            _logger.warning("The level %d run at %s failed. %s", run.fidelity, run.x, run.error)
    if ended and not bar.disable:
        found, runs = best(), f"runs by level {np.bincount(history.fidelity).tolist()}"
        is_front, bar.n = isinstance(found, Front), history.spent
        leader = f"{len(found.y)} on the front" if is_front else f"best {show(np.asarray(found.y))}"
        bar.set_postfix_str(f"{runs}, {leader}" if found.feasible else runs)


def _best_runs(
    history: History, top: int, space: Space, criteria: Criteria | None, model: AbstractModel | None
) -> Minimum:
    runs = history.with_runs(run for run in history if run.fidelity == top and run.y is not None)
    if criteria is None or not runs:
        return Minimum(None, None, False)
    x, y = space.read(runs.x, "The history"), runs.y.reshape(len(runs), -1)
    if model is not None and not model.state.structure.exactness().interpolates:
        # The least of many noisy values is a lucky draw. A penalty is in no model, and stays.
        problem = Problem.of(model, space)
        is_fitted = (x[:, None] == problem.samples[-1][0]).all(2).any(1)
        y = np.where(is_fitted[:, None], problem.outputs(x), y)
    inside = np.flatnonzero([not fault for fault in space.faults(x)])
    if len(inside) == 0:
        return Minimum(None, None, False)
    rows, feasible = best_rows(criteria.values(y[inside]), len(criteria.objectives))
    x, y = x[inside[rows]], y[inside[rows]].reshape(len(rows), *runs.y.shape[1:])
    if len(criteria.objectives) == 1:
        return Minimum(space.each(x)[0], y[0], feasible)
    return Front.of(space.shown(x), y, feasible, criteria, history.output_names)
