"""What co-kriging learns, and whether its error bars are what they claim to be.

The cases are padded with rows of weight 0 to a few shapes, since each takes seconds to compile.
"""

import functools

import equinox as eqx
import jax
import numpy as np
import pytest
from support import assert_close, central_difference, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("cokriging")

X_HIGH, X_LOW, QUERIES = points(14), points(50), points(200)


def padded(x, y, rows):
    spare = rows - len(x)
    return np.pad(x, ((0, spare), (0, 0))), np.pad(y, (0, spare)), 1.0 * (np.arange(rows) < len(x))


def fit(high, low=cheap, x_high=X_HIGH, x_low=X_LOW):
    # The shapes of the hard inputs, which have already been compiled.
    x, y, weights = padded(x_high, high(x_high), 26)
    return js.fit(js.CoKrigingStructure(), x, y, weights=weights, low=padded(x_low, low(x_low), 56))


def ask(verb, model, x):
    return np.asarray(verb(model, np.resize(x, QUERIES.shape)))[: len(x)]


def error(model, truth):
    return np.sqrt(np.mean((model(QUERIES) - truth(QUERIES)) ** 2)) / truth(QUERIES).std()


def coverage(model, truth):
    miss = np.abs(model(QUERIES) - truth(QUERIES))
    return np.mean(miss <= 1.96 * js.predict_std(model, QUERIES))


def wavy(x):
    """Fourteen samples alone leave an error of more than half its deviation."""
    return np.sin(9 * x[..., 0]) + np.cos(8 * x[..., 1])


def bumpy(x):
    """Neither level resolves it, so no covariance is lost in rounding."""
    return expensive(x) + 0.3 * np.sin(17 * x[..., 0] * x[..., 1])


@functools.cache
def uncertain():
    return fit(lambda x: bumpy(x) + np.sin(5 * x[..., 1]) / 2, bumpy, x_low=X_LOW[:25])


@pytest.mark.parametrize(
    ("high", "most"),
    [
        pytest.param(lambda x: 3 - 2 * wavy(x) + x[..., 0], 0.01, id="scale and shift"),
        pytest.param(lambda x: wavy(x) / 1e4, 0.01, id="other units"),
        pytest.param(lambda x: (1 + 2 * x[..., 1]) * wavy(x), 0.02, id="varying scale"),
        pytest.param(lambda x: np.exp(wavy(x) / 2), 0.05, id="nonlinear"),
        pytest.param(lambda x: wavy(x + np.array([0.02, -0.015])), 0.05, id="displaced"),
        pytest.param(lambda x: x[..., 0] ** 2 + x[..., 1], 0.02, id="unrelated"),
    ],
)
def test_it_learns_the_relation(high, most):
    model = fit(high, wavy)
    assert error(model, high) < most
    assert coverage(model, high) > 0.8
    assert_close(ask(js.predict, model, X_HIGH), high(X_HIGH), 1e-6 * np.ptp(high(X_HIGH)))
    assert_close(ask(js.predict_std, model, X_HIGH), 0, 1e-4 * np.ptp(high(X_HIGH)))


def test_it_learns_the_cheap_noise():
    noise = 0.1 * np.random.default_rng(0).normal(size=50)
    model = fit(expensive, lambda x: cheap(x) + noise)
    assert 0.07 < np.sqrt(model.state.surrogate.cheaper.noise_variance()[0]) < 0.13
    smoothed = js.predict(model, X_LOW, fidelity=0) - cheap(X_LOW)
    assert smoothed.std() < 0.7 * noise.std()
    assert_close(ask(js.predict, model, X_HIGH), expensive(X_HIGH), 1e-6)


def test_forresters_textbook_design():
    """Four samples fix a scale and a linear trend, with one to spare."""

    def high(x):
        return (6 * x[..., 0] - 2) ** 2 * np.sin(12 * x[..., 0] - 4)

    x_high, x_low = np.outer([0, 0.4, 0.6, 1], [1, 0]), np.outer(np.linspace(0, 1, 21), [1, 0])
    model = fit(high, lambda x: high(x) / 2 + 10 * x[..., 0] - 10, x_high, x_low)
    assert error(model, high) < 0.05


