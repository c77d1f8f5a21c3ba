"""Every example, and all the code in the README, the manual and the docstrings."""

import doctest
import importlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cheap, expensive, points, run_python

import jaxsurr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXPECTED_OUTPUT = {
    "tutorial": r"1\.200000.*alone: RMSE [4-9].*model: RMSE [12].*co-kriging: RMSE 0\.[0-4]",
    "batch_evaluation": r"surrogate: (0\.73)\d.*truth: +\1",
    "minimise_with_optax": r"minimum at \(0\.30, -0\.40\)",
    "many_surrogates": r"1000 models; largest error 0\.00",
    "constrained_design": r"lift 0\.90.*drag 9[45]\.\d+; the least possible is 94\.94",
}


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("name", EXPECTED_OUTPUT)
def test_example(name, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    run_example(name, monkeypatch)
    assert re.search(EXPECTED_OUTPUT[name], capsys.readouterr().out, re.DOTALL)


def test_sharding_example():
    result = run_python(ROOT / "examples" / "sharding.py")
    assert result.stdout.count("(20000,)") == result.stdout.count("(16, 60)") == 4, result.stderr


def test_every_example_is_run():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {
        *EXPECTED_OUTPUT,
        "sharding",
        "fit_csv",
    }


@pytest.fixture
def fit_csv(tmp_path, monkeypatch, capsys):
    """Runs the CSV example, with the cheap file saved by `save`."""

    def run(save, *options):
        x_low, x_high = points(80), points(16)
        low = pd.DataFrame({"a": x_low[:, 0], "b": x_low[:, 1], "y": cheap(x_low)})
        high = pd.DataFrame({"a": x_high[:, 0], "b": x_high[:, 1], "y": expensive(x_high)})
        (tmp_path / "low.csv").write_text(save(low), "utf-8", newline="")
        high.to_csv(tmp_path / "high.csv", index=False)
        run_example("fit_csv", monkeypatch, tmp_path / "low.csv", tmp_path / "high.csv", *options)
        return capsys.readouterr().out

    return run


def plain(frame, **options):
    return frame.to_csv(index=False, **options)


@pytest.mark.xdist_group("csv")
@pytest.mark.parametrize(
    "save",
    [
        lambda frame: plain(frame[["y", "b", "a"]]),
        lambda frame: "\ufeff" + plain(frame, lineterminator="\r\n"),
        lambda frame: plain(frame).replace("\n", "\n\n,,\n", 3),
        lambda frame: plain(frame).replace(",", ", "),
        lambda frame: plain(frame).replace("\n", ",\n"),
        lambda frame: plain(frame, sep=";"),
        lambda frame: plain(frame, sep="\t"),
        lambda frame: plain(frame.assign(status="converged", seconds=frame.index)),
        lambda frame: frame.to_csv(),
    ],
    ids=[
        "reordered",
        "windows",
        "empty rows",
        "spaces",
        "trailing commas",
        "semicolons",
        "tabs",
        "extra columns",
        "index",
    ],
)
def test_csv_example_reads_the_same_data(fit_csv, save):
    clean = fit_csv(plain)
    alone, with_cheap = np.array(clean.split()[-2:], float)
    assert with_cheap < alone
    assert fit_csv(save) == clean


@pytest.mark.xdist_group("csv")
@pytest.mark.parametrize(
    "save",
    [
        lambda frame: plain(frame.rename(columns={"a": "A"})),
        lambda frame: plain(frame, sep=";", decimal=","),
        lambda frame: plain(frame, decimal=","),
        lambda frame: plain(frame).replace(".", ","),
        lambda frame: "Results,,\n" + plain(frame),
        lambda frame: "Results\n" + plain(frame),
    ],
    ids=["misspelt", "continental", "quoted commas", "bare commas", "title row", "title"],
)
def test_csv_example_refuses_what_it_would_misread(fit_csv, save):
    with pytest.raises(SystemExit, match="Expected one header line"):
        fit_csv(save)


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), {"__name__": "__main__"})


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jaxsurr.__all__ if not re.search(f"`{name}[`(]", reference)] == []


def test_docstrings():
    modules = pkgutil.walk_packages(jaxsurr.__path__, "jaxsurr.")
    results = [doctest.testmod(importlib.import_module(module.name)) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
