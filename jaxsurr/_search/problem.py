"""What a search is asked: the box that it stays in, and the objective and constraints."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr
from jaxtyping import Array, Bool, Float, Int

from .._api.model import AbstractModel
from .._data.arrays import Numbers, to_numbers, working_dtype
from .._data.checks import require_ordered
from .._data.dataset import Level
from .._data.labels import shared_names
from .._data.settings import require_positive
from .._limits import MAX_INPUTS, require_at_most

OutputFunction = Callable[[Any], Any]
Constraints = OutputFunction | Sequence[OutputFunction]


class Domain(NamedTuple):
    """Bounds shaped like one point: `()` for a scalar input, otherwise `(d,)`.

    Searches work in the unit cube, so their results do not depend on the inputs' units.
    The methods serve NumPy arrays and traced ones alike.
    """

    lb: Numbers
    ub: Numbers

    @classmethod
    def read(cls, lb: Any, ub: Any) -> Self:
        """The domain of a user's bounds, one of which may be a number that serves every input."""
        names = shared_names(lb, ub)
        lb, ub = to_numbers(lb, "`lb`", names), to_numbers(ub, "`ub`", names)
        shapes = {lb.shape, ub.shape} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
            raise ValueError(
                "`lb` and `ub` must each hold one number an input, but have shapes "
                f"{lb.shape} and {ub.shape}."
            )
        lb, ub = np.array(np.broadcast_arrays(lb, ub))
        require_at_most(MAX_INPUTS, lb.size, "inputs")
        if not np.isfinite([lb, ub]).all():
            raise ValueError(f"`lb` and `ub` must be finite, but are {lb} and {ub}.")
        require_ordered(lb.ravel(), ub.ravel())
        return cls(lb, ub)

    @classmethod
    def of(cls, model: AbstractModel) -> Self:
        return cls(*(c.reshape(model.layout.point_shape) for c in model.state.dataset.domain()))

    @property
    def inputs(self) -> int:
        return self.lb.size

    def from_unit(self, unit: Any) -> Any:
        """Points `(..., d)` of the unit cube in the user's units."""
        lb, ub = self._bounds_like(unit)
        # Unlike lb + unit * (ub - lb), this gives both bounds exactly.
        return (1 - unit) * lb + unit * ub

    def to_unit(self, x: Any) -> Any:
        lb, ub = self._bounds_like(x)
        return (x - lb) / (ub - lb + (ub == lb))

    def points(self, unit: Any) -> Any:
        """`from_unit` for results: never rounded out of bounds, and in the user's shape."""
        return self.clip(self.from_unit(unit)).reshape(unit.shape[:-1] + self.lb.shape)

    def clip(self, x: Any) -> Any:
        return x.clip(*self._bounds_like(x))

    def _bounds_like(self, points: Numbers) -> tuple[Numbers, Numbers]:
        shape = (1,) * (points.ndim - 1) + (self.inputs,)
        return self.lb.reshape(shape), self.ub.reshape(shape)


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function, equal to any other that computes the same thing."""

    text: str
    jaxpr: Jaxpr = dataclasses.field(compare=False)


class Criteria(eqx.Module):
    """Maps outputs `(k,)` to the objective followed by the constraints' values.

    It holds what the user's functions compute rather than the functions themselves.
    A `lambda` written inside a loop then compiles once, and a function that reads a
    changed variable is never answered from a stale compilation.
    """

    program: _Program = eqx.field(static=True)
    constants: list[Any]

    def __init__(
        self,
        objective: OutputFunction | None,
        constraints: Constraints | None,
        output_shape: tuple[int, ...],
    ):
        outputs = jax.ShapeDtypeStruct((math.prod(output_shape),), working_dtype())
        if objective is None and outputs.size > 1:
            raise ValueError(
                f"There are {outputs.size} outputs, so say what to minimise, as in "
                "objective=lambda y: y[0]."
            )
        functions = read_functions(objective, constraints)

        def criteria(y: Float[Array, " k"]) -> Float[Array, " c"]:
            values = [_call(function, y.reshape(output_shape)) for function in functions]
            if values[0].size != 1:
                raise ValueError(f"`objective` must return one number, not {values[0].size}.")
            return jnp.concatenate(values)

        # An inner jit would hide its constants from the program's text.
        with jax.disable_jit():
            traced = jax.make_jaxpr(criteria)(outputs)
        self.program = _Program(str(traced.jaxpr), traced.jaxpr)
        # A search reads its constants later, when the caller may have changed them.
        self.constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]

    def __call__(self, y: Float[Array, " k"]) -> Float[Array, " c"]:
        return eval_jaxpr(self.program.jaxpr, self.constants, y)[0]


def read_functions(objective: Any, constraints: Any) -> list[OutputFunction]:
    """The objective, then each constraint."""
    if not isinstance(constraints, list | tuple):
        constraints = [] if constraints is None else [constraints]
    functions = [(lambda y: y) if objective is None else objective, *constraints]
    for function in functions:
        if not callable(function):
            raise TypeError(
                "`objective` and `constraints` must be functions of the outputs, as in "
                f"lambda y: 0.8 - y[1], not {function!r}."
            )
    return functions


def _call(function: OutputFunction, y: Array) -> Float[Array, " m"]:
    """One of the user's functions, with the mistakes caught that JAX would let pass."""
    try:
        with np.errstate(all="ignore"):
            function(np.ones(y.shape))
    except IndexError as error:  # JAX would read the last output instead
        raise IndexError(
            f"`objective` or a constraint indexes past the {y.size} outputs, of shape {y.shape}."
        ) from error
    except AttributeError:
        pass  # it uses what only JAX arrays have, such as `.at`
    try:
        values = jax.tree.leaves(function(y))
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "`objective` and `constraints` are differentiated, so write them with jax.numpy: "
            "jnp.maximum for max, jnp.where for if, and no float()."
        ) from error
    if not values or any(jnp.result_type(value) == jnp.bool for value in values):
        raise TypeError(
            "`objective` and `constraints` must return numbers. A constraint holds where it is "
            "<= 0, so write y[1] - 0.8 for y[1] <= 0.8."
        )
    return jnp.hstack([jnp.ravel(value) for value in values], dtype=y.dtype)


