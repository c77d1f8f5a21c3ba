"""Gradient-enhanced Kriging, which Surrogates.jl has and this library refuses."""

from typing import NoReturn


def GEKStructure(*args: object, **kwargs: object) -> NoReturn:
    """Always raises, with the reason."""
    raise NotImplementedError(
        "GEKStructure is not supported: gradient-enhanced Kriging needs gradient observations, "
        "and this model takes values only. Use KrigingStructure."
    )
