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
from .._api.state import State, fit_effort
from .._atomic import replacing
from .._base import AbstractStructure
from .._compile import compiled, compiling
from .._data.arrays import working_dtype
from .._data.checks import FLOAT32_ADVICE
from .._data.layout import Layout
from .._limits import require_at_most, require_table
from . import format1, format2
from .names import blank, state_names
from .structures import MissingCode, as_fitted, describe, rebuild

FORMAT, VERSION = "jaxsurr", 4
_MANIFEST = "manifest.json"
_MAX_MANIFEST_BYTES = 2**24
_MAX_LEVELS = 64


class _Refusal(ValueError):
    """A sound file that cannot be opened as asked."""


def save(path: str | os.PathLike[str], model: AbstractModel) -> None:
    """Writes a model, or a stack of them, to one file. A failed save leaves the old file whole."""
    if isinstance(path, AbstractModel):
        raise TypeError("The path comes first: save(path, model).")
    require_concrete(model, "save")
    state, stack = model.state.with_counts(None), model.state.stack
    structure = jax.tree.map(lambda leaf: blank(leaf.shape[len(stack) :]), state.structure)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "structure": describe(structure),
        "layout": {k: v for k, v in model.layout._asdict().items() if k != "precision"},
        "counts": model.state.dataset.known_counts,
        "capacities": state.dataset.capacities,
        "bounds": [bound is not None for bound in state.dataset.bounds],
        "stack": stack,
        "dtype": state.seed.dtype.name,
    }
    if '{"own": ' in json.dumps(manifest["structure"]):
        manifest["probe"] = over_stack(_probe, stack)(state)[0].tolist()
    names = jax.tree.leaves(_names(structure, manifest))
    arrays = jax.tree.leaves(state._replace(surrogate=state.surrogate.compact()))
    if len(names) != len(arrays):
        raise ValueError("This model is not what its structure fits, so it could not be loaded.")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, array in zip(names, arrays, strict=True):
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), (1, 0), allow_pickle=False)


def load(
    path: str | os.PathLike[str], *, structure: AbstractStructure | None = None
) -> AbstractModel:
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
        names = _names(fitted_with, manifest)
        with _reading(path):
            state = _read_state(archive, os.fstat(file.fileno()).st_size, names, manifest)
    with compiling(None, fit_effort(state.dataset)):
        state = state._replace(surrogate=over_stack(_restored, state.stack)(state.surrogate))
    if "probe" in manifest and not _predicts(state, manifest["probe"]):
        raise ValueError(
            f"Cannot load {path}. `structure` differs from the saved one: the model predicts "
            "otherwise."
        )
    return model_of(state.with_counts(manifest["counts"] and tuple(manifest["counts"])), layout)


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
    return format1.migrate_manifest(manifest) if manifest["version"] == 1 else manifest


def _names(structure: AbstractStructure, manifest: dict[str, Any]) -> State:
    return state_names(structure, manifest["capacities"], manifest["bounds"], _layout_of(manifest))


def _read_state(
    archive: zipfile.ZipFile, size: int, names: State, manifest: dict[str, Any]
) -> State:
    members = [name.removesuffix(".npy") for name in archive.namelist()]
    stack, layout = tuple(manifest["stack"]), _layout_of(manifest)
    if sum(member.file_size for member in archive.infolist()) > size:
        raise ValueError(f"its members claim more than its {size:,} bytes")

    def read(name: str) -> np.ndarray:
        if manifest["version"] > 1:
            return _read_array(archive, name, stack)
        array = _read_array(archive, format1.old_name(name, manifest, members), stack)
        return format1.migrate_array(name, array)

    wanted, is_old = set(jax.tree.leaves(names)), manifest["version"] < 3
    arrays = {
        name: format2.upgraded(name, read, wanted) if is_old else read(name) for name in wanted
    }
    state: State = jax.device_put(jax.tree.map(arrays.get, names))
    widths, counts = [(layout.width,), (layout.outputs,), ()], manifest["counts"]
    for fidelity, level in enumerate(state.dataset.levels):
        shapes = [(*stack, manifest["capacities"][fidelity], *width) for width in widths]
        if [rows.shape for rows in level[:3]] != shapes:
            raise ValueError(f"the samples of level {fidelity} are not of the shapes {shapes}")
        if counts and (np.asarray(level.count) != counts[fidelity]).any():
            raise ValueError("its row counts disagree")
    return state


def _predicts(state: State, saved: list) -> bool:
    """Another CPU rounds otherwise, which near 0 only the outputs' range can measure."""
    probe, spread = jax.device_get(over_stack(_probe, state.stack)(state))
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
    layout = _layout_of(manifest)
    require_table(max(manifest["capacities"]), layout.width, layout.outputs)
    if len(manifest["bounds"]) != 2:
        raise ValueError("it must say whether each of two bounds was given")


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
    fields["categories"] = tuple(tuple(map(str, each)) for each in fields.get("categories", ()))
    layout = Layout(**fields | shapes, precision=working_dtype().name)
    if (
        layout.categories
        and not len(layout.categories) == len(fields["input_names"]) == layout.inputs
    ):
        raise ValueError("its categories are not those of its inputs")
    return layout


def _read_array(archive: zipfile.ZipFile, name: str, stack: tuple[int, ...]) -> np.ndarray:
    """Its header is checked first, since NumPy allocates whatever that claims."""
    with archive.open(name + ".npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        too_many = math.prod(shape) * dtype.itemsize > archive.getinfo(member.name).file_size
        if too_many or shape[: len(stack)] != stack or dtype.kind not in "fiub":
            raise ValueError(
                f"{member.name} claims {dtype} of shape {shape}, in a stack of {stack}"
            )
        member.seek(0)
        array = np.lib.format.read_array(member)
        return array.astype(working_dtype(), copy=False) if dtype.kind == "f" else array


@compiled
def _restored(surrogate: Any) -> Any:
    return surrogate.restored()


@compiled
def _probe(state: State) -> tuple[jax.Array, jax.Array]:
    """A few predictions, by which to recognise the user's own code, and the outputs' ranges."""
    box: Any = state.dataset.box
    points = jnp.linspace(box[0], box[1], 5)[1:-1]
    return state.surrogate.evaluate_batch(points), state.dataset.spread()[None]
