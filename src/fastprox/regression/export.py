"""A regression's rows as groups for ArviZ."""

from typing import Any

import numpy as np

from fastprox._results.export import legal_name
from fastprox._validation.checks import Array


def outcome_groups(name: str, observed: Array, log_likelihood: Array | None, simulated: Array | None) -> dict[str, Any]:
    """Datasets by ArviZ's names for them. The last two arguments are (chain, draw, row), or None to leave them out."""
    import xarray

    name = legal_name(name, {"observation"})
    kept = np.ones(len(observed), bool)
    if log_likelihood is not None:
        # A row that nothing affects carries no information, and ArviZ cannot fit a tail to its constant term.
        kept = log_likelihood.min(axis=(0, 1)) != log_likelihood.max(axis=(0, 1))
    rows = {"observation": np.flatnonzero(kept)}
    observed, simulated = _integers_if_whole(observed, simulated)
    groups = {"observed_data": xarray.Dataset({name: ("observation", observed[kept])}, rows)}
    for key, table in (("log_likelihood", log_likelihood), ("posterior_predictive", simulated)):
        if table is not None:
            coords = {"chain": np.arange(table.shape[0]), "draw": np.arange(table.shape[1])} | rows
            groups[key] = xarray.Dataset({name: (tuple(coords), table if kept.all() else table[..., kept])}, coords)
    return groups


def _integers_if_whole(observed: Array, simulated: Array | None) -> tuple[Any, Any]:
    """ArviZ tells counts and labels from measurements by their type."""
    parts = [observed, *(() if simulated is None else simulated)]
    if not all(((part == part.round()) & (abs(part) < 2**63)).all() for part in parts):
        return observed, simulated
    return observed.astype(np.int64), None if simulated is None else simulated.astype(np.int64)
