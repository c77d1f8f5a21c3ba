"""The cheapest level's kernel, and the search for its most probable hyperparameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._numerics.likelihood import log_determinant_and_solve, masked
from ..._numerics.linalg import dot
from ..._numerics.minimise import best_descent
from .gaussian import jitter
from .observations import Noise, Observations, Units
from .shapes import OutputWarp, grain, matern52, squared_offsets

MAX_TUNING_ROWS = 512
_TOLERANCE = 1e-12
_JITTER_MARGIN = 1e3
"""In float64. It makes the cost smooth enough for its minimum to be found to about 1e-6."""


class CheapestKernel(NamedTuple):
    """A constant, a smooth part, a rough part, and a function of each input alone."""

    bends: Float[Array, " d"]
    rates: Float[Array, " d"]
    """Like the other rates, these multiply squared offsets."""
    own_rates: Float[Array, " d"]
    own_variances: Float[Array, " d"]
    rough_rate: Float[Array, ""]
    rough_variance: Float[Array, ""]
    fine_variance: Float[Array, ""] | None
    """Of detail too fine to resolve, which takes the place of noise where there is none."""

    def __call__(self, a: Float[Array, "m d"], b: Float[Array, "n d"]) -> Float[Array, "m n"]:
        squares = squared_offsets(a, b, self.bends)
        square = (self.rates[:, None, None] * squares).sum(0)
        own = self.own_variances[:, None, None] * jnp.exp(-self.own_rates[:, None, None] * squares)
        rough = self.rough_variance * matern52(self.rough_rate * square)
        total = 1 + jnp.exp(-square) + rough + own.sum(0)
        if self.fine_variance is None:
            return total
        return total + self.fine_variance * grain(squares.sum(0))

    @property
    def variance(self) -> Float[Array, ""]:
        fine = 0 if self.fine_variance is None else self.fine_variance
        return 2 + self.rough_variance + self.own_variances.sum() + fine


class CheapestPrior(NamedTuple):
    kernel: CheapestKernel
    warp: OutputWarp
    nugget: Float[Array, ""]
    """The noise's variance over `amplitude`."""
    amplitude: Float[Array, ""]
    """The variance that multiplies the kernel."""


# The mean and deviation of each shared unknown's normal prior. All but the last two are logarithms
# of a standard deviation or of an inverse length.
_SHARED = {
    "rates": (0.5, 1.0),
    "own_rates": (0.8, 0.7),
    "own_variances": (-2.5, 2.0),
    "rough_rate": (0.8, 1.0),
    "rough_variance": (-3.0, 3.0),
    "nugget": (-6.0, 4.0),
    "sharpness": (0.0, 0.6),
    "knee": (0.0, 1.5),
}
# How far each input may stray from the shared value.
_PER_INPUT = {"rates": 1.5, "own_rates": 0.7, "own_variances": 1.5, "bends": 1.0}
# Starts for the shared unknowns: a smooth function with some noise, and a wiggly one without.
_STARTS = [[0, 0, 0, 0, 0.3, 0.5, 0.5, 1], [1.2, 1.2, 0, 0, 0.3, 0, 0.1, 1]]


def _decode(
    unknowns: Float[Array, " p"], limits: Float[Array, " 2"], units: Units, noise: Noise
) -> CheapestPrior:
    """From unknowns whose prior is a standard normal."""
    means, deviations = jnp.array(list(_SHARED.values())).T
    shared, per_input = jnp.split(unknowns, [len(_SHARED)])
    shared = means + deviations * shared
    per_input = jnp.array(list(_PER_INPUT.values()))[:, None] * per_input.reshape(4, -1)
    typical, overall, (sharpness, knee) = jnp.split(shared, [3, 6])
    strays, (bends,) = jnp.split(per_input, [3])
    rates, own_rates, own_variances = jnp.exp(2 * (typical[:, None] + strays))
    rough_rate, rough_variance, nugget = jnp.exp(2 * overall)
    shares = (units.rates > 0) / units.varying
    kernel = CheapestKernel(
        bends,
        shares * rates,
        own_rates,
        shares * own_variances,
        rough_rate,
        rough_variance,
        nugget if noise.absent else None,
    )
    # A noise that is given is the same everywhere, which a warp would undo.
    sharpness *= noise.known == 0
    warp = OutputWarp(jnp.sqrt(sharpness**2 + 1e-10), knee, limits)
    # The noise then fixes the nugget from the amplitude, which takes over that unknown.
    amplitude = jnp.exp(4 * unknowns[list(_SHARED).index("nugget")] - 2)
    if not noise.learnt:
        nugget = noise.known / units.scale**2 / amplitude
    return CheapestPrior(kernel, warp, nugget, amplitude)


def tune_cheapest(observed: Observations, units: Units, noise: Noise) -> CheapestPrior:
    """The mode of the posterior. The cheap samples are many, so it is narrow."""
    least, most = observed.values.min(), observed.values.max()
    limits = jnp.stack([least, most]) + jnp.array([-0.25, 0.25]) * (most - least)
    if len(observed.points) > MAX_TUNING_ROWS:
        observed = observed.take(observed.tuning_rows(MAX_TUNING_ROWS))
    present, count = observed.present, observed.present.sum()

    def least_nugget(prior: CheapestPrior) -> Array:
        margin = _JITTER_MARGIN if limits.dtype == jnp.float64 else 4
        return margin * jitter(prior.kernel.variance, present)

    def cost_and_amplitude(unknowns: Array) -> tuple[Array, Array]:
        prior = _decode(unknowns, limits, units, noise)
        warped, slopes = prior.warp.bent(observed.values)
        excess = least_nugget(prior)
        noises = observed.noise_by_row(prior.nugget)
        matrix = masked(prior.kernel(observed.points, observed.points), noises + excess, present)
        log_determinant, solved = log_determinant_and_solve(matrix, warped[:, None])
        # A handful of samples can agree by chance; this doubt fades tenfold with each.
        quadratic = jnp.maximum(dot(warped, solved[:, 0]), 0) + 0.1 ** (count - 1.0) + 1e-20
        amplitude = quadratic / count
        if noise.given:
            amplitude = jnp.where(noise.known > 0, prior.amplitude, amplitude)
        deviance = log_determinant + count * jnp.log(amplitude) + quadratic / amplitude
        stretch = (count - 1) * observed.average(jnp.log(slopes))
        cost = (deviance + dot(unknowns, unknowns)) / 2 - stretch
        return cost, amplitude

    size = len(_SHARED) + len(_PER_INPUT) * observed.points.shape[1]
    # The warp starts bent towards the skew, since at the identity it has no gradient.
    skew = jnp.tanh(3 * observed.average(observed.values**3))
    starts = jnp.array(_STARTS).at[:, -1].multiply(-skew)
    starts = jnp.pad(starts, ((0, 0), (0, size - len(_SHARED))))
    end = best_descent(
        lambda unknowns, _: cost_and_amplitude(unknowns), starts, 1 / (4 + count), _TOLERANCE
    )[0]
    prior = _decode(end.point, limits, units, noise)._replace(amplitude=end.extra)
    excess = least_nugget(prior)
    if prior.kernel.fine_variance is None:
        return prior._replace(nugget=prior.nugget + excess)
    return prior._replace(
        kernel=prior.kernel._replace(fine_variance=prior.kernel.fine_variance + excess)
    )
