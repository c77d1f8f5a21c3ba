"""A user's objective and constraints, as one function of the outputs."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr
from jaxtyping import Array, Bool, Float, Int

from .._data.arrays import working_dtype
from .._data.table import Table

OutputFunction = Callable[[Any], Any]
Constraints = OutputFunction | Sequence[OutputFunction]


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
    constants: list[Array]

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
        self.constants = [
            jnp.asarray(np.array(constant) if isinstance(constant, np.ndarray) else constant)
            for constant in traced.consts
        ]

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
    table: Table, criteria: Criteria, count: int
) -> tuple[Float[Array, "count d"], Float[Array, "count c"]]:
    """The inputs and criteria of a level's best samples. Padding comes last, as zeros and NaN."""
    values = jnp.where(table.usable[:, None], jax.vmap(criteria)(table.y), jnp.nan)
    rows = ranking(values)[:count]
    return jnp.where(table.usable[rows, None], table.x[rows], 0), values[rows]


def spread(values: Float[Array, "n c"]) -> Float[Array, " c"]:
    """A unit for each column, in which the columns can be compared."""
    deviation = jnp.nanstd(jnp.where(jnp.isfinite(values), values, jnp.nan), axis=0)
    return jnp.where(deviation > 0, deviation, 1)
