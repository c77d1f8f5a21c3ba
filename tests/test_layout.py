"""Imports point one way, and use only public names of other libraries."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

import jaxsurr

PACKAGE = Path(jaxsurr.__file__).parent
LAYERS = [
    {"__init__"},
    {"_plot", "_store"},
    {"_search", "_analysis"},
    {"_api"},
    {"_fidelity"},
    {"_models"},
    {"_gp"},
    {"_base"},
    {"_data"},
    {"_numerics"},
    {"_atomic", "_compile", "_limits", "_precision"},
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_names(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", sorted(DEPTHS))
def test_imports_point_down(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert paths
    for path in paths:
        for name in imported_names(path):
            library, *inside = name.split(".")
            if library == "jaxsurr":
                assert inside[0] == part or DEPTHS[inside[0]] > DEPTHS[part], (path, name)
            else:
                assert not any(piece.startswith("_") for piece in inside), (path, name)


def test_every_part_has_a_layer():
    assert {path.stem for path in PACKAGE.iterdir()} - {"py", "__pycache__"} == set(DEPTHS)


def test_no_imports_go_round():
    modules = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    uses = {
        module: {name.rpartition(".")[0] for name in imported_names(path)} & set(modules)
        for module, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(uses).static_order()) == set(modules)
