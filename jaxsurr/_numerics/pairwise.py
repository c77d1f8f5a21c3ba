"""Sums over the features of two sets of points, in the forms that XLA runs fastest.

A value is written out feature by feature, so it joins its kernel's one loop and needs no storage.
A derivative is a matrix product, where reverse mode would otherwise take slow reductions.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .linalg import dot

_FEW = 32


@jax.custom_jvp
def products(a: Float[Array, "c m"], b: Float[Array, "c n"]) -> Float[Array, "m n"]:
    """`a.T @ b`."""
    return functools.reduce(lax.add, map(jnp.outer, a, b))


@products.defjvp
def _products_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return products(*primals), jax.jvp(lambda a, b: dot(a.T, b), primals, tangents)[1]


@jax.custom_jvp
def squared_distances(
    a: Float[Array, "c m"], b: Float[Array, "c n"], theta: Float[Array, " c"]
) -> Float[Array, "m n"]:
    """From the offsets, to be exact for close points."""
    terms = (t * (p[:, None] - q[None]) ** 2 for p, q, t in zip(a, b, theta, strict=True))
    return functools.reduce(lax.add, terms)


@squared_distances.defjvp
def _squared_distances_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    def expanded(a: Array, b: Array, theta: Array) -> Array:
        left = jnp.vstack([-2 * theta[:, None] * a, dot(theta, a * a), jnp.ones_like(a[0])])
        return dot(left.T, jnp.vstack([b, jnp.ones_like(b[0]), dot(theta, b * b)]))

    return squared_distances(*primals), jax.jvp(expanded, primals, tangents)[1]


@jax.custom_jvp
def summed(terms: Float[Array, "c *pairs"]) -> Float[Array, "*pairs"]:
    return functools.reduce(lax.add, jnp.unstack(terms))


summed.defjvps(lambda tangent, *_: tangent.sum(0))


def repeated(rows: Float[Array, "*c n"], count: int, axis: int) -> Array:
    """`rows` again and again along a new axis. Reverse mode adds them up without a reduction."""
    if isinstance(rows.shape[-1], int) and rows.shape[-1] <= _FEW:
        return _broadcast(rows, count, axis)
    return _repeated(rows, count, axis)


def _broadcast(rows: Array, count: int, axis: int) -> Array:
    return jnp.moveaxis(jnp.broadcast_to(rows, (count, *rows.shape)), 0, axis)


_repeated = jax.custom_jvp(_broadcast, nondiff_argnums=(1, 2))


@_repeated.defjvp
def _repeated_jvp(count: int, axis: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (rows,), (tangent,) = primals, tangents
    if isinstance(count, int) and count <= _FEW:
        return _repeated(rows, count, axis), jnp.stack([tangent] * count, axis)
    # In two halves, since XLA multiplies matrices faster than a batch of matrices by vectors.
    halves = jnp.full((*rows.shape[:-1], count, 2), 0.5, rows.dtype)
    product = dot(halves, jnp.stack([tangent, tangent], -2))
    return _repeated(rows, count, axis), jnp.moveaxis(product, -2, axis)
