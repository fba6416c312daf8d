"""Default priors, after rstanarm's. They depend on no column's units, nor on its origin unless the model does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastprox._numerics.operators import Dense, Operator
from fastprox._validation.checks import Array
from fastprox.regression.families.response import Response
from fastprox.regression.formula.groups import Group
from fastprox.regression.formula.residuals import residuals_of
from fastprox.regression.formula.sides import RightHandSides
from fastprox.regression.formula.terms import FormulaTerms
from fastprox.regression.model import Layout
from fastprox.regression.naming import with_default_parameters
from fastprox.regression.priors import Addition, Law, Priors

# A coefficient's prior standard deviation is this many spreads of the outcome, per spread of its column.
_WIDTH = 2.5
# A curve with several waves needs an sd that is a hundred times its size, so the prior is Student's, with this df.
_CURVE_DF = 3


def default_priors(layout: Layout, sides: RightHandSides, matrices: Sequence[Any]) -> Priors:
    """Each formula's matrix has the intercept's column even where cutpoints take its place in the design."""
    data = layout.data
    response = data.response
    laws: list[Law | None] = []
    centring: dict[int, Addition] = {}
    spreads = []
    sizes = []
    for formula, (terms, matrix) in enumerate(zip(sides.terms, matrices, strict=True)):
        centre, spread = layout.family.typical_of(response, formula)
        spreads.append(spread)
        # Without an intercept, the other columns must carry the outcome's level as well as its variation.
        sizes.append(spread if terms.has_intercept else float(np.hypot(centre, spread)))
        columns = data.columns[formula]
        design = type(data.design)(data.design.array[:, columns]) if data.splits else data.design
        own, additions = _coefficient_priors(design, response, terms, matrix, centre, sizes[-1])
        centring |= _copies(additions, [len(laws) + len(own) * copy for copy in range(layout.predictors)])
        laws += own * layout.predictors
    fixed = with_default_parameters(layout, Priors(tuple(laws), centring))
    laws = list(fixed.laws)
    effect_centring: dict[int, Addition] = {}
    curves = len(data.curves)
    for curve in data.curves:
        laws += [Law("t", 0, _WIDTH * spreads[curve.formula], _CURVE_DF)] * layout.predictors
    for (_, group), grouping, block in zip(sides.groups, data.groupings[curves:], layout.blocks[curves:], strict=True):
        scales, additions = _sd_scales(group, grouping.values, response)
        laws += [Law("expon", 0, sizes[grouping.formula] * each) for each in scales] * layout.predictors
        laws += [None] * len(block.pairs)
        effect_centring |= _copies(additions, block.sds[:: len(scales)])
    return Priors(tuple(laws), fixed.centring, effect_centring)


def _coefficient_priors(
    design: Operator, response: Response, terms: FormulaTerms, matrix: Any, centre: float, size: float
) -> tuple[list[Law], dict[int, Addition]]:
    """The laws of one predictor's coefficients, and the sums that they apply to."""
    width = design.shape[1]
    means, spreads = _describe(design, response, terms.has_intercept)
    residuals = residuals_of(terms, matrix, response.counts, centre_all=False)
    dropped = matrix.shape[1] - width
    for column, each in residuals.spreads.items():
        spreads[column - dropped] = each
    laws = [Law("norm", 0, scale) for scale in (_WIDTH * size / spreads).tolist()]
    # The intercept's prior is on the mean linear predictor, which no choice of columns changes.
    additions = {row: each for row, each in residuals.additions.items() if row or not terms.has_intercept}
    additions = _copies(additions, [-dropped])
    if terms.has_intercept and not dropped:
        laws[0] = Law("norm", centre, _WIDTH * size)
        if means[1:].any():
            additions[0] = Addition(np.arange(1, width), means[1:])
    return laws, additions


