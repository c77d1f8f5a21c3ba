"""The wait for the compiler: CPU seconds in fresh processes, with no compilation cache.

To measure another version beside this one, put its checkout on PYTHONPATH.
"""

import json

from timing import header, in_fresh_process, row

SETUP = """
    import json, time
    import jax, numpy as np
    import jaxsurr as js

    def truth(x, outputs=None):
        phase = x @ np.linspace(2, 5, x.shape[1]) / x.shape[1] ** 0.5
        if outputs is None:
            return np.sin(phase) + x[:, 0] ** 2
        return np.sin(phase[:, None] + range(outputs))

    def levels(counts, inputs, outputs=None):
        designs = [np.random.default_rng(n).random((n, inputs)) for n in counts]
        *low, high = [(x, truth(x * (0.9 + 0.05 * i), outputs)) for i, x in enumerate(designs)]
        return high, low

    compilations = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **details: "backend_compile" in event and compilations.append(1)
    )

    def cost(function, *arguments, **options):
        start = time.process_time()
        result = jax.block_until_ready(function(*arguments, **options))
        seconds.append(time.process_time() - start)
        return result

    seconds = []
"""

FIRST_LOOK = """
    import matplotlib
    matplotlib.use("agg")
    high, low = levels({counts}, {inputs}, {outputs})
    queries, costs = np.random.default_rng(0).random((100, {inputs})), [1, 5, 20][-len(low) - 1 :]
    goal = dict(objective=lambda y: y[0]) if {outputs} else dict()
    model = cost(js.fit, js.CoKrigingStructure(), *high, low=low)
    cost(js.predict, model, queries), cost(js.predict_std, model, queries)
    cost(js.cross_validate, model), cost(js.plot, model)
    cost(js.find_minimum, model, **goal), cost(js.suggest, model, costs, **goal)
    cost(js.predict, model, queries[:77])
    cost(js.update, model, queries[0], model(queries[0]), fidelity="high")
    cost(js.suggest, model, costs, n=4, **goal)
    print(json.dumps(seconds))
"""

START = """
    high, low = levels([60, 12], 4)
    model = js.fit(js.{structure}(), *high, low=low)
    jax.block_until_ready([verb(model, low[0][0]) for verb in [{verbs}]])
    print(time.process_time())
"""

FLOOR = """
    import time, jax
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()
    print(time.process_time())
"""

SIZES = """
    rounds = 0
    for size in np.linspace(10, 200, 150).astype(int):
        compilations.clear()
        high, low = levels([size, max(size // 6, 3)], 3)
        js.fit(js.{structure}(), *high, low=low)(low[0][0]).block_until_ready()
        rounds += bool(compilations)
    print(rounds)
"""

THOUSAND = """
    import resource
    maps = 0
    for size in np.random.default_rng(0).permutation(1000) + 10:
        high, low = levels([size, 3 + size // 7], 3)
        js.fit(js.VariableFidelityStructure(), *high, low=low)(np.repeat(low[0][0], 20, 0))
        maps = max(maps, sum(1 for _ in open("/proc/self/maps")))
    print(json.dumps([maps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000]))
"""


def measure(code, **settings):
    return json.loads(in_fresh_process(SETUP + code.format(**settings))[1])


def first_look():
    verbs = ["fit", "predict", "predict_std", "cross_validate", "plot", "find_minimum", "suggest"]
    later = ["Then 77 queries", "`update`", "`suggest(n=4)`"]
    header("Samples", "Inputs", "Outputs", *(f"`{verb}`" for verb in verbs), "Total", *later)
    for counts, inputs, outputs in ([60, 12], 4, None), ([71, 75, 42], 1, 3):
        seconds = measure(FIRST_LOOK, counts=counts, inputs=inputs, outputs=outputs)
        seconds.insert(len(verbs), sum(seconds[: len(verbs)]))
        row(" + ".join(map(str, counts)), inputs, outputs or 1, *(f"{s:.1f}" for s in seconds))


def start_up():
    floor = min(json.loads(in_fresh_process(FLOOR)[1]) for _ in range(3))
    header("From the import, on 60 + 12 samples", "CPU seconds", "Over importing JAX and one call")
    for structure, verbs in [
        ("VariableFidelityStructure", "js.predict"),
        ("CoKrigingStructure", "js.predict, js.predict_std"),
    ]:
        seconds = min(measure(START, structure=structure, verbs=verbs) for _ in range(3))
        row(
            f"`{structure}`: `fit`, `{verbs.replace('js.', '')}`",
            f"{seconds:.1f}",
            f"{seconds / floor:.1f}",
        )


def sizes():
    header("Work", "Result")
    rounds = measure(SIZES, structure="VariableFidelityStructure")
    row("`fit` and `predict` at 150 sizes from 10 to 200", f"{rounds} of them compile")
    maps, megabytes = measure(THOUSAND)
    row(
        "The same at 1,000 sizes, from 10 to 1,009",
        f"At most {maps:,} memory maps and {megabytes:,} MB",
    )
