"""Telling runs that fail where they are from a simulation that fails everywhere.

The first kind is charged and avoided. The second, from a typo or an outage, stops the search.
All is read from the history, so a checkpoint needs no further record.
"""

import numpy as np
from jaxtyping import Int

from .history import RETURNED, History, Run

_SUSPICIOUS = 3
"""After this many failures in a row, a level repeats a run that succeeded."""
_CHECKS = 2
"""If so many such repeats fail too, it is down. One could be the bad luck of a flaky solver."""
_FIRST_TRIES = 6
"""For a level that has yet to succeed. Unless all raise alike, it gets its whole design too."""


def _streak(history: History, level: int) -> Int[np.ndarray, " failures"]:
    """The level's runs since its last success."""
    latest = np.flatnonzero(history.succeeded_at(level)).max(initial=-1)
    rows = np.flatnonzero(history.fidelity == level)
    return rows[rows > latest]


def _successes(history: History, level: int) -> list[Run]:
    return [run for run in history if run.fidelity == level and run.y is not None]


def _is_suspect(history: History, level: int) -> bool:
    """Each repeat that succeeded shows a region of failures, and doubles the patience."""
    points = [run.place for run in _successes(history, level)]
    patience = _SUSPICIOUS * 2 ** min(len(points) - len(set(points)), 2)
    return len(_streak(history, level)) >= (patience if points else 1)


def never_works(history: History, level: int, initial: int) -> bool:
    """A typo raises the same error everywhere, while a hard domain seldom does."""
    errors = [run.error for run in history if run.fidelity == level]
    if None in errors:
        return False
    alike = len(set(errors)) == 1 and not str(errors[0]).startswith(RETURNED)
    return len(errors) >= (_FIRST_TRIES if alike else max(_FIRST_TRIES, initial))


def check_run(history: History, levels: int) -> Run | None:
    """A run that succeeded, to repeat because its level has kept failing since."""
    suspects = [level for level in range(levels) if _is_suspect(history, level)]
    return next((runs[-1] for level in suspects if (runs := _successes(history, level))), None)


def require_working(history: History, initial: list[int], finished: bool = False) -> None:
    """Raises if a level is down. A cheap one that has never worked is merely left out."""
    for level in range(len(initial)):
        streak = [history[row] for row in _streak(history, level)]
        successes, is_top = _successes(history, level), level == len(initial) - 1
        if successes:
            if sum(run.place == successes[-1].place for run in streak) < _CHECKS:
                continue
            finding = f"Level {level} now fails even at {successes[-1].x}, where it had succeeded."
        elif is_top and (finished or never_works(history, level, initial[-1])):
            finding = (
                f"No high-fidelity run succeeded in {len(streak)} tries. If it fails in most of "
                "the domain, narrow the bounds, or return NaN there and raise `initial`."
            )
        else:
            continue
        cause = streak[-1].error if streak else "None was in budget."
        raise RuntimeError(
            f"{finding} The last run says: {cause}\nA search that is resumed from its `checkpoint` "
            "is not charged for these failures."
        )


def without_outages(history: History, levels: int) -> History:
    """Less the failures that say nothing about their points, since a whole level was down."""
    down = [level for level in range(levels) if _is_suspect(history, level)]
    rows = {int(row) for level in down for row in _streak(history, level)}
    # The levels often share what broke, and a search can end before it has checked a new error.
    last = int(np.flatnonzero(~history.failed).max(initial=-1))
    known = set() if len(history) - 1 in rows else {run.error for run in history[: last + 1]}
    rows.update(row for row in range(last + 1, len(history)) if history[row].error not in known)
    return history.with_runs(run for row, run in enumerate(history) if row not in rows)