def test_a_cheap_level_of_many_magnitudes():
    def steep(x):
        return np.exp(4 * expensive(x))

    # The values span four orders of magnitude, and the small ones are right in proportion too.
    ratios = fit(lambda x: 2 * steep(x), steep)(QUERIES) / (2 * steep(QUERIES))
    assert np.median(np.abs(ratios - 1)) < 0.02


def test_levels_whose_ratio_spans_magnitudes():
    def high(x):
        return np.exp(3 * expensive(x) + 2 * x[..., 1] - x[..., 0])

    model = fit(high, lambda x: np.exp(2.5 * expensive(x)))
    assert np.median(np.abs(model(QUERIES) / high(QUERIES) - 1)) < 0.05


@pytest.mark.parametrize("values", [[4], [1e10], [-6, 20, 9]], ids=str)
def test_bad_cheap_runs_are_left_out(values):
    def spoilt(x):
        return np.concatenate([cheap(x[: -len(values)]), values])

    without = fit(expensive, x_low=X_LOW[: -len(values)])
    model = fit(expensive, spoilt)
    assert_close(model(QUERIES), without(QUERIES), 2e-3)
    assert f"outliers = '{', '.join(map(str, range(50 - len(values), 50)))}'" in repr(model)


def test_a_step_in_the_cheap_level_is_not_taken_for_bad_runs():
    def stepped(x):
        return cheap(x) + 2 * (x[..., 0] > 0.7)

    assert_close(ask(js.predict, fit(stepped, stepped).low_fid_surr, X_LOW), stepped(X_LOW), 0.5)


def test_detail_too_fine_to_resolve_carries_over():
    def rough(x):
        return expensive(x) + 0.1 * np.sin(977 * x[..., 0] + 541 * x[..., 1] ** 2)

    model = fit(lambda x: 2 * rough(x), rough, X_LOW[:14])
    assert (ask(js.predict, model, X_LOW) - 2 * rough(X_LOW)).std() < 0.03
    assert coverage(model, lambda x: 2 * rough(x)) > 0.85


def test_a_truth_simpler_than_the_cheap_level():
    def high(x):
        return x[..., 0] + 2 * x[..., 1] + 0.1 * x[..., 0] * x[..., 1]

    def low(x):
        return 0.8 * high(x) + 0.25 * np.sin(5 * x[..., 0] + 3 * x[..., 1])

    designs = [points(6, seed=seed) for seed in range(3)]
    alone = [error(js.fit(js.KrigingStructure(), x, high(x)), high) for x in designs]
    assert np.median(np.divide([error(fit(high, low, x), high) for x in designs], alone)) < 1.1


def bowl(x):
    return 4 * (x[..., 0] - 0.5) ** 2 + 4 * (x[..., 1] - 0.45) ** 2


STEPS = np.linspace(0, 1, 7)
GRID = np.stack(np.meshgrid(STEPS, STEPS), -1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("x_high", "discrepancy"),
    [
        pytest.param(GRID[[0, 6, 42, 48]], lambda x: 0.2 * x[..., 0], id="factorial"),
        pytest.param(GRID[21:28], lambda x: 0.3 * x[..., 1], id="line"),
        pytest.param(GRID[::8], lambda x: 0.3 * (x[..., 1] - x[..., 0]), id="diagonal"),
        pytest.param(
            GRID[(GRID == 0.5).any(1)],
            lambda x: 0.5 * (x[..., 0] - 0.5) * (x[..., 1] - 0.5),
            id="one factor at a time",
        ),
    ],
)
def test_bands_cover_what_the_design_cannot_see(x_high, discrepancy):
    model = fit(bowl, lambda x: 0.85 * bowl(x) + discrepancy(x), x_high, GRID)
    assert coverage(model, bowl) > 0.8
    assert error(model, bowl) < 0.6


