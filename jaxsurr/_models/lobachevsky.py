"""Lobachevsky splines."""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.samples import Samples
from .._data.settings import optional_numbers, require_integer
from .._numerics.elementary import nonzero
from .._numerics.kernels import AbstractKernel, Offsets
from .kernel_structure import AbstractKernelStructure


class LobachevskyKernel(AbstractKernel):
    """A product of B-splines, scaled to 1 at the origin so that many inputs do not overflow."""

    order: int = eqx.field(static=True)

    def __call__(self, offsets: Offsets) -> Float[Array, "*pairs"]:
        return functools.reduce(jnp.multiply, map(self._spline, offsets))

    def with_partials(self, offsets: Offsets) -> list[Float[Array, "*pairs"]]:
        """Along one input, a product changes at the relative rate of that input's factor."""
        value = self(offsets)
        # XLA stores a quotient, where it would repeat the whole product for every input.
        value /= jnp.where(value == 0, 2, 1)
        factors = (jax.jvp(self._spline, (each,), (jnp.ones_like(each),)) for each in offsets)
        return [value, *(value * slope / nonzero(spline) for spline, slope in factors)]

    @property
    def _pieces(self) -> list[tuple[float, int]]:
        """The weight and knot of each power that is not 0 on the negative side."""
        n = self.order
        pieces = [((-1) ** i * math.comb(n, i), n - 2 * i) for i in range(n // 2)]
        peak = sum(weight * knot ** (n - 1) for weight, knot in pieces)
        return [(weight / peak, knot) for weight, knot in pieces]

    @property
    def roundings(self) -> float:
        """The powers cancel near the peak."""
        return self.order / 2 * sum(abs(w) * knot ** (self.order - 1) for w, knot in self._pieces)

    def _spline(self, offset: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        # On the negative side half of the terms vanish, and none cancel outside the support.
        left = math.sqrt(self.order / 3) * jnp.where(offset < 0, offset, -offset)
        terms = (w * jnp.maximum(left + knot, 0) ** (self.order - 1) for w, knot in self._pieces)
        return functools.reduce(jnp.add, terms)


class LobachevskyStructure(AbstractKernelStructure):
    """A sum of products of B-splines of order `n`, plus a polynomial.

    At an offset `dx` it is `sum_l (-1)^l C(n, l) max(sqrt(n/3) alpha dx + n - 2l, 0)^(n-1)`.

    Args:
        alpha: An inverse length, or one an input. By default it follows each input's range; for
            `n > 4`, at the multiple with the least leave-one-out error for each output.
        n: An even order from 2 to 20. The model has `n - 2` continuous derivatives.
        degree: Of the polynomial; -1 for none.
    """

    alpha: Float[Array, " #d"] | None = eqx.field(default=None, converter=optional_numbers)
    n: int = eqx.field(default=4, static=True)
    degree: int = eqx.field(default=0, static=True)
    scale_name = "alpha"

    def validate(self) -> None:
        super().validate()
        require_integer("n", self.n, 2, 20)
        if self.n % 2:
            raise ValueError(f"The Lobachevsky order `n` must be even, but is {self.n}.")
        require_integer("degree", self.degree, -1)

    def kernel(self, inputs: int) -> LobachevskyKernel:
        return LobachevskyKernel(self.n)

    @property
    def is_flat(self) -> bool:
        return self.n > 4

    @property
    def is_smooth(self) -> bool:
        return self.n > 2

    def default_inverse_length(self, samples: Samples) -> Float[Array, ""]:
        return (0.5 if self.is_flat else 3.0) / jnp.sqrt(samples.varying_inputs)
