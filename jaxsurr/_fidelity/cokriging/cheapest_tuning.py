"""The search for the cheapest level's most probable hyperparameters, and for its bad runs."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ..._data.samples import Samples
from ..._gp.embedding import (
    RANK,
    Memberships,
    embedded_spans,
    memberships,
    split_embedding,
    with_first_places,
)
from ..._gp.likelihood import evidence
from ..._gp.noise import Noise, jitter, with_noise
from ..._gp.outliers import find_outliers
from ..._gp.warping import OutputWarp
from ..._numerics.elementary import root
from ..._numerics.linalg import dot
from ..._numerics.minimise import find_mode, follow_minimum
from . import priors
from .cheapest_kernel import CheapestPrior
from .observations import Observations, Units, choose_units, observe
from .priors import CHEAPEST, CHEAPEST_STARTS, by_name, from_standard

MAX_TUNING_ROWS = 512
_JITTER_MARGIN = 1e3
"""In float64. It makes the cost smooth enough for its minimum to be found to about 1e-6."""
_SHORTEST = 0.3
"""The greatest theta, in units of the samples' spacing."""
_MAX_ROUNDS = 4
_SUSPECT, _OUTLIER = 5.0, 15.0
"""How far a run must stand out from the others, before any tuning and after it."""
_PER_INPUT = {name: prior for name, prior in CHEAPEST.items() if prior.per_input}


def count_unknowns(inputs: Any) -> Any:
    return len(CHEAPEST) + (len(_PER_INPUT) + 2) * inputs


class _Problem(NamedTuple):
    """Its unknowns are any categories' places, those of `CHEAPEST`, and then each input's strays,
    warping and ridge."""

    observed: Observations
    units: Units
    distinct: Float[Array, " d"]
    """How many values each input takes."""
    known_noise: Float[Array, ""]
    members: Memberships | None

    @classmethod
    def of(
        cls, merged: Samples, outliers: Bool[Array, " n"], distinct: Array, noise: Array
    ) -> "_Problem":
        # The spread is that of all the rows, outliers too.
        likely_scale = jnp.where(outliers.any(), 1e-30, 0.5) * merged.spread[0]
        kept = merged.replace(weights=jnp.where(outliers, 0, merged.weights))
        units = choose_units(kept, likely_scale)
        return cls(
            observe(kept, units),
            units,
            distinct,
            noise,
            memberships(merged.categories, len(units.middle)),
        )

    def decode(self, unknowns: Float[Array, " p"], noise: Noise) -> CheapestPrior:
        embedding, unknowns = split_embedding(unknowns, self.members)
        standard, per_input = jnp.split(unknowns, [len(CHEAPEST)])
        shared = by_name(CHEAPEST, from_standard(list(CHEAPEST.values()), standard))
        *strays, warping, ridge = jnp.unstack(per_input.reshape(len(_PER_INPUT) + 2, -1))
        logarithms = shared | {
            name: shared[name] + prior.per_input * stray
            for (name, prior), stray in zip(_PER_INPUT.items(), strays, strict=True)
        }

        def squared(name: str) -> Array:
            return jnp.exp(2 * logarithms[name])

        units, known, values = self.units, self.known_noise, self.observed.values
        shares = (units.inverse_ranges > 0) / units.varying
        margin = jnp.ptp(values) / 4
        limits = jnp.stack([values.min() - margin, values.max() + margin])

        def resolvable(theta: Array) -> Array:
            """On a grid, a length below the spacing fits as well as any, and predicts nothing."""
            return theta / (1 + theta / (_SHORTEST * jnp.maximum(self.distinct - 1, 1) ** 2))

        # A noise that is given is the same everywhere, which a warp would undo.
        sharpness = shared["sharpness"] * (known == 0)
        # What is unknown is then the amplitude, from which that noise fixes the nugget.
        amplitude = jnp.exp(4 * by_name(CHEAPEST, standard)["noise"] - 2)
        additive = shares * squared("additive_variances")
        return CheapestPrior(
            input_warping=priors.CHEAPEST_WARPING * warping,
            theta=resolvable(shares * squared("theta")),
            ridge=priors.RIDGE * root(shares) * ridge,
            additive_theta=resolvable(squared("additive_theta")),
            additive_variances=additive,
            interaction_theta=squared("interaction_theta"),
            interaction_variance=squared("interaction_variance"),
            rough_theta=squared("rough_theta"),
            rough_variance=squared("rough_variance") + priors.LEAST_ROUGH * (1 + additive.sum()),
            microscale_variance=None if noise.learnt or noise.given else squared("noise"),
            warp=OutputWarp(jnp.sqrt(sharpness**2 + 1e-10), shared["knee"], limits),
            nugget=squared("noise") if noise.learnt else known / units.scale**2 / amplitude,
            amplitude=amplitude,
            embedding=embedding,
        )

    def least_nugget(self, prior: CheapestPrior) -> Float[Array, ""]:
        margin = _JITTER_MARGIN if prior.variance.dtype == jnp.float64 else 4
        return margin * jitter(prior.variance, self.observed.present)

    def prior(self, end: tuple[Array, Array], noise: Noise) -> CheapestPrior:
        unknowns, amplitude = end
        prior = self.decode(unknowns, noise)._replace(amplitude=amplitude)
        least = self.least_nugget(prior)
        if prior.microscale_variance is None:
            return prior._replace(nugget=prior.nugget + least)
        return prior._replace(microscale_variance=prior.microscale_variance + least)

    def starts(self) -> Float[Array, "starts p"]:
        (points, values, _), present = self.observed, self.observed.present
        # The warp starts bent towards the skew, since at the identity it has no gradient.
        skew = jnp.tanh(3 * self.observed.average(values**3))
        shared = jnp.array([[at.get(name, 0.0) for name in CHEAPEST] for at in CHEAPEST_STARTS])
        shared *= jnp.where(jnp.array([[name == "knee" for name in CHEAPEST]]), -skew, 1)
        # Nor has a ridge of 0, so it starts along the trend.
        trend = dot(values, points) / present.sum()
        ridge = trend * jnp.sqrt(self.units.varying / (dot(trend, trend) + 1e-4))
        per_input = jnp.pad(ridge, ((len(_PER_INPUT) + 1) * len(ridge), 0))
        starts = jnp.hstack([shared, jnp.tile(per_input[None], (len(shared), 1))])
        return with_first_places(starts, self.members, points, values, present)


