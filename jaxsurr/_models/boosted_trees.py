"""Gradient-boosted trees: XGBoost chooses the splits, and JAX does the rest."""

import functools
import importlib.util
import json
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from .._base import AbstractStructure, AbstractSurrogate
from .._data.samples import Samples
from .._data.settings import require_integer, require_positive
from .._limits import MAX_VALUES, require_at_most
from .._numerics.elementary import nonzero
from .._numerics.host import call_host
from .._numerics.pointwise import accelerated
from .._numerics.scaling import standardise
from .._numerics.tiles import LARGE_TILE, in_tiles
from .per_output import PerOutput, map_outputs

_SELECTED_LEVELS = 6
"""Down to here, testing every node is faster than looking up the ones that a point visits."""
_LEAST_FOR_THREADS = 200_000
"""Each of XLA's threads would get a team of OpenMP's, and waking those outweighs a small tree."""


class Splits(NamedTuple):
    """Complete trees. Node `i` sends a point to `2i + 1` if below its threshold, else `2i + 2`."""

    inputs: Float[Array, "*trees nodes"]
    thresholds: Float[Array, "*trees nodes"]


def _route(
    tree: Splits, columns: Float[Array, "d m"], outcomes: Shaped[Array, " leaves"]
) -> Shaped[Array, " m"]:
    """The outcome of the leaf that each point reaches."""
    inputs, nodes = tree.inputs.astype(jnp.int32), len(tree.inputs)
    depth = nodes.bit_length()

    def select(node: int, levels: int) -> Array:
        if levels == 0:
            return outcomes[node - nodes] if node >= nodes else jnp.int32(node)
        column = lax.dynamic_index_in_dim(
            columns, inputs[node], keepdims=False, allow_negative_indices=False
        )
        left, right = select(2 * node + 1, levels - 1), select(2 * node + 2, levels - 1)
        return jnp.where(column < tree.thresholds[node], left, right)

    if depth <= _SELECTED_LEVELS:
        return select(0, depth)
    node = select(0, _SELECTED_LEVELS)
    for _ in range(_SELECTED_LEVELS, depth):
        values = jnp.take_along_axis(columns, inputs[node][None], axis=0)[0]
        node = 2 * node + 1 + (values >= tree.thresholds[node])
    return outcomes[node - nodes]


class Forest(AbstractSurrogate):
    """The trees of one output."""

    splits: Splits
    leaves: Float[Array, "trees leaves"]
    base: Float[Array, " 1"]

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " 1"]:
        return self.base + _sum_at_point(self, lax.stop_gradient(point))


