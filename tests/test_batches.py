"""The forms that work takes in large batches, in stacks of models, and on an accelerator."""

import jax
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from support import assert_close, central_difference, cheap, expensive, points

import jaxsurr as js
from jaxsurr._numerics import elementary

X, QUERIES = points(30), points(9)
YS = np.stack([expensive(X), cheap(X), X[:, 0] ** 3])
SHARING = {
    "default": js.VariableFidelityStructure(11),
    "kriging": js.KrigingStructure(theta=9),
    "lobachevsky": js.LobachevskyStructure(3.0),
    "wendland": js.WendlandStructure(1.0),
    "quadratic": js.SecondOrderPolynomialStructure(),
}


def over_outputs(structure):
    return jax.jit(jax.vmap(lambda x, y: js.fit(structure, x, y)(QUERIES), (None, 0)))


def test_outputs_on_one_design_fit_as_they_do_alone():
    structure = js.RadialBasisStructure("cubic", 1)
    expected = RBFInterpolator(X, YS.T, kernel="cubic")(QUERIES).T
    fits, broken = over_outputs(structure), YS * np.array([[1], [np.nan], [1]])
    assert_close(fits(X, YS), expected, 1e-10)
    assert_close(fits(X, broken)[::2], expected[::2], 1e-10)
    assert np.isnan(fits(X, broken)[1]).all()

    # Only the member with noise between the two close samples has them averaged.
    x = np.vstack([X[:-1], X[0] + 1e-4])
    ys = expensive(x) + np.outer([0, 0.01, 0], np.arange(30) == 29)
    exact, averaged, _ = fits(x, ys)
    assert_close(exact, RBFInterpolator(x, ys[0], kernel="cubic")(QUERIES), 1e-7)
    assert_close(averaged, js.fit(structure, x, ys[1])(QUERIES), 1e-9)
    assert_close(averaged, exact, 0.01)


@pytest.mark.parametrize("name", SHARING)
def test_outputs_on_one_design_share_each_factorisation(name):
    """A batched one remains, for a stack whose near-repeats differ, but only in a branch."""

    def unconditional(jaxpr):
        for equation in jaxpr.eqns:
            yield equation
            if equation.primitive.name == "while":  # over the near-repeats, of which there are none
                continue
            # The last branch is the one for a true flag, or on the platform the default.
            inner = equation.params.get("branches", equation.params.values())
            for each in inner[-1:] if "branches" in equation.params else inner:
                if hasattr(each := getattr(each, "jaxpr", each), "eqns"):
                    yield from unconditional(each)

    equations = unconditional(over_outputs(SHARING[name]).trace(X, YS).jaxpr)
    solves = [e for e in equations if e.primitive.name in ("cholesky", "qr", "eigh", "svd")]
    assert solves and all(solve.invars[0].aval.ndim == 2 for solve in solves)


@pytest.mark.parametrize(
    "structure",
    [
        js.LobachevskyStructure(3.0),
        js.InverseDistanceStructure(2),
        js.KrigingStructure([1.5, 2], 9),
    ],
    ids=lambda structure: type(structure).__name__,
)
def test_gradients_of_a_large_batch(structure):
    model, queries, along = js.fit(structure, X, YS[0]), points(20_001), np.array([0.6, -0.8])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model)))(queries)
    some = queries[::200]
    assert_close(values[::200], model(some), 1e-10)
    assert_close(slopes[::200] @ along, central_difference(model, some, along), 1e-5)


@pytest.mark.parametrize("kernel", ["gaussian", "matern32"])
def test_deviations_of_a_large_batch(kernel):
    """Many come from an inverse factor, few by substitution. The Gaussian is nearly singular."""
    x, level = points(300), js.KrigingStructure(theta=30, kernel=kernel)
    model = js.fit(js.VariableFidelityStructure(20, level, level), x, expensive(x))
    queries = np.vstack([x[:40], 1.4 * points(9000) - 0.2])
    expected = js.predict_std(model, queries[:128]) ** 2
    for verb in js.predict_std, jax.jit(js.predict_std):
        assert_close(verb(model, queries)[:128] ** 2, expected, 1e-8 * expected.max())


def for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def test_an_accelerator_gets_batched_solves():
    fits = jax.vmap(lambda x: js.fit(js.RadialBasisStructure(), x, x[:, 0]))
    lines = for_cuda(fits, jax.ShapeDtypeStruct((7, 30, 2), float)).splitlines()
    factorisations = [line for line in lines if "potrf" in line or "stablehlo.cholesky" in line]
    assert factorisations and all("7x30x30" in line for line in factorisations)


@pytest.mark.parametrize(
    "structure",
    [js.VariableFidelityStructure(8), js.LobachevskyStructure(), js.CoKrigingStructure(8)],
    ids=lambda structure: type(structure).__name__,
)
def test_an_accelerator_gets_no_loop_over_samples(structure):
    model = jax.eval_shape(js.fit, structure, X, YS[0])
    slopes = jax.vmap(jax.value_and_grad(js.predict, 1), (None, 0))
    program = for_cuda(slopes, model, points(5000))
    assert "dot_general" in program and "stablehlo.while" not in program


@pytest.mark.parametrize("has_avx512", [False, True])
def test_an_inverse_root_is_right_on_either_kind_of_cpu(has_avx512, monkeypatch):
    monkeypatch.setattr(elementary, "_HAS_AVX512", has_avx512)
    both = jax.vmap(jax.value_and_grad(lambda base: elementary.power(base, -0.5)))
    expected = [[0, 1e40, 0.5, 1e-40], [0, -5e119, -1 / 16, -5e-121]]
    np.testing.assert_allclose(both(np.array([0, 1e-80, 4, 1e80])), expected, rtol=1e-14)
