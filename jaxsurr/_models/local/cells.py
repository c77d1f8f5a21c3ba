"""Cutting the unit box into cells, and finding the samples nearest to each. This is host code."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ..._numerics.neighbours import kd_tree
from ..._numerics.tiles import divide_up

FAR = 1e30
"""Where an outer cell ends: finite, since a model's arrays must be."""

_TIE = 1e-9
"""Lengths this close count as equal, so that rounding does not pick among a grid's points."""
_REFINEMENTS = 8
_CANDIDATES_AT_ONCE = 2**21


@dataclass
class Cell:
    """A node of a k-d tree. Only leaves have samples."""

    box: Float[np.ndarray, "2 d"]
    halves: list["Cell"] = field(default_factory=list)
    members: Int[np.ndarray, " size"] | int = -1
    """The nearest samples, with -1 for none."""
    outsider: int = -1
    """The nearest sample that is not a member."""
    reach: float = 1.0
    """Its distance."""

    def cut(self, axis: Any, low: float, high: float) -> list["Cell"]:
        """Cuts near the middle of `low` and `high`.

        The place is a round binary number, which stays put when the samples move a little.
        So the cells have no derivative to account for.
        """
        low, high = low + 0.2917 * (high - low), high - 0.2917 * (high - low)
        step = 1.0
        while (place := step * math.ceil(low / step)) > high:
            step /= 2
        self.halves = [Cell(self.box.copy()), Cell(self.box.copy())]
        self.halves[0].box[1, axis] = self.halves[1].box[0, axis] = place
        return self.halves

    def depth_first(self) -> list["Cell"]:
        found, pending = [], [self]
        while pending:
            found.append(pending.pop())
            pending += found[-1].halves[::-1]
        return found


def squared_distances(points: Any, boxes: Any, xp: Any = np) -> Any:
    """From points of shape `(..., d)` to boxes of shape `(..., 2, d)`."""
    # By column, since neither NumPy nor XLA vectorises along a short last axis.
    columns = zip(*(xp.moveaxis(a, -1, 0) for a in (points, boxes)), strict=True)
    return sum(
        (x - xp.minimum(xp.maximum(x, ends[..., 0]), ends[..., 1])) ** 2 for x, ends in columns
    )


def divide(points: Float[np.ndarray, "n d"], count: int, size: int) -> Cell:
    """A tree of `count` leaves that cover all space, each with its `size` nearest points."""
    root = Cell(np.outer([-FAR, FAR], np.ones(points.shape[1])))
    if len(points) <= size:
        root.members = np.where(np.arange(size) < len(points), np.arange(size), -1)
        return root

    # Half of the cuts share out the samples. That leaves slivers beside a cluster, whose nearest
    # samples all lie at one end, so the rest halve the cells that are longest for their reach.
    leaves, tree = _share_out(root, points, divide_up(count, 2)), kd_tree(points)
    _gather(leaves, tree, size)
    for rounds_left in range(_REFINEMENTS, 0, -1):
        boxes = np.array([leaf.box for leaf in leaves]).clip(tree.mins, tree.maxes)
        sides = boxes[:, 1] - boxes[:, 0]
        ease = np.array([leaf.reach for leaf in leaves]) / np.linalg.norm(sides, axis=1)
        worst = np.argsort(ease.round(7), kind="stable")[
            : divide_up(count - len(leaves), rounds_left)
        ]
        axes = _first_greatest(sides)
        new = [half for i in worst for half in leaves[i].cut(axes[i], *boxes[i, :, axes[i]])]
        _gather(new, tree, size)
        leaves = [leaf for leaf in leaves if not leaf.halves] + new
    return root


def _first_greatest(values: np.ndarray) -> Any:
    return np.argmax(values >= (1 - 1e-6) * values.max(-1, keepdims=True), axis=-1)


def _share_out(root: Cell, points: np.ndarray, count: int) -> list[Cell]:
    """Cuts `root` into `count` leaves of about equally many points."""
    leaves, pending = [], [(root, points, count)]
    while pending:
        cell, points, count = pending.pop()
        if count == 1:
            leaves.append(cell)
            continue
        axis = _first_greatest(points.var(0))
        points = points.take(np.argsort(points[:, axis]), 0)
        # Samples of equal value stay together, so the cut goes to the nearest gap.
        steps = np.diff(points[:, axis])
        gaps = 1 + np.flatnonzero(steps >= _TIE * steps.max())
        cut = gaps[np.argmin(np.abs(gaps - len(points) * (count // 2) / count))]
        least, most = max(1, count - (len(points) - cut)), min(cut, count - 1)
        share = min(max(round(count * cut / len(points)), least), most)
        left, right = cell.cut(axis, *points[cut - 1 : cut + 1, axis])
        pending += [(right, points[cut:], count - share), (left, points[:cut], share)]
    return leaves


def _gather(cells: list[Cell], tree: Any, size: int) -> None:
    """Sets each cell's members, outsider and reach."""
    # The tree finds points near a cell's centre. Ask for more until no other can be near the cell.
    wanted = 3 * size
    while cells:
        wanted, unsure = min(wanted, tree.n), []
        at_once = max(1, _CANDIDATES_AT_ONCE // (wanted * tree.m))
        for start in range(0, len(cells), at_once):
            batch = cells[start : start + at_once]
            boxes = np.array([cell.box for cell in batch]).clip(tree.mins, tree.maxes)
            from_centre, rows = tree.query(boxes.mean(1), wanted, workers=-1)
            distances = np.sqrt(squared_distances(tree.data.take(rows, 0), boxes[:, None]))
            nearest = np.argpartition(distances, size, axis=1)[:, : size + 1]
            rows, distances = (np.take_along_axis(a, nearest, 1) for a in (rows, distances))
            members = np.where(distances < (1 - _TIE) * distances[:, -1:], rows, -1)[:, :-1]
            clear = from_centre[:, -1] - np.linalg.norm(boxes[:, 1] - boxes[:, 0], axis=1) / 2
            for i, cell in enumerate(batch):
                cell.members, cell.outsider, cell.reach = members[i], rows[i, -1], distances[i, -1]
                if clear[i] <= cell.reach and wanted < tree.n:
                    unsure.append(cell)
        cells, wanted = unsure, 2 * wanted
