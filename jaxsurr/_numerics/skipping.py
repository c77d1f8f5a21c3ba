"""Skipping work that is seldom needed, under `vmap` too."""

from collections.abc import Callable
from typing import TypeVar

from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

Result = TypeVar("Result")


@custom_vmap
def _in_any_member(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    return flag


@_in_any_member.def_vmap
def _in_any_member_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_member(flags.any()), False


def only_if(needed: Bool[Array, ""], work: Callable[[], Result], otherwise: Result) -> Result:
    """`work()`, which must equal `otherwise` where it is not `needed`.

    Under `vmap` it is skipped unless some member needs it, where a plain `cond` would always run.
    """
    return lax.cond(_in_any_member(needed), work, lambda: otherwise)
