"""What models made of levels implement. Levels are listed cheapest first, and numbered from 0."""

import abc
from typing import Any

from jaxtyping import Array, Float, PRNGKeyArray

from .._base import AbstractStructure, AbstractSurrogate, Fitted
from .._data.samples import Samples
from .._data.settings import require_integer
from .._data.shared_design import on_shared_design

Levels = tuple[Samples, ...]


class AbstractMultiFidelitySurrogate(AbstractSurrogate):
    """It evaluates the highest level."""

    @property
    @abc.abstractmethod
    def cheaper(self) -> AbstractSurrogate:
        """The surrogate of the levels below."""

    @abc.abstractmethod
    def cross_covariance(
        self, a: Float[Array, "m d"], b: Float[Array, "l d"], fidelity: int
    ) -> Float[Array, "k m l"]:
        """The posterior covariance of the highest level at `a` with a cheaper one at `b`."""


class AbstractMultiFidelityStructure(AbstractStructure[Fitted]):
    """`fit`, `refit` and `leave_one_out` take a tuple of levels. The rest speak of the highest."""

    takes_levels = True

    @abc.abstractmethod
    def refit(self, previous: Fitted | None, levels: Levels, key: PRNGKeyArray) -> Fitted:
        """With no `previous` surrogate, it tunes the hyperparameters too."""

    def fit(self, levels: Levels, key: PRNGKeyArray) -> Fitted:
        return self.refit(None, levels, key)

    @abc.abstractmethod
    def split(self, rows: int) -> list[int]:
        """How many of the rows of one table go to each level."""

    @abc.abstractmethod
    def for_levels(self, sizes: list[int]) -> "AbstractMultiFidelityStructure":
        """The structure that fits levels of these sizes."""

    @abc.abstractmethod
    def cheaper(self, levels: int) -> AbstractStructure:
        """The structure of all but the highest of that many levels."""

    @abc.abstractmethod
    def alone(self) -> AbstractStructure:
        """What a user with no cheap data would fit instead."""

    @property
    def default_fidelity(self) -> int | None:
        """The level that `update` adds to when it is not told; None if it must be."""
        return None


# The functions below serve structures and surrogates of one level as well.


def samples_for(structure: AbstractStructure, levels: Levels) -> Any:
    return levels if structure.takes_levels else levels[0]


def fit_levels(
    structure: AbstractStructure[Fitted], previous: Fitted | None, levels: Levels, key: PRNGKeyArray
) -> Fitted:
    def fit(samples: Any) -> Fitted:
        fitted = (
            structure.fit(samples, key)
            if previous is None
            else structure.refit(previous, samples, key)
        )
        if not isinstance(fitted, AbstractSurrogate):
            raise TypeError(f"{type(structure).__name__}.fit must return an AbstractSurrogate.")
        return fitted

    if structure.takes_levels:
        return fit(levels)
    tunes = structure.tunes and previous is None
    return on_shared_design(fit, levels[0], can_share=structure.exactness().smooth and not tunes)


def split_rows(structure: AbstractStructure, rows: int) -> list[int]:
    return (
        structure.split(rows) if isinstance(structure, AbstractMultiFidelityStructure) else [rows]
    )


def for_levels(structure: AbstractStructure, sizes: list[int]) -> AbstractStructure:
    if isinstance(structure, AbstractMultiFidelityStructure):
        return structure.for_levels(sizes)
    if len(sizes) > 1:
        raise ValueError(
            f"{type(structure).__name__} has a single level, so it takes no `low=`. "
            "Use VariableFidelityStructure or CoKrigingStructure."
        )
    return structure


def structures_by_level(structure: AbstractStructure, levels: int) -> list[AbstractStructure]:
    """For each fidelity, the structure of the levels up to it."""
    if not isinstance(structure, AbstractMultiFidelityStructure):
        return [structure]
    return [*structures_by_level(structure.cheaper(levels), levels - 1), structure]


def surrogates_by_level(surrogate: AbstractSurrogate) -> list[AbstractSurrogate]:
    if not isinstance(surrogate, AbstractMultiFidelitySurrogate):
        return [surrogate]
    return [*surrogates_by_level(surrogate.cheaper), surrogate]


def covariance_with(
    surrogate: AbstractSurrogate, a: Float[Array, "m d"], b: Float[Array, "l d"], fidelity: int
) -> Float[Array, "k m l"]:
    """Of the highest level at `a` with any level at `b`."""
    is_cheaper = fidelity < len(surrogates_by_level(surrogate)) - 1
    if isinstance(surrogate, AbstractMultiFidelitySurrogate) and is_cheaper:
        return surrogate.cross_covariance(a, b, fidelity)
    return surrogate.covariance(a, b)


def require_split(num_high_fidel: int | None) -> None:
    if num_high_fidel is not None:
        require_integer("num_high_fidel", num_high_fidel, 1)


def high_rows(num_high_fidel: int, rows: int) -> int:
    if not 0 < num_high_fidel < rows:
        raise ValueError(
            f"`num_high_fidel` is {num_high_fidel} of {rows} rows, but must leave at least one "
            "sample at each level."
        )
    return int(num_high_fidel)


def require_consistent(num_high_fidel: int | None, sizes: list[int]) -> None:
    if len(sizes) < 2:
        raise ValueError(
            "The structure has more levels than the data. List each cheaper level, cheapest "
            "first: low=[(x_low, y_low), (x_mid, y_mid)]."
        )
    if num_high_fidel not in (None, sizes[-1]):
        raise ValueError(
            f"`num_high_fidel` is {num_high_fidel}, but with `low=` that level has {sizes[-1]} "
            "rows. Leave `num_high_fidel` out."
        )
