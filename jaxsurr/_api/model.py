"""The fitted models that users hold."""

import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import AbstractStructure
from .._data.arrays import is_traced
from .._data.labels import Names
from .._data.layout import Layout
from .._data.table import bounding_box
from .._fidelity.additive import VariableFidelityStructure, residual_samples
from .answers import predictions, require_unstacked
from .printing import describe
from .state import State


class AbstractModel(eqx.Module):
    """What `fit` returns: an immutable pytree of floating-point arrays. Calling it predicts."""

    state: State
    layout: Layout = eqx.field(static=True)
    counts: tuple[int, ...] | None = eqx.field(static=True)
    """Rows in each level, the highest fidelity first; None after `reserve`, when they may vary."""

    def __call__(self, x: Any) -> Float[Array, "..."]:
        return evaluate(self, x)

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
        corner = over_stack(bounding_box, self.state)(self.state.tables)[..., side, :]
        opposite = self.state.bounds[1 - side]
        return corner if opposite is None else (jnp.minimum, jnp.maximum)[side](corner, opposite)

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
        if whole and 0 <= int(fidelity) < levels:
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

    def __eq__(self, other: object) -> bool:
        """Compared on the host, since JAX compares the functions in its caches while it traces."""
        if self is other or is_traced((self, other)):
            return self is other
        (ours, shape), (theirs, other_shape) = jax.tree.flatten(self), jax.tree.flatten(other)
        return shape == other_shape and all(  # pyright: ignore[reportOperatorIssue]
            np.array_equal(a, b, equal_nan=True) for a, b in zip(ours, theirs, strict=True)
        )

    def __hash__(self) -> int:
        """`jax.jit(model)` needs one. A few outputs tell most models apart."""
        y = self.state.tables[0].y
        if is_traced(y) or not eqx.is_array(y) or not getattr(y, "is_fully_addressable", True):
            return id(self)
        return hash((self.layout, *np.nan_to_num(np.asarray(y).flat[:16]).tolist()))

    def __repr__(self) -> str:
        return describe(self)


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
        if not isinstance(self.state.structure, VariableFidelityStructure):
            raise AttributeError(
                f"{type(self.state.structure).__name__} has no additive correction."
            )
        return self.state.structure.high_fid_structure

    @property
    def eps_surr(self) -> AbstractModel:
        """The correction, as a model of the residuals at the high-fidelity samples."""
        structure, surrogate = self.eps_structure, self.state.surrogate
        table = self.state.tables[0]._replace(y=over_stack(_residuals, self.state)(self.state))
        state = self.state._replace(structure=structure, surrogate=surrogate.eps, tables=(table,))  # pyright: ignore[reportAttributeAccessIssue]
        return model_of(state, self.layout, self.counts and self.counts[:1])


def model_of(state: State, layout: Layout, counts: tuple[int, ...] | None) -> AbstractModel:
    kind = VariableFidelitySurrogate if len(state.tables) > 1 else SingleFidelitySurrogate
    return kind(state, layout, counts)


def evaluate(model: AbstractModel, x: Any) -> Float[Array, "..."]:
    """A plain function, since binding an Equinox method takes as long as the compiled call."""
    state, layout = model.state, model.layout
    return predictions(state.surrogate, state.sound, layout.read_queries(x), layout)


def require_concrete(model: Any, verb: str) -> None:
    require_model(model)
    if is_traced(model.state.sound):
        raise TypeError(f"`{verb}` needs a concrete model. Call it outside jit, vmap and grad.")


def require_single(model: Any) -> None:
    """Raises unless `model` is one fitted model, and not a stack."""
    require_model(model)
    require_unstacked(model.state.sound)


def require_model(model: Any) -> None:
    if not isinstance(model, AbstractModel):
        hint = (
            " Fit it first: fit(structure, x, y)." if isinstance(model, AbstractStructure) else ""
        )
        raise TypeError(f"Expected a fitted model, but got a {type(model).__name__}.{hint}")
    model.layout.require_precision(model.state.sound.dtype)


@jax.jit
def _residuals(state: State) -> Float[Array, "n k"]:
    assert state.surrogate.cheaper is not None
    return residual_samples(state.samples, state.surrogate.cheaper).y


def over_stack(function: Any, state: State) -> Any:
    for _ in range(jnp.ndim(state.sound)):
        function = jax.vmap(function)
    return function


def _shaped(values: Float[Array, "*rows c"], shape: tuple[int, ...]) -> Array:
    return values.reshape(values.shape[:-1] + shape)
