"""A thousand surrogates, fitted and evaluated under `vmap`."""

import jax
import jax.numpy as jnp

import jaxsurr as js

frequencies = jnp.linspace(1, 6, 1000)[:, None]
x_low, x_high, queries = jnp.linspace(0, 1, 40), jnp.linspace(0, 1, 10), jnp.linspace(0, 1, 100)


def expensive(x):
    return jnp.sin(frequencies * x[None])


@jax.jit
@jax.vmap
def fit_all(y_high, y_low):
    return js.fit(js.VariableFidelityStructure(), x_high, y_high, low=(x_low, y_low))


models = fit_all(expensive(x_high), 0.8 * expensive(x_low) + x_low[None])
js.check(models)  # under a transformation a failed fit cannot raise, so ask
predictions = jax.vmap(js.predict, in_axes=(0, None))(models, queries)
error = jnp.abs(predictions - expensive(queries)).max()
print(f"{len(predictions)} models; largest error {error:.4f}")
