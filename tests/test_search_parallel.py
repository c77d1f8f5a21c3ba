"""`optimize` on executors: it keeps its workers busy, and no finished run is lost or made twice."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from test_search_optimize import MINIMUM, high, low, optimize

pytestmark = pytest.mark.xdist_group("search_optimize")

SCRIPT = Path(__file__).parent / "own_process" / "parallel_search.py"


def test_a_slow_run_holds_up_no_other_and_the_budget_counts_it():
    calls, release, together = [], threading.Event(), threading.Barrier(3, timeout=60)

    def cheap(x):
        if len(calls) < 3:
            calls.append("cheap")
            together.wait()
        return low(x)

    def expensive(x):
        calls.append(x)
        if len(calls) == 4:
            assert release.wait(200)
        if len(calls) == 9:
            release.set()
        return high(x)

    with ThreadPoolExecutor(8) as pool:
        result = optimize([cheap, expensive], budget=13, executor=pool, workers=3)
    history = result.history
    made = history.x[history.fidelity == 1]
    assert not history.failed.any() and 12 < history.spent <= 13
    assert sorted(made) == sorted(set(calls[3:])) and made.tolist().index(calls[3]) >= 3
    assert result.y < MINIMUM + 0.05


def test_an_error_waits_for_the_runs_that_are_going():
    def slow(x):
        time.sleep(1)
        return x, x

    def quick(x):
        time.sleep(0.3)
        return x, x

    with ThreadPoolExecutor(2) as pool, pytest.raises(ValueError, match="say what to") as caught:
        optimize([quick, slow], initial=[1, 1], executor=pool, workers=2)
    assert caught.value.history.fidelity.tolist() == [0, 1]


def start(folder, mode):
    command = [sys.executable, SCRIPT, folder, mode]
    with (folder / "output").open("w") as output:
        return subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)


def finished(folder):
    return sorted(map(int, (folder / "finished").read_text().split()))


def assert_completes(folder, mode):
    assert start(folder, mode).wait(200) == 0, (folder / "output").read_text()
    assert f"{{'n': 3}} {[*range(8)]} 0" in (folder / "output").read_text()
    assert finished(folder) == [*range(8)]
    assert not [*folder.glob("*.run")]


def test_a_killed_process_breaks_its_pool_and_the_same_call_resumes(tmp_path):
    assert start(tmp_path, "worker").wait(200) == 1
    assert "BrokenProcessPool" in (tmp_path / "output").read_text()
    assert_completes(tmp_path, "worker")


def test_runs_that_outlive_a_killed_driver_are_kept(tmp_path):
    driver = start(tmp_path, "driver")
    assert driver.wait(200) == -signal.SIGKILL
    time.sleep(1.5)
    os.killpg(driver.pid, signal.SIGKILL)
    saved = [run["x"]["n"] for run in json.loads((tmp_path / "runs.json").read_text())["runs"]]
    assert 5 in np.setdiff1d(finished(tmp_path), saved)
    assert_completes(tmp_path, "driver")


def test_dask_carries_on_without_a_killed_worker(tmp_path):
    assert_completes(tmp_path, "dask")
    assert (tmp_path / "killed").exists()
