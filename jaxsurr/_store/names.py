"""The name of each array in a file. `docs/files.md` lists them, and they never change.

A surrogate is built here with names in place of its arrays. That one tree says both what to write
and how to put it together again, so fields can be renamed freely and loading traces no fit.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax

from .._api.state import State
from .._base import AbstractStructure
from .._data.arrays import working_dtype
from .._data.categories import Spans, spans_of
from .._data.dataset import Dataset, Level
from .._data.layout import Layout
from .._data.samples import Samples
from .._fidelity.additive import AdditiveSurrogate, VariableFidelityStructure, needs_sites
from .._fidelity.cokriging.cheapest import CheapestLevel
from .._fidelity.cokriging.cheapest_kernel import CheapestPrior
from .._fidelity.cokriging.level_kernel import LevelKernel
from .._fidelity.cokriging.member import FeatureScaling, Member
from .._fidelity.cokriging.observations import Observations, Units
from .._fidelity.cokriging.structure import (
    CoKrigingStructure,
    CoKrigingSurrogate,
    WarpedKrigingStructure,
)
from .._fidelity.cokriging.upper import UpperLevel
from .._fidelity.cokriging.upper_tuning import UpperPrior
from .._fidelity.levels import fit_levels
from .._gp.correlations import Matern
from .._gp.embedding import embedded_spans
from .._gp.warping import OutputWarp, ScaledWarp
from .._models.boosted_trees import Forest, Splits, XGBoostStructure
from .._models.expansion import Expansion
from .._models.inverse_distance import InverseDistanceStructure, InverseDistanceSurrogate
from .._models.kernel_structure import AbstractKernelStructure
from .._models.kriging.structure import KrigingStructure
from .._models.kriging.surrogate import KrigingSurrogate
from .._models.local.blend import LocalSurrogate, Patch
from .._models.local.partition import Tree
from .._models.local.structure import LocalStructure
from .._models.network import Network
from .._models.neural import NeuralStructure, NeuralSurrogate
from .._models.per_output import PerOutput
from .._models.regression import AbstractRegressionStructure, PolynomialSurrogate
from .._numerics.kernel_sum import Terms
from .._numerics.polynomial import Polynomial
from .structures import is_built_in


@dataclasses.dataclass(frozen=True)
class _Folder:
    """Where a surrogate's arrays go, and the size of what it was fitted to."""

    prefix: str
    rows: int
    inputs: int
    outputs: int
    categories: Spans = ()

    @property
    def embedding(self) -> Any:
        """Its name, if the inputs have categories to place."""
        return self.prefix + "embedding" if embedded_spans(self.categories) else None

    def __call__(self, names: str) -> list[Any]:
        return [self.prefix + name for name in names.split()]


def state_names(
    structure: AbstractStructure,
    capacities: list[int],
    bounds: list[bool],
    layout: Layout,
) -> State:
    sizes = layout.width, layout.outputs, spans_of(layout.categories)
    levels = [_Folder(f"levels/{i}/", rows, *sizes) for i, rows in enumerate(capacities)]
    models = [dataclasses.replace(level, prefix=level.prefix + "model/") for level in levels]
    given: Any = tuple(
        name if is_given else None for name, is_given in zip(("lb", "ub"), bounds, strict=True)
    )
    box, seed = _Folder("", 0, 0, 0)("box seed")
    dataset = Dataset(
        tuple(Level(*level("x y weights count")) for level in levels), given, box, None, sizes[2]
    )
    results = tuple(level("result")[0] for level in levels)
    return State(
        _by_path(structure, "structure/"), _levels(structure, models), dataset, seed, results
    )


def _by_path(tree: Any, prefix: str) -> Any:
    """For settings and networks, whose fields are public."""
    return jax.tree.map_with_path(
        lambda path, _: prefix + jax.tree_util.keystr(path, simple=True, separator="/"), tree
    )


def _levels(structure: AbstractStructure, folders: list[_Folder]) -> Any:
    if not is_built_in(structure):
        return _own(structure, folders)
    if isinstance(structure, VariableFidelityStructure):
        low = _levels(structure.low_fid_structure, folders[:-1])
        eps = _surrogate(structure.high_fid_structure, folders[-1])
        sites: Any = folders[-1].prefix.replace("model/", "sites")
        return AdditiveSurrogate(low, eps, sites if needs_sites(low, eps) else None)
    if isinstance(structure, CoKrigingStructure):
        below = _levels(structure.cheaper(len(folders)), folders[:-1])
        return CoKrigingSurrogate(_upper_level(below.members, folders[-1]))
    return _surrogate(structure, *folders)


def _surrogate(structure: AbstractStructure, at: _Folder) -> Any:
    if not is_built_in(structure):
        return _own(structure, [at])
    kind = next(kind for kind in _BY_KIND if isinstance(structure, kind))
    return _BY_KIND[kind](structure, at)


