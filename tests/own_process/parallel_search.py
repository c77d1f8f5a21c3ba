"""A search on other processes, one of which is killed: parallel_search.py FOLDER MODE.

Every run of it is from the design, so nothing is compiled before the last one.
"""

import functools
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jaxsurr as js

RUNS = 8


def simulate(folder, driver, mode, x):
    if x["n"] == 5 and not (folder / "killed").exists():
        (folder / "killed").touch()
        os.kill(driver if mode == "driver" else os.getpid(), signal.SIGKILL)
    time.sleep(0.1)
    with (folder / "finished").open("a") as log:
        print(x["n"], file=log)
    return {"loss": (x["n"] - 3) ** 2}


def search(folder, mode, executor):
    result = js.optimize(
        functools.partial(simulate, folder, os.getpid(), mode),
        space=js.Space({"n": range(RUNS)}),
        costs=[1],
        budget=RUNS,
        initial=RUNS,
        checkpoint=folder / "runs.json",
        executor=executor,
        workers=2,
        progress=False,
    )
    print(result.x, sorted(result.history.x["n"].tolist()), result.history.failed.sum())


if __name__ == "__main__":
    folder, mode = Path(sys.argv[1]), sys.argv[2]
    if mode == "dask":
        from distributed import Client, LocalCluster

        options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
        with LocalCluster(**options, host="127.0.0.1") as cluster, Client(cluster) as client:
            search(folder, mode, client.get_executor())
    else:
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            search(folder, mode, pool)
