"""The stated limits on size. Each is checked on shapes, before anything large is allocated."""

MAX_INPUTS = 1_000
MAX_SAMPLES = 10_000_000
MAX_VALUES = 2**29
"""Numbers in one level's samples, or in one array of a model: 4 GiB in float64."""
MAX_DENSE_SAMPLES = 20_000
MAX_ITERATIVE_SAMPLES = 500_000
MAX_POLYNOMIAL_TERMS = 5_500


USE_LOCAL = "Use LocalStructure, which takes millions of samples."


class TooLarge(ValueError):
    """A size is past one of the limits."""


def require_at_most(limit: int, size: int, what: str, remedy: str = "") -> None:
    if size > limit:
        raise TooLarge(f"Too many {what}: {size:,}, and the limit is {limit:,}. {remedy}".strip())


def require_dense(samples: int, matrices: int = 1, remedy: str = USE_LOCAL) -> None:
    """Refuses a fit that would hold `matrices` sample-by-sample matrices too large for memory."""
    require_at_most(MAX_DENSE_SAMPLES, samples, "samples for a dense fit", remedy)
    require_at_most(MAX_VALUES, matrices * samples**2, "matrix entries over all outputs", remedy)


def require_table(samples: int, inputs: int, outputs: int) -> None:
    require_at_most(MAX_INPUTS, inputs, "inputs")
    require_at_most(MAX_SAMPLES, samples, "samples")
    require_at_most(MAX_VALUES, samples * (inputs + outputs), "values in x and y")
