"""What is left of each column of a design once those below it are taken out. No shift of a variable changes that."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastprox._numerics.operators import Dense, Diagonal, operator_of
from fastprox._validation.checks import Array
from fastprox.regression.formula.hierarchy import Part, below_each, parts_of
from fastprox.regression.formula.terms import FormulaTerms
from fastprox.regression.glm.design import triangle
from fastprox.regression.priors import Addition

# Columns may be collinear, so their Gram matrix gets this ridge. The root of the rounding error balances the ridge's
# bias against that error.
_RIDGE = 1e-8
# A coefficient below this share of what is left of its column is rounding, and would make a sparse column dense.
_NEGLIGIBLE = 1e-7
# Each pass of iterative refinement gains about seven digits.
_PASSES = 3
# Nothing is left of a column whose residual is below this share of its size.
_ROUNDING = 1e-13
# This many columns are regressed together, since their coefficients are held dense.
_AT_ONCE = 256
_FEW_COLUMNS = 64  # up to here, a pass over the rows costs more than the arithmetic of a QR factorisation
_THIN = 0.02  # the share of entries that are not zero, below which sparse products are the faster
# A hand-made intercept is looked for only in designs with fewer columns than this.
_MOST_SEARCHED = 100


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


def residuals_of(terms: FormulaTerms, matrix: Any, counts: Array, centre_all: bool) -> Residuals:
    """Regress each column on those below it, in the dense or sparse design `matrix`, with rows weighted by `counts`.

    Columns with only the intercept below them are left out, unless they lie below another or `centre_all`.
    """
    are_columns = all(len(term) < 2 and all(each.is_column for each in term) for term in terms.terms)
    if terms.has_intercept and are_columns and not (centre_all and terms.factors):
        return Residuals({}, {}, [])
    weights = counts / max(counts.sum(), 1e-300)
    parts = parts_of(terms, _hand_made_intercept(terms, matrix, weights))
    below = list(below_each(parts))
    only_intercept = [0] if terms.has_intercept else []
    deep = {at for at, lower in enumerate(below) if lower and lower != only_intercept}
    wanted = range(len(parts)) if centre_all else sorted(deep.union(*(below[at] for at in deep)))
    if not any(below[at] for at in wanted):
        return Residuals({}, {}, [])
    own = {at: parts[at].columns for at in wanted}
    lower = {at: [column for each in below[at] for column in own[each]] for at in wanted}
    weighted = _weighted(matrix, weights, own, sum(len(columns) ** 2 for columns in lower.values()))
    units: dict[int, Any] = {}  # each part's residuals, over their sizes
    sizes = np.ones(matrix.shape[1])
    spreads: dict[int, float] = {}
    entries = []
    changed = []
    for at in wanted:
        columns = own[at]
        units[at], sizes[columns] = _normalised(weighted[at])
        if not below[at]:
            continue
        (row, column, factors), left = _regress(units[at], _side_by_side([units[each] for each in below[at]]))
        row = np.take(lower[at], row)
        column = np.take(columns, column)
        entries.append((factors * sizes[column] / sizes[row], row, column))
        changed += columns
        left, shares = _normalised(left)
        is_left = shares > _ROUNDING
        units[at] = _scaled(left, is_left.astype(float))
        sizes[columns] = after = sizes[columns] * shares
        # Where a level has one row, nothing is left of its slope's column, so the other levels' spread stands in.
        if at in deep and is_left.any():
            spreads |= dict(zip(columns, np.where(is_left, after, after.max()).tolist(), strict=True))
    return Residuals(_by_row(entries, parts, matrix.shape[1]), spreads, changed)


def _weighted(matrix: Any, weights: Array, parts: dict[int, list[int]], products: int) -> dict[int, Any]:
    """For each part, columns whose plain inner products are the weighted ones of its own.

    The regressions will need so many inner `products`. Where it is cheaper, one QR factorisation first leaves only
    as many rows as columns.
    """
    used = sorted(column for columns in parts.values() for column in columns)
    if isinstance(matrix, np.ndarray) and len(used) > _FEW_COLUMNS:
        matrix = _sparse_if_thin(matrix)
    if not isinstance(matrix, np.ndarray):
        matrix = (matrix * np.sqrt(weights)[:, None]).tocsc()
    elif len(matrix) > len(used) and len(used) ** 2 <= max(products, _FEW_COLUMNS**2):
        factor = triangle(Dense(matrix if len(used) == matrix.shape[1] else matrix[:, used]), weights)
        matrix = np.zeros((len(factor), matrix.shape[1]), order="F")
        matrix[:, used] = factor
    else:
        return {at: matrix[:, columns] * np.sqrt(weights)[:, None] for at, columns in parts.items()}
    return {at: matrix[:, columns] for at, columns in parts.items()}


def _sparse_if_thin(matrix: Array) -> Any:
    from scipy.sparse import csr_array

    is_filled = matrix != 0
    if np.count_nonzero(is_filled) > _THIN * matrix.size:
        return matrix
    places = np.divmod(np.flatnonzero(is_filled), matrix.shape[1])
    return csr_array((matrix[places], places), matrix.shape)


def _hand_made_intercept(terms: FormulaTerms, matrix: Any, weights: Array) -> list[int]:
    """Without an intercept, any columns that add up to one, such as indicators that the user made."""
    if terms.has_intercept or not isinstance(matrix, np.ndarray):
        return []
    if not 1 < matrix.shape[1] < min(np.count_nonzero(weights), _MOST_SEARCHED):
        return []
    ones = np.sqrt(weights)[:, None]
    (columns, _, shares), left = _regress(ones, _normalised(matrix * ones)[0])
    return columns[abs(shares) > _NEGLIGIBLE].tolist() if _lengths(left)[0] < _ROUNDING else []


def _regress(columns: Any, lower: Any) -> tuple[tuple[Any, Any, Array], Any]:
    """Least squares of `columns` on `lower`. Both are dense or both sparse, and no column is longer than one.

    Returns the coefficients that are not zero, as (column of `lower`, column of `columns`, value), and the residuals.
    """
    from scipy import sparse

    gram = lower.T @ lower
    solve = operator_of(gram).plus(Diagonal(np.full(gram.shape[0], _RIDGE))).solver()
    entries = []
    residuals = []
    for start in range(0, columns.shape[1], _AT_ONCE):
        left = columns[:, start : start + _AT_ONCE]
        total = np.zeros((lower.shape[1], left.shape[1]))
        for _ in range(_PASSES):
            pull = operator_of(lower.T @ left).toarray()
            step = solve(pull)
            for _ in range(_PASSES - 1):  # these take out the ridge's bias
                step += solve(pull - gram @ step)
            step[abs(step) <= _NEGLIGIBLE * _lengths(left)] = 0
            if not step.any():
                break
            left = left - lower @ (sparse.csc_array(step) if sparse.issparse(lower) else step)
            total += step
        row, column = total.nonzero()
        entries.append((row, start + column, total[row, column]))
        residuals.append(left)
    row, column, value = map(np.concatenate, zip(*entries, strict=True))
    return (row, column, value), _side_by_side(residuals)


def _normalised(columns: Any) -> tuple[Any, Array]:
    """Columns of length one, and the lengths that they had, found so that no square overflows. Zeros stay zeros."""
    largest = operator_of(abs(columns).max(axis=0).reshape(1, -1)).toarray()[0].clip(1e-300)
    columns = _scaled(columns, 1 / largest)
    lengths = _lengths(columns)
    return _scaled(columns, 1 / lengths.clip(1e-300)), largest * lengths


def _lengths(columns: Any) -> Array:
    return np.sqrt((columns**2).sum(axis=0))


def _scaled(columns: Any, factors: Array) -> Any:
    return columns * factors if isinstance(columns, np.ndarray) else (columns * factors).tocsc()


def _side_by_side(blocks: Sequence[Any]) -> Any:
    from scipy import sparse

    return sparse.hstack(blocks, "csc") if sparse.issparse(blocks[0]) else np.concatenate([each.T for each in blocks]).T


def _by_row(entries: Sequence[tuple[Array, Any, Any]], parts: Sequence[Part], width: int) -> dict[int, Addition]:
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    order = np.lexsort((columns, rows))
    starts = np.searchsorted(rows[order], np.arange(width + 1))
    runs = {row: order[starts[row] : starts[row + 1]] for part in reversed(parts) for row in part.columns}
    return {row: Addition(columns[run].astype(np.intp), values[run]) for row, run in runs.items() if len(run)}
