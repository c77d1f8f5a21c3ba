"""Structures, data and comparisons that several test files share."""

import os
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsurr as js
from jaxsurr import _compile

NINE = {
    "radial": js.RadialBasisStructure("cubic"),
    "kriging": js.KrigingStructure(),
    "linear": js.LinearStructure(),
    "inverse_distance": js.InverseDistanceStructure(),
    "lobachevsky": js.LobachevskyStructure(),
    "neural": js.NeuralStructure(),
    "xgboost": js.XGBoostStructure(num_round=20, max_depth=3),
    "quadratic": js.SecondOrderPolynomialStructure(),
    "wendland": js.WendlandStructure(),
}
REGRESSIONS = {"linear", "quadratic", "neural", "xgboost", "own"}


class Smoother(js.AbstractSurrogate):
    samples: js.Samples
    bandwidth: jax.Array

    def evaluate(self, point):
        offsets = (self.samples.x - point[None]) * self.samples.inverse_ranges[None]
        shares = self.samples.weights * jnp.exp(-((offsets / self.bandwidth) ** 2).sum(1))
        return shares @ self.samples.y / shares.sum()


class SmootherStructure(js.AbstractStructure):
    """A user's own model."""

    bandwidth: float = 0.3

    def fit(self, samples, key):
        return Smoother(samples, self.bandwidth)


def by_name(names):
    """Parameters that keep each structure's tests, and so its compilations, in one process."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


def forget_calls():
    """So that earlier tests do not make the next call the one that is compiled as a repeat."""
    _compile._calls.clear()


def reproduction_tolerance(name):
    return 1e-6 if "kriging" in name else 1e-8


def expensive(x):
    return np.sin(3 * x[..., 0]) + x[..., -1] ** 2 * np.cos(2 * x[..., 0])


def cheap(x):
    return 0.8 * expensive(x) + 0.3 * x[..., 0] - 0.2 * np.cos(4 * x[..., -1])


def points(count, inputs=2, seed=0):
    return np.random.default_rng([seed, count]).random((count, inputs))


def assert_close(actual, expected, tolerance):
    """An absolute comparison in which NaN is never right."""
    assert np.shape(actual) == np.shape(expected) or np.ndim(expected) == 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def central_difference(function, at, direction, step=1e-6):
    return np.asarray(function(at + step * direction) - function(at - step * direction))[()] / (
        2 * step
    )


def run_python(*arguments, cwd=None, **environment):
    """In a new process with XLA's default optimisations, as users have them."""
    environment = os.environ | {"XLA_FLAGS": ""} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=300
    )


def run_code(code, **environment):
    result = run_python("-c", textwrap.dedent(code), cwd=os.path.dirname(__file__), **environment)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout
