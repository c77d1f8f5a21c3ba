"""What a search is asked of the outputs: objectives, constraints and costs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import eval_jaxpr
from jax.extend.core import Jaxpr
from jaxtyping import Array, Float

from .._compile import Effort, compiled
from .._data.arrays import to_numbers, working_dtype
from .._data.labels import Names
from .._data.settings import require_positive
from .._limits import require_at_most

OutputFunction = Callable[[Any], Any]
Constraints = OutputFunction | Sequence[OutputFunction]

MAX_OBJECTIVES = 6
_TILE = 128


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function, equal to any other that computes the same thing."""

    text: str
    jaxpr: Jaxpr = dataclasses.field(compare=False)


class Criteria(eqx.Module):
    """Maps outputs `(k,)` to the objectives followed by the constraints' values.

    It holds what the user's functions compute rather than the functions themselves.
    A `lambda` written inside a loop then compiles once, and a function that reads a
    changed variable is never answered from a stale compilation.
    """

    program: _Program = eqx.field(static=True)
    objectives: tuple[str | None, ...] = eqx.field(static=True)
    """Each one's name, if the user gave them as a dict."""
    constants: list[Any]

    def __init__(
        self,
        objective: OutputFunction | None,
        constraints: Constraints | None,
        output_shape: tuple[int, ...],
        names: Names = None,
    ):
        outputs = jax.ShapeDtypeStruct((math.prod(output_shape),), working_dtype())
        if objective is None and outputs.size > 1:
            raise ValueError(
                f"There are {outputs.size} outputs, so say what to minimise, as in "
                "objective=lambda y: y[0]."
            )
        functions, labels = read_functions(objective, constraints), []

        def criteria(y: Float[Array, " k"]) -> Float[Array, " c"]:
            results = [_call(function, y.reshape(output_shape), names) for function in functions]
            values = [_flattened(result, y.dtype) for result in results]
            is_named = isinstance(results[0], Mapping) and len(results[0]) == len(values[0])
            labels.extend(map(str, results[0]) if is_named else [None] * len(values[0]))
            return jnp.concatenate(values)

        # An inner jit would hide its constants from the program's text.
        with jax.disable_jit():
            traced = jax.make_jaxpr(criteria)(outputs)
        require_at_most(MAX_OBJECTIVES, len(labels), "objectives", "Add some of them up.")
        self.objectives = tuple(labels)
        self.program = _Program(str(traced.jaxpr), traced.jaxpr)
        # A search reads its constants later, when the caller may have changed them.
        self.constants = [np.array(c) if isinstance(c, np.ndarray) else c for c in traced.consts]

    def __call__(self, y: Float[Array, " k"]) -> Float[Array, " c"]:
        return eval_jaxpr(self.program.jaxpr, self.constants, y)[0]

    def linearised(
        self, y: Float[np.ndarray, "n k"]
    ) -> tuple[Float[np.ndarray, "n c"], Float[np.ndarray, "n c k"]]:
        """The values and their slopes, on the host. No number of rows compiles again."""
        tiles = np.resize(
            y, (len(y) // _TILE + (len(y) % _TILE > 0 or not len(y)), _TILE, y.shape[1])
        )
        parts = zip(*jax.device_get([_linearised(self, tile) for tile in tiles]), strict=True)
        values, slopes = (np.concatenate(each, dtype=float)[: len(y)] for each in parts)
        return values, np.nan_to_num(slopes, posinf=0, neginf=0)

    def values(self, y: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n c"]:
        return self.linearised(y)[0]


@functools.partial(compiled, effort=Effort.LEAST)
def _linearised(criteria: Criteria, y: Float[Array, "n k"]) -> tuple[Array, Array]:
    return jax.vmap(criteria)(y), jax.vmap(jax.jacfwd(criteria))(y)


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


class _NamedOutputs:
    """Outputs that can be picked by name. `y[:]` is their plain array."""

    def __init__(self, values: Any, names: Names):
        self.values, self.names = values, names or ()

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            return self.values[index]
        if index not in self.names:
            known = f"The outputs are {list(self.names)}" if self.names else "They have no names"
            raise KeyError(f"There is no output {index!r}. {known}.")
        return self.values.reshape(-1)[self.names.index(index)]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Any:
        return iter(self.values)


def _call(function: OutputFunction, y: Array, names: Names) -> Any:
    """One of the user's functions, with the mistakes caught that JAX would let pass.

    It gets a plain array, unless it picks an output by name.
    """
    used = []

    class Trial(np.ndarray):
        def __getitem__(self, index: Any) -> Any:
            used.append(isinstance(index, str))
            return _NamedOutputs(np.asarray(self), names)[index]

    try:
        with np.errstate(all="ignore"):
            function(np.ones(y.shape).view(Trial))
    except IndexError as error:  # JAX would read the last output instead
        raise IndexError(
            f"`objective` or a constraint indexes past the {y.size} outputs, of shape {y.shape}."
        ) from error
    except AttributeError:
        pass  # it uses what only JAX arrays have, such as `.at`
    try:
        return function(_NamedOutputs(y, names) if any(used) else y)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "`objective` and `constraints` are differentiated, so write them with jax.numpy: "
            "jnp.maximum for max, jnp.where for if, and no float()."
        ) from error


def _flattened(result: Any, dtype: Any) -> Float[Array, " m"]:
    values = jax.tree.leaves(list(result.values()) if isinstance(result, Mapping) else result)
    if not values or any(jnp.result_type(value) == jnp.bool for value in values):
        raise TypeError(
            "`objective` and `constraints` must return numbers. A constraint holds where it is "
            "<= 0, so write y[1] - 0.8 for y[1] <= 0.8."
        )
    return jnp.hstack([jnp.ravel(value) for value in values], dtype=dtype)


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
