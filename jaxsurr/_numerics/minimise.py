"""Minimising a smooth function of a few variables, and differentiating the minimiser."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .elementary import nonzero
from .linalg import dot, frozen_eigh, refined_solve

Point = Float[Array, " d"]
Points = Float[Array, "m d"]

_FIRST_MOVE = 0.05
_LONGEST_MOVE = 0.25
_MAX_STEPS = 150
_ROUGH_STEPS = 60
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


def _learn_curvature(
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
    max_steps: Int[ArrayLike, ""],
) -> Descent:
    """BFGS, until it expects to gain less than `tolerance` or rounding hides the gain.

    The line search shares the one loop, so `objective` is compiled once, and not twice as with
    `optax.lbfgs`. Beside its value it returns one more number, which is kept as `extra`.
    """

    def unfinished(carry: tuple[Descent, Array, Array, Array]) -> Array:
        state, _, steps, stalls = carry
        gain = dot(state.gradient, dot(state.inverse_hessian, state.gradient))
        return (steps == 0) | ((gain > tolerance) & (steps < max_steps) & (stalls < _MAX_STALLS))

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

        learnt = _learn_curvature(state.inverse_hessian, step, gradient - state.gradient)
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
    inverse_curvature: Float[ArrayLike, ""],
    tolerance: Float[ArrayLike, ""],
    *,
    warm_start: bool = False,
) -> tuple[Descent, Array]:
    """Descends roughly from each start, then polishes the best, whose index it also returns.

    `objective` takes the point and that index. `inverse_curvature` gives the initial inverse
    Hessian. With `warm_start`, each descent after the first starts where the one before it ended.
    """
    count, size = starts.shape
    fresh = jnp.eye(size) * inverse_curvature

    # One loop serves every stage, so `objective` is compiled once.
    def stage(carry: tuple[Descent, Descent, Array], index: Array) -> tuple[tuple, None]:
        latest, best, best_index = carry
        polishing = index == count
        index = jnp.where(polishing, best_index, index)
        start = (latest.point, latest.inverse_hessian) if warm_start else (starts[index], fresh)
        start, inverse_hessian = _select(polishing, (best.point, best.inverse_hessian), start)
        allowed = _select(polishing, (tolerance, _MAX_STEPS), (_ROUGH_TOLERANCE, _ROUGH_STEPS))
        end = descend(lambda point: objective(point, index), start, inverse_hessian, *allowed)
        better = polishing | (end.value < best.value)
        return (end, *_select(better, (end, index), (best, best_index))), None

    unknown = jnp.full((), jnp.inf, starts.dtype)
    first = Descent(starts[0], unknown, starts[0], fresh, unknown)
    return lax.scan(stage, (first, first, jnp.zeros((), int)), jnp.arange(count + 1))[0][1:]


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def follow_minimum(
    objective: Callable[[Array, Any], tuple[Array, Array]], end: tuple[Array, Array], data: Any
) -> tuple[Float[Array, " p"], Float[Array, ""]]:
    """Returns `end`, a minimiser and the objective's extra result there, with the derivatives that
    keep it a minimum as `data` changes."""
    return end


@follow_minimum.defjvp
def _follow_minimum_jvp(objective: Callable, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    (minimiser, extra), data = follow_minimum(objective, *primals), primals[1]
    gradient = jax.jit(jax.grad(objective, has_aux=True))
    hessian, extra_gradient = jax.jacfwd(gradient)(minimiser, data)
    _, (push, rise) = jax.jvp(functools.partial(gradient, minimiser), (data,), (tangents[1],))

    # Rounding can leave the Hessian of a very flat objective singular or indefinite.
    curvatures, axes = frozen_eigh(hessian)
    inverses = jnp.where(curvatures > 1e-6, 1 / jnp.maximum(curvatures, 1e-6), 0)
    inverse = dot(axes * inverses[None], axes.T)
    shift = refined_solve(functools.partial(dot, hessian), functools.partial(dot, inverse), -push)
    return (minimiser, extra), (shift, rise + dot(extra_gradient, shift))


class _CubeState(NamedTuple):
    point: Point
    value: Float[Array, ""]
    extra: Any
    gradient: Point
    inverse_hessian: Float[Array, "d d"]
    move: Point
    steps: Int[Array, ""]


def descend_in_cube(
    function: Callable[[Points], tuple[Float[Array, " m"], Any]],
    starts: Points,
    extras: Any,
    max_steps: int,
    tolerance: Any,
) -> tuple[Points, Any]:
    """Local minima in the unit cube by projected BFGS, and `function`'s extra results there.

    `function` treats each row alone, and `extras` stand for its results until it has a finite one.
    The line search shares the one loop, so no start waits for another's. A result is never worse
    than its start, and does not depend on the scale of `function`.
    """

    def unfinished(state: _CubeState) -> Bool[Array, "..."]:
        return (state.steps == 0) | (_length(state.move) > tolerance) & (state.steps < max_steps)

    def advance(state: _CubeState, trial: Point, value: Array, extra: Any, gradient: Point) -> Any:
        gradient = jnp.nan_to_num(gradient, posinf=0, neginf=0)
        free = ~((trial <= 0) & (gradient > 0) | (trial >= 1) & (gradient < 0))
        change = jnp.where(trial == state.point, 0, gradient - state.gradient)
        inverse_hessian = jnp.where(
            state.steps == 0,
            jnp.eye(trial.size) * _FIRST_MOVE / nonzero(_length(free * gradient)),
            _learn_curvature(state.inverse_hessian, trial - state.point, change, otherwise=2),
        )
        move = -(free * dot(inverse_hessian, free * gradient))
        move /= jnp.maximum(1, _length(move) / _LONGEST_MOVE)
        accepted = _CubeState(trial, value, extra, gradient, inverse_hessian, move, state.steps + 1)
        rejected = state._replace(move=state.move / 4, steps=state.steps + 1)
        return _select(unfinished(state) & (value < state.value), accepted, rejected)

    # The loop is outside the `vmap`, which would otherwise trace `function` several times.
    def advance_all(states: _CubeState) -> _CubeState:
        trials = jnp.clip(states.point + states.move, 0, 1)
        values, pull_back, extras = jax.vjp(function, trials, has_aux=True)
        return jax.vmap(advance)(states, trials, values, extras, *pull_back(jnp.ones_like(values)))

    # The first move has length 0, and only evaluates the start.
    zero, worst = jnp.zeros_like(starts), jnp.full_like(starts[:, 0], jnp.inf)
    flat, steps = zero[:, None] * zero[..., None], jnp.zeros_like(worst, int)
    states = _CubeState(starts, worst, extras, zero, flat, zero, steps)
    states = lax.while_loop(lambda states: unfinished(states).any(), advance_all, states)
    return states.point, states.extra


def best_of_groups(
    points: Float[Array, "n d"], values: Float[Array, " n"], groups: int
) -> Float[Array, "groups d"]:
    """The lowest point in each of that many interleaved groups.

    These include the lowest of all, and lie in more basins than the lowest few would.
    """
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    values = jnp.pad(values, (0, -len(values) % groups), constant_values=jnp.inf)
    return points[values.reshape(-1, groups).argmin(axis=0) * groups + jnp.arange(groups)]


def _length(vectors: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    return jnp.abs(vectors).max(-1)
