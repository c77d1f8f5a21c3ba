"""Co-kriging beside SMT's `MFK`. The two fit different models, so only their times compare."""

import time

import numpy as np
from accuracy import fit_mfk
from timing import best, duration, header, levels_of, once, row, with_gradient

import jaxsurr as js


def fit(levels):
    return js.fit(js.CoKrigingStructure(), *levels[-1], low=levels[:-1])


def _beside_mfk(counts, inputs, points):
    levels = levels_of(counts, inputs)
    model, peer = fit(levels), fit_mfk(levels)
    mean, deviation = best(js.predict, model, points), best(js.predict_std, model, points)
    return (
        f"{duration(mean)}, {best(peer.predict_values, points) / mean:.2g}x",
        f"{duration(deviation)}, {best(peer.predict_variances, points) / deviation:.2g}x",
        f"{best(with_gradient(js.predict), model, points) / mean:.1f}",
    )


def queries():
    header("Inputs", "Samples", "Queries", "`predict`", "`predict_std`", "Gradient / `predict`")
    for inputs, counts, count in [
        (4, [60, 12], 20_000),
        (8, [300, 30], 20_000),
        (1, [23, 7], 50_001),
        (13, [157, 41], 9_999),
    ]:
        points = np.random.default_rng(0).random((count, inputs))
        cells = _beside_mfk(counts, inputs, points)
        row(inputs, " + ".join(map(str, counts)), f"{count:,}", *cells)

    model, points = fit(levels_of([2900, 100], 8)), np.random.default_rng(0).random((20_000, 8))
    once(model, points)
    start = time.process_time()
    once(model, points)
    seconds = (time.process_time() - start) / len(points)
    print(f"\nOn 2900 + 100 samples of 8 inputs, a query takes {duration(seconds)} of CPU.")


def fits():
    header("Inputs", "Samples", "Outputs", "`fit`", "MFK / ours")
    for inputs, counts, outputs in [
        (4, [60, 12], 1),
        (6, [100, 14], 1),
        (7, [120, 20], 1),
        (10, [120, 20], 1),
        (1, [71, 75, 42], 3),
    ]:
        levels = levels_of(counts, inputs, outputs)
        ours = best(fit, levels, quick=5)
        theirs = sum(once(fit_mfk, [(x, y[:, k]) for x, y in levels]) for k in range(outputs))
        row(inputs, " + ".join(map(str, counts)), outputs, duration(ours), f"{theirs / ours:.1f}")
