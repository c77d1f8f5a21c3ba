"""Choosing Kriging's hyperparameters for one output, at the mode of their posterior."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..._data.samples import Samples
from ..._gp.correlations import Correlation, Matern
from ..._gp.embedding import Memberships, embedded, memberships, split_embedding, with_first_places
from ..._gp.kernels import stationary
from ..._gp.likelihood import evidence
from ..._gp.noise import Noise, jitter, with_noise
from ..._numerics.elementary import nonzero
from ..._numerics.kernels import pairwise_offsets, squared_norm
from ..._numerics.linalg import dot
from ..._numerics.minimise import find_mode, follow_minimum
from ..._numerics.scaling import weighted_mean
from ..expansion import allowed_misfit

# Weak normal priors on logarithms, for inputs and outputs of range 1.
_TYPICAL_INVERSE_LENGTH = 1.5
_SHARED_LENGTH_SD = 1.5
_OWN_LENGTH_SD = 1.5
_NOISE_SD = 6.0
_TYPICAL_NUGGET = 1e-3
_TYPICAL_VARIANCE = 0.1
_OPTIMISM = 3.0
_CROWD_WIDTH = 5e-5


class Hyperparameters(NamedTuple):
    correlation: Correlation
    inverse_lengths: Float[Array, " d"]
    """In the user's units."""
    nugget: Float[Array, ""]
    """The noise's variance over the process's."""
    inflation: Float[Array, ""]
    embedding: Float[Array, "d coordinates"] | None = None


class Problem(eqx.Module):
    """The unknowns are any categories' places, and then logarithms: of each inverse length, and
    of the nugget or the variance."""

    samples: Samples
    """Of one output, with repeats merged."""
    correlation: Correlation
    inverse_lengths: Float[Array, " d"] | None
    """None if they are unknown."""
    known_noise: Float[Array, ""] | None
    fits_noise: bool = eqx.field(static=True)
    distinct: Float[Array, ""]
    """From `_count_distinct`."""
    members: Memberships | None

    @classmethod
    def of(
        cls, samples: Samples, correlation: Correlation, inverse_lengths: Any, noise: Noise
    ) -> Self:
        known = noise.known if noise.given else None
        members = memberships(samples.categories, samples.x.shape[1])
        members = members if inverse_lengths is None and isinstance(correlation, Matern) else None
        distinct = _count_distinct(samples)
        return cls(samples, correlation, inverse_lengths, known, noise.learnt, distinct, members)

    def decode(self, unknowns: Float[Array, " p"]) -> Hyperparameters:
        embedding, unknowns = split_embedding(unknowns, self.members)
        typical = _TYPICAL_INVERSE_LENGTH / jnp.sqrt(self.samples.varying_inputs)
        typical *= self.samples.inverse_ranges
        inverse_lengths = (
            typical * jnp.exp(unknowns[:-1])
            if self.inverse_lengths is None
            else self.inverse_lengths
        )
        nugget = self.fits_noise * _TYPICAL_NUGGET * jnp.exp(2 * unknowns[-1])
        if self.known_noise is not None:
            nugget = self.known_noise / self.samples.spread[0] ** 2 / _variance(unknowns)
        return Hyperparameters(
            self.correlation, inverse_lengths, nugget, self._inflation(), embedding
        )

    def _inflation(self) -> Float[Array, ""]:
        """Lengths tuned to few samples fit those better than new ones, and make bands too narrow.

        As for a regression, the deviation grows with the parameters for each degree of freedom.
        """
        tuned = (self.samples.varying_inputs + 2) * (self.inverse_lengths is None)
        return (1 + _OPTIMISM * tuned / jnp.maximum(self.distinct - 1, tuned + 1)) ** 2


def _count_distinct(samples: Samples) -> Float[Array, ""]:
    """The number of samples, with each crowd of them counted about once.

    Samples so close agree to within the jitter whatever the variance is. Counted in full, they
    would pass for evidence that it is small.
    """
    unit, present = lax.stop_gradient(samples.unit_x), samples.present
    closeness = 1 / (1 + (squared_norm(pairwise_offsets(unit, unit)) / _CROWD_WIDTH**2) ** 2)
    return jnp.where(present, 1 / nonzero(jnp.where(present[None], closeness, 0).sum(1)), 0).sum()


