"""The slope at a sample that the samples around it suggest."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .elementary import epsilon, nonzero
from .kernels import pairwise_offsets, squared_norm
from .linalg import dot, inverse_cholesky

_NEIGHBOURS = 24
_LENGTH = 2.0
"""Of the Matérn 5/2 correlation, over the distance to the furthest neighbour."""


def expected_slope(
    offsets: Float[Array, "n d"],
    rises: Float[Array, "n k"],
    usable: Bool[Array, " n"],
    direction: Float[Array, " d"],
) -> tuple[Float[Array, " k"], Float[Array, " k"]]:
    """Its mean and deviation along a unit `direction`, by Kriging with a fixed length scale.

    Offsets and rises are measured from the sample, which is among the usable ones.
    """
    squares = jnp.where(usable, (offsets**2).sum(1), jnp.inf)
    rows = jnp.argsort(squares)[:_NEIGHBOURS]
    present = usable[rows]
    scale = 5**0.5 / (_LENGTH * nonzero(jnp.sqrt(jnp.where(present, squares[rows], 0).max())))
    points, values = present[:, None] * offsets[rows] * scale, present[:, None] * rises[rows]

    r = jnp.sqrt(squared_norm(pairwise_offsets(points, points)))
    matrix = jnp.where(present[:, None] & present[None], (1 + r + r**2 / 3) * jnp.exp(-r), 0)
    inverse = inverse_cholesky(matrix + jnp.diag(jnp.where(present, epsilon(r) ** 0.45, 1)))
    r = jnp.linalg.norm(points, axis=1)
    cross, values = (
        dot(inverse, (1 + r) * jnp.exp(-r) / 3 * dot(points, direction)),
        dot(inverse, values),
    )
    variance = jnp.maximum(1 / 3 - dot(cross, cross), 0) * (values**2).sum(0) / present.sum()
    return scale * dot(cross, values), scale * jnp.sqrt(variance)
