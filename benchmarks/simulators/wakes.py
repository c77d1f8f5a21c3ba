"""Farms of 2 MW turbines on the Horns Rev site, with PyWake. Angles are in degrees."""

from functools import cache

import numpy as np
from py_wake.deficit_models import NiayifarGaussianDeficit, NOJDeficit
from py_wake.deflection_models import JimenezWakeDeflection
from py_wake.examples.data.hornsrev1 import V80, Hornsrev1Site
from py_wake.superposition_models import LinearSum, SquaredSum
from py_wake.turbulence_models import CrespoHernandez
from py_wake.wind_farm_models import PropagateDownwind

DIAMETER = 80


@cache
def _model(gaussian, steered=False):
    return PropagateDownwind(
        Hornsrev1Site(),
        V80(),
        NiayifarGaussianDeficit() if gaussian else NOJDeficit(k=0.05),
        superpositionModel=LinearSum() if gaussian else SquaredSum(),
        deflectionModel=JimenezWakeDeflection() if steered else None,
        turbulenceModel=CrespoHernandez() if gaussian else None,
    )


def _flow(model, x, y, **wind):
    """Power in MW by turbine, direction and speed, and the probability of each wind."""
    _, _, power, _, local, _ = model(x, y, return_simulationResult=False, **wind)
    return power / 1e6, local.P_ilk


def _loss(model, x, y, step, turbulence):
    """The percentage of the energy at three wind speeds that wakes take."""
    speeds = np.array([6, 9, 12])
    power, odds = _flow(model, x, y, wd=np.arange(0, 360, step), ws=speeds, TI=turbulence)
    free = model.windTurbines.power(speeds) / 1e6
    return 100 * (1 - np.sum(odds * power.mean(0)) / np.sum(odds * free))


def array_loss(fine, along, across, rotation, stagger, turbulence):
    """Wake loss of a three-by-three array, in percent, with spacings in diameters.

    Jensen's wakes from 36 directions; Gaussian wakes with added turbulence from 180.
    """
    column, row = np.indices((3, 3)).reshape(2, -1)
    places = along * (column + stagger * (row % 2)) + 1j * across * row
    places = DIAMETER * places * np.exp(1j * np.radians(rotation))
    return _loss(_model(fine), places.real, places.imag, 2 if fine else 10, turbulence)


def layout_loss(fine, *places):
    """Wake loss, in percent, of six turbines that each stand anywhere on a plot, in metres.

    Jensen's wakes from 72 directions; Gaussian wakes with added turbulence from 180.
    """
    return _loss(_model(fine), places[::2], places[1::2], 2 if fine else 5, 0.08)


def steered_power(fine, yaw1, yaw2, yaw3, yaw4, spacing, direction, turbulence):
    """Power, in MW, of a row of five turbines, of which the first four yaw their wakes aside.

    Jensen's wakes; Gaussian wakes with added turbulence.
    """
    x, yaw = DIAMETER * spacing * np.arange(5), [yaw1, yaw2, yaw3, yaw4, 0]
    wind = {"wd": 270 + direction, "ws": 9, "TI": turbulence}
    return _flow(_model(fine, True), x, 0 * x, yaw=yaw, tilt=0, **wind)[0].sum()


def farm_power(fine, direction, speed, turbulence, spacing):
    """Power, in MW, of a four-by-three farm in one wind, up to and past the rated speed.

    Jensen's wakes in a steady direction; Gaussian wakes in one that wanders by 3 degrees.
    """
    x, y = DIAMETER * spacing * np.indices((4, 3)).reshape(2, -1)
    wander = np.arange(-8, 9) if fine else np.zeros(1)
    power, _ = _flow(_model(fine), x, y, wd=direction + wander, ws=speed, TI=turbulence)
    return np.average(power.sum((0, 2)), weights=np.exp(-0.5 * (wander / 3) ** 2))
