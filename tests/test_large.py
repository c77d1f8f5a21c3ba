"""The paths that large sets take."""

import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.sparse import eye_array
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from support import assert_close, central_difference, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("large")

COUNT = 6400
GRID = np.stack(np.meshgrid(np.linspace(0, 1, 80), np.linspace(0, 1, 80)), -1).reshape(-1, 2)
DESIGNS = {
    "scattered": points(COUNT),
    "clustered": np.vstack([points(1400), 0.3 + 1e-2 * points(3000), 0.7 + 1e-4 * points(2000)]),
    "grid": GRID,
    "repeated": np.vstack([points(COUNT // 2), points(COUNT // 2) + 1e-9]),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_local_interpolates_as_accurately_as_scipys_neighbours(design):
    x, queries = DESIGNS[design], points(COUNT, seed=1)
    model = js.fit(js.LocalStructure(), x, expensive(x))
    assert_close(model(x), expensive(x), 1e-8)
    distinct = x[: COUNT // 2] if design == "repeated" else x
    peer = RBFInterpolator(distinct, expensive(distinct), neighbors=50, kernel="cubic")
    assert np.std(model(queries) - expensive(queries)) < np.std(peer(queries) - expensive(queries))

    shuffled = np.random.default_rng(0).permutation(x)
    assert_close(
        js.fit(js.LocalStructure(), shuffled, expensive(shuffled))(queries), model(queries), 1e-8
    )
    assert np.isfinite(model(100 * queries - 50)).all()


def test_most_samples_at_the_lower_bound():
    x = np.maximum(points(COUNT) - [0.6, 0], 0)
    assert_close(js.fit(js.LocalStructure(), x, expensive(x))(x), expensive(x), 1e-6)


def test_local_gradient_is_continuous_across_patches():
    x = points(COUNT)
    slopes = jax.jit(jax.vmap(jax.grad(js.fit(js.LocalStructure(), x, np.sin(40 * x).prod(1)))))

    def largest_jump(length):
        line = 0.4 + np.linspace(0, length, 20_000)[:, None] * [0.8, 0.6]
        return np.abs(np.diff(slopes(line), axis=0)).max()

    # The line crosses several cells. Its second derivatives stay near the function's, 40^2 * 1.4.
    assert largest_jump(0.3) < 2 * 40**2 * 1.4 * 0.3 / 20_000


def test_local_takes_more_than_the_dense_limit_at_the_low_level():
    x_low, x_high, queries = points(21_000, 3), points(40, 3), points(100, 3)
    structure = js.VariableFidelityStructure(low_fid_structure=js.LocalStructure(patch_size=64))
    model = js.fit(structure, x_high, expensive(x_high), low=(x_low, cheap(x_low)))
    assert_close(model(x_high), expensive(x_high), 1e-8)
    assert_close(model.low_fid_surr(queries), cheap(queries), 2e-3)


def test_wendland_by_conjugate_gradients_against_a_sparse_solve():
    x, queries, eps = points(COUNT), points(50), 25.0
    y, weights = expensive(x), np.arange(COUNT) % 100 != 0

    def wendland(r):
        return np.maximum(1 - r, 0) ** 4 * (4 * r + 1)

    tree = KDTree(eps * x[weights])
    matrix = tree.sparse_distance_matrix(tree, 1).tocsc()
    matrix.eliminate_zeros()
    matrix.data = wendland(matrix.data)
    ones, values = spsolve(
        matrix + eye_array(weights.sum()), np.column_stack([np.ones(COUNT), y])[weights]
    ).T
    mean = values.sum() / ones.sum()
    expected = mean + wendland(eps * cdist(queries, x[weights])) @ (values - mean * ones)

    @jax.jit
    def predict(eps):
        return js.fit(js.WendlandStructure(eps), x, y, weights=weights)(queries)

    assert_close(predict(eps), expected, 1e-8)
    slope = jax.grad(lambda eps: predict(eps).sum())(eps)
    assert slope == pytest.approx(central_difference(predict, eps, 1, 1e-3).sum(), rel=1e-4)


def test_wendland_that_does_not_converge_is_a_failed_fit():
    x = points(COUNT)
    with pytest.raises(ValueError, match="may not have converged in `maxiters` = 2"):
        js.fit(js.WendlandStructure(10, maxiters=2), x, expensive(x))


def test_local_answers_a_batch_that_it_groups_as_it_does_a_few_queries():
    x = points(900)
    model = js.fit(js.LocalStructure(patch_size=32), x, np.column_stack([expensive(x), x[:, 0]]))
    queries = 1.2 * points(17_001) - 0.1
    queries[5] = np.nan
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda point: model(point)[0])))
    few = queries[6::170]
    for many, expected in zip(
        [model(queries), *both(queries)], [model(few), *both(few)], strict=True
    ):
        assert_close(many[6::170], expected, 1e-9)
    assert np.flatnonzero(np.isnan(model(queries)[:, 0])).tolist() == [5]
