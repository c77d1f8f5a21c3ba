"""Vortex lattices, with AeroSandbox. Lengths are in mean chords and angles in degrees."""

import aerosandbox as asb
import numpy as np

SECTION = asb.Airfoil("naca0010").repanel(12)  # only its flat camber line matters


def _surface(*sections):
    """A mirrored surface through sections given as leading edge, chord and twist."""
    cuts = [asb.WingXSec(edge, chord, twist, airfoil=SECTION) for edge, chord, twist in sections]
    return asb.Wing(xsecs=cuts, symmetric=True)


def _planform(aspect, taper, sweep):
    """The root chord, and the tip's leading edge for a sweep of the quarter chord."""
    root = 2 / (1 + taper)
    back = aspect / 2 * np.tan(np.radians(sweep)) + root * (1 - taper) / 4
    return root, np.array([back, aspect / 2, 0])


def _lattice(surfaces, aspect, alpha, panels, centre=0.0):
    craft = asb.Airplane(
        wings=surfaces, xyz_ref=[centre, 0, 0], s_ref=aspect, c_ref=1, b_ref=aspect
    )
    return asb.VortexLatticeMethod(
        craft,
        asb.OperatingPoint(velocity=30, alpha=alpha),
        spanwise_resolution=panels[0],
        chordwise_resolution=panels[1],
        spanwise_spacing_function=np.linspace,
    ).run()


def span_efficiency(fine, aspect, taper, sweep, twist, crank, alpha):
    """Span efficiency of a cranked wing; `crank` is the chord at mid-span over the straight wing's.

    12 panels; 288.
    """
    root, tip = _planform(aspect, taper, sweep)
    wing = _surface(([0, 0, 0], root, 0), (tip / 2, crank, twist / 2), (tip, root * taper, twist))
    forces = _lattice([wing], aspect, alpha, (24, 3) if fine else (3, 1))
    return forces["CL"] ** 2 / (np.pi * aspect * forces["CD"])


def pitching_moment(fine, aspect, taper, sweep, arm, height, tail_span, incidence, alpha):
    """Moment coefficient of a wing and a tail in its downwash, about the mean quarter chord.

    8 panels; 240.
    """
    root, tip = _planform(aspect, taper, sweep)
    centre = root / 4 + aspect / 6 * (1 + 2 * taper) / (1 + taper) * np.tan(np.radians(sweep))
    wing = _surface(([0, 0, 0], root, 0), (tip, root * taper, 0))
    edges = [[centre + arm, y, 0.2 + height] for y in (0, tail_span * aspect / 2)]
    tail = _surface((edges[0], 0.6, incidence), (edges[1], 0.4, incidence))
    return _lattice([wing, tail], aspect, alpha, (20, 3) if fine else (2, 1), centre)["Cm"]
