"""`cross_validate`: how well a model predicts high-fidelity rows that it has not seen."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._api.checking import check
from .._api.model import AbstractModel, require_single
from .._api.posterior import Posterior
from .._api.querying import Z95
from .._api.screening import Screening, screen_ahead, screened_samples
from .._api.state import State, fit_effort, fit_state
from .._base import AbstractSurrogate
from .._compile import Effort, compiled, compiling
from .._data.labels import Names
from .._data.layout import labels
from .._fidelity.levels import AbstractMultiFidelityStructure, fit_levels, samples_for
from .._numerics.elementary import nonzero

_MAX_REFITS = 50


@dataclasses.dataclass(frozen=True, repr=False)
class CrossValidation:
    """Held-out errors. Each figure is a number, or one an output if `y` had several."""

    actual: Float[np.ndarray, "n ..."]
    residuals: Float[np.ndarray, "n ..."]
    """Actual less predicted, for each high-fidelity row; NaN for a row of weight 0."""
    std: Float[np.ndarray, "n ..."] | None
    """The residuals' predicted deviations, noise included, where there are error bars."""
    rmse: Any
    rmse_high_only: Any
    """The error of a model that has no cheap data. For a single level it is `rmse`."""
    coverage: Any
    """The share of rows inside their 95% band, or None."""
    output_names: Names

    @property
    def predicted(self) -> Float[np.ndarray, "n ..."]:
        return self.actual - self.residuals

    def __repr__(self) -> str:
        figures = {
            "rmse": self.rmse,
            "rmse_high_only": self.rmse_high_only,
            "coverage": self.coverage,
        }
        columns = {name: np.ravel(values) for name, values in figures.items() if values is not None}
        names = labels(self.output_names, np.size(self.rmse), "y")
        width = max(map(len, names))
        rows = np.isfinite(self.residuals.reshape(len(self.residuals), -1)[:, 0]).sum()
        lines = [
            f"Cross-validation on {rows} rows",
            " " * width + "".join(f"{c:>16}" for c in columns),
        ]
        for i, name in enumerate(names):
            lines.append(
                f"{name:{width}}" + "".join(f"{values[i]:16.4g}" for values in columns.values())
            )
        return "\n".join(lines)


def cross_validate(model: AbstractModel) -> CrossValidation:
    """Predicts each high-fidelity row, and its repeats, from the others.

    The cheap data, the input scales and the hyperparameters are held as fitted to all the rows.
    Kernel models and regressions have a closed form. Others are refitted: once for each row up to
    50 rows, and in 50 folds beyond.
    """
    require_single(model)
    check(model)
    state, size = model.state.with_counts(None), model.state.dataset.counts[-1]
    weights = np.asarray(state.dataset.levels[-1].weights)[:size]
    residuals, variance = (None if part is None else part[:size] for part in _held_out(state))
    assert residuals is not None

    def average(values: np.ndarray) -> Any:
        mean = np.average(values[:size][weights > 0], axis=0, weights=weights[weights > 0])
        return mean.reshape(model.layout.output_shape)[()]

    def shaped(values: Any) -> np.ndarray:
        return np.asarray(values)[:size].reshape(size, *model.layout.output_shape)

    alone = residuals
    if isinstance(state.structure, AbstractMultiFidelityStructure):
        alone, _ = _held_out(fit_state(state.structure.alone(), state.dataset[-1:], state.seed))
    return CrossValidation(
        actual=shaped(state.dataset.levels[-1].y),
        residuals=shaped(residuals),
        std=None if variance is None else shaped(np.sqrt(variance)),
        rmse=np.sqrt(average(residuals**2)),
        rmse_high_only=np.sqrt(average(alone**2)),
        coverage=None if variance is None else average(residuals**2 <= Z95**2 * variance),
        output_names=model.output_names,
    )


def _held_out(state: State) -> tuple[np.ndarray, np.ndarray | None]:
    """The closed form where there is one, and refits for the other rows."""
    work, effort = ("validate", jax.tree.structure(state.structure)), fit_effort(state.dataset)
    with compiling(work, effort):
        screening = screen_ahead(state.structure, state.dataset)
        first, closed_form = jax.tree.map(np.array, _closed_form(state, screening))
    present = np.asarray(state.dataset.levels[-1].weights) > 0
    if len(np.unique(first[present])) < 2:
        raise ValueError("Cross-validation needs two or more distinct high-fidelity samples.")
    unknown = np.full(state.dataset.levels[-1].y.shape, np.nan)
    residuals, variance = closed_form or (unknown, unknown)

    pending = present & np.isnan(residuals).any(1)
    if pending.any():
        groups = np.unique(first[pending], return_inverse=True)[1]
        folds = np.full(len(first), -1)
        folds[pending] = groups % _MAX_REFITS
        with compiling(work, max(effort, Effort.SOME)):
            refitted, refitted_variance = _refitted(
                state, screening, folds, min(len(folds), _MAX_REFITS)
            )
        residuals = np.where(pending[:, None], refitted, residuals)
        if refitted_variance is not None and variance is not None:
            variance = np.where(pending[:, None], refitted_variance, variance)
    residuals[~present] = np.nan
    if variance is None or not _has_bands(state.surrogate):
        return residuals, None
    return residuals, np.maximum(variance, 0)


def _has_bands(surrogate: AbstractSurrogate) -> bool:
    return surrogate.has_error_bars and surrogate.implements("variance", "noise_variance")


@compiled
def _closed_form(state: State, screening: Screening | None) -> tuple[Int[Array, " n"], Any]:
    structure, levels = state.structure, screened_samples(state.structure, state.dataset, screening)
    held_out = structure.leave_one_out(state.surrogate, samples_for(structure, levels))
    return levels[-1].first_repeats(), held_out


@functools.partial(compiled, static_argnums=3)
def _refitted(
    state: State, screening: Screening | None, folds: Int[Array, " n"], count: int
) -> tuple[Array, Array | None]:
    *cheaper, samples = screened_samples(state.structure, state.dataset, screening)

    def without(fold: Array) -> tuple[Array, Array | None]:
        left_out = folds == fold
        remaining = samples.replace(weights=jnp.where(left_out, 0, samples.weights))
        surrogate = fit_levels(state.structure, state.surrogate, (*cheaper, remaining), state.key)
        residuals, variance = samples.y - surrogate.evaluate_batch(samples.x), None
        if _has_bands(surrogate):
            noise = surrogate.noise_variance()[None] / nonzero(samples.weights)[:, None]
            variance = Posterior(surrogate, state.results[-1]).variance(samples.x) + noise
        return jax.tree.map(
            lambda rows: jnp.where(left_out[:, None], rows, 0), (residuals, variance)
        )

    # Folds that share a `vmap` share the refit of the cheaper levels, which none of them changes.
    side_by_side = max(1, min(count, 2**23 // len(folds) ** 2))
    results = jax.lax.map(without, jnp.arange(count), batch_size=side_by_side)
    return jax.tree.map(lambda rows: rows.sum(0), results)
