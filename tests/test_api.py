"""Shapes, levels, containers and storage."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.interpolate import RBFInterpolator
from support import Smoother, SmootherStructure, assert_close, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("api")

DEFAULT = js.VariableFidelityStructure()
X_HIGH, X_LOW, QUERIES = points(8), points(20), points(5)
Y_HIGH, Y_LOW = expensive(X_HIGH), cheap(X_LOW)


@pytest.fixture(scope="module")
def model():
    return js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW, Y_LOW))


def test_attributes(model):
    assert isinstance(model, js.VariableFidelitySurrogate)
    x = np.vstack([X_HIGH, X_LOW])
    assert np.array_equal(model.x, x) and np.array_equal(model.y, np.append(Y_HIGH, Y_LOW))
    assert np.array_equal(model.lb, x.min(0)) and np.array_equal(model.ub, x.max(0))
    assert model.num_high_fidel == 8
    assert model.eps_structure == js.RadialBasisStructure("cubic")
    assert_close(
        js.predict(model.low_fid_surr, QUERIES) + js.predict(model.eps_surr, QUERIES),
        model(QUERIES),
        1e-14,
    )
    assert_close(model.eps_surr.y, Y_HIGH - model.low_fid_surr(X_HIGH), 1e-14)
    assert js.VariableFidelityStructure() == DEFAULT
    assert hash(js.VariableFidelityStructure()) == hash(DEFAULT)


def test_positional_split(model):
    assert np.array_equal(
        js.fit(js.VariableFidelityStructure(8), model.x, model.y)(QUERIES), model(QUERIES)
    )
    assert js.fit(DEFAULT, model.x[:7], model.y[:7]).num_high_fidel == 3


def test_given_bounds_change_no_prediction_and_survive_updates(model):
    bounded = js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW, Y_LOW), lb=0.25, ub=[0.5, 9])
    assert_close(bounded(QUERIES), model(QUERIES), 1e-14)
    updated = js.update(bounded, [-3, 20], 1)
    assert updated.lb.tolist() == [0.25, 0.25] and updated.ub.tolist() == [0.5, 9]


@pytest.mark.parametrize(
    ("point", "output", "query", "result"),
    [
        ((), (), (), ()),
        ((), (), (4, 1), (4, 1)),
        ((), (3,), (4,), (4, 3)),
        ((1,), (1,), (4, 1), (4, 1)),
        ((3,), (), (3,), ()),
        ((3,), (3,), (2, 4, 3), (2, 4, 3)),
    ],
)
def test_shapes(point, output, query, result):
    x, y = points(9, 3)[:, : np.prod(point, dtype=int)].reshape(9, *point), np.ones((9, *output))
    model = js.update(js.fit(js.InverseDistanceStructure(), x[:8], y[:8]), x[8], y[8])
    assert model(np.zeros(query)).shape == result
    assert (model.x.shape, model.y.shape, model.lb.shape) == (x.shape, y.shape, point)


def test_three_levels():
    x_mid = points(13)
    levels = [(X_LOW, Y_LOW), (x_mid, cheap(x_mid) + x_mid[:, 0] ** 2), (X_HIGH, Y_HIGH)]
    linear, cubic = js.RadialBasisStructure("linear", 1), js.RadialBasisStructure("cubic", 1)
    model = js.fit(js.VariableFidelityStructure(None, linear, cubic), *levels[2], low=levels[:2])

    parts = []
    for fidelity, (x, y) in enumerate(levels):
        parts.append(
            RBFInterpolator(x, y - sum(p(x) for p in parts), kernel="cubic" if parts else "linear")
        )
        assert_close(
            js.predict(model, QUERIES, fidelity=fidelity), sum(p(QUERIES) for p in parts), 1e-10
        )
    assert np.array_equal(
        js.predict(model, QUERIES, fidelity="low"), model.low_fid_surr.low_fid_surr(QUERIES)
    )

    nested = js.VariableFidelityStructure(8, js.VariableFidelityStructure(13, linear, cubic), cubic)
    assert np.array_equal(js.fit(nested, model.x, model.y)(QUERIES), model(QUERIES))
    updated = js.update(model, QUERIES[0], 5.0, fidelity=1)
    assert js.predict(updated, QUERIES[0], fidelity=1) == pytest.approx(5)
    assert_close(updated(X_HIGH), Y_HIGH, 1e-10)
    assert updated.y[8 + 13] == 5


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda a: tuple(map(tuple, a)) if a.ndim == 2 else tuple(a),
        lambda a: a.astype(int),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(object),
        lambda a: a.astype(">f8"),
        lambda a: jnp.asarray(a, jnp.float32),
        lambda a: pd.DataFrame(a).convert_dtypes() if a.ndim == 2 else pd.Series(a, name="y"),
        lambda a: pl.DataFrame(a) if a.ndim == 2 else pl.Series("y", a),
    ],
)
def test_containers(convert):
    arrays = [
        np.round(1000 * a)
        for a in (X_HIGH, Y_HIGH, X_LOW, Y_LOW, QUERIES, points(3), np.arange(3.0))
    ]

    def run(x_high, y_high, x_low, y_low, queries, x_new, y_new):
        return js.update(js.fit(DEFAULT, x_high, y_high, low=(x_low, y_low)), x_new, y_new)(queries)

    result = run(*map(convert, arrays))
    assert result.dtype == np.float64
    assert np.array_equal(result, run(*arrays))


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    def frame(values, names, order=(0, 1)):
        return library.DataFrame({names[i]: values[:, i] for i in order})

    def outputs(y):
        return np.column_stack([y, y**2])

    inputs, results, new = ["mach", "alpha"], ["lift", "drag"], points(2)
    low = frame(X_LOW, inputs, (1, 0)), frame(outputs(Y_LOW), results, (1, 0))
    model = js.fit(DEFAULT, frame(X_HIGH, inputs), frame(outputs(Y_HIGH), results), low=low)
    model = js.update(
        model, frame(new, inputs, (1, 0)), frame(outputs(cheap(new)), results, (1, 0))
    )
    plain = js.fit(DEFAULT, X_HIGH, outputs(Y_HIGH), low=(X_LOW, outputs(Y_LOW)))
    expected = js.update(plain, new, outputs(cheap(new)))(QUERIES)
    assert np.array_equal(model(frame(QUERIES, inputs, (1, 0))), expected)
    assert_close(model(pd.Series(QUERIES[0, ::-1], inputs[::-1])), expected[0], 1e-13)
    assert (model.input_names, model.output_names) == (("mach", "alpha"), ("lift", "drag"))
    with pytest.raises(ValueError, match="lacks the column 'alpha'"):
        model(frame(QUERIES, ["mach", "beta"]))


def test_a_loop_of_updates_seldom_compiles(traces):
    x = points(220, 3)
    model, rounds = js.fit(DEFAULT, x[:5] / 2, expensive(x[:5]), low=(x[:20], cheap(x[:20]))), 0
    for point in x[20:]:
        traces.clear()
        model = js.update(model, point, cheap(point))
        model(point)
        rounds += bool(traces)
    assert rounds <= 6
    assert np.array_equal(model.x[5:], x)


def test_reserve_makes_a_scan_carry_and_an_overflow_fails(model):
    def add(model, point):
        model = js.update(model, point, point.sum(), fidelity="high")
        return model, model(point)

    final, predictions = jax.lax.scan(add, js.reserve(model, high=4), QUERIES)
    assert_close(predictions[:4], QUERIES[:4].sum(1), 1e-10)
    assert np.isnan(predictions[4])
    for verb in js.check, lambda model: js.update(model, QUERIES[0], 0):
        with pytest.raises(ValueError, match="overflowed their storage: 13 rows in room for 12"):
            verb(final)

    grown = js.update(js.reserve(model, high=4), QUERIES, QUERIES.sum(1), fidelity="high")
    assert grown.num_high_fidel == 13
    assert_close(grown(QUERIES), QUERIES.sum(1), 1e-10)


def test_update_without_retuning_keeps_the_scales(model):
    far = np.array([5.0, 0.5])
    kept = js.update(model, far, 1.0, retune=False)
    ranges, x_low = np.ptp(model.x, axis=0), np.vstack([X_LOW, far])
    expected = RBFInterpolator(x_low / ranges, np.append(Y_LOW, 1), kernel="linear")(
        QUERIES / np.asarray(ranges)
    )
    assert_close(kept.low_fid_surr(QUERIES), expected, 1e-10)
    assert kept.ub[0] == 5


def test_vmap_over_data_sets_of_unequal_size():
    weights = np.arange(20) < np.array([[9], [20]])
    stack = jax.jit(jax.vmap(lambda w: js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW, Y_LOW, w))))(
        weights
    )
    short = js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW[:9], Y_LOW[:9]))
    assert_close(jax.vmap(js.predict, (0, None))(stack, QUERIES)[0], short(QUERIES), 1e-12)
    assert stack.x.shape == (2, 28, 2)
    assert np.array_equal(stack.lb[0], short.lb)
    assert "a stack of shape (2,)" in repr(stack)


def test_printing_shows_hyperparameters_in_the_users_units():
    x = pd.DataFrame({"span": [0.0, 20.0, 5.0], "chord": [1.0, 1.5, 3.0]})
    model = js.fit(
        js.VariableFidelityStructure(1, js.WendlandStructure([0.25, 2])),
        x,
        pd.Series([1, 2, 3], name="lift"),
    )
    assert repr(model).splitlines() == [
        "VariableFidelitySurrogate: 2 inputs (span, chord) -> 1 output (lift)",
        "  high-fidelity: 1 sample, corrected by "
        "RadialBasisStructure(radial_function='cubic', degree=1, regularization=0)",
        "    scale_factor = [20, 2]",
        "  low-fidelity: 2 samples, "
        "WendlandStructure(eps=[0.25, 2], degree=0, maxiters=300, tol=1e-10)",
        "    eps = [0.25, 2]",
    ]


def test_without_retuning_an_input_may_begin_to_vary():
    model = js.fit(js.RadialBasisStructure("cubic"), [[0, 0], [1, 0]], [0, 1])
    assert_close(js.update(model, [0, 1], 5, retune=False)([[0, 0], [0, 1]]), [0, 5], 1e-10)
    traced = jax.jit(lambda model: js.update(model, [0, 1], 5, retune=False))(model)
    with pytest.raises(ValueError, match="constant now varies"):
        js.check(traced)


def test_one_bound_never_inverts_the_domain():
    assert js.fit(js.LinearStructure(), [0, 1], [0, 1], lb=2).ub == 2


def test_a_list_of_plain_tuples_is_one_level():
    model = js.fit(DEFAULT, [0.5], [9], low=[(0, 1, 2), (3, 4, 5)])
    assert_close(model.low_fid_surr([0, 1, 2]), [3, 4, 5], 1e-12)


def test_a_model_can_be_jitted(model):
    assert np.array_equal(jax.jit(model)(QUERIES), model(QUERIES))


def test_equal_models_hash_alike(model):
    twin = js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW, Y_LOW))
    other = js.fit(DEFAULT, X_HIGH, Y_HIGH, low=(X_LOW, -Y_LOW))
    assert len({model, twin, other}) == 2
    each = jax.jit(lambda x: [jax.jit(one)(x) for one in (model, twin, other)])(QUERIES)
    assert_close(np.array(each), np.array([model(QUERIES), model(QUERIES), other(QUERIES)]), 1e-13)


def aligned(values):
    """A copy that JAX would use in place, as it does any array on a 64-byte boundary."""
    room = np.empty(values.size + 8)
    array = room[-room.ctypes.data % 64 // 8 :][: values.size].reshape(values.shape)
    array[...] = values
    return array


def test_a_query_buffer_can_be_refilled_at_once():
    x, buffer, answers = points(300), aligned(np.zeros((20_000, 2))), []
    model = js.fit(js.RadialBasisStructure("cubic"), x, x[:, 0])
    for value in 0.1, 0.2, 0.3, 0.4:
        buffer[:, 0] = value
        answers.append(model(buffer))
    assert_close(np.array(answers)[:, -1], [0.1, 0.2, 0.3, 0.4], 1e-8)


def test_samples_and_settings_are_copied():
    x, scales = aligned(X_LOW), aligned(np.ones(2))
    structure = js.RadialBasisStructure(scale_factor=scales)
    stack = jax.vmap(lambda y: js.fit(structure, x, y, ub=scales))(np.stack([Y_LOW, Y_LOW]))
    x[:], scales[:] = 7, 7
    assert np.array_equal(stack.x[0], X_LOW) and np.array_equal(stack.ub[0], [1, 1])
    assert structure.scale_factor.tolist() == [1, 1]


def test_a_float64_model_is_never_rounded(model, tmp_path):
    verbs = [
        lambda: model(QUERIES),
        lambda: jax.jit(lambda model: model(QUERIES))(model),
        lambda: js.update(model, QUERIES[0], 0),
        lambda: js.cross_validate(model),
        lambda: js.find_minimum(model),
        lambda: js.save(tmp_path / "model", model),
    ]
    for verb in verbs:
        with jax.enable_x64(False), pytest.raises(ValueError, match="fitted in float64"):
            verb()


@pytest.mark.parametrize("implementation", ["philox2x32", "threefry4x32", "rbg"])
def test_keys_of_any_length(implementation):
    one, again, two = (
        js.sample(4, 0, 1, key=jax.random.key(s, impl=implementation)) for s in (1, 1, 2)
    )
    assert np.array_equal(one, again) and not np.allclose(one, two)


def test_spare_rows_do_not_pass_a_limit():
    def update(rows):
        x = jnp.zeros(rows)
        model = js.fit(js.CoKrigingStructure(), x, x, low=(x[:5], x[:5]))
        return js.update(model, 0.0, 0.0, fidelity="high")

    assert jax.eval_shape(lambda: update(3700)).num_high_fidel == 3701


def test_error_bars_need_every_method_that_they_use():
    class Doubtful(Smoother):
        has_error_bars = True

        def variance(self, point):
            return jnp.ones(1)

    class DoubtfulStructure(SmootherStructure):
        def fit(self, samples, key):
            return Doubtful(samples, self.bandwidth)

    alone, kriging = js.fit(DoubtfulStructure(), X_LOW, Y_LOW), js.KrigingStructure(theta=9)
    assert js.predict_std(alone, QUERIES[0]) == 1 and js.cross_validate(alone).coverage is None
    with pytest.raises(TypeError, match="must define `covariance`"):
        js.draw(alone, QUERIES, jax.random.key(0))
    for levels in (DoubtfulStructure(), kriging), (kriging, DoubtfulStructure()):
        pair = eqx.filter_eval_shape(js.fit, js.VariableFidelityStructure(5, *levels), X_LOW, Y_LOW)
        with pytest.raises(TypeError, match="has no error bars"):
            js.predict_std(pair, QUERIES)