def _violation(values: Float[Array, "... c"]) -> Float[Array, "..."]:
    """By how much the worst constraint fails; infinite if any value is NaN."""
    worst = values[..., 1:].max(axis=-1, initial=0)
    return jnp.where(jnp.isnan(values).any(axis=-1), jnp.inf, worst)


def is_feasible(values: Float[Array, "... c"]) -> Bool[Array, "..."]:
    return _violation(values) == 0


def ranking(
    values: Float[Array, "n c"], spreads: Float[Array, " c"] | None = None
) -> Int[Array, " n"]:
    """The feasible rows by their objective, then the others by how far they are from feasible."""
    spreads = spread(values) if spreads is None else spreads
    return jnp.lexsort((values[:, 0], _violation(values / spreads[None])))


def best_samples(
    level: Level, criteria: Criteria, count: int
) -> tuple[Float[Array, "count d"], Float[Array, "count c"]]:
    """The inputs and criteria of a level's best samples. Padding comes last, as zeros and NaN."""
    values = jnp.where(level.usable[:, None], jax.vmap(criteria)(level.y), jnp.nan)
    rows = ranking(values)[:count]
    return jnp.where(level.usable[rows, None], level.x[rows], 0), values[rows]


def spread(values: Float[Array, "n c"]) -> Float[Array, " c"]:
    """A unit for each column, in which the columns can be compared."""
    deviation = jnp.nanstd(jnp.where(jnp.isfinite(values), values, jnp.nan), axis=0)
    return jnp.where(deviation > 0, deviation, 1)


def read_costs(costs: Any, levels: int) -> Float[np.ndarray, " levels"]:
    costs = np.atleast_1d(to_numbers(costs, "`costs`"))
    if costs.shape != (levels,):
        raise ValueError(
            f"`costs` must hold one number for each of the {levels} levels, but is {costs}."
        )
    require_positive("costs", costs)
    if (np.diff(costs) < 0).any():
        raise ValueError(f"`costs` must list the levels cheapest first, but is {costs}.")
    return costs
