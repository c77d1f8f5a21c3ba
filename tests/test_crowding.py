"""Near-repeats, samples over many decades, and noise between close samples."""

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from support import assert_close, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("crowding")

CUBIC = js.RadialBasisStructure("cubic")


@pytest.mark.parametrize(
    ("structure", "count", "inputs"),
    [
        (CUBIC, 30, 1),
        (js.RadialBasisStructure("cubic", 1), 30, 8),
        (js.LocalStructure(patch_size=32), 6400, 2),
    ],
    ids=["one input", "eight", "by tree"],
)
def test_noisy_repeats_are_one_sample_at_their_mean(structure, count, inputs):
    x, queries = js.sample(count, [0] * inputs, [1] * inputs), points(50, inputs)
    copies = x[3:5, None] + [[2e-5], [-1e-5], [-1e-5 + 2e-6], [-2e-6]] * np.ones(inputs)
    noisy = expensive(x[3:5, None]) + [[3e-3, -2e-3, 1e-3, -2e-3]]  # noqa: RUF005
    copies, near = copies.reshape(8, inputs), np.vstack([queries, x[3:5] + 5e-3])

    def fit(weight):
        x_all, y_all = np.vstack([x, copies]), np.append(expensive(x), noisy)
        return js.fit(structure, x_all, y_all, weights=np.append(np.ones(count), [weight] * 8))

    assert_close(fit(1)(near), fit(0)(near), 1e-9)


def test_a_gentle_slope_of_the_wrong_sign_is_noise():
    x = np.vstack([points(30), points(30)[0] + [3e-5, 0]])
    slope = (expensive(x[-1]) - expensive(x[0])) / 3e-5
    y = np.append(expensive(x[:30]), expensive(x[0]) - 3e-5 * np.sign(slope))
    assert_close(js.fit(js.KrigingStructure(), x, y)(points(50)), expensive(points(50)), 0.01)


def test_a_finite_difference_stencil_is_reproduced():
    x = np.vstack([points(29, 8), points(29, 8)[0] + 1e-5 * np.eye(8), points(1, 8)])
    assert_close(js.fit(CUBIC, x, expensive(x))(x), expensive(x), 1e-6)


def test_near_repeats_leave_a_validation_together():
    x = np.vstack([points(12), points(12)[0] + 2e-5])
    y = expensive(x) + 2e-3 * (np.arange(13) == 12)
    residuals = js.cross_validate(js.fit(js.RadialBasisStructure("cubic", 1), x, y)).residuals
    expected = y - RBFInterpolator(x[1:12], y[1:12], kernel="cubic")(x)
    assert_close(residuals[[0, 12]], expected[[0, 12]], 1e-4)


def test_smoothers_and_kinked_interpolants_keep_both_samples():
    x = np.vstack([points(12), points(12)[0] + 2e-5])
    y = expensive(x) + 2e-3 * (np.arange(13) == 12)
    assert_close(js.fit(js.RadialBasisStructure("linear"), x, y)(x), y, 1e-9)
    smooth = js.fit(js.RadialBasisStructure("cubic", 1, regularization=1e-3), x, y)
    assert_close(smooth(x), RBFInterpolator(x, y, kernel="cubic", smoothing=1e-3)(x), 1e-10)


DECADES = np.logspace(-8, 0, 16)


@pytest.mark.parametrize(
    "structure",
    [js.RadialBasisStructure(), js.InverseDistanceStructure(), js.KrigingStructure()],
    ids=lambda structure: type(structure).__name__,
)
def test_decades_are_reproduced_or_refused(structure):
    for x, y in (DECADES, np.log(DECADES)), (DECADES, DECADES**0.5), (1 - DECADES, np.log(DECADES)):
        with pytest.raises(ValueError, match=r"too close to tell apart.*logarithm"):
            js.fit(structure, x, y)
    assert_close(js.fit(structure, DECADES**0.6, DECADES**0.3)(DECADES**0.6), DECADES**0.3, 1e-6)
    # Here the merged samples agree, so nothing is lost by merging them.
    assert_close(js.fit(structure, DECADES, np.sin(DECADES))(DECADES), np.sin(DECADES), 1e-5)


@pytest.mark.parametrize(
    ("count", "feature"),
    [
        (8, np.tanh),
        (8, lambda t: 0.03 * np.exp(-(t**2) / 2)),
        (30, lambda t: 0.03 * np.exp(-3 * t**2)),
    ],
)
def test_a_resolved_narrow_feature_is_no_noise(count, feature):
    x = np.append(np.linspace(0, 1, 8), 0.5 + np.linspace(-1e-3, 1e-3, count))
    y = x + feature((x - 0.5) / 5e-4)
    assert_close(js.fit(CUBIC, x, y)(x), y, 1e-6)


def test_many_repeats_with_measured_inputs():
    x = np.vstack([points(30), points(30)[0] + 1e-4 * points(18)])
    y = expensive(x) + np.append(np.zeros(30), 4e-3 * points(18, 1) - 2e-3)
    model, without = js.fit(CUBIC, x, y), js.fit(CUBIC, x[:30], y[:30])
    assert_close(model(points(50)), without(points(50)), 2e-3)


def test_a_jump_between_near_samples_is_not_averaged_away():
    x = np.append(np.linspace(0, 1, 14), [0.49999, 0.50001])
    with pytest.raises(ValueError, match=r"swinging .* rows 14, 15"):
        js.fit(CUBIC, x, x > 0.5)


@pytest.mark.parametrize("structure", [CUBIC, js.LocalStructure()], ids=["dense", "local"])
def test_noise_all_along_one_input_is_refused(structure):
    for seed, noise in enumerate([1e-3, 1e-2, 1e-1, 10]):
        x = points(500, 1, seed)
        y = np.sin(6 * x[:, 0]) + noise * np.random.default_rng(seed).normal(size=500)
        with pytest.raises(ValueError, match=r"cannot reproduce.*regularization"):
            js.fit(structure, x, y)
    assert_close(js.fit(structure, x, np.sin(6 * x))(x), np.sin(6 * x), 1e-6)
