"""Quadratic potentials: priors, slopes and normal laws."""

from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from fastprox._form import _quadratic
from fastprox._form.cures import BUILT_IN
from fastprox._form.smooth import Parts, Separable, Smooth
from fastprox._native.density import Density
from fastprox._native.threads import serial_blas
from fastprox._numerics.coordinates import AffineMap
from fastprox._numerics.operators import Dense, Diagonal, LowRank, Operator, Sparse
from fastprox._validation import checks
from fastprox._validation.checks import Array, frozen

_MOST_CANCELLATION = 1e6  # V then keeps ten digits, and the rejection oracle's test of convexity needs nine


class Quadratic(Smooth):
    """V = slope . r + r^T precision r / 2 + constant, where r = x - centre. The precision may be singular."""

    has_hessian = True

    def __init__(self, centre: Array, precision: Operator, slope: Array | None = None, constant: float = 0.0) -> None:
        self.centre = centre
        self.precision = precision
        self.slope = slope
        self.constant = constant
        self.dim = len(centre)

    @cached_property
    def curvatures(self) -> Array:
        with serial_blas():
            return self.precision.eigenvalues().clip(0)

    @property
    def convexity(self) -> float:  # type: ignore[override]
        return float(self.curvatures.min())

    @property
    def smoothness(self) -> float:  # type: ignore[override]
        return float(self.curvatures.max())

    def compile(self) -> Density:
        product = self.precision.compile(np.zeros(self.dim)) if isinstance(self.precision, Sparse) else None
        return _quadratic.Quadratic(self.centre, self.precision.array, self.slope, product)

    def hessian(self, x: Array) -> Operator:
        return self.precision

    def parts(self) -> Parts:
        return Parts(self.centre, self.precision, self.slope)

    def value(self, x: Array) -> float:
        r = x - self.centre
        return self.constant + float((self.precision.apply(r) / 2 + (0 if self.slope is None else self.slope)) @ r)

    def substituted(self, map: AffineMap) -> "Quadratic":
        """The same function of the map's inner coordinates, expanded about their origin."""
        centre, precision, slope, *_ = self.parts().mapped(map)
        return Quadratic(centre, precision, slope, self.value(map.centre))


class Flat(Quadratic):
    """V = 0."""

    cures = BUILT_IN._replace(improper="Bound the set in that direction")

    def __init__(self, dim: int) -> None:
        super().__init__(np.zeros(dim), Diagonal(np.zeros(dim)))

    def mapped(self, map: AffineMap) -> Smooth:
        return Flat(map.matrix.shape[1])

    def separable(self) -> Separable:
        return Separable(Flat(1), np.zeros(self.dim), np.ones(self.dim))


class NormalPotential(Quadratic):
    """N(centre, root root^T). A singular covariance has an infinite `precision`, and serves only as a start."""

    def __init__(self, mean: Array, spread: Operator, name: str = "precision") -> None:
        """`spread` is symmetric, and is the "cov" or the "precision" as `name` says."""
        with serial_blas():
            precision, self.root = (_factor_diagonal if spread.is_diagonal else _factor)(name, spread)
        super().__init__(frozen(mean), precision)
        self.is_singular = not np.isfinite(precision.diagonal()).all()
        if spread.is_diagonal:
            self.eigen = frozen(spread.array if name == "cov" else 1 / spread.array), None

    @staticmethod
    def of(mean: Array, spread: Operator, name: str = "precision") -> "NormalPotential":
        """The subclass that suits the structure of `spread`."""
        return LargeSparseNormal(mean, spread) if spread.is_large else NormalPotential(mean, spread, name)

    @cached_property
    def eigen(self) -> tuple[Array, Array | None]:
        """The covariance's eigenvalues, and its eigenvectors as columns unless it is diagonal."""
        root = self.root.toarray()
        with serial_blas():
            axes, sds, _ = np.linalg.svd(root)
            if not self.is_singular and sds[-1] < 1e-6 * sds[0]:
                from scipy.linalg.lapack import dgejsv  # Jacobi's method keeps tiny variances accurate

                sds, _, axes, work, _, _ = dgejsv(root.T, joba=0)
                sds *= work[0] / work[1]
        sds[root.any(axis=0).sum() :] = 0
        return frozen(sds**2), frozen(np.ascontiguousarray(axes))

    @cached_property
    def curvatures(self) -> Array:
        return 1 / self.eigen[0]

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.centre + self.root.apply_by_row(rng.standard_normal((count, self.dim)))

    def as_normal(self) -> "NormalPotential":
        return self

    def separable(self) -> Separable | None:
        return Separable(_standard(), self.centre, self.root.array) if self.root.is_diagonal else None

    def mapped(self, map: AffineMap) -> Smooth:
        # A low-rank map is kept apart, since its product with the precision would be dense.
        normal = None if isinstance(map.matrix, LowRank) else self.mapped_normal(map)
        if normal is not None and normal.cancels_at_origin():
            return self.substituted(map)
        return normal or super().mapped(map)

    def cancels_at_origin(self) -> bool:
        """Whether V there is a small difference of huge terms, as when a map stretches a narrow range to unit width."""
        value = self.centre @ self.precision.apply(self.centre)
        return bool(self.centre**2 @ self.precision.diagonal() > _MOST_CANCELLATION * (1 + value))

    def mapped_normal(self, map: AffineMap) -> "NormalPotential | None":
        try:
            return NormalPotential.of(map.enter(self.centre), self.precision.congruent(map.matrix))
        except ValueError:  # a map that follows narrow walls or steep kinks can round the product to a singular one
            return None


