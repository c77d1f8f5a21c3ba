"""Power flow in the IEEE 30-bus network, with PYPOWER.

The inputs are three areas' loads over their usual ones, five generators' outputs in MW, the
reactive load over its usual share, and the generators' voltage per unit.
"""

import numpy as np
from pypower.api import case30, ppoption, runpf
from pypower.idx_brch import BR_R, PF, PT, QF, RATE_A
from pypower.idx_bus import BUS_AREA, PD, QD
from pypower.idx_gen import PG, VG


def _branches(alternating, inputs, voltage=1.0):
    case = case30()
    load = np.array(inputs[:3])[case["bus"][:, BUS_AREA].astype(int) - 1]
    case["bus"][:, PD] *= load
    case["bus"][:, QD] *= load * inputs[8]
    case["gen"][1:, PG], case["gen"][:, VG] = inputs[3:8], voltage
    result, converged = runpf(case, ppoption(PF_DC=not alternating, VERBOSE=0, OUT_ALL=0))
    if not converged:
        raise RuntimeError(f"no power flow for {inputs}")
    return result["branch"]


def line_loading(fine, *inputs):
    """Loading of the busiest line, in percent, with a kink wherever another line takes over.

    The linear DC approximation; AC power flow.
    """
    lines = _branches(fine, inputs)
    return 100 * np.max(np.hypot(lines[:, PF], lines[:, QF]) / lines[:, RATE_A])


def network_loss(fine, *inputs):
    """Power lost in the lines, in MW.

    The DC approximation's flows through the lines' resistances; AC power flow.
    """
    lines = _branches(fine, inputs, voltage=inputs[9])
    if fine:
        return np.sum(lines[:, PF] + lines[:, PT])
    return lines[:, BR_R] @ lines[:, PF] ** 2 / 100
