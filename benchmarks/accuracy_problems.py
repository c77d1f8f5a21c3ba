"""Multi-fidelity test problems on which `CoKrigingStructure` was not tuned.

Each is a function of the inputs, one array an input, that returns every level, cheapest first.
The expensive level is a well-known test function or a small physical model. A docstring says
where the cheap level is this project's own simplification rather than a customary one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from scipy.stats import qmc

Samples = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Problem:
    """A function of several fidelities, with its domain and its sample counts."""

    function: Callable[..., Sequence[np.ndarray]]
    bounds: Sequence[tuple[float, float]]
    counts: Sequence[int]
    cheap_noise: float = 0.0  # as a share of the cheapest level's standard deviation

    @property
    def name(self) -> str:
        """The name of the function."""
        return self.function.__name__

    def design(self, seed: int) -> tuple[list[Samples], Samples]:
        """Latin hypercubes for each level and test samples. Even seeds give nested designs."""
        rng = np.random.default_rng(seed)
        lower, upper = np.transpose(self.bounds)
        units = [qmc.LatinHypercube(len(lower), rng=rng).random(n) for n in self.counts]
        if seed % 2 == 0:
            for level in reversed(range(len(units) - 1)):
                units[level] = _containing(units[level], units[level + 1])
        inputs = [lower + (upper - lower) * unit for unit in units]
        outputs = [self.function(*x.T)[level] for level, x in enumerate(inputs)]
        noise = self.cheap_noise * outputs[0].std() * rng.standard_normal(self.counts[0])
        outputs[0] = outputs[0] + noise
        x_test = rng.uniform(lower, upper, (400, len(lower)))
        return list(zip(inputs, outputs, strict=True)), (x_test, self.function(*x_test.T)[-1])


def _containing(design, points):
    """`design` with the rows nearest to `points` replaced by them."""
    for point in points:
        design = np.delete(design, np.argmin(np.sum((design - point) ** 2, axis=1)), axis=0)
    return np.vstack([points, design])


def _runge_kutta(rate, state, duration, steps):
    step = duration / steps
    for _ in range(steps):
        k1 = rate(state)
        k2 = rate(state + step / 2 * k1)
        k3 = rate(state + step / 2 * k2)
        state = state + step / 6 * (k1 + 2 * k2 + 2 * k3 + rate(state + step * k3))
    return state


def forrester_jump(x):
    """Forrester's function with a step in the middle, at both levels."""
    smooth, after = (6 * x - 2) ** 2 * sin(12 * x - 4), x > 0.5
    return 0.5 * smooth + 10 * (x - 0.5) - 5 + 3 * after, smooth + 10 * after


def damped_sine(x):
    """Three levels related by an exponential, a square and a drift."""
    wave = sin(10 * pi * x)
    return wave, exp(0.5 * wave), x * exp(wave) - 1


def booth(x1, x2):
    """Booth's quadratic; the cheap level shrinks an input."""

    def high(a, b):
        return (a + 2 * b - 7) ** 2 + (2 * a + b - 5) ** 2

    return high(0.4 * x1, x2) + 1.7 * x1 * x2 - x1 + 2 * x2, high(x1, x2)


def six_hump_camel(x1, x2):
    """The six-hump camel back; the cheap level shrinks both inputs."""

    def high(a, b):
        return 4 * a**2 - 2.1 * a**4 + a**6 / 3 + a * b - 4 * b**2 + 4 * b**4

    return high(0.7 * x1, 0.7 * x2) + x1 * x2 - 15, high(x1, x2)


def paciorek(x1, x2):
    """Paciorek's non-stationary wave; the cheap level adds one out of phase."""
    high = sin(1 / (x1 * x2))
    return high - 9 * 0.25**2 * cos(1 / (x1 * x2)), high


def hartmann3(*x):
    """Hartmann's four wells, with depths that drift over three levels."""
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = 1e-4 * np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    wells = exp(-np.sum(widths * (np.stack(x, -1)[:, None] - centres) ** 2, axis=-1))
    depths, drift = np.array([1, 1.2, 3, 3.2]), np.array([0.01, -0.01, -0.1, 0.1])
    return [wells @ (depths + steps * drift) for steps in (2, 1, 0)]


def ishigami(x1, x2, x3):
    """Ishigami's function; the cheap level has other coefficients."""
    return (
        sin(x1) + 0.95 * 5 * sin(x2) ** 2 + 0.6 * 0.1 * x3**4 * sin(x1),
        sin(x1) + 5 * sin(x2) ** 2 + 0.1 * x3**4 * sin(x1),
    )


