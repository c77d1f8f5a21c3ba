"""The one run with the most value for its cost."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._api.fitting import update
from .._api.posterior import Posterior
from .._compile import compiled
from .._data.dataset import Dataset
from .._data.space import Points, Space, distinct
from .._numerics.elementary import epsilon
from .._numerics.neighbours import kd_tree
from .acquisition import Improvement
from .criteria import Criteria
from .designs import generator, scattered
from .moves import TILE, best_of_groups, climb, neighbours, polish
from .pareto import best_rows, spreads_of, violations
from .problem import Problem, Runs

_LEAST_GAP = 1e-4
"""Runs of one level that are nearer than this, in widths of the box, are the same run."""
_PENDING_GAP = 0.02
"""Runs that go on together keep this far apart in some input, or one would waste the other."""
_BOUNDARY_SHARPNESS = 6
_TEMPER = 0.5
"""A high-fidelity run is placed as if the objectives' deviations were this share of what they are.
In full they make a short search explore too much, which cheap runs can do for it."""
_LEAST_KEPT = 0.1
"""It must keep this share of the best true value, or a search would never leave a local minimum."""
_RIM = 0.1
"""In widths of the box: how far inside a face its effect reaches."""
_MOST_FACES = 2
"""With many inputs every point is near some faces, and a minimum often lies on several."""
_NESTED_WORTH = 0.2
"""Of a high-fidelity run: the least value of a cheap one at its point. The pair shows how the
levels are related, which is worth most while the model doubts that they are."""
_KNOWN = 0.003
"""Of its range. Where a level's deviation is less, it needs no such run."""
_CANDIDATES = 48
_STARTS = 8
_FOR_ACCURACY = 256

Rated = tuple[Points, Float[np.ndarray, "levels m"]]
"""Candidates, and the log value of each at each fidelity."""


class Knowledge:
    """All that is known before a run is chosen. The model has seen the pending runs."""

    def __init__(self, problem: Problem, pending: Runs, failures: Runs, penalties: Points):
        self.problem, self.pending, self.failures = problem, pending, failures
        self.penalties, self.pending_gap = penalties, _PENDING_GAP
        self._successes = [self._distance_to(x) for x, _ in problem.samples]
        self._failures = [self._distance_to(failures.at(i)) for i in range(problem.top + 1)]
        self._pending = [self._distance_to(pending.at(i), np.inf) for i in range(problem.top + 1)]
        self._penalties = self._distance_to(penalties)

    @classmethod
    def of(cls, problem: Problem, pending: Runs, failures: Runs, penalties: Points) -> "Knowledge":
        """From a model that has not."""
        known = cls(problem, Runs(*(each[:0] for each in pending)), failures, penalties)
        for x, fidelity in zip(*pending, strict=True):
            known = known.with_pending(x, int(fidelity))
        return known

    def _distance_to(self, x: Points, norm: float = 2) -> Callable[[Points], Any]:
        if len(x) == 0:
            return lambda _: np.inf
        tree = kd_tree(self.problem.space.features(x))
        return lambda features: tree.query(features, p=norm)[0]

    def with_pending(self, x: Float[np.ndarray, " d"], fidelity: int) -> "Knowledge":
        """As if that run had come out as predicted: the same mean, and less doubt."""
        problem, model = self.problem, self.problem.model
        query, level = problem.queries(x[None]), fidelity if problem.top else None
        y = model.posterior.at(fidelity).mean(problem.encoded(x[None]))
        problem = problem.with_model(update(model, query, y, fidelity=level, retune=False))
        return Knowledge(problem, self.pending.plus(x, fidelity), self.failures, self.penalties)

    def log_usable(self, fidelity: int, x: Points) -> Float[np.ndarray, " m"]:
        """The log of the chance that a run gives a new value.

        A repeat has none. Simulations tend to fail in regions, so the chance also falls from 1 to
        0 about halfway from the nearest success to the nearest failure: that bisects the boundary.
        A penalty is for the design, and not the solver, so it counts at every level.
        """
        features, space = self.problem.space.features(x), self.problem.space
        success, failure = self._successes[fidelity](features), self._failures[fidelity](features)
        odds = [success / failure]
        if len(self.penalties):
            sound = np.min([nearest(features) for nearest in self._successes], 0)
            odds.append(sound / self._penalties(features))
        is_new = np.minimum(success, failure) > (_LEAST_GAP if space.continuous.any() else 1e-6)
        is_new &= self._pending[fidelity](features) > self.pending_gap
        log_chance = -np.log1p(np.power(odds, _BOUNDARY_SHARPNESS)).sum(0)
        return np.where(is_new & ~np.isnan(log_chance), log_chance, -np.inf)

    def responses(self, fidelity: int, runs: Points, targets: Points | None) -> tuple[Any, Any]:
        model, encoded = self.problem.model, self.problem.encoded
        dataset = model.state.dataset.replace(known_counts=None, bounds=(None, None))
        at = None if targets is None else encoded(targets)
        return jax.device_get(_responses(model.posterior, fidelity, dataset, encoded(runs), at))


