"""What each level of the chain offers to the user, and to the level above it."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._base import AbstractSurrogate
from ..._numerics.pointwise import BatchFunction, accelerated
from ..._numerics.tiles import in_tiles_of_width
from .observations import Units


class View(NamedTuple):
    """A level's posterior at some points, in its own units.

    Two views give the covariance between their points. The compiler drops whichever fields a
    caller does not read, so a prediction does not pay for the error bars.
    """

    points: Float[Array, "m d"]
    mean: Float[Array, " m"]
    gradients: Float[Array, "m d"]
    """Of the cheapest level's mean."""
    magnitudes: Float[Array, " m"]
    """The variances that conditioning has cancelled, which set the size of rounding errors."""
    detail: Any
    """What the level needs for its covariance."""


class AbstractLevel(AbstractSurrogate):
    """One output at one fidelity."""

    units: eqx.AbstractVar[Units]

    @abc.abstractmethod
    def view(self, points: Float[Array, "m d"]) -> View: ...

    @abc.abstractmethod
    def between(self, a: View, b: View, depth: int = 0) -> Float[Array, "m l"]:
        """The posterior covariance of this level at `a` with the one `depth` below it at `b`."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """About how many temporary numbers the mean at one point takes."""

    def _view_at(self, x: Float[Array, "m d"]) -> View:
        return self.view(self.units.points(x))

    def _below(self, depth: int) -> "AbstractLevel":
        level: Any = self
        for _ in range(depth):
            level = level.cheaper
        return level

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " 1"]:
        return _mean(self, point)

    @property
    def has_error_bars(self) -> bool:
        return True

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " 1"]:
        view = self._view_at(point[None])
        return self.units.scale**2 * self.between(view, view)[0]

    def covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], depths: tuple[int, int] = (0, 0)
    ) -> Float[Array, "1 m l"]:
        if depths[0] > depths[1]:
            return jnp.swapaxes(self.covariance(b, a, (depths[1], depths[0])), 1, 2)
        upper, lower = map(self._below, depths)
        unit = upper.between(upper._view_at(a), upper._view_at(b), depths[1] - depths[0])
        return upper.units.scale * lower.units.scale * unit[None]


def _means(level: AbstractLevel, x: Float[Array, "m d"]) -> Float[Array, "m 1"]:
    return level.units.centre + level.units.scale * level._view_at(x).mean[:, None]


def _means_and_jacobians(
    level: AbstractLevel, x: Float[Array, "m d"]
) -> tuple[Float[Array, "m 1"], Float[Array, "m 1 d"]]:
    means, pull_back = jax.vjp(functools.partial(_means, level), x)
    return means, pull_back(jnp.ones_like(means))[0][:, None]


def _in_tiles(function: Callable[[AbstractLevel, Array], Any]) -> BatchFunction:
    return lambda level, x, models: in_tiles_of_width(
        functools.partial(function, level), x, models * level.width
    )


_mean = accelerated(
    lambda level, point: _means(level, point[None])[0],
    _in_tiles(_means),
    _in_tiles(_means_and_jacobians),
)
