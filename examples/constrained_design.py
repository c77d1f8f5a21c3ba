"""Least drag subject to lift: a wing section, designed with a cheap and an expensive solver.

python examples/constrained_design.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxsurr as js

LB, UB = [0, 0], [12, 6]  # the angle of attack in degrees, and the camber in % of the chord
LEAST_LIFT = 0.9


def panel_method(design):
    """Stands in for a solver that takes seconds. It knows nothing of separation."""
    angle, camber = design
    lift = 2 * np.pi * (np.radians(angle) + 2 * camber / 100)
    return 60 + 45 * (lift - 0.15 * camber) ** 2 + 1.2 * camber**2, lift


def flow_solver(design):
    """Stands in for one that takes twenty times as long. Drag is in counts."""
    angle, camber = design
    drag, lift = panel_method(design)
    separation = np.logaddexp(0, (angle + 0.6 * camber - 9) / 2)
    return 1.1 * drag + 12 * separation**2, 0.92 * lift - 0.07 * separation


result = js.optimize(
    [panel_method, flow_solver],
    LB,
    UB,
    costs=[1, 20],
    budget=180,
    objective=lambda y: y[0],
    constraints=lambda y: LEAST_LIFT - y[1],
)

# These solvers are only formulas, so a grid can show the true answer.
grid = np.meshgrid(*np.linspace(LB, UB, 601).T)
drag, lift = flow_solver(grid)
least_drag = drag[lift >= LEAST_LIFT].min()
print(result.history)
print(f"angle {result.x[0]:.2f}, camber {result.x[1]:.2f}: lift {result.y[1]:.4f}")
print(f"drag {result.y[0]:.2f}; the least possible is {least_drag:.2f}")

history = result.history
expensive, spent = history.fidelity == 1, history.cost.cumsum()
enough = expensive & (history.y[:, 1] >= LEAST_LIFT)
figure, (space, progress) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")

space.contourf(*grid, lift, [-np.inf, LEAST_LIFT], colors="0.92")
space.clabel(space.contour(*grid, drag, [70, 90, 110, 150, 200, 300], colors="0.6", linewidths=0.7))
space.set(xlabel="angle of attack (degrees)", ylabel="camber (%)")
space.set_title("True drag; grey has too little lift")
space.plot(*history.x[~expensive].T, ".", color="C0", clip_on=False, label="cheap run")
for rows, style, label in (
    (expensive & ~enough, "C3x", "expensive run, too little lift"),
    (enough, "C1o", "expensive run, enough lift"),
):
    space.plot(*history.x[rows].T, style, clip_on=False, label=label)
    progress.plot(spent[rows], history.y[rows, 0], style)
space.plot(*result.x, "k*", markersize=13, fillstyle="none", label="result")

best_so_far = np.fmin.accumulate(np.where(enough, history.y[:, 0], np.nan))
progress.step(spent, best_so_far, "C1", where="post", label="best so far")
progress.axhline(least_drag, color="k", linestyle=":", label="least possible")
progress.set(xlabel="cost spent", ylabel="drag (counts)", title="Progress", xlim=0)
figure.legend(loc="outside lower center", ncols=6, frameon=False, fontsize="small")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1], dpi=110)
else:
    plt.show()
