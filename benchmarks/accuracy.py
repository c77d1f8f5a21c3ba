"""Co-kriging's error and coverage beside SMT's `MFK`, on problems that it was not tuned on.

An error is the RMSE over the truth's standard deviation, floored so that one exactly solvable
problem cannot carry the mean. Means of errors are geometric. Name problems to run only those.
"""

import sys
import warnings

import numpy as np
from accuracy_problems import PROBLEMS
from timing import header, row

import jaxsurr as js

FLOOR = 1e-3
DESIGNS = 4
FEW = 1, 2, 3


def fit_cokriging(levels, kept=None):
    """With only the first `kept` high-fidelity samples, if that is given."""
    *cheaper, (x, y) = levels
    weights = np.arange(len(x)) < (kept or len(x))
    return js.fit(js.CoKrigingStructure(), x, y, weights=weights, low=cheaper)


def fit_mfk(levels):
    from smt.applications import MFK  # slow to import, and not needed to time our own fit

    *cheaper, (x, y) = levels
    model = MFK(theta0=[1.0] * x.shape[1], print_global=False)
    for level, samples in enumerate(cheaper):
        model.set_training_values(*samples, name=level)
    model.set_training_values(x, y)
    model.train()
    return model


def score(mean, deviation, truth):
    """The error, and the share of the truth inside the 95% band."""
    miss = np.ravel(mean) - truth
    error = np.sqrt(np.mean(miss**2)) / truth.std()
    return max(error, FLOOR), np.mean(np.abs(miss) <= 1.96 * np.ravel(deviation))


def score_cokriging(problem, seed, kept=None):
    levels, (x, truth) = problem.design(seed)
    model = fit_cokriging(levels, kept)
    return score(js.predict(model, x), js.predict_std(model, x), truth)


def score_mfk(problem, seed):
    levels, (x, truth) = problem.design(seed)
    model = fit_mfk(levels)
    return score(model.predict_values(x), np.sqrt(np.abs(model.predict_variances(x))), truth)


def average(scores):
    errors, coverages = np.moveaxis(scores, -1, 0)
    return np.stack([np.exp(np.log(errors).mean(0)), coverages.mean(0)], axis=-1)


def report(name, inputs, counts, scores):
    (ours, our_coverage), (theirs, their_coverage), *few = scores
    errors = f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}"
    scarce = ", ".join(f"{coverage:.0%}" for _, coverage in few)
    row(name, inputs, counts, *errors, f"{our_coverage:.0%}", f"{their_coverage:.0%}", scarce)


def main(names):
    titles = "Error", "MFK's", "Ratio", "Coverage", "MFK's", "Coverage with 1, 2, 3 samples"
    header("Problem", "Inputs", "Samples", *titles)
    results = []
    for problem in PROBLEMS:
        if names and problem.name not in names:
            continue
        scores = [
            [score_cokriging(problem, seed), score_mfk(problem, seed)]
            + [score_cokriging(problem, seed, kept) for kept in FEW]
            for seed in range(DESIGNS)
        ]
        results.append(average(scores))
        report(problem.name, len(problem.bounds), " + ".join(map(str, problem.counts)), results[-1])
    report("**All**", "", "", average(results))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # SMT warns of every design that is not nested
    main(sys.argv[1:])
