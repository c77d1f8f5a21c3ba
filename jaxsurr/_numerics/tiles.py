"""Functions of one point that stay fast, in bounded memory, under `vmap` and `grad`."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float, PyTree

Result = TypeVar("Result")
PointFunction = Callable[[Any, Float[Array, " d"]], Float[Array, " k"]]
BatchFunction = Callable[[Any, Float[Array, "m d"], int], PyTree[Array]]
"""Takes the parameters, the points, and the number of models that a `vmap` runs side by side."""

LARGE_TILE = 16_384
"""Enough points to share a loop's step among cores, and few enough to stay in their caches."""


def _divide_up(count: int, size: int) -> int:
    return -(-count // size)


def in_tiles(function: Callable[[Array], Result], points: Float[Array, "m d"], size: int) -> Result:
    """Applies a row-wise `function` to about `size` rows at a time."""
    count, inputs = points.shape
    symbolic = not isinstance(count, int)
    if symbolic or count <= min(size, 1024):
        return function(points)
    steps = _divide_up(count, size)
    # XLA vectorises a loop that it shares among threads only if the shares are round.
    unit = 64 if size >= 1024 else min(size, 8)
    size = unit * _divide_up(count, steps * unit)
    padded = jnp.pad(points, ((0, steps * size - count), (0, 0)), mode="edge")
    if steps == 1:
        return jax.tree.map(lambda rows: rows[:count], function(padded))
    # A tile takes every `steps`-th row, so that sharded rows stay on their devices.
    tiles = lax.map(function, padded.reshape(size, steps, inputs).swapaxes(0, 1))
    return jax.tree.map(lambda rows: lax.collapse(rows.swapaxes(0, 1), 0, 2)[:count], tiles)


def in_tiles_of_width(
    function: Callable[[Array], Result], points: Float[Array, "m d"], width: int
) -> Result:
    """`in_tiles`, for a function that holds `width` temporary numbers a point."""

    def within(numbers: int) -> Callable[[Array], Result]:
        return lambda points: in_tiles(function, points, max(8, min(numbers // width, LARGE_TILE)))

    # A CPU wants a tile in its cache; an accelerator wants few, large launches.
    cached, resident = 2**17, 2**26
    count = points.shape[0]
    if isinstance(count, int) and count * width <= cached:
        return function(points)
    return lax.platform_dependent(points, cpu=within(cached), default=within(resident))


def _seeing_batches(
    function: BatchFunction, over_models: Callable = lambda function: function, models: int = 1
) -> Callable[[Any, Array], PyTree[Array]]:
    """`function`, such that every enclosing `vmap` over points lengthens its one batch."""

    @custom_vmap
    def run(parameters: Any, points: Array) -> PyTree[Array]:
        return over_models(lambda *arguments: function(*arguments, models))(parameters, points)

    @run.def_vmap
    def run_batch(size: int, batched: list, parameters: Any, points: Array):
        parameters_batched, points_batched = batched
        if any(jax.tree.leaves(parameters_batched)):
            axes = jax.tree.map(lambda flag: 0 if flag else None, parameters_batched)
            in_axes = (axes, 1 if points_batched else None)
            stacked = _seeing_batches(
                function, lambda inner: jax.vmap(over_models(inner), in_axes, 1), models * size
            )
            result = stacked(parameters, points.swapaxes(0, 1) if points_batched else points)
            result = jax.tree.map(lambda rows: rows.swapaxes(0, 1), result)
        else:
            result = run(parameters, lax.collapse(points, 0, 2))
            batch = points.shape[:2]
            result = jax.tree.map(lambda rows: rows.reshape(batch + rows.shape[1:]), result)
        return result, jax.tree.map(lambda _: True, result)

    return run


def _with_jacobian(function: PointFunction, differentiate: Callable) -> Callable:
    def value_and_jacobian(parameters: Any, point: Array) -> tuple[Array, Array]:
        twice = lambda point: (function(parameters, point),) * 2  # noqa: E731
        return differentiate(twice, has_aux=True)(point)[::-1]

    return value_and_jacobian


def _at_one_point(batch: BatchFunction) -> Callable:
    run = _seeing_batches(batch)
    return eqx.filter_custom_jvp(
        lambda parameters, point: jax.tree.map(lambda rows: rows[0], run(parameters, point[None]))
    )


def accelerated(
    plain: PointFunction, values: BatchFunction, values_and_jacobians: BatchFunction
) -> PointFunction:
    """`plain`, computed by two batch functions wherever they serve.

    They give the value and its derivative with respect to the point, so reverse mode keeps one
    small Jacobian a point and none of the temporaries. `plain` gives all other derivatives.
    """
    value, value_and_jacobian = _at_one_point(values), _at_one_point(values_and_jacobians)
    value_and_jacobian.def_jvp(functools.partial(eqx.filter_jvp, _with_jacobian(plain, jax.jacfwd)))

    @value.def_jvp
    def value_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        parameter_tangents, direction = tangents
        if jax.tree.leaves(parameter_tangents):
            return eqx.filter_jvp(plain, primals, tangents)
        result, jacobian = value_and_jacobian(*primals)
        return result, (jacobian * direction[None]).sum(-1)

    return value


def tiled(plain: PointFunction, width: Callable[[Any], int]) -> PointFunction:
    """`plain`, run in tiles under `vmap`. It holds `width(parameters)` temporaries a point."""

    def batch(function: Callable) -> BatchFunction:
        return lambda parameters, points, models: in_tiles_of_width(
            jax.vmap(functools.partial(function, parameters)), points, models * width(parameters)
        )

    return accelerated(plain, batch(plain), batch(_with_jacobian(plain, jax.jacrev)))
