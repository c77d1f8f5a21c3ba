"""Problems with mixed inputs, and with several objectives, for `optimization.py`."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np
from optimization_problems import camelback, camelback_low, hartmann3, hartmann3_low
from scipy.stats import qmc


@dataclasses.dataclass(frozen=True, eq=False)
class MixedProblem:
    """Its functions take a dict, with arrays for the continuous inputs if wanted."""

    name: str
    low: Callable
    high: Callable
    variables: dict
    cap: int = 40

    @functools.cached_property
    def target(self):
        """As for continuous problems. The minimum is that of a fine grid in each combination."""
        ranges = {name: v for name, v in self.variables.items() if isinstance(v, tuple)}
        listed = {name: v for name, v in self.variables.items() if name not in ranges}
        grid = np.meshgrid(*(np.linspace(*ends, 301) for ends in ranges.values()))
        values = [
            self.high(dict(zip([*ranges, *listed], [*grid, *chosen], strict=True)))
            for chosen in itertools.product(*listed.values())
        ]
        return np.min(values) + 0.01 * np.std(values)


MATERIALS = {"steel": (210, 7.8, 1), "aluminium": (70, 2.7, 2.4), "titanium": (114, 4.5, 9)}
MATERIALS |= {"carbon": (150, 1.6, 7), "glass": (40, 1.9, 2.5)}


def beam(x, shear=1.0):
    """The log of a box beam's cost plus its deflection. The cheap level leaves out shear."""
    modulus, density, price = MATERIALS[x["material"]]
    wall, depth, width = x["gauge"], x["depth"], 40
    area = 2 * wall * (depth + width) + 0.15 * x["ribs"] * depth
    inertia = wall * depth**2 * (depth + 3 * width) / 6
    buckling = 1 + 0.004 * (depth / wall) ** 2 / (1 + x["ribs"]) ** 1.5
    deflection = 3e7 * buckling / (modulus * inertia) + shear * 2e4 / (modulus * area)
    return np.log(deflection + density * area * (1 + price) / 6e3)


def wells(x, function=hartmann3):
    offset, depth = {"a": (0.0, 1.0), "b": (0.1, 0.8), "c": (-0.15, 0.9)}[x["family"]]
    point = np.broadcast_arrays(x["setting"] / 9, x["u"] + offset, x["v"])
    return depth * function(np.stack(point, -1))


def humps(x, function=camelback):
    turn, rise = {"p": (0, 0.5), "q": (0.3, 0.0), "r": (1.5, 0.4), "s": (1.7, 0.9)}[x["shape"]]
    a, b = (
        x["u"] * np.cos(turn) + x["v"] * np.sin(turn),
        x["v"] * np.cos(turn) - x["u"] * np.sin(turn),
    )
    return function(np.stack([a, b], -1)) + rise


MIXED = [
    MixedProblem(
        "beam",
        functools.partial(beam, shear=0.0),
        beam,
        {
            "depth": (30, 200),
            "ribs": range(9),
            "gauge": [0.8, 1.0, 1.6, 2.5],
            "material": [*MATERIALS],
        },
    ),
    MixedProblem(
        "wells",
        functools.partial(wells, function=hartmann3_low),
        wells,
        {"u": (0, 1), "v": (0, 1), "setting": range(10), "family": ["a", "b", "c"]},
    ),
    MixedProblem(
        "humps",
        functools.partial(humps, function=camelback_low),
        humps,
        {"u": (-1.2, 1.2), "v": (-1.2, 1.2), "shape": ["p", "q", "r", "s"]},
    ),
]


@dataclasses.dataclass(frozen=True, eq=False)
class FrontProblem:
    """On the unit box. The cheap level is the same function with displaced inputs, and a slope."""

    name: str
    high: Callable
    inputs: int
    reference: tuple
    """The corner up to which hypervolumes are measured. Only the peer is told it."""
    cap: int = 30

    def low(self, x):
        slope = 0.05 * np.array(self.reference) * x.mean(-1, keepdims=True)
        return 0.9 * self.high(0.94 * x + 0.04) + slope

    def hypervolume(self, y):
        """The share of a box that these rows dominate, from 2^16 Sobol points."""
        unit = qmc.Sobol(len(self.reference), rng=0).random_base2(16)
        points = unit * self.reference
        return float(functools.reduce(np.logical_or, ((points >= row).all(1) for row in y)).mean())


def branin_currin(x):
    a, b = 15 * x[..., 0] - 5, 15 * x[..., 1]
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    ratio = np.polyval([2300, 1900, 2092, 60], x[..., 0]) / np.polyval([100, 500, 4, 20], x[..., 0])
    second = -np.expm1(-0.5 / np.maximum(x[..., 1], 1e-8)) * ratio
    return np.stack([valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10, second], -1)


def zdt2(x):
    g = 1 + 9 * x[..., 1:].mean(-1)
    return np.stack([x[..., 0], g * (1 - (x[..., 0] / g) ** 2)], -1)


def dtlz2(x):
    radius, (a, b) = (
        1 + ((x[..., 2:] - 0.5) ** 2).sum(-1),
        np.moveaxis(x[..., :2], -1, 0) * np.pi / 2,
    )
    return radius[..., None] * np.stack(
        [np.cos(a) * np.cos(b), np.cos(a) * np.sin(b), np.sin(a)], -1
    )


FRONTS = [
    FrontProblem("branin_currin", branin_currin, 2, (18, 6)),
    FrontProblem("zdt2", zdt2, 4, (1.2, 1.2)),
    FrontProblem("dtlz2", dtlz2, 4, (1.1, 1.1, 1.1)),
]
