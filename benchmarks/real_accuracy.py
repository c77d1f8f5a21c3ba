"""Co-kriging beside its peers, on a folder that `real_cases.py` and `peers.py` have filled.

An error is the RMSE over the truth's standard deviation, floored as in `accuracy.py`. Means of
errors are geometric. A peer that fails counts as a constant prediction, with an error of 1.

    real_accuracy.py FOLDER [more-runs]
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import jax
import numpy as np
from accuracy import FLOOR, score
from timing import header, row

import jaxsurr as js


def problem_of(case):
    return case.rsplit("-", 1)[0]


def mean_error(errors):
    return float(np.exp(np.log(np.maximum(list(errors), FLOOR)).mean()))


def peers_errors(folder):
    errors = defaultdict(lambda: defaultdict(list))
    for line in csv.DictReader((folder / "peers.csv").read_text().splitlines()):
        error = np.nan_to_num(float(line["nrmse"]), nan=1)
        errors[problem_of(line["case"])][line["peer"]].append(error)
    return {name: {peer: mean_error(e) for peer, e in row.items()} for name, row in errors.items()}


def fitted(case, key=0):
    low, key = (case["x_low"], case["y_low"]), jax.random.key(key)
    return js.fit(js.CoKrigingStructure(), case["x_high"], case["y_high"], low=low, key=key)


def error_of(model, case):
    return score(model(case["x_test"]), 0, case["y_test"])[0]


def measure(case):
    x, y, queries, truth = (case[name] for name in ("x_high", "y_high", "x_test", "y_test"))
    model = fitted(case)
    error, coverage = score(model(queries), js.predict_std(model, queries), truth)
    alone, validation = js.fit(js.KrigingStructure(), x, y), js.cross_validate(model)
    alone, alone_coverage = score(alone(queries), js.predict_std(alone, queries), truth)
    return {
        "error": error,
        "by_key": [error_of(each, case) for each in (model, fitted(case, 1), fitted(case, 2))],
        "coverage": coverage,
        "over_alone": error / alone,
        "alone_coverage": alone_coverage,
        "over_estimate": error / max(validation.rmse / truth.std(), FLOOR),
        "estimated_coverage": validation.coverage,
        "nested": all((case["x_low"] == point).all(1).any() for point in x),
    }


def report(name, cases, error, best):
    def column(key):
        return [case[key] for case in cases]

    by_key = list(map(mean_error, np.transpose(column("by_key"))))
    row(
        name,
        f"{error:.3f}",
        f"{error / best:.2f}",
        f"{np.median(column('over_alone')):.2f}",
        *(f"{np.mean(column(key)):.0%}" for key in ("coverage", "estimated_coverage")),
        f"{np.median(column('over_estimate')):.2f}",
        f"{max(by_key) / min(by_key):.2f}",
    )


def main(folder):
    peers, results, errors = peers_errors(folder), {}, {}
    titles = "Over the best peer's", "Over Kriging's alone", "Coverage", "Estimated"
    header("Problem", "Error", *titles, "Error over its estimate", "Worst key over best")
    for name in sorted(peers):
        results[name] = [measure(np.load(path)) for path in sorted(folder.glob(f"{name}-*.npz"))]
        errors[name] = mean_error(case["error"] for case in results[name])
        report(name, results[name], errors[name], min(peers[name].values()))
    cases, error = [case for each in results.values() for case in each], mean_error(errors.values())
    report("**All**", cases, error, mean_error(min(each.values()) for each in peers.values()))

    print()
    for peer in next(iter(peers.values())):
        print(f"Error over {peer}'s: {error / mean_error(e[peer] for e in peers.values()):.2f}")
    for nested in True, False:
        ratios = [case["over_estimate"] for case in cases if case["nested"] == nested]
        print(f"Error over its estimate, {'' if nested else 'not '}nested: {np.median(ratios):.2f}")
    print(f"Coverage of Kriging alone: {np.mean([case['alone_coverage'] for case in cases]):.0%}")
    swayed = np.mean([max(case["by_key"]) > 1.5 * min(case["by_key"]) for case in cases])
    print(f"Designs on which one key has 1.5 times another's error: {swayed:.0%}")


def more_runs(folder):
    """The first design, with the expensive runs of more and more of the others."""
    header("Problem", "Runs", "Error", "Twice the runs", "Four times")
    for name in sorted(peers_errors(folder)):
        cases = [dict(np.load(path)) for path in sorted(folder.glob(f"{name}-*.npz"))]
        errors = []
        for count in 1, 2, 4:
            runs = {k: np.concatenate([c[k] for c in cases[:count]]) for k in ("x_high", "y_high")}
            errors.append(error_of(fitted(cases[0] | runs), cases[0]))
        row(name, len(cases[0]["y_high"]), *(f"{error:.3f}" for error in errors))


if __name__ == "__main__":
    (more_runs if sys.argv[2:] == ["more-runs"] else main)(Path(sys.argv[1]))
