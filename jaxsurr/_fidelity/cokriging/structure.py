"""Co-kriging's settings, and the chain of fits that they describe."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..._base import AbstractStructure, AbstractSurrogate, HeldOut
from ..._data.crowding import Exactness
from ..._data.samples import Samples
from ..._data.settings import require_one_of, require_positive, static_numbers
from ..._gp.noise import Noise
from ..._gp.sampling import MEMBERS
from ..._models.held_out import held_out_rows
from ..._models.kriging.structure import KrigingStructure
from ..._models.per_output import PerOutput, map_outputs
from ..._numerics.tiles import map_stacked
from ..levels import (
    AbstractMultiFidelityStructure,
    AbstractMultiFidelitySurrogate,
    Levels,
    high_rows,
    require_consistent,
    require_split,
)
from .cheapest import fit_cheapest
from .level import require_room
from .upper import UpperLevel, fit_upper

LevelNoise = str | float | tuple[float, ...]
_ADVICE = "It cannot reproduce the samples. If they are noisy, give that level noise='fit'."


class CoKrigingSurrogate(PerOutput, AbstractMultiFidelitySurrogate):
    @property
    def cheaper(self) -> AbstractSurrogate:
        below = self.members.below
        return (CoKrigingSurrogate if below.fidelity else PerOutput)(below)

    def evaluate_batch(self, points: Float[Array, "m d"]) -> Float[Array, "m k"]:
        return map_stacked(lambda level: level.evaluate_batch(points), self.members)[:, :, 0].T

    def cross_covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], fidelity: int
    ) -> Float[Array, "k m l"]:
        return self._gather(lambda member: member.cross_covariance(a, b, fidelity))


class WarpedKrigingStructure(AbstractStructure[PerOutput]):
    """Co-kriging's cheapest level alone."""

    noise: LevelNoise = eqx.field(static=True)

    def exactness(self) -> Exactness:
        return Exactness(self.noise == 0, smooth=True)

    def failure_advice(self) -> str:
        return _ADVICE

    def fit(self, samples: Samples, key: PRNGKeyArray) -> PerOutput:
        return self.refit(None, samples, key)

    def refit(self, previous: PerOutput | None, samples: Samples, key: PRNGKeyArray) -> PerOutput:
        return PerOutput(_fit_levels((self.noise,), previous, (samples,), key))


