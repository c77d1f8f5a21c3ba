import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import assert_close, cheap, expensive, points

import jaxsurr as js

pytestmark = pytest.mark.xdist_group("plot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_one_input_shows_levels_samples_and_band():
    x_high, x_low, kriging = points(4, 1), points(9, 1), js.KrigingStructure(theta=30)
    structure = js.VariableFidelityStructure(None, kriging, kriging)
    frame = pd.DataFrame(x_high, columns=["$cost_{ in $"])
    model = js.fit(
        structure, frame, pd.Series(expensive(x_high), name="lift"), low=(x_low, cheap(x_low))
    )
    _, given = plt.subplots()
    assert js.plot(model, ax=given) is given
    for line, level in zip(given.lines, [model, model.low_fid_surr], strict=True):
        assert_close(line.get_ydata(), level(line.get_xdata()[:, None]), 1e-12)
    band, high, low = given.collections
    grid = given.lines[0].get_xdata()[:, None]
    upper = model(grid) + 1.96 * js.predict_std(model, grid)
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(float(upper.max()))
    assert np.array_equal(high.get_offsets(), np.column_stack([x_high, expensive(x_high)]))
    assert len(low.get_offsets()) == 9
    assert (given.get_xlabel(), given.get_ylabel()) == ("$cost_{ in $", "lift")
    given.figure.canvas.draw()  # the name is not valid mathtext


def test_two_inputs_give_contours_for_each_output():
    x = points(10)
    model = js.fit(js.LinearStructure(), x, x * [1, 100], weights=np.arange(10) > 0, lb=0, ub=1)
    _, second = js.plot(model)
    contours, samples = second.collections
    assert (contours.zmin, contours.zmax) == pytest.approx((0, 100))
    assert np.array_equal(samples.get_offsets(), x[1:])
    assert js.plot(model, output="y[1]").get_title() == "y[1]"
    with pytest.raises(ValueError, match="2 panels, but `ax` holds 1"):
        js.plot(model, ax=second)


def test_more_inputs_give_slices_through_a_point():
    x = points(10, 3)
    panels = js.plot(js.fit(js.LinearStructure(), x, x @ [1, 2, 3]), at=[0, 0, 1])
    for panel, slope, rest in zip(panels, [1, 2, 3], [3, 3, 0], strict=True):
        along, values = panel.lines[0].get_data()
        assert_close(values, slope * along + rest, 1e-10)


def test_cross_validation_shows_predicted_against_actual():
    x = points(10)
    result = js.cross_validate(js.fit(js.LinearStructure(), x, expensive(x)))
    actual, predicted = js.plot(result).lines[0].get_data()
    assert np.array_equal(actual, expensive(x))
    assert np.array_equal(predicted, expensive(x) - result.residuals)