Rating = Callable[[Knowledge, np.random.Generator], Rated]


def best_run(
    rate: Rating, known: Knowledge, costs: np.ndarray, key: Any
) -> tuple[Float[np.ndarray, " d"], int] | None:
    """A point and its level, or None if none is left. A level of infinite cost is ruled out."""
    # Every new run changes the candidates, so that what one search misses the next can find.
    rng = generator(key, *known.problem.model.state.dataset.counts[::-1], len(known.failures.x))
    for gap in (_PENDING_GAP, 0) if len(known.pending.x) else (0,):
        known.pending_gap = gap
        with np.errstate(all="ignore"):
            candidates, values = rate(known, rng)
            ratios = np.where(np.isnan(values), -np.inf, values) - np.log(costs[:, None])
        level, index = np.unravel_index(ratios.argmax(), ratios.shape)
        if ratios[level, index] > -np.inf:
            return candidates[index], int(level)
    return None


@functools.partial(compiled, static_argnums=1)
def _responses(
    posterior: Posterior, fidelity: int, dataset: Dataset, runs: Any, targets: Any
) -> tuple[Float[Array, "r m k"], Float[Array, "r k"]]:
    """How far predictions at `targets` (by default the runs) move if a run comes out one deviation
    above its own; the square is the variance that it removes. Then that level's own deviations,
    over its range."""
    level, spread = posterior.at(fidelity), dataset[: fidelity + 1].spread()
    own = jnp.maximum(jnp.diagonal(level.covariance(runs, runs, fidelity), axis1=1, axis2=2), 0)
    # Below this, a variance and its covariances are rounding errors, and their ratio is anything.
    variance = own + (level.noise_variance() + epsilon(own) ** 0.75 * spread**2)[:, None]
    covariance = posterior.covariance(runs if targets is None else targets, runs, fidelity)
    return (covariance / jnp.sqrt(variance)[:, None]).T, jnp.sqrt(own).T / spread[None]


def rate_for_accuracy(known: Knowledge, rng: np.random.Generator) -> Rated:
    """By the variance that a run removes, averaged over the space (Cohn, 1996)."""
    problem, levels = known.problem, range(known.problem.top + 1)
    x, targets = (rng.permutation(scattered(problem.space, _FOR_ACCURACY, rng)) for _ in range(2))
    x = x[np.argsort(-sum(np.isfinite(known.log_usable(i, x)) * 1 for i in levels), kind="stable")]
    x, targets = (np.resize(a, (_FOR_ACCURACY, a.shape[1])) for a in (x, targets))
    spreads = spreads_of(problem.outputs(targets))

    def log_value(fidelity: int) -> Float[np.ndarray, " m"]:
        removed = np.square(known.responses(fidelity, x, targets)[0] / spreads).mean(axis=(1, 2))
        return np.log(removed + np.finfo(float).tiny) + known.log_usable(fidelity, x)

    return x, np.array([log_value(fidelity) for fidelity in levels])


