"""Structures as JSON: class names and constructor arguments, with arrays reduced to shapes."""

import math
from typing import Any

import jax
import numpy as np

from .._base import AbstractStructure, require_structure
from .._fidelity.additive import VariableFidelityStructure
from .._fidelity.cokriging.structure import CoKrigingStructure, WarpedKrigingStructure
from .._fidelity.levels import for_levels
from .._limits import MAX_SAMPLES, require_at_most
from .._models.boosted_trees import XGBoostStructure
from .._models.inverse_distance import InverseDistanceStructure
from .._models.kriging.structure import KrigingStructure
from .._models.lobachevsky import LobachevskyStructure
from .._models.local.structure import LocalStructure
from .._models.neural import NeuralStructure
from .._models.radial_basis import RadialBasisStructure
from .._models.regression import LinearStructure, SecondOrderPolynomialStructure
from .._models.wendland import WendlandStructure

_BUILT_IN: dict[str, type[AbstractStructure]] = {
    kind.__name__: kind
    for kind in (
        CoKrigingStructure,
        InverseDistanceStructure,
        KrigingStructure,
        LinearStructure,
        LobachevskyStructure,
        LocalStructure,
        NeuralStructure,
        RadialBasisStructure,
        SecondOrderPolynomialStructure,
        VariableFidelityStructure,
        WarpedKrigingStructure,
        WendlandStructure,
        XGBoostStructure,
    )
}


class MissingCode(ValueError):
    """The model needs a part that is the user's own code, which a file never holds."""


def is_built_in(structure: AbstractStructure) -> bool:
    return _BUILT_IN.get(type(structure).__name__) is type(structure)


def describe(value: Any) -> Any:
    """A structure whose leaves are `jax.ShapeDtypeStruct`s, or one of its arguments, as JSON."""
    if isinstance(value, AbstractStructure):
        name = type(value).__name__
        if not is_built_in(value):
            return {"own": name}
        arguments = {key: describe(argument) for key, argument in value.arguments().items()}
        return {"class": name, "arguments": arguments}
    if isinstance(value, jax.ShapeDtypeStruct):
        return {"shape": list(value.shape)}
    if type(value) in (tuple, list):
        return [describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    return {"own": "network, loss or optimiser"}


def rebuild(description: Any) -> Any:
    """The inverse of `describe`, with ones in place of the arrays."""
    if isinstance(description, list):
        return tuple(map(rebuild, description))
    if not isinstance(description, dict):
        return description
    if "own" in description:
        raise MissingCode(
            f"The model uses your own {description['own']}, and a file holds no code. "
            "Give the structure that it was fitted with: load(path, structure=...)."
        )
    if "shape" in description:
        require_at_most(MAX_SAMPLES, math.prod(description["shape"]), "numbers in a setting")
        return np.ones(description["shape"])
    arguments = {key: rebuild(argument) for key, argument in description["arguments"].items()}
    return _BUILT_IN[description["class"]](**arguments)


def as_fitted(structure: AbstractStructure, sizes: list[int]) -> AbstractStructure:
    """The user's structure as a model holds it, whatever updates have done to its split."""

    def without_split(part: Any) -> Any:
        if not isinstance(part, AbstractStructure) or "num_high_fidel" not in part.arguments():
            return part
        arguments = {key: without_split(value) for key, value in part.arguments().items()}
        del arguments["num_high_fidel"]
        return type(part)(**arguments)

    require_structure(structure, "`structure`")
    return for_levels(without_split(structure), sizes)
