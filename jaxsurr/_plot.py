"""Pictures of models, cross-validations and Pareto fronts."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._analysis.cross_validation import CrossValidation
from ._api.checking import check
from ._api.model import AbstractModel, require_single
from ._api.querying import Z95
from ._data.arrays import to_numbers
from ._data.categories import from_one_hot, one_hot
from ._data.checks import level_name
from ._data.labels import Names
from ._data.layout import labels
from ._search import Front, Minimum, Optimization

_CURVE_POINTS = 384
_CONTOUR_POINTS = 90


def plot(subject: Any, *, ax: Any = None, output: int | str | None = None, at: Any = None) -> Any:
    """Draws a model, a cross-validation or a front, and returns the axes: one, or an array of them.

    A model of one input is drawn with each level, its samples and any 95% band; of two, as contours
    with the samples; of more, as a slice along each input. Each output has its own panels.

    Args:
        subject: A fitted model; what `cross_validate` returned; or, for several objectives, what
            `find_minimum` or `optimize` did.
        ax: Matplotlib axes to draw on, one a panel. By default a new figure's.
        output: The name or index of the only output to draw.
        at: The point that slices pass through; by default the domain's centre. Giving it makes
            slices of a model of two inputs too.
    """
    if isinstance(subject, Minimum | Optimization):
        return _unwrap(_draw_front(getattr(subject, "front", subject), ax), ax)
    if isinstance(subject, CrossValidation):
        outputs = _outputs(subject.output_names, np.size(subject.rmse), output)
        axes = _axes(ax, 1, len(outputs))
        for panel, (index, name) in zip(axes.flat, outputs.items(), strict=True):
            _draw_validation(panel, subject, index, name)
        return _unwrap(axes, ax)

    require_single(subject)
    check(subject)
    inputs = labels(subject.input_names, subject.layout.inputs, "x")
    outputs = _outputs(subject.output_names, subject.layout.outputs, output)
    if len(inputs) == 2 and at is None and not subject.categories:
        axes = _axes(ax, 1, len(outputs))
        for panel, (index, name) in zip(axes.flat, outputs.items(), strict=True):
            _draw_contours(panel, subject, index)
            panel.set_title(name, parse_math=False)
            _label(panel, *inputs)
    else:
        centre = _slice_point(subject, at)
        axes = _axes(ax, len(outputs), len(inputs))
        for column, panels in enumerate(axes.T):
            _draw_slices(dict(zip(outputs, panels, strict=True)), subject, centre, column)
            for panel, first, name in zip(panels, axes[:, 0], outputs.values(), strict=True):
                _label(panel, inputs[column], name)
                if ax is None and column:
                    panel.sharey(first)
                    panel.autoscale(axis="y")
    axes.flat[0].legend(fontsize="small")
    return _unwrap(axes, ax)


def _outputs(names: Names, count: int, chosen: int | str | None) -> dict[int, str]:
    known = dict(enumerate(labels(names, count, "y")))
    selected = {i: label for i, label in known.items() if chosen is None or str(chosen) == label}
    if not selected and isinstance(chosen, int | np.integer) and chosen in known:
        selected = {int(chosen): known[int(chosen)]}
    if not selected:
        raise ValueError(f"Unknown `output` {chosen!r}. Use an index or name from {known}.")
    return selected


def _axes(given: Any, rows: int, columns: int) -> np.ndarray:
    panels = rows * columns
    if given is not None:
        if np.size(given) != panels:
            raise ValueError(
                f"This picture has {panels} panels, but `ax` holds {np.size(given)}. "
                "Give that many axes, or choose one `output`."
            )
        return np.reshape(np.array(given, dtype=object), (rows, columns))
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            'Plotting needs Matplotlib: pip install matplotlib, or pip install ".[plot]" in a '
            "clone of jaxsurr."
        ) from error
    across = columns if rows > 1 and columns > 1 else math.ceil(panels / math.ceil(panels / 4))
    down = math.ceil(panels / across)
    size = (6.4, 4.4) if panels == 1 else (3.8 * across, 3.2 * down)
    figure = plt.figure(figsize=size, layout="constrained")
    created = [figure.add_subplot(down, across, index + 1) for index in range(panels)]
    return np.reshape(np.array(created, dtype=object), (rows, columns))


def _unwrap(axes: np.ndarray, given: Any) -> Any:
    return axes.squeeze()[()] if given is None else given


def _label(panel: Any, x: str, y: str) -> None:
    panel.set_xlabel(x, parse_math=False)
    panel.set_ylabel(y, parse_math=False)


def _slice_point(model: AbstractModel, at: Any) -> np.ndarray:
    """By default it has each input's first category."""
    categories = model.layout.categories
    centre = np.mean(model.corners(), 0) * ([not labels for labels in categories] or 1)
    point = np.ravel(
        centre if at is None else to_numbers(at, "`at`", model.input_names, categories)
    )
    if len(point) != model.layout.inputs:
        raise ValueError(f"`at` must be one point of {model.layout.inputs} inputs, not {at!r}.")
    return point


