"""What radial basis, Lobachevsky and Wendland structures share: all but the kernel."""

import abc
import dataclasses
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, HeldOut
from .._data.crowding import Exactness
from .._data.samples import Samples
from .._data.settings import per_column, require_positive
from .._numerics.kernels import AbstractKernel
from .expansion import (
    Expansion,
    Interpolation,
    allowed_misfit,
    convert_scale,
    interpolate,
    tolerated_misfit,
)
from .held_out import held_out_rows
from .per_output import PerOutput, map_outputs

_MAX_NARROWINGS = 32
_NARROWING = 1.6
_PATIENCE = 3


class AbstractKernelStructure(AbstractStructure):
    degree: eqx.AbstractVar[int]
    scale_name: ClassVar[str]
    """The field that holds the user's scale."""

    @abc.abstractmethod
    def kernel(self, inputs: int) -> AbstractKernel: ...

    @abc.abstractmethod
    def default_inverse_length(self, samples: Samples) -> Float[Array, ""] | float:
        """The factor on inputs of range 1 when no scale is given, or where a search starts."""

    @property
    def is_flat(self) -> bool:
        """Whether the kernel is so smooth that no one default scale suits all data."""
        return False

    @property
    def is_smooth(self) -> bool:
        """Whether the model has no kink at a sample."""
        return True

    @property
    def interpolates(self) -> Any:
        return True

    def smoothing(self) -> Float[Array, ""] | float:
        return 0.0

    @property
    def scale(self) -> Any:
        return getattr(self, self.scale_name)

    @property
    def tunes(self) -> bool:
        return self.is_flat and self.scale is None

    def validate(self) -> None:
        require_positive(self.scale_name, self.scale)

    def exactness(self) -> Exactness:
        return Exactness(self.interpolates, self.is_smooth, self.is_smooth)

    def failure_advice(self) -> str:
        flat = f"The kernel may be too flat: narrow it by `{self.scale_name}`, or omit that. "
        return (
            f"It cannot reproduce the samples. {flat if self.scale is not None else ''}"
            "If samples lie close together and differ by noise, smooth them with "
            "RadialBasisStructure(regularization=...) or KrigingStructure(noise='fit')."
        )

    def inverse_lengths(self, samples: Samples) -> Float[Array, " d"]:
        if self.scale is None:
            return self.default_inverse_length(samples) * samples.inverse_ranges
        scale = per_column(self.scale_name, self.scale, samples.x.shape[1])
        return convert_scale(self.scale_name, scale)

    def _interpolate(self, merged: Samples, inverse_lengths: Float[Array, " d"]) -> Interpolation:
        return interpolate(
            merged,
            self.kernel(len(inverse_lengths)),
            inverse_lengths,
            self.degree,
            self.smoothing(),
        )

    def expand(self, merged: Samples, inverse_lengths: Float[Array, " d"]) -> Expansion:
        allowed = tolerated_misfit if self.scale is None else allowed_misfit
        return self._interpolate(merged, inverse_lengths).checked(allowed(merged))

    def _searched_inverse_lengths(self, merged: Samples) -> Float[Array, " d"]:
        """Narrows the kernel step by step, for the least leave-one-out error that is solvable."""
        widest = self.inverse_lengths(merged)
        merged = lax.stop_gradient(merged)
        allowed = allowed_misfit(merged)[0] / 1000

        def narrow(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            step, best_step, best_score = carry
            fitted = self._interpolate(merged, self.inverse_lengths(merged) * _NARROWING**step)
            error = jnp.linalg.norm(fitted.held_out()[0]) / jnp.sqrt(merged.present.sum())
            # The misfit before refinement, which unlike the final one is not rounding noise.
            misfit = fitted.system.jitter * jnp.abs(fitted.expansion.terms.coefficients).max()
            score = (error + allowed) * jnp.maximum(misfit / allowed, 1) ** 2
            better = score < 0.99 * best_score
            return (
                step + 1,
                jnp.where(better, step, best_step),
                jnp.where(better, score, best_score),
            )

        def unfinished(carry: tuple[Array, Array, Array]) -> Array:
            step, best_step, best_score = carry
            unsolved = best_score > merged.spread[0]
            return (step < _MAX_NARROWINGS) & (unsolved | (step <= best_step + _PATIENCE))

        start = jnp.zeros(()), jnp.zeros(()), jnp.full((), jnp.inf)
        return widest * _NARROWING ** lax.while_loop(unfinished, narrow, start)[1]

    def fit(self, samples: Samples, key: PRNGKeyArray) -> AbstractSurrogate:
        return self.refit(None, samples, key)

    def refit(self, previous: Any, samples: Samples, key: PRNGKeyArray) -> AbstractSurrogate:
        def expand(member: Expansion | None, merged: Samples) -> Expansion:
            choose = self._searched_inverse_lengths if self.tunes else self.inverse_lengths
            expansion = self.expand(
                merged, choose(merged) if member is None else member.inverse_lengths
            )
            return dataclasses.replace(expansion, scale_name=self.scale_name)

        merged = samples.merged()
        if self.tunes:
            return PerOutput(
                map_outputs(lambda m, i: expand(m, merged.output(i)), previous, merged)
            )
        return expand(previous, merged)

    def leave_one_out(self, fitted: Any, samples: Samples) -> HeldOut | None:
        def residuals(member: Expansion, samples: Samples) -> Array:
            held_out = self._interpolate(samples.merged(), member.inverse_lengths).held_out()
            return held_out_rows(samples, *held_out)[0]

        if self.tunes:
            each = map_outputs(lambda m, i: residuals(m, samples.output(i)), fitted, samples)
            return each[:, :, 0].T, None
        return residuals(fitted, samples), None
