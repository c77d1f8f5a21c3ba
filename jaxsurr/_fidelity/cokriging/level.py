"""What each level of the chain offers to the user, and to the level above it."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._base import AbstractSurrogate
from ..._gp.kernels import Pairs
from ..._limits import MAX_DENSE_SAMPLES, MAX_VALUES, require_at_most
from ..._numerics.linalg import stored_transpose
from ..._numerics.pointwise import from_batch
from ..._numerics.tiles import in_tiles_of_width
from .observations import Observations, Units

Result = TypeVar("Result")


class CachedPosterior(NamedTuple):
    """A level's posterior at some points, in its own units.

    Two of them give the covariance between their points. The compiler drops whichever fields a
    caller does not read, so a prediction does not pay for the error bars.
    """

    points: Float[Array, "d m"]
    mean: Float[Array, " m"]
    gradients: Float[Array, "d m"]
    """Of the cheapest level's mean."""
    magnitudes: Float[Array, " m"]
    """The variances that conditioning has cancelled, which set the size of rounding errors."""
    smoothed_away: Float[Array, " m"]
    """Where the level has a sample: that, less the mean. Elsewhere 0."""
    sampled: Float[Array, " m"]
    """1 there, and elsewhere 0."""
    noise_deviations: Float[Array, " m"]
    detail: Any
    """What the level needs for its covariance."""


class AbstractLevel(AbstractSurrogate):
    """One output at one fidelity."""

    units: eqx.AbstractVar[Units]
    observed: eqx.AbstractVar[Observations]

    @abc.abstractmethod
    def posterior(self, points: Float[Array, "d m"]) -> CachedPosterior: ...

    def mean(self, points: Float[Array, "d m"]) -> Float[Array, " m"]:
        return self.posterior(points).mean

    @abc.abstractmethod
    def between(self, pairs: Pairs) -> Array:
        """The posterior covariance of pairs of `CachedPosterior`s."""

    def with_level(
        self, a: CachedPosterior, b: CachedPosterior, fidelity: int
    ) -> Float[Array, "m l"]:
        """The posterior covariance of this level at `a` with that one at `b`."""
        return self.between(Pairs(a, b))

    @property
    @abc.abstractmethod
    def fidelity(self) -> int: ...

    @abc.abstractmethod
    def at(self, fidelity: int) -> "AbstractLevel": ...

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many temporary numbers one point takes."""

    @abc.abstractmethod
    def held_out(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """Each merged sample less its prediction from the others, and the variance of that."""

    def _points(self, x: Float[Array, "m d"]) -> Float[Array, "d m"]:
        return stored_transpose(self.units.points(x))

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " 1"]:
        return _mean(self, point)

    def evaluate_batch(self, points: Float[Array, "m d"]) -> Float[Array, "m 1"]:
        # A search asks about a few points, and the rules for many would take long to trace.
        is_few = isinstance(points.shape[0], int) and len(points) <= 16
        return _means(self, points) if is_few else super().evaluate_batch(points)

    @property
    def has_error_bars(self) -> bool:
        return True

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " 1"]:
        return _variance(self, point)

    def moments(
        self, points: Float[Array, "m d"]
    ) -> tuple[Float[Array, "m 1"], Float[Array, "m 1"]]:
        return in_tiles_of_width(functools.partial(_moments, self), points, self.width)

    def covariance(self, a: Float[Array, "m d"], b: Float[Array, "l d"]) -> Float[Array, "1 m l"]:
        return self.cross_covariance(a, b, self.fidelity)

    def cross_covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], fidelity: int
    ) -> Float[Array, "1 m l"]:
        left = self.posterior(self._points(a))
        unit = self.with_level(left, left if b is a else self.posterior(self._points(b)), fidelity)
        return self.units.scale * self.at(fidelity).units.scale * unit[None]


def require_room(samples: int, outputs: int, members: int) -> None:
    most = min(MAX_DENSE_SAMPLES, math.isqrt(MAX_VALUES // (outputs * members)))
    remedy = (
        "Fit fewer outputs at once, or use VariableFidelityStructure with LocalStructure levels."
    )
    require_at_most(most, samples, "samples in one level for co-kriging", remedy)


def isolated(function: Callable[[], Result], present: Bool[Array, " n"]) -> Result:
    """`function()`, with the same bits in a fit as in a load.

    The compiler fuses nothing across a branch, as it does across an optimisation barrier on
    JAX 0.10. The other branch is taken only by a level with no samples, whose fit has failed.
    """
    compiled = jax.jit(function)  # so that it is traced once
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(compiled))
    return jax.lax.cond(present.any(), compiled, lambda: blank)


def _means(level: AbstractLevel, x: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    return level.units.centre + level.units.scale * level.mean(level._points(x))[:, None]


def _moments(
    level: AbstractLevel, x: Float[Array, "m d"]
) -> tuple[Float[Array, "m 1"], Float[Array, "m 1"]]:
    cached, (_, _, centre, scale) = level.posterior(level._points(x)), level.units
    variances = level.between(Pairs(cached, None))
    return centre + scale * cached.mean[:, None], scale**2 * variances[:, None]


_mean = from_batch(_means, lambda level: level.width)
_variance = from_batch(lambda level, x: _moments(level, x)[1], lambda level: level.width)
