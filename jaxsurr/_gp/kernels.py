"""Kernels: functions of two points that have a diagonal, and compose by `+` and `*`.

A point may be any pytree. Each building block takes a function that picks features from it. Points
lie along the last axis of every array, where XLA vectorises, so many of them should come second.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._numerics.kernels import AbstractKernel, AbstractRadialKernel, pairwise_offsets
from .._numerics.linalg import stored_transpose
from .._numerics.pairwise import products, repeated, squared_distances, summed

Feature = Callable[[Any], Float[Array, "c m"]]


@dataclasses.dataclass
class Pairs:
    """Every point of `a` with every one of `b`; with no `b`, each with itself."""

    a: Any
    b: Any
    _values: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def _once(self, key: Any, compute: Callable[[], Any]) -> Any:
        """A part that a kernel uses twice is traced and differentiated once."""
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]

    def __call__(self, kernel: "Kernel | ArrayLike") -> Any:
        if not isinstance(kernel, Kernel):
            return kernel
        return self._once(kernel, lambda: kernel.function(self))

    def features(self, feature: Callable[[Any], Any]) -> tuple[Any, Any]:
        left = self._once((feature, "a"), lambda: feature(self.a))
        is_same = self.b is None or self.b is self.a
        return left, left if is_same else self._once((feature, "b"), lambda: feature(self.b))

    def map(self, function: Callable[[Any], Any]) -> "Pairs":
        left, right = self.features(function)
        return Pairs(left, None if self.b is None else right)

    def spread(self, feature: Callable[[Any], Float[Array, "*c m"]]) -> tuple[Array, Array]:
        """Its values at the two sets of points, shaped to broadcast over the pairs."""
        left, right = self.features(feature)
        if self.b is None:
            return left, right
        if self.b is self.a:
            return left[..., None], right[..., None, :]
        return self._once(
            (feature, "spread"), lambda: (left[..., None], repeated(right, left.shape[-1], -2))
        )

    def outer(self, feature: Callable[[Any], Float[Array, "*c m"]]) -> Array:
        return jnp.multiply(*self.spread(feature))


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[[Pairs], Array]

    def matrix(self, a: Any, b: Any) -> Float[Array, "m n"]:
        return Pairs(a, b)(self)

    def diagonal(self, points: Any) -> Float[Array, " m"]:
        return Pairs(points, None)(self)

    def map(self, function: Callable[[Array], Array]) -> "Kernel":
        return Kernel(lambda pairs: function(pairs(self)))

    def of(self, function: Callable[[Any], Any]) -> "Kernel":
        """The kernel between what `function` makes of each point."""
        return Kernel(lambda pairs: pairs.map(function)(self))

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Kernel(lambda pairs: pairs(self) + pairs(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Kernel(lambda pairs: pairs(self) * pairs(other))

    __radd__, __rmul__ = __add__, __mul__


def unchanged(points: Any) -> Any:
    return points


def of_values(function: Callable[[Array, Array], Array], feature: Callable[[Any], Array]) -> Kernel:
    """`function(f(a), f(b))`, elementwise, for one feature."""
    return Kernel(lambda pairs: function(*pairs.spread(feature)))


def dot_product(feature: Feature, variances: Float[Array, " c"] | None = None) -> Kernel:
    """`sum_c variances_c f_c(a) f_c(b)`: a linear function of the features."""

    def function(pairs: Pairs) -> Array:
        left, right = pairs.features(feature)
        left = left if variances is None else left * variances[:, None]
        return summed(left * right) if pairs.b is None else products(left, right)

    return Kernel(function)


def additive(
    correlation: Callable[[Array], Array],
    feature: Feature,
    theta: Float[Array, " c"],
    variances: Float[Array, " c"],
) -> Kernel:
    """`sum_c variances_c correlation(theta_c (f_c(a) - f_c(b))^2)`: a function of each feature."""

    def function(pairs: Pairs) -> Array:
        squares = jnp.subtract(*pairs.spread(feature)) ** 2
        scales, shares = (jnp.expand_dims(v, range(1, squares.ndim)) for v in (theta, variances))
        return summed(shares * correlation(scales * squares))

    return Kernel(function)


def squared_distance(feature: Feature, theta: Float[Array, " c"] | None = None) -> Kernel:
    """`sum_c theta_c (f_c(a) - f_c(b))^2`, where `theta` is one over each length scale squared."""

    def function(pairs: Pairs) -> Array:
        left, right = pairs.features(feature)
        if pairs.b is None:
            return jnp.zeros_like(left[0])
        return squared_distances(left, right, jnp.ones(len(left)) if theta is None else theta)

    return Kernel(function)


def stationary(correlation: AbstractKernel) -> Kernel:
    """A correlation between rows of points that are in units of its length scales."""
    if isinstance(correlation, AbstractRadialKernel):
        return squared_distance(stored_transpose).map(correlation.of_square)
    return Kernel(
        lambda p: correlation(list(0 * p.a.T) if p.b is None else pairwise_offsets(p.a, p.b))
    )
