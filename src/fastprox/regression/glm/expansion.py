"""A tall GLM's potential as a cheap stand-in, plus small remainders with known bounds.

In coordinates v that whiten the target near its mode, V = S + the sum over rows of r_i(z_i . v). S holds the prior,
each row's Taylor terms up to the second, and a few rows in full. For the others, |r_i| <= c_i |v|^3 while |v| is at
most a radius. docs/mathematics/tall.md derives the accept step that rests on this.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastprox._form.quadratic import Quadratic
from fastprox._form.smooth import Smooth
from fastprox._native.density import Density
from fastprox._native.threads import parallel_map, serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.limits import DENSE_LIMIT
from fastprox._numerics.operators import Dense, chunks
from fastprox._validation.checks import Array, Mask
from fastprox.regression.families.family import Likelihood
from fastprox.regression.glm._moments import whitened_sums
from fastprox.regression.glm._subsample import TaylorRemainder
from fastprox.regression.glm.posterior import GLMPosterior

# The radius exceeds sqrt(dim) by this much. A standard normal law has under 1e-6 of its mass beyond it.
_MARGIN = 4
# A row's predictor may have this standard deviation. Rows that point the same way then bend V by at most 0.9 at
# 3.3 standard deviations, which does not yet hold a chain in that tail.
_WIDEST_PREDICTOR = 0.15
# At most this many Newton steps are taken from the subsample's mode, before the full search takes over.
_NEWTON_PASSES = 3
# A centre is near enough if its squared distance to the mode is below this, and a further amount for each dimension,
# since that adds little to |v|^3.
_OFF_CENTRE = 0.25
_OFF_CENTRE_PER_DIMENSION = 0.15
# A map whitens well enough if every curvature is within this factor of one.
_OFF_SCALE = 1.5
# Below this curvature, an undamped Newton step could overshoot far.
_LEAST_CURVATURE = 0.02
# In every direction, at least this share of the curvature must come from the quadratic part of S.
_LEAST_QUADRATIC = 0.5
# Where a flat prior leaves that part no curvature, it is taken to have this share.
_FLATTEST = 1e-3
# The sum of the c_i may be this large. It is about minus the log of the share of moves that no row rejects.
_MOST_REJECTION = 1.5
# Making the expansion and the longer warm-up add about this many nanoseconds to each of a fit's 5,000 moves.
_SETUP = 2000


def _move_work(rows: Any, dim: int) -> Any:
    """Rough nanoseconds of an ordinary Hamiltonian move of one chain, on so many rows."""
    return 0.03 * rows * (dim + 24) + 0.1 * dim * (dim + 100)


def _reading_work(bounds: Any, dim: int) -> Any:
    """Rough nanoseconds of one subsampled test, given the sum of the c_i. Most rows come from main memory."""
    return 2 * (dim + 1) ** 1.5 * bounds * (30 + dim)


def _draw_work(kept: Any, bounds: Any, dim: int) -> Any:
    """Rough nanoseconds of one effective draw, given the number of rows kept in full and the sum of the c_i.

    Rows that are kept in full are far from quadratic, so they take more leaps.
    """
    return (_move_work(2 * kept, dim) + _reading_work(bounds, dim)) * (2 * np.exp(bounds) - 1)


@dataclass(frozen=True, eq=False)
class TaylorExpansion:
    """V about the centre of `map`, which leads from v to x.

    Attributes
    ----------
    stand_in : GLMPosterior
        S, as a function of v.
    X, likelihood
        The design, and its rows' terms with their predictors at the centre as their offset.
    slope, curvature, norm : (rows,) arrays
        Each term's first two derivatives there, and |z_i|.
    cumulative : (rows + 1,) array
        The sums of the c_i before each row. A row that S holds in full has c_i = 0.
    kept : int
        How many such rows there are.
    """

    map: AffineMap
    stand_in: GLMPosterior
    X: Array
    likelihood: Likelihood
    slope: Array
    curvature: Array
    norm: Array
    cumulative: Array
    kept: int

    @property
    def radius(self) -> float:
        return _radius(self.X.shape[1])

    @property
    def reading_work(self) -> float:
        return float(_reading_work(self.cumulative[-1], self.X.shape[1]))

    def pays(self) -> bool:
        return _pays(self.kept, self.cumulative[-1], *self.X.shape)

    def split(self, map: AffineMap, exact: Density) -> tuple[Smooth, TaylorRemainder]:
        with serial_blas():
            matrix = Dense(self.map.matrix.solve(map.matrix.toarray().T).T.copy())
            whiten = AffineMap(self.map.enter(map.centre), matrix)
            stand_in = self.stand_in.mapped(whiten)
        return stand_in, TaylorRemainder(self, exact, whiten.matrix.compile(whiten.centre))


class _Sums(NamedTuple):
    """One pass over the rows. `gradient` and `hessian` are the likelihood's in the v of `map`; the rest is by row."""

    map: AffineMap
    gradient: Array
    hessian: Array
    eta: Array
    slope: Array
    curvature: Array
    norm: Array
    bound: Array


