"""Functions of one point that stay fast, in bounded memory, under `vmap` and `grad`."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, PyTree

from .shards import per_shard
from .tiles import in_tiles_of_width

PointFunction = Callable[[Any, Float[Array, " d"]], Float[Array, " k"]]
BatchFunction = Callable[[Any, Float[Array, "m d"], int], PyTree[Array]]
"""Takes the parameters, the points, and the number of models that a `vmap` runs side by side."""


def _seeing_batches(
    function: BatchFunction, over_models: Callable = lambda function: function, models: int = 1
) -> Callable[[Any, Array], PyTree[Array]]:
    """`function`, such that every enclosing `vmap` over points lengthens its one batch."""

    @custom_vmap
    def run(parameters: Any, points: Array) -> PyTree[Array]:
        return over_models(lambda each, rows: function(each, rows, models))(parameters, points)

    def over_points(arguments: tuple[Any, Array]) -> PyTree[Array]:
        parameters, points = arguments
        result = run(parameters, lax.collapse(points, 0, 2))
        return jax.tree.map(lambda rows: rows.reshape(points.shape[:2] + rows.shape[1:]), result)

    def over_parameters(batched: tuple[Any, bool], arguments: tuple[Any, Array]) -> PyTree[Array]:
        # Models go on the second axis, so that the first stays free for more points.
        parameters, points = arguments
        size = jax.tree.leaves(eqx.filter(parameters, batched[0]))[0].shape[0]
        in_axes = (
            jax.tree.map(lambda flag: 0 if flag else None, batched[0]),
            1 if batched[1] else None,
        )
        stacked = _seeing_batches(
            function, lambda inner: jax.vmap(over_models(inner), in_axes, 1), models * size
        )
        result = stacked(parameters, points.swapaxes(0, 1) if batched[1] else points)
        return jax.tree.map(lambda rows: rows.swapaxes(0, 1), result)

    @run.def_vmap
    def run_batch(size: int, flags: list, *arguments: Any):
        batched = tuple(flags)
        many_models = any(jax.tree.leaves(batched[0]))
        rule = functools.partial(over_parameters, batched) if many_models else over_points
        result = per_shard(rule, arguments, batched)
        return result, jax.tree.map(lambda _: True, result)

    return run


def with_jacobian(function: Callable[..., Array], differentiate: Callable = jax.jacrev) -> Callable:
    """Gives the value of `function`, and its derivative with respect to its last argument."""

    def value_and_jacobian(*arguments: Any) -> tuple[Array, Array]:
        twice = differentiate(lambda *a: (function(*a),) * 2, len(arguments) - 1, has_aux=True)
        return twice(*arguments)[::-1]

    return value_and_jacobian


def _at_one_point(batch: BatchFunction) -> Any:
    run = _seeing_batches(batch)
    return eqx.filter_custom_jvp(
        lambda parameters, point: jax.tree.map(lambda rows: rows[0], run(parameters, point[None]))
    )


def _plain_jvp(function: Callable) -> Callable:
    def tied(parameters: Any, point: Array) -> PyTree[Array]:
        # JAX needs a rule's results batched as the function's are, even if they ignore the point.
        zero = 0 * jax.lax.stop_gradient(point[0])
        return jax.tree.map(lambda result: result + zero, function(parameters, point))

    return functools.partial(eqx.filter_jvp, tied)


def accelerated(
    plain: PointFunction, values: BatchFunction, values_and_jacobians: BatchFunction
) -> PointFunction:
    """`plain`, computed by two batch functions wherever they serve.

    They give the value and its derivative with respect to the point, so reverse mode keeps one
    small Jacobian a point and none of the temporaries. `plain` gives all other derivatives.
    """
    value, value_and_jacobian = _at_one_point(values), _at_one_point(values_and_jacobians)
    value_and_jacobian.def_jvp(_plain_jvp(with_jacobian(plain, jax.jacfwd)))

    @value.def_jvp
    def value_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        parameter_tangents, direction = tangents
        if jax.tree.leaves(parameter_tangents):
            return _plain_jvp(plain)(primals, tangents)
        result, jacobian = value_and_jacobian(*primals)
        return result, (jacobian * direction[None]).sum(-1)

    return value


def tiled(plain: PointFunction, width: Callable[[Any], int]) -> PointFunction:
    """`plain`, run in tiles under `vmap`. It holds `width(parameters)` temporaries a point."""
    values, both = (jax.vmap(each, (None, 0)) for each in (plain, with_jacobian(plain)))
    return accelerated(plain, _in_tiles(values, width), _in_tiles(both, width))


def from_batch(
    batch: Callable[[Any, Float[Array, "m d"]], Float[Array, "m 1"]], width: Callable[[Any], int]
) -> PointFunction:
    """`tiled`, for one output of a function that is fastest when it sees a whole tile itself."""

    def with_jacobians(parameters: Any, points: Array) -> tuple[Array, Float[Array, "m 1 d"]]:
        values, pull_back = jax.vjp(functools.partial(batch, parameters), points)
        return values, pull_back(jnp.ones_like(values))[0][:, None]

    return accelerated(
        lambda parameters, point: batch(parameters, point[None])[0],
        _in_tiles(batch, width),
        _in_tiles(with_jacobians, lambda parameters: 2 * width(parameters)),
    )


def _in_tiles(batch: Callable, width: Callable[[Any], int]) -> BatchFunction:
    return lambda parameters, points, models: in_tiles_of_width(
        functools.partial(batch, parameters), points, models * width(parameters)
    )
