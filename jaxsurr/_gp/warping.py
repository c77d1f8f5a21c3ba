"""Warping of inputs (Snoek et al., 2014) and of outputs (Snelson et al., 2004)."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._numerics.elementary import epsilon

Values = Float[Array, "*shape"]


def _continued(
    function: Callable[[Values], tuple[Values, Values]],
    x: Values,
    least: ArrayLike,
    most: ArrayLike,
) -> tuple[Values, Values]:
    """A function and its slope, followed along its tangents outside a range."""
    inside = jnp.where(x < least, least, jnp.where(x > most, most, x))
    value, slope = function(inside)
    return value + slope * (x - inside), slope


def warp_inputs(points: Float[Array, "d m"], warping: Float[Array, " d"]) -> Float[Array, "d m"]:
    """`exp(warping * input)` with a range of 1, for points near the box from -1/2 to 1/2."""
    # The formula is 0 / 0 for no warping.
    warping = warping[:, None] + jnp.where(warping < 0, -1, 1)[:, None] * epsilon(warping) ** 0.5

    def exponential(x: Values) -> tuple[Values, Values]:
        growth = jnp.expm1(warping * x)
        return growth, warping * (1 + growth)

    return _continued(exponential, points, -1, 1)[0] / (2 * jnp.sinh(warping / 2))


class OutputWarp(NamedTuple):
    """`asinh(sharpness * (y - knee))`, scaled to match the identity at 0.

    It is the identity for a low sharpness, and a logarithm for a knee outside the data.
    Beyond its limits it is straight, so that no extrapolation grows exponentially.
    """

    sharpness: Float[Array, ""]
    knee: Float[Array, ""]
    limits: Float[Array, " 2"]

    @property
    def _at_zero(self) -> tuple[Array, Array]:
        """The inverse sine's value there, and its derivative."""
        argument = -self.sharpness * self.knee
        return jnp.arcsinh(argument), self.sharpness / jnp.sqrt(1 + argument**2)

    def curved_forward(self, y: Values) -> tuple[Values, Values]:
        """`forward`, for values within the limits."""
        (origin, rate), argument = self._at_zero, self.sharpness * (y - self.knee)
        slope = self.sharpness / jnp.sqrt(1 + argument**2)
        return (jnp.arcsinh(argument) - origin) / rate, slope / rate

    def forward(self, y: Values) -> tuple[Values, Values]:
        """The warped values, and their derivatives."""
        return _continued(self.curved_forward, y, *self.limits)

    def backward(self, warped: Values) -> tuple[Values, Values]:
        """The inverse of `forward`, and its derivatives."""
        origin, rate = self._at_zero

        def curved(warped: Values) -> tuple[Values, Values]:
            # As a difference of sines this would not be exactly 0 at 0.
            rising, falling = jnp.exp(origin), jnp.exp(-origin - rate * warped)
            y = jnp.expm1(rate * warped) * (rising + falling)
            return y / (2 * self.sharpness), (falling + 1 / falling) * (rate / (2 * self.sharpness))

        return _continued(curved, warped, *self.curved_forward(self.limits)[0])


class ScaledWarp(NamedTuple):
    """An `OutputWarp`, whose values are then scaled."""

    warp: OutputWarp
    scale: Float[Array, ""]

    def forward(self, y: Values) -> tuple[Values, Values]:
        warped, slopes = self.warp.forward(y)
        return warped / self.scale, slopes / self.scale

    def backward(self, scaled: Values) -> tuple[Values, Values]:
        y, slopes = self.warp.backward(self.scale * scaled)
        return y, slopes * self.scale
