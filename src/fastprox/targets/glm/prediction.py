"""Functions of the linear predictor, for every draw and row, in no more memory than the result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastprox._geometry.operators import Operator
from fastprox._native.threads import parallel_map
from fastprox._validation import checks
from fastprox._validation.checks import Array
from fastprox._validation.tables import Labelled

# A tile and its temporaries fit in the second-level cache, and take long enough to hide Python's overhead.
_TILE_ENTRIES, _TILE_ROWS = 2**15, 512
_TILES_PER_TASK = 16  # so that a task's matrix rows stay in cache, and Ctrl-C is still prompt


def draws_of(draws: Any) -> Any:
    """The draws of a `Fit` or a `Run`, under their names. Anything else is left as it is."""
    if not (hasattr(draws, "draws") and hasattr(draws, "sampler")):
        return draws
    if draws.draws is None:
        raise ValueError(f"draws is {draws!r:.60}, which stored none; run it again with keep='draws'.")
    return Labelled(draws.names, np.moveaxis(draws.draws, -1, 0)) if hasattr(draws, "names") else draws.draws


def map_predictor(
    function: Callable[[Array, slice], Array], points: Array, design: Operator, offset: Array | None
) -> Array:
    """`function(eta, rows)` on each tile of eta = points design^T + offset. Returns (..., rows) for (..., dim)."""
    flat = points.reshape(-1, points.shape[-1])
    count, rows = len(flat), design.shape[0]
    checks.fits_in_memory(f"{count} draws for {rows} rows", float(count) * rows, "pass fewer draws or rows")
    result = np.empty((count, rows))
    width = min(rows, _TILE_ROWS)
    height = _TILE_ENTRIES // width

    def fill(corner: tuple[int, int]) -> None:
        top, left = corner
        some_rows = slice(left, left + width)
        matrix = design.array[some_rows].T
        for first in range(top, min(top + _TILES_PER_TASK * height, count), height):
            eta = flat[first : first + height] @ matrix
            if offset is not None:
                eta += offset[some_rows]
            result[first : first + height, some_rows] = function(eta, some_rows)

    # Neighbouring tasks take different draws, so that their threads do not wait on the same new pages.
    corners = [(top, left) for left in range(0, rows, width) for top in range(0, count, _TILES_PER_TASK * height)]
    parallel_map(fill, corners, None)
    return result.reshape(*points.shape[:-1], rows)
