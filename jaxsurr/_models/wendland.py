"""Wendland's compactly supported functions."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.samples import Samples
from .._data.settings import optional_numbers, require_integer, require_positive
from .._numerics.elementary import root
from .._numerics.kernels import AbstractRadialKernel
from .expansion import Expansion, interpolate_iteratively
from .kernel_structure import AbstractKernelStructure

_MAX_DIRECT_SAMPLES = 6_000
_MAX_SPACINGS = 1_000
"""A default support wider than this many sample spacings would drown the system in rounding."""


class WendlandKernel(AbstractRadialKernel):
    exponent: int = eqx.field(static=True)

    @property
    def roundings(self) -> float:
        return self.exponent / 2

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
        maxiters: Above 6,000 samples the system is solved by conjugate gradients, which skip pairs
            outside the support and store no matrix. A solve that needs more steps fails.
        tol: The relative residual at which they stop.
    """

    eps: Float[Array, " #d"] | None = eqx.field(default=None, converter=optional_numbers)
    degree: int = eqx.field(default=0, static=True)
    maxiters: int = eqx.field(default=300, static=True)
    tol: float = eqx.field(default=1e-10, static=True, converter=float)
    scale_name = "eps"

    def validate(self) -> None:
        super().validate()
        require_integer("degree", self.degree, -1)
        require_integer("maxiters", self.maxiters, 1)
        require_positive("tol", self.tol)

    def failure_advice(self) -> str:
        return (
            f"{super().failure_advice()} Above {_MAX_DIRECT_SAMPLES:,} samples, conjugate "
            f"gradients may not have converged in `maxiters` = {self.maxiters} steps."
        )

    def kernel(self, inputs: int) -> WendlandKernel:
        return WendlandKernel(inputs // 2 + 3)

    def default_inverse_length(self, samples: Samples) -> Float[Array, ""]:
        # The kernel narrows as its exponent grows, while the box's diagonal lengthens.
        exponent = self.kernel(samples.x.shape[1]).exponent
        wide = 1.5 / (exponent * jnp.sqrt(samples.varying_inputs))
        per_input = samples.present.sum() ** (1 / samples.varying_inputs)
        return jnp.maximum(wide, per_input / _MAX_SPACINGS)

    def expand(self, merged: Samples, inverse_lengths: Float[Array, " d"]) -> Expansion:
        if len(merged.x) <= _MAX_DIRECT_SAMPLES:
            return super().expand(merged, inverse_lengths)
        kernel = self.kernel(len(inverse_lengths))
        return interpolate_iteratively(
            merged, kernel, inverse_lengths, self.degree, self.tol, self.maxiters
        )

    def leave_one_out(self, fitted: Any, samples: Samples) -> Any:
        return (
            super().leave_one_out(fitted, samples)
            if len(samples.x) <= _MAX_DIRECT_SAMPLES
            else None
        )
