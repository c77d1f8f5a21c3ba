"""How the fit of a level ended. Compiled code cannot raise, so it leaves one of these codes."""

import enum
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._data.checks import FLOAT32_ADVICE
from .._numerics.repeats import REPEAT_GAP

USE_LOGARITHM = "If an input spans many decades, fit on its logarithm."


class Result(enum.IntEnum):
    """Files hold these numbers, so they never change."""

    SUCCESS = 0
    OVERFLOW = 1
    BAD_DATA = 2
    FLOAT32 = 3
    OUTGROWN = 4
    UNRESOLVED = 5
    SWINGING = 6
    BELOW = 7
    NOT_FINITE = 8
    UNRECORDED = 9


MESSAGES = {
    Result.OVERFLOW: "The {level}samples overflowed their storage: {count} rows in room for "
    "{capacity}. Ask `reserve` for more.",
    Result.BAD_DATA: "The {level}samples or bounds are not valid.",
    Result.FLOAT32: "An input varies by too little beside its size. " + FLOAT32_ADVICE,
    Result.OUTGROWN: "An input that was constant now varies, so it needs a scale: use retune=True.",
    Result.UNRESOLVED: "The {level}samples in {rows} differ, but are too close to tell apart: "
    f"within {REPEAT_GAP} of each input's range. {USE_LOGARITHM}",
    Result.SWINGING: "The {level}fit cannot reproduce the samples without swinging far from them: "
    "in {rows} they differ too much from close ones. If that is noise, smooth it with "
    "RadialBasisStructure(regularization=...) or KrigingStructure(noise='fit'). If it is a jump, "
    "use the linear radial basis.",
    Result.BELOW: "A cheaper level of the model that this one came from failed to fit.",
    Result.NOT_FINITE: "The {level}fit failed. {advice}",
    Result.UNRECORDED: "The fit failed, and the file that it was loaded from does not say why.",
}


def first_failure(failures: dict[Result, Bool[Array, ""] | bool]) -> Float[Array, ""]:
    """The least code that applies, as a float like every leaf. Earlier ones cause later ones."""

    def prefer(later: Array, code: Result) -> Array:
        return jnp.where(failures[code], float(code), later)

    return functools.reduce(prefer, sorted(failures, reverse=True), jnp.zeros(()))


def all_finite(tree: object) -> Bool[Array, ""]:
    leaves = map(jnp.ravel, jax.tree.leaves(tree))
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *leaves])).all()
