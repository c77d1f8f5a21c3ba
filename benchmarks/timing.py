"""Timing and reporting, shared by the speed benchmarks."""

import argparse
import os
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from scipy.interpolate import RBFInterpolator

import jaxsurr as js

WIDE = {"xla_cpu_prefer_vector_width": 512}


def once(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def best(function, *arguments, budget=0.3, quick=0.05):
    """The least time of the calls that fit in `budget` seconds, after warming up.

    A verb optimises small work from its twelfth call, so `quick` calls are made that often first.
    """
    once(function, *arguments)
    for _ in range(12):
        if once(function, *arguments) > quick:
            break
    times = [once(function, *arguments)]
    while sum(times) < budget or (len(times) < 3 and sum(times) < 3 * budget):
        times.append(once(function, *arguments))
    return min(times)


def with_gradient(verb):
    """As a user would compile it, with the option that the manual gives."""
    return jax.jit(jax.vmap(jax.value_and_grad(verb, 1), (None, 0)), compiler_options=WIDE)


def in_fresh_process(code):
    """Runs `code`, and returns the process's wall time and what it printed."""
    start = time.perf_counter()
    command = [sys.executable, "-c", textwrap.dedent(code)]
    output = subprocess.run(
        command, cwd=Path(__file__).parent, capture_output=True, text=True, check=True
    ).stdout
    return time.perf_counter() - start, output


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def compared(ours, theirs):
    return f"{duration(ours)}, {theirs / ours:.3g}x"


def print_tables(tables, description):
    """Those named on the command line, or all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    names = parser.parse_args().tables or list(tables)
    if unknown := set(names) - set(tables):
        parser.error(f"unknown tables {sorted(unknown)}; choose from {', '.join(tables)}")
    warnings.simplefilter("ignore")  # the peers' optimisers warn of their limits
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    for name in names:
        print(f"\n## {name}")
        tables[name]()
        jax.clear_caches()


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def require_agreement(ours, theirs, tolerance=1e-6):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.ptp(theirs))


def truth(x, outputs=None):
    """A smooth function of any number of inputs."""
    frequencies = np.linspace(1, 3, x.shape[-1]) / x.shape[-1] ** 0.5
    phase = x @ frequencies * 2
    if outputs is None:
        return np.sin(phase) + x[..., 0] * x[..., -1]
    return np.sin(phase[..., None] + np.arange(outputs))


def two_levels(inputs, low, high, outputs=None, stack=()):
    """`x_high, y_high, x_low, y_low`."""
    random = np.random.default_rng(inputs + low)
    x_high, x_low = random.random((*stack, high, inputs)), random.random((*stack, low, inputs))
    x_low[..., 0, :], x_low[..., 1, :] = 0, 1  # ranges of 1, so the peers need no scaling
    return x_high, truth(x_high, outputs), x_low, 0.8 * truth(x_low * 0.95, outputs)


def levels_of(counts, inputs, outputs=None):
    """`(x, y)` for each level, cheapest first."""
    designs = [np.random.default_rng(count).random((count, inputs)) for count in counts]
    return [(x, truth(x * (0.9 + 0.05 * i), outputs)) for i, x in enumerate(designs)]


def ridge_samples(count, inputs):
    """Of a function with a sharp ridge, which no sample count makes trivial."""
    x = np.random.default_rng(count).random((count, inputs))
    phase = x @ np.linspace(1, 3, inputs) / inputs
    return x, np.sin(6 * phase) + 1 / (1 + 25 * (x[:, 0] - x[:, -1] / 2 - 0.3) ** 2)


def fit_default(x_high, y_high, x_low, y_low, levels=()):
    return js.fit(js.VariableFidelityStructure(None, *levels), x_high, y_high, low=(x_low, y_low))


def scipy_pair(x_high, y_high, x_low, y_low, interpolator=RBFInterpolator):
    """The default model, from two of SciPy's interpolators, or of a copy of its API."""
    low = interpolator(x_low, y_low, kernel="linear")
    correction = interpolator(x_high, y_high - low(x_high), kernel="cubic")
    return lambda x: low(x) + correction(x)
