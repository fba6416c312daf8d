"""Draws in the form that ArviZ reads."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastprox._validation.checks import Array
from fastprox._version import __version__

if TYPE_CHECKING:
    import xarray


def to_datatree(
    draws: Array,
    names: Sequence[str],
    *,
    sample_stats: Mapping[str, Array],
    log_likelihood: Array | None,
    observed: Array | None,
    attributes: Mapping[str, Any],
) -> "xarray.DataTree":
    """Copy a fit into ArviZ's groups. Names are labels of the variable "x", since a label may hold any character."""
    import xarray

    facts = {"inference_library": "fastprox", "inference_library_version": __version__}
    facts |= {key: json.dumps(value) if isinstance(value, bool) else value for key, value in attributes.items()}
    indices = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}

    def group(variables: Mapping[str, Array], coords: dict[str, Any]) -> xarray.Dataset:
        return xarray.Dataset({key: (tuple(coords), values) for key, values in variables.items()}, coords)

    groups = {
        "/": xarray.Dataset(attrs=facts),
        "posterior": group({"x": draws.copy()}, indices | {"coordinate": list(names)}).assign_attrs(facts),
        "sample_stats": group({key: values.copy() for key, values in sample_stats.items()}, indices),
    }
    if log_likelihood is not None and observed is not None:
        rows = {"observation": np.arange(len(observed))}
        groups["log_likelihood"] = group({"y": log_likelihood}, indices | rows)
        groups["observed_data"] = group({"y": observed.copy()}, rows)
    return xarray.DataTree.from_dict(groups)
