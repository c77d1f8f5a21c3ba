"""Kriging, alone and at both levels, against dense NumPy derivations."""

import functools
import itertools

import jax
import numpy as np
import pytest
from support import assert_close, central_difference, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("kriging")

X, QUERIES, THETA = points(14), points(9), np.array([6.0, 11.0])
LINE = np.sort(points(120, 1), axis=0)


def correlation(kind, a, b, theta=THETA):
    offsets = np.abs(a[:, None] - b[None])
    r = np.sqrt((theta * offsets**2).sum(-1))
    if kind == "matern32":
        return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)
    if kind == "matern52":
        return (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)
    return np.exp(-(theta * offsets ** (2 if kind == "gaussian" else np.array(kind))).sum(-1))


def ordinary_kriging(kind, x, queries, theta=THETA, nugget=0.0):
    """The weights of the samples, and the errors' covariance for a process of variance 1."""
    matrix = correlation(kind, x, x, theta) + nugget * np.eye(len(x))
    cross, ones = correlation(kind, x, queries, theta), np.ones((1, len(x)))
    bordered = np.block([[matrix, ones.T], [ones, np.zeros((1, 1))]])
    right = np.vstack([cross, np.ones(len(queries))])
    solution = np.linalg.solve(bordered, right)
    return solution[:-1].T, correlation(kind, queries, queries, theta) - right.T @ solution


def chosen(model):
    return model.state.surrogate.hyperparameters()


@pytest.mark.parametrize("kind", ["gaussian", "matern52", "matern32", (1.0, 1.5)], ids=str)
def test_a_given_theta_matches_the_closed_form(kind):
    settings = {"kernel": kind} if isinstance(kind, str) else {"p": kind}
    y = expensive(X)
    model = js.fit(js.KrigingStructure(theta=THETA, **settings), X, y)
    weights, covariance = ordinary_kriging(kind, X, QUERIES)
    assert_close(model(QUERIES), weights @ y, 1e-10)

    inverse = np.linalg.inv(correlation(kind, X, X))
    centred = y - inverse.sum(0) @ y / inverse.sum()
    variance = centred @ inverse @ centred / (len(X) - 1)
    assert_close(js.predict_std(model, QUERIES), np.sqrt(variance * np.diag(covariance)), 1e-9)


@pytest.mark.parametrize("kind", ["gaussian", "matern52", "matern32"])
def test_the_evidence_finds_the_kernel_and_theta_of_a_sampled_path(kind):
    values, vectors = np.linalg.eigh(correlation(kind, LINE, LINE, 100.0))
    path = vectors @ (
        np.sqrt(values * (values > 1e-13)) * np.random.default_rng(0).normal(size=120)
    )
    found = chosen(js.fit(js.KrigingStructure(), LINE, path))
    assert found["kernel"] == kind
    assert 50 < found["theta"][0] < 200


@pytest.mark.parametrize("noise", ["fit", 0.01])
def test_noise_is_smoothed(noise):
    truth = np.sin(6 * LINE[:, 0])
    y = truth + 0.1 * np.random.default_rng(0).normal(size=120)
    model = js.fit(js.KrigingStructure(noise=noise), LINE, y)
    found = chosen(model)
    assert found["noise"] == pytest.approx(0.01, rel=0.25 if noise == "fit" else 1e-9)
    nugget = found["noise"] / found["variance"]
    weights, _ = ordinary_kriging(found["kernel"], LINE, LINE, found["theta"], nugget)
    assert_close(model(LINE), weights @ y, 1e-8)
    assert np.sqrt(np.mean((model(LINE) - truth) ** 2)) < 0.04


def test_the_derivative_follows_the_fitted_theta():
    y, along = np.abs(expensive(X) - 0.7), np.random.default_rng(0).normal(size=len(X))
    structure = js.KrigingStructure(kernel="matern52")
    total = jax.jit(jax.value_and_grad(lambda y: js.fit(structure, X, y)(QUERIES).sum()))
    expected = central_difference(lambda y: total(y)[0], y, along, 1e-4)
    assert total(y)[1] @ along == pytest.approx(expected, rel=1e-3)

    theta = chosen(js.fit(structure, X, y))["theta"]
    with_theta_held = ordinary_kriging("matern52", X, QUERIES, theta)[0].sum(0) @ along
    assert with_theta_held != pytest.approx(expected, rel=1e-2)


