"""The worth of a run to a model's accuracy: the variance it removes, averaged over the domain."""

import jax
import numpy as np
from jaxtyping import Array, Float

from .._api.model import AbstractModel
from .criteria import spread
from .designs import sobol
from .domain import Domain
from .runs import Failures, responses, usable_runs

_CANDIDATES = 256
_TARGETS = 256


def rate_for_accuracy(
    model: AbstractModel, failures: Failures, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "m d"], Float[np.ndarray, "levels m"]]:
    """Candidates in the unit cube, and the log worth of each at each depth."""
    candidates, targets = (sobol(n, model.layout.inputs, rng) for n in (_CANDIDATES, _TARGETS))
    spreads = np.asarray(_output_spreads(model, targets))

    def log_worth(depth: int) -> Float[np.ndarray, " m"]:
        removed = np.square(np.asarray(responses(model, depth, candidates, targets)) / spreads)
        worth = np.log(removed.mean(axis=(1, 2)) + np.finfo(removed.dtype).tiny)
        return worth + np.asarray(usable_runs(model, failures, depth, candidates))

    return candidates, np.array([log_worth(depth) for depth in range(model.num_levels)])


@jax.jit
def _output_spreads(model: AbstractModel, targets: Float[Array, "m d"]) -> Float[Array, " k"]:
    return spread(model.state.surrogate.evaluate_batch(Domain.of(model).from_unit(targets)))
