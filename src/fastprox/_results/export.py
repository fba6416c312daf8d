"""Draws in the form that ArviZ reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastprox._validation.checks import Array
from fastprox._version import __version__


def to_arviz(
    draws: Array,
    names: Sequence[str],
    *,
    sample_stats: Mapping[str, Array],
    log_likelihood: Array | None,
    observed: Array | None,
    attributes: Mapping[str, Any],
) -> Any:
    """Copy a fit into ArviZ's groups. Names are labels of the variable "x", since a label may hold any character."""
    import xarray

    facts = {"inference_library": "fastprox", "inference_library_version": __version__}
    facts |= {key: json.dumps(value) if isinstance(value, bool) else value for key, value in attributes.items()}
    indices = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}

    def group(variables: Mapping[str, Array], coords: dict[str, Any]) -> xarray.Dataset:
        return xarray.Dataset({key: (tuple(coords), values) for key, values in variables.items()}, coords)

    groups: dict[str, Any] = {
        "posterior": group({"x": draws.copy()}, indices | {"coordinate": list(names)}).assign_attrs(facts),
        "sample_stats": group({key: values.copy() for key, values in sample_stats.items()}, indices),
    }
    if log_likelihood is not None and observed is not None:
        # A row that no coefficient affects carries no information, and ArviZ cannot fit a tail to its constant term.
        varies = log_likelihood.min(axis=(0, 1)) != log_likelihood.max(axis=(0, 1))
        rows = {"observation": np.flatnonzero(varies)}
        groups["log_likelihood"] = group(
            {"y": log_likelihood if varies.all() else log_likelihood[..., varies]}, indices | rows
        )
        groups["observed_data"] = group({"y": observed[varies]}, rows)
    if _has_arviz_before_1():
        import arviz

        return arviz.InferenceData(attrs=facts, **groups)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=facts), **groups})


def _has_arviz_before_1() -> bool:
    """Those releases, the last for Python 3.11, cannot read a DataTree."""
    from importlib.metadata import distributions

    return any(found.version.startswith("0.") for found in distributions(name="arviz"))
