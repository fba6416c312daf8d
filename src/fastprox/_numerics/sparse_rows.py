"""CSR matrices through their own arrays. On a small matrix, SciPy's checks take ten times as long as the work."""

from typing import Any

import numpy as np

from fastprox._validation.checks import Array


def csr_of(data: Array, columns: Any, counts: Any, width: int) -> Any:
    """From its entries in order, and how many each row has."""
    from scipy import sparse

    index = np.int32 if max(len(data), width) < 2**31 else np.int64
    starts = np.zeros(len(counts) + 1, index)
    np.cumsum(counts, out=starts[1:])
    return sparse.csr_array((data, columns.astype(index), starts), (len(counts), width))


def csr_from_dense(matrix: Array) -> Any:
    rows, columns = matrix.nonzero()
    return csr_of(matrix[rows, columns], columns, np.bincount(rows, minlength=len(matrix)), matrix.shape[1])


def row_counts(matrix: Any) -> Any:
    return matrix.indptr[1:] - matrix.indptr[:-1]


def entry_rows(matrix: Any) -> Any:
    """The row of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(row_counts(matrix))


def row_lengths(matrix: Any, unit: Array | None = None) -> Array:
    """Of the rows, after each column is multiplied by any `unit`."""
    data = matrix.data if unit is None else matrix.data * unit[matrix.indices]
    return np.sqrt(np.bincount(entry_rows(matrix), data**2, matrix.shape[0]))


def some_rows(matrix: Any, marked: Any) -> Any:
    if marked.all():
        return matrix
    counts = row_counts(matrix)
    kept = marked.repeat(counts)
    return csr_of(matrix.data[kept], matrix.indices[kept], counts[marked], matrix.shape[1])


def under_identity(matrix: Any) -> Any:
    dim = matrix.shape[1]
    data = np.concatenate([np.ones(dim), matrix.data])
    counts = np.concatenate([np.ones(dim, int), row_counts(matrix)])
    return csr_of(data, np.concatenate([np.arange(dim), matrix.indices]), counts, dim)


def linked_parts(matrix: Any) -> Any:
    """For each column and then each row, a number from 0 that is the same for all that the entries link together."""
    from scipy.sparse.csgraph import connected_components

    count, dim = matrix.shape
    counts = row_counts(matrix)
    if count and counts.min() > 0 and counts.max() == dim:  # one full row links everything
        return np.zeros(dim + count, int)
    links = csr_of(np.ones(len(matrix.data)), matrix.indices, np.append(np.zeros(dim, int), counts), dim + count)
    return connected_components(links, directed=False)[1]
