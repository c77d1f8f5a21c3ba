"""Kriging's settings, and which of its hyperparameters they leave to be fitted."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..._base import AbstractStructure, HeldOut
from ..._data.arrays import is_traced
from ..._data.crowding import Exactness
from ..._data.samples import Samples
from ..._data.settings import (
    optional_numbers,
    per_column,
    require_length,
    require_one_of,
    require_positive,
    static_numbers,
)
from ..._gp.correlations import SHAPES, Correlation, Matern, PowerExponential
from ..._gp.noise import Noise
from ..._limits import require_dense
from ..._numerics.elementary import nonzero
from ..expansion import allowed_misfit, tolerated_misfit
from ..held_out import held_out_rows
from ..per_output import PerOutput, map_outputs
from .surrogate import KrigingSurrogate, condition
from .tuning import Hyperparameters, Problem, tune


class KrigingStructure(AbstractStructure[KrigingSurrogate | PerOutput]):
    """A Gaussian process with a constant mean and correlation `exp(-sum theta_k abs(dx_k)^p_k)`.

    With `p`, `theta` and `kernel` all left out, the evidence chooses among the kernels.

    Args:
        p: An exponent in (0, 2], or one an input. By default 2.
        theta: A number, or one an input. By default fitted to each output by likelihood.
        kernel: `"gaussian"`, `"matern52"` or `"matern32"`, of `r^2 = sum theta_k dx_k^2`.
        noise: 0 to reproduce the samples, the variance of their noise (or one an output),
            or `"fit"`.

    >>> import jaxsurr as js
    >>> model = js.fit(js.KrigingStructure(theta=1.0), [0, 1, 2], [0, 1, 0])
    >>> print(f"{model(1.0):.3f} +- {js.predict_std(model, 1.0):.3f}")
    1.000 +- 0.000
    """

    p: float | tuple[float, ...] | None = eqx.field(static=True)
    theta: Float[Array, " #d"] | None
    kernel: str | None = eqx.field(static=True)
    noise: Float[Array, " #k"] | None
    """None if it is 0 or fitted."""
    fits_noise: bool = eqx.field(static=True)

    def __init__(self, p: Any = None, theta: Any = None, kernel: str | None = None, noise: Any = 0):
        self.p, self.theta, self.kernel = static_numbers(p), optional_numbers(theta), kernel
        self.fits_noise = isinstance(noise, str)
        if self.fits_noise:
            require_one_of("noise", noise, ["fit"])
        noise = None if self.fits_noise else optional_numbers(noise)
        self.noise = noise if is_traced(noise) or np.any(noise) else None

    def validate(self) -> None:
        if self.p is not None and not all(0 < p <= 2 for p in np.ravel(self.p)):
            raise ValueError(f"`p` must lie in (0, 2], but is {self.p}.")
        if self.kernel is not None:
            require_one_of("kernel", self.kernel, SHAPES)
            if self.p is not None:
                raise ValueError("Give `p` or `kernel`, not both: each fixes the correlation.")
        require_positive("theta", self.theta)
        require_positive("noise", self.noise, or_zero=True)

    def arguments(self) -> dict[str, Any]:
        noise = "fit" if self.fits_noise else self.noise
        return {"p": self.p, "theta": self.theta, "kernel": self.kernel, "noise": noise}

    def exactness(self) -> Exactness:
        return Exactness(
            not self.fits_noise and (self.noise is None or (self.noise == 0).all()),
            smooth=self.p is None or bool(np.max(self.p) > 1),
        )

    def failure_advice(self) -> str:
        flat = "The correlation may be too flat: raise `theta`, or leave it out. "
        return (
            f"It cannot reproduce the samples. {flat if self.theta is not None else ''}"
            "If they are noisy, use noise='fit'."
        )

    @property
    def tunes(self) -> bool:
        return self.theta is None or self.noise is not None or self.fits_noise

    def _allowed(self, samples: Samples) -> Float[Array, " k"]:
        return (tolerated_misfit if self.theta is None else allowed_misfit)(samples)

    def candidates(self, inputs: int) -> list[Correlation]:
        if self.p is not None:
            require_length("p", self.p, inputs, "input")
            if np.any(np.not_equal(self.p, 2)):
                return [PowerExponential(tuple(np.broadcast_to(self.p, inputs).tolist()))]
        free = self.p is None and self.theta is None and self.kernel is None
        return [
            Matern(jnp.array(SHAPES[name]))
            for name in (SHAPES if free else [self.kernel or "gaussian"])
        ]

    def fit(self, samples: Samples, key: PRNGKeyArray) -> KrigingSurrogate | PerOutput:
        (count, inputs), outputs = samples.x.shape, samples.y.shape[1]
        require_dense(count, outputs if self.tunes else 1)
        merged, candidates, inverse_lengths = samples.merged(), self.candidates(inputs), None
        if self.theta is not None:
            theta = per_column("theta", self.theta, inputs)
            inverse_lengths = theta ** (1 / jnp.asarray(candidates[0].exponents))
            if not self.tunes:
                return condition(
                    merged,
                    Hyperparameters(candidates[0], inverse_lengths, jnp.zeros(()), jnp.ones(())),
                    self._allowed(merged),
                )

        def fit_output(_: None, index: Array) -> KrigingSurrogate:
            output, noise = (
                merged.output(index),
                Noise.read(self.arguments()["noise"], outputs, index),
            )
            tuned = tune(Problem.of(output, candidates[0], inverse_lengths, noise), candidates)
            surrogate = condition(output, tuned, self._allowed(output))
            if not noise.given:
                return surrogate
            # A known noise and the nugget fix the variance between them.
            implied = noise.known / nonzero(tuned.nugget)
            variance = jnp.where(noise.known > 0, implied, surrogate.process_variance)
            return eqx.tree_at(lambda s: s.process_variance, surrogate, variance)

        return PerOutput(map_outputs(fit_output, None, merged))

    def refit(
        self, previous: KrigingSurrogate | PerOutput, samples: Samples, key: PRNGKeyArray
    ) -> KrigingSurrogate | PerOutput:
        require_dense(len(samples.x), samples.y.shape[1] if self.tunes else 1)
        merged = samples.merged()

        def again(member: KrigingSurrogate, merged: Samples) -> KrigingSurrogate:
            return condition(merged, member.tuned, self._allowed(merged), member.process_variance)

        if isinstance(previous, KrigingSurrogate):
            return again(previous, merged)
        return PerOutput(map_outputs(lambda m, i: again(m, merged.output(i)), previous, merged))

    def leave_one_out(self, fitted: KrigingSurrogate | PerOutput, samples: Samples) -> HeldOut:
        def held_out(member: KrigingSurrogate, samples: Samples) -> tuple[Array, Array]:
            residuals, variances = held_out_rows(samples, *member.held_out(), member.nugget)
            return residuals, variances[:, None] * member.process_variance[None]

        if isinstance(fitted, KrigingSurrogate):
            return held_out(fitted, samples)
        residuals, variances = map_outputs(
            lambda m, i: held_out(m, samples.output(i)), fitted, samples
        )
        return residuals[:, :, 0].T, variances[:, :, 0].T
