"""Finding the points that promise most for a minimum, and rating each at every level.

Compiling a model is slow, so each use of it is compiled once, for one size of batch.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._api.model import AbstractModel
from .criteria import Criteria, best_samples, is_feasible, spread
from .descent import Point, best_of_groups, descend_in_cube
from .designs import sobol
from .domain import Domain
from .improvement import Belief, log_improvement, log_information_value, log_worths
from .runs import Failures, log_usable, responses, usable_runs

_CANDIDATES = 64
_SCREENED = 5 * _CANDIDATES
_NEARBY = 32
_STARTS = 8


class _Search(NamedTuple):
    criteria: Criteria
    model: AbstractModel
    failures: Failures

    def belief_at(self, unit: Point) -> Belief:
        surrogate, x = self.model.state.surrogate, Domain.of(self.model).from_unit(unit)
        outputs = surrogate.evaluate(x)
        slopes = jax.jacfwd(self.criteria)(outputs)
        variance = jnp.sum(slopes**2 * surrogate.variance(x)[None], axis=1)
        usable = log_usable(self.model, self.failures, 0, unit)
        return Belief(self.criteria(outputs), variance, slopes, usable)


def rate_for_minimum(
    criteria: Criteria, model: AbstractModel, failures: Failures, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "m d"], Float[np.ndarray, "levels m"]]:
    """Candidates in the unit cube, and the log worth of each at each depth."""
    search, inputs = _Search(criteria, model, failures), model.layout.inputs
    offsets = np.geomspace(0.01, 0.3, _NEARBY)[:, None] * rng.normal(size=(_NEARBY, inputs))
    best, leader, cheap_leaders = jax.device_get(_leaders(criteria, model))
    screened = np.vstack([leader + offsets, *cheap_leaders, sobol(_SCREENED, inputs, rng)])
    screened = screened[:_SCREENED].clip(0, 1)
    batches = [_beliefs(search, batch) for batch in screened.reshape(-1, _CANDIDATES, inputs)]
    spreads, starts, runners_up = _shortlist(screened, batches, best)

    peaks, losses = jax.device_get(_climb(search, starts, best, spreads))
    # A cheap run pays by moving the next expensive one, either a little or to another peak.
    candidates = np.vstack([peaks, peaks[losses.argmin()] + offsets, runners_up]).clip(0, 1)
    beliefs = _beliefs(search, candidates)
    informations = []
    for depth in range(1, model.num_levels):
        moves = responses(model, depth, candidates, candidates)
        usable = usable_runs(model, failures, depth, candidates)
        informations.append(_log_information_values(beliefs, best, spreads, moves) + usable)
    return candidates, log_worths(_log_improvements(beliefs, best, spreads), informations)


_beliefs = jax.jit(jax.vmap(_Search.belief_at, (None, 0)))
_log_improvements = jax.jit(jax.vmap(log_improvement, (0, None, None)))
_log_information_values = jax.jit(jax.vmap(log_information_value, (None, None, None, 0)))


@jax.jit
def _leaders(criteria: Criteria, model: AbstractModel) -> tuple[Array, Array, list[Array]]:
    """The best feasible high-fidelity value, where it is, and each cheaper level's best points."""
    domain, (high, *cheaper) = Domain.of(model), model.state.tables
    (x,), (values,) = best_samples(high, criteria, 1)
    others = [best_samples(table, criteria, _NEARBY // len(cheaper))[0] for table in cheaper]
    best = jnp.where(is_feasible(values), values[0], jnp.inf)
    return best, domain.to_unit(x), [domain.to_unit(points) for points in others]


@jax.jit
def _shortlist(screened: Array, batches: list[Belief], best: Array) -> tuple[Array, Array, Array]:
    """The criteria's spreads, the points to climb from, and further candidates."""
    beliefs = jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)
    spreads = spread(beliefs.mean)
    pick = functools.partial(best_of_groups, screened, -_log_improvements(beliefs, best, spreads))
    return spreads, pick(_STARTS), pick(_CANDIDATES - _STARTS - _NEARBY)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None, None))
def _climb(search: _Search, start: Point, best: Array, spreads: Array) -> tuple[Point, Array]:
    def loss(point: Point) -> tuple[Array, Array]:
        value = -log_improvement(search.belief_at(point), best, spreads)
        return value, value

    return descend_in_cube(loss, start, max_steps=30 + start.size, tolerance=1e-4)
