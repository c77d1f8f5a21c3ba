"""The fitted models that users hold."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import AbstractStructure, show
from .._compile import Effort, compiled, is_eager, is_repeated
from .._data.arrays import is_traced
from .._data.categories import from_one_hot, one_hot
from .._data.checks import level_name
from .._data.labels import Names
from .._data.layout import Layout
from .._fidelity.additive import VariableFidelityStructure, residual_samples
from .._numerics.elementary import root
from .posterior import Posterior
from .state import State


class AbstractModel(eqx.Module):
    """What `fit` returns: an immutable pytree of floating-point arrays. Calling it predicts."""

    state: State
    layout: Layout = eqx.field(static=True)

    def __call__(self, x: Any) -> Float[Array, "..."]:
        return answer(self, x, False)

    @property
    def input_names(self) -> Names:
        return self.layout.input_names

    @property
    def output_names(self) -> Names:
        return self.layout.output_names

    @property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """The labels of each categorical input. An array of numbers holds their places."""
        pairs = zip(self.input_names or (), self.layout.categories, strict=False)
        return {name: labels for name, labels in pairs if labels}

    @property
    def num_levels(self) -> int:
        return len(self.state.results)

    @property
    def x(self) -> Float[Array, "n ..."]:
        """The samples' inputs, the highest fidelity first."""
        return _shaped(
            from_one_hot(self.state.dataset.rows("x"), self.layout.categories),
            self.layout.point_shape,
        )

    @property
    def y(self) -> Float[Array, "n ..."]:
        return _shaped(self.state.dataset.rows("y"), self.layout.output_shape)

    @property
    def weights(self) -> Float[Array, " n"]:
        return _shaped(self.state.dataset.rows("weights")[..., None], ())

    @property
    def lb(self) -> Float[Array, "..."]:
        """The domain's lower corner: as given, or else that of the samples."""
        return _shaped(self.corners()[0], self.layout.point_shape)

    @property
    def ub(self) -> Float[Array, "..."]:
        return _shaped(self.corners()[1], self.layout.point_shape)

    def corners(self) -> tuple[Any, Any]:
        """`lb` and `ub`, each of shape `(..., d)`, and on the host where that is possible."""
        lb, ub = self.state.dataset.domain()
        for start, stop in self.state.dataset.categories:
            places = np.arange(self.layout.width).reshape(*[1] * (lb.ndim - 1), -1)
            others = (places < start) | (places >= stop)
            lb, ub = lb * others, ub * others + (places == stop - 1)
        return from_one_hot(lb, self.layout.categories), from_one_hot(ub, self.layout.categories)

    @property
    def posterior(self) -> Posterior:
        return Posterior(self.state.surrogate, self.state.results[-1])

    def read_fidelity(self, fidelity: Any) -> int:
        """The level's number, from 0 = cheapest."""
        levels = self.num_levels
        if levels == 1:
            raise ValueError("This model has a single level, so it takes no `fidelity=`.")
        if isinstance(fidelity, str) and fidelity in ("high", "low"):
            return levels - 1 if fidelity == "high" else 0
        whole = np.ndim(fidelity) == 0 and np.asarray(fidelity).dtype.kind in "iu"
        if whole and 0 <= int(fidelity) < levels:
            return int(fidelity)
        raise ValueError(
            f"Unknown `fidelity` {fidelity!r}. Use 'high', 'low', or a number from 0 (the "
            f"cheapest) to {levels - 1}."
        )

    def up_to(self, fidelity: int) -> "AbstractModel":
        """The model of that level and those under it."""
        return model_of(self.state.up_to(fidelity), self.layout)

    def at(self, fidelity: Any) -> "AbstractModel":
        return self if fidelity is None else self.up_to(self.read_fidelity(fidelity))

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
        y = self.state.dataset.levels[-1].y
        if is_traced(y) or not eqx.is_array(y) or not getattr(y, "is_fully_addressable", True):
            return id(self)
        return hash((self.layout, *np.nan_to_num(np.asarray(y).flat[:16]).tolist()))

    def __repr__(self) -> str:
        state, layout = self.state, self.layout
        inputs = _counted(layout.inputs, "input", layout.input_names)
        outputs = _counted(layout.outputs, "output", layout.output_names)
        heading = f"{type(self).__name__}: {inputs} -> {outputs}"
        if not eqx.is_array(state.results[-1]) or is_traced(self):
            return heading
        if state.stack:
            return f"{heading}\n  a stack of shape {state.stack} of {state.structure!r}"

        lines = [heading + "; the fit failed, and `check` says why" * bool(state.results[-1])]
        for fidelity, count in reversed(list(enumerate(state.dataset.counts))):
            structure, surrogate, *_ = state.up_to(fidelity)
            label = f"{level_name(fidelity, self.num_levels)}: " if self.num_levels > 1 else ""
            what = repr(structure)
            if isinstance(structure, VariableFidelityStructure):
                what = f"corrected by {structure.high_fid_structure!r}"
            lines.append(f"  {label}{_counted(count, 'sample')}, {what}")
            lines += [f"    {k} = {show(v)}" for k, v in surrogate.hyperparameters().items()]
        return "\n".join(lines)


