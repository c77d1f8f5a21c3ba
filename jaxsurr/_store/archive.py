"""A model's file: a zip archive of a JSON manifest and one `.npy` member an array."""

import contextlib
import errno
import json
import math
import os
import zipfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._api.model import AbstractModel, model_of, over_stack, require_concrete
from .._api.state import State, first_state
from .._atomic import replacing
from .._base import AbstractStructure
from .._data.arrays import working_dtype
from .._data.checks import FLOAT32_ADVICE
from .._data.layout import Layout
from .._data.table import Table
from .._limits import require_at_most, require_table
from .structures import MissingCode, as_fitted, describe, rebuild

FORMAT, VERSION = "jaxsurr", 1
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 2**24
_MAX_LEVELS = 64


class _Refusal(ValueError):
    """A sound file that cannot be opened as asked."""


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Writes a model, or a stack of them, to one file. A failed save leaves the old file whole."""
    if isinstance(path, AbstractModel):
        raise TypeError("The path comes first: save(path, model).")
    require_concrete(model, "save")
    state = _compact(model.state)
    stack = jnp.shape(state.sound)
    structure = jax.tree.map(lambda leaf: _blank(leaf.shape[len(stack) :]), state.structure)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "structure": describe(structure),
        "layout": {k: v for k, v in model.layout._asdict().items() if k != "precision"},
        "counts": model.counts,
        "capacities": [table.capacity for table in state.tables],
        "bounds": [bound is not None for bound in state.bounds],
        "stack": stack,
        "dtype": state.sound.dtype.name,
    }
    if '{"own": ' in json.dumps(manifest["structure"]):
        manifest["probe"] = over_stack(_probe, state)(model.state).tolist()
    arrays = _by_name(state)
    expected = _by_name(_template(structure, _blank_arguments(manifest), stack))
    if _shapes(arrays) != _shapes(expected):
        raise ValueError("This model is not what its structure fits, so it could not be loaded.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), (1, 0), allow_pickle=False)


def load(path: str | os.PathLike[str], *, structure: AbstractStructure | None = None) -> Any:
    """Reads a saved model. Nothing in the file is executed.

    Args:
        path: A file that `save` wrote.
        structure: What the model was fitted with. It is needed only if it holds your own network,
            loss, optimiser or structure.
    """
    with open(path, "rb") as file:
        with _reading(path):
            archive = zipfile.ZipFile(file)
            manifest = _read_manifest(archive)
            fitted_with, layout = _structure_of(manifest, structure), _layout_of(manifest)
            blank, stack = _blank_arguments(manifest), tuple(map(int, manifest["stack"]))
        template = _template(fitted_with, blank, stack)
        with _reading(path):
            state = _read_state(archive, os.fstat(file.fileno()).st_size, template)
            counts, probe = _counts_of(manifest, state), manifest.get("probe")
    state = state._replace(surrogate=over_stack(_restored, state)(state.surrogate))
    if probe is not None and not _predicts(state, probe):
        raise ValueError(
            f"Cannot load {path}. `structure` differs from the saved one: the model predicts "
            "otherwise."
        )
    return model_of(state, layout, counts)


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blames the file for what the block raises, so no model's own code may run in it."""
    try:
        yield
    except (_Refusal, MissingCode) as error:
        raise ValueError(f"Cannot load {path}. {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # damage can surface from zip, JSON, NumPy or a constructor
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # other than a bad offset
            raise
        raise ValueError(
            f"{path} is not a jaxsurr model, or it is cut short or damaged: {error}"
        ) from error


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
        raise ValueError("its members are compressed")
    require_at_most(_MAX_MANIFEST_BYTES, archive.getinfo(_MANIFEST).file_size, "manifest bytes")
    manifest = json.loads(archive.read(_MANIFEST))
    _require_readable(manifest)
    return manifest


def _read_state(archive: zipfile.ZipFile, size: int, template: State) -> State:
    expected = _by_name(template)
    numbers = sum(math.prod(blank.shape) for blank in expected.values())
    if 4 * numbers > size:
        raise ValueError(f"it claims {numbers:,} numbers, which is too many for its {size:,} bytes")
    if unexpected := set(archive.namelist()) ^ {_MANIFEST, *expected}:
        raise ValueError(f"its arrays are not those of its structure, at {min(unexpected)}")
    leaves = [_read_array(archive, name, blank) for name, blank in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)


def _counts_of(manifest: dict[str, Any], state: State) -> tuple[int, ...] | None:
    counts = manifest["counts"] and tuple(manifest["counts"])
    if counts and not all(np.all(t.filled == n) for t, n in zip(state.tables, counts, strict=True)):
        raise ValueError("its row counts disagree")
    return counts


def _predicts(state: State, saved: list) -> bool:
    """Another CPU rounds otherwise, which near 0 only the outputs' range can measure."""
    probe = over_stack(_probe, state)(state)
    spread = over_stack(lambda state: state.samples.spread[None], state)(state)
    return np.allclose(probe, saved, rtol=1e-4, atol=1e-4 * np.nan_to_num(spread), equal_nan=True)


def _require_readable(manifest: dict[str, Any]) -> None:
    if manifest["format"] != FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] > VERSION:
        raise _Refusal(
            f"It has the newer format version {manifest['version']}, and this release reads up to "
            f"{VERSION}. Upgrade jaxsurr."
        )
    if manifest["dtype"] == "float64" != working_dtype().name:
        raise _Refusal(f"It was fitted in float64, and rounding would spoil it. {FLOAT32_ADVICE}")
    require_at_most(_MAX_LEVELS, len(manifest["capacities"]), "levels")


