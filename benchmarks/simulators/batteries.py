"""An LG M50 lithium-ion cell and a lead-acid battery, with PyBaMM.

Currents are in A, temperatures in K and solid diffusivities in 1e-15 m2/s.
"""

import os
from functools import cache

import numpy as np

os.environ.setdefault("PYBAMM_DISABLE_TELEMETRY", "true")  # read on import

import pybamm
from pybamm import lead_acid, lithium_ion

NAMES = {
    "current": "Current function [A]",
    "anode_pores": "Negative electrode porosity",
    "cathode_pores": "Positive electrode porosity",
    "separator_pores": "Separator porosity",
    "anode_solid": "Negative electrode active material volume fraction",
    "cathode_solid": "Positive electrode active material volume fraction",
    "anode_diffusivity": "Negative particle diffusivity [m2.s-1]",
    "cathode_diffusivity": "Positive particle diffusivity [m2.s-1]",
    "anode_lithium": "Initial concentration in negative electrode [mol.m-3]",
    "cathode_lithium": "Initial concentration in positive electrode [mol.m-3]",
    "ambient": "Ambient temperature [K]",
    "start": "Initial temperature [K]",
    "cooling": "Total heat transfer coefficient [W.m-2.K-1]",
    "contact": "Contact resistance [Ohm]",
    "transference": "Cation transference number",
    "tortuosity": "Negative electrode Bruggeman coefficient (electrolyte)",
    "lead_pores": "Maximum porosity of negative electrode",
    "oxide_pores": "Maximum porosity of positive electrode",
}


@cache
def _simulation(kind, thermal, names):
    """Built once, with the inputs left symbolic, since building costs far more than solving."""
    heat = {"thermal": "lumped", "contact resistance": "true", "heat of mixing": "false"}
    model = kind(heat if thermal else None)
    lead = isinstance(model, lead_acid.BaseModel)
    values = pybamm.ParameterValues("Sulzer2019" if lead else "Chen2020")
    values.update(dict.fromkeys(names, "[input]"))
    points = model.default_var_pts | {"x_n": 15, "x_s": 8, "x_p": 15}
    solver = pybamm.IDAKLUSolver(rtol=1e-5, atol=1e-6)
    return pybamm.Simulation(model, parameter_values=values, var_pts=points, solver=solver)


def _solve(kind, seconds, thermal=False, **inputs):
    inputs = {NAMES[name]: value for name, value in inputs.items()}
    return _simulation(kind, thermal, tuple(inputs)).solve([0, seconds], inputs=inputs)


def cell_energy(fine, current, anode_pores, cathode_pores, separator_pores, diffusivity, ambient):
    """Energy of a full discharge, in Wh, which collapses once the electrolyte runs dry.

    The single-particle model; Doyle-Fuller-Newman.
    """
    run = _solve(
        lithium_ion.DFN if fine else lithium_ion.SPM,
        25000 / current,
        current=current,
        anode_pores=anode_pores,
        anode_solid=1 - anode_pores,
        cathode_pores=cathode_pores,
        cathode_solid=1 - cathode_pores,
        separator_pores=separator_pores,
        cathode_diffusivity=1e-15 * diffusivity,
        ambient=ambient,
    )
    return current * np.trapezoid(run["Voltage [V]"].entries, run.t) / 3600


def plating_margin(fine, current, pores, active, diffusivity, ambient, transference, tortuosity):
    """Anode potential at the separator, in mV, once a charge reaches 2 Ah or the voltage limit.

    The single-particle model with electrolyte, which is far off at a few extreme inputs;
    Doyle-Fuller-Newman.
    """
    run = _solve(
        lithium_ion.DFN if fine else lithium_ion.SPMe,
        7200 / current,
        current=-current,
        anode_pores=pores,
        anode_solid=active * (1 - pores),
        anode_diffusivity=1e-15 * diffusivity,
        anode_lithium=3500,
        cathode_lithium=51000,
        ambient=ambient,
        transference=transference,
        tortuosity=tortuosity,
    )
    name = "Negative electrode surface potential difference at separator interface [V]"
    return 1e3 * run[name].entries[-1]


def cell_heating(
    fine, current, cooling, ambient, anode_pores, cathode_pores, contact, diffusivity, transference
):
    """Peak temperature rise during a discharge, with cooling in W/m2/K and contacts in ohms.

    The single-particle model; Doyle-Fuller-Newman. Both have one lumped temperature.
    """
    run = _solve(
        lithium_ion.DFN if fine else lithium_ion.SPM,
        25000 / current,
        thermal=True,
        current=current,
        cooling=cooling,
        ambient=ambient,
        start=ambient,
        anode_pores=anode_pores,
        anode_solid=1 - anode_pores,
        cathode_pores=cathode_pores,
        cathode_solid=1 - cathode_pores,
        contact=contact,
        cathode_diffusivity=1e-15 * diffusivity,
        transference=transference,
    )
    return run["Volume-averaged cell temperature [K]"].entries.max() - ambient


def lead_acid_runtime(fine, current, anode_pores, cathode_pores):
    """Minutes until a lead-acid battery reaches its cut-off voltage.

    Acid of one concentration throughout; the full porous-electrode model.
    """
    run = _solve(
        lead_acid.Full if fine else lead_acid.LOQS,
        2e5 / current,
        current=current,
        lead_pores=anode_pores,
        oxide_pores=cathode_pores,
    )
    return run.t[-1] / 60