def in_units_of_priors(layout: Layout, names: Sequence[str], defaults: Priors, chosen: Priors) -> Priors:
    """The defaults for a user's family, where only the `chosen` priors tell the units of the outcome's predictor.

    Its coefficients must all have been given one. The intercept's is read as our own default would be, which gives
    the outcome's spread, and so the sds' defaults.
    """
    pairs = zip(layout.data.groupings, layout.blocks, strict=True)
    sds = [at for grouping, block in pairs if grouping.formula == 0 for at in block.sds]
    unit = chosen.bulk[1][0] / _WIDTH if names[0] == "Intercept" and not chosen.flat[0] else None
    for at in [*range(layout.data.columns[0].stop), *(sds if unit is None else [])]:
        if chosen.laws[at] is defaults.laws[at]:
            key, example = ("sd", "expon") if at in sds else ("coefficients", "norm")
            raise ValueError(
                f"{names[at]!r} has no prior, and nothing tells the units of your family's eta; give it one by name, "
                f"or by class, as in priors={{{key!r}: scipy.stats.{example}(0, 10)}}."
            )
    laws = list(defaults.laws)
    for at in sds:
        if (law := laws[at]) is not None and unit is not None:
            laws[at] = law._replace(scale=unit * law.scale)
    return replace(defaults, laws=tuple(laws))


def _copies(additions: dict[int, Addition], starts: Iterable[int]) -> dict[int, Addition]:
    """A copy of the additions for each start, with all places counted from there."""
    return {
        start + at: Addition(start + places, factors) for start in starts for at, (places, factors) in additions.items()
    }


def _sd_scales(group: Group, values: Array, response: Response) -> tuple[list[float], dict[int, Addition]]:
    """The scale of each sd's prior in one grouping, and the sums of effects that those priors apply to.

    An intercept that is independent of a slope is the effect at zero. Zero may lie far from the data, where the slope
    has spread that effect, so its scale is wider.
    """
    is_intercept = (values == 1).all(axis=0)
    means, spreads = _describe(Dense(values), response, bool(is_intercept.any()))
    additions: dict[int, Addition] = {}
    start = 0
    for terms, is_correlated in group.parts:
        own = slice(start, start + len(terms.names))
        if is_correlated:
            residuals = residuals_of(terms, values[:, own], response.counts, centre_all=True)
            means[own][residuals.changed] = 0
            spreads[own][list(residuals.spreads)] = list(residuals.spreads.values())
            additions |= _copies(residuals.additions, [start])
        start = own.stop
    reach = np.sqrt(1 + np.sum((means / spreads)[~is_intercept] ** 2))
    return np.where(is_intercept, reach, 1 / spreads).tolist(), additions


def _describe(design: Operator, response: Response, centred: bool) -> tuple[Array, Array]:
    """Each column's mean, and its spread about that or about zero.

    The spread is a standard deviation; but for a column with two values it is their distance, however rare one
    of them is, and for a constant column it is the column's size.
    """
    counts = response.counts
    used = np.count_nonzero(counts)
    width = design.shape[1]
    means = np.zeros(width)
    spreads = np.ones(width)
    for at, (rows, values) in enumerate(design.columns() if used else ()):
        is_counted = counts[rows] > 0
        column = values[is_counted]
        weights = counts[rows][is_counted]
        if len(weights) < used:  # the zeros that are not stored count as one row
            column = np.append(column, 0)
            weights = np.append(weights, max(counts.sum() - weights.sum(), 0))
        total = weights.sum()
        low = column.min()
        high = column.max()
        means[at] = low + ((column - low) * weights).sum() / total
        has_two_values = ((column == low) | (column == high)).all()
        if high - low <= 1e-14 * max(-low, high) or (not centred and has_two_values):
            spreads[at] = max(-low, high) or 1
        elif has_two_values:
            spreads[at] = high - low
        else:
            unit = high - low  # so that no square overflows
            spreads[at] = unit * np.sqrt((((column - centred * means[at]) / unit) ** 2 * weights).sum() / total)
    return means, spreads
