"""Solids, heat and flow in two dimensions, with scikit-fem."""

import numpy as np
import skfem as fem
from scipy.sparse.linalg import eigsh
from skfem.helpers import ddot, div, dot, grad, sym_grad, trace

POISSON = 0.3


def _mapped(columns, rows, shape):
    """The unit square's triangles, moved by `shape`; the boundaries keep the square's names."""
    square = fem.MeshTri.init_tensor(np.linspace(0, 1, columns + 1), np.linspace(0, 1, rows + 1))
    sides = {
        "left": square.facets_satisfying(lambda p: p[0] == 0),
        "right": square.facets_satisfying(lambda p: p[0] == 1),
        "bottom": square.facets_satisfying(lambda p: p[1] == 0),
        "top": square.facets_satisfying(lambda p: p[1] == 1),
    }
    return fem.MeshTri(np.array(shape(*square.p)), square.t).with_boundaries(sides)


def _displacements(mesh, quadratic):
    element = fem.ElementTriP2() if quadratic else fem.ElementTriP1()
    return fem.Basis(mesh, fem.ElementVector(element), intorder=3)


@fem.BilinearForm
def _plane_stress(u, v, _):
    """For a unit modulus and thickness."""
    a, b = sym_grad(u), sym_grad(v)
    return ((1 - POISSON) * ddot(a, b) + POISSON * trace(a) * trace(b)) / (1 - POISSON**2)


def hole_stress(fine, hole_x, hole_y, half_width, half_length, biaxiality):
    """Peak von Mises stress at an elliptical hole, over the pull along the plate. Lengths in mm.

    Linear triangles of about 8 mm, whose count jumps with the geometry; quadratic ones of 4 mm.
    """

    def quarter(s, t):
        inner = np.array([hole_x * np.cos(np.pi / 2 * t), hole_y * np.sin(np.pi / 2 * t)])
        outer = np.array(
            [half_width * np.minimum(1, 2 - 2 * t), half_length * np.minimum(1, 2 * t)]
        )
        return inner + s**2 * (outer - inner)

    size = 4 if fine else 8
    mesh = _mapped(round(half_width / size), 2 * round(half_length / size / 2 + 1), quarter)
    basis = _displacements(mesh, fine)
    pull = fem.LinearForm(lambda v, w: biaxiality * w.n[0] * v[0] + w.n[1] * v[1])
    held = np.r_[basis.get_dofs("bottom").all("u^2"), basis.get_dofs("top").all("u^1")]
    system = _plane_stress.assemble(basis), pull.assemble(basis.boundary("right"))
    u = fem.solve(*fem.condense(*system, D=held))
    (xx, xy), (_, yy) = sym_grad(basis.boundary("left").interpolate(u))
    sx, sy, shear = np.array([xx + POISSON * yy, yy + POISSON * xx, (1 - POISSON) * xy])
    return np.sqrt(sx**2 - sx * sy + sy**2 + 3 * shear**2).max() / (1 - POISSON**2)


def bracket_deflection(fine, length, depth, taper, thickness, modulus, load):
    """Tip deflection of a stubby tapered bracket, in mm, from mm, GPa and kN.

    An Euler-Bernoulli beam; plane stress.
    """
    scale = load / (modulus * thickness)
    if not fine:
        s = (np.arange(200) + 0.5) / 200
        return scale * np.mean(12 * length**3 * (1 - s) ** 2 / (depth * (1 - s + taper * s)) ** 3)
    mesh = _mapped(30, 6, lambda s, t: (length * s, -depth * (1 - s + taper * s) * t))
    basis = _displacements(mesh, True)
    force = fem.LinearForm(lambda v, _: v[1] / (depth * taper)).assemble(basis.boundary("right"))
    u = fem.solve(*fem.condense(_plane_stress.assemble(basis), force, D=basis.get_dofs("left")))
    return scale * force @ u


