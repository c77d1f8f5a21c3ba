"""Data as people really have it, for every structure at both levels.

Most cases are padded with rows of weight 0 to one shape, so a structure compiles once.
"""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    NINE,
    REGRESSIONS,
    assert_close,
    by_name,
    central_difference,
    cheap,
    expensive,
    points,
    reproduction_tolerance,
)

import jaxsurr as js

LEVELS = NINE | {
    "gaussian": js.RadialBasisStructure("gaussian"),
    "local": js.LocalStructure(patch_size=24),
}
STRUCTURES = {name: js.VariableFidelityStructure(None, s, s) for name, s in LEVELS.items()} | {
    "default": js.VariableFidelityStructure(),
    "cokriging": js.CoKrigingStructure(),
}
X_HIGH, X_LOW, QUERIES = points(12), points(40), points(26, seed=1)

every_structure = pytest.mark.parametrize("name", by_name(STRUCTURES))
every_interpolant = pytest.mark.parametrize(
    "name", by_name(n for n in STRUCTURES if n not in REGRESSIONS)
)


def padded(x, y, rows):
    spare = rows - len(x)
    x = np.pad(x, ((0, spare), (0, 0)), constant_values=np.nan)
    return x, np.pad(y, (0, spare), constant_values=np.nan), np.arange(rows) < rows - spare


def fit(name, x_high=X_HIGH, y_high=None, x_low=X_LOW, y_low=None):
    x, y, weights = padded(x_high, expensive(x_high) if y_high is None else y_high, 26)
    low = padded(x_low, cheap(x_low) if y_low is None else y_low, 56)
    return js.fit(STRUCTURES[name], x, y, weights=weights, low=low)


def ask(model, x):
    """Predictions at up to 26 points, from one compilation."""
    return np.asarray(model(np.resize(x, QUERIES.shape)))[: len(x)]


def error(model):
    return np.sqrt(np.mean((model(QUERIES) - expensive(QUERIES)) ** 2))


def assert_reproduces(name, model, x, y):
    if name not in REGRESSIONS:
        assert_close(ask(model, x), y, reproduction_tolerance(name) * max(np.ptp(y), 1))


def agreement(name):
    """A tuned model's optimiser stops at a slightly different place when rounding differs."""
    return 1e-4 if "kriging" in name else 1e-7


slopes = jax.jit(jax.vmap(jax.grad(js.predict, 1), (None, 0)))


@every_interpolant
def test_replicates_are_averaged(name):
    y_high, y_low = expensive(X_HIGH), cheap(X_LOW)
    x_high, x_low = np.vstack([X_HIGH, X_HIGH[:2]]), np.vstack([X_LOW, X_LOW[:3]])
    model = fit(
        name,
        x_high,
        np.append(y_high, [y_high[0], y_high[1] + 0.2]),
        x_low,
        np.append(y_low, y_low[:3]),
    )
    assert_reproduces(name, model, X_HIGH, y_high + 0.1 * (np.arange(12) == 1))


@every_interpolant
@pytest.mark.parametrize(
    "x_high", [X_LOW[:12], X_HIGH, X_HIGH * 2 - 0.5], ids=["nested", "apart", "outside"]
)
def test_high_fidelity_is_reproduced_wherever_it_lies(name, x_high):
    assert_reproduces(name, fit(name, x_high), x_high, expensive(x_high))


@every_interpolant
def test_samples_that_an_optimiser_left(name):
    steps = 10.0 ** -np.arange(3, 13)[:, None] * np.array([0.6, 0.8])
    x_high, x_low = np.vstack([X_HIGH, X_HIGH[0] + steps]), np.vstack([X_LOW, X_LOW[0] + steps])
    model = fit(name, x_high, x_low=x_low)
    assert_close(ask(model, x_high), expensive(x_high), 1e-6 * np.ptp(expensive(x_high)))
    # Inverse distance weighs a crowd by its numbers.
    assert error(model) < (2.5 if name == "inverse_distance" else 1.5) * error(fit(name))


@every_interpolant
def test_near_repeats_with_solver_noise(name):
    y = expensive(X_HIGH)
    model = fit(name, np.vstack([X_HIGH, X_HIGH[0] + 1e-7]), np.append(y, y[0] + 1e-3))
    assert_close(ask(model, X_HIGH[:1]), [y[0] + 5e-4], 2e-6)
    assert_close(model(QUERIES), fit(name, y_high=y + 5e-4 * (np.arange(12) == 0))(QUERIES), 1e-3)


@every_interpolant
@pytest.mark.parametrize("decimals", [4, 5, 6])
def test_runs_repeated_with_rounded_inputs(name, decimals):
    def repeated(x, function):
        """The runs, and then the same with each pair replaced by its mean."""
        both = np.vstack([x, x[:2].round(decimals)])
        y = function(both) + np.append(np.zeros(len(x)), [2e-3, -2e-3])
        return (both, y), [np.concatenate([(a[:2] + a[-2:]) / 2, a[2:-2]]) for a in (both, y)]

    (high, mean_high), (low, mean_low) = repeated(X_HIGH, expensive), repeated(X_LOW, cheap)
    if name == "cokriging":  # its cheap level learns the noise, from both runs of a pair
        mean_low = low
    model = fit(name, *high, *low)
    assert_close(ask(model, high[0]), high[1], 1.2e-3)
    if name != "inverse_distance":  # it cannot swing, and weighs a crowd by its numbers
        assert_close(model(QUERIES), fit(name, *mean_high, *mean_low)(QUERIES), 2e-3)


