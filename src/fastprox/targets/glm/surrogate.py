"""A cheap stand-in for a whitened GLM's gradient.

Across the posterior many rows' terms are nearly quadratic: they are far from their bend, or their
linear predictor hardly varies. Those rows merge into one quadratic. The others are kept, in single precision.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastprox._native.density import Density
from fastprox._validation.checks import Array
from fastprox.targets.base import Target
from fastprox.targets.glm import design
from fastprox.targets.glm._surrogate import Guided
from fastprox.targets.glm.families import Rows
from fastprox.targets.glm.posterior import Regression
from fastprox.targets.transformed import Transformed

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()
# The merged rows' share of the gradient's non-linear variance, and bounds on that variance itself.
# At the upper bound they cost about two points of acceptance.
_SHARE, _NEGLIGIBLE, _TOLERABLE = 0.3, 0.001, 0.02
_LARGEST = 1e15  # whose products stay finite in single precision


@dataclass(frozen=True, eq=False)
class Guide:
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


def make_guide(target: Target) -> Guide | None:
    """For a dense GLM in coordinates where it is near N(0, I); None for any other target."""
    model, centre, matrix = target, np.zeros(target.dim), None
    if type(target) is Transformed and target.map.scale.ndim == 2:
        model, centre, matrix = target.original, target.map.centre, target.map.scale
    if not isinstance(model, Regression) or design.is_sparse(model._X) or not len(model._X):
        return None
    X = model._X
    with np.errstate(all="ignore"):
        fits = [_linear_fit(model, part, centre, matrix) for part in design.chunks(X)]
    slope, curvature, residual = np.concatenate(fits, axis=1)
    if not np.isfinite(residual).all():
        return None
    order = np.argsort(residual)
    merged = np.searchsorted(np.cumsum(residual[order]), np.clip(_SHARE * residual.sum(), _NEGLIGIBLE, _TOLERABLE))
    kept = np.sort(order[merged:])
    slope[kept] = curvature[kept] = 0
    few = Regression(X[kept], model._rows.take(kept), model._centre, model._precision, model._slope)
    few = few._folded(centre, np.eye(model.dim) if matrix is None else matrix)
    precision, pull = few._precision.copy(), few._slope
    for part in design.chunks(X):
        Z = _whitened(X[part], matrix)
        precision += Z.T @ (curvature[part, None] * Z)
        pull = pull + slope[part] @ Z
    parts = [np.asarray(part) for part in (few._X, precision, pull, few._rows.offset, few._rows.a)]
    if max(abs(part).max(initial=0) for part in parts) > _LARGEST:
        return None
    singles = [np.ascontiguousarray(part, np.float32) for part in parts[:3]]
    return Guide(few._rows, singles[0], singles[1], singles[2], _relative_cost(len(kept), *X.shape))


def _relative_cost(kept: int, rows: int, dim: int) -> float:
    """Both in double-precision multiply-adds. A row's link takes about 24, and a third of that if it is rough."""
    return (kept * (dim + 8) + dim * (dim / 2 + 30)) / (rows * (dim + 24) + dim * (2 * dim + 100))


def _whitened(X: Array, matrix: Array | None) -> Array:
    return X if matrix is None else X @ matrix


def _linear_fit(model: Regression, part: slice, centre: Array, matrix: Array | None) -> Array:
    """Per row, the best linear fit to its slope under N(0, I), and the gradient variance that it misses."""
    sd = np.linalg.norm(_whitened(model._X[part], matrix), axis=1)
    slopes = model._rows.take(part).slope(model._X[part] @ centre + _NODES[:, None] * sd)
    level, tilt = _WEIGHTS @ slopes, (_WEIGHTS * _NODES) @ slopes
    missed = _WEIGHTS @ (slopes - level - _NODES[:, None] * tilt) ** 2
    return np.stack([level, np.where(sd > 0, tilt / sd, 0), missed * sd**2])
