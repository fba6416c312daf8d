"""Whether a regression's mean, with its varying effects and curves, can pass through some of its outcomes."""

from typing import Any, cast

import numpy as np

from fastprox.regression.families.family import Defined
from fastprox.regression.families.response import UNCENSORED
from fastprox.regression.families.supports import Measurements
from fastprox.regression.model import Data, Index, Model

_MOST_WORK = 1e8  # multiplications in one dense solve, which then takes a few hundredths of a second
_SINGULAR = 1e-11  # a smaller singular value, beside the largest, is rounding
_EXACT = 1e-13  # so is a smaller residual, beside the outcomes


def spare_rows(model: Model, rows: Index) -> float:
    """The weight of these rows' uncensored outcomes less their design's rank, if the mean can fit all the rows.

    As their noise vanishes, their likelihood grows as its inverse to this power. Without such a fit, or where it would
    take long to find, the result is minus infinity.
    """
    support = cast(Measurements, cast(Defined, model.family).definition._support)
    data = model.data.take(rows)
    response = data.response
    y = support.transformed(response.y) - (0 if response.offset is None else response.offset)
    design = _design_of_mean(model, data)
    is_seen = np.ones(len(y), bool) if response.censored is None else response.censored == UNCENSORED
    # A row with a column to itself is fitted whatever its outcome, so it adds one to the rank and needs no solve.
    is_tied = np.ones(len(y), bool)
    pattern = (design != 0).astype(float)
    while (is_free := is_tied & (pattern @ (is_tied @ pattern == 1) > 0)).any():
        is_tied &= ~is_free
    rank = np.sum(is_seen & ~is_tied)
    if is_tied.any():
        is_used = is_tied @ pattern > 0
        if is_tied.sum() * is_used.sum() ** 2.0 > _MOST_WORK:
            return -np.inf
        matrix = design[is_tied][:, is_used].toarray()
        matrix /= np.linalg.norm(matrix, axis=0)
        basis, values, _ = np.linalg.svd(matrix, full_matrices=False)
        least = _SINGULAR * values.max(initial=0)
        basis = basis[:, values > least]
        if np.linalg.norm(y[is_tied] - basis @ (y[is_tied] @ basis)) > _EXACT * np.linalg.norm(y[is_tied]):
            return -np.inf
        rank += np.sum(np.linalg.svd(matrix[is_seen[is_tied]], compute_uv=False) > least)
    return float(response.weights @ is_seen - rank)


def _design_of_mean(model: Model, data: Data) -> Any:
    """The sparse matrix from x to each row's first predictor."""
    from scipy import sparse

    index, values = model.effects_of(data)
    is_own = np.array([each.formula == 0 for each in data.groupings for _ in each.values.T], bool)
    rows = np.repeat(np.arange(len(data)), is_own.sum())
    shape = len(data), model.dim if model.extension is None else model.extension.shape[0]
    effects = sparse.csr_array((values[:, is_own].ravel(), (rows, index[0][:, is_own].ravel())), shape)
    effects = effects if model.extension is None else effects @ model.extension
    return sparse.hstack([sparse.csr_array(data.design.array[:, data.columns[0]]), effects], "csr")