def _span(model: AbstractModel, column: int, count: int) -> np.ndarray:
    lower, upper = (corner[column] for corner in model.corners())
    margin = 0 if upper > lower else abs(upper) / 10 or 1
    return np.linspace(lower - margin, upper + margin, count)


def _own_samples(model: AbstractModel, fidelity: int) -> tuple[np.ndarray, np.ndarray]:
    x, y, weights = map(np.asarray, model.state.dataset.levels[fidelity][:3])
    return from_one_hot(x[weights > 0], model.layout.categories), y[weights > 0]


def _levels(model: AbstractModel) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """Each fidelity with its name and style, from the highest, which is drawn on top."""
    count = model.num_levels
    for rank, fidelity in enumerate(reversed(range(count))):
        name = level_name(fidelity, count) if count > 1 else "model"
        yield fidelity, name, {"color": f"C{rank}", "zorder": 3 - rank / 10}


def _draw_slices(
    panels: dict[int, Any], model: AbstractModel, centre: np.ndarray, column: int
) -> None:
    """Along one input, with a panel for each of some outputs."""
    categories = model.layout.categories
    ticks = categories[column] if categories else ()
    along = np.arange(len(ticks), dtype=float) if ticks else _span(model, column, _CURVE_POINTS)
    points = np.where(np.arange(len(centre)) == column, along[:, None], centre[None])
    points = one_hot(points, categories)
    for fidelity, name, style in _levels(model):
        posterior, is_top = model.posterior.at(fidelity), fidelity == model.num_levels - 1
        has_band, (x, y) = is_top and posterior.has_variance, _own_samples(model, fidelity)
        means, variances = posterior.moments(points) if has_band else (posterior.mean(points), None)
        for output, panel in panels.items():
            mean = means[:, output]
            panel.plot(along, mean, "o" if ticks else "-" if is_top else "--", label=name, **style)
            half = None if variances is None else Z95 * np.sqrt(variances[:, output])
            if ticks:
                panel.set_xticks(along, ticks, parse_math=False)
                panel.errorbar(along, mean, half, fmt="none", **style)
            elif half is not None:
                panel.fill_between(
                    along, mean - half, mean + half, color="C0", alpha=0.2, lw=0, label="95% band"
                )
            # With more inputs the samples lie off the slice, and would mislead.
            if len(centre) == 1:
                size = 36 if is_top else 10
                panel.scatter(x, y[:, output], s=size, label=f"{name} samples", **style)
            elif fidelity == 0:
                panel.axvline(centre[column], color="grey", linewidth=0.6)


def _draw_contours(panel: Any, model: AbstractModel, output: int) -> None:
    grid = np.meshgrid(*(_span(model, column, _CONTOUR_POINTS) for column in range(2)))
    values = model.posterior.mean(np.stack(grid, -1).reshape(-1, 2))[:, output]
    panel.figure.colorbar(panel.contourf(*grid, values.reshape(grid[0].shape), 20), ax=panel)
    for fidelity, name, style in _levels(model):
        top = {"s": 40, "color": "white", "edgecolor": "black"}
        style |= top if fidelity == model.num_levels - 1 else {"s": 8}
        panel.scatter(*_own_samples(model, fidelity)[0].T, label=f"{name} samples", **style)


def _draw_validation(panel: Any, result: CrossValidation, output: int, name: str) -> None:
    def column(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), -1)[:, output]

    actual, predicted = column(result.actual), column(result.predicted)
    bands = None if result.std is None else Z95 * column(result.std)
    panel.errorbar(actual, predicted, bands, fmt="o", markersize=4, elinewidth=0.8)
    anchor = np.nanmean(predicted)
    panel.axline((anchor, anchor), slope=1, color="grey", linewidth=0.6)
    panel.set_title(f"{name}: RMSE {np.ravel(result.rmse)[output]:.3g}", parse_math=False)
    _label(panel, "actual", "predicted without it")


def _draw_front(front: Any, ax: Any) -> np.ndarray:
    """A panel for each pair of objectives."""
    if not isinstance(front, Front):
        raise TypeError("This result is one point, and has no front to draw. Plot its model.")
    pairs = list(itertools.combinations(range(len(front.names)), 2))
    axes = _axes(ax, 1, len(pairs))
    for panel, pair in zip(axes.flat, pairs, strict=True):
        line = "-" if len(pairs) == 1 else ""  # the staircase bounds what the front dominates
        panel.plot(
            *front.objectives[:, pair].T, "o" + line, markersize=4, lw=0.8, drawstyle="steps-post"
        )
        _label(panel, *(front.names[index] for index in pair))
    axes.flat[0].set_title("Pareto front" if front.feasible else "No point is feasible")
    return axes