class CoKrigingStructure(AbstractMultiFidelityStructure[CoKrigingSurrogate]):
    """The accurate choice: it learns how the levels relate, and has error bars.

    The cheapest level is a Gaussian process. Each level above it is another, whose kernel allows
    a scale and a shift of the level below, a nonlinear function of it, a displacement of its
    inputs, and a discrepancy. Predictions average over how much there is of each.

    Args:
        num_high_fidel: Without `low=`, how many of the first rows are high fidelity.
        noise: One entry a level, cheapest first, or one for all: 0 to reproduce the samples,
            the variance of their noise (or a list, one an output), or `"fit"`.
            By default it is 0 for the highest fidelity and fitted for the others.

    >>> import numpy as np, jaxsurr as js
    >>> x_low, x_high = np.linspace(0, 6, 25), np.linspace(0, 6, 5)
    >>> cheap = x_low, np.sin(x_low)
    >>> model = js.fit(js.CoKrigingStructure(), x_high, 2 * np.sin(x_high) + 1, low=cheap)
    >>> print(f"{model(np.pi / 2):.2f}")
    3.00
    """

    num_high_fidel: int | None = eqx.field(static=True)
    noise: LevelNoise | tuple[LevelNoise, ...] | None = eqx.field(static=True)
    """`for_levels` gives it one entry a level."""
    compiles_slowly = True

    def __init__(self, num_high_fidel: int | None = None, noise: Any = None):
        self.num_high_fidel = num_high_fidel
        if isinstance(noise, list | tuple) or np.ndim(noise) > 0:
            self.noise = tuple(map(_level_noise, noise))
        else:
            self.noise = None if noise is None else _level_noise(noise)

    def validate(self) -> None:
        require_split(self.num_high_fidel)
        if isinstance(self.noise, tuple) and len(self.noise) < 2:
            self._noises(2)

    def _noises(self, levels: int) -> tuple[LevelNoise, ...]:
        if self.noise is None:
            return ("fit",) * (levels - 1) + (0.0,)
        if not isinstance(self.noise, tuple):
            return (self.noise,) * levels
        if len(self.noise) != levels:
            raise ValueError(
                f"`noise` must have one entry for each of the {levels} levels, cheapest first, "
                f"but has {len(self.noise)}."
            )
        return self.noise

    def split(self, rows: int) -> list[int]:
        if self.num_high_fidel is None:
            raise ValueError(
                "CoKrigingStructure guesses no split. Give the cheap samples as "
                "low=(x_low, y_low), or say how many of the first rows are high fidelity "
                "with `num_high_fidel`."
            )
        high = high_rows(self.num_high_fidel, rows)
        return [rows - high, high]

    def for_levels(self, sizes: list[int]) -> "CoKrigingStructure":
        require_consistent(self.num_high_fidel, sizes)
        return CoKrigingStructure(None, self._noises(len(sizes)))

    def cheaper(self, levels: int) -> AbstractStructure:
        noises = self._noises(levels)[:-1]
        return CoKrigingStructure(None, noises) if levels > 2 else WarpedKrigingStructure(*noises)

    @property
    def _top_noise(self) -> LevelNoise:
        return self.noise[-1] if isinstance(self.noise, tuple) else self.noise or 0.0

    def alone(self) -> AbstractStructure:
        return KrigingStructure(noise=self._top_noise)

    def exactness(self) -> Exactness:
        return WarpedKrigingStructure(self._top_noise).exactness()

    def failure_advice(self) -> str:
        return _ADVICE

    def refit(
        self, previous: CoKrigingSurrogate | None, levels: Levels, key: PRNGKeyArray
    ) -> CoKrigingSurrogate:
        return CoKrigingSurrogate(_fit_levels(self._noises(len(levels)), previous, levels, key))

    def leave_one_out(self, fitted: CoKrigingSurrogate, levels: Levels) -> HeldOut:
        def held_out(level: UpperLevel, output: Array) -> tuple[Array, Array]:
            samples = levels[-1].output(output)
            (residuals, variances), scale = level.held_out(), level.units.scale
            noise = level.noise_variance()[0]
            return held_out_rows(samples, scale * residuals[:, None], scale**2 * variances, noise)

        residuals, variances = map_outputs(held_out, fitted, levels[-1])
        return residuals[:, :, 0].T, variances.T


def _fit_levels(
    noises: tuple[LevelNoise, ...], previous: PerOutput | None, levels: Levels, key: PRNGKeyArray
) -> Any:
    """Each output's highest level, stacked. It holds those below it."""
    for fidelity, samples in enumerate(levels):
        require_room(len(samples.y), samples.y.shape[1], MEMBERS if fidelity else 1)
    merged, outputs = [samples.merged() for samples in levels], levels[0].y.shape[1]

    def fit_output(old: Any, output: Array) -> Any:
        level: Any = None
        for fidelity, (samples, setting) in enumerate(zip(merged, noises, strict=True)):
            samples, noise = samples.output(output), Noise.read(setting or None, outputs, output)
            kept = old and old.at(fidelity)
            if fidelity == 0:
                level = fit_cheapest(samples, noise, kept)
            else:
                level = fit_upper(level, samples, noise, jax.random.fold_in(key, fidelity), kept)
        return level

    return map_outputs(fit_output, previous, levels[0])


def _level_noise(noise: Any) -> LevelNoise:
    """One level's setting, checked and hashable."""
    if isinstance(noise, str):
        require_one_of("noise", noise, ["fit"])
        return noise
    variances = static_numbers(noise, "noise")
    require_positive("noise", np.array(variances), or_zero=True)
    return variances if np.any(variances) else 0.0
