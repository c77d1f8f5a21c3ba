"""Elementwise functions whose derivatives stay finite where the plain ones' do not."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

_SIMD = np.show_config("dicts").get("SIMD Extensions", {})
_HAS_AVX512 = bool({"AVX512F", "X86_V4"} & {*_SIMD.get("baseline", ()), *_SIMD.get("found", ())})


def power(base: Float[Array, "*shape"], exponent: float) -> Float[Array, "*shape"]:
    """`base ** exponent` for `base >= 0`. Where a derivative at 0 is infinite, it is taken as 0."""
    if exponent > 0 and exponent == int(exponent):
        return base ** int(exponent)
    at_zero = base == 0
    safe = jnp.where(at_zero, 1, base)
    if exponent == -0.5:
        # XLA vectorises `rsqrt`, which it also makes of `1 / sqrt`, only with AVX-512.
        result = lax.rsqrt(safe) if _HAS_AVX512 else jnp.sqrt(safe) / safe
    elif 2 * exponent == int(2 * exponent):
        result = jnp.sqrt(safe) ** int(2 * exponent)
    else:
        result = jnp.exp(exponent * jnp.log(safe))
    return jnp.where(at_zero, 0, result)


def root(square: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return power(square, 0.5)


@jax.custom_jvp
def smallest(values: Float[Array, " n"]) -> Float[Array, ""]:
    """`values.min()`, whose own derivative is NaN if XLA rounds `values` in two ways."""
    return values.min()


@smallest.defjvp
def _smallest_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    least = smallest(*primals)
    ties = primals[0] <= least + 1024 * epsilon(least) * jnp.abs(least)
    return least, jnp.where(ties, *tangents, 0).sum() / jnp.maximum(ties.sum(), 1)


def nonzero(divisor: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`divisor` with 1 in place of 0, for a quotient whose numerator vanishes with it."""
    return jnp.where(divisor == 0, 1, divisor)


def nan_unless(sound: Bool[ArrayLike, "..."], value: Float[Array, "..."]) -> Float[Array, "..."]:
    """Marks a failure. Unlike a plain `where`, it makes the derivatives NaN too."""
    return value * jnp.where(sound, 1, jnp.nan).astype(value.dtype)


def epsilon(array: Float[Array | np.ndarray, "..."]) -> float:
    return float(jnp.finfo(array.dtype).eps)