def _own(structure: AbstractStructure, folders: list[_Folder]) -> Any:
    """Only the user's `fit` knows what it returns. That may hold a surrogate of ours, whose fields
    are private, so the arrays are numbered."""
    d, k = folders[0].inputs, folders[0].outputs
    shapes = ([(at.rows, d), (at.rows, k), (at.rows,), (d,), (d,), (k,)] for at in folders)
    levels = tuple(Samples(*map(blank, each), categories=folders[0].categories) for each in shapes)
    fitted = jax.eval_shape(fit_levels, structure, None, levels, jax.random.key(0))
    numbers, prefix = itertools.count(), f"{folders[-1].prefix}own/"

    def is_kriging(node: Any) -> bool:
        return isinstance(node, KrigingSurrogate)

    def name(node: Any) -> Any:
        if not is_kriging(node):
            return f"{prefix}{next(numbers)}"
        # Older files have no inflation, so it takes no number.
        named = jax.tree.map(name, dataclasses.replace(node, inflation=None))
        return dataclasses.replace(named, inflation=f"{named.nugget}/inflation")

    return jax.tree.map(name, fitted.compact(), is_leaf=is_kriging)


def blank(shape: tuple[int, ...]) -> Any:
    return jax.ShapeDtypeStruct(shape, working_dtype())


def _trend(degree: int, at: _Folder) -> Polynomial:
    origin, inverse_lengths, coefficients = at("origin trend_scales trend_coefficients")
    return Polynomial(origin, inverse_lengths, coefficients, degree)


def _expansion(kernel: Any, degree: int, at: _Folder, **options: Any) -> Expansion:
    terms = Terms(kernel, *at("centres coefficients"))
    return Expansion(terms, at("inverse_lengths")[0], _trend(degree, at), **options)


def _kernel_model(structure: AbstractKernelStructure, at: _Folder) -> Any:
    kernel, name = structure.kernel(at.inputs), structure.scale_name
    expansion = _expansion(kernel, structure.degree, at, scale_name=name)
    return PerOutput(expansion) if structure.tunes else expansion


def _kriging(structure: KrigingStructure, at: _Folder) -> Any:
    kernel = structure.candidates(at.inputs)[0]
    embedding = at.embedding if structure.theta is None and isinstance(kernel, Matern) else None
    kernel = Matern(*at("matern")) if isinstance(kernel, Matern) else kernel
    mean = _expansion(kernel, 0, at, embedding=embedding)
    arrays = [*at("weights nugget process_variance inflation mean_correlations"), None]
    surrogate = KrigingSurrogate(mean, *arrays)
    return PerOutput(surrogate) if structure.tunes else surrogate


def _inverse_distance(structure: InverseDistanceStructure, at: _Folder) -> Any:
    arrays = at("origin inverse_lengths centres values absence")
    return InverseDistanceSurrogate(*arrays, p=structure.p)


def _neural(structure: NeuralStructure, at: _Folder) -> Any:
    start = jax.eval_shape(lambda s: s.start(at.inputs, at.outputs, jax.random.key(0)), structure)
    network = Network(_by_path(start.parameters, at.prefix + "network/"), start.skeleton)
    return NeuralSurrogate(network, *at("x_mean x_factors y_mean y_scale"))


def _local(structure: LocalStructure, at: _Folder) -> Any:
    rows = min(at.rows, structure.patch_size)
    inside = dataclasses.replace(at, prefix=at.prefix + "patches/", rows=rows)
    patches = Patch(_surrogate(structure.structure, inside), *at("cells squared_reaches used"))
    tree = Tree(*at("node_boxes node_skips node_patches"))
    return LocalSurrogate(patches, tree, *at("origin inverse_lengths"))


def _units(at: _Folder) -> Units:
    return Units(*at("x_middle inverse_ranges y_mean y_scale"))


def _observed(at: _Folder) -> tuple[Units, Observations]:
    return _units(at), Observations(*at("points values weights"))


def _warp(at: _Folder, prefix: str) -> OutputWarp:
    return OutputWarp(*at(f"{prefix}sharpness {prefix}knee {prefix}limits"))


def _cheapest_level(structure: WarpedKrigingStructure, at: _Folder) -> Any:
    prior = CheapestPrior._make(
        [
            *at("input_warping theta ridge additive_theta additive_variances"),
            *at("interaction_theta interaction_variance rough_theta rough_variance"),
            at("microscale_variance")[0] if structure.noise == 0 else None,
            _warp(at, "warp_"),
            *at("nugget amplitude"),
            at.embedding,
        ]
    )
    return PerOutput(CheapestLevel(*_observed(at), prior, *[*at("coefficients"), None]))


def _upper_level(below: Any, at: _Folder) -> UpperLevel:
    scaling = FeatureScaling(
        *at("below_mean gradient_scale prior_rho below_slopes seen centroid unseen")
    )
    kernels = LevelKernel(
        *at("part_variances part_thetas pivot theta input_variances input_warping"),
        *at("rho microscale_variance"),
    )
    own, lower = (
        ScaledWarp(_warp(at, name), *at(f"{name}scale")) for name in ("warp_", "below_warp_")
    )
    members = Member(kernels, own, lower, *at("trust carry"))
    prior = UpperPrior(scaling, members, *at("member_weights"))
    return UpperLevel(*_observed(at), prior, below, *[*at("coefficients"), None, None, None])


_BY_KIND: dict[type, Callable[[Any, _Folder], Any]] = {
    AbstractKernelStructure: _kernel_model,
    AbstractRegressionStructure: lambda s, at: PolynomialSurrogate(_trend(s.degree, at)),
    InverseDistanceStructure: _inverse_distance,
    KrigingStructure: _kriging,
    LocalStructure: _local,
    NeuralStructure: _neural,
    WarpedKrigingStructure: _cheapest_level,
    XGBoostStructure: lambda _, at: PerOutput(
        Forest(Splits(*at("inputs thresholds")), *at("leaves base"))
    ),
}
