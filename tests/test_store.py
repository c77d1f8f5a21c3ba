"""Saving and loading."""

import io
import json
import zipfile

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from saved_models import (
    FORMAT_1,
    FORMAT_2,
    FORMAT_3,
    FORMAT_4,
    KINDS,
    QUERIES,
    STRUCTURES,
    HalvingStructure,
    X,
    Y,
    with_kinds,
)
from support import SmootherStructure, assert_close, expensive, forget_calls, points, run_code

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("store")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model"
    js.save(path, js.fit(js.VariableFidelityStructure(), X, Y))
    return path


def rewrite(path, **changes):
    """Replaces members of the archive, or entries of its manifest."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    arrays = {name: value for name, value in changes.items() if name.endswith(".npy")}
    entries = {name: value for name, value in changes.items() if name not in arrays}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | arrays).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder in (FORMAT_1, FORMAT_2) for name in STRUCTURES]
    + [(FORMAT_3, name) for name in STRUCTURES if "kriging" in name],
    ids=lambda value: getattr(value, "name", value),
)
def test_every_format_keeps_opening(name, folder, tmp_path, traces):
    expected = json.loads((folder / "answers.json").read_text())[name]
    model = js.load(folder / f"{name}.jaxsurr")
    assert "_fit" not in [trace["fun_name"] for trace in traces]
    assert np.array_equal(model.x, X)
    assert_close(model.y, Y, 1e-15)
    assert_close(model(QUERIES), expected["predict"], 1e-9)
    if "kriging" in name:
        assert_close(js.predict_std(model, QUERIES), expected["predict_std"], 1e-7)

    js.save(tmp_path / "again", model)
    forget_calls()  # so that one program answers both
    assert np.array_equal(js.load(tmp_path / "again")(QUERIES), model(QUERIES))


@pytest.mark.parametrize("name", ["kriging", "cokriging"])
def test_a_model_with_categories_keeps_opening(name):
    expected = json.loads((FORMAT_4 / "answers.json").read_text())[name]
    model, queries = js.load(FORMAT_4 / f"{name}.jaxsurr"), with_kinds(QUERIES)
    assert model.categories == {"kind": KINDS} and np.array_equal(model.x[:, :2], X)
    assert_close(model(queries), expected["predict"], 1e-9)
    assert_close(js.predict_std(model, queries), expected["predict_std"], 1e-7)


def test_an_old_file_of_an_own_structure_that_holds_kriging(tmp_path):
    model = js.load(FORMAT_1 / "own_kriging.jaxsurr", structure=HalvingStructure())
    assert_close(model(X), Y, 1e-6)
    js.save(tmp_path / "again", model)
    assert js.load(tmp_path / "again", structure=HalvingStructure()) == model


@pytest.mark.parametrize("name", ["nested", "kriging", "cokriging"])
def test_a_format_1_model_can_be_updated(name):
    model = js.load(FORMAT_1 / f"{name}.jaxsurr")
    y, fidelity = model(QUERIES[0]) + 1e-3, "high" if model.num_levels > 1 else None
    assert_close(
        js.update(model, QUERIES[0], y, fidelity=fidelity, retune=False)(QUERIES[0]), y, 1e-6
    )


def test_a_new_process_predicts_the_same_bits_without_xgboost_and_updates(tmp_path):
    script = f"""
        import sys, numpy as np, jaxsurr as js
        from saved_models import QUERIES, X, Y
        path = {str(tmp_path / "model")!r}
    """
    first = run_code(
        script
        + """
        trees, kriging = js.XGBoostStructure(num_round=3), js.KrigingStructure(theta=2)
        model = js.fit(js.VariableFidelityStructure(5, trees, kriging), X, Y)
        js.save(path, model)
        print(model(QUERIES).tolist())
    """
    )
    second = run_code(
        script
        + """
        sys.modules["xgboost"] = None
        print(js.load(path)(QUERIES).tolist())
        del sys.modules["xgboost"]
        assert abs(js.update(js.load(path), QUERIES[0], 3, fidelity="high")(QUERIES[0]) - 3) < 1e-9
    """
    )
    assert first == second


def test_reserved_models_stacks_and_names(tmp_path):
    frame = pd.DataFrame(X, columns=["größe", "$b$"])
    named = js.fit(js.VariableFidelityStructure(), frame, Y, lb=-1, key=jax.random.key(7))
    reserved = js.update(js.reserve(named, low=3), [0.5, 0.5], 1.0)
    stack = jax.jit(jax.vmap(lambda theta: js.fit(js.KrigingStructure(theta=theta), X, Y)))(
        np.array([[9.0, 4], [8, 7], [5, 6]])
    )
    for model in named, reserved, reserved.eps_surr, stack:
        js.save(tmp_path / "model", model)
        loaded = js.load(tmp_path / "model")
        assert jax.tree.structure(loaded) == jax.tree.structure(model)
        for before, after in zip(jax.tree.leaves(model), jax.tree.leaves(loaded), strict=True):
            assert_close(after, before, 1e-12)


@pytest.mark.parametrize(
    "own",
    [
        SmootherStructure(0.2),
        js.NeuralStructure(eqx.nn.MLP(2, 1, 4, 1, key=jax.random.key(0)), opt=optax.sgd(0.1)),
    ],
    ids=["structure", "network"],
)
def test_own_code_is_asked_for(own, tmp_path):
    path, structure = tmp_path / "model", js.VariableFidelityStructure(5, own)
    model = js.update(js.fit(structure, X, Y), [0.5, 0.5], 1.0, fidelity="high")
    js.save(path, model)
    with pytest.raises(ValueError, match=r"your own .* load\(path, structure=\.\.\.\)"):
        js.load(path)
    with pytest.raises(ValueError, match="differs from the saved one"):
        js.load(path, structure=js.VariableFidelityStructure())
    assert np.array_equal(js.load(path, structure=structure)(QUERIES), model(QUERIES))


def test_a_subclass_of_ours_is_your_own_code(tmp_path):
    class Mine(js.VariableFidelityStructure):
        pass

    model = js.fit(Mine(), X, Y)
    js.save(tmp_path / "model", model)
    assert js.load(tmp_path / "model", structure=Mine()) == model


def test_another_activation_is_noticed(tmp_path):
    def structure(activation):
        return js.NeuralStructure(eqx.nn.MLP(2, 1, 4, 1, activation, key=jax.random.key(0)))

    js.save(tmp_path / "model", js.fit(structure(jax.nn.tanh), X, Y))
    with pytest.raises(ValueError, match="predicts otherwise"):
        js.load(tmp_path / "model", structure=structure(jax.nn.gelu))


class Zero(js.AbstractSurrogate):
    """Its predictions are rounding errors, of a size that depends on the CPU."""

    error: float = eqx.field(static=True)

    def evaluate(self, point):
        return self.error * point[:1]


class ZeroStructure(js.AbstractStructure):
    error: float = eqx.field(static=True)

    def fit(self, samples, key):
        return Zero(1 / (1 / self.error))


def test_other_rounding_is_no_other_code_and_an_error_is_no_damage(tmp_path):
    js.save(tmp_path / "model", js.fit(ZeroStructure(1e-16), X, Y))
    assert_close(js.load(tmp_path / "model", structure=ZeroStructure(-2e-16))(QUERIES), 0, 1e-15)
    with pytest.raises(ZeroDivisionError):
        js.load(tmp_path / "model", structure=ZeroStructure(0))


def test_the_file_grows_linearly(tmp_path):
    x = points(600)
    js.save(tmp_path / "model", js.fit(js.KrigingStructure(theta=300), x, expensive(x)))
    assert (tmp_path / "model").stat().st_size < 600 * 8 * 15


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError("No space left on device")

    before, model = saved.read_bytes(), js.load(saved)
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        js.save(saved, model)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: b"x,y\n1,2\n",
        lambda content: content.replace(X[0].tobytes(), X[1].tobytes()),
    ],
    ids=["cut short", "empty", "text", "changed bytes"],
)
def test_damaged_files(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="not a jaxsurr model, or it is cut short"):
        js.load(saved)


def npy_header(shape, descr):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"shape": shape, "descr": descr, "fortran_order": False}
    )
    return header.getvalue()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 5}, "newer format version 5.*Upgrade"),
        ({"format": "other"}, "not a jaxsurr model"),
        ({"capacities": [10, 10**12]}, "Too many samples"),
        ({"stack": [10**9]}, "in a stack of"),
        ({"counts": [10, 7]}, "row counts disagree"),
        ({"structure": {"class": "Popen", "arguments": {}}}, "not a jaxsurr model"),
        ({"box.npy": npy_header((10**12,), "<f8")}, "box.npy claims float64 of shape"),
        ({"box.npy": npy_header((2, 2), "|O")}, "box.npy claims object"),
    ],
)
def test_files_that_claim_too_much(saved, changes, message):
    rewrite(saved, **changes)
    with pytest.raises(ValueError, match=message):
        js.load(saved)
