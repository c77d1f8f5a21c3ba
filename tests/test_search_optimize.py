"""`optimize`: it finds the minimum, keeps to its budget, and loses no run."""

import functools
import json
import os

import jax
import numpy as np
import pandas as pd
import pytest

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("search_optimize")

MINIMUM = -6.020740


def high(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def low(x):
    return 0.5 * high(x) + 10 * (x - 0.5) - 5


optimize = functools.partial(js.optimize, lb=0, ub=1, costs=[0.05, 1], budget=9, progress=False)


class Stopping:
    """A simulation that raises `error` at one call, and counts those that finish."""

    def __init__(self, call=None, error=None):
        self.call, self.error, self.finished = call, error, 0

    def __call__(self, x):
        if self.finished + 1 == self.call:
            raise self.error
        self.finished += 1
        return high(x)


@pytest.fixture(scope="module")
def result():
    return optimize([low, high])


def test_it_ends_on_a_real_run_at_the_minimum(result):
    history = result.history
    assert result.y == high(result.x) == history.y[history.fidelity == 1].min()
    assert result.y < MINIMUM + 0.01
    assert result.feasible
    assert not result.interrupted
    assert result.model.num_high_fidel == np.sum(history.fidelity == 1)
    np.testing.assert_array_equal(np.sort(result.model.y), np.sort(history.y))
    np.testing.assert_allclose(result.model(result.x), result.y, atol=1e-6)


@pytest.mark.usefixtures("result")
def test_an_exact_cheap_copy_leaves_little_for_the_top_level():
    assert optimize([high, high], budget=5).y < MINIMUM + 0.01


@pytest.mark.parametrize("penalty", [1e3, 1e6])
def test_a_penalty_in_part_of_the_box_derails_nothing(penalty):
    functions = [
        lambda x, f=f: penalty * (1 + (f is low) * x / 1e7) if x < 0.4 else f(x)
        for f in (low, high)
    ]
    result = optimize(functions, budget=12, initial=[12, 3])
    assert result.y < MINIMUM + 0.01 and result.model.y.max() < 20 < result.history.y.max()


def test_a_noisy_search_reports_no_lucky_draw():
    flattery, rng = [], np.random.default_rng(0)
    for seed in range(4):
        options = {"structure": js.KrigingStructure(noise="fit"), "key": jax.random.key(seed)}
        best = optimize(
            lambda x: (x - 0.3) ** 2 + 0.05 * rng.normal(), costs=[1], budget=16, **options
        )
        flattery.append((best.x - 0.3) ** 2 - np.array([best.y, best.history.y.min()]))
    reported, luckiest = np.mean(flattery, 0)
    assert abs(reported) < 0.03 < luckiest


@pytest.mark.usefixtures("result")
@pytest.mark.parametrize("budget", [1, 1.12, 2.9, 4.55])
def test_it_spends_up_to_the_budget_and_no_more(budget):
    history = optimize([low, high], budget=budget).history
    assert budget - 1 < sum([5, 100][run.fidelity] for run in history) / 100 <= budget
    assert history[-1].fidelity == 1


def test_other_units_give_the_same_runs_and_compile_nothing(compilations):
    plain = optimize([low, high], budget=6).history
    compilations.clear()
    functions = [lambda x, f=f: 1e6 * f(x / 1e-3) for f in (low, high)]
    scaled = optimize(functions, ub=1e-3, costs=[3, 60], budget=6 * 60).history
    np.testing.assert_allclose(scaled.x[:12] / 1e-3, plain.x[:12], atol=1e-3)
    assert not compilations
    jax.jit(lambda x: x + 1)(1.0)
    assert len(compilations) == 1


def test_failed_runs_are_charged_recorded_and_avoided(caplog):
    def fragile(x):
        if x < 0.3:
            raise ArithmeticError("the mesh is tangled")
        return np.nan if x > 0.76 else high(x)

    result = optimize([low, fragile], budget=14, initial=[10, 4])
    history = result.history
    expected = (history.fidelity == 1) & ((history.x < 0.3) | (history.x > 0.76))
    np.testing.assert_array_equal(history.failed, expected)
    np.testing.assert_array_equal(np.isnan(history.y), expected)
    errors = {None, "ArithmeticError: the mesh is tangled", "It returned nan."}
    assert {run.error for run in history} == errors
    assert "the mesh is tangled" in caplog.text
    assert history.spent <= 14
    assert result.y < MINIMUM + 0.05


def test_a_cheap_level_that_always_fails_is_dropped_and_constraints_hold():
    result = optimize(
        [lambda x: 1 / 0, lambda x: (high(x), x)],
        budget=15,
        objective=lambda y: y[0],
        constraints=lambda y: y[1] - 0.7,
    )
    assert result.model.num_levels == 1
    assert result.feasible
    assert 0.695 < result.x <= 0.7


def test_with_no_success_the_error_gives_the_cause_and_the_runs():
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as caught:
        optimize([low, lambda x: 1 / 0], budget=4)
    assert caught.value.history.failed.sum() == 3


def test_a_typo_stops_it_early_and_the_mended_call_starts_afresh(result, tmp_path):
    path = tmp_path / "runs.json"
    with pytest.raises(RuntimeError, match=r"in 6 tries.*NameError"):
        optimize([low, lambda x: hihg(x)], checkpoint=path)
    mended = optimize([low, high], checkpoint=path).history
    np.testing.assert_array_equal(mended.x, result.history.x)


@pytest.mark.parametrize("levels", [[1], [0, 1]], ids=["the top level", "both levels"])
def test_an_outage_stops_it_and_is_not_charged(levels, tmp_path, caplog):
    path, calls = tmp_path / "runs.json", []

    def licensed(level, x):
        calls.append(level)
        if calls.count(1) > 3 and level in levels:
            raise ConnectionError("no licence")
        return [low, high][level](x)

    with pytest.raises(RuntimeError, match=r"where it had succeeded.*no licence") as caught:
        optimize(
            [functools.partial(licensed, 0), functools.partial(licensed, 1)],
            budget=14,
            checkpoint=path,
        )
    before = caught.value.history
    assert np.bincount(before.fidelity[before.failed]).max() == 5

    after = optimize([low, high], checkpoint=path)
    kept = np.sum(~before.failed)
    assert f"Resumed {kept} runs from {path}" in caplog.text
    np.testing.assert_array_equal(after.history.x[:kept], before.x[~before.failed])
    assert not after.history.failed.any() and after.history.spent > 8
    assert after.y < MINIMUM + 0.01


def test_a_typo_does_not_use_up_a_large_design():
    with pytest.raises(RuntimeError, match="NameError") as caught:
        optimize([lambda x: lwo(x), lambda x: hihg(x)], initial=[60, 9], budget=20)
    assert np.bincount(caught.value.history.fidelity).tolist() == [6, 6]


def test_an_outage_at_the_very_end_is_not_charged(tmp_path):
    search = functools.partial(
        optimize, costs=[1], budget=4, initial=4, checkpoint=tmp_path / "runs"
    )
    assert search(Stopping(3, ConnectionError)).history.failed.sum() == 2
    assert search(high).history.failed.tolist() == [False] * 4


def test_a_region_of_failures_is_no_outage(tmp_path):
    def fragile(x):
        return x if 0.3 < x < 0.45 else np.nan

    search = functools.partial(
        optimize, costs=[1], budget=17, initial=17, checkpoint=tmp_path / "runs"
    )
    history = search(fragile).history
    good = history.x[~history.failed]
    assert len(history) == 17 and len(good) > len(set(good))
    np.testing.assert_array_equal(search(Stopping(1, SystemExit)).history.x, history.x)


def test_a_checkpoint_is_priced_at_the_costs_given(tmp_path, caplog):
    search = functools.partial(optimize, high, initial=9, checkpoint=tmp_path / "runs")
    search(costs=[3600], budget=6 * 3600)
    assert search(costs=[1], budget=9).history.cost.tolist() == [1] * 9
    assert "at the saved costs it was 21600" in caplog.text


def test_outputs_that_are_series_are_matched_by_label_after_resuming_too(tmp_path):
    outputs, stop = pd.Series({"a": 1, "b": 2}), Stopping(1, KeyboardInterrupt)
    for middle in stop, lambda x: outputs[::-1]:
        history = optimize(
            [lambda x: outputs, middle, stop],
            costs=[1, 1, 1],
            initial=[1, 1, 1],
            objective=lambda y: y[0],
            checkpoint=tmp_path / "runs",
        ).history
    assert history.y.tolist() == [[1, 2]] * 2


def test_rounding_costs_no_run():
    with pytest.raises(RuntimeError) as caught:
        optimize(lambda x: np.nan, costs=[0.1], budget=0.3)
    assert (len(caught.value.history), caught.value.history.spent) == (3, 0.3)


def test_a_given_structure_also_carries_on_without_a_failed_level():
    result = optimize(
        [lambda x: None, low, high],
        costs=[0.01, 0.05, 1],
        budget=2,
        structure=js.CoKrigingStructure(),
    )
    assert result.model.num_levels == 2


def test_ctrl_c_returns_the_runs_so_far_and_the_checkpoint_resumes(result, tmp_path):
    path = tmp_path / "runs.json"
    stopped = optimize([low, Stopping(4, KeyboardInterrupt)], checkpoint=path)
    done = len(stopped.history)
    assert stopped.interrupted
    assert stopped.y == high(stopped.x)
    np.testing.assert_array_equal(stopped.history.y, result.history.y[:done])

    simulation = Stopping()
    resumed = optimize([low, simulation], checkpoint=path)
    np.testing.assert_array_equal(resumed.history.x[:done], stopped.history.x)
    assert simulation.finished == (resumed.history.fidelity == 1).sum() - 3
    assert resumed.history.spent <= 9
    assert resumed.y < MINIMUM + 0.01
    assert optimize([low, Stopping(1, SystemExit)], checkpoint=path).y == resumed.y


def test_a_crash_leaves_every_finished_run_on_disk_and_in_the_error(tmp_path):
    path = tmp_path / "runs.json"
    with pytest.raises(SystemExit) as caught:
        optimize([low, Stopping(2, SystemExit)], checkpoint=path, initial=[6, 3])
    assert [run["y"] for run in json.loads(path.read_text())["runs"]] == list(
        caught.value.history.y
    )
    assert caught.value.history.fidelity.tolist() == [0] * 6 + [1]


def test_the_checkpoint_stays_put_when_a_simulation_changes_directory(tmp_path, monkeypatch):
    def in_its_own_folder(x):
        os.chdir(tmp_path / "case")
        return low(x)

    (tmp_path / "case").mkdir()
    monkeypatch.chdir(tmp_path)
    stop = Stopping(1, KeyboardInterrupt)
    optimize([in_its_own_folder, stop], checkpoint="runs.json", initial=[3, 1])
    assert len(json.loads((tmp_path / "runs.json").read_text())["runs"]) == 3


def test_a_file_that_is_not_this_problems_checkpoint_is_left_alone(tmp_path):
    path = tmp_path / "runs.json"
    optimize([low, Stopping(1, KeyboardInterrupt)], checkpoint=path)
    text = path.read_text()
    for content, ub, message in (
        (text, 2, "another problem"),
        (text[:-40], 1, "damaged"),
        (text.replace('"version": 1', '"version": 2'), 1, "version 2"),
        (text.replace('"fidelity": 0', '"fidelity": 7'), 1, "not one of this problem's"),
        ("x,y\n1,2\n", 1, "not a checkpoint"),
    ):
        path.write_text(content)
        with pytest.raises(ValueError, match=message):
            optimize([low, high], ub=ub, checkpoint=path)
        assert path.read_text() == content


def test_the_progress_bar_shows_the_spending(capsys):
    optimize([low, Stopping(2, KeyboardInterrupt)], initial=[4, 2], progress=True)
    assert "spent 1.2 of 9" in capsys.readouterr().err


def test_levels_with_different_outputs_stop_it_at_once():
    with pytest.raises(ValueError, match=r"same 1 outputs.*level 1 returned \[1.0, 2.0\]"):
        optimize([low, lambda x: (1, 2)])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"budget": 0.5}, ValueError, "enough for a high-fidelity run"),
        ({"budget": np.inf}, ValueError, "finite"),
        ({"costs": [1]}, ValueError, "each of the 2 levels"),
        ({"initial": [5]}, ValueError, "each of the 2 levels"),
        ({"lb": 1}, ValueError, "nothing to choose"),
        ({"objective": 3}, TypeError, "functions of the outputs"),
        ({"structure": js.VariableFidelityStructure()}, TypeError, "no error bars"),
        ({"structure": js.KrigingStructure()}, ValueError, "single level"),
        ({"workers": 2}, TypeError, "need an `executor`"),
        ({"executor": 2}, TypeError, "must be a concurrent"),
        ({"key": 3}, TypeError, "JAX key"),
        ({"checkpoint": "no/such/folder/runs.json"}, FileNotFoundError, "no/such/folder"),
    ],
)
def test_bad_arguments_are_named_before_any_run_is_paid_for(arguments, error, message):
    simulation = Stopping()
    with pytest.raises(error, match=message):
        optimize([simulation, simulation], **arguments)
    assert simulation.finished == 0
