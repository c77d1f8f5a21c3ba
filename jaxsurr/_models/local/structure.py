"""Fitting a structure on each patch."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ..._base import AbstractStructure, require_structure
from ..._data.crowding import Exactness
from ..._data.samples import Samples
from ..._data.settings import require_integer
from ..._limits import MAX_VALUES, require_at_most
from ..._numerics.elementary import nonzero
from ..._numerics.scaling import extent
from ..._numerics.tiles import in_tiles
from ..radial_basis import RadialBasisStructure
from .blend import LocalSurrogate, Patch
from .cells import squared_distances
from .partition import BLEND, partition


class LocalStructure(AbstractStructure[LocalSurrogate]):
    """Fits a kernel structure on overlapping patches and blends them, for millions of samples.

    Time and memory grow in proportion to the samples. The model interpolates, and is as smooth as
    its patches up to the third derivative. Default scales follow each patch's own size.
    The patches are cut and tuned afresh in every fit, even with `retune=False`.

    Args:
        structure: What each patch is.
        patch_size: The samples in a patch. More are slower and more accurate.
    """

    structure: AbstractStructure = RadialBasisStructure("cubic")
    patch_size: int = eqx.field(default=128, static=True)

    def validate(self) -> None:
        require_structure(self.structure, "`structure`")
        require_integer("patch_size", self.patch_size, 16, 2000)
        if self.structure.takes_levels:
            raise ValueError(
                "LocalStructure takes a structure of one level. Use it as the `low_fid_structure` "
                "or `high_fid_structure` of a VariableFidelityStructure."
            )

    def exactness(self) -> Exactness:
        return self.structure.exactness()

    def failure_advice(self) -> str:
        return self.structure.failure_advice()

    def fit(self, samples: Samples, key: PRNGKeyArray) -> LocalSurrogate:
        merged = samples.merged()
        points = merged.unit_x
        parts = partition(points, merged.present, self.patch_size)

        def fit_patch(members: Int[Array, " size"]) -> object:
            # A blend has no error bars, so it keeps only what predictions need.
            return self.structure.fit(_select(merged, points, members), key).compact()

        count, size = parts.members.shape
        largest = max(
            leaf.size for leaf in jax.tree.leaves(jax.eval_shape(fit_patch, parts.members[0]))
        )
        require_at_most(MAX_VALUES, count * largest, "numbers in one array of the patches")
        surrogates = in_tiles(jax.vmap(fit_patch), parts.members, max(1, 2**19 // size**2))
        reaches = squared_distances(points[parts.outsiders], parts.cells, jnp)
        reaches = BLEND**2 * jnp.where(parts.outsiders < 0, 1, reaches)
        patches = Patch(surrogates, parts.cells, reaches, parts.used)
        return LocalSurrogate(patches, parts.tree, merged.lower, merged.inverse_ranges)


def _select(merged: Samples, points: Float[Array, "n d"], members: Int[Array, " size"]) -> Samples:
    """A patch's samples. Its ranges are the whole set's, all shrunk by one factor to fit it."""
    rows = jnp.where(members < 0, members.max(), members)
    x, present = merged.x[rows], members >= 0
    least, greatest = extent(points[rows], present)
    widths = nonzero((greatest - least).max()) * (merged.upper - merged.lower)
    lower = extent(x, present)[0]
    weights = jnp.where(present, merged.weights[rows], 0)
    return merged.replace(x=x, y=merged.y[rows], weights=weights, lower=lower, upper=lower + widths)
