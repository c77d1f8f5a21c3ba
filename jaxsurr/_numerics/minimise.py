"""Minimising a smooth function of a few variables, and differentiating the minimiser."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .elementary import epsilon, nonzero
from .linalg import dot, frozen_eigh, refined_solve

Point = Float[Array, " d"]
Points = Float[Array, "m d"]

_FIRST_MOVE = 0.2
"""As a share of the longest, where no curvature is known."""
_MAX_STEPS, _ROUGH_STEPS = 150, 60
_ROUGH_TOLERANCE = 0.01


class Terrain(NamedTuple):
    """What a descent may assume about a function."""

    lower: float
    upper: float
    longest_move: float
    rounding: float
    """The noise in a smooth function, whose slope shows progress after its values have stopped,
    and whose curvature shows in a failed trial too. 0 for one that may have kinks or cliffs."""


UNIT_CUBE = Terrain(0, 1, 0.25, 0)
_LOG_POSTERIOR = Terrain(-jnp.inf, jnp.inf, 1.5, 1e-3)


class Descent(NamedTuple):
    point: Point
    value: Float[Array, ""]
    extra: Any
    gradient: Point
    inverse_hessian: Float[Array, "d d"]
    move: Point
    reach: Float[Array, ""]
    """The longest move that is now trusted."""


def descend(
    function: Callable[[Points], tuple[Float[Array, " m"], Any]],
    starts: Points,
    extras: Any,
    terrain: Terrain,
    max_steps: Int[ArrayLike, ""],
    tolerance: Float[ArrayLike, ""],
    inverse_hessians: Float[Array, "m d d"] | None = None,
) -> Descent:
    """Projected BFGS from each start, until its moves are shorter than `tolerance`.

    `function` treats each row alone, and `extras` stand for its further results until it has a
    finite value. The line search shares the one loop, so `function` is compiled once, and not
    twice as with `optax.lbfgs`. With no `inverse_hessians`, the function's scale has no effect.
    """

    def unfinished(state: Descent, steps: Array) -> Bool[Array, "..."]:
        return (steps == 0) | (_length(state.move) > tolerance) & (steps < max_steps)

    def advance(steps: Array, state: Descent, trial: Point, *results: Any) -> Descent:
        value, extra, gradient = results
        gradient, step = jnp.nan_to_num(gradient, posinf=0, neginf=0), trial - state.point
        fell = value < state.value
        telling = fell
        if terrain.rounding:
            flattened = jnp.abs(dot(gradient, step)) < -0.9 * dot(state.gradient, step)
            fell |= flattened & (value < state.value + terrain.rounding)
            telling = jnp.isfinite(value)
        change = jnp.where(telling & (step != 0), gradient - state.gradient, 0)
        inverse_hessian = _updated(state.inverse_hessian, step, change, fell & (steps > 0))
        point, value, extra, gradient = _select(fell, (trial, value, extra, gradient), state[:4])

        free = ~(
            (point <= terrain.lower) & (gradient > 0) | (point >= terrain.upper) & (gradient < 0)
        )
        if inverse_hessians is None:
            first = _FIRST_MOVE * terrain.longest_move / nonzero(_length(free * gradient))
            inverse_hessian *= jnp.where(steps == 0, first, 1)
        # Among rounding errors the reach only shrinks, which ends the descent.
        length, gains = _length(state.move), -dot(state.gradient, step) > terrain.rounding**2
        reach = jnp.clip(2 * length * gains, state.reach, terrain.longest_move)
        reach = jnp.where(fell, reach, length / 3)
        move = -(free * dot(inverse_hessian, free * gradient))
        move *= jnp.minimum(1, reach / nonzero(_length(move)))
        moved = Descent(point, value, extra, gradient, inverse_hessian, move, reach)
        return _select(unfinished(state, steps), moved, state)

    # The loop is outside the `vmap`, which would otherwise trace `function` several times.
    def advance_all(carry: tuple[Descent, Array]) -> tuple[Descent, Array]:
        states, steps = carry
        trials = jnp.clip(states.point + states.move, terrain.lower, terrain.upper)
        values, pull_back, extras = jax.vjp(function, trials, has_aux=True)
        results = values, extras, *pull_back(jnp.ones_like(values))
        return jax.vmap(functools.partial(advance, steps))(states, trials, *results), steps + 1

    # The first move has length 0, and only evaluates the start.
    zero, worst = jnp.zeros_like(starts), jnp.full_like(starts[:, 0], jnp.inf)
    identity = zero[..., None] + jnp.eye(starts.shape[1])[None]
    first = identity if inverse_hessians is None else inverse_hessians
    reach = jnp.full_like(worst, terrain.longest_move)
    carry = Descent(starts, worst, extras, zero, first, zero, reach), jnp.zeros((), int)
    return lax.while_loop(lambda carry: unfinished(*carry).any(), advance_all, carry)[0]


def _updated(
    inverse_hessian: Float[Array, "d d"], step: Point, change: Point, fell: Array
) -> Float[Array, "d d"]:
    """The BFGS update where the function curves upwards. Elsewhere the next step is longer."""
    curvature, image = dot(step, change), dot(inverse_hessian, change)
    along = step / nonzero(curvature)
    turn = jnp.outer(along, (curvature + dot(change, image)) / 2 * along - image)
    return inverse_hessian + jnp.where(curvature > 0, turn + turn.T, fell * inverse_hessian)


def find_mode(
    cost: Callable[[Point, Array], tuple[Array, Array]],
    starts: Points,
    inverse_curvature: Float[ArrayLike, ""],
    *,
    warm_start: bool = False,
) -> tuple[tuple[Point, Array], Array]:
    """Descends roughly from each start, then polishes the best. Returns that point with the extra
    number that `cost` gives there, and the start's index.

    `cost` is minus a log posterior, of a point and that index. `inverse_curvature` gives the
    first inverse Hessian. With `warm_start`, each descent starts where the one before it ended.
    """
    count, size = starts.shape
    fresh = jnp.eye(size)[None] * inverse_curvature

    # One loop serves every stage, so `cost` is compiled once.
    def stage(carry: tuple[Descent, Descent, Array], index: Array) -> tuple[tuple, None]:
        latest, best, best_index = carry
        polishing = index == count
        index = jnp.where(polishing, best_index, index)
        start = (
            (latest.point, latest.inverse_hessian) if warm_start else (starts[index][None], fresh)
        )
        start, inverse_hessian = _select(polishing, (best.point, best.inverse_hessian), start)
        steps, tolerance = _select(
            polishing, (_MAX_STEPS, epsilon(start) ** 0.6), (_ROUGH_STEPS, _ROUGH_TOLERANCE)
        )

        def costs(points: Points) -> tuple[Array, Array]:
            return jax.tree.map(lambda result: result[None], cost(points[0], index))

        end = descend(costs, start, best.extra, _LOG_POSTERIOR, steps, tolerance, inverse_hessian)
        better = polishing | (end.value[0] < best.value[0])
        return (end, *_select(better, (end, index), (best, best_index))), None

    unknown = jnp.full(1, jnp.inf, starts.dtype)
    first = Descent(starts[:1], unknown, unknown, starts[:1], fresh, starts[:1], unknown)
    (_, best, index), _ = lax.scan(stage, (first, first, jnp.zeros((), int)), jnp.arange(count + 1))
    return (best.point[0], best.extra[0]), index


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
