"""From queries in the user's shape to a surrogate's answers, and back."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import AbstractSurrogate
from .._data.layout import Layout
from .._numerics.elementary import nan_unless
from .._numerics.pointwise import accelerated, with_jacobian
from .._numerics.tiles import LARGE_TILE, in_tiles


def require_unstacked(sound: Array) -> None:
    if jnp.ndim(sound):
        raise ValueError(
            f"This is a stack of models, of shape {sound.shape}. Map over it, as in "
            "jax.vmap(predict, in_axes=(0, None))(models, x)."
        )


def answer_queries(
    ask: Callable[[Array], Array], sound: Array, x: Array, layout: Layout
) -> Float[Array, "..."]:
    """Applies `ask`, from `(m, d)` to `(..., m, k)`, to queries in the user's shape."""
    require_unstacked(sound)
    layout.require_precision(sound.dtype)
    batch = layout.batch_shape(x.shape)
    points = x.reshape(x.size // layout.inputs, layout.inputs).astype(sound.dtype)
    # A bad query is replaced, so that it cannot reach other queries' results or derivatives.
    finite = jnp.isfinite(points).all(1, keepdims=True)
    values = ask(jnp.where(finite, points, 0))
    if values.shape[-2:] != (points.shape[0], layout.outputs):
        raise ValueError(
            f"A surrogate must give {layout.outputs} outputs, in an array of that length."
        )
    values = nan_unless(jnp.broadcast_to(finite & (sound > 0), values.shape), values)
    return values.reshape(values.shape[:-2] + batch + layout.output_shape)


def _evaluate(surrogate: AbstractSurrogate, point: Float[Array, " d"]) -> Float[Array, " k"]:
    return surrogate.evaluate(point)


def _values_and_jacobians(
    surrogate: AbstractSurrogate, points: Array, _: int
) -> tuple[Array, Array]:
    outputs = jax.eval_shape(surrogate.evaluate_batch, points).shape[-1]
    both = with_jacobian(_evaluate, jax.jacrev if outputs <= points.shape[1] else jax.jacfwd)
    return in_tiles(jax.vmap(functools.partial(both, surrogate)), points, LARGE_TILE)


# Tiled as a whole, a model of several parts holds one copy of the queries, and not several a part.
_prediction = accelerated(
    _evaluate, lambda surrogate, points, _: surrogate.evaluate_batch(points), _values_and_jacobians
)


@functools.partial(jax.jit, static_argnums=3)
def predictions(surrogate: AbstractSurrogate, sound: Array, x: Array, layout: Layout) -> Array:
    return answer_queries(jax.vmap(functools.partial(_prediction, surrogate)), sound, x, layout)