@every_structure
@pytest.mark.parametrize("count", [1, 2, 3])
def test_very_few_high_fidelity_samples(name, count):
    x = X_HIGH[:count]
    model = fit(name, x)
    assert_reproduces(name, model, x, expensive(x))
    assert np.abs(model(QUERIES)).max() < 4
    if count == 1 and name != "cokriging":
        assert_close(np.ptp(model(QUERIES) - model.low_fid_surr(QUERIES)), 0, 1e-9)


@every_structure
def test_one_low_fidelity_sample(name):
    model = fit(name, x_low=X_LOW[:1])
    assert_reproduces(name, model, X_HIGH, expensive(X_HIGH))
    assert error(model) < 0.5


@every_structure
@pytest.mark.parametrize("distance", [0, 1e-7, 1e-4])
def test_samples_on_or_near_a_line(name, distance):
    along = points(12, 1)
    x = np.hstack([along, 0.2 + 0.6 * along + distance * (2 * points(12, 1, seed=3) - 1)])
    model = fit(name, x)
    assert_reproduces(name, model, x, expensive(x))
    assert np.abs(model(QUERIES)).max() < 4


@every_interpolant
def test_all_high_fidelity_samples_in_one_small_cluster(name):
    x = 0.4 + 5e-4 * X_HIGH[:5]
    model = fit(name, x)
    assert_close(ask(model, x), expensive(x), 1e-6)
    assert np.abs(model(QUERIES)).max() < 10


@every_structure
def test_constant_inputs(name):
    def flatten(x):
        return np.column_stack([x[:, 0], np.where(np.arange(len(x)) % 2, 0.1 + 0.2, 0.3)])

    everywhere = fit(name, flatten(X_HIGH), x_low=flatten(X_LOW))
    assert_reproduces(name, everywhere, flatten(X_HIGH), expensive(flatten(X_HIGH)))
    assert_close(everywhere(QUERIES * [1, 1000]), everywhere(flatten(QUERIES)), 1e-9)
    high_only = fit(name, flatten(X_HIGH))
    assert_reproduces(name, high_only, flatten(X_HIGH), expensive(flatten(X_HIGH)))
    assert error(high_only) < 0.7


@every_structure
def test_constant_outputs(name):
    model = fit(name, y_high=np.full(12, 7.3), y_low=np.full(40, 5.1))
    assert_close(model(QUERIES), 7.3, 1e-9)
    assert_close(slopes(model, QUERIES), 0, 1e-7)


@every_interpolant
def test_an_exact_shift(name):
    model = fit(name, X_LOW[:12], cheap(X_LOW[:12]) + 2)
    assert_close(
        model(QUERIES) - model.low_fid_surr(QUERIES), 2, 1e-4 if "kriging" in name else 1e-7
    )
    assert np.isfinite(slopes(model, QUERIES)).all()


@every_structure
@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"), [([1e-9, 1e6], 0, 1e-8, 0), ([1, 1], 1e6, 1, 1e6)]
)
def test_extreme_units(name, x_scale, x_shift, y_scale, y_shift):
    # Values on a binary grid survive the shift exactly.
    x_high, x_low, queries = (np.round(x * 2**30) / 2**30 for x in (X_HIGH, X_LOW, QUERIES))
    y_high, y_low = (np.round(y * 2**30) / 2**30 for y in (expensive(x_high), cheap(x_low)))
    plain = fit(name, x_high, y_high, x_low, y_low)
    x_high, x_low, moved = (x * x_scale + x_shift for x in (x_high, x_low, queries))
    model = fit(name, x_high, y_high * y_scale + y_shift, x_low, y_low * y_scale + y_shift)
    tolerance = 10 * agreement(name)
    assert_close((model(moved) - y_shift) / y_scale, plain(queries), tolerance)
    assert_close(
        np.asarray(slopes(model, moved)) * x_scale / y_scale, slopes(plain, queries), 10 * tolerance
    )
    if "kriging" in name:
        assert_close(
            js.predict_std(model, moved) / y_scale, js.predict_std(plain, queries), tolerance
        )


@every_structure
@given(
    seed=st.integers(0, 999), exponents=st.tuples(*[st.floats(-6, 6)] * 3), high=st.integers(4, 14)
)
def test_invariants(name, seed, exponents, high):
    """Interpolation, and independence of row order and of units."""
    x_high, x_low = points(high, seed=seed), points(33, seed=seed)
    model = fit(name, x_high, x_low=x_low)
    assert_reproduces(name, model, x_high, expensive(x_high))

    shuffle = np.random.default_rng(seed).permutation
    x_high, x_low, (*x_scale, y_scale) = (
        shuffle(x_high),
        shuffle(x_low),
        10.0 ** np.array(exponents),
    )
    other = fit(
        name, x_high * x_scale, expensive(x_high) * y_scale, x_low * x_scale, cheap(x_low) * y_scale
    )
    assert_close(other(QUERIES * x_scale) / y_scale, model(QUERIES), 10 * agreement(name))


