"""`find_minimum`, against closed forms and grids."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import forget_calls

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("search_minimum")

LB, UB = np.array([-2.0, -2.0]), np.array([2.0, 2.0])
X = js.sample(12, LB, UB)


def bowl_and_disc(centre=(1.2, 1.6), scale=(1, 1), offset=0, unit=1):
    """The squared distances from `centre` and from the origin, which a quadratic fits exactly."""
    y = np.column_stack([((X - centre) ** 2).sum(1), (X**2).sum(1)]) * unit
    x, lb, ub = (points * scale + offset for points in (X, LB, UB))
    return js.fit(js.SecondOrderPolynomialStructure(), x, y, lb=lb, ub=ub)


def first(y):
    return y[0]


@pytest.mark.parametrize(("centre", "expected"), [((1.2, 1.6), (1.2, 1.6)), ((3, 0.5), (2, 0.5))])
def test_minimum_inside_the_box_and_on_its_edge(centre, expected):
    model = bowl_and_disc(centre)
    best = js.find_minimum(model, first)
    np.testing.assert_allclose(best.x, expected, atol=1e-6)
    np.testing.assert_array_equal(best.y, model(best.x))
    assert best.feasible
    assert (best.x <= UB).all()


def test_an_active_constraint_holds_in_any_units():
    for scale, offset, unit in ((1, 1), 0, 1.0), ((1e-9, 1e6), (0, 1e7), 1e-8):
        model = bowl_and_disc(scale=scale, offset=offset, unit=unit)
        limit = np.array([unit])
        best = js.find_minimum(model, first, lambda y, limit=limit: y[1:] - limit)
        np.testing.assert_allclose((np.asarray(best.x) - offset) / scale, [0.6, 0.8], atol=1e-5)
        assert best.feasible
        assert best.y[1] <= unit


def test_a_changed_limit_is_read_afresh_without_compiling(compilations):
    forget_calls()
    model, limit = bowl_and_disc(), np.array([1.0])

    def within_disc(y):
        return y[1:] - limit

    js.find_minimum(model, first, within_disc)
    compilations.clear()
    limit = np.array([0.25])
    best = js.find_minimum(model, lambda y: y[0], within_disc)
    np.testing.assert_allclose(best.x, [0.3, 0.4], atol=1e-5)
    assert not compilations

    limit = np.array([-1.0])
    nearest = js.find_minimum(model, first, within_disc)
    assert not nearest.feasible
    np.testing.assert_allclose(nearest.x, [0, 0], atol=1e-3)


def test_under_jit_and_vmap_with_a_traced_limit_and_a_failed_member():
    y = np.asarray(bowl_and_disc().y)

    def solve(y, radius):
        model = js.fit(js.SecondOrderPolynomialStructure(), X, y, lb=LB, ub=UB)
        return js.find_minimum(model, first, [lambda y: y[1] - radius**2, lambda y: y[0] - 50])

    best = jax.jit(jax.vmap(solve))(np.stack([y, y, y * np.nan]), jnp.array([0.5, 5.0, 1.0]))
    np.testing.assert_allclose(best.x[:2], [[0.3, 0.4], [1.2, 1.6]], atol=1e-5)
    assert np.isnan(best.x[2]).all()
    assert best.feasible.tolist() == [True, True, False]


def test_no_point_of_a_grid_beats_it_on_a_kinked_model_with_many_minima():
    def ripples(x):
        return np.sin(9 * x) + np.sin(23 * x) + 0.1 * (x - 3) ** 2

    x_low, x_high = js.sample([200, 8], 0, 10)
    low = x_low, ripples(x_low)
    model = js.fit(js.VariableFidelityStructure(), x_high, ripples(x_high) + x_high / 9, low=low)
    best = js.find_minimum(model)
    assert best.x.shape == best.y.shape == ()
    assert best.y <= model(np.linspace(model.lb, model.ub, 50_001)).min()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((), ValueError, "2 outputs"),
        ((lambda y: jnp.tile(y, 4),), ValueError, "Too many objectives"),
        ((0,), TypeError, "functions of the outputs"),
        ((first, [0.8]), TypeError, "functions of the outputs"),
        ((lambda y: max(y[0], y[1]),), TypeError, "jax.numpy"),
        ((first, lambda y: y[1] <= 1), TypeError, "<= 0"),
        ((lambda y: y[2],), IndexError, "2 outputs"),
        ((first, lambda y: None), TypeError, "must return numbers"),
    ],
)
def test_bad_criteria_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        js.find_minimum(bowl_and_disc(), *arguments)