def test_runs_that_close_in_on_a_corner():
    crowd = 1 - 10.0 ** -np.arange(1, 13)[:, None] * np.array([[1, 0.7]])
    x_high = np.vstack([X_HIGH[:8], crowd])
    model = fit(expensive, x_high=x_high, x_low=np.vstack([X_LOW[:40], crowd]))
    assert_close(ask(js.predict, model, x_high), expensive(x_high), 1e-5)


def test_many_expensive_runs_beat_kriging_whatever_the_key():
    def high(x):
        return wavy(x) + 0.3 * np.sin(14 * x[..., 1] ** 2)

    x, low = points(70), (X_LOW[:48], np.sin(9 * X_LOW[:48, 0]) + X_LOW[:48, 1])
    errors = [
        error(js.fit(js.CoKrigingStructure(), x, high(x), low=low, key=key), high)
        for key in jax.random.split(jax.random.key(0))
    ]
    assert max(errors) < error(js.fit(js.KrigingStructure(), x, high(x)), high)


def test_the_fit_follows_its_data_smoothly():
    """Chains that jumped, or stepped chaotically, would have other slopes over longer steps."""

    def slopes(x, step):
        above, below = (
            fit(lambda x, change=change: expensive(x) + change * np.cos(40 * x[:, 0]), x_high=x)
            for change in (step, -step)
        )
        return (above(QUERIES) - below(QUERIES)) / (2 * step)

    mismatches = []
    for x in (points(10, seed=seed) for seed in range(3)):
        short, long = slopes(x, 2e-5), slopes(x, 2e-4)
        mismatches.append(np.linalg.norm(long - short) / np.linalg.norm(short))
    assert np.median(mismatches) < 0.02


def test_validation_of_a_nested_design_estimates_the_error_at_new_points():
    def high(x):
        return 2 * bumpy(x) + x[..., 0]

    ratios = []
    for x in (points(25, seed=seed) for seed in range(5)):
        model = fit(high, bumpy, x[:14], x)
        ratios.append(error(model, high) * high(QUERIES).std() / js.cross_validate(model).rmse)
    assert 0.6 < np.median(ratios) < 1.6


@pytest.mark.parametrize("count", [1, 2, 3])
def test_few_samples_give_wide_bands(count):
    model = fit(expensive, x_high=X_HIGH[:count])
    assert coverage(model, expensive) > 0.9
    assert 0.2 < np.median(js.predict_std(model, QUERIES)) / expensive(QUERIES).std() < 5


def test_rounding_in_a_very_accurate_cheap_level_does_no_harm():
    x_high, x_low = points(26) * [1, 0], points(56) * [1, 0]
    model = fit(expensive, x_high=x_high, x_low=x_low)
    assert_close(ask(js.predict, model, x_low), expensive(x_low), 1e-5)


def test_joint_covariance_of_the_levels():
    model, x = uncertain(), np.vstack([QUERIES[:12], X_HIGH[:2]])

    @jax.jit
    def blocks(top):
        both = top.cross_covariance(x, x, 0)[0]
        return [[top.covariance(x, x)[0], both], [both.T, top.cheaper.covariance(x, x)[0]]]

    joint = np.block(blocks(model.state.surrogate))
    assert_close(joint, joint.T, 1e-10)
    assert np.linalg.eigvalsh(joint).min() > -1e-10
    assert_close(np.diag(joint)[:14], ask(js.predict_std, model, x) ** 2, 1e-10)
    assert_close(joint[12:14], 0, 1e-8)

    # If high = 1 - 2 low, then the covariance of the two is minus half the variance of the first.
    mirrored = fit(lambda x: 1 - 2 * bumpy(x), bumpy, X_LOW[:14], X_LOW[:25])
    (high, both), _ = blocks(mirrored.state.surrogate)
    assert_close(both, -high / 2, 0.05 * high.max())


