"""Bad input gets an error that names the cause."""

import datetime
import sys

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from support import expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("errors")

TWO, ONE = js.VariableFidelityStructure(), js.LinearStructure()
X = points(10)
Y = expensive(X)
HOLES = np.where(np.isin(np.arange(10), [2, 7]), np.nan, Y)
KEY = jax.random.key(0)


def two_levels():
    return js.fit(TWO, X, Y)


def zeros(*shape):
    return np.broadcast_to(0.0, shape)


CASES = {
    r"y holds NaN or infinity in rows 2, 7 .*`weights=`": lambda: js.fit(TWO, X, HOLES),
    r"low-fidelity x holds NaN or infinity in rows 2, 7": lambda: js.fit(TWO, Y, Y, low=(HOLES, Y)),
    r"y holds NaN or infinity in row 0 ": lambda: js.update(two_levels(), X[0], np.inf),
    r"y holds NaN or infinity in row 1 ": lambda: js.fit(
        ONE, [1, 2], np.ma.array([1, 2], mask=[0, 1])
    ),
    r"x holds NaN or infinity in row 1 ": lambda: js.fit(
        ONE, pd.Series([True, None], dtype="boolean"), [1, 2]
    ),
    r"Column 'b' of x holds text": lambda: js.fit(
        ONE, pd.DataFrame({"a": [1, 2], "b": ["1,5", "2"]}), [1, 2]
    ),
    r"Column 'when' of x holds dates": lambda: js.fit(
        ONE, pl.DataFrame({"when": [datetime.date(2020, 1, 1)]}), [1]
    ),
    r"x holds text \(row 0, column 1": lambda: js.fit(ONE, [[1, "a"], [2, "b"]], [1, 2]),
    r"y holds complex numbers": lambda: js.fit(ONE, X, Y + 1j),
    r"query holds complex numbers": lambda: two_levels()(X + 1j),
    r"or a list of such tuples": lambda: js.fit(TWO, X, X, low=([X[0], X[1]], [X[2], X[3]])),
    r"columns that are not the model's inputs: \['b'\]": lambda: js.fit(
        TWO, pd.DataFrame({"a": Y}), Y, low=(pd.DataFrame({"a": Y, "b": Y}), Y)
    ),
    r"ragged": lambda: js.fit(ONE, [[1, 2], [3]], [1, 2]),
    r"more than one column 'a'": lambda: js.fit(ONE, pd.DataFrame(X, columns=["a", "a"]), Y),
    r"x has 10 rows .* y has 9": lambda: js.fit(TWO, X, Y[:9]),
    r"x looks transposed": lambda: js.fit(TWO, X.T, Y),
    r"x must have shape \(n,\) or \(n, d\)": lambda: js.fit(TWO, X[None], Y),
    r"2 inputs, so low-fidelity x must have shape \(n, 2\)": lambda: js.fit(
        TWO, X, Y, low=(points(10, 3), Y)
    ),
    r"1 outputs, so low-fidelity y must": lambda: js.fit(TWO, X, Y, low=(X, X)),
    r"2 inputs, so a query must have shape \(\.\.\., 2\)": lambda: two_levels()(X[:, :1]),
    r"x has 2 rows .* y has 1": lambda: js.update(two_levels(), X[:2], 1.0),
    r"weights must hold one number for each of the 10": lambda: js.fit(TWO, X, Y, weights=2),
    r"`low` must be \(x, y\)": lambda: js.fit(TWO, X, Y, low=X),
    r"`num_high_fidel` must be an integer of at least 1, but is 0": lambda: (
        js.VariableFidelityStructure(0)
    ),
    r"`num_high_fidel` .* is -2": lambda: js.VariableFidelityStructure(-2),
    r"`num_high_fidel` .* is 2.5": lambda: js.VariableFidelityStructure(2.5),
    r"`num_high_fidel` is 10 of 10 rows": lambda: js.fit(js.VariableFidelityStructure(10), X, Y),
    r"`num_high_fidel` is 3, but with `low=`": lambda: js.fit(
        js.VariableFidelityStructure(3), X, Y, low=(X, Y)
    ),
    r"more levels than the data": lambda: js.fit(
        js.VariableFidelityStructure(None, TWO), X, Y, low=(X, Y)
    ),
    r"`high_fid_structure` must have a single level": lambda: js.VariableFidelityStructure(
        None, ONE, TWO
    ),
    r"single level, so it takes no `low=`": lambda: js.fit(ONE, X, Y, low=(X, Y)),
    r"single level, so it takes no `fidelity=`": lambda: js.update(
        js.fit(ONE, X, Y), X, Y, fidelity="high"
    ),
    r"Unknown `fidelity` 'mid'. Use 'high', 'low'": lambda: js.predict(
        two_levels(), X, fidelity="mid"
    ),
    r"Unknown `fidelity` 2": lambda: js.update(two_levels(), X, Y, fidelity=2),
    r"Unknown `radial_function` 'cube'. Use one of 'linear', 'cubic'": lambda: (
        js.RadialBasisStructure("cube")
    ),
    r"`degree` must be an integer of at least 1": lambda: js.RadialBasisStructure(
        "cubic", degree=0
    ),
    r"is a class. Give an instance: KrigingStructure\(\)": lambda: js.fit(
        js.KrigingStructure, X, Y
    ),
    r"`low_fid_structure` is a class": lambda: js.VariableFidelityStructure(
        None, js.LinearStructure
    ),
    r"Fit it first": lambda: js.predict(TWO, X),
    r"stack of models.*jax.vmap": lambda: js.predict(
        jax.tree.map(lambda a: np.stack([a, a]), two_levels()), X
    ),
    r"`lb` must not exceed `ub`": lambda: js.fit(TWO, X, Y, lb=[0, 2], ub=1),
    r"`ub` must be one number, or one for each of the 2 inputs": lambda: js.fit(
        TWO, X, Y, ub=[1, 1, 1]
    ),
    r"weights are negative or not finite in row 0": lambda: js.fit(
        TWO, X, Y, weights=np.arange(10) - 1
    ),
    r"high-fidelity level has no sample left": lambda: js.fit(TWO, X, Y, weights=np.arange(10) > 4),
    r"low-fidelity level has no sample left": lambda: js.fit(TWO, X, Y, low=([], [])),
    r"`scale_factor` must be finite and positive": lambda: js.RadialBasisStructure(
        scale_factor=[1, 0]
    ),
    r"`eps` must be finite and positive": lambda: js.WendlandStructure(-1),
    r"`p` must lie in \(0, 2\]": lambda: js.KrigingStructure(p=2.5),
    r"`p` must be finite and positive": lambda: js.InverseDistanceStructure(0),
    r"order `n` must be even": lambda: js.LobachevskyStructure(n=3),
    r"`alpha` must be one number, or one for each of the 2": lambda: js.fit(
        js.LobachevskyStructure([1, 2, 3]), X, Y
    ),
    r"cannot reproduce the samples. The kernel may be too flat": lambda: js.fit(
        js.RadialBasisStructure("gaussian", 1e3), X, Y
    ),
    r"`model` gives 3 outputs, but y has 1": lambda: js.fit(
        js.NeuralStructure(eqx.nn.Linear(2, 3, key=KEY)), X, Y
    ),
    r"Training diverged": lambda: js.fit(js.NeuralStructure(opt=optax.sgd(1e3)), X, Y),
    r"gradient observations": lambda: js.GEKStructure(),
    r"has no error bars": lambda: js.predict_std(two_levels(), X),
    r"`key` must be a JAX key": lambda: js.fit(ONE, X, Y, key=3),
    r"dense fit: 20,001, and the limit is 20,000.*LocalStructure": lambda: js.fit(
        js.RadialBasisStructure(), zeros(20_001), zeros(20_001)
    ),
    r"dense fit: 100,000": lambda: js.fit(js.KrigingStructure(), zeros(100_000), zeros(100_000)),
    r"Too many inputs: 1,001": lambda: js.fit(ONE, zeros(2, 1001), zeros(2)),
    r"Too many polynomial terms": lambda: js.fit(
        js.SecondOrderPolynomialStructure(), zeros(2, 200), zeros(2)
    ),
    r"Too many samples: 1,000,000,005": lambda: js.reserve(two_levels(), low=10**9),
}


