"""Each of the nine structures under each other one."""

import itertools

import jax
import numpy as np
import pytest
from support import (
    NINE,
    REGRESSIONS,
    SmootherStructure,
    assert_close,
    cheap,
    expensive,
    points,
    reproduction_tolerance,
)

import jaxsurr as js

STRUCTURES = NINE | {"radial": js.RadialBasisStructure(), "own": SmootherStructure()}
PAIRS = [*itertools.product(NINE, NINE), ("own", "radial"), ("radial", "own")]


@pytest.mark.parametrize(("low", "high"), PAIRS)
def test_pair_fits_and_updates(low, high):
    x_high, x_low = points(12), points(31)
    y_high = expensive(x_high)
    structure = js.VariableFidelityStructure(None, STRUCTURES[low], STRUCTURES[high])
    model = js.fit(structure, x_high[:11], y_high[:11], low=(x_low[:30], cheap(x_low[:30])))

    def update_both(model):
        model = js.update(model, x_low[30], cheap(x_low[30]))
        return js.update(model, x_high[11], y_high[11], fidelity="high")

    if low == high:  # under `jit` each update compiles again
        update_both = jax.jit(update_both)
    for fitted, count in (model, 11), (update_both(model), 12):
        misses = (fitted(x_high) - y_high)[:count]
        if high in REGRESSIONS:
            uncorrected = (fitted.low_fid_surr(x_high) - y_high)[:count]
            assert np.linalg.norm(misses) < np.linalg.norm(uncorrected)
        else:
            assert_close(misses, 0, reproduction_tolerance(high) * np.ptp(y_high))
