"""`suggest`, against brute force through `predict`, `predict_std` and `update`."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

import jaxsurr as js
from jaxsurr._search.acquisition import Improvement
from jaxsurr._search.problem import Moments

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


def improvement_on(best):
    return Improvement(np.array([[-np.inf]]), np.array([[best]]), np.ones(1))


@pytest.mark.parametrize("z", [3, 0, -4.9, -5.1, -12, -300])
def test_log_improvement_matches_quadrature_far_into_the_tail(z):
    integral, _ = quad(lambda t: t * np.exp(z * t - t**2 / 2), 0, 50 / max(1, -z))
    actual = improvement_on(0.0).log_value([np.array([-2.0 * z])], [np.array([4.0])])
    np.testing.assert_allclose(actual, np.log(2 * integral) + norm.logpdf(z), atol=2e-4)


def test_a_cheap_run_is_correlated_through_the_criteria_that_sway_the_value():
    """An objective and a constraint, of which the run removes 36% and 81% of the variance."""
    mean = np.array([[0.0, -50], [-5e3, 0]])  # the one is sure to hold, and then to improve
    beliefs = Moments(mean, np.full((2, 2), 4.0), np.stack([np.eye(2)] * 2))
    improvement = improvement_on(0.5)._replace(spreads=np.ones(2))
    correlations = improvement.correlation(beliefs, np.array([[1.2, -1.8]] * 2))
    np.testing.assert_allclose(correlations, [0.6, 0.9], rtol=1e-4)


def test_at_equal_cost_it_runs_the_top_level_where_expected_improvement_peaks(model):
    run = js.suggest(model, [1, 1])
    deviation = np.maximum(js.predict_std(model, GRID) / 2, 1e-9)
    worth = expected_improvement(np.asarray(model(GRID)), deviation, high(X_HIGH).min())
    assert run.fidelity.tolist() == [1]
    np.testing.assert_allclose(run.x, [GRID[worth.argmax()]], atol=1e-3)


def test_doubt_counts_for_less_on_a_face_of_the_box():
    x = js.sample(5, [0.3] * 2, [0.7] * 2)
    model = js.fit(js.KrigingStructure(theta=2.0), x, np.sin(x @ [9, 7]), lb=[0] * 2, ub=[1] * 2)
    grid = np.stack(np.meshgrid(GRID[::20], GRID[::20]), -1).reshape(-1, 2)
    mean, deviation = np.asarray(model(grid)), np.maximum(js.predict_std(model, grid) / 2, 1e-9)
    faces = np.exp(-np.minimum(grid, 1 - grid) / 0.1).sum(1)
    plain, inward = (
        grid[expected_improvement(mean, each, model.y.min()).argmax()]
        for each in (deviation, deviation / 2**faces)
    )
    assert plain.max() > inward.max() + 0.05
    np.testing.assert_allclose(js.suggest(model, [1]).x, [inward], atol=0.01)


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


def test_a_batch_holds_no_near_copies():
    batch = js.suggest(two_levels(np.linspace(0, 1, 25)), [1, 1], n=6)
    assert np.diff(np.sort(batch.x[batch.fidelity == 1])).min() > 0.02


def test_a_run_outside_the_space_is_no_value_to_beat(model):
    x = np.array([0.757, 0.3])
    model = js.update(model, x, high(x), fidelity=1)
    run = js.suggest(model, [1, 1], space=js.Space({"x": (0, 0.4)}))
    grid, deviation = GRID[:801], np.maximum(js.predict_std(model, GRID[:801]), 1e-9)
    worth = expected_improvement(np.asarray(model(grid)), deviation, high(0.3))
    np.testing.assert_allclose(run.x["x"], [grid[worth.argmax()]], atol=1e-3)


def test_a_penalty_counts_as_a_failure(model):
    penalised = js.update(model, [0.85, 0.9], [1e6, 1e6], fidelity=1)
    run, expected = js.suggest(penalised, [1, 1]), js.suggest(model, [1, 1], avoid=[0.85, 0.9])
    np.testing.assert_allclose(run.x, expected.x, atol=0.02)
