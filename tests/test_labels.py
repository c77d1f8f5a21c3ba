"""Labels and masks are honoured wherever they stand."""

import copy
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from support import assert_close, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("api")

PLANE = js.LinearStructure()
X = pd.DataFrame(points(12), columns=["a", "b"])
Y, WEIGHTS = X.a - 3 * X.b, pd.Series(np.arange(1.0, 13))
SORTED = X.sort_values("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.fit(PLANE, SORTED, Y), r"x and y .* y\.loc\[x\.index\]"),
        (lambda: js.fit(PLANE, X.drop(3), Y.drop(7).sort_values()), "x and y"),
        (lambda: js.fit(PLANE, SORTED.a, Y.to_frame()), "x and y"),
        (lambda: js.fit(PLANE, X, Y, weights=WEIGHTS[::-1]), "x and weights"),
        (lambda: js.fit(PLANE, X.to_numpy(), Y[::-1], weights=WEIGHTS), "y and weights"),
        (lambda: js.fit(js.VariableFidelityStructure(), X, Y, low=(SORTED, Y)), "low-fidelity x"),
        (lambda: js.update(js.fit(PLANE, X, Y), X[:3], Y[:3][::-1]), "x and y"),
    ],
)
def test_the_same_index_in_another_order_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_aligned_and_unrelated_indexes_pair_by_position():
    part = SORTED[SORTED.index > 3]
    for x, y in (SORTED, Y.loc[SORTED.index]), (part, Y[part.index].reset_index(drop=True)):
        assert_close(js.fit(PLANE, x, y)(X), Y, 1e-12)


@pytest.mark.parametrize(
    "columns",
    [[10, 20], [0, 1], [1, 0], [0.5, 1.5], pd.MultiIndex.from_product([["wing"], [1, 2]])],
    ids=str,
)
def test_columns_of_any_label_are_matched(columns):
    x = X.set_axis(columns, axis="columns")
    y = pd.concat([Y, 2 * Y], axis="columns").set_axis(columns, axis="columns")
    turned, row = x.iloc[:, ::-1], x.iloc[0, ::-1]
    model = js.fit(PLANE, x, y, lb=turned.min() - 1, ub=x.max())
    assert_close(model.lb, X.min() - 1, 0)
    assert_close(model(turned), y, 1e-12)
    assert_close(model(row), y.iloc[0], 1e-12)
    assert_close(model([row, x.iloc[1]]), y[:2], 1e-12)
    updated = js.update(model, row, y.iloc[0, ::-1])
    assert_close(updated.x[-1], X.iloc[0], 0)
    assert_close(updated.y[-1], y.iloc[0], 0)


def test_a_row_with_other_labels_is_refused_and_one_without_is_read_in_order():
    model = js.fit(PLANE, X.set_axis([10, 20], axis="columns"), Y)
    assert_close(model(pd.Series([1, 2])), -5, 1e-12)
    with pytest.raises(ValueError, match="lacks the column '20'"):
        model(pd.Series({10: 1, 30: 2}))


def test_a_list_of_rows_is_a_frame():
    rows = [row if index % 2 == 0 else row[::-1] for index, row in X.iterrows()]
    model = js.fit(PLANE, rows, Y.to_numpy())
    assert model.input_names == ("a", "b")
    assert_close(model.x, X, 0)


def test_bounds_are_matched_to_each_other():
    lb, ub = pd.Series({"a": 0, "b": 1}), pd.Series({"b": 100, "a": 2})
    assert np.array_equal(js.sample(8, lb, ub), js.sample(8, [0, 1], [2, 100]))
    assert js.fit(PLANE, X.to_numpy(), Y, lb=lb, ub=ub).ub.tolist() == [2, 100]
    unrelated = ub.rename(lambda name: f"most {name}")[::-1]
    assert np.array_equal(js.sample(8, lb, unrelated), js.sample(8, lb, ub))
    with pytest.raises(ValueError, match="same labels"):
        js.sample(8, lb, ub.rename({"a": "c"}))


def test_settings_are_matched_to_the_columns():
    y, queries = expensive(X.to_numpy()), points(5)
    expected = js.fit(js.RadialBasisStructure(scale_factor=[1, 9]), X, y)(queries)
    labelled = js.RadialBasisStructure(scale_factor=pd.Series({"b": 9, "a": 1}))
    for structure in labelled, copy.deepcopy(labelled), pickle.loads(pickle.dumps(labelled)):
        assert_close(js.fit(structure, X, y)(queries), expected, 0)
    numbered = js.RadialBasisStructure(scale_factor=pd.Series([9, 1]))
    assert_close(js.fit(numbered, X.set_axis([1, 0], axis="columns"), y)(queries), expected, 0)
    with pytest.raises(ValueError, match="must cover all of the inputs"):
        js.fit(js.RadialBasisStructure(scale_factor=pd.Series({"b": 9, "c": 1})), X, y)
    with pytest.raises(TypeError, match="`p` is read by position"):
        js.KrigingStructure(p=pd.Series({"b": 1, "a": 2}))


MASKED = np.ma.masked_equal([[0.0], [1], [-999], [3]], -999)


@pytest.mark.parametrize(
    "y",
    [list(MASKED), tuple(MASKED), [[v] for v in MASKED[:, 0]], MASKED.astype(object)],
    ids=["rows", "tuple", "nested", "objects"],
)
def test_masked_values_are_missing(y):
    with pytest.raises(ValueError, match="NaN or infinity in row 2"):
        js.fit(PLANE, range(4), y)
    model = js.fit(PLANE, range(4), y, weights=[1, 1, 0, 1])
    np.testing.assert_allclose(np.ravel(model(y)), [0, 1, np.nan, 3], atol=1e-12)


def test_a_mask_survives_beside_traced_rows():
    model = js.fit(PLANE, [[0], [1]], [0, 1])
    assert np.isnan(jax.jit(lambda x: model([x, MASKED[2]]))(np.ones(1))).tolist() == [False, True]
