"""Run on one core, where a callback that waits for JAX's thread pool waits for ever."""

import jax
import numpy as np
import pytest
from support import assert_close, expensive, points

import jaxsurr as js

X = points(20_000)
STRUCTURES = {
    "inverse distance": js.InverseDistanceStructure(),
    "xgboost": js.XGBoostStructure(num_round=20),
    "local": js.LocalStructure(patch_size=16),
    "wendland": js.WendlandStructure(60),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_large_fit(name):
    assert_close(js.fit(STRUCTURES[name], X, expensive(X))(X[:5]), expensive(X[:5]), 0.05)


@pytest.mark.parametrize("name", ["inverse distance", "xgboost"])
def test_a_sharded_stack(name):
    @jax.vmap
    def fit_and_predict(y):
        return js.fit(STRUCTURES[name], X, y)(X[:5])

    mesh, ys = jax.make_mesh((2,), ("rows",)), np.outer([1, -1], expensive(X))
    sharded = jax.shard_map(
        fit_and_predict, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"), check_vma=False
    )
    placed = jax.device_put(ys, jax.NamedSharding(mesh, jax.P("rows")))
    assert_close(jax.jit(sharded)(placed), ys[:, :5], 0.05)
