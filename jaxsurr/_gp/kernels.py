"""Kernels: functions of two points that have a diagonal, and compose by `+` and `*`.

A point may be any pytree. Each building block takes a function that picks features from it. Points
lie along the last axis of every array, where XLA vectorises, so many of them should come second.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._numerics.kernels import AbstractKernel, pairwise_offsets
from .._numerics.linalg import dot

Feature = Callable[[Any], Float[Array, "c m"]]


@dataclasses.dataclass
class Pairs:
    """Every point of `a` with every one of `b`; with no `b`, each with itself."""

    a: Any
    b: Any
    _values: dict[Any, Any] = dataclasses.field(default_factory=dict)

    def __call__(self, kernel: "Kernel | ArrayLike") -> Any:
        """A part that a kernel uses twice is traced and differentiated once."""
        if not isinstance(kernel, Kernel):
            return kernel
        if kernel not in self._values:
            self._values[kernel] = kernel.function(self)
        return self._values[kernel]

    def features(self, feature: Callable[[Any], Any]) -> tuple[Any, Any]:
        if feature not in self._values:
            left = feature(self.a)
            is_same = self.b is None or self.b is self.a
            self._values[feature] = left, left if is_same else feature(self.b)
        return self._values[feature]

    def map(self, function: Callable[[Any], Any]) -> "Pairs":
        left, right = self.features(function)
        return Pairs(left, None if self.b is None else right)

    def spread(
        self, left: Float[Array, "*c m"], right: Float[Array, "*c n"]
    ) -> tuple[Array, Array]:
        """Values at the two sets of points, shaped to broadcast over the pairs."""
        return (left, right) if self.b is None else (left[..., None], right[..., None, :])

    def outer(self, feature: Callable[[Any], Float[Array, "*c m"]]) -> Array:
        return jnp.multiply(*self.spread(*self.features(feature)))

    def inner(self, left: Float[Array, "*batch c m"], right: Float[Array, "*batch c n"]) -> Array:
        return (left * right).sum(-2) if self.b is None else dot(left.mT, right)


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


def product(feature: Callable[[Any], Float[Array, " m"]]) -> Kernel:
    """`f(a) f(b)`: a multiple of one feature."""
    return Kernel(lambda pairs: pairs.outer(feature))


def dot_product(feature: Feature, variances: Float[Array, " c"] | None = None) -> Kernel:
    """`sum_c variances_c f_c(a) f_c(b)`: a linear function of the features."""

    def function(pairs: Pairs) -> Array:
        left, right = pairs.features(feature)
        return pairs.inner(left if variances is None else left * variances[:, None], right)

    return Kernel(function)


def additive(
    correlation: Callable[[Array], Array],
    feature: Feature,
    theta: Float[Array, " c"],
    variances: Float[Array, " c"],
) -> Kernel:
    """`sum_c variances_c correlation(theta_c (f_c(a) - f_c(b))^2)`: a function of each feature."""

    def function(pairs: Pairs) -> Array:
        squares = jnp.subtract(*pairs.spread(*pairs.features(feature))) ** 2
        axes = range(1, squares.ndim)
        terms = correlation(jnp.expand_dims(theta, axes) * squares)
        return jnp.tensordot(variances, terms, 1, precision=lax.Precision.HIGHEST)

    return Kernel(function)


def squared_distance(feature: Feature, theta: Float[Array, " c"] | None = None) -> Kernel:
    """`sum_c theta_c (f_c(a) - f_c(b))^2`, where `theta` is one over each length scale squared."""

    def function(pairs: Pairs) -> Array:
        left, right = pairs.features(feature)
        if pairs.b is None:
            return jnp.zeros_like(left[0])
        return _squared_distances(left, right, jnp.ones(len(left)) if theta is None else theta)

    return Kernel(function)


@jax.custom_jvp
def _squared_distances(
    a: Float[Array, "c m"], b: Float[Array, "c n"], theta: Float[Array, " c"]
) -> Float[Array, "m n"]:
    """From the offsets, to be exact for close points. Written out, the sum needs no storage."""
    terms = theta[:, None, None] * (a[:, :, None] - b[:, None]) ** 2
    return functools.reduce(lax.add, jnp.unstack(terms))


@_squared_distances.defjvp
def _squared_distances_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """As one matrix product, where the offsets would take a reduction for each feature."""

    def expanded(a: Array, b: Array, theta: Array) -> Array:
        left = jnp.vstack([-2 * theta[:, None] * a, dot(theta, a * a), jnp.ones_like(a[0])])
        return dot(left.T, jnp.vstack([b, jnp.ones_like(b[0]), dot(theta, b * b)]))

    return _squared_distances(*primals), jax.jvp(expanded, primals, tangents)[1]


def stationary(correlation: AbstractKernel) -> Kernel:
    """A correlation between rows of points that are in units of its length scales."""
    return Kernel(
        lambda p: correlation(list(0 * p.a.T) if p.b is None else pairwise_offsets(p.a, p.b))
    )
