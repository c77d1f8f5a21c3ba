"""The additive variable-fidelity model: a cheap surrogate plus a correction."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, HeldOut, require_structure
from .._data.crowding import Exactness, Faults, screen
from .._data.samples import Samples
from .._models.radial_basis import RadialBasisStructure
from .._numerics.elementary import nan_unless
from .._numerics.linalg import dot
from .levels import (
    AbstractMultiFidelityStructure,
    AbstractMultiFidelitySurrogate,
    Levels,
    covariance_with,
    fit_levels,
    for_levels,
    high_rows,
    require_consistent,
    require_split,
    split_rows,
)


class AdditiveSurrogate(AbstractMultiFidelitySurrogate):
    """`low + eps`.

    The correction has seen the low level's error at the high-fidelity sites, so it cancels the
    part of that error which it can infer from them. What remains adds to its own error.
    """

    low: AbstractSurrogate
    eps: AbstractSurrogate
    sites: Float[Array, "n d"] | None
    """The high-fidelity inputs, if there are error bars."""

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self.low.evaluate(point) + self.eps.evaluate(point)

    @property
    def tile_size(self) -> int:
        return max(self.low.tile_size, self.eps.tile_size)

    @property
    def cheaper(self) -> AbstractSurrogate:
        return self.low

    def hyperparameters(self) -> dict[str, Any]:
        return self.eps.hyperparameters()

    @property
    def has_error_bars(self) -> bool:
        return self.sites is not None

    def implements(self, *methods: str) -> bool:
        """Given error bars, the others need only the correction's own."""
        return not {"influences", "moments"} & set(methods) and self.eps.implements(*methods)

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        assert self.sites is not None
        influences = self.eps.influences(point[None])
        cross = self.low.covariance(point[None], self.sites)
        among_sites = self.low.covariance(self.sites, self.sites)
        cancelled = (influences * (2 * cross - dot(influences, among_sites))).sum((1, 2))
        return self.eps.variance(point) + self.low.variance(point) - cancelled

    def covariance(self, a: Float[Array, "m d"], b: Float[Array, "l d"]) -> Float[Array, "k m l"]:
        def with_b(points: Array) -> Array:
            return self._uncorrected(lambda rows: self.low.covariance(rows, points), b).mT

        return self._uncorrected(with_b, a) + self.eps.covariance(a, b)

    def cross_covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], fidelity: int
    ) -> Float[Array, "k m l"]:
        return self._uncorrected(lambda rows: covariance_with(self.low, rows, b, fidelity), a)

    def _uncorrected(
        self, covariance: Callable[[Any], Array], points: Float[Array, "m d"]
    ) -> Float[Array, "k m l"]:
        """From a covariance of the low level's error to that of what the correction leaves."""
        return covariance(points) - dot(self.eps.influences(points), covariance(self.sites))

    def noise_variance(self) -> Float[Array, " k"]:
        return self.eps.noise_variance()

    def prepared(self, queries: int) -> Self:
        return type(self)(self.low.prepared(queries), self.eps.prepared(queries), self.sites)

    def compact(self) -> Self:
        return type(self)(self.low.compact(), self.eps.compact(), self.sites)

    def restored(self) -> Self:
        return type(self)(self.low.restored(), self.eps.restored(), self.sites)


def needs_sites(low: AbstractSurrogate, eps: AbstractSurrogate) -> bool:
    """Whether their sum has error bars."""
    parts = low.implements("variance", "covariance") and eps.implements("variance", "influences")
    return low.has_error_bars and eps.has_error_bars and parts


def residual_samples(samples: Samples, low: AbstractSurrogate) -> Samples:
    residuals = jnp.where(samples.present[:, None], samples.y - low.evaluate_batch(samples.x), 0)
    return samples.replace(y=residuals)


