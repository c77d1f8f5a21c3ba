"""Every structure through every interface, beside the fastest of its peers.

A cell is our time, then the peer's time over ours. Where a peer fits the same model, the answers
are checked to agree. Lobachevsky and Wendland have no Python peer, so SciPy's cubic stands in.
"""

import jax
import numpy as np
import xgboost
from scipy.interpolate import RBFInterpolator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from smt.surrogate_models import IDW
from timing import (
    best,
    duration,
    header,
    once,
    require_agreement,
    row,
    truth,
    two_levels,
    with_gradient,
)

import jaxsurr as js


def scipy(kernel, **options):
    return lambda x, y: RBFInterpolator(x, y, kernel=kernel, **options)


def smt_inverse_distance(x, y):
    model = IDW(p=1, print_global=False)
    model.set_training_values(x, y)
    model.train()
    return lambda x: model.predict_values(x)[:, 0]


def scikit_learn(*steps):
    return lambda x, y: make_pipeline(*steps).fit(x, y).predict


def trees(x, y):
    return xgboost.train({}, xgboost.DMatrix(x, y), 100).inplace_predict


def network(**options):
    return scikit_learn(
        StandardScaler(),
        MLPRegressor(hidden_layer_sizes=(32, 32), activation="tanh", random_state=0, **options),
    )


# The structure, its peer's name and fit, and how closely they agree as a share of the spread.
CASES = {
    "cubic": (js.RadialBasisStructure("cubic"), "SciPy", scipy("cubic"), 1e-6),
    "thin plate": (
        js.RadialBasisStructure("thin_plate"),
        "SciPy",
        scipy("thin_plate_spline", degree=2),
        1e-6,
    ),
    "Kriging, given `theta`": (
        js.KrigingStructure(theta=1, kernel="matern32"),
        "scikit-learn",
        scikit_learn(GaussianProcessRegressor(Matern(1, "fixed", 1.5), normalize_y=True)),
        0.1,  # its mean is not the least-squares one
    ),
    "linear": (js.LinearStructure(), "scikit-learn", scikit_learn(LinearRegression()), 1e-6),
    "quadratic": (
        js.SecondOrderPolynomialStructure(),
        "scikit-learn",
        scikit_learn(PolynomialFeatures(), LinearRegression()),
        1e-6,
    ),
    "inverse distance": (js.InverseDistanceStructure(), "SMT", smt_inverse_distance, 1e-6),
    "Lobachevsky": (js.LobachevskyStructure(), "SciPy", scipy("cubic"), None),
    "Wendland": (js.WendlandStructure(), "SciPy", scipy("cubic"), None),
    "neural": (js.NeuralStructure(), "scikit-learn", network(solver="lbfgs"), None),
    "trees": (js.XGBoostStructure(), "XGBoost", trees, None),
}


def _interfaces(structure, fit_peer, tolerance, x, y, queries):
    first_call = once(lambda: js.fit(structure, x, y)(queries))
    model, peer = js.fit(structure, x, y), fit_peer(x, y)
    if tolerance:
        require_agreement(model(queries[:999]), peer(queries[:999]), tolerance)
    peer_fit, peer_predict = best(fit_peer, x, y), best(peer, queries)

    def cell(theirs, function, *arguments):
        ours = best(function, *arguments)
        return f"{duration(ours)}, {theirs / ours:.2g}x"

    stack = jax.tree.map(lambda leaf: jax.numpy.stack([leaf] * 8), model)
    return [
        duration(first_call),
        cell(peer_fit, js.fit, structure, x, y),
        cell(peer_fit, js.update, js.reserve(model, 1), queries[0], 0.5),
        cell(peer_predict, js.predict, model, queries),
        cell(peer_predict, jax.jit(js.predict), model, queries),
        cell(peer_predict, jax.jit(jax.vmap(js.predict, (None, 0))), model, queries),
        cell(
            8 * best(peer, queries[::8].copy()),
            jax.jit(jax.vmap(js.predict, (0, None))),
            stack,
            queries[::8].copy(),
        ),
        cell(peer_predict, with_gradient(js.predict), model, queries),
    ]


def interfaces(names=CASES, sizes=((3, 61, 997), (7, 1200, 30_011))):
    for inputs, samples, count in sizes:
        *_, x, y = two_levels(inputs, samples, 1)
        queries = np.random.default_rng(0).random((count, inputs))
        print(f"\n{inputs} inputs, {samples:,} samples, {count:,} queries:")
        header(
            "Structure",
            "Peer",
            "First call",
            "`fit`",
            "`update`",
            "`predict`",
            "`jit`",
            "`vmap`, points",
            "`vmap`, 8 models",
            "Value and gradient",
        )
        for name in names:
            structure, peer, *rest = CASES[name]
            row(name, peer, *_interfaces(structure, *rest, x, y, queries))
            jax.clear_caches()


def networks():
    """Our default fit, beside the quickest `MLPRegressor` run that is as accurate."""
    header("Inputs", "Samples", "`fit`", "Test RMSE", "scikit-learn's", "Its time / ours")
    for inputs, samples in (2, 200), (6, 1000):
        x, queries = (np.random.default_rng(n).random((n, inputs)) for n in (samples, 2000))
        y = truth(x)

        def error(predict, queries=queries):
            return np.sqrt(np.mean((predict(queries) - truth(queries)) ** 2))

        ours, target = (
            best(js.fit, js.NeuralStructure(), x, y),
            error(js.fit(js.NeuralStructure(), x, y)),
        )
        runs = []
        for solver in "lbfgs", "adam":
            for steps in 100 * 2 ** np.arange(6):
                fit = network(solver=solver, max_iter=steps, tol=0, alpha=0, n_iter_no_change=steps)
                if (reached := error(fit(x, y))) <= target:
                    break
            runs.append((max(reached, target), once(fit, x, y), reached))
        _, theirs, reached = min(runs)
        row(
            inputs,
            samples,
            duration(ours),
            f"{target:.2g}",
            f"{reached:.2g}",
            f"{theirs / ours:.1f}",
        )
