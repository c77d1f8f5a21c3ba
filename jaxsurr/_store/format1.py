"""Reading format 1, whose arrays were named by private fields, the highest fidelity first."""

from typing import Any

import numpy as np

from .._api.results import Result

_EXPANSION = {
    "centres": "terms/centres",
    "coefficients": "terms/coefficients",
    "inverse_lengths": "rates",
    "origin": "trend/origin",
    "trend_scales": "trend/rates",
    "trend_coefficients": "trend/coefficients",
}
_POLYNOMIAL = {name: old.replace("trend/", "polynomial/") for name, old in _EXPANSION.items()}
_ANY_LEVEL = {
    "x_middle": "units/middle",
    "inverse_ranges": "units/rates",
    "y_mean": "units/centre",
    "y_scale": "units/scale",
} | {name: f"observed/{name}" for name in ("points", "values", "weights")}

# For each class, the old path of each array whose name has changed.
_RENAMED = {
    "RadialBasisStructure": _EXPANSION,
    "LobachevskyStructure": _EXPANSION,
    "WendlandStructure": _EXPANSION,
    "LinearStructure": _POLYNOMIAL,
    "SecondOrderPolynomialStructure": _POLYNOMIAL,
    "KrigingStructure": {name: f"mean/{old}" for name, old in _EXPANSION.items()}
    | {"matern": "mean/terms/kernel/shape", "mean_correlations": "with_average"},
    "InverseDistanceStructure": {"inverse_lengths": "rates"},
    "NeuralStructure": {"x_factors": "x_rates"},
    "XGBoostStructure": {"inputs": "splits/inputs", "thresholds": "splits/thresholds"},
    "LocalStructure": {
        "cells": "patches/cell",
        "squared_reaches": "patches/squared_reach",
        "used": "patches/used",
        "inverse_lengths": "rates",
    }
    | {f"node_{name}": f"tree/{name}" for name in ("boxes", "skips", "patches")},
    "WarpedKrigingStructure": _ANY_LEVEL
    | {f"warp_{name}": f"prior/warp/{name}" for name in ("sharpness", "knee", "limits")}
    | {
        "input_warping": "prior/kernel/bends",
        "theta": "prior/kernel/rates",
        "additive_theta": "prior/kernel/own_rates",
        "additive_variances": "prior/kernel/own_variances",
        "rough_theta": "prior/kernel/rough_rate",
        "rough_variance": "prior/kernel/rough_variance",
        "microscale_variance": "prior/kernel/fine_variance",
        "nugget": "prior/nugget",
        "amplitude": "prior/amplitude",
    },
    "CoKrigingStructure": _ANY_LEVEL
    | {
        "below_mean": "prior/reading/offset",
        "gradient_scale": "prior/reading/gradient_scale",
        "prior_rho": "prior/reading/slope",
        "part_variances": "prior/relations/variances",
        "part_thetas": "prior/relations/rates",
        "pivot": "prior/relations/pivot",
        "theta": "prior/relations/input_rates",
        "input_variances": "prior/relations/input_variances",
        "input_warping": "prior/relations/bends",
        "rho": "prior/relations/slope",
        "microscale_variance": "prior/relations/grain_variance",
        "member_weights": "prior/weights",
    },
}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    counts, structure = manifest["counts"], _migrate_structure(manifest["structure"])
    cheapest_first = {"capacities": manifest["capacities"][::-1], "counts": counts and counts[::-1]}
    return manifest | cheapest_first | {"structure": structure}


def _migrate_structure(description: Any) -> Any:
    """Co-kriging's cheapest level alone was a co-kriging with one noise."""
    if not isinstance(description, dict) or "class" not in description:
        return description
    arguments = {key: _migrate_structure(value) for key, value in description["arguments"].items()}
    if description["class"] == "CoKrigingStructure" and len(arguments["noise"]) == 1:
        return {"class": "WarpedKrigingStructure", "arguments": {"noise": arguments["noise"][0]}}
    return description | {"arguments": arguments}


def old_name(name: str, manifest: dict[str, Any], members: list[str]) -> str:
    """The member that holds the array which format 2 calls `name`, by the migrated manifest."""
    if not name.startswith("levels/"):
        return {"lb": "bounds/0", "ub": "bounds/1"}.get(name, name)
    _, fidelity, rest = name.split("/", 2)
    depth = len(manifest["capacities"]) - 1 - int(fidelity)
    if rest == "result":
        return "sound"
    if rest in ("x", "y", "weights", "count"):
        return f"tables/{depth}/{rest.replace('count', 'filled')}"

    description, prefix = manifest["structure"], "surrogate/"
    while description.get("class") == "VariableFidelityStructure":
        if depth == 0 and rest == "sites":
            return prefix + rest
        part, prefix = ("low", prefix + "low/") if depth else ("high", prefix + "eps/")
        description, depth = description["arguments"][f"{part}_fid_structure"], max(depth - 1, 0)
    if description.get("class") == "CoKrigingStructure":
        prefix += "members/" + "below/" * depth
        description = description if int(fidelity) else {"class": "WarpedKrigingStructure"}
    return _in_surrogate(rest.removeprefix("model/"), description, prefix, members)


def _in_surrogate(name: str, description: dict[str, Any], prefix: str, members: list[str]) -> str:
    kind = description.get("class")
    if kind is None:  # the user's own, whose arrays were written in order
        return [old for old in members if old.startswith(prefix)][int(name.removeprefix("own/"))]
    if kind == "LocalStructure" and name.startswith("patches/"):
        inside, prefix = description["arguments"]["structure"], prefix + "patches/surrogate/"
        return _in_surrogate(name.removeprefix("patches/"), inside, prefix, members)
    old = _RENAMED[kind].get(name, name.replace("network/", "network/parameters/", 1))
    return prefix + old if prefix + old in members else f"{prefix}members/{old}"


def migrate_array(name: str, array: np.ndarray) -> np.ndarray:
    """There was one flag for all levels, of 1 for success, and no cause."""
    if name.startswith("levels/") and name.split("/", 2)[2] == "result":
        return np.where(array > 0, Result.SUCCESS, Result.UNRECORDED).astype(array.dtype)
    return array
