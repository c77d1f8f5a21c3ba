"""Ignition, flames and emissions, with Cantera. Temperatures are in K and pressures in bar."""

from functools import cache

import cantera as ct
import numpy as np

MAJOR = "CH4", "H2", "O2", "N2", "H2O", "CO2", "CO"


@cache
def _gas(mechanism):
    if mechanism.endswith(".yaml"):
        return ct.Solution(mechanism, transport_model=None)
    if mechanism == "no peroxide":
        full = _gas("h2o2.yaml")
        species = full.species()
        reactions = [r for r in full.reactions() if "H2O2" not in r.reactants | r.products]
    else:
        species = [_gas("gri30.yaml").species(name) for name in MAJOR]
        rate = ct.ArrheniusRate(2.119e11, 0, 2.027e8)  # Westbrook and Dryer's, in kmol, m and J
        reactions = [ct.Reaction(equation="CH4 + 2 O2 => CO2 + 2 H2O", rate=rate)]
        reactions[0].orders = {"CH4": 0.2, "O2": 1.3}
    return ct.Solution(thermo="ideal-gas", kinetics="gas", species=species, reactions=reactions)


def _mix(gas, temperature, pressure, ratio, fuel, steam=0.0, oxygen=0.21):
    air = {"O2": oxygen * (1 - steam), "N2": (1 - oxygen) * (1 - steam), "H2O": steam}
    gas.set_equivalence_ratio(ratio, fuel, air)
    gas.TP = temperature, 1e5 * pressure
    return gas


def _delay(gas):
    """Milliseconds until a closed vessel is 200 K hotter."""
    lit = gas.T + 200
    reactor = ct.IdealGasReactor(gas, clone=False)
    network = ct.ReactorNet([reactor])
    network.rtol, network.atol = 1e-6, 1e-13
    history = [(reactor.T, 0.0)]
    while history[-1][0] < lit:
        time = network.step()
        history.append((reactor.T, time))
    return 1e3 * np.interp(lit, *np.transpose(history[-2:]))


def methane_ignition(fine, temperature, pressure, ratio, hydrogen, steam):
    """Ignition delay of methane with some hydrogen, in ms.

    One global step, to which hydrogen is inert; GRI-Mech 3.0.
    """
    gas, fuel = _gas("gri30.yaml" if fine else "one step"), {"CH4": 1 - hydrogen, "H2": hydrogen}
    return _delay(_mix(gas, temperature, pressure, ratio, fuel, steam))


def hydrogen_ignition(fine, temperature, pressure, ratio, steam):
    """Decimal logarithm of hydrogen's ignition delay in ms, across the second explosion limit.

    The mechanism without hydrogen peroxide; all of it.
    """
    gas = _gas("h2o2.yaml" if fine else "no peroxide")
    return np.log10(_delay(_mix(gas, temperature, pressure, ratio, "H2", steam)))


def flame_temperature(fine, ratio, temperature, pressure, hydrogen, steam, oxygen):
    """Adiabatic temperature of a methane and hydrogen flame in enriched air.

    Equilibrium of seven major species, with no radicals; of GRI-Mech's 53.
    """
    gas, fuel = _gas("gri30.yaml" if fine else "one step"), {"CH4": 1 - hydrogen, "H2": hydrogen}
    _mix(gas, temperature, pressure, ratio, fuel, steam, oxygen).equilibrate("HP")
    return gas.T


def combustor_nox(fine, ratio, temperature, pressure, residence, hydrogen, steam):
    """Nitric oxide, in ppm, from a stirred combustor with a residence time in ms.

    Chemical equilibrium, which knows no time; GRI-Mech 3.0's kinetics.
    """
    fuel = {"CH4": 1 - hydrogen, "H2": hydrogen}
    gas = _mix(_gas("gri30.yaml"), temperature, pressure, ratio, fuel, steam)
    inlet = ct.Reservoir(gas, clone=True) if fine else None
    gas.equilibrate("HP")  # also starts the reactor on its burning branch
    if fine:
        reactor = ct.IdealGasReactor(gas, clone=False)
        feed = ct.MassFlowController(inlet, reactor, mdot=1e3 * reactor.mass / residence)
        ct.PressureController(reactor, inlet, primary=feed, K=0.01)
        network = ct.ReactorNet([reactor])
        network.rtol, network.atol = 1e-5, 1e-11
        network.advance(1e-2 * residence)
        gas = reactor.phase
    return 1e6 * gas["NO"].X[0]
