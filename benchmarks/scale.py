"""Large sets of samples and queries. Each runs in its own process, to measure its peak memory."""

import json

from timing import duration, header, in_fresh_process, row

PRELUDE = """
import json, re, time, jax, numpy as np, jaxsurr as js
from scipy.interpolate import RBFInterpolator
from timing import truth

def points(count, inputs):
    return np.random.default_rng(count).random((count, inputs))

def peak():
    # Linux only. `resource` would report the parent's peak if that were higher.
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

def timed(function, warm):
    if warm:
        jax.block_until_ready(function())
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - start
"""

FIT_AND_PREDICT = """
x, queries = points({samples}, {inputs}), points({queries} + 1, {inputs})[1:]
model, fitting = timed(lambda: {fit}, {warm})
values, predicting = timed(lambda: model(queries), {warm})
print(json.dumps([fitting, predicting, float(np.std(values - truth(queries))), peak()]))
"""

MANY_QUERIES = """
x = points(3000, {inputs})
model = js.fit({structure}, x, truth(x))
queries = jax.ShapeDtypeStruct((10**6, {inputs}), float)
memory = jax.jit({function}).lower(model, queries).compile().memory_analysis()
print(json.dumps((memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6))
"""


def _measure(template, **values):
    return json.loads(in_fresh_process(PRELUDE + template.format(**values))[1])


def large_sets():
    """`LocalStructure` is timed after compilation. Wendland's times include it."""
    header("Model", "Inputs", "Samples", "Queries", "`fit`", "`predict`", "RMSE", "Peak memory")
    local, scipy = (
        "js.fit(js.LocalStructure(), x, truth(x))",
        "RBFInterpolator(x, truth(x), 50, kernel='cubic')",
    )
    for name, fit, inputs, samples, queries in [
        ("`LocalStructure()`", local, 3, 200_000, 10**6),
        ("SciPy, `neighbors=50`", scipy, 3, 200_000, 10**6),
        ("`LocalStructure()`", local, 3, 100_000, 10**4),
        ("`LocalStructure()`", local, 3, 10**6, 10**4),
        (
            "`WendlandStructure(eps=15)`",
            "js.fit(js.WendlandStructure(15), x, truth(x))",
            2,
            50_000,
            10**4,
        ),
        ("`WendlandStructure()`", "js.fit(js.WendlandStructure(), x, truth(x))", 2, 50_000, 10**4),
    ]:
        fitting, predicting, error, peak = _measure(
            FIT_AND_PREDICT,
            fit=fit,
            warm=fit == local,
            inputs=inputs,
            samples=samples,
            queries=queries,
        )
        row(
            name,
            inputs,
            f"{samples:,}",
            f"{queries:,}",
            duration(fitting),
            duration(predicting),
            f"{error:.1e}",
            f"{peak:.0f} MB",
        )


def memory():
    """The buffers of the compiled program, results included, for a million queries."""
    header("10^6 queries on 3,000 samples", "Inputs", "Memory", "Beyond two copies of the queries")
    default, kriging = "js.VariableFidelityStructure(300)", "js.KrigingStructure(theta=100)"
    for name, structure, function in [
        ("Value", default, "js.predict"),
        ("Value and gradient", default, "jax.vmap(jax.value_and_grad(js.predict, 1), (None, 0))"),
        ("Standard deviation", kriging, "js.predict_std"),
    ]:
        for inputs in 4, 20:
            used = _measure(MANY_QUERIES, structure=structure, function=function, inputs=inputs)
            row(name, inputs, f"{used:.0f} MB", f"{max(used - 16 * inputs, 0):.0f} MB")