def rate_for_minimum(criteria: Criteria, known: Knowledge, rng: np.random.Generator) -> Rated:
    problem, space, top = known.problem, known.problem.space, known.problem.top
    screened = np.vstack([scattered(space, 3 * TILE, rng), _near_leaders(criteria, problem, rng)])
    predicted, (sampled, _) = problem.moments(criteria, screened), problem.samples[-1]
    # What the model makes of the runs, which is not a lucky draw if they are noisy.
    reached = criteria.values(problem.outputs(sampled[problem.inside(sampled)]))
    improvement = Improvement.on(reached, predicted.mean, len(criteria.objectives))

    def loss(temper: float, x: Points, moments: Any = None) -> Float[np.ndarray, " m"]:
        mean, variance, _ = moments or problem.moments(criteria, x)
        value = improvement.log_value(mean.T, variance.T, temper * _inwardness(space, x))
        return -value - known.log_usable(top, x)

    def peaks_of(temper: float, polishing: int) -> Points:
        """The highest comes first."""
        at = functools.partial(loss, temper)
        peaks, depths = climb(
            space, at, best_of_groups(screened, at(screened, predicted), _STARTS), 6, rng
        )
        polished = polish(space, lambda x: at(x)[:, None], peaks[depths.argmin()], polishing)
        return np.vstack([polished[at(polished).argmin()], peaks])

    tempered, peaks = peaks_of(_TEMPER, 15), peaks_of(1, 5)
    losses = loss(1, np.stack([tempered[0], peaks[0]]))
    best = (peaks if losses[0] + np.log(_LEAST_KEPT) > losses[1] else tempered)[:1]
    if top == 0:
        return best, -losses.min(keepdims=True)[None]

    # The best cheap run lies near a peak, or wherever that level is least known.
    runners_up = best_of_groups(screened, loss(1, screened, predicted), _CANDIDATES)
    nearby = _around(problem, best.repeat(_CANDIDATES // 3, 0), rng)
    x = distinct(np.vstack([best, peaks, nearby, runners_up]))
    x = np.resize(x, (_CANDIDATES, x.shape[1]))
    moments = problem.moments(criteria, x)
    values = -loss(1, x, moments)
    certain = -loss(1, x, moments._replace(variance=0 * moments.variance))
    in_doubt = np.maximum(values, certain) + np.log(-np.expm1(-np.abs(values - certain)))
    at_best = np.where(np.arange(len(x)) == 0, values.max(), -np.inf)

    def cheap_values(fidelity: int) -> Float[np.ndarray, " m"]:
        responses, deviations = known.responses(fidelity, x, None)
        correlations = improvement.correlation(moments, np.einsum("iik->ik", responses))
        nested = at_best + np.log(_NESTED_WORTH * (deviations[0].max() > _KNOWN))
        return np.fmax(in_doubt + np.log(correlations), nested) + known.log_usable(fidelity, x)

    return x, np.array([*map(cheap_values, range(top)), at_best])


def _inwardness(space: Space, x: Points) -> Float[np.ndarray, " m"]:
    """A factor on the objectives' deviations: a half for each face of the box that a point is on.

    Doubt is greatest there, yet half of what a run would reveal lies outside. Left alone, a short
    search spends most of its runs on corners (Siivola et al., 2018).
    """
    unit = space.to_unit(x)[:, space.continuous]
    faces = np.exp(-np.minimum(unit, 1 - unit) / _RIM).sum(1)
    return 0.5 ** np.minimum(faces, _MOST_FACES)


def _around(problem: Problem, centres: Points, rng: np.random.Generator) -> Points:
    """A point of the space near each centre, from very near to a third of the box away."""
    space = problem.space
    if space.listed is not None:
        return centres[:0]
    x = neighbours(
        space, centres, rng.permutation(np.geomspace(0.003, 0.3, len(centres)))[:, None], rng
    )
    return x[space.excess(x) <= 0]


def _near_leaders(criteria: Criteria, problem: Problem, rng: np.random.Generator) -> Points:
    """Around each level's best samples, where a peak may be too narrow to find by chance."""
    leaders, objectives = [], len(criteria.objectives)
    for x, y in problem.samples:
        values = criteria.values(y)
        excess = violations(values / spreads_of(values), objectives)
        rows = (
            np.lexsort((values[:, 0], excess))[:4]
            if objectives == 1
            else best_rows(values, objectives)[0]
        )
        leaders.append(rng.choice(x[rows], TILE // len(problem.samples)))
    return _around(problem, np.vstack(leaders), rng)
