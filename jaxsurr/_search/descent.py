"""One objective's minimum in a box, by compiled code that works under `jit` and `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._api.model import AbstractModel
from .._api.posterior import Posterior
from .._compile import compiled, is_eager
from .._data.dataset import Level
from .._numerics.elementary import epsilon, nonzero
from .._numerics.minimise import UNIT_CUBE, Points, best_of_groups, descend
from .criteria import Criteria
from .designs import generator, sobol

_SCREENED = 1024
_SCREENED_SAMPLES = 256
_STARTS = 16
_PENALTIES = (10.0, 30.0, 1e2, 3e2, 1e3, 1e4, 1e5, 1e6)


class _Box(NamedTuple):
    """The descent works in the unit cube, so its result does not depend on the inputs' units."""

    lb: Float[Array, " d"]
    ub: Float[Array, " d"]

    def from_unit(self, unit: Points) -> Points:
        # Unlike lb + unit * (ub - lb), this gives both bounds exactly.
        return (1 - unit) * self.lb[None] + unit * self.ub[None]

    def to_unit(self, x: Points) -> Points:
        return (x - self.lb[None]) / nonzero(self.ub - self.lb)[None]

    def clip(self, x: Points) -> Points:
        return x.clip(self.lb[None], self.ub[None])


def locate_minimum(model: AbstractModel, criteria: Criteria) -> tuple[Array, Bool[Array, ""]]:
    """The best point found, and whether it is feasible.

    The model is compiled into the descent alone. The other steps share the program of `predict`.
    """
    posterior, box, levels = (
        model.posterior,
        _Box(*model.state.dataset.domain()),
        model.state.dataset.levels,
    )
    if not is_eager():
        posterior, box, levels, criteria = lax.stop_gradient((posterior, box, levels, criteria))
    screened = _screened(criteria, box, levels, sobol(_SCREENED, len(box.lb), generator(None)))
    found, spreads = _descend(posterior, criteria, box, screened, posterior.mean(screened))
    return _best(criteria, found, posterior.mean(found), spreads, model.layout.point_shape)


@compiled
def _screened(
    criteria: Criteria, box: _Box, levels: tuple[Level, ...], filling: Any
) -> Float[Array, "m d"]:
    """The samples are screened too: a model with kinks has its minimum at one of them."""
    sampled = [_best_samples(level, criteria, _SCREENED_SAMPLES)[0] for level in levels[::-1]]
    return box.clip(jnp.concatenate([box.from_unit(filling), *sampled]))


@compiled
def _descend(
    posterior: Posterior, criteria: Criteria, box: _Box, screened: Array, outputs: Array
) -> tuple[Float[Array, "starts+1 d"], Float[Array, " c"]]:
    values = jax.vmap(criteria)(outputs)
    leader, spreads = _ranking(values)[0], _spread(values)
    origin = jnp.zeros_like(spreads).at[0].set(values[leader, 0])

    def scaled(unit: Points) -> Float[Array, "m c"]:
        means = posterior.means_to_descend(box.from_unit(unit))
        return (jax.vmap(criteria)(means) - origin[None]) / spreads[None]

    merits = _lagrangian(values / spreads[None], 0.0, _PENALTIES[0])
    starts = box.to_unit(best_of_groups(screened, merits, _STARTS))
    found = _descend_within(scaled, starts, len(spreads))
    return jnp.concatenate([box.clip(box.from_unit(found)), screened[None, leader]]), spreads


@functools.partial(compiled, static_argnums=4)
def _best(
    criteria: Criteria, found: Array, outputs: Array, spreads: Array, shape: tuple[int, ...]
) -> tuple[Array, Bool[Array, ""]]:
    values = jax.vmap(criteria)(outputs)
    best, success = _ranking(values, spreads)[0], jnp.isfinite(outputs).any()
    x = jnp.where(success, found[best], jnp.nan).reshape(shape)
    return x, success & _is_feasible(values[best])


def _descend_within(
    criteria: Callable[[Points], Float[Array, "m c"]], starts: Points, count: int
) -> Points:
    """The augmented Lagrangian method (Nocedal and Wright, 2006) for `count` criteria."""
    max_steps, tolerance = 60 + 10 * starts.shape[1], epsilon(starts) ** 0.6

    def one_round(carry: tuple[Points, Array], penalty: Any) -> tuple[tuple[Points, Array], None]:
        points, multipliers = carry

        def merit(points: Points) -> tuple[Array, Array]:
            values = criteria(points)
            return _lagrangian(values, multipliers, penalty), _forces(values, multipliers, penalty)

        end = descend(merit, points, multipliers, UNIT_CUBE, max_steps, tolerance)
        return (end.point, end.extra), None

    penalties = jnp.array(_PENALTIES if count > 1 else _PENALTIES[:1])
    return lax.scan(one_round, (starts, jnp.zeros((len(starts), count - 1))), penalties)[0][0]


def _forces(values: Float[Array, "m c"], multipliers: Any, penalty: Any) -> Float[Array, "m c-1"]:
    # The method nears a constraint from outside, so it aims just inside.
    margin = 10 * epsilon(values) ** 0.5
    return jnp.maximum(multipliers + penalty * (values[:, 1:] + margin), 0)


def _lagrangian(values: Float[Array, "m c"], multipliers: Any, penalty: Any) -> Float[Array, " m"]:
    return values[:, 0] + (_forces(values, multipliers, penalty) ** 2).sum(1) / (2 * penalty)


def _violation(values: Float[Array, "... c"]) -> Float[Array, "..."]:
    """By how much the worst constraint fails; infinite if any value is NaN."""
    worst = values[..., 1:].max(axis=-1, initial=0)
    return jnp.where(jnp.isnan(values).any(axis=-1), jnp.inf, worst)


def _is_feasible(values: Float[Array, "... c"]) -> Bool[Array, "..."]:
    return _violation(values) == 0


def _ranking(
    values: Float[Array, "n c"], spreads: Float[Array, " c"] | None = None
) -> Int[Array, " n"]:
    """The feasible rows by their objective, then the others by how far they are from feasible."""
    spreads = _spread(values) if spreads is None else spreads
    return jnp.lexsort((values[:, 0], _violation(values / spreads[None])))


def _best_samples(
    level: Level, criteria: Criteria, count: int
) -> tuple[Float[Array, "count d"], Float[Array, "count c"]]:
    """The inputs and criteria of a level's best samples. Padding comes last, as zeros and NaN."""
    values = jnp.where(level.usable[:, None], jax.vmap(criteria)(level.y), jnp.nan)
    rows = _ranking(values)[:count]
    return jnp.where(level.usable[rows, None], level.x[rows], 0), values[rows]


def _spread(values: Float[Array, "n c"]) -> Float[Array, " c"]:
    """A unit for each column, in which the columns can be compared."""
    deviation = jnp.nanstd(jnp.where(jnp.isfinite(values), values, jnp.nan), axis=0)
    return jnp.where(deviation > 0, deviation, 1)
