"""A weighted ensemble of hyperparameters, from short chains of Langevin dynamics.

No step is accepted or rejected and no chain is resampled. The ensemble is therefore a continuous
function of the data, which keeps a model the same, up to rounding, in other units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

MEMBERS = 32
_STEPS = 200
_MEMORY = 0.97
_FIRST_STEP, _LAST_STEP = 0.1, 0.05
"""Three times longer steps make the chains chaotic, and magnify rounding errors 10,000 times."""
_WARMING_SHARE = 0.2
"""Over this share of the steps the likelihood is brought in, so that the chains explore first."""
_FAIR_LAG = 2.0
"""Draws from one mode differ by about this in log likelihood, and deserve equal weights. A chain
that is further behind the best is stuck in a worse mode."""

Likelihood = Callable[[Float[Array, " p"], Any], tuple[Float[Array, ""], Any]]
"""Takes the unknowns and what it returned last time; returns its logarithm and a new result."""


class _Chain(NamedTuple):
    unknowns: Float[Array, " p"]
    mean_square: Float[Array, " p"]
    """Of recent gradients. It estimates the curvature, and scales the steps."""
    score: Float[Array, ""]
    """The recent mean of the log likelihood."""
    result: Any


def sample_ensemble(
    log_likelihood: Likelihood, size: int, initial: Any, key: PRNGKeyArray
) -> tuple[PyTree[Float[Array, "members ..."]], Float[Array, " members"]]:
    """Stacked results and their weights, for `size` unknowns with a standard normal prior."""
    # Unknowns come first, so that each has the same draws however many follow it.
    # Only their variance matters over many steps, and uniform draws compile the fastest.
    draws = jax.random.uniform(key, (size, _STEPS + 2, MEMBERS), minval=-(3**0.5), maxval=3**0.5)
    draws = draws.transpose(1, 2, 0)
    # Sharing half of each kick with the next step cancels the leading bias of the step's length.
    kicks = (draws[1:-1] + draws[2:]) / 2

    def advance(chain: _Chain, kick: Array, progress: Array) -> _Chain:
        (value, result), gradient = jax.value_and_grad(log_likelihood, has_aux=True)(
            chain.unknowns, chain.result
        )
        sound = jnp.isfinite(value + gradient.sum())
        warmth = jnp.minimum(1, 0.1 + progress / _WARMING_SHARE)
        force = warmth * jnp.where(sound, gradient, 0) - chain.unknowns
        mean_square = jnp.where(
            progress == 0, force**2, _MEMORY * chain.mean_square + (1 - _MEMORY) * force**2
        )
        step = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** progress / jnp.sqrt(1 + mean_square)
        return _Chain(
            chain.unknowns + step * force + jnp.sqrt(2 * step) * kick,
            mean_square,
            0.9 * chain.score + 0.1 * jnp.where(sound, jnp.maximum(value, -1e4), -1e4),
            jax.tree.map(lambda new, old: jnp.where(sound, new, old), result, chain.result),
        )

    def advance_all(chains: _Chain, inputs: tuple[Array, Array]) -> tuple[_Chain, None]:
        return jax.vmap(advance, (0, 0, None))(chains, *inputs), None

    chains = jax.vmap(lambda start: _Chain(start, start, jnp.zeros(()), initial))(draws[0])
    chains, _ = lax.scan(advance_all, chains, (kicks, jnp.linspace(0, 1, _STEPS)))

    lag = chains.score.max() - chains.score
    return chains.result, jax.nn.softmax(jax.nn.log_sigmoid(_FAIR_LAG - lag))
