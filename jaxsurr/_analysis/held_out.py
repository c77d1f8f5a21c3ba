"""Each high-fidelity row's error when the model is made without it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._api.posterior import Posterior
from .._api.screening import Screening, screen_ahead, screen_levels, screened_samples
from .._api.state import State, fit_effort, fit_state
from .._base import AbstractSurrogate
from .._compile import Effort, compiled, compiling
from .._data.arrays import namespace
from .._fidelity.additive import VariableFidelityStructure
from .._fidelity.levels import fit_levels, samples_for
from .._numerics.repeats import first_repeats_on_host
from .._numerics.scaling import inverse_ranges

_MAX_REFITS = 50


class Errors(NamedTuple):
    """One row a stored row; NaN for those that were not asked for."""

    residuals: Float[np.ndarray, "n k"]
    variances: Float[np.ndarray, "n k"]
    """Noise included; NaN without error bars."""

    def where(self, rows: Bool[np.ndarray, " n"], others: Any) -> "Errors":
        pairs = zip(others, self, strict=True)
        return Errors(*(np.where(rows[:, None], np.nan if a is None else a, b) for a, b in pairs))


def has_bands(surrogate: AbstractSurrogate) -> bool:
    return surrogate.has_error_bars and surrogate.implements("variance", "noise_variance")


def held_out(state: State, wanted: Bool[np.ndarray, " n"]) -> Errors:
    """The closed form where there is one, and refits for the other rows."""
    work, effort = ("validate", jax.tree.structure(state.structure)), fit_effort(state.dataset)
    top = jax.device_get(state.dataset.levels[-1])
    with compiling(work, effort):
        screening = screen_ahead(state.structure, state.dataset)
        # With more rows, one has little say in the hyperparameters.
        retunes = state.structure.tunes and top.usable.sum() <= _MAX_REFITS and effort < Effort.FULL
        if retunes:
            x = np.asarray((screening or screen_levels(state.structure, state.dataset))[-1].x)
            first, closed_form = _first_repeats(state, x, top.usable), None
        else:
            first, closed_form = jax.device_get(_closed_form(state, screening))
        if len(np.unique(first[top.usable])) < 2:
            raise ValueError("Cross-validation needs two or more distinct high-fidelity samples.")

        errors = Errors(*np.full((2, *top.y.shape), np.nan))
        errors = errors.where(wanted, closed_form or errors)
        pending = wanted & np.isnan(errors.residuals).any(1)
        groups = np.isin(first, first[pending]) & top.usable
        folds = np.full(len(first), -1)
        folds[groups] = np.unique(first[groups], return_inverse=True)[1] % _MAX_REFITS
        if retunes:
            for fold in range(folds.max() + 1):
                errors = errors.where(pending & (folds == fold), _retuned(state, folds == fold))
            # A fit that fails without a row keeps its hyperparameters instead.
            pending &= np.isnan(errors.residuals).any(1)
        if pending.any():
            with compiling(None, Effort.SOME):
                refitted = _refitted(state, screening, folds, min(len(folds), _MAX_REFITS))
            errors = errors.where(pending, refitted)
    if isinstance(state.structure, VariableFidelityStructure):
        return _without_twins(state, wanted, errors)
    return errors


def _first_repeats(state: State, x: np.ndarray, usable: np.ndarray) -> Int[np.ndarray, " n"]:
    lower, upper = np.asarray(state.dataset.box)
    return first_repeats_on_host((x - lower) * inverse_ranges(lower, upper), usable)


def _without_twins(state: State, wanted: Bool[np.ndarray, " n"], errors: Errors) -> Errors:
    """A new point has no cheaper run beside it, so the error of the level below adds to its own."""
    below, top = jax.device_get(state.dataset.levels[-2:])
    usable = np.concatenate([below.usable, wanted])
    twins = _first_repeats(state, np.vstack([below.x, top.x]), usable)[below.capacity :]
    has_twin = wanted & (twins < below.capacity)
    if not has_twin.any() or len(np.unique(below.x[below.usable], axis=0)) < 2:
        return errors
    twins, cheaper = np.where(has_twin, twins, 0), state.up_to(len(state.results) - 2)
    lone = held_out(cheaper, np.isin(np.arange(below.capacity), twins[has_twin]))
    posterior = Posterior(cheaper.surrogate, cheaper.results[-1])
    residuals = errors.residuals + lone.residuals[twins] - below.y[twins] + posterior.mean(top.x)
    variances = errors.variances
    if has_bands(cheaper.surrogate):
        noise = _noise(posterior, below.weights)[twins]
        variances = variances + np.maximum(lone.variances[twins] - noise, 0)
    return errors.where(has_twin, (residuals, variances))


def _retuned(state: State, left_out: Bool[np.ndarray, " n"]) -> tuple[Any, Any]:
    """By the programs that `fit` and `predict` have compiled."""
    *cheaper, top = jax.device_get(state.dataset.levels)
    fewer = top._replace(weights=np.where(left_out, 0, top.weights))
    again = fit_state(state.structure, state.dataset.replace(levels=(*cheaper, fewer)), state.seed)
    posterior = Posterior(again.surrogate, again.results[-1])
    if not has_bands(again.surrogate):
        return top.y - posterior.mean(top.x), None
    means, variances = posterior.moments(top.x)
    return top.y - means, variances + _noise(posterior, top.weights)


def _noise(posterior: Posterior, weights: Any) -> Any:
    """Each row's variance."""
    _, variances = namespace(posterior.noise_variance())
    return variances[None] / (weights + (weights == 0))[:, None]


@compiled
def _closed_form(state: State, screening: Screening | None) -> tuple[Int[Array, " n"], Any]:
    structure, levels = state.structure, screened_samples(state.structure, state.dataset, screening)
    closed_form = structure.leave_one_out(state.surrogate, samples_for(structure, levels))
    return levels[-1].first_repeats(), closed_form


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
        if has_bands(surrogate):
            posterior = Posterior(surrogate, state.results[-1])
            variance = posterior.variance(samples.x) + _noise(posterior, samples.weights)
        return jax.tree.map(
            lambda rows: jnp.where(left_out[:, None], rows, 0), (residuals, variance)
        )

    # Folds that share a `vmap` share the refit of the cheaper levels, which none of them changes.
    side_by_side = max(1, min(count, 2**23 // len(folds) ** 2))
    results = jax.lax.map(without, jnp.arange(count), batch_size=side_by_side)
    return jax.tree.map(lambda rows: rows.sum(0), results)
