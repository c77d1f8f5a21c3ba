"""`cross_validate` against refits by hand."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from support import SmootherStructure, assert_close, cheap, expensive, points

import jaxsurr as js

X, X_LOW = points(12), points(60)
Y = expensive(X)


def by_hand(fit, groups):
    """Each row's residual when its group gets weight 0."""
    models = {group: fit(groups != group) for group in set(groups)}
    return np.array([models[g].y[i] - models[g](models[g].x[i]) for i, g in enumerate(groups)])


def test_default_model_against_scipy():
    linear, cubic = js.RadialBasisStructure("linear", 1), js.RadialBasisStructure("cubic", 1)
    result = js.cross_validate(
        js.fit(js.VariableFidelityStructure(None, linear, cubic), X, Y, low=(X_LOW, cheap(X_LOW)))
    )

    def held_out(y):
        others = ~np.eye(12, dtype=bool)
        return y - [RBFInterpolator(X[o], y[o], kernel="cubic")(X[~o])[0] for o in others]

    expected = held_out(Y - RBFInterpolator(X_LOW, cheap(X_LOW), kernel="linear")(X))
    assert_close(result.residuals, expected, 1e-10)
    assert result.rmse == pytest.approx(np.sqrt(np.mean(expected**2)))
    assert result.rmse_high_only == pytest.approx(np.sqrt(np.mean(held_out(Y) ** 2)))
    assert result.coverage is None
    assert repr(result).split() == [
        *"Cross-validation on 12 rows rmse rmse_high_only cheap_data y".split(),  # noqa: SIM905
        f"{result.rmse:.4g}",
        f"{result.rmse_high_only:.4g}",
        *result.cheap_data.split(),
    ]


def test_a_row_takes_its_cheap_twin_with_it():
    linear, cubic = js.RadialBasisStructure("linear", 1), js.RadialBasisStructure("cubic", 1)
    x_low = np.vstack([X, X_LOW[:48]])
    model = js.fit(
        js.VariableFidelityStructure(None, linear, cubic), X, Y, low=(x_low, cheap(x_low))
    )

    def without(row):
        x, z = np.delete(X, row, 0), np.delete(x_low, row, 0)
        low = RBFInterpolator(z, cheap(z), kernel="linear")
        return (low(X) + RBFInterpolator(x, expensive(x) - low(x), kernel="cubic")(X))[row]

    assert_close(js.cross_validate(model).predicted, [without(row) for row in range(12)], 1e-10)


def test_a_row_has_no_say_in_tuned_hyperparameters():
    def fit(kept):
        return js.fit(js.KrigingStructure(), X, Y, weights=1.0 * kept)

    result = js.cross_validate(fit(np.ones(12)))
    assert_close(result.residuals, by_hand(fit, np.arange(12)), 1e-9)
    assert result.std[0] == pytest.approx(float(js.predict_std(fit(np.arange(12) > 0), X[0])))
    assert result.cheap_data is None


def ripple(x):
    return np.sin(7 * x[..., 0]) * np.cos(5 * x[..., 1])


@pytest.mark.parametrize(
    ("high", "low", "verdict"),
    [
        (ripple, ripple, "helps"),
        (expensive, lambda x: 5 * ripple(x), "hurts"),
        (ripple, lambda x: 1e-3 * cheap(x[..., ::-1] * 9), "too close to call"),
    ],
)
def test_the_verdict_on_the_cheap_data(high, low, verdict):
    model = js.fit(js.VariableFidelityStructure(), X, high(X), low=(X_LOW, low(X_LOW)))
    assert js.cross_validate(model).cheap_data == verdict


@pytest.mark.parametrize(
    "structure",
    [
        js.RadialBasisStructure("thin_plate", 1, regularization=0.01),
        js.KrigingStructure(theta=5),
        js.SecondOrderPolynomialStructure(),
        js.InverseDistanceStructure(scale_factor=1),
    ],
    ids=repr,
)
def test_replicates_leave_together_with_weights_and_two_outputs(structure):
    x, groups = np.vstack([X, X[:2]]), np.r_[:12, :2]
    y = np.column_stack([expensive(x), cheap(x)]) + np.arange(14)[:, None] / 100
    weights = np.where(np.arange(14) == 5, 0, 1 + np.arange(14) % 3)
    result = js.cross_validate(js.fit(structure, x, y, weights=weights))
    expected = by_hand(lambda kept: js.fit(structure, x, y, weights=weights * kept), groups)
    assert_close(result.residuals[weights > 0], expected[weights > 0], 1e-9)
    assert np.isnan(result.residuals[5]).all()
    assert_close(result.rmse**2, np.average(expected**2, axis=0, weights=weights), 1e-9)


@pytest.mark.parametrize("structure", [js.RadialBasisStructure("cubic"), js.LinearStructure()])
def test_samples_that_the_polynomial_needs_are_refitted(structure):
    # Without one corner, the least-norm plane is constant across the line through the other two.
    result = js.cross_validate(js.fit(structure, [[0, 0], [1, 0], [0, 1]], [0, 2, 4]))
    assert_close(result.residuals, [-3, 2, 4], 1e-10)


def test_error_bars_of_kriging_levels():
    kriging = js.KrigingStructure(theta=8)
    model = js.fit(
        js.VariableFidelityStructure(None, kriging, kriging),
        X,
        Y,
        low=(X_LOW[:20], cheap(X_LOW[:20])),
    )
    result = js.cross_validate(model)

    without = js.fit(
        model.state.structure, X, Y, weights=np.arange(12) > 0, low=(X_LOW[:20], cheap(X_LOW[:20]))
    )
    assert result.predicted[0] == pytest.approx(float(without(X[0])))
    # The process's variance is held fixed here, but estimated again there.
    assert result.std[0] == pytest.approx(float(js.predict_std(without, X[0])), rel=0.1)
    assert result.coverage == np.mean(np.abs(result.residuals) <= 1.96 * result.std)


def test_many_rows_go_in_folds():
    x = points(120)
    result = js.cross_validate(js.fit(SmootherStructure(0.1), x, expensive(x)))
    offsets = (x[:, None] - x[None]) / np.ptp(x, axis=0) / 0.1
    shares = np.exp(-(offsets**2).sum(-1)) * (np.subtract.outer(*[np.arange(120)] * 2) % 50 != 0)
    assert_close(result.predicted, shares @ expensive(x) / shares.sum(1), 1e-10)


def test_one_sample_cannot_be_validated():
    with pytest.raises(ValueError, match="two or more distinct"):
        js.cross_validate(js.fit(js.LinearStructure(), [1, 1], [2, 3]))
