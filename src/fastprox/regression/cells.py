"""Rows that are equal, so that their work is done once."""

import numpy as np

from fastprox._numerics.operators import Dense
from fastprox._validation.checks import Array
from fastprox.regression.model import Data, Index

# Rows are merged only if at most this share of them is distinct, since merged binary rows lose the link's fastest path.
_WORTH_MERGING = 0.7


def cells_of(data: Data, *further: Array | None) -> tuple[Index, Index] | None:
    """One row of each cell, and every row's cell; None if too few rows repeat.

    The rows of a cell have the same predictors, and the same entries in the `further` columns.
    """
    if not isinstance(data.design, Dense):
        return None
    response = data.response
    columns = [grouping.level[:, None].astype(float) for grouping in data.groupings]
    columns += [data.design.array, *(grouping.values for grouping in data.groupings)]
    shared = [response.offset, response.further_offsets, *further]
    columns += [column.reshape(len(data), -1) for column in shared if column is not None]
    # Rows are sorted by a hash of their bits, and then compared in full.
    multipliers = np.random.default_rng(0)
    hashes = np.zeros(len(data), np.uint64)
    for part in columns:
        bits = np.ascontiguousarray(part).view(np.uint64)
        hashes += (bits ^ (bits >> 32)) @ (multipliers.integers(2**64, size=part.shape[1], dtype=np.uint64) | 1)
    if np.count_nonzero(np.diff(np.sort(hashes))) + 1 > _WORTH_MERGING * len(data):
        return None
    distinct, cell = np.unique(hashes, return_inverse=True)
    first = np.full(len(distinct), len(data))
    np.minimum.at(first, cell, np.arange(len(data)))  # `return_index` would take a stable sort, which is far slower
    if not all((part == part[first[cell]]).all() for part in columns):
        return None
    order = np.argsort(first)  # the data's own order keeps a level's rows together
    return first[order], np.argsort(order)[cell]
