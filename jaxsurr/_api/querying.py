"""The verbs that ask a model: `predict`, `predict_std` and `draw`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._compile import Effort, compiled, compiling
from .._data.layout import Layout
from .._data.settings import require_integer
from .._limits import MAX_DENSE_SAMPLES, MAX_VALUES, require_at_most
from .._numerics.elementary import epsilon, nonzero
from .._numerics.linalg import cholesky, dot
from .model import AbstractModel, answer, in_layout, require_model
from .posterior import Posterior
from .state import read_key

Z95 = 1.96
"""Half the width of a 95% band, in standard deviations."""


def predict(model: AbstractModel, x: Any, *, fidelity: Any = None) -> Float[Array, "..."]:
    """The model's outputs at `x`. It is compiled, and `model(x)` is the same.

    Args:
        model: A fitted model.
        x: Queries of shape `(..., d)`; of any shape if the model was fitted on `(n,)`.
        fidelity: `"high"` (the default), `"low"`, or a number from 0 = cheapest.

    Returns:
        An array of the batch's shape, then `k` if `y` had it.
    """
    require_model(model)
    return answer(model if fidelity is None else model.at(fidelity), x, False)


def predict_std(model: AbstractModel, x: Any, *, fidelity: Any = None) -> Float[Array, "..."]:
    """The standard deviation of `predict`'s error, without observation noise.

    It takes `predict`'s arguments, and a model of Kriging levels or co-kriging.
    """
    return answer(with_error_bars(model, fidelity), x, True)


def draw(
    model: AbstractModel, x: Any, key: PRNGKeyArray, n: int = 1, *, fidelity: Any = None
) -> Float[Array, "n ..."]:
    """`n` functions drawn from the posterior, each evaluated jointly at all of `x`."""
    level = with_error_bars(model, fidelity, "covariance")
    require_integer("n", n, 0)
    x, surrogate = level.layout.read_queries(x), level.state.surrogate
    is_small = x.size <= 1_000 and x.size * n <= 100_000
    with compiling(("draw", type(surrogate), x.shape), Effort.LEAST if is_small else Effort.FULL):
        return _draws(level.posterior, x, level.layout, read_key(key), n)


def with_error_bars(model: AbstractModel, fidelity: Any, *methods: str) -> AbstractModel:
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


def with_posterior(model: AbstractModel) -> AbstractModel:
    """The model, if every level of it has all that choosing a run needs."""
    require_model(model)
    for fidelity in range(model.num_levels):
        further = ("covariance", "noise_variance") if model.num_levels > 1 else ()
        with_error_bars(model.up_to(fidelity), None, *further)
    return model


@functools.partial(compiled, static_argnums=(2, 4))
def _draws(posterior: Posterior, x: Array, layout: Layout, key: PRNGKeyArray, n: int) -> Array:
    surrogate = posterior.surrogate

    def sample(points: Float[Array, "m d"]) -> Float[Array, "n m k"]:
        count, remedy = len(points), "Draw at fewer points."
        require_at_most(MAX_DENSE_SAMPLES, count, "points for joint draws", remedy)
        require_at_most(
            MAX_VALUES, layout.outputs * count * max(count, n), "values to draw", remedy
        )
        factors = jax.lax.map(_square_root, surrogate.covariance(points, points))
        normals = jax.random.normal(key, (layout.outputs, count, n), points.dtype)
        return surrogate.evaluate_batch(points)[None] + dot(factors, normals).T

    return in_layout(functools.partial(posterior.guarded, sample), posterior, x, layout)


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
