"""`cross_validate`: how well a model predicts high-fidelity rows that it has not seen."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from .._api.checking import check
from .._api.model import AbstractModel, require_single
from .._api.querying import Z95
from .._api.state import fit_state
from .._data.labels import Names
from .._data.layout import labels
from .._fidelity.levels import AbstractMultiFidelityStructure
from .held_out import has_bands, held_out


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
    cheap_data: Any = None
    """`"helps"`, `"hurts"` or `"too close to call"`. None for a single level."""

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
        verdicts = [""] * len(names) if self.cheap_data is None else np.ravel(self.cheap_data)
        titles = "".join(f"{title:>16}" for title in columns)
        lines = [" " * width + titles + "  cheap_data" * (self.cheap_data is not None)]
        for i, (name, verdict) in enumerate(zip(names, verdicts, strict=True)):
            cells = "".join(f"{values[i]:16.4g}" for values in columns.values())
            lines.append(f"{name:{width}}{cells}  {verdict}".rstrip())
        return "\n".join([f"Cross-validation on {rows} rows", *lines])


def cross_validate(model: AbstractModel) -> CrossValidation:
    """Estimates the error at a new point, by predicting each high-fidelity row from the others.

    A row leaves with its repeats, and with any cheaper runs at its point.
    """
    require_single(model)
    check(model)
    state, size = model.state.with_counts(None), model.state.dataset.counts[-1]
    weights = np.asarray(state.dataset.levels[-1].weights)
    present = weights > 0
    residuals, variance = held_out(state, present)
    variance = np.maximum(variance, 0) if has_bands(state.surrogate) else None

    def average(values: np.ndarray) -> Any:
        mean = np.average(values[present], axis=0, weights=weights[present])
        return mean.reshape(model.layout.output_shape)[()]

    def shaped(values: Any) -> np.ndarray:
        return np.asarray(values)[:size].reshape(size, *model.layout.output_shape)

    alone, verdicts = residuals, None
    if isinstance(state.structure, AbstractMultiFidelityStructure):
        high_only = fit_state(state.structure.alone(), state.dataset[-1:], state.seed)
        alone = held_out(high_only, present).residuals
        verdicts = _verdicts(residuals[present], alone[present], weights[present])
        verdicts = verdicts.reshape(model.layout.output_shape).tolist()
    return CrossValidation(
        actual=shaped(state.dataset.levels[-1].y),
        residuals=shaped(residuals),
        std=None if variance is None else shaped(np.sqrt(variance)),
        rmse=np.sqrt(average(residuals**2)),
        rmse_high_only=np.sqrt(average(alone**2)),
        coverage=None if variance is None else average(residuals**2 <= Z95**2 * variance),
        output_names=model.output_names,
        cheap_data=verdicts,
    )


def _verdicts(ours: np.ndarray, alone: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A paired t-test of the errors' sizes, which outliers sway less than they do the squares."""
    from scipy.special import stdtrit  # slow to import

    gains, freedom = np.abs(alone) - np.abs(ours), len(ours) - 1
    gain = np.average(gains, 0, weights)
    error = np.sqrt(np.average((gains - gain) ** 2, 0, weights) / freedom)
    agrees = gain * np.average(alone**2 - ours**2, 0, weights) > 0
    is_clear = agrees & (np.abs(gain) > stdtrit(freedom, 0.95) * error)
    return np.where(is_clear, np.where(gain > 0, "helps", "hurts"), "too close to call")
