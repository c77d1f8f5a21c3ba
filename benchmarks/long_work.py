"""Large batches and long loops, which must not pay for a short first wait.

Each row is a fresh process. To measure another version, put its checkout on PYTHONPATH.
"""

from first_call import measure
from timing import duration, header, row

BATCH = """
    from timing import best
    high, low = levels({counts}, 4)
    model, queries = js.fit(js.{structure}(), *high, low=low), np.random.rand({count}, 4)
    gradient = jax.jit(jax.vmap(jax.value_and_grad(js.predict, 1), (None, 0)))
    verbs = [js.predict, gradient] + [js.predict_std] * ("{structure}" == "CoKrigingStructure")
    print(json.dumps([best(verb, model, queries) for verb in verbs]))
"""

LOOP = """
    high, low = levels([60, 12], 4)
    x = np.random.default_rng(0).random(({count}, 4))
    times, model = [time.perf_counter()], js.fit(js.{structure}(), *high, low=low)
    for i, point in enumerate(x):
        model = {step}
        model(point).block_until_ready()
        times.append(time.perf_counter())
    print(json.dumps([times[-1] - times[0], np.median(np.diff(times)[-10:])]))
"""

SEARCH = """
    times = [time.perf_counter()]

    def run(factor):
        return lambda x: times.append(time.perf_counter()) or truth(factor * x[None])[0]

    js.optimize([run(0.9), run(1)], [0] * 3, [1] * 3, [1, 20], 400, progress=False)
    print(json.dumps([time.perf_counter() - times[0], np.median(np.diff(times)[-10:])]))
"""


def batches():
    header("Structure", "Samples", "Queries", "`predict`", "Value and gradient", "`predict_std`")
    for structure, counts, count in [
        ("VariableFidelityStructure", [60, 12], 500_000),
        ("VariableFidelityStructure", [1000, 100], 100_000),
        ("CoKrigingStructure", [60, 12], 20_000),
    ]:
        times = measure(BATCH, structure=structure, counts=counts, count=count)
        cells = [*map(duration, times), ""][:3]
        row(f"`{structure}`", " + ".join(map(str, counts)), f"{count:,}", *cells)


def loops():
    header("Loop, from 60 + 12 samples", "All of it, with compiling", "A late step")
    refit = "js.fit(js.{}(), high[0], high[1] + point[0] * high[0][:, 0], low=low)"
    update = "js.update(model, point, truth(x)[i], fidelity='low', retune={})"
    for name, structure, count, step in [
        ("default `fit`s", "VariableFidelityStructure", 2000, refit),
        ("default `update`s", "VariableFidelityStructure", 300, update.format(True)),
        ("co-kriging `fit`s", "CoKrigingStructure", 60, refit),
        ("co-kriging `update`s, not retuned", "CoKrigingStructure", 100, update.format(False)),
    ]:
        times = measure(LOOP, structure=structure, count=count, step=step.format(structure))
        row(f"{count:,} {name}", *map(duration, times))
    row("`optimize`, 3 inputs, a budget of 20 expensive runs", *map(duration, measure(SEARCH)))
