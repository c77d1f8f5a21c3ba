"""`sample`: designs that fill the box, and nest."""

import jax
import numpy as np
import pytest
from scipy.stats import qmc

import jaxsurr as js

LB, UB = np.array([-2.0, 1e6, 0.0]), np.array([3.0, 1e6 + 1, 1e-9])
METHODS = ["sobol", "lhs", "halton"]


def unit(x):
    return (x - LB) / (UB - LB)


@pytest.mark.parametrize("method", METHODS)
def test_a_design_fills_the_box_better_than_random_points(method):
    x = js.sample(100, LB, UB, method)
    assert x.shape == (100, 3)
    assert ((x >= LB) & (x <= UB)).all()
    random = [qmc.discrepancy(np.random.default_rng(i).random((100, 3))) for i in range(20)]
    assert qmc.discrepancy(unit(x)) < np.mean(random) / 2


@pytest.mark.parametrize("method", METHODS)
def test_designs_nest(method):
    low, mid, high = js.sample([50, 11, 3], LB, UB, method)
    assert (len(np.unique(low, axis=0)), len(mid), len(high)) == (50, 11, 3)
    np.testing.assert_array_equal(low[:11], mid)
    np.testing.assert_array_equal(mid[:3], high)


def test_nested_latin_hypercubes_have_one_point_in_every_stratum():
    for x in js.sample([60, 20, 20, 5], LB, UB, "lhs"):
        strata = np.sort((unit(x) * len(x)).astype(int), axis=0)
        assert strata.T.tolist() == [list(range(len(x)))] * 3


@pytest.mark.parametrize("method", METHODS)
def test_the_key_decides_the_design(method):
    first, again, other = (js.sample(9, LB, UB, method, key=jax.random.key(i)) for i in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()
    np.testing.assert_array_equal(js.sample(9, LB, UB, method), js.sample(9, LB, UB, method))


def test_points_take_the_shape_of_the_bounds():
    assert js.sample(1, 0, 1).shape == (1,)
    assert js.sample(5, [0], [1]).shape == (5, 1)
    assert js.sample(5, 0, [1, 2]).shape == (5, 2)
    assert (js.sample(5, [0, 0.1], [1, 0.1])[:, 1] == 0.1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 0, 1), "at least 1"),
        ((2.5, 0, 1), "integer"),
        (([], 0, 1), "cheapest level first"),
        (([5, 50], 0, 1), "cheapest level first"),
        ((10**12, 0, 1), "Too many"),
        ((5, [0, 2], [1, 1]), "must not exceed"),
        ((5, [0], [1, 1]), "one number an input"),
        ((5, [[0]], [[1]]), "one number an input"),
        ((5, 0, np.inf), "finite"),
        ((5, 0, 1, "grid"), "'sobol', 'lhs', 'halton'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        js.sample(*arguments)
