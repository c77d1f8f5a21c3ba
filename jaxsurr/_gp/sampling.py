"""A weighted ensemble of hyperparameters, from short chains of Langevin dynamics
(preconditioned as by Li et al., 2016, and with the noise of Leimkuhler and Matthews, 2013).

No step is accepted or rejected, and chains are seldom compared. So the ensemble follows the data
continuously nearly everywhere, which keeps a model the same, up to rounding, in other units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

MEMBERS = 32
_STEPS = 200
_FIRST_STEP, _LAST_STEP = 0.1, 0.05
"""Three times longer steps make the chains chaotic, and they magnify rounding errors."""
_MEMORY = 0.97
_STRONGEST = 10.0
_TEMPERING_SHARE = 0.2
"""Over this share of the steps the likelihood is brought in, so that the chains explore first."""
_FAIR_LAG = 2.0
"""Draws from one mode differ by about this in log likelihood, and deserve equal weights. A chain
that is further behind the best is stuck in a worse mode."""
_HOPELESS_LAG = 6.0
_RIVALRY_PERIOD = 16

Likelihood = Callable[[Float[Array, " p"], Any], tuple[Float[Array, ""], Any]]
"""Takes the unknowns and what it returned last time; returns its logarithm and a new result."""


class _Chain(NamedTuple):
    unknowns: Float[Array, " p"]
    mean_square: Float[Array, " p"]
    """Of recent gradients. It estimates the curvature, and scales the steps."""
    score: Float[Array, ""]
    """The recent mean of the log likelihood."""
    result: Any


def _resample(chains: _Chain, step: Array) -> _Chain:
    """Now and then, moves each chain that is hopelessly behind a rival to the rival's place."""
    own = jnp.arange(MEMBERS)
    rivals = (own + step // _RIVALRY_PERIOD) % MEMBERS
    due = (step % _RIVALRY_PERIOD == 0) & (step > 2 * _TEMPERING_SHARE * _STEPS)
    sources = jnp.where(due & (chains.score[rivals] - chains.score > _HOPELESS_LAG), rivals, own)
    return chains._replace(unknowns=chains.unknowns[sources], score=chains.score[sources])


def sample_ensemble(
    log_likelihood: Likelihood, size: int, initial: Any, key: PRNGKeyArray
) -> tuple[PyTree[Float[Array, "members ..."]], Float[Array, " members"]]:
    """Stacked results and their weights, for `size` unknowns with a standard normal prior."""
    # Unknowns come first, so that each has the same draws however many follow it.
    # Only their variance matters over many steps, and uniform draws compile the fastest.
    draws = jax.random.uniform(key, (size, _STEPS + 2, MEMBERS), minval=-(3**0.5), maxval=3**0.5)
    draws = draws.transpose(1, 2, 0)
    # Sharing half of each draw with the next step cancels the leading bias of the step's length.
    noises = (draws[1:-1] + draws[2:]) / 2

    def advance(chain: _Chain, noise: Array, progress: Array) -> _Chain:
        (value, result), gradient = jax.value_and_grad(log_likelihood, has_aux=True)(
            chain.unknowns, chain.result
        )
        finite = jnp.isfinite(value + gradient.sum())
        tempering = jnp.minimum(1, 0.1 + progress / _TEMPERING_SHARE)
        force = tempering * jnp.where(finite, gradient, 0) - chain.unknowns
        # One huge early force would otherwise shorten all of a chain's later steps.
        force /= jnp.sqrt(1 + (force / _STRONGEST) ** 2)
        mean_square = jnp.where(
            progress == 0, force**2, _MEMORY * chain.mean_square + (1 - _MEMORY) * force**2
        )
        step = _FIRST_STEP * (_LAST_STEP / _FIRST_STEP) ** progress / jnp.sqrt(1 + mean_square)
        return _Chain(
            chain.unknowns + step * force + jnp.sqrt(2 * step) * noise,
            mean_square,
            0.9 * chain.score + 0.1 * jnp.where(finite, jnp.maximum(value, -1e4), -1e4),
            jax.tree.map(lambda new, old: jnp.where(finite, new, old), result, chain.result),
        )

    def advance_all(chains: _Chain, inputs: tuple[Array, Array]) -> tuple[_Chain, None]:
        noises, step = inputs
        chains = jax.vmap(advance, (0, 0, None))(chains, noises, step / _STEPS)
        return _resample(chains, step), None

    chains = jax.vmap(lambda start: _Chain(start, start, jnp.zeros(()), initial))(draws[0])
    chains, _ = lax.scan(advance_all, chains, (noises, jnp.arange(_STEPS)))

    lag = chains.score.max() - chains.score
    return chains.result, jax.nn.softmax(jax.nn.log_sigmoid(_FAIR_LAG - lag))
