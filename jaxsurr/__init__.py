"""Variable-fidelity surrogate models on JAX."""

from . import _precision  # noqa: F401
from ._analysis.cross_validation import CrossValidation, cross_validate
from ._api.checking import check
from ._api.fitting import fit, reserve, update
from ._api.model import SingleFidelitySurrogate, VariableFidelitySurrogate
from ._api.querying import draw, predict, predict_std
from ._base import AbstractStructure, AbstractSurrogate
from ._data.crowding import Exactness
from ._data.samples import Samples
from ._data.space import Space
from ._fidelity.additive import VariableFidelityStructure
from ._fidelity.cokriging.structure import CoKrigingStructure
from ._models.boosted_trees import XGBoostStructure
from ._models.gek import GEKStructure
from ._models.inverse_distance import InverseDistanceStructure
from ._models.kriging.structure import KrigingStructure
from ._models.lobachevsky import LobachevskyStructure
from ._models.local.structure import LocalStructure
from ._models.neural import NeuralStructure
from ._models.radial_basis import RadialBasisStructure
from ._models.regression import LinearStructure, SecondOrderPolynomialStructure
from ._models.wendland import WendlandStructure
from ._plot import plot
from ._search import (
    Front,
    History,
    Minimum,
    Optimization,
    Suggestion,
    find_minimum,
    optimize,
    sample,
    suggest,
)
from ._store.archive import load, save

__all__ = [
    "AbstractStructure",
    "AbstractSurrogate",
    "CoKrigingStructure",
    "CrossValidation",
    "Exactness",
    "Front",
    "GEKStructure",
    "History",
    "InverseDistanceStructure",
    "KrigingStructure",
    "LinearStructure",
    "LobachevskyStructure",
    "LocalStructure",
    "Minimum",
    "NeuralStructure",
    "Optimization",
    "RadialBasisStructure",
    "Samples",
    "SecondOrderPolynomialStructure",
    "SingleFidelitySurrogate",
    "Space",
    "Suggestion",
    "VariableFidelityStructure",
    "VariableFidelitySurrogate",
    "WendlandStructure",
    "XGBoostStructure",
    "check",
    "cross_validate",
    "draw",
    "find_minimum",
    "fit",
    "load",
    "optimize",
    "plot",
    "predict",
    "predict_std",
    "reserve",
    "sample",
    "save",
    "suggest",
    "update",
]
