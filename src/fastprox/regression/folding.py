"""A mixed model's likelihood, with the terms that are the same throughout a level summed once for that level."""

from typing import NamedTuple

import numpy as np

from fastprox._form._affine import Affine
from fastprox._form.quadratic import Flat
from fastprox._native.density import Density
from fastprox._numerics.operators import Sparse
from fastprox._validation.checks import Array
from fastprox.regression._guide import GuidedRows
from fastprox.regression.families.family import Likelihood, Logistic, Poisson
from fastprox.regression.glm._likelihood import DenseLikelihood, EffectsDesign
from fastprox.regression.model import Data, Index

_SUM_COST = 4  # an entry of the sparse map to the levels' sums costs about this many times a term in one row
_OF_CALL = 8  # and calling that map costs about as much as this many entries
_LONG_RUN = 8  # in a shorter run of one level's rows, its mispredicted end costs more than the cache misses saved
_HEAVIEST = 1e5  # in single precision, the slope of a heavier row may err by a share of its standard deviation


class Folded(NamedTuple):
    """Rows whose `design` and effects, `places` and `values`, read `summing` x. The last effect has values of one."""

    summing: Sparse
    likelihood: Likelihood
    design: Array
    places: Index
    values: Array

    @property
    def has_guide(self) -> bool:
        return isinstance(self.likelihood.family, Logistic | Poisson) and self.likelihood.weight.max() <= _HEAVIEST

    def compile(self, guided_near: Array | None = None) -> Density:
        """Given a point x in the posterior's bulk, the gradient is in single precision, and only fit to steer leaps."""
        size = self.summing.shape[0]
        likelihood = self.likelihood
        effects = EffectsDesign(self.places[None], None if (self.values == 1).all() else self.values)
        rows: Density = DenseLikelihood(
            Flat(size).compile(), likelihood.link(), self.design, likelihood.offset, None, effects
        )
        if guided_near is not None:
            rows = self._guided(rows, self.summing.apply(guided_near))
        return Affine(rows, self.summing.compile(np.zeros(size)))

    def _guided(self, exact: Density, reference: Array) -> Density:
        likelihood = self.likelihood
        dense = self.design.shape[1]
        index = np.vstack([np.broadcast_to(np.arange(dense), self.design.shape).T, self.places.T])
        values = np.vstack([self.design.T, self.values.T])
        offset = likelihood.predictor((reference[index] * values).sum(axis=0))
        valued = np.flatnonzero((values != 1).any(axis=1)).max(initial=dense - 1) + 1
        is_logistic = isinstance(likelihood.family, Logistic)
        weights = likelihood.a + likelihood.b if is_logistic else likelihood.a
        labels = likelihood.a / weights if is_logistic else likelihood.b
        return GuidedRows(exact, is_logistic, weights, labels, reference, offset, dense, index, values[:valued])


def folded(dim: int, data: Data, likelihood: Likelihood, index: Index, values: Array) -> Folded | None:
    """The `likelihood` of one predictor with a dense design, as a function of x; None if no sum would pay.

    `index` and `values` are the rows' effects, both (rows, width). The rows read the coefficients that are left, the
    rest of x, and then the sums. Those of a grouping cover its intercept, the groupings that it is nested in, and the
    columns that describe its levels.
    """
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
        if (len(terms) - 1) * rows > _SUM_COST * (len(terms) * grouping.levels + dim + _OF_CALL):
            sums.append((level, typical, terms))
            left = [term for term in left if term not in terms]
    if not sums:
        return None
    from scipy.sparse import csr_array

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
    return Folded(summing, likelihood.take(order), design, index, values)


def _repeats(column: Array | Index, like: Index) -> bool:
    """Whether each row has the entry of the row that it is `like`."""
    return bool((column == column[like]).all())
