"""The value of a run to a search for the minimum. This is host code.

A high-fidelity run is valued at the hypervolume that it is expected to add to the front (Emmerich
et al., 2006), times the probability that it is feasible. For one objective that is the expected
improvement (Jones et al., 1998), and it is taken in logarithms (Ament et al., 2023).

A cheaper run cannot add to the front. It is valued at the part of that which is owed to doubt,
times its correlation with the high-fidelity run at its point (after Huang et al., 2006). So a level
that says nothing about the top one, or is known, has no value.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from .pareto import Values, best_rows, improving_boxes, spreads_of, violations
from .problem import Moments

_LEAST_DEVIATION = 1e-9
"""In spreads."""
_BEYOND_FRONT = 0.2
"""The hypervolume is measured up to this share of the front's extent beyond its worst values."""


class Improvement(NamedTuple):
    """The values that would improve on what is known, as boxes, in units of `spreads`."""

    lower: Values
    upper: Values
    spreads: Float[np.ndarray, " c"]

    @classmethod
    def on(cls, known: Values, predicted: Values, objectives: int) -> Self:
        """From the criteria at the high-fidelity runs in the space, and at points all over it."""
        spreads = spreads_of(np.vstack([known, predicted]))
        known, everywhere = known / spreads, np.vstack([known, predicted]) / spreads
        front = known[violations(known, objectives) == 0, :objectives]
        everywhere = np.nan_to_num(everywhere[np.isfinite(everywhere).all(1)])
        reference = everywhere[:, :objectives].max(0, initial=-1e9)
        rows, is_feasible = best_rows(everywhere, objectives, 1)
        if objectives > 1 and is_feasible and len(front):
            likely = everywhere[rows, :objectives]
            reference = likely.max(0) + _BEYOND_FRONT * np.maximum(np.ptp(likely, axis=0), 0.1)
        return cls(*improving_boxes(front, reference), spreads)

    def log_value(
        self, means: Iterable[Any], variances: Iterable[Any], temper: Any = 1.0
    ) -> np.ndarray:
        """For one array a criterion. They broadcast, and are taken to be independent.

        `temper` is a factor on the objectives' deviations.
        """
        from scipy.special import log_ndtr  # slow to import

        total, volumes = np.zeros(()), np.ones(())
        for index, (mean, variance) in enumerate(zip(means, variances, strict=True)):
            mean, spread = mean / self.spreads[index], self.spreads[index]
            deviation = np.sqrt(np.maximum(variance / spread**2, _LEAST_DEVIATION**2))
            if index >= self.lower.shape[1]:
                total = total + log_ndtr(-mean / deviation)
                continue
            deviation = temper * deviation
            ends = np.stack([self.lower[:, index], self.upper[:, index]])
            edges, places = np.unique(np.append(ends, -np.inf), return_inverse=True)
            logs = _log_positive_part((edges[1:] - mean[..., None]) / deviation[..., None])
            total = total + np.log(deviation) + logs[..., -1]
            if len(self.lower) > 1:
                gains = np.concatenate([0 * logs[..., :1], np.exp(logs - logs[..., -1:])], -1)
                start, stop = places[:-1].reshape(2, -1)
                volumes = volumes * (gains[..., stop] - gains[..., start])
        total = total + np.log(np.maximum(np.atleast_1d(volumes).sum(-1), 1e-300))
        return np.where(np.isnan(total), -np.inf, total)

    def correlation(
        self, moments: Moments, responses: Float[np.ndarray, "m k"]
    ) -> Float[np.ndarray, " m"]:
        """Between a cheap run at each point and the value of a high-fidelity one there.

        `responses` is how far the outputs move if the run comes out one deviation above its
        prediction. Each criterion counts by how much its doubt sways the value.
        """
        mean, variance, slopes = moments
        removed = np.einsum("mck,mk->mc", slopes**2, responses**2) / (variance + 1e-300)
        steps = np.eye(mean.shape[1])[:, :, None] * np.sqrt(variance.T)[:, None]
        lower, higher = (self.log_value(mean.T[:, None] + s, variance.T) for s in (-steps, steps))
        sways = np.square(np.nan_to_num(-np.expm1(higher - lower))).T + 1e-300
        return np.sqrt((sways * removed.clip(0, 1)).sum(1) / sways.sum(1))


def _log_positive_part(z: np.ndarray) -> np.ndarray:
    """log E[max(z + N(0, 1), 0)], without underflow in the left tail."""
    from scipy.special import erfcx

    far = np.abs(z)
    # The plain form cancels for a large argument, where this is its limit.
    ratio = np.where(
        far < 1e4, 1 - far * (np.pi / 2) ** 0.5 * erfcx(far / 2**0.5), 1 / (1 + far**2)
    )
    left = np.log(ratio / (2 * np.pi) ** 0.5) - far**2 / 2
    return np.where(z > 0, np.log(far + np.exp(left)), left)
