"""Many sets of outputs on one design, which under `vmap` should share one factorisation.

Which near-repeats are moved together depends on the outputs, so a screened design is batched like
them. But seldom is any moved, and the fit can then take the design as it was given.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Float

from .samples import Samples

Result = TypeVar("Result")


def _is_shared(under_vmap: bool) -> Callable[[Array, Array], Bool[Array, ""]]:
    """Whether a `vmap` has one design for all its members, of which none has moved a sample.

    Anywhere else the answer is a constant, so the compiler drops the branch for it.
    """

    @custom_vmap
    def decide(unmoved: Bool[Array, ""], design: Float[Array, "n d"]) -> Array:
        return unmoved if under_vmap else jnp.array(False)

    @decide.def_vmap
    def decide_for_all(size: int, batched: list[bool], unmoved: Array, design: Array):
        return jnp.array(False) if batched[1] else _is_shared(True)(unmoved.all(), design), False

    return decide


def on_shared_design(fit: Callable[[Samples], Result], samples: Samples, can_share: bool) -> Result:
    """`fit(samples)`. Unless the fit `can_share`, it is not worth the second branch."""
    design, samples = samples.design, samples.replace(design=None)
    if design is None or not can_share:
        return fit(samples)
    design += jnp.zeros_like(samples.x)  # under `shard_map`, both branches must vary alike
    traced_once = jax.jit(fit)
    return lax.cond(
        _is_shared(False)((samples.x == design).all(), lax.stop_gradient(design)),
        lambda: traced_once(samples.replace(x=design)),
        lambda: traced_once(samples),
    )
