"""Kriging beside scikit-learn, egobox and SMT."""

import egobox
import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from smt.surrogate_models import KRG
from timing import best, duration, header, once, ridge_samples, row

import jaxsurr as js


# Each fits a Gaussian correlation, but for ours, and returns functions for the mean and deviation.
def ours(x, y):
    model = js.fit(js.KrigingStructure(), x, y)
    return model, lambda queries: js.predict_std(model, queries)


def scikit_learn(x, y):
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 0.3), (0.01, 100))
    model = GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit(x, y)
    return model.predict, lambda queries: model.predict(queries, return_std=True)[1]


def egobox_gpx(x, y):
    model = egobox.Gpx.builder(seed=0).fit(x, y)
    return model.predict, model.predict_var


def smt_krg(x, y):
    model = KRG(theta0=[1.0], print_global=False)
    model.set_training_values(x, y)
    model.train()
    return model.predict_values, model.predict_variances


PEERS = {"scikit-learn": scikit_learn, "egobox": egobox_gpx, "SMT": smt_krg}
MOST_SAMPLES = {"scikit-learn": 1000, "egobox": 1000, "SMT": 300}
"""Beyond this a peer's fit takes minutes."""


def peers_for(count):
    return {name: peer for name, peer in PEERS.items() if count <= MOST_SAMPLES[name]}


def queries(shapes=((2, 100), (8, 300), (20, 200), (4, 1000))):
    header(
        "Inputs", "Samples", "`predict`", "Best peer / ours", "`predict_std`", "Best peer / ours"
    )
    for inputs, count in shapes:
        data, points = ridge_samples(count, inputs), ridge_samples(20_000, inputs)[0]
        peers = [peer(*data) for peer in peers_for(count).values()]
        cells = []
        for index, function in enumerate(ours(*data)):
            seconds = best(function, points)
            fastest = min(best(peer[index], points) for peer in peers)
            cells += [duration(seconds), f"{fastest / seconds:.1f}"]
        row(inputs, count, *cells)


def fits(shapes=((2, 100), (8, 100), (4, 300), (4, 1000))):
    header("Inputs", "Samples", "`fit`", "Error", *(f"{name} / ours (error)" for name in PEERS))
    for inputs, count in shapes:
        data, (points, truth) = ridge_samples(count, inputs), ridge_samples(2000, inputs)

        def timed(library, data=data, points=points, truth=truth):
            fitted = []
            seconds = once(lambda: fitted.extend(library(*data)))
            miss = np.ravel(fitted[0](points)) - truth
            return seconds, f"{np.sqrt(np.mean(miss**2)) / truth.std():.2g}"

        seconds, error = best(ours, *data, quick=1), timed(ours)[1]
        results = [timed(peer) for peer in peers_for(count).values()]
        cells = [f"{theirs / seconds:.1f} ({their_error})" for theirs, their_error in results]
        row(inputs, count, duration(seconds), error, *cells, *[""] * (len(PEERS) - len(cells)))
