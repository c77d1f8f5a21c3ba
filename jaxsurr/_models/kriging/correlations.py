"""Kriging's correlation functions."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._numerics.elementary import power, root
from ..._numerics.kernels import AbstractKernel, AbstractRadialKernel, Offsets

SHAPES = {
    "gaussian": (0.0, 0.0, 1.0),
    "matern52": (5**0.5, 5 / 3, 0.0),
    "matern32": (3**0.5, 0.0, 0.0),
}


class Matern(AbstractRadialKernel):
    """`(1 + a r + b r^2) exp(-a r - c r^2)`, with `(a, b, c)` one of `SHAPES`.

    The shape is an array, so one compiled model serves whichever correlation the evidence picks.
    """

    shape: Float[Array, " 3"]

    def profile(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        a, b, c = self.shape
        ar = a * jnp.sqrt(square)
        return (1 + ar + b * square) * jnp.exp(-ar - c * square)

    def slope(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        a, b, c = self.shape
        ar = a * root(square)
        return (2 * b - a * a - 2 * c - b * ar) * jnp.exp(-ar - c * square)

    @property
    def name(self) -> str:
        return min(SHAPES, key=lambda name: np.abs(np.subtract(SHAPES[name], self.shape)).sum())

    @property
    def exponents(self) -> float:
        """The power that turns a rate into `theta`."""
        return 2.0


class PowerExponential(AbstractKernel):
    """`exp(-sum abs(offset)^p)`."""

    exponents: tuple[float, ...] = eqx.field(static=True)

    def __call__(self, offsets: Offsets) -> Float[Array, "*pairs"]:
        pairs = zip(offsets, self.exponents, strict=True)
        return jnp.exp(-sum(power(offset * offset, p / 2) for offset, p in pairs))

    @property
    def name(self) -> str:
        return "power_exponential"


Correlation = Matern | PowerExponential