def _structure_of(manifest: dict[str, Any], given: AbstractStructure | None) -> AbstractStructure:
    if given is None:
        return rebuild(manifest["structure"])
    try:
        structure = jax.eval_shape(lambda s: s, as_fitted(given, manifest["capacities"]))
    except (TypeError, ValueError) as error:
        raise _Refusal(str(error)) from None
    if describe(structure) != manifest["structure"]:
        raise _Refusal(f"`structure` differs from the saved one, {manifest['structure']}.")
    return structure


def _layout_of(manifest: dict[str, Any]) -> Layout:
    fields: Any = {name: value and tuple(value) for name, value in manifest["layout"].items()}
    shapes = {name: tuple(fields[name]) for name in ("point_shape", "output_shape")}
    return Layout(**fields | shapes, precision=working_dtype().name)


def _blank_arguments(manifest: dict[str, Any]) -> tuple[Any, ...]:
    """The shapes of a fit's tables, bounds and seed."""
    layout = _layout_of(manifest)
    d, k = layout.inputs, layout.outputs
    for capacity in manifest["capacities"]:
        require_table(capacity, d, k)
    tables = tuple(Table(*map(_blank, [(n, d), (n, k), (n,), ()])) for n in manifest["capacities"])
    bounds = tuple(_blank((d,)) if given else None for given in manifest["bounds"])
    return tables, bounds, _blank((2, 2))


def _template(
    structure: AbstractStructure, blank: tuple[Any, ...], stack: tuple[int, ...]
) -> State:
    """The shapes that a fit would give. Tracing it allocates nothing, and applies every limit."""
    one = _compact(jax.eval_shape(first_state, structure, *blank))
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(stack + leaf.shape, leaf.dtype), one)


def _read_array(archive: zipfile.ZipFile, name: str, blank: jax.ShapeDtypeStruct) -> jax.Array:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if shape != blank.shape or dtype.kind not in "fiub":
            raise ValueError(f"{name} claims {dtype} of shape {shape}, not {blank.shape} numbers")
        member.seek(0)
        return jax.device_put(np.lib.format.read_array(member).astype(blank.dtype, copy=False))


def _blank(shape: tuple[int, ...]) -> Any:
    return jax.ShapeDtypeStruct(shape, working_dtype())


def _compact(state: State) -> State:
    return state._replace(surrogate=state.surrogate.compact())


@jax.jit
def _restored(surrogate: Any) -> Any:
    return surrogate.restored()


@jax.jit
def _probe(state: State) -> jax.Array:
    """A few predictions, by which to recognise the user's own code."""
    return state.surrogate.evaluate_batch(jnp.linspace(state.box[0], state.box[1], 5)[1:-1])


def _by_name(state: State) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") + ".npy": leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _shapes(arrays: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
