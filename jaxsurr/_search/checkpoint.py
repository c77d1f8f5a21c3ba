"""The files from which an optimisation resumes."""

import contextlib
import glob
import hashlib
import json
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._atomic import replacing
from .._data.labels import Names
from .._data.space import Space
from .history import History, Run

_FORMAT = "jaxsurr optimize checkpoint"
_VERSION = 1


def _write(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, default=lambda array: array.tolist()).encode())


def write_receipt(path: Path, run: Run, names: Names) -> None:
    """A worker's own record of a run, in case the process that asked for it has died."""
    with contextlib.suppress(OSError):  # a worker on another machine may not see the folder
        _write(path, {"run": run._asdict(), "output_names": names})


class Checkpoint(NamedTuple):
    """A JSON file that holds a history, and the problem to which it belongs."""

    path: Path
    space: Space
    levels: int

    def new_receipt(self) -> Path:
        return self.path.with_name(f"{self.path.name}.{uuid.uuid4().hex}.run")

    def receipts(self) -> list[Path]:
        return sorted(self.path.parent.glob(f"{glob.escape(self.path.name)}.{'?' * 32}.run"))

    def write(self, history: History, receipts: list[Path]) -> None:
        """`receipts` are of runs in the history, and are no longer needed."""
        runs = [run._asdict() for run in history]
        content = {"format": _FORMAT, "version": _VERSION, "problem": self._problem, "runs": runs}
        _write(self.path, content | {"output_names": history.output_names})
        for receipt in receipts:
            receipt.unlink(missing_ok=True)

    def read(self, receipts: list[Path]) -> History:
        """The runs so far; none if there is no file yet."""
        if not self.path.exists():
            return History()
        try:
            content = json.loads(self.path.read_bytes())
            if (content["format"], content["version"]) != (_FORMAT, _VERSION):
                raise ValueError(f"it is a {content['format']} of version {content['version']}")
            problem = content["problem"]
            if problem == self._problem:
                return self._read_history(content, receipts)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(
                f"{self.path} is damaged, or is not a checkpoint that this version of jaxsurr "
                f"reads ({error!r}). It is left as it is; give another path."
            ) from error
        raise ValueError(
            f"{self.path} is the checkpoint of another problem: it has {problem}, and this one "
            f"has {self._problem}. Give another path."
        )

    def _read_history(self, content: dict[str, Any], receipts: list[Path]) -> History:
        runs = tuple(self._read_run(**run) for run in content["runs"])
        if len({run.y.shape for run in runs if run.y is not None}) > 1:
            raise ValueError("its runs have different numbers of outputs")
        history = History(runs, tuple(content.get("output_names") or ()) or None)
        # The process may have died between saving a run and removing its receipt.
        saved = {(run.place, run.fidelity, run.error) for run in runs}
        for receipt in (json.loads(path.read_bytes()) for path in receipts):
            run, names = self._read_run(**receipt["run"]), receipt["output_names"]
            if (run.place, run.fidelity, run.error) not in saved:
                history = history.plus(run, names and tuple(names))
        return history

    @property
    def _problem(self) -> dict[str, Any]:
        space, shape = self.space, self.space.point_shape
        if space.candidates is not None:
            digest = hashlib.sha256(np.unique(space.candidates, axis=0).tobytes()).hexdigest()
            return {"candidates": digest, "levels": self.levels}
        if space.names:
            pairs = zip(space.names, space.variables, strict=True)
            return {"space": {name: repr(v.given()) for name, v in pairs}, "levels": self.levels}
        lb, ub = space.lb.reshape(shape).tolist(), space.ub.reshape(shape).tolist()
        return {"lb": lb, "ub": ub, "levels": self.levels}

    def _read_run(self, x: Any, fidelity: int, cost: float, y: Any, error: str | None) -> Run:
        points, y = self.space.read(x, "A run"), None if y is None else np.array(y, float)
        finite = np.isfinite(np.hstack([points.ravel(), cost, 0 if y is None else y])).all()
        if not (finite and len(points) == 1 and fidelity in range(self.levels)):
            raise ValueError(f"the run at {x} is not one of this problem's")
        return Run(self.space.each(points)[0], fidelity, float(cost), y, error)
