"""The figures of docs/gpu.md, beside CuPy, GPyTorch and BoTorch on the same GPU, in float64.

    python benchmarks/gpu.py [TABLE ...]

Samples start on the host. Queries and answers stay on the device.
"""

import functools
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need memory too

import cupy
import gpytorch
import jax
import many_models
import numpy as np
import scale
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import MultiTaskGP, SingleTaskGP
from cupyx.scipy.interpolate import RBFInterpolator
from timing import (
    best,
    compared,
    duration,
    fit_default,
    header,
    levels_of,
    print_tables,
    require_agreement,
    ridge_samples,
    row,
    scipy_pair,
    two_levels,
    with_gradient,
)

import jaxsurr as js

tensor = functools.partial(torch.as_tensor, device="cuda")


def finished(function):
    """The peers return before the GPU has done the work, as JAX does."""

    def run(*arguments):
        function(*arguments)
        torch.cuda.synchronize()

    return run


def cupy_pair(*data):
    return scipy_pair(*map(cupy.asarray, data), RBFInterpolator)


def default_model():
    header("Inputs", "Samples", "Outputs", "Queries", "`fit`", "`predict`", "Value and gradient")
    for inputs, low, outputs, count in [
        (2, 1000, None, 100_000),
        (8, 1000, None, 100_000),
        (20, 1000, None, 100_000),
        (3, 500, None, 1_001),
        (3, 4000, None, 1_000_003),
        (5, 1000, 100, 30_001),
    ]:
        data = two_levels(inputs, low, low // 10, outputs)
        model, peer = fit_default(*data), cupy_pair(*data)
        queries = np.random.default_rng(0).random((count, inputs))
        ours, theirs = jax.device_put(queries), cupy.asarray(queries)
        require_agreement(model(ours), peer(theirs).get())
        verbs, plain = [js.predict, with_gradient(js.predict)], best(finished(peer), theirs)
        cells = [compared(best(fit_default, *data), best(finished(cupy_pair), *data))]
        cells += [compared(best(verb, model, ours), plain) for verb in verbs[: 1 if outputs else 2]]
        row(inputs, f"{low} + {low // 10}", outputs or 1, f"{count:,}", *[*cells, ""][:3])


def designs():
    """`fit`, then `predict` at 100 points. CuPy's time is ten times that of a hundred."""
    header("Inputs", "Samples", "1,000 models, beside a loop over CuPy")
    for inputs, low, high in (2, 40, 10), (5, 23, 9):
        data = two_levels(inputs, low, high, stack=(1000,))
        queries = np.random.default_rng(0).random((100, inputs))
        together = jax.jit(jax.vmap(lambda member, x: fit_default(*member)(x), (0, None)))

        def loop(data, queries):
            return cupy.stack([cupy_pair(*(a[i] for a in data))(queries) for i in range(100)])

        require_agreement(together(data, queries)[:100], loop(data, cupy.asarray(queries)).get())
        theirs = 10 * best(finished(loop), data, cupy.asarray(queries))
        row(inputs, f"{low} + {high}", compared(best(together, data, queries), theirs))


def fit_botorch(levels):
    """Exact GPyTorch models, with BoTorch's priors. Several levels are tasks."""
    x, y = (tensor(np.concatenate(each)) for each in zip(*levels, strict=True))
    tasks = tensor(np.repeat(range(len(levels)), [len(y) for _, y in levels]))
    if len(levels) == 1:
        model = SingleTaskGP(x, y[:, None])
    else:
        model = MultiTaskGP(torch.column_stack([x, tasks]), y[:, None], task_feature=-1)
    return fit_gpytorch_mll(gpytorch.ExactMarginalLogLikelihood(model.likelihood, model)).model


@torch.no_grad()
def gpytorch_answer(model, points, deviation):
    """With the settings that its manual gives for speed, in batches that its memory allows."""
    with (
        gpytorch.settings.fast_pred_var(),
        gpytorch.settings.skip_posterior_variances(not deviation),
    ):
        answers = map(model, points.split(20_000))
        return [answer.stddev if deviation else answer.mean for answer in answers]


def gaussian_processes(structure, cases):
    header("Inputs", "Samples", "Queries", "`fit`", "`predict`", "`predict_std`", "Gradient")

    def fit(levels):
        return js.fit(structure, *levels[-1], low=levels[:-1] or None)

    for levels, count in cases:
        model, peer, inputs = fit(levels), fit_botorch(levels), levels[0][0].shape[1]
        queries = np.random.default_rng(0).random((count, inputs))
        top = np.ones((count, len(levels) - 1))
        ours, theirs = jax.device_put(queries), tensor(np.hstack([queries, top]))
        cells = [compared(best(fit, levels), best(finished(fit_botorch), levels))]
        for verb in js.predict, js.predict_std:
            peers = best(finished(gpytorch_answer), peer, theirs, verb is js.predict_std)
            cells.append(compared(best(verb, model, ours), peers))
        cells.append(duration(best(with_gradient(js.predict), model, ours)))
        row(inputs, " + ".join(str(len(x)) for x, _ in levels), f"{count:,}", *cells)


def kriging(shapes=((2, 100, 20_000), (8, 300, 20_000), (4, 2000, 100_003))):
    cases = [([ridge_samples(count, inputs)], queries) for inputs, count, queries in shapes]
    gaussian_processes(js.KrigingStructure(), cases)


def cokriging(shapes=((4, [60, 12], 20_000), (8, [300, 30], 20_000), (8, [2900, 100], 100_003))):
    cases = [(levels_of(counts, inputs), queries) for inputs, counts, queries in shapes]
    gaussian_processes(js.CoKrigingStructure(), cases)


TABLES = {
    "default": default_model,
    "designs": designs,
    "outputs": many_models.outputs,
    "kriging": kriging,
    "cokriging": cokriging,
    "memory": scale.memory,
}

if __name__ == "__main__":
    print_tables(TABLES, __doc__)
