"""Agreement with other libraries and with closed forms."""

import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xgboost
from scipy.interpolate import RBFInterpolator
from support import assert_close, expensive, points

import jaxsurr as js

# Computed with Surrogates.jl at the head of its pull request 586.
PROBLEMS = json.loads((Path(__file__).parent / "data" / "surrogates_jl.json").read_text())
CASES = [(problem, case) for problem in PROBLEMS for case in problem["cases"]]


def build(description):
    arguments = dict(description)
    return getattr(js, arguments.pop("structure"))(**arguments)


@pytest.mark.parametrize("index", range(78))
def test_surrogates_jl(index):
    problem, case = CASES[index]
    structure = js.VariableFidelityStructure(
        problem["num_high_fidel"], build(case["low"]), build(case["high"])
    )
    model = js.fit(structure, problem["x"], problem["y"])
    updated = js.update(model, problem["x_new"], problem["y_new"])
    assert_close(model.low_fid_surr(problem["x_query"]), case["low_prediction"], 1e-7)
    assert_close(model(problem["x_query"]), case["prediction"], 1e-7)
    assert_close(updated(problem["x_query"]), case["prediction_after_update"], 1e-7)


@pytest.mark.parametrize(
    ("function", "degree", "smoothing"),
    [
        ("linear", 0, 0),
        ("cubic", 1, 0.01),
        ("quintic", 2, 0),
        ("thin_plate", 3, 0),
        ("multiquadric", 1, 0),
        ("inverse_multiquadric", 0, 0.1),
        ("gaussian", -1, 0),
    ],
)
def test_radial_bases_are_scipys(function, degree, smoothing):
    x, queries, scale = 5 * points(40, 3), 5 * points(5000, 3), np.array([1.0, 2.0, 1.5])
    y = expensive(x)
    model = js.fit(js.RadialBasisStructure(function, scale, degree, smoothing), x, y)
    name = function.replace("thin_plate", "thin_plate_spline")
    peer = RBFInterpolator(x / scale, y, kernel=name, epsilon=1, degree=degree, smoothing=smoothing)
    assert_close(model(queries), peer(queries / scale), 1e-8)


def test_weights_divide_the_regularization():
    x, weights = points(30), np.linspace(0.5, 3, 30)
    model = js.fit(
        js.RadialBasisStructure("cubic", 1, regularization=0.1), x, expensive(x), weights=weights
    )
    peer = RBFInterpolator(x, expensive(x), kernel="cubic", smoothing=0.1 / weights)
    assert_close(model(points(9)), peer(points(9)), 1e-10)


def test_many_outputs_and_inputs_in_an_odd_batch():
    x, queries = points(700, 23), points(2001, 23)
    y = np.sin(x @ points(23, 5))
    model = js.fit(js.RadialBasisStructure("cubic", 1), x, y)
    peer = RBFInterpolator(x, y, kernel="cubic")
    assert_close(model(queries), peer(queries), 1e-9)
    slopes = jax.vmap(jax.jacrev(model))(queries)[:, :, 7]
    step = 1e-4 * np.eye(23)[7]
    assert_close(slopes, (peer(queries + step) - peer(queries - step)) / 2e-4, 1e-6)


def test_regression_counts_a_row_of_weight_two_twice():
    x, weights = points(20), np.arange(20) % 3
    model = js.fit(js.SecondOrderPolynomialStructure(), x, expensive(x), weights=weights)

    def terms(x):
        return np.column_stack([np.ones(len(x)), x, x**2, x.prod(1)])

    repeated = np.repeat(x, weights, axis=0)
    coefficients = np.linalg.lstsq(terms(repeated), expensive(repeated))[0]
    assert_close(model(points(9)), terms(points(9)) @ coefficients, 1e-11)


@pytest.mark.parametrize("depth", [3, 8])
def test_trees_are_xgboosts(depth):
    x, queries = points(400, 3), points(3000, 3)
    y, weights = expensive(x), 1 + np.arange(400) % 2
    model = js.fit(js.XGBoostStructure(num_round=8, max_depth=depth), x, y, weights=weights)
    booster = xgboost.train({"max_depth": depth}, xgboost.DMatrix(x, y, weight=weights), 8)
    assert_close(model(queries), booster.inplace_predict(queries), 1e-5)
    assert_close(model(x), booster.inplace_predict(x), 1e-5)


def test_default_network_fits_smooth_data_and_follows_its_key():
    x, queries = points(200), points(500)
    models = [
        js.fit(js.NeuralStructure(), x, expensive(x), key=jax.random.key(seed))
        for seed in (1, 1, 2**20)
    ]
    assert np.std(models[0](queries) - expensive(queries)) < 0.01 * expensive(queries).std()
    assert np.array_equal(models[0](queries), models[1](queries))
    assert not np.allclose(models[0](queries), models[2](queries), atol=1e-6, rtol=0)


def test_own_network_loss_and_optimiser():
    x = points(21, 1)[:, 0]
    y = np.where(np.arange(21) == 3, 50, 2 * x + 1)
    network = eqx.nn.Linear(1, "scalar", key=jax.random.key(0))
    rate = optax.exponential_decay(0.05, 100, 0.4)
    structure = js.NeuralStructure(network, lambda a, b: jnp.abs(a - b), optax.adam(rate), 1000)
    # Least absolute errors ignore the outlier, which least squares would not.
    assert_close(js.fit(structure, x, y)(np.array([0.0, 1.0])), [1, 3], 0.01)


def test_inverse_distance_is_exact_at_samples():
    x = points(50, 3)
    model = js.fit(js.InverseDistanceStructure(p=7.5), x, expensive(x))
    assert np.array_equal(model(x), expensive(x))


def test_one_heavy_weight_does_not_hide_the_slope():
    model = js.fit(js.LinearStructure(), [0, 0.3, 1], [0, 0.9, 3], weights=[1e8, 1, 1])
    assert_close(model([1, 2]), [3, 6], 1e-8)


def test_a_quadratic_correction_on_a_small_part_of_the_range():
    structure = js.VariableFidelityStructure(high_fid_structure=js.SecondOrderPolynomialStructure())
    x = np.linspace(0.49, 0.51, 6)
    model = js.fit(structure, x, (x - 0.5) ** 2, low=([0, 1], [0, 0]))
    assert_close(model([0, 0.5, 1]), [0.25, 0, 0.25], 1e-8)
