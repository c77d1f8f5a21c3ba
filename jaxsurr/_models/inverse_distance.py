"""Shepard's inverse distance weighting."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate
from .._data.crowding import Exactness
from .._data.samples import Samples
from .._data.settings import optional_numbers, per_column, require_positive, static_numbers
from .._numerics.elementary import nonzero, power, smallest
from .._numerics.linalg import dot
from .._numerics.pairwise import squared_distances
from .._numerics.pointwise import tiled
from .._numerics.scaling import rescale


class InverseDistanceSurrogate(AbstractSurrogate):
    origin: Float[Array, " d"]
    inverse_lengths: Float[Array, " d"]
    centres: Float[Array, "n d"]
    values: Float[Array, "n 1+k"]
    """1 and then `y`, or zeros for an absent sample."""
    absence: Float[Array, " n"]
    """Added to squared distances, so that an absent sample is never the nearest."""
    p: float = eqx.field(static=True)

    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        return _tiled_mean(self, rescale(point, self.origin, self.inverse_lengths))

    def hyperparameters(self) -> dict[str, Any]:
        return {"scale_factor": 1 / self.inverse_lengths}


def _mean(model: InverseDistanceSurrogate, point: Float[Array, " d"]) -> Float[Array, " k"]:
    squares = squared_distances(point[:, None], model.centres.T, jnp.ones_like(point))[0]
    squares += model.absence
    # Relative to the nearest sample's, the weights neither overflow nor divide by 0 at a sample.
    ratios = jnp.where(squares == 0, 1, smallest(squares) / nonzero(squares))
    sums = dot(power(ratios, model.p / 2), model.values)
    return sums[1:] / sums[0]


_tiled_mean = tiled(_mean, lambda model: len(model.centres))


class InverseDistanceStructure(AbstractStructure[InverseDistanceSurrogate]):
    """The mean of the samples with weights `r^-p`, where `r = norm((x - x_j) / scale_factor)`.

    Args:
        p: A positive exponent. Above 1 the model is flat at each sample; otherwise it has a cusp.
        scale_factor: A length, or one an input. By default each input's range.

    >>> import jaxsurr as js
    >>> print(f"{js.fit(js.InverseDistanceStructure(), [0, 4], [0, 8])(1.0):.3f}")
    2.000
    """

    p: float = eqx.field(default=1.0, static=True, converter=static_numbers)
    scale_factor: Float[Array, " #d"] | None = eqx.field(default=None, converter=optional_numbers)

    def validate(self) -> None:
        if not isinstance(self.p, float):
            raise ValueError(f"`p` must be one positive number, but is {self.p}.")
        require_positive("p", self.p)
        require_positive("scale_factor", self.scale_factor)

    def exactness(self) -> Exactness:
        return Exactness(interpolates=True)

    def fit(self, samples: Samples, key: PRNGKeyArray) -> InverseDistanceSurrogate:
        merged, inverse_lengths = samples.merged(), samples.inverse_ranges
        if self.scale_factor is not None:
            inverse_lengths = 1 / per_column(
                "scale_factor", self.scale_factor, len(inverse_lengths)
            )
        centres = rescale(merged.x, merged.lower, inverse_lengths)
        present = merged.present.astype(inverse_lengths.dtype)
        values = present[:, None] * jnp.pad(merged.y, ((0, 0), (1, 0)), constant_values=1)
        absence = (1 - present) * jnp.finfo(inverse_lengths.dtype).max ** 0.5
        return InverseDistanceSurrogate(
            merged.lower, inverse_lengths, centres, values, absence, self.p
        )
