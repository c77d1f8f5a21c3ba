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
model = jax.eval_shape(lambda: js.fit({structure}, x, truth(x)))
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
        ("`LocalStructure()`", local, 3, 150_000, 400_000),
        ("SciPy, `neighbors=50`", scipy, 3, 150_000, 400_000),
        ("`LocalStructure()`", local, 3, 200_000, 10**6),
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
    """The buffers of the compiled program, results included, beyond two copies of the queries."""
    header("Structure", "Inputs", "Value", "Gradient", "Deviation", "Its gradient")
    gradient = "jax.vmap(jax.value_and_grad({}, 1), (None, 0))".format
    functions = [
        form(verb) for verb in ("js.predict", "js.predict_std") for form in (str, gradient)
    ]
    for name, structure, count in [
        ("Default", "js.VariableFidelityStructure(100)", 2),
        ("Kriging", "js.KrigingStructure(theta=100)", 4),
        ("Co-kriging", "js.CoKrigingStructure(100)", 4),
    ]:
        for inputs in 4, 20:
            used = [
                _measure(MANY_QUERIES, structure=structure, function=function, inputs=inputs)
                for function in functions[:count]
            ]
            cells = [f"{max(megabytes - 16 * inputs, 0):.0f} MB" for megabytes in used]
            row(name, inputs, *cells, *[""] * (4 - count))
