"""A cheap stand-in for a whitened GLM's gradient.

Across the posterior many rows' terms are nearly quadratic: they are far from their bend, or their
linear predictor hardly varies. Those rows merge into one quadratic. The others are kept, to four digits.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import hermite_e
from numpy.typing import NDArray

from fastprox._form._remainder import Remainder
from fastprox._form.quadratic import Quadratic
from fastprox._native.density import Density
from fastprox._native.elementwise import log_expit
from fastprox._native.threads import parallel_map
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense, Diagonal, chunks
from fastprox._validation.checks import Array
from fastprox.regression.families.family import Likelihood, Logistic, Poisson, Probit
from fastprox.regression.glm._rounded import RoundedLogistic, RoundingBound, RoundingError
from fastprox.regression.glm._surrogate import Guided

_NODES, _WEIGHTS = hermite_e.hermegauss(7)
_FACTORIALS = np.array([math.factorial(order) for order in range(len(_NODES))], float)
# This takes a function's values at the nodes to its coefficients in the Hermite polynomials, of orders 0 to 6.
_TO_HERMITE = hermite_e.hermevander(_NODES, len(_NODES) - 1).T * _WEIGHTS / _WEIGHTS.sum() / _FACTORIALS[:, None]
_SHARE = 0.3  # the merged rows may hold this share of the gradient's non-linear variance
_NEGLIGIBLE = 0.001  # they may always hold this much of that variance
_TOLERABLE = 0.02  # they may never hold more than this, which costs about two points of acceptance
_RADIUS = 3.3  # errors are measured this many standard deviations out, at a row's 0.05% quantiles
# What each Hermite term of a row's slope adds to V there.
_INTEGRALS = hermite_e.hermevander(_RADIUS, len(_NODES))[0, 1:] / np.arange(1, len(_NODES) + 1)
_TAIL_ERROR = 0.5  # the merged rows may err by this much in V there, which multiplies acceptance by exp(-0.5)
# About this many rows are sampled from any set whose errors add up to _TAIL_ERROR.
_SAMPLED = 8
_BLOCK = 2**15  # numbers per temporary, which then stays in cache
# Products of numbers up to this size stay finite in single precision.
_LARGEST = 1e15
_HEAVIEST = 1e4  # a larger weight would magnify the error of a link in single precision past 1e-3
# With this bound on a value's rounding, one move in 20 needs double precision, and single precision only just pays.
_MOST_ROUNDING = 0.03


@dataclass(frozen=True, eq=False)
class WholeRows:
    """V = constant + prior + the terms of a logistic `likelihood` at X u, where X is rounded."""

    likelihood: Likelihood
    X: NDArray[np.float32]
    lengths: Array  # of X's rows
    prior: Quadratic
    constant: float

    def bound(self) -> RoundingBound:
        rows = self.likelihood
        return RoundingBound(rows.weight, rows.offset, self.lengths, self.prior.precision.toarray())

    def pays(self) -> bool:
        """Whether the bound is small at a typical draw, where the terms exceed those at the centre by dim / 2."""
        rows = self.likelihood
        if not isinstance(rows.family, Logistic) or rows.offset is None or abs(rows.offset).max() > _LARGEST:
            return False
        terms = -rows.a @ log_expit(rows.offset) - rows.b @ log_expit(-rows.offset)
        return self.bound().at(self.prior.dim, float(terms) + self.prior.dim / 2) < _MOST_ROUNDING

    def compile(self, exact: Density) -> RoundedLogistic:
        rows = self.likelihood
        prior = self.prior.precision.toarray(), self.prior.slope, self.constant
        return RoundedLogistic(exact, self.bound(), *prior, rows.link(), self.X, rows.offset, rows.a, rows.b)


@dataclass(frozen=True, eq=False)
class MergedRows:
    """The gradient slope + precision u + X^T (the slopes of `likelihood` at X u, less their `levels` at the origin).

    Rows that fit badly have large slopes that cancel, and four digits would not be enough for those.
    """

    likelihood: Likelihood
    X: NDArray[np.float32]
    levels: NDArray[np.float32]
    precision: NDArray[np.float32]
    slope: NDArray[np.float32]
    whole: WholeRows | None

    def rounded(self, exact: Density) -> tuple[Density, Remainder | None]:
        if self.whole is None:
            return self.steering(exact), None
        value = self.whole.compile(exact)
        return self.steering(value), RoundingError(value)

    def steering(self, density: Density) -> Density:
        rows = self.likelihood
        weights = rows.weight
        has_single_link = isinstance(rows.family, Logistic | Probit | Poisson) and not (weights > _HEAVIEST).any()
        family = rows.family.name if has_single_link else None
        labels = rows.b if isinstance(rows.family, Poisson) else rows.a / np.where(weights > 0, weights, 1)
        link = rows.link(), family, weights, labels
        return Guided(density, *link, self.X, rows.offset, self.levels, self.precision, self.slope)


def make_surrogate(design: Dense, likelihood: Likelihood, prior: Quadratic, map: AffineMap | None) -> MergedRows | None:
    """The stand-in for a GLM that is near N(0, I) in the inner coordinates of `map`, or else in its own."""
    X = design.array
    dim = prior.dim
    map = map or AffineMap(np.zeros(dim), Diagonal(np.ones(dim)))
    likelihood = likelihood.shifted(X @ map.centre)
    dropped = prior.constant
    prior = prior.substituted(map)
    whitened = np.empty(X.shape, np.float32)  # before any sum, since the Gram matrix of X may be singular to rounding

    def fit(part: slice) -> Array:
        with np.errstate(all="ignore"):
            whitened[part] = exact = map.matrix.adjoint(X[part])
            return _linear_fit(likelihood.take(part), exact)

    fits = np.concatenate(parallel_map(fit, chunks(X, 1), None), axis=1)
    lengths, slope, curvature, residual, odd, even = fits
    if not np.isfinite(residual).all() or not lengths.max() <= _LARGEST:
        return None
    order = residual.argsort()
    missed = residual[order].cumsum()
    merged = order[: missed.searchsorted(min(max(_SHARE * missed[-1], _NEGLIGIBLE), _TOLERABLE))]
    while (harmful := _tail_errors(whitened, merged, lengths, odd, even) > _TAIL_ERROR).any():
        merged = merged[~harmful]
    kept = np.ones(len(X), bool)
    kept[merged] = False
    precision = prior.precision.toarray().copy()
    pull = np.array(prior.slope)
    for part in chunks(X[: len(merged)]):
        some = Dense(whitened[merged[part]].astype(float))
        precision += some.gram(np.maximum(curvature[merged[part]], 0)).array
        pull += some.adjoint(slope[merged[part]])
    whole = WholeRows(likelihood, whitened, lengths, prior, prior.constant - dropped)
    likelihood = likelihood.take(kept)
    levels = likelihood.slope(np.zeros(len(likelihood.a)))
    if abs(np.concatenate([precision, pull, levels, likelihood.offset, likelihood.a], axis=None)).max() > _LARGEST:
        return None
    rows = whitened[kept]
    rounded_levels = levels.astype(np.float32)
    pull += np.einsum("i,ij", rounded_levels, rows, dtype=float)
    singles = rows, rounded_levels, precision.astype(np.float32), pull.astype(np.float32)
    return MergedRows(likelihood, *singles, whole if whole.pays() else None)


def _linear_fit(likelihood: Likelihood, whitened: Array) -> Array:
    """Per row, the best linear fit to its slope under N(0, I), and what that misses.

    Returns six rows: the sd of the row's predictor; the fit's level and its gradient; the variance of the missed
    gradient of V; and the odd and even parts of the missed V, at _RADIUS such sds.
    """
    variance = np.einsum("ij,ij->i", whitened, whitened)
    sd = np.sqrt(variance)
    terms = _TO_HERMITE @ likelihood.slope(_NODES[:, None] * sd)
    missed = _FACTORIALS[2:] @ terms[2:] ** 2
    odd = _INTEGRALS[2::2] @ terms[2::2]
    even = _INTEGRALS[3::2] @ terms[3::2]
    return np.array([sd, terms[0], np.where(sd > 0, terms[1] / sd, 0), missed * variance, odd * sd, even * sd])


def _tail_errors(X: NDArray[np.float32], merged: NDArray[np.intp], lengths: Array, odd: Array, even: Array) -> Array:
    """By how much merging these rows overstates V, far out along each one's own direction, on the worse side.

    Only an excess traps chains: its pull gives them more energy on the way back than the true V accounts for.

    Rows that point the same way, as those of a group with rare events do, err together: the sum of their small
    errors turns an exponential tail into a normal one. At an angle t, a Hermite term of order k adds cos(t)^k
    of itself, and each part is taken to fall as its first term does. The sum is taken over a systematic sample of rows,
    chosen in proportion to their errors.
    """
    errors = np.zeros(len(merged))
    sizes = abs(odd[merged]) + abs(even[merged])
    share = _TAIL_ERROR / _SAMPLED
    if sizes.sum() <= _TAIL_ERROR:
        return errors
    counts = np.bincount(sizes.cumsum().searchsorted(np.arange(share / 2, sizes.sum() - share / 4, share)))
    places = counts.nonzero()[0]
    sample = merged[places]
    weights = share * counts[places] / sizes[places]
    odd_weights = np.float32(weights * odd[sample])
    even_weights = np.float32(weights * even[sample])
    norms = (lengths[:, None] + 1e-20).astype(np.float32)
    directions = X[sample] / norms[sample]
    block = max(1, _BLOCK // max(len(sample), X.shape[1]))

    def along(rows: NDArray[np.intp]) -> Array:
        found = []
        for first in range(0, len(rows), block):
            probes = rows[first : first + block]
            cosines = X[probes] / norms[probes] @ directions.T
            cubes = cosines * cosines * cosines
            found.append(abs(cubes @ odd_weights) - (cubes * cosines) @ even_weights)
        return np.concatenate(found)

    # Any harmful set of rows has members in the sample, so the others are looked at only if one of those fails.
    return errors if along(sample).max() <= _TAIL_ERROR else along(merged)
