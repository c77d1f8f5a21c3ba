"""Minimising a smooth function of a few variables, and differentiating the minimiser."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .elementary import nonzero
from .linalg import dot, frozen_eigh, refined_solve

_MAX_STEPS = 150
_MAX_STALLS = 6
_LONGEST_STEP = 1.5
_ROUNDING_NOISE = 1e-3
_ROUGH_TOLERANCE = 0.05


class Descent(NamedTuple):
    point: Float[Array, " p"]
    value: Float[Array, ""]
    gradient: Float[Array, " p"]
    inverse_hessian: Float[Array, "p p"]
    extra: Float[Array, ""]


def learn_curvature(
    inverse_hessian: Float[Array, "p p"],
    step: Float[Array, " p"],
    gradient_change: Float[Array, " p"],
    otherwise: float = 1,
) -> Float[Array, "p p"]:
    """The BFGS update where the function curves upwards; elsewhere, that multiple of the matrix."""
    curvature = dot(step, gradient_change)
    turn = jnp.eye(len(step)) - jnp.outer(step, gradient_change) / nonzero(curvature)
    learnt = dot(dot(turn, inverse_hessian), turn.T) + jnp.outer(step, step) / nonzero(curvature)
    return jnp.where(curvature > 0, learnt, otherwise * inverse_hessian)


def descend(
    objective: Callable[[Array], tuple[Array, Array]],
    start: Float[Array, " p"],
    inverse_hessian: Float[Array, "p p"],
    tolerance: Float[ArrayLike, ""],
) -> Descent:
    """BFGS, until it expects to gain less than `tolerance` or rounding hides the gain.

    The line search shares the one loop, so `objective` is compiled once, and not twice as with
    `optax.lbfgs`. Beside its value it returns one more number, which is kept as `extra`.
    """

    def unfinished(carry: tuple[Descent, Array, Array, Array]) -> Array:
        state, _, steps, stalls = carry
        gain = dot(state.gradient, dot(state.inverse_hessian, state.gradient))
        return (steps == 0) | ((gain > tolerance) & (steps < _MAX_STEPS) & (stalls < _MAX_STALLS))

    def advance(carry: tuple[Descent, Array, Array, Array]) -> tuple[Descent, Array, Array, Array]:
        state, stride, steps, stalls = carry
        step = -dot(state.inverse_hessian, state.gradient)
        step *= stride / jnp.maximum(1, jnp.abs(step).max() / _LONGEST_STEP)
        (value, extra), gradient = jax.value_and_grad(objective, has_aux=True)(state.point + step)

        slope, new_slope = dot(state.gradient, step), dot(gradient, step)
        fell = value < state.value + 1e-4 * slope
        # Near the minimum the slope still shows progress after the values have stopped.
        flattened = (value < state.value + _ROUNDING_NOISE) & (jnp.abs(new_slope) < -0.9 * slope)
        accepted = (fell | flattened) & jnp.isfinite(gradient).all()

        learnt = learn_curvature(state.inverse_hessian, step, gradient - state.gradient)
        moved = Descent(state.point + step, value, gradient, learnt, extra)
        state = _select(accepted, moved, state)
        stalled = ~accepted & (-slope < 0.01)
        return state, jnp.where(accepted, 1, stride / 4), steps + 1, stalls + stalled

    # With no gradient yet, the first step has length 0 and only evaluates the start.
    worst = jnp.array(jnp.finfo(start.dtype).max)
    state = Descent(start, worst, jnp.zeros_like(start), inverse_hessian, worst)
    counts = jnp.zeros((), int)
    return lax.while_loop(unfinished, advance, (state, jnp.ones(()), counts, counts))[0]


def best_descent(
    objective: Callable[[Array, Array], tuple[Array, Array]],
    starts: Float[Array, "starts p"],
    compliance: Float[ArrayLike, ""],
    tolerance: Float[ArrayLike, ""],
    *,
    relay: bool = False,
) -> tuple[Descent, Array]:
    """Descends roughly from each start, then polishes the best, whose index it also returns.

    `objective` takes the point and that index. `compliance` is a guess at the inverse curvature.
    In a `relay` each start after the first is replaced by the end of the descent before it.
    """
    count, size = starts.shape
    fresh = jnp.eye(size) * compliance

    # One loop serves every stage, so `objective` is compiled once.
    def stage(carry: tuple[Descent, Descent, Array], index: Array) -> tuple[tuple, None]:
        latest, best, best_index = carry
        polishing = index == count
        index = jnp.where(polishing, best_index, index)
        start = (latest.point, latest.inverse_hessian) if relay else (starts[index], fresh)
        start, inverse_hessian = _select(polishing, (best.point, best.inverse_hessian), start)
        allowed = jnp.where(polishing, tolerance, _ROUGH_TOLERANCE)
        end = descend(lambda point: objective(point, index), start, inverse_hessian, allowed)
        better = polishing | (end.value < best.value)
        return (end, *_select(better, (end, index), (best, best_index))), None

    unknown = jnp.full((), jnp.inf, starts.dtype)
    first = Descent(starts[0], unknown, starts[0], fresh, unknown)
    return lax.scan(stage, (first, first, jnp.zeros((), int)), jnp.arange(count + 1))[0][1:]


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def follow_minimum(
    objective: Callable[[Array, Any], Array], minimiser: Float[Array, " p"], data: Any
) -> Float[Array, " p"]:
    """Returns `minimiser`, with the derivative that keeps it a minimum as `data` changes."""
    return minimiser


@follow_minimum.defjvp
def _follow_minimum_jvp(
    objective: Callable, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    minimiser, data = follow_minimum(objective, *primals), primals[1]
    gradient = jax.grad(objective)
    hessian = jax.jacfwd(gradient)(minimiser, data)
    _, push = jax.jvp(functools.partial(gradient, minimiser), (data,), (tangents[1],))

    # Rounding can leave the Hessian of a very flat objective singular or indefinite.
    curvatures, axes = frozen_eigh(hessian)
    compliances = jnp.where(curvatures > 1e-6, 1 / jnp.maximum(curvatures, 1e-6), 0)
    inverse = dot(axes * compliances[None], axes.T)
    shift = refined_solve(functools.partial(dot, hessian), functools.partial(dot, inverse), -push)
    return minimiser, shift
