"""Run with XLA's default optimisations, which fuse arithmetic and share work among threads."""

import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from support import assert_close, cheap, expensive, points

import jaxsurr as js


def test_a_thousand_fits_do_not_deadlock():
    x = points(50_000).reshape(1000, 50, 2)
    y = np.where(np.arange(50) < 10, expensive(x), cheap(x))
    fit = jax.jit(jax.vmap(js.fit, (None, 0, 0)))
    for _ in range(5):
        stack = fit(js.VariableFidelityStructure(10), x, y)
        assert_close(jax.vmap(js.predict)(stack, x[:, :10]), y[:, :10], 1e-8)


def test_a_sample_is_at_no_distance_from_itself():
    x = 0.1 + 0.7 * points(40, 3)
    model = js.fit(js.RadialBasisStructure("linear", 0.3), x, expensive(x))
    # At a cone's tip the slope is the mean of the two sides', and rounding would pick one side.
    step = np.array([1e-7, 0, 0])
    expected = (model(x + step) - model(x - step)) / 2e-7
    assert_close(jax.jit(jax.vmap(jax.grad(model)))(x)[:, 0], expected, 1e-5)
    assert np.array_equal(
        js.fit(js.InverseDistanceStructure(0.5), x, expensive(x))(x), expensive(x)
    )


def test_the_accelerators_form_of_the_sum(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    x, queries = points(700, 4), points(100_003, 4)
    model = js.fit(js.RadialBasisStructure("cubic", 1), x, expensive(x))
    assert "while" not in jax.jit(model).lower(queries[:5000]).as_text()
    expected = RBFInterpolator(x, expensive(x), kernel="cubic")(queries)
    values, _ = jax.jit(jax.vmap(jax.value_and_grad(model)))(queries)
    assert_close(values, expected, 1e-9)


def with_gradients(verb):
    return jax.vmap(jax.value_and_grad(verb, 1), (None, 0))


@pytest.mark.parametrize(
    ("function", "inputs", "limit"),
    [
        (js.predict, 4, 300e6),
        (js.predict_std, 4, 300e6),
        (with_gradients(js.predict_std), 4, 300e6),
        (with_gradients(js.predict), 20, 300e6 + 160e6),  # and one copy of the queries
    ],
)
def test_a_million_queries_need_no_pairwise_matrix(function, inputs, limit):
    x, queries = points(3000, inputs), jax.ShapeDtypeStruct((10**6, inputs), float)
    kriging = js.KrigingStructure(theta=50)
    model = jax.eval_shape(
        js.fit, js.VariableFidelityStructure(30, kriging, kriging), x, expensive(x)
    )
    memory = jax.jit(function).lower(model, queries).compile().memory_analysis()
    assert memory.temp_size_in_bytes < limit


def test_cokriging(tmp_path):
    x_low, x_high, queries = points(50), points(12), points(200)
    model = js.fit(
        js.CoKrigingStructure(), x_high, 2 * cheap(x_high) + x_high[:, 1], low=(x_low, cheap(x_low))
    )
    misses = np.abs(model(queries) - 2 * cheap(queries) - queries[:, 1])
    assert misses.max() < 0.01
    assert np.mean(misses <= 1.96 * js.predict_std(model, queries)) > 0.8
    js.save(tmp_path / "model", model)
    assert np.array_equal(js.load(tmp_path / "model")(queries), model(queries))


@pytest.mark.parametrize("structure", [js.KrigingStructure(), js.RadialBasisStructure("gaussian")])
def test_a_large_offset_gives_a_sample_one_place(structure):
    x = np.vstack([points(26), 0.3 + 2e-3 * points(6)])
    for present in range(17, 32):
        weights = np.arange(32)[::-1] < present
        model = js.fit(structure, x + 1e7, expensive(x), weights=weights)
        assert_close(model(x + 1e7)[weights], expensive(x)[weights], 1e-6)
