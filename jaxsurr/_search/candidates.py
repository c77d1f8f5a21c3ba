"""Finding promising points, and the acquisition value of each at every level.

Compiling a model is slow. So it is compiled into the climb and into `_responses` alone, and the
other steps ask the program that `predict` uses.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._api.model import AbstractModel
from .._api.posterior import Posterior
from .._compile import compiled
from .._data.dataset import Dataset, doubled_capacity
from .._numerics.elementary import epsilon, nonzero
from .._numerics.minimise import UNIT_CUBE, Point, Points, best_of_groups, descend
from .acquisition import Moments, log_improvement, log_information_value, log_values
from .designs import sobol
from .problem import Criteria, Domain, best_samples, is_feasible, spread

LEAST_GAP = 1e-4
"""Runs of one level that are nearer than this, in the unit cube, are the same run."""

_BOUNDARY_SHARPNESS = 8
_FAR = 1e12
_CANDIDATES = 64
_SCREENED = 5 * _CANDIDATES
_NEARBY = 32
_STARTS = 8
_FOR_ACCURACY = 256

Rated = tuple[Float[np.ndarray, "m d"], Float[np.ndarray, "levels m"]]
"""Candidates in the unit cube, and the log value of each at each fidelity."""


class Failures(NamedTuple):
    """Failed runs, padded so that one more seldom recompiles."""

    x: Float[np.ndarray, "capacity d"]
    fidelities: Int[np.ndarray, " capacity"]
    """-1 for padding."""

    @classmethod
    def padded(cls, x: Float[np.ndarray, "n d"], fidelities: Int[np.ndarray, " n"]) -> Self:
        spare = (0, doubled_capacity(len(x), 32) - len(x))
        return cls(np.pad(x, (spare, (0, 0))), np.pad(fidelities, spare, constant_values=-1))


class Knowledge(NamedTuple):
    """All that is known before a run is chosen. Its methods take points of the unit cube."""

    posterior: Posterior
    dataset: Dataset
    domain: Domain
    failures: Failures

    @classmethod
    def of(cls, model: AbstractModel, failures: Failures) -> Self:
        dataset = model.state.with_counts(None).dataset
        return cls(model.posterior, dataset, Domain.of(model), failures)

    @property
    def top(self) -> int:
        return len(self.dataset.levels) - 1

    def predict(self, unit: Any) -> tuple[Float[Array, "m k"], Float[Array, "m k"]]:
        return self.posterior.moments(self.domain.from_unit(unit))

    def log_usable(self, fidelity: int, unit: Point) -> Float[Array, ""]:
        """The log of the chance that a run gives a new value.

        A repeat has none. Simulations tend to fail in regions, so the chance also falls from 1 to
        0 about halfway from the nearest success to the nearest failure: that bisects the boundary.
        """
        domain, level, failures = self.domain, self.dataset.levels[fidelity], self.failures
        x = domain.from_unit(unit)

        def nearest(rows: Any, present: Bool[Array, " n"]) -> Float[Array, ""]:
            rows = jnp.where(present[:, None], rows, x[None])
            offsets = domain.to_unit(rows) - domain.to_unit(x)[None]
            return jnp.sum(offsets**2, axis=1).min(where=present, initial=_FAR)

        success = nearest(level.x, level.usable)
        failure = nearest(failures.x, failures.fidelities == fidelity)
        log_odds = jnp.log(nonzero(failure) / nonzero(success)) * _BOUNDARY_SHARPNESS / 2
        is_new = jnp.minimum(success, failure) > LEAST_GAP**2
        return jnp.where(is_new, jax.nn.log_sigmoid(log_odds), -jnp.inf)

    def moments(self, criteria: Criteria, unit: Point, mean: Array, variance: Array) -> Moments:
        slopes = jax.jacfwd(criteria)(mean)
        variance = jnp.sum(slopes**2 * variance[None], axis=1)
        return Moments(criteria(mean), variance, slopes, self.log_usable(self.top, unit))


@functools.partial(compiled, static_argnums=1)
def _responses(
    known: Knowledge, fidelity: int, runs: Float[Array, "r d"], targets: Float[Array, "m d"] | None
) -> tuple[Float[Array, "r m k"], Float[Array, " r"]]:
    """How far predictions at `targets` (by default the runs) move if a run comes out one deviation
    above its own, and the log chance that it is usable. The square is the variance it removes."""
    level, x = known.posterior.at(fidelity), known.domain.from_unit(runs)
    variance = jnp.diagonal(level.covariance(x, x, fidelity), axis1=1, axis2=2)
    # Below this, a variance and its covariances are rounding errors, and their ratio is anything.
    rounding = epsilon(variance) ** 0.75 * known.dataset[: fidelity + 1].spread() ** 2
    variance = jnp.maximum(variance, 0) + (level.noise_variance() + rounding)[:, None]
    at = x if targets is None else known.domain.from_unit(targets)
    moves = known.posterior.covariance(at, x, fidelity) / jnp.sqrt(variance)[:, None]
    return moves.T, jax.vmap(functools.partial(known.log_usable, fidelity))(runs)


def rate_for_accuracy(known: Knowledge, rng: np.random.Generator) -> Rated:
    """By the variance that a run removes, averaged over the domain (Cohn, 1996)."""
    candidates, targets = (sobol(_FOR_ACCURACY, known.domain.inputs, rng) for _ in range(2))
    deviations = known.predict(targets)[0].std(0)

    def log_value(fidelity: int) -> Float[np.ndarray, " m"]:
        moves, usable = jax.device_get(_responses(known, fidelity, candidates, targets))
        removed = np.square(moves / np.where(deviations > 0, deviations, 1)).mean(axis=(1, 2))
        return np.log(removed + np.finfo(removed.dtype).tiny) + usable

    return candidates, np.array([log_value(fidelity) for fidelity in range(known.top + 1)])


def rate_for_minimum(criteria: Criteria, known: Knowledge, rng: np.random.Generator) -> Rated:
    inputs = known.domain.inputs
    offsets = np.geomspace(0.01, 0.3, _NEARBY)[:, None] * rng.normal(size=(_NEARBY, inputs))
    best, leader, cheap_leaders = jax.device_get(_leaders(criteria, known))
    screened = np.vstack([leader + offsets, *cheap_leaders, sobol(_SCREENED, inputs, rng)])
    screened = screened[:_SCREENED].clip(0, 1)
    climbed = _climb(criteria, known, best, screened, known.predict(screened))
    spreads, peaks, losses, runners_up = jax.device_get(climbed)

    # A cheap run pays by moving the next expensive one, either a little or to another peak.
    candidates = np.vstack([peaks, peaks[losses.argmin()] + offsets, runners_up]).clip(0, 1)
    responses = [_responses(known, fidelity, candidates, None) for fidelity in range(known.top)]
    rated = _rate(criteria, known, best, spreads, candidates, known.predict(candidates), responses)
    return candidates, np.asarray(rated)


@compiled
def _leaders(criteria: Criteria, known: Knowledge) -> tuple[Array, Array, list[Array]]:
    """The best feasible high-fidelity value, where it is, and each cheaper level's best points."""
    *cheaper, high = known.dataset.levels
    (x,), (values,) = best_samples(high, criteria, 1)
    others = [best_samples(level, criteria, _NEARBY // len(cheaper))[0] for level in cheaper[::-1]]
    best = jnp.where(is_feasible(values), values[0], jnp.inf)
    return best, known.domain.to_unit(x), [known.domain.to_unit(points) for points in others]


@compiled
def _climb(
    criteria: Criteria, known: Knowledge, best: Any, screened: Any, predicted: tuple[Array, Array]
) -> tuple[Array, Array, Array, Array]:
    """The criteria's spreads, the peaks of the improvement and their losses, and runners-up."""
    believe = jax.vmap(functools.partial(known.moments, criteria))
    improvement = jax.vmap(log_improvement, (0, None, None))
    moments = believe(screened, *predicted)
    spreads = spread(moments.mean)
    losses = -improvement(moments, best, spreads)

    def loss(unit: Points) -> tuple[Array, None]:
        predicted = known.posterior.moments_to_descend(known.domain.from_unit(unit))
        return -improvement(believe(unit, *predicted), best, spreads), None

    starts = best_of_groups(screened, losses, _STARTS)
    peaks = descend(loss, starts, None, UNIT_CUBE, 30 + starts.shape[1], 1e-4)
    runners_up = best_of_groups(screened, losses, _CANDIDATES - _STARTS - _NEARBY)
    return spreads, peaks.point, peaks.value, runners_up


@compiled
def _rate(
    criteria: Criteria,
    known: Knowledge,
    best: Any,
    spreads: Any,
    candidates: Any,
    predicted: tuple[Array, Array],
    responses: list[tuple[Array, Array]],
) -> Float[Array, "levels m"]:
    moments = jax.vmap(functools.partial(known.moments, criteria))(candidates, *predicted)
    information = jax.vmap(functools.partial(log_information_value, moments, best, spreads))
    improvement = jax.vmap(log_improvement, (0, None, None))(moments, best, spreads)
    return log_values(improvement, [information(moves) + usable for moves, usable in responses])
