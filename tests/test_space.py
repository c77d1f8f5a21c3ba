"""`Space`: what it holds, how it is sampled, and what it refuses."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsurr as js

VARIABLES = {
    "span": (3.0, 9.0),
    "plies": range(2, 13, 2),
    "gauge": [1.6, 0.8, 1.0],
    "material": ["steel", "carbon"],
}
WING = js.Space(VARIABLES, constraints=lambda x: x["span"] - x["plies"])


def mixtures(parts):
    return js.Space(
        {f"c{i}": (0, 1) for i in range(parts)}, equalities=lambda x: sum(x.values()) - 1
    )


@pytest.mark.parametrize("method", ["sobol", "lhs", "halton"])
def test_a_design_has_the_kinds_of_value_given_and_meets_the_constraints(method):
    low, high = (pd.DataFrame(x) for x in js.sample([60, 9], method=method, space=WING))
    assert low[:9].equals(high) and len(low.drop_duplicates()) == 60
    assert low.span.between(3, 9).all() and (low.span <= low.plies).all()
    assert low.plies.dtype == int and set(low.plies) == {4, 6, 8, 10, 12}
    assert (set(low.gauge), set(low.material)) == ({0.8, 1.0, 1.6}, {"steel", "carbon"})


def test_each_value_gets_an_equal_share():
    x = pd.DataFrame(js.sample(120, method="lhs", space=js.Space(VARIABLES)))
    for name in "plies", "gauge", "material":
        assert set(x[name].value_counts()) == {120 // len(VARIABLES[name])}


@pytest.mark.parametrize("parts", [2, 3, 12])
def test_mixtures_sum_to_one_and_are_uniform_on_the_simplex(parts):
    x = pd.DataFrame(js.sample(400, space=mixtures(parts)))
    np.testing.assert_allclose(x.sum(axis=1), 1, atol=1e-12)
    assert (x >= 0).all(axis=None)
    for name in "c0", "c1":
        assert stats.kstest(x[name], stats.beta(1, parts - 1).cdf).statistic < 0.1


@given(st.integers(3, 6), st.integers(8, 30), st.booleans(), st.integers(0, 99))
def test_an_equality_holds_among_integers_too(count, total, with_filler, seed):
    variables = {f"n{i}": range(total + 1) for i in range(count)}
    variables |= {"filler": (0, 2.5)} if with_filler else {}
    space = js.Space(variables, equalities=lambda x: sum(x.values()) - total)
    x = pd.DataFrame(js.sample(20, space=space, key=jax.random.key(seed)))
    np.testing.assert_allclose(x.sum(axis=1), total, atol=1e-10)
    assert len(x.drop_duplicates()) == 20 and (x >= 0).all(axis=None) and x.n0.dtype == int


def test_a_billionth_of_the_box_is_found():
    space = js.Space(
        dict.fromkeys("abcde", (0, 1)),
        lambda x: np.linalg.norm(np.subtract([*x.values()], 0.3)) - 0.01,
    )
    x = pd.DataFrame(js.sample(30, space=space))
    radii = np.linalg.norm(x - 0.3, axis=1)
    assert radii.max() <= 0.01 and np.ptp(x.to_numpy(), axis=0).min() > 0.007


def test_a_finite_space_is_sampled_whole_and_no_further():
    space = js.Space(
        {"n": range(4), "kind": ["a", "b"]}, lambda x: x["n"] - (1 if x["kind"] == "a" else 3)
    )
    x = js.sample(6, space=space)
    assert set(zip(*x.values(), strict=True)) == set(itertools.product(range(4), "ab")) - {
        (2, "a"),
        (3, "a"),
    }
    with pytest.raises(ValueError, match="only 6 points"):
        js.sample(7, space=space)


def test_candidates_are_rows_of_the_table_and_far_apart():
    table = pd.DataFrame({"b": [0, 0.01, 0.02, 5, 5.01, 10, 10, 9.99], "a": 1.0})
    x = js.sample(3, space=js.Space(candidates=table))
    assert sorted(x[:, 0].round()) == [0, 5, 10] and np.isin(x[:, 0], table.b).all()
    assert (
        js.sample(2, space=js.Space(candidates=[1, 2, 3], constraints=lambda x: x - 2)).sum() == 3
    )


def test_membership():
    point = {"material": "steel", "span": 4, "plies": 6, "gauge": 0.8}
    assert point in WING
    for change in {"span": 2.9}, {"span": 7}, {"plies": 5}, {"gauge": 0.9}, {"span": np.nan}:
        assert point | change not in WING


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "either its variables"),
        ({"variables": {}}, ValueError, "empty: it has no inputs"),
        ({"variables": {"n": range(3, 3)}}, ValueError, "empty: 'n' has no values"),
        ({"variables": {"a": (2, 1)}}, ValueError, "empty: 'a' runs from 2 to 1"),
        ({"variables": {"a": (0, np.inf)}}, ValueError, "'a' must be finite"),
        ({"variables": {"a": (0, 1, 2)}}, TypeError, "'a' must be a tuple"),
        ({"variables": {"a": [1, "two"]}}, TypeError, "'a' must be a tuple"),
        ({"variables": {"n": range(3)}, "constraints": lambda x: 1}, ValueError, "empty"),
        (
            {"variables": {"a": (0, 1)}, "constraints": lambda x: 2 - x["a"]},
            ValueError,
            "empty.*nearest",
        ),
        ({"variables": {"a": (0, 1)}, "equalities": lambda x: 2 - x["a"]}, ValueError, "empty"),
        ({"variables": {"a": (0, 1)}, "constraints": lambda x: x["a"] < 1}, TypeError, "numbers"),
        ({"variables": {"a": (0, 1)}, "equalities": lambda x: x["a"] ** 2}, ValueError, "linear"),
        ({"candidates": np.zeros((0, 2))}, ValueError, "empty"),
        ({"candidates": [[0, 1], [2, np.nan]]}, ValueError, "row 1"),
    ],
)
def test_a_bad_space_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        js.sample(1, space=js.Space(**arguments))


def test_a_space_stands_in_for_the_bounds():
    with pytest.raises(TypeError, match="one or the other"):
        js.sample(3, 0, 1, space=WING)
    with pytest.raises(TypeError, match="Give both"):
        js.sample(3, 0)
