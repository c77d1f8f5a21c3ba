"""Choosing the members that a level above the cheapest averages over."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ..._gp.kernels import Pairs
from ..._gp.likelihood import evidence
from ..._gp.noise import Noise, jitter, with_noise
from ..._gp.sampling import sample_ensemble
from ..._gp.warping import OutputWarp, ScaledWarp
from ..._numerics.pairwise import repeated
from . import priors
from .level import AbstractLevel, CachedPosterior
from .level_kernel import Unknowns, only
from .member import Below, FeatureScaling, Inherited, Member, View
from .observations import FADING, Observations, Units
from .scaling import gridded

MAX_TUNING_ROWS = 256
_JITTER_MARGIN = 20.0
"""Tuning assumes this many times the jitter that conditioning adds. The excess becomes a part
of the kernel, so a level cannot come to rely on the jitter as noise and then miss its samples."""
_FURTHEST_KNEE = 30.0


class UpperPrior(NamedTuple):
    scaling: FeatureScaling
    members: Member
    """Stacked along a first axis."""
    weights: Float[Array, " members"]

    def views(self, below: CachedPosterior) -> View:
        read = jax.tree.map(lambda a: repeated(a, len(self.weights), 0), self.scaling.read(below))
        return jax.vmap(Member.view, (0, None, 0))(self.members, self.scaling, read)


class LevelData(NamedTuple):
    """A level's samples, with what the level below says about them."""

    observed: Observations
    scaling: FeatureScaling
    below: Below
    inherited: Inherited
    magnitudes: Float[Array, " n"]

    @classmethod
    def of(
        cls,
        scaling: FeatureScaling,
        below: AbstractLevel,
        sites: CachedPosterior,
        observed: Observations,
    ) -> "LevelData":
        inherited = Inherited.of(below, Pairs(sites, sites))
        return cls(observed, scaling, scaling.read(sites), inherited, sites.magnitudes)

    def prior(self, member: Member) -> "MemberData":
        view, present = member.view(self.scaling, self.below), self.observed.present
        covariance = member.prior(Pairs(view, view), self.inherited)
        # Most members get the same jitter, or near-repeats would choose the one with the least.
        inherited = jnp.maximum(view.passed_on**2, 1) * self.magnitudes
        rounding = jitter(10 + jnp.diag(covariance) + inherited, present)
        warped, slopes = member.warp.forward(self.observed.values)
        residuals = jnp.where(present, warped - view.prior_mean, 0)
        return MemberData(view, covariance, rounding, residuals, slopes)

    def for_tuning(self) -> "LevelData":
        if len(self.magnitudes) <= MAX_TUNING_ROWS:
            return self
        rows = self.observed.tuning_rows(MAX_TUNING_ROWS)
        return self._replace(
            observed=jax.tree.map(lambda values: values[rows], self.observed),
            below=jax.tree.map(lambda values: values[..., rows], self.below),
            inherited=jax.tree.map(lambda matrix: matrix[rows][:, rows], self.inherited),
            magnitudes=self.magnitudes[rows],
        )


class MemberData(NamedTuple):
    """The samples in one member's warped units."""

    view: View
    covariance: Float[Array, "n n"]
    jitter: Float[Array, " n"]
    """It allows for the rounding errors of the level below too."""
    residuals: Float[Array, " n"]
    """From the prior mean."""
    slopes: Float[Array, " n"]
    """Of the warp."""