@pytest.mark.parametrize("message", CASES)
def test_error(message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        CASES[message]()


@pytest.mark.parametrize(
    ("scale", "weight", "ub", "message"),
    [
        (-1, 1, 1, "`scale_factor` must be finite and positive"),
        (1e3, 1, 1, "high-fidelity fit failed. It cannot reproduce"),
        (0.3, -1, 1, "weights are negative"),
        (0.3, 0, 1, "no sample left"),
        (0.3, 1, -1, "`lb` must not exceed `ub`"),
    ],
)
def test_check_names_the_member_and_the_cause(scale, weight, ub, message):
    stack = fit_traced(*np.array([[0.3, scale], [1, weight], [1, ub]], float))
    predictions = jax.vmap(js.predict, (0, None))(stack, X)
    assert np.allclose(predictions[0], Y) and np.isnan(predictions[1]).all()
    with pytest.raises(ValueError, match=f"Member 1 of the stack failed.*{message}"):
        js.check(stack)


@jax.jit
@jax.vmap
def fit_traced(scale, weight, ub):
    structure = js.VariableFidelityStructure(None, ONE, js.RadialBasisStructure("gaussian", scale))
    return js.fit(structure, X, Y, low=(X, Y**2), weights=weight * np.ones(10), lb=0, ub=ub)


def test_missing_extras_give_the_install_command(monkeypatch):
    model = two_levels()
    for module in "xgboost", "matplotlib.pyplot":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match="pip install xgboost"):
        js.fit(js.VariableFidelityStructure(None, js.XGBoostStructure(num_round=7)), X, Y)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        js.plot(model)
