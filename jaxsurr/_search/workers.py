"""Making runs: on an executor, or else one at a time in this thread."""

import concurrent.futures
import contextlib
import copy
from collections.abc import Callable
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any

import numpy as np

from .._data.arrays import to_numbers
from .._data.labels import Names, index_names
from .._data.settings import require_integer
from .checkpoint import Checkpoint, write_receipt
from .history import RETURNED, History, Run

Simulation = Callable[[Any], Any]


def perform(simulation: Simulation, run: Run, receipt: Path | None) -> tuple[Run, Names]:
    """The run with its outputs or its error, and the outputs' names. A worker calls this."""
    names = None
    try:
        result = simulation(copy.copy(run.x))  # it may overwrite its argument
        names, y = index_names(result), np.asarray(to_numbers(result, "The result"))
        if y.size and np.isfinite(y).all():
            run = run._replace(y=y.ravel() if y.ndim > 1 else y)
        else:
            run = run._replace(error=f"{RETURNED} {y.tolist()}.")
    except Exception as error:
        run = run._replace(error=f"{type(error).__name__}: {error}")
    if receipt:
        write_receipt(receipt, run, names)
    return run, names


def read_workers(executor: Any, workers: Any) -> int:
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise TypeError(f"`executor` must be a concurrent.futures.Executor, not {executor!r}.")
    if workers is None and executor is not None:
        raise TypeError("With an `executor`, say how many runs to keep going, as in workers=4.")
    require_integer("workers", 1 if workers is None else workers, 1)
    if executor is None and (workers or 1) > 1:
        raise TypeError("Several `workers` need an `executor`, such as ThreadPoolExecutor(4).")
    return workers or 1


class Workers:
    """The runs that are going on, and the history of those that have ended."""

    def __init__(self, executor: Executor | None, file: Checkpoint | None, history: History):
        self._executor, self._file, self.history = executor, file, history
        self._running: dict[Future, tuple[Run, Path | None]] = {}

    @property
    def pending(self) -> list[Run]:
        return [run for run, _ in self._running.values()]

    def start(self, simulation: Simulation, run: Run) -> None:
        if self._executor is None:
            future, receipt = Future(), None
            future.set_result(perform(simulation, run, None))
        else:
            receipt = self._file.new_receipt() if self._file else None
            future = self._executor.submit(perform, simulation, run, receipt)
        self._running[future] = run, receipt

    def collect(self, wait: bool) -> list[Run]:
        """Records the runs that have ended, and returns them. It can `wait` for the first."""
        concurrent.futures.wait(self._running, None if wait else 0, "FIRST_COMPLETED")
        before = len(self.history)
        for future in [future for future in self._running if future.done()]:
            self._record(future)
        return list(self.history[before:])

    def _record(self, future: Future) -> None:
        run, receipt = self._running[future]
        try:
            # Dask has tried such a run on several workers. Any other error is the executor's own.
            if type(error := future.exception()).__name__ == "KilledWorker":
                self.history = self.history.plus(run._replace(error=f"KilledWorker: {error}"), None)
            else:
                self.history = self.history.plus(*future.result())
        except ValueError:
            if receipt:
                receipt.unlink(missing_ok=True)  # or its wrong outputs would stop a mended search
            raise
        finally:
            del self._running[future]
        if self._file:
            self._file.write(self.history, [receipt] if receipt else [])

    def stop(self, wait: bool) -> None:
        """Waits for the pending runs or cancels them, and keeps all that have a result."""
        for future in self._running if not wait else ():
            future.cancel()
        concurrent.futures.wait(self._running, None if wait else 0)
        for future in [future for future in self._running if future.done()]:
            with contextlib.suppress(BaseException):  # the first error is on its way to the user
                self._record(future)
        if self._file:
            self._file.write(self.history, [])
