"""A thousand small models under `vmap`, on their own designs and on one."""

import functools

import jax
import numpy as np
from timing import (
    WIDE,
    best,
    duration,
    fit_default,
    header,
    require_agreement,
    row,
    scipy_pair,
    two_levels,
)

import jaxsurr as js

LEVELS = {
    "default": None,
    "cubic": js.RadialBasisStructure("cubic"),
    "Kriging, given `theta`": js.KrigingStructure(theta=10),
    "Lobachevsky": js.LobachevskyStructure(),
    "Wendland": js.WendlandStructure(1.0),
    "quadratic": js.SecondOrderPolynomialStructure(),
    "linear": js.LinearStructure(),
}


def designs():
    """`fit`, then `predict` at 100 points."""
    header("Inputs", "Samples", "Time", "A loop over SciPy / ours")
    for inputs, low, high in (2, 40, 10), (5, 23, 9):
        data = two_levels(inputs, low, high, stack=(1000,))
        queries = np.random.default_rng(0).random((100, inputs))

        def one(member, queries=queries):
            return fit_default(*member)(queries)

        def loop(data, queries=queries):
            return np.array([scipy_pair(*member)(queries) for member in zip(*data, strict=True)])

        together = jax.jit(jax.vmap(one), compiler_options=WIDE)
        require_agreement(together(data), loop(data))
        ours = best(together, data)
        row(inputs, f"{low} + {high}", duration(ours), f"{best(loop, data) / ours:.1f}")


def outputs():
    """`vmap(fit)` on 40 + 10 samples of 2 inputs."""
    header("Both levels", "1,000 designs", "1,000 sets of `y`", "Ratio")
    x_high, y_high, x_low, y_low = data = two_levels(2, 40, 10, stack=(1000,))
    scales = np.linspace(1, 2, 1000)[:, None]
    shared = x_high[0], scales * y_high[0], x_low[0], scales * y_low[0]
    for name, level in LEVELS.items():
        fit_one = functools.partial(fit_default, levels=[level] * 2 if level else [])
        apart = best(jax.jit(jax.vmap(fit_one)), *data)
        together = best(jax.jit(jax.vmap(fit_one, (None, 0, None, 0))), *shared)
        row(name, duration(apart), duration(together), f"{apart / together:.0f}")
