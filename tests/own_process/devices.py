"""Run with four CPU devices."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import NINE, assert_close, expensive, points

import jaxsurr as js

X = points(40)
Y = expensive(X)
STRUCTURES = NINE | {
    "radial": js.VariableFidelityStructure(),
    "kriging": js.KrigingStructure(theta=20),
    "local": js.LocalStructure(patch_size=16),
}


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=str)
def rows(request):
    return NamedSharding(jax.make_mesh((4,), ("rows",), (request.param,)), PartitionSpec("rows"))


def assert_stays_sharded(function, arguments, expected):
    result = function(*arguments)
    assert_close(result, expected, 1e-9)
    assert {len(shard.data) for shard in result.addressable_shards} == {len(expected) // 4}
    assert "all-gather" not in jax.jit(function).lower(*arguments).compile().as_text()


@pytest.mark.parametrize("name", STRUCTURES)
def test_sharded_queries(name, rows):
    model, queries = js.fit(STRUCTURES[name], X, Y), points(20_004)
    sharded = jax.device_put(queries, rows)
    assert_stays_sharded(js.predict, (model, sharded), model(queries))
    if name == "kriging" and rows.mesh.explicit_axes:
        assert_stays_sharded(js.predict_std, (model, sharded), js.predict_std(model, queries))


def test_gradients_at_sharded_queries(rows):
    model, queries = js.fit(js.VariableFidelityStructure(), X, Y), points(20_004)
    slopes = jax.vmap(jax.grad(js.predict, 1), (None, 0))
    expected = slopes(model, queries)
    with jax.set_mesh(rows.mesh):
        assert_stays_sharded(slopes, (model, jax.device_put(queries, rows)), expected)


@pytest.mark.parametrize("name", ["radial", "kriging", "neural", "xgboost"])
def test_a_sharded_stack(name, rows):
    stack = jax.jit(jax.vmap(js.fit, (None, None, 0)))(
        STRUCTURES[name], X, np.outer(np.arange(8), Y)
    )
    predict, queries = jax.vmap(js.predict, (0, None)), points(1500)
    assert_stays_sharded(predict, (jax.device_put(stack, rows), queries), predict(stack, queries))


def test_fitting_a_sharded_stack(rows):
    @jax.vmap
    def fit_and_predict(y):
        return js.fit(js.VariableFidelityStructure(), X, y)(X)

    ys = np.outer(np.arange(8.0), Y)
    on_each_device = jax.shard_map(
        fit_and_predict, mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec
    )
    assert_stays_sharded(
        jax.jit(on_each_device), (jax.device_put(ys, rows),), jax.jit(fit_and_predict)(ys)
    )
