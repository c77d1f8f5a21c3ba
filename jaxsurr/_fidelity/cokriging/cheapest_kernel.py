"""The cheapest level's kernel and its hyperparameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..._gp.conditioning import System, zero_mean
from ..._gp.correlations import SHAPES, gaussian, matern, microscale
from ..._gp.kernels import Kernel, additive, squared_distance, unchanged
from ..._gp.noise import jitter, with_noise
from ..._gp.warping import OutputWarp, warp_inputs
from ..._numerics.linalg import dot
from ..._numerics.tiles import in_tiles_of_width
from .observations import Observations


class CheapestPrior(NamedTuple):
    """A constant, a smooth part, a rough part, and a function of each input alone, which may
    change slowly with the others."""

    input_warping: Float[Array, " d"]
    theta: Float[Array, " d"]
    ridge: Float[Array, " d"]
    """A direction whose squared offsets add to the distance (Vivarelli and Williams, 1999)."""
    additive_theta: Float[Array, " d"]
    additive_variances: Float[Array, " d"]
    interaction_theta: Float[Array, ""]
    """It multiplies the squared distance, as `rough_theta` does."""
    interaction_variance: Float[Array, ""]
    rough_theta: Float[Array, ""]
    rough_variance: Float[Array, ""]
    microscale_variance: Float[Array, ""] | None
    """Of detail too fine to resolve, which takes the place of noise where there is none."""
    warp: OutputWarp
    nugget: Float[Array, ""]
    """The noise's variance over `amplitude`."""
    amplitude: Float[Array, ""]
    """The variance that multiplies the kernel."""
    embedding: Float[Array, "d coordinates"] | None = None
    """Further such directions as the ridge, which place categories."""

    @property
    def kernel(self) -> Kernel:
        """Of points `(d, m)`."""

        def warped(points: Array) -> Array:
            return warp_inputs(points, self.input_warping)

        further = [] if self.embedding is None else [self.embedding.T]
        axes = jnp.vstack([jnp.eye(len(self.theta)), self.ridge, *further])
        theta = jnp.pad(self.theta, (0, len(axes) - len(self.theta)), constant_values=1)
        square = squared_distance(lambda points: dot(axes, points), theta)
        rough = square.map(lambda s: matern(self.rough_theta / 5 * s, SHAPES["matern52"]))
        slow = (square * self.interaction_theta).map(gaussian) * self.interaction_variance + 1
        alone = additive(gaussian, unchanged, self.additive_theta, self.additive_variances)
        total = 1 + square.map(gaussian) + rough * self.rough_variance + alone * slow
        if self.microscale_variance is not None:
            total += squared_distance(unchanged).map(microscale) * self.microscale_variance
        return total.of(warped)

    @property
    def variance(self) -> Float[Array, ""]:
        """The kernel's diagonal, which is the same everywhere."""
        finest = 0 if self.microscale_variance is None else self.microscale_variance
        alone = self.additive_variances.sum() * (1 + self.interaction_variance)
        return 2 + self.rough_variance + alone + finest

    def matrix(self, observed: Observations) -> Float[Array, "n n"]:
        points, columns = observed.points, observed.points.T

        def rows(tile: Array) -> Array:
            return self.kernel.matrix(columns if tile is points else tile.T, columns)

        covariance = in_tiles_of_width(rows, points, max(points.size // 8, 1))
        return with_noise(covariance, self.nugget, observed.weights)

    def system(self, matrix: Float[Array, "n n"], present: Bool[Array, " n"]) -> System:
        return zero_mean(matrix, jitter(self.variance, present), present)