def _sum_trees(forest: Forest, points: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    columns = points.T

    def add(total: Array, tree: tuple[Splits, Array]) -> tuple[Array, None]:
        splits, leaves = tree
        return total + _route(splits, columns, leaves), None

    trees = lax.stop_gradient(forest.splits), forest.leaves
    return lax.scan(add, jnp.zeros_like(columns[0]), trees)[0][:, None]


def _values(forest: Forest, points: Float[Array, "m d"], models: int) -> Float[Array, "m 1"]:
    return in_tiles(functools.partial(_sum_trees, forest), points, LARGE_TILE)


_sum_at_point = accelerated(
    lambda forest, point: _sum_trees(forest, point[None])[0],
    _values,
    lambda forest, points, models: (
        _values(forest, points, models),
        jnp.zeros_like(points)[:, None],
    ),
)


class XGBoostStructure(AbstractStructure[PerOutput]):
    """Boosted regression trees, with XGBoost's names and defaults. Fitting needs its package.

    The model is piecewise constant, so its slope is 0. It is differentiable in the training `y`
    with the splits held fixed.

    Args:
        num_round: The number of trees for each output.
        max_depth: From 1 to 14.
        learning_rate: The share of its residual that each tree removes.
        reg_lambda: The weight that shrinks each leaf towards 0.
        min_child_weight: The least total weight of samples in a leaf.
    """

    num_round: int = eqx.field(default=100, static=True)
    max_depth: int = eqx.field(default=6, static=True)
    learning_rate: float = eqx.field(default=0.3, static=True, converter=float)
    reg_lambda: float = eqx.field(default=1.0, static=True, converter=float)
    min_child_weight: float = eqx.field(default=1.0, static=True, converter=float)

    def validate(self) -> None:
        require_integer("num_round", self.num_round, 1)
        require_integer("max_depth", self.max_depth, 1, 14)
        require_positive("learning_rate", self.learning_rate)
        require_positive("reg_lambda", self.reg_lambda, or_zero=True)
        require_positive("min_child_weight", self.min_child_weight, or_zero=True)

    def require_extras(self) -> None:
        if importlib.util.find_spec("xgboost") is None:
            raise ImportError(
                "Fitting XGBoostStructure needs XGBoost: pip install xgboost, "
                'or pip install ".[xgboost]" in a clone of jaxsurr.'
            )

    def fit(self, samples: Samples, key: PRNGKeyArray) -> PerOutput:
        leaves = samples.y.shape[1] * self.num_round * 2**self.max_depth
        require_at_most(MAX_VALUES, leaves, "leaves", "Lower `num_round` or `max_depth`.")
        forests = map_outputs(lambda _, i: self._fit_output(samples.output(i)), None, samples)
        return PerOutput(forests)

    def _fit_output(self, samples: Samples) -> Forest:
        x = jnp.where(samples.inverse_ranges[None] > 0, lax.stop_gradient(samples.x), 0)
        weights = samples.weights
        standard, base, _ = standardise(samples.y, weights)
        nodes: Any = jax.ShapeDtypeStruct((self.num_round, 2**self.max_depth - 1), x.dtype)
        splits = call_host(self._grow, Splits(nodes, nodes), x, standard[:, 0], weights)

        # XGBoost's own leaves are these in float32, and have no derivative.
        def fit_leaves(residuals: Array, tree: Splits) -> tuple[Array, Array]:
            indices = _route(tree, x.T, jnp.arange(2**self.max_depth))
            total = functools.partial(
                jax.ops.segment_sum, segment_ids=indices, num_segments=2**self.max_depth
            )
            leaves = (
                self.learning_rate
                * total(weights * residuals)
                / nonzero(total(weights) + self.reg_lambda)
            )
            return residuals - leaves[indices], leaves

        return Forest(splits, lax.scan(fit_leaves, samples.y[:, 0] - base[0], splits)[1], base)

    def _grow(self, *data: np.ndarray) -> Splits:
        """Runs on the host."""
        import xgboost

        x, y, weights = (column[data[2] > 0] for column in data)
        shape = self.num_round, 2**self.max_depth - 1
        inputs, thresholds = np.zeros(shape, x.dtype), np.full(shape, np.finfo(x.dtype).max)
        if len(y) and np.isfinite(y).all():
            # Trees see only the order of an input's values, and ranks keep it through float32.
            levels, ranks = zip(
                *(np.unique(column, return_inverse=True) for column in x.T), strict=True
            )
            settings = self.arguments() | {"base_score": 0.0, "objective": "reg:squarederror"}
            rounds = settings.pop("num_round")
            settings["nthread"] = threads = 1 if x.size < _LEAST_FOR_THREADS else -1
            matrix = xgboost.DMatrix(np.column_stack(ranks), y, weight=weights, nthread=threads)
            document = json.loads(xgboost.train(settings, matrix, rounds).save_raw("json"))
            for index, tree in enumerate(document["learner"]["gradient_booster"]["model"]["trees"]):
                for node, column, rank in _walk(tree):
                    inputs[index, node], thresholds[index, node] = column, levels[column][rank]
        return Splits(inputs, thresholds)  # pyright: ignore[reportArgumentType]


def _walk(tree: dict[str, list], source: int = 0, node: int = 0) -> list[tuple[int, int, int]]:
    """Each split of one of XGBoost's trees: its node in a complete tree, input and rank."""
    left, right = tree["left_children"][source], tree["right_children"][source]
    if left < 0:
        return []
    split = node, tree["split_indices"][source], int(np.ceil(tree["split_conditions"][source]))
    return [split, *_walk(tree, left, 2 * node + 1), *_walk(tree, right, 2 * node + 2)]
