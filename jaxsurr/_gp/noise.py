"""Observation noise, and the jitter that stands in for it where there is none."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._data.settings import per_column
from .._numerics.elementary import epsilon, nonzero


class Noise(NamedTuple):
    """What the user has said about the noise of one output."""

    known: Float[Array, ""]
    """A variance in the user's units, or 0."""
    learnt: bool
    given: bool
    """Whether some output has a known variance. With neither flag, samples are reproduced."""

    @classmethod
    def read(cls, setting: Any, outputs: int, output: Any) -> Self:
        """From `"fit"`, `None` for no noise, a variance, or one an output."""
        learnt = isinstance(setting, str)
        if learnt or setting is None:
            return cls(jnp.zeros(()), learnt, False)
        variances = per_column("noise", jnp.asarray(setting), outputs, "output", or_zero=True)
        return cls(variances[output], False, True)


def with_noise(
    covariance: Float[Array, "n n"],
    noise: Float[Array, ""] | float,
    weights: Float[Array, " n"],
    jitter: Float[Array, "*#n"] | float = 0.0,
) -> Float[Array, "n n"]:
    """The samples' covariance: a weight of 2 halves the noise, and one of 0 leaves a lone 1."""
    present = weights > 0
    diagonal = jnp.where(present, noise / nonzero(weights) + jitter, 1)
    both = jnp.where(present[:, None] & present[None], covariance, 0)
    return both + jnp.eye(len(present)) * diagonal[None]


def jitter(magnitudes: Float[Array, "*rows"], present: Bool[Array, " n"]) -> Float[Array, "*rows"]:
    """The most that rounding takes from the eigenvalues of a covariance made from these sizes.

    Tuning adds a multiple of it, since a likelihood must be smooth for a search to follow it.
    """
    return (present.sum() + 8) * epsilon(magnitudes) * magnitudes
