"""Samples that lie close together, and what an interpolant must do about them.

Two runs of one point, with the inputs rounded differently, differ by the solver's noise over a tiny
gap. A smooth interpolant carries that slope far. Crowded samples of a smooth function look alike
but for their slope, which is no steeper than those to the samples further off.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._numerics.elementary import nonzero
from .._numerics.kernels import longest_offset, pairwise_offsets, squared_norm
from .._numerics.local_slope import expected_slope
from .._numerics.neighbours import indices, kd_tree, on_host
from .._numerics.repeats import MAX_FOR_ALL_PAIRS, REPEAT_GAP, average_repeats, has_repeats
from .._numerics.scaling import inverse_ranges
from .._numerics.skipping import only_if
from .._numerics.tiles import divide_up, in_tiles_of_width
from .arrays import Numbers
from .samples import Samples

_NEAR = 0.02
"""Samples are near within this share of the spacing that as many would have on a grid."""
_CLOSE = 0.1
"""The same, for counting how many have noise beside them."""
_CREDIBLE = 1.5
"""Times the steepest slope to a sample that is not near."""
_INHERITED = 0.8
"""Residuals also hold the cheap model's error of slope: up to this share of the output's own."""
_FEW = 8.0
"""Slopes to few or distant samples underestimate the gradient. This many, or a spacing of half
the range, double the allowance."""
_SURPRISE = 4.0
"""A gentler slope is not credible if it is this many deviations from the one expected."""
_LEAST_SURPRISE = 0.15, 0.4
"""Nor is that held against it below these shares of the steepest fitted value and output."""
_MOST_NOISE = 0.05
"""Of an output's range. Near samples that differ by more may straddle a real feature."""
_CROWD = 5
"""So many close samples may resolve a narrow feature."""
_ROUGH = 0.45
"""In noise, a sample differs as much from its nearest as from the rest of its crowd; in a resolved
feature, by less than this share in the mean square (von Neumann's ratio)."""
_WILD = 5.0
"""A slope times the next gap, over the output's range, at which a spline swings by that range."""
_NEIGHBOURS = 16


class Exactness(NamedTuple):
    """How a structure follows the samples of its highest level."""

    interpolates: Bool[Array, ""] | bool = False
    smooth: bool = False
    """Whether it carries a slope past the samples, so that near-repeats must be averaged."""
    overshoots: bool = False
    """Whether it also has no length scale to shorten, so that noise makes it swing."""


class Faults(NamedTuple):
    """The rows for which an interpolant is refused."""

    unresolved: Bool[Array, " n"]
    """Merged with a sample that differs, in an input whose samples span many decades."""
    swinging: Bool[Array, " n"]
    """With a slope to a close sample that would throw the model far off."""


class _Survey(NamedTuple):
    """What each row's neighbours say."""

    first: Int[Array, " n"]
    """The first row that it repeats, which may be itself."""
    noisy: Bool[Array, " n"]
    """Whether the slope to a close sample, which is not a repeat, is not credible."""
    wild: Bool[Array, " n"]
    roughness: Float[Array, "n 2"]
    """In a crowd, its squared rise to the nearest and the mean of those to all; otherwise 0."""


def screen(
    samples: Samples,
    exactness: Exactness,
    outputs: Float[Array, "n k"] | None = None,
    rough: bool = False,
) -> tuple[Samples, Faults]:
    """Moves each set of near-repeats onto its mean point, which makes them replicates.

    If `samples` holds residuals, `outputs` are the values that they were taken from. They
    are `rough` if the model that was taken away may have kinks or steps.
    """
    none, exact = jnp.zeros_like(samples.present), exactness.interpolates
    if exact is False:
        return samples, Faults(none, none)
    frozen = lax.stop_gradient(samples)
    unresolved = exact & _unresolved(frozen)
    if not exactness.smooth:
        return samples, Faults(unresolved, none)
    first, noisy, wild, _ = _survey(frozen, lax.stop_gradient(outputs), rough)
    first = jnp.where(exact, first, jnp.arange(len(first)))
    x = only_if(
        has_repeats(first),
        lambda: average_repeats(samples.x, samples.weights, first)[0][first],
        samples.x + 0 * first[:, None],
    )
    pervasive = _are_pervasive(noisy, samples.present.sum())
    swinging = exact & exactness.overshoots & (wild | noisy & pervasive)
    return samples.replace(x=x), Faults(unresolved, swinging)


