"""`suggest`, against brute force through `predict`, `predict_std` and `update`."""

import functools

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

import jaxsurr as js
from jaxsurr._search.acquisition import Moments, log_improvement, log_information_value

pytestmark = pytest.mark.xdist_group("search_suggest")

GRID = np.linspace(0, 1, 2001)
X_LOW, X_HIGH = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 1]), np.array([0.05, 0.45, 0.95])


def high(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def low(x):
    return high(x) + 2 * x


def two_levels(x_low=X_LOW, scale=1.0, offset=0.0, unit=1.0):
    """Always the same shapes, so that the tests share their compilations."""
    kriging = js.KrigingStructure(theta=30 / scale**2), js.KrigingStructure(theta=1 / scale**2)
    model = js.fit(
        js.VariableFidelityStructure(None, *kriging),
        X_HIGH * scale + offset,
        high(X_HIGH) * unit,
        low=(x_low * scale + offset, low(x_low) * unit),
        lb=offset,
        ub=scale + offset,
    )
    return js.reserve(model, low=32 - len(x_low), high=13)


@pytest.fixture(scope="module")
def model():
    return two_levels()


def expected_improvement(mean, deviation, best):
    z = (best - mean) / deviation
    return deviation * (z * norm.cdf(z) + norm.pdf(z))


@pytest.mark.parametrize("z", [3, 0, -4.9, -5.1, -12, -300])
def test_log_improvement_matches_quadrature_far_into_the_tail(z):
    integral, _ = quad(lambda t: t * np.exp(z * t - t**2 / 2), 0, 50 / max(1, -z))
    belief = Moments(np.array([-2.0 * z]), np.array([4.0]), np.ones((1, 1)), np.zeros(()))
    actual = jax.jit(log_improvement)(belief, 0.0, np.ones(1))
    np.testing.assert_allclose(actual, np.log(2 * integral) + norm.logpdf(z), atol=2e-4)


def test_the_value_of_a_cheap_run_matches_quadrature():
    mean, variance = np.array([0.0, 0.2, 1.0]), np.array([1.0, 1.0, 2.0])
    beliefs = Moments(mean[:, None], variance[:, None], np.ones((3, 1, 1)), np.zeros(3))
    value = functools.partial(jax.jit(log_information_value), beliefs, 0.5, np.ones(1))
    response = np.array([0.1, -0.7, 0.9])

    def best_after(z):
        return expected_improvement(mean + z * response, np.sqrt(variance - response**2), 0.5).max()

    after, _ = quad(lambda z: norm.pdf(z) * best_after(z), -8, 8, limit=200)
    before = expected_improvement(mean, np.sqrt(variance), 0.5).max()
    np.testing.assert_allclose(np.exp(value(response[:, None])), after - before, rtol=0.05)
    assert value(np.zeros((3, 1))) == -np.inf


def test_at_equal_cost_it_runs_the_top_level_where_expected_improvement_peaks(model):
    run = js.suggest(model, [1, 1])
    deviation = np.maximum(js.predict_std(model, GRID), 1e-9)
    worth = expected_improvement(np.asarray(model(GRID)), deviation, high(X_HIGH).min())
    assert run.fidelity.tolist() == [1]
    np.testing.assert_allclose(run.x, [GRID[worth.argmax()]], atol=1e-3)


def test_it_buys_a_cheap_run_only_while_one_would_teach_something(model):
    run = js.suggest(model, [1, 50])
    assert run.fidelity.tolist() == [0]
    assert 0.5 < run.x[0] < 1
    assert js.suggest(two_levels(np.linspace(0, 1, 25)), [1, 50]).fidelity.tolist() == [1]


@pytest.mark.parametrize("goal", ["minimum", "accuracy"])
def test_units_change_nothing(model, goal):
    expected = js.suggest(model, [1, 50], goal, n=2)
    scaled = js.suggest(two_levels(scale=1e-6, offset=1e-3, unit=1e8), [60, 3000], goal, n=2)
    np.testing.assert_allclose((scaled.x - 1e-3) / 1e-6, expected.x, atol=1e-4)
    np.testing.assert_array_equal(scaled.fidelity, expected.fidelity)


@pytest.mark.parametrize("goal", ["minimum", "accuracy"])
def test_a_batch_repeats_no_run_and_equals_asking_with_pending(model, goal):
    batch = js.suggest(model, [1, 5], goal, n=6)
    for level, done in enumerate([X_LOW, X_HIGH]):
        assert np.diff(np.sort([*done, *batch.x[batch.fidelity == level]])).min() > 1e-4
    pairs = list(zip(batch.x[:5], batch.fidelity[:5].tolist(), strict=True))
    for pending in (batch.x[:5], batch.fidelity[:5]), pairs:
        last = js.suggest(model, [1, 5], goal, pending=pending)
        assert (last.x[0], last.fidelity[0]) == (batch.x[5], batch.fidelity[5])


def test_a_failure_keeps_runs_of_its_own_level_at_a_distance(model):
    failed = js.suggest(model, [1, 1])
    for avoid in failed, failed.x, (failed.x, "high"), (float(failed.x[0]), 1.0):
        run = js.suggest(model, [1, 1], avoid=avoid)
        assert abs(run.x[0] - failed.x[0]) > 0.05
    other_level = js.suggest(model, [1, 1], avoid=(float(failed.x[0]), 0))
    np.testing.assert_allclose(other_level.x, failed.x, atol=1e-3)


def test_a_pair_means_the_same_in_integers_and_floats(model):
    runs = [
        js.suggest(model, [1, 1], pending=pair).x for pair in [(1, 1), (1.0, 1.0), ([1], "high")]
    ]
    assert runs[0] == runs[1] == runs[2] != js.suggest(model, [1, 1]).x


@pytest.mark.parametrize("costs", [[1], [1, 50]])
def test_for_accuracy_no_run_removes_more_variance_for_its_cost(model, costs):
    fidelities = [0, 1]
    if len(costs) == 1:
        model, fidelities = model.low_fid_surr, [None]

    def gain(x, level):
        after = js.update(model, x, 0.0, fidelity=fidelities[level], retune=False)
        before, after = (np.square(js.predict_std(m, GRID)).mean() for m in (model, after))
        return (before - after) / costs[level]

    run = js.suggest(model, costs, "accuracy")
    best = max(gain(x, level) for x in np.linspace(0.013, 0.987, 25) for level in range(len(costs)))
    assert gain(run.x[0], int(run.fidelity[0])) > 0.99 * best


def test_three_levels_of_two_outputs_under_a_constraint():
    def outputs(x, level):
        return np.column_stack([x.sum(1) + 0.1 * level * x[:, 0], x.prod(1) + 0.01 * level])

    designs = js.sample([40, 20, 12], [0, 0], [1, 1])
    *cheap, top = [(x, outputs(x, level - 2)) for level, x in enumerate(designs)]
    kriging = js.KrigingStructure(theta=0.1)
    model = js.fit(
        js.VariableFidelityStructure(None, kriging, kriging), *top, low=cheap, lb=0, ub=1
    )
    run = js.suggest(model, [1, 1, 1], objective=lambda y: y[0], constraints=lambda y: 0.16 - y[1])
    assert run.fidelity.tolist() == [2]
    np.testing.assert_allclose(outputs(run.x, 0), [[0.8, 0.16]], rtol=0.005)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"costs": [1]}, "each of the 2 levels"),
        ({"costs": [20, 1]}, "cheapest first"),
        ({"costs": [0, 1]}, "positive"),
        ({"goal": "maximum"}, "'minimum', 'accuracy'"),
        ({"n": 0}, "`n`"),
        ({"goal": "accuracy", "objective": abs}, "takes no `objective`"),
        ({"avoid": [np.nan]}, "not finite"),
        ({"avoid": (0.2, 0.6)}, "give two points as a list"),
        ({"pending": ([0.5], 2)}, "Unknown `fidelity`"),
        ({"pending": ([0.5, 0.6], [0, 1, 1])}, "2 points but 3"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        js.suggest(model, **{"costs": [1, 20]} | arguments)


def test_a_model_without_error_bars_is_refused():
    with pytest.raises(TypeError, match="no error bars"):
        js.suggest(js.fit(js.LinearStructure(), X_LOW, low(X_LOW)), [1])
