"""The warps and correlations from which both kinds of level build their kernels."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..._numerics.elementary import epsilon, root

Values = Float[Array, "*shape"]


@jax.custom_jvp
def matern32(square: Values) -> Values:
    """`(1 + r) exp(-r)`, of `r` squared."""
    distance = jnp.sqrt(square)
    return (1 + distance) * jnp.exp(-distance)


@jax.custom_jvp
def matern52(square: Values) -> Values:
    """`(1 + r + r^2 / 3) exp(-r)`, of `r` squared."""
    distance = jnp.sqrt(square)
    return (1 + distance + square / 3) * jnp.exp(-distance)


# Each derivative is the next rougher correlation. A level's Hessian holds the third derivative of
# the cheapest level, which only these closed forms get right at a sample.
matern52.defjvps(lambda tangent, _, square: -matern32(square) / 6 * tangent)
matern32.defjvps(lambda tangent, _, square: -jnp.exp(-root(square)) / 2 * tangent)


def grain(square: Values) -> Values:
    """A correlation that has all but gone at a hundredth of the box. It is nearly noise, but lets
    a model pass smoothly through its samples."""
    return 1 / (1 + 1e4 * square) ** 2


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


def squared_offsets(
    a: Float[Array, "m d"], b: Float[Array, "n d"], bends: Float[Array, " d"]
) -> Float[Array, "d m n"]:
    """Of points near the box from -1/2 to 1/2, with each input bent to `exp(bend * input)`."""
    # The formula is 0 / 0 for no bend.
    bends = bends[:, None] + jnp.where(bends < 0, -1, 1)[:, None] * epsilon(bends) ** 0.5
    width = 2 * jnp.sinh(bends / 2)

    def exponential(x: Values) -> tuple[Values, Values]:
        growth = jnp.expm1(bends * x)
        return growth, bends * (1 + growth)

    left = _continued(exponential, a.T, -1, 1)[0] / width
    right = left if b is a else _continued(exponential, b.T, -1, 1)[0] / width
    return (left[:, :, None] - right[:, None]) ** 2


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

    def bent(self, y: Values) -> tuple[Values, Values]:
        """`forward`, for values within the limits."""
        (origin, rate), argument = self._at_zero, self.sharpness * (y - self.knee)
        slope = self.sharpness / jnp.sqrt(1 + argument**2)
        return (jnp.arcsinh(argument) - origin) / rate, slope / rate

    def forward(self, y: Values) -> tuple[Values, Values]:
        """The warped values, and their derivatives."""
        return _continued(self.bent, y, *self.limits)

    def backward(self, warped: Values) -> tuple[Values, Values]:
        """The inverse of `forward`, and its derivatives."""
        origin, rate = self._at_zero

        def curved(warped: Values) -> tuple[Values, Values]:
            # As a difference of sines this would not be exactly 0 at 0.
            half = rate * warped / 2
            y = 2 * jnp.cosh(origin + half) * jnp.sinh(half) / self.sharpness
            return y, jnp.cosh(origin + 2 * half) * rate / self.sharpness

        return _continued(curved, warped, *self.bent(self.limits)[0])
