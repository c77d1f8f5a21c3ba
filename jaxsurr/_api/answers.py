"""From queries in the user's shape to a surrogate's answers, and back."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import AbstractSurrogate
from .._data.layout import Layout
from .._numerics.elementary import nan_unless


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


@functools.partial(jax.jit, static_argnums=3)
def predictions(surrogate: AbstractSurrogate, sound: Array, x: Array, layout: Layout) -> Array:
    return answer_queries(surrogate.evaluate_batch, sound, x, layout)
