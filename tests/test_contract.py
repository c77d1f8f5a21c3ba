"""What holds for every structure under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    NINE,
    SmootherStructure,
    assert_close,
    by_name,
    central_difference,
    cheap,
    expensive,
    forget_calls,
    points,
)

import jaxsurr as js

HIGH = 10
STRUCTURES = NINE | {
    "gaussian": js.RadialBasisStructure("gaussian"),
    "local": js.LocalStructure(patch_size=16),
    "own": SmootherStructure(),
    "default": js.VariableFidelityStructure(HIGH),
    "cokriging": js.CoKrigingStructure(HIGH),
}
SCALED = {
    "radial": lambda s: js.RadialBasisStructure("multiquadric", s / 4, regularization=s[0] / 100),
    "kriging": lambda s: js.KrigingStructure(p=[1.5, 2], theta=5 * s),
    "inverse_distance": lambda s: js.InverseDistanceStructure(2, s),
    "lobachevsky": lambda s: js.LobachevskyStructure(3 * s),
    "wendland": js.WendlandStructure,
    "local": lambda s: js.LocalStructure(js.WendlandStructure(s), 16),
}
HAVE_CUSPS = {"inverse_distance", "xgboost"}

X, QUERIES = points(32), points(7)
# Rough enough that no kernel system is nearly singular, which would drown finite differences.
Y = np.where(np.arange(32) < HIGH, expensive(X), cheap(X)) + 0.2 * np.sin(9 * X[:, 0] * X[:, 1])

every_structure = pytest.mark.parametrize("name", by_name(STRUCTURES))


@functools.cache
def fitted(name):
    return js.fit(STRUCTURES[name], X, Y)


def direction(like):
    return np.random.default_rng(1).normal(size=np.shape(like))


@every_structure
def test_update_equals_fit_and_leaves_the_old_model(name, traces):
    model = js.fit(STRUCTURES[name], X[:-3], Y[:-3])
    forget_calls()
    before = jax.tree.map(np.array, jax.tree.leaves(model))
    update = functools.partial(js.update, fidelity="low" if name == "cokriging" else None)
    first = update(model, X[-3], Y[-3])
    first(QUERIES)
    traces.clear()
    second = update(first, X[-2], Y[-2])
    second(QUERIES)
    assert not traces

    updated = update(second, X[-1:], Y[-1:])
    assert_close(updated(QUERIES), fitted(name)(QUERIES), 1e-7)
    assert np.array_equal(updated.x, X) and np.array_equal(updated.y, Y)
    assert all(map(np.array_equal, before, jax.tree.leaves(model)))


@every_structure
def test_a_second_fit_does_not_trace(name, traces):
    fitted(name)
    forget_calls()
    js.fit(STRUCTURES[name], X, Y)(QUERIES)
    traces.clear()
    js.fit(STRUCTURES[name], X[::-1], Y[::-1])(QUERIES[::-1])
    assert not traces
    jax.jit(lambda x: x)(1.0)
    assert traces


@every_structure
def test_eager_jit_and_vmap_agree(name):
    structure, model = STRUCTURES[name], fitted(name)
    expected = model(QUERIES)
    assert all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(model))
    assert_close(model(QUERIES[0]), expected[0], 1e-10)
    assert_close(jax.jit(jax.vmap(js.predict, (None, 0)))(model, QUERIES), expected, 1e-10)

    ys = np.stack([Y, np.where(np.arange(32) == 20, np.nan, Y), 2 * Y])
    stack = jax.jit(jax.vmap(js.fit, (None, 0, 0)))(structure, np.stack([X] * 3), ys)
    assert jax.tree.structure(stack) == jax.tree.structure(model)
    predictions = jax.vmap(js.predict, (0, None))(stack, QUERIES)
    assert_close(predictions[::2], np.stack([expected, 2 * expected]), 1e-7)
    assert np.isnan(predictions[1]).all()
    with pytest.raises(ValueError, match=r"Member 1 .*\(1 of 3.* y holds NaN"):
        js.check(stack)


@every_structure
def test_derivatives_with_respect_to_the_query(name):
    model, along = fitted(name), direction(QUERIES[0])
    both = np.concatenate([QUERIES, X[:HIGH]])
    gradient = jax.jit(jax.vmap(jax.grad(model)))
    slopes, hessians = gradient(both), jax.jit(jax.vmap(jax.hessian(model)))(both)
    assert np.isfinite(slopes).all() and np.isfinite(hessians).all()

    smooth = slice(len(QUERIES) if name in HAVE_CUSPS else None)
    assert_close((slopes @ along)[smooth], central_difference(model, both, along)[smooth], 1e-5)
    # The third derivative jumps at a sample, so extrapolate the differences to a step of 0.
    one, two, four = (central_difference(gradient, both, along, 1e-7 * n) for n in (1, 2, 4))
    assert_close((hessians @ along)[smooth], ((8 * one - 6 * two + four) / 3)[smooth], 1e-3)


@every_structure
def test_derivatives_with_respect_to_the_data(name):
    structure = STRUCTURES[name]

    def total(x, y):
        return js.fit(structure, x, y)(QUERIES).sum()

    with jax.debug_nans():
        by_x, by_y = jax.jit(jax.grad(total, (0, 1)))(X, Y)
    along_x, along_y = direction(X), direction(Y)
    expected_x = central_difference(lambda x: total(x, Y), X, along_x)
    expected_y = central_difference(lambda y: total(X, y), Y, along_y)
    assert (by_x * along_x).sum() == pytest.approx(expected_x, rel=1e-4, abs=1e-6)
    assert by_y @ along_y == pytest.approx(expected_y, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", by_name(SCALED))
def test_derivatives_with_respect_to_the_scales(name):
    def total(scales):
        return js.fit(SCALED[name](scales), X, Y)(QUERIES).sum()

    scales, value_and_gradient = np.array([0.9, 1.2]), jax.jit(jax.value_and_grad(total))
    expected = central_difference(lambda s: value_and_gradient(s)[0], scales, direction(scales))
    assert abs(expected) > 1e-4
    assert value_and_gradient(scales)[1] @ direction(scales) == pytest.approx(expected, rel=1e-5)
    assert np.isnan(value_and_gradient(-scales)[0])


@every_structure
def test_derivative_with_respect_to_the_model(name):
    model = fitted(name)
    gradient = jax.jit(jax.grad(lambda model: model(QUERIES).sum()))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    # A step along the gradient, each entry in proportion to its size, raises the total as promised.
    steps = jax.tree.map(lambda leaf, slope: 1e-9 * np.abs(leaf) * np.sign(slope), model, gradient)
    promised = sum(
        np.vdot(a, b)
        for a, b in zip(jax.tree.leaves(steps), jax.tree.leaves(gradient), strict=True)
    )

    def moved(sign):
        return jax.tree.map(lambda leaf, step: np.asarray(leaf) + sign * step, model, steps)(
            QUERIES
        ).sum()

    assert promised > 0
    assert (moved(1) - moved(-1)) / 2 == pytest.approx(promised, rel=1e-3)


@every_structure
def test_export_with_a_symbolic_batch(name):
    model = fitted(name)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 2"), float)
    exported = jax.export.export(jax.jit(lambda x: js.predict(model, x)))(batch)
    assert_close(exported.call(QUERIES), model(QUERIES), 1e-10)


def test_second_derivatives_through_fit_and_update():
    def total(x):
        model = js.fit(js.VariableFidelityStructure(4), x[:-1], Y[:11])
        return js.update(model, x[-1], Y[11])(QUERIES).sum()

    gradient, along = jax.jit(jax.grad(total)), direction(X[:12])
    curvature = jax.jit(lambda x: jax.jvp(gradient, (x,), (along,))[1])(X[:12])
    assert_close(
        curvature, central_difference(gradient, X[:12], along), 1e-5 * np.abs(curvature).max()
    )


@pytest.mark.parametrize("function", ["cubic", "inverse_distance"])
def test_reverse_over_reverse_hessian_at_a_sample(function):
    structure = (
        js.RadialBasisStructure("cubic") if function == "cubic" else js.InverseDistanceStructure(2)
    )
    gradient = jax.jit(jax.grad(js.fit(structure, X, Y)))
    expected = central_difference(gradient, X[3], np.array([1.0, 0.0]), 1e-7)
    assert_close(jax.jit(jax.jacrev(gradient))(X[3])[:, 0], expected, 1e-3)


def test_vmaps_over_points_and_models_commute():
    stack = jax.jit(jax.vmap(js.fit, (None, None, 0)))(STRUCTURES["default"], X, np.stack([Y, -Y]))
    queries = points(2100)
    expected = np.outer([1, -1], fitted("default")(queries))
    models_outside = jax.vmap(jax.vmap(js.predict, (None, 0)), (0, None))
    models_inside = jax.vmap(jax.vmap(js.predict, (0, None)), (None, 0))
    assert_close(models_outside(stack, queries), expected, 1e-11)
    assert_close(models_inside(stack, queries).T, expected, 1e-11)
    assert_close(jax.vmap(js.predict)(stack, queries[:2]), np.diag(expected), 1e-11)


def test_a_users_model_that_ignores_the_point():
    class Mean(js.AbstractSurrogate):
        value: jax.Array

        def evaluate(self, point):
            return self.value

    class MeanStructure(js.AbstractStructure):
        def fit(self, samples, key):
            return Mean(samples.weights @ samples.y / samples.weights.sum())

    def total(y):
        return (js.fit(MeanStructure(), X, y)(QUERIES) ** 2).sum()

    assert_close(jax.jit(jax.grad(total))(Y), 2 * len(QUERIES) * Y.mean() / len(Y), 1e-12)