class _Warps(NamedTuple):
    """The cheapest level's output warp, in the units of this level and of the one below."""

    own: OutputWarp
    below: OutputWarp
    knee_deviation: Float[Array, ""]

    @classmethod
    def of(
        cls, scaling: FeatureScaling, below: AbstractLevel, observed: Observations, units: Units
    ) -> "_Warps":
        cheapest: Any = below.at(0)
        warp, (*_, centre, scale) = cheapest.prior.warp, cheapest.units
        ratio, knee = scale / below.units.scale, centre + scale * warp.knee
        reach = ratio * (warp.limits - warp.knee)
        below_knee = (knee - below.units.centre) / below.units.scale - scaling.offset
        below_knee = below_knee.clip(-_FURTHEST_KNEE, _FURTHEST_KNEE)
        lower = OutputWarp(warp.sharpness / ratio, below_knee, below_knee + reach)

        knee = ((knee - units.centre) / units.scale).clip(-_FURTHEST_KNEE, _FURTHEST_KNEE)
        least, most = knee + scaling.prior_rho * reach
        values, sharpness = observed.values, lower.sharpness / scaling.prior_rho
        margin = jnp.ptp(values) / 4
        limits = jnp.minimum(least, values.min() - margin), jnp.maximum(most, values.max() + margin)
        nearest = jnp.where(observed.present, (values - knee) ** 2, 16).min()
        deviation = jnp.minimum(jnp.sqrt(sharpness**-2 + nearest) / 2, 2)
        return cls(OutputWarp(sharpness, knee, jnp.stack(limits)), lower, deviation)

    def decode(
        self, unknowns: Unknowns, bends: Array, observed: Observations
    ) -> tuple[ScaledWarp, ...]:
        """Both are as sharp, and the samples keep their size."""
        on = bends * priors.odds(priors.WARPED, unknowns.sharpness)
        factor = on * jnp.exp(priors.SHARPNESS * unknowns.sharpness)
        knee = self.own.knee + self.knee_deviation * jnp.sinh(1.5 * unknowns.knee) / 1.5
        own = OutputWarp(factor * self.own.sharpness + 1e-6, knee, self.own.limits)
        below = self.below._replace(sharpness=factor * self.below.sharpness + 1e-6)

        floor = FADING ** observed.present.sum() + 1e-6
        before, after = (
            observed.average(values**2) + floor
            for values in (observed.values, own.forward(observed.values)[0])
        )
        scale = jnp.sqrt(after / before)
        # Equal levels stay equal, though each warp has a slope of 1 at a different value.
        ratio = (1 + (below.sharpness * below.knee) ** 2) / (1 + (own.sharpness * knee) ** 2)
        return ScaledWarp(own, scale), ScaledWarp(below, scale * jnp.sqrt(ratio))


def tune_upper(
    data: LevelData, below: AbstractLevel, units: Units, noise: Noise, key: PRNGKeyArray
) -> UpperPrior:
    """With so few samples many members are plausible, and the mode alone would overfit."""
    scaling = data.scaling
    warps, data = _Warps.of(scaling, below, data.observed, units), data.for_tuning()
    observed, cheapest = data.observed, below.at(0).prior  # pyright: ignore[reportAttributeAccessIssue]
    zeros, named = ravel_pytree(Unknowns.zeros(len(cheapest.theta)))

    on_grid = gridded(observed, units)

    def decode(standard: Array, rho: Array, microscale_variance: Array | None = None) -> Member:
        unknowns = named(standard)
        trust = 1 - scaling.seen * (1 - priors.odds(priors.TRUST, unknowns.trust))
        kernel = unknowns.decode(rho, trust, cheapest.theta, cheapest.input_warping, on_grid)
        kernel = kernel._replace(microscale_variance=microscale_variance)
        if not noise.learnt:
            variances = jnp.where(only("noise"), noise.known / units.scale**2, kernel.variances)
            kernel = kernel._replace(variances=variances)
        # A noise that is given is the same everywhere, which a warp would undo.
        warp, below_warp = warps.decode(unknowns, noise.known == 0, observed)
        return Member(kernel, warp, below_warp, trust, priors.odds(priors.CARRY, unknowns.carry))

    def log_likelihood(standard: Array, previous: tuple) -> tuple[Array, tuple]:
        member = decode(standard, previous[1])
        kernel, (view, covariance, rounding, residuals, slopes) = member.kernel, data.prior(member)
        excess = jax.lax.stop_gradient(jnp.where(observed.present, rounding, 0).max()) * (
            _JITTER_MARGIN if rounding.dtype == jnp.float64 else 2
        )
        matrix = with_noise(covariance, kernel.variance_of("noise"), observed.weights, excess)
        found = evidence(matrix, residuals, observed.present)
        # The scale is integrated out, so each step passes its posterior mean on to the next.
        alignment = (view.features.scalable * found.coefficients).sum()
        rho = scaling.prior_rho + scaling.seen * kernel.variance_of("scale") * alignment
        stretch = (found.freedom - 1) * observed.average(jnp.log(slopes))
        return stretch - found.cost(), (standard, rho, excess)

    initial = zeros, scaling.prior_rho, jnp.zeros(())
    results, weights = sample_ensemble(log_likelihood, len(zeros), initial, observed.present, key)
    members = jax.vmap(decode)(*results)
    widening = 1 + ~only("noise")[None] * priors.OPTIMISM / (observed.present.sum() + 3)
    kernels = members.kernel._replace(variances=members.kernel.variances * widening)
    return UpperPrior(scaling, members._replace(kernel=kernels), weights)
