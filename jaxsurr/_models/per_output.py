"""Separate surrogates for the outputs, for structures that tune themselves to each."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._base import AbstractSurrogate
from .._data.samples import Samples
from .._numerics.tiles import map_stacked


class PerOutput(AbstractSurrogate):
    members: Any
    """Surrogates of one output each, stacked along a first axis."""

    def _gather(self, ask: Callable[[Any], Array]) -> Array:
        return map_stacked(ask, self.members)[:, 0]

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self._gather(lambda member: member.evaluate(point))

    def hyperparameters(self) -> dict[str, Any]:
        outputs = range(len(jax.tree.leaves(self.members)[0]))
        members = [jax.tree.map(lambda leaf, i=i: leaf[i], self.members) for i in outputs]
        chosen = [member.hyperparameters() for member in members]
        if len(chosen) == 1:
            return chosen[0]
        columns = {name: [each[name] for each in chosen] for name in chosen[0]}
        return {name: v if isinstance(v[0], str) else np.array(v) for name, v in columns.items()}

    @property
    def has_error_bars(self) -> bool:
        return self.members.has_error_bars

    def implements(self, *methods: str) -> bool:
        return self.members.implements(*methods)

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return self._gather(lambda member: member.variance(point))

    def moments(
        self, points: Float[Array, "m d"]
    ) -> tuple[Float[Array, "m k"], Float[Array, "m k"]]:
        means, variances = map_stacked(lambda member: member.moments(points), self.members)
        return means[:, :, 0].T, variances[:, :, 0].T

    def covariance(self, a: Float[Array, "m d"], b: Float[Array, "l d"]) -> Float[Array, "k m l"]:
        return self._gather(lambda member: member.covariance(a, b))

    def noise_variance(self) -> Float[Array, " k"]:
        return self._gather(lambda member: member.noise_variance())

    def influences(self, points: Float[Array, "m d"]) -> Float[Array, "k m n"]:
        return self._gather(lambda member: member.influences(points))

    def prepared(self, queries: int) -> Self:
        return type(self)(map_stacked(lambda member: member.prepared(queries), self.members))

    def compact(self) -> Self:
        return type(self)(self.members.compact())

    def restored(self) -> Self:
        return type(self)(map_stacked(lambda member: member.restored(), self.members))


def map_outputs(
    function: Callable[[Any, Int[Array, ""]], Any], previous: PerOutput | None, samples: Samples
) -> Any:
    """Stacks `function(member, index)` over the outputs. With no `previous`, members are None."""
    stacked = previous and previous.members, jnp.arange(samples.y.shape[1])
    return map_stacked(lambda each: function(*each), stacked)