Model = TypeVar("Model", bound=AbstractModel)


class SingleFidelitySurrogate(AbstractModel):
    """A model of one level."""


class VariableFidelitySurrogate(AbstractModel):
    """A model of two or more levels. It predicts the highest."""

    @property
    def num_high_fidel(self) -> int:
        return self.state.dataset.counts[-1]

    @property
    def low_fid_surr(self) -> AbstractModel:
        """The model of the cheaper levels alone."""
        return self.up_to(self.num_levels - 2)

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
        structure, (_, surrogate, dataset, seed, results) = self.eps_structure, self.state
        residuals = over_stack(_residuals, self.state.stack)(self.state.with_counts(None))
        dataset = dataset[-1:].replace(levels=(dataset.levels[-1]._replace(y=residuals),))
        eps = surrogate.eps  # pyright: ignore[reportAttributeAccessIssue]
        return model_of(State(structure, eps, dataset, seed, results[-1:]), self.layout)


def model_of(state: State, layout: Layout) -> Any:
    kind = VariableFidelitySurrogate if len(state.results) > 1 else SingleFidelitySurrogate
    return kind(state, layout)


def answer(model: AbstractModel, x: Any, deviation: bool) -> Float[Array, "..."]:
    """A plain function, since binding an Equinox method takes as long as the compiled call."""
    state, layout = model.state, model.layout
    posterior, x = Posterior(state.surrogate, state.results[-1]), layout.read_queries(x)
    work = type(state.structure), layout, x.shape, deviation
    if not is_eager() or is_repeated(work) or jax.device_count() > 1:
        return _answer_exactly(posterior, x, layout, deviation)
    return jax.device_put(_answer(posterior, np.asarray(x), layout, deviation))


def _answer(posterior: Posterior, x: Any, layout: Layout, deviation: bool) -> Array:
    def deviations(points: Array) -> Array:
        variances = posterior.variance(points)
        return np.sqrt(variances) if is_eager() else root(variances)  # pyright: ignore[reportReturnType]

    return in_layout(deviations if deviation else posterior.mean, posterior, x, layout)


_answer_exactly = compiled(_answer, static_argnums=(2, 3), effort=Effort.FULL)
"""A program for one shape of query: the fastest, once it has compiled."""


def in_layout(
    ask: Callable[[Array], Array], posterior: Posterior, x: Array, layout: Layout
) -> Array:
    """Applies `ask`, from `(m, d)` to `(..., m, k)`, to queries in the user's shape."""
    require_unstacked(posterior.result)
    layout.require_precision(posterior.result.dtype)
    batch, count = layout.batch_shape(x.shape), x.size // layout.inputs
    values = ask(one_hot(x.reshape(count, layout.inputs), layout.categories))
    if values.shape[-2:] != (count, layout.outputs):
        raise ValueError(
            f"A surrogate must give {layout.outputs} outputs, in an array of that length."
        )
    return values.reshape(values.shape[:-2] + batch + layout.output_shape)


def require_unstacked(result: Array) -> None:
    if jnp.ndim(result):
        raise ValueError(
            f"This is a stack of models, of shape {result.shape}. Map over it, as in "
            "jax.vmap(predict, in_axes=(0, None))(models, x)."
        )


def require_concrete(model: Any, verb: str) -> None:
    require_model(model)
    if is_traced(model.state.results):
        raise TypeError(f"`{verb}` needs a concrete model. Call it outside jit, vmap and grad.")


def require_single(model: Any) -> None:
    """Raises unless `model` is one fitted model, and not a stack."""
    require_model(model)
    require_unstacked(model.state.results[-1])


def require_model(model: Any) -> None:
    if not isinstance(model, AbstractModel):
        hint = (
            " Fit it first: fit(structure, x, y)." if isinstance(model, AbstractStructure) else ""
        )
        raise TypeError(f"Expected a fitted model, but got a {type(model).__name__}.{hint}")
    model.layout.require_precision(model.state.seed.dtype)


@compiled
def _residuals(state: State) -> Float[Array, "n k"]:
    return residual_samples(state.levels[-1], state.up_to(len(state.results) - 2).surrogate).y


def over_stack(function: Any, stack: tuple[int, ...]) -> Any:
    return functools.reduce(lambda inner, _: jax.vmap(inner), stack, function)


def _shaped(values: Float[Array, "*rows c"], shape: tuple[int, ...]) -> Array:
    values = values.reshape(values.shape[:-1] + shape)
    return jax.device_put(values) if isinstance(values, np.ndarray) else values


def _counted(count: int, noun: str, names: Names = None) -> str:
    return f"{count} {noun}{'s' * (count > 1)}" + (f" ({', '.join(names)})" if names else "")
