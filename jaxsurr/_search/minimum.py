"""The lowest point of a model, under constraints on its outputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._api.model import AbstractModel, require_single
from .._numerics.elementary import epsilon, nan_unless
from .criteria import (
    Constraints,
    Criteria,
    OutputFunction,
    best_samples,
    is_feasible,
    ranking,
    spread,
)
from .descent import Point, best_of_groups, descend_in_cube
from .designs import generator, sobol
from .domain import Domain

_SCREENED = 1024
_SCREENED_SAMPLES = 256
_STARTS = 16
_PENALTIES = (10.0, 30.0, 1e2, 3e2, 1e3, 1e4, 1e5, 1e6)


class Minimum(NamedTuple):
    x: Float[Array, "..."]
    """The point, in the shape of one query."""
    y: Float[Array, "..."]
    """The model's outputs there: all of them, not the objective's value."""
    feasible: Bool[Array, ""]
    """False if no point found meets the constraints. `x` then comes nearest to doing so."""


def find_minimum(
    model: Any, objective: OutputFunction | None = None, constraints: Constraints | None = None
) -> Minimum:
    """Searches a model between its `lb` and `ub`, by gradient descent from many starts.

    It is pure, and works under `jit` and `vmap`. Derivatives of `y` hold `x` fixed.

    Args:
        model: Any fitted model.
        objective: From the outputs at a point to the number to minimise. It may be left out if
            there is one output.
        constraints: A function of the outputs, or a list of them. Each gives one number or
            several, and holds where they are <= 0.

    >>> import jaxsurr as js
    >>> model = js.fit(js.SecondOrderPolynomialStructure(), [0, 1, 3], [4, 1, 1])
    >>> best = js.find_minimum(model, constraints=lambda y: 2.25 - y)
    >>> print(f"{best.x:.3f} {best.y:.3f}")
    0.500 2.250
    """
    require_single(model)
    criteria = Criteria(objective, constraints, model.layout.output_shape)
    x, feasible = locate_minimum(model.without_counts(), criteria)
    return Minimum(x, model(x), feasible)


@jax.jit
def locate_minimum(model: AbstractModel, criteria: Criteria) -> tuple[Array, Bool[Array, ""]]:
    """The best point found, and whether it is feasible."""
    model, criteria = lax.stop_gradient((model, criteria))
    domain, state = Domain.of(model), model.state

    def evaluate(unit: Point) -> Float[Array, " c"]:
        return criteria(state.surrogate.evaluate(domain.from_unit(unit)))

    # The samples are screened too: a model with kinks has its minimum at one of them.
    sampled = [best_samples(table, criteria, _SCREENED_SAMPLES)[0] for table in state.tables]
    filling = sobol(_SCREENED, domain.inputs, generator(None))
    screened = jnp.concatenate([filling, *map(domain.to_unit, sampled)]).clip(0, 1)
    values = jax.vmap(evaluate)(screened)
    leader, spreads = ranking(values)[0], spread(values)
    origin = jnp.zeros_like(spreads).at[0].set(values[leader, 0])

    def scaled(point: Point) -> Float[Array, " c"]:
        return (evaluate(point) - origin) / spreads

    merits = jax.vmap(_lagrangian, (0, None, None))(values / spreads[None], 0.0, _PENALTIES[0])
    starts = best_of_groups(screened, merits, _STARTS)
    rounds = len(_PENALTIES) if values.shape[1] > 1 else 1
    found = jax.vmap(lambda start: _descend_within(scaled, start, rounds))(starts)
    found = jnp.concatenate([found, screened[None, leader]])

    values = jax.vmap(evaluate)(found)
    best, sound = ranking(values, spreads)[0], state.sound > 0
    return nan_unless(sound, domain.points(found[best])), sound & is_feasible(values[best])


def _descend_within(
    criteria: Callable[[Point], Float[Array, " c"]], start: Point, rounds: int
) -> Point:
    """The augmented Lagrangian method: descents between which the multipliers are corrected."""
    tolerance = epsilon(start) ** 0.6

    def one_round(carry: tuple[Point, Array], penalty: Array) -> tuple[tuple[Point, Array], None]:
        point, multipliers = carry

        def merit(point: Point) -> tuple[Array, Array]:
            values = criteria(point)
            return _lagrangian(values, multipliers, penalty), _forces(values, multipliers, penalty)

        return descend_in_cube(merit, point, 60 + 10 * start.size, tolerance), None

    multipliers = jnp.zeros(jax.eval_shape(criteria, start).size - 1)
    return lax.scan(one_round, (start, multipliers), jnp.array(_PENALTIES[:rounds]))[0][0]


def _forces(values: Float[Array, " c"], multipliers: Any, penalty: Any) -> Float[Array, " c-1"]:
    # The method nears a constraint from outside, so it aims just inside.
    margin = 10 * epsilon(values) ** 0.5
    return jnp.maximum(multipliers + penalty * (values[1:] + margin), 0)


def _lagrangian(values: Float[Array, " c"], multipliers: Any, penalty: Any) -> Float[Array, ""]:
    return values[0] + jnp.sum(_forces(values, multipliers, penalty) ** 2) / (2 * penalty)
