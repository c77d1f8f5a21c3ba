"""Minimising a surrogate by its gradient."""

import jax
import jax.numpy as jnp
import optax

import jaxsurr as js


def expensive(x):
    return (x[:, 0] - 0.3) ** 2 + 2 * (x[:, 1] + 0.4) ** 2


def cheap(x):
    return expensive(x - 0.15) + 0.5


# The default low level has a kink at each sample, so use a smooth one under an optimiser.
structure = js.VariableFidelityStructure(low_fid_structure=js.RadialBasisStructure("cubic"))
x_low, x_high = js.sample([100, 8], [-1, -1], [1, 1])
model = js.fit(structure, x_high, expensive(x_high), low=(x_low, cheap(x_low)))
optimiser = optax.adam(0.05)


def step(carry, _):
    point, state = carry
    change, state = optimiser.update(jax.grad(model)(point), state)
    return (jnp.clip(point + change, model.lb, model.ub), state), None


start = jnp.array([-0.8, 0.8])
(best, _), _ = jax.lax.scan(step, (start, optimiser.init(start)), length=300)
print(f"minimum at ({best[0]:.2f}, {best[1]:.2f}); the true one is at (0.30, -0.40)")
