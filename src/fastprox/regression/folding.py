"""A mixed model's likelihood, with the terms that are the same throughout a level summed once for that level."""

import numpy as np

from fastprox._form._affine import Affine
from fastprox._form.quadratic import Flat
from fastprox._native.density import Density
from fastprox._numerics.operators import Sparse
from fastprox._validation.checks import Array
from fastprox.regression.families.family import Likelihood
from fastprox.regression.glm._likelihood import DenseLikelihood, EffectsDesign
from fastprox.regression.model import Data, Index

_SUM_COST = 4  # an entry of the sparse map to the levels' sums costs about this many times a term in one row
_LONG_RUN = 8  # in a shorter run of one level's rows, its mispredicted end costs more than the cache misses saved


def folded(dim: int, data: Data, likelihood: Likelihood, index: Index, values: Array) -> Density | None:
    """The `likelihood` of one predictor with a dense design, as a function of x; None if no sum would pay.

    `index` and `values` are the rows' effects, both (rows, width). The rows read the coefficients that are left, the
    rest of x, and then the sums. Those of a grouping cover its intercept, the groupings that it is nested in, and the
    columns that describe its levels.
    """
    from scipy.sparse import csr_array

    rows, columns = data.design.shape
    # A term is a column of the design or of the effects: row i gains factors[term][i] x[places[term][i]].
    places = [np.broadcast_to(column, rows) for column in range(columns)] + list(index.T)
    factors = [*data.design.array.T, *values.T]
    left = list(range(len(places)))
    sums = []
    for grouping in reversed(data.groupings):
        level = grouping.level
        typical = np.zeros(grouping.levels, np.intp)
        typical[level] = np.arange(rows)
        like = typical[level]
        terms = [term for term in left if _repeats(factors[term], like) and _repeats(places[term], like)]
        if (len(terms) - 1) * rows > _SUM_COST * (len(terms) * grouping.levels + dim):
            sums.append((level, typical, terms))
            left = [term for term in left if term not in terms]
    if not sums:
        return None

    kept = [term for term in left if term < columns]
    copied = np.array([*kept, *range(columns, dim)], np.intp)
    size = len(copied)
    entries = [(np.ones(size), np.arange(size), copied)]
    effects = [(places[term] - columns + len(kept), factors[term]) for term in left[len(kept) :]]
    for level, typical, terms in sums:
        entries += [(factors[term][typical], size + np.arange(len(typical)), places[term][typical]) for term in terms]
        effects.append((size + level, np.ones(rows)))
        size += len(typical)
    numbers, *positions = map(np.concatenate, zip(*entries, strict=True))
    summing = Sparse(csr_array((numbers, tuple(positions)), (size, dim)))

    order = np.argsort(sums[0][0], kind="stable") if rows >= _LONG_RUN * len(sums[0][1]) else np.arange(rows)
    index, values = (np.column_stack(part)[order] for part in zip(*effects, strict=True))
    design = np.ascontiguousarray(data.design.array[np.ix_(order, np.array(kept, np.intp))])
    likelihood = likelihood.take(order)
    by_level = EffectsDesign(index[None], None if (values == 1).all() else values)
    by_rows = DenseLikelihood(Flat(size).compile(), likelihood.link(), design, likelihood.offset, None, by_level)
    return Affine(by_rows, summing.compile(np.zeros(size)))


def _repeats(column: Array | Index, like: Index) -> bool:
    """Whether each row has the entry of the row that it is `like`."""
    return bool((column == column[like]).all())