def test_a_network_shared_by_outputs_ignores_their_sizes():
    y = np.column_stack([expensive(X_LOW), cheap(X_LOW)])
    plain, scaled = (
        js.fit(js.NeuralStructure(), X_LOW, y * sizes)(QUERIES) for sizes in (1, [1, 1e6])
    )
    assert_close(np.divide(scaled, [1, 1e6]), plain, 1e-7)


@pytest.mark.parametrize("name", by_name(name for name in STRUCTURES if name != "neural"))
def test_outputs_are_fitted_separately_and_a_weight_of_zero_is_removal(name):
    def outputs(function, x):
        return np.column_stack([function(x), 1e6 * function(x[:, ::-1]) ** 2])

    y_high, y_low = outputs(expensive, X_HIGH), outputs(cheap, X_LOW)
    both = js.fit(STRUCTURES[name], X_HIGH, y_high, low=(X_LOW, y_low))(QUERIES[:2])
    for column, size in enumerate([1, 1e6]):
        alone = ask(fit(name, y_high=y_high[:, column], y_low=y_low[:, column]), QUERIES[:2])
        assert_close(both[:, column] / size, alone / size, agreement(name))


@every_structure
def test_bad_and_missing_queries(name):
    model, queries = fit(name), QUERIES.copy()
    queries[3, 1], queries[5, 0] = np.nan, np.inf
    expected = np.where(np.isin(np.arange(26), [3, 5]), np.nan, model(QUERIES))
    np.testing.assert_array_equal(model(queries), expected)
    assert model(np.empty((0, 2))).shape == (0,)
    assert np.array_equal(js.update(model, [], [])(QUERIES), model(QUERIES))


@pytest.mark.parametrize("name", by_name(["default", "wendland"]))
@given(seed=st.integers(0, 999), fidelity=st.sampled_from(["low", "high"]), reach=st.floats(1, 20))
def test_update_equals_fit_outside_the_range_too(name, seed, fidelity, reach):
    new = reach * points(3, seed=seed)
    model = js.reserve(
        js.fit(STRUCTURES[name], X_HIGH, expensive(X_HIGH), low=(X_LOW, cheap(X_LOW))), 16, 14
    )
    if fidelity == "high":
        updated, fresh = (
            js.update(model, new, expensive(new), fidelity="high"),
            fit(name, np.vstack([X_HIGH, new])),
        )
        assert_reproduces(name, updated, new, expensive(new))
    else:
        updated, fresh = js.update(model, new, cheap(new)), fit(name, x_low=np.vstack([X_LOW, new]))
    assert_close(updated(QUERIES), fresh(QUERIES), 1e-6)
    assert np.array_equal(updated.ub, np.vstack([X_HIGH, X_LOW, new]).max(0))


@pytest.mark.parametrize("structure", [js.LinearStructure(), js.RadialBasisStructure("cubic")])
def test_two_samples_in_five_inputs_give_the_least_norm_plane(structure):
    x_low, x_high, y_high, queries = points(30, 5), points(2, 5), np.array([1.0, 3.0]), points(4, 5)
    pair = js.VariableFidelityStructure(high_fid_structure=structure)

    def predict(x_high):
        return js.fit(pair, x_high, y_high, low=(x_low, np.zeros(30)))(queries)

    ranges = np.ptp(np.vstack([x_low, x_high]), axis=0)
    slope = np.linalg.pinv((x_high - x_high.mean(0)) / ranges, 1e-9) @ (y_high - 2)
    assert_close(predict(x_high), 2 + (queries - x_high.mean(0)) / ranges @ slope, 1e-10)
    along = points(2, 5, seed=1)
    assert_close(
        jax.jit(lambda x: jax.jvp(predict, (x,), (along,))[1])(x_high),
        central_difference(predict, x_high, along),
        1e-6,
    )


@pytest.mark.parametrize(
    "structure",
    [
        *map(js.RadialBasisStructure, ["linear", "quintic", "thin_plate", "gaussian"]),
        js.LobachevskyStructure(),
        js.WendlandStructure(),
    ],
    ids=repr,
)
def test_error_falls_from_50_to_2000_samples(structure):
    x = points(2000)
    few, many = (js.fit(structure, x[:n], expensive(x[:n])) for n in (50, 2000))
    assert error(many) < error(few)


@pytest.mark.parametrize("function", ["gaussian", "multiquadric"])
def test_default_width_of_a_flat_kernel_copes_with_kinks(function):
    x_high, x_low = points(60, 1), points(25, 1)
    structure = js.VariableFidelityStructure(high_fid_structure=js.RadialBasisStructure(function))
    model = js.fit(structure, x_high, expensive(x_high), low=(x_low, cheap(x_low)))
    assert_close(model(x_high), expensive(x_high), 1e-8 * np.ptp(expensive(x_high)))
