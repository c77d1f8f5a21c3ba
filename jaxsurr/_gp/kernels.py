"""Kernels: functions of two points that have a diagonal, and compose by `+` and `*`.

A point may be any pytree. Each building block takes a function that picks features from it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._numerics.kernels import AbstractKernel, pairwise_offsets
from .._numerics.linalg import dot

Feature = Callable[[Any], Float[Array, "m c"]]


@dataclasses.dataclass
class Pairs:
    """Two sets of points: every one with every other, or else row by row."""

    a: Any
    b: Any
    outer: bool
    _values: dict["Kernel", Array] = dataclasses.field(default_factory=dict)

    def __call__(self, kernel: "Kernel | ArrayLike") -> Any:
        """A part that a kernel uses twice is traced and differentiated once."""
        if not isinstance(kernel, Kernel):
            return kernel
        if kernel not in self._values:
            self._values[kernel] = kernel.function(self)
        return self._values[kernel]

    def features(self, feature: Feature) -> tuple[Array, Array]:
        left = feature(self.a)
        return left, left if self.b is self.a else feature(self.b)


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[[Pairs], Array]

    def matrix(self, a: Any, b: Any) -> Float[Array, "m n"]:
        return Pairs(a, b, outer=True)(self)

    def diagonal(self, points: Any) -> Float[Array, " m"]:
        return Pairs(points, points, outer=False)(self)

    def map(self, function: Callable[[Array], Array]) -> "Kernel":
        return Kernel(lambda pairs: function(pairs(self)))

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Kernel(lambda pairs: pairs(self) + pairs(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Kernel(lambda pairs: pairs(self) * pairs(other))

    __radd__, __rmul__ = __add__, __mul__


def dot_product(feature: Feature, variances: Float[Array, " c"] | None = None) -> Kernel:
    """`sum_c variances_c f_c(a) f_c(b)`: a linear function of the features."""

    def function(pairs: Pairs) -> Array:
        left, right = pairs.features(feature)
        left = left if variances is None else left * variances[None]
        if not pairs.outer:
            return (left * right).sum(1)
        return left * right.T if left.shape[1] == 1 else dot(left, right.T)

    return Kernel(function)


def squared_offsets(feature: Feature) -> Kernel:
    """`(f_c(a) - f_c(b))^2` for each feature, along a first axis: the start of a distance."""

    def function(pairs: Pairs) -> Array:
        left, right = (features.T for features in pairs.features(feature))
        return (left[:, :, None] - right[:, None] if pairs.outer else left - right) ** 2

    return Kernel(function)


def by_feature(values: Float[Array, " c"], offsets: Float[Array, "c *pairs"]) -> Array:
    """Multiplies each feature's offsets by its value."""
    return jnp.expand_dims(values, range(1, offsets.ndim)) * offsets


def squared_distance(offsets: Kernel, theta: Float[Array, " c"]) -> Kernel:
    """`sum_c theta_c offset_c^2`, where `theta` is one over each length scale squared."""
    return offsets.map(lambda squares: by_feature(theta, squares).sum(0))


def stationary(correlation: AbstractKernel) -> Kernel:
    """A correlation between points that are in units of its length scales."""
    return Kernel(
        lambda p: correlation(pairwise_offsets(p.a, p.b) if p.outer else list((p.a - p.b).T))
    )
