"""Design matrices, dense or sparse: checking them, and the products that set-up needs."""

from typing import Any, TypeAlias

import numpy as np

from fastprox._validation import checks
from fastprox._validation.checks import Array, frozen

Design: TypeAlias = Any  # a C-ordered float64 array, or a scipy.sparse.csr_array with 64-bit indices

_CHUNK = 2**18  # entries of X per temporary
_CURE = "drop or impute it, since every value must be finite"


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def entries(X: Design) -> int:
    return int(X.nnz if is_sparse(X) else X.size)


def check_design(X: Any) -> Design:
    """A private, checked copy."""
    if not is_sparse(X):
        checks.fits_in_memory("a float64 copy of X", np.prod(getattr(X, "shape", 0), dtype=float), "pass fewer rows")
    matrix = X if is_sparse(X) else checks.floats("X", X)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(
            f"X has shape {matrix.shape}; pass shape (rows, columns) with at least one of each. "
            "Write one predictor as np.c_[x], and one row as [x]."
        )
    if is_sparse(X):
        return _check_sparse(X)
    if (labels := checks.column_labels(X)) is not None and not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise _not_finite(matrix[row, column], row, labels[column])
    checks.require("X", matrix, np.isfinite(matrix), _CURE)
    return frozen(matrix)


def _check_sparse(X: Any) -> Design:
    from scipy.sparse import csr_array

    matrix = csr_array(X, copy=True)
    matrix.check_format(full_check=True)
    matrix.data = checks.floats("X", matrix.data, copy=False)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        at = np.argmin(np.isfinite(matrix.data))
        raise _not_finite(matrix.data[at], np.searchsorted(matrix.indptr, at, "right") - 1, int(matrix.indices[at]))
    return with_long_indices(matrix)


def with_long_indices(X: Design) -> Design:
    if is_sparse(X):
        X.indices, X.indptr = X.indices.astype(np.int64, copy=False), X.indptr.astype(np.int64, copy=False)
    return X


def _not_finite(value: float, row: Any, column: Any) -> ValueError:
    return ValueError(f"X is {'NaN' if np.isnan(value) else value} in row {row}, column {column!r}; {_CURE}.")


def gram(X: Design, weight: Array) -> Array:
    """X^T diag(weight) X, without a temporary the size of a dense X."""
    if is_sparse(X):
        return np.ascontiguousarray((X.T @ X.multiply(weight[:, None])).toarray())
    total = np.zeros((X.shape[1],) * 2)
    for part in chunks(X):
        scaled = X[part] * np.sqrt(weight[part, None])
        total += scaled.T @ scaled
    return total


def chunks(X: Array) -> list[slice]:
    rows = max(_CHUNK // X.shape[1], 4 * X.shape[1])
    return [slice(first, first + rows) for first in range(0, len(X), rows)]


def compress(X: Array, offset: Array, weight: Array) -> tuple[Array, Array]:
    """R and r of dim + 1 rows, with |R x + r|^2 = sum of weight (X x + offset)^2 for every x."""
    triangle = np.empty((0, X.shape[1] + 1))
    for part in chunks(X):
        scaled = np.column_stack([X[part], offset[part]]) * np.sqrt(weight[part, None])
        triangle = np.asarray(np.linalg.qr(np.concatenate([triangle, scaled]), mode="r"))
    return np.ascontiguousarray(triangle[:, :-1]), triangle[:, -1].copy()


def gram_diagonal(X: Design, weight: Array) -> Array:
    return weight @ X.power(2) if is_sparse(X) else np.einsum("i,ij,ij->j", weight, X, X)


def largest_eigenvalue(X: Design, weight: Array) -> float:
    """Of X^T diag(weight) X."""
    rows, columns = X.shape
    if columns <= min(rows, 500) or columns < 3:
        return float(np.linalg.eigvalsh(gram(X, weight))[-1])
    if not is_sparse(X) and rows <= 500:
        scaled = X * np.sqrt(weight[:, None])
        return float(np.linalg.eigvalsh(scaled @ scaled.T)[-1])
    if not gram_diagonal(X, weight).any():
        return 0.0
    from scipy.sparse.linalg import LinearOperator, eigsh

    operator = LinearOperator((columns, columns), lambda v: (weight * (X @ v.ravel())) @ X, dtype=float)
    first = np.random.default_rng(0).standard_normal(columns)
    return float(eigsh(operator, k=1, v0=first, tol=1e-10, return_eigenvectors=False)[0] * (1 + 1e-10))
