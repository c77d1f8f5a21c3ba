"""The cells and their patches as arrays of fixed shape, for a traced fit."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..._numerics.neighbours import indices, on_host
from ..._numerics.tiles import divide_up
from .cells import FAR, Cell, divide

BLEND = 0.6
"""How far a patch's weight extends beyond its cell, as a share of how far its samples do."""

_CELLS_PER_PATCH = 8
"""A patch holds about this many cells' samples: its own and a rim around them."""


class Tree(NamedTuple):
    """A k-d tree in depth-first order: a search goes to the next node, or skips a subtree."""

    boxes: Float[Array, "nodes 2 d"]
    """Around all that the node's patches reach."""
    skips: Float[Array, " nodes"]
    """The node after this one's subtree."""
    patches: Float[Array, " nodes"]
    """A leaf's patch, or -1."""


class Partition(NamedTuple):
    """Spare patches repeat the first, and are not `used`. A row of -1 is none."""

    cells: Float[Array, "p 2 d"]
    members: Int[Array, "p size"]
    outsiders: Int[Array, " p"]
    """The nearest row to each cell that is not a member."""
    used: Float[Array, " p"]
    tree: Tree


def partition(points: Float[Array, "n d"], present: Bool[Array, " n"], size: int) -> Partition:
    """Patches of `size` samples each, for points in the unit box."""
    count, inputs = points.shape
    size = min(size, count)

    def cells_for(samples: int) -> int:
        return 1 if samples <= size else divide_up(_CELLS_PER_PATCH * samples, size)

    patches = cells_for(count)
    nodes = 2 * patches - 1

    def search(points: np.ndarray, rows: np.ndarray) -> Partition:
        cells = divide(points, cells_for(len(points)), size).depth_first()
        leaves = [cell for cell in cells if not cell.halves]
        stored, rows = leaves + leaves[:1] * (patches - len(leaves)), np.append(rows, -1)
        parts: Any = (
            np.array([leaf.box for leaf in stored]),
            rows[np.array([leaf.members for leaf in stored])],
            rows[[leaf.outsider for leaf in stored]],
            np.arange(patches) < len(leaves),
            _search_tree(cells, nodes),
        )
        return Partition(*parts)

    def numbers(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, points.dtype)

    tree = Tree(numbers(nodes, 2, inputs), numbers(nodes), numbers(nodes))
    shapes: Any = (
        numbers(patches, 2, inputs),
        indices(patches, size),
        indices(patches),
        numbers(patches),
        tree,
    )
    return on_host(search, Partition(*shapes), points, present)


def _search_tree(cells: list[Cell], nodes: int) -> Tree:
    # Spare nodes have an empty box and skip to the end.
    boxes = np.tile([[FAR], [-FAR]], (nodes, 1, cells[0].box.shape[1]))
    skips, is_leaf = np.full(nodes, nodes), np.zeros(nodes, bool)
    for node, cell in reversed(list(enumerate(cells))):
        if cell.halves:
            left, right = node + 1, skips[node + 1]
            boxes[node] = boxes[[left, right], 0].min(0), boxes[[left, right], 1].max(0)
            skips[node] = skips[right]
        else:
            boxes[node] = cell.box + BLEND * cell.reach * np.array([[-1], [1]])
            skips[node], is_leaf[node] = node + 1, True
    parts: Any = boxes, skips, np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)
    return Tree(*parts)
