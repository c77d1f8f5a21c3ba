"""Run with JAX_ENABLE_X64=0."""

import json

import jax
import numpy as np
import pytest
from saved_models import FORMAT_1, QUERIES, STRUCTURES, X, Y
from support import REGRESSIONS, assert_close, points

import jaxsurr as js

IN_FLOAT64 = json.loads((FORMAT_1 / "answers.json").read_text())
TUNED = {"kriging", "cokriging", "gaussian", "neural", "local"}


@pytest.mark.parametrize("name", STRUCTURES)
def test_every_structure_is_right_to_the_stated_tolerance(name):
    model = js.fit(STRUCTURES[name], X, Y)
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(model))
    if name not in REGRESSIONS:
        assert_close(model(X[:3]), Y[:3], 1e-3 * np.ptp(Y))
    # A model that tunes itself may settle on other hyperparameters or patches.
    assert_close(
        model(QUERIES), IN_FLOAT64[name]["predict"], (0.1 if name in TUNED else 1e-3) * np.ptp(Y)
    )


def test_a_system_too_hard_for_float32_fails():
    x = points(400, 1)
    with pytest.raises(ValueError, match=r"cannot reproduce.*float32"):
        js.fit(js.RadialBasisStructure("cubic"), x, np.sin(300 * x))


@pytest.mark.parametrize("offset", [1e5, 1e9])
def test_an_offset_that_float32_would_round_away(offset):
    with pytest.raises(ValueError, match=r"Input 1 varies by too little.*float32"):
        js.fit(js.LinearStructure(), X + [0, offset], Y)  # noqa: RUF005


def test_a_float64_file_is_not_rounded():
    with pytest.raises(ValueError, match="fitted in float64"):
        js.load(FORMAT_1 / "radial.jaxsurr")