X_LOW = points(20)
GIVEN = js.KrigingStructure(theta=THETA, kernel="matern52")


@functools.cache
def two_levels(nested):
    x = X_LOW[:6] if nested else X[:6]
    structure = js.VariableFidelityStructure(None, GIVEN, GIVEN)
    return x, js.fit(structure, x, expensive(x), low=(X_LOW, cheap(X_LOW)))


def two_level_covariance(x, model):
    """The error is the correction's own, plus the low level's less its interpolant."""
    weights, own = ordinary_kriging("matern52", x, QUERIES)
    _, low = ordinary_kriging("matern52", X_LOW, np.vstack([QUERIES, x]))
    cancel = np.hstack([np.eye(len(QUERIES)), -weights])
    variances = (float(chosen(level)["variance"]) for level in (model, model.low_fid_surr))
    return next(variances) * own + next(variances) * cancel @ low @ cancel.T


@pytest.mark.parametrize("nested", [True, False])
def test_two_levels_have_the_deviation_of_their_error(nested):
    x, model = two_levels(nested)
    expected = np.sqrt(np.diag(two_level_covariance(x, model)))
    assert_close(js.predict_std(model, QUERIES), expected, 1e-9)
    assert_close(js.predict_std(model, np.resize(x, QUERIES.shape)), 0, 1e-6)


def test_draws_have_the_posterior_covariance():
    x, model = two_levels(False)
    draws = js.draw(model, QUERIES, jax.random.key(0), 40_000)
    expected = two_level_covariance(x, model)
    assert_close(draws.mean(0), model(QUERIES), 0.02 * np.sqrt(expected.max()))
    assert_close(np.cov(draws.T), expected, 0.03 * expected.max())


@pytest.mark.parametrize("count", [1, 2, 3])
def test_few_high_fidelity_samples_give_wide_bands(count):
    tuned, x, x_low, queries = js.KrigingStructure(), points(26), points(56), points(100)
    model = js.fit(
        js.VariableFidelityStructure(None, tuned, tuned),
        x,
        expensive(x),
        weights=1.0 * (np.arange(26) < count),
        low=(x_low, cheap(x_low)),
    )
    miss = np.abs(model(queries) - expensive(queries))
    assert np.mean(miss <= 1.96 * js.predict_std(model, queries)) > 0.8


def test_bands_allow_for_a_theta_tuned_to_few_samples():
    def truth(x, rate):
        return np.sin(rate * x[:, 0]) * np.cos(3 * x[:, 1]) + np.exp(rate * x[:, 1] / 2 - 2)

    queries, inside = points(100), []
    for count, rate in itertools.product(range(5, 16), (3, 6, 9)):
        x = points(count, seed=rate)
        model = js.fit(js.KrigingStructure(), x, truth(x, rate))
        miss = np.abs(model(queries) - truth(queries, rate))
        inside.append(miss <= 1.96 * js.predict_std(model, queries))
    assert 0.85 < np.mean(inside) < 0.99


def test_a_crowd_on_a_kink_is_fitted():
    crowd = LINE[60] + 10.0 ** -np.arange(3, 13)[:, None]
    x = np.resize(np.vstack([LINE[::12], crowd]), LINE.shape)
    y = np.abs(x[:, 0] - LINE[60, 0]) + np.sin(5 * x[:, 0])
    assert_close(js.fit(js.KrigingStructure(), x, y)(x), y, 1e-4 * np.ptp(y))


def test_a_gaussian_kernel_alone_finds_the_short_lengths_of_a_sharp_ridge():
    def ridge(x):
        return np.sin(x @ [3, 9]) + 1 / (1 + 25 * (x[:, 0] - x[:, 1] / 2 - 0.3) ** 2)

    x, queries = np.random.default_rng(100).random((100, 2)), points(500)
    model = js.fit(js.KrigingStructure(kernel="gaussian"), x, ridge(x))
    assert_close(model(x), ridge(x), 1e-5)
    assert np.std(model(queries) - ridge(queries)) < 0.15 * ridge(queries).std()
