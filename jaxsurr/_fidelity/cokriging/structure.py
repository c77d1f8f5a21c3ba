"""Co-kriging's settings, and the chain of fits that they describe."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..._base import AbstractStructure
from ..._data.crowding import Exactness
from ..._data.samples import Samples
from ..._data.settings import per_column, require_one_of, require_positive, static_numbers
from ..._limits import MAX_DENSE_SAMPLES, MAX_VALUES, require_at_most
from ..._models.held_out import held_out_rows
from ..._models.kriging.structure import KrigingStructure
from ..._models.per_output import PerOutput, map_outputs
from ..levels import high_rows, require_consistent, require_split
from .cheapest import fit_cheapest, refit_cheapest
from .langevin import MEMBERS
from .level import AbstractLevel
from .observations import Noise
from .upper import UpperLevel, fit_upper, refit_upper

LevelNoise = str | float | tuple[float, ...]


class CoKrigingStructure(AbstractStructure):
    """The accurate choice: it learns how the levels relate, and has error bars.

    The cheapest level is a Gaussian process. Each level above it is another, whose kernel allows
    a scale and a shift of the level below, a nonlinear function of it, a displacement of its
    inputs, and a discrepancy. Predictions average over how much there is of each.
    Derivatives through a fit hold the hyperparameters fixed.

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
    """A fitted model's structure has one entry a level."""

    def __init__(self, num_high_fidel: int | None = None, noise: Any = None):
        self.num_high_fidel = num_high_fidel
        if isinstance(noise, list | tuple) or np.ndim(noise) > 0:
            self.noise = tuple(map(_level_noise, noise))
        else:
            self.noise = None if noise is None else _level_noise(noise)

    def validate(self) -> None:
        require_split(self.num_high_fidel)
        if self.num_high_fidel is not None and not self.has_levels:
            raise ValueError(
                "`noise` must have one entry for each of the 2 levels, cheapest first, but has 1."
            )

    @property
    def _noises(self) -> tuple[LevelNoise, ...]:
        assert isinstance(self.noise, tuple)
        return self.noise

    @property
    def has_levels(self) -> bool:
        # The structure of the cheapest level alone has one entry.
        return not isinstance(self.noise, tuple) or len(self.noise) != 1

    def split(self, rows: int) -> list[int]:
        if not self.has_levels:
            return [rows]
        if self.num_high_fidel is None:
            raise ValueError(
                "CoKrigingStructure guesses no split. Give the cheap samples as "
                "low=(x_low, y_low), or say how many of the first rows are high fidelity "
                "with `num_high_fidel`."
            )
        high = high_rows(self.num_high_fidel, rows)
        return [high, rows - high]

    def for_levels(self, sizes: list[int]) -> "CoKrigingStructure":
        noise, levels = self.noise, len(sizes)
        if self.has_levels:
            require_consistent(self.num_high_fidel, sizes)
        if noise is None:
            noise = ("fit",) * (levels - 1) + (0,)
        elif not isinstance(noise, tuple):
            noise = (noise,) * levels
        if len(noise) != levels:
            raise ValueError(
                f"`noise` must have one entry for each of the {levels} levels, cheapest first, "
                f"but has {len(noise)}."
            )
        return CoKrigingStructure(None, noise)

    @property
    def cheaper(self) -> "CoKrigingStructure | None":
        return CoKrigingStructure(None, self._noises[:-1]) if self.has_levels else None

    @property
    def default_fidelity(self) -> None:
        return None

    def alone(self) -> AbstractStructure:
        return KrigingStructure(noise=self._noises[-1])

    def exactness(self) -> Exactness:
        return Exactness(self._noises[-1] == 0, smooth=True)

    def failure_advice(self) -> str:
        return "It cannot reproduce the samples. If they are noisy, give that level noise='fit'."

    def fit(self, samples: Samples, key: PRNGKeyArray) -> PerOutput:
        _require_room(samples)
        outputs = samples.y.shape[1]
        variances = [
            per_column(
                "noise", 0.0 if noise == "fit" else np.array(noise), outputs, "output", or_zero=True
            )
            for noise in self._noises
        ]

        def fit_level(variances: list[Array], samples: Samples) -> AbstractLevel:
            *cheaper, variance = variances
            setting = self._noises[len(cheaper)]
            noise = Noise(variance, learnt=setting == "fit", absent=setting == 0)
            if samples.cheaper is None:
                return fit_cheapest(samples.merged(), noise)
            below = fit_level(cheaper, samples.cheaper)
            return fit_upper(below, samples.merged(), noise, jax.random.fold_in(key, len(cheaper)))

        return PerOutput(map_outputs(fit_level, PerOutput(variances), samples))

    def refit(self, previous: Any, samples: Samples, key: PRNGKeyArray) -> PerOutput:
        _require_room(samples)

        def refit_level(level: Any, samples: Samples) -> AbstractLevel:
            if samples.cheaper is None:
                return refit_cheapest(level, samples.merged())
            return refit_upper(level, refit_level(level.below, samples.cheaper), samples.merged())

        return PerOutput(map_outputs(refit_level, previous, samples))

    def leave_one_out(
        self, fitted: Any, samples: Samples
    ) -> tuple[Float[Array, "n k"], Float[Array, "n k"]] | None:
        if not self.has_levels:
            return None

        def held_out(level: UpperLevel, samples: Samples) -> tuple[Array, Array]:
            residuals, variances = level.held_out()
            return held_out_rows(samples, residuals[:, None], variances, level.noise_variance()[0])

        residuals, variances = map_outputs(held_out, fitted, samples)
        return residuals[:, :, 0].T, variances.T


def _level_noise(noise: Any) -> LevelNoise:
    """One level's setting, checked and hashable."""
    if isinstance(noise, str):
        require_one_of("noise", noise, ["fit"])
        return noise
    variances = static_numbers(noise, "noise")
    require_positive("noise", np.array(variances), or_zero=True)
    return variances if np.any(variances) else 0.0


def _require_room(samples: Samples) -> None:
    count, outputs = samples.y.shape
    matrices = outputs * (1 if samples.cheaper is None else MEMBERS)
    most = min(MAX_DENSE_SAMPLES, math.isqrt(MAX_VALUES // matrices))
    remedy = (
        "Fit fewer outputs at once, or use VariableFidelityStructure with LocalStructure levels."
    )
    require_at_most(most, count, "samples in one level for co-kriging", remedy)
    if samples.cheaper is not None:
        _require_room(samples.cheaper)
