"""How alike categories are: each has a place in a plane, whose offsets add to a kernel's distance
(the latent variables of Zhang et al., 2020)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._data.categories import Spans
from .._numerics.elementary import nonzero
from .._numerics.linalg import dot, frozen_svd

RANK = 2
_DEVIATION = 0.7
"""Of a coordinate, in length scales. Two categories may then be anything from one to unrelated."""

Memberships = Float[Array, "d variables"]


def embedded_spans(spans: Spans) -> Spans:
    """Those of three or more categories. Two need only a length."""
    return tuple((start, stop) for start, stop in spans if stop - start > 2)


def memberships(spans: Spans, columns: int) -> Memberships | None:
    """1 for each column of each input that is embedded."""
    places = np.arange(columns)
    masks = [(start <= places) & (places < stop) for start, stop in embedded_spans(spans)]
    return jnp.asarray(np.column_stack(masks), float) if masks else None


def split_embedding(
    unknowns: Float[Array, " p"], members: Memberships | None
) -> tuple[Float[Array, "d coordinates"] | None, Array]:
    """The map from points to places that the first unknowns give, and the other unknowns."""
    if members is None:
        return None, unknowns
    places, rest = jnp.split(unknowns, [RANK * len(members)])
    embedding = members[:, :, None] * _DEVIATION * places.reshape(len(members), 1, RANK)
    return embedding.reshape(len(members), -1), rest


def embedded(scaled: Array, x: Array, embedding: Float[Array, "d coordinates"] | None) -> Array:
    """The points `scaled`, followed by the places of the categories in `x`."""
    return scaled if embedding is None else jnp.concatenate([scaled, dot(x, embedding)], -1)


def with_first_places(
    starts: Float[Array, "starts p"],
    members: Memberships | None,
    points: Float[Array, "n d"],
    values: Float[Array, " n"],
    present: Bool[Array, " n"],
) -> Array:
    """Puts the embedding's unknowns before the others, for points in a box of width 1.

    At 0 they have no gradient. So they start at the principal components of the categories' means
    and slopes, which do not depend on the order in which categories are listed.
    """
    if members is None:
        return starts
    shares = present / present.sum()
    offsets, values = points - dot(shares, points)[None], values - dot(shares, values)

    def places(member: Float[Array, " d"]) -> Float[Array, "d rank"]:
        rows = present[:, None] * member[None] * (offsets > 1e-9)
        terms = jnp.pad(3 * offsets * (1 - member)[None], ((0, 0), (1, 0)), constant_values=1)
        effects = dot(rows.T, values[:, None] * terms) / (rows.sum(0) + 1)[:, None]
        effects = member[:, None] * (effects - effects.sum(0, keepdims=True) / member.sum())
        strengths, axes = frozen_svd(effects.T)
        sizes = strengths[:RANK] / nonzero(strengths[0]) * jnp.sqrt(member.sum()) / 2
        return member[:, None] * axes[:RANK].T * sizes[None]

    first = jnp.ravel(sum(map(places, members.T), jnp.zeros(())))
    return jnp.hstack([jnp.tile(first[None], (len(starts), 1)), starts])
