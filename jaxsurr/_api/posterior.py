"""What a fitted model believes about points: all that queries, searches and plots see of it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import AbstractSurrogate
from .._compile import Effort, compiled, compiling, is_eager
from .._data.dataset import round_up
from .._fidelity.levels import covariance_with, surrogates_by_level
from .._numerics.elementary import nan_unless
from .._numerics.pointwise import accelerated, tiled, with_jacobian
from .._numerics.tiles import in_tiles

Points = Float[Array, "m d"]

_TILE = 128
_MOST_IN_TILES = 8_192
_MOST_UNOPTIMISED = 3e7
"""Points times the numbers in the model. Unoptimised code takes about a second over so many."""


class Posterior(NamedTuple):
    """A point that is not finite gives NaN, and so does every point if the fit failed.

    Called eagerly, `mean` and `variance` answer in NumPy, and seldom compile for a new size.
    """

    surrogate: AbstractSurrogate
    result: Float[Array, ""]

    @property
    def has_variance(self) -> bool:
        return self.surrogate.has_error_bars and self.surrogate.implements("variance")

    def at(self, fidelity: int) -> "Posterior":
        return Posterior(surrogates_by_level(self.surrogate)[fidelity], self.result)

    def mean(self, points: Any) -> Float[Array, "m k"]:
        if is_eager():
            return _in_shared_programs(self, points, _means)[0]
        return self.guarded(jax.vmap(functools.partial(_mean, self.surrogate)), points)

    def variance(self, points: Any) -> Float[Array, "m k"]:
        """Of the function, without observation noise. It is never negative."""
        if is_eager():
            return _in_shared_programs(self, points, _variances)[1]
        variances = jax.vmap(functools.partial(_variance, _prepared(self.surrogate, points)))
        return self.guarded(lambda points: jnp.maximum(variances(points), 0), points)

    def moments(self, points: Any) -> tuple[Any, Any]:
        """Both at once, outside transformations."""
        mean, variance = _in_shared_programs(self, points, _variances)
        return self.mean(points) if mean is None else mean, variance

    def means_to_descend(self, points: Points) -> Float[Array, "m k"]:
        """At a few points, without the guards and rules that would take long to trace."""
        return self.surrogate.evaluate_batch(points)

    def covariance(self, a: Points, b: Points, fidelity: int) -> Float[Array, "k m l"]:
        """Between the highest level at `a` and that one at `b`."""
        return covariance_with(self.surrogate, a, b, fidelity)

    def noise_variance(self) -> Float[Array, " k"]:
        return _noise_variance(self.surrogate)

    def guarded(self, ask: Callable[[Points], Any], points: Points) -> Any:
        """`ask(points)`, whose arrays end in the axes `(m, k)`."""
        # A bad point is replaced, so that it cannot reach the others' results or derivatives.
        finite = jnp.isfinite(points).all(1, keepdims=True)

        def mark(values: Array) -> Array:
            if values.shape[-2:-1] != points.shape[:1]:
                raise ValueError("A surrogate must give its outputs at a point as an array (k,).")
            return nan_unless(jnp.broadcast_to(finite & (self.result == 0), values.shape), values)

        return jax.tree.map(mark, ask(jnp.where(finite, points, 0).astype(self.result.dtype)))


@compiled
def _noise_variance(surrogate: AbstractSurrogate) -> Float[Array, " k"]:
    return surrogate.noise_variance()


def _prepared(surrogate: AbstractSurrogate, points: Points) -> AbstractSurrogate:
    return surrogate.prepared(len(points)) if isinstance(points.shape[0], int) else surrogate


def _evaluate(surrogate: AbstractSurrogate, point: Float[Array, " d"]) -> Float[Array, " k"]:
    return surrogate.evaluate(point)


def _values_and_jacobians(
    surrogate: AbstractSurrogate, points: Array, _: int
) -> tuple[Array, Array]:
    outputs = jax.eval_shape(surrogate.evaluate_batch, points).shape[-1]
    both = with_jacobian(_evaluate, jax.jacrev if outputs <= points.shape[1] else jax.jacfwd)
    return in_tiles(jax.vmap(functools.partial(both, surrogate)), points, surrogate.tile_size)


# Tiled as a whole, a model of several parts holds one copy of the queries, and not several a part.
_mean = accelerated(
    _evaluate, lambda surrogate, points, _: surrogate.evaluate_batch(points), _values_and_jacobians
)
# Tiles of 512 points bound the memory of any surrogate, and still make wide matrix products.
_variance = tiled(lambda surrogate, point: surrogate.variance(point), lambda _: 1024)


# Nothing can transform these two programs, so they need none of the rules for `vmap` and `grad`.
@compiled
def _means(posterior: Posterior, points: Points) -> tuple[Array, None]:
    return posterior.guarded(posterior.surrogate.evaluate_batch, points), None


@compiled
def _variances(posterior: Posterior, points: Points) -> tuple[Array | None, Array]:
    """After the means, if they come from the same work."""
    surrogate = _prepared(posterior.surrogate, points)

    def ask(points: Points) -> tuple[Array | None, Array]:
        mean, variance = in_tiles(surrogate.moments, points, 512)
        return mean if surrogate.implements("moments") else None, jnp.maximum(variance, 0)

    return posterior.guarded(ask, points)


def _in_shared_programs(posterior: Posterior, points: Any, program: Callable) -> tuple[Any, Any]:
    """Few points go a tile at a time, and many are padded by up to a sixteenth."""
    count, surrogate = len(points), posterior.surrogate

    def work(tree: Any) -> int:
        return max(count, _TILE) * sum(map(np.size, jax.tree.leaves(tree)))

    is_small = count <= _MOST_IN_TILES and work(surrogate.compact()) < _MOST_UNOPTIMISED
    effort = Effort.LEAST if is_small else Effort.FULL
    # Where they share their work, one program serves both. A variance adds only matrix products.
    if is_small and surrogate.implements("moments") and work(surrogate) < 30 * _MOST_UNOPTIMISED:
        program = _variances
    size = _TILE if count <= _MOST_IN_TILES else round_up(count, 16)
    padded = np.empty((max(1, -(-count // size)) * size, points.shape[1]), posterior.result.dtype)
    padded[:count], padded[count:] = points, 0
    with compiling(None, effort):
        tiles = [program(posterior, tile) for tile in np.split(padded, len(padded) // size)]
    return jax.tree.map(lambda *parts: np.concatenate(jax.device_get(parts))[:count], *tiles)
