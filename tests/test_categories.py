"""Models of categorical inputs, and dicts of columns."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import assert_close

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("categories")

KINDS = [*"abcdef"]
SPACE = js.Space({"u": (0, 1), "kind": KINDS})
X, QUERIES = js.sample(30, space=SPACE), js.sample(120, space=SPACE, key=jax.random.key(1))
OFFSETS = dict(zip(KINDS, [3.0, -1, 4, 1, -5, 9], strict=True))


def additive(x):
    return 2 * x["u"] + np.array([OFFSETS[kind] for kind in x["kind"]])


def two_families(x):
    """Alternate categories follow one curve, which five samples each could not show."""
    return np.where(np.isin(x["kind"], KINDS[::2]), np.sin(11 * x["u"]), np.cos(8 * x["u"] + 1))


def error(model, truth, x=QUERIES):
    return np.std(model(x) - truth(QUERIES)) / truth(QUERIES).std()


def indicators(x):
    return np.column_stack([x["u"], x["kind"][:, None] == np.array(KINDS)])


@pytest.fixture(scope="module")
def plane():
    return js.fit(js.LinearStructure(), X, additive(X), space=SPACE)


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(X).astype({"kind": "category"}),
        pd.DataFrame(X)[["kind", "u"]].astype({"kind": pd.CategoricalDtype(KINDS[::-1])}),
        pl.DataFrame(X).cast({"kind": pl.Categorical}),
        pl.DataFrame(X).cast({"kind": pl.Enum(KINDS)}),
        X | {"kind": pd.Categorical(X["kind"])},
    ],
    ids=["pandas", "reordered", "polars", "enum", "dict"],
)
def test_a_categorical_column_needs_no_space(table):
    model = js.fit(js.LinearStructure(), table, additive(X))
    assert sorted(model.categories["kind"]) == KINDS
    assert_close(model(QUERIES), additive(QUERIES), 1e-10)


def test_every_form_of_a_query(plane):
    frame, point = pd.DataFrame(QUERIES), {"kind": "c", "u": 0.25}
    for x in frame, pl.DataFrame(QUERIES), frame.to_dict("records"), frame.to_numpy():
        assert_close(plane(x), additive(QUERIES), 1e-10)
    for x in point, pd.Series(point), [0.25, "c"], np.array([0.25, 2]):
        assert_close(plane(x), 4.5, 1e-10)
    assert_close(plane({"u": [0, 1], "kind": "a"}), np.array([3, 5]), 1e-10)
    assert_close(jax.grad(lambda u: plane({"u": u, "kind": "b"}))(0.5), 2, 1e-10)
    np.testing.assert_allclose(
        jax.jit(plane)(np.array([[0, 5], [0, 6], [0, 0.5]])), [9, np.nan, np.nan]
    )
    assert np.isnan(plane({"u": 0, "kind": None}))
    assert_close(plane(plane.x), additive(X), 1e-10)
    assert (plane.lb.tolist(), plane.ub.tolist()) == ([0, 0], [1, 5])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m({"u": 0, "kind": "z"}), ValueError, r"unknown category 'z'.*\['a', 'b'"),
        (lambda m: m({"u": 0, "kind": 1}), ValueError, "unknown category 1"),
        (lambda m: m(np.array([0, 6.0])), ValueError, "unknown category 6.*0: 'a'"),
        (lambda m: m({"u": [0, 1, 2], "kind": ["a", "b"]}), ValueError, "equally long"),
        (lambda m: m({"u": 0}), ValueError, "lacks the column 'kind'"),
        (lambda m: js.update(m, {"u": 0, "kind": "z"}, 1), ValueError, "unknown category"),
        (
            lambda m: js.fit(js.LinearStructure(), X, additive(X)),
            TypeError,
            "'kind' of x holds text",
        ),
        (
            lambda m: js.find_minimum(m, space=js.Space({"u": (0, 1), "kind": ["z"]})),
            ValueError,
            "unknown category 'z'",
        ),
        (
            lambda m: js.find_minimum(m, space=js.Space({"v": (0, 1), "kind": KINDS})),
            ValueError,
            "lacks the column 'u'",
        ),
    ],
)
def test_what_is_wrong_is_named(plane, call, error, message):
    with pytest.raises(error, match=message):
        call(plane)


def test_kriging_learns_which_categories_are_alike_in_any_order(tmp_path):
    model = js.fit(js.KrigingStructure(), X, two_families(X), space=SPACE)
    unaware = js.fit(js.KrigingStructure(), indicators(X), two_families(X))
    assert error(model, two_families) < 0.3 * error(unaware, two_families, indicators(QUERIES))

    shuffled = js.Space({"u": (0, 1), "kind": [*"dafbec"]})
    again = js.fit(js.KrigingStructure(), X, two_families(X), space=shuffled)
    assert_close(again(QUERIES), model(QUERIES), 1e-3)

    js.save(tmp_path / "model", model)
    loaded = js.load(tmp_path / "model")
    assert loaded.categories == {"kind": tuple(KINDS)}
    assert_close(js.predict_std(loaded, QUERIES), js.predict_std(model, QUERIES), 1e-7)
    point = {"u": 0.5, "kind": "e"}
    assert_close(js.update(loaded, point, -0.7, retune=False)(point), -0.7, 1e-5)


def test_so_does_cokriging(tmp_path):
    def expensive(x):
        return 1.5 * two_families(x) + x["u"]

    few = {name: column[:12] for name, column in X.items()}
    model = js.fit(
        js.CoKrigingStructure(), few, expensive(few), low=(X, two_families(X)), space=SPACE
    )
    assert error(model.low_fid_surr, two_families) < 0.01 and error(model, expensive) < 0.1
    js.save(tmp_path / "model", model)
    assert_close(js.load(tmp_path / "model")(QUERIES), model(QUERIES), 1e-8)


def test_a_category_is_drawn_by_name(plane):
    _, panel = js.plot(plane, at={"u": 0, "kind": "a"})
    assert [label.get_text() for label in panel.get_xticklabels()] == KINDS
    assert_close(panel.lines[0].get_ydata(), np.array([*OFFSETS.values()]), 1e-10)