def projectile(speed, angle, drag):
    """Height after two seconds with quadratic drag; our cheap level has linear drag."""

    def rate(state):
        _, u, w = state
        return np.stack([w, -drag * np.hypot(u, w) * u, -9.81 - drag * np.hypot(u, w) * w])

    start = np.stack([0 * speed, speed * cos(angle), speed * sin(angle)])
    decay = drag * speed
    linear = (start[2] + 9.81 / decay) * (1 - exp(-2 * decay)) / decay - 2 * 9.81 / decay
    return linear, _runge_kutta(rate, start, 2.0, 200)[0]


def spring_mass(k1, k2, m1, m2):
    """Two coupled masses after six seconds, integrated with a long and with a short step."""

    def rate(state):
        a, b, u, w = state
        return np.stack([u, w, (k2 * (b - a) - k1 * a) / m1, (k2 * (a - b) - k1 * b) / m2])

    start = np.stack([np.ones_like(k1), 0 * k1, 0 * k1, 0 * k1])
    return [_runge_kutta(rate, start, 6.0, steps)[0] for steps in (10, 600)]


def cooling_fin(length, thickness, conductivity, convection):
    """Heat lost by a straight fin; our cheap level takes the fin to be infinitely long."""
    decay = sqrt(2 * convection / (conductivity * thickness))
    infinite = conductivity * thickness * decay
    return infinite, infinite * np.tanh(decay * (length + thickness / 2))


def short_column(width, depth, stress, moment, force):
    """The limit state of a short column; the cheap level swaps the force for the moment."""
    bending = 1 - 4 * moment / (width * depth**2 * stress)
    capacity = width * depth * stress
    return bending - (moment / capacity) ** 2, bending - (force / capacity) ** 2


def otl_circuit(rb1, rb2, rf, rc1, rc2, gain):
    """A push-pull circuit's mid-point voltage; our cheap level has infinite gain, and noise."""
    base, load = 12 * rb2 / (rb1 + rb2) + 0.74, gain * (rc2 + 9)
    return (
        base + 0.74 * rf / rc1,
        (base * load + 11.35 * rf + 0.74 * rf * load / rc1) / (load + rf),
    )


def piston(mass, area, volume, spring, pressure, ambient, gas):
    """A piston's cycle time; our cheap level leaves the piston's weight out of the balance."""

    def cycle(weight):
        force, energy = pressure * area + weight - spring * volume / area, pressure * volume
        energy = energy * ambient / gas
        swept = area / (2 * spring) * (sqrt(force**2 + 4 * spring * energy) - force)
        return 2 * pi * sqrt(mass / (spring + area**2 * energy / swept**2))

    return cycle(0.0), cycle(19.62 * mass)


def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    """A light aircraft's wing; the cheap level has another exponent and no paint."""
    cosine = cos(np.radians(sweep))
    rest = 0.036 * fuel**0.0035 * (aspect / cosine**2) ** 0.6 * pressure**0.006 * taper**0.04
    rest = rest * (100 * thickness / cosine) ** -0.3 * (load * gross) ** 0.49
    return area**0.9 * rest, area**0.758 * rest + area * paint


# fmt: off
PROBLEMS = (
    Problem(forrester_jump, [(0, 1)], (40, 8)),
    Problem(damped_sine, [(0, 1)], (60, 25, 12)),
    Problem(booth, [(-10, 10)] * 2, (30, 8)),
    Problem(six_hump_camel, [(-2, 2)] * 2, (50, 12)),
    Problem(paciorek, [(0.3, 1)] * 2, (60, 12)),
    Problem(hartmann3, [(0, 1)] * 3, (80, 30, 10)),
    Problem(ishigami, [(-pi, pi)] * 3, (120, 15)),
    Problem(projectile, [(20, 60), (0.3, 1.3), (0.005, 0.05)], (45, 10)),
    Problem(spring_mass, [(1, 4)] * 4, (150, 20)),
    Problem(cooling_fin, [(0.02, 0.1), (0.001, 0.005), (20, 200), (20, 200)], (60, 16)),
    Problem(short_column, [(5, 15), (15, 25), (3, 8), (1200, 2800), (300, 700)], (100, 15)),
    Problem(otl_circuit, [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)],
            (100, 14), cheap_noise=0.03),
    Problem(piston, [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 11e4),
                     (290, 296), (340, 360)], (120, 20)),
    Problem(wing_weight, [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1),
                          (0.08, 0.18), (2.5, 6), (1700, 2500), (0.025, 0.08)], (120, 20)),
)
# fmt: on
