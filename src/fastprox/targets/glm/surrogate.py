"""A cheap stand-in for a whitened GLM's gradient.

Across the posterior many rows' terms are nearly quadratic: they are far from their bend, or their
linear predictor hardly varies. Those rows merge into one quadratic. The others are kept, in single precision.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastprox._geometry.coordinates import AffineMap
from fastprox._geometry.operators import Dense, Diagonal, chunks
from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets.glm._surrogate import Guided
from fastprox.targets.glm.families import Rows
from fastprox.targets.quadratic import Quadratic

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()
# The merged rows' share of the gradient's non-linear variance, and bounds on that variance itself.
# At the upper bound they cost about two points of acceptance.
_SHARE, _NEGLIGIBLE, _TOLERABLE = 0.3, 0.001, 0.02
_LARGEST = 1e15  # whose products stay finite in single precision


@dataclass(frozen=True, eq=False)
class MergedRows:
    """The gradient slope + precision u + X^T (the slopes of `rows` at X u).

    `cost` is roughly the work of a leap over the rest of a move's: the exact value, the noise and the draw.
    """

    rows: Rows
    X: NDArray[np.float32]
    precision: NDArray[np.float32]
    slope: NDArray[np.float32]
    cost: float

    def steering(self, exact: Density) -> Density:
        """`exact`, with this gradient in place of its own."""
        offset, labels = (np.asarray(column, np.float32) for column in (self.rows.offset, self.rows.a))
        return Guided(exact, self.rows.link(), self.X, offset, labels, self.precision, self.slope)


def make_surrogate(design: Dense, rows: Rows, prior: Quadratic, map: AffineMap | None) -> MergedRows | None:
    """For a GLM that is near N(0, I) in the inner coordinates of `map`, or else in its own."""
    X, dim = design.array, prior.dim
    map = map or AffineMap(np.zeros(dim), Diagonal(np.ones(dim)))
    rows, prior = rows.shifted(X @ map.centre), prior.substituted(map)
    with np.errstate(all="ignore"):
        fits = [_linear_fit(rows.take(part), map.matrix.adjoint(X[part])) for part in chunks(X)]
    slope, curvature, residual = np.concatenate(fits, axis=1)
    if not np.isfinite(residual).all():
        return None
    order = np.argsort(residual)
    merged = np.searchsorted(np.cumsum(residual[order]), np.clip(_SHARE * residual.sum(), _NEGLIGIBLE, _TOLERABLE))
    kept = np.sort(order[merged:])
    slope[kept] = curvature[kept] = 0
    precision = prior.precision.plus(design.gram(curvature.clip(0)).congruent(map.matrix))
    parts = [map.matrix.adjoint(X[kept]), precision.toarray(), np.asarray(prior.slope) + map.matrix.adjoint(slope @ X)]
    rows = rows.take(kept)
    if max(abs(np.asarray(part)).max(initial=0) for part in (*parts, rows.offset, rows.a)) > _LARGEST:
        return None
    singles = [np.ascontiguousarray(part, np.float32) for part in parts]
    return MergedRows(rows, singles[0], singles[1], singles[2], _relative_cost(len(kept), *X.shape))


def _relative_cost(kept: int, rows: int, dim: int) -> float:
    """Both in double-precision multiply-adds. A row's link takes about 24, and a third of that if it is rough."""
    return (kept * (dim + 8) + dim * (dim / 2 + 30)) / (rows * (dim + 24) + dim * (2 * dim + 100))


def _linear_fit(rows: Rows, whitened: Array) -> Array:
    """Per row, the best linear fit to its slope under N(0, I), and the gradient variance that it misses."""
    sd = np.linalg.norm(whitened, axis=1)
    slopes = rows.slope(_NODES[:, None] * sd)
    level, tilt = _WEIGHTS @ slopes, (_WEIGHTS * _NODES) @ slopes
    missed = _WEIGHTS @ (slopes - level - _NODES[:, None] * tilt) ** 2
    return np.stack([level, np.where(sd > 0, tilt / sd, 0), missed * sd**2])
