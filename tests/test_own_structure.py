"""A user's structure that defines every optional method, as release 0.1.0 described them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("own_structure")

X_LOW, X_HIGH, QUERIES = points(20), points(7), points(5)
NOISE = 1e-4


def kernel(a, b, rate):
    return jnp.exp(-rate * ((a[:, None] - b[None]) ** 2).sum(2))


class Process(js.AbstractSurrogate):
    samples: js.Samples
    rate: jax.Array
    inverse: jax.Array | None

    def influences(self, points):
        return (kernel(points, self.samples.x, self.rate) @ self.inverse)[None]

    def evaluate(self, point):
        return self.evaluate_batch(point[None])[0]

    def evaluate_batch(self, points):
        return self.restored().influences(points)[0] @ self.samples.y

    @property
    def has_error_bars(self):
        return True

    def variance(self, point):
        return self.covariance(point[None], point[None])[:, 0, 0]

    def covariance(self, a, b, depths=(0, 0)):
        explained = self.influences(a) @ kernel(self.samples.x, b, self.rate)[None]
        return kernel(a, b, self.rate)[None] - explained

    def noise_variance(self):
        return jnp.array([NOISE])

    def hyperparameters(self):
        return {"rate": self.rate}

    def compact(self):
        return dataclasses.replace(self, inverse=None)

    def restored(self):
        x, both = self.samples.x, jnp.outer(self.samples.present, self.samples.present)
        matrix = both * kernel(x, x, self.rate) + NOISE * jnp.eye(len(x))
        return dataclasses.replace(self, inverse=both * jnp.linalg.inv(matrix))


class ProcessStructure(js.AbstractStructure):
    share: float = 0.25

    def fit(self, samples, key):
        return Process(samples, self.share * samples.weights.sum(), None).restored()

    def refit(self, previous, samples, key):
        return Process(samples, previous.rate, None).restored()

    def leave_one_out(self, fitted, samples):
        variances = 1 / jnp.where(samples.present, jnp.diag(fitted.inverse), 1)[:, None]
        return fitted.inverse @ samples.y * variances, variances

    def validate(self):
        if isinstance(self.share, float) and self.share == 0:
            raise ValueError("`share` must not be 0.")

    def failure_advice(self):
        return "Lower `share`."


def textbook(x, y, queries, rate):
    """The mean and the deviation."""
    cross = kernel(x, queries, rate)
    weights = np.linalg.solve(kernel(x, x, rate) + NOISE * np.eye(len(x)), cross)
    return y @ weights, np.sqrt(1 - (weights * cross).sum(0))


def test_alone(tmp_path):
    y = cheap(X_LOW)
    model = js.fit(ProcessStructure(), X_LOW, y)
    js.save(tmp_path / "model", model)
    loaded = js.load(tmp_path / "model", structure=ProcessStructure())
    mean, deviation = textbook(X_LOW, y, QUERIES, 5)
    assert_close(loaded(QUERIES), mean, 1e-9)
    assert_close(js.predict_std(loaded, QUERIES), deviation, 1e-7)
    assert "rate = 5" in repr(model)
    assert "rate = 5\n" in repr(js.update(model, QUERIES, mean, retune=False)) + "\n"
    assert "rate = 6.25" in repr(js.update(model, QUERIES, mean))

    draws = js.draw(model, QUERIES, jax.random.key(0), 4000)
    assert_close(draws.std(0) / deviation, 1, 0.05)
    others = ~np.eye(20, dtype=bool)
    misses = [y[i] - textbook(X_LOW[k], y[k], X_LOW[[i]], 5)[0] for i, k in enumerate(others)]
    assert js.cross_validate(model).rmse == pytest.approx(np.sqrt(np.mean(np.square(misses))))


def test_at_both_levels():
    structure = js.VariableFidelityStructure(None, ProcessStructure(), ProcessStructure())
    model = js.fit(structure, X_HIGH, expensive(X_HIGH), low=(X_LOW, cheap(X_LOW)))
    residuals = expensive(X_HIGH) - textbook(X_LOW, cheap(X_LOW), X_HIGH, 5)[0]
    correction, least = textbook(X_HIGH, residuals, QUERIES, 1.75)
    assert_close(model(QUERIES), textbook(X_LOW, cheap(X_LOW), QUERIES, 5)[0] + correction, 1e-9)
    assert (js.predict_std(model, QUERIES) > least).all()
    (point,) = js.suggest(model, [1, 10]).x
    assert ((model.lb <= point) & (point <= model.ub)).all()


def test_its_errors():
    with pytest.raises(ValueError, match="must not be 0"):
        ProcessStructure(0.0)
    with pytest.raises(ValueError, match="Lower `share`"):
        js.fit(ProcessStructure(1e308), X_LOW, cheap(X_LOW))
