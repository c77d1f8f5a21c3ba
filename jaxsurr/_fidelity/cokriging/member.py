"""One member of a level's ensemble: how it reads the level below, and its kernel."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._gp.kernels import Pairs
from ..._gp.warping import ScaledWarp
from ..._numerics.linalg import dot
from ..._numerics.pairwise import summed
from .level import AbstractLevel, CachedPosterior
from .level_kernel import Features, LevelKernel
from .observations import coincident
from .priors import UNSEEN_SCALE

_STEEPEST = 3.0


class Below(NamedTuple):
    """What the level below says about some points, as every member receives it."""

    points: Float[Array, "d m"]
    mean: Float[Array, " m"]
    """Centred on this level's samples."""
    plane: Float[Array, " m"]
    """Its linear trend."""
    gradients: Float[Array, "d m"]
    unseen: Float[Array, "d+1 m"]
    smoothed_away: Float[Array, " m"]
    sampled: Float[Array, " m"]


class Inherited(NamedTuple):
    """What it says about pairs of points."""

    covariance: Float[Array, "*pairs"]
    noise_covariance: Float[Array, "*pairs"]
    """Of its noise, were that really detail too fine to resolve."""

    @classmethod
    def of(cls, below: AbstractLevel, pairs: Pairs) -> "Inherited":
        noise = pairs.outer(lambda at: at.noise_deviations)
        return cls(below.between(pairs), noise * pairs.map(lambda at: at.points)(coincident))

    def total(self, carry: Float[Array, ""]) -> Float[Array, "*pairs"]:
        return self.covariance + carry**2 * self.noise_covariance


class FeatureScaling(NamedTuple):
    """What the members share."""

    offset: Float[Array, ""]
    gradient_scale: Float[Array, ""]
    prior_rho: Float[Array, ""]
    """The prior mean of this level over the one below."""
    slopes: Float[Array, " d"]
    """Of the plane through the level below."""
    seen: Float[Array, ""]
    """1, or down to 0 if the level below departs from that plane only away from the samples."""
    centroid: Float[Array, " d"]
    unseen: Float[Array, "d d"]
    """It projects onto the directions along which the samples do not vary."""

    def read(self, below: CachedPosterior) -> Below:
        offsets, mean = below.points - self.centroid[:, None], below.mean - self.offset
        plane = dot(self.slopes, offsets)
        hidden = UNSEEN_SCALE * self.prior_rho * (1 - self.seen) * (mean - plane)
        unseen = jnp.vstack([dot(self.unseen.T, offsets), hidden])
        gradients = below.gradients / self.gradient_scale
        return Below(
            below.points, mean, plane, gradients, unseen, below.smoothed_away, below.sampled
        )


class View(NamedTuple):
    """`Below` in one member's warped units."""

    features: Features
    prior_mean: Float[Array, " m"]
    passed_on: Float[Array, " m"]
    """The factor with which an error of the level below becomes one of this level."""


class Member(NamedTuple):
    """A Gaussian process of the level's warped values."""

    kernel: LevelKernel
    warp: ScaledWarp
    below_warp: ScaledWarp
    trust: Float[Array, ""]
    """With 0 it sees only the plane through the level below, and with 1 all of it."""
    carry: Float[Array, ""]
    """The share of what the level below smooths away that belongs to this level too."""

    def view(self, scaling: FeatureScaling, below: Below) -> View:
        mean, slopes = self.below_warp.forward(below.mean + self.carry * below.smoothed_away)
        bends = self.trust * (mean - below.plane)
        mean, scalable = below.plane + bends, below.plane + scaling.seen * bends
        # A displacement learnt on gentle slopes says little about a cliff, so they level off.
        steepness = slopes**2 * summed(below.gradients**2) / _STEEPEST**2
        levelled = slopes / jnp.sqrt(jnp.sqrt(jnp.sqrt(1 + steepness**4)))
        gradients = levelled[None] * below.gradients
        return View(
            Features(below.points, mean, gradients, scalable, below.unseen),
            scaling.prior_rho * mean,
            self.trust * self.kernel.rho * slopes * (1 - self.carry * below.sampled),
        )

    def prior(self, views: Pairs, inherited: Inherited) -> Array:
        """The covariance, without noise."""
        own = views.map(lambda view: view.features)(self.kernel.own)
        return own + views.outer(lambda view: view.passed_on) * inherited.total(self.carry)

    def combination(
        self, coefficients: Float[Array, " n"], views: Pairs, inherited: Inherited
    ) -> Float[Array, " m"]:
        """`coefficients @ prior(...)`. The parts that are products collapse, and need no matrix."""
        sites, points = views.a.features, views.b.features
        total = dot(coefficients, self.kernel.curved.matrix(sites, points))
        for feature, variances in self.kernel.flat:
            amounts = variances * dot(feature(sites), coefficients)
            total += summed(amounts[:, None] * feature(points))
        passed_on = coefficients * views.a.passed_on
        errors = Inherited(*(dot(passed_on, matrix) for matrix in inherited))
        return total + views.b.passed_on * errors.total(self.carry)
