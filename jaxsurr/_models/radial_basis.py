"""Radial basis functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._data.samples import Samples
from .._data.settings import (
    optional_numbers,
    per_column,
    require_integer,
    require_one_of,
    require_positive,
)
from .._numerics.elementary import nonzero, power, root
from .._numerics.kernels import AbstractRadialKernel
from .kernel_structure import AbstractKernelStructure


class _Function(NamedTuple):
    """`phi` and `phi'(r) / r` of `s = r^2`, signed to be definite beside `least_degree`."""

    profile: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    least_degree: int
    default_degree: int
    is_flat: bool = False


_FUNCTIONS = {
    "linear": _Function(lambda s: -jnp.sqrt(s), lambda s: -power(s, -0.5), 0, 0),
    "cubic": _Function(lambda s: s * jnp.sqrt(s), lambda s: 3 * root(s), 1, 1),
    "quintic": _Function(lambda s: -s * s * jnp.sqrt(s), lambda s: -5 * s * root(s), 2, 2),
    "thin_plate": _Function(
        lambda s: s * jnp.log(nonzero(s)) / 2, lambda s: jnp.log(nonzero(s)) + 1, 1, 2
    ),
    "multiquadric": _Function(
        lambda s: -jnp.sqrt(s + 1), lambda s: -power(s + 1, -0.5), 0, 1, True
    ),
    "inverse_multiquadric": _Function(
        lambda s: power(s + 1, -0.5), lambda s: -1 / ((s + 1) * jnp.sqrt(s + 1)), -1, 0, True
    ),
    "gaussian": _Function(lambda s: jnp.exp(-s), lambda s: -2 * jnp.exp(-s), -1, 0, True),
}


class RadialKernel(AbstractRadialKernel):
    name: str = eqx.field(static=True)

    def profile(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        return _FUNCTIONS[self.name].profile(square)

    def slope(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        return _FUNCTIONS[self.name].slope(square)


class RadialBasisStructure(AbstractKernelStructure):
    """`sum_j c_j phi(r_j) + polynomial`, with `r_j = norm((x - x_j) / scale_factor)`.

    Args:
        radial_function: `"linear"`, `"cubic"`, `"quintic"`, `"thin_plate"`, `"multiquadric"`,
            `"inverse_multiquadric"` or `"gaussian"`, as in SciPy's `RBFInterpolator`.
        scale_factor: A length, or one an input. By default each input's range; for the last three
            functions, the multiple of it with the least leave-one-out error for each output.
        degree: Of the polynomial; -1 for none.
        regularization: Added to the matrix's diagonal, to smooth the data.

    >>> import jaxsurr as js
    >>> model = js.fit(js.RadialBasisStructure("linear"), [0, 1, 3], [0, 2, 0])
    >>> print(f"{model(2.0):.3f}")
    1.000
    """

    radial_function: str = eqx.field(static=True)
    scale_factor: Float[Array, " #d"] | None
    degree: int = eqx.field(static=True)
    regularization: Float[Array, ""]
    scale_name = "scale_factor"

    def __init__(
        self,
        radial_function: str = "linear",
        scale_factor: Any = None,
        degree: int | None = None,
        regularization: Any = 0.0,
    ):
        require_one_of("radial_function", radial_function, _FUNCTIONS)
        self.radial_function = radial_function
        self.scale_factor = optional_numbers(scale_factor)
        self.degree = _FUNCTIONS[radial_function].default_degree if degree is None else degree
        self.regularization = optional_numbers(regularization)

    def validate(self) -> None:
        super().validate()
        require_integer("degree", self.degree, _FUNCTIONS[self.radial_function].least_degree)
        require_positive("regularization", self.regularization, or_zero=True)

    def kernel(self, inputs: int) -> RadialKernel:
        return RadialKernel(self.radial_function)

    @property
    def is_flat(self) -> bool:
        return _FUNCTIONS[self.radial_function].is_flat

    @property
    def is_smooth(self) -> bool:
        return self.radial_function != "linear"

    def default_inverse_length(self, samples: Samples) -> Float[Array, ""] | float:
        return 0.25 / jnp.sqrt(samples.varying_inputs) if self.is_flat else 1.0

    @property
    def interpolates(self) -> Any:
        return (self.regularization == 0).all()

    def smoothing(self) -> Float[Array, ""]:
        return per_column("regularization", self.regularization, 1, "model", or_zero=True)[0]
