"""Queries, and a stack of models, spread over several devices."""

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

import jaxsurr as js

jax.config.update("jax_num_cpu_devices", 4)  # stand-ins, where there are no accelerators
rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), PartitionSpec("rows"))

x = js.sample(60, [0, 0], [1, 1])
y = jnp.sin(3 * x[:, 0]) + x[:, 1]
model = js.fit(js.VariableFidelityStructure(), x, y)

queries = jax.device_put(jax.random.uniform(jax.random.key(0), (80_000, 2)), rows)
print("queries:", [shard.data.shape for shard in js.predict(model, queries).addressable_shards])

stack = jax.vmap(js.fit, in_axes=(None, None, 0))(
    js.VariableFidelityStructure(), x, jnp.outer(jnp.arange(64), y)
)
predictions = jax.vmap(js.predict, in_axes=(0, None))(jax.device_put(stack, rows), x)
print("models: ", [shard.data.shape for shard in predictions.addressable_shards])