def needs_screening(
    x: Float[np.ndarray, "n d"], lower: Numbers, upper: Numbers, exactness: Exactness
) -> bool:
    """On the host, for a few samples. If not, `screen` would leave them as they are."""
    if not exactness.interpolates or len(x) < 2:
        return False
    factors = inverse_ranges(lower, upper)
    gaps = (np.abs((x[:, None] - x[None]) * factors).max(2) + np.eye(len(x))).min(1) / 1.01
    spacing = len(x) ** (-1 / max(np.count_nonzero(factors), 1))
    repeats = gaps.min() < 2 * REPEAT_GAP
    return bool(repeats or (exactness.smooth and _is_crowded(gaps, spacing, len(x))))


# These two use operators alone, so that they run on the host as well as under a trace.
def _are_pervasive(rows: Any, count: Any) -> Any:
    """Scattered samples of one input come close by chance, so noise shows all along them."""
    return (rows.sum() >= 20) & (rows.sum() >= 0.04 * count)


def _is_crowded(least_gaps: Any, spacing: Any, count: Any) -> Any:
    """If not, no outputs could make a survey move or refuse a sample."""
    is_near = (least_gaps < _NEAR * spacing).any()
    return is_near | _are_pervasive(least_gaps < _CLOSE * spacing, count)


@jax.jit
def _unresolved(samples: Samples) -> Bool[Array, " n"]:
    first, present = samples.first_repeats(), samples.present

    def judge() -> Array:
        merged = samples.merged(first)
        moves = jnp.abs(samples.x - merged.x[first]) * samples.inverse_ranges[None]
        misses = (jnp.abs(samples.y - merged.y[first]) / samples.spread[None]).max(1)
        misses = jnp.where(present & (moves > 1e-15).any(1), misses, 0)
        worst = jnp.argmax(misses)
        # Noise between replicates is averaged. Only graded samples around them speak of decades.
        graded = (moves[worst] > 1e-15) & _graded_towards(samples, samples.x[worst], REPEAT_GAP)
        at_zero = jnp.abs(samples.x[worst]) * samples.inverse_ranges < 2 * REPEAT_GAP
        allowed = jnp.where(graded, jnp.where(at_zero, 1e-4, _MOST_NOISE / 2), jnp.inf).min()
        return misses > allowed

    return only_if(has_repeats(first), judge, _no_rows(samples))


def _no_rows(samples: Samples) -> Bool[Array, " n"]:
    """Under `shard_map`, it varies as the samples do."""
    return jnp.zeros_like(samples.unit_x[:, 0] * samples.y[:, 0] * samples.spread[0], bool)


def _graded_towards(samples: Samples, point: Float[Array, " d"], least: float) -> Bool[Array, " d"]:
    """The inputs in which far more samples crowd around `point` than an even spread would put."""
    gaps = jnp.abs(samples.x - point[None]) * samples.inverse_ranges[None]
    crowd = (samples.present[:, None] & (gaps > least) & (gaps < 2e-3)).sum(0)
    return crowd >= jnp.maximum(0.05 * samples.present.sum(), 1 if least else 3)


