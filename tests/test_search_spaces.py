"""Searches over spaces, and for several objectives, against closed forms and enumeration."""

import functools
import itertools

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close

import jaxsurr as js
from jaxsurr._search.acquisition import Improvement
from jaxsurr._search.pareto import improving_boxes, undominated

pytestmark = pytest.mark.xdist_group("search_spaces")

MIXTURES = js.Space(dict.fromkeys("abc", (0, 1)), equalities=lambda x: sum(x.values()) - 1)
X = js.sample(15, [0, 0, 0], [1, 1, 1])
optimize = functools.partial(js.optimize, costs=[1], progress=False)


def distances(**centres):
    """The squared distance from each centre, which a quadratic fits exactly."""
    y = {name: ((X - centre) ** 2).sum(1) for name, centre in centres.items()}
    return js.fit(
        js.SecondOrderPolynomialStructure(), dict(zip("abc", X.T, strict=True)), y, lb=0, ub=1
    )


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (MIXTURES, [0.65, 0.35, 0]),
        (js.Space({"c": [0, 0.3, 1], "b": (0, 1), "a": range(2)}), [1, 0.6, 0]),
        (
            js.Space(dict.fromkeys("abc", (0, 1)), lambda x: np.linalg.norm([*x.values()]) - 0.5),
            np.array([0.9, 0.6, 0.1]) / 1.18**0.5 / 2,
        ),
    ],
    ids=["equality", "discrete", "constraint"],
)
def test_the_minimum_is_the_projection_onto_the_space(space, expected):
    best = js.find_minimum(distances(near=[0.9, 0.6, 0.1], far=0), lambda y: y["near"], space=space)
    assert best.x in space and best.feasible
    assert_close(np.array([best.x[name] for name in "abc"]), np.array(expected), 1e-5)


def test_candidates_come_back_in_their_own_order_under_a_constraint():
    model, table = (
        distances(near=[0.9, 0.6, 0.1], far=0),
        pd.DataFrame(js.sample(200, 0, [1] * 3), columns=[*"cab"]),
    )
    y = np.asarray(model(table))
    best = js.find_minimum(
        model, lambda y: y[0], lambda y: y["far"] - 0.5, space=js.Space(candidates=table)
    )
    assert (
        best.x.tolist() == table.iloc[np.where(y[:, 1] <= 0.5, y[:, 0], np.inf).argmin()].tolist()
    )


def test_the_front_between_two_bowls_is_the_line_that_joins_them():
    model = distances(near=[0.2, 0.2, 0.2], far=[0.8, 0.8, 0.8])
    front = js.find_minimum(model, lambda y: (y["near"], y[1]))
    along = np.asarray(front.x).mean(1)
    assert np.ptp(front.x, axis=1).max() < 2e-3 and np.diff([0.2, *along, 0.8]).max() < 0.03
    assert_close(front.y, model(front.x), 1e-12)
    panel = js.plot(front)
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("near", "far")
    assert_close(panel.lines[0].get_xydata(), front.y, 1e-12)
    plt.close("all")

    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda model: js.find_minimum(model, lambda y: y))(model)
    with pytest.raises(KeyError, match=r"no output 'drag'.*'near', 'far'"):
        js.find_minimum(model, lambda y: y["drag"])


@pytest.mark.parametrize("objectives", [2, 3])
def test_the_expected_gain_in_hypervolume_matches_monte_carlo(objectives):
    rng = np.random.default_rng(objectives)
    known, mean, deviation = rng.random((12, objectives)), np.full(objectives, 0.35), 0.15
    front = known[undominated(known)]
    assert len(front) == sum(not (known < row).all(1).any() for row in known)
    # The gain is the volume of the points that a draw dominates, and that nothing else does.
    probes = rng.uniform(-0.4, 1, (400_000, objectives))
    draws = mean + deviation * rng.normal(size=probes.shape)
    is_new = (draws <= probes).all(1) & ~(front[:, None] <= probes).all(2).any(0)
    improvement = Improvement(*improving_boxes(front, np.ones(objectives)), np.ones(objectives))
    value = np.exp(improvement.log_value(mean[:, None], np.full((objectives, 1), deviation**2)))
    np.testing.assert_allclose(value, is_new.mean() * 1.4**objectives, rtol=0.04)


def test_a_mixed_search_gets_plain_values_repeats_none_and_finds_the_best():
    space = js.Space(
        {"span": (3, 9), "plies": range(2, 9), "skin": ["steel", "carbon"]},
        lambda x: x["span"] - x["plies"],
    )

    def mass(x):
        assert [type(value) for value in x.values()] == [float, int, str]
        return (x["span"] - 6) ** 2 + 0.8 * x["plies"] + (x["skin"] == "steel")

    result = optimize(mass, space=space, budget=16)
    runs = pd.DataFrame(result.history.x)
    assert not result.history.failed.any() and not runs.duplicated().any()
    assert (runs.span <= runs.plies).all()
    assert (result.x["plies"], result.x["skin"]) == (6, "carbon") and result.y < 4.81

    batch = js.suggest(result.model, [1], n=3, space=space)
    again = js.suggest(result.model, [1], pending=batch, space=space)
    assert not pd.concat([runs, pd.DataFrame(batch.x), pd.DataFrame(again.x)]).duplicated().any()
    with pytest.raises(ValueError, match="outside the space: 'plies' is 9"):
        js.suggest(result.model, [1], pending=result.x | {"plies": 9}, space=space)


def test_a_finite_space_is_used_up_and_its_front_is_exact(tmp_path, caplog):
    def outputs(x):
        return {"cost": x["n"] + x["m"], "strength": x["n"] * x["m"] - (x["n"] - 2) ** 2}

    space = js.Space({"n": range(1, 5), "m": [1, 2, 4]})
    search = functools.partial(
        optimize,
        space=space,
        objective=lambda y: [y["cost"], -y["strength"]],
        checkpoint=tmp_path / "runs",
    )
    search(outputs, budget=5)
    result = search(outputs, budget=99)
    assert "used up after 12" in caplog.text
    assert sorted(run.place for run in result.history) == [
        *itertools.product(range(1, 5), [1, 2, 4])
    ]
    assert result.y.tolist() == [[2, 0], [3, 2], [4, 4], [5, 5], [6, 8], [7, 11], [8, 12]]
    assert result.front.names == ("cost", "-strength") and result.x["m"][-1] == 4
    assert js.plot(result).get_ylabel() == "-strength"
    plt.close("all")
    with pytest.raises(ValueError, match="used up"):
        js.suggest(result.model, [1], objective=lambda y: y[0], space=space)
    with pytest.raises(ValueError, match="another problem"):
        search(outputs, budget=5, space=js.Space({"n": range(1, 5), "m": [1, 2]}))
