"""Checks on arrays of draws that a caller hands in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastprox._validation import checks


def as_draws(draws: Any, argument: str = "draws") -> NDArray:
    """Return a real (chain, draw, ...) array, without copying one that already is."""
    if {"chain", "draw"} <= set(getattr(draws, "dims", ())):  # xarray's named axes, in any order
        draws = draws.transpose("chain", "draw", ...)
    ready = isinstance(draws, np.ndarray) and draws.dtype.kind in "biuf" and not np.ma.is_masked(draws)
    array = np.asarray(draws) if ready else checks.floats(argument, draws, copy=False)
    if array.ndim < 2:
        raise ValueError(
            f"{argument} has shape {array.shape}; pass shape (chain, draw, ...), "
            f"which for a single chain is {argument}[None]."
        )
    if array.size == 0:
        raise ValueError(f"{argument} has shape {array.shape}, which holds nothing; pass at least one draw.")
    return array


def as_named_draws(draws: ArrayLike, names: Iterable[object]) -> tuple[NDArray, tuple[str, ...]]:
    """Return (chain, draw, dim) draws with their names."""
    array = as_draws(draws)
    if array.ndim != 3:
        raise ValueError(f"draws has shape {array.shape}; pass shape (chain, draw, dim).")
    return array, checks.labels(names, array.shape[2])
