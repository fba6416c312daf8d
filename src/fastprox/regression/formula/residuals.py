"""What is left of each column of a design once those below it are taken out. No shift of a variable changes that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._validation.checks import Array
from fastprox.regression.formula.hierarchy import Part, below_each, parts_of
from fastprox.regression.formula.terms import Terms
from fastprox.regression.priors import Addition

_RIDGE = 1e-8  # on unit columns, which may be collinear; the root of the rounding error balances it against its bias
_NEGLIGIBLE = 1e-7  # a share of what is left of a column; smaller coefficients are rounding, and would fill it in
_PASSES = 3  # of refinement; each gains seven digits
_ROUNDING = 1e-13  # a residual's size beside its column's, below which nothing is left
_AT_ONCE = 256  # columns, whose coefficients are held dense
_MOST_SEARCHED = 100  # columns among which to look for a hand-made intercept


class Residuals(NamedTuple):
    """The residuals' coefficients, in terms of the columns' own, and their sizes.

    Attributes
    ----------
    additions : dict
        Residual k has the coefficient of column k plus `additions[k]`. They are ordered as `Priors.centring` is.
    spreads : dict
        The root mean square of each residual from which more than an intercept was taken, unless nothing is left.
    changed : list
        The columns that have any below them.
    """

    additions: dict[int, Addition]
    spreads: dict[int, float]
    changed: list[int]


def residuals_of(terms: Terms, matrix: Any, counts: Array, centre_all: bool) -> Residuals:
    """Columns with only the intercept below them are left out, unless they lie below another or `centre_all`."""
    from scipy import sparse

    weights = counts / max(counts.sum(), 1e-300)
    parts = parts_of(terms, _hand_made_intercept(terms, matrix, weights))
    below = list(below_each(parts))
    only_intercept = [0] if terms.has_intercept else []
    deep = {at for at, lower in enumerate(below) if lower and lower != only_intercept}
    wanted = range(len(parts)) if centre_all else sorted(deep.union(*(below[at] for at in deep)))
    if not any(below[at] for at in wanted):
        return Residuals({}, {}, [])
    is_sparse = sparse.issparse(matrix)
    matrix = matrix.tocsc() if is_sparse else matrix
    left: dict[int, Any] = {}
    spreads: dict[int, float] = {}
    entries = []
    changed = []
    for at in wanted:
        columns = parts[at].columns
        left[at] = matrix[:, columns]
        if not below[at]:
            continue
        lower = (sparse.hstack if is_sparse else np.hstack)([left[each] for each in below[at]])
        before = _sizes(left[at], weights)
        factors, left[at] = _regress(left[at], lower, weights)
        after = _sizes(left[at], weights)
        is_left = after > _ROUNDING * before
        left[at] = left[at] @ sparse.diags_array(1.0 * is_left)
        rows = np.concatenate([parts[each].columns for each in below[at]])
        entries.append((factors.data, rows[factors.row], np.take(columns, factors.col)))
        changed += columns
        # Where a level has one row, nothing is left of its slope's column, so the other levels' spread stands in.
        if at in deep and is_left.any():
            spreads |= dict(zip(columns, np.where(is_left, after, after.max()).tolist(), strict=True))
    return Residuals(_by_row(entries, parts, matrix.shape[1]), spreads, changed)


def _hand_made_intercept(terms: Terms, matrix: Any, weights: Array) -> list[int]:
    """Without an intercept, any columns that add up to one, such as indicators that the user made."""
    if terms.has_intercept or not isinstance(matrix, np.ndarray):
        return []
    if not 1 < matrix.shape[1] < min(np.count_nonzero(weights), _MOST_SEARCHED):
        return []
    factors, left = _regress(np.ones((len(matrix), 1)), matrix, weights)
    shares = abs(factors.toarray()[:, 0]) * _sizes(matrix, weights)
    return np.flatnonzero(shares > _NEGLIGIBLE).tolist() if _sizes(left, weights)[0] < _ROUNDING else []


def _regress(columns: Any, lower: Any, weights: Array) -> tuple[Any, Any]:
    """Weighted least squares on dense or sparse columns: the sparse coefficients, and the residuals."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    sizes = _sizes(lower, weights)
    to_unit = sparse.diags_array(1 / np.where(sizes > 0, sizes, 1))
    lower = lower @ to_unit
    weighted = (sparse.diags_array(weights) @ lower).T
    gram = sparse.csc_array(weighted @ lower)
    solve = splu(gram + _RIDGE * sparse.eye_array(len(sizes), format="csc")).solve

    def coefficients(some: Any) -> Any:
        pull = sparse.csc_array(weighted @ some).toarray()
        found = np.zeros(pull.shape)
        for _ in range(_PASSES):
            found += solve(pull - gram @ found)
        return sparse.csc_array(np.where(abs(found) > _NEGLIGIBLE * _sizes(some, weights), found, 0))

    total = sparse.csc_array((len(sizes), columns.shape[1]))
    for _ in range(_PASSES):
        starts = range(0, columns.shape[1], _AT_ONCE)
        step = sparse.hstack([coefficients(columns[:, start : start + _AT_ONCE]) for start in starts], "csc")
        columns = columns - lower @ step
        total += step
    return (to_unit @ total).tocoo(), columns


def _sizes(columns: Any, weights: Array) -> Array:
    """Root mean squares, found so that no square overflows."""
    from scipy import sparse

    largest = abs(columns).max(axis=0)
    unit = (largest.toarray() if sparse.issparse(largest) else largest).ravel().clip(1e-300)
    return unit * np.sqrt(weights @ (columns @ sparse.diags_array(1 / unit)) ** 2)


def _by_row(entries: Sequence[tuple[Array, Any, Any]], parts: Sequence[Part], width: int) -> dict[int, Addition]:
    from scipy.sparse import csr_array

    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    matrix = csr_array((values, (rows, columns)), (width, width))
    spans = {row: slice(*matrix.indptr[row : row + 2]) for part in reversed(parts) for row in part.columns}
    return {
        row: Addition(matrix.indices[span].astype(np.intp), matrix.data[span])
        for row, span in spans.items()
        if span.stop > span.start
    }
