"""When the verbs compile. How long that takes is for the benchmarks."""

import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from support import assert_close, cheap, expensive, forget_calls, points

import jaxsurr as js
from jaxsurr import _compile

pytestmark = pytest.mark.xdist_group("compilation")


def test_few_of_many_sizes_compile(compilations):
    forget_calls()
    rounds = 0
    for size in range(10, 201):
        compilations.clear()
        x, queries = points(size, 5), points(size + 1, 5)
        model = js.fit(js.RadialBasisStructure(scale_factor=1), x, expensive(x))
        expected = RBFInterpolator(x, expensive(x), kernel="linear")(queries)
        assert_close(model(queries), expected, 1e-10)
        assert np.array_equal(model.x, x) and np.array_equal(model.lb, x.min(0))
        rounds += bool(compilations)
    assert 0 < rounds <= 10


def test_a_second_look_at_other_sizes_compiles_nothing(compilations):
    def look(low, high):
        x_low, x_high, kriging = points(low, 3), points(high, 3), js.KrigingStructure(theta=4)
        structure = js.VariableFidelityStructure(None, kriging, kriging)
        model = js.fit(structure, x_high, expensive(x_high), low=(x_low, cheap(x_low)))
        model = js.update(model, x_low[1], expensive(x_low[1]), fidelity="high")
        js.predict_std(model, points(7 * low, 3))
        js.cross_validate(model), js.find_minimum(model), js.suggest(model, [1, 9], n=2)

    forget_calls()
    look(20, 6)
    compilations.clear()
    look(27, 9)
    assert not compilations


@pytest.mark.parametrize("count", [0, 1, 128, 129, 8193])
def test_tiles_and_repeats_give_the_same_answers(count):
    x, queries = points(20), points(count)
    model = js.fit(js.KrigingStructure(theta=9), x, expensive(x))
    for verb in js.predict, js.predict_std:
        expected = jax.jit(verb)(model, queries)
        for _ in range(_compile.REPEATED + 1):
            answer = verb(model, queries)
            assert isinstance(answer, jax.Array)
            assert_close(answer, expected, 1e-10)


@pytest.mark.skipif(not _compile._MAPS.exists(), reason="needs Linux")
def test_programs_are_freed_before_the_memory_maps_run_out(monkeypatch):
    def maps():
        return _compile._MAPS.read_text().count("\n")

    monkeypatch.setattr(_compile, "_MAX_MEMORY_MAPS", maps() + 600)
    for inputs in range(11, 17):
        x = points(40, inputs)
        assert_close(js.fit(js.RadialBasisStructure(), x, x[:, 0])(x), x[:, 0], 1e-10)
        assert maps() < _compile._MAX_MEMORY_MAPS + 100
