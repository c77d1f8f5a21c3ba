"""The record of an optimisation's runs."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from .._data.labels import Names, positions

RETURNED = "It returned"
"""How the error of a run begins if it raised nothing."""


def total_cost(costs: Iterable[float]) -> float:
    """Summed as the decimals that a user wrote, so that three runs at 0.1 fit a budget of 0.3."""
    return float(sum(Decimal(str(cost)) for cost in costs))


class Run(NamedTuple):
    x: Any
    """As the simulation received it."""
    fidelity: int
    """The level, from 0 = cheapest."""
    cost: float
    y: Float[np.ndarray, "..."] | None
    """None if the run failed."""
    error: str | None
    """Why it failed."""

    @property
    def place(self) -> tuple[Any, ...]:
        """Equal for runs of one point."""
        return tuple(self.x.values() if isinstance(self.x, dict) else np.ravel(self.x).tolist())


@dataclasses.dataclass(frozen=True, repr=False)
class History(Sequence[Run]):
    """Every run in order. It is a sequence of `Run`s, and gives each field as an array."""

    runs: tuple[Run, ...] = ()
    output_names: Names = None
    """If the simulations return dicts or labelled series, the order of their outputs."""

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

    def plus(self, run: Run, names: Names) -> Self:
        """With a run whose outputs have these names. Raises for other outputs than earlier runs
        had, since every run of that level would be wasted."""
        shape, known = self.output_shape, self.output_names
        if run.y is not None and names and known:
            try:
                run = run._replace(y=run.y[positions(names, known, "The result")])
            except ValueError as error:
                run = run._replace(y=None, error=f"ValueError: {error}")
        if run.y is None:
            return self.with_runs((*self.runs, run))
        if shape is not None and run.y.size != math.prod(shape):
            raise ValueError(
                f"Every function must return the same {math.prod(shape)} outputs, but that of "
                f"level {run.fidelity} returned {run.y.tolist()} at {run.x}."
            )
        run = run._replace(y=run.y if shape is None else run.y.reshape(shape))
        return type(self)((*self.runs, run), known or names)

    @property
    def x(self) -> Any:
        """In a space with names, a dict of columns."""
        if self.runs and isinstance(self.runs[0].x, dict):
            return {name: np.array([run.x[name] for run in self]) for name in self.runs[0].x}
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