class LargeSparseNormal(NormalPotential):
    """Nothing of size dim^2 is made for it, so code that needs a normal law's axes does not see it as one."""

    is_singular = False

    def __init__(self, mean: Array, precision: Operator) -> None:
        Quadratic.__init__(self, frozen(mean), precision)
        self._factors()

    def _factors(self) -> tuple[Any, Array]:
        """Of the precision scaled to a unit diagonal, and that scale. They are not kept, as they cannot be pickled."""
        from fastprox._numerics.cholesky import definite_factors

        diagonal = self.precision.diagonal()
        unit = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        with serial_blas():
            factors = definite_factors(self.precision.congruent(Diagonal(1 / unit)).array, _rounding(self.dim))
        if factors is None:
            raise ValueError(
                "precision is not positive definite. Pass a symmetric matrix whose eigenvalues are all positive; "
                "a graph Laplacian needs something added to its diagonal."
            )
        return factors, unit

    @cached_property
    def curvatures(self) -> Array:
        with serial_blas():
            return self.precision.eigenvalues()

    @cached_property
    def eigen(self) -> tuple[Array, Array | None]:
        checks.fits_in_memory("the axes of this Gaussian", 8.0 * self.dim**2, "work with its sparse precision")
        return NormalPotential(self.centre, Dense(self.precision.toarray())).eigen

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """With P = L D L^T, the vector L D^(1/2) xi has covariance P, so P^-1 times it has covariance P^-1."""
        factors, unit = self._factors()
        noise = rng.standard_normal((count, self.dim)) * np.sqrt(factors.U.diagonal())
        pulls = (noise @ factors.L.T)[:, factors.perm_r]
        with serial_blas():
            return self.centre + np.array([factors.solve(pull) for pull in pulls]) / unit

    def as_normal(self) -> None:  # type: ignore[override]
        return None

    def separable(self) -> None:
        return None

    def mapped(self, map: AffineMap) -> Smooth:
        return self.substituted(map) if map.matrix.is_diagonal else Smooth.mapped(self, map)


def _factor_diagonal(name: str, spread: Operator) -> tuple[Operator, Operator]:
    values = spread.array
    good = (values > 1e-300) | ((values == 0) & (name == "cov"))
    checks.require(name, values, good, f"{name} must be positive definite, so pass positive numbers")
    with np.errstate(divide="ignore"):
        reciprocals = 1 / values
    if name == "cov":
        return Diagonal(reciprocals), Diagonal(np.sqrt(values))
    return spread, Diagonal(np.sqrt(reciprocals))


def _factor(name: str, spread: Operator) -> tuple[Operator, Operator]:
    """The precision and a root of the covariance. On a unit diagonal, rounding does not depend on the units."""
    unit = np.sqrt(np.where(spread.diagonal() > 0, spread.diagonal(), 1))
    scaled = spread.toarray() / unit / unit[:, None]
    rounding = _rounding(len(unit))
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        triangle = np.linalg.cholesky(scaled)
        inverse = _triangular_inverse(triangle)
        # This sum bounds the reciprocal of the least eigenvalue, so a small one proves the matrix definite.
        if np.vdot(inverse, inverse) < 1 / rounding:
            inverse /= unit
            if name == "cov":
                return Dense(inverse.T @ inverse), Dense(unit[:, None] * triangle)
            return spread, Dense(inverse.T)
    values, vectors = np.linalg.eigh(scaled)
    if values[0] < -rounding or (name == "precision" and values[0] <= rounding):
        raise ValueError(
            f"{name} is not positive definite: scaled to a unit diagonal, its smallest eigenvalue is "
            f"{values[0]:.3g}. Pass a symmetric matrix whose eigenvalues are all positive."
        )
    root = Dense(unit[:, None] * vectors * np.sqrt(np.where(values > rounding, values, 0)))
    if values[0] <= rounding:
        return Diagonal(np.full(len(unit), np.inf)), root
    inverse_root = vectors / np.sqrt(values) / unit[:, None]
    return (Dense(inverse_root @ inverse_root.T), root) if name == "cov" else (spread, Dense(inverse_root))


def _rounding(dim: int) -> float:
    """The eigenvalue below which a matrix with a unit diagonal counts as singular."""
    return float(4 * dim * np.finfo(float).eps)


def _triangular_inverse(lower: Any) -> Any:
    """Inverting by halves takes a quarter of a general inverse's work, and spares the time to import SciPy."""
    if len(lower) <= 32:
        return np.linalg.inv(lower)
    half = len(lower) // 2
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = _triangular_inverse(lower[:half, :half])
    inverse[half:, half:] = _triangular_inverse(lower[half:, half:])
    inverse[half:, :half] = -(inverse[half:, half:] @ (lower[half:, :half] @ inverse[:half, :half]))
    return inverse


@cache
def _standard() -> NormalPotential:
    """It is made on first use, since making it loads SciPy's BLAS."""
    return NormalPotential(np.zeros(1), Diagonal(np.ones(1)))
