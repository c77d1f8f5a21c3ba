"""The cheapest level's kernel, and the search for its most probable hyperparameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._gp.correlations import SHAPES, gaussian, matern, microscale
from ..._gp.kernels import Kernel, by_feature, squared_distance, squared_offsets
from ..._gp.likelihood import evidence
from ..._gp.noise import Noise, jitter, with_noise
from ..._gp.warping import OutputWarp, warp_inputs
from ..._numerics.linalg import dot
from ..._numerics.minimise import best_descent
from .observations import Observations, Units
from .priors import CHEAPEST, CHEAPEST_STARTS, CHEAPEST_WARPING, by_name, from_standard

MAX_TUNING_ROWS = 512
_TOLERANCE = 1e-12
_JITTER_MARGIN = 1e3
"""In float64. It makes the cost smooth enough for its minimum to be found to about 1e-6."""
_PER_INPUT = {name: prior for name, prior in CHEAPEST.items() if prior.per_input}


class CheapestPrior(NamedTuple):
    """A constant, a smooth part, a rough part, and a function of each input alone."""

    input_warping: Float[Array, " d"]
    theta: Float[Array, " d"]
    additive_theta: Float[Array, " d"]
    additive_variances: Float[Array, " d"]
    rough_theta: Float[Array, ""]
    """It multiplies `theta`."""
    rough_variance: Float[Array, ""]
    microscale_variance: Float[Array, ""] | None
    """Of detail too fine to resolve, which takes the place of noise where there is none."""
    warp: OutputWarp
    nugget: Float[Array, ""]
    """The noise's variance over `amplitude`."""
    amplitude: Float[Array, ""]
    """The variance that multiplies the kernel."""

    @property
    def kernel(self) -> Kernel:
        def additive(squares: Array) -> Array:
            each = gaussian(by_feature(self.additive_theta, squares))
            return by_feature(self.additive_variances, each).sum(0)

        offsets = squared_offsets(lambda points: warp_inputs(points, self.input_warping))
        square = squared_distance(offsets, self.theta)
        rough = square.map(lambda s: matern(self.rough_theta / 5 * s, SHAPES["matern52"]))
        total = 1 + square.map(gaussian) + rough * self.rough_variance + offsets.map(additive)
        if self.microscale_variance is None:
            return total
        return total + offsets.map(lambda s: microscale(s.sum(0))) * self.microscale_variance

    @property
    def variance(self) -> Float[Array, ""]:
        """The kernel's diagonal, which is the same everywhere."""
        finest = 0 if self.microscale_variance is None else self.microscale_variance
        return 2 + self.rough_variance + self.additive_variances.sum() + finest


def _decode(
    unknowns: Float[Array, " p"], limits: Float[Array, " 2"], units: Units, noise: Noise
) -> CheapestPrior:
    """From those of `CHEAPEST`, then each input's strays from them, and last its warping."""
    standard, per_input = jnp.split(unknowns, [len(CHEAPEST)])
    shared = by_name(CHEAPEST, from_standard(list(CHEAPEST.values()), standard))
    *strays, warping = jnp.unstack(per_input.reshape(len(_PER_INPUT) + 1, -1))
    logarithms = shared | {
        name: shared[name] + prior.per_input * stray
        for (name, prior), stray in zip(_PER_INPUT.items(), strays, strict=True)
    }

    def squared(name: str) -> Array:
        return jnp.exp(2 * logarithms[name])

    shares = (units.inverse_ranges > 0) / units.varying
    # A noise that is given is the same everywhere, which a warp would undo.
    sharpness = shared["sharpness"] * (noise.known == 0)
    # What is unknown is then the amplitude, from which that noise fixes the nugget.
    amplitude = jnp.exp(4 * by_name(CHEAPEST, standard)["noise"] - 2)
    return CheapestPrior(
        input_warping=CHEAPEST_WARPING * warping,
        theta=shares * squared("theta"),
        additive_theta=squared("additive_theta"),
        additive_variances=shares * squared("additive_variances"),
        rough_theta=squared("rough_theta"),
        rough_variance=squared("rough_variance"),
        microscale_variance=None if noise.learnt or noise.given else squared("noise"),
        warp=OutputWarp(jnp.sqrt(sharpness**2 + 1e-10), shared["knee"], limits),
        nugget=squared("noise") if noise.learnt else noise.known / units.scale**2 / amplitude,
        amplitude=amplitude,
    )


def tune_cheapest(observed: Observations, units: Units, noise: Noise) -> CheapestPrior:
    """The mode of the posterior. The cheap samples are many, so it is narrow."""
    least, most = observed.values.min(), observed.values.max()
    limits = jnp.stack([least, most]) + jnp.array([-0.25, 0.25]) * (most - least)
    if len(observed.points) > MAX_TUNING_ROWS:
        observed = observed.take(observed.tuning_rows(MAX_TUNING_ROWS))
    points, present, count = observed.points, observed.present, observed.present.sum()

    def least_nugget(prior: CheapestPrior) -> Array:
        margin = _JITTER_MARGIN if limits.dtype == jnp.float64 else 4
        return margin * jitter(prior.variance, present)

    def cost_and_amplitude(unknowns: Array, _: Array) -> tuple[Array, Array]:
        prior = _decode(unknowns, limits, units, noise)
        warped, slopes = prior.warp.curved_forward(observed.values)
        covariance = prior.kernel.matrix(points, points)
        matrix = with_noise(covariance, prior.nugget, observed.weights, least_nugget(prior))
        found = evidence(matrix, warped, present)
        # A handful of samples can agree by chance; this doubt fades tenfold with each.
        found = found._replace(quadratic=found.quadratic + 0.1 ** (count - 1.0) + 1e-20)
        amplitude = found.quadratic / count
        if noise.given:
            amplitude = jnp.where(noise.known > 0, prior.amplitude, amplitude)
        stretch = (count - 1) * observed.average(jnp.log(slopes))
        return found.cost(amplitude) + dot(unknowns, unknowns) / 2 - stretch, amplitude

    # The warp starts bent towards the skew, since at the identity it has no gradient.
    skew = jnp.tanh(3 * observed.average(observed.values**3))
    starts = jnp.array([[start.get(name, 0.0) for name in CHEAPEST] for start in CHEAPEST_STARTS])
    starts *= jnp.where(jnp.array([[name == "knee" for name in CHEAPEST]]), -skew, 1)
    starts = jnp.pad(starts, ((0, 0), (0, (len(_PER_INPUT) + 1) * points.shape[1])))
    end, _ = best_descent(cost_and_amplitude, starts, 1 / (4 + count), _TOLERANCE)
    prior = _decode(end.point, limits, units, noise)._replace(amplitude=end.extra)
    if prior.microscale_variance is None:
        return prior._replace(nugget=prior.nugget + least_nugget(prior))
    return prior._replace(microscale_variance=prior.microscale_variance + least_nugget(prior))
