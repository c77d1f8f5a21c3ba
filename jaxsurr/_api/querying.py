"""The verbs that ask a model: `predict`, `predict_std` and `draw`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractSurrogate
from .._data.layout import Layout
from .._data.settings import require_integer
from .._limits import MAX_DENSE_SAMPLES, MAX_VALUES, require_at_most
from .._numerics.elementary import epsilon, nonzero, root
from .._numerics.linalg import cholesky, dot
from .._numerics.pointwise import tiled
from .answers import answer_queries
from .model import AbstractModel, evaluate, require_model
from .state import read_key

Z95 = 1.96
"""Half the width of a 95% band, in standard deviations."""


def predict(model: Any, x: Any, *, fidelity: Any = None) -> Float[Array, "..."]:
    """The model's outputs at `x`. It is compiled, and `model(x)` is the same.

    Args:
        model: A fitted model.
        x: Queries of shape `(..., d)`; of any shape if the model was fitted on `(n,)`.
        fidelity: `"high"` (the default), `"low"`, or a number from 0 = cheapest.

    Returns:
        An array of the batch's shape, then `k` if `y` had it.
    """
    require_model(model)
    return evaluate(model if fidelity is None else model.at(fidelity), x)


def predict_std(model: Any, x: Any, *, fidelity: Any = None) -> Float[Array, "..."]:
    """The standard deviation of `predict`'s error, without observation noise.

    It takes `predict`'s arguments, and a model of Kriging levels or co-kriging.
    """
    level = with_error_bars(model, fidelity)
    return _deviations(
        level.state.surrogate, level.state.sound, level.layout.read_queries(x), level.layout
    )


def draw(
    model: Any, x: Any, key: PRNGKeyArray, n: int = 1, *, fidelity: Any = None
) -> Float[Array, "n ..."]:
    """`n` functions drawn from the posterior, each evaluated jointly at all of `x`."""
    level = with_error_bars(model, fidelity, "covariance")
    require_integer("n", n, 0)
    state, layout = level.state, level.layout
    return _draws(state.surrogate, state.sound, layout.read_queries(x), layout, read_key(key), n)


def with_error_bars(model: Any, fidelity: Any, *methods: str) -> AbstractModel:
    """That level of the model, if it has a variance and these further optional methods."""
    require_model(model)
    level = model.at(fidelity)
    if not level.state.surrogate.has_error_bars:
        raise TypeError(
            f"{level.state.structure!r} has no error bars. Use KrigingStructure at every level, or "
            "CoKrigingStructure; `cross_validate` estimates any model's error."
        )
    for method in ("variance", *methods):
        if not level.state.surrogate.implements(method):
            raise TypeError(f"The surrogate of {level.state.structure!r} must define `{method}`.")
    return level


def with_posterior(model: Any) -> AbstractModel:
    """The model, if every level of it has all that choosing a run needs."""
    require_model(model)
    for depth in range(model.num_levels):
        further = ("covariance", "noise_variance") if model.num_levels > 1 else ()
        with_error_bars(model.below(depth), None, *further)
    return model


# A fixed width, for tiles of 512 points: triangular solves want that many columns at any size.
_variance = tiled(lambda surrogate, point: surrogate.variance(point), lambda _: 1024)


def variances(surrogate: AbstractSurrogate, points: Float[Array, "m d"]) -> Float[Array, "m k"]:
    """Never negative, and in bounded memory."""
    return jnp.maximum(jax.vmap(_variance, (None, 0))(surrogate, points), 0)


@functools.partial(jax.jit, static_argnums=3)
def _deviations(surrogate: AbstractSurrogate, sound: Array, x: Array, layout: Layout) -> Array:
    return answer_queries(lambda points: root(variances(surrogate, points)), sound, x, layout)


@functools.partial(jax.jit, static_argnums=(3, 5))
def _draws(
    surrogate: AbstractSurrogate, sound: Array, x: Array, layout: Layout, key: PRNGKeyArray, n: int
) -> Array:
    def sample(points: Float[Array, "m d"]) -> Float[Array, "n m k"]:
        count, remedy = len(points), "Draw at fewer points."
        require_at_most(MAX_DENSE_SAMPLES, count, "points for joint draws", remedy)
        require_at_most(
            MAX_VALUES, layout.outputs * count * max(count, n), "values to draw", remedy
        )
        factors = jax.lax.map(_square_root, surrogate.covariance(points, points))
        normals = jax.random.normal(key, (layout.outputs, count, n), points.dtype)
        return surrogate.evaluate_batch(points)[None] + dot(factors, normals).T

    return answer_queries(sample, sound, x, layout)


def _square_root(covariance: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """A Cholesky factor, with the least jitter that outweighs the matrix's rounding errors."""
    frozen, identity = jax.lax.stop_gradient(covariance), jnp.eye(len(covariance))
    size = nonzero(jnp.abs(frozen).max(initial=0))

    def too_little(jitter: Array) -> Array:
        return (jitter < size * len(frozen)) & ~jnp.isfinite(
            cholesky(frozen + jitter * identity)
        ).all()

    least = size * (len(frozen) + 8) * epsilon(size) ** 0.8
    return cholesky(
        covariance + 2 * jax.lax.while_loop(too_little, lambda j: 30 * j, least) * identity
    )