def can_expand(posterior: GLMPosterior) -> bool:
    if not isinstance(posterior.design, Dense) or not posterior.design.entries:
        return False
    return posterior.likelihood.family.has_third_bound and posterior.dim <= DENSE_LIMIT


def may_pay(posterior: GLMPosterior) -> bool:
    """Whether subsampling is worth the pass over the rows that would tell. It is judged on a random few of them."""
    count, dim = posterior.design.shape
    if not _pays(0, 0, count, dim):
        return False
    with serial_blas(), np.errstate(all="ignore"):
        subsample = posterior.subsample
        if subsample is None:
            return count >= _WIDEST_PREDICTOR**-2 * dim
        sums = _sum_rows(subsample.posterior, subsample.map)
        kept = _kept_rows(sums, dim, 1 / subsample.share)
        # A subsample misjudges its few rows of a rare kind, so it gets the benefit of the doubt.
        return _pays(kept.sum() / subsample.share / 4, sums.bound[~kept].sum() / subsample.share / 2, count, dim)


def expand(posterior: GLMPosterior, laplace_map: Callable[[], AffineMap]) -> TaylorExpansion:
    """Expand a posterior that `can_expand`. The result depends on the target alone, and not on the threads."""
    with serial_blas(), np.errstate(all="ignore"):
        sums = _near_mode(posterior) or _sum_rows(posterior, laplace_map())
        return _widened(posterior, _expansion(posterior, sums))


def _radius(dim: int) -> float:
    return math.sqrt(dim) + _MARGIN


def _pays(kept: float, bounds: float, rows: int, dim: int) -> bool:
    return bool(bounds <= _MOST_REJECTION and 2 * (_draw_work(kept, bounds, dim) + _SETUP) < _move_work(rows, dim))


def _near_mode(posterior: GLMPosterior) -> _Sums | None:
    """The sums a few Newton steps from the subsample's mode, or None if those steps do not get near the true one.

    Any centre and scale give an exact chain, so the steps stop as soon as they give a fast one.
    """
    if posterior.subsample is None:
        return None
    map = posterior.subsample.map
    last = np.inf
    prior = posterior.prior.substituted(map)
    assert prior.slope is not None
    gradient = map.matrix.adjoint(_gradient(posterior, map.centre)) + prior.slope
    map = AffineMap(map.leave(-gradient), map.matrix)
    for _ in range(_NEWTON_PASSES):
        sums = _sum_rows(posterior, map)
        prior = posterior.prior.substituted(sums.map)
        assert prior.slope is not None
        hessian = sums.hessian + prior.precision.toarray()
        gradient = sums.gradient + prior.slope
        if not np.isfinite(hessian).all():
            break
        values = np.linalg.eigvalsh(hessian)
        if values[0] < _LEAST_CURVATURE:
            break
        step = -np.linalg.solve(hessian, gradient).astype(float)
        is_whitened = values[0] > 1 / _OFF_SCALE and values[-1] < _OFF_SCALE
        if is_whitened and step @ step < _OFF_CENTRE + _OFF_CENTRE_PER_DIMENSION * posterior.dim:
            return sums
        if not -step @ gradient < last / 4:
            break
        last = float(-step @ gradient)
        map = sums.map.before(step, Dense(hessian).whitener())
    return None


