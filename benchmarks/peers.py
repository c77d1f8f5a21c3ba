"""Score other libraries on the cases in a folder: peers.py FOLDER [PEER...].

Appends to FOLDER/peers.csv, and skips what is already there. `nrmse` is the test RMSE over the
truth's standard deviation, or nan if the peer failed. `seconds` covers fitting and predicting, and
in a peer's first row its import too: a peer is imported only when it runs, so that each may live in
an environment of its own.

The peers: pip install botorch emukit GPy smt
"""

import csv
import sys
import time
import warnings
from pathlib import Path

import numpy as np

COLUMNS = "case", "peer", "nrmse", "coverage95", "seconds"


def _in_unit_box(x_low, x_high, x_test):
    seen = np.vstack([x_low, x_high])
    return [(x - seen.min(0)) / np.ptp(seen, axis=0) for x in (x_low, x_high, x_test)]


def _at_level(x, level):
    return np.column_stack([x, np.full(len(x), level)])


def scipy_additive_rbf(x_low, y_low, x_high, y_high, x_test):
    from scipy.interpolate import RBFInterpolator

    low = RBFInterpolator(x_low, y_low, kernel="linear")
    correction = RBFInterpolator(x_high, y_high - low(x_high), kernel="cubic")
    return low(x_test) + correction(x_test), None


def smt_kriging_high_only(x_low, y_low, x_high, y_high, x_test):
    from smt.surrogate_models import KRG

    model = KRG(theta0=[1.0] * x_high.shape[1], print_global=False)
    model.set_training_values(x_high, y_high)
    model.train()
    return model.predict_values(x_test), model.predict_variances(x_test)


def smt_mfk(x_low, y_low, x_high, y_high, x_test):
    from smt.applications import MFK

    model = MFK(theta0=[1.0] * x_high.shape[1], print_global=False)
    model.set_training_values(x_low, y_low, name=0)
    model.set_training_values(x_high, y_high)
    model.train()
    return model.predict_values(x_test), model.predict_variances(x_test)


def botorch_multitask(x_low, y_low, x_high, y_high, x_test):
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import MultiTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(0)
    x_low, x_high, x_test = _in_unit_box(x_low, x_high, x_test)
    x = torch.tensor(np.vstack([_at_level(x_low, 0), _at_level(x_high, 1)]))
    y = torch.tensor(np.r_[y_low, y_high][:, None])
    model = MultiTaskGP(x, y, task_feature=-1, output_tasks=[1])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        posterior = model.posterior(torch.tensor(x_test))
        return posterior.mean.numpy(), posterior.variance.numpy()


def emukit_nonlinear(x_low, y_low, x_high, y_high, x_test):
    from emukit.multi_fidelity.models import non_linear_multi_fidelity_model as nonlinear
    from GPy.kern import RBF

    np.random.seed(0)  # GPy's restarts and Emukit's samples draw from the global generator
    x_low, x_high, x_test = _in_unit_box(x_low, x_high, x_test)
    x = np.vstack([_at_level(x_low, 0), _at_level(x_high, 1)])
    y = np.r_[(y_low - y_low.mean()) / y_low.std(), (y_high - y_high.mean()) / y_high.std()]
    kernels = nonlinear.make_non_linear_kernels(RBF, 2, x_high.shape[1], ARD=True)
    model = nonlinear.NonLinearMultiFidelityModel(
        x, y[:, None], n_fidelities=2, kernels=kernels, optimization_restarts=3
    )
    model.optimize()
    mean, variance = model.predict(_at_level(x_test, 1))
    return y_high.mean() + y_high.std() * mean, y_high.var() * variance


PEERS = {
    peer.__name__: peer
    for peer in (
        scipy_additive_rbf,
        smt_kriging_high_only,
        botorch_multitask,
        smt_mfk,
        emukit_nonlinear,
    )
}


def score(peer, path):
    """The error, the share of the truth inside the 95% band, and the seconds taken."""
    with np.load(path) as file:
        case = dict(file)
    truth, start = case.pop("y_test"), time.perf_counter()
    try:
        mean, variance = peer(**case)
    except ImportError:
        raise  # a peer that is missing has not failed
    except Exception as error:
        print(f"{peer.__name__} failed on {path.stem}: {error!r}", file=sys.stderr)
        return np.nan, np.nan, time.perf_counter() - start
    seconds, miss = time.perf_counter() - start, np.ravel(mean) - truth
    covered = np.nan if variance is None else np.mean(miss**2 <= 1.96**2 * np.abs(variance).ravel())
    return np.sqrt(np.mean(miss**2)) / truth.std(), covered, seconds


def main(folder, *names):
    if unknown := set(names) - set(PEERS):
        sys.exit(f"No peer {', '.join(sorted(unknown))}; choose from {', '.join(PEERS)}.")
    if not (paths := sorted(Path(folder).glob("*.npz"))):
        sys.exit(f"No cases in {folder}.")
    with Path(folder, "peers.csv").open("a+", buffering=1) as table:
        if table.tell() == 0:
            print(*COLUMNS, sep=",", file=table)
        table.seek(0)
        done = {(row["case"], row["peer"]) for row in csv.DictReader(table)}
        for name in dict.fromkeys(names or PEERS):
            for path in paths:
                if (path.stem, name) not in done:
                    error, covered, seconds = score(PEERS[name], path)
                    print(f"{path.stem},{name},{error:.4g},{covered:.3f},{seconds:.3f}", file=table)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")  # SMT warns of every design that is not nested
    main(*sys.argv[1:])
