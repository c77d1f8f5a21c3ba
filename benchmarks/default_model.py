"""The default model beside two of SciPy's `RBFInterpolator`s added together."""

import jax
import numpy as np
from timing import (
    WIDE,
    best,
    compared,
    duration,
    fit_default,
    header,
    require_agreement,
    row,
    scipy_pair,
    two_levels,
    with_gradient,
)

import jaxsurr as js


def batches():
    header("Inputs", "Samples", "Outputs", "Queries", "`predict`", "`vmap`", "Value and gradient")
    for inputs, low, outputs, count in [
        (2, 1000, None, 100_000),
        (8, 1000, None, 100_000),
        (20, 1000, None, 100_000),
        (8, 1000, None, 70_001),
        (1, 313, None, 33_333),
        (50, 777, None, 20_011),
        (3, 1000, None, 1_001),
        (5, 1000, 3, 30_001),
        (5, 1000, 100, 30_001),
    ]:
        data = two_levels(inputs, low, low // 10, outputs)
        model, peer = fit_default(*data), scipy_pair(*data)
        queries = np.random.default_rng(0).random((count, inputs))
        require_agreement(model(queries)[:999], peer(queries[:999]))
        mapped = jax.jit(jax.vmap(js.predict, (None, 0)), compiler_options=WIDE)
        verbs, theirs = [js.predict, mapped, with_gradient(js.predict)], best(peer, queries)
        times = [best(verb, model, queries) for verb in verbs[: 2 if outputs else 3]]
        cells = [compared(ours, theirs) for ours in times]
        row(inputs, f"{low} + {low // 10}", outputs or 1, f"{count:,}", *[*cells, ""][:3])


def fits():
    header("Inputs", "Samples", "`fit`", "SciPy / ours")
    for inputs, low in [(3, 50), (3, 500), (20, 500), (3, 1501), (3, 4000)]:
        data = two_levels(inputs, low, max(low // 10, 10))
        ours = best(fit_default, *data)
        row(
            inputs,
            f"{low} + {len(data[0])}",
            duration(ours),
            f"{best(scipy_pair, *data) / ours:.2f}",
        )


def _one_point():
    model, point = fit_default(*two_levels(3, 200, 20)), np.full(3, 0.5)
    empty = jax.jit(lambda model, point: point[0])

    def thousand(function):
        return best(lambda: [function(model, point) for _ in range(1000)][-1]) / 1000

    time = thousand(js.predict)
    row(
        "One point from Python, 200 + 20 samples",
        duration(time),
        f"{time / thousand(empty):.2f}x an empty jitted call",
    )


def _updates():
    x_high, y_high, x_low, y_low = two_levels(4, 220, 5)
    model, compiling = fit_default(x_high, y_high, x_low[:20], y_low[:20]), set()

    def note(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiling.add(step)

    jax.monitoring.register_event_duration_secs_listener(note)
    for step in range(20, 220):
        model = js.update(model, x_low[step], y_low[step])
        js.predict(model, x_high[0])
    rounds = len(compiling)
    time = best(js.update, model, x_low[0] / 2, y_low[0])
    row(
        "200 one-sample updates from 20 + 5 samples",
        f"{duration(time)} for the last",
        f"{rounds} rounds of compilation",
    )


def overheads():
    header("Work", "Time", "Comparison")
    _one_point()
    _updates()
