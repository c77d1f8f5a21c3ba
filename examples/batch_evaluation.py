"""Compiled evaluation: propagate input uncertainty through a surrogate, in one program."""

import time

import jax
import jax.numpy as jnp

import jaxsurr as js


def expensive(x):
    return jnp.sin(3 * x[:, 0]) * x[:, 1] + x[:, 2] ** 2


def cheap(x):
    return 0.9 * expensive(x) + 0.2 * x[:, 0]


x_low, x_high = js.sample([500, 30], [0, 0, 0], [1, 1, 1])
model = js.fit(js.VariableFidelityStructure(), x_high, expensive(x_high), low=(x_low, cheap(x_low)))


@jax.jit
def statistics(model, points):
    values = js.predict(model, points)
    return values.mean(), values.std()


points = 0.5 + 0.1 * jax.random.normal(jax.random.key(0), (500_000, 3))
for call in "first call, with compilation", "second call":
    start = time.perf_counter()
    mean, deviation = jax.block_until_ready(statistics(model, points))
    print(f"{call}: {time.perf_counter() - start:.2f} s for {len(points):,} points")
print(f"surrogate: {mean:.3f} +- {deviation:.3f}")
print(f"truth:     {expensive(points).mean():.3f} +- {expensive(points).std():.3f}")
