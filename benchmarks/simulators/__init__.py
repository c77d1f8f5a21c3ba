"""Problems whose two levels are both runs of an engineering simulator.

Each is a function of `fine`, which chooses the expensive level, and of one number an input. Its
docstring gives the output and then the two levels, the cheap one first.

DEVELOP is for choosing between designs of a model. REPORT is for published figures alone, and
stays a fair test only while nothing is tuned on it. The split was made before any model was scored.

The simulators: pip install aerosandbox cantera pvlib py_wake pybamm pypower scikit-fem
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from . import batteries, combustion, finite_elements, grids, solar, wakes, wings


@dataclass(frozen=True)
class Problem:
    """A simulation of two fidelities, with its domain and its cheap and expensive run counts."""

    function: Callable[..., float]
    bounds: Sequence[tuple[float, float]]
    counts: tuple[int, int]

    @property
    def name(self) -> str:
        """The name of the function."""
        return self.function.__name__

    def run(self, x: np.ndarray, *, fine: bool) -> np.ndarray:
        """One level's output for each row of `x`."""
        return np.array([float(self.function(fine, *row)) for row in x.tolist()])


# fmt: off
DEVELOP = [
    Problem(finite_elements.hole_stress,
            [(5, 25), (5, 25), (35, 80), (50, 120), (-0.5, 1)], (80, 14)),
    Problem(finite_elements.chip_temperature,
            [(8, 32), (8, 32), (8, 32), (8, 32), (2, 10), (2, 10), (100, 400), (1000, 5000)],
            (140, 24)),
    Problem(finite_elements.throat_pressure,
            [(0.2, 0.8), (0.15, 1), (0, 1.5), (1, 10)], (50, 9)),
    Problem(combustion.methane_ignition,
            [(1200, 1700), (5, 40), (0.5, 2), (0, 0.3), (0, 0.1)], (90, 16)),
    Problem(combustion.flame_temperature,
            [(0.6, 1.4), (300, 800), (1, 30), (0, 0.6), (0, 0.15), (0.21, 0.35)], (70, 10)),
    Problem(batteries.cell_energy,
            [(2.5, 12.5), (0.2, 0.35), (0.25, 0.4), (0.35, 0.55), (2, 10), (278, 318)], (100, 20)),
    Problem(batteries.plating_margin,
            [(4, 10), (0.2, 0.35), (0.85, 1), (15, 60), (283, 318), (0.25, 0.45), (1.3, 2)],
            (80, 12)),
    Problem(wakes.array_loss, [(3, 8), (3, 8), (0, 90), (0, 0.5), (0.05, 0.14)], (100, 18)),
    Problem(wakes.steered_power, [(-30, 30)] * 4 + [(4, 8), (-5, 5), (0.05, 0.12)], (150, 28)),
    Problem(solar.fixed_yield, [(5, 45), (120, 240), (0.3, 0.75), (1, 1.7)], (45, 7)),
    Problem(wings.span_efficiency,
            [(5, 14), (0.2, 1), (0, 35), (-4, 1), (0.75, 1.25), (4, 9)], (90, 15)),
    Problem(grids.line_loading, [(0.7, 1.3)] * 3 + [(20, 70), (10, 45), (10, 50), (10, 30),
                                                    (15, 40), (0.5, 1.2)], (130, 26)),
]

REPORT = [
    Problem(finite_elements.bracket_deflection,
            [(100, 220), (70, 140), (0.3, 1), (10, 20), (70, 210), (2, 5)], (90, 12)),
    Problem(finite_elements.flexure_frequency,
            [(60, 120), (8, 20), (0.2, 0.7), (0.2, 0.7), (0.05, 0.15)], (60, 10)),
    Problem(finite_elements.well_concentration,
            [(20, 50), (-10, 10), (0.5, 3), (0.05, 0.4), (0, 0.004), (0.1, 0.5)], (130, 25)),
    Problem(combustion.hydrogen_ignition, [(900, 1300), (1, 15), (0.3, 2), (0, 0.2)], (70, 16)),
    Problem(combustion.combustor_nox,
            [(0.6, 1.2), (550, 800), (2, 25), (2, 20), (0, 0.4), (0, 0.08)], (110, 20)),
    Problem(batteries.cell_heating,
            [(4, 10), (5, 40), (283, 313), (0.22, 0.35), (0.27, 0.4), (0, 0.01), (3, 10),
             (0.25, 0.45)], (90, 14)),
    Problem(batteries.lead_acid_runtime, [(17, 85), (0.45, 0.65), (0.45, 0.65)], (40, 6)),
    Problem(wakes.layout_loss,
            [(0, 400), (0, 400), (560, 960), (0, 400), (0, 400), (560, 960), (560, 960),
             (560, 960), (1120, 1520), (0, 400), (1120, 1520), (560, 960)], (150, 30)),
    Problem(wakes.farm_power, [(255, 285), (7, 14), (0.04, 0.15), (4, 9)], (90, 18)),
    Problem(solar.tracker_yield,
            [(0.25, 0.6), (30, 60), (1.2, 3), (0.1, 0.6), (0.6, 0.95), (1, 1.6), (-0.5, -0.25)],
            (80, 12)),
    Problem(wings.pitching_moment,
            [(6, 12), (0.3, 1), (0, 25), (2.5, 5), (0, 1), (0.25, 0.45), (-4, 1), (0, 8)],
            (110, 20)),
    Problem(grids.network_loss, [(0.7, 1.3)] * 3 + [(20, 70), (10, 45), (10, 50), (10, 30),
                                                    (15, 40), (0.5, 1.2), (0.97, 1.05)], (120, 22)),
]
# fmt: on
