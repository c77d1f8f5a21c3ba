"""A weighted ensemble of hyperparameters, from short chains of Langevin dynamics
(preconditioned as by Li et al., 2016, and with the noise of Leimkuhler and Matthews, 2013).

No step is accepted or rejected, and no chain is resampled. So the ensemble follows the data
continuously, which keeps a model the same, up to rounding, in other units, and lets derivatives
pass through the chains.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

MEMBERS = 32
_STEPS = 200
_FIRST_STEP, _LAST_STEP = 0.025, 0.012
"""Longer steps make the chains chaotic, and they magnify rounding errors."""
_MOMENTUM = 0.65
"""It carries short steps as far as long ones."""
_MEMORY = 0.97
_STRONGEST = 20.0
_TEMPERING_SHARE = 0.1
"""Over this share of the steps the likelihood is brought in, so that the chains explore first."""
_FAIR_LAG = 4.5
"""Draws from one mode differ by about this in log likelihood, and deserve equal weights. A chain
that is further behind the best is stuck in a worse mode."""
_FEW_SAMPLES = 32
"""With more, the posterior narrows: each doubling halves the chains, and shortens their steps."""
_LEAST_CHAINS = 4

Likelihood = Callable[[Float[Array, " p"], Any], tuple[Float[Array, ""], Any]]
"""Takes the unknowns and what it returned last time; returns its logarithm and a new result."""


class _Chain(NamedTuple):
    unknowns: Float[Array, " p"]
    velocity: Float[Array, " p"]
    mean_square: Float[Array, " p"]
    """Of recent gradients. It estimates the curvature, and scales the steps."""
    score: Float[Array, ""]
    """The recent mean of the log likelihood."""
    result: Any


def _map_first(function: Callable, active: Array, chains: _Chain, noises: Array) -> _Chain:
    """`vmap` over the `active` chains. The others cost nothing, and are left as they are."""

    def group(inputs: tuple[Array, _Chain, Array]) -> _Chain:
        first, *rows = inputs
        return lax.cond(first < active, jax.vmap(function), lambda chains, _: chains, *rows)

    groups = jax.tree.map(lambda a: a.reshape(-1, _LEAST_CHAINS, *a.shape[1:]), (chains, noises))
    moved = lax.map(group, (jnp.arange(0, MEMBERS, _LEAST_CHAINS), *groups))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), moved)


def sample_ensemble(
    log_likelihood: Likelihood,
    size: int,
    initial: Any,
    present: Bool[Array, " n"],
    key: PRNGKeyArray,
) -> tuple[PyTree[Float[Array, "members ..."]], Float[Array, " members"]]:
    """Stacked results and their weights, for `size` unknowns with a standard normal prior.

    `present` marks the samples in the likelihood. Spare rows change nothing.
    """
    # Unknowns come first, so that each has the same draws however many follow it.
    # Only their variance matters over many steps, and uniform draws compile the fastest.
    draws = jax.random.uniform(key, (size, _STEPS + 2, MEMBERS), minval=-(3**0.5), maxval=3**0.5)
    draws = draws.transpose(1, 2, 0)
    # Sharing half of each draw with the next step cancels the leading bias of the step's length.
    noises = (draws[1:-1] + draws[2:]) / 2
    crowding = jnp.maximum(present.sum() / _FEW_SAMPLES, 1)
    active = jnp.maximum(MEMBERS >> (crowding > 2 ** jnp.arange(3)).sum(), _LEAST_CHAINS)

    def advance(progress: Array, chain: _Chain, noise: Array) -> _Chain:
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
        shortening = (_LAST_STEP / _FIRST_STEP / crowding) ** progress
        step = _FIRST_STEP * shortening / jnp.sqrt(1 + mean_square)
        velocity = _MOMENTUM * chain.velocity + step * force
        velocity += jnp.sqrt(2 * (1 - _MOMENTUM) * step) * noise
        return _Chain(
            chain.unknowns + velocity,
            velocity,
            mean_square,
            0.9 * chain.score + 0.1 * jnp.where(finite, jnp.maximum(value, -1e4), -1e4),
            jax.tree.map(lambda new, old: jnp.where(finite, new, old), result, chain.result),
        )

    @jax.checkpoint  # or a derivative would keep every step's matrices
    def advance_all(chains: _Chain, inputs: tuple[Array, Array]) -> tuple[_Chain, None]:
        noises, step = inputs
        each = functools.partial(advance, step / _STEPS)
        if len(present) <= _FEW_SAMPLES:
            return jax.vmap(each)(chains, noises), None
        return _map_first(each, active, chains, noises), None

    chains = jax.vmap(lambda start: _Chain(start, 0 * start, start, jnp.zeros(()), initial))(
        draws[0]
    )
    chains, _ = lax.scan(advance_all, chains, (noises, jnp.arange(_STEPS)))

    # Members beyond the active chains repeat them.
    results, scores = jax.tree.map(
        lambda leaf: leaf[jnp.arange(MEMBERS) % active], (chains.result, chains.score)
    )
    return results, jax.nn.softmax(jax.nn.log_sigmoid(2 * (_FAIR_LAG - (scores.max() - scores))))
