"""Variable-fidelity surrogate models on JAX."""

from . import _precision  # noqa: F401
from ._api.failure import check
from ._api.fitting import fit, reserve, update
from ._api.model import SingleFidelitySurrogate, VariableFidelitySurrogate
from ._api.querying import draw, predict, predict_std
from ._api.validation import CrossValidation, cross_validate
from ._base import AbstractStructure, AbstractSurrogate
from ._data.samples import Samples
from ._fidelity.additive import VariableFidelityStructure
from ._models.boosted_trees import XGBoostStructure
from ._models.gek import GEKStructure
from ._models.inverse_distance import InverseDistanceStructure
from ._models.kriging.structure import KrigingStructure
from ._models.lobachevsky import LobachevskyStructure
from ._models.neural import NeuralStructure
from ._models.radial_basis import RadialBasisStructure
from ._models.regression import LinearStructure, SecondOrderPolynomialStructure
from ._models.wendland import WendlandStructure

__all__ = [
    "AbstractStructure",
    "AbstractSurrogate",
    "CrossValidation",
    "GEKStructure",
    "InverseDistanceStructure",
    "KrigingStructure",
    "LinearStructure",
    "LobachevskyStructure",
    "NeuralStructure",
    "RadialBasisStructure",
    "Samples",
    "SecondOrderPolynomialStructure",
    "SingleFidelitySurrogate",
    "VariableFidelityStructure",
    "VariableFidelitySurrogate",
    "WendlandStructure",
    "XGBoostStructure",
    "check",
    "cross_validate",
    "draw",
    "fit",
    "predict",
    "predict_std",
    "reserve",
    "update",
]
