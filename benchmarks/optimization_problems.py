"""Bi-fidelity minimisation problems for `optimization.py`.

Most formulas are the published ones that mf2 collects (van Rijn and Schmitt, 2020). The cheap
levels of Rosenbrock's and of Styblinski and Tang's functions are our own.
Every function takes points along its last axis, one or many.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import qmc

Function = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A function to minimise, its cheap stand-in, and where its minimum is."""

    name: str
    low: Function
    high: Function
    lb: Sequence[float]
    ub: Sequence[float]
    minimizer: Sequence[float]
    cap: int = 40
    """The cost at which every search gives up."""

    @property
    def minimum(self) -> float:
        return float(self.high(np.array(self.minimizer, dtype=float)))

    @functools.cached_property
    def target(self) -> float:
        """Above the minimum by 1% of the function's deviation, which is less than of its range."""
        unit = qmc.Sobol(len(self.lb), rng=0).random_base2(14)
        return self.minimum + 0.01 * self.high(qmc.scale(unit, self.lb, self.ub)).std()


def _inputs(x):
    return np.moveaxis(x, -1, 0)


def forrester(x):
    return (6 * x[..., 0] - 2) ** 2 * np.sin(12 * x[..., 0] - 4)


def forrester_low(x):
    return 0.5 * forrester(x) + 10 * (x[..., 0] - 0.5) - 5


def bohachevsky(x):
    a, b = _inputs(x)
    ripple = 0.3 * np.cos(3 * np.pi * a) + 0.4 * np.cos(4 * np.pi * b)
    return a**2 + 2 * b**2 - ripple + 0.7


def bohachevsky_low(x):
    return bohachevsky(x * [0.7, 1]) + x.prod(axis=-1) - 12


def branin(x):
    a, b = _inputs(x)
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10 - 22.5 * b


def branin_low(x):
    return branin(0.7 * x) + 20 * (0.9 + x[..., 0]) ** 2 - 50


def currin(x):
    """Negated, since the published problem is a maximisation."""
    a, b = _inputs(x)
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return np.expm1(-0.5 / np.maximum(b, 1e-8)) * ratio


def currin_low(x):
    corners = 0.05 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    return currin(x[..., None, :] + corners).mean(axis=-1)


def himmelblau(x):
    a, b = _inputs(x)
    return (a**2 + b - 11) ** 2 + (b**2 + a - 7) ** 2


def himmelblau_low(x):
    a, b = _inputs(x)
    return himmelblau(x * [0.5, 0.8]) + b**3 - (a + 1) ** 2


def camelback(x):
    a, b = _inputs(x)
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def camelback_low(x):
    return camelback(0.7 * x) + x.prod(axis=-1) - 15


_WELL_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_WELL_SHARPNESS_3 = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
_WELL_CENTRES_3 = 1e-4 * np.array(
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
)
_WELL_SHARPNESS_6 = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELL_CENTRES_6 = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def _well_distances(x, centres, sharpness):
    return (sharpness * (x[..., None, :] - centres) ** 2).sum(axis=-1)


def hartmann3(x, displacement=1.0):
    distances = _well_distances(x, displacement * _WELL_CENTRES_3, _WELL_SHARPNESS_3)
    return -np.exp(-distances) @ _WELL_DEPTHS


def hartmann3_low(x):
    """The adjustable cheap level, at a = 0.5."""
    return hartmann3(x, displacement=0.75 * (1 + 0.5))


def hartmann6(x):
    distances = _well_distances(x, _WELL_CENTRES_6, _WELL_SHARPNESS_6)
    return -(2.58 + np.exp(-distances) @ _WELL_DEPTHS) / 1.94


def hartmann6_low(x):
    distances = _well_distances(x, _WELL_CENTRES_6, _WELL_SHARPNESS_6)
    rough_exp = np.exp(-4) * (1 + (4 - distances) / 9) ** 9
    return -(2.58 + rough_exp @ np.array([0.5, 0.5, 2, 4])) / 1.94


def park(x):
    a, b, c, d = _inputs(x)
    root = np.sqrt(a**2 + (b + c**2) * d)
    return (root - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))