def flexure_frequency(fine, length, depth, notch_depth, notch_place, notch_width):
    """First frequency of a notched steel arm, in Hz. Lengths in mm, the notch in shares of them.

    Few linear triangles, which lock in bending; more quadratic ones.
    """

    def arm(s, t):
        waist = 1 - notch_depth * np.exp(-(((s - notch_place) / notch_width) ** 2))
        return length * s, depth * waist * (t - 0.5)

    basis = _displacements(_mapped(*((40, 4) if fine else (14, 2)), arm), fine)
    mass = fem.BilinearForm(lambda u, v, _: dot(u, v)).assemble(basis)
    system = fem.condense(_plane_stress.assemble(basis), mass, D=basis.get_dofs("left"))[:2]
    start = np.ones(system[0].shape[0])  # ARPACK's own is random
    (least,), _ = eigsh(system[0], 1, system[1], sigma=0, v0=start)
    return np.sqrt(least * 210e3 / 7.85e-9) / (2 * np.pi)


def chip_temperature(fine, x1, y1, x2, y2, power1, power2, conductivity, cooling):
    """Hottest rise, in K, of a 40 mm spreader under two 6 mm chips. Places in mm, the rest SI.

    A mesh of 5 mm, which sees each chip differently as it moves; one of 0.8 mm.
    """
    cells = 50 if fine else 8
    basis = fem.Basis(_mapped(cells, cells, lambda s, t: (40 * s, 40 * t)), fem.ElementTriP1())

    @fem.BilinearForm
    def losses(u, v, _):
        return 5e-4 * conductivity * dot(grad(u), grad(v)) + 1e-6 * cooling * u * v

    def chip(x, y):
        cover = fem.LinearForm(
            lambda v, w: v * np.exp(-(((w.x[0] - x) / 3) ** 6) - ((w.x[1] - y) / 3) ** 6)
        ).assemble(basis)
        return cover / cover.sum()

    return fem.solve(losses.assemble(basis), power1 * chip(x1, y1) + power2 * chip(x2, y2)).max()


def throat_pressure(fine, blockage, width, offset, speed):
    """Pressure drop, in Pa, of water past two bumps in a 1 mm slot. Inputs in mm and mm/s.

    Lubrication theory; Stokes flow.
    """

    def walls(x):
        lower, upper = np.exp(-((np.array([x + offset / 2, x - offset / 2]) / width) ** 2))
        return blockage / 2 * lower, 1 - blockage / 2 * upper

    if not fine:
        lower, upper = walls(np.linspace(-3, 3, 400))
        return 1e-3 * speed * 6 * np.mean(12 / (upper - lower) ** 3)

    def slot(s, t):
        x = 3 * np.sinh(3 * s - 1.5) / np.sinh(1.5)
        lower, upper = walls(x)
        return x, lower + t * (upper - lower)

    velocity = _displacements(_mapped(50, 5, slot), True)
    pressure = velocity.with_element(fem.ElementTriP1())
    viscous = fem.BilinearForm(lambda u, v, _: ddot(grad(u), grad(v))).assemble(velocity)
    swelling = fem.BilinearForm(lambda u, q, _: -div(u) * q).assemble(velocity, pressure)
    inflow = fem.LinearForm(lambda v, _: v[0]).assemble(velocity.boundary("left"))
    push = np.r_[inflow, pressure.zeros()]
    matrix = fem.bmat([[viscous, swelling.T], [swelling, None]], "csr")
    flow = push @ fem.solve(*fem.condense(matrix, push, D=velocity.get_dofs(["top", "bottom"])))
    return 1e-3 * speed / flow


def well_concentration(fine, distance, offset, along, across, decay, speed):
    """Concentration, in mg/L, at a well downstream of a leak. Inputs in metres and days.

    A mesh of 6 m with the false diffusion that keeps it stable; quadratic elements of 2 m.
    """
    size = 2 if fine else 6
    mesh = _mapped(72 // size, 36 // size, lambda s, t: (72 * s - 12, 36 * t - 18))
    basis = fem.Basis(mesh, fem.ElementTriP2() if fine else fem.ElementTriP1())
    false = 0 if fine else size / 8

    @fem.BilinearForm
    def transport(u, v, _):
        (ux, uy), (vx, vy) = grad(u), grad(v)
        spreading = (along + false) * ux * vx + (across + false) * uy * vy
        return speed * (spreading + ux * v) + decay * u * v

    leak = fem.LinearForm(lambda v, w: v * np.exp(-dot(w.x, w.x) / 9)).assemble(basis)
    c = fem.solve(*fem.condense(transport.assemble(basis), leak, D=basis.get_dofs("left")))
    return (basis.probes(np.array([[distance], [offset]])) @ c)[0]
