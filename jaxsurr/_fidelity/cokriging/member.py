"""One member of a level's ensemble: how it reads the level below, and its kernel."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..._gp.warping import ScaledWarp
from ..._numerics.linalg import dot
from .level import AbstractLevel, CachedPosterior
from .level_kernel import Features, LevelKernel
from .observations import coincident
from .priors import UNSEEN_SCALE

_STEEPEST = 3.0


class Below(NamedTuple):
    """What the level below says about some points, as every member receives it."""

    points: Float[Array, "m d"]
    mean: Float[Array, " m"]
    """Centred on this level's samples."""
    plane: Float[Array, " m"]
    """Its linear trend."""
    seen: Float[Array, " m"]
    """The share of the rest that the samples can find a scale for."""
    gradients: Float[Array, "m d"]
    unseen: Float[Array, "m d+1"]
    smoothed_away: Float[Array, " m"]
    sampled: Float[Array, " m"]


class Inherited(NamedTuple):
    """The same for two sets of points."""

    a: Below
    b: Below
    covariance: Float[Array, "m n"]
    noise_covariance: Float[Array, "m n"]
    """Of its noise, were that really detail too fine to resolve."""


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
        offsets, mean = below.points - self.centroid[None], below.mean - self.offset
        plane = dot(offsets, self.slopes)
        hidden = UNSEEN_SCALE * self.prior_rho * (1 - self.seen) * (mean - plane)
        return Below(
            below.points,
            mean,
            plane,
            jnp.full_like(mean, self.seen),
            below.gradients / self.gradient_scale,
            jnp.hstack([dot(offsets, self.unseen), hidden[:, None]]),
            below.smoothed_away,
            below.sampled,
        )

    def prior_mean(self, view: "View") -> Float[Array, "*members m"]:
        return self.prior_rho * view.features.below[..., 0]

    def inherit(self, below: AbstractLevel, a: CachedPosterior, b: CachedPosterior) -> Inherited:
        left = self.read(a)
        noise = jnp.outer(a.noise_deviations, b.noise_deviations)
        return Inherited(
            left,
            left if b is a else self.read(b),
            below.between(a, b, below.fidelity),
            noise * coincident.matrix(a.points, b.points),
        )


class View(NamedTuple):
    """`Below` in one member's warped units."""

    features: Features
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

    def view(self, below: Below) -> View:
        mean, slopes = self.below_warp.forward(below.mean + self.carry * below.smoothed_away)
        bends = self.trust * (mean - below.plane)
        mean, scalable = below.plane + bends, below.plane + below.seen * bends
        gradients = slopes[:, None] * below.gradients
        # A displacement learnt on gentle slopes says little about a cliff, so they level off.
        steepness = (gradients**2).sum(1, keepdims=True) / _STEEPEST**2
        gradients /= jnp.sqrt(jnp.sqrt(jnp.sqrt(1 + steepness**4)))
        return View(
            Features(below.points, mean[:, None], gradients, scalable[:, None], below.unseen),
            self.trust * self.kernel.rho * slopes * (1 - self.carry * below.sampled),
        )

    def prior(self, inherited: Inherited) -> tuple[View, View, Float[Array, "m n"]]:
        """Its views of both sets of points, and the covariance between them without noise."""
        a = self.view(inherited.a)
        b = a if inherited.b is inherited.a else self.view(inherited.b)
        errors = inherited.covariance + self.carry**2 * inherited.noise_covariance
        own = self.kernel.own.matrix(a.features, b.features)
        return a, b, own + jnp.outer(a.passed_on, b.passed_on) * errors
