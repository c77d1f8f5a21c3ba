"""What a kernel is: one function of the offsets between two points."""

import abc
import functools
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .linalg import dot, stored_transpose

Offsets = Sequence[Float[Array, "*pairs"]]
"""One array an input. XLA fuses such a list into one vectorised loop, but not a short last axis."""


def pairwise_offsets(a: Float[Array, "m d"], b: Float[Array, "n d"]) -> list[Float[Array, "m n"]]:
    few = isinstance(a.shape[0], int) and a.shape[0] < 64
    stored = b.T if few else stored_transpose(b)
    columns = zip(stored if a is b else a.T, stored, strict=True)
    return [left[:, None] - right[None] for left, right in columns]


def squared_norm(offsets: Offsets) -> Float[Array, "*pairs"]:
    return sum((offset * offset for offset in offsets[1:]), offsets[0] * offsets[0])


def longest_offset(offsets: Offsets) -> Float[Array, "*pairs"]:
    return functools.reduce(jnp.maximum, map(jnp.abs, offsets))


class AbstractKernel(eqx.Module):
    """A symmetric function of scaled offsets. Any arrays that it holds count as constants."""

    @abc.abstractmethod
    def __call__(self, offsets: Offsets) -> Float[Array, "*pairs"]: ...

    @property
    def roundings(self) -> float:
        """The error of a value, in multiples of the machine's epsilon at the kernel's size."""
        return 1.0

    def matrix(self, a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
        return self(pairwise_offsets(a, b))

    def with_partials(self, offsets: Offsets) -> list[Float[Array, "*pairs"]]:
        """The value, then its derivative with respect to each offset."""
        value, pull_back = jax.vjp(self, list(offsets))
        return [value, *pull_back(jnp.ones_like(value))[0]]


class AbstractRadialKernel(AbstractKernel):
    """A kernel `phi(r)`. Both methods take `r` squared."""

    @abc.abstractmethod
    def profile(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        """`phi(r)`."""

    @abc.abstractmethod
    def slope(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        """`phi'(r) / r`. Only a closed form gives the right Hessian at `r = 0`."""

    def __call__(self, offsets: Offsets) -> Float[Array, "*pairs"]:
        return self.of_square(squared_norm(offsets))

    def of_square(self, square: Float[Array, "*pairs"]) -> Float[Array, "*pairs"]:
        """`profile`, with `slope` for its derivative."""
        return _profile(self, square)

    def sum_jacobians(
        self,
        points: Float[Array, "m d"],
        centres: Float[Array, "n d"],
        coefficients: Float[Array, "n k"],
    ) -> Float[Array, "m k d"]:
        """The derivative of `matrix(points, centres) @ coefficients` at each point."""
        # The sum of slope * c * (point - centre), as one matrix product for all inputs.
        slopes = self.slope(squared_norm(pairwise_offsets(points, centres)))
        lifted = jnp.pad(centres, ((0, 0), (1, 0)), constant_values=1)
        moments = coefficients[:, :, None] * lifted[:, None]
        sums = dot(slopes, moments.reshape(len(centres), -1))
        sums = sums.reshape(points.shape[0], *moments.shape[1:])
        return sums[..., :1] * points[:, None] - sums[..., 1:]


@jax.custom_jvp
def _profile(kernel: AbstractRadialKernel, square: Array) -> Array:
    return kernel.profile(square)


@_profile.defjvp
def _profile_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    kernel, square = primals
    return _profile(kernel, square), kernel.slope(square) / 2 * tangents[1]
