"""Local descent in the unit cube, and the choice of its starting points."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._numerics.elementary import nonzero
from .._numerics.linalg import dot
from .._numerics.minimise import learn_curvature

Point = Float[Array, " d"]

_FIRST_MOVE = 0.05
_LONGEST_MOVE = 0.25


class _State(NamedTuple):
    point: Point
    value: Float[Array, ""]
    extra: Any
    gradient: Point
    inverse_hessian: Float[Array, "d d"]
    move: Point
    steps: Int[Array, ""]


def descend_in_cube(
    function: Callable[[Point], tuple[Array, Any]], start: Point, max_steps: int, tolerance: Any
) -> tuple[Point, Any]:
    """A local minimum in the unit cube by projected BFGS, and `function`'s extra result there.

    The line search shares the one loop, so under `vmap` no start waits for another's. The result
    is never worse than `start`, and does not depend on the scale of `function`.
    """
    function = jax.jit(function)  # traced once, for its shapes and for the loop

    def unfinished(state: _State) -> Bool[Array, ""]:
        return (state.steps == 0) | (_length(state.move) > tolerance) & (state.steps < max_steps)

    def advance(state: _State) -> _State:
        trial = jnp.clip(state.point + state.move, 0, 1)
        (value, extra), gradient = jax.value_and_grad(function, has_aux=True)(trial)
        gradient = jnp.nan_to_num(gradient, posinf=0, neginf=0)
        free = ~((trial <= 0) & (gradient > 0) | (trial >= 1) & (gradient < 0))
        change = jnp.where(trial == state.point, 0, gradient - state.gradient)
        inverse_hessian = jnp.where(
            state.steps == 0,
            jnp.eye(start.size) * _FIRST_MOVE / nonzero(_length(free * gradient)),
            learn_curvature(state.inverse_hessian, trial - state.point, change, otherwise=2),
        )
        move = -(free * dot(inverse_hessian, free * gradient))
        move /= jnp.maximum(1, _length(move) / _LONGEST_MOVE)
        accepted = _State(trial, value, extra, gradient, inverse_hessian, move, state.steps + 1)
        rejected = state._replace(move=state.move / 4, steps=state.steps + 1)
        return jax.tree.map(functools.partial(jnp.where, value < state.value), accepted, rejected)

    # The first move has length 0, and only evaluates the start.
    zero, worst = jnp.zeros_like(start), jnp.array(jnp.inf, start.dtype)
    extra = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, start)[1])
    state = _State(start, worst, extra, zero, jnp.diag(zero), zero, jnp.zeros((), int))
    state = jax.lax.while_loop(unfinished, advance, state)
    return state.point, state.extra


def best_of_groups(
    points: Float[Array, "n d"], values: Float[Array, " n"], groups: int
) -> Float[Array, "groups d"]:
    """The lowest point in each of that many interleaved groups.

    These include the lowest of all, and lie in more basins than the lowest few would.
    """
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    values = jnp.pad(values, (0, -len(values) % groups), constant_values=jnp.inf)
    return points[values.reshape(-1, groups).argmin(axis=0) * groups + jnp.arange(groups)]


def _length(vector: Point) -> Float[Array, ""]:
    return jnp.abs(vector).max()