def _survey(samples: Samples, outputs: Float[Array, "n k"] | None, rough: bool) -> _Survey:
    expects_slopes = not rough and len(samples.x) <= MAX_FOR_ALL_PAIRS  # or a swing stays small
    outputs = jnp.zeros_like(samples.y) if outputs is None else outputs
    present, count = samples.present, len(samples.x)
    x, y = samples.unit_x, jnp.stack([samples.y, outputs], -1) / samples.spread[None, :, None]
    spacing = present.sum() ** (-1 / samples.varying_inputs)
    # Towards the small end of an input that spans decades, ever steeper slopes are real.
    small = jnp.abs(samples.x) * samples.inverse_ranges[None] < _CLOSE * spacing
    graded = _graded_towards(samples, jnp.zeros_like(samples.lower), 0)
    judged = present & ~(small & graded[None]).any(1)

    everyone = jnp.arange(count)
    if count <= MAX_FOR_ALL_PAIRS:
        nearest, gaps = None, _least_gaps(x, present)
    else:
        nearest = _nearest(x, present, _CLOSE * spacing)
        gaps = jnp.where((nearest != everyone[:, None]).any(1), 0, 1)
    close = (gaps < _CLOSE * spacing) & _is_crowded(gaps, spacing, present.sum())
    width = (count if nearest is None else _NEIGHBOURS) * (8 + y[0].size)
    size = max(4, min(count // 16, 2**19 // width))

    none = _no_rows(samples) & (outputs[:, 0] > 0)
    calm = _Survey(everyone + none, none, none, jnp.zeros((count, 2)) * none[:, None])

    def search() -> _Survey:
        room = size * divide_up(count, size)
        tiles = jnp.flatnonzero(close, size=room, fill_value=count).reshape(-1, size)

        def judge_tile(tile: Array, survey: _Survey) -> _Survey:
            rows = tiles[tile]
            others = everyone[None] if nearest is None else nearest[rows]
            offsets = [column[rows, None] - column[others] for column in x.T]
            rises, both = jnp.abs(y[rows, None] - y[others]), judged[rows, None] & present[others]
            found = _judge(offsets, rises, both, rows, others, spacing)
            return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), survey, found)

        first, noisy, wild, roughness = lax.fori_loop(
            0, divide_up(close.sum(), size), judge_tile, calm
        )
        if expects_slopes:
            lone = judged & (first == everyone) & (roughness[:, 1] == 0)
            first = jnp.minimum(first, _surprising_repeats(x, y, present, lone, everyone, spacing))
        to_nearest, to_all = roughness.sum(0)
        doubted = (roughness[:, 1] == 0) | (to_nearest > _ROUGH * to_all)
        first = jnp.where(doubted, first, everyone)
        first = jnp.where(doubted[first], first[first], everyone)
        return _Survey(first, noisy & doubted, wild & doubted, roughness)

    return only_if(close.any(), search, calm)


def _judge(
    offsets: list[Float[Array, "m l"]],
    rises: Float[Array, "m l k 2"],
    present: Bool[Array, "m l"],
    rows: Int[Array, " m"],
    others: Int[Array, "#m l"],
    spacing: Float[Array, ""],
) -> _Survey:
    """Each of `m` rows against `l` others. `rises` are of the fitted values, then the outputs."""
    gaps = longest_offset(offsets)
    distinct = present & (gaps >= REPEAT_GAP)
    # Over the longest offset alone, a slope in a chance direction is about the gradient's length.
    credible = jnp.maximum(_CREDIBLE * rises[..., 0], _INHERITED * rises[..., 1])
    secants, rises = credible / nonzero(gaps)[..., None], rises[..., 0]
    slopes = rises / nonzero(jnp.sqrt(squared_norm(offsets)))[..., None]

    def incredible(within: Array) -> Bool[Array, "m l"]:
        far = distinct & (gaps >= within)
        steepest = jnp.where(far[..., None], secants, 0).max(1, keepdims=True)
        allowance = 1 + jnp.maximum(_FEW / jnp.maximum(far.sum(1), 0.5), 2 * spacing)
        limit = allowance[:, None, None] * jnp.maximum(steepest, _INHERITED)
        return distinct & ~far & (slopes > limit).any(2)

    def greatest(values: Array, among: Bool[Array, "m l"]) -> Array:
        return jnp.where(among, values, 0).max(1)

    near, rise = distinct & (gaps < _NEAR * spacing), rises.max(2)
    is_repeat = greatest(rise, near) < _MOST_NOISE
    # Noise at one gap discredits all smaller ones, though some agree by luck.
    doubted = incredible(_NEAR * spacing)
    repeats = present & is_repeat[:, None] & (gaps <= greatest(gaps, doubted)[:, None])
    repeats &= doubted.any(1, keepdims=True)
    first = jnp.where(repeats, others, rows[:, None]).min(1)

    apart, close = distinct & ~repeats, distinct & (gaps < _CLOSE * spacing)
    in_crowd, least = close.sum(1) >= _CROWD, jnp.where(distinct, gaps, 1).min(1, keepdims=True)
    # Nothing holds a slope down until the next sample, or until the first beyond a noisy crowd.
    beside = jnp.where(in_crowd[:, None], near, gaps < 4 * least)
    next_gap = jnp.where(apart & ~beside, gaps, 1).min(1)
    wild = greatest(slopes.max(2), apart & beside & doubted) * next_gap > _WILD
    noisy = (incredible(_CLOSE * spacing) & apart & (rise > 2e-4)).any(1)
    to_all = jnp.where(close, rise**2, 0).sum(1) / jnp.maximum(close.sum(1), 1)
    to_nearest = greatest(rise**2, close & (gaps <= (1 + 1e-6) * least))
    return _Survey(first, noisy, wild, in_crowd[:, None] * jnp.stack([to_nearest, to_all], 1))


