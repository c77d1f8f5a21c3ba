"""The record of an optimisation's runs, and its checkpoint file."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from .._atomic import replacing
from .._data.labels import Names
from .problem import Domain

_FORMAT = "jaxsurr optimize checkpoint"
_VERSION = 1
RETURNED = "It returned"
"""How the error of a run begins if it raised nothing."""


def total_cost(costs: Iterable[float]) -> float:
    """Summed as the decimals that a user wrote, so that three runs at 0.1 fit a budget of 0.3."""
    return float(sum(Decimal(str(cost)) for cost in costs))


class Run(NamedTuple):
    x: Float[np.ndarray, "..."]
    fidelity: int
    """The level, from 0 = cheapest."""
    cost: float
    y: Float[np.ndarray, "..."] | None
    """None if the run failed."""
    error: str | None
    """Why it failed."""


@dataclasses.dataclass(frozen=True, repr=False)
class History(Sequence[Run]):
    """Every run in order. It is a sequence of `Run`s, and gives each field as an array."""

    runs: tuple[Run, ...] = ()
    output_names: Names = None
    """If the simulations return labelled series, the order of their outputs."""

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __repr__(self) -> str:
        levels = np.bincount(self.fidelity).tolist()
        return f"History(runs by level {levels}, {self.failed.sum()} failed, cost {self.spent:.6g})"

    def with_runs(self, runs: Iterable[Run]) -> Self:
        return dataclasses.replace(self, runs=tuple(runs))

    def at_costs(self, costs: Float[np.ndarray, " levels"]) -> Self:
        return self.with_runs(run._replace(cost=float(costs[run.fidelity])) for run in self)

    def plus(self, run: Run) -> Self:
        return self.with_runs((*self.runs, run))

    @property
    def x(self) -> Float[np.ndarray, "n ..."]:
        return np.array([run.x for run in self])

    @property
    def y(self) -> Float[np.ndarray, "n ..."]:
        """NaN for a failed run."""
        missing = np.full(self.output_shape or (), np.nan)
        return np.array([missing if run.y is None else run.y for run in self])

    @property
    def fidelity(self) -> Int[np.ndarray, " n"]:
        return np.array([run.fidelity for run in self], int)

    @property
    def cost(self) -> Float[np.ndarray, " n"]:
        return np.array([run.cost for run in self], float)

    @property
    def failed(self) -> Bool[np.ndarray, " n"]:
        return np.array([run.y is None for run in self], bool)

    @property
    def spent(self) -> float:
        return total_cost(self.cost)

    @property
    def output_shape(self) -> tuple[int, ...] | None:
        """None until a run has succeeded."""
        return next((run.y.shape for run in self if run.y is not None), None)

    def succeeded_at(self, level: int) -> Bool[np.ndarray, " n"]:
        return (self.fidelity == level) & ~self.failed


class Checkpoint(NamedTuple):
    """A JSON file that holds a history, and the problem to which it belongs."""

    path: Path
    domain: Domain
    levels: int

    def write(self, history: History) -> None:
        runs = [run._asdict() for run in history]
        content = {"format": _FORMAT, "version": _VERSION, "problem": self._problem, "runs": runs}
        content["output_names"] = history.output_names
        with replacing(self.path) as file:
            file.write(json.dumps(content, default=lambda array: array.tolist()).encode())

    def read(self) -> History:
        """The runs so far; none if there is no file yet."""
        if not self.path.exists():
            return History()
        try:
            content = json.loads(self.path.read_bytes())
            if (content["format"], content["version"]) != (_FORMAT, _VERSION):
                raise ValueError(f"it is a {content['format']} of version {content['version']}")
            problem = content["problem"]
            if problem == self._problem:
                runs = tuple(self._read_run(**run) for run in content["runs"])
                history = History(runs, tuple(content.get("output_names") or ()) or None)
                if len({run.y.shape for run in history if run.y is not None}) > 1:
                    raise ValueError("its runs have different numbers of outputs")
                return history
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(
                f"{self.path} is damaged, or is not a checkpoint that this version of jaxsurr "
                f"reads ({error!r}). It is left as it is; give another path."
            ) from error
        raise ValueError(
            f"{self.path} is the checkpoint of another problem: it has {problem}, and this one "
            f"has {self._problem}. Give another path."
        )

    @property
    def _problem(self) -> dict[str, Any]:
        return {"lb": self.domain.lb.tolist(), "ub": self.domain.ub.tolist(), "levels": self.levels}

    def _read_run(self, x: Any, fidelity: int, cost: float, y: Any, error: str | None) -> Run:
        x, y = np.array(x, float), None if y is None else np.array(y, float)
        finite = np.isfinite(np.hstack([x, cost, 0 if y is None else y])).all()
        if not (finite and x.shape == self.domain.lb.shape and fidelity in range(self.levels)):
            raise ValueError(f"the run at {x} is not one of this problem's")
        return Run(x, fidelity, float(cost), y, error)