def _cost(noise: Noise, unknowns: Array, problem: _Problem) -> tuple[Array, Array]:
    """Minus the log posterior, and the amplitude that goes with it."""
    observed, prior = problem.observed, problem.decode(unknowns, noise)
    count = observed.present.sum()
    warped, slopes = prior.warp.curved_forward(observed.values)
    covariance = prior.kernel.matrix(*[observed.points.T] * 2)
    matrix = with_noise(covariance, prior.nugget, observed.weights, problem.least_nugget(prior))
    found = evidence(matrix, warped, observed.present)
    # A handful of samples can agree by chance; this doubt fades tenfold with each.
    found = found._replace(quadratic=found.quadratic + 0.1 ** (count - 1.0) + 1e-20)
    amplitude = found.quadratic / count
    if noise.given:
        amplitude = jnp.where(problem.known_noise > 0, prior.amplitude, amplitude)
    ridge = dot(prior.ridge, prior.ridge) / priors.RIDGE**2
    # It rises gently, since a narrow well would make the path of a descent hang on rounding.
    ridge_cost = priors.RIDGE_COST * (problem.units.varying + 2) * ridge / (ridge + 0.5)
    stretch = (count - 1) * observed.average(jnp.log(slopes))
    return found.cost(amplitude) + dot(unknowns, unknowns) / 2 + ridge_cost - stretch, amplitude


def outliers_of(
    prior: CheapestPrior, observed: Observations, surprise: Any = _OUTLIER
) -> Bool[Array, " n"]:
    prior, observed = lax.stop_gradient((prior, observed))
    system = prior.system(prior.matrix(observed), observed.present)
    return find_outliers(system, prior.warp.forward(observed.values)[0], surprise)


def tune_cheapest(merged: Samples, noise: Noise) -> tuple[Units, CheapestPrior, Array | None]:
    """The mode of the posterior: the cheap samples are many, so it is narrow.

    A tuning would bend to fit outliers. So the suspects of a plain, smooth model are left out, and
    then judged by the tuned one, until they settle. They are returned too, unless there are more
    rows than it tunes on.
    """
    is_all = len(merged.x) <= MAX_TUNING_ROWS
    if not is_all:
        rows = observe(merged, choose_units(merged, merged.spread[0])).tuning_rows(MAX_TUNING_ROWS)
        merged = merged.replace(x=merged.x[rows], y=merged.y[rows], weights=merged.weights[rows])
    frozen, cost = lax.stop_gradient(merged), functools.partial(_cost, noise._replace(known=None))

    unit = Observations(frozen.unit_x, frozen.y[:, 0], frozen.weights)
    distinct = dot(1 / unit.ties(), unit.present)
    for start, stop in merged.categories:  # nothing lies between them, so they may be unrelated
        distinct = distinct.at[start:stop].set(4)

    def descend(problem: _Problem) -> tuple[Array, Array]:
        curvature = 1 / (4 + problem.observed.present.sum())
        return find_mode(lambda u, _: cost(u, problem), problem.starts(), curvature)[0]

    def judge_again(carry: tuple) -> tuple:
        rounds, _, outliers, end = carry
        problem = _Problem.of(frozen, outliers, distinct, noise.known)
        end = lax.cond(rounds > 0, descend, lambda _: end, problem)
        prior, surprise = problem.prior(end, noise), jnp.where(rounds > 0, _OUTLIER, _SUSPECT)
        return (
            rounds + 1,
            outliers,
            outliers_of(prior, observe(frozen, problem.units), surprise),
            end,
        )

    def unsettled(carry: tuple) -> Array:
        rounds, before, after, _ = carry
        return (rounds < 2) | (rounds < _MAX_ROUNDS) & (before != after).any()

    outliers = frozen.weights < 0
    if noise.learnt:
        plain = [priors.CHEAPEST_PLAIN.get(name, 0.0) for name in CHEAPEST]
        places = RANK * len(distinct) * bool(embedded_spans(merged.categories))
        plain = jnp.pad(jnp.array(plain), (places, count_unknowns(len(distinct)) - len(CHEAPEST)))
        start = 0, outliers, outliers, (plain, jnp.ones(()))
        _, outliers, _, end = lax.while_loop(unsettled, judge_again, start)
    else:
        end = descend(_Problem.of(frozen, outliers, distinct, lax.stop_gradient(noise.known)))
    problem = _Problem.of(merged, outliers, distinct, noise.known)
    prior = problem.prior(follow_minimum(cost, end, problem), noise)
    return problem.units, prior, outliers if is_all else None