def _surprising_repeats(
    x: Float[Array, "n d"],
    y: Float[Array, "n k 2"],
    present: Bool[Array, " n"],
    judged: Bool[Array, " n"],
    rows: Int[Array, " n"],
    spacing: Float[Array, ""],
) -> Int[Array, " n"]:
    """For each row, an earlier near one whose slope the others contradict, or else itself."""

    def partners_of(tile: Array) -> Array:
        own = tile[:, 0].astype(int)
        gaps = longest_offset(pairwise_offsets(x[own], x))
        near = present[None] & (gaps >= REPEAT_GAP) & (gaps < _NEAR * spacing)
        return jnp.where(near, rows[None], own[:, None]).min(1)

    def judge_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        pending, first = carry
        row = jnp.argmax(pending)
        offsets, rises, partner = x - x[row][None], (y - y[row][None])[..., 0], partners[row]
        gaps, length = longest_offset(list(offsets.T)), nonzero(jnp.linalg.norm(offsets[partner]))
        far = present & (gaps >= _NEAR * spacing)
        slope, deviation = expected_slope(
            offsets, rises, far | (rows == row), offsets[partner] / length
        )
        secants = jnp.abs(y - y[row][None]) / nonzero(gaps)[:, None, None]
        steepest = jnp.where(far[:, None, None], secants, 0).max(0)
        allowed = (1 + _FEW / jnp.maximum(far.sum(), 0.5)) * _SURPRISE * deviation
        allowed += (jnp.array([_LEAST_SURPRISE]) * steepest).max(1, initial=_LEAST_SURPRISE[0])
        is_noise = (jnp.abs(rises[partner] / length - slope) > allowed).any() & (far.sum() >= _FEW)
        is_noise &= jnp.abs(rises[partner]).max() < _MOST_NOISE
        return pending & (rows != row), jnp.where(is_noise & (rows == row), partner, first)

    partners = in_tiles_of_width(partners_of, rows[:, None], len(x))
    pending = judged & (partners < rows)
    return lax.while_loop(lambda c: c[0].any(), judge_next, (pending, rows + 0 * pending))[1]


def _least_gaps(x: Float[Array, "n d"], present: Bool[Array, " n"]) -> Float[Array, " n"]:
    """From each row to the nearest one that it does not repeat."""
    x = jnp.where(present[:, None], x, jnp.finfo(x.dtype).max ** 0.5)

    def least_gaps(tile: Array) -> Array:
        gaps = longest_offset(pairwise_offsets(tile, x))
        return jnp.where(gaps < REPEAT_GAP, 1, gaps).min(1)

    return in_tiles_of_width(least_gaps, x, len(x))


def _nearest(
    x: Float[Array, "n d"], present: Bool[Array, " n"], reach: Float[Array, ""]
) -> Int[Array, "n neighbours"]:
    """The nearest rows to each one that has another within `reach`; for the rest, itself."""

    def search(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = np.repeat(np.arange(len(x), dtype=np.int32)[:, None], _NEIGHBOURS, 1)
        query = functools.partial(kd_tree(points).query, p=np.inf, workers=-1)
        crowded = np.isfinite(query(points, [2], distance_upper_bound=1)[0][:, 0])
        ranks = np.arange(1, min(_NEIGHBOURS, len(rows)) + 1)
        found[rows[crowded], : len(ranks)] = rows[query(points[crowded], ranks)[1]]
        return found

    return on_host(search, indices(len(x), _NEIGHBOURS), x / reach, present)