class VariableFidelityStructure(AbstractMultiFidelityStructure[AdditiveSurrogate]):
    """`f(x) = low(x) + eps(x)`, with `eps` fitted to `y_high - low(x_high)`.

    If the correction interpolates, the sum reproduces the high-fidelity samples.

    Args:
        num_high_fidel: Without `low=`, how many of the first rows are high fidelity.
            By default half, rounded down.
        low_fid_structure: For the cheap samples. It may have levels of its own.
        high_fid_structure: For the correction.

    >>> import jaxsurr as js
    >>> cheap = [0, 1, 2, 3], [0, 1, 0, 1]
    >>> model = js.fit(js.VariableFidelityStructure(), [0, 3], [10, 11], low=cheap)
    >>> print(f"{model(1.0):.3f}")
    11.000
    """

    num_high_fidel: int | None = eqx.field(default=None, static=True)
    low_fid_structure: AbstractStructure = RadialBasisStructure("linear")
    high_fid_structure: AbstractStructure = RadialBasisStructure("cubic")

    def validate(self) -> None:
        require_split(self.num_high_fidel)
        require_structure(self.low_fid_structure, "`low_fid_structure`")
        require_structure(self.high_fid_structure, "`high_fid_structure`")
        if self.high_fid_structure.takes_levels:
            raise ValueError(
                "`high_fid_structure` must have a single level. For more levels, nest the "
                "`low_fid_structure`."
            )

    def split(self, rows: int) -> list[int]:
        high = high_rows(rows // 2 if self.num_high_fidel is None else self.num_high_fidel, rows)
        return [*split_rows(self.low_fid_structure, rows - high), high]

    def for_levels(self, sizes: list[int]) -> "VariableFidelityStructure":
        require_consistent(self.num_high_fidel, sizes)
        low = self.low_fid_structure
        if len(sizes) > 2 and not low.takes_levels:
            low = VariableFidelityStructure(None, low, self.high_fid_structure)
        low = for_levels(low, sizes[:-1])
        if self.num_high_fidel is None and low is self.low_fid_structure:
            return self
        # The count is dropped, since updates change it and it would force recompilation.
        return VariableFidelityStructure(None, low, self.high_fid_structure)

    def cheaper(self, levels: int) -> AbstractStructure:
        return self.low_fid_structure

    @property
    def default_fidelity(self) -> int:
        return 0

    def alone(self) -> AbstractStructure:
        return self.high_fid_structure

    @property
    def tunes(self) -> bool:
        return self.high_fid_structure.tunes

    def exactness(self) -> Exactness:
        """Slopes are judged later, on the residuals: those are what could make it swing."""
        return Exactness(self.high_fid_structure.exactness().interpolates)

    def failure_advice(self) -> str:
        return self.high_fid_structure.failure_advice()

    def refit(
        self, previous: AdditiveSurrogate | None, levels: Levels, key: PRNGKeyArray
    ) -> AdditiveSurrogate:
        low = fit_levels(self.low_fid_structure, previous and previous.low, levels[:-1], key)
        residuals, faults = self._residuals(levels[-1], low)
        key = jax.random.fold_in(key, 1)
        eps = fit_levels(self.high_fid_structure, previous and previous.eps, (residuals,), key)
        if self.high_fid_structure.exactness().overshoots:
            first, *others = jax.tree.leaves(eps)
            first = nan_unless(~faults.swinging.any(), first)
            eps = jax.tree.unflatten(jax.tree.structure(eps), [first, *others])
        return AdditiveSurrogate(low, eps, levels[-1].x if needs_sites(low, eps) else None)

    def leave_one_out(self, fitted: AdditiveSurrogate, levels: Levels) -> HeldOut | None:
        if fitted.has_error_bars:
            return None  # the correction's own variances would leave out the low level's
        residuals, _ = self._residuals(levels[-1], fitted.low)
        held_out = self.high_fid_structure.leave_one_out(fitted.eps, residuals)
        return held_out and (held_out[0], None)

    def _residuals(self, samples: Samples, low: AbstractSurrogate) -> tuple[Samples, Faults]:
        """What the correction is fitted to."""
        exactness = self.high_fid_structure.exactness()
        # Only a smooth interpolant is known to leave residuals with no kinks or steps.
        rough = not self.low_fid_structure.exactness().smooth
        return screen(residual_samples(samples, low), exactness, samples.y, rough)
