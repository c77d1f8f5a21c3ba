"""The models of `data/format-*`. Those files are never rewritten: every release must open them."""

from pathlib import Path

import numpy as np
from support import NINE, cheap, expensive

import jaxsurr as js

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4 = (
    Path(__file__).parent / "data" / f"format-{n}" for n in (1, 2, 3, 4)
)
STRUCTURES = NINE | {
    "xgboost": js.XGBoostStructure(num_round=3, max_depth=2),
    "gaussian": js.RadialBasisStructure("gaussian"),
    "power_kriging": js.KrigingStructure(p=[1, 1.5], theta=[2, 3]),
    "local": js.LocalStructure(patch_size=16),
    "nested": js.VariableFidelityStructure(
        5, js.VariableFidelityStructure(6, js.WendlandStructure([1, 2]))
    ),
    "cokriging": js.CoKrigingStructure(5),
}
X = (np.arange(1, 21)[:, None] * [0.7548776662, 0.5698402910]) % 1
Y = np.where(np.arange(20) < 5, expensive(X), cheap(X))
QUERIES = np.array([[0.1, 0.9], [0.45, 0.5], [0.8, 0.3]])
KINDS = ("steel", "carbon", "glass")


def with_kinds(x):
    """What the models of format 4 take."""
    return {"u": x[:, 0], "v": x[:, 1], "kind": np.resize(KINDS, len(x))}


class Doubled(js.AbstractSurrogate):
    inner: js.AbstractSurrogate
    factor: np.ndarray

    def evaluate(self, point):
        return self.factor * self.inner.evaluate(point)


class HalvingStructure(js.AbstractStructure):
    """A user's own, which holds one of ours."""

    def fit(self, samples, key):
        inner = js.KrigingStructure().fit(samples.replace(y=samples.y / 2), key)
        return Doubled(inner, 2 + 0 * samples.spread)
