"""The fitted models that users hold."""

import dataclasses
import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import AbstractStructure, AbstractSurrogate, show
from .._data.arrays import Names, is_traced
from .._data.checks import level_name
from .._data.layout import Layout
from .._data.table import bounding_box
from .._fidelity.additive import VariableFidelityStructure, residual_samples
from .._numerics.elementary import nan_unless
from .state import State


class AbstractModel(eqx.Module):
    """What `fit` returns: an immutable pytree of floating-point arrays. Calling it predicts."""

    state: State
    layout: Layout = eqx.field(static=True)
    counts: tuple[int, ...] | None = eqx.field(static=True)
    """Rows in each level, the highest fidelity first; None after `reserve`, when they may vary."""

    def __call__(self, x: Any) -> Float[Array, "..."]:
        state, layout = self.state, self.layout
        return _predict(state.surrogate, state.sound, layout.read_queries(x), layout)

    @property
    def structure(self) -> AbstractStructure:
        return self.state.structure

    @property
    def input_names(self) -> Names:
        return self.layout.input_names

    @property
    def output_names(self) -> Names:
        return self.layout.output_names

    @property
    def num_levels(self) -> int:
        return len(self.state.tables)

    @property
    def x(self) -> Float[Array, "n ..."]:
        """The samples' inputs, the highest fidelity first."""
        return _shaped(self._rows("x"), self.layout.point_shape)

    @property
    def y(self) -> Float[Array, "n ..."]:
        return _shaped(self._rows("y"), self.layout.output_shape)

    @property
    def weights(self) -> Float[Array, " n"]:
        return self._rows("weights")

    @property
    def lb(self) -> Float[Array, "..."]:
        """The domain's lower corner: as given, or else that of the samples."""
        return _shaped(self._corner(0), self.layout.point_shape)

    @property
    def ub(self) -> Float[Array, "..."]:
        return _shaped(self._corner(1), self.layout.point_shape)

    def _corner(self, side: int) -> Float[Array, "*stack d"]:
        if (given := self.state.bounds[side]) is not None:
            return given
        return _over_stack(bounding_box, self.state)(self.state.tables)[..., side, :]

    def _rows(self, field: str) -> Array:
        axis = jnp.ndim(self.state.sound)
        levels = zip(self.state.tables, self.sizes, strict=True)
        parts = [
            jax.lax.slice_in_dim(getattr(table, field), 0, size, axis=axis)
            for table, size in levels
        ]
        return jnp.concatenate(parts, axis)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many rows each level has been given, the highest fidelity first."""
        if self.counts is not None:
            return self.counts
        filled = [table.filled for table in self.state.tables]
        if is_traced(filled) or any(np.ptp(np.asarray(counts)) for counts in filled):
            raise ValueError(
                "After `reserve`, a model's rows are known only outside transformations, and "
                "only if every model in a stack has as many."
            )
        return tuple(min(int(np.max(t.filled)), t.capacity) for t in self.state.tables)

    def without_counts(self) -> Self:
        """The same model, as an argument that recompiles only when its storage grows."""
        return dataclasses.replace(self, counts=None)

    def depth_of(self, fidelity: Any) -> int:
        """How many levels below the highest `fidelity` is."""
        levels = self.num_levels
        if levels == 1:
            raise ValueError("This model has a single level, so it takes no `fidelity=`.")
        if isinstance(fidelity, str) and fidelity in ("high", "low"):
            return 0 if fidelity == "high" else levels - 1
        whole = np.ndim(fidelity) == 0 and np.asarray(fidelity).dtype.kind in "iu"
        if whole and 0 <= fidelity < levels:
            return levels - 1 - int(fidelity)
        raise ValueError(
            f"Unknown `fidelity` {fidelity!r}. Use 'high', 'low', or a number from 0 (the "
            f"cheapest) to {levels - 1}."
        )

    def below(self, depth: int) -> "AbstractModel":
        """The model of the level `depth` steps below the highest, and those under it."""
        if depth == 0:
            return self
        state = self.state
        state = state._replace(
            structure=state.structure.cheaper,
            surrogate=state.surrogate.cheaper,
            tables=state.tables[1:],
        )
        return model_of(state, self.layout, self.counts and self.counts[1:]).below(depth - 1)

    def at(self, fidelity: Any) -> "AbstractModel":
        return self if fidelity is None else self.below(self.depth_of(fidelity))

    def __repr__(self) -> str:
        return "\n".join(_describe(self))


class SingleFidelitySurrogate(AbstractModel):
    """A model of one level."""


class VariableFidelitySurrogate(AbstractModel):
    """A model of two or more levels. It predicts the highest."""

    @property
    def num_high_fidel(self) -> int:
        return self.sizes[0]

    @property
    def low_fid_surr(self) -> AbstractModel:
        """The model of the cheaper levels alone."""
        return self.below(1)

    @property
    def eps_structure(self) -> AbstractStructure:
        if not isinstance(self.structure, VariableFidelityStructure):
            raise AttributeError(f"{type(self.structure).__name__} has no additive correction.")
        return self.structure.high_fid_structure

    @property
    def eps_surr(self) -> AbstractModel:
        """The correction, as a model of the residuals at the high-fidelity samples."""
        structure, surrogate = self.eps_structure, self.state.surrogate
        table = self.state.tables[0]._replace(y=_over_stack(_residuals, self.state)(self.state))
        state = self.state._replace(structure=structure, surrogate=surrogate.eps, tables=(table,))  # pyright: ignore[reportAttributeAccessIssue]
        return model_of(state, self.layout, self.counts and self.counts[:1])


def model_of(state: State, layout: Layout, counts: tuple[int, ...] | None) -> AbstractModel:
    kind = VariableFidelitySurrogate if len(state.tables) > 1 else SingleFidelitySurrogate
    return kind(state, layout, counts)


def require_model(model: Any) -> None:
    if not isinstance(model, AbstractModel):
        hint = (
            " Fit it first: fit(structure, x, y)." if isinstance(model, AbstractStructure) else ""
        )
        raise TypeError(f"Expected a fitted model, but got a {type(model).__name__}.{hint}")


def require_unstacked(sound: Array) -> None:
    if jnp.ndim(sound):
        raise ValueError(
            f"This is a stack of models, of shape {sound.shape}. Map over it, as in "
            "jax.vmap(predict, in_axes=(0, None))(models, x)."
        )


def answer_queries(ask: Any, sound: Array, x: Array, layout: Layout) -> Float[Array, "..."]:
    """Applies `ask`, from `(m, d)` to `(..., m, k)`, to queries in the user's shape."""
    require_unstacked(sound)
    batch = layout.batch_shape(x.shape)
    points = x.reshape(x.size // layout.inputs, layout.inputs).astype(sound.dtype)
    # A bad query is replaced, so that it cannot reach other queries' results or derivatives.
    finite = jnp.isfinite(points).all(1, keepdims=True)
    values = ask(jnp.where(finite, points, 0))
    if values.shape[-2:] != (points.shape[0], layout.outputs):
        raise ValueError(
            f"A surrogate must give {layout.outputs} outputs, in an array of that length."
        )
    values = nan_unless(jnp.broadcast_to(finite & (sound > 0), values.shape), values)
    return values.reshape(values.shape[:-2] + batch + layout.output_shape)


@functools.partial(jax.jit, static_argnums=3)
def _predict(surrogate: AbstractSurrogate, sound: Array, x: Array, layout: Layout) -> Array:
    return answer_queries(surrogate.evaluate_batch, sound, x, layout)


@jax.jit
def _residuals(state: State) -> Float[Array, "n k"]:
    assert state.surrogate.cheaper is not None
    return residual_samples(state.samples, state.surrogate.cheaper).y


def _over_stack(function: Any, state: State) -> Any:
    for _ in range(jnp.ndim(state.sound)):
        function = jax.vmap(function)
    return function


def _shaped(values: Float[Array, "*rows c"], shape: tuple[int, ...]) -> Array:
    return values.reshape(values.shape[:-1] + shape)


def _describe(model: AbstractModel) -> list[str]:
    layout, sound = model.layout, model.state.sound

    def columns(count: int, noun: str, names: Names) -> str:
        return f"{count} {noun}{'s' * (count > 1)}" + (f" ({', '.join(names)})" if names else "")

    inputs = columns(layout.inputs, "input", layout.input_names)
    heading = f"{type(model).__name__}: {inputs} -> {columns(layout.outputs, 'output', layout.output_names)}"
    if not eqx.is_array(sound) or is_traced(model):
        return [heading]
    if sound.ndim:
        return [heading, f"  a stack of shape {sound.shape} of {model.structure!r}"]

    lines = [heading + ("" if sound else "; the fit failed, and `check` says why")]
    for depth, size in enumerate(model.sizes):
        level = model.below(depth)
        name = f"{level_name(depth, model.num_levels)}: " if model.num_levels > 1 else ""
        fitted_by = getattr(level, "eps_structure", None)
        what = repr(level.structure) if fitted_by is None else f"corrected by {fitted_by!r}"
        lines.append(f"  {name}{size} sample{'s' * (size > 1)}, {what}")
        chosen = level.state.surrogate.hyperparameters()
        lines += [f"    {name} = {show(value)}" for name, value in chosen.items()]
    return lines
