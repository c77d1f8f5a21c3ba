"""The lowest point of a model, under constraints on its outputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._api.model import AbstractModel, require_single
from .._api.posterior import Posterior
from .._api.state import fit_effort
from .._compile import Effort, compiled, compiling, is_eager
from .._data.dataset import Level
from .._numerics.elementary import epsilon
from .._numerics.minimise import UNIT_CUBE, Points, best_of_groups, descend
from .designs import generator, sobol
from .problem import (
    Constraints,
    Criteria,
    Domain,
    OutputFunction,
    best_samples,
    is_feasible,
    ranking,
    spread,
)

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
    model: AbstractModel,
    objective: OutputFunction | None = None,
    constraints: Constraints | None = None,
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
    with compiling(("minimum", type(model.state.surrogate)), search_effort(model)):
        x, feasible = locate_minimum(model, criteria)
        return Minimum(x, model(x), feasible)


def search_effort(model: AbstractModel) -> Effort:
    """A search asks about a few thousand points, which is less work than the fit was."""
    effort = fit_effort(model.state.dataset)
    return effort if max(model.state.dataset.capacities) > 128 else Effort.LEAST


def locate_minimum(model: AbstractModel, criteria: Criteria) -> tuple[Array, Bool[Array, ""]]:
    """The best point found, and whether it is feasible.

    The model is compiled into the descent alone. The other steps share the program of `predict`.
    """
    posterior, domain, levels = model.posterior, Domain.of(model), model.state.dataset.levels
    if not is_eager():
        posterior, domain, levels, criteria = lax.stop_gradient(
            (posterior, domain, levels, criteria)
        )
    screened = _screened(criteria, domain, levels, sobol(_SCREENED, domain.inputs, generator(None)))
    found, spreads = _descend(posterior, criteria, domain, screened, posterior.mean(screened))
    return _best(criteria, domain, found, posterior.mean(found), spreads)


@compiled
def _screened(
    criteria: Criteria, domain: Domain, levels: tuple[Level, ...], filling: Any
) -> Float[Array, "m d"]:
    """The samples are screened too: a model with kinks has its minimum at one of them."""
    sampled = [best_samples(level, criteria, _SCREENED_SAMPLES)[0] for level in levels[::-1]]
    return domain.clip(jnp.concatenate([domain.from_unit(filling), *sampled]))


@compiled
def _descend(
    posterior: Posterior, criteria: Criteria, domain: Domain, screened: Array, outputs: Array
) -> tuple[Float[Array, "starts+1 d"], Float[Array, " c"]]:
    values = jax.vmap(criteria)(outputs)
    leader, spreads = ranking(values)[0], spread(values)
    origin = jnp.zeros_like(spreads).at[0].set(values[leader, 0])

    def scaled(unit: Points) -> Float[Array, "m c"]:
        means = posterior.means_to_descend(domain.from_unit(unit))
        return (jax.vmap(criteria)(means) - origin[None]) / spreads[None]

    merits = _lagrangian(values / spreads[None], 0.0, _PENALTIES[0])
    starts = domain.to_unit(best_of_groups(screened, merits, _STARTS))
    found = _descend_within(scaled, starts, len(spreads))
    return jnp.concatenate([domain.clip(domain.from_unit(found)), screened[None, leader]]), spreads


@compiled
def _best(
    criteria: Criteria, domain: Domain, found: Array, outputs: Array, spreads: Array
) -> tuple[Array, Bool[Array, ""]]:
    values = jax.vmap(criteria)(outputs)
    best, success = ranking(values, spreads)[0], jnp.isfinite(outputs).any()
    x = jnp.where(success, found[best], jnp.nan).reshape(domain.lb.shape)
    return x, success & is_feasible(values[best])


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
