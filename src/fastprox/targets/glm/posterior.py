"""The potential of a GLM with a Gaussian prior, in any linear coordinates."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastprox._native.density import Density
from fastprox._native.threads import serial_blas
from fastprox._validation.checks import Array
from fastprox.targets._quadratic import Quadratic
from fastprox.targets.base import Target
from fastprox.targets.gaussian import Gaussian
from fastprox.targets.glm import design
from fastprox.targets.glm._likelihood import DenseLikelihood, SparseLikelihood
from fastprox.targets.glm.design import Design
from fastprox.targets.glm.families import CURVATURE_BOUND, Rows
from fastprox.targets.mode.curvature import DENSE_LIMIT, diagonal_of, with_diagonal

_HESSIAN_LIMIT = 3000  # columns; beyond this a matrix factorisation costs more than it saves


class Regression(Target):
    """V(x) = the rows' terms at X x + slope . r + r^T precision r / 2 + level, where r = x - centre."""

    _X: Design
    _rows: Rows
    _centre: Array
    _precision: Array
    _slope: Array | None
    _level: float
    _exact_hessian = True

    def __init__(
        self, X: Design, rows: Rows, centre: Array, precision: Array, slope: Array | None = None, level: float = 0.0
    ) -> None:
        self._set(_X=X, _rows=rows, _centre=centre, _precision=precision, _slope=slope, _level=level, dim=X.shape[1])

    @cached_property
    def _prior_spectrum(self) -> Array:
        with serial_blas():
            return self._precision if self._precision.ndim == 1 else np.linalg.eigvalsh(self._precision).clip(0)

    @property
    def convexity(self) -> float:
        gaussian = self.as_gaussian()
        return float(self._prior_spectrum.min()) if gaussian is None else gaussian.convexity

    @cached_property
    def smoothness(self) -> float | None:
        if self._rows.family not in CURVATURE_BOUND:
            return None
        with serial_blas():
            data = design.largest_eigenvalue(self._X, self._rows.weight)
        return CURVATURE_BOUND[self._rows.family] * data + float(self._prior_spectrum.max())

    @property
    def _constant(self) -> float:
        return self._rows.constant + self._level

    @property
    def _affords_hessian(self) -> bool:
        """Whether a dim x dim matrix costs no more than the data do."""
        return self.dim <= DENSE_LIMIT or (
            self.dim <= _HESSIAN_LIMIT
            and self.dim**2 <= (1 if design.is_sparse(self._X) else 4) * design.entries(self._X)
        )

    def as_gaussian(self) -> Gaussian | None:
        return self._gaussian

    @cached_property
    def _gaussian(self) -> Gaussian | None:
        if self._rows.family != "gaussian" or not self._affords_hessian:
            return None
        with serial_blas():
            hessian, mean = self._hessian(self._centre), self._centre
            try:
                root = Gaussian(mean, precision=hessian)._root
            except ValueError:
                return None
            for _ in range(3):  # one Newton step is exact, and the others remove its rounding
                gradient = self._evaluate(mean[None])[1][0]
                mean = mean - (root**2 * gradient if root.ndim == 1 else root @ (gradient @ root))
        return Gaussian(mean, precision=hessian)

    def _compile(self) -> Density:
        prior, rows = Quadratic(self._centre, self._precision, self._slope), self._rows
        if design.is_sparse(self._X):
            return SparseLikelihood(prior, rows.link(), self._X, rows.offset)
        return DenseLikelihood(prior, rows.link(), self._X, rows.offset, self._by_column)

    @cached_property
    def _by_column(self) -> Array | None:
        """Worth a second copy only while X stays in cache."""
        return np.ascontiguousarray(self._X.T) if self._X.size <= 2**17 else None

    @cached_property
    def _refuge(self) -> Array:
        offset = self._rows.offset
        if self._rows.family != "poisson" or offset is None or offset.max(initial=0) < 100:
            return np.zeros(self.dim)
        from scipy.sparse.linalg import lsqr

        with serial_blas():
            return lsqr(self._X, -offset, atol=1e-12, btol=1e-12, conlim=0)[0]

    def _hessian(self, x: Array) -> Array:
        weight = self._rows.curvature(self._X @ x)
        if self._precision.ndim == 2:
            return design.gram(self._X, weight) + self._precision
        data = design.gram if self._affords_hessian else design.gram_diagonal
        return with_diagonal(data(self._X, weight), self._precision)

    def _flat_hessian(self, x: Array, among: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], Array] | None:
        flat = among & (diagonal_of(self._precision) == 0)
        if not 0 < flat.sum() <= _HESSIAN_LIMIT:
            return None
        return flat, design.gram(self._X[:, flat], self._rows.curvature(self._X @ x))

    def _folded(self, centre: Array, matrix: Array) -> "Regression":
        """The same potential as a function of u, where x = centre + matrix u."""
        r = centre - self._centre
        if self._precision.ndim == 1:
            pull, weighted = self._precision * r, self._precision[:, None] * matrix
        else:
            pull, weighted = self._precision @ r, self._precision @ matrix
        slope = 0 * r if self._slope is None else self._slope
        precision = matrix.T @ weighted
        return Regression(
            self._X @ matrix,
            self._rows.shifted(self._X @ centre),
            np.zeros(matrix.shape[1]),
            (precision + precision.T) / 2,
            (pull + slope) @ matrix,
            self._level + float((pull / 2 + slope) @ r),
        )

    @cached_property
    def _row_space(self) -> "tuple[Array, Array, Regression] | None":
        """For more columns than rows: the prior's scales, a basis Q, and the potential of v.

        Along x = centre + scale Q v the prior is standard, or flat for the first few v, which are the
        columns with a flat prior. Across Q the data say nothing.
        """
        if self._precision.ndim == 2:
            return None
        flat = self._precision == 0
        rows, size = self._X.shape[0], self._X.shape[0] + int(flat.sum())
        if not 0 < rows <= size < min(self.dim, _HESSIAN_LIMIT):
            return None
        if size * self.dim > max(4 * design.entries(self._X), 1e5):
            return None
        scale, basis = np.where(flat, 1, self._precision) ** -0.5, np.zeros((self.dim, size))
        basis[flat, : size - rows] = np.eye(size - rows)
        with serial_blas():
            scaled = (self._X.toarray() if design.is_sparse(self._X) else self._X) * scale
            basis[~flat, size - rows :], triangle = np.linalg.qr(scaled[:, ~flat].T)
            shifted = self._rows.shifted(self._X @ self._centre)
        matrix = np.ascontiguousarray(np.hstack([scaled[:, flat], triangle.T]))
        reduced = Regression(matrix, shifted, np.zeros(size), np.repeat([0.0, 1.0], [size - rows, rows]))
        if flat.any():  # for the message about an improper posterior
            reduced._set(_names=(*np.array(self.names)[flat].tolist(), *["other columns"] * rows))
        return scale, basis, reduced

    def _find_mode(self, guess: Array | None = None) -> Array:
        if self._gaussian is not None:
            return self._gaussian.mean
        if self._row_space is None:
            return super()._find_mode(guess)
        scale, basis, reduced = self._row_space
        return self._centre + scale * (basis @ reduced._mode)
