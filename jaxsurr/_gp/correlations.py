"""Stationary correlations (Rasmussen and Williams, 2006, chapter 4). Most take `r` squared."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._numerics.elementary import power, root
from .._numerics.kernels import AbstractKernel, AbstractRadialKernel, Offsets

Values = Float[Array, "*shape"]

SHAPES = {
    "gaussian": (0.0, 0.0, 1.0),
    "matern52": (5**0.5, 5 / 3, 0.0),
    "matern32": (3**0.5, 0.0, 0.0),
}


def gaussian(square: Values) -> Values:
    return jnp.exp(-square)


def microscale(square: Values) -> Values:
    """A correlation that has all but gone at a hundredth of the box. It is nearly noise, but lets
    a model pass smoothly through its samples."""
    return 1 / (1 + 1e4 * square) ** 2


def coincidence(square: Values) -> Values:
    """1 for the same point, however its inputs were rounded, and 0 from a thousandth of the box."""
    return 1 / (1 + (1e7 * square) ** 2) ** 2


@jax.custom_jvp
def matern(square: Values, shape: Any) -> Values:
    """`(1 + a r + b r^2) exp(-a r - c r^2)`, with the constants `(a, b, c)` one of `SHAPES`."""
    a, b, c = shape
    ar = a * jnp.sqrt(square)
    return (1 + ar + b * square) * jnp.exp(-ar - c * square)


@jax.custom_jvp
def _matern_slope(square: Values, shape: Any) -> Values:
    a, b, c = shape
    ar = a * jnp.sqrt(square)
    return (2 * b - a * a - 2 * c - b * ar) / 2 * jnp.exp(-ar - c * square)


def _matern_curvature(square: Values, shape: Any) -> Values:
    a, b, c = shape
    cusp = jnp.where(b == 0, a**3 / 4, 0) * power(square, -0.5)
    return (b * a * a / 4 + c * c + cusp) * jnp.exp(-a * root(square) - c * square)


# Only closed forms give the right derivatives at a sample. A co-kriging level reads the gradient
# of the one below it, so its Hessian holds the third.
matern.defjvps(lambda tangent, _, square, shape: _matern_slope(square, shape) * tangent, None)
_matern_slope.defjvps(lambda tangent, _, s, shape: _matern_curvature(s, shape) * tangent, None)


class Matern(AbstractRadialKernel):
    """Its shape is an array, so one compiled model serves whichever the evidence picks."""

    shape: Float[Array, " 3"]

    def profile(self, square: Values) -> Values:
        return matern(square, tuple(self.shape))

    def slope(self, square: Values) -> Values:
        return 2 * _matern_slope(square, tuple(self.shape))

    @property
    def name(self) -> str:
        shape = np.asarray(self.shape)
        return min(SHAPES, key=lambda name: np.abs(SHAPES[name] - shape).sum())

    @property
    def exponents(self) -> float:
        """The power that turns an inverse length into `theta`."""
        return 2.0


class PowerExponential(AbstractKernel):
    """`exp(-sum abs(offset)^p)`."""

    exponents: tuple[float, ...] = eqx.field(static=True)

    def __call__(self, offsets: Offsets) -> Values:
        pairs = zip(offsets, self.exponents, strict=True)
        return jnp.exp(-sum(power(offset * offset, p / 2) for offset, p in pairs))

    @property
    def name(self) -> str:
        return "power_exponential"


Correlation = Matern | PowerExponential
