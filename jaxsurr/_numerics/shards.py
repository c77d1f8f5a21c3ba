"""Keeping independent rows on their devices when the mesh's axes are explicit.

On such a mesh JAX refuses any loop, slice or lookup whose sharding it cannot infer. With automatic
axes the compiler infers it, and nothing here is needed.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
from jax.sharding import PartitionSpec

Result = TypeVar("Result")


def per_shard(function: Callable[[Any], Result], arguments: Any, has_rows: Any = True) -> Result:
    """Runs `function` on each device's own rows, if they are explicitly sharded.

    `has_rows` says which leaves have them as a first axis, as every result must.
    """
    rows, shared = eqx.partition(arguments, has_rows)
    shardings = (jax.typeof(leaf).sharding for leaf in jax.tree.leaves(rows))
    sharding = next((s for s in shardings if len(s.spec) and s.spec[0] is not None), None)
    if sharding is None:
        return function(arguments)
    spec = PartitionSpec(sharding.spec[0])
    return jax.shard_map(
        lambda rows, shared: function(eqx.combine(rows, shared)),
        mesh=sharding.mesh,
        in_specs=(spec, PartitionSpec()),
        out_specs=spec,
        check_vma=False,
    )(jax.reshard(rows, sharding.update(spec=spec)), shared)
