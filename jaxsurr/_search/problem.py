"""A model as a search sees it: over a space, whose order of inputs and categories may differ."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from .._api.model import AbstractModel
from .._data.categories import codes_of, from_one_hot, one_hot
from .._data.labels import positions
from .._data.space import Points, Space, read_space
from .criteria import Criteria


class Runs(NamedTuple):
    x: Points
    fidelities: Int[np.ndarray, " n"]

    def at(self, fidelity: int) -> Points:
        return self.x[self.fidelities == fidelity]

    def plus(self, x: Any, fidelities: Any) -> "Runs":
        return Runs(np.vstack([self.x, x]), np.append(self.fidelities, fidelities).astype(int))


class Moments(NamedTuple):
    """Of the criteria, which are linearised in the outputs."""

    mean: Float[np.ndarray, "m c"]
    variance: Float[np.ndarray, "m c"]
    slopes: Float[np.ndarray, "m c k"]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Its methods take and give points of the space."""

    model: AbstractModel
    space: Space
    columns: list[int]
    """Where each of the model's inputs stands in the space."""
    codes: dict[int, Float[np.ndarray, " labels"]]
    """For each categorical input of the space, the model's number for each label."""

    @classmethod
    def of(cls, model: AbstractModel, space: Space | None) -> Self:
        space = _domain(model) if space is None else read_space(space, None, None)
        layout, codes = model.layout, {}
        if len(space.variables) != layout.inputs:
            raise ValueError(
                f"The model has the {layout.inputs} inputs {layout.input_names or ''}, but the "
                f"space has {len(space.variables)}: {space}."
            )
        columns = list(range(layout.inputs))
        if space.names and layout.input_names:
            columns = positions(space.names, layout.input_names, "The space")
        for column, known in zip(columns, layout.categories or [()] * len(columns), strict=True):
            labels, name = space.variables[column].labels, (space.names or columns)[column]
            if bool(labels) != bool(known):
                raise ValueError(f"{name!r} has categories in only one of the model and the space.")
            if labels:
                codes[column] = codes_of(labels, known, f"The space's {name!r}")
        return cls(model, space, columns, codes)

    def with_model(self, model: AbstractModel) -> Self:
        return dataclasses.replace(self, model=model)

    @property
    def top(self) -> int:
        return self.model.num_levels - 1

    def queries(self, x: Points) -> Points:
        """As the model's verbs take them."""
        x = x.copy()
        for column, codes in self.codes.items():
            x[:, column] = codes[x[:, column].astype(int)]
        return x[:, self.columns]

    def from_queries(self, queries: Points) -> Points:
        """A category that the space lacks becomes -1."""
        x = np.array(queries, float)[:, np.argsort(self.columns)]
        for column, codes in self.codes.items():
            matches = x[:, column, None] == codes
            x[:, column] = np.where(matches.any(1), matches.argmax(1), -1)
        return x

    def encoded(self, x: Points) -> Points:
        """As the posterior takes them."""
        return one_hot(self.queries(x), self.model.layout.categories)

    @functools.cached_property
    def samples(self) -> list[tuple[Points, Float[np.ndarray, "n k"]]]:
        """Each level's inputs and outputs. They may lie outside the space."""
        levels, categories = (
            jax.device_get(self.model.state.dataset.levels),
            self.model.layout.categories,
        )
        return [
            (self.from_queries(from_one_hot(t.x[t.usable], categories)), t.y[t.usable])
            for t in levels
        ]

    def inside(self, x: Points) -> Any:
        return np.array([not fault for fault in self.space.faults(x)], bool)

    def outputs(self, x: Points) -> Float[np.ndarray, "m k"]:
        return np.asarray(self.model.posterior.mean(self.encoded(x)))

    def moments(self, criteria: Criteria, x: Points) -> Moments:
        mean, variance = self.model.posterior.moments(self.encoded(x))
        values, slopes = criteria.linearised(mean)
        return Moments(values, np.einsum("mck,mk->mc", slopes**2, variance), slopes)


def _domain(model: AbstractModel) -> Space:
    lb, ub = model.corners()
    if not model.categories:
        return Space.box(lb.reshape(model.layout.point_shape), ub.reshape(model.layout.point_shape))
    inputs = zip(model.input_names or (), model.layout.categories, lb, ub, strict=True)
    return Space({name: list(labels) or (least, most) for name, labels, least, most in inputs})
