"""A first variable-fidelity surrogate. Usage: tutorial.py [PICTURE]"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxsurr as js

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")

# 1. The default model. The first half of the rows count as high fidelity.
x = js.sample(100, 1.0, 6.0)
model = js.fit(js.VariableFidelityStructure(), x, x / 3)
print(f"x / 3 at x = 3.6: {model(3.6):.6f}")

grid = np.linspace(1, 6, 200)
js.plot(model, ax=left)
left.plot(grid, grid / 3, "k:", label="truth", zorder=4)
left.set_title("100 Sobol samples of x / 3")
left.legend(fontsize="small")


# 2. Where cheap data helps: the pair of Forrester, Sobester and Keane (2007).
def expensive(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def cheap(x):
    return 0.5 * expensive(x) + 10 * (x - 0.5) - 5


x_high, x_low = np.array([0, 0.4, 0.6, 1]), np.linspace(0, 1, 21)
low = x_low, cheap(x_low)
models = {
    "4 expensive samples alone": js.fit(
        js.RadialBasisStructure("cubic"), x_high, expensive(x_high)
    ),
    "with 21 cheap ones, default model": js.fit(
        js.VariableFidelityStructure(), x_high, expensive(x_high), low=low
    ),
    "with 21 cheap ones, co-kriging": js.fit(
        js.CoKrigingStructure(), x_high, expensive(x_high), low=low
    ),
}

grid = np.linspace(0, 1, 200)
for (name, model), colour in zip(models.items(), ["C3", "C2", "C0"], strict=True):
    print(f"Forrester, {name}: RMSE {np.sqrt(np.mean((model(grid) - expensive(grid)) ** 2)):.3f}")
    right.plot(grid, model(grid), color=colour, label=name)
right.plot(grid, expensive(grid), "k:", label="truth")
right.scatter(x_high, expensive(x_high), color="black", zorder=3, label="expensive samples")
right.scatter(*low, s=10, color="C1", label="cheap samples")
right.set(title="The Forrester pair", xlabel="x", ylabel="y")
right.legend(fontsize="small")

picture = sys.argv[1] if len(sys.argv) > 1 else "tutorial.png"
figure.savefig(picture, dpi=100)
print(f"Wrote {picture}")
