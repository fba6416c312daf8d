"""The normal distribution."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastprox._native.density import Density
from fastprox._native.threads import serial_blas
from fastprox._validation import checks
from fastprox._validation.checks import Array, Seed, frozen
from fastprox.targets._quadratic import Quadratic
from fastprox.targets.base import Separable, Target


class Gaussian(Target):
    """The normal distribution N(mean, cov).

    Parameters
    ----------
    mean : (dim,) array
    cov, precision : number, (dim,) array or (dim, dim) array
        Give at most one; the default is the identity. A vector is a diagonal. A `cov` with zero
        variances is allowed as the start of a run, and refused as a target.

    Attributes
    ----------
    mean : (dim,) array
    variances : (dim,) array
        The eigenvalues of the covariance.
    axes : (dim, dim) array or None
        Its eigenvectors, as columns; None if it is diagonal.

    Examples
    --------
    >>> Gaussian([0, 0], [1, 4]).gradient([1, 1])
    array([1.  , 0.25])
    """

    mean: Array
    _precision: Array | None  # a vector or a matrix; None if the covariance is singular
    _root: Array  # cov = root root^T; a vector if diagonal
    _exact_hessian = True

    def __init__(self, mean: ArrayLike, cov: ArrayLike | None = None, *, precision: ArrayLike | None = None):
        centre = checks.finite("mean", checks.floats("mean", mean))
        if centre.ndim != 1 or not centre.size:
            raise ValueError(f"mean has shape {centre.shape}; pass a vector with one entry per coordinate.")
        if cov is not None and precision is not None:
            raise ValueError("cov and precision were both given; pass only one.")
        name, given = ("precision", precision) if precision is not None else ("cov", 1 if cov is None else cov)
        spread = _spread(name, _aligned(name, given, checks.names_of(mean)), len(centre))
        self._set(mean=centre, dim=len(centre))
        if spread.ndim == 2:
            with serial_blas():
                self._factor(name, spread)
            return
        checks.require(
            name,
            spread,
            (spread > 1e-300) | ((spread == 0) & (name == "cov")),
            f"{name} must be positive definite, so pass positive numbers",
        )
        inverse = 1 / spread if spread.all() else None
        variances, precisions = (spread, inverse) if name == "cov" else (1 / spread, spread)
        self._set(_precision=precisions, _root=np.sqrt(variances), _eigen=(frozen(variances), None))

    def _factor(self, name: str, matrix: Array) -> None:
        # On a unit diagonal, rounding does not depend on the units of the coordinates.
        unit = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
        values, vectors = np.linalg.eigh(matrix / unit / unit[:, None])
        rounding = 4 * self.dim * np.finfo(float).eps
        if values[0] < -rounding or (name == "precision" and values[0] <= rounding):
            raise ValueError(
                f"{name} is not positive definite: scaled to a unit diagonal, its smallest eigenvalue is "
                f"{values[0]:.3g}. Pass a symmetric matrix whose eigenvalues are all positive."
            )
        values = np.where(values > rounding, values, 0)
        root = unit[:, None] * vectors * np.sqrt(values)
        if not values.all():
            self._set(_precision=None, _root=root)
            return
        inverse_root = vectors / np.sqrt(values) / unit[:, None]
        if name == "cov":
            self._set(_precision=inverse_root @ inverse_root.T, _root=root)
        else:
            self._set(_precision=matrix, _root=inverse_root)

    @cached_property
    def _eigen(self) -> tuple[Array, Array | None]:
        with serial_blas():
            axes, roots, _ = np.linalg.svd(self._root)
            if self._precision is not None and roots[-1] < 1e-6 * roots[0]:
                from scipy.linalg.lapack import dgejsv  # Jacobi's method keeps tiny variances accurate

                roots, _, axes, work, _, _ = dgejsv(self._root.T, joba=0)
                roots *= work[0] / work[1]
        if self._precision is None:
            roots[self._root.any(axis=0).sum() :] = 0
        return frozen(roots**2), frozen(np.ascontiguousarray(axes))

    @property
    def variances(self) -> Array:
        return self._eigen[0]

    @property
    def axes(self) -> Array | None:
        return self._eigen[1]

    @property
    def convexity(self) -> float:
        self._check_samplable()
        return float(1 / self.variances.max())

    @property
    def smoothness(self) -> float:
        self._check_samplable()
        return float(1 / self.variances.min())

    def as_gaussian(self) -> "Gaussian":
        return self

    def exact_draws(self, count: int, rng: Seed = None) -> Array:
        noise = np.random.default_rng(rng).standard_normal((checks.count("count", count), self.dim))
        return self._colour(noise)

    def _colour(self, noise: Array) -> Array:
        if self._root.ndim == 1:
            return self.mean + noise * self._root
        # Not a BLAS product, whose bits in one row depend on how many rows there are.
        return self.mean + np.einsum("ij,kj->ik", noise, self._root)

    def _check_samplable(self) -> None:
        self._hessian(self.mean)

    def _hessian(self, x: Array) -> Array:
        if self._precision is None:
            raise ValueError(
                "cov is singular, not positive definite, so this Gaussian has no density. It can be a start; "
                "as a target, every variance must be positive."
            )
        return self._precision

    def _compile(self) -> Density:
        return Quadratic(self.mean, self._hessian(self.mean))

    def _separable(self) -> Separable | None:
        return Separable(STANDARD_NORMAL, self.mean, self._root) if self._root.ndim == 1 else None

    def _find_mode(self, guess: Array | None = None) -> Array:
        return self.mean


def _aligned(name: str, value: Any, names: tuple[str, ...] | None) -> Any:
    """Both axes of a labelled matrix in the order of the mean's labels, or else of its own columns."""
    value = checks.by_name(name, value, names)
    if hasattr(value, "iloc") and value.ndim == 2:
        return checks.by_name(name, value.T, checks.names_of(value)).T
    return value


def _spread(name: str, value: ArrayLike, dim: int) -> Array:
    """A vector for a diagonal matrix, else a symmetric matrix."""
    array = checks.finite(name, checks.floats(name, value))
    if array.shape not in ((), (dim,), (dim, dim)):
        raise ValueError(
            f"{name} has shape {array.shape} but mean has {dim} entries; "
            f"pass a number, shape ({dim},) or shape ({dim}, {dim})."
        )
    if array.ndim < 2:
        return np.broadcast_to(array, dim).copy()
    diagonal = np.diag(array)
    if np.count_nonzero(array) == np.count_nonzero(diagonal):
        return diagonal.copy()
    unit = np.sqrt(abs(diagonal))
    checks.require(name, array, abs(array - array.T) <= 1e-6 * unit * unit[:, None], "it must be symmetric")
    return (array + array.T) / 2


STANDARD_NORMAL = Gaussian([0.0])
