"""Choosing points: designs, a model's minimum, the next run, and the whole loop."""

from .designs import sample
from .history import History
from .loop import Optimization, optimize
from .minimise import Front, Minimum, find_minimum
from .suggest import Suggestion, suggest

__all__ = [
    "Front",
    "History",
    "Minimum",
    "Optimization",
    "Suggestion",
    "find_minimum",
    "optimize",
    "sample",
    "suggest",
]