def park_low(x):
    a, b, c, _ = _inputs(x)
    return (1 + np.sin(a) / 10) * park(x) - 2 * a + b**2 + c**2 + 0.5


def borehole(x, gain=2 * np.pi, loss=1.0):
    radius, reach, upper, upper_head, lower, lower_head, length, hole = _inputs(x)
    log_ratio = np.log(reach / radius)
    resistance = 2 * length * upper / (log_ratio * radius**2 * hole) + upper / lower
    return gain * upper * (upper_head - lower_head) / (log_ratio * (loss + resistance))


def borehole_low(x):
    return borehole(x, gain=5.0, loss=1.5)


def rosenbrock(x, bend=1.0, end=1.0):
    """On a logarithmic scale, or nearly all of its curved valley would count as the minimum."""
    a, b = _inputs(x)
    return np.log1p(100 * (b - bend * a**2) ** 2 + (end - a) ** 2)


def rosenbrock_low(x):
    return 0.8 * rosenbrock(x, bend=0.97, end=0.8)


def styblinski_tang(x):
    return (x**4 - 16 * x**2 + 5 * x).sum(axis=-1) / 2


def styblinski_tang_low(x):
    return 0.9 * styblinski_tang(0.95 * x + 0.1) + 2 * x[..., 0]


USEFUL = [
    Problem("forrester", forrester_low, forrester, [0], [1], [0.75724876]),
    Problem("bohachevsky", bohachevsky_low, bohachevsky, [-5] * 2, [5] * 2, [0, 0]),
    Problem("branin", branin_low, branin, [-5, 0], [10, 15], [-3.7860887, 15]),
    Problem("camelback", camelback_low, camelback, [-2] * 2, [2] * 2, [0.0898, -0.7126]),
    Problem("currin", currin_low, currin, [0] * 2, [1] * 2, [0.21666667, 0]),
    Problem("himmelblau", himmelblau_low, himmelblau, [-4] * 2, [4] * 2, [3, 2]),
    Problem("rosenbrock", rosenbrock_low, rosenbrock, [-1.5] * 2, [1.5] * 2, [1, 1]),
    Problem("styblinski", styblinski_tang_low, styblinski_tang, [-4] * 3, [4] * 3, [-2.903534] * 3),
    Problem(
        "hartmann3",
        hartmann3_low,
        hartmann3,
        lb=[0] * 3,
        ub=[1] * 3,
        minimizer=[0.114589, 0.555649, 0.852547],
    ),
    Problem("park", park_low, park, [0] * 4, [1] * 4, [0] * 4),
    Problem(
        "hartmann6",
        hartmann6_low,
        hartmann6,
        lb=[0.1] * 6,
        ub=[1] * 6,
        minimizer=[0.2017, 0.15, 0.4769, 0.2753, 0.3117, 0.6573],
    ),
    Problem(
        "borehole",
        borehole_low,
        borehole,
        lb=[0.05, 100, 63_070, 990, 63.1, 700, 1_120, 9_855],
        ub=[0.15, 50_000, 115_600, 1_110, 116, 820, 1_680, 12_045],
        minimizer=[0.05, 50_000, 63_070, 990, 63.1, 820, 1_680, 9_855],
    ),
]


def with_unrelated_low(problem: Problem) -> Problem:
    """The same problem, with a sum of random waves as its cheap level."""
    rng = np.random.default_rng(list(problem.name.encode()))
    num_inputs = len(problem.lb)
    waves = rng.normal(size=(num_inputs, 8)) * 6 / np.sqrt(num_inputs)
    phases = rng.uniform(0, 2 * np.pi, size=8)

    def unrelated(x):
        unit = (x - problem.lb) / np.subtract(problem.ub, problem.lb)
        return np.cos(unit @ waves + phases).sum(axis=-1)

    return dataclasses.replace(problem, low=unrelated)


USELESS = [
    with_unrelated_low(problem)
    for problem in USEFUL
    if problem.name in ("forrester", "branin", "himmelblau", "hartmann3", "park")
]
