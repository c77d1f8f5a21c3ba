"""Calling NumPy code from a traced program."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, PyTree


def call_host(
    function: Callable[..., PyTree[np.ndarray]],
    shapes: PyTree[jax.ShapeDtypeStruct],
    *arrays: Array,
) -> PyTree[Array]:
    """`function(*arrays)` on NumPy arrays, with no derivative. It must run no JAX operation."""

    def run(*buffers: Any) -> PyTree[np.ndarray]:
        results = function(*map(np.asarray, buffers))
        return jax.tree.map(lambda result, shape: result.astype(shape.dtype), results, shapes)

    def run_in_place(_: Any, targets: PyTree[Any], *buffers: Any) -> None:
        jax.tree.map(lambda to, result: np.copyto(np.asarray(to), result), targets, run(*buffers))

    # `pure_callback` copies its arguments on the CPU's thread pool. Where the program itself
    # occupies that pool, it waits for ever.
    return lax.platform_dependent(
        *lax.stop_gradient(arrays),
        cpu=buffer_callback(run_in_place, shapes, vmap_method="sequential"),
        default=lambda *arrays: jax.pure_callback(run, shapes, *arrays, vmap_method="sequential"),
    )