def _variance(unknowns: Array) -> Array:
    return _TYPICAL_VARIANCE * jnp.exp(2 * unknowns[-1])


def _prior_cost(unknowns: Array, inputs: int) -> Array:
    places, inverse_lengths = unknowns[: -inputs - 1], unknowns[-inputs - 1 : -1]
    shared = inverse_lengths.sum() ** 2 / (
        len(inverse_lengths) + (_OWN_LENGTH_SD / _SHARED_LENGTH_SD) ** 2
    )
    return (
        (dot(inverse_lengths, inverse_lengths) - shared) / _OWN_LENGTH_SD**2
        + (unknowns[-1] / _NOISE_SD) ** 2
        + dot(places, places)
    ) / 2


def _cost(unknowns: Array, problem: Problem) -> tuple[Array, Array]:
    """Minus the log posterior, and the process's variance."""
    samples = problem.samples
    correlation, inverse_lengths, nugget, _, embedding = problem.decode(unknowns)
    spread, present = samples.spread[0], samples.present
    centres = embedded(
        (samples.x - samples.lower[None]) * inverse_lengths[None], samples.x, embedding
    )
    y = (samples.y - weighted_mean(samples.y, samples.weights)[None])[:, 0] / spread
    # Well above rounding, so that the cost is smooth enough to minimise.
    rounding = jitter(jnp.array(30.0 if y.dtype == jnp.float64 else 1.0), present)
    correlations = stationary(correlation).matrix(centres, centres)
    matrix = with_noise(correlations, nugget, samples.weights, rounding)
    found = evidence(matrix, jnp.where(present, y, 0), present, unknown_mean=True)

    if problem.known_noise is None and not problem.fits_noise:
        found = found._replace(freedom=problem.distinct - 1)
    allowed = allowed_misfit(samples)[0] / spread
    variance = (found.quadratic + (allowed / 10) ** 2) / jnp.maximum(found.freedom, 1)
    if problem.known_noise is not None:
        variance = _variance(unknowns)
    # With a huge variance the jitter would pass for noise, and the samples would be missed.
    misfit = jnp.sum((rounding * found.coefficients / allowed) ** 2)
    penalty = _prior_cost(unknowns, len(inverse_lengths)) + present.sum() * jnp.log1p(misfit) / 2
    return found.cost(variance) + penalty, variance


def tune(problem: Problem, candidates: list[Correlation]) -> Hyperparameters:
    """The best of the `candidates`, listed smoothest first. Derivatives are implicit."""
    frozen, is_choice = lax.stop_gradient(problem), len(candidates) > 1
    stages = candidates[::-1] if is_choice else 2 * candidates
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *stages)

    def with_candidate(problem: Problem, index: Array) -> Problem:
        correlation = jax.tree.map(lambda leaf: leaf[index], stacked)
        return eqx.tree_at(
            lambda p: p.correlation,
            problem,
            correlation,
            is_leaf=lambda n: n is problem.correlation,
        )

    def cost(unknowns: Array, index: Array) -> tuple[Array, Array]:
        return _cost(unknowns, with_candidate(frozen, index))

    # Each candidate starts where the rougher one ended: a rough kernel has fewer false modes.
    # A lone one starts again at twice the samples' spacing, where even a Gaussian reproduces them.
    count, inputs = frozen.samples.present.sum(), frozen.samples.varying_inputs
    short = jnp.log(count ** (1 / inputs) * jnp.sqrt(inputs) / (2 * _TYPICAL_INVERSE_LENGTH))
    starts = jnp.zeros((len(stages), problem.samples.x.shape[1] + 1)).at[1, :-1].set(short)
    samples = frozen.samples
    starts = with_first_places(
        starts, frozen.members, samples.unit_x, samples.y[:, 0], samples.present
    )
    end, index = find_mode(cost, starts, 2 / (4 + count), warm_start=is_choice)
    problem = with_candidate(problem, index)
    return problem.decode(follow_minimum(_cost, end, problem)[0])
