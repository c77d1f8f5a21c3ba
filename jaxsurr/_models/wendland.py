"""Wendland's compactly supported functions."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.samples import Samples
from .._data.settings import optional_numbers, require_integer
from .._numerics.elementary import root
from .._numerics.kernels import AbstractRadialKernel
from .kernel_structure import AbstractKernelStructure


class WendlandKernel(AbstractRadialKernel):
    exponent: int = eqx.field(static=True)

    def profile(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        r, e = jnp.sqrt(square), self.exponent
        return jnp.maximum(1 - r, 0) ** e * (e * r + 1)

    def slope(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        e = self.exponent
        return -e * (e + 1) * jnp.maximum(1 - root(square), 0) ** (e - 1)


class WendlandStructure(AbstractKernelStructure):
    """A sum of `max(1 - r, 0)^e (e r + 1)`, with `r = norm(eps dx)`, plus a polynomial.

    The exponent is `e = d // 2 + 3` for `d` inputs.

    Args:
        eps: The inverse of the support's radius, or one an input. By default it follows each
            input's range.
        degree: Of the polynomial; -1 for none.
    """

    eps: Float[Array, " #d"] | None = eqx.field(default=None, converter=optional_numbers)
    degree: int = eqx.field(default=0, static=True)
    scale_name = "eps"

    def validate(self) -> None:
        super().validate()
        require_integer("degree", self.degree, -1)

    def kernel(self, inputs: int) -> WendlandKernel:
        return WendlandKernel(inputs // 2 + 3)

    def default_rate(self, samples: Samples) -> Float[Array, ""]:
        # The kernel narrows as its exponent grows, while the box's diagonal lengthens.
        exponent = self.kernel(samples.x.shape[1]).exponent
        return 1.5 / (exponent * jnp.sqrt(samples.varying_inputs))
