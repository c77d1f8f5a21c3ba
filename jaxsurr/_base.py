"""What every model implements: a structure that fits, and a surrogate that evaluates."""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ._data.arrays import is_traced
from ._data.crowding import Exactness
from ._data.samples import Samples
from ._numerics.tiles import LARGE_TILE, in_tiles


class AbstractSurrogate(eqx.Module):
    """A fitted function. Only `evaluate` is required.

    Its arrays must be floating-point, and one that is not finite marks the fit as failed.
    """

    @abc.abstractmethod
    def evaluate(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        """The outputs at one point."""

    def evaluate_batch(self, points: Float[Array, "m d"]) -> Float[Array, "m k"]:
        return in_tiles(jax.vmap(self.evaluate), points, self.tile_size)

    @property
    def tile_size(self) -> int:
        """How many points of a large batch it should see at once."""
        return LARGE_TILE

    def hyperparameters(self) -> dict[str, Any]:
        """What the fit chose, by name and in the user's units, for printing."""
        return {}

    @property
    def has_error_bars(self) -> bool:
        """Whether `variance` is implemented."""
        return False

    def implements(self, *methods: str) -> bool:
        """Whether it has all of these optional methods."""
        return all(getattr(type(self), m) is not getattr(AbstractSurrogate, m) for m in methods)

    def variance(self, point: Float[Array, " d"]) -> Float[Array, " k"]:
        """The posterior variance of the function, without observation noise."""
        raise NotImplementedError

    def moments(
        self, points: Float[Array, "m d"]
    ) -> tuple[Float[Array, "m k"], Float[Array, "m k"]]:
        """The means and variances at a few points, for a surrogate that can share their work."""
        return self.evaluate_batch(points), jax.vmap(self.variance)(points)

    def covariance(self, a: Float[Array, "m d"], b: Float[Array, "l d"]) -> Float[Array, "k m l"]:
        """The posterior covariance between the points `a` and `b`."""
        raise NotImplementedError

    def noise_variance(self) -> Float[Array, " k"]:
        """Of one observation at this level."""
        raise NotImplementedError

    def influences(self, points: Float[Array, "m d"]) -> Float[Array, "k m n"]:
        """The prediction's derivative with respect to each sample's `y`, hyperparameters fixed.

        A correction needs it for its variable-fidelity model to have error bars.
        """
        raise NotImplementedError

    def prepared(self, queries: int) -> Self:
        """The same function, in the form that gives that many variances soonest."""
        return self

    def compact(self) -> Self:
        """With `None` for each large array that only error bars need. `restored` rebuilds them."""
        return self

    def restored(self) -> Self:
        return self


Fitted = TypeVar("Fitted", bound=AbstractSurrogate)
HeldOut = tuple[Float[Array, "n k"], Float[Array, "n k"] | None]


class AbstractStructure(eqx.Module, Generic[Fitted]):
    """A kind of model and its settings. Only `fit` is required."""

    takes_levels: ClassVar[bool] = False
    compiles_slowly: ClassVar[bool] = False
    """Whether a small fit is so many small steps that optimising them fully never pays."""

    @abc.abstractmethod
    def fit(self, samples: Samples, key: PRNGKeyArray) -> Fitted:
        """A pure function that can be traced. Rows of weight 0 must have no effect."""

    def refit(self, previous: Fitted, samples: Samples, key: PRNGKeyArray) -> Fitted:
        """`fit`, keeping the hyperparameters of the surrogate `previous`."""
        return self.fit(samples, key)

    def leave_one_out(self, fitted: Fitted, samples: Samples) -> HeldOut | None:
        """Each row's residual, with its variance, when it and its repeats are left out.

        `None`, or NaN for one row, means that there is no closed form and `refit` must be used.
        """
        return None

    @property
    def tunes(self) -> bool:
        """Whether `fit` chooses hyperparameters by `y`, which `refit` then keeps."""
        return False

    def exactness(self) -> Exactness:
        """How it follows its samples, from which `fit` decides what crowded ones need."""
        return Exactness()

    def validate(self) -> None:
        """Raises for a setting that is wrong. Traced settings pass."""

    def require_extras(self) -> None:
        """Raises if fitting needs a package that is missing."""

    def failure_advice(self) -> str:
        return "Its parameters are not finite."

    def arguments(self) -> dict[str, Any]:
        """The keywords that construct this structure again."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __check_init__(self) -> None:
        self.validate()

    def __repr__(self) -> str:
        settings = (
            f"{name}={show(value)}" for name, value in self.arguments().items() if value is not None
        )
        return f"{type(self).__name__}({', '.join(settings)})"


def require_structure(structure: object, name: str) -> None:
    if isinstance(structure, type) and issubclass(structure, AbstractStructure):
        raise TypeError(f"{name} is a class. Give an instance: {structure.__name__}().")
    if not isinstance(structure, AbstractStructure):
        raise TypeError(
            f"{name} must be a structure, such as RadialBasisStructure(), "
            f"not a {type(structure).__name__}."
        )


def nested_structures(structure: AbstractStructure) -> Iterator[AbstractStructure]:
    """`structure` and all those inside it."""
    yield structure
    for value in structure.arguments().values():
        if isinstance(value, AbstractStructure):
            yield from nested_structures(value)


def show(value: Any) -> str:
    """A setting or a hyperparameter on one short line."""
    if is_traced(value):
        return "<traced>"
    if eqx.is_array(value) and jnp.issubdtype(value.dtype, jnp.floating):
        formatter: Any = {"float_kind": "{:.4g}".format}
        text = np.array2string(np.asarray(value), separator=", ", formatter=formatter, threshold=30)
        return " ".join(text.split())
    plain = isinstance(value, AbstractStructure | str | int | float | tuple | list)
    return repr(value) if plain else getattr(value, "__name__", type(value).__name__)
