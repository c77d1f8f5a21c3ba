"""The value of a run to a search for the minimum.

A high-fidelity run is valued at its expected improvement (Jones et al., 1998), in the logarithmic
form of Ament et al. (2023), times the probability that it is feasible. A cheaper run cannot improve
on the best value itself. As in the knowledge gradient (Frazier et al., 2009), it is valued at what
it adds, on average, to the next high-fidelity run, by changing where that is made:

    E_y [ max_x improvement(x | y) - improvement(x* | y) ],

with `x*` the point that would be chosen without it. Both are in the objective's units, so they
compare per unit of cost, and a level that says nothing about the top one has no value.
"""

from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, logsumexp, ndtr
from jax.scipy.stats import norm
from jaxtyping import Array, Float

from .._numerics.elementary import epsilon

_OUTCOMES = 16
_RUNS_INFORMED = 5
"""How many high-fidelity runs are taken to be still to come."""


class Moments(NamedTuple):
    """The predictive moments of the objective and then the constraints, linearised at one point."""

    mean: Float[Array, " c"]
    variance: Float[Array, " c"]
    slopes: Float[Array, "c k"]
    log_usable: Float[Array, ""]


def log_improvement(
    moments: Moments, best: Float[Array, ""], spreads: Float[Array, " c"]
) -> Float[Array, ""]:
    """The log expected improvement of a feasible run. `spreads` holds each criterion's spread.

    While no run is feasible `best` is infinite, and the chance of feasibility alone counts.
    """
    deviation = jnp.sqrt(jnp.maximum(moments.variance / spreads**2, 0) + epsilon(spreads) ** 1.5)
    known = jnp.isfinite(best)
    limits = jnp.zeros_like(spreads).at[0].set(jnp.where(known, best, 0))
    margins = (limits - moments.mean) / spreads / deviation
    improvement = jnp.where(known, jnp.log(deviation[0]) + _log_positive_part(margins[0]), 0)
    value = improvement + log_ndtr(margins[1:]).sum() + moments.log_usable
    return jnp.where(jnp.isnan(value), -jnp.inf, value)


def log_information_value(
    moments: Moments,
    best: Float[Array, ""],
    spreads: Float[Array, " c"],
    response: Float[Array, "m k"],
) -> Float[Array, ""]:
    """The log value of a cheap run to the next high-fidelity one, made at one of `m` points.

    `response` is how far their outputs move if those of the cheap run come out one standard
    deviation above its prediction.
    """
    values = jax.vmap(lambda each: log_improvement(each, best, spreads))
    chosen = jnp.argmax(values(moments))
    shifts = moments.slopes * response[:, None]
    informed = moments._replace(variance=moments.variance - jnp.sum(shifts**2, axis=2))

    def log_gain(outcome: Float[Array, " k"]) -> Float[Array, ""]:
        mean = moments.mean + jnp.sum(shifts * outcome[None, None], axis=2)
        after = values(informed._replace(mean=mean))
        return after.max() + jnp.log(-jnp.expm1(after[chosen] - after.max()))

    outcomes = jnp.asarray(_outcomes(response.shape[1]))
    return logsumexp(jax.vmap(log_gain)(outcomes)) - np.log(_OUTCOMES)


def log_values(
    improvement: Float[Array, " m"], informations: list[Float[Array, " m"]]
) -> Float[Array, "levels m"]:
    """From the logs of the two values above to that of each run's whole value, by fidelity.

    What a run teaches also serves the high-fidelity runs after the next. One at the top level is
    taken to teach them as much as the best cheap one.
    """
    cheap = jnp.array(informations).reshape(-1, len(improvement))
    cheap = jnp.where(jnp.isnan(cheap), -jnp.inf, cheap)
    later = cheap.max(initial=-jnp.inf) + np.log(_RUNS_INFORMED - 1)
    top = jnp.where(improvement > -jnp.inf, jnp.logaddexp(improvement, later), improvement)
    return jnp.vstack([cheap + np.log(_RUNS_INFORMED), top])


def _outcomes(outputs: int) -> Float[np.ndarray, "outcomes k"]:
    """Evenly spaced quantiles of the standard normal, shuffled for each output."""
    quantiles = np.array([NormalDist().inv_cdf((i + 0.5) / _OUTCOMES) for i in range(_OUTCOMES)])
    columns = np.tile(quantiles[:, None] / quantiles.std(), outputs)
    return np.random.default_rng(0).permuted(columns, axis=0)


def _log_positive_part(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """log E[max(z + N(0, 1), 0)], with a useful slope far into the left tail."""
    near, far = jnp.maximum(z, -5), jnp.minimum(z, -5)
    exact = jnp.log(norm.pdf(near) + near * ndtr(near))
    # The exact form cancels and then underflows; this is its continued fraction.
    tail = norm.logpdf(far) - jnp.log(far**2 + 3 - 6 / (far**2 + 7))
    return jnp.where(z > -5, exact, tail)
