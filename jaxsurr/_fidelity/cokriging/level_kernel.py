"""How a level may depend on the one below it: a sum of parts, any of which may be negligible.

A scale and a discrepancy are the model of Kennedy and O'Hagan (2000), fitted level by level as by
Le Gratiet and Garnier (2014). The link is that of Perdikaris et al. (2017).
"""

import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._gp.correlations import SHAPES, gaussian, matern, microscale
from ..._gp.kernels import Feature, Kernel, dot_product, of_values, squared_distance
from ..._gp.warping import warp_inputs
from ..._numerics.elementary import nonzero
from . import priors
from .priors import PARTS, THETAS, by_name


class Features(NamedTuple):
    """What a level knows about some points before it has seen its own samples."""

    points: Float[Array, "d m"]
    below: Float[Array, " m"]
    """The mean of the level below, centred."""
    gradients: Float[Array, "d m"]
    """Of the cheapest level, scaled to a typical length of 1."""
    scalable: Float[Array, " m"]
    """As much of `below` as the samples can find a scale for."""
    unseen: Float[Array, "c m"]
    """What is 0 at every sample by their design, in units of its likely effect."""


_USE_BELOW = "linear_scale smooth_scale link square shift stretch smooth_shift".split()  # noqa: SIM905


def only(*parts: str) -> np.ndarray:
    """A mask over the parts."""
    return np.array([name in parts for name in PARTS])


class LevelKernel(NamedTuple):
    """One set of hyperparameters."""

    variances: Float[Array, " parts"]
    thetas: Float[Array, " 5"]
    """Those of `THETAS`. They multiply squared distances."""
    pivot: Float[Array, ""]
    """The value of the level below that a varying scale leaves unchanged."""
    input_theta: Float[Array, " d"]
    input_variances: Float[Array, " d"]
    input_warping: Float[Array, " d"]
    rho: Float[Array, ""]
    """The posterior mean of the scale, with which the errors of the level below carry over."""
    microscale_variance: Float[Array, ""] | None
    """Just above rounding. While tuning it is None, and noise stands in for it."""

    def variance_of(self, part: str) -> Float[Array, "..."]:
        return self.variances[..., list(PARTS).index(part)]

    @property
    def own(self) -> Kernel:
        """Of `Features`. It leaves out noise, and the errors of the level below."""
        return sum((dot_product(*part) for part in self.flat), self.curved)

    @property
    def flat(self) -> list[tuple[Feature, Float[Array, " c"]]]:
        """The parts that are linear in some features, with the variance of each feature."""
        variances, shares = by_name(PARTS, self.variances), self.input_variances
        # Interactions are the quadratic less its squares.
        squares = 48 * shares * (variances["curvature"] - variances["interaction"] * shares)
        return [
            (lambda f: f.scalable[None], variances["scale"][None]),
            (lambda f: f.points**2, squares),
            (lambda f: f.gradients * f.points, jnp.full_like(shares, 9 * variances["stretch"])),
            (lambda f: f.unseen, jnp.ones(len(shares) + 1)),
        ]

    @property
    def curved(self) -> Kernel:
        """All the other parts."""
        theta, variances = by_name(THETAS, self.thetas), by_name(PARTS, self.variances)
        square = squared_distance(
            lambda f: warp_inputs(f.points, self.input_warping), self.input_theta
        )
        below = operator.attrgetter("below")
        rise = of_values(lambda a, b: (a - b) ** 2, below)

        # Most parts are one of these functions of the inputs ...
        linear = dot_product(lambda f: f.points, self.input_variances) * 4
        smooth = (square * theta["smooth"]).map(gaussian)
        # ... times one of these. A displacement of the inputs adds a multiple of the gradient.
        scaled = of_values(lambda a, b: (a - self.pivot) * (b - self.pivot), below)
        shifted = dot_product(lambda f: f.gradients)
        parts = {
            "linear": linear,
            "smooth": smooth,
            "quadratic": linear.map(jnp.square),
            "linear_scale": scaled * linear,
            "smooth_scale": scaled * smooth,
            "link": (square * theta["link_inputs"] + rise * theta["link_below"]).map(gaussian),
            "square": of_values(lambda a, b: (a * b + 1) ** 2, below) * (linear + 1),
            "shift": shifted,
            "smooth_shift": shifted * smooth,
            "rough": square.map(lambda s: matern(theta["rough"] * s, SHAPES["matern32"])),
            "fine": square.map(lambda s: 1 / (1 + theta["fine"] * s)),
        }
        variances["quadratic"] += 3 * variances["interaction"]
        terms = [part * variances[name] for name, part in parts.items()]
        if self.microscale_variance is not None:
            finest = squared_distance(lambda f: f.points).map(microscale)
            terms.append(finest * self.microscale_variance)
        return sum(terms[1:], terms[0]) + 1