def _widened(posterior: GLMPosterior, expansion: TaylorExpansion) -> TaylorExpansion:
    """The expansion again, with v whitening only the quadratic part of S, if rows kept in full dominate some direction.

    A level with no events has a long tail, which would often carry v beyond the radius, though no other row feels it.
    """
    values, vectors = np.linalg.eigh(expansion.stand_in.prior.precision.array)
    if values[0] > _LEAST_QUADRATIC or not expansion.pays():
        return expansion
    map = expansion.map.before(np.zeros(len(values)), Dense(vectors / np.sqrt(values.clip(_FLATTEST))))
    return _expansion(posterior, _sum_rows(posterior, map))


def _gradient(posterior: GLMPosterior, x: Array) -> Array:
    """The (dim,) gradient of the likelihood alone, summed in an order that does not depend on the threads."""

    def of_rows(part: slice) -> Array:
        X = posterior.design.array[part]
        return posterior.likelihood.take(part).slope(X @ x) @ X

    return np.sum(parallel_map(of_rows, chunks(posterior.design.array), None), axis=0)


def _sum_rows(posterior: GLMPosterior, map: AffineMap) -> _Sums:
    """One pass over the rows, for their Taylor terms about the centre of `map`.

    Rows are whitened before they are summed, since the Gram matrix of X itself may be singular to rounding.
    """
    count, dim = posterior.design.shape
    triangle = np.transpose(np.linalg.qr(map.matrix.toarray().T, mode="r")).copy()  # the same map, up to a rotation
    by_row = np.empty((5, count))

    def of_rows(part: slice) -> tuple[Array, Array]:
        X = posterior.design.array[part]
        likelihood = posterior.likelihood.take(part)
        eta, slope, curvature, norm, bound = by_row[:, part]
        eta[:] = likelihood.predictor(X @ map.centre)
        slope[:] = likelihood.family.slope(likelihood, eta)
        curvature[:] = likelihood.family.curvature(likelihood, eta)
        sums = whitened_sums(X, triangle, slope, curvature, norm)
        np.sqrt(norm, out=norm)
        third = likelihood.family.third_bound(likelihood, eta, curvature, _radius(dim) * norm)
        bound[:] = third * (norm * norm * norm / 6)
        return sums

    gradients, hessians = zip(*parallel_map(of_rows, chunks(posterior.design.array), None), strict=True)
    return _Sums(AffineMap(map.centre, Dense(triangle)), np.sum(gradients, axis=0), np.sum(hessians, axis=0), *by_row)


def _kept_rows(sums: _Sums, dim: int, copies: float = 1.0) -> Mask:
    """The rows that S holds in full: those with a wide predictor, and those whose bounds would cost more.

    Each row stands for so many `copies`.
    """
    wide = ~((sums.norm <= _WIDEST_PREDICTOR) & (sums.bound < np.inf))
    total = copies * sums.bound.sum()
    if not wide.any() and _draw_work(1, total - sums.bound.max(), dim) >= _draw_work(0, total, dim):
        return wide
    bounds = np.where(wide, 0, sums.bound)
    octaves = bounds.view(np.int64) >> 52  # the exponent, which orders the rows well enough without a sort
    counts = np.bincount(octaves)
    totals = np.bincount(octaves, bounds)
    work = _draw_work(copies * (wide.sum() + len(bounds) - counts.cumsum()), copies * totals.cumsum(), dim)
    return wide | (octaves > work.argmin())


def _expansion(posterior: GLMPosterior, sums: _Sums) -> TaylorExpansion:
    """Choose the rows to keep in full, and take their Taylor terms back out of the sums."""
    X = posterior.design.array
    map = sums.map
    dim = posterior.dim
    prior = posterior.prior.substituted(map)
    assert prior.slope is not None
    likelihood = replace(posterior.likelihood, offset=sums.eta, constant=0.0)
    kept = np.flatnonzero(_kept_rows(sums, dim))
    whitened = Dense(map.matrix.adjoint(X[kept]))
    precision = prior.precision.toarray() + (sums.hessian - whitened.gram(sums.curvature[kept]).array)
    slope = prior.slope + (sums.gradient - whitened.adjoint(sums.slope[kept]))
    quadratic = Quadratic(np.zeros(dim), Dense(precision), slope)
    stand_in = type(posterior)(whitened, likelihood.take(kept), quadratic)
    sums.bound[kept] = 0
    cumulative = np.zeros(len(X) + 1)
    np.cumsum(sums.bound, out=cumulative[1:])
    return TaylorExpansion(map, stand_in, X, likelihood, sums.slope, sums.curvature, sums.norm, cumulative, len(kept))
