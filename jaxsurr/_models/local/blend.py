"""The weighted mean of the patches that reach a point."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..._base import AbstractSurrogate
from ..._numerics.pointwise import accelerated, with_jacobian
from ..._numerics.scaling import rescale
from ..._numerics.tiles import LARGE_TILE, divide_up, in_tiles
from .cells import squared_distances
from .partition import Tree

Groups = Float[Array, "m g d"]

_CHUNK = 512
_GROUP = 32


class Patch(NamedTuple):
    surrogate: Any
    cell: Float[Array, "2 d"]
    squared_reach: Float[Array, ""]
    used: Float[Array, ""]


class LocalSurrogate(AbstractSurrogate):
    patches: Patch
    """Stacked along a first axis."""
    tree: Tree
    origin: Float[Array, " d"]
    inverse_lengths: Float[Array, " d"]
    """With `origin`, from the user's units to those of the cells."""

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        sums = _blend(self, point)
        return sums[1:] / sums[0]

    @property
    def tile_size(self) -> int:
        """Enough for each patch to have groups of queries."""
        return min(max(LARGE_TILE, 64 * len(self.patches.used)), 2**21 // len(self.origin))

    def hyperparameters(self) -> dict[str, Any]:
        return {"patches": int(self.patches.used.sum())}


def _term(model: LocalSurrogate, patch: Patch, point: Float[Array, " d"]) -> Float[Array, " 1+k"]:
    """A patch's weight, then its weighted prediction. The weight is 1 throughout its cell."""
    scaled = rescale(point, model.origin, model.inverse_lengths)
    excess = jnp.minimum(squared_distances(scaled, patch.cell, jnp) / patch.squared_reach, 1)
    weight = patch.used * (1 - excess**2) ** 3
    return weight * jnp.append(1, patch.surrogate.evaluate(point))


def _term_at(model: LocalSurrogate, index: Int[Array, ""], point: Float[Array, " d"]) -> Array:
    return _term(model, jax.tree.map(lambda leaf: leaf[index], model.patches), point)


def _over_all_patches(model: LocalSurrogate, point: Float[Array, " d"]) -> Float[Array, " 1+k"]:
    """The definition. Unlike the search it has a fixed length, which reverse mode needs."""

    @jax.checkpoint
    def add(total: Array, patch: Patch) -> tuple[Array, None]:
        return total + _term(model, patch, point), None

    zero = jnp.zeros_like(jax.eval_shape(_term_at, model, 0, point))
    return lax.scan(add, zero, model.patches)[0]


def _next_leaf(tree: Tree, scaled: Float[Array, "g d"], node: Int[Array, ""]) -> Int[Array, ""]:
    """The first leaf from `node` on whose box holds one of the points, or the number of nodes."""

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        node, _ = carry
        lower, upper = tree.boxes[node][:, None]
        inside = ((lower <= scaled) & (scaled <= upper)).all(1).any()
        found = inside & (tree.patches[node] >= 0)
        return jnp.where(inside, node + ~found, tree.skips[node].astype(node.dtype)), found

    return lax.while_loop(
        lambda c: (c[0] < len(tree.skips)) & ~c[1], step, (node, jnp.array(False))
    )[0]


def _search(model: LocalSurrogate, groups: Groups, starts: Int[Array, " m"]) -> Int[Array, " m"]:
    scaled = rescale(groups, model.origin, model.inverse_lengths)
    return jax.vmap(_next_leaf, (None, 0, 0))(model.tree, scaled, starts)


def _over_near_patches(term: Callable, model: LocalSurrogate, groups: Groups) -> Any:
    """Sums `term` over the patches that the tree finds for any point of a group.

    Groups have unequally many, so each round takes the next patch of those that are not done.
    """
    count, nodes = groups.shape[0], len(model.tree.skips)
    compacts, terms = _may_reorder(count) and count > _CHUNK, jax.vmap(term, (None, None, 0))

    def advance(groups: Array, leaves: Array, totals: Any) -> tuple[Array, Any]:
        def add(group: Array, leaf: Array, total: Any) -> Any:
            new = terms(model, model.tree.patches[leaf].astype(int), group)
            return jax.tree.map(lambda a, b: jnp.where(leaf < nodes, a + b, a), total, new)

        return _search(model, groups, leaves + 1), jax.vmap(add)(groups, leaves, totals)

    def advance_rows(rows: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        moved = advance(*jax.tree.map(lambda whole: whole[rows], (groups, *carry)))
        return jax.tree.map(lambda whole, part: whole.at[rows].set(part, mode="drop"), carry, moved)

    def one_round(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        if not compacts:
            return advance(groups, *carry)
        searching, room = carry[0] < nodes, _CHUNK * divide_up(count, _CHUNK)
        rows = jnp.flatnonzero(searching, size=room, fill_value=count).reshape(-1, _CHUNK)
        chunks = divide_up(searching.sum(), _CHUNK)
        return lax.fori_loop(0, chunks, lambda i, carry: advance_rows(rows[i], carry), carry)

    shapes = jax.eval_shape(jax.vmap(terms, (None, None, 0)), model, 0, groups)
    start = _search(model, groups, jnp.zeros(count, int)), jax.tree.map(jnp.zeros_like, shapes)
    return lax.while_loop(lambda carry: (carry[0] < nodes).any(), one_round, start)[1]


def _may_reorder(count: Any) -> bool:
    """Picking out rows would move them between devices."""
    return isinstance(count, int) and jax.device_count() == 1


def _in_groups(term: Callable, model: LocalSurrogate, points: Float[Array, "m d"], _: int) -> Any:
    """Where each patch has many queries, neighbours share the search and the reading of a patch."""
    count, inputs = points.shape

    def sums(rows: Array, size: int) -> Any:
        def of_tile(tile: Array) -> Any:
            return _over_near_patches(term, model, tile.reshape(tile.shape[0], size, inputs))

        grouped = in_tiles(of_tile, rows.reshape(-1, size * inputs), LARGE_TILE)
        return jax.tree.map(lambda totals: lax.collapse(totals, 0, 2), grouped)

    if not _may_reorder(count) or count < max(8 * len(model.patches.used), LARGE_TILE):
        return sums(points, 1)
    first = in_tiles(lambda t: _search(model, t[:, None], jnp.zeros(len(t), int)), points, _CHUNK)
    order = jnp.argsort(first, stable=False)
    totals = sums(points[jnp.pad(order, (0, -count % _GROUP), mode="edge")], _GROUP)
    return jax.tree.map(lambda rows: rows[:count].at[order].set(rows[:count]), totals)


_blend = accelerated(
    _over_all_patches,
    functools.partial(_in_groups, _term_at),
    functools.partial(_in_groups, with_jacobian(_term_at)),
)
