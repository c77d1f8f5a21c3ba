"""Run the simulators and save three designs of each problem: real_cases.py FOLDER [PROBLEM...].

A case is FOLDER/develop/PROBLEM-K.npz or FOLDER/report/PROBLEM-K.npz, and one that exists is left
alone. Designs 0 and 2 are nested and design 1 is not. The three share their test points.
"""

import sys
import time
import zlib
from pathlib import Path

import numpy as np
from accuracy_problems import _containing
from scipy.stats import qmc
from simulators import DEVELOP, REPORT

DESIGNS = 3
TESTS = 120


def cases(problem):
    """The problem's designs, and the correlation of its two levels at the test points."""
    rng = np.random.default_rng(zlib.crc32(problem.name.encode()))  # whatever the lists' order
    lower, upper = np.transpose(problem.bounds)

    def hypercube(count):
        return qmc.LatinHypercube(len(lower), rng=rng).random(count)

    def samples(name, unit, fine):
        x = lower + (upper - lower) * unit
        y = problem.run(x, fine=fine)
        if not np.isfinite(y).all():
            raise RuntimeError(f"{problem.name} failed at {x[~np.isfinite(y)]}")
        return {f"x_{name}": x, f"y_{name}": y}

    test, designs = samples("test", hypercube(TESTS), True), []
    for design in range(DESIGNS):
        low, high = map(hypercube, problem.counts)
        if design % 2 == 0:
            low = _containing(low, high)
        designs.append(samples("low", low, False) | samples("high", high, True) | test)
    return designs, np.corrcoef(problem.run(test["x_test"], fine=False), test["y_test"])[0, 1]


def main(folder, *names):
    for half, problems in {"develop": DEVELOP, "report": REPORT}.items():
        Path(folder, half).mkdir(parents=True, exist_ok=True)
        for problem in problems:
            paths = [Path(folder, half, f"{problem.name}-{k}.npz") for k in range(DESIGNS)]
            if all(map(Path.exists, paths)) or (names and problem.name not in names):
                continue
            start = time.process_time()
            designs, correlation = cases(problem)
            for path, design in zip(paths, designs, strict=True):
                if not path.exists():
                    np.savez(path, **design)
            seconds = time.process_time() - start
            print(f"{problem.name}: correlation {correlation:.3f}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
