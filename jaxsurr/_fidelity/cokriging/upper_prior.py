"""Choosing the relations that a level above the cheapest averages over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..._numerics.elementary import root
from ..._numerics.likelihood import log_determinant_and_solve, masked
from .cheapest import CheapestLevel
from .gaussian import JITTER_MARGIN, jitter
from .langevin import sample_ensemble
from .level import AbstractLevel, View
from .observations import Noise, Observations, Units
from .relation import PARTS, Features, Pairs, Relation, count_unknowns, decode

MAX_TUNING_ROWS = 96


class Reading(NamedTuple):
    """How a level reads the one below it."""

    offset: Float[Array, ""]
    gradient_scale: Float[Array, ""]
    slope: Float[Array, ""]
    """The prior mean of this level over the one below."""

    def features(self, below: View) -> Features:
        return Features(
            below.points, below.mean - self.offset, below.gradients / self.gradient_scale
        )

    def pairs(self, level: AbstractLevel, a: View, b: View) -> Pairs:
        """From two views of the `level` below."""
        likeness = level.likeness(a.points, b.points)
        return Pairs(self.features(a), self.features(b), likeness, level.between(a, b))


class UpperPrior(NamedTuple):
    reading: Reading
    relations: Relation
    """Stacked along a first axis."""
    weights: Float[Array, " members"]


def choose_reading(
    below: AbstractLevel, sites: View, observed: Observations, units: Units
) -> Reading:
    # The levels are taken to be equal, unless this one varies far too little for that.
    slope = jnp.minimum(below.units.scale / units.scale, 3)
    # The 1 is about the gradient of a level of deviation 1, should the samples all be where it is flat.
    gradient_scale = root(1 + observed.average((sites.gradients**2).sum(1)))
    return Reading(observed.average(sites.mean), gradient_scale, slope)


def rounding(
    relation: Relation,
    covariance: Float[Array, "n n"],
    magnitudes: Float[Array, " n"],
    observed: Observations,
) -> Float[Array, ""]:
    """The jitter for one relation. The level below brings rounding errors of its own."""
    return jitter(jnp.diag(covariance) + relation.slope**2 * magnitudes, observed.present)


def tune_upper(
    cheapest: CheapestLevel,
    reading: Reading,
    pairs: Pairs,
    magnitudes: Float[Array, " n"],
    observed: Observations,
    known_noise: Float[Array, ""],
    noise: Noise,
    key: PRNGKeyArray,
) -> UpperPrior:
    """With so few samples many relations are plausible, and the mode alone would overfit."""
    if len(observed.points) > MAX_TUNING_ROWS:
        rows = observed.tuning_rows(MAX_TUNING_ROWS)
        features = jax.tree.map(lambda column: column[rows], pairs.a)
        pairs = Pairs(features, features, pairs.likeness[rows][:, rows], pairs.doubt[rows][:, rows])
        observed, magnitudes = observed.take(rows), magnitudes[rows]
    kernel, present = cheapest.prior.kernel, observed.present
    below = jnp.where(present, pairs.a.below, 0)
    residuals = observed.values - reading.slope * below
    is_noise, is_fine = (jnp.array([name == part for name in PARTS]) for part in ("noise", "fine"))

    def log_likelihood(unknowns: Array, previous: Relation) -> tuple[Array, Relation]:
        relation = decode(unknowns, previous.slope, kernel.rates, kernel.bends)
        if not noise.learnt:
            relation = relation._replace(
                variances=jnp.where(is_noise, known_noise, relation.variances)
            )
        covariance = relation.covariance(pairs)
        excess = JITTER_MARGIN * rounding(relation, covariance, magnitudes, observed)
        noises = observed.noise_by_row(relation.variance_of("noise")) + excess
        matrix = masked(covariance, noises, present)
        log_determinant, solved = log_determinant_and_solve(matrix, residuals[:, None])
        slope = reading.slope + relation.variance_of("scale") * (below * solved[:, 0]).sum()
        updated = relation._replace(variances=relation.variances + is_fine * excess, slope=slope)
        return -(log_determinant + (residuals * solved[:, 0]).sum()) / 2, updated

    size = count_unknowns(len(kernel.rates))
    initial = decode(jnp.zeros(size), reading.slope, kernel.rates, kernel.bends)
    return UpperPrior(reading, *sample_ensemble(log_likelihood, size, initial, key))
