"""Reading formats 1 and 2, whose models lack some parts. Here those are switched off."""

from collections.abc import Callable

import numpy as np

Read = Callable[[str], np.ndarray]

_STRAIGHT = 1e-9
"""The sharpness of a warp that is the identity to rounding."""
_ADDED_PARTS = 2


def upgraded(name: str, read: Read, wanted: set[str]) -> np.ndarray:
    """The array that format 3 calls `name`, from those that `read` finds by format 2's names."""
    folder, _, leaf = name.rpartition("/")
    if "/model" not in folder or "/network" in folder:
        return read(name)
    if "/own/" in name:
        return np.ones_like(read(folder)) if leaf == "inflation" else read(name)

    def like(sibling: str, value: float = 0) -> np.ndarray:
        return np.full_like(read(f"{folder}/{sibling}"), value)

    if leaf == "part_variances":
        variances = read(name)
        return np.pad(variances, [(0, 0)] * (variances.ndim - 1) + [(0, _ADDED_PARTS)])
    if "warp_" in leaf and f"{folder}/rho" in wanted:
        if leaf.endswith("limits"):
            return np.stack([like("rho", -1), like("rho", 1)], -1)
        return like("rho", {"sharpness": _STRAIGHT, "scale": 1}.get(leaf.split("_")[-1], 0))
    added = {
        "inflation": lambda: like("nugget", 1),
        "ridge": lambda: like("theta"),
        "interaction_theta": lambda: like("nugget"),
        "interaction_variance": lambda: like("nugget"),
        "centroid": lambda: like("x_middle"),
        "below_slopes": lambda: like("x_middle"),
        "seen": lambda: like("prior_rho", 1),
        "unseen": lambda: like("x_middle")[..., None] * like("x_middle")[..., None, :],
        "trust": lambda: like("rho", 1),
        "carry": lambda: like("rho"),
    }
    return added[leaf]() if leaf in added else read(name)
