"""Default priors, which do not depend on the units of any column. They follow rstanarm's."""

from typing import NamedTuple

import numpy as np

from fastprox._geometry.operators import Dense, Operator
from fastprox._validation.checks import Array
from fastprox.targets.glm.families import Response
from fastprox.targets.multilevel.model import Layout
from fastprox.targets.multilevel.naming import with_default_parameters
from fastprox.targets.multilevel.priors import Law, Priors

_WIDTH = 2.5  # prior standard deviations of a coefficient, in spreads of the outcome per spread of its column


class Columns(NamedTuple):
    means: Array
    spreads: Array


def default_priors(layout: Layout, has_intercept: bool) -> Priors:
    """With `has_intercept` the design's first column is the intercept, unless cutpoints take its place."""
    data, family = layout.data, layout.family
    response, width = data.response, data.design.shape[1]
    centre, spread = family.typical(response)
    means, spreads = _describe(data.design, response, has_intercept)
    # Without an intercept, the other columns must carry the outcome's level as well as its variation.
    size = spread if has_intercept else float(np.hypot(centre, spread))
    scales = np.tile(_WIDTH * size / spreads, layout.predictors).tolist()
    laws: list[Law | None] = [Law("norm", 0, scale) for scale in scales]
    centring: dict[int, tuple[int, Array]] = {}
    if has_intercept and not family.has_cutpoints:
        for at in range(0, layout.coefficients.stop, width):
            laws[at] = Law("norm", centre, _WIDTH * spread)
            centring |= {at: (at + 1, means[1:])} if means[1:].any() else {}
    fixed = with_default_parameters(layout, Priors(tuple(laws), centring))
    laws = list(fixed.laws)
    for grouping, block in zip(data.groupings, layout.blocks, strict=True):
        laws += [
            Law("expon", 0, size * each) for each in _sd_scales(Dense(grouping.values), response)
        ] * layout.predictors
        laws += [None] * len(block.pairs)
    return Priors(tuple(laws), fixed.centring)


def _sd_scales(values: Operator, response: Response) -> list[float]:
    """A varying intercept is the effect at zero, which may lie far from the data, where the slopes have spread it."""
    is_intercept = (values.array == 1).all(axis=0)
    means, spreads = _describe(values, response, bool(is_intercept.any()))
    reach = np.sqrt(1 + np.sum((means / spreads)[~is_intercept] ** 2))
    return np.where(is_intercept, reach, 1 / spreads).tolist()


def _describe(design: Operator, response: Response, centred: bool) -> Columns:
    """Each column's mean, and its spread about that or about zero.

    The spread is a standard deviation; but for a column with two values it is their distance, however rare one
    of them is, and for a constant column it is the column's size.
    """
    counts = response.weights if response.trials is None else response.weights * response.trials
    used, width = counts > 0, design.shape[1]
    means, spreads = np.zeros(width), np.ones(width)
    matrix = design.array if isinstance(design, Dense) else design.array.tocsc()
    for at in range(width if used.any() else 0):
        if isinstance(design, Dense):
            column, weights = matrix[used, at], counts[used]
        else:  # all the zeros count as one row
            stored = slice(*matrix.indptr[at : at + 2])
            weights = counts[matrix.indices[stored]]
            weights = np.append(weights, (counts.sum() - weights.sum()) * (np.count_nonzero(weights) < used.sum()))
            column, weights = np.append(matrix.data[stored], 0)[weights > 0], weights[weights > 0]
        low, high = column.min(), column.max()
        means[at] = low + np.average(column - low, weights=weights)
        if high - low <= 1e-14 * max(-low, high) or (not centred and ((column == low) | (column == high)).all()):
            spreads[at] = max(-low, high) or 1
        elif ((column == low) | (column == high)).all():
            spreads[at] = high - low
        else:
            unit = high - low  # so that no square overflows
            spreads[at] = unit * np.sqrt(np.average(((column - centred * means[at]) / unit) ** 2, weights=weights))
    return Columns(means, spreads)