class Unknowns(NamedTuple):
    """A level's hyperparameters as the chains move them, each with a standard normal prior."""

    shared: Float[Array, " parts+5"]
    unusual_parts: Float[Array, ""]
    pivot: Float[Array, ""]
    trust: Float[Array, ""]
    carry: Float[Array, ""]
    sharpness: Float[Array, ""]
    knee: Float[Array, ""]
    per_input: Float[Array, "d 3"]
    """Each input's theta, variance and warping."""

    @classmethod
    def zeros(cls, inputs: int) -> "Unknowns":
        return cls(*map(jnp.zeros, [len(PARTS) + len(THETAS), *[()] * 6, (inputs, 3)]))

    def decode(
        self,
        rho: Float[Array, ""],
        trust: Float[Array, ""],
        cheapest_theta: Float[Array, " d"],
        cheapest_warping: Float[Array, " d"],
        on_grid: Float[Array, ""],
    ) -> LevelKernel:
        """A constant input has a cheapest theta of 0."""
        logarithms = priors.from_standard([*PARTS.values(), *THETAS.values()], self.shared)
        variances, thetas = jnp.split(jnp.exp(2 * logarithms), [len(PARTS)])
        unusual = jnp.exp(2 * priors.UNUSUAL_PARTS * self.unusual_parts)
        unusual *= priors.odds(priors.ANY_UNUSUAL, self.unusual_parts) ** 2
        variances *= jnp.where(only("scale", "linear", "curvature", "interaction"), 1, unusual)
        variances += (
            jnp.where(only("curvature", "interaction"), priors.UNSEEN_QUADRATIC, 0) * on_grid
        )
        variances /= 1 + variances / priors.LARGEST_VARIANCE
        variances *= jnp.where(only(*_USE_BELOW), trust**2, 1)

        own_theta, own_variances, warping = jnp.unstack(self.per_input, axis=1)
        varies = cheapest_theta > 0
        shares = varies / jnp.maximum(varies.sum(), 1)
        relative = cheapest_theta / nonzero((shares * cheapest_theta).sum())
        input_theta = shares * (relative + priors.LEAST_RELEVANCE) ** priors.INHERITANCE
        input_theta *= jnp.exp(2 * priors.INPUT_THETA * own_theta)

        # A long length leaves a part nearly constant, so it gets more variance to vary as much.
        theta = by_name(THETAS, thetas)
        boosts = jnp.where(only("smooth"), 3 / (theta["smooth"] * input_theta.sum() + 1e-4), 0)
        boosts += jnp.where(only("link"), 0.25 / theta["link_below"], 0)
        warping = priors.UPPER_WARPING * shares * jnp.sinh(warping)
        return LevelKernel(
            variances=variances * (1 + boosts),
            thetas=thetas,
            pivot=priors.PIVOT * self.pivot,
            input_theta=input_theta,
            input_variances=shares * (jnp.exp(2 * own_variances) + on_grid),
            input_warping=priors.INHERITANCE * cheapest_warping + warping,
            rho=rho,
            microscale_variance=None,
        )
