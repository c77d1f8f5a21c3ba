"""Regressions against NumPy's least squares."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("regression")

BY_DEGREE = {1: js.LinearStructure(), 2: js.SecondOrderPolynomialStructure()}


def least_squares(x, y, queries, degree, weights=1):
    def terms(x):
        lifted = np.column_stack([np.ones(len(x)), x])
        groups = itertools.combinations_with_replacement(lifted.T, degree)
        return np.column_stack([np.prod(group, axis=0) for group in groups])

    roots = np.sqrt(weights * np.ones(len(x)))
    return terms(queries) @ np.linalg.lstsq(roots[:, None] * terms(x), roots * y)[0]


@pytest.mark.parametrize("degree", BY_DEGREE)
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("spread", [5e-2, 3e-4, 1e-5])
def test_correlated_inputs(degree, noise, spread):
    def temperatures(unit):
        return 300 + 100 * np.column_stack([unit[:, 0], unit[:, 0] + spread * unit[:, 1]])

    unit, queries, weights = points(50), points(9), 1 + np.arange(50) % 3
    y = unit[:, 0] + (2 * unit[:, 1] - 0.5) ** degree + noise * np.sin(np.arange(50) ** 2)
    model = js.fit(BY_DEGREE[degree], temperatures(unit), y, weights=weights)
    # A quadratic in the narrow direction cancels digits in any basis of the given inputs.
    tolerance = 1e-9 + 1e-14 / spread**degree
    expected = least_squares(unit, y, queries, degree, weights)
    assert_close(model(temperatures(queries)), expected, tolerance)


@pytest.mark.parametrize(("degree", "inputs", "count"), [(2, 2, 6), (2, 6, 28), (1, 30, 31)])
@given(seed=st.integers(0, 999))
def test_just_enough_samples(degree, inputs, count, seed):
    x, queries = points(count, inputs, seed), points(5, inputs)
    y = np.sin(3 * x).sum(1)
    expected = least_squares(x, y, queries, degree)
    assert_close(js.fit(BY_DEGREE[degree], x, y)(queries), expected, 1e-8 * np.abs(expected).max())


@given(seed=st.integers(0, 999))
def test_just_enough_samples_of_correlated_inputs(seed):
    inlet, rise = points(6, 2, seed).T
    x, y = 300 + np.column_stack([100 * inlet, 100 * inlet + rise]), (rise - 0.5) ** 2
    assert_close(js.fit(BY_DEGREE[2], x, y)(x), y, 1e-7)


def test_each_output_decides_about_a_narrow_direction():
    along, across = points(50).T
    x = np.column_stack([along, along + 1e-5 * across])
    model = js.fit(BY_DEGREE[1], x, np.column_stack([across, np.sin(9 * along)]))
    assert_close(model(x)[:, 0], across, 1e-9)
    assert np.abs(model(points(9))[:, 1]).max() < 2


@pytest.mark.parametrize("degree", BY_DEGREE)
def test_one_input_in_two_units_shares_its_slope(degree):
    celsius = points(50, 1)[:, 0]
    model = js.fit(BY_DEGREE[degree], np.column_stack([celsius, 1e6 + 1.8 * celsius]), 2 * celsius)
    assert_close(model([0.7, 1e6 + 1.8 * 0.3]), 1, 1e-7)