def test_leave_one_out_equals_refits():
    """For one member, since among several a row also loses its say in their weights."""
    state = uncertain().state
    alone = np.eye(32)[None, state.surrogate.members.prior.weights.argmax()]
    state = eqx.tree_at(lambda s: s.surrogate.members.prior.weights, state, alone)
    closed_form = jax.jit(lambda s: s.structure.leave_one_out(s.surrogate, s.levels))
    residuals, variances = closed_form(state)

    @jax.jit
    def without(state, row):
        cheap, samples = state.levels
        fewer = samples.replace(weights=samples.weights.at[row].set(0))
        surrogate = state.structure.refit(state.surrogate, (cheap, fewer), state.key)
        point = samples.x[row]
        return samples.y[row] - surrogate.evaluate(point), surrogate.variance(point)

    for row in range(14):
        residual, variance = without(state, row)
        assert abs(residual[0]) > 1e-4
        assert_close(residuals[row], residual, 1e-7)
        assert_close(variances[row], variance, 1e-7)


def test_the_deviation_has_a_gradient():
    deviation = functools.partial(js.predict_std, uncertain())
    slopes = jax.jit(jax.grad(lambda x: deviation(x).sum()))(np.vstack([X_HIGH, QUERIES[14:]]))
    assert np.isfinite(slopes).all()
    expected = central_difference(deviation, QUERIES, np.array([1.0, 0.0]))
    assert_close(slopes[14:, 0], expected[14:], 1e-5)


def test_a_large_batch_collapses_the_mean_to_the_same_values():
    model, queries, along = uncertain(), points(3001), np.array([0.6, -0.8])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model)))(queries)
    some = queries[:3000:15]
    in_full = jax.jit(lambda surrogate: surrogate.moments(some)[0][:, 0])(model.state.surrogate)
    assert_close(values[:3000:15], in_full, 1e-9)
    assert_close(slopes[:3000:15] @ along, central_difference(model, some, along), 1e-5)


def test_an_update_must_name_its_level():
    with pytest.raises(ValueError, match=r"guesses no level.*fidelity='high'"):
        js.update(uncertain(), QUERIES[0], 1.0)


def test_three_levels_two_outputs_and_noise_by_level():
    def outputs(values):
        return np.column_stack([values, 1e6 * values])

    def middle(x):
        return wavy(x) + x[..., 0] ** 2

    def high(x):
        return 2 * middle(x) + 1

    rng, x_middle, x_high = np.random.default_rng(1), points(40), X_HIGH[:6]
    noisy_middle = middle(x_middle) + 0.02 * rng.normal(size=40)
    y_high = high(x_high) + 0.01 * rng.normal(size=6)
    structure = js.CoKrigingStructure(noise=[0, "fit", [1e-4, 1e8]])
    low = [(X_LOW, outputs(wavy(X_LOW))), (x_middle, outputs(noisy_middle))]
    model = js.fit(structure, x_high, outputs(y_high), low=low)

    predictions = model(QUERIES)
    assert_close(predictions[:, 1] / 1e6, predictions[:, 0], 1e-4)
    assert np.sqrt(np.mean((predictions[:, 0] - high(QUERIES)) ** 2)) < 0.06
    assert_close(js.predict(model, X_LOW, fidelity=0)[:, 0], wavy(X_LOW), 4e-6)
    top = model.state.surrogate
    assert np.allclose(top.noise_variance(), [1e-4, 1e8])
    assert 0.01 < np.sqrt(top.cheaper.noise_variance()[0]) < 0.04


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {}, "guesses no split"),
        ({"noise": [0, 0, 0]}, {"low": (X_LOW, cheap(X_LOW))}, "each of the 2 levels"),
        ({"noise": ["fit", [1, 2]]}, {"low": (X_LOW, cheap(X_LOW))}, "each of the 1 outputs"),
        ({"noise": ["learn", 0]}, {}, "Unknown `noise`"),
        ({"num_high_fidel": 3, "noise": ["fit"]}, {}, "each of the 2 levels"),
        ({}, {"low": (np.zeros((20_001, 2)), np.zeros(20_001))}, "limit is 20,000"),
        ({"noise": -1}, {}, "0 or more"),
        ({"num_high_fidel": 14}, {}, "at least one sample"),
    ],
)
def test_wrong_settings_name_their_cause(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        js.fit(js.CoKrigingStructure(**settings), X_HIGH, expensive(X_HIGH), **arguments)
